"""Tokens a second from SmolLM2-135M, one at a time with a key-value cache, beside transformers with torch.compile.

python -m benchmarks.generation [--target cpu] [--threads 2] [--checkpoint FOLDER]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
import yaml
from tabulate import tabulate

import aitbuild
from benchmarks import cases
from benchmarks.common import EXAMPLES, cpu_peaks, interleaved_medians, require_close
from benchmarks.gpu import gpu_peaks

TOKENS, CONTEXT, ROUNDS = 64, 256, 7
Decoder = tuple[Callable[[], None], Callable[[torch.Tensor], torch.Tensor]]  # what resets it, and its step


def ours(library: Path, threads: int) -> Decoder:
    model = aitbuild.load(library, threads=threads)
    return model.reset, model


def peer(checkpoint: str, device: str, dtype: torch.dtype, options: dict[str, bool] | None) -> Decoder:
    """With no options, it is eager."""
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=dtype).to(device)
    cache = transformers.StaticCache(model.config, max_cache_len=CONTEXT)
    position = torch.zeros(1, 1, dtype=torch.int64, device=device)

    def forward(token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return model(token[None], position_ids=position, past_key_values=cache, use_cache=True).logits[0, 0]

    forward(position[0], position)  # which allocates the cache
    fast = forward if options is None else torch.compile(forward, fullgraph=True, options=options)

    def reset() -> None:
        cache.reset()
        position.zero_()

    def step(token: torch.Tensor) -> torch.Tensor:
        logits = fast(token, position)
        position.add_(1)
        return logits

    return reset, step


def logits_after(tokens: torch.Tensor, decoder: Decoder) -> torch.Tensor:
    decoder[0]()
    return [decoder[1](token.clone()).float().cpu() for token in tokens.split(1)][-1]


def milliseconds(first: torch.Tensor, decoder: Decoder) -> float:
    """For each token of a greedy generation."""
    (reset, step), token = decoder, first
    time.sleep(0.25)  # until the last contender's threads have stopped spinning
    reset()
    start = time.perf_counter()
    for _ in range(TOKENS):
        token = step(token).argmax(0, keepdim=True)
    token.item()
    return (time.perf_counter() - start) / TOKENS * 1e3


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--checkpoint", default="HuggingFaceTB/SmolLM2-135M")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    device, precision, tolerance = ("cpu", "float32", 1e-4) if "cpu" in args.target else ("cuda", "float16", 2e-2)
    manifest = yaml.safe_load((EXAMPLES / "generate/build.yaml").read_text()) | {"options": {"precision": precision}}
    source = f"{EXAMPLES}/generate/model.py:Generator"
    manifest["model"] = {"source": source, "args": {"checkpoint": args.checkpoint, "context": CONTEXT}}
    with tempfile.TemporaryDirectory() as folder:
        built = cases.build(manifest, Path(folder), args.target, "--threads", str(args.threads))
        decoders = {"aitbuild": ours(built.tuned, args.threads), "aitbuild, untuned": ours(built.untuned, args.threads)}
    replay = {"triton.cudagraphs": device == "cuda"}
    modes = {"eager": None, "torch.compile": replay, "torch.compile, frozen": replay | {"freezing": True}}
    for mode, options in modes.items():
        decoders[f"transformers, {mode}"] = peer(args.checkpoint, device, getattr(torch, precision), options)

    tokens = torch.arange(1000, 1008)
    eager = transformers.AutoModelForCausalLM.from_pretrained(args.checkpoint, dtype=torch.float32)
    expected, tokens = eager(tokens[None]).logits[0, -1], tokens.to(device)
    errors = {name: require_close(name, logits_after(tokens, x), expected, tolerance) for name, x in decoders.items()}
    timers = {name: partial(milliseconds, tokens[:1].clone(), decoder) for name, decoder in decoders.items()}
    rows = [(name, 1e3 / ms, errors[name]) for name, ms in interleaved_medians(timers, ROUNDS).items()]
    peaks = cpu_peaks(args.threads) if device == "cpu" else gpu_peaks()
    rows.append(("the floor", 1e3 / peaks.floor_ms(built.operations, built.weight_bytes)))
    print(f"{args.target}, {precision}, {peaks}, torch {torch.__version__}")
    print(tabulate(rows, ("", "tokens a second", "relative error"), floatfmt=("", ".1f", ".1e")))


if __name__ == "__main__":
    main()
