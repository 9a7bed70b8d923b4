"""The file of eager's results: see frontend/reference/calls.py. It needs no torch."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import safetensors

from aitbuild.formats.arrays import Array, read_arrays
from aitbuild.formats.signature import Signature
from aitbuild.support.errors import Error

_SAMPLED = 1 << 14  # elements; static/runner/checking.h has the same rule


class NamedSignature(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def signature(self) -> Signature: ...


@dataclass(frozen=True)
class Expected:
    """One result of a call, or an input that the call changes."""

    key: str  # such as 3/output/0
    name: str
    dtype: str
    value: Array
    slack: Array | None
    whole_shape: tuple[int, ...] | None = None  # where `value` is only a sample of the result

    def sample_of(self, result: Array) -> Array:
        """The part of a result that `value` stands for."""
        return sample(result) if result.shape == self.whole_shape else result


@dataclass(frozen=True)
class Case:
    number: int
    inputs: list[Array]
    expected: list[Expected]  # the outputs, then the inputs that change
    continues: bool  # from the state that the case before it left
    is_large: bool
    function: int = 0
    function_name: str = ""  # where a library has several
    noise: float = 0.0  # the least tolerance for its floats, where the library rounds activations and eager does not

    @property
    def title(self) -> str:
        if self.function_name:
            return f"{'then ' if self.continues else ''}{self.function_name}({shapes_text(self.inputs)})"
        return shapes_text(self.inputs) + (", again" if self.continues else "")


def sample(array: Array) -> Array:
    """Evenly spaced elements. The stride shares no factor with any axis, so every position along each has its turn."""
    strides = itertools.count(math.ceil(array.size / _SAMPLED))
    return array.ravel()[:: next(stride for stride in strides if math.gcd(stride, array.size) == 1)]


def read_recorded(*paths: Path) -> dict[str, Array]:
    recorded: dict[str, Array] = {}
    for path in paths:
        try:
            recorded |= read_arrays(path)
        except safetensors.SafetensorError as error:
            raise Error(f"cannot read {path}: {error}") from None
    return recorded


def cases_in(recorded: Mapping[str, Array], functions: Sequence[NamedSignature]) -> list[Case]:
    def whole_shape(key: str) -> tuple[int, ...] | None:
        return tuple(recorded[f"{key}/shape"].tolist()) if f"{key}/shape" in recorded else None

    def whole_input(key: str) -> Array:
        return np.resize(recorded[key], shape) if (shape := whole_shape(key)) else recorded[key]

    def result(key: str, name: str, dtype: str, value: Array) -> Expected:
        return Expected(key, name, dtype, value, recorded.get(f"{key}/slack"), whole_shape(key))

    def case(number: int) -> Case:
        function = function_of(number, recorded)
        signature, name = functions[function].signature, functions[function].name if len(functions) > 1 else ""
        prefix = f"{name}." if name else ""
        inputs = [whole_input(f"{number}/input/{position}") for position in range(len(signature.inputs))]
        ports = [(f"{number}/output/{n}", prefix + port.name, port.dtype) for n, port in enumerate(signature.outputs)]
        changed = [(n, port) for n, port in enumerate(signature.inputs) if port.is_mutated]
        expected = [result(key, title, dtype, recorded[key]) for key, title, dtype in ports]
        for position, port in changed:
            key = f"{number}/changed/{position}"
            value = recorded.get(key, inputs[position])
            expected.append(result(key, f"{prefix}{port.name}, in place", port.dtype, value))
        continues, is_large = f"{number}/continues" in recorded, f"{number}/large" in recorded
        return Case(
            number, inputs, expected, continues, is_large, function, name, float(recorded.get(f"{number}/noise", 0))
        )

    return [case(number) for number in sorted({int(name.split("/")[0]) for name in recorded})]


def function_of(case: int, recorded: Mapping[str, Array]) -> int:
    return int(recorded.get(f"{case}/function", 0))


def chains_of(cases: Sequence[Case]) -> list[list[Case]]:
    """Each case that starts from the first state, with those that continue it."""
    chains: list[list[Case]] = []
    for case in cases:
        if case.continues:
            chains[-1].append(case)
        else:
            chains.append([case])
    return chains


def functions_in(chain: Sequence[Case]) -> frozenset[int]:
    return frozenset(case.function for case in chain)


def shapes_text(arrays: Sequence[Array]) -> str:
    return ", ".join("x".join(map(str, array.shape)) or "scalar" for array in arrays)
