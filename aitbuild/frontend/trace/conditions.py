"""The conditions that tracing put on the sizes. The graph is only right where they hold.

Each is proved from the dims' ranges, or tried at every size. Where the sizes are too many, `run` checks it.
"""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass

import sympy

from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.frontend.trace.decisions import Places
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.trials import Trial, Trials, dims_in, in_words, size_of
from aitbuild.ir.index import ONE, Index, is_nonnegative
from aitbuild.ir.module import SizeCondition, describe_size, dim_atom
from aitbuild.ir.scalar import FALSE, TRUE, Expr, all_of, any_of, apply, from_index, negated
from aitbuild.manifest.project import Project

_PRIMITIVES = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "less", ">=": "less_equal"}
_MOST_SYMPY_TRIALS = 2_000


@dataclass(frozen=True)
class Condition:
    holds: Expr
    words: str
    place: str  # in the model's code, if that is known

    @property
    def checked_in_run(self) -> SizeCondition:
        message = f"the model as traced needs {self.words}, which is false at these sizes; build them on their own"
        return SizeCondition(self.holds, message)


class Conditions:
    """Of one trace, with the `pinned` dims at those sizes alone.

    A trace is trusted where an axis is 1, and compared with eager there: see sizes_of_one.py. Not so for `exact` dims.
    """

    def __init__(
        self, sizes: Sizes, project: Project, pinned: Mapping[str, int] | None = None, exact: Collection[str] = ()
    ) -> None:
        self._sizes, self._project, self._exact = sizes, project, exact
        self._pinned = dict(pinned or {})
        self.doubtful: list[Trial] = []  # where only running eager can tell
        self.broken: list[Condition] = []  # at some size in the ranges
        self.unproved: list[Condition] = []

    @property
    def holds(self) -> Expr:
        return all_of(*(condition.holds for condition in (*self.broken, *self.unproved)))

    def add_all(self, places: Places) -> None:
        if (environment := self._sizes.environment) is not None:
            for guard in environment.guards:
                self.add(guard.expr, places.get(guard.expr, ""))
            for checks in environment.deferred_runtime_asserts.values():
                for check in checks:
                    self.add(check.expr, "")
        for traced, declared in self._sizes.axes:
            self._add_relation("==", self._sizes.index(traced), declared, "")
            if not traced.is_number and self._is_exact(from_index(declared)):
                self._add_relation(">", declared, ONE, "")

    def add(self, condition: sympy.Basic, place: str) -> None:
        if not condition.free_symbols <= self._sizes.symbols.keys():
            return  # it is about the data: see assertions.py
        try:
            if isinstance(condition, sympy.Rel) and all(side.is_integer for side in condition.args):
                left, right = map(self._sizes.index, condition.args)
                return self._add_relation(condition.rel_op, left, right, place)
            holds = self._as_expr(condition)
        except UnsupportedError:
            return self._require_with_sympy(condition, place)
        self._add(holds, self._sizes.in_words(condition), place)

    def dims_in(self, condition: sympy.Basic) -> list[str]:
        """There are none in a condition about the data."""
        if not condition.free_symbols <= self._sizes.symbols.keys():
            return []
        return self._names_in(*(from_index(self._sizes.symbols[x]) for x in condition.free_symbols))

    def may_fail(self, condition: sympy.Basic, pinned: Mapping[str, int]) -> bool:
        """With these dims at these sizes, and the others at any that give no axis of 1."""
        try:
            holds = self._as_expr(condition)
        except UnsupportedError:
            return True
        failures = self._failures(any_of(holds, self._has_a_one(holds, but_for=pinned)), pinned)
        return bool(failures) or not failures.is_complete

    def _add_relation(self, relation: str, left: Index, right: Index, place: str) -> None:
        if left.is_const:
            relation, left, right = relation.translate(str.maketrans("<>", "><")), right, left
        holds = _relation(relation, left, right)
        # Torch says that computed sizes are not 1 when it works out strides. The trace usually holds all the same.
        if right.is_const and (relation, int(right)) in (("!=", 1), (">", 1), (">=", 2)) and not self._is_exact(holds):
            is_one = apply("equal", from_index(left), 1)
            doubts = self._failures(any_of(negated(is_one), self._has_a_one(is_one)), self._pinned)
            self.doubtful += [doubts[0]] if doubts and doubts[0] not in self.doubtful else []
            holds = _relation(">=", left, ONE) if relation != "!=" else TRUE
        self._add(holds, f"{self._show(left)} {relation} {self._show(right)}", place)

    def _add(self, holds: Expr, words: str, place: str) -> None:
        holds = any_of(holds, self._has_a_one(holds, but_for=self._exact))
        if any(holds is known.holds for known in (*self.broken, *self.unproved)):
            return
        if failures := self._failures(holds, self._pinned):
            self.broken.append(Condition(holds, words, place))
        elif not failures.is_complete:
            pinned = (dim for dim in self._sizes.dims if dim.name in self._pinned)
            others = (apply("not_equal", size_of(dim), self._pinned[dim.name]) for dim in pinned)
            self.unproved.append(Condition(any_of(holds, *others), words, place))

    def _require_with_sympy(self, condition: sympy.Basic, place: str) -> None:
        """Slowly, for arithmetic that a library cannot do. Such a condition can choose no path."""
        values = {symbol: self._sizes.symbols[symbol] for symbol in condition.free_symbols}
        dims, words = dims_in(self._sizes.dims, *map(from_index, values.values())), self._sizes.in_words(condition)
        if not (trials := Trials.of(dims, most=_MOST_SYMPY_TRIALS)).is_complete:
            message = f"the model as traced needs {words}, which can be neither proved nor checked"
            raise self._project.error(("dims", dims[0].name), f"{message}; narrow the range to 2,000 sizes")
        for number in range(len(trials)):
            atoms = dict(zip(map(dim_atom, dims), trials.units[:, number].tolist(), strict=True))
            sizes = {symbol: value.evaluate(dict(atoms.items())) for symbol, value in values.items()}
            if min(sizes.values(), default=2) > 1 and not condition.subs(sizes):
                raise refusal(Condition(FALSE, words, place), trials[number], self._project)

    def _failures(self, holds: Expr, pinned: Mapping[str, int]) -> Trials:
        return Trials.of(dims_in(self._sizes.dims, holds), pinned).where(negated(holds))

    def _is_exact(self, value: Expr) -> bool:
        return any(name in self._exact for name in self._names_in(value))

    def _has_a_one(self, condition: Expr, but_for: Container[str] = ()) -> Expr:
        """Whether an axis of an input is 1 or 0, among those whose dims the condition is about."""
        atoms = {dim_atom(dim) for dim in dims_in(self._sizes.dims, condition) if dim.name not in but_for}
        axes = (size for size in dict.fromkeys(self._sizes.symbols.values()) if {*size.atoms} <= atoms)
        return any_of(*(apply("less_equal", from_index(size), 1) for size in axes))

    def _as_expr(self, condition: sympy.Basic) -> Expr:
        if condition in (sympy.true, sympy.false):
            return TRUE if condition else FALSE
        if isinstance(condition, sympy.Not):
            return negated(self._as_expr(condition.args[0]))
        if isinstance(condition, sympy.And | sympy.Or):
            return (all_of if isinstance(condition, sympy.And) else any_of)(*map(self._as_expr, condition.args))
        if not isinstance(condition, sympy.Rel):
            raise UnsupportedError(f"the condition {condition}")
        if all(side.is_integer for side in condition.args):
            return _relation(condition.rel_op, *map(self._sizes.index, condition.args))
        return _compared(condition.rel_op, *map(self._sizes.real_of, condition.args))

    def _names_in(self, *values: Expr) -> list[str]:
        return [dim.name for dim in dims_in(self._sizes.dims, *values)]

    def _show(self, value: Index) -> str:
        return describe_size(value, self._sizes.dims)


def refusal(condition: Condition, trial: Trial, project: Project, more: str = "") -> Exception:
    message = f"the model as traced needs {condition.words}, which is false when {in_words(trial)}"
    place = f"\n  at {condition.place}" if condition.place else ""
    return project.error(("dims", *list(trial)[:1]), f"{message}; change min, max or multiple_of{place}{more}")


def _relation(relation: str, left: Index, right: Index) -> Expr:
    gap = left - right
    if relation == "!=" and (is_nonnegative(gap - 1) or is_nonnegative(-gap - 1)):
        return TRUE
    if relation == "==" and is_nonnegative(gap) and is_nonnegative(-gap):
        return TRUE
    return _compared(relation, from_index(left), from_index(right))


def _compared(relation: str, left: Expr, right: Expr) -> Expr:
    return apply(_PRIMITIVES[relation], *((right, left) if ">" in relation else (left, right)))
