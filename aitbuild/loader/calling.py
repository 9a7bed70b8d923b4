"""Calling a model as its source was called, wherever it runs."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from typing import Any

from aitbuild.formats.signature import METADATA_FORMAT, Signature
from aitbuild.support.errors import Error

_models: "weakref.WeakSet[BaseModel]" = weakref.WeakSet()


class BaseModel(ABC):
    def __init__(self, metadata: dict[str, Any]) -> None:
        if metadata["format"] > METADATA_FORMAT:
            raise Error(f"{metadata['name']} was built by a later aitbuild; upgrade this one to load it")
        self.metadata = metadata
        self.signature = Signature.from_json(metadata["signature"])
        self._lock = threading.Lock()  # calls take turns
        _models.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _nested(self.signature.structure, self.run_flat(self._in_order(args, kwargs)))

    @abstractmethod
    def run_flat(self, values: list[Any]) -> list[Any]:
        """Inputs and outputs in the signature's order."""

    @abstractmethod
    def reset(self) -> None:
        """Give the state its first value again."""

    def _enter_forked_child(self) -> None:
        """The thread that may hold the lock does not exist here."""
        self._lock = threading.Lock()

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        names = [port.name for port in self.signature.inputs]
        rest = names[len(args) :]
        if len(args) > len(names) or kwargs.keys() != set(rest):
            given = [f"{len(args)} by position", *kwargs] if args else list(kwargs)
            raise Error(f"the model takes {', '.join(names)}; it was given {', '.join(given) or 'nothing'}")
        return [*args, *(kwargs[name] for name in rest)]


def _after_fork() -> None:
    for model in list(_models):
        model._enter_forked_child()


os.register_at_fork(after_in_child=_after_fork)


def _nested(structure: Any, tensors: list[Any]) -> Any:
    if not isinstance(structure, dict):
        return None if structure is None else tensors[structure]
    [(kind, items)] = structure.items()
    if kind == "dict":
        return {key: _nested(item, tensors) for key, item in items}
    return {"tuple": tuple, "list": list}[kind](_nested(item, tensors) for item in items)
