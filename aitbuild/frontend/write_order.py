"""Where indices repeat, a library's last write wins. PyTorch's threads would race for the place."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

# Every racing write ends in one of these. PyTorch's deterministic mode covers only some, and a model may turn it off.
_UNORDERED = (
    torch.ops.aten._index_put_impl_.default,
    torch.ops.aten.index_copy.default,
    torch.ops.aten.index_copy.out,
    torch.ops.aten.index_copy_.default,
    torch.ops.aten.put_.default,
    torch.ops.aten.max_unpool2d.default,
    torch.ops.aten.max_unpool2d.out,
    torch.ops.aten.max_unpool3d.default,
    torch.ops.aten.max_unpool3d.out,
)
# Every call passes this dispatch key on its way to the kernel. A dispatch mode would turn off eager's fused paths.
_BEFORE_KERNEL = torch.DispatchKey.BackendSelect


@contextlib.contextmanager
def writing_in_order() -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        for operator in _UNORDERED:
            library.impl(operator, partial(_on_one_thread, operator), _BEFORE_KERNEL.name, with_keyset=True)
        yield


def _on_one_thread(operator: Any, keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return operator.redispatch(keys.remove(_BEFORE_KERNEL), *args, **kwargs)
    finally:
        torch.set_num_threads(threads)
