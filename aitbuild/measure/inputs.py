"""The sizes at which a model is timed, and inputs of those sizes. They need no torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.signature import FORWARD, DimRange
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.functions import typical_sizes
from aitbuild.manifest.schema import Manifest
from aitbuild.measure.recorded import NamedSignature, cases_in, read_recorded
from aitbuild.support.errors import UsageError


@dataclass(frozen=True)
class TimedCall:
    function: int
    sizes: dict[str, int]


class Inputs:
    """Their elements are drawn from the inputs that verification uses, and so have values that the model takes."""

    def __init__(self, functions: Sequence[NamedSignature], reference: Path) -> None:
        self.functions = functions
        self._pools: list[list[list[Array]]] = [[[] for _ in function.signature.inputs] for function in functions]
        for case in cases_in(read_recorded(reference), functions):
            for pool, array in zip(self._pools[case.function], case.inputs, strict=True):
                pool.append(array.ravel())

    def at(self, call: TimedCall) -> dict[str, Array]:
        random, ports = np.random.default_rng(0), self.functions[call.function].signature.inputs
        pools = map(np.concatenate, self._pools[call.function])
        return {
            port.name: np.asarray(random.choice(pool, [extent.size(call.sizes) for extent in port.shape]), pool.dtype)
            for port, pool in zip(ports, pools, strict=True)
        }


def chosen_calls(
    functions: Sequence[NamedSignature], manifest: Manifest, names: Sequence[str], texts: Sequence[str]
) -> list[TimedCall]:
    """The functions of these names, or all; at the sizes of each text such as `batch=8,seq=64`, or the typical ones.

    Other dims take a middling size.
    """
    known = [function.name for function in functions]
    for name in (name for name in names if name not in known):
        raise UsageError(f"--function {name}: the model has no such function{suggestion(name, known)}")
    chosen = [number for number, name in enumerate(known) if name in names or not names]
    dims = {dim.name: dim for number in chosen for dim in functions[number].signature.dims}
    owner = f"--function {', '.join(names)}" if names else "the model"
    given = [_parsed(text, dims, owner) for text in texts]
    calls: list[TimedCall] = []
    for number in chosen:
        middling = {dim.name: _middle(dim) for dim in functions[number].signature.dims}
        typical = typical_sizes(manifest.dims, middling)
        for sizes in [{name: own.get(name, size) for name, size in typical[0].items()} for own in given] or typical:
            if TimedCall(number, sizes) not in calls:
                calls.append(TimedCall(number, sizes))
    return calls


def call_text(function: str, sizes: Mapping[str, int]) -> str:
    return f"at {sizes_text(sizes)}" if function == FORWARD else f"{function} at {sizes_text(sizes)}"


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "its fixed shapes"


def _middle(dim: DimRange) -> int:
    return max(math.isqrt(max(dim.min, 1) * dim.max) // dim.multiple_of * dim.multiple_of, dim.min)


def _parsed(text: str, dims: Mapping[str, DimRange], owner: str) -> dict[str, int]:
    sizes = {}
    for name, _, size in (part.partition("=") for part in text.replace(" ", "").split(",")):
        if name not in dims:
            raise UsageError(f"--dims {text}: {owner} has no dim '{name}'{suggestion(name, dims)}")
        dim = dims[name]
        if not (size.isascii() and size.isdigit()) or int(size) not in range(dim.min, dim.max + 1, dim.multiple_of):
            step = f", a multiple of {dim.multiple_of}" if dim.multiple_of > 1 else ""
            raise UsageError(f"--dims {text}: {name} is from {dim.min} to {dim.max}{step}")
        sizes[name] = int(size)
    return sizes
