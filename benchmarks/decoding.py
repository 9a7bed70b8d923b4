"""One token of a Llama-shaped decoder in bfloat16 on this machine's GPU, beside the same model under torch.compile.

python -m benchmarks.decoding [--cases 1B 135M] [--no-peers] [--folder KEPT]

Each side first takes 1,024 tokens, and is then timed at the next position in a CUDA graph. The peer has attention as
two matmuls, and coordinate-descent tuning. Every build is untuned, and verifies itself against eager.
A `task` is the same model in transformers' own code, timed by the clock as `generate` makes 64 tokens from there.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from tabulate import tabulate

import aitbuild
from benchmarks import cases, llama
from benchmarks.common import interleaved_medians, require_close
from benchmarks.gpu_timing import Call, Peer, captured, gpu_peaks, milliseconds

POSITION, ROUNDS, TOLERANCE, QUANTISED_TOLERANCE = 1024, 3, 5e-2, 0.5
NEW_TOKENS, SAMPLING = 64, {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "seed": 1}
Step = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Case:
    size: str
    detail: str = ""
    sequences: int = 1
    tokens: int = 1  # of each sequence in a call
    quantize: dict[str, Any] | None = field(default=None, hash=False)
    target: str = "cuda"
    beside: str = ""  # the case that its time is compared with
    is_task: bool = False

    @property
    def name(self) -> str:
        return f"{self.size}, {self.detail}".removesuffix(", ")

    def build(self, folder: Path) -> Path:
        options = {"weights": "external", "quantize": self.quantize}
        manifest = {"name": "llama", **self._model(), "target": self.target, "options": options}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
        return Path(cases.run(folder, "build", "--no-cache")["artifacts"][0]["library"])

    def _model(self) -> dict[str, Any]:
        if self.is_task:
            model = {"source": f"{llama.__file__}:in_transformers", "args": {"size": self.size}}
            return {"model": model, "task": {"kind": "generate", "context": llama.CONTEXT}}
        tokens = {"dtype": "int64", "shape": [self.sequences, "count" if self.tokens > 1 else 1], "values": [0, 49151]}
        positions = {"dtype": "int64", "shape": [self.sequences], "values": [0, min(llama.CONTEXT - self.tokens, 3)]}
        return {
            "model": {"source": f"{llama.__file__}:make", "args": {"size": self.size, "sequences": self.sequences}},
            "inputs": {"tokens": tokens, "positions": positions},
            "dims": {"count": {"max": self.tokens, "typical": self.tokens}} if self.tokens > 1 else {},
        }


CASES = (
    Case("135M", beside="135M, torch.compile"),
    Case("135M", "task", beside="135M", is_task=True),
    Case("1B", beside="1B, torch.compile"),
    Case("1B", "task", beside="1B", is_task=True),
    Case("1B", "8 sequences", sequences=8, beside="1B"),
    Case("1B", "int8", quantize={"weights": "int8"}, beside="1B"),
    Case("1B", "int4", quantize={"weights": "int4"}, beside="1B"),
    Case("1B", "sm_80", target="cuda:sm_80", beside="1B, torch.compile"),
    Case("1B", "prompt of 2,048", tokens=llama.CONTEXT),
    Case(
        "1B",
        "prompt of 2,048, fp8",
        1,
        llama.CONTEXT,
        {"weights": "fp8", "activations": "fp8"},
        beside="1B, prompt of 2,048",
    ),
    Case("8B"),
)


def peer(size: str) -> Call:
    model = llama.make(size, in_matmuls=True).cuda()
    options = {"coordinate_descent_tuning": True}
    return after_the_text(torch.compile(model, fullgraph=True, dynamic=False, options=options), 1, 1)


def seeded_text(count: int) -> torch.Tensor:
    return torch.randint(49152, (POSITION + count,), generator=torch.Generator().manual_seed(0))


def task_logits(model: aitbuild.Model) -> torch.Tensor:
    """At the position of the others'."""
    text = seeded_text(1)
    model.generate(text[:-1].tolist(), 1)
    logits: torch.Tensor = model.functions["step"](text[None, -1:].cuda(), torch.tensor([POSITION]).cuda())["logits"]
    return logits[0].float().cpu()


