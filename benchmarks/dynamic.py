"""One BERT-base library for every size, tuned and untuned, beside a tuned one for each fixed shape, on a GPU.

python -m benchmarks.dynamic [--target cuda:sm_90]
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
import yaml
from tabulate import tabulate

from benchmarks import cases
from benchmarks.common import interleaved_medians, require_close
from benchmarks.gpu import ROUNDS, TOLERANCE, ours
from benchmarks.gpu_timing import milliseconds

BATCHES = (1, 32)


def build_dynamic(case: cases.Case, folder: Path, target: str) -> dict[str, Path]:
    """Tuning starts from nothing: its cache is empty, and the model is not yet exported."""
    manifest = case.manifest("float16") | {"target": target}
    manifest["dims"] = {"batch": {"max": 32, "typical": list(BATCHES)}, "seq": {"max": 512, "typical": [128]}}
    for port in manifest["inputs"].values():
        port["shape"] = ["batch", "seq"]
    folder.mkdir()
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    cache = ("--cache-dir", str(folder / "cache"))
    for run in ("the first", "the second"):
        start = time.monotonic()
        tuned = cases.run(folder, "tune", *cache, "--prefix", str(folder / "tuned"))
        print(f"{run} tuning took {time.monotonic() - start:.0f} s and timed {tuned['timed']} candidates", flush=True)
    (folder / "build.lock").rename(folder / "tuned.lock")
    libraries = {"dynamic, tuned": tuned, "dynamic, untuned": cases.run(folder, "build", *cache)}
    return {name: Path(answer["artifacts"][0]["library"]) for name, answer in libraries.items()}


@torch.no_grad()
def compare(case: cases.Case, libraries: Mapping[str, Path]) -> None:
    """The first library is the measure of the rest."""
    calls = {name: ours(library, case.gpu_inputs()) for name, library in libraries.items()}
    expected = case.load().cuda()(*case.gpu_inputs()).cpu()
    for name, call in calls.items():
        require_close(name, call().cpu(), expected, TOLERANCE)
    times = interleaved_medians({name: partial(milliseconds, call) for name, call in calls.items()}, ROUNDS)
    rows = [(name, ms, ms / next(iter(times.values()))) for name, ms in times.items()]
    print(tabulate(rows, (case.name, "ms", "this / the first"), floatfmt=("", ".3f", ".2f")), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="cuda")
    target = parser.parse_args().target
    with tempfile.TemporaryDirectory() as name:
        fixed = [cases.seeded(cases.bert(batch), Path(name)) for batch in BATCHES]
        dynamic = build_dynamic(fixed[0], Path(name, "dynamic"), target)
        for case in fixed:
            built = cases.build(case.manifest("float16"), Path(name, case.name), target)
            compare(case, {"fixed, tuned": built.tuned, **dynamic})


if __name__ == "__main__":
    main()
