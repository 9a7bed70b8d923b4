"""Embedded weights that are further than aarch64's code can reach, which is 2 GB."""

import json
import re
import shutil
import subprocess

import pytest

from aitbuild.library import planning
from aitbuild.loader.elf import weight_pages
from tests.support.lookup import build_table, run_silently
from tests.support.machine import needs

pytestmark = [needs("aarch64-linux-gnu-g++", "qemu-aarch64", "readelf"), pytest.mark.slow]
LAST_NUMBER = """
    #include <stdlib.h>
    #include "model.h"
    int main(int, char** words) {
      int64_t id = atoll(words[1]) - 1;
      int32_t row[256];
      aitbuild::Session session{aitbuild::Model(model_api())};
      session.run({{&id, AIT_INT64, 1, {1}}}, {{row, AIT_INT32, 2, {1, 256}}});
      return row[255] != id * 256 + 255;
    }"""


def link_and_run(folder, rows):
    """Gives the shared library, and a program that has the static one."""
    built, _ = build_table(folder, "cpu:aarch64", rows, link=("shared", "static"), as_one_file=True)
    (folder / "main.cpp").write_text(LAST_NUMBER)
    compiler = ["aarch64-linux-gnu-g++", "-std=c++17", f"-I{built.prefix}/include", "main.cpp", "-Wl,--build-id=none"]
    for library in (built.library, built.library.with_suffix(".a")):
        subprocess.run([*compiler, library, f"-Wl,-rpath,{library.parent}", "-pthread"], cwd=folder, check=True)
        run_silently("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", folder / "a.out", rows)
    return built.library, folder / "a.out"


def test_large_weights_lie_after_all_code_and_data(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_LARGE_WEIGHT_BYTES", 1 << 20)
    for path in link_and_run(tmp_path, 2048):
        listing = subprocess.check_output(["readelf", "-lW", path], text=True)
        *_, (size, permissions) = re.findall(r"LOAD(?: +\w+){3} +(\w+) +\w+ +(.*?) +0x", listing)
        assert (int(size, 16), permissions) == (2 << 20, "R")
        with path.open("rb") as file:
            assert weight_pages(path, file).size == 2 << 20


def test_small_weights_have_a_section_that_the_python_loader_need_not_copy(tmp_path):
    library, _ = link_and_run(tmp_path, 2048)
    with library.open("rb") as file:
        assert weight_pages(library, file).size >= 1 << 20


@pytest.mark.large
def test_two_and_a_half_gigabytes(tmp_path):
    library, _ = link_and_run(tmp_path, 2_621_440)
    assert json.loads((library.parents[1] / "share/model/meta.json").read_text())["weight_bytes"] == 2.5 * 2**30
    shutil.rmtree(tmp_path)