def task_milliseconds(model: aitbuild.Model, **sampling: Any) -> float:
    """For each token. The session holds all of the prompt but its last token, so the first takes one step too."""
    prompt = seeded_text(0).tolist()
    model.generate(prompt, NEW_TOKENS, **sampling)
    start = time.perf_counter()
    made = model.generate(prompt, NEW_TOKENS, **sampling)
    return (time.perf_counter() - start) * 1e3 / len(made.tokens)


def after_the_text(step: Step, sequences: int, count: int) -> Call:
    """Fills the cache. Returns what replays the next call, and gives the first sequence's logits."""
    text = seeded_text(count).cuda()
    tokens, positions = text[:count].repeat(sequences, 1), torch.zeros(sequences, dtype=torch.int64, device="cuda")
    replay = captured(lambda *inputs: step(*inputs)[0], (tokens, positions))
    for position in range(POSITION + 1 if count == 1 else 1):
        tokens.copy_(text[position : position + count])
        positions.fill_(position)
        replay()
    return replay


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=[""], help="the starts of their names")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--folder", type=Path, help="in which to keep the builds for another run")
    args = parser.parse_args()
    chosen = [case for case in CASES if case.name.startswith(tuple(args.cases))]
    sizes = [] if args.no_peers else [case.size for case in chosen if case.beside == f"{case.name}, torch.compile"]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(chosen)) as threads:
        peers = {f"{size}, torch.compile": Peer(partial(peer, size), Path(scratch, "gpu.lock")) for size in sizes}
        folders = [(args.folder or Path(scratch)).absolute() / str(CASES.index(case)) for case in chosen]
        models = dict(zip(chosen, map(aitbuild.load, threads.map(Case.build, chosen, folders)), strict=True))
        logits = {name: x.result() for name, x in peers.items()}
    tasks = {case: model for case, model in models.items() if case.is_task}
    calls = {x.name: after_the_text(model, x.sequences, x.tokens) for x, model in models.items() if not x.is_task}
    logits |= {name: call().float().cpu() for name, call in calls.items()}
    logits |= {case.name: task_logits(model) for case, model in tasks.items()}
    for case in chosen:
        if case.beside in logits:
            tolerance = QUANTISED_TOLERANCE if case.quantize else TOLERANCE
            require_close(case.name, logits[case.name], logits[case.beside], tolerance)
    timers = {name: partial(milliseconds, call) for name, call in calls.items()}
    timers |= {name: x.milliseconds for name, x in peers.items()}
    for case, model in tasks.items():
        models[sampled := replace(case, detail="task, top-k and top-p")] = model
        timers[case.name] = partial(task_milliseconds, model)
        timers[sampled.name] = partial(task_milliseconds, model, **SAMPLING)
    times = interleaved_medians(timers, ROUNDS)
    peaks, rows = gpu_peaks(), []
    for case, model in models.items():
        ms, shape = times[case.name], llama.SHAPES[case.size]
        # A token reads one row of an embedding.
        unread = 0 if shape.is_tied else shape.vocabulary * shape.width * 2
        share = (model.metadata["weight_bytes"] - unread) / peaks.bytes_per_second / (ms / 1e3)
        ratio = times[case.beside] / ms if case.beside in times else None
        rows.append((case.name, ms * 1e3, model.metadata["launches"], share, ratio, ratio and case.beside))
    rows += [(name, ms * 1e3) for name, ms in times.items() if name in peers]
    print(f"{torch.cuda.get_device_name()}, {peaks}, torch {torch.__version__}")
    headers = ("", "us", "launches", "weights / bandwidth", "times as fast as", "")
    print(tabulate(rows, headers, floatfmt=("", ".0f", ".0f", ".0%", ".2f", "")))


if __name__ == "__main__":
    main()
