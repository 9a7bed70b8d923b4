"""What commands run in a child process. Importing this file does not import torch, which only the child needs."""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path

import safetensors

from aitbuild.engine.observer.log import Phase
from aitbuild.engine.observer.python_hooks import PythonHooks
from aitbuild.formats import export_files
from aitbuild.formats.loading_report import LoadingReport, quoted
from aitbuild.manifest.drafting import Draft
from aitbuild.manifest.project import Project
from aitbuild.support.children import collecting_output
from aitbuild.support.errors import Error


def export(
    project: Project, folder: Path, may_reuse_trace: bool, watches_operators: bool
) -> tuple[LoadingReport, bool]:
    """Also returns whether the last trace was reused. The caller knows the report's checkpoints."""
    gc.set_threshold(200_000, 20, 100)  # importing torch makes millions of objects, and none is garbage
    hooks = PythonHooks()
    from aitbuild.frontend.export import export_model
    from aitbuild.frontend.model.loading import load_model

    printed: list[str] = []
    with _quoting_in_errors(printed):
        hooks.begin(Phase.LOADING)
        with collecting_output(printed):
            loaded = load_model(project, hooks.reading_checkpoint)
        hooks.begin(Phase.TRACING)
        random = loaded.random_weights()
        is_reused = export_model(loaded, project, folder, may_reuse_trace and not watches_operators, watches_operators)
    hooks.finish()
    with safetensors.safe_open(folder / export_files.WEIGHTS, framework="numpy") as file:
        shipped = {name.partition(":")[0] for name in file.offset_keys()}  # the parts of a quantised one follow a colon
    random = [name for name in random if f"model.{name}" in shipped]
    return LoadingReport([], random, "\n".join(printed)), is_reused


def record_full_reference(project: Project, path: Path, graph: Path | None, draws: bool) -> None:
    from aitbuild.frontend.export import export_all_sizes

    export_all_sizes(project, path, graph, draws)


def draft(project: Project, picks_task: bool) -> Draft:
    from aitbuild.frontend import draft_inputs
    from aitbuild.frontend.draft_task import draft_task

    printed: list[str] = []
    with _quoting_in_errors(printed):
        with collecting_output(printed):
            found = draft_task(project) if picks_task else None
        found = found or draft_inputs.draft(project, lambda: collecting_output(printed))
    found.printed = "\n".join(printed)
    return found


@contextlib.contextmanager
def _quoting_in_errors(printed: list[str]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise (type(error)("\n".join([str(error), quoted("\n".join(printed))])) if printed else error) from None
