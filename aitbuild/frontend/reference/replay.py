"""Runs a traced graph in PyTorch, one operator at a time."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from aitbuild.frontend.reference.eager import HALVES, Eager
from aitbuild.frontend.trace import forking
from aitbuild.frontend.trace.tracing import Trace
from aitbuild.frontend.write_order import writing_in_order


class Replay(torch.fx.Interpreter):
    """Runs the traced graph without its assertions, and in float32 if eager runs so. Shapes must be as traced."""

    def __init__(self, trace: Trace, eager: Eager, keeps_values: bool = False) -> None:
        super().__init__(trace.program.graph_module, garbage_collect_values=not keeps_values)
        self._trace, self._eager = trace, eager
        self._widens, self._is_meant = False, True
        self._sizes: dict[sympy.Expr, int | None] = {}
        self._symbols: dict[sympy.Expr, sympy.Integer] = {}
        self.current = next(iter(self.graph.nodes))

    @torch.no_grad()
    @writing_in_order()
    def results(self, inputs: Sequence[torch.Tensor], continues: bool = False) -> list[torch.Tensor]:
        """From the first state, or from the one that eager has now if it `continues`. It changes no state."""
        if not continues:
            self._eager.reset()
        self._widens = self._eager.is_widened and self._eager.meets_halves(inputs)
        program, given = self._trace.program, iter(self._eager.prepared(inputs))
        stored: dict[Any, Any] = {**program.state_dict, **program.constants}
        specs = program.graph_signature.input_specs
        stored[None] = torch.empty(0)  # a token, which orders side effects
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
        traced = node.meta.get("val")
        try:
            value = super().run_node(node)
        except Exception:
            if self._is_meant:
                raise
            return pytree.tree_map(self._stand_in, traced)
        sizes = zip(map(self._size, traced.shape), value.shape, strict=True) if isinstance(traced, torch.Tensor) else ()
        if self._is_meant and any(size not in (None, found) for size, found in sizes):
            raise ValueError("the shape is not as traced")
        return value

    def _stand_in(self, traced: Any) -> Any:
        """For a value on a way that the data does not take."""
        if not isinstance(traced, torch.Tensor):
            return 0
        return torch.zeros([self._size(size) or 0 for size in traced.shape], dtype=traced.dtype)

    def _size(self, traced: int | torch.SymInt) -> int | None:
        """None if it depends on the data."""
        if isinstance(traced, int):
            return traced
        if (expr := traced.node.expr) not in self._sizes:
            self._sizes[expr] = None if expr.free_symbols - self._symbols.keys() else int(expr.xreplace(self._symbols))
        return self._sizes[expr]

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if "assert" in str(target):
            if len(args) > 1 and args[1] in (forking.ONLY_WHERE, forking.EVERYWHERE):
                self._is_meant = args[1] == forking.EVERYWHERE or bool(args[0])
            return None
        if target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
            target = torch.reshape  # a view may fit only the strides that tracing saw
        if self._widens:
            args, kwargs = pytree.tree_map_only(
                torch.dtype, lambda x: torch.float32 if x in HALVES else x, (args, kwargs)
            )
        return target(*args, **kwargs)
