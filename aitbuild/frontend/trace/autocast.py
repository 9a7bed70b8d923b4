"""The regions that a model keeps out of autocast. They need float32, so `precision` leaves them alone."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._higher_order_ops.wrap import WrapWithAutocast
from torch.amp.autocast_mode import autocast

_construct = autocast.__init__


@functools.wraps(_construct)
def _construct_as_asked(
    self: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **named: Any
) -> None:
    """Torch disables a CUDA region on a machine with no GPU. Enabled, it has no effect on a CPU's tensors."""
    is_for_cuda = device_type == "cuda"
    _construct(self, device_type, dtype, enabled and not is_for_cuda, *rest, **named)
    if is_for_cuda:
        self._enabled = enabled


# From now on, because a region that is a decorator is constructed when the model's code is imported.
autocast.__init__ = _construct_as_asked  # type: ignore[method-assign]


@contextlib.contextmanager
def keeping_places() -> Iterator[None]:
    """While decomposing. A region's operators keep their stack traces only if an interpreter runs them."""
    call: Any = WrapWithAutocast.__call__

    def interpret(self: Any, device: str, dtype: Any, enabled: bool, cached: Any, region: Any, *args: Any) -> Any:
        return call(self, device, dtype, enabled, cached, torch.fx.Interpreter(region).run, *args)

    with mock.patch.object(WrapWithAutocast, "__call__", interpret):
        yield


def places_outside_autocast(module: torch.fx.GraphModule, is_outside: bool = False) -> Iterator[str]:
    """The stack traces of those regions' operators. Decomposing a graph drops its regions, and keeps these."""
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        is_inner_outside = is_outside
        if getattr(node.target, "__name__", "") == "wrap_with_autocast":
            _, dtype, enabled, *_ = node.args
            is_inner_outside = not enabled or dtype == torch.float32
        elif is_outside and (place := node.meta.get("stack_trace")):
            yield place
        for argument in node.all_input_nodes:
            inner = getattr(module, str(argument.target), None) if argument.op == "get_attr" else None
            if isinstance(inner, torch.fx.GraphModule):
                yield from places_outside_autocast(inner, is_inner_outside)
