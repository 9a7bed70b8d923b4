"""The file of eager's results: see frontend/references.py. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors

from aitbuild.arrays import Array, read_arrays
from aitbuild.errors import Error
from aitbuild.signature import Signature


@dataclass(frozen=True)
class Expected:
    """One result of a call, or an input that the call changes."""

    key: str  # such as 3/output/0
    name: str
    dtype: str
    value: Array
    slack: Array | None


@dataclass(frozen=True)
class Case:
    number: int
    inputs: list[Array]
    expected: list[Expected]  # the outputs, then the inputs that change
    continues: bool  # from the state that the case before it left
    is_large: bool

    @property
    def title(self) -> str:
        return shapes_text(self.inputs) + (", again" if self.continues else "")


def read_recorded(*paths: Path) -> dict[str, Array]:
    recorded: dict[str, Array] = {}
    for path in paths:
        try:
            recorded |= read_arrays(path)
        except safetensors.SafetensorError as error:
            raise Error(f"cannot read {path}: {error}") from None
    return recorded


def cases_in(recorded: Mapping[str, Array], signature: Signature) -> list[Case]:
    def case(number: int) -> Case:
        inputs = [recorded[f"{number}/input/{position}"] for position in range(len(signature.inputs))]
        ports = [(f"{number}/output/{n}", port.name, port.dtype) for n, port in enumerate(signature.outputs)]
        changed = [(n, port) for n, port in enumerate(signature.inputs) if port.is_mutated]
        expected = [
            Expected(key, name, dtype, recorded[key], recorded.get(f"{key}/slack")) for key, name, dtype in ports
        ]
        for position, port in changed:
            key = f"{number}/changed/{position}"
            value = recorded.get(key, inputs[position])
            expected.append(Expected(key, f"{port.name}, in place", port.dtype, value, recorded.get(f"{key}/slack")))
        return Case(number, inputs, expected, f"{number}/continues" in recorded, f"{number}/large" in recorded)

    return [case(number) for number in sorted({int(name.split("/")[0]) for name in recorded})]


def shapes_text(arrays: Sequence[Array]) -> str:
    return ", ".join("x".join(map(str, array.shape)) or "scalar" for array in arrays)
