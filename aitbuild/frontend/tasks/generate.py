"""`task: generate`, for decoders and for encoder-decoders."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from aitbuild.formats.answers import Answer
from aitbuild.formats.tables import Tables
from aitbuild.frontend.tasks.decoding import (
    Decoding,
    DecodingFromSource,
    cache_in,
    explaining_refusals,
    margin_of,
    rescaling_rotations,
)
from aitbuild.frontend.tasks.task import Inputs, chosen_context, integers, require_close
from aitbuild.manifest.project import Project

_USUAL_CONTEXT = 2048
_LONGEST_CHUNK = 512  # of a prompt's tokens, in one call
_NEW_TOKENS = 8  # of each case that transformers answers
_TEXT = "Summarize: A library is built once, and then it runs without"
_WITHOUT_TASK = "with `inputs` in place of `task`, it may build without a cache"
_OTHER_LOGITS = f"; a model that takes a token's position from the number of keys does that; {_WITHOUT_TASK}"
_POSITION_LIMITS = ("max_position_embeddings", "max_seq_len", "max_sequence_length")
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "relative_attention_max_distance")


class _Generating(Decoding):
    longest_source = 0

    def description(self) -> dict[str, Any]:
        record = 4 * self.sequences * (2 + self.context + self.longest_source)  # as static/tasks/generator.h has it
        return {"kind": "generate", "context": self.context, "sequences": self.sequences, "record_bytes": record}

    def tables(self, tokenizer: Any) -> Tables:
        return {"rules": self.rules, "prompt_vocabulary": self.known_tokens, "can_cut": not self.cache.is_recurrent}

    def answers(self, tokenizer: Any, project: Project) -> Iterator[Answer]:
        count = min(_NEW_TOKENS, self.context // 2)
        room = self.longest_source or self.context - count
        config = self.model.config.get_text_config(decoder=True)
        windows = [size for name in _WINDOWS if isinstance(size := getattr(config, name, None), int) and size < room]
        generator = torch.Generator().manual_seed(0)
        length = min(max(windows, default=0) + 13, room)
        padding = self.model.generation_config.pad_token_id
        ids = [x for x in torch.randint(self.known_tokens, (length,), generator=generator).tolist() if x != padding]
        cases: list[tuple[Any, list[int]]] = [(ids, ids)]
        if tokenizer and 0 < len(own := tokenizer(_TEXT).input_ids) <= room and max(own) < self.known_tokens:
            cases.append((_TEXT, own))
        for number, (prompt, ids) in enumerate(cases):
            found = self._by_transformers(ids, count)
            new = found.sequences[0, -len(found.logits) :].tolist()
            ours, theirs = self.logits_for(ids, new[:-1], number), torch.cat(found.logits)
            is_half = self.model.dtype.itemsize < 4
            require_close(ours, theirs, "its logits with a cache of fixed size", is_half, project, _OTHER_LOGITS)
            margins = [
                margin_of(scores[0], logits[0]) for scores, logits in zip(found.scores, theirs[:, None], strict=True)
            ]
            title = "a text" if prompt is _TEXT else f"{len(ids)} random ids"
            yield Answer("generate", title, [prompt], {"max_tokens": count}, new, margins)

    @abstractmethod
    def logits_for(self, prompt: list[int], following: list[int], case: int) -> torch.Tensor:
        """By this module's functions: those after the prompt, and after each following token."""

    def sequence_for(self, case: int) -> torch.Tensor | None:
        return torch.tensor([(self.sequences - 1 + case) % self.sequences]) if self.sequences > 1 else None

    def _by_transformers(self, ids: list[int], count: int) -> Any:
        prompt = torch.tensor([ids])
        greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "max_new_tokens": count}
        wanted = {"output_logits": True, "output_scores": True, "return_dict_in_generate": True}
        plain = {"use_cache": True, "cache_implementation": None, "attention_mask": torch.ones_like(prompt)}
        return self.model.generate(prompt, **greedy, **wanted, **plain)


