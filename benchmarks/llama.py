"""A plain Llama with seeded weights and a cache for each sequence, as aitbuild and its peer both take it."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

CONTEXT, EPSILON, ROTARY_BASE = 2048, 1e-5, 500_000.0


@dataclass(frozen=True)
class Shape:
    width: int
    inner: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int
    is_tied: bool


SHAPES = {
    "135M": Shape(576, 1536, 30, 9, 3, 49152, is_tied=True),  # SmolLM2's
    "1B": Shape(2048, 8192, 16, 32, 8, 128256, is_tied=True),  # Llama 3.2's
    "8B": Shape(4096, 14336, 32, 32, 8, 128256, is_tied=False),  # Llama 3.1's
}


def _rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):
    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, shape: Shape, sequences: int, in_matmuls: bool) -> None:
        super().__init__()
        self.head, self.in_matmuls = shape.width // shape.heads, in_matmuls
        self.widths = [shape.width, *[shape.key_heads * self.head] * 2]
        self.attention_norm, self.norm = nn.RMSNorm(shape.width, EPSILON), nn.RMSNorm(shape.width, EPSILON)
        self.qkv, self.out = nn.Linear(shape.width, sum(self.widths), False), nn.Linear(shape.width, shape.width, False)
        self.gate, self.up = nn.Linear(shape.width, shape.inner, False), nn.Linear(shape.width, shape.inner, False)
        self.down = nn.Linear(shape.inner, shape.width, False)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(sequences, shape.key_heads, CONTEXT, self.head))

    def forward(self, x: torch.Tensor, slots: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            y.unflatten(-1, (-1, self.head)) for y in self.qkv(self.attention_norm(x)).split(self.widths, -1)
        )
        sequence = torch.arange(len(self.keys), device=x.device)[:, None]
        self.keys[sequence, :, slots] = _rotated(key, cos, sin)
        self.values[sequence, :, slots] = value
        is_seen = torch.arange(CONTEXT, device=x.device) <= slots[:, None, :, None]
        x = x + self.out(self.attend(_rotated(query, cos, sin).transpose(1, 2), is_seen).transpose(1, 2).flatten(2))
        normed = self.norm(x)
        result: torch.Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return result

    def attend(self, query: torch.Tensor, is_seen: torch.Tensor) -> torch.Tensor:
        if not self.in_matmuls:
            return functional.scaled_dot_product_attention(query, self.keys, self.values, is_seen, enable_gqa=True)
        grouped = query.reshape(*self.keys.shape[:2], -1, self.head)  # for one token of each sequence
        scores = (grouped @ self.keys.mT * self.head**-0.5).masked_fill(~is_seen, -torch.inf)
        return (scores.softmax(-1) @ self.values).reshape(query.shape)


class Llama(nn.Module):
    """Takes each sequence's next tokens and the position of the first. Gives the logits that follow the last."""

    frequencies: torch.Tensor

    def __init__(self, shape: Shape, sequences: int, in_matmuls: bool) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(shape.vocabulary, shape.width), nn.RMSNorm(shape.width, EPSILON)
        self.layers = nn.ModuleList(Layer(shape, sequences, in_matmuls) for _ in range(shape.layers))
        self.head = nn.Linear(shape.width, shape.vocabulary, False)

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        x, slots = self.embedding(tokens), positions[:, None] + torch.arange(tokens.shape[1], device=tokens.device)
        angles = slots[:, :, None, None] * self.frequencies
        cos, sin = (torch.cat([y, y], -1).to(x.dtype) for y in (angles.cos(), angles.sin()))
        for layer in self.layers:
            x = layer(x, slots, cos, sin)
        logits: torch.Tensor = self.head(self.norm(x[:, -1]))
        return logits


@torch.no_grad()
def make(size: str, sequences: int = 1, in_matmuls: bool = False) -> Llama:
    """In bfloat16. Its weights repeat one run of random numbers, since drawing billions would take minutes."""
    shape, generator = SHAPES[size], torch.Generator().manual_seed(0)
    with torch.device("meta"):
        model = Llama(shape, sequences, in_matmuls).bfloat16()
    model.to_empty(device="cpu")
    if shape.is_tied:
        model.head.weight = model.embedding.weight
    run = torch.randn(1_000_003, generator=generator)
    for weight in model.parameters():
        part = run.roll(int(torch.randint(len(run), (), generator=generator)))
        part = (part * 0.5 * weight.shape[1] ** -0.5 if weight.dim() == 2 else 1 + part / 10).bfloat16()
        for piece in weight.view(-1).split(len(run)):
            piece.copy_(part[: len(piece)])
    for buffer in model.buffers():
        buffer.zero_()
    half = shape.width // shape.heads // 2
    model.register_buffer("frequencies", ROTARY_BASE ** -(torch.arange(half) / half))
    return model.eval()


def in_transformers(size: str) -> Any:
    """The same model with the same weights, as `task: generate` takes it. It has no end token."""
    shape, plain = SHAPES[size], make(size)
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        intermediate_size=shape.inner,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        max_position_embeddings=CONTEXT,
        rms_norm_eps=EPSILON,
        rope_parameters={"rope_type": "default", "rope_theta": ROTARY_BASE},
        tie_word_embeddings=shape.is_tied,
        eos_token_id=None,
    )
    weights = {"model.embed_tokens": plain.embedding.weight, "model.norm": plain.norm.weight}
    weights["lm_head"] = plain.head.weight
    for number, layer in enumerate(plain.layers):
        projections = zip("qkvo", (*layer.qkv.weight.split(layer.widths), layer.out.weight), strict=True)
        own = {f"self_attn.{letter}_proj": weight.clone() for letter, weight in projections}
        own |= {f"mlp.{name}_proj": getattr(layer, name).weight for name in ("gate", "up", "down")}
        own |= {"input_layernorm": layer.attention_norm.weight, "post_attention_layernorm": layer.norm.weight}
        weights |= {f"model.layers.{number}.{name}": weight for name, weight in own.items()}
    with torch.device("meta"):
        model: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.load_state_dict({f"{name}.weight": weight for name, weight in weights.items()}, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    return model.eval()
