"""The report of the operators that cannot be built."""

from collections import defaultdict

import torch

from aitbuild.formats.origins import Origin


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
        for first, *others in by_line.values():
            lines.append(f"    {first} (and {len(others)} more)" if others else f"    {first}")
    return "\n".join(lines)
