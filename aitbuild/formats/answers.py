"""answers.json: what transformers itself gives for some calls of a tokenizer or a task."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.support.errors import Error

_FORMAT = 1


@dataclass(frozen=True)
class Answer:
    verb: str  # the method of a loaded model
    title: str  # answers of one verb and title share a row of the report
    arguments: list[Any]  # for `transcribe`, the number of samples of `hummed_sound`
    options: dict[str, Any]
    expected: Any
    margins: list[float] = field(default_factory=list)  # by how much each token won, relative to the logits' size


def answers_to_json(answers: Iterable[Answer]) -> str:
    return json.dumps({"format": _FORMAT, "answers": list(map(asdict, answers))})


def read_answers(path: Path) -> list[Answer]:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > _FORMAT:
            raise Error(f"{path} was written by a later aitbuild; upgrade this one")
        return [Answer(**row) for row in data["answers"]]
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path} is damaged; build the library again") from None


def hummed_sound(count: int) -> Array:
    """Syllables of a gliding pitch, with a little noise. It is computed again, so that no prefix has to store it."""
    time = np.arange(count) / 16000
    phase = 2 * np.pi * (140 * time + 12 * np.sin(1.7 * time))
    voice = sum(np.sin(n * phase) * (1.2 + np.sin(n * 0.9 + 5 * time)) / n for n in range(1, 12))
    noise = np.arange(count, dtype=np.uint64) ** 2 * 48271 % 65521 / 65521 - 0.5
    sound: Array = (0.1 * voice * np.maximum(np.sin(9 * time), 0) + 0.01 * noise).astype(np.float32)
    return sound
