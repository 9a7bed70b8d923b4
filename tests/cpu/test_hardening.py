"""The runtime under misuse, threads, sanitizers and size."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from tests.support import lookup
from tests.support.building import ROOT, Function, build, spec
from tests.support.lookup import build_lookup, compile_program, run_silently
from tests.support.machine import needs
from tests.support.tools import global_symbols

FROZEN = ROOT / "tests/programs/abi_1"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_lookup(tmp_path_factory.mktemp("lookup"), "cpu", link=("shared", "static"))


def sanitised(folder, sanitizers):
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    return build_lookup(folder, "cpu", options={"cxx_flags": flags, "link_flags": flags}, as_one_file=True), *flags


@pytest.mark.slow
def test_misuse_and_threads_are_clean_under_address_and_leak_sanitizer(tmp_path):
    parts = sanitised(tmp_path, "address")
    run_silently(compile_program("misuse", *parts), ASAN_OPTIONS=f"allocator_may_return_null=1:log_path={tmp_path}/log")
    run_silently(compile_program("stress", *parts), 8, 10_000, ASAN_OPTIONS="detect_leaks=1")


@pytest.mark.slow
def test_threads_are_clean_under_thread_sanitizer(tmp_path):
    fixed_addresses = ("setarch", "-R")  # which older releases of the sanitizer need on newer kernels
    can_fix = (
        shutil.which("setarch") and subprocess.run([*fixed_addresses, "true"], capture_output=True).returncode == 0
    )
    run_silently(*fixed_addresses * bool(can_fix), compile_program("stress", *sanitised(tmp_path, "thread")), 8, 10_000)


def test_misuse_gives_statuses_and_prints_nothing(built):
    run_silently(compile_program("misuse", built))


def test_a_forked_child_can_use_old_and_new_sessions(built):
    run_silently(compile_program("stress", built, static=True), 2, 500, "fork")


@pytest.mark.slow
def test_memory_stays_flat(built):
    lookup.check_memory_stays_flat(built.load(), "cpu")


def test_a_client_of_abi_version_1_still_works(built, tmp_path):
    """Its header and its symbols are frozen. Add to the library, never to these files."""
    library = built.prefix / "lib"
    assert global_symbols(built.library) >= set((FROZEN / "symbols.txt").read_text().split())
    for number, include in enumerate((FROZEN, built.prefix / "include")):  # as it was compiled, and compiled again
        command = ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{include}", FROZEN / "client.c"]
        subprocess.run(
            [*command, f"-L{library}", f"-Wl,-rpath,{library}", "-lmodel", "-o", tmp_path / str(number)], check=True
        )
        run_silently(tmp_path / str(number))


@needs("readelf")
def test_no_stack_is_executable(built):
    for path in (built.library, built.runner, compile_program("stress", built, static=True)):
        [line] = [
            x for x in subprocess.check_output(["readelf", "-lW", path], text=True).splitlines() if "GNU_STACK" in x
        ]
        assert line.split()[-2] == "RW"


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_loading_copies_no_weights(weights, tmp_path):
    module = Function(lambda w, x: x @ w.weight, weight=torch.ones(2048, 4096))
    built = build(tmp_path, module, [spec("float32", 1, 2048)], options={"weights": weights})
    # In a new process, since a copy could hide in memory that this one has freed. Each thread has scratch space.
    script = """
        import glob, os, re, sys, numpy
        from aitbuild import load
        anonymous = lambda: int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        before = anonymous()
        model = load(sys.argv[1], threads=2)
        copies = [x for x in glob.glob("/proc/self/fd/*") if "memfd:" in os.path.realpath(x)]  # of the library's code
        copied = sum(os.stat(x).st_blocks * 512 for x in copies)
        print(int(model(numpy.ones((1, 2048), "float32"))[0, -1]), anonymous() - before + copied)"""
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script), built.library])
    result, growth = map(int, printed.split())
    assert result == 2048 and growth < 8 << 20


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="this kernel has no huge pages")
def test_a_session_leaves_no_memory_marked_for_huge_pages(built):
    run_silently(compile_program("pages", built))


@pytest.mark.large
def test_a_tensor_of_over_two_billion_elements(tmp_path):
    lookup.check_indices_past_32_bits(tmp_path, "cpu", "cpu")


@pytest.mark.large
def test_an_embedding_of_two_and_a_half_gigabytes(tmp_path):
    rows = 655_360
    module = Function(lambda w, ids: w.table[ids], table=torch.arange(float(rows))[:, None].repeat(1, 1024))
    built = build(tmp_path, module, [spec("int64", 1, values=(0, 9))], link=("shared", "static"))
    assert built.plan.metadata["weight_bytes"] == 2.5 * 2**30
    assert (built.load()(torch.tensor([rows - 1])) == rows - 1).all()
    (tmp_path / "main.cpp").write_text("""
        #include "model.h"
        int main() {
          int64_t id = 655359;
          float row[1024];
          aitbuild::Session session{aitbuild::Model(model_api())};
          session.run({{&id, AIT_INT64, 1, {1}}}, {{row, AIT_FLOAT32, 2, {1, 1024}}});
          return row[1023] != id;
        }""")
    files = [f"-I{built.prefix}/include", "main.cpp", built.prefix / "lib/libmodel.a"]
    subprocess.run(["c++", "-std=c++17", *files, "-pthread", "-Wl,--build-id=none"], cwd=tmp_path, check=True)
    run_silently(tmp_path / "a.out")
    shutil.rmtree(tmp_path)
