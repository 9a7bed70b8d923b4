"""Asking a compiler what it would run."""

from pathlib import Path

import pytest

from aitbuild.toolchain.compilers import find_toolchain
from aitbuild.toolchain.machine import resolve_target
from tests.support.machine import CLANG, needs_clang


@pytest.mark.parametrize("real", ["c++", pytest.param(CLANG, marks=needs_clang)])
def test_the_answer_is_steady_and_the_output_is_a_scratch_file(real, tmp_path, monkeypatch):
    """sccache renames its cached object over the output."""
    wrapper, log = tmp_path / "wrapper", tmp_path / "outputs"
    wrapper.write_text(
        f'#!/bin/sh\nfor word; do [ "$last" = -o ] && realpath "$word" >>{log}; last=$word; done\nexec {real} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", str(wrapper))
    first, second = (find_toolchain(resolve_target("cpu", Path()).spec) for _ in range(2))
    outputs = log.read_text().splitlines()
    assert first == second and len(outputs) == 2 and not any(Path(output).exists() for output in outputs)
