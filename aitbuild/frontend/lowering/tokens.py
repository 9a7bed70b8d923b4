"""Drawing tokens from logits, as one operator that the tasks call."""

import torch

from aitbuild.formats.dtypes import INT64
from aitbuild.frontend.lowering.call import Call
from aitbuild.ir import sampling
from aitbuild.ir.graph import Node, Sample


@torch.library.custom_op("aitbuild::sample", mutates_args=())
def _sample(logits: torch.Tensor, settings: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(sampling.sample(logits.numpy(), settings.numpy(), keys.numpy()))


@_sample.register_fake
def _(logits: torch.Tensor, settings: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    return keys.new_empty(keys.shape)


OPERATOR = torch.ops.aitbuild.sample.default


def lower(call: Call, logits: Node, settings: Node, keys: Node) -> Node:
    return Node(Sample(), (logits, settings, keys), keys.shape, INT64)
