"""Time, memory and disk for a decoder in the shape of Llama-3.1-8B, with seeded weights in bfloat16.

python -m benchmarks.large_model FOLDER --target cuda:sm_90
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
import transformers
import yaml

# Brings the libraries into the page cache, as on a machine that has built before.
_WARM_UP = "import aitbuild.frontend.export, torch._dynamo; from transformers import AutoModelForCausalLM"
_LOAD = (
    "import aitbuild, sys, time; load = aitbuild.load; start = time.perf_counter(); model = load(sys.argv[1]);"
    "print(time.perf_counter() - start)"
)


def write_checkpoint(folder: Path, layers: int) -> None:
    config = transformers.LlamaConfig(
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        dtype="bfloat16",
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: x.shape for name, x in transformers.LlamaForCausalLM(config).state_dict().items()}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    shards = {name: f"part-{number // 64}.safetensors" for number, name in enumerate(shapes)}
    for shard in dict.fromkeys(shards.values()):
        names = (name for name in shapes if shards[name] == shard)
        tensors = {name: torch.empty(shapes[name], dtype=torch.bfloat16, device=device) for name in names}
        for tensor in tensors.values():
            tensor.normal_(1 if tensor.ndim == 1 else 0, 0.005)
        safetensors.torch.save_file(tensors, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def resident_bytes(group: int) -> int:
    """Of a process group, mapped files included."""
    pages = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                pages += int((process / "statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def bytes_in(folder: Path) -> int:
    sizes = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            sizes[path.lstat().st_ino] = path.lstat().st_size
    return sum(sizes.values())


def build(manifest: Path) -> tuple[dict, float, int, int]:
    """Its result, the seconds, and the peaks of memory and of disk."""
    command = [sys.executable, "-m", "aitbuild", str(manifest), "--json", "--no-cache"]
    report, start, memory, disk = manifest.with_suffix(".json"), time.perf_counter(), 0, 0
    with report.open("w") as output, manifest.with_suffix(".log").open("a") as log:
        process = subprocess.Popen(command, stdout=output, stderr=log, start_new_session=True)
        for tick in range(sys.maxsize):
            memory = max(memory, resident_bytes(process.pid))
            if tick % 10 == 0:
                disk = max(disk, bytes_in(manifest.parent / "build"))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                break
    seconds, result = time.perf_counter() - start, json.loads(report.read_text())
    if not result["ok"]:
        sys.exit(result["error"])
    return result, seconds, memory, max(disk, bytes_in(manifest.parent / "build"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="auto")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--weights", nargs="+", default=["external", "embedded"])
    args = parser.parse_args()
    checkpoint, manifest = args.folder.absolute() / "checkpoint", args.folder.absolute() / "build.yaml"
    if not checkpoint.exists():
        write_checkpoint(checkpoint, args.layers)
    size = bytes_in(checkpoint)
    subprocess.run([sys.executable, "-c", _WARM_UP], check=True)
    for weights in args.weights:
        shutil.rmtree(args.folder / "build", ignore_errors=True)
        os.sync()  # or the build would wait for the checkpoint to reach the disk
        keys = {
            "name": "decoder",
            "model": {"huggingface": "checkpoint", "class": "AutoModelForCausalLM"},
            "inputs": {"input_ids": {"dtype": "int64", "shape": [1, "length"]}},
            "dims": {"length": {"max": 2048}},
            "target": args.target,
            "options": {"weights": weights},
        }
        manifest.write_text(yaml.safe_dump(keys, sort_keys=False))
        result, seconds, memory, disk = build(manifest)
        print(
            f"{weights}, {size / 1e9:.1f} GB: {seconds:.1f} s, {memory / 1e9:.1f} GB resident, {disk / size:.2f} copies"
        )
        by_kind: dict[str, float] = defaultdict(float)
        for step in result["steps"]:
            by_kind[step["kind"]] += step["seconds"]
        print("  steps:", ", ".join(f"{kind} {total:.1f} s" for kind, total in by_kind.items()))
        again, seconds, *_ = build(manifest)
        print(f"  again: {len(again['steps'])} steps in {seconds:.2f} s", *(x["reasons"] for x in again["steps"][:1]))
        loading = [sys.executable, "-c", _LOAD, result["artifacts"][0]["library"]]
        print("  loading:", ", ".join(f"{float(subprocess.check_output(loading)):.2f} s" for _ in range(3)), flush=True)


if __name__ == "__main__":
    main()
