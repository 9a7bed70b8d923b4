"""What a checkpoint's generation_config.json asks of each new token: see static/tasks/rules.h."""

from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.tables import Tables
from aitbuild.support.errors import Error

# Settings that change greedy search, and that a library does not apply, with the values at which they do nothing.
_NOT_APPLIED = {
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "sequence_bias": None,
    "exponential_decay_length_penalty": None,
    "watermarking_config": None,
    "stop_strings": None,
    "force_words_ids": None,
    "token_healing": False,
    "no_speech_threshold": None,
    "logprob_threshold": None,
    "compression_ratio_threshold": None,
    "condition_on_prev_tokens": False,
}
_WITHOUT_MARKS = ("ends", "forced_first", "forced_last")


def rules_of(config: Any, vocabulary: int) -> Tables:
    for name, idle in _NOT_APPLIED.items():
        if getattr(config, name, None) not in (None, idle):
            raise Error(f"its generation_config.json sets {name}, which a library does not apply; remove that")

    def ids(value: Any) -> Array:
        listed = [] if value is None else [value] if isinstance(value, int) else value
        return np.array([x for x in listed if 0 <= x < vocabulary], np.int64)

    ends = ids(config.eos_token_id)
    words = [word for word in config.bad_words_ids or () if len(ids(word)) == len(word) > 0]
    return {
        "ends": ends,
        "forced_first": ids(config.forced_bos_token_id),
        "forced_last": np.sort(ids(config.forced_eos_token_id)),
        "suppressed": ids(config.suppress_tokens),
        "suppressed_first": ids(config.begin_suppress_tokens),
        "bad_words": [ids(word) for word in words if len(word) > 1 or word[0] not in ends],
        "penalises": config.repetition_penalty not in (None, 1),
        "least_length": 0 if config.min_new_tokens else config.min_length or 0,
        "least_new": config.min_new_tokens or 0,
        "ngram": config.no_repeat_ngram_size or 0,
        "source_ngram": config.encoder_no_repeat_ngram_size or 0,
    }


def needs_marks(rules: Tables) -> bool:
    values = (value for name, value in rules.items() if name not in _WITHOUT_MARKS)
    return any(value if isinstance(value, int) else len(value) for value in values)