class Generate(_Generating):
    def __init__(self, model: Any, project: Project) -> None:
        assert project.manifest.task is not None
        with explaining_refusals(model, project):
            super().__init__(model, project.manifest.task.sequences)
            self.context = _context_for(model, project, _USUAL_CONTEXT)
            result = model(torch.zeros(1, 3, dtype=torch.int64), use_cache=True)
            self.learn(result.logits, cache_in(result))
            self.chunk = 1 if self._loops_over_tokens() else min(_LONGEST_CHUNK, self.context // 2)
        if self.sequences > 1 and self._ignores_the_length():
            self.most_rows = self.sequences

    def step(self, tokens: torch.Tensor, positions: torch.Tensor, sequences: torch.Tensor | None = None) -> Any:
        return {"logits": self._logits(tokens, self.rows_at(tokens.shape[1], positions, sequences))}

    prefill = step

    def functions(self) -> Mapping[str, Inputs]:
        prefill = {"prefill": self.step_inputs(1, "count", self.chunk)} if self.chunk > 1 else {}
        return {"step": self.step_inputs(self.rows_axis, 1, longest=1), **prefill, "sample": self.sample_inputs()}

    def dims(self) -> Mapping[str, Mapping[str, Any]]:
        rows = {"rows": {"max": self.most_rows, "typical": sorted({1, min(self.most_rows, 8), self.most_rows})}}
        count = {"min": 2, "max": self.chunk, "typical": [min(self.chunk, 128)]}
        return ({"count": count} if self.chunk > 1 else {}) | (rows if self.most_rows > 1 else {})

    def logits_for(self, prompt: list[int], following: list[int], case: int) -> torch.Tensor:
        edges = [0, *range(min(3, len(prompt), self.chunk), len(prompt), self.chunk), len(prompt)]
        parts: Sequence[list[int]] = [*map(prompt.__getitem__, map(slice, edges, edges[1:])), *([x] for x in following)]
        logits, position = [], 0
        for part in parts:
            logits.append(self.step(torch.tensor([part]), torch.tensor([position]), self.sequence_for(case))["logits"])
            position += len(part)
        return torch.cat(logits[-1 - len(following) :])

    def _logits(self, tokens: torch.Tensor, rows: Any) -> torch.Tensor:
        given = {"input_ids": tokens, "position_ids": rows.places}
        if not self.cache.is_recurrent:  # some models take the number of keys from it
            given["attention_mask"] = torch.ones(tokens.shape[0], self.context, dtype=torch.int64)
        with self.cache.opened(rows) as cache:
            return self.last_logits(cache, rows, **given)

    def _loops_over_tokens(self) -> bool:
        """As a recurrent model may, in Python. Such a one takes a prompt one token at a time."""
        if not self.cache.is_recurrent:
            return False
        counts: list[int] = []
        for length in (5, 6):
            with _OperatorCounter() as counter:  # type: ignore[no-untyped-call]
                self.model(torch.zeros(1, length, dtype=torch.int64), use_cache=True)
            counts.append(counter.count)
        return counts[0] != counts[1]

    def _ignores_the_length(self) -> bool:
        """A cache reports one length. Rows at different positions can share a call only if nothing depends on that."""
        tokens, first = torch.ones(1, 1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
        rows, results = self.rows_at(1, first + 2, first), []
        try:
            for length in (2, 1_000_003):
                self._logits(tokens.expand(1, 2) + 1, self.rows_at(2, first, first))
                results.append(self._logits(tokens, replace(rows, length=torch.tensor(length))))
        except (RuntimeError, IndexError, ValueError):
            return False
        finally:
            for buffer in self.buffers():
                buffer.zero_()
        return torch.equal(*results)


class GenerateFromSource(_Generating, DecodingFromSource):
    def __init__(self, model: Any, project: Project) -> None:
        assert project.manifest.task is not None
        with explaining_refusals(model, project):
            super().__init__(model, project.manifest.task.sequences)
            self.context = self.longest_source = _context_for(model, project, 512, longest=_USUAL_CONTEXT)
            self.learn_from(torch.ones(1, 3, dtype=torch.int64), self.context + 1)  # a slice must never be the whole
        settings = model.generation_config
        self.first_token = settings.decoder_start_token_id
        if self.first_token is None:
            self.first_token = settings.bos_token_id
        if not isinstance(self.first_token, int):
            raise project.error(("task",), "the model's generation_config.json has no decoder_start_token_id")

    def step(
        self, tokens: torch.Tensor, positions: torch.Tensor, source: torch.Tensor, sequences: torch.Tensor | None = None
    ) -> Any:
        return self.decode(tokens, positions, sequences, source.shape[0])

    def encode(self, source: torch.Tensor, sequences: torch.Tensor | None = None) -> None:
        self.store_source(source[None], sequences)

    def functions(self) -> Mapping[str, Inputs]:
        source = {"source": integers("length", below=self.known_tokens)}
        return {
            "step": self.step_inputs(1, 1, longest=1) | source,
            "encode": source | self.sequence_inputs(1),
            "sample": self.sample_inputs(),
        }

    def dims(self) -> Mapping[str, Mapping[str, Any]]:
        return {"length": {"max": self.longest_source, "typical": [min(self.longest_source, 64)]}}

    def tables(self, tokenizer: Any) -> Tables:
        own = {"start": np.array([self.first_token], np.int64), "longest_source": self.longest_source}
        if not self.rules["source_ngram"]:  # the encoder may have a vocabulary of its own
            own["prompt_vocabulary"] = getattr(self.model.get_input_embeddings(), "num_embeddings", self.vocabulary)
        return {**super().tables(tokenizer), **own}

    def logits_for(self, prompt: list[int], following: list[int], case: int) -> torch.Tensor:
        source, sequence = torch.tensor(prompt), self.sequence_for(case)
        self.encode(source, sequence)
        steps = enumerate([self.first_token, *following])
        return torch.cat(
            [self.step(torch.tensor([[x]]), torch.tensor([n]), source, sequence)["logits"] for n, x in steps]
        )


class _OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return func(*args, **kwargs or {})


def _context_for(model: Any, project: Project, default: int, longest: int | None = None) -> int:
    """With no limit of the model's own it is `default`, and otherwise up to `longest`."""
    config = model.config.get_text_config(decoder=True)
    limits = [size for name in _POSITION_LIMITS if isinstance(size := getattr(config, name, None), int) and size > 0]
    limit = min(limits, default=None)
    rotation = getattr(config, "rope_parameters", None) or {}
    if any(rescaling_rotations(model)) and (first := rotation.get("original_max_position_embeddings")):
        assert project.manifest.task is not None
        if rotation.get("rope_type") == "longrope" and (project.manifest.task.context or 0) > first:
            cause = f"the model's rotary scaling changes past {first} tokens, and all earlier keys with it"
            raise project.error(("task", "context"), f"{cause}; a library's context can be at most that")
        limit = first if rotation.get("rope_type") == "longrope" else limit
    return chosen_context(project, limit, longest if limit and longest else default)
