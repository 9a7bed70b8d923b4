"""One session of an emulated library, in a process that has AddressSanitizer loaded. Requests are pickled."""

import contextlib
import ctypes
import pickle
import sys
from pathlib import Path

import numpy as np

from aitbuild import Error
from aitbuild.formats import dtypes
from aitbuild.loader.library import Library, Tensor

SIZES = {dtype.code: dtype.size for dtype in dtypes.BY_NAME.values()}


def size_of(tensor):
    return int(np.prod(tensor.shape[: tensor.rank])) * SIZES[tensor.dtype]


def run(library, model, session, given, misaligned, repeats):
    """Tensors travel as a type's code, a shape and bytes. Gives the inputs as they are afterwards, then the outputs."""
    inputs = (Tensor * len(given))(*(Tensor(None, code, len(shape), shape) for code, shape, _ in given))
    outputs = (Tensor * len(library.metadata["signature"]["outputs"]))()
    library.call("output_shapes", model, inputs, len(inputs), outputs, len(outputs))
    with contextlib.ExitStack() as stack:
        for tensor in (*inputs, *outputs):
            block, shift = ctypes.c_void_p(), SIZES[tensor.dtype] * misaligned
            library.call("memory_allocate", model, size_of(tensor) + shift, block)
            stack.callback(library.functions["memory_free"], model, block)
            tensor.data = block.value and block.value + shift
        for tensor, (*_, data) in zip(inputs, given, strict=True):
            library.call("memory_copy", model, tensor.data, data, len(data))
        for _ in range(repeats):
            for tensor in outputs:
                ctypes.memset(tensor.data, 0xFF, size_of(tensor))
            library.call("run", session, inputs, len(inputs), outputs, len(outputs), None)
        library.call("session_check", session, None)
        if "result_shapes" in library.functions:
            library.call("result_shapes", session, outputs, len(outputs))
        return [(x.dtype, x.shape[: x.rank], ctypes.string_at(x.data, size_of(x))) for x in (*inputs, *outputs)]


def main():
    library, model, session = Library(Path(sys.argv[1])), ctypes.c_void_p(), ctypes.c_void_p()
    actions = {
        "open": lambda: (
            library.create_model(model),
            library.call("session_create", model, None, session),
        ),
        "run": lambda *arguments: run(library, model, session, *arguments),
        "reset": lambda: library.call("session_reset", session),
    }
    while sys.stdin.buffer.peek():
        name, *arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = actions[name](*arguments)
        except Error as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()
    library.functions["session_destroy"](session)
    library.functions["model_destroy"](model)


if __name__ == "__main__":
    main()
