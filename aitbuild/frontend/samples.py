"""The input data on which a model is traced and verified."""

import itertools
from collections.abc import Mapping

import safetensors.torch
import torch

from aitbuild.formats import dtypes
from aitbuild.frontend.tensors import to_torch, type_name
from aitbuild.manifest.functions import DeclaredFunction
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import InputSpec

Sizes = dict[str, int]
Ranges = Mapping[str, tuple[float, float]]  # for inputs that have no `values`: the least and greatest


def tracing_sizes(declared: DeclaredFunction) -> Sizes:
    """Above the minimum and different for each dim, because tracing merges equal sizes and freezes a size of 1."""
    sizes: Sizes = {}
    for dim in declared.dim_ranges():
        units = (unit for unit in itertools.count(max(dim.min // dim.multiple_of, 1) + 1) if unit % 2)
        size = next(unit * dim.multiple_of for unit in units if unit * dim.multiple_of not in sizes.values())
        sizes[dim.name] = min(size, dim.max)
    return sizes


def random_inputs(
    declared: DeclaredFunction, sizes: Mapping[str, int], seed: int = 0, ranges: Ranges | None = None
) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(sum(sizes.values()) + (seed << 20))
    return [
        random_tensor(spec, [extent.size(sizes) for extent in spec.shape], generator, (ranges or {}).get(name))
        for name, spec in declared.inputs.items()
    ]


def users_inputs(project: Project, declared: DeclaredFunction, number: int) -> list[torch.Tensor]:
    key, name = (*declared.key, "verify", "inputs", number), declared.samples[number]
    try:
        tensors = safetensors.torch.load_file(project.path(name))
    except (OSError, safetensors.SafetensorError) as error:
        raise project.error(key, f"cannot read {name}: {error}") from None
    for input_name, spec in declared.inputs.items():
        if input_name not in tensors:
            raise project.error(key, f"{name} has no tensor '{input_name}'; it has: {', '.join(tensors)}")
        if (found := type_name(tensors[input_name].dtype)) != spec.dtype:
            raise project.error(key, f"'{input_name}' is {found} in {name}, but the input is {spec.dtype}")
    return [tensors[input_name] for input_name in declared.inputs]


def inputs_at(project: Project, declared: DeclaredFunction, sizes: Mapping[str, int]) -> list[torch.Tensor]:
    """Random ones; or, since those may not be valid for this model, the user's first sample, cut or repeated."""
    if not declared.samples:
        return random_inputs(declared, sizes)
    inputs = users_inputs(project, declared, 0)
    for number, spec in enumerate(declared.inputs.values()):
        for axis, extent in enumerate(spec.shape):
            places = torch.arange(extent.size(sizes)) % inputs[number].shape[axis]
            inputs[number] = inputs[number].index_select(axis, places)
    return inputs


def random_tensor(
    spec: InputSpec, shape: list[int], generator: torch.Generator, usual: tuple[float, float] | None = None
) -> torch.Tensor:
    values = spec.values or usual
    if dtypes.BY_NAME[spec.dtype].kind != "float":
        low, high = map(int, values or (0, 1))
        data = torch.randint(low, min(high + 1, 2**63 - 1), shape, generator=generator)
        if data.numel() >= 8 and high - low > 1:  # a table's first and last rows are where a wrong size shows
            data.view(-1)[torch.randperm(data.numel(), generator=generator)[:2]] = torch.tensor([low, high])
    elif values is None:
        data = torch.randn(shape, generator=generator)
    else:
        data = torch.rand(shape, generator=generator) * (values[1] - values[0]) + values[0]
    return data.to(to_torch(spec.dtype))
