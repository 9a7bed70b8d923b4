"""Calling a model with the manifest's inputs, and taking its nested result apart."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from aitbuild.frontend.model.buffers import slots_of, write_back
from aitbuild.frontend.model.loading import LoadedModel
from aitbuild.manifest.document import closest, suggestion
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error


@dataclasses.dataclass(frozen=True)
class Observed:
    """What a trace does not record."""

    structure: Any  # how the results nest, as `Signature.structure` has it
    output_names: tuple[str, ...]
    resized_buffers: list[str]


class FlatModel(torch.nn.Module):
    """The model as a function from a list of tensors to a tuple of them."""

    def __init__(self, loaded: LoadedModel, project: Project) -> None:
        super().__init__()
        self.model = loaded.module
        self._project = project
        self._input_names = list(loaded.manifest.inputs)
        self._by_keyword = _takes_keywords(loaded.module, self._input_names)
        self.on_traced: Callable[[Observed], None] | None = None

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self._input_names, inputs, strict=True))
        slots = slots_of(self) if self.on_traced else []
        result = self.model(**named) if self._by_keyword else self.model(*inputs)
        tensors: dict[str, torch.Tensor] = {}
        structure = _flatten(result, (), tensors, self._kept(result))
        if not tensors:
            raise Error("the model returns no tensor")
        results, resized = write_back(slots, list(tensors.values()))
        if self.on_traced:
            self.on_traced(Observed(structure, tuple(tensors), resized))
        return tuple(results)

    def _kept(self, result: Any) -> list[str] | None:
        wanted = self._project.manifest.outputs
        known = list(items_of(result) or ["output"])
        for number, name in enumerate(wanted or ()):
            if name not in known:
                raise self._project.error(
                    ("outputs", number), f"the model returns no '{name}'{suggestion(name, known)}"
                )
        return wanted


def _takes_keywords(model: torch.nn.Module, names: list[str]) -> bool:
    parameters = inspect.signature(model.forward).parameters.values()
    kinds = inspect.Parameter
    named = {p.name for p in parameters if p.kind in (kinds.POSITIONAL_OR_KEYWORD, kinds.KEYWORD_ONLY)}
    positional = [p.name for p in parameters if p.kind in (kinds.POSITIONAL_ONLY, kinds.POSITIONAL_OR_KEYWORD)]
    if named.issuperset(names) or [p.kind for p in parameters] == [kinds.VAR_KEYWORD]:
        return True
    for position, name in enumerate(names):
        meant = closest(name, named - {*names}) if name not in named and not named.isdisjoint(names) else None
        if meant and positional[position : position + 1] != [meant]:
            raise Error(f"forward() has no parameter '{name}'; did you mean '{meant}'?")
        if name in named and positional[position : position + 1] != [name]:
            stranger = next(other for other in names if other not in named)
            hint = suggestion(stranger, sorted(named))
            raise Error(f"forward() has no parameter '{stranger}', and by position '{name}' would be misplaced{hint}")
    return False


def items_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    return None


def _flatten(value: Any, path: tuple[str, ...], tensors: dict[str, torch.Tensor], kept: list[str] | None = None) -> Any:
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
