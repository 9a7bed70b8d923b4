"""BERT-base in float16 on this machine's GPU, beside AOTInductor replayed in a CUDA graph.

python -m benchmarks.gpu [--batches 1 32] [--peers default max-autotune] [--targets cuda:sm_90]
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import transformers
from tabulate import tabulate

import aitbuild
from benchmarks.common import HiddenStates, build_example, interleaved_medians, require_close, text_inputs

LENGTH, CALLS, ROUNDS, TOLERANCE = 128, 50, 21, 1e-2


def load_bert(checkpoint: Path, dtype: torch.dtype) -> torch.nn.Module:
    return HiddenStates(transformers.AutoModel.from_pretrained(checkpoint, dtype=dtype)).eval().cuda()


def compile_peer(checkpoint: Path, batch: int, mode: str) -> str:
    settings = {"freezing": True, "max_autotune": mode == "max-autotune"}
    with torch.no_grad():
        program = torch.export.export(load_bert(checkpoint, torch.float16), text_inputs(batch, LENGTH, "cuda"))
        package = str(checkpoint.parent / f"{mode}-{batch}.pt2")
        return torch._inductor.aoti_compile_and_package(program, package_path=package, inductor_configs=settings)


def captured_peer(package: str, inputs: tuple[torch.Tensor, ...]) -> Callable[[], torch.Tensor]:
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


def call_ours(model: aitbuild.Model, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return model(*inputs)["last_hidden_state"]


def milliseconds(call: Callable[[], torch.Tensor]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()  # so that the GPU is busy when the clock starts
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--peers", nargs="*", choices=["default", "max-autotune"], default=["default", "max-autotune"])
    parser.add_argument("--targets", nargs="+", default=["cuda"])
    args = parser.parse_args()

    rows = []
    # One process for each mode: two that tune at once would disturb each other's timings.
    pools = {mode: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for mode in args.peers}
    with tempfile.TemporaryDirectory() as name:
        folder, checkpoint = Path(name), Path(name, "checkpoint")
        torch.manual_seed(0)
        transformers.BertModel(transformers.BertConfig()).half().save_pretrained(checkpoint)
        packages = {
            (n, mode): pools[mode].submit(compile_peer, checkpoint, n, mode)
            for n in args.batches
            for mode in args.peers
        }
        source = {"huggingface": str(checkpoint), "args": {"dtype": "float16"}}
        ours = {target: aitbuild.load(build_example("bert", folder, target, source)) for target in args.targets}
        reference = load_bert(checkpoint, torch.float32)
        paths = {key: package.result() for key, package in packages.items()}
        for pool in pools.values():
            pool.shutdown()

        for batch in args.batches:
            inputs = text_inputs(batch, LENGTH, "cuda")
            peers = {f"AOTInductor, {mode}": captured_peer(paths[batch, mode], inputs) for mode in args.peers}
            calls = {f"aitbuild, {x.metadata['target']}": partial(call_ours, x, inputs) for x in ours.values()} | peers
            with torch.no_grad():
                errors = {key: require_close(key, call(), reference(*inputs), TOLERANCE) for key, call in calls.items()}
            times = interleaved_medians({key: partial(milliseconds, call) for key, call in calls.items()}, ROUNDS)
            best = min((times[peer] for peer in peers), default=None)
            rows += [(f"{batch}x{LENGTH}", key, time, best and best / time, errors[key]) for key, time in times.items()]

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    headers = ("BERT-base", "", "ms", "best peer / this", "relative error")
    print(tabulate(rows, headers, floatfmt=("", "", ".3f", ".2f", ".1e")))


if __name__ == "__main__":
    main()
