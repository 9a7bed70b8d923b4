"""Checks that a trace holds where a size is 1.

Tracing takes every size to be 2 or more, and records no condition for a branch such as `if len(x) == 1`,
or for the length of `x[:2]`.
Verification would find the difference, but a library for another machine is not verified where it is built.
"""

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from aitbuild.frontend import samples
from aitbuild.frontend.eager import HALVES, Eager, widened
from aitbuild.frontend.refusals import origin_of
from aitbuild.frontend.tracing import Trace
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest


def require_faithful(
    trace: Trace, eager: Eager, project: Project, manifest: Manifest, doubtful: Sequence[samples.Sizes]
) -> None:
    varying = {dim.name for dim in manifest.dim_ranges() if dim.min < dim.max}
    extents = [extent for spec in manifest.inputs.values() for extent in spec.shape if extent.dim in varying]
    for sizes in reversed(samples.quick_sizes(manifest, doubtful)):
        suspects = [extent.dim for extent in extents if extent.dim and extent.size(sizes) == 1]
        suspects += [name for doubt in doubtful if doubt.items() <= sizes.items() for name in doubt]
        if not suspects:
            continue
        try:
            inputs = samples.inputs_at(project, manifest, sizes)
            expected = eager.first_call(inputs).outputs
        except Exception:
            continue  # the data is not valid at these sizes
        eager.reset()
        replay = _Replay(trace, eager.is_widened)
        try:
            error = difference(replay.results(eager.prepared(inputs)), expected)
            place = ""
        except Exception:
            error, place = math.inf, f"\n  {origin_of(replay.current)}"
        if error > (5e-2 if eager.has_halves else 1e-3):
            where = " and ".join(f"{name} is {sizes[name]}" for name in dict.fromkeys(suspects))
            message = f"the model takes another path when {where}, which tracing cannot follow"
            raise project.error(("dims", suspects[0]), f"{message}; raise min, and build that size on its own{place}")


def difference(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest relative error, among the elements that are finite in both."""
    if [x.shape for x in results] != [x.shape for x in expected]:
        return math.inf
    pairs = [(x.double(), y.double(), x.isfinite() & y.isfinite()) for x, y in zip(results, expected, strict=True)]
    return max(float((x - y)[both].norm() / y[both].norm().clamp(min=1e-300)) for x, y, both in pairs)


class _Replay(torch.fx.Interpreter):
    """Runs the traced graph without its assertions, and in float32 if eager runs so. Shapes must be as traced."""

    def __init__(self, trace: Trace, widens: bool) -> None:
        super().__init__(trace.program.graph_module)
        self._trace, self._widens = trace, widens
        self._sizes: dict[sympy.Expr, int] = {}
        self._symbols: dict[sympy.Expr, sympy.Integer] = {}
        self.current = next(iter(self.graph.nodes))

    @torch.no_grad()
    def results(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        program, given = self._trace.program, iter(inputs)
        stored: dict[Any, Any] = {**program.state_dict, **program.constants}
        specs = program.graph_signature.input_specs
        values = [next(given) if spec.kind == InputKind.USER_INPUT else stored.get(spec.target) for spec in specs]
        for node, value in zip(self.graph.find_nodes(op="placeholder"), values, strict=True):
            for traced, size in zip(node.meta["val"].shape, value.shape, strict=True) if value is not None else ():
                if isinstance(traced, torch.SymInt) and traced.node.expr.is_Symbol:
                    self._symbols[traced.node.expr] = sympy.Integer(size)
        values = pytree.tree_map_only(torch.Tensor, widened, values) if self._widens else values
        return list(self.run(*values))[-len(self._trace.output_names) :]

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
