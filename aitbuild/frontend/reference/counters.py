"""Finds the values of a counter at which a model may decide otherwise, by watching what it is compared with."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

Number = int | float

_MANY_CALLS = 720720 * 16000  # which most periods divide
_MOST_TRIALS = 256
_MOST_IN_TURN = 64  # where the counter chooses from a table, which cannot be watched
# Given a result and the other operand, the counter's value that leads to it.
_INVERSES: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.sub,
    "radd": operator.sub,
    "sub": operator.add,
    "rsub": lambda result, other: other - result,
    "mul": operator.truediv,
    "rmul": operator.truediv,
    "truediv": operator.mul,
    "floordiv": operator.mul,
    "mod": lambda result, _: result,
}


def trial_values(kind: type[Number]) -> Iterator[Number]:
    """Each watches its use in the call that it is tried in, which may add later ones."""
    values: list[Number] = [0, _MANY_CALLS - 1, _MANY_CALLS]
    watched = _watched_type(kind, values)
    for value in itertools.islice(values, _MOST_TRIALS):
        yield watched(value)


def _watched_type(kind: type[Number], values: list[Number]) -> Any:
    def try_near(value: Number) -> None:
        if abs(value) < math.inf:
            values.extend(kind(x) for x in (value - 1, value, value + 1) if kind(x) not in values)

    def comparison(name: str) -> Callable[[Any, Any], Any]:
        def compare(self: Any, other: Any) -> Any:
            if isinstance(other, int | float):
                try_near(self.source(_plain(other)))
            return getattr(operator, name)(_plain(self), _plain(other))

        return compare

    def arithmetic(name: str) -> Callable[[Any, Any], Any]:
        def compute(self: Any, other: Any) -> Any:
            other = _plain(other)
            operands = (other, _plain(self)) if name.startswith("r") else (_plain(self), other)
            result = getattr(operator, name.removeprefix("r"))(*operands)
            if type(result) not in types or not isinstance(other, int | float) or (not other and "mul" in name):
                return result
            if name == "mod":
                for residue in range(min(int(other), _MOST_IN_TURN)):
                    try_near(self.source(residue))
            derived = types[type(result)](result)
            derived.source = lambda value: self.source(_INVERSES[name](value, other))
            return derived

        return compute

    def look_up(self: Any) -> int:
        for key in range(_MOST_IN_TURN):
            try_near(self.source(key))
        return hash(_plain(self))

    members: dict[str, Any] = {f"__{name}__": comparison(name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
    members |= {f"__{name}__": arithmetic(name) for name in _INVERSES}
    members |= {"__hash__": look_up, "__bool__": lambda self: self != 0, "source": staticmethod(lambda value: value)}
    types = {base: type("Watched", (base,), members) for base in (int, float)}
    return types[kind]


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float.__float__(value)
    return int.__int__(value) if isinstance(value, int) else value
