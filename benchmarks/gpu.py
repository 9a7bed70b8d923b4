"""Models with seeded weights in float16 on this machine's GPU, beside AOTInductor replayed in a CUDA graph.

python -m benchmarks.gpu [--cases BERT 'ResNet-50 32'] [--peers default max-autotune] [--target cuda:sm_90]

Everything is built at once, and the builds take turns on the GPU to time their candidates. Then the cases are timed.
"""

import argparse
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

import aitbuild
from benchmarks import aotinductor, cases
from benchmarks.chart import bar_chart
from benchmarks.common import Peaks, Worker, interleaved_medians, require_close
from benchmarks.gpu_timing import Call, gpu_peaks, milliseconds

CASES = (cases.bert(1), cases.bert(32), cases.GPT2, cases.resnet(1), cases.resnet(32), cases.vit(1), cases.vit(32))
ROUNDS, TOLERANCE = 7, 1e-2


def ours(library: Path, inputs: Sequence[torch.Tensor]) -> Call:
    model = aitbuild.load(library)
    return lambda: model.run_flat(list(inputs))[0]


def footprint(kind: str, path: Path, folder: Path) -> tuple[float, float, float]:
    """In a process of its own: megabytes on the device and in the process, and seconds to the first result."""
    free = torch.cuda.mem_get_info()[0]
    worker = Worker(kind, path, 0, folder)
    found = (free - torch.cuda.mem_get_info()[0]) / 1e6, worker.peak_megabytes(), worker.seconds_to_first_result
    worker.process.communicate()
    return found


@torch.no_grad()
def measure(
    case: cases.Case, built: cases.Libraries, packages: Mapping[str, Path | None], folder: Path, peaks: Peaks
) -> dict[str, float]:
    inputs, files = case.gpu_inputs(), {"aitbuild": built.tuned, "aitbuild, untuned": built.untuned}
    peers = {f"AOTInductor, {mode}": package for mode, package in packages.items() if package}
    np.savez(folder / "inputs.npz", *(x.cpu() for x in inputs))
    footprints = {"aitbuild": footprint("aitbuild", built.tuned, folder)}
    footprints |= {name: footprint("aotinductor", file, folder) for name, file in list(peers.items())[:1]}
    calls = {name: ours(file, inputs) for name, file in files.items()}
    calls |= {name: aotinductor.replayed(package, inputs) for name, package in peers.items()}
    expected = case.load().cuda()(*case.gpu_inputs(torch.float32)).cpu()
    errors = {name: require_close(name, call().cpu(), expected, TOLERANCE) for name, call in calls.items()}
    times = interleaved_medians({name: partial(milliseconds, call) for name, call in calls.items()}, ROUNDS)
    best = min(map(times.get, peers), default=None)
    rows = [(name, ms, best and best / ms, errors[name], *footprints.get(name, ())) for name, ms in times.items()]
    rows += [(f"AOTInductor, {mode}: not built in time",) for mode, package in packages.items() if not package]
    rows.append(("the floor", peaks.floor_ms(built.operations, built.weight_bytes)))
    headers = (case.name, "ms", "best peer / this", "relative error", "device MB", "peak MB", "s to first result")
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".2f", ".1e", ".0f", ".0f", ".2f")), end="\n\n", flush=True)
    return {"aitbuild": times["aitbuild"]} | ({"AOTInductor": best} if best else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=[""], help="the starts of their names")
    parser.add_argument("--peers", nargs="*", choices=aotinductor.MODES, default=aotinductor.MODES)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--patience", type=float, help="seconds after which a peer's build is given up")
    parser.add_argument("--folder", type=Path, help="in which to keep the peers' builds for another run")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # for the reference
    with tempfile.TemporaryDirectory() as name:
        root = (args.folder or Path(name)).absolute()
        folders = {
            cases.seeded(x, root): root / x.name.replace("/", "-").replace(" ", "-")
            for x in cases.chosen(CASES, args.cases)
        }
        turns = root / "gpu.lock"
        with ThreadPoolExecutor(3 * len(folders)) as pool:
            via = ("--via", shlex.join(["flock", str(turns)]))
            built = [
                pool.submit(cases.build, x.manifest("float16"), folder, args.target, *via)
                for x, folder in folders.items()
            ]
            packages = [
                {mode: pool.submit(aotinductor.package, x, mode, folder, turns, args.patience) for mode in args.peers}
                for x, folder in folders.items()
            ]
        peaks = gpu_peaks()
        print(f"{torch.cuda.get_device_name()}, {peaks}, torch {torch.__version__}\n")
        times = {
            case.name: measure(case, own.result(), {mode: x.result() for mode, x in peers.items()}, folder, peaks)
            for (case, folder), own, peers in zip(folders.items(), built, packages, strict=True)
        }
    if args.chart and args.peers:
        args.chart.write_text(bar_chart(times))


if __name__ == "__main__":
    main()
