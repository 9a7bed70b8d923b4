"""torch.export, with the dims that the manifest declares."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from aitbuild.frontend import samples
from aitbuild.frontend.calling import FlatModel
from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.schema import Manifest


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    structure: Any
    output_names: tuple[str, ...]


def trace(model: FlatModel, manifest: Manifest) -> Trace:
    sizes = samples.tracing_sizes(manifest)
    varying = {dim.name for dim in manifest.dim_ranges() if dim.min < dim.max}
    # AUTO never fails, so that every condition reaches `require_conditions`, which can say what to change.
    dynamic = tuple(
        {axis: Dim.AUTO for axis, extent in enumerate(spec.shape) if extent.dim in varying} or None
        for spec in manifest.inputs.values()
    )
    results: list[tuple[Any, tuple[str, ...]]] = []  # export undoes changes to the model's own attributes
    with running_user_code("tracing the model"), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = tuple(samples.random_inputs(manifest, sizes))
        model.on_result = lambda structure, names: results.append((structure, names))
        program = torch.export.export(model, inputs, dynamic_shapes=(dynamic,) if varying else None, strict=False)
        # Decomposing traces everything a second time, so it is only done for a graph that needs it.
        if any(node.op == "call_function" and not _is_direct(node) for node in program.graph.nodes):
            table = torch.export.default_decompositions()
            for overload in [overload for overload in table if lowering_of(overload) is not None]:
                del table[overload]
            program = program.run_decompositions(table)
    return Trace(program, *results[-1])


def _is_direct(node: torch.fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return not isinstance(node.target, torch._ops.HigherOrderOperator)
    gives_tensors = isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
    return not node.target._schema.is_mutable and (lowering_of(node.target) is not None or not gives_tensors)
