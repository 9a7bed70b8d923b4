"""`int`, `float` and `len`, for the modules in which Python's own would fix a dynamic size while it is traced."""

import contextlib
import linecache
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

_SYMBOLIC = (torch.SymInt, torch.SymFloat)


class _Conversion(type):
    """A stand-in for `int` or `float` that is still a type, so that `isinstance` takes it."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        value = args[0] if len(args) == 1 else None
        if isinstance(value, torch.Tensor) and value.numel() == 1:
            value = (value.long() if value.dtype == torch.bool else value).item()
        if isinstance(value, _SYMBOLIC):
            convert: Any = torch.sym_int if cls.__base__ is int else torch.sym_float
            return convert(value)
        return cls.__mro__[1](*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, (int, torch.SymInt) if cls.__base__ is int else (float, torch.SymFloat))


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)


_STAND_INS = {"int": _Conversion("int", (int,), {}), "float": _Conversion("float", (float,), {}), "len": _length}


class Conversions:
    """It learns where they are needed from the traces that go wrong."""

    __slots__ = ("_places",)  # so that a model's fingerprint does not look into those modules

    def __init__(self) -> None:
        self._places: dict[tuple[int, str], dict[str, Any]] = {}  # each module's globals

    def __len__(self) -> int:
        return len(self._places)

    def learn_from(self, frame: FrameType, line: int) -> None:
        """A size was needed as a Python number on this line."""
        for name in re.findall(r"(?<![\w.])(int|float|len)\(", linecache.getline(frame.f_code.co_filename, line)):
            if name not in frame.f_globals:
                self._places[id(frame.f_globals), name] = frame.f_globals

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        places = list(self._places.items())
        for (_, name), names in places:
            names[name] = _STAND_INS[name]
        try:
            yield
        finally:
            for (_, name), names in places:
                del names[name]
