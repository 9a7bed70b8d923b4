"""Build times on the CPU beside AOTInductor's, whole process against whole process, at a static 1x128.

python -m benchmarks.build_times [--examples minilm bert] [--repeats 3]
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import transformers
import yaml
from tabulate import tabulate

from benchmarks.common import EXAMPLES

PEER = """
import sys, torch
from dataclasses import replace
from benchmarks.cases import bert
case = replace(bert(1), checkpoint=sys.argv[1])
with torch.no_grad():
    program = torch.export.export(case.load(), tuple(case.inputs().values()))
    torch._inductor.aoti_compile_and_package(program, package_path=sys.argv[2], inductor_configs={"freezing": True})
"""
MANIFESTS = {"minilm": Path(__file__).with_name("minilm") / "build.yaml", "bert": EXAMPLES / "bert/build.yaml"}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int


def resident_bytes(process: int) -> int:
    """Of a process and all its descendants."""
    with contextlib.suppress(OSError):
        own = int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = " ".join(path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children"))
        return own + sum(resident_bytes(int(child)) for child in children.split())
    return 0


def measure(*command: object, **environment: str) -> Run:
    os.sync()  # so that no run pays for writing out the last one's files
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], env=os.environ | environment, stdout=log, stderr=log
        )
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.005 if time.perf_counter() - start < 1 else 0.05)
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return Run(time.perf_counter() - start, peak)


def ours(folder: Path, *options: str) -> Run:
    return measure("-m", "aitbuild", folder / "build.yaml", "-t", "cpu", "--cache-dir", folder / "cache", *options)


def one_round(example: str, checkpoint: Path, folder: Path) -> dict[str, Run]:
    manifest = yaml.safe_load(MANIFESTS[example].read_text())
    manifest |= {"model": {"huggingface": str(checkpoint)}, "dims": {}}
    for port in manifest["inputs"].values():
        port["shape"] = [1, 128]
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    peer = ("-c", PEER, checkpoint, folder / "peer.pt2")
    runs = {"cold": ours(folder, "--no-verify"), "peer cold": measure(*peer, TMPDIR=str(folder))}
    runs |= {"nothing changed": ours(folder, "--no-verify"), "peer rebuild": measure(*peer, TMPDIR=str(folder))}
    weights = {
        name: tensor * 0.99 for name, tensor in safetensors.torch.load_file(checkpoint / "model.safetensors").items()
    }
    safetensors.torch.save_file(weights, checkpoint / "model.safetensors", {"format": "pt"})
    return runs | {"new weights": ours(folder, "--no-verify"), "verification": ours(folder)}


def compare(example: str, repeats: int) -> list[tuple[object, ...]]:
    name = yaml.safe_load(MANIFESTS[example].read_text())["model"]["huggingface"]
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, folder, rounds = Path(scratch, "checkpoint"), Path(scratch, "round"), []
        transformers.AutoModel.from_pretrained(name).save_pretrained(checkpoint)
        megabytes = (checkpoint / "model.safetensors").stat().st_size / 1e6
        for _ in range(repeats):
            folder.mkdir()
            rounds.append(one_round(example, checkpoint, folder))
            shutil.rmtree(folder)
    seconds = {case: statistics.median(runs[case].seconds for runs in rounds) for case in rounds[0]}
    peers = {"cold": "peer cold", "new weights": "peer rebuild", "nothing changed": "peer rebuild", "verification": ""}
    return [
        (
            f"{example} ({megabytes:.0f} MB), {case}",
            seconds[case],
            seconds.get(peer),
            seconds[case] / seconds[peer] if peer else None,
            max(runs[case].peak_bytes for runs in rounds) / 1e6,
        )
        for case, peer in peers.items()
    ]


def depth(layers: int) -> tuple[object, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        options = (
            "-t",
            "cpu",
            "--no-verify",
            "--no-cache",
            "--build-dir",
            scratch,
            f"--set=model.args.layers={layers}",
        )
        run = measure("-m", "aitbuild", EXAMPLES.parent / "build.yaml", *options)
    return f"build.yaml with {layers} layers, cold", run.seconds, None, None, run.peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--examples", nargs="+", choices=MANIFESTS, default=list(MANIFESTS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    rows = [row for example in args.examples for row in compare(example, args.repeats)] + [depth(12), depth(120)]
    headers = ("", "aitbuild, s", "AOTInductor, s", "ratio", "aitbuild's peak memory, MB")
    print(tabulate(rows, headers, floatfmt=("", ".2f", ".1f", ".3f", ".0f")))


if __name__ == "__main__":
    main()
