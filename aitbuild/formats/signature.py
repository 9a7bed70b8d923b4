"""What a library takes and gives. It is stored in the library and in meta.json."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

METADATA_FORMAT = 1
FORWARD = "forward"  # the one function of a manifest that lists none
GENERATOR = "_random_numbers"  # the state of a model that draws them: its seed, and how many draws it has made


@dataclass(frozen=True)
class DimRange:
    name: str
    min: int
    max: int
    multiple_of: int = 1


@dataclass(frozen=True)
class Extent:
    """One axis of an input: `scale * dim + offset`, or just `offset` where there is no dim."""

    dim: str | None
    scale: int
    offset: int

    def size(self, dims: Mapping[str, int]) -> int:
        return self.offset if self.dim is None else self.scale * dims[self.dim] + self.offset

    def __str__(self) -> str:
        if self.dim is None:
            return str(self.offset)
        scaled = self.dim if self.scale == 1 else f"{self.scale}*{self.dim}"
        return f"{scaled}{self.offset:+}" if self.offset else scaled


@dataclass(frozen=True)
class InputPort:
    name: str
    dtype: str
    shape: tuple[Extent, ...]
    is_mutated: bool = False  # the model writes it in place


@dataclass(frozen=True)
class OutputPort:
    name: str
    dtype: str
    is_bounded: bool = False  # its shape depends on the data, and `output_shapes` gives a bound


@dataclass(frozen=True)
class Signature:
    dims: tuple[DimRange, ...]
    inputs: tuple[InputPort, ...]
    outputs: tuple[OutputPort, ...]
    structure: Any  # how outputs nest: an output's number, None, or {"tuple" | "list" | "dict": items}

    @property
    def has_bounded_outputs(self) -> bool:
        return any(port.is_bounded for port in self.outputs)

    def sizes_from(self, shapes: Iterable[Sequence[int]]) -> dict[str, int]:
        """The dims of a call whose inputs have these shapes."""
        axes = (
            pair
            for port, shape in zip(self.inputs, shapes, strict=True)
            for pair in zip(port.shape, shape, strict=False)
        )
        return {extent.dim: (size - extent.offset) // extent.scale for extent, size in axes if extent.dim}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Signature":
        return Signature(
            tuple(DimRange(**dim) for dim in data["dims"]),
            tuple(
                InputPort(**port | {"shape": tuple(Extent(**axis) for axis in port["shape"])})
                for port in data["inputs"]
            ),
            tuple(OutputPort(**port) for port in data["outputs"]),
            data["structure"],
        )
