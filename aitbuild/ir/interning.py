"""Immutable values that exist once each, so that comparing and hashing deep expressions is instant."""

from dataclasses import dataclass
from typing import Any, dataclass_transform

_instances: dict[tuple[Any, ...], Any] = {}


class _Interning(type):
    def __call__(cls, *fields: Any) -> Any:
        # As dictionary keys, 0.0 equals -0.0 and NaN differs from itself.
        key = (cls, *(repr(field) if isinstance(field, float) else field for field in fields))
        found = _instances.get(key)
        return found if found is not None else _instances.setdefault(key, super().__call__(*fields))


@dataclass_transform(frozen_default=True, eq_default=False)
class Interned(metaclass=_Interning):
    """Subclasses are frozen dataclasses, built from positional arguments. Equal means identical."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __repr__(self) -> str:
        return str(self) if type(self).__str__ is not object.__str__ else type(self).__name__
