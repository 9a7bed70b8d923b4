"""The base class of the tasks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from aitbuild.formats.answers import Answer
from aitbuild.formats.tables import Tables
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import DimSpec, FunctionSpec, Manifest

Inputs = dict[str, dict[str, Any]]  # as a manifest has them


class Task(nn.Module, ABC):
    """It becomes a submodule of the model, whose own modules so keep their paths. Its buffers are the caches."""

    NAME: ClassVar[str] = "aitbuild_task"
    context: int

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._held = (model,)  # in a tuple, or it would be a submodule of its own submodule

    @property
    def model(self) -> Any:
        return self._held[0]

    @abstractmethod
    def functions(self) -> Mapping[str, Inputs]:
        """By the names of this module's methods."""

    def dims(self) -> Mapping[str, Mapping[str, Any]]:
        return {}

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """For the library's metadata and its tables."""

    @abstractmethod
    def tables(self, tokenizer: Any) -> Tables: ...

    @abstractmethod
    def answers(self, tokenizer: Any, project: Project) -> Iterator[Answer]:
        """transformers' own. It raises an error if this module's functions, in PyTorch, give others."""

    def realistic(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Random test data, changed into a call that could follow the present state."""
        return inputs

    def filled_in(self, manifest: Manifest) -> Manifest:
        specs = {name: {"method": f"{self.NAME}.{name}", "inputs": x} for name, x in self.functions().items()}
        functions = {name: FunctionSpec.model_validate(spec) for name, spec in specs.items()}
        dims = {name: DimSpec.model_validate(dim) for name, dim in self.dims().items()}
        return manifest.model_copy(update={"functions": functions, "dims": dims})


def integers(*shape: int | str, below: int) -> dict[str, Any]:
    return {"dtype": "int64", "shape": list(shape), "values": [0, below - 1]}


def floats(*shape: int | str) -> dict[str, Any]:
    return {"dtype": "float32", "shape": list(shape)}


def chosen_context(project: Project, limit: int | None, default: int) -> int:
    """`limit` is the most positions that the model has."""
    assert project.manifest.task is not None
    context = project.manifest.task.context or min(default, limit or default)
    if limit and context > limit:
        raise project.error(("task", "context"), f"the model has only {limit} positions")
    return context


def require_close(
    ours: torch.Tensor, theirs: torch.Tensor, what: str, is_half: bool, project: Project, advice: str = ""
) -> None:
    error = float((ours.double() - theirs.double()).norm() / theirs.double().norm().clamp(min=1e-30))
    if not error <= (5e-2 if is_half else 2e-4):
        cause = f"{what} differ from transformers' own by {error:.1e}, even in PyTorch"
        raise project.error(("task",), f"this model cannot be built for the task: {cause}{advice}")
