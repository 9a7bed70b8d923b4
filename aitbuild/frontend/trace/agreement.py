"""Whether one trace can stand in for another. Most conditions are only about strides, which our kernels ignore."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from aitbuild.formats.dtypes import FLOAT64
from aitbuild.formats.signature import DimRange
from aitbuild.frontend.tensors import UnsupportedError, identity
from aitbuild.frontend.trace.assertions import assertions_in
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.tracing import Trace, needed_for
from aitbuild.frontend.trace.trials import Trials, dims_in
from aitbuild.ir.scalar import Expr, all_of, apply, cast, constant, from_index, negated

_RESHAPES = ("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
_COPIES = ("clone", "contiguous", "alias", "detach")
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


def agreement(general: Trace, special: Trace, taken: Expr) -> Expr | None:
    """The condition under which `general` does what `special` does. None if that fails at sizes that are `taken`."""
    if (general.structure, general.output_names) != (special.structure, special.output_names):
        return None
    comparison = _Comparison(general.sizes().dims, taken)
    try:
        is_same = comparison.is_same(*(list(comparison.steps_of(trace)) for trace in (general, special)))
    except UnsupportedError:
        return None
    return all_of(*(x for x, holds in comparison.equalities.items() if holds)) if is_same else None


class _Comparison:
    def __init__(self, dims: Sequence[DimRange], taken: Expr) -> None:
        self._dims, self._taken = dims, taken
        self.equalities: dict[Expr, bool] = {}  # each with whether it held at every size that was tried

    def is_same(self, first: Any, second: Any) -> bool:
        if isinstance(first, list) and isinstance(second, list):
            return len(first) == len(second) and all(map(self.is_same, first, second))
        if isinstance(first, Expr) and isinstance(second, Expr):
            return first is second or self._holds(apply("equal", first, second))
        if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
            return identity(first) == identity(second) or (first.dtype == second.dtype and torch.equal(first, second))
        return type(first) is type(second) and bool(first == second)

    def steps_of(self, trace: Trace) -> Iterator[list[Any]]:
        """What each operator does, leaving out those that change nothing. A tensor goes by its step's number."""
        graph, sizes = trace.program.graph, trace.sizes()
        numbers: dict[torch.fx.Node, str] = {}

        def described(value: Any) -> Any:
            if isinstance(value, torch.fx.Node) and value.op == "get_attr":
                return trace.program.graph_module.get_submodule(str(value.target)).print_readable(print_output=False)
            if isinstance(value, torch.fx.Node):
                return numbers.get(value) or described(value.meta["val"])
            if isinstance(value, list | tuple):
                return list(map(described, value))
            return _number(value, sizes) if isinstance(value, _NUMBERS) else value

        def form(node: Any) -> list[Any]:
            tensors = (x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor))
            return [[x.dtype, described(x.shape)] for x in tensors]

        count, roots = 0, [*trace.results, *trace.mutated, *assertions_in(graph, sizes)]
        for node in needed_for(graph, roots):
            name, example = getattr(node.target, "__name__", "").partition(".")[0], node.meta.get("val")
            if isinstance(example, _NUMBERS) and not sizes.depends_on_data(example):
                continue
            if name in (*_RESHAPES, *_COPIES, "expand", "slice") and self.is_same(form(node), form(node.args[0])):
                numbers[node] = described(node.args[0])
                continue
            step: list[Any]
            if node.op == "placeholder":
                step = [trace.tensors[node][1] if node in trace.tensors else node.name]
            elif name in (*_RESHAPES, "expand") and node.target is not torch.ops.aten.view.dtype:
                step = [name == "expand", described(node.args[0])]
            else:
                step = [node.target, described(node.args), described(sorted(node.kwargs.items()))]
            numbers[node], count = f"%{count}", count + 1
            yield [*step, form(node), node.meta.get("stack_trace", "") in trace.float32_places]
        yield described(roots)

    def _holds(self, equality: Expr) -> bool:
        if equality not in self.equalities:
            trials = Trials.of(dims_in(self._dims, self._taken, equality))
            self.equalities[equality] = not trials.where(all_of(self._taken, negated(equality)))
        return self.equalities[equality]


def _number(value: Any, sizes: Sizes) -> Expr | str:
    if sizes.depends_on_data(value):
        return str(value)
    if isinstance(value, torch.SymInt):
        return cast(from_index(sizes.size(value)), FLOAT64)
    if isinstance(value, torch.SymFloat):
        return sizes.real(value)
    return constant(value, FLOAT64) if abs(value) < 2**53 else repr(value)
