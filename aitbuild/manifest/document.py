"""A YAML file validated by pydantic, with all its errors at once, each naming its place."""

import difflib
import itertools
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from aitbuild.manifest.reading import Key, Reader, decode
from aitbuild.support.errors import UsageError

Problem = tuple[Key, str]
SchemaType = TypeVar("SchemaType", bound=BaseModel)

_MAX_BYTES = 1 << 20
_MOST_VALUES = 10_000
_MOST_PROBLEMS = 100


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def closest(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in itertools.islice(known, 1000)}
    return next(map(by_lower_case.get, difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1)), None)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    return f"; did you mean '{close}'?" if (close := closest(word, known)) else ""


def suggestion(word: str, known: Iterable[str]) -> str:
    if hint := did_you_mean(word, choices := list(known)):
        return hint
    shown = [*choices[:30], "..."] if len(choices) > 30 else choices
    return f"; expected one of: {', '.join(shown)}" if choices else ""


@dataclass
class Document:
    name: str
    data: Any = None
    places: dict[Key, str] = field(default_factory=dict)
    is_text: Callable[[Key], bool] | None = None
    flaws: Sequence[str] = ()  # of the YAML itself

    @staticmethod
    def read(path: Path, is_text: Callable[[Key], bool] | None = None, most_values: int = _MOST_VALUES) -> "Document":
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{path}: cannot read the file: {error.strerror}") from None
        if len(content) > _MAX_BYTES:
            raise UsageError(f"{path}:1:1: the file is larger than 1 MB")
        reader = Reader(str(path), is_text, most_values)
        data = reader.read(decode(content, str(path)))
        return Document(str(path), data, reader.places, is_text, reader.problems)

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
                holder[part] = {} if holder.get(part) is None else holder[part]
                holder = holder[part]
        reader = Reader(f"--set {dotted}", self.is_text, _MOST_VALUES)
        holder[key[-1]] = reader.read(text, key)
        self.flaws = [*self.flaws, *reader.problems]
        self.places = {other: place for other, place in self.places.items() if other[: len(key)] != key}
        self.places[key] = f"--set {dotted}"

    def validate(self, schema: type[SchemaType], further: Iterable[Problem] = ()) -> SchemaType:
        """`further` are problems that the schema cannot see."""
        try:
            valid = schema.model_validate(self.data)
        except ValidationError as error:
            details = error.errors(include_url=False)[:_MOST_PROBLEMS]
            raise self.error(itertools.chain(_problems(schema, details), further)) from None
        if (problems := list(itertools.islice(further, _MOST_PROBLEMS))) or self.flaws:
            raise self.error(problems)
        return valid

    def place(self, key: Key) -> str:
        known = (self.places[key[:length]] for length in range(len(key), 0, -1) if key[:length] in self.places)
        return next(known, f"{self.name}:1:1")

    def error(self, problems: Iterable[Problem]) -> UsageError:
        def position(line: str) -> list[int]:
            numbers = re.match(r":(\d+):(\d+)", line.removeprefix(self.name))
            return list(map(int, numbers.groups())) if numbers else []

        shown = itertools.islice(problems, _MOST_PROBLEMS)
        lines = (f"{self.place(key)}: {'.'.join(map(str, key)) + ': ' if key else ''}{text}" for key, text in shown)
        return UsageError("\n".join(sorted(dict.fromkeys([*self.flaws[:_MOST_PROBLEMS], *lines]), key=position)))


def _problems(schema: type[BaseModel], details: Sequence[Mapping[str, Any]]) -> Iterator[Problem]:
    keys = [tuple(part for part in detail["loc"] if part != "[key]") for detail in details]
    unknown = [key for key, detail in zip(keys, details, strict=True) if detail["type"] == "extra_forbidden"]
    misspelt = {(*key[:-1], closest(key[-1], _keys_at(schema, key[:-1]))) for key in unknown}
    for key, detail in zip(keys, details, strict=True):
        match detail["type"]:
            case "extra_forbidden":
                yield key, f"unknown key{_hint_for(schema, key)}"
            case "missing":
                if key not in misspelt:
                    yield key, "this is required"
            case "model_type" | "dict_type":
                yield key, "expected a mapping of keys to values"
            case "value_error":
                yield key, str(detail["ctx"]["error"])
            case _:
                yield key, f"{detail['msg'].replace('Input should be', 'expected')}, not {detail['input']!r:.80}"


def _hint_for(schema: type[BaseModel], key: Key) -> str:
    name, known = str(key[-1]), _keys_at(schema, key[:-1])
    if name.partition(":")[0] in known:
        return "; put a space after the colon"
    for section, info in schema.model_fields.items() if len(key) == 1 else ():
        if name in getattr(info.annotation, "model_fields", ()):
            return f"; did you mean '{section}.{name}'?"
    return suggestion(name, known)


def _keys_at(annotation: Any, key: Key) -> list[str]:
    if typing.get_origin(annotation) is dict:
        return _keys_at(typing.get_args(annotation)[1], key[1:])
    if sections := [x for x in typing.get_args(annotation) if x is not type(None)]:  # an optional section
        return _keys_at(sections[0], key)
    fields = {info.alias or name: info.annotation for name, info in annotation.model_fields.items()}
    return _keys_at(fields[key[0]], key[1:]) if key else list(fields)
