"""The whole compiler as one function: from an exported model to the text of every source file."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from aitbuild import dtypes
from aitbuild.codegen import cpu, gpu, host, ordered
from aitbuild.codegen.source import Generated
from aitbuild.codegen.templates import render
from aitbuild.errors import Error
from aitbuild.ir.graph import Graph, State
from aitbuild.ir.index import Atom
from aitbuild.ir.module import Module, describe_size, dim_atom
from aitbuild.ir.text import to_text
from aitbuild.manifest.target import Target
from aitbuild.passes import optimise
from aitbuild.passes.constants import states
from aitbuild.plan import Plan, PlannedKernel
from aitbuild.schedule.kernels import schedule
from aitbuild.schedule.memory import largest_bytes, plan_arena
from aitbuild.schedule.specs import Spec
from aitbuild.schedule.tilings import Typical
from aitbuild.signature import METADATA_FORMAT

_ADDRESSABLE_BYTES = 2**47


@dataclass(frozen=True)
class Request:
    name: str
    target_name: str
    target: Target
    precision: str | None
    typical: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    recipe: Graph
    weight_offsets: list[int]  # one for each of the recipe's outputs, then the total
    passes: str  # the graph after each pass, as text


def compile_module(module: Module, request: Request) -> Compiled:
    signature, target = module.signature, request.target
    optimised = optimise(module.graph, target, dtypes.BY_NAME[request.precision] if request.precision else None)
    steps = schedule(optimised.graph, (dtypes.BY_NAME[port.dtype] for port in signature.outputs), target)
    typical: dict[Atom, Sequence[int]] = {
        dim_atom(dim): [size // dim.multiple_of for size in sizes]
        for dim in signature.dims
        if (sizes := request.typical.get(dim.name))
    }
    generated = [_generate(kernel.spec, target, typical) for kernel in steps.kernels]
    offsets = [0, *itertools.accumulate(map(largest_bytes, optimised.recipe.outputs))]
    state = states(optimised.graph)
    layout = host.Layout(steps, plan_arena(steps, state), offsets[:-1], offsets[-1], state)
    if (largest := max(layout.arena.size, *map(largest_bytes, steps.outputs))) > _ADDRESSABLE_BYTES:
        raise Error(f"with every dim at its max the model needs {largest:.1e} bytes of memory; lower a max under dims")
    output_shapes = [[describe_size(size, signature.dims) for size in node.shape] for node in steps.outputs]
    used_types = {node.dtype.name for node in module.graph.nodes} | {request.precision}
    metadata = {
        "format": METADATA_FORMAT,
        "name": request.name,
        "target": request.target_name,
        "device": target.kind,
        "precision": next((name for name in ("bfloat16", "float16") if name in used_types), "float32"),
        "signature": asdict(signature),
        "output_shapes": output_shapes,
        "weight_bytes": layout.weight_bytes,
        "workspace_bytes": layout.arena.size,
        "state": [node.op.name.removeprefix("model.") for node in state if isinstance(node.op, State)],
        "launches": len(generated),
    }

    kernels: dict[str, PlannedKernel] = {}
    for kernel, code in zip(steps.kernels, generated, strict=True):
        for source in (variant.source for variant in code.variants):
            kernels.setdefault(source.name, PlannedKernel(source.text, [])).origins.extend(kernel.origins)
    files = {
        "host.cpp": host.host_file(request.name, signature, target, layout, generated, metadata),
        "weights.S": render("weights.S"),
        "exports.map": render("exports.map", name=request.name),
        f"{request.name}.h": host.header_file(request.name, signature, output_shapes, bool(state)),
    }
    history = "\n".join(f"# after: {name}\n{to_text(graph)}" for name, graph in optimised.history.items())
    return Compiled(Plan(kernels, files, metadata), optimised.recipe, offsets, history)


def _generate(spec: Spec, target: Target, typical: Typical) -> Generated:
    if isinstance(spec, ordered.OrderedSpec):
        return ordered.generate(spec, target)
    return cpu.generate(spec) if target.kind == "cpu" else gpu.generate(spec, target, typical)
