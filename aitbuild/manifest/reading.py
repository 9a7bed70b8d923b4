"""YAML text to plain values, with the place where each one stood."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from aitbuild.support.errors import UsageError

Key = tuple[str | int, ...]

_MAX_DEPTH = 32
_INDENTING_TAB = re.compile(r"^( *)\t[ \t]*(?=[^\s#])", re.M)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads numbers such as 1e-4 as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def decode(content: bytes, name: str) -> str:
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}:1: {error.reason}; save the file as UTF-8") from None


@dataclass
class Reader:
    name: str
    is_text: Callable[[Key], bool] | None  # whether a value stays as it was typed, for its schema to interpret
    most_values: int
    places: dict[Key, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # after which reading could go on
    _merged: dict[int, dict[str, tuple[yaml.Node, yaml.Node]]] = field(default_factory=dict)
    _work: int = 0

    @property
    def _limits(self) -> str:
        return f"more than {_MAX_DEPTH} levels of nesting or {self.most_values} values"

    def read(self, text: str, key: Key = ()) -> Any:
        try:
            return self._read(text, key)
        except UsageError:
            lines = [(number, _INDENTING_TAB.match(line)) for number, line in enumerate(text.split("\n"), 1)]
            tabs = [f"{self.name}:{n}:{x.end(1) + 1}: indent with spaces, not tabs" for n, x in lines if x]
            if not tabs:
                raise
        self.places, self.problems, self._merged = {}, tabs, {}
        try:  # for the other errors that the file has
            return self._read(_INDENTING_TAB.sub(lambda match: match[0].expandtabs(2), text), key)
        except UsageError:
            raise UsageError("\n".join(tabs[:100])) from None

    def _read(self, text: str, key: Key) -> Any:
        try:
            self._refuse_excess(text)
            loader = _Loader(text)
            root = loader.get_single_node()
            return None if root is None else self._convert(loader, root, key)
        except yaml.MarkedYAMLError as error:
            raise UsageError(f"{self._at(error.problem_mark)}: {error.problem}{_hint(text, error)}") from None
        except (yaml.reader.ReaderError, UnicodeError):
            line = len(re.split(r"[^\t\r\n -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", text)[0].split("\n"))
            raise UsageError(
                f"{self.name}:{line}:1: this character cannot stand in YAML; save the file as UTF-8"
            ) from None

    def _refuse_excess(self, text: str) -> None:
        """Before any node is made: libyaml builds them by recursion."""
        depth = 0
        for count, event in enumerate(yaml.parse(text, _Loader)):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _MAX_DEPTH or count > 2 * self.most_values:
                raise UsageError(f"{self._at(event.start_mark)}: {self._limits}")

    def _at(self, mark: Any) -> str:
        return f"{self.name}:{mark.line + 1}:{mark.column + 1}" if mark else f"{self.name}:1:1"

    def _spend(self, node: yaml.Node, depth: int, work: int) -> None:
        self._work += work
        if depth > _MAX_DEPTH or self._work > self.most_values:
            raise UsageError(f"{self._at(node.start_mark)}: {self._limits}, with aliases expanded")

    def _convert(self, loader: _Loader, node: yaml.Node, key: Key) -> Any:
        self.places.setdefault(key, self._at(node.start_mark))
        self._spend(node, len(key), 1 + len(node.value) // 100 if isinstance(node.value, str) else 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(loader, item, (*key, number)) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, len(key))
            self.places |= {(*key, name): self._at(place.start_mark) for name, (place, _) in entries.items()}
            return {name: self._convert(loader, value, (*key, name)) for name, (_, value) in entries.items()}
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind in ("str", "timestamp", "value") or (
            kind in ("int", "float", "bool") and self.is_text and self.is_text(key)
        ):
            return self._text(node)
        if kind not in ("int", "float", "bool", "null"):
            raise UsageError(f"{self._at(node.start_mark)}: the tag {node.tag} has no meaning here")
        try:
            return loader.construct_object(node)
        except (ValueError, LookupError, OverflowError):
            raise UsageError(f"{self._at(node.start_mark)}: cannot read '{node.value[:40]}' as {kind}") from None

    def _text(self, node: yaml.Node) -> str:
        if re.search(r"[\0\ud800-\udfff]", node.value):
            raise UsageError(f"{self._at(node.start_mark)}: an escape in this text stands for no character")
        return str(node.value)

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Each key's own node and its value. Keys stay text, so that an input may be called `on` or `no`."""
        if not isinstance(node, yaml.MappingNode):
            raise UsageError(f"{self._at(node.start_mark)}: only a mapping can be merged with <<")
        if id(node) in self._merged:
            return self._merged[id(node)]
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise UsageError(f"{self._at(name.start_mark)}: a key must be plain text")
            if name.tag.endswith(":merge"):
                for other in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    self._spend(other, depth + 1, 1)
                    merged |= (entries := self._entries(other, depth + 1))
                    self._spend(other, depth, len(entries))
            elif name.value in own:
                first = own[name.value][0].start_mark.line + 1
                message = f"the key '{name.value}' is repeated; remove this one or that on line {first}"
                self.problems.append(f"{self._at(name.start_mark)}: {message}")
            else:
                own[self._text(name)] = name, value
        return self._merged.setdefault(id(node), merged | own)


def _hint(text: str, error: yaml.MarkedYAMLError) -> str:
    problem = str(error.problem)
    if pasted := re.search(r"^```|^[^#\n]*(\xa0)", text, re.M):
        line = text.count("\n", 0, pasted.start()) + 1
        return f"; line {line} has {'a no-break space' if pasted[1] else 'a Markdown fence'}, as pasted text often does"
    if "mapping values are not allowed" in problem:
        return "; check this line's indentation, or quote a value that holds ': '"
    if "alias" in problem or "cannot start any token" in problem:
        return "; quote a value that begins with *, @, % or `"
    if "escape" in problem or "hexdecimal" in problem or "hexadecimal" in problem:
        return "; put a path with backslashes in single quotes"
    opened = error.context_mark
    return f" ({error.context}, from line {opened.line + 1})" if opened and error.context else ""
