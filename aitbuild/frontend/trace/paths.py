"""The paths that a function takes. Where a trace's conditions fail within the ranges, it is traced again there."""

import contextlib
import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aitbuild.frontend import samples
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.frontend.trace.agreement import agreement
from aitbuild.frontend.trace.conditions import Condition, Conditions, refusal
from aitbuild.frontend.trace.tracing import Trace, dims_with_a_one, trace
from aitbuild.frontend.trace.trials import Trial, Trials, dims_in, in_words
from aitbuild.ir.module import SizeCondition, extent_index
from aitbuild.ir.scalar import FALSE, TRUE, Expr, all_of, any_of, apply, from_index, negated
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

MOST_PATHS, _MOST_TRACES = 16, 64
_TASK_FAILS = "this model cannot be built for the task; with `inputs` in place of `task`, it may build"
_UNTRACED = "the model takes a path at these sizes that was not traced; build them on their own"


@dataclass(frozen=True)
class Path:
    trace: Trace
    is_taken: Expr
    least: Trial  # small sizes at which it is taken


@dataclass(frozen=True)
class Paths:
    paths: Sequence[Path]
    left_to_run: Sequence[SizeCondition]
    doubtful: Sequence[Trial]  # sizes at which verification must show that the traces hold

    @property
    def traces(self) -> list[Trace]:
        return [path.trace for path in self.paths]


def find_paths(model: FlatModel, project: Project, exact: Collection[str]) -> Paths:
    """No trace is trusted to hold where one of the `exact` dims makes a size 1."""
    return _Search(model, project, exact).run()


