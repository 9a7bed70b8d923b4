"""How a function's inputs and constants become the arguments of a call."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aitbuild.frontend.model.containers import Branch, assembled, is_number
from aitbuild.manifest.document import closest, suggestion
from aitbuild.manifest.functions import DeclaredFunction
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

_Parameter = inspect.Parameter


class Arguments:
    def __init__(self, function: Callable[..., Any], project: Project, declared: DeclaredFunction) -> None:
        self._parameters, self._project, self._declared = inspect.signature(function).parameters, project, declared
        self._function = function
        self._positional = self._names_of(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        self._named = self._names_of(_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
        self._are_paths = self._reads_keys_as_paths()
        self._paths = {key: key.split(".") if self._are_paths else [key] for key in declared.inputs}
        self._of_inputs = list(dict.fromkeys(path[0] for path in self._paths.values()))
        self._paths |= {key: key.split(".") for key in declared.constants}
        self._require_whole_paths()
        self._require_known_constants()
        self._by_keyword = self._takes_keywords()

    def in_calling_order(self) -> tuple[str, ...]:
        """The arguments that a Python call of the library may give by position."""
        if not self._declared.key and list(self._paths) == self._of_inputs:
            return tuple(self._of_inputs)  # a plain forward keeps the manifest's order, as in release 0.1.0
        given = list(dict.fromkeys(path[0] for path in self._paths.values()))
        if self._by_keyword:
            return tuple(name for name in dict.fromkeys([*self._parameters, *given]) if name in given)
        return tuple(dict.fromkeys([*self._by_position(), *given]))

    def _by_position(self) -> list[str]:
        """The inputs in the manifest's order, and the constants that lie between them."""
        names, constants = [*self._of_inputs], {path[0] for path in self._paths.values()} - {*self._of_inputs}
        for position, name in enumerate(self._positional):
            if name in constants and (position < len(names) or name not in self._named):
                names.insert(position, name)
        return names

    def for_call(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        values = dict(zip(self._declared.inputs, inputs, strict=True)) | copy.deepcopy(dict(self._declared.constants))
        tree = Branch()
        for key, (*branches, leaf) in self._paths.items():
            holder = tree
            for name in branches:
                holder = holder.setdefault(name, Branch())
            holder[leaf] = values[key]
        named = {name: self._argument(name, item) for name, item in tree.items()}
        args = [] if self._by_keyword else [named.pop(name) for name in self._by_position()]
        return args, named

    def _argument(self, name: str, item: Any) -> Any:
        parameter = self._parameters.get(name, _Parameter("unknown", _Parameter.KEYWORD_ONLY))
        annotation = type(parameter.default) if parameter.annotation is _Parameter.empty else parameter.annotation
        return assembled(item, annotation, getattr(inspect.unwrap(self._function), "__globals__", {}))

    def _names_of(self, *kinds: Any) -> list[str]:
        return [parameter.name for parameter in self._parameters.values() if parameter.kind in kinds]

    def _reads_keys_as_paths(self) -> bool:
        """Inputs that go by position may have any names, such as `input.1`. Those are paths only if they must be."""
        inputs = list(self._declared.inputs)
        fits = len(inputs) <= len(self._positional) or bool(self._names_of(_Parameter.VAR_POSITIONAL))
        if self._declared.key or not fits:
            return True
        roots = [self._parameters.get(key.partition(".")[0]) for key in inputs if "." in key]
        are_containers = all(root and getattr(root.annotation, "__name__", "") != "Tensor" for root in roots)
        return are_containers and _first_flaw({key: key.split(".") for key in inputs}) is None

    def _require_whole_paths(self) -> None:
        if flaw := _first_flaw(self._paths):
            key, message = flaw
            section = "inputs" if key in self._declared.inputs else "constants"
            raise self._project.error((*self._declared.key, section, key), message)

    def _require_known_constants(self) -> None:
        known = [*self._positional, *self._named, *self._of_inputs]
        for key in self._declared.constants:
            if (name := self._paths[key][0]) not in known and not self._names_of(_Parameter.VAR_KEYWORD):
                message = f"{self._declared.method}() has no parameter '{name}'{suggestion(name, self._named)}"
                raise self._project.error((*self._declared.key, "constants", key), message)

    def _takes_keywords(self) -> bool:
        names, named, call = self._of_inputs, set(self._named), f"{self._declared.method}()"
        if named.issuperset(names) or [x.kind for x in self._parameters.values()] == [_Parameter.VAR_KEYWORD]:
            return True
        constants = {path[0] for path in self._paths.values()} - {*names}
        positional = [name for name in self._positional if name not in constants]
        has_room = len(names) <= len(positional) or bool(self._names_of(_Parameter.VAR_POSITIONAL))
        if not has_room and self._names_of(_Parameter.VAR_KEYWORD):
            return True
        for position, name in enumerate(names):
            meant = closest(name, named - {*names}) if name not in named and not named.isdisjoint(names) else None
            if meant and positional[position : position + 1] != [meant]:
                raise self._error_at(name, f"{call} has no parameter '{name}'; did you mean '{meant}'?")
            if name in named and positional[position : position + 1] != [name]:
                stranger = next(other for other in names if other not in named)
                hint = suggestion(stranger, sorted(named))
                message = f"{call} has no parameter '{stranger}', and by position '{name}' would be misplaced{hint}"
                raise self._error_at(stranger, message)
        return False

    def _error_at(self, argument: str, message: str) -> Error:
        key = next(key for key, path in self._paths.items() if path[0] == argument)
        return self._project.error((*self._declared.key, "inputs", key), message)


def _first_flaw(paths: Mapping[str, list[str]]) -> tuple[str, str] | None:
    """A key whose path cannot be followed, and why."""
    items: dict[tuple[str, ...], set[str]] = {}
    for path in paths.values():
        for depth in range(1, len(path)):
            items.setdefault(tuple(path[:depth]), set()).add(path[depth])
    for key, path in paths.items():
        if len(path) > 1 and not all(path):
            return key, "a part of this path is empty"
        if tuple(path) in items:
            return key, f"'{key}' is given both whole and in parts"
        for depth in range(1, len(path)):
            names, holder = items[tuple(path[:depth])], ".".join(path[:depth])
            if all(map(is_number, names)) and (missing := {*map(str, range(len(names)))} - names):
                return key, f"'{holder}' has no item {min(missing, key=int)}; number a list's items from 0, with no gap"
    return None
