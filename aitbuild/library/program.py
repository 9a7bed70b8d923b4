"""A model's functions as sequences of kernels, with the place of every tensor: the middle of the compiler."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from aitbuild.backends.backend import Backend
from aitbuild.codegen.source import Generated, Source
from aitbuild.formats import dtypes
from aitbuild.formats.signature import Signature
from aitbuild.ir.graph import UNBOUNDED, Graph, Loop, Node, State
from aitbuild.ir.index import Index
from aitbuild.ir.interpreter import evaluate_at_sizes
from aitbuild.ir.module import Function, Module, dim_atom
from aitbuild.ir.packing import recipe_to_json
from aitbuild.ir.scalar import TRUE
from aitbuild.kernels.common.spec import Sizes
from aitbuild.manifest.lock import Entry, Place
from aitbuild.passes import Context, Optimised, optimise
from aitbuild.passes.activations import round_activations
from aitbuild.passes.constants import states
from aitbuild.passes.few_rows import deciding_rows, for_few_rows
from aitbuild.passes.precision import Precision
from aitbuild.schedule import dispatch
from aitbuild.schedule.kernel import Kernel
from aitbuild.schedule.memory import Arena, largest_bytes, plan_arena
from aitbuild.schedule.text import to_text
from aitbuild.schedule.tree import Schedule, schedule
from aitbuild.schedule.verifier import verify
from aitbuild.support.errors import Error

_ADDRESSABLE_BYTES = 2**47


@dataclass(frozen=True)
class Variant:
    name: str
    backend: Backend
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
    activations: str | None = None  # the format that quantised matmuls' rows are rounded to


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
            write(x.chosen): Fallback(spec.shared_bytes(x.chosen), write(x.fallback))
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
        rows = self.kernel.spec.domain.all_rows.evaluate(sizes)
        return next(source.name for last_row, source in self.table if last_row is None or rows <= last_row)


@dataclass(frozen=True)
class ScheduledFunction:
    source: Function
    schedule: Schedule
    arena: Arena
    launches: Sequence[Sequence[Launch]]  # of each variant
    path: int  # its number among the function's
    few_rows: Index | None = None  # if set, this is a second schedule, for the calls in which that row count is few

    @property
    def signature(self) -> Signature:
        return self.source.signature

    @property
    def title(self) -> str:
        path = f", path {self.path + 1}" if self.path else ""
        return self.source.name + path + ("" if self.few_rows is None else ", with few rows")


@dataclass(frozen=True)
class Program:
    request: Request
    module: Module
    optimised: Optimised
    schedules: Sequence[ScheduledFunction]  # each path's general one, and then any for few rows
    states: Sequence[Node]
    weight_offsets: Sequence[int]  # of each of the recipe's outputs, and then of their end

    @cached_property
    def functions(self) -> list[ScheduledFunction]:
        """The first path of each."""
        return [function for function in self.schedules if function.few_rows is None and not function.path]

    def paths_of(self, function: ScheduledFunction) -> list[ScheduledFunction]:
        return [x for x in self.schedules if x.source.name == function.source.name and x.few_rows is None]

    def for_few_rows(self, function: ScheduledFunction) -> ScheduledFunction | None:
        return next((x for x in self.schedules if x.source is function.source and x.few_rows is not None), None)

    @cached_property
    def recipe(self) -> str:
        return recipe_to_json(self.optimised.recipe, self.weight_offsets)

    @property
    def weight_layout(self) -> str:
        return hashlib.sha256(self.recipe.encode()).hexdigest()

    @property
    def state_layout(self) -> str:
        """A digest of the states' names, types and shapes. Libraries that agree on it can exchange saved state."""
        described = [(x.op.name, x.dtype.name, str(x.shape)) for x in self.states if isinstance(x.op, State)]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()

    @property
    def largest_function(self) -> ScheduledFunction:
        """A session's arena is this one's: the state, and then the largest scratch space."""
        return max(self.schedules, key=lambda function: function.arena.size)

    @property
    def main_loops(self) -> list[str]:
        return sorted({file for _, launch in self.launches(0) for file in launch.kernel.spec.main_loops})

    @property
    def history_text(self) -> str:
        schedules = (f"# schedule of {x.title}\n{to_text(x.schedule, x.arena)}" for x in self.schedules)
        return "\n".join([self.optimised.history_text, *schedules])

    def launches(self, variant: int) -> list[tuple[ScheduledFunction, Launch]]:
        """Those of all schedules, one after another."""
        return [(function, launch) for function in self.schedules for launch in function.launches[variant]]


