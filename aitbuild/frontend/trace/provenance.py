"""Where in the user's model a traced operator came from."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.proxy import TracerBase

from aitbuild.formats.origins import Origin
from aitbuild.formats.signature import FORWARD
from aitbuild.frontend.user_errors import is_users

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(.*))?')


@contextlib.contextmanager
def keeping_method_frames(model: torch.nn.Module) -> Iterator[None]:
    """Torch records only the frames of methods named `forward`. This adds those of the modules' other methods."""
    classes = {kind for module in model.modules() for kind in type(module).__mro__} - {*torch.nn.Module.__mro__}
    methods = {name for kind in classes for name in vars(kind)}
    filter_frames = TracerBase._filter_traceback_frames

    def with_methods(tracer: Any, frames: traceback.StackSummary) -> traceback.StackSummary:
        kept = set(map(id, filter_frames(tracer, frames)))
        wanted = [x for x in frames if id(x) in kept or (x.name in methods and is_users(x.filename))]
        return traceback.StackSummary.from_list(wanted)

    with mock.patch.object(TracerBase, "_filter_traceback_frames", with_methods):
        yield


def origin_of(node: torch.fx.Node, method: str = FORWARD) -> Origin:
    """`method` is the path of the one that was traced. Its own operators belong to the module that has it."""
    owner, _, method = method.rpartition(".")
    stack = list((node.meta.get("nn_module_stack") or {}).values()) or [("", "")]
    is_wrapped = str(stack[0][1]).endswith(".FlatModel")  # an exported program's nodes have its own stack
    module = re.sub(r"^model\.?", "", stack[-1][0]) if is_wrapped else stack[-1][0]
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if is_users(frame[0])]
    file, line, code = frames[-1] if frames else ("", "0", "")
    wrapped = (arg for arg in node.args[:2] if isinstance(arg, torch._ops.OpOverload))  # by a higher-order operator
    name = (
        str(next(wrapped, node.target)).removesuffix(".default")
        if node.op == "call_function"
        else "a tensor of the model"
    )
    return Origin(name, module or owner, file, int(line), code, method)
