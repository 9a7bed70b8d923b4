"""What `generate` and `transcribe` share: a decoder's step over a cache, and the choice of the next token."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

from aitbuild.frontend.lowering import tokens as sampling
from aitbuild.frontend.tasks.caches import Cache, Rows, masks_for
from aitbuild.frontend.tasks.rules import needs_marks, rules_of
from aitbuild.frontend.tasks.task import Inputs, Task, floats, integers
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

PENALISED, BANNED, TIMESTAMP = 1, 2, 3  # as static/tasks/steps.h has them
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # in the releases of transformers, and in its models


@contextlib.contextmanager
def explaining_refusals(model: nn.Module, project: Project) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if type(error) is not Error:
            raise
        raise project.error(("task",), f"{type(model).__name__} cannot be built for this task: {error}") from None


def cache_in(result: Any) -> Any:
    return next((result[name] for name in _CACHE_NAMES if name in result), None)


class Decoding(Task):
    has_timestamps = False

    def __init__(self, model: Any, sequences: int) -> None:
        super().__init__(model)
        if getattr(model.config.get_text_config(decoder=True), "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # the only one that applies it
        self.sequences, self.most_rows = sequences, 1
        self.accepted = list(inspect.signature(model.forward).parameters)
        self.cache_name = next((name for name in _CACHE_NAMES if name in self.accepted), "")
        if not self.cache_name:
            raise Error("it takes no cache")

    def learn(self, logits: torch.Tensor, cache: Any) -> None:
        """From the results of a trial call."""
        self.vocabulary = logits.shape[-1]
        self.cache = Cache(cache, self.sequences, self.context)
        self.rules = rules_of(self.model.generation_config, self.vocabulary)

    def sample(
        self, logits: torch.Tensor, settings: torch.Tensor, keys: torch.Tensor, marks: torch.Tensor | None = None
    ) -> Any:
        with torch.autocast("cpu", enabled=False):  # so that no `precision` rounds the logits
            if marks is not None and self.rules["penalises"]:
                penalty = self.model.generation_config.repetition_penalty
                lowered = torch.where(logits < 0, logits * penalty, logits / penalty)
                logits = torch.where(marks == PENALISED, lowered, logits)
            if marks is not None:
                logits = logits.masked_fill(marks == BANNED, -torch.inf)
            if marks is not None and self.has_timestamps:
                logits = _timestamp_if_likelier(logits, marks == TIMESTAMP)
        return {"token": sampling.OPERATOR(logits, settings, keys)}

    def sample_inputs(self) -> Inputs:
        rows = self.rows_axis
        inputs = {
            "logits": floats(rows, self.vocabulary),
            "settings": floats(rows, 3) | {"values": [-0.5, 3]},
            "keys": integers(rows, 1, below=2**52),
        }
        if needs_marks(self.rules) or self.has_timestamps:
            inputs["marks"] = integers(rows, self.vocabulary, below=TIMESTAMP + 1) | {"dtype": "uint8"}
        return inputs

    @property
    def known_tokens(self) -> int:
        """A model's table of embeddings and its head may be padded differently."""
        return min(self.vocabulary, getattr(self.model.get_input_embeddings(), "num_embeddings", self.vocabulary))

    @property
    def rows_axis(self) -> int | str:
        return "rows" if self.most_rows > 1 else 1

    def step_inputs(self, rows: int | str, count: int | str, longest: int) -> Inputs:
        inputs = {
            "tokens": integers(rows, count, below=self.known_tokens),
            "positions": integers(rows, below=self.context - longest + 1),
        }
        return inputs | self.sequence_inputs(rows)

    def sequence_inputs(self, rows: int | str) -> Inputs:
        return {"sequences": integers(rows, below=self.sequences)} if self.sequences > 1 else {}

    def realistic(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A trained model that attends to a gap of empty keys is far less stable than it ever is in use."""
        layer = next((layer for layer in self.cache.each if layer.has_keys), None)
        if layer is None or "positions" not in inputs:
            return inputs
        filled = layer.get_buffer("values").ne(0).any(3).any(1).sum(1)[inputs.get("sequences", 0)]
        return inputs | {"positions": inputs["positions"].minimum(filled)}

    def rows_at(self, count: int, positions: torch.Tensor, sequences: torch.Tensor | None) -> Rows:
        return Rows(positions[:, None] + torch.arange(count), positions, sequences, positions[0])

    def last_logits(self, cache: Any, rows: Rows, **arguments: Any) -> torch.Tensor:
        """Arguments that the model does not name are left out."""
        given = {name: value for name, value in (arguments | {"logits_to_keep": 1}).items() if name in self.accepted}
        with masks_for(rows, self.model.config.is_encoder_decoder), _fixed_rotation(self.model):
            result = self.model(**given, **{self.cache_name: cache}, use_cache=True)
        logits: torch.Tensor = result.logits[:, -1].float()
        return logits


class DecodingFromSource(Decoding):
    """An encoder-decoder. Each layer's keys and values of the source are computed once, and stay in the session."""

    def learn_from(self, source: torch.Tensor, room: int | None) -> None:
        """`room` is for the longest source, or None if all are as long as this one."""
        result = self._first_step(source)
        whole = cache_in(result)
        if not hasattr(whole, "cross_attention_cache"):
            raise Error("it keeps no cache of its source")
        self.learn(result.logits, whole.self_attention_cache)
        _, self.source_length, self.source_width = result.encoder_last_hidden_state.shape
        self.source_cache = Cache(whole.cross_attention_cache, self.sequences, room or self.source_length)
        self._whole = copy.copy(whole)
        self._whole.self_attention_cache = self._whole.cross_attention_cache = None

    def _first_step(self, source: torch.Tensor) -> Any:
        return self.model(source, decoder_input_ids=torch.zeros(1, 1, dtype=torch.int64), use_cache=True)

    def store_source(self, source: torch.Tensor, sequences: torch.Tensor | None) -> None:
        layers = cache_in(self._first_step(source)).cross_attention_cache.layers
        rows = self.rows_at(layers[0].keys.shape[2], torch.zeros(1, dtype=torch.int64), sequences)
        for own, layer in zip(self.source_cache.each, layers, strict=True):
            for name in ("keys", "values") if own.has_keys else ():
                rows.write(own.get_buffer(name), getattr(layer, name))

    def decode(self, tokens: torch.Tensor, positions: torch.Tensor, sequences: torch.Tensor | None, length: int) -> Any:
        rows, whole = self.rows_at(1, positions, sequences), copy.copy(self._whole)
        layers = [layer.opened(rows) for layer in self.source_cache.each]
        for own, layer in zip(self.source_cache.each, layers, strict=True):
            for name in ("keys", "values") if own.has_keys else ():
                setattr(layer, name, rows.read(own.get_buffer(name))[:, :, :length])
        whole.cross_attention_cache = self.source_cache.with_layers(layers)
        states = self.source_cache.each[0].get_buffer("keys").new_zeros(1, length, self.source_width)  # only its shape
        with self.cache.opened(rows) as whole.self_attention_cache:
            mask = torch.ones(1, self.context, dtype=torch.int64)
            given = {"decoder_input_ids": tokens, "decoder_attention_mask": mask, "encoder_outputs": (states,)}
            return {"logits": self.last_logits(whole, rows, **given)}


def _timestamp_if_likelier(logits: torch.Tensor, is_time: torch.Tensor) -> torch.Tensor:
    """Whisper takes a timestamp when all of them together are likelier than any other token."""
    peak = logits.amax(-1, keepdim=True)
    times = torch.where(is_time, (logits - peak).exp(), 0).sum(-1, keepdim=True)
    others = (logits.masked_fill(is_time, -torch.inf).amax(-1, keepdim=True) - peak).exp()
    return logits.masked_fill((times > others) & ~is_time, -torch.inf)


def rescaling_rotations(model: nn.Module) -> Iterator[Any]:
    """Those whose frequencies change once a text is longer than the model was first trained on."""
    for module in model.modules():
        if any(word in str(getattr(module, "rope_type", "")) for word in ("dynamic", "longrope")):
            yield module


@contextlib.contextmanager
def _fixed_rotation(model: nn.Module) -> Iterator[None]:
    """The context ends before they would change, so their test of the position is left out."""
    with contextlib.ExitStack() as patches:
        for module in rescaling_rotations(model):
            plain = dict.fromkeys(module.rope_type, "default") if isinstance(module.rope_type, dict) else "default"
            patches.enter_context(mock.patch.object(module, "rope_type", plain))
        yield


def margin_of(scores: torch.Tensor, logits: torch.Tensor) -> float:
    """By how much the best of a step's scores wins."""
    best, second = scores.topk(2).values.tolist()
    return min((best - second) / scale_of(logits), 1e9)


def scale_of(logits: torch.Tensor) -> float:
    return max(float(logits.abs().max() + logits.square().mean().sqrt()), 1e-30)
