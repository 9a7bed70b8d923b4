"""A file is never renamed over a device or a pipe."""

import os

import pytest

import aitbuild
from aitbuild.cli.depfiles import stamping, write_depfile


@pytest.mark.parametrize(
    "write", [lambda path: write_depfile(path, ["x"], []), lambda path: stamping(path).__enter__()]
)
def test_a_pipe_is_refused_and_kept(write, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(aitbuild.Error, match=f"cannot write {pipe}: it is a device, a pipe"):
        write(pipe)
    assert pipe.is_fifo()
