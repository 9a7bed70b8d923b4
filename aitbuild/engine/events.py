"""What a build tells whoever is watching it."""

from dataclasses import dataclass

from aitbuild.formats.comparisons import Comparison


@dataclass(frozen=True)
class StepRun:
    """A step that ran or, in a dry run, would."""

    kind: str
    subject: str
    target: str
    reasons: list[str]
    layers: list[str]
    is_cached: bool = False
    seconds: float = 0.0


class Listener:
    """Hears of a build's progress. This one ignores it."""

    def expect(self, count: int) -> None:
        """A stage begins, in which at most this many steps will run."""

    def started(self, kind: str, subject: str) -> None:
        pass

    def finished(self, run: StepRun) -> None:
        pass

    def left_out(self, candidate: str, reason: str) -> None:
        """Tuning goes on without it."""

    def verified(self, target: str, comparisons: list[Comparison]) -> None:
        pass

    def note(self, message: str) -> None:
        pass
