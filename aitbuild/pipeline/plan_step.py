"""The step that runs aitbuild's compiler."""

from typing import TYPE_CHECKING

from aitbuild.engine.step import Step
from aitbuild.formats import export_files
from aitbuild.formats.origins import read_origins
from aitbuild.manifest.patterns import origins_matching
from aitbuild.pipeline.facts import manifest_facts
from aitbuild.pipeline.job import Job
from aitbuild.support.files import data_folder, write_text
from aitbuild.toolchain.machine import NamedTarget

if TYPE_CHECKING:
    from aitbuild.library.program import Program

PLAN, RECIPE, PASSES = "plan.json", "recipe.json", "passes.txt"
PROFILE = "profile.json"


def lowered(job: Job, target: NamedTarget) -> "Program":
    """From the graph that the export left."""
    from aitbuild.backends.table import backend_for
    from aitbuild.ir.module import Module
    from aitbuild.library.program import Request, Variant, lower  # slow to import

    manifest = job.project.manifest
    variants = [Variant(x.exact_name, backend_for(x.spec), job.lock.entries(x.exact_name)) for x in target.variants]
    embeds, typical = manifest.options.weights == "embedded", {name: x.typical for name, x in manifest.dims.items()}
    activations = manifest.options.quantize.activations if manifest.options.quantize else None
    if activations and activations not in variants[0].backend.capabilities.codes.activations:
        message = f"{variants[0].name} has no kernels for {activations} activations; remove this, or change the target"
        raise job.project.error(("options", "quantize", "activations"), message)
    precision, wide = manifest.options.precision, _wide_origins(job)
    if precision == "tf32" and variants[0].backend.capabilities.tf32_tilings is None:
        precision = "float32"
    module = Module.read(job.folders.export / export_files.GRAPH)
    typical |= module.notes.typical
    return lower(module, Request(manifest.name, target.name, variants, embeds, precision, wide, typical, activations))


def _wide_origins(job: Job) -> frozenset[int]:
    patterns = job.project.manifest.options.keep_float32
    origins = read_origins(job.folders.export / export_files.ORIGINS) if patterns else []
    return origins_matching(patterns, origins, job.project, ("options", "keep_float32"))


def plan_step(job: Job, target: NamedTarget, code: dict[str, str]) -> Step:
    manifest, folder = job.project.manifest, job.folders.work_for(target)
    model = {"the model's graph": job.folders.export / export_files.GRAPH}
    if manifest.options.keep_float32:
        model["the model's layers"] = job.folders.export / export_files.ORIGINS

    def run() -> None:
        from aitbuild.library.planning import plan_of

        program = lowered(job, target)
        write_text(folder / PLAN, plan_of(program).to_json())
        write_text(folder / RECIPE, program.recipe)
        write_text(folder / PASSES, program.history_text)

    tuned = [{place: x.parameters for place, x in job.lock.entries(v.exact_name).items()} for v in target.variants]
    static = data_folder("static")
    templates = [
        *sorted((static / "templates").rglob("*.j2")),
        static / "runtime/abi.h",
        static / "runtime/wrapper.h",
        static / "tasks/abi.h",
    ]
    keys = {
        "options": manifest.options.model_dump(
            include={"precision": True, "weights": True, "keep_float32": True, "quantize": {"activations"}}
        ),
        "dims": {name: {"typical": dim.typical} for name, dim in manifest.dims.items()},
    }
    return Step(
        "plan",
        manifest.name,
        (folder / PLAN, folder / RECIPE, folder / PASSES),
        run,
        inputs=model | {f"static/{path.relative_to(static)}": path for path in templates},
        facts=code
        | manifest_facts(keys)
        | {"the target": target.exact_name + "".join(x.spec.model_dump_json() for x in target.variants)}
        | {"the tuning lock": repr(tuned)},
        target=target.folder_name,
    )
