"""Runs the operators that have no kernel, and depend on weights alone, in PyTorch as the library is built."""

from typing import Any

import torch

from aitbuild.frontend.trace.leaves import Leaves
from aitbuild.frontend.trace.tracing import Trace, needed_for
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.frontend.write_order import writing_in_order


class Folder:
    def __init__(self, trace: Trace, leaves: Leaves) -> None:
        self._trace, self._leaves = trace, leaves
        self._values: dict[torch.fx.Node, Any] = {}

    @torch.no_grad()
    def value_of(self, node: torch.fx.Node) -> Any:
        """None if it depends on an input, a size, state or chance."""
        nodes = needed_for(node.graph, [node])
        if not all(map(self._is_fixed, nodes)):
            return None
        for each in (each for each in nodes if each not in self._values):
            if each.op == "placeholder":
                name, self._values[each] = self._trace.tensors[each]
                self._leaves.add_folded(name, self._values[each])
            else:
                args, kwargs = torch.fx.map_arg((each.args, each.kwargs), self._values.__getitem__)
                with running_user_code(f"running {each.target} on the model's weights"), writing_in_order():
                    self._values[each] = each.target(*args, **kwargs)  # type: ignore[operator]
        return self._values[node]

    def _is_fixed(self, node: torch.fx.Node) -> bool:
        if node.op == "placeholder":
            return node in self._trace.tensors and not self._leaves.is_state(*self._trace.tensors[node])
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return not is_random and not isinstance(node.target, torch._ops.HigherOrderOperator)
