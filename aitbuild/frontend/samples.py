"""The sizes and the input data on which a model is traced and verified."""

import itertools
from collections.abc import Mapping, Sequence

import safetensors.torch
import torch

from aitbuild import dtypes
from aitbuild.frontend.tensors import to_torch, type_name
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import InputSpec, Manifest
from aitbuild.signature import DimRange

Sizes = dict[str, int]


def _small_odd_sizes(dims: tuple[DimRange, ...]) -> Sizes:
    """Above the minimum and different for each dim, because tracing merges equal sizes and freezes a size of 1."""
    sizes: Sizes = {}
    for dim in dims:
        units = (unit for unit in itertools.count(dim.min // dim.multiple_of + 1) if unit % 2)
        size = next(unit * dim.multiple_of for unit in units if unit * dim.multiple_of not in sizes.values())
        sizes[dim.name] = min(size, dim.max)
    return sizes


def tracing_sizes(manifest: Manifest) -> Sizes:
    return _small_odd_sizes(manifest.dim_ranges())


def quick_sizes(manifest: Manifest, doubtful: Sequence[Sizes] = ()) -> list[Sizes]:
    """Every dim at its minimum, one dim at a time at a small odd size, and the sizes that tracing left in doubt."""
    least = {dim.name: dim.min for dim in manifest.dim_ranges()}
    odd = [{name: size} for name, size in tracing_sizes(manifest).items()]
    return _distinct([least | changed for changed in ({}, *odd, *doubtful)])


def full_sizes(manifest: Manifest) -> list[Sizes]:
    """The quick sizes, all dims odd together, the typical sizes, and one dim at a time at its maximum."""
    quick = quick_sizes(manifest)
    odd = tracing_sizes(manifest)
    typical = manifest.typical_sizes(odd)
    return _distinct([*quick, odd, *typical, *(quick[0] | {dim.name: dim.max} for dim in manifest.dim_ranges())])


def random_inputs(manifest: Manifest, sizes: Mapping[str, int]) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(sum(sizes.values()))
    return [
        random_tensor(spec, [extent.size(sizes) for extent in spec.shape], generator)
        for spec in manifest.inputs.values()
    ]


def users_inputs(project: Project, manifest: Manifest, number: int) -> list[torch.Tensor]:
    key, name = ("verify", "inputs", number), manifest.verify.inputs[number]
    try:
        tensors = safetensors.torch.load_file(project.path(name))
    except (OSError, safetensors.SafetensorError) as error:
        raise project.error(key, f"cannot read {name}: {error}") from None
    for input_name, spec in manifest.inputs.items():
        if input_name not in tensors:
            raise project.error(key, f"{name} has no tensor '{input_name}'; it has: {', '.join(tensors)}")
        if (found := type_name(tensors[input_name].dtype)) != spec.dtype:
            raise project.error(key, f"'{input_name}' is {found} in {name}, but the input is {spec.dtype}")
    return [tensors[input_name] for input_name in manifest.inputs]


def inputs_at(project: Project, manifest: Manifest, sizes: Mapping[str, int]) -> list[torch.Tensor]:
    """Random ones; or, since those may not be valid for this model, the start of the user's first sample."""
    if not manifest.verify.inputs:
        return random_inputs(manifest, sizes)
    inputs = users_inputs(project, manifest, 0)
    for number, spec in enumerate(manifest.inputs.values()):
        for axis, extent in enumerate(spec.shape):
            inputs[number] = inputs[number].narrow(axis, 0, extent.size(sizes))
    return inputs


def random_tensor(spec: InputSpec, shape: list[int], generator: torch.Generator) -> torch.Tensor:
    if dtypes.BY_NAME[spec.dtype].kind != "float":
        low, high = spec.values or (0, 1)
        data = torch.randint(int(low), min(int(high) + 1, 2**63 - 1), shape, generator=generator)
    elif spec.values is None:
        data = torch.randn(shape, generator=generator)
    else:
        data = torch.rand(shape, generator=generator) * (spec.values[1] - spec.values[0]) + spec.values[0]
    return data.to(to_torch(spec.dtype))


def _distinct(cases: list[Sizes]) -> list[Sizes]:
    return [case for number, case in enumerate(cases) if case not in cases[:number]]
