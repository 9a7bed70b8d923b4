"""Models whose sm_80 lock files choose kernels that need more shared memory than sm_86 has."""

from unittest import mock

import torch
import yaml

from aitbuild.schedule import dispatch
from tests.support.building import Function, build, plan, spec

# A model, its input's shape, and the lock file's choice for its one anchor.
MODELS = {
    "matmul": (
        lambda: torch.nn.Linear(256, 256).half(),
        (100, 256),
        {"unit": "mma", "rows": 128, "columns": 256, "stages": 3},
    ),
    "attention": (
        lambda: Function(lambda w, x: torch.nn.functional.scaled_dot_product_attention(x, x, x)),
        (1, 1, 100, 128),
        {"queries": 64, "keys": 128},
    ),
}


def build_with_lock(name, folder, target):
    """Gives the library, the model and an input."""
    make, shape, choice = MODELS[name]
    module, inputs = make(), [spec("float16", *shape)]
    with mock.patch.object(dispatch, "choose", wraps=dispatch.choose) as choosing:
        plan(folder, module, inputs, None, target)
    specs = (call.args[0] for call in choosing.call_args_list)
    [kernel] = {x.description for x in specs if "pointwise" not in x.description}
    lock = {
        "format": 1,
        "targets": {"cuda:sm_80": {"measured_on": "an A100", "kernels": {kernel: {"rows 33-128": choice}}}},
    }
    (folder / "build.lock").write_text(yaml.safe_dump(lock))
    return build(folder, module.half(), inputs, None, target), module, torch.randn(shape).half()
