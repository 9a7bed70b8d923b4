"""What the benchmarks share: the model, our library, the check of results, and interleaved timing."""

import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
import yaml

import aitbuild

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


class HiddenStates(torch.nn.Module):
    """A text encoder as the peers take it: two tensors in, the last hidden state out."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def text_inputs(batch: int, length: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.randint(1000, 30000, (batch, length), generator=torch.Generator().manual_seed(0))
    return ids.to(device), torch.ones_like(ids, device=device)


def build_example(example: str, folder: Path, target: str, model: Mapping[str, object] | None = None) -> Path:
    """An example's library, with its dynamic dims, and with another checkpoint if `model` names one."""
    manifest = yaml.safe_load((EXAMPLES / example / "build.yaml").read_text())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest | ({"model": model} if model else {}), sort_keys=False))
    [artifact] = aitbuild.build(folder / "build.yaml", target)
    return artifact.library


def require_close(name: str, result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> float:
    error = float((result.float() - expected).norm() / expected.norm())
    if not error < tolerance:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.1e}")
    return error


def interleaved_medians(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Contenders take turns, so that a change in the machine's speed reaches them all. The first rounds warm up."""
    samples = [{name: timer() for name, timer in timers.items()} for _ in range(3 + rounds)][3:]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}
