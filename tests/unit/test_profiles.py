import random

import pytest

from aitbuild.measure.probe import Line
from aitbuild.measure.profiles import by_omission

SECONDS = {"matmul": 2e-6, "norm": 1e-6}


class SharedGpu:
    """A graph takes no less than the host needs to start it, and most rounds meet another process's turn."""

    def __init__(self):
        self.random = random.Random(0)

    def time(self, script, runs):
        own = max(sum(SECONDS[line.kernel] for line in script), 8e-6)
        return own + self.random.choice([0, 2e-3, 4e-3]) / runs, []


def test_a_short_call_on_a_shared_gpu_gives_each_kernels_time():
    names = ["matmul", "norm", "matmul"]
    total, times = by_omission(SharedGpu(), [Line(position, name) for position, name in enumerate(names)])
    assert total == pytest.approx(5e-6) and times == pytest.approx([SECONDS[name] for name in names])
