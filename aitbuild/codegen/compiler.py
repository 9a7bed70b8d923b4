"""The whole compiler as one function: from an exported model to the text of every source file."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from aitbuild import dtypes
from aitbuild.codegen import cpu, gpu, host, ordered
from aitbuild.codegen.source import Generated
from aitbuild.codegen.templates import render
from aitbuild.errors import Error
from aitbuild.ir.graph import State
from aitbuild.ir.index import Atom
from aitbuild.ir.module import Module, describe_size, dim_atom
from aitbuild.ir.packing import recipe_to_json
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
    variants: Mapping[str, Target]  # by name, the oldest first; they share one schedule and one set of weights
    embeds_weights: bool
    precision: str | None
    typical: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    recipe: str  # as JSON
    passes: str  # the graph after each pass, as text


def compile_module(module: Module, request: Request) -> Compiled:
    signature, target = module.signature, next(iter(request.variants.values()))
    optimised = optimise(module.graph, target, dtypes.BY_NAME[request.precision] if request.precision else None)
    steps = schedule(optimised.graph, (dtypes.BY_NAME[port.dtype] for port in signature.outputs), target)
    typical: dict[Atom, Sequence[int]] = {
        dim_atom(dim): [size // dim.multiple_of for size in sizes]
        for dim in signature.dims
        if (sizes := request.typical.get(dim.name))
    }
    generated = [[_generate(kernel.spec, x, typical) for kernel in steps.kernels] for x in request.variants.values()]
    offsets = [0, *itertools.accumulate(map(largest_bytes, optimised.recipe.outputs))]
    state = states(optimised.graph)
    recipe = recipe_to_json(optimised.recipe, offsets)
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    layout = host.Layout(steps, plan_arena(steps, state), offsets[:-1], offsets[-1], digest, state)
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
        "weights": "embedded" if request.embeds_weights else "external",
        "weight_bytes": layout.weight_bytes,
        "workspace_bytes": layout.arena.size,
        "state": [node.op.name.removeprefix("model.") for node in state if isinstance(node.op, State)],
        "launches": len(steps.kernels),
    }

    kernels: dict[str, PlannedKernel] = {}
    for number, codes in enumerate(generated):
        for kernel, code in zip(steps.kernels, codes, strict=True):
            for source in (variant.source for variant in code.variants):
                planned = kernels.setdefault(source.name, PlannedKernel(source.text, [], []))
                planned.origins.extend(kernel.origins)
                planned.variants.extend({number} - {*planned.variants})
    files = host.host_files(signature, request.variants, layout, generated, metadata) | {
        "exports.map": render("exports.map", name=request.name),
        "runner.cpp": render("runner.cpp", name=request.name),
        f"{request.name}.h": host.header_file(request.name, signature, output_shapes, bool(state)),
    }
    files |= {"weights.S": render("weights.S")} if request.embeds_weights else {}
    history = "\n".join(f"# after: {name}\n{to_text(graph)}" for name, graph in optimised.history.items())
    return Compiled(Plan(kernels, files, metadata, digest), recipe, history)


def _generate(spec: Spec, target: Target, typical: Typical) -> Generated:
    if isinstance(spec, ordered.OrderedSpec):
        return ordered.generate(spec, target)
    return cpu.generate(spec) if target.kind == "cpu" else gpu.generate(spec, target, typical)
