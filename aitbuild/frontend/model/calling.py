"""Calling one of a model's functions, and taking its nested result apart."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from aitbuild.formats.signature import FORWARD
from aitbuild.frontend.model.arguments import Arguments
from aitbuild.frontend.model.buffers import slots_of, write_back
from aitbuild.frontend.model.drawing import drawing
from aitbuild.frontend.model.loading import LoadedModel
from aitbuild.frontend.trace.conversions import Conversions
from aitbuild.frontend.trace.forking import every_way
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.functions import DeclaredFunction, declared_functions
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error
from aitbuild.support.nesting import items_of


@dataclasses.dataclass(frozen=True)
class Observed:
    """What a trace does not record."""

    structure: Any  # how the results nest, as `Signature.structure` has it
    output_names: tuple[str, ...]
    resized_buffers: list[str]


class FlatModel(torch.nn.Module):
    """One of the model's functions, from a list of tensors to a tuple of them."""

    def __init__(self, loaded: LoadedModel, project: Project, declared: DeclaredFunction) -> None:
        super().__init__()
        self.model = loaded.module
        self.declared = declared
        self._project = project
        self.linked_operators = project.manifest.operators
        self.arguments = Arguments(_function_of(self._callee(), project, declared), project, declared)
        self._adapt = loaded.task.realistic if loaded.task else dict
        self.on_traced: Callable[[Observed], None] | None = None
        self.branches_on_data, self.conversions = False, Conversions()  # which tracing finds out

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.on_traced and self.branches_on_data:
            return every_way(lambda: self._call(inputs), [*inputs, *self.buffers()])
        return self._call(inputs)

    def _call(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.arguments.for_call(inputs)
        slots = slots_of(self) if self.on_traced else []
        with drawing(self.model):
            result = self._callee()(*args, **kwargs)
        tensors: dict[str, torch.Tensor] = {}
        structure = _flatten(result, (), tensors, self._kept(result))
        results, resized = write_back(slots, list(tensors.values()))
        if self.on_traced:
            self.on_traced(Observed(structure, tuple(tensors), resized))
        return tuple(results)

    def realistic(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Test data as a task would have it after the calls so far."""
        return list(self._adapt(dict(zip(self.declared.inputs, inputs, strict=True))).values())

    def _callee(self) -> Any:
        """A module is called as a whole, and not by its `forward`, so that its hooks run."""
        found: Any = self.model
        for name in self.declared.method.split("."):
            if name == FORWARD and isinstance(found, torch.nn.Module):
                continue
            if not hasattr(found, name):
                raise _no_such_method(found, name, self._project, self.declared)
            found = getattr(found, name)
        return found

    def _kept(self, result: Any) -> Sequence[str] | None:
        known = list(items_of(result) or ["output"])
        for number, name in enumerate(self.declared.outputs or ()):
            if name not in known:
                message = f"the model returns no '{name}'{suggestion(name, known)}"
                raise self._project.error((*self.declared.key, "outputs", number), message)
        return self.declared.outputs


def flat_models(loaded: LoadedModel, project: Project) -> list[FlatModel]:
    return [FlatModel(loaded, project, declared) for declared in declared_functions(loaded.manifest)]


def _function_of(callee: Any, project: Project, declared: DeclaredFunction) -> Any:
    function = callee.forward if isinstance(callee, torch.nn.Module) else callee
    is_missing = getattr(function, "__func__", None) is torch.nn.Module.forward
    with contextlib.suppress(TypeError, ValueError):
        if not is_missing or not declared.key:
            inspect.signature(function)
            return function
    message = f"'{declared.method}' is a {type(callee).__name__}, which is no method and has no forward"
    if declared.method == FORWARD:
        message = f"{type(callee).__name__} has no forward"
    raise project.error((*declared.key, "method"), message)


def _no_such_method(owner: Any, name: str, project: Project, declared: DeclaredFunction) -> Error:
    own = (x for x in dir(type(owner)) if not x.startswith("_") and not hasattr(torch.nn.Module, x))
    known = [FORWARD, *getattr(owner, "_modules", ()), *(x for x in own if callable(getattr(type(owner), x)))]
    message = f"{type(owner).__name__} has no method or submodule '{name}'{suggestion(name, known)}"
    return project.error((*declared.key, "method"), message)


def _flatten(
    value: Any, path: tuple[str, ...], tensors: dict[str, torch.Tensor], kept: Sequence[str] | None = None
) -> Any:
    name = ".".join(path) or "output"
    if value is None:
        return None
    if isinstance(value, torch.Tensor):
        while name in tensors:
            name += "_"
        tensors[name] = value
        return len(tensors) - 1
    items = items_of(value)
    if items is None:
        raise Error(
            f"the model's result '{name}' is a {type(value).__name__}, not a tensor; leave it out with `outputs`"
        )
    nested = {key: _flatten(item, (*path, key), tensors) for key, item in items.items() if kept is None or key in kept}
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return {"list" if isinstance(value, list) else "tuple": list(nested.values())}
    keys = {str(key): key for key in value if isinstance(key, int)} if isinstance(value, Mapping) else {}
    return {"dict": [[keys.get(key, key), item] for key, item in nested.items()]}
