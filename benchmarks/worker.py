"""One contender in a process of its own, which imports only what that one needs.

It answers once with its first result saved, and then with the median milliseconds of some calls for each line it reads.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[[], Any]


def _aitbuild(path: str, threads: int, inputs: list[Any]) -> Call:
    import aitbuild

    model = aitbuild.load(path, threads=threads)
    return lambda: model.run_flat(inputs)[0]


def _openvino(path: str, threads: int, inputs: list[Any]) -> Call:
    import openvino

    # Left alone, it computes in bfloat16 where the CPU can.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def _onnxruntime(path: str, threads: int, inputs: list[Any]) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    named = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, named)[0]


def _aotinductor(path: str, threads: int, inputs: list[Any]) -> Call:
    """No threads means a GPU."""
    import torch

    torch.set_num_threads(threads or 1)
    loader = torch._C._aoti.AOTIModelPackageLoader(path, "model", False, 1, -1)
    tensors = [torch.from_numpy(array).to("cpu" if threads else "cuda") for array in inputs]
    return lambda: loader.run(tensors)[0].cpu()


def _eager(path: str, threads: int, inputs: list[Any]) -> Call:
    import torch

    torch.set_num_threads(threads)
    model = torch.load(path, weights_only=False)
    tensors = [torch.from_numpy(array) for array in inputs]
    return torch.inference_mode()(lambda: model(*tensors))


_LOADERS = {
    "aitbuild": _aitbuild,
    "openvino": _openvino,
    "onnxruntime": _onnxruntime,
    "aotinductor": _aotinductor,
    "eager": _eager,
}


def main(kind: str, path: str, threads: str, inputs: str, result: str) -> None:
    call = _LOADERS[kind](path, int(threads), list(np.load(inputs).values()))
    np.save(result, np.asarray(call()))
    print("ready", flush=True)
    for line in sys.stdin:
        times = []
        for _ in range(int(line)):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(statistics.median(times) * 1e3, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
