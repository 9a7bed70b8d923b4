"""What drawing a token means. static/kernels/sampling.h finds the same token without sorting.

A row's settings are its temperature, top_k and top_p. Each token that top_k and then top_p keep gets Gumbel noise,
which follows from its number and the row's key, and the greatest sum wins. That draws from the kept tokens' softmax.
"""

import numpy as np

from aitbuild.formats.arrays import Array

SETTINGS = 3


def sample(logits: Array, settings: Array, keys: Array) -> Array:
    rows = zip(logits.astype(np.float64), settings.tolist(), keys.ravel().tolist(), strict=True)
    return np.array([_drawn(row, key, *own) for row, own, key in rows], np.int64).reshape(-1, 1)


def _drawn(logits: Array, key: int, temperature: float, top_k: float, top_p: float) -> int:
    logits = np.where(np.isnan(logits), -np.inf, logits)
    if not temperature > 0 or not np.isfinite(logits.max()):
        return int(logits.argmax())
    scores = (logits - logits.max()) / temperature
    ranked = np.sort(scores)[::-1]
    if 1 <= top_k < len(ranked):
        ranked = ranked[ranked >= ranked[int(top_k) - 1]]  # ties stay together
    if 0 < top_p < 1:
        masses = np.cumsum(np.exp(ranked))
        ranked = ranked[: np.searchsorted(masses, top_p * masses[-1]) + 1]
    return int(np.where(scores >= ranked[-1], scores + _noise(key, len(scores)), -np.inf).argmax())


def _noise(key: int, count: int) -> Array:
    low, high = np.uint32(key & 0xFFFFFFFF), np.uint32(key >> 32 & 0xFFFFFFFF)
    bits = _mixed(_mixed(np.arange(count, dtype=np.uint32) + low) ^ high)
    noise: Array = -np.log(-np.log(((bits >> 9) + 0.5) / 2**23))
    return noise


def _mixed(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    mixed: Array = bits ^ bits >> 16
    return mixed
