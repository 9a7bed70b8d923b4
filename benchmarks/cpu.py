"""Models in float32 on this machine's CPU, beside OpenVINO, ONNX Runtime, AOTInductor and eager PyTorch.

pip install -e '.[benchmarks]'
python -m benchmarks.cpu [--threads 2] [--folder KEPT] [--cases MiniLM BERT ResNet]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from benchmarks import cases
from benchmarks.chart import bar_chart
from benchmarks.common import Peaks, Worker, cpu_peaks, interleaved_medians, require_close

CASES = (cases.MINILM, cases.bert(1), cases.resnet(1), cases.MOBILENET, cases.EFFICIENTNET, cases.WHISPER)
PEERS = ("OpenVINO", "ONNX Runtime", "AOTInductor", "PyTorch eager")
ROUNDS, TOLERANCE = 21, 1e-4


@torch.no_grad()
def convert_for_peers(case: cases.Case, folder: Path) -> dict[str, tuple[str, Path]]:
    """Each with fixed shapes, by the way that its own documentation gives. One that is there already is kept."""
    import openvino

    model, inputs = case.load(), tuple(case.inputs().values())
    files = [folder / name for name in ("openvino.xml", "model.onnx", "aotinductor.pt2", "eager.pt")]
    if not files[0].exists():
        converted = openvino.convert_model(model, example_input=inputs, input=[list(x.shape) for x in inputs])
        openvino.save_model(converted, files[0], compress_to_fp16=False)
    if not files[1].exists():
        torch.onnx.export(model, inputs, files[1], verbose=False)
    if not files[2].exists():
        program = torch.export.export(model, inputs)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(files[2]), inductor_configs={"freezing": True}
        )
    if not files[3].exists():
        torch.save(model, files[3])
    np.savez(folder / "inputs.npz", *inputs)
    np.save(folder / "expected.npy", model(*inputs))
    kinds = ("openvino", "onnxruntime", "aotinductor", "eager")
    return dict(zip(PEERS, zip(kinds, files, strict=True), strict=True))


def measure(case: cases.Case, folder: Path, threads: int, peaks: Peaks) -> dict[str, float]:
    """Prints the case's table. Returns our milliseconds and the peers'."""
    manifest, options = case.manifest("float32"), ("--threads", str(threads))
    ours = cases.build(manifest, folder / "native", "cpu", *options)
    contenders = {
        "aitbuild": ("aitbuild", ours.tuned, threads),
        "aitbuild, untuned": ("aitbuild", ours.untuned, threads),
        "aitbuild, one thread": ("aitbuild", ours.tuned, 1),
    } | {name: (*peer, threads) for name, peer in convert_for_peers(case, folder).items()}
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        narrow = cases.build(manifest, folder / "avx2", "cpu:x86-64-v3", *options)
        contenders["aitbuild, AVX2"] = ("aitbuild", narrow.tuned, threads)
    for contender in contenders.values():  # so that every one's files are in the page cache
        Worker(*contender, folder).process.communicate()
    workers = {name: Worker(*contender, folder) for name, contender in contenders.items()}
    expected = np.load(folder / "expected.npy")
    errors = {name: require_close(name, worker.result, expected, TOLERANCE) for name, worker in workers.items()}
    times = interleaved_medians({name: worker.milliseconds for name, worker in workers.items()}, ROUNDS)
    best = min(times[peer] for peer in PEERS)
    rows = [
        (name, times[name], best / times[name], x.peak_megabytes(), x.seconds_to_first_result, errors[name])
        for name, x in workers.items()
    ]
    for worker in workers.values():
        worker.process.communicate()
    rows.append(("the floor", peaks.floor_ms(ours.operations, ours.weight_bytes)))
    headers = (case.name, "ms", "best peer / this", "peak MB", "s to first result", "relative error")
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".2f", ".0f", ".2f", ".1e")))
    print(f"{threads} threads give {times['aitbuild, one thread'] / times['aitbuild']:.2f} times one\n", flush=True)
    return {name: times[name] for name in ("aitbuild", *PEERS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=[""], help="the starts of their names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="in which to keep the peers' builds for another run")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    peaks = cpu_peaks(args.threads)
    print(f"{torch.backends.cpu.get_cpu_capability()}, {args.threads} threads, {peaks}, torch {torch.__version__}\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        chosen = [x if x.checkpoint else cases.seeded(x, folder) for x in cases.chosen(CASES, args.cases)]
        times = {case.name: measure(case, folder / case.title, args.threads, peaks) for case in chosen}
    if args.chart:
        args.chart.write_text(bar_chart(times))
    ratios = [min(map(same.get, PEERS)) / same["aitbuild"] for same in times.values()]
    print(f"geometric mean of the best peer over aitbuild: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
