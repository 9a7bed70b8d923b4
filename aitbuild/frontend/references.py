"""Eager PyTorch's results, recorded as data so that verifying needs no torch."""

import contextlib

import torch

from aitbuild.errors import Error
from aitbuild.frontend import samples
from aitbuild.frontend.eager import Eager, Results
from aitbuild.frontend.faithfulness import difference
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest

_NOISE = 1e-5


def record(
    eager: Eager, project: Project, manifest: Manifest, all_sizes: list[samples.Sizes]
) -> dict[str, torch.Tensor]:
    """Tensors named CASE/ROLE/NUMBER, where the role is input, output or changed. The user's samples come first.

    A case that has CASE/continues starts from the state that the one before it left.
    """
    cases = [samples.users_inputs(project, manifest, number) for number in range(len(manifest.verify.inputs))]
    cases += [samples.random_inputs(manifest, sizes) for sizes in all_sizes]
    calls: list[tuple[list[torch.Tensor], Results, bool]] = []
    for inputs in cases:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in zip(manifest.inputs, inputs, strict=True))
        with running_user_code(f"running the model in PyTorch on {shapes}"):
            calls.append((inputs, first := eager.first_call(inputs), False))
            if eager.has_changed:
                with contextlib.suppress(RuntimeError, IndexError):  # a cache may be full after one call
                    calls.append((inputs, eager.next_call(inputs), True))
            elif len(calls) == 1 and difference(eager.next_call(inputs).outputs, first.outputs) > _NOISE:
                raise Error(
                    "the model gives another result when it is called again, though none of its buffers changes; "
                    "keep what it remembers in a registered buffer, and pass random numbers in as an input"
                )

    recorded: dict[str, torch.Tensor] = {}
    for number, (inputs, results, continues) in enumerate(calls):
        roles = {"input": enumerate(inputs), "output": enumerate(results.outputs), "changed": results.changed.items()}
        recorded |= {f"{number}/{role}/{position}": x for role, tensors in roles.items() for position, x in tensors}
        if continues:
            recorded[f"{number}/continues"] = torch.empty(0)
    return recorded