def lower(module: Module, request: Request) -> Program:
    backend, precision = request.variants[0].backend, Precision(None, request.wide_origins)
    if request.precision:
        wide_origins = request.wide_origins.union(module.notes.float32_origins)
        precision = Precision(dtypes.BY_PRECISION[request.precision], wide_origins, module.notes.large_weights)
    if backend.enqueues_kernels:
        _require_bounded_loops(module)
    optimised = optimise(module.graph, Context(backend.capabilities, precision), backend.passes)
    state, graphs = states(optimised.graph), iter([path.graph for path in module.with_graph(optimised.graph).paths])
    paths = (pair for function in module.functions for pair in enumerate(function.paths))
    schedules = [x for n, path in paths for x in _schedules(path, n, next(graphs), optimised.recipe, state, request)]
    offsets = [0, *itertools.accumulate(map(largest_bytes, optimised.recipe.outputs))]
    return Program(request, module, optimised, schedules, state, offsets)


def _require_bounded_loops(module: Module) -> None:
    for node in module.graph.nodes:
        if isinstance(node.op, Loop) and node.op.region.steps.high == UNBOUNDED:
            raise Error(
                f"on a GPU the while_loop in {module.notes.layers[module.graph.origins[node]]} needs a bound, since "
                "a call enqueues all its steps; set options.max_loop_steps"
            )


def least_shared_bytes(program: Program, variant: int) -> int:
    """What a GPU must offer one block to run this variant; 0 where that is not checked."""
    if (static := program.request.variants[variant].backend.static_shared_bytes) is None:
        return 0
    launches = (launch for _, launch in program.launches(variant))
    needs = (launch.kernel.spec.shared_bytes(x.fallback or x.chosen) for launch in launches for x in launch.choices)
    return max([static, *needs])


def _schedules(
    function: Function, path: int, graph: Graph, recipe: Graph, state: Sequence[Node], request: Request
) -> Iterator[ScheduledFunction]:
    signature, machine = function.signature, request.variants[0].backend.capabilities
    named = [(dim, request.typical.get(dim.name)) for dim in signature.dims]
    typical = {dim_atom(dim): [size // dim.multiple_of for size in sizes] for dim, sizes in named if sizes}
    samples = dispatch.Samples.of(list(map(dim_atom, signature.dims)), typical)
    if function.is_taken is not TRUE:
        least = function.atoms_at({dim.name: dim.min for dim in signature.dims} | dict(function.least))
        samples = samples.divided(lambda sizes: bool(evaluate_at_sizes(function.is_taken, sizes)))[0]
        samples = dispatch.Samples(samples.typical, samples.spread or [least])
    types = [dtypes.BY_NAME[port.dtype] for port in signature.outputs]
    if signature.has_bounded_outputs:
        types.append(dtypes.INT32)  # their true sizes

    def scheduled(served: dispatch.Samples, few_rows: Index | None) -> ScheduledFunction:
        own = round_activations(for_few_rows(graph, machine, few_rows), machine, request.activations)
        steps = schedule(own, recipe, types, machine)
        arena = plan_arena(steps, state)
        verify(steps, arena, own)
        if (largest := max([arena.size, *map(largest_bytes, steps.outputs)])) > _ADDRESSABLE_BYTES:
            raise Error(
                f"with every dim at its max the model needs {largest:.1e} bytes of memory; lower a max under dims"
            )
        launches = [[_launch(kernel, variant, served) for kernel in steps.kernels] for variant in request.variants]
        return ScheduledFunction(function, steps, arena, launches, path, few_rows)

    if (rows := deciding_rows(graph, machine)) is not None:
        few, many = samples.divided(lambda sizes: bool(rows.evaluate(sizes) <= machine.few_rows))
        if few.typical and few.spread and many.spread:
            yield from (scheduled(many, None), scheduled(few, rows))
            return
    yield scheduled(samples, None)


def _launch(kernel: Kernel, variant: Variant, samples: dispatch.Samples) -> Launch:
    spec, machine = kernel.spec, variant.backend.capabilities
    return Launch(kernel, spec.generate(machine), dispatch.choose(spec, machine, samples, variant.entries))
