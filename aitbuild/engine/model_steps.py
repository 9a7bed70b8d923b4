"""The steps that run aitbuild's own code: export, plan, pack and verify."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from aitbuild import __version__, export_files
from aitbuild.children import call_in_child, child_environment
from aitbuild.engine.digests import Digests, digest_text
from aitbuild.engine.job import Job
from aitbuild.engine.machine import NamedTarget
from aitbuild.engine.step import Step
from aitbuild.errors import Error
from aitbuild.files import PACKAGE, data_folder, replacing, write_text
from aitbuild.measure.report import Comparison, table
from aitbuild.observations import Observations
from aitbuild.weight_file import write_weight_file

PLAN, RECIPE, PASSES, BLOB, REPORT = "plan.json", "recipe.json", "passes.txt", "weights.bin", "verification.json"


def own_files() -> list[str]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(PACKAGE) for name in names)
    return sorted(path for path in paths if path.endswith(".py"))


def own_code(digests: Digests) -> dict[str, str]:
    """As a fact. SCons's signature of a Python action leaves out the functions that it calls."""
    return {"aitbuild": digest_text(__version__ + "".join(map(digests.of, own_files())))}


def export_step(job: Job) -> Step:
    project, folder = job.project, job.folders.export
    keys = project.manifest.model_dump(
        by_alias=True, mode="json", include={"model", "inputs", "dims", "outputs", "verify"}
    )
    del keys["verify"]["tolerance"]
    for dim in keys["dims"].values():
        del dim["typical"]
    facts = _manifest_facts(keys) | {
        "the order of the manifest's keys": json.dumps([*keys["model"]["args"], *keys["inputs"], *keys["dims"]]),
        "the manifest's folder": str(project.folder),
        "the Python environment": json.dumps(
            [sys.prefix, sys.version, child_environment()["PYTHONPATH"], str(PACKAGE)]
        ),
    }

    def export(may_reuse_trace: bool) -> Observations:
        arguments = (project, folder, may_reuse_trace)
        seen: Observations = call_in_child(
            "aitbuild.frontend.entry:export", *arguments, doing="exporting the model", folder=project.folder
        )
        return seen

    outputs = tuple(folder / name for name in export_files.ALL)
    return Step(
        "export", project.manifest.name, outputs, partial(export, False), facts=facts, reload=partial(export, True)
    )


def plan_step(job: Job, target: NamedTarget, code: dict[str, str]) -> Step:
    manifest, folder, graph = (
        job.project.manifest,
        job.folders.work_for(target),
        job.folders.export / export_files.GRAPH,
    )
    typical = {name: dim.typical for name, dim in manifest.dims.items()}

    def run() -> None:
        from aitbuild.codegen.compiler import Request, compile_module
        from aitbuild.ir.module import Module

        variants = {variant.name: variant.spec for variant in target.variants}
        embeds = manifest.options.weights == "embedded"
        request = Request(manifest.name, target.name, variants, embeds, manifest.options.precision, typical)
        compiled = compile_module(Module.read(graph), request)
        write_text(folder / PLAN, compiled.plan.to_json())
        write_text(folder / RECIPE, compiled.recipe)
        write_text(folder / PASSES, compiled.passes)

    static = data_folder("static")
    templates = [*sorted((static / "templates").rglob("*.j2")), static / "runtime/abi.h", static / "runtime/wrapper.h"]
    keys = {
        "options": {"precision": manifest.options.precision, "weights": manifest.options.weights},
        "dims": {n: {"typical": x} for n, x in typical.items()},
    }
    return Step(
        "plan",
        manifest.name,
        (folder / PLAN, folder / RECIPE, folder / PASSES),
        run,
        inputs={"the model's graph": graph} | {f"static/{path.relative_to(static)}": path for path in templates},
        facts=code
        | _manifest_facts(keys)
        | {"the target": target.name + "".join(x.spec.model_dump_json() for x in target.variants)},
        target=target.folder_name,
    )


def pack_step(job: Job, target: NamedTarget, code: dict[str, str]) -> Step:
    folder, weights = job.folders.work_for(target), job.folders.export / export_files.WEIGHTS

    def run() -> None:
        from aitbuild.arrays import read_array
        from aitbuild.ir.packing import pack

        with replacing(folder / BLOB) as temporary:
            pack((folder / RECIPE).read_text(), partial(read_array, weights), temporary)

    inputs = {"the weights": weights, "the weights' layout": folder / RECIPE}
    return Step("pack", BLOB, (folder / BLOB,), run, inputs, code, target=target.folder_name)


def weight_file_step(job: Job, target: NamedTarget, layout: str, code: dict[str, str]) -> Step:
    folder = job.folders.work_for(target)
    output = folder / job.folders.published(target)["weights"].name
    run = partial(write_weight_file, output, folder / BLOB, layout)
    inputs, facts = {"the packed weights": folder / BLOB}, code | {"the weights' layout": layout}
    return Step("embed", output.name, (output,), run, inputs, facts, target=target.folder_name)


def verify_step(job: Job, target: NamedTarget, made: dict[str, Path], code: dict[str, str]) -> Step:
    """`made` has the runner, the libraries and any weights file."""
    reference, report = job.folders.export / export_files.REFERENCE, job.folders.work_for(target) / REPORT
    tolerance, name = job.project.manifest.verify.tolerance, made["shared"].name

    def run() -> None:
        rows = verify_library([str(made["runner"])], reference, tolerance, f"{name} for {target.name}")
        write_text(report, json.dumps(list(map(asdict, rows))))

    inputs = {"the library" if role == "shared" else path.name: path for role, path in made.items()}
    facts = code | _manifest_facts({"verify": {"tolerance": tolerance}})
    inputs["eager's results"] = reference
    return Step("verify", name, (report,), run, inputs, facts, target=target.folder_name)


def verify_library(
    runner: Sequence[str], reference: Path, tolerance: float | None, subject: str, timeout: float | None = None
) -> list[Comparison]:
    from aitbuild.loader.remote import connect  # NumPy is slow to import
    from aitbuild.measure.verify import compare_with_reference

    with connect(runner, timeout=timeout) as model:
        rows = compare_with_reference(model, reference, tolerance)
    if not all(row.passed for row in rows):
        raise Error(f"{subject} does not match eager PyTorch:\n{table(rows)}")
    return rows


def read_report(path: Path) -> list[Comparison]:
    return [Comparison(**row) for row in json.loads(path.read_text())]


def _manifest_facts(keys: dict[str, Any], prefix: str = "") -> dict[str, str]:
    facts: dict[str, str] = {}
    for key, value in keys.items():
        if isinstance(value, dict) and prefix != "model.args.":
            facts |= _manifest_facts(value, f"{prefix}{key}.")
        else:
            facts[f"the manifest's {prefix}{key}"] = repr(value)
    return facts
