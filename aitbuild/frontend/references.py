"""Eager PyTorch's results, recorded as data so that verifying needs no torch."""

import torch

from aitbuild.frontend import samples
from aitbuild.frontend.calling import FlatModel
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest


def record(
    model: FlatModel, project: Project, manifest: Manifest, all_sizes: list[samples.Sizes]
) -> dict[str, torch.Tensor]:
    """Tensors named CASE/input/NUMBER and CASE/output/NUMBER. The user's samples come first. This widens the model."""
    cases = [samples.users_inputs(project, manifest, number) for number in range(len(manifest.verify.inputs))]
    cases += [samples.random_inputs(manifest, sizes) for sizes in all_sizes]
    narrow = {id(t): t for t in (*model.parameters(), *model.buffers()) if _widened(t) is not t}
    originals = [(tensor, tensor.data) for tensor in narrow.values()]
    for tensor, data in originals:
        tensor.data = _widened(data)

    recorded: dict[str, torch.Tensor] = {}
    widen = True
    for number, inputs in enumerate(cases):
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in zip(manifest.inputs, inputs, strict=True))
        with running_user_code(f"running the model in PyTorch on {shapes}"), torch.no_grad():
            try:
                outputs = model(*((_widened(tensor) if widen else tensor).clone() for tensor in inputs))
            except RuntimeError:
                if not widen or (not originals and all(_widened(tensor) is tensor for tensor in inputs)):
                    raise
                # The model casts to a half type itself, and then needs weights of that type.
                widen = False
                for tensor, data in originals:
                    tensor.data = data
                outputs = model(*(tensor.clone() for tensor in inputs))
        recorded |= {f"{number}/input/{position}": tensor for position, tensor in enumerate(inputs)}
        recorded |= {f"{number}/output/{position}": _widened(tensor) for position, tensor in enumerate(outputs)}
    return recorded


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
