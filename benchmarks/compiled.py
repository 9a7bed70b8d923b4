"""Untuned libraries of many kinds of network on this machine's GPU, beside torch.compile. Both run in a CUDA graph.

python -m benchmarks.compiled [--cases BERT 'SD 1.5'] [--no-peers] [--target cuda:sm_80] [--folder KEPT]

The peer has freezing and channels-last. In float32 it has PyTorch's defaults, so only its convolutions use TF32.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
import yaml
from tabulate import tabulate

import aitbuild
from aitbuild.formats.comparisons import DEFAULT_TOLERANCES
from benchmarks import cases
from benchmarks.common import interleaved_medians, require_close
from benchmarks.gpu_timing import Call, Peer, captured, milliseconds
from benchmarks.networks import NETWORKS, Network, make

ROUNDS = 3


def build(network: Network, folder: Path, target: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.yaml").write_text(yaml.safe_dump(network.manifest() | {"target": target}, sort_keys=False))
    return Path(cases.run(folder, "build", "--no-cache", "--no-verify")["artifacts"][0]["library"])


def peer(network: Network) -> Call:
    model = make(network.model, network.dtype).cuda().to(memory_format=torch.channels_last)
    inputs = [x.cuda().to(memory_format=torch.channels_last) if x.dim() == 4 else x.cuda() for x in network.inputs()]
    with torch._inductor.config.patch(freezing=True):
        return captured(torch.compile(model, dynamic=False), inputs)


@torch.no_grad()
def in_float32(network: Network) -> torch.Tensor:
    model, inputs = make(network.model, network.dtype).cuda().float(), [x.cuda() for x in network.inputs()]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result: torch.Tensor = model(*(x.float() if x.is_floating_point() else x for x in inputs)).cpu()
    return result


def measure(network: Network, library: Path, exact: torch.Tensor, other: Peer | None) -> tuple[object, ...]:
    ours = captured(aitbuild.load(library), [x.cuda() for x in network.inputs()])
    tolerance, timers = DEFAULT_TOLERANCES[network.precision or network.dtype], {"ours": partial(milliseconds, ours)}
    error = require_close(network.name, ours().float().cpu(), exact, tolerance)
    if other is None:
        return network.name, interleaved_medians(timers, ROUNDS)["ours"], None, None, error
    limit = max(tolerance, DEFAULT_TOLERANCES["tf32"])
    its_error = require_close(f"{network.name}: the peer", other.result(), exact, limit)
    times = interleaved_medians(timers | {"peer": other.milliseconds}, ROUNDS)
    return network.name, times["ours"], times["peer"], times["peer"] / times["ours"], error, its_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=[""], help="the starts of their names")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--folder", type=Path, help="in which to keep the builds for another run")
    args = parser.parse_args()
    chosen = [network for network in NETWORKS if network.name.startswith(tuple(args.cases))]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(chosen)) as threads:
        folders = [(args.folder or Path(scratch)).absolute() / str(NETWORKS.index(network)) for network in chosen]
        peers = {} if args.no_peers else {x: Peer(partial(peer, x), Path(scratch, "gpu.lock")) for x in chosen}
        building = threads.map(partial(build, target=args.target), chosen, folders)
        expected, libraries = list(map(in_float32, chosen)), list(building)
        for other in peers.values():
            other.result()  # nothing is timed while a peer still tunes
        rows = list(map(measure, chosen, libraries, expected, map(peers.get, chosen)))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    headers = ("", "ms", "peer, ms", "peer / aitbuild", "relative error", "the peer's")
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".3f", ".2f", ".1e", ".1e")))


if __name__ == "__main__":
    main()
