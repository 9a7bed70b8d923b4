"""The model's tensors as nodes. All functions share these, and so share one copy of each weight and state."""

from collections.abc import Sequence

import torch

from aitbuild.frontend.model.fingerprint import state_of
from aitbuild.frontend.tensors import UnsupportedError, from_torch, identity, is_plain, is_zero
from aitbuild.frontend.trace.tracing import Trace, shared_memory_error
from aitbuild.ir.graph import Node, State, Weight
from aitbuild.ir.shapes import as_shape


def changed_tensors(traces: Sequence[Trace]) -> dict[str, torch.Tensor]:
    """By name. What one function changes is state for all of them."""
    return dict(trace.tensors[node] for trace in traces for node in trace.mutated if node in trace.tensors)


class Leaves:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self.tensors: dict[str, torch.Tensor] = {}  # by the names that their nodes have
        self.changed = changed_tensors(traces)
        self.folded: dict[str, torch.Tensor] = {}  # the weights from which PyTorch has computed constants
        self._registered = state_of(traces[0].model).keys()
        self._nodes: dict[object, Node] = {}

    def node_for(self, name: str, tensor: torch.Tensor) -> Node:
        """Tied tensors get one node."""
        if not is_plain(tensor):
            raise UnsupportedError(f"{name.removeprefix('model.')} is not a plain dense tensor with data")
        if (state := self._state_in(name, tensor)) is not None:
            return self._nodes.get(state) or self._add(state, State(state, is_zero(tensor)), tensor)
        if (known := self._nodes.get(identity(tensor))) is not None:
            return known
        while name in self.tensors and name not in self._registered:  # each trace numbers its own constants
            name += "'"
        return self._add(identity(tensor), Weight(name), tensor)

    def is_state(self, name: str, tensor: torch.Tensor) -> bool:
        return is_plain(tensor) and self._state_in(name, tensor) is not None

    def add_folded(self, name: str, tensor: torch.Tensor) -> None:
        if name in self._registered:
            self.folded[name] = tensor

    def _state_in(self, name: str, tensor: torch.Tensor) -> str | None:
        """The name under which a function changes this tensor, if one does."""
        memory = tensor.untyped_storage().data_ptr()
        for changed, other in self.changed.items():
            if changed == name or tensor is other:
                return changed
            if memory and memory == other.untyped_storage().data_ptr():
                if identity(tensor) != identity(other):
                    raise shared_memory_error(changed, name)
                return changed
        return None

    def _add(self, key: object, op: State | Weight, tensor: torch.Tensor) -> Node:
        self._nodes[key] = Node(op, (), as_shape(tensor.shape), from_torch(tensor.dtype))
        self.tensors[op.name] = tensor
        return self._nodes[key]
