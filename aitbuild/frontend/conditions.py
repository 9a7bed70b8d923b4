"""The conditions that tracing put on the sizes. The graph is only right where they hold."""

import itertools
import math
import operator
import random
from collections.abc import Iterator, Sequence

import sympy

from aitbuild.frontend.sizes import Sizes
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir.index import ZERO, Atom, Index, is_nonnegative
from aitbuild.ir.module import describe_size, dim_atom
from aitbuild.manifest.project import Project

Trial = dict[Atom, int]

_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_MOST_TRIALS, _MOST_SYMPY_TRIALS = 100_000, 2_000


def require_conditions(sizes: Sizes, project: Project) -> list[dict[str, int]]:
    """Refuse a manifest whose ranges break a condition. Returns sizes at which only running eager can tell.

    Torch takes every size to be 2 or more, and says so of computed sizes too when it works out strides.
    The trace usually holds for a size of 1 all the same, so that is left to verification.
    """
    checker = _Checker(sizes, project)
    if (environment := sizes.environment) is not None:
        for guard in environment.guards:
            place = str(guard.sloc)  # in brackets alone if there is only a frame of torch's own
            checker.require(guard.expr, "" if place.strip().startswith("(") else place)
        for check in itertools.chain.from_iterable(environment.deferred_runtime_asserts.values()):
            checker.require(check.expr, "")
    for traced, declared in sizes.axes:
        checker.require_relation("==", sizes.index(traced), declared, "")
    return checker.doubtful


class _Checker:
    def __init__(self, sizes: Sizes, project: Project) -> None:
        self._sizes = sizes
        self._project = project
        self.doubtful: list[dict[str, int]] = []

    def require(self, condition: sympy.Basic, place: str) -> None:
        known = self._sizes.symbols
        if not condition.free_symbols <= known.keys():
            return  # it is about a size that depends on data, and the operator that makes one is refused
        if isinstance(condition, sympy.Rel):
            try:
                left, right = map(self._sizes.index, condition.args)
                return self.require_relation(condition.rel_op, left, right, place)
            except UnsupportedError:
                pass  # not integer arithmetic: sympy evaluates it below
        values = {symbol: known[symbol] for symbol in condition.free_symbols}
        for trial in self._trials(list(values.values()), _MOST_SYMPY_TRIALS):
            if not condition.subs({symbol: value.evaluate(trial) for symbol, value in values.items()}):
                named = condition.subs({symbol: sympy.Symbol(self._show(value)) for symbol, value in values.items()})
                raise self._refusal(str(named), trial, place)

    def require_relation(self, relation: str, left: Index, right: Index, place: str) -> None:
        if left.is_const:
            relation, left, right = relation.translate(str.maketrans("<>", "><")), right, left
        holds, gap = _RELATIONS[relation], left - right
        possible = {1: not is_nonnegative(-gap), -1: not is_nonnegative(gap)}
        possible[0] = gap is ZERO or not (is_nonnegative(gap - 1) or is_nonnegative(-gap - 1))
        if all(holds(sign, 0) for sign, can_be in possible.items() if can_be):
            return
        rules_out_one = right.is_const and (relation, int(right)) in (("!=", 1), (">", 1), (">=", 2))
        doubts = []
        for trial in self._trials([left, right], _MOST_TRIALS):
            if not holds(gap.evaluate(trial), 0):
                if not rules_out_one or left.evaluate(trial) != 1:
                    raise self._refusal(f"{self._show(left)} {relation} {self._show(right)}", trial, place)
                doubts.append(self._named(trial))
        self.doubtful += doubts[:1]

    def _trials(self, values: list[Index], most: int) -> Iterator[Trial]:
        """Every combination of the dims involved; where those are too many, the corners and a seeded sample."""
        atoms = [atom for atom in map(dim_atom, self._sizes.dims) if any(atom in value.atoms for value in values)]
        ranges = [range(atom.low, atom.high + 1) for atom in atoms]
        combinations: Iterator[Sequence[int]] = itertools.product(*ranges)
        if math.prod(map(len, ranges)) > most:
            choose = random.Random(0).choice
            corners = itertools.product(*([*sizes[:3], *sizes[-2:]] for sizes in ranges))
            combinations = itertools.chain(corners, ([choose(sizes) for sizes in ranges] for _ in range(most)))
        axes = {size for size in self._sizes.symbols.values() if {*size.atoms} <= {*atoms}}
        for combination in combinations:
            trial: Trial = dict(zip(atoms, combination, strict=True))
            if all(size.evaluate(trial) > 1 for size in axes):
                yield trial

    def _named(self, trial: Trial) -> dict[str, int]:
        return {dim.name: trial[atom] * dim.multiple_of for dim in self._sizes.dims if (atom := dim_atom(dim)) in trial}

    def _show(self, value: Index) -> str:
        return describe_size(value, self._sizes.dims)

    def _refusal(self, condition: str, trial: Trial, place: str) -> Exception:
        sizes = self._named(trial)
        example = " and ".join(f"{name} is {size}" for name, size in sizes.items())
        message = (
            f"the model as traced needs {condition}, which is false when {example}; change min, max or multiple_of"
        )
        return self._project.error(("dims", *list(sizes)[:1]), message + f"\n  at {place}" * bool(place))
