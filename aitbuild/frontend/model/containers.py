"""Puts the parts of an argument together, in the containers that its parameter's annotation names."""

import builtins
import dataclasses
import sys
import types
import typing
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

Names = Mapping[str, Any]  # the globals of the code that an annotation belongs to


class Branch(dict[str, Any]):
    """The items of an argument that is given by paths into it."""

    @property
    def is_numbered(self) -> bool:
        return all(map(is_number, self))


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()


def assembled(item: Any, annotation: Any, names: Names) -> Any:
    """With no annotation that says otherwise, numbered items make a list and named ones a dict."""
    if not isinstance(item, Branch):
        return item
    for choice in _choices(annotation, names):
        kind, inner = typing.get_origin(choice) or choice, typing.get_args(choice) or (Any,)
        if not isinstance(kind, type):
            continue
        if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            return _record(item, kind)
        if item.is_numbered and issubclass(kind, Sequence):
            items = _in_order(item, inner[:1] if Ellipsis in inner else inner, names)
            return tuple(items) if issubclass(kind, tuple) else items
        if not item.is_numbered and issubclass(kind, Mapping):
            return {key: assembled(part, inner[-1], names) for key, part in item.items()}
    return assembled(item, list if item.is_numbered else dict, names)


def _in_order(item: Branch, annotations: Sequence[Any], names: Names) -> list[Any]:
    """The last annotation is also that of any further items."""
    return [assembled(item[str(n)], annotations[min(n, len(annotations) - 1)], names) for n in range(len(item))]


def _record(item: Branch, kind: type) -> Any:
    fields = {name: x for base in reversed(kind.__mro__) for name, x in getattr(base, "__annotations__", {}).items()}
    names = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    if item.is_numbered:
        return kind(*_in_order(item, [*fields.values(), Any], names))
    return kind(**{key: assembled(part, fields.get(key), names) for key, part in item.items()})


def _choices(annotation: Any, names: Names) -> list[Any]:
    """The members of a union. In a quoted annotation, a name that only type checkers import stands for any type."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        scope = ChainMap(dict(names), vars(builtins), vars(typing), defaultdict(lambda: Any))
        try:
            return _choices(eval(annotation, {}, scope), names)
        except Exception:
            return []
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [choice for member in typing.get_args(annotation) for choice in _choices(member, names)]
    return [annotation]
