"""The steps that compare with eager PyTorch: the graph always, and the library where this machine can run it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aitbuild.engine.step import Step
from aitbuild.formats import export_files, quantisation_report
from aitbuild.formats.comparisons import REFUSED, Comparison, has_mismatch, table, tolerance_for
from aitbuild.formats.quantisation_report import QuantisationReport
from aitbuild.manifest.functions import declared_functions
from aitbuild.pipeline.facts import manifest_facts
from aitbuild.pipeline.job import Job, TargetJob
from aitbuild.support.errors import Error
from aitbuild.support.files import write_text
from aitbuild.toolchain.machine import NamedTarget

if TYPE_CHECKING:
    from aitbuild.formats.arrays import Array
    from aitbuild.ir.module import Module
    from aitbuild.measure.graph_check import GraphCheck

GRAPH_REPORT, SLACK, PUBLISHED = "graph-report.json", "slack.safetensors", "reference.safetensors"
REPORT, RECORD, QUANTISATION = "report.json", "verification.json", "quantisation.json"
_RECORD_FORMAT = 1


def check_step(job: Job, code: dict[str, str]) -> Step:
    """It also finds the slack that the library's verification allows, and chooses the cases that a prefix keeps."""
    manifest, export, folder = job.project.manifest, job.folders.export, job.folders.checked

    def run() -> None:
        from aitbuild.formats.arrays import write_arrays  # NumPy is slow to import
        from aitbuild.ir.module import Module
        from aitbuild.measure.keeping import for_publishing
        from aitbuild.measure.recorded import read_recorded

        module, recorded = Module.read(export / export_files.GRAPH), read_recorded(export / export_files.REFERENCE)
        found, quantisation = check_graph_against(
            job, module, recorded, read_recorded(export / export_files.UNQUANTISED)
        )
        quantisation_report.write_report(folder / QUANTISATION, quantisation)
        write_arrays(folder / SLACK, found.slack)
        write_arrays(folder / PUBLISHED, for_publishing(module, recorded | found.slack))
        _write_report(folder / GRAPH_REPORT, found.comparisons)

    inputs = {
        "the model's graph": export / export_files.GRAPH,
        "the weights": export / export_files.WEIGHTS,
        "eager's results": export / export_files.REFERENCE,
        "the unquantised model's results": export / export_files.UNQUANTISED,
    }
    options = manifest.options.model_dump(include={"precision", "quantize"})
    keys = {"verify": {"tolerance": manifest.verify.tolerance}, "options": options}
    outputs = (folder / GRAPH_REPORT, folder / SLACK, folder / PUBLISHED, folder / QUANTISATION)
    return Step("check", manifest.name, outputs, run, inputs, code | manifest_facts(keys))


def check_graph_against(
    job: Job, module: "Module", recorded: Mapping[str, "Array"], unquantised: Mapping[str, "Array"]
) -> tuple["GraphCheck", QuantisationReport | None]:
    from aitbuild.measure.graph_check import check_graph
    from aitbuild.measure.quantisation import measure

    manifest, export = job.project.manifest, job.folders.export
    tolerance = tolerance_for(module.precision(manifest.options.precision), manifest.verify.tolerance)
    weights, has_samples = export / export_files.WEIGHTS, all(x.samples for x in declared_functions(manifest))
    measured = measure(module, weights, recorded, unquantised, manifest.options.quantize, has_samples)
    return check_graph(module, weights, recorded, tolerance, measured.noise), measured.report


def excess_error(job: Job) -> str:
    """Empty unless quantising takes the model further from the original than the manifest allows."""
    report = quantisation_report.read_report(job.folders.checked / QUANTISATION)
    if report is None or report.passed:
        return ""
    return (
        f"quantising changes the model too much:\n{report}\n"
        "`aitbuild accuracy` finds the layers that lose most. List them under options.quantize.keep, "
        "use more bits or smaller groups, or raise options.quantize.tolerance"
    )


