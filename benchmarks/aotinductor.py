"""The peer on a GPU: AOTInductor with freezing, built in a process of its own and replayed in a CUDA graph."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.cases import Case
from benchmarks.gpu_timing import Call, captured, let_inductor_take_turns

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


def replayed(path: Path, inputs: Sequence[torch.Tensor]) -> Call:
    with torch.cuda.stream(torch.cuda.Stream()):
        return captured(torch._inductor.aoti_load_package(str(path), run_single_threaded=True), inputs)


@torch.no_grad()
def _compile(path: str, case: Case, mode: str, turns: Path) -> None:
    let_inductor_take_turns(turns)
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
