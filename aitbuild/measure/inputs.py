"""The sizes at which a model is timed, and inputs of those sizes. They need no torch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array, read_arrays
from aitbuild.formats.signature import DimRange, Signature
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.schema import Manifest
from aitbuild.support.errors import UsageError


class Inputs:
    """Their elements are drawn from the inputs that verification uses, and so have values that the model takes."""

    def __init__(self, signature: Signature, reference: Path) -> None:
        self.signature = signature
        recorded = read_arrays(reference)
        self._pools = [
            np.concatenate([x.ravel() for name, x in recorded.items() if name.endswith(f"/input/{number}")])
            for number in range(len(signature.inputs))
        ]

    def at(self, sizes: Mapping[str, int]) -> dict[str, Array]:
        random = np.random.default_rng(0)
        return {
            port.name: np.asarray(random.choice(pool, [extent.size(sizes) for extent in port.shape]), pool.dtype)
            for port, pool in zip(self.signature.inputs, self._pools, strict=True)
        }


def chosen_sizes(dims: Sequence[DimRange], manifest: Manifest, texts: Sequence[str]) -> list[dict[str, int]]:
    """Those of each text such as `batch=8,seq=64`, or else the typical ones. Other dims take a middling size."""
    typical = manifest.typical_sizes({dim.name: _middle(dim) for dim in dims})
    return [typical[0] | _parsed(text, {dim.name: dim for dim in dims}) for text in texts] or typical


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "its fixed shapes"


def _middle(dim: DimRange) -> int:
    return max(math.isqrt(dim.min * dim.max) // dim.multiple_of * dim.multiple_of, dim.min)


def _parsed(text: str, dims: Mapping[str, DimRange]) -> dict[str, int]:
    sizes = {}
    for name, _, size in (part.partition("=") for part in text.replace(" ", "").split(",")):
        if name not in dims:
            raise UsageError(f"--dims {text}: the model has no dim '{name}'{suggestion(name, dims)}")
        dim = dims[name]
        if not (size.isascii() and size.isdigit()) or int(size) not in range(dim.min, dim.max + 1, dim.multiple_of):
            step = f", a multiple of {dim.multiple_of}" if dim.multiple_of > 1 else ""
            raise UsageError(f"--dims {text}: {name} is from {dim.min} to {dim.max}{step}")
        sizes[name] = int(size)
    return sizes
