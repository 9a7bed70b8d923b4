"""Calls a library through its C API with guard bytes around every buffer, and compares results."""

import contextlib
import ctypes
import math

import pytest
import torch
from torch.utils import _pytree as pytree

from aitbuild.formats import dtypes
from aitbuild.loader.library import Library, SessionOptions, Tensor
from aitbuild.measure.comparing import compare
from aitbuild.support.errors import CallError

GUARD = 256
POISON = 0xFF  # NaN in every float type
INDEX_OUT_OF_RANGE, UNSUPPORTED_SIZE, OVERFLOW, CHECK_FAILED, STATE_SPOILED = 10, 19, 20, 21, 22


class Session:
    def __init__(self, path, threads=0):
        self.library = Library(path)
        self.device = (
            "cpu" if self.library.metadata["device"] == "cpu" else "cuda"
        )  # which is torch's name for ROCm too
        self.model, self.session = ctypes.c_void_p(), ctypes.c_void_p()
        self.library.create_model(self.model)
        self.library.call(
            "session_create", self.model, SessionOptions(ctypes.sizeof(SessionOptions), threads), self.session
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.functions["session_destroy"](self.session)
        self.library.functions["model_destroy"](self.model)

    def reset(self):
        self.library.call("session_reset", self.session)

    def output_shapes(self, inputs):
        outputs = (Tensor * len(self.library.metadata["signature"]["outputs"]))()
        self.library.call("output_shapes", self.model, inputs, len(inputs), outputs, len(outputs))
        return outputs

    def run(self, values, misaligned=False, repeats=1):
        """An input that the model changes is copied back to `values`."""
        blocks = []

        def place(dtype, shape):
            start, size = GUARD + dtype.itemsize * misaligned, math.prod(shape) * dtype.itemsize
            block = torch.full((start + size + GUARD,), POISON, dtype=torch.uint8, device=self.device)
            blocks.append((block[:start], block[start + size :]))
            return block[start : start + size].view(dtype).view(shape)

        placed = [place(value.dtype, value.shape).copy_(value) for value in values]
        inputs = describe(placed)
        names = {dtype.code: name for name, dtype in dtypes.BY_NAME.items()}
        results = [place(getattr(torch, names[x.dtype]), x.shape[: x.rank]) for x in self.output_shapes(inputs)]
        for _ in range(repeats):
            for result in results:
                result.reshape(-1).view(torch.uint8).fill_(POISON)
            self.library.call("run", self.session, inputs, len(inputs), describe(results), len(results), None)
        self.library.call("session_check", self.session, None)
        assert all((guard == POISON).all() for pair in blocks for guard in pair), "a kernel wrote outside a buffer"
        for port, before, after in zip(self.library.metadata["signature"]["inputs"], values, placed, strict=True):
            if port["is_mutated"]:
                before.copy_(after)
            torch.testing.assert_close(after.cpu(), before, rtol=0, atol=0, equal_nan=True, msg="an input was changed")
        if "result_shapes" in self.library.functions:
            self.library.call("result_shapes", self.session, true := describe(results), len(results))
            shapes = (x.shape[: x.rank] for x in true)
            results = [x.flatten()[: math.prod(to)].view(to) for x, to in zip(results, shapes, strict=True)]
        return [result.cpu() for result in results]


@contextlib.contextmanager
def failing(status, message):
    with pytest.raises(CallError, match=message) as caught:
        yield
    assert caught.value.status == status


def describe(tensors):
    codes = (dtypes.BY_NAME[str(tensor.dtype).removeprefix("torch.")].code for tensor in tensors)
    described = (Tensor(x.data_ptr(), code, x.dim(), tuple(x.shape)) for x, code in zip(tensors, codes, strict=True))
    return (Tensor * len(tensors))(*described)


def random_inputs(specs, sizes, integers=False):
    generator = torch.Generator().manual_seed(1 + sum(sizes.values()))
    tensors = []
    for item in specs:
        shape = [eval(size, {}, sizes) if isinstance(size, str) else size for size in item["shape"]]
        dtype = getattr(torch, item["dtype"])
        if integers or not dtype.is_floating_point:
            low, high = item.get("values", (0, 1) if dtype == torch.bool else (-2, 2))
            tensors.append(torch.randint(low, high + 1, shape, generator=generator).to(dtype))
        elif "values" in item:
            tensors.append(torch.empty(shape).uniform_(*item["values"], generator=generator).to(dtype))
        else:
            tensors.append(torch.randn(shape, generator=generator).to(dtype))
    return tensors


def widened(tensor):
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def eager(module, inputs):
    """In float32, which is how the export left the module."""
    with torch.no_grad():
        return [x for x in pytree.tree_leaves(module(*(widened(x).clone() for x in inputs))) if x is not None]


def error_of(result, expected):
    return compare(widened(result).cpu().numpy(), widened(expected).numpy(), result.is_floating_point()).error


def assert_matches(results, expected, tolerance, context=""):
    """A tolerance of 0 asks for the expected value, rounded once to the result's type."""
    assert len(results) == len(expected)
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert widened(result).dtype == widened(wanted).dtype, f"output {number} {context}"
        error = error_of(result, wanted.to(result.dtype) if tolerance == 0 else wanted)
        assert error <= (tolerance if result.is_floating_point() else 0), (
            f"output {number} {context}: error {error:.2e}"
        )
