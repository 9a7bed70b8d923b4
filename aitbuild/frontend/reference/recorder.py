"""Chooses inputs for one of a model's functions, and records eager PyTorch's results."""

import contextlib
from collections.abc import Iterable, Sequence

import torch
from torch._subclasses.fake_tensor import FakeTensor

from aitbuild.frontend import samples
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.reference import search
from aitbuild.frontend.reference.calls import Call, Inputs
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.ir.module import Module
from aitbuild.ir.work import PERIOD, room_for_references
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

_MOST_LATER_CALLS = 3  # of a model with state, in a small case
CALL_FAILURES = (RuntimeError, IndexError, AssertionError, ValueError)  # as when a cache is full


class Recorder:
    """`module` has the model's graph, from which the ranges of its integer inputs are known."""

    def __init__(self, eager: Eager, project: Project, model: FlatModel, number: int, module: Module | None) -> None:
        self._eager, self._project, self._module = eager, project, module
        self.model, self.number, self.declared = model, number, model.declared
        self.function = module.functions[number] if module else None
        self.calls: list[Call] = []
        self.observers: list[tuple[Recorder, Inputs]] = []  # other functions, whose results show this one's state
        self._is_periodic = False

    def example(self) -> Inputs:
        """Small inputs that eager takes."""
        if self.declared.samples:
            return samples.users_inputs(self._project, self.declared, 0)
        return self._valid_call(self.supported(search.small_sizes(self.declared))[-1], is_large=False)[0].inputs

    def supported(self, all_sizes: Iterable[samples.Sizes]) -> list[samples.Sizes]:
        return [sizes for sizes in all_sizes if self.function is None or search.is_supported(self.function, sizes)]

    def record_samples(self) -> None:
        """A model with state takes each sample and then the next."""
        count = len(self.declared.samples)
        cases = [samples.users_inputs(self._project, self.declared, number) for number in range(count)]
        for number, inputs in enumerate(cases):
            self.calls.append(self._first_call(inputs))
            self._continue([cases[(number + 1) % count]])

    def record_small(self, all_sizes: Sequence[samples.Sizes]) -> None:
        """Ends with the last sizes again, on other data. That is periodic if a prefix could keep no other inputs."""
        for sizes in all_sizes:
            self._record(sizes, is_large=False)
        least = min((sum(x.nbytes for x in call.inputs) for call in self._own_calls()), default=0)
        self._is_periodic = self._module is not None and least > room_for_references(self._module.graph) / 2
        for sizes in all_sizes[-1:]:
            self._record(sizes, is_large=False)
        self._is_periodic = False

    def record_large(self, all_sizes: Sequence[samples.Sizes]) -> None:
        for sizes in all_sizes:
            with contextlib.suppress(Error):  # eager itself cannot run at these sizes, as when a cache is shorter
                self._record(sizes, is_large=True)

    def inputs(self, is_large: bool) -> list[Inputs]:
        """Those of its small or its large cases so far."""
        return [call.inputs for call in self._own_calls() if not call.continues and call.is_large == is_large]

    def next_call(self, inputs: Inputs, is_large: bool) -> Call:
        inputs = self.model.realistic(inputs)
        return Call(self.number, inputs, self._eager.next_call(self.model, inputs), True, is_large)

    def _own_calls(self) -> list[Call]:
        return [call for call in self.calls if call.function == self.number]

    def _record(self, sizes: samples.Sizes, is_large: bool) -> None:
        call, ranges = self._valid_call(sizes, is_large)
        if not is_large and _count_with_content(call) < len(call.results.outputs):
            call, ranges = self._with_positive_floats(call, sizes, ranges)
        self.calls.append(call)
        count = 1 if is_large else _MOST_LATER_CALLS
        self._continue((self._random(sizes, ranges) for _ in range(count)), is_large)

    def _valid_call(self, sizes: samples.Sizes, is_large: bool) -> tuple[Call, samples.Ranges]:
        for ranges in self._ranges(sizes):
            with contextlib.suppress(Error):
                return self._first_call(self._random(sizes, ranges), is_large), ranges
        try:
            return self._first_call(self._random(sizes, {}), is_large), {}
        except Error as error:
            raise Error(
                f"{error}\n  these inputs are random; to give others, set their `values` or verify.inputs"
            ) from None

    def _with_positive_floats(
        self, call: Call, sizes: samples.Sizes, ranges: samples.Ranges
    ) -> tuple[Call, samples.Ranges]:
        """A logarithm or a root of normal data leaves nothing to compare. The model's state is the chosen call's."""
        floats = (name for name, spec in self.declared.inputs.items() if "float" in spec.dtype and not spec.values)
        if not (positive := dict.fromkeys(floats, (0.1, 1.0))):
            return call, ranges
        with contextlib.suppress(Error):
            other = self._first_call(self._random(sizes, {**ranges, **positive}))
            if _count_with_content(other) > _count_with_content(call):
                self.calls.append(call)
                return other, {**ranges, **positive}
        return self._first_call(call.inputs), ranges

    def _ranges(self, sizes: samples.Sizes) -> list[samples.Ranges]:
        """To try in turn. The model may add an offset to an index, or make other demands on it."""
        whole = search.index_ranges(self.function, sizes) if self.function else {}
        halves = {name: (low, high // 2) for name, (low, high) in whole.items()}
        return [whole, halves] if whole else []

    def _random(self, sizes: samples.Sizes, ranges: samples.Ranges) -> Inputs:
        inputs = samples.random_inputs(self.declared, sizes, len(self.calls), ranges)
        return list(map(_periodic, inputs)) if self._is_periodic else inputs

    def _first_call(self, inputs: Inputs, is_large: bool = False) -> Call:
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in zip(self.declared.inputs, inputs, strict=True))
        with running_user_code(f"running the model in PyTorch on {shapes or 'no inputs'}"):
            self._eager.reset()
            results = self._eager.first_call(self.model, inputs := self.model.realistic(inputs))
        if any(isinstance(x, FakeTensor) for x in results.outputs):  # which only tracing can have left behind
            raise Error(
                "the model remembers an earlier call outside itself, as in a global; keep that in a registered buffer"
            )
        return Call(self.number, inputs, results, is_large=is_large)

    def _continue(self, later: Iterable[Inputs], is_large: bool = False) -> None:
        """Further calls show what the last one did to the state. Other functions come first, before a cache is full."""
        changes_state = (
            bool(self.function.changed_state) if self.function and self.observers else self._eager.has_changed
        )
        reads_state = self.function is None or bool(self.function.changed_state & self.function.read_state)
        with contextlib.suppress(*CALL_FAILURES):
            for observer, inputs in self.observers if changes_state else ():
                self.calls.append(observer.next_call(inputs, is_large))
            for inputs in later if changes_state and (reads_state or not self.observers) else ():
                self.calls.append(self.next_call(inputs, is_large))


def _periodic(tensor: torch.Tensor) -> torch.Tensor:
    count = tensor.numel()
    return tensor.flatten()[:PERIOD].repeat(count // PERIOD + 1)[:count].reshape(tensor.shape)


def _count_with_content(call: Call) -> int:
    """Of the results, those with a finite element that is not zero."""
    return sum(bool((x.isfinite() & (x != 0)).any()) for x in call.results.outputs)
