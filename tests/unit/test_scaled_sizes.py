import pytest

from aitbuild.formats.signature import DimRange
from aitbuild.frontend.trace.scaled_sizes import scaled_size
from aitbuild.ir.module import dim_atom


@pytest.mark.parametrize("factor", [0.5, 0.3, 0.7, 1.4, 2.3, 1 / 3, 0.29, 1.001, 2**0.5, 0.123456])
def test_a_scaled_size_is_rounded_as_python_rounds_it(factor):
    atom = dim_atom(DimRange("n", 1, 4096, 1))
    scaled = scaled_size(atom.as_index, factor)
    assert [scaled.evaluate({atom: n}) for n in range(1, 4097)] == [int(n * factor) for n in range(1, 4097)]
