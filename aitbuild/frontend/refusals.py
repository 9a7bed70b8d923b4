"""Where each traced operator came from, and the report of those that cannot be built."""

import re
from collections import defaultdict

import torch

from aitbuild.frontend.user_errors import is_users
from aitbuild.origins import Origin

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(.*))?')


def origin_of(node: torch.fx.Node) -> Origin:
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if is_users(frame[0])]
    file, line, code = frames[-1] if frames else ("", "0", "")
    wrapped = (arg for arg in node.args[:2] if isinstance(arg, torch._ops.OpOverload))  # by a higher-order operator
    name = (
        str(next(wrapped, node.target)).removesuffix(".default")
        if node.op == "call_function"
        else "a tensor of the model"
    )
    return Origin(name, re.sub(r"^model\.?", "", modules[-1]) if modules else "", file, int(line), code)


def reason_against(target: object) -> str:
    """Why an operator has no lowering."""
    if isinstance(target, torch._ops.HigherOrderOperator):
        is_wrapper = target.name().startswith(("auto_functionalized", "with_effects"))
        return (
            "an operator with side effects"
            if is_wrapper
            else "control flow; compute both sides and choose with torch.where"
        )
    if not isinstance(target, torch._ops.OpOverload):
        return "it has no kernel"
    if "quantize" in target.name():
        return "quantised tensors"
    if target.namespace not in ("aten", "prims"):
        return "a custom operator"
    if torch.Tag.nondeterministic_seeded in target.tags:
        return "random numbers; pass them in as an input"
    if torch.Tag.dynamic_output_shape in target.tags:
        return "its result's shape depends on the data"
    return "a Fourier transform" if "fft" in target.name() else "it has no kernel"


def report(refused: dict[str, list[Origin]]) -> str:
    lines = ["the model uses operators that aitbuild does not support:"]
    for what, origins in refused.items():
        lines.append(f"  {what}")
        by_line: dict[tuple[str, int], list[Origin]] = defaultdict(list)
        for origin in origins:
            by_line[origin.file, origin.line].append(origin)
        lines += [f"    {same[0]}" + f" (and {len(same) - 1} more)" * (len(same) > 1) for same in by_line.values()]
    return "\n".join(lines)
