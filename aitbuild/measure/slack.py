"""How far each result may move for no other reason than the floats' own tolerance.

An image that is rounded to uint8 may differ by 1, and an argmax may choose either of two near ties. The graph is run
twice more, with every value that meets such an edge moved by the tolerance, one way and then the other.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.ir.graph import Loop, Node, State
from aitbuild.ir.module import Module
from aitbuild.ir.sensitivity import Edge, Use, edges_of, following, meets_edges
from aitbuild.measure.comparing import fill_limit, root_mean_square
from aitbuild.measure.interpreting import Interpreted
from aitbuild.measure.recorded import Case
from aitbuild.support.errors import Error

_SMOOTH = 4  # a float that moves by more tolerances than this has jumped


class SlackFinder:
    """Give it the cases in order, since a model's state carries over."""

    def __init__(self, module: Module, weights: Path, tolerance: float) -> None:
        graph = module.graph
        self.edges, self._tolerance = edges_of(graph), tolerance
        self.is_moved = meets_edges([function.joined_graph for function in module.functions], graph)
        self._plain = Interpreted(module, weights)
        self._runs = [
            (Interpreted(module, weights), partial(self._moved, uses, direction))
            for uses in _rounds(self.edges)
            for direction in (1, -1)
        ]
        self._after = {
            kind: following(graph, {edge.reader for edge in self.edges if edge.use.kind == kind})
            for kind in ("threshold", "ordering", "pole")
        }
        # The values that no move reaches are computed once. A state or a loop would carry a move back to them.
        moved = following(graph, {edge.source for edge in self.edges})
        carries = any(isinstance(node.op, State | Loop) for node in graph.nodes)
        used = {*graph.outputs, *(arg for node in moved for arg in node.args)}
        self._shared = set() if carries else used - moved

    def run(self, case: Case) -> tuple[list[Array], list[Array | None]]:
        """The graph's results, and the slack of each that has any."""
        known: dict[Node, Array] = {}

        def keep(node: Node, value: Array) -> Array:
            return known.setdefault(node, value) if node in self._shared else value

        outcomes = [self._plain.run(case, keep)]
        for model, move in self._runs:
            if not self.is_moved[case.function]:
                model.follow(self._plain, case)
                continue
            with contextlib.suppress(Error):  # an index that has moved out of range
                outcomes.append(model.run(case, move, known))
        by_result = zip(self._plain.results_of(case), *outcomes, strict=True)
        return outcomes[0], [self._slack(node, values) for node, *values in by_result]

    def _moved(self, uses: Mapping[Node, Use], direction: int, node: Node, value: Array) -> Array:
        if (use := uses.get(node)) is None:
            return value
        moved = value + self._margin(value) * (direction * _signs(value, use))
        stays = ~np.isfinite(value) | (value == 0)  # a ReLU's zeros are exact
        return np.where(stays, value, moved).astype(value.dtype)

    def _margin(self, value: Array) -> Array:
        sizes = np.abs(np.where(np.isfinite(value), value, 0))
        return np.asarray(self._tolerance * np.maximum(sizes, root_mean_square(sizes[sizes < fill_limit(value)])))

    def _slack(self, node: Node, outcomes: list[Array]) -> Array | None:
        kinds = {kind for kind, nodes in self._after.items() if node in nodes}
        if not kinds:
            return None
        if any(value.shape != outcomes[0].shape for value in outcomes):  # a near tie decides how many there are
            return np.full(outcomes[0].shape, np.inf, np.float32)
        plain, *others = (value.astype(np.float64) for value in outcomes)
        with np.errstate(all="ignore"):
            moves = [np.where((x == plain) | np.isnan(x) & np.isnan(plain), 0, np.abs(x - plain)) for x in others]
        spread = np.nan_to_num(np.max([np.zeros(plain.shape), *moves], 0), nan=np.inf, posinf=np.inf)
        if not spread.any():
            return None
        # After a near tie or near a pole, a result may be anything. After a threshold it lies between the runs'.
        if node.dtype.kind != "float":
            spread = np.where(spread > 0, np.inf, 0) if "ordering" in kinds else spread
        elif kinds != {"threshold"}:
            spread = np.where(spread > _SMOOTH * self._margin(plain), np.inf, spread)
        with np.errstate(over="ignore"):
            return np.asarray(spread, np.float32)


def _rounds(edges: list[Edge]) -> list[dict[Node, Use]]:
    """A tensor that is used in several ways moves for one of them in each round."""
    uses: dict[Node, dict[tuple[int, ...], Use]] = defaultdict(dict)
    for edge in edges:
        uses[edge.source].setdefault(edge.use.axes, edge.use)
    count = max(map(len, uses.values()), default=0)
    return [{node: [*own.values()][number % len(own)] for node, own in uses.items()} for number in range(count)]


def _signs(value: Array, use: Use) -> Array | int:
    """Neighbours in an ordering move towards each other, so that every near tie is overturned in one of the runs."""
    if not use.axes:
        return use.sign
    last = range(-len(use.axes), 0)
    moved = np.moveaxis(value, use.axes, last)
    rows = moved.reshape(*moved.shape[: -len(use.axes)], -1) if value.size else moved
    ranks = np.argsort(np.argsort(rows, kind="stable"), kind="stable").reshape(moved.shape)
    return np.moveaxis(1 - 2 * (ranks % 2), last, use.axes)
