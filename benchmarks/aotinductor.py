"""The peer on a GPU: AOTInductor with freezing, built in a process of its own and replayed in a CUDA graph."""

import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.cases import Case

MODES = ("default", "max-autotune")


def package(case: Case, mode: str, folder: Path, turns: Path, patience: float | None) -> Path | None:
    """None if it takes more seconds than `patience`. One that is there already is kept.

    It times its candidates only while it holds the lock `turns`.
    """
    path, unfinished = folder / f"{mode}.pt2", folder / "unfinished" / f"{mode}.pt2"
    if path.exists():
        return path
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", __name__, unfinished]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr, process_group=0) as child:
        try:
            child.communicate(pickle.dumps((case, mode, turns)), patience)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # with its compilers
    if child.returncode:
        raise SystemExit(f"AOTInductor could not build {case.name}")
    return unfinished.rename(path)


def captured(path: Path, inputs: Sequence[torch.Tensor]) -> Callable[[], torch.Tensor]:
    peer = torch._inductor.aoti_load_package(str(path), run_single_threaded=True)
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


@torch.no_grad()
def _compile(path: str, case: Case, mode: str, turns: Path) -> None:
    from torch._inductor.runtime.benchmarking import benchmarker

    time = benchmarker.benchmark_gpu

    def in_turn(call: Callable[[], Any], *arguments: Any, **options: Any) -> Any:
        call()  # the first one compiles, which must not keep the other builds waiting
        torch.cuda.synchronize()
        with turns.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return time(call, *arguments, **options)

    benchmarker.benchmark_gpu = in_turn
    program = torch.export.export(case.load(torch.float16).cuda(), case.gpu_inputs())
    if len(case.shape) == 4:  # an exported ViT has an all-true mask, which sends attention down a slow path
        attention = torch.ops.aten.scaled_dot_product_attention.default
        for node in program.graph.find_nodes(op="call_function", target=attention):
            node.args = (*node.args[:3], None, *node.args[4:])[: len(node.args)]
        program.graph_module.recompile()
    settings = {"freezing": True, "max_autotune": mode == "max-autotune"}
    torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=settings)


if __name__ == "__main__":
    _compile(sys.argv[1], *pickle.load(sys.stdin.buffer))
