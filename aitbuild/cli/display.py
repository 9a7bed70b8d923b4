"""A build's progress: a bar on a terminal, and plain lines in a log."""

from typing import TYPE_CHECKING, TextIO

from aitbuild.cli.formats import some
from aitbuild.engine.events import Listener, StepRun
from aitbuild.formats.comparisons import Comparison, table

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_KINDS = ("source", "publish")
_MOST_SHOWN = 4


def describe(run: StepRun, explain: bool) -> str:
    line = f"{run.kind:8}{f'{run.target}: ' if run.target else ''}{run.subject}"
    line += " (cached)" if run.is_cached else f" ({run.seconds:.1f} s)" if run.seconds else ""
    if explain:
        line += f"\n          because {some(run.reasons, _MOST_SHOWN, '; ')}"
        if run.layers:
            line += f"\n          for {some(run.layers, _MOST_SHOWN, '; ')}"
    return line


def describe_weights(checkpoints: list[str], random_weights: list[str]) -> str:
    source = some(checkpoints, _MOST_SHOWN) or "the model's code, with no checkpoint"
    return f"weights: from {source}" + (f"; random: {some(random_weights, _MOST_SHOWN)}" if random_weights else "")


class Display(Listener):
    def __init__(self, stream: TextIO, explain: bool) -> None:
        self._stream = stream
        self._explain = explain
        self._bar: Progress | None = None
        self._running: list[str] = []
        self._done = 0

    def expect(self, count: int) -> None:
        if self._bar is None and self._stream.isatty():
            self._bar = _start_bar(self._stream)
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], total=self._done + count)

    def started(self, kind: str, subject: str) -> None:
        self._running.append(f"{kind} {subject}")
        self._update_bar()

    def finished(self, run: StepRun) -> None:
        self._running.remove(f"{'export' if run.kind == 'load' else run.kind} {run.subject}")
        self._done += 1
        self._update_bar()
        if self._explain or (self._bar is None and run.kind not in _QUIET_KINDS):
            self.note(describe(run, self._explain))

    def left_out(self, candidate: str, reason: str) -> None:
        self.note(f"left out {candidate}: {reason}")

    def verified(self, target: str, comparisons: list[Comparison]) -> None:
        self.result(f"\n{target} against eager PyTorch:\n{table(comparisons)}\n")

    def note(self, message: str) -> None:
        if self._bar is not None:
            self._bar.console.print(message, markup=False, highlight=False, soft_wrap=True)
        else:
            print(message, file=self._stream, flush=True)

    def result(self, text: str) -> None:
        self.close()
        self.note(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar, self._done = None, 0

    def _update_bar(self) -> None:
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=", ".join(self._running[:2]))


def _start_bar(stream: TextIO) -> "Progress":
    from rich import console, progress  # slow to import, and not needed when there is nothing to do

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), label)
    bar = progress.Progress(*columns, console=console.Console(file=stream), transient=True, redirect_stdout=False)
    bar.add_task("")
    bar.start()
    return bar
