"""Calls of the model in PyTorch with their results, and the file that holds them. Verifying then needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from aitbuild.frontend.reference.eager import Results

Inputs = list[torch.Tensor]


@dataclass(frozen=True)
class Call:
    function: int
    inputs: Inputs
    results: Results
    continues: bool = False  # from the state that the call before it left
    is_large: bool = False


def as_tensors(calls: Sequence[Call]) -> dict[str, torch.Tensor]:
    """Named CASE/ROLE/NUMBER, where the role is input, output or changed.

    CASE/function has the function's number, unless it is the first and has outputs.
    CASE/continues and CASE/large are marks.
    """
    recorded: dict[str, torch.Tensor] = {}
    for number, call in enumerate(calls):
        results = call.results
        roles = {
            "input": enumerate(call.inputs),
            "output": enumerate(results.outputs),
            "changed": results.changed.items(),
        }
        recorded |= {f"{number}/{role}/{position}": x for role, tensors in roles.items() for position, x in tensors}
        marks = {"continues": call.continues, "large": call.is_large}
        recorded |= {f"{number}/{mark}": torch.empty(0) for mark, is_set in marks.items() if is_set}
        if call.function or not results.outputs:
            recorded[f"{number}/function"] = torch.tensor(call.function)
    return recorded
