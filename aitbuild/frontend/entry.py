"""What the build runs in a child process. Torch is imported only once reads are being watched."""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path

import safetensors

from aitbuild import export_files
from aitbuild.children import collecting_output
from aitbuild.errors import Error
from aitbuild.loading_report import LoadingReport, quoted
from aitbuild.manifest.drafting import Draft
from aitbuild.manifest.project import Project
from aitbuild.observer.log import Phase
from aitbuild.observer.python_hooks import PythonHooks


def export(project: Project, folder: Path, may_reuse_trace: bool, has_taps: bool) -> tuple[LoadingReport, bool]:
    """Also returns whether the last trace was reused. The caller knows the report's checkpoints."""
    gc.set_threshold(200_000, 20, 100)  # importing torch makes millions of objects, and none is garbage
    hooks = PythonHooks()
    from aitbuild.frontend.exporting import export_model
    from aitbuild.frontend.loading import load_model

    printed: list[str] = []
    with _quoting_in_errors(printed):
        hooks.begin(Phase.LOADING)
        with collecting_output(printed):
            loaded = load_model(project, hooks.reading_checkpoint)
        hooks.begin(Phase.TRACING)
        random = loaded.random_weights()
        is_reused = export_model(loaded, project, folder, may_reuse_trace and not has_taps, has_taps)
    hooks.finish()
    with safetensors.safe_open(folder / export_files.WEIGHTS, framework="numpy") as file:
        shipped = set(file.keys())
    random = [name for name in random if f"model.{name}" in shipped]
    return LoadingReport([], random, "\n".join(printed)), is_reused


def draft(project: Project) -> Draft:
    from aitbuild.frontend import guessing

    printed: list[str] = []
    with _quoting_in_errors(printed):
        found = guessing.draft(project, lambda: collecting_output(printed))
    found.printed = "\n".join(printed)
    return found


@contextlib.contextmanager
def _quoting_in_errors(printed: list[str]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise (type(error)("\n".join([str(error), quoted("\n".join(printed))])) if printed else error) from None