class _Search:
    def __init__(self, model: FlatModel, project: Project, exact: Collection[str]) -> None:
        self._model, self._project, self._exact = model, project, exact
        self._declared, self._dims = model.declared, model.declared.dim_ranges()
        self._odd = samples.tracing_sizes(self._declared)
        self._traced: list[Conditions] = []
        self._examples: list[Trial] = []  # for each trace
        self._paths: list[Path] = []

    def run(self) -> Paths:
        at = ", ".join(f"{dim.name} = {self._odd[dim.name]}" for dim in self._dims if dim.min < dim.max)
        hint = f"it was traced with {at}; if it needs other sizes, change min or multiple_of"
        hint = _TASK_FAILS if self._project.manifest.task else hint if at else ""
        first = self._add(last := trace(self._model, self._odd, hint), self._odd)
        if not first.broken:
            left_to_run = [condition.checked_in_run for condition in first.unproved]
            return Paths([Path(last, TRUE, {})], left_to_run, first.doubtful)
        left = self._where(negated(self._covered))
        while left:
            if len(self._paths) > MOST_PATHS or len(self._traced) == _MOST_TRACES:
                raise self._too_many(left)
            fixed = self._fixed_by(last, left)
            last, sizes = self._trace_among(left, is_small=bool(fixed))
            self._add(last, sizes)
            left = self._where(negated(self._covered))
            if again := [name for name in self._fixed_by(last, left) if name in fixed]:
                raise self._one_for_each_size(again[0])
        if len(self._paths) > MOST_PATHS:
            raise self._too_many(self._where(self._paths[-1].is_taken))
        paths = [replace(self._paths[0], is_taken=TRUE)] if len(self._paths) == 1 else self._paths
        left_to_run = [] if left.is_complete else [SizeCondition(self._covered, _UNTRACED)]
        doubtful = (sizes for conditions in self._traced for sizes in conditions.doubtful)
        return Paths(paths, left_to_run, [*doubtful, *self._examples])

    @property
    def _covered(self) -> Expr:
        return any_of(*(path.is_taken for path in self._paths))

    def _where(self, condition: Expr) -> Trials:
        return Trials.of(dims_in(self._dims, condition)).where(condition)

    def _add(self, traced: Trace, sizes: Trial) -> Conditions:
        exact = {*self._exact, *dims_with_a_one(self._declared, sizes)}
        conditions = Conditions(traced.sizes(), self._project, exact=exact)
        try:
            conditions.add_all(traced.guard_places)
        except UnsupportedError as error:
            raise self._project.error(("dims",), f"the model ties its inputs' sizes together with {error}") from None
        taken = all_of(conditions.holds, negated(self._covered))
        self._traced.append(conditions)
        self._examples.append(trials.smallest() if (trials := self._where(taken)) else sizes)
        self._paths = _merged(self._paths, Path(traced, taken, self._examples[-1]))
        return conditions

    def _trace_among(self, left: Trials, is_small: bool) -> tuple[Trace, Trial]:
        """At sizes that are in no way special, if it can, so that the trace holds for many others."""
        axes = (extent_index(x, self._dims) for spec in self._declared.inputs.values() for x in spec.shape)
        ones = [apply("less_equal", from_index(x), 1) for x in axes if not x.is_const]
        marks = sum((left.values(x) for x in ones if {*dims_in(self._dims, x)} <= {*left.dims}), np.zeros(len(left)))
        marks += sum(row == other for row in left.units for other in left.units)
        plain = np.flatnonzero(marks == marks.min())
        plain = plain[np.argsort((left.units[:, plain] + 1.0).prod(0), kind="stable")]
        middle, least = self._odd | left[plain[min(len(plain) // 2, 2 if is_small else len(plain))]], left.smallest()
        if middle != self._odd | least:
            with contextlib.suppress(Error):
                return trace(self._model, middle), middle
        try:
            return trace(self._model, self._odd | least), self._odd | least
        except Error as error:
            condition, trial = self._broken_at(least)
            raise refusal(condition, trial, self._project, "\n" + textwrap.indent(f"there, {error}", "  ")) from None

    def _broken_at(self, sizes: Trial) -> tuple[Condition, Trial]:
        """A condition that these sizes break, of the latest trace that breaks the fewest, and the dims in it."""
        here = Trials.of(self._dims, self._odd | sizes)
        broken = ([x for x in (*c.broken, *c.unproved) if not here.where(x.holds)] for c in reversed(self._traced))
        condition = min(filter(None, broken), key=len, default=[Condition(FALSE, "other sizes", "")])[0]
        names = [dim.name for dim in dims_in(self._dims, condition.holds)]
        return condition, {name: size for name, size in sizes.items() if name in names} or sizes

    def _fixed_by(self, traced: Trace, left: Trials) -> list[str]:
        """The dims of which the trace holds for one size alone, while too many others are left."""
        axes = (from_index(declared) for size, declared in traced.sizes().axes if size.is_number and size > 1)
        fixed, holding = dims_in(self._dims, *axes), self._where(self._traced[-1].holds)
        if holding.is_complete:  # an equation that torch did not solve, such as 1 / n == 0.25, may fix one too
            counts = (
                len(np.unique(row[row * dim.multiple_of > 1]))
                for dim, row in zip(holding.dims, holding.units, strict=True)
            )
            fixed += (dim for dim, count in zip(holding.dims, counts, strict=True) if count == 1)
        rows = zip(left.dims, left.units, strict=True)
        return [dim.name for dim, row in rows if dim in fixed and len(np.unique(row)) > MOST_PATHS - len(self._paths)]

    def _one_for_each_size(self, name: str) -> Exception:
        about = (x for x in self._traced[-1].broken if name in [dim.name for dim in dims_in(self._dims, x.holds)])
        place = next((x.place for x in about if "==" in x.words and x.place), "")
        if re.search(r"\b(for|while)\b", place.partition(": ")[2]):
            cause, remedy = f"has a Python loop over the dynamic size {name}", "use tensor operators, or torch's scan"
        else:
            cause = f"needs the dynamic size {name} as a Python number"
            remedy = "keep it out of range(), lists, NumPy, formatted text and an operator's float arguments"
        message = (
            f"the model {cause}, so each size needs a trace of its own; {remedy}; "
            f"or give {name} at most {MOST_PATHS} sizes"
        )
        return self._project.error(("dims", name), message + (f"\n  at {place}" if place else ""))

    def _too_many(self, left: Trials) -> Exception:
        places = dict.fromkeys(x.place for conditions in self._traced for x in conditions.broken if x.place)
        limit = f"takes more than {MOST_PATHS} paths"
        if len(self._paths) <= MOST_PATHS:
            limit = f"needs more than {_MOST_TRACES} traces"
        message = (
            f"the model {limit}, and another when {in_words(left.smallest())}; "
            "change min, max or multiple_of so that fewer occur"
        )
        lines = "".join(f"\n  at {place}" for place in list(places)[:5])
        return self._project.error(("dims", *(dim.name for dim in left.dims[:1])), message + lines)


def _merged(paths: Sequence[Path], new: Path) -> list[Path]:
    """Where two traces do the same, the more general one serves for both."""
    for number, path in enumerate(paths):
        if joined := _joined(path, new):
            return [*paths[:number], joined, *paths[number + 1 :]]
    kept: list[Path] = []
    for path in paths:
        if joined := _joined(new, path):
            new = joined
        else:
            kept.append(path)
    return [*kept, new]


def _joined(general: Path, special: Path) -> Path | None:
    if (agrees := agreement(general.trace, special.trace, special.is_taken)) is None:
        return None
    return replace(general, is_taken=any_of(general.is_taken, all_of(special.is_taken, agrees)))
