"""A manifest's functions. One with top-level inputs has a single function, `forward`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aitbuild.formats.signature import FORWARD, DimRange, InputPort
from aitbuild.manifest.reading import Key
from aitbuild.manifest.schema import DimSpec, FunctionSpec, InputSpec, Manifest


@dataclass(frozen=True)
class DeclaredFunction:
    name: str
    key: Key  # of the section that declares it
    method: str
    inputs: Mapping[str, InputSpec]
    constants: Mapping[str, Any]
    outputs: Sequence[str] | None
    samples: Sequence[str]  # its verify.inputs
    dims: Mapping[str, DimSpec]  # those that its inputs have

    def dim_ranges(self) -> tuple[DimRange, ...]:
        return tuple(dim.range(name) for name, dim in self.dims.items())

    def input_ports(self) -> tuple[InputPort, ...]:
        return tuple(InputPort(name, spec.dtype, tuple(spec.shape)) for name, spec in self.inputs.items())


def typical_sizes(dims: Mapping[str, DimSpec], otherwise: Mapping[str, int]) -> list[dict[str, int]]:
    """Every dim's first typical size, then its second, and so on. `otherwise` has a size for each dim."""
    choices = {name: (name in dims and dims[name].typical) or [size] for name, size in otherwise.items()}
    steps = range(max(map(len, choices.values()), default=1))
    return [{name: sizes[min(step, len(sizes) - 1)] for name, sizes in choices.items()} for step in steps]


def declared_functions(manifest: Manifest) -> list[DeclaredFunction]:
    def declared(name: str, key: Key, method: str, spec: Manifest | FunctionSpec) -> DeclaredFunction:
        used = {extent.dim for port in spec.inputs.values() for extent in port.shape}
        dims = {dim: sizes for dim, sizes in manifest.dims.items() if dim in used}
        return DeclaredFunction(name, key, method, spec.inputs, spec.constants, spec.outputs, spec.verify.inputs, dims)

    if not manifest.functions:
        return [declared(FORWARD, (), FORWARD, manifest)]
    return [declared(name, ("functions", name), spec.method or name, spec) for name, spec in manifest.functions.items()]
