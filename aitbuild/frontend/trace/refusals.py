"""The report of the operators that cannot be built."""

from collections import defaultdict

import torch

from aitbuild.formats.origins import Origin


def reason_against(target: object) -> str:
    """Why an operator has no lowering."""
    if isinstance(target, torch._ops.HigherOrderOperator):
        is_wrapper = target.name().startswith(("auto_functionalized", "with_effects"))
        return (
            "an operator with side effects" if is_wrapper else "control flow other than cond, while_loop, scan and map"
        )
    if not isinstance(target, torch._ops.OpOverload):
        return "it has no kernel"
    if "quantize" in target.name():
        return "quantised tensors"
    if target.namespace not in ("aten", "prims"):
        return "a custom operator with no body in Python; give its source under `operators`"
    if torch.Tag.nondeterministic_seeded in target.tags:
        return (
            "random numbers of this kind, from a generator of the model's own, or in a branch or a loop; pass them in"
        )
    if torch.Tag.dynamic_output_shape in target.tags:
        return "its result's shape depends on the data, and has no bound"
    return "it has no kernel"


def report(refused: dict[str, list[Origin]]) -> str:
    lines = ["the model uses operators that aitbuild does not support:"]
    for what, origins in refused.items():
        lines.append(f"  {what}")
        by_line: dict[tuple[str, int], list[Origin]] = defaultdict(list)
        for origin in origins:
            by_line[origin.file, origin.line].append(origin)
        for first, *others in by_line.values():
            lines.append(f"    {first} (and {len(others)} more)" if others else f"    {first}")
    return "\n".join(lines)
