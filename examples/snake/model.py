"""A vocoder's block, whose activation is a custom operator. Its Python body is what the library is checked against."""

import torch
from torch import Tensor, nn


@torch.library.custom_op("acme::snake", mutates_args=())
def snake(x: Tensor, alpha: Tensor, epsilon: float) -> Tensor:
    """`x` is [batch, channels, length], and `alpha` has a frequency for each channel."""
    return x + torch.sin(alpha[:, None] * x) ** 2 / (alpha[:, None] + epsilon)


@snake.register_fake
def _(x: Tensor, alpha: Tensor, epsilon: float) -> Tensor:
    return torch.empty_like(x)


class Block(nn.Module):
    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.first, self.second = nn.Conv1d(channels, channels, 7, padding=3), nn.Conv1d(channels, channels, 1)
        self.alpha = nn.Parameter(torch.rand(channels) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(snake(self.first(x), self.alpha, 1e-9))
