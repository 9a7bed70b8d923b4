"""The three kinds of lookup in static/tokenizer/lookups.h."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.tables import Tables

_BLOCK = 128  # characters
_NO_PAIR = 0xFFFFFFFF


def character_table(values: Array) -> Tables:
    """A value for each code point. Equal blocks are stored once."""
    numbers: dict[bytes, int] = {}
    blocks = [numbers.setdefault(block.tobytes(), len(numbers)) for block in values.reshape(-1, _BLOCK)]
    return {"blocks": np.array(blocks, np.uint16), "values": b"".join(numbers)}


def trie(ids: Mapping[str, int]) -> Tables:
    """Over the texts' bytes. Nodes are in breadth-first order, so a node's children are neighbours."""
    words = {text.encode(): id for text, id in ids.items() if text}
    prefixes = {b""}
    for word in words:
        while word not in prefixes:
            prefixes.add(word)
            word = word[:-1]
    nodes = sorted(sorted(prefixes), key=len)
    numbers = {node: number for number, node in enumerate(nodes)}
    parents = np.array([numbers[node[:-1]] for node in nodes[1:]], np.int64)
    return {
        "children": (np.searchsorted(parents, np.arange(len(nodes) + 1)) + 1).astype(np.uint32),
        "labels": b"\0" + bytes(node[-1] for node in nodes[1:]),
        "ids": np.array([words.get(node, -1) for node in nodes], np.int32),
    }


def pair_table(pairs: Mapping[tuple[int, int], tuple[int, int]]) -> Array:
    """A hash table with linear probing, from two numbers to a rank and a result."""
    rows: list[Any] = [None] * (2 * len(pairs) + 1)
    for (left, right), value in pairs.items():
        place = ((left << 32 | right) * 0x9E3779B97F4A7C15 >> 32 & 0xFFFFFFFF) * len(rows) >> 32
        while rows[place]:
            place = (place + 1) % len(rows)
        rows[place] = (left, right, *value)
    return np.array([row or (_NO_PAIR,) * 4 for row in rows], np.uint32)
