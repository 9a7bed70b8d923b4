"""A small model in Whisper's shape. `encode` hears a clip once, and `decode` then gives the next tokens' logits.

The two share the keys and values of cross-attention, which are buffers and so a session's state.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MELS, FRAMES, TOKENS, VOCABULARY = 16, 96, 32, 1000  # the most frames after the convolutions, and the most tokens


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(0, 1)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        mixed = F.scaled_dot_product_attention(self.split(self.query(x)), keys, values, mask)
        return self.out(mixed.transpose(0, 1).flatten(1))


class CachedAttention(Attention):
    keys: Tensor
    values: Tensor

    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__(width, heads)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(heads, length, width // heads))

    def remember(self, x: Tensor, positions: Tensor) -> None:
        self.keys.index_copy_(1, positions, self.split(self.key(x)))
        self.values.index_copy_(1, positions, self.split(self.value(x)))


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention, self.feed = Attention(width, heads), feed_forward(width)

    def forward(self, x: Tensor) -> Tensor:
        attention, normed = self.attention, self.attention.norm(x)
        x = x + attention(normed, attention.split(attention.key(normed)), attention.split(attention.value(normed)))
        return x + self.feed(x)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.own, self.cross = CachedAttention(width, heads, TOKENS), CachedAttention(width, heads, FRAMES)
        self.feed = feed_forward(width)

    def forward(self, x: Tensor, positions: Tensor, frames: Tensor) -> Tensor:
        own, cross = self.own, self.cross
        own.remember(normed := own.norm(x), positions)
        x = x + own(normed, own.keys, own.values, torch.arange(TOKENS) <= positions[:, None])
        x = x + cross(cross.norm(x), cross.keys, cross.values, torch.arange(FRAMES)[None] < frames)
        return x + self.feed(x)


class Decoder(nn.Module):
    length: Tensor
    frames: Tensor

    def __init__(self, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(TOKENS, width)
        self.layers = nn.ModuleList(DecoderLayer(width, heads) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.1)
        for name in ("length", "frames"):
            self.register_buffer(name, torch.tensor(0))

    def begin(self, heard: Tensor) -> None:
        for layer in self.layers:
            layer.cross.remember(heard, torch.arange(heard.shape[0]))
        self.frames.fill_(heard.shape[0])
        self.length.zero_()

    def step(self, tokens: Tensor) -> Tensor:
        positions = self.length + torch.arange(tokens.shape[0])
        x = self.tokens(tokens) + self.positions(positions)
        for layer in self.layers:
            x = layer(x, positions, self.frames)
        self.length += tokens.shape[0]
        return self.head(self.norm(x))


class Speech(nn.Module):
    def __init__(self, width: int = 64, heads: int = 2, layers: int = 2) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(MELS, width, 3, padding=1), nn.GELU(), nn.Conv1d(width, width, 3, stride=2, padding=1), nn.GELU()
        )
        self.encoder = nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)), nn.LayerNorm(width))
        self.decoder = Decoder(width, heads, layers)

    def encode(self, mels: Tensor) -> None:
        self.decoder.begin(self.encoder(self.front(mels).T))
