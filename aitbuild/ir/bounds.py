"""The range that a float keeps whatever the data are, as a sigmoid's or a clamp's does. A NaN counts as within it."""

import math
from collections.abc import Callable

from aitbuild.ir.graph import Map, Node, View
from aitbuild.ir.scalar import Apply, Cast, Const, Expr, Operand

Bounds = tuple[float, float]
_ANY = (-math.inf, math.inf)
_DEEPEST = 6  # nodes to look back through


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


_RULES: dict[str, Callable[..., Bounds]] = {
    "exp": lambda _: (0.0, math.inf),
    "tanh": lambda _: (-1.0, 1.0),
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _product,
    "div": lambda a, b: _product(a, (1 / b[1], 1 / b[0])) if b[0] > 0 else _ANY,
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
}


def bounds_of(node: Node, depth: int = _DEEPEST) -> Bounds:
    def of(expr: Expr) -> Bounds:
        match expr:
            case _ if expr.dtype.kind != "float":
                return _ANY
            case Const() if math.isfinite(expr.value):
                return expr.value, expr.value
            case Operand():
                return bounds_of(node.args[expr.number], depth - 1)
            case Cast():
                return of(expr.value)
            case Apply() if expr.primitive in _RULES:
                return _RULES[expr.primitive](*map(of, expr.args))
        return _ANY

    if isinstance(node.op, View) and not node.op.mask:
        return bounds_of(node.args[0], depth)
    return of(node.op.expr) if isinstance(node.op, Map) and depth else _ANY
