"""Where indices repeat, a library's last write wins. PyTorch's threads would race for the place."""

import contextlib
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

# PyTorch's deterministic mode puts every other indexed write in order.
_UNORDERED = (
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
    with _deterministic_mode(), torch.library._scoped_library("aten", "IMPL") as library:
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


@contextlib.contextmanager
def _deterministic_mode() -> Iterator[None]:
    settings: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), settings.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("warn")
    settings.fill_uninitialized_memory = False
    # The filter stays: restoring the old ones would drop those that the model's code adds as it is imported.
    warnings.filterwarnings("ignore", ".* does not have a deterministic implementation")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        settings.fill_uninitialized_memory = fills
