"""A cache of fixed size for any of transformers' decoders, with room for several sequences.

One call of the model shows what each layer of its own cache holds. For a traced call those layers are copied, and the
copies read and write buffers. Every layer has the whole context; the model's own mask applies any window.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import nn
from transformers import masking_utils

from aitbuild.support.errors import Error

_KNOWN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer")
_RECURRENT = ("conv_states", "recurrent_states")


@dataclass(frozen=True)
class Rows:
    """Where a call's rows go."""

    places: torch.Tensor  # [rows, count]: each token's position
    starts: torch.Tensor  # [rows]
    sequences: torch.Tensor | None  # [rows]; None if there is only one
    length: torch.Tensor  # that the cache reports

    def read(self, buffer: torch.Tensor) -> torch.Tensor:
        return buffer if self.sequences is None else buffer[self.sequences]

    def write(self, buffer: torch.Tensor, values: torch.Tensor) -> None:
        """`values` are [rows, heads, count, size]."""
        if self.sequences is None:
            buffer[:, :, self.places[0]] = values.to(buffer.dtype)
        else:
            buffer[self.sequences[:, None], :, self.places] = values.transpose(1, 2).to(buffer.dtype)

    def replace(self, buffer: torch.Tensor, values: torch.Tensor) -> None:
        if self.sequences is None:
            buffer.copy_(values)
        else:
            buffer[self.sequences] = values.to(buffer.dtype)


class CacheLayer(nn.Module):
    def __init__(self, sample: Any, sequences: int, context: int) -> None:
        super().__init__()
        if type(sample).__name__ not in _KNOWN_LAYERS and not type(sample).__name__.startswith("LinearAttention"):
            raise Error(f"its cache has layers of the class {type(sample).__name__}")
        self.context, self.has_keys = context, getattr(sample, "keys", None) is not None
        self._empty = copy.copy(sample)
        for name in ("keys", "values") if self.has_keys else ():
            tensor = getattr(sample, name)
            if tensor.dim() != 4:
                raise Error(f"its cache has {name} of rank {tensor.dim()}")
            self.register_buffer(name, tensor.new_zeros(sequences, tensor.shape[1], context, tensor.shape[3]))
            setattr(self._empty, name, None)
        self.recurrent: list[tuple[str, int | None]] = []  # an attribute, and the key if that is a dict
        for name in _RECURRENT:
            held = getattr(sample, name, None)
            for key, tensor in held.items() if isinstance(held, dict) else [(None, held)]:
                if tensor is not None:
                    self.register_buffer(f"{name}{key or ''}", tensor.new_zeros(sequences, *tensor.shape[1:]))
                    self.recurrent.append((name, key))
            if held is not None:
                setattr(self._empty, name, dict.fromkeys(held) if isinstance(held, dict) else None)

    def opened(self, rows: Rows) -> Any:
        """A layer of transformers' cache, for one call."""
        layer, length = copy.copy(self._empty), rows.length
        for name, value in vars(self._empty).items():
            is_counter = name.startswith("cumulative_length")
            vars(layer)[name] = length.clone() if is_counter else dict(value) if isinstance(value, dict) else value

        def update(keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
            nonlocal length
            rows.write(self.get_buffer("keys"), keys)
            rows.write(self.get_buffer("values"), values)
            layer.keys, layer.values = (rows.read(self.get_buffer(name)) for name in ("keys", "values"))
            length = length + keys.shape[2]
            return layer.keys, layer.values

        vars(layer).update(get_seq_length=lambda: length)
        if hasattr(layer, "get_mask_sizes"):
            vars(layer).update(update=update, get_mask_sizes=lambda *_: (self.context, 0), is_compileable=True)
        for name, key in self.recurrent:
            state = rows.read(self.get_buffer(f"{name}{key or ''}"))
            state = torch.where((rows.starts > 0).view(-1, *[1] * (state.dim() - 1)), state, 0)  # a new text starts
            setattr(layer, name, state if key is None else getattr(layer, name) | {key: state})
        return layer

    def close(self, layer: Any, rows: Rows) -> None:
        for name, key in self.recurrent:
            held = getattr(layer, name)
            rows.replace(self.get_buffer(f"{name}{key or ''}"), held if key is None else held[key])


class Cache(nn.Module):
    def __init__(self, sample: Any, sequences: int, context: int) -> None:
        super().__init__()
        if type(sample).__name__ != "DynamicCache":
            raise Error(f"it has a cache of the class {type(sample).__name__}" if sample else "it keeps no cache")
        self.each = [CacheLayer(layer, sequences, context) for layer in sample.layers]
        self.layers = nn.ModuleList(self.each)
        self._empty = self.with_layers([], sample)

    @property
    def is_recurrent(self) -> bool:
        return any(layer.recurrent for layer in self.each)

    def with_layers(self, layers: list[Any], sample: Any = None) -> Any:
        cache = copy.copy(self._empty if sample is None else sample)
        cache.layers = layers
        return cache

    @contextlib.contextmanager
    def opened(self, rows: Rows) -> Iterator[Any]:
        cache = self.with_layers([layer.opened(rows) for layer in self.each])
        yield cache
        for own, layer in zip(self.each, cache.layers, strict=True):
            own.close(layer, rows)


@contextlib.contextmanager
def masks_for(rows: Rows, is_additive: bool) -> Iterator[None]:
    """transformers' masks take one offset for all rows. These take each row's own, and are never left out.

    An additive mask has minus infinity where a model would put the least float, so that attention can skip those keys.
    """

    def with_offsets(original: Callable[..., Any]) -> Callable[..., Any]:
        def mask(**given: Any) -> Any:
            if not isinstance(given.get("q_offset"), torch.Tensor):  # not over the cache
                return original(**given)
            is_seen, starts = given["mask_function"], rows.starts
            own: dict[str, Any] = {"q_offset": starts[0], "attention_mask": None, "allow_is_causal_skip": False}
            if rows.sequences is not None:
                own |= {"q_offset": 0, "mask_function": lambda b, h, q, k: is_seen(b, h, q + starts[b], k)}
            made = original(**given | own)
            is_changed = is_additive and made is not None and made.dtype == torch.bool
            return torch.where(made, 0, -torch.inf).to(given["dtype"]) if is_changed else made

        return mask

    known = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS._global_mapping
    with mock.patch.dict(known, {name: with_offsets(known[name]) for name in ("sdpa", "eager")}):
        yield
