"""Where in the user's model a traced operator came from."""

import re

import torch

from aitbuild.formats.origins import Origin
from aitbuild.frontend.user_errors import is_users

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(.*))?')


def origin_of(node: torch.fx.Node) -> Origin:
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
    return Origin(name, module, file, int(line), code)
