"""Finds a function's inputs among the arguments of a Python call, which may be nested as its source took them."""

import json
from collections.abc import Iterator
from typing import Any

from aitbuild.formats.metadata import DescribedFunction
from aitbuild.support.errors import Error
from aitbuild.support.nesting import items_of


def flat_inputs(function: DescribedFunction, subject: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """In the signature's order. A constant may be given too, if it has the value that the library was built with."""
    names = [port.name for port in function.signature.inputs]
    if function.parameters == names and len(args) == len(names) and not kwargs:
        return list(args)
    positional = _names_by_position(function, args, kwargs)
    known = {*names, *function.constants}
    pairs = [*zip(positional, args, strict=False), *kwargs.items()]
    leaves = [leaf for name, value in pairs for leaf in _leaves(name, value, known)]
    for name, value in leaves:
        if name in function.constants and not _equals(value, function.constants[name]):
            raise Error(f"{subject} was built with {name} = {function.constants[name]}, and cannot take {value!r:.80}")
    given = [(name, value) for name, value in leaves if name not in function.constants]
    if len(args) > len(positional) or sorted(name for name, _ in given) != sorted(names):
        is_flat = all(items_of(value) is None for value in args)
        by_count = bool(args) and (is_flat or len(args) > len(positional))
        shown = [f"{len(args)} by position", *kwargs] if by_count else [name for name, _ in given]
        raise Error(f"{subject} takes {', '.join(names) or 'nothing'}; it was given {', '.join(shown) or 'nothing'}")
    return list(map(dict(given).__getitem__, names))


def _names_by_position(function: DescribedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """The function's own parameters, without the constants that the call leaves out.

    If nested inputs are given as a flat list of tensors, that list is in the signature's order.
    """
    inputs = [port.name for port in function.signature.inputs]
    has_nested_inputs = not {*inputs} <= {*function.parameters}
    if has_nested_inputs and all(items_of(value) is None for value in (*args, *kwargs.values())):
        return inputs
    holds_inputs = {*inputs, *(name.partition(".")[0] for name in inputs)}
    names: list[str] = []
    for name in function.parameters:
        if len(names) < len(args) and (name in holds_inputs or _is_plain_data(args[len(names)])):
            names.append(name)
    return names


def _is_plain_data(value: Any) -> bool:
    if (items := items_of(value)) is not None:
        return all(map(_is_plain_data, items.values()))
    return value is None or isinstance(value, int | float | str)


def _leaves(name: str, value: Any, known: set[str]) -> Iterator[tuple[str, Any]]:
    """Each with its path, as far as a known name."""
    if name in known or (items := items_of(value)) is None:
        yield name, value
        return
    is_numbered = isinstance(value, tuple) and any(x.startswith(f"{name}.0") for x in known)  # even a named tuple
    for key, item in enumerate(value) if is_numbered else items.items():
        yield from _leaves(f"{name}.{key}", item, known)


def _equals(value: Any, built_with: str) -> bool:
    try:
        return json.dumps(value) == built_with or bool(json.loads(json.dumps(value)) == json.loads(built_with))
    except (TypeError, ValueError):
        return False
