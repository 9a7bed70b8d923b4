"""The conditions that tracing put on the sizes. The graph is only right where they hold.

Each is proved from the dims' ranges, or tried at every size. Where the sizes are too many, `run` checks it.
"""

import functools
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from numpy.typing import NDArray

from aitbuild.formats.dtypes import BOOL
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.ir.index import ONE, Dim, Index, is_nonnegative
from aitbuild.ir.interpreter import evaluate_at_sizes
from aitbuild.ir.module import SizeCondition, describe_size, dim_atom
from aitbuild.ir.scalar import Expr, apply, constant, from_index, walk
from aitbuild.manifest.project import Project

Trial = dict[str, int]

_TRUE: Expr = constant(True, BOOL)
_FALSE: Expr = constant(False, BOOL)
_PRIMITIVES = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "less", ">=": "less_equal"}
_MOST_TRIALS, _MOST_SYMPY_TRIALS = 100_000, 2_000


@dataclass(frozen=True)
class Search:
    """For sizes at which a condition is false."""

    example: Trial | None
    is_complete: bool


class Conditions:
    """Of one trace. Sizes at which an input has an axis of 1 are left out: see sizes_of_one.py."""

    def __init__(self, sizes: Sizes, project: Project, pinned: Mapping[str, int] | None = None) -> None:
        self._sizes = sizes
        self._project = project
        self._pinned = dict(pinned or {})
        self.doubtful: list[Trial] = []  # where only running eager can tell
        self.left_to_run: list[SizeCondition] = []

    def require_all(self) -> None:
        """Refuses a manifest whose ranges break a condition."""
        if (environment := self._sizes.environment) is not None:
            for guard in environment.guards:
                place = str(guard.sloc)  # in brackets alone if there is only a frame of torch's own
                self.require(guard.expr, "" if place.strip().startswith("(") else place)
            for check in itertools.chain.from_iterable(environment.deferred_runtime_asserts.values()):
                self.require(check.expr, "")
        for traced, declared in self._sizes.axes:
            self._require_relation("==", self._sizes.index(traced), declared, "")

    def require(self, condition: sympy.Basic, place: str) -> None:
        if not condition.free_symbols <= self._sizes.symbols.keys():
            return  # it is about the data: see assertions.py
        try:
            if isinstance(condition, sympy.Rel) and all(side.is_integer for side in condition.args):
                left, right = map(self._sizes.index, condition.args)
                return self._require_relation(condition.rel_op, left, right, place)
            holds = self._as_expr(condition)
        except UnsupportedError:
            return self._require_with_sympy(condition, place)
        self._require(holds, self._in_words(condition), place)

    def dims_in(self, condition: sympy.Basic) -> list[str]:
        """There are none in a condition about the data."""
        if not condition.free_symbols <= self._sizes.symbols.keys():
            return []
        return [x.name for x in self._atoms_in(*(from_index(self._sizes.symbols[x]) for x in condition.free_symbols))]

    def may_fail(self, condition: sympy.Basic, pinned: Mapping[str, int]) -> bool:
        """With these dims at these sizes, and the others at any that give no axis of 1."""
        try:
            holds = self._as_expr(condition)
            found = self._search(_any(holds, self._has_a_one(holds, but_for=pinned)), pinned)
        except UnsupportedError:
            return True
        return found.example is not None or not found.is_complete

    def _require_relation(self, relation: str, left: Index, right: Index, place: str) -> None:
        if left.is_const:
            relation, left, right = relation.translate(str.maketrans("<>", "><")), right, left
        holds = _relation(relation, left, right)
        # Torch says that computed sizes are not 1 when it works out strides. The trace usually holds all the same.
        if right.is_const and (relation, int(right)) in (("!=", 1), (">", 1), (">=", 2)):
            is_one = apply("equal", from_index(left), 1)
            doubt = self._search(_any(apply("bit_not", is_one), self._has_a_one(is_one)), self._pinned).example
            self.doubtful += [doubt] if doubt and doubt not in self.doubtful else []
            holds = _relation(">=", left, ONE) if relation != "!=" else _TRUE
        self._require(holds, f"{self._show(left)} {relation} {self._show(right)}", place)

    def _require(self, holds: Expr, words: str, place: str) -> None:
        holds = _any(holds, self._has_a_one(holds))
        found = self._search(holds, self._pinned)
        if found.example is not None:
            raise self._refusal(words, found.example, place)
        if not found.is_complete:
            others = (apply("not_equal", self._size_of(name), size) for name, size in self._pinned.items())
            message = f"the model as traced needs {words}, which is false at these sizes; build them on their own"
            self.left_to_run.append(SizeCondition(_any(holds, *others), message))

    def _require_with_sympy(self, condition: sympy.Basic, place: str) -> None:
        """Slowly, for arithmetic that a library cannot do."""
        values = {symbol: self._sizes.symbols[symbol] for symbol in condition.free_symbols}
        atoms = self._atoms_in(*map(from_index, values.values()))
        trials, is_complete = _trials([range(atom.low, atom.high + 1) for atom in atoms], _MOST_SYMPY_TRIALS)
        for trial in (dict(zip(atoms, map(int, column), strict=True)) for column in trials.T):
            sizes = {symbol: value.evaluate(dict(trial.items())) for symbol, value in values.items()}
            if min(sizes.values(), default=2) > 1 and not condition.subs(sizes):
                raise self._refusal(self._in_words(condition), self._named(trial), place)
        if not is_complete:
            message = f"the model as traced needs {self._in_words(condition)}, which can be neither proved nor checked"
            raise self._project.error(("dims", atoms[0].name), f"{message}; narrow the range to 2,000 sizes")

    def _search(self, holds: Expr, pinned: Mapping[str, int]) -> Search:
        if holds is _TRUE:
            return Search(None, True)
        atoms, units = self._atoms_in(holds), {dim.name: dim.multiple_of for dim in self._sizes.dims}
        fixed = {name: [size // units[name]] for name, size in pinned.items()}
        ranges = [fixed.get(atom.name) or range(atom.low, atom.high + 1) for atom in atoms]
        trials, is_complete = _trials(ranges, _MOST_TRIALS)
        results = evaluate_at_sizes(holds, dict(zip(atoms, trials, strict=True)))
        if results.all():
            return Search(None, is_complete)
        first = trials[:, int(np.argmin(results))]
        return Search(self._named(dict(zip(atoms, map(int, first), strict=True))), is_complete)

    def _has_a_one(self, condition: Expr, but_for: Container[str] = ()) -> Expr:
        """Whether an axis of an input is 1, among those whose dims the condition is about."""
        atoms = {atom for atom in self._atoms_in(condition) if atom.name not in but_for}
        axes = (size for size in dict.fromkeys(self._sizes.symbols.values()) if {*size.atoms} <= atoms)
        return _any(*(apply("less_equal", from_index(size), 1) for size in axes))

    def _as_expr(self, condition: sympy.Basic) -> Expr:
        if condition in (sympy.true, sympy.false):
            return constant(bool(condition), BOOL)
        if isinstance(condition, sympy.Not):
            return apply("bit_not", self._as_expr(condition.args[0]))
        if isinstance(condition, sympy.And | sympy.Or):
            primitive = "bit_and" if isinstance(condition, sympy.And) else "bit_or"
            return functools.reduce(functools.partial(apply, primitive), map(self._as_expr, condition.args))
        if not isinstance(condition, sympy.Rel):
            raise UnsupportedError(f"the condition {condition}")
        if all(side.is_integer for side in condition.args):
            return _relation(condition.rel_op, *map(self._sizes.index, condition.args))
        return _compared(condition.rel_op, *map(self._sizes.real_of, condition.args))

    def _atoms_in(self, *values: Expr) -> list[Dim]:
        used = {atom for part in walk(*values) for size in part.indices for atom in size.atoms}
        return [atom for atom in map(dim_atom, self._sizes.dims) if atom in used]

    def _size_of(self, name: str) -> Expr:
        dim = next(dim for dim in self._sizes.dims if dim.name == name)
        return from_index(dim_atom(dim).as_index * dim.multiple_of)

    def _named(self, trial: Mapping[Dim, int]) -> Trial:
        return {dim.name: trial[atom] * dim.multiple_of for dim in self._sizes.dims if (atom := dim_atom(dim)) in trial}

    def _show(self, value: Index) -> str:
        return describe_size(value, self._sizes.dims)

    def _in_words(self, condition: sympy.Basic) -> str:
        names = {symbol: sympy.Symbol(self._show(self._sizes.symbols[symbol])) for symbol in condition.free_symbols}
        return str(condition.subs(names))

    def _refusal(self, condition: str, trial: Trial, place: str) -> Exception:
        sizes = self._pinned | trial
        example = " and ".join(f"{name} is {size}" for name, size in sizes.items())
        message = (
            f"the model as traced needs {condition}, which is false when {example}; change min, max or multiple_of"
        )
        if self._pinned:
            message = f"the model takes another path when {example}; raise min, and build that size on its own"
        return self._project.error(("dims", *list(sizes)[:1]), message + (f"\n  at {place}" if place else ""))


def _relation(relation: str, left: Index, right: Index) -> Expr:
    gap = left - right
    if relation == "!=" and (is_nonnegative(gap - 1) or is_nonnegative(-gap - 1)):
        return _TRUE
    if relation == "==" and is_nonnegative(gap) and is_nonnegative(-gap):
        return _TRUE
    return _compared(relation, from_index(left), from_index(right))


def _compared(relation: str, left: Expr, right: Expr) -> Expr:
    return apply(_PRIMITIVES[relation], *((right, left) if ">" in relation else (left, right)))


def _any(*conditions: Expr) -> Expr:
    return functools.reduce(functools.partial(apply, "bit_or"), conditions, _FALSE)


def _trials(ranges: Sequence[Sequence[int]], most: int) -> tuple[NDArray[np.int64], bool]:
    """A row for each dim. Every combination; or, where those are too many, the corners and a seeded sample."""
    if math.prod(map(len, ranges)) <= most:
        grids = np.meshgrid(*(np.array(sizes, np.int64) for sizes in ranges), indexing="ij")
        return np.array([grid.ravel() for grid in grids], np.int64).reshape(len(ranges), -1 if ranges else 1), True
    corners = np.array(list(itertools.product(*([*sizes[:3], *sizes[-2:]] for sizes in ranges)))).T
    generator = np.random.default_rng(0)
    sample = [generator.integers(sizes[0], sizes[-1], most, endpoint=True) for sizes in ranges]
    return np.concatenate([corners, sample], 1), False
