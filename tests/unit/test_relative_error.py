import math

import numpy as np
import pytest

from aitbuild.measure.comparing import compare


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([0.0, 0.0], [3e-200, 4e-200], 1.0),
        ([1.0, math.nan, -math.inf], [1.0, math.nan, -math.inf], 0.0),
        ([1.0, math.nan], [1.0, 2.0], math.inf),
        ([1.0, 2.0], [1.0, math.inf], math.inf),
        ([1e-30], [0.0], math.inf),
        ([1.0, 1.0], [[1.0, 1.0]], math.inf),
        ([], [], 0.0),
    ],
)
def test_relative_error(result, expected, error):
    assert compare(np.array(result), np.array(expected), is_float=True).error == pytest.approx(error)
