"""Loading `model.weights` strictly: a weight that a checkpoint lacks would silently stay random."""

from collections.abc import Collection, Iterator, Mapping

import torch

from aitbuild.frontend.model.checkpoint_files import read_checkpoint
from aitbuild.frontend.model.mapped_pages import ReleasingCopiedPages
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

_KEY = ("model", "weights")
_SHOWN = 8
_CODES = (torch.int8, torch.uint8)


def load_checkpoint(model: torch.nn.Module, project: Project, name: str) -> None:
    try:
        saved = read_checkpoint(project.path(name))
    except Error as error:
        raise project.error(_KEY, str(error)) from None
    state = _without_wrappers(saved, model.state_dict().keys())
    if problems := list(_mismatches(model.state_dict(keep_vars=True), state)):
        lines = [f"{name} does not fit the model:", *problems[:_SHOWN]]
        if len(problems) > _SHOWN:
            lines.append(f"and {len(problems) - _SHOWN} more")
            lines.append(f"the file has: {', '.join(map(str, list(state)[:3]))}, ...")
        raise project.error(_KEY, "\n  ".join(lines))
    with ReleasingCopiedPages(state):
        model.load_state_dict(state, strict=False)


def _without_wrappers(state: dict[str, torch.Tensor], expected: Collection[str]) -> dict[str, torch.Tensor]:
    """DataParallel and torch.compile put their own name before every key."""
    for prefix in ("module.", "_orig_mod.", "module."):
        if all(str(name).startswith(prefix) and name not in expected for name in state):
            state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    return state


def _mismatches(expected: Mapping[str, object], found: Mapping[str, object]) -> Iterator[str]:
    supplied = {id(expected[name]) for name in found if name in expected}  # a tied weight needs only one of its names
    yield from (f"{name} is missing" for name, tensor in expected.items() if id(tensor) not in supplied)
    for name, tensor in found.items():
        wanted = expected.get(name)
        if name not in expected:
            yield f"{name} is not in the model"
        elif isinstance(wanted, torch.Tensor) and isinstance(tensor, torch.Tensor):
            if tensor.shape != wanted.shape:
                yield f"{name} has shape {list(tensor.shape)}, and the model's has {list(wanted.shape)}"
            elif isinstance(wanted, torch.nn.Parameter) and wanted.is_floating_point() and tensor.dtype in _CODES:
                yield f"{name} is quantised, as {tensor.dtype}, and the model's is {wanted.dtype}"
