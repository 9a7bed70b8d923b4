"""How a library, and the build, find out what an x86 CPU has."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

from aitbuild.backends.cpu_features import X86_TESTS
from aitbuild.toolchain.machine import obstacle, resolve_target
from tests.support.building import ROOT
from tests.support.lookup import build_lookup
from tests.support.machine import needs

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """For each feature that the compiler knows, it prints the name, our answer and the compiler's."""
    folder = tmp_path_factory.mktemp("features")

    def compile_for(names):
        lines = (f'printf("{x} %d %d\\n", {X86_TESTS[x]}, !!__builtin_cpu_supports("{x}"));\n' for x in names)
        (folder / "main.cpp").write_text(
            f'#include <stdio.h>\n#include "runtime/cpuid.h"\nint main() {{\n{"".join(lines)}}}'
        )
        return subprocess.run(["c++", f"-I{ROOT}/static", "main.cpp"], cwd=folder, capture_output=True, text=True)

    unknown = re.findall(r"not valid: (\S+)", compile_for(X86_TESTS).stderr)
    if (finished := compile_for([x for x in X86_TESTS if x not in unknown])).returncode:
        assert "__builtin_cpu_supports" in finished.stderr
        pytest.skip("this compiler does not say which features it does not know")
    return folder / "a.out"


def answers(*command):
    rows = map(str.split, subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines())
    return {name: (ours == "1", compilers == "1") for name, ours, compilers in rows}


@needs("qemu-x86_64")
@pytest.mark.parametrize("cpu", ["qemu64", "Nehalem", "Haswell", "Haswell,-xsave", "Opteron_G5", "EPYC", "max"])
def test_features_are_found_as_the_compiler_finds_them(program, cpu):
    found = answers("qemu-x86_64", "-cpu", cpu, program)
    assert len(found) > 80 and found["sse2"] == (True, True)
    assert [name for name, (ours, compilers) in found.items() if ours != compilers] == []


def test_the_build_knows_the_features_by_the_same_names(program):
    target, found = resolve_target("cpu:x86-64-v2", Path()).spec, answers(program)
    names = ("sse3", "sse4.1", "pclmul", "bmi", "lzcnt", "sha", "rdrnd", "cmpxchg16b", "avx512vnni", "avxvnni", "xop")
    for name in names:
        assert (obstacle(target.model_copy(update={"features": [name]})) is None) == found[name][0], name


@needs("qemu-x86_64")
def test_a_hygon_cpu_runs_avx2(tmp_path):
    runner = build_lookup(tmp_path, "cpu:x86-64-v3", as_one_file=True).runner

    def bench_on(cpu):
        return subprocess.run(["qemu-x86_64", "-cpu", cpu, runner, "bench", "--calls", "1"], capture_output=True)

    assert b"on cpu:x86-64-v3," in bench_on("Dhyana").stdout
    assert b"this CPU lacks avx2" in bench_on("Dhyana,-xsave").stderr
