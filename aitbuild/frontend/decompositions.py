"""The operators that are built from definitions in terms of other operators. Most definitions are torch's own."""

from collections.abc import Container
from typing import Any

import torch

from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.lowering.resizing import nearest


def decompositions(even_if_lowered: Container[object]) -> Any:
    table = torch.export.default_decompositions()
    table.update(nearest.DECOMPOSITIONS)
    for overload in [x for x in table if lowering_of(x) is not None and x not in even_if_lowered]:
        del table[overload]
    return table
