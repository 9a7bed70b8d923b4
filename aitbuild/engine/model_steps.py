"""The steps that run aitbuild's own code: export, plan, pack and verify."""

import json
import os
import sys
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

PLAN, RECIPE, PASSES, BLOB, REPORT = "plan.json", "recipe.json", "passes.txt", "weights.bin", "verification.json"


def own_code(digests: Digests) -> dict[str, str]:
    """As a fact. SCons's signature of a Python action leaves out the functions that it calls."""
    files = [
        os.path.join(folder, name) for folder, _, names in os.walk(PACKAGE) for name in names if name.endswith(".py")
    ]
    return {"aitbuild": digest_text(__version__ + "".join(map(digests.of, sorted(files))))}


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
        from aitbuild.ir.packing import recipe_to_json

        request = Request(manifest.name, target.name, target.spec, manifest.options.precision, typical)
        compiled = compile_module(Module.read(graph), request)
        write_text(folder / PLAN, compiled.plan.to_json())
        write_text(folder / RECIPE, recipe_to_json(compiled.recipe, compiled.weight_offsets))
        write_text(folder / PASSES, compiled.passes)

    static = data_folder("static")
    templates = [*sorted((static / "templates").rglob("*.j2")), static / "runtime" / "abi.h"]
    keys = {
        "options": {"precision": manifest.options.precision},
        "dims": {n: {"typical": x} for n, x in typical.items()},
    }
    return Step(
        "plan",
        manifest.name,
        (folder / PLAN, folder / RECIPE, folder / PASSES),
        run,
        inputs={"the model's graph": graph} | {f"static/{path.relative_to(static)}": path for path in templates},
        facts=code | _manifest_facts(keys) | {"the target": target.name + target.spec.model_dump_json()},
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


def verify_step(job: Job, target: NamedTarget, library: Path, code: dict[str, str]) -> Step:
    reference, report = job.folders.export / export_files.REFERENCE, job.folders.work_for(target) / REPORT
    tolerance = job.project.manifest.verify.tolerance

    def run() -> None:
        write_text(report, json.dumps([asdict(row) for row in verify_library(library, reference, tolerance, target)]))

    inputs = {"the library": library, "eager's results": reference}
    facts = code | _manifest_facts({"verify": {"tolerance": tolerance}})
    return Step("verify", library.name, (report,), run, inputs, facts, target=target.folder_name)


def verify_library(library: Path, reference: Path, tolerance: float | None, target: NamedTarget) -> list[Comparison]:
    function = "aitbuild.measure.verify:compare_with_reference"
    rows: list[Comparison] = call_in_child(function, library, reference, tolerance, doing=f"running {library.name}")
    if not all(row.passed for row in rows):
        raise Error(f"{library.name} for {target.name} does not match eager PyTorch:\n{table(rows)}")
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
