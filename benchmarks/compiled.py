"""Untuned libraries of many kinds of network on this machine's GPU, beside torch.compile. Both run in a CUDA graph.

python -m benchmarks.compiled [--cases BERT 'SD 1.5'] [--no-peers] [--target cuda:sm_80] [--folder KEPT]

The peer has freezing and channels-last. In float32 it has PyTorch's defaults, so only its convolutions use TF32.
"""

import argparse
import copy
import multiprocessing
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from tabulate import tabulate

import aitbuild
from aitbuild.formats.comparisons import DEFAULT_TOLERANCES
from benchmarks import cases
from benchmarks.common import interleaved_medians, require_close
from benchmarks.gpu import Call, milliseconds
from benchmarks.networks import NETWORKS, Network, make

ROUNDS = 3


def build(network: Network, folder: Path, target: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.yaml").write_text(yaml.safe_dump(network.manifest() | {"target": target}, sort_keys=False))
    return Path(cases.run(folder, "build", "--no-cache", "--no-verify")["artifacts"][0]["library"])


def captured(function: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor]) -> Call:
    function(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(*inputs)

    def replay(_kept_alive: object = (function, inputs)) -> torch.Tensor:
        graph.replay()
        return result

    return replay


@torch.no_grad()
def peer(network: Network, model: Any) -> Call:
    torch.compiler.reset()
    inputs = [x.cuda().to(memory_format=torch.channels_last) if x.dim() == 4 else x.cuda() for x in network.inputs()]
    with torch._inductor.config.patch(freezing=True):
        return captured(torch.compile(model.cuda().to(memory_format=torch.channels_last), dynamic=False), inputs)


def compile_peer(network: Network) -> None:
    """In a process of its own, which fills Inductor's cache."""
    peer(network, make(network.model, network.dtype))


@torch.no_grad()
def measure(network: Network, library: Path, has_peer: bool) -> tuple[object, ...]:
    model, inputs = make(network.model, network.dtype).cuda(), [x.cuda() for x in network.inputs()]
    calls = {"aitbuild": captured(aitbuild.load(library), inputs)}
    if has_peer:
        calls["peer"] = peer(network, model)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = copy.deepcopy(model).float()(*(x.float() if x.is_floating_point() else x for x in inputs)).cpu()
    tolerance = DEFAULT_TOLERANCES[network.precision or network.dtype]
    limits = {"aitbuild": tolerance, "peer": max(tolerance, DEFAULT_TOLERANCES["tf32"])}
    errors = {
        name: require_close(f"{network.name}: {name}", call().float().cpu(), exact, limits[name])
        for name, call in calls.items()
    }
    times = interleaved_medians({name: partial(milliseconds, call) for name, call in calls.items()}, ROUNDS)
    ratio = times["peer"] / times["aitbuild"] if has_peer else None
    return network.name, times["aitbuild"], times.get("peer"), ratio, errors["aitbuild"], errors.get("peer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=[""], help="the starts of their names")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--folder", type=Path, help="in which to keep the builds for another run")
    args = parser.parse_args()
    chosen = [network for network in NETWORKS if network.name.startswith(tuple(args.cases))]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(args.folder or Path(scratch)).absolute() / str(NETWORKS.index(network)) for network in chosen]
        with (
            ThreadPoolExecutor(8) as threads,
            ProcessPoolExecutor(8, multiprocessing.get_context("spawn")) as processes,
        ):
            compiled = processes.map(compile_peer, [] if args.no_peers else chosen)
            libraries = list(threads.map(partial(build, target=args.target), chosen, folders))
            list(compiled)
        rows = [measure(network, x, not args.no_peers) for network, x in zip(chosen, libraries, strict=True)]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    headers = ("", "ms", "peer, ms", "peer / aitbuild", "relative error", "the peer's")
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".3f", ".2f", ".1e", ".1e")))


if __name__ == "__main__":
    main()
