"""Ordinary PyTorch models, for the manifests in this folder that name no Hugging Face model."""

import torch
from torch import nn


def whisper_encoder(checkpoint: str = "openai/whisper-tiny") -> nn.Module:
    import transformers

    return transformers.WhisperModel.from_pretrained(checkpoint).encoder


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()),
    )


class UNet(nn.Module):
    def __init__(self, width: int = 32, levels: int = 3) -> None:
        super().__init__()
        widths = [width << level for level in range(levels + 1)]
        self.down = nn.ModuleList(map(_block, [3, *widths], widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in widths[-2::-1])
        self.merge = nn.ModuleList(_block(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](image)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.words = nn.Embedding(10_000, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(2 * width, 17)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.tags(self.lstm(self.words(tokens))[0])


def transformer_encoder(layers: int = 6, hidden: int = 2048) -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 8, hidden, batch_first=True), layers)


class Recommender(nn.Module):
    """`history` is padded with zeros. `tags` has every user's in a row, and `offsets` where each user's begin."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(13, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        self.history = nn.EmbeddingBag(50_000, width, mode="mean", padding_idx=0)
        self.tags = nn.EmbeddingBag(1000, width, mode="sum")
        self.top = nn.Sequential(nn.Linear(width + 3, 4 * width), nn.ReLU(), nn.Linear(4 * width, 1), nn.Sigmoid())

    def forward(
        self, features: torch.Tensor, history: torch.Tensor, tags: torch.Tensor, offsets: torch.Tensor
    ) -> torch.Tensor:
        parts = torch.stack([self.features(features), self.history(history), self.tags(tags, offsets)], 1)
        rows, columns = torch.triu_indices(3, 3, 1)
        return self.top(torch.cat([parts[:, 0], (parts @ parts.mT)[:, rows, columns]], 1))
