"""Sizes that index arithmetic cannot express, such as `round(h * 64 / max(h, w))`."""

from collections.abc import Mapping
from typing import Any

from aitbuild.ir.index import Atom, Dim, Index
from aitbuild.ir.interpreter import evaluate_at_sizes
from aitbuild.ir.scalar import Expr, walk


class Computed(Dim):
    """The host computes it from the dims, as Python would. To a kernel it is one more dim."""

    value: Expr

    @property
    def parts(self) -> tuple[Index, ...]:
        return tuple(size for part in walk(self.value) for size in part.indices)

    def among(self, values: Mapping[Atom, Any]) -> Any:
        result = evaluate_at_sizes(self.value, values)
        return result if result.ndim else int(result)
