"""BERT-base with int8 weights and activations on this machine's CPU, beside ONNX Runtime's dynamic int8.

pip install -e '.[benchmarks]'
python -m benchmarks.int8_encoder [--threads 2] [--folder KEPT]

The peer is quantised as exported and after its own optimiser for transformers, and the faster of the two counts.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from benchmarks import cases
from benchmarks.common import Worker, interleaved_medians, require_close

CASE, ROUNDS, TOLERANCE = cases.bert(1), 21, 0.5


@torch.no_grad()
def convert_for_peer(folder: Path) -> dict[str, Path]:
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    model, inputs = CASE.load(), tuple(CASE.inputs().values())
    np.savez(folder / "inputs.npz", *inputs)
    np.save(folder / "expected.npy", model(*inputs))
    plain, optimised = folder / "plain.onnx", folder / "optimised.onnx"
    files = {"ONNX Runtime": folder / "plain-int8.onnx", "ONNX Runtime, optimised": folder / "optimised-int8.onnx"}
    if not all(file.exists() for file in files.values()):
        torch.onnx.export(model, inputs, plain, verbose=False, external_data=False)
        optimizer.optimize_model(str(plain), "bert", num_heads=12, hidden_size=768).save_model_to_file(str(optimised))
        for source, file in zip((plain, optimised), files.values(), strict=True):
            graph = onnx.load(source)
            del graph.graph.value_info[:]  # which the quantiser's own inference contradicts
            # With 7-bit weights its AVX2 kernel cannot saturate, and is as fast.
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantization.quantize_dynamic(graph, file, per_channel=True, reduce_range=True, extra_options=options)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="in which to keep the builds for another run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        manifest = CASE.manifest("float32") | {"options": {"quantize": {"weights": "int8", "activations": "int8"}}}
        ours = cases.build(manifest, folder, "cpu", "--threads", str(args.threads))
        peers = convert_for_peer(folder)
        contenders = {"aitbuild": ("aitbuild", ours.tuned), "aitbuild, untuned": ("aitbuild", ours.untuned)}
        contenders |= {name: ("onnxruntime", file) for name, file in peers.items()}
        workers = {name: Worker(*contender, args.threads, folder) for name, contender in contenders.items()}
        expected = np.load(folder / "expected.npy")
        errors = {name: require_close(name, worker.result, expected, TOLERANCE) for name, worker in workers.items()}
        times = interleaved_medians({name: worker.milliseconds for name, worker in workers.items()}, ROUNDS)
        for worker in workers.values():
            worker.process.communicate()
    rows = [(name, ms, min(times[peer] for peer in peers) / ms, errors[name]) for name, ms in times.items()]
    headers = (CASE.name, "ms", "best peer / this", "relative error against float32")
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".2f", ".2f")))


if __name__ == "__main__":
    main()
