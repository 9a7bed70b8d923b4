"""torch.export, with the dims that the manifest declares."""

import warnings
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from aitbuild.frontend import samples
from aitbuild.frontend.calling import FlatModel
from aitbuild.frontend.fast_path import without_fast_path
from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.substitutes import substituting
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.schema import Manifest

# Core ATen keeps these whole, but torch's definitions of them fuse as well as our own would.
_ALSO_DECOMPOSED = (
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d", "grid_sampler_2d"),
)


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
        with substituting(), without_fast_path(model):
            program = torch.export.export(model, inputs, dynamic_shapes=(dynamic,) if varying else None, strict=False)
            # Decomposing traces everything a second time, so it is only done for a graph that needs it.
            if any(node.op == "call_function" and not _is_direct(node) for node in program.graph.nodes):
                hiding = {node.target for node in program.graph.nodes if _hides_a_mutation(node)}
                program = program.run_decompositions(decompositions(hiding))
    return Trace(program, *results[-1])


def decompositions(even_if_lowered: Container[object]) -> Any:
    table = torch.export.default_decompositions()
    packets = [getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED]
    table.update(torch._decomp.get_decompositions(packets))
    for overload in [x for x in table if lowering_of(x) is not None and x not in even_if_lowered]:
        del table[overload]
    return table


def _hides_a_mutation(node: torch.fx.Node) -> bool:
    """In training, batch norm changes its running statistics, which its schema does not say."""
    return node.target is torch.ops.aten.batch_norm.default and bool(node.args[5]) and node.args[3] is not None


def _is_direct(node: torch.fx.Node) -> bool:
    if _hides_a_mutation(node):
        return False
    if not isinstance(node.target, torch._ops.OpOverload):
        return not isinstance(node.target, torch._ops.HigherOrderOperator)
    gives_tensors = isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
    return not node.target._schema.is_mutable and (lowering_of(node.target) is not None or not gives_tensors)
