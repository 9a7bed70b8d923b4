"""Compares a library's tokenizer and task with the answers that transformers gave when it was built."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aitbuild.formats.answers import Answer, hummed_sound, read_answers
from aitbuild.formats.comparisons import Comparison, Verdict
from aitbuild.loader.calling import BaseModel
from aitbuild.measure.comparing import compare
from aitbuild.measure.verify import is_overflow
from aitbuild.support.errors import Error

_NEAR_TIE = 2  # tolerances, since both logits may move


def compare_with_answers(model: BaseModel, path: Path, tolerance: float) -> list[Comparison]:
    groups: dict[tuple[str, str], list[Answer]] = {}
    for answer in read_answers(path):
        groups.setdefault((answer.verb, answer.title), []).append(answer)
    model.reset()
    rows = []
    for (verb, title), answers in groups.items():
        try:
            results = [_result(model, answer) for answer in answers]
        except Error as error:
            hint = "\n`aitbuild diagnose` finds the layer" if is_overflow(error) else ""
            raise Error(f"the library failed to {verb} {title}: {error}{hint}") from None
        compared = {"embed": _floats, "generate": _tokens, "transcribe": _tokens}.get(verb, _exactly)
        rows.append(compared(answers, results, tolerance))
    return rows


def _result(model: BaseModel, answer: Answer) -> Any:
    arguments = [hummed_sound(*answer.arguments)] if answer.verb == "transcribe" else answer.arguments
    return getattr(model, answer.verb)(*arguments, **answer.options)


def _exactly(answers: Sequence[Answer], results: Sequence[Any], _: float) -> Comparison:
    wrong = [(answer, result) for answer, result in zip(answers, results, strict=True) if result != answer.expected]
    remark = "".join(f"{x.arguments!a:.200} gives {y!a:.200}, not {x.expected!a:.200}" for x, y in wrong[:1])
    return _row(answers[0], len(wrong) / len(answers), 0, remark, "mismatch" if wrong else "ok")


def _floats(answers: Sequence[Answer], results: Sequence[Any], tolerance: float) -> Comparison:
    found = compare(results[0], np.array(answers[0].expected, np.float32), True)
    return _row(answers[0], found.error, tolerance, found.remark, "ok" if found.error <= tolerance else "mismatch")


def _tokens(answers: Sequence[Answer], results: Sequence[Any], tolerance: float) -> Comparison:
    """After a near tie the two go their own ways, so only the tokens before it count."""
    [answer], tokens = answers, results[0].tokens
    pairs = enumerate(itertools.zip_longest(tokens, answer.expected))
    if (first := next((number for number, (ours, theirs) in pairs if ours != theirs), None)) is None:
        return _row(answer, 0, 0, "", "ok")
    if first < len(answer.margins) and answer.margins[first] <= _NEAR_TIE * tolerance:
        return _row(answer, 0, 0, "(a near tie)", "ok" if first else "nothing compared")
    return _row(
        answer, 1 - first / max(len(tokens), len(answer.expected)), 0, f"{tokens}, not {answer.expected}", "mismatch"
    )


def _row(answer: Answer, error: float, tolerance: float, remark: str, verdict: Verdict) -> Comparison:
    return Comparison(answer.title, answer.verb, error, tolerance, remark, verdict)
