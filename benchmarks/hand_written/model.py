"""A Hugging Face decoder that remembers the tokens so far. Its buffers become the session's state."""

import inspect
from typing import Any

import torch
import transformers
from torch import nn


class _Layer(transformers.StaticLayer):
    """One layer's keys and values. The model's own attention reads them, with the model's own mask."""

    def __init__(self, memory: nn.Module, length: torch.Tensor, slots: torch.Tensor) -> None:
        super().__init__(memory.keys.shape[2])
        self.keys, self.values, self.cumulative_length, self.slots = memory.keys, memory.values, length, slots
        self.is_initialized = True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys[:, :, self.slots] = keys
        self.values[:, :, self.slots] = values
        return self.keys, self.values


class Generator(nn.Module):
    """Takes the next tokens, and gives the logits that follow the last of them."""

    def __init__(self, checkpoint: str = "HuggingFaceTB/SmolLM2-135M", context: int = 256) -> None:
        super().__init__()
        self.decoder = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
        config = self.decoder.config.get_text_config()
        if getattr(config, "attn_logit_softcapping", None):  # which only the eager attention applies
            self.decoder.set_attn_implementation("eager")
        # Older releases of transformers know the cache by another name.
        self.keyword = "cache" if "cache" in inspect.signature(self.decoder.forward).parameters else "past_key_values"
        self.length: torch.Tensor
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        # One call shows the shape of each layer's keys and values.
        sample = transformers.DynamicCache()
        self.decoder(torch.zeros(1, 1, dtype=torch.int64), use_cache=True, **{self.keyword: sample})
        self.memories = nn.ModuleList(nn.Module() for _ in sample.layers)
        for memory, layer in zip(self.memories, sample.layers, strict=True):
            for name, tensor in (("keys", layer.keys), ("values", layer.values)):
                memory.register_buffer(name, torch.zeros(1, tensor.shape[1], context, tensor.shape[3]))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        slots = self.length + torch.arange(tokens.shape[0])
        cache = transformers.Cache(layers=[_Layer(memory, self.length, slots) for memory in self.memories])
        result = self.decoder(
            tokens[None], position_ids=slots[None], use_cache=True, logits_to_keep=1, **{self.keyword: cache}
        )
        self.length += tokens.shape[0]
        return result.logits[0, 0]
