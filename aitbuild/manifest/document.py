"""YAML that remembers where each value stood, validated by pydantic with errors that name the place."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from aitbuild.errors import UsageError

Key = tuple[str | int, ...]
Problem = tuple[Key, str]
SchemaType = TypeVar("SchemaType", bound=BaseModel)

_MAX_BYTES = 1 << 20
_MAX_DEPTH = 32
_MAX_VALUES = 100_000


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [info.alias or name for name, info in cls.model_fields.items()]
        unknown = [key for key in data if key not in known] if isinstance(data, dict) else []
        if unknown:
            problems = {key: f"unknown key{suggestion(key, known)}" for key in unknown}
            raise PydanticCustomError("keys", "unknown keys", {"problems": problems})
        return data


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"; did you mean '{close[0]}'?" if close else f"; expected one of: {', '.join(choices)}" if choices else ""


class _Loader(yaml.SafeLoader):
    """Reads numbers such as 1e-4 as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


@dataclass
class Document:
    name: str
    data: Any = None
    places: dict[Key, str] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{path}: cannot read the file: {error.strerror}") from None
        if len(content) > _MAX_BYTES:
            raise UsageError(f"{path}:1:1: the file is larger than 1 MB")
        document = Document(str(path))
        document.data = document._parse(content, ())
        return document

    def override(self, assignment: str) -> None:
        """Apply a KEY=VALUE from the command line."""
        dotted, equals, text = assignment.partition("=")
        if not equals or not dotted:
            raise UsageError(f"--set {assignment}: expected KEY=VALUE, such as options.precision=float16")
        key = tuple(dotted.split("."))
        holder = self.data
        for depth, part in enumerate(key, 1):
            if not isinstance(holder, dict):
                raise UsageError(f"--set {assignment}: {'.'.join(key[: depth - 1]) or self.name} is not a mapping")
            if part not in holder:
                self.places[key[:depth]] = f"--set {dotted}"
            if depth < len(key):
                holder = holder.setdefault(part, {})
        holder[key[-1]] = Document(f"--set {dotted}")._parse(text.encode(), key)
        self.places = {other: place for other, place in self.places.items() if other[: len(key)] != key}
        self.places[key] = f"--set {dotted}"

    def validate(self, schema: type[SchemaType]) -> SchemaType:
        try:
            return schema.model_validate(self.data)
        except ValidationError as error:
            raise self.error(problem for detail in error.errors() for problem in _problems(detail)) from None

    def place(self, key: Key) -> str:
        known = (self.places[key[:length]] for length in range(len(key), 0, -1) if key[:length] in self.places)
        return next(known, f"{self.name}:1:1")

    def error(self, problems: Iterable[Problem]) -> UsageError:
        lines = (f"{self.place(key)}: {'.'.join(map(str, key)) + ': ' if key else ''}{text}" for key, text in problems)
        return UsageError("\n".join(dict.fromkeys(lines)))

    def _at(self, mark: Any) -> str:
        return f"{self.name}:{mark.line + 1}:{mark.column + 1}" if mark else f"{self.name}:1:1"

    def _parse(self, content: bytes, key: Key) -> Any:
        try:
            loader = _Loader(content)
            root = loader.get_single_node()
            return None if root is None else self._convert(loader, root, key)
        except yaml.MarkedYAMLError as error:
            hint = "; indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
            raise UsageError(f"{self._at(error.problem_mark)}: {error.problem}{hint}") from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise UsageError(f"{self.name}:{line}:1: {error.reason}; save the file as UTF-8") from None
        except RecursionError:
            raise UsageError(f"{self.name}:1:1: values are nested more than {_MAX_DEPTH} deep") from None

    def _convert(self, loader: _Loader, node: yaml.Node, key: Key) -> Any:
        self.places.setdefault(key, self._at(node.start_mark))
        if len(key) > _MAX_DEPTH or len(self.places) > _MAX_VALUES:
            limit = f"{_MAX_DEPTH} levels of nesting or {_MAX_VALUES} values"
            raise UsageError(f"{self._at(node.start_mark)}: more than {limit}, with aliases expanded")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(loader, item, (*key, number)) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return {
                name: self._convert(loader, value, (*key, name)) for name, value in self._entries(node, key).items()
            }
        if node.tag.endswith(":timestamp"):
            return node.value
        try:
            return loader.construct_object(node)
        except (ValueError, KeyError):
            raise UsageError(f"{self._at(node.start_mark)}: cannot read '{node.value}' as {node.tag}") from None

    def _entries(self, node: yaml.Node, key: Key) -> dict[str, yaml.Node]:
        """Keys stay text, so that an input may be called `on` or `no`."""
        if not isinstance(node, yaml.MappingNode):
            raise UsageError(f"{self._at(node.start_mark)}: only a mapping can be merged with <<")
        merged: dict[str, yaml.Node] = {}
        own: dict[str, yaml.Node] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise UsageError(f"{self._at(name.start_mark)}: a key must be plain text")
            if name.tag.endswith(":merge"):
                for other in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    merged |= self._entries(other, key)
            elif name.value in own:
                raise UsageError(f"{self._at(name.start_mark)}: the key '{name.value}' is repeated")
            else:
                own[name.value] = value
                self.places[(*key, name.value)] = self._at(name.start_mark)
        return merged | own


def _problems(detail: Mapping[str, Any]) -> Iterator[Problem]:
    key = tuple(part for part in detail["loc"] if part != "[key]")
    if detail["type"] == "keys":
        yield from (((*key, name), text) for name, text in detail["ctx"]["problems"].items())
    elif detail["type"] == "missing":
        yield key, "this is required"
    elif detail["type"] in ("model_type", "dict_type"):
        yield key, "expected a mapping of keys to values"
    elif detail["type"] == "value_error":
        yield key, str(detail["ctx"]["error"])
    else:
        yield key, f"{detail['msg'].replace('Input should be', 'expected')}, not {detail['input']!r}"
