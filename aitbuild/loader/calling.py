"""Calling a model as its source was called, wherever it runs."""

import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

from aitbuild.formats.metadata import functions_of, has_functions
from aitbuild.formats.signature import GENERATOR, METADATA_FORMAT
from aitbuild.loader.arguments import flat_inputs
from aitbuild.loader.task_arguments import as_count
from aitbuild.loader.tasks import TaskMethods
from aitbuild.support.errors import Error

_models: "weakref.WeakSet[BaseModel]" = weakref.WeakSet()


class BaseModel(TaskMethods):
    """One session. Calling it calls the first function, and `signature` is that one's."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        if metadata["format"] > METADATA_FORMAT:
            raise Error(f"{metadata['name']} was built by a later aitbuild; upgrade this one to load it")
        super().__init__()
        self.metadata = metadata
        self.described = functions_of(metadata)
        self.signature = self.described[0].signature
        self._lock = threading.Lock()  # calls take turns
        _models.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return Function(self, 0)(*args, **kwargs)

    @property
    def functions(self) -> Mapping[str, "Function"]:
        return MappingProxyType(_ByName({x.name: Function(self, number) for number, x in enumerate(self.described)}))

    @abstractmethod
    def run_flat(self, values: list[Any], function: int = 0) -> list[Any]:
        """Inputs and outputs in the signature's order."""

    @abstractmethod
    def reset(self) -> None:
        """Give the state its first value again."""

    def seed(self, seed: int) -> None:
        """The model's random numbers begin again, from this seed, now and at every reset."""
        seed = as_count(seed, "seed", 0, 2**64)
        if GENERATOR in self.metadata["state"]:
            self._seed(seed)

    @abstractmethod
    def _seed(self, seed: int) -> None: ...

    @abstractmethod
    def new_session(self) -> Self:
        """Another model with the same weights, and a state of its own that has its first value."""

    @abstractmethod
    def save_state(self) -> bytes: ...

    @abstractmethod
    def restore_state(self, saved: bytes) -> None: ...

    def copy_state(self, source: "BaseModel") -> None:
        """Give this session the state that another has now."""
        if not isinstance(source, BaseModel):
            raise Error(f"copy_state takes another model, not a {type(source).__name__}")
        self.restore_state(source.save_state())

    def _require_saving(self) -> None:
        if not has_functions(self.metadata):
            raise Error(f"{self.metadata['name']} was built before a state could be copied or saved; build it again")

    def _enter_forked_child(self) -> None:
        """The thread that may hold the lock does not exist here."""
        self._lock, self._task_lock = threading.Lock(), threading.RLock()


class Function:
    """One of a model's functions, on that model's session."""

    def __init__(self, model: BaseModel, number: int) -> None:
        self._model, self._number = model, number
        self.name, self.signature = model.described[number].name, model.described[number].signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        subject = self.name if len(self._model.described) > 1 else "the model"
        inputs = flat_inputs(self._model.described[self._number], subject, args, kwargs)
        return _nested(self.signature.structure, self._model.run_flat(inputs, self._number))


class _NoSuchFunctionError(Error, KeyError):
    __str__ = Error.__str__  # a KeyError would quote its message


class _ByName(dict[str, Function]):
    def __missing__(self, name: str) -> Function:
        raise _NoSuchFunctionError(f"there is no function {name!r}; the model has: {', '.join(self)}")


def as_bytes(saved: Any) -> bytes:
    try:
        return saved if isinstance(saved, bytes) else memoryview(saved).tobytes()
    except TypeError:
        raise Error(f"a saved state is bytes, as save_state gives them, and not a {type(saved).__name__}") from None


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
