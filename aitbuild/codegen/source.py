"""A kernel's whole text, and its name."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aitbuild.codegen.renderer import Symbols, c_type
from aitbuild.codegen.templates import render

_PLACEHOLDER = "AIT_KERNEL_NAME"
_INDEX_32_LIMIT = 2**31 - 2**20  # loops step a little past their ends


@dataclass(frozen=True)
class Source:
    name: str  # a hash of the text, which holds no layer's name, no offset and no weight
    text: str


@dataclass(frozen=True)
class Generated:
    """A kernel whose candidate is still open. All its candidates take the same arguments."""

    symbols: Symbols
    write: Callable[[Any], Source]  # given one of its candidates, or None if it has none


def finish(template: str, symbols: Symbols, **values: Any) -> Source:
    pointers = [(f"const {c_type(node.dtype)}*", name) for node, name in symbols.reads.items()]
    pointers += [(f"{c_type(node.dtype)}*", name) for node, name in symbols.writes.items()]
    pointers += [("int32_t*", name) for name in symbols.flags]
    dims = list(symbols.dims.values())
    if symbols.looks_ahead:
        pointers, dims = [*pointers, ("const char*", "ahead")], [*dims, "bytes_ahead"]
    text = render(
        template,
        name=_PLACEHOLDER,
        pointers=pointers,
        dims=dims,
        index_type="int32_t" if symbols.narrows_indices and symbols.largest_index < _INDEX_32_LIMIT else "int64_t",
        **values,
    )
    name = "k_" + hashlib.sha256(text.encode()).hexdigest()[:20]
    return Source(name, text.replace(_PLACEHOLDER, name))
