"""A model as a sequence of kernels, with the place of every tensor: the middle of the compiler."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from aitbuild.codegen import across, cpu, gpu, ordered
from aitbuild.codegen.source import Generated, Source
from aitbuild.formats import dtypes
from aitbuild.ir.graph import Node
from aitbuild.ir.module import Module, dim_atom
from aitbuild.ir.packing import recipe_to_json
from aitbuild.manifest.lock import Entry, Place
from aitbuild.manifest.target import Target
from aitbuild.passes import Optimised, optimise
from aitbuild.passes.constants import states
from aitbuild.passes.precision import Precision
from aitbuild.schedule import dispatch
from aitbuild.schedule.candidates import shared_bytes
from aitbuild.schedule.kernels import Kernel, Schedule, schedule
from aitbuild.schedule.memory import Arena, largest_bytes, plan_arena
from aitbuild.schedule.specs import LoopSpec, Sizes, Spec, WinogradSpec
from aitbuild.support.errors import Error

_ADDRESSABLE_BYTES = 2**47
_STATIC_SHARED_BYTES = 48 * 1024  # the most that a CUDA kernel can declare, which every GPU has


@dataclass(frozen=True)
class Variant:
    name: str
    target: Target
    entries: Mapping[Place, Entry]  # the lock file's


@dataclass(frozen=True)
class Request:
    name: str
    target_name: str
    variants: Sequence[Variant]  # the oldest first; they share one schedule and one set of weights
    embeds_weights: bool
    precision: str | None
    wide_origins: frozenset[int]  # of the modules that stay in float32
    typical: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Fallback:
    """It takes a kernel's place on a GPU whose blocks have less shared memory than `below_bytes`."""

    below_bytes: int
    source: Source


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    generated: Generated
    choices: Sequence[dispatch.Choice]

    @cached_property
    def table(self) -> list[tuple[int | None, Source]]:
        """The dispatch table. Each source serves the calls with at most that many rows that no earlier one does."""
        return [(last_row, self.generated.write(candidate)) for last_row, candidate in dispatch.table(self.choices)]

    @cached_property
    def fallbacks(self) -> dict[Source, Fallback]:
        write, spec = self.generated.write, self.kernel.spec
        return {
            write(x.chosen): Fallback(shared_bytes(x.chosen, spec), write(x.fallback))
            for x in self.choices
            if x.fallback
        }

    @property
    def sources(self) -> list[Source]:
        return [*(source for _, source in self.table), *(fallback.source for fallback in self.fallbacks.values())]

    @property
    def tensors(self) -> list[Node]:
        """In the order of the kernel's pointers."""
        return [*self.generated.symbols.reads, *self.generated.symbols.writes]

    def name_for(self, sizes: Sizes) -> str:
        rows = dispatch.rows_of(self.kernel.spec).evaluate(sizes)
        return next(source.name for last_row, source in self.table if last_row is None or rows <= last_row)


@dataclass(frozen=True)
class Program:
    request: Request
    module: Module
    optimised: Optimised
    schedule: Schedule
    launches: Sequence[Sequence[Launch]]  # of each variant
    states: Sequence[Node]
    arena: Arena
    weight_offsets: Sequence[int]  # of each of the recipe's outputs, and then of their end

    @cached_property
    def recipe(self) -> str:
        return recipe_to_json(self.optimised.recipe, self.weight_offsets)

    @property
    def weight_layout(self) -> str:
        return hashlib.sha256(self.recipe.encode()).hexdigest()


def lower(module: Module, request: Request) -> Program:
    signature, target = module.signature, request.variants[0].target
    precision = Precision(None, request.wide_origins)
    if request.precision:
        wide_origins = request.wide_origins.union(module.notes.float32_origins)
        precision = Precision(dtypes.BY_NAME[request.precision], wide_origins, module.notes.large_weights)
    optimised = optimise(module.graph, target, precision)
    steps = schedule(
        optimised.graph, optimised.recipe, (dtypes.BY_NAME[port.dtype] for port in signature.outputs), target
    )
    state = states(optimised.graph)
    arena = plan_arena(steps, state)
    if (largest := max(arena.size, *map(largest_bytes, steps.outputs))) > _ADDRESSABLE_BYTES:
        raise Error(f"with every dim at its max the model needs {largest:.1e} bytes of memory; lower a max under dims")

    named = [(dim, request.typical.get(dim.name)) for dim in signature.dims]
    typical = {dim_atom(dim): [size // dim.multiple_of for size in sizes] for dim, sizes in named if sizes}
    samples = dispatch.Samples.of(list(map(dim_atom, signature.dims)), typical)
    launches = [
        [
            Launch(
                x, _generate(x.spec, variant.target), dispatch.choose(x.spec, variant.target, samples, variant.entries)
            )
            for x in steps.kernels
        ]
        for variant in request.variants
    ]
    offsets = [0, *itertools.accumulate(map(largest_bytes, optimised.recipe.outputs))]
    return Program(request, module, optimised, steps, launches, state, arena, offsets)


def least_shared_bytes(program: Program, variant: int) -> int:
    """What an NVIDIA GPU must offer one block to run this variant; 0 for other machines."""
    if program.request.variants[variant].target.kind != "cuda":
        return 0
    launches = program.launches[variant]
    needs = (shared_bytes(x.fallback or x.chosen, launch.kernel.spec) for launch in launches for x in launch.choices)
    return max([_STATIC_SHARED_BYTES, *needs])


def _generate(spec: Spec, target: Target) -> Generated:
    if isinstance(spec, ordered.OrderedSpec):
        return ordered.generate(spec, target)
    if isinstance(spec, LoopSpec) and spec.is_across_rows:
        return across.generate(spec)
    if target.kind == "cpu" or isinstance(spec, WinogradSpec):
        return cpu.generate(spec)
    return gpu.generate(spec, target)
