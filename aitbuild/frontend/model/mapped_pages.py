"""Keeps a model and its checkpoint from being in memory together.

A checkpoint's tensors are mapped from its files, and their pages would stay in the process once they had been read.
"""

import ctypes
import mmap
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from aitbuild.frontend.model.unfilled import storage_of

_LEAST_BYTES = 1 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class ReleasingCopiedPages(TorchDispatchMode):
    """Gives back the pages of a checkpoint's tensor once it has been copied. Reading it again maps them again."""

    def __init__(self, checkpoint: dict[str, torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        files = _mapped_files()
        tensors = (x for x in checkpoint.values() if isinstance(x, torch.Tensor) and storage_of(x) is not None)
        self._unchanged = {storage_of(x) for x in tensors if any(x.data_ptr() in addresses for addresses in files)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Hiding the mode from dynamo would import it, which takes seconds."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function._schema.is_mutable and isinstance(result, torch.Tensor):
            self._unchanged.discard(storage_of(result))  # its pages now differ from the file's
        if function is torch.ops.aten.copy_.default and storage_of(args[1]) in self._unchanged:
            _release(args[1])
        return result


def _release(tensor: torch.Tensor) -> None:
    if tensor.nbytes >= _LEAST_BYTES and tensor.is_contiguous():
        margin = -tensor.data_ptr() % mmap.PAGESIZE
        length = (tensor.nbytes - margin) // mmap.PAGESIZE * mmap.PAGESIZE
        _madvise(tensor.data_ptr() + margin, length, mmap.MADV_DONTNEED)


def _mapped_files() -> list[range]:
    """The addresses of the mapped files of which this process has changed no page."""
    found, addresses = [], range(0)
    with open("/proc/self/smaps", errors="replace") as lines:
        for first, *words in map(str.split, lines):
            if not first.endswith(":"):
                start, end = (int(address, 16) for address in first.split("-"))
                addresses = range(start, end) if words[3] != "0" else range(0)  # by its inode
            elif first == "Anonymous:" and words[0] == "0" and addresses:
                found.append(addresses)
    return found
