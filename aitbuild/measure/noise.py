"""How much of a result is rounding noise, as all of `(x - x.mean()).sum()` is. No two machines agree on that."""

from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.ir.graph import Node, View, Weight
from aitbuild.ir.module import Module
from aitbuild.measure.interpreting import Interpreted
from aitbuild.measure.recorded import Case

_RUNS, _MARGIN = 3, 4


class NoiseFinder:
    """Runs the graph with the last bits of every float changed at random. Give it the cases in order."""

    def __init__(self, module: Module, weights: Path) -> None:
        self._models = [Interpreted(module, weights) for _ in range(_RUNS)]
        self._generator = np.random.default_rng(0)

    def slack(self, case: Case, results: list[Array]) -> list[float]:
        """For each result, one number for all its elements. It is infinite if the result is nothing but noise."""
        outcomes = [model.run(case, self._jittered) for model in self._models]
        return [_slack(plain, others) for plain, *others in zip(results, *outcomes, strict=True)]

    def _jittered(self, node: Node, value: Array) -> Array:
        if node.dtype.kind != "float" or isinstance(node.op, View | Weight):
            return value
        steps = self._generator.integers(-1, 1, value.shape, np.int8, endpoint=True)
        return np.asarray(value * (1 + steps * np.finfo(value.dtype).eps), value.dtype)


def _slack(plain: Array, others: list[Array]) -> float:
    if any(other.shape != plain.shape for other in others):
        return np.inf
    wide = plain.astype(np.float64)
    with np.errstate(all="ignore"):
        moves = np.abs(np.array([other.astype(np.float64) - wide for other in others]))
    slack = _MARGIN * float(moves[np.isfinite(moves)].max(initial=0))
    return np.inf if slack > np.abs(wide[np.isfinite(wide)]).max(initial=0) else slack
