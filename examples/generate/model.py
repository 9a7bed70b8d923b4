"""A Hugging Face decoder that remembers the tokens so far. Its buffers become the session's state."""

from typing import Any

import torch
import transformers
from torch import nn


def _attend(
    layer: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: Any,
    *,
    slots: torch.Tensor,
    **rest: Any,
) -> tuple[torch.Tensor, None]:
    layer.keys[:, :, slots] = key
    layer.values[:, :, slots] = value
    is_visible = torch.arange(layer.keys.shape[2]) <= slots[:, None]
    result = nn.functional.scaled_dot_product_attention(
        query, layer.keys, layer.values, is_visible, scale=rest["scaling"], enable_gqa=True
    )
    return result.transpose(1, 2), None


transformers.AttentionInterface.register("remembering", _attend)


class Generator(nn.Module):
    """Takes the next tokens, and gives the logits that follow the last of them."""

    def __init__(self, checkpoint: str = "HuggingFaceTB/SmolLM2-135M", context: int = 256) -> None:
        super().__init__()
        self.decoder = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint, dtype=torch.float32, attn_implementation="remembering"
        )
        self.length: torch.Tensor
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        for layer in self.decoder.model.layers:
            shape = (1, self.decoder.config.num_key_value_heads, context, layer.self_attn.head_dim)
            layer.self_attn.register_buffer("keys", torch.zeros(shape))
            layer.self_attn.register_buffer("values", torch.zeros(shape))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        slots = self.length + torch.arange(tokens.shape[0])
        self.length += tokens.shape[0]
        result = self.decoder(tokens[None], position_ids=slots[None], slots=slots, use_cache=False, logits_to_keep=1)
        return result.logits[0, 0]
