"""Runs a traced graph in PyTorch, one operator at a time."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from aitbuild.frontend.reference.eager import HALVES, Eager
from aitbuild.frontend.trace.tracing import Trace


class Replay(torch.fx.Interpreter):
    """Runs the traced graph without its assertions, and in float32 if eager runs so. Shapes must be as traced."""

    def __init__(self, trace: Trace, eager: Eager, keeps_values: bool = False) -> None:
        super().__init__(trace.program.graph_module, garbage_collect_values=not keeps_values)
        self._trace, self._eager = trace, eager
        self._widens = False
        self._sizes: dict[sympy.Expr, int] = {}
        self._symbols: dict[sympy.Expr, sympy.Integer] = {}
        self.current = next(iter(self.graph.nodes))

    @torch.no_grad()
    def results(self, inputs: Sequence[torch.Tensor], continues: bool = False) -> list[torch.Tensor]:
        """From the first state, or from the one that eager has now if it `continues`. It changes no state."""
        if not continues:
            self._eager.reset()
        self._widens = self._eager.is_widened and self._eager.meets_halves(inputs)
        program, given = self._trace.program, iter(self._eager.prepared(inputs))
        stored: dict[Any, Any] = {**program.state_dict, **program.constants}
        specs = program.graph_signature.input_specs
        values = [next(given) if spec.kind == InputKind.USER_INPUT else stored.get(spec.target) for spec in specs]
        for node, value in zip(self.graph.find_nodes(op="placeholder"), values, strict=True):
            for traced, size in zip(node.meta["val"].shape, value.shape, strict=True) if value is not None else ():
                if isinstance(traced, torch.SymInt) and traced.node.expr.is_Symbol:
                    self._symbols[traced.node.expr] = sympy.Integer(size)
        values = pytree.tree_map_only(torch.Tensor, self._eager.widened, values) if self._widens else values
        results = [x for x in self.run(*values) if x is not None]
        return results[len(results) - len(self._trace.output_names) :]

    def run_node(self, node: torch.fx.Node) -> Any:
        self.current = node
        value, traced = super().run_node(node), node.meta.get("val")
        if isinstance(traced, torch.Tensor) and list(map(self._size, traced.shape)) != list(value.shape):
            raise ValueError("the shape is not as traced")
        return value

    def _size(self, traced: int | torch.SymInt) -> int:
        if isinstance(traced, int):
            return traced
        if (expr := traced.node.expr) not in self._sizes:
            self._sizes[expr] = int(expr.xreplace(self._symbols))
        return self._sizes[expr]

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if "assert" in str(target):
            return None
        if target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
            target = torch.reshape  # a view may fit only the strides that tracing saw
        if self._widens:
            args, kwargs = pytree.tree_map_only(
                torch.dtype, lambda x: torch.float32 if x in HALVES else x, (args, kwargs)
            )
        return target(*args, **kwargs)
