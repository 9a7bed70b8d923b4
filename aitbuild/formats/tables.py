"""The tables of a tokenizer and a task, as a library embeds them. static/tasks/tables.h reads them.

They are a count, an entry for each value, and then the names and values. A name is a path, such as `model.merges`.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

Tables = Mapping[str, Any]  # of numbers, texts, bytes and arrays; of other tables; and of lists of tables

_COUNT = struct.Struct("<Q")
_ENTRY = struct.Struct("<4I")  # the name's offset and size, then the value's
_ALIGNMENT = 8


def encode_tables(tables: Tables) -> bytes:
    values = list(_flattened(tables, ""))
    start = _COUNT.size + _ENTRY.size * len(values)
    entries, data = bytearray(), bytearray()
    for name, value in values:
        places = []
        for part in (name.encode(), value):
            places += [start + len(data), len(part)]
            data += part + bytes(-len(part) % _ALIGNMENT)
        entries += _ENTRY.pack(*places)
    return _COUNT.pack(len(values)) + entries + data


def _flattened(tables: Tables, prefix: str) -> Iterator[tuple[str, bytes]]:
    """A table is an empty value, and a list is its length, before what they hold. None is left out."""
    for name, value in tables.items():
        path = prefix + name
        if isinstance(value, Mapping):
            yield path, b""
            yield from _flattened(value, f"{path}.")
        elif isinstance(value, list):
            yield path, struct.pack("<q", len(value))
            yield from _flattened({str(number): item for number, item in enumerate(value)}, f"{path}.")
        elif isinstance(value, int | float):
            yield path, struct.pack("<q" if isinstance(value, int) else "<d", value)
        elif value is not None:
            yield path, value.encode() if isinstance(value, str) else bytes(value)
