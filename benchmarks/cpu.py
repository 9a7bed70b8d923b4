"""Pretrained text encoders in float32 on this machine's CPU, beside eager PyTorch.

python -m benchmarks.cpu [--examples minilm bert] [--threads 2]
"""

import argparse
import statistics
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
from benchmarks.common import EXAMPLES, HiddenStates, build_example, interleaved_medians, require_close, text_inputs

LENGTH, CALLS, ROUNDS, TOLERANCE = 128, 5, 15, 1e-4


def milliseconds(call: Callable[[], object]) -> float:
    time.sleep(0.25)  # until the other contender's threads have stopped spinning
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--examples", nargs="+", default=["minilm", "bert"])
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    rows = []
    for example in args.examples:
        name = yaml.safe_load((EXAMPLES / example / "build.yaml").read_text())["model"]["huggingface"]
        eager = HiddenStates(transformers.AutoModel.from_pretrained(name)).eval()
        with tempfile.TemporaryDirectory() as folder:
            ours = aitbuild.load(build_example(example, Path(folder), "cpu"), threads=args.threads)
        inputs = text_inputs(1, LENGTH, "cpu")
        with torch.inference_mode():
            error = require_close("aitbuild", ours(*inputs)["last_hidden_state"], eager(*inputs), TOLERANCE)
            timers = {
                key: partial(milliseconds, partial(model, *inputs)) for key, model in (("ours", ours), ("eager", eager))
            }
            times = interleaved_medians(timers, ROUNDS)
        rows.append((f"{example}, 1x{LENGTH}", times["ours"], times["eager"], times["eager"] / times["ours"], error))

    print(f"{torch.backends.cpu.get_cpu_capability()}, {args.threads} threads, torch {torch.__version__}")
    headers = ("", "aitbuild, ms", "eager, ms", "eager / aitbuild", "relative error")
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".1f", ".2f", ".1e")))


if __name__ == "__main__":
    main()
