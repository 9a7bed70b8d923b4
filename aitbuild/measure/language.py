"""How well a decoder's library predicts a text, beside the original model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.signature import Signature
from aitbuild.support.errors import Error

_MASK = "attention_mask"
_POSITIONS, _SEQUENCES = "positions", "sequences"  # of the step of `task: generate`

Inputs = list[Array]


@dataclass(frozen=True)
class LanguageScores:
    tokens: int  # that were predicted
    perplexity: float
    original_perplexity: float
    kl_divergence: float  # of the library's prediction from the original's, in nats for each token
    top1_agreement: float


@dataclass(frozen=True)
class Decoder:
    """A function from tokens to logits. With state it takes one token a call, and otherwise a whole window."""

    signature: Signature
    has_state: bool

    def __post_init__(self) -> None:
        tokens = [port for port in self.signature.inputs if port.name not in (_MASK, _POSITIONS, _SEQUENCES)]
        if len(tokens) != 1 or "int" not in tokens[0].dtype or not tokens[0].shape or not self.signature.outputs:
            names = ", ".join(port.name for port in self.signature.inputs) or "nothing"
            raise Error(
                f"--text needs a function from tokens, and perhaps an {_MASK}, to logits; this one takes {names}"
            )

    def longest_window(self, wanted: int) -> int:
        lengths = self._lengths()
        return (
            wanted if self.has_state else lengths[min(max(wanted - lengths.start, 0) // lengths.step, len(lengths) - 1)]
        )

    def calls(self, window: Sequence[int]) -> Iterator[tuple[Inputs, int]]:
        """Each with the number of its tokens. A window that is too short for the function is filled up at its end."""
        for position, part in enumerate([[token] for token in window] if self.has_state else [window]):
            shape = self._shape_for(len(part))
            if self.has_state and shape[-1] != 1:
                raise Error(
                    f"--text gives a model with state one token at a time, and this one takes at least {shape[-1]}"
                )
            row = np.pad(np.array(part), (0, shape[-1] - len(part)), mode="edge")
            rows = np.broadcast_to(row, shape)
            others = {
                _MASK: np.ones_like(rows),
                _POSITIONS: np.full(shape[:1], position),
                _SEQUENCES: np.arange(shape[0]),
            }
            yield [others.get(port.name, rows).astype(port.dtype) for port in self.signature.inputs], len(part)

    def _lengths(self) -> range:
        last = self.signature.inputs[0].shape[-1]
        dim = next((dim for dim in self.signature.dims if dim.name == last.dim), None)
        if dim is None:
            return range(last.offset, last.offset + 1)
        return range(last.size({dim.name: dim.min}), last.size({dim.name: dim.max}) + 1, last.scale * dim.multiple_of)

    def _shape_for(self, count: int) -> list[int]:
        least, lengths = {dim.name: dim.min for dim in self.signature.dims}, self._lengths()
        length = lengths[max(math.ceil((count - lengths.start) / lengths.step), 0)]
        return [*(extent.size(least) for extent in self.signature.inputs[0].shape[:-1]), length]


class Scoring:
    def __init__(self) -> None:
        self._count, self._sums = 0, np.zeros(4)

    def add(self, logits: Array, original: Array, following: Sequence[int]) -> None:
        """The logits have a row for each of the tokens that follow."""
        if max(following) >= logits.shape[-1]:
            raise Error(
                f"the text has the token {max(following)}, but the first output has only {logits.shape[-1]} logits"
            )
        ours, theirs = _log_softmax(logits), _log_softmax(original)
        places = np.arange(len(following)), following
        divergence = (np.exp(theirs) * (theirs - ours))[np.isfinite(theirs)].sum()
        self._sums += [
            -ours[places].sum(),
            -theirs[places].sum(),
            divergence,
            (ours.argmax(1) == theirs.argmax(1)).sum(),
        ]
        self._count += len(following)

    @property
    def scores(self) -> LanguageScores:
        loss, original_loss, divergence, agreement = map(float, self._sums / self._count)
        return LanguageScores(self._count, float(np.exp(loss)), float(np.exp(original_loss)), divergence, agreement)


def rows_of(logits: Array, count: int, taken: int) -> Array:
    """The first sequence's logits after each of a call's first `count` tokens. The call took `taken`."""
    if taken > 1 and (logits.ndim < 2 or logits.shape[-2] != taken):
        raise Error(
            f"--text needs logits for every token, but for {taken} the first output has shape {list(logits.shape)}"
        )
    return logits.reshape(-1, logits.shape[-1])[:count]


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.astype(np.float64).max(1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return result
