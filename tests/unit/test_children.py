import ctypes
from functools import partial

import pytest

from aitbuild.support.children import call_in_child
from aitbuild.support.errors import Error


def test_a_crash_names_the_line_that_ran():
    with pytest.raises(Error, match=r"reading was killed by SIGSEGV\n  /.*ctypes/__init__.py:\d+: in string_at$"):
        call_in_child(partial(ctypes.string_at, 0), "reading")
