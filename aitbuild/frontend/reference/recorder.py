"""Eager PyTorch's results, recorded as data so that verifying needs no torch."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch._subclasses.fake_tensor import FakeTensor

from aitbuild.frontend import samples
from aitbuild.frontend.reference import search
from aitbuild.frontend.reference.eager import Eager, Results
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.ir.module import Module
from aitbuild.ir.work import PERIOD, room_for_references
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest
from aitbuild.support.errors import Error

Inputs = list[torch.Tensor]

_MOST_LATER_CALLS = 3  # of a model with state, in a small case


@dataclass(frozen=True)
class Call:
    inputs: Inputs
    results: Results
    continues: bool = False  # from the state that the call before it left
    is_large: bool = False


class Recorder:
    """`module` is the model's graph, from which the ranges of its integer inputs are known."""

    def __init__(self, eager: Eager, project: Project, manifest: Manifest, module: Module | None) -> None:
        self._eager, self._project, self._manifest, self._module = eager, project, manifest, module
        self._calls: list[Call] = []
        self._is_periodic = False

    def record_samples(self) -> None:
        """A model with state takes each sample and then the next."""
        count = len(self._manifest.verify.inputs)
        cases = [samples.users_inputs(self._project, self._manifest, number) for number in range(count)]
        for number, inputs in enumerate(cases):
            self._calls.append(self._first_call(inputs))
            self._continue([cases[(number + 1) % count]])

    def record_small(self, all_sizes: Sequence[samples.Sizes]) -> None:
        """Ends with the last sizes again, on other data. That is periodic if a prefix could keep no other inputs."""
        for sizes in all_sizes:
            self._record(sizes, is_large=False)
        least = min((sum(x.nbytes for x in call.inputs) for call in self._calls), default=0)
        self._is_periodic = self._module is not None and least > room_for_references(self._module.graph) / 2
        for sizes in all_sizes[-1:]:
            self._record(sizes, is_large=False)
        self._is_periodic = False

    def record_large(self, all_sizes: Sequence[samples.Sizes]) -> None:
        for sizes in all_sizes:
            with contextlib.suppress(Error):  # eager itself cannot run at these sizes, as when a cache is shorter
                self._record(sizes, is_large=True)

    def two_inputs(self) -> tuple[Inputs, Inputs]:
        """Which eager takes, and which differ if any do."""
        firsts = [call.inputs for call in self._calls if not call.continues]
        return firsts[0], firsts[-1]

    def tensors(self) -> dict[str, torch.Tensor]:
        """Named CASE/ROLE/NUMBER, where the role is input, output or changed.

        CASE/continues and CASE/large are marks.
        """
        recorded: dict[str, torch.Tensor] = {}
        for number, call in enumerate(self._calls):
            results = call.results
            roles = {
                "input": enumerate(call.inputs),
                "output": enumerate(results.outputs),
                "changed": results.changed.items(),
            }
            recorded |= {f"{number}/{role}/{position}": x for role, tensors in roles.items() for position, x in tensors}
            marks = {"continues": call.continues, "large": call.is_large}
            recorded |= {f"{number}/{mark}": torch.empty(0) for mark, is_set in marks.items() if is_set}
        return recorded

    def _record(self, sizes: samples.Sizes, is_large: bool) -> None:
        for ranges in self._ranges(sizes):
            try:
                call = self._first_call(self._random(sizes, ranges), is_large)
                break
            except Error as error:
                if not ranges:
                    hint = "these inputs are random; to give others, set their `values` or verify.inputs"
                    raise Error(f"{error}\n  {hint}") from None
        if not is_large and _count_with_content(call) < len(call.results.outputs):
            call, ranges = self._with_positive_floats(call, sizes, ranges)
        self._calls.append(call)
        count = 1 if is_large else _MOST_LATER_CALLS
        self._continue((self._random(sizes, ranges) for _ in range(count)), is_large)

    def _with_positive_floats(
        self, call: Call, sizes: samples.Sizes, ranges: samples.Ranges
    ) -> tuple[Call, samples.Ranges]:
        """A logarithm or a root of normal data leaves nothing to compare. The model's state is the chosen call's."""
        floats = (name for name, spec in self._manifest.inputs.items() if "float" in spec.dtype and not spec.values)
        if not (positive := dict.fromkeys(floats, (0.1, 1.0))):
            return call, ranges
        with contextlib.suppress(Error):
            other = self._first_call(self._random(sizes, {**ranges, **positive}))
            if _count_with_content(other) > _count_with_content(call):
                self._calls.append(call)
                return other, {**ranges, **positive}
        return self._first_call(call.inputs), ranges

    def _ranges(self, sizes: samples.Sizes) -> list[samples.Ranges]:
        """To try in turn. The model may add an offset to an index, or make other demands on it."""
        whole = search.index_ranges(self._module, sizes) if self._module else {}
        halves = {name: (low, high // 2) for name, (low, high) in whole.items()}
        return [whole, halves, {}] if whole else [{}]

    def _random(self, sizes: samples.Sizes, ranges: samples.Ranges) -> Inputs:
        inputs = samples.random_inputs(self._manifest, sizes, len(self._calls), ranges)
        return list(map(_periodic, inputs)) if self._is_periodic else inputs

    def _first_call(self, inputs: Inputs, is_large: bool = False) -> Call:
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in zip(self._manifest.inputs, inputs, strict=True))
        with running_user_code(f"running the model in PyTorch on {shapes}"):
            results = self._eager.first_call(inputs)
        if any(isinstance(x, FakeTensor) for x in results.outputs):  # which only tracing can have left behind
            raise Error(
                "the model remembers an earlier call outside itself, as in a global; keep that in a registered buffer"
            )
        return Call(inputs, results, is_large=is_large)

    def _continue(self, later: Iterable[Inputs], is_large: bool = False) -> None:
        if self._eager.has_changed:
            with contextlib.suppress(RuntimeError, IndexError):  # a cache may be full
                for inputs in later:
                    self._calls.append(Call(inputs, self._eager.next_call(inputs), True, is_large))


def _periodic(tensor: torch.Tensor) -> torch.Tensor:
    count = tensor.numel()
    return tensor.flatten()[:PERIOD].repeat(count // PERIOD + 1)[:count].reshape(tensor.shape)


def _count_with_content(call: Call) -> int:
    """Of the results, those with a finite element that is not zero."""
    return sum(bool((x.isfinite() & (x != 0)).any()) for x in call.results.outputs)