def graph_mismatch(job: Job) -> str:
    """Empty if the graph matches."""
    rows = read_report(job.folders.checked / GRAPH_REPORT)
    if not has_mismatch(rows):
        return ""
    if refusal := next((row.remark for row in rows if row.remark.startswith(REFUSED)), ""):
        return f"{refusal}\n  to give others, set their `values` or verify.inputs"
    return (
        f"the graph that was traced does not match eager PyTorch:\n{table(rows)}\n"
        "The model may do something else while it is traced, as with torch.compiler.is_compiling(). "
        "`aitbuild diagnose` finds the layer"
    )


def _require_graph_matches(job: Job) -> None:
    if job.requires_match and (message := graph_mismatch(job) or excess_error(job)):
        raise Error(message)


def verify_step(job: Job, target: NamedTarget, made: dict[str, Path], code: dict[str, str]) -> Step:
    """`made` has the runner, the libraries and any weights file."""
    reference, slack = job.folders.export / export_files.REFERENCE, job.folders.checked / SLACK
    answers, report = job.folders.export / export_files.ANSWERS, job.folders.work_for(target) / REPORT
    tolerance, name = job.project.manifest.verify.tolerance, made["shared"].name

    def run() -> None:
        _require_graph_matches(job)
        subject = f"{name} for {target.name}"
        _write_report(report, verify_library([str(made["runner"])], reference, slack, answers, tolerance, subject))

    inputs = {"the library" if role == "shared" else path.name: path for role, path in made.items()}
    inputs |= {"eager's results": reference, "their slack": slack}
    if job.project.manifest.has_tables:
        inputs["transformers' answers"] = answers
    facts = code | manifest_facts({"verify": {"tolerance": tolerance}})
    return Step("verify", name, (report,), run, inputs, facts, target=target.folder_name)


def verify_library(
    runner: Sequence[str],
    reference: Path,
    slack: Path | None,
    answers: Path,
    tolerance: float | None,
    subject: str,
    timeout: float | None = None,
) -> list[Comparison]:
    from aitbuild.loader.remote import connect  # NumPy is slow to import
    from aitbuild.measure.answers import compare_with_answers
    from aitbuild.measure.verify import compare_with_reference

    with connect(runner, timeout=timeout) as model:
        rows = compare_with_reference(model, reference, tolerance, slack)
        if has_mismatch(rows):
            raise Error(f"{subject} does not match eager PyTorch:\n{table(rows)}\n`aitbuild diagnose` finds the layer")
        own = (
            compare_with_answers(model, answers, max(row.tolerance for row in rows)) if "task" in model.metadata else []
        )
    if has_mismatch(own):
        raise Error(f"{subject} does not match transformers:\n{table(own)}")
    return rows + own


def record_step(job: Job, part: TargetJob, code: dict[str, str]) -> Step:
    """Writes what a prefix says has been checked. It has no errors' sizes, which differ from machine to machine."""
    folder = job.folders.work_for(part.target)
    reports = {"graph": job.folders.checked / GRAPH_REPORT} | ({"library": folder / REPORT} if part.verifies else {})
    reason = None
    if not part.verifies:
        reason = part.target.obstacle if job.requires_match else "the build was told not to verify"

    def run() -> None:
        _require_graph_matches(job)
        record: dict[str, Any] = {"format": _RECORD_FORMAT, "graph": None, "library": None}
        for subject, path in reports.items():
            record[subject] = [
                {"inputs": row.inputs, "output": row.output, "tolerance": row.tolerance, "verdict": row.verdict}
                for row in read_report(path)
            ]
        write_text(folder / RECORD, json.dumps(record | {"library_not_run": reason}, indent=1) + "\n")

    inputs = {f"the check of the {subject}": path for subject, path in reports.items()}
    inputs["the cost of quantising"] = job.folders.checked / QUANTISATION
    facts = code | {"whether the library is verified": str(reason)}
    return Step("source", RECORD, (folder / RECORD,), run, inputs, facts, target=part.target.folder_name)


def read_report(path: Path) -> list[Comparison]:
    return [Comparison(**row) for row in json.loads(path.read_text())]


def _write_report(path: Path, rows: list[Comparison]) -> None:
    write_text(path, json.dumps(list(map(asdict, rows))))
