"""The runtime's CRC-32 of a weights file against zlib's, with and without the CPU's instructions."""

import platform
import random
import subprocess

import pytest

from aitbuild.formats.weight_file import write_weight_file
from aitbuild.support.cores import available_cores
from tests.support.building import ROOT
from tests.support.machine import needs

OK, BAD_WEIGHTS = 0, 17
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")
MACHINES = [
    pytest.param(("c++", []), id="this machine"),
    pytest.param(("c++", ["qemu-x86_64", "-cpu", "Nehalem"]), id="no pclmul", marks=[on_x86, needs("qemu-x86_64")]),
    pytest.param(
        ("aarch64-linux-gnu-g++", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
        id="aarch64",
        marks=[on_x86, needs("aarch64-linux-gnu-g++", "qemu-aarch64")],
    ),
]


@pytest.fixture(scope="module", params=MACHINES)
def checker(request, tmp_path_factory):
    (compiler, emulator), program = request.param, tmp_path_factory.mktemp("checksum") / "checksum"
    source = ROOT / "tests/programs/checksum.cpp"
    subprocess.run([compiler, "-std=c++17", "-O1", f"-I{ROOT}/static", source, "-ldl", "-o", program], check=True)
    return [*emulator, program]


def test_instructions_and_tables_agree(checker):
    assert subprocess.run(checker).returncode == 0


@pytest.mark.parametrize(("size", "threads"), [(0, 1), (131, 1), (2 << 20, 1), (5_000_003, 1), (70_000_001, 2)])
def test_pieces_add_up_to_zlibs_checksum_and_only_a_large_file_starts_threads(checker, size, threads, tmp_path):
    def check():
        return tuple(map(int, subprocess.check_output([*checker, path, str(size)]).split()))

    path = tmp_path / "weights"
    write_weight_file(path, [random.Random(size).randbytes(size)], size, "a" * 64)
    assert check() == (OK, min(threads, available_cores()) - 1)
    content = bytearray(path.read_bytes())
    content[-1 - size // 2] ^= 0x10
    path.write_bytes(content)
    assert check()[0] == BAD_WEIGHTS
    path.unlink()
