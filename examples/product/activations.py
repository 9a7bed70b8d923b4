import torch


def activate(x: torch.Tensor) -> torch.Tensor:
    return torch.relu(x)
