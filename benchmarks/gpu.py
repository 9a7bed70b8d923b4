"""Models with seeded weights in float16 on this machine's GPU, beside AOTInductor replayed in a CUDA graph.

python -m benchmarks.gpu [--cases BERT 'ResNet-50 32'] [--peers default max-autotune] [--target cuda:sm_90]
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from tabulate import tabulate

import aitbuild
from benchmarks import cases
from benchmarks.common import Peaks, Worker, interleaved_medians, require_close

CASES = (cases.bert(1), cases.bert(32), cases.GPT2, cases.resnet(1), cases.resnet(32), cases.vit(1), cases.vit(32))
CALLS, ROUNDS, TOLERANCE = 50, 21, 1e-2
Call = Callable[[], torch.Tensor]


def seeded(case: cases.Case, folder: Path) -> cases.Case:
    """The architecture's default configuration, so that nothing is downloaded."""
    checkpoint = folder / case.architecture
    if not checkpoint.exists():
        torch.manual_seed(0)
        architecture = getattr(transformers, case.architecture)
        model = architecture(architecture.config_class(num_labels=1000))
        with torch.no_grad():  # batch norms take the statistics of some data, without which ResNet overflows float16
            for _ in range(30 * any(isinstance(x, torch.nn.BatchNorm2d) for x in model.modules())):
                model.cuda().train()(torch.randn(8, *case.shape[1:], device="cuda"))
        model.half().save_pretrained(checkpoint)
    return replace(case, checkpoint=str(checkpoint))


def inputs_of(case: cases.Case, dtype: torch.dtype = torch.float16) -> tuple[torch.Tensor, ...]:
    return tuple((x.half().to(dtype) if x.is_floating_point() else x).cuda() for x in case.inputs().values())


@torch.no_grad()
def compile_peer(case: cases.Case, mode: str, package: Path) -> str:
    program = torch.export.export(case.load(torch.float16).cuda(), inputs_of(case))
    if len(case.shape) == 4:  # an exported ViT has an all-true mask, which sends attention down a slow path
        for node in program.graph.find_nodes(
            op="call_function", target=torch.ops.aten.scaled_dot_product_attention.default
        ):
            node.args = (*node.args[:3], None, *node.args[4:])[: len(node.args)]
        program.graph_module.recompile()
    settings = {"freezing": True, "max_autotune": mode == "max-autotune"}
    return torch._inductor.aoti_compile_and_package(program, package_path=str(package), inductor_configs=settings)


def captured_peer(package: str, inputs: Sequence[torch.Tensor]) -> Call:
    peer = torch._inductor.aoti_load_package(package, run_single_threaded=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            peer(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = peer(*inputs)

    def replay(_kept_alive: object = peer) -> torch.Tensor:
        graph.replay()
        return result

    return replay


def ours(library: Path, inputs: Sequence[torch.Tensor]) -> Call:
    model = aitbuild.load(library)
    return lambda: model.run_flat(list(inputs))[0]


def milliseconds(call: Call) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()  # so that the GPU is busy when the clock starts
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS


def gpu_peaks() -> Peaks:
    square, long = torch.randn(8192, 8192, device="cuda").half(), torch.ones(2**28, device="cuda")
    return Peaks(2e3 * 8192**3 / milliseconds(lambda: square @ square.T), 4e3 * len(long) / milliseconds(long.sum))


def footprint(kind: str, path: Path, folder: Path) -> tuple[float, float, float]:
    """In a process of its own: megabytes on the device and in the process, and seconds to the first result."""
    free = torch.cuda.mem_get_info()[0]
    worker = Worker(kind, path, 0, folder)
    found = (free - torch.cuda.mem_get_info()[0]) / 1e6, worker.peak_megabytes(), worker.seconds_to_first_result
    worker.process.communicate()
    return found


@torch.no_grad()
def measure(case: cases.Case, packages: dict[str, str], folder: Path, target: str, peaks: Peaks) -> None:
    libraries, inputs = cases.build(case.manifest("float16"), folder, target), inputs_of(case)
    files = {"aitbuild": libraries.tuned, "aitbuild, untuned": libraries.untuned}
    peers = {f"AOTInductor, {mode}": package for mode, package in packages.items()}
    np.savez(folder / "inputs.npz", *(x.cpu() for x in inputs))
    footprints = {name: footprint("aitbuild", file, folder) for name, file in files.items()}
    footprints |= {name: footprint("aotinductor", Path(file), folder) for name, file in peers.items()}
    calls = {name: ours(file, inputs) for name, file in files.items()}
    calls |= {name: captured_peer(package, inputs) for name, package in peers.items()}
    expected = case.load().cuda()(*inputs_of(case, torch.float32)).cpu()
    errors = {name: require_close(name, call().cpu(), expected, TOLERANCE) for name, call in calls.items()}
    times = interleaved_medians({name: partial(milliseconds, call) for name, call in calls.items()}, ROUNDS)
    best = min(map(times.get, peers), default=None)
    rows = [(name, time, best and best / time, *footprints[name], errors[name]) for name, time in times.items()]
    rows.append(("the floor", peaks.floor_ms(libraries.operations, libraries.weight_bytes)))
    headers = (case.name, "ms", "best peer / this", "device MB", "peak MB", "s to first result", "relative error")
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".2f", ".0f", ".0f", ".2f", ".1e")), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=[""], help="the starts of their names")
    parser.add_argument("--peers", nargs="*", choices=["default", "max-autotune"], default=["default", "max-autotune"])
    parser.add_argument("--target", default="cuda")
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # for the reference
    peaks = gpu_peaks()
    print(f"{torch.cuda.get_device_name()}, {peaks}, torch {torch.__version__}\n")
    with tempfile.TemporaryDirectory() as name:
        folder, spawning = Path(name), multiprocessing.get_context("spawn")
        chosen = [seeded(case, folder) for case in cases.chosen(CASES, args.cases)]
        packages = {}
        for mode in args.peers:  # two that tune at once would disturb each other's timings
            with ProcessPoolExecutor(1 if mode == "max-autotune" else len(chosen), spawning) as pool:
                files = [folder / f"{mode}-{number}.pt2" for number in range(len(chosen))]
                packages[mode] = list(pool.map(compile_peer, chosen, [mode] * len(chosen), files))
        for number, case in enumerate(chosen):
            measure(case, {mode: x[number] for mode, x in packages.items()}, folder / str(number), args.target, peaks)


if __name__ == "__main__":
    main()
