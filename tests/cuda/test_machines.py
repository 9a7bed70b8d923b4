"""CUDA libraries on emulated machines: two GPUs, callers' own contexts, and GPUs with less shared memory."""

import json
import os
import subprocess

import pytest
import torch

import aitbuild
from aitbuild.kernels.common.tilings import Tiling
from tests.support.building import ROOT, build, spec
from tests.support.choosing import prefer
from tests.support.emulating import EmulatedSession
from tests.support.large_kernels import MODELS, build_with_lock
from tests.support.lookup import build_lookup, build_table, run_silently
from tests.support.machine import needs_emulator, needs_nvcc
from tests.support.running import assert_matches, eager

pytestmark = [needs_nvcc, needs_emulator, pytest.mark.slow]
A100 = "emulated:sm_80"
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}


def host_program(built):
    others = ("runner", "command_line", "no-weights")  # which are no part of the library
    objects = [path for path in (built.work / "objects").glob("*.o") if path.stem not in others]
    flags = ["-std=c++17", "-fsanitize=address,alignment", f"-I{built.prefix}/include", f"-I{ROOT}/static", "-pthread"]
    subprocess.run(["c++", *flags, ROOT / "tests/programs/emulated_host.cpp", *objects], cwd=built.work, check=True)
    return built.work / "a.out"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return host_program(build_lookup(tmp_path_factory.mktemp("host"), A100, as_one_file=True))


def test_no_call_changes_the_threads_context_or_makes_one_on_another_gpu(host):
    run_silently(host, "contexts", **NO_LEAK_CHECK)


def test_a_forked_child_is_refused_before_it_reaches_the_driver(host):
    run_silently(host, "fork", **NO_LEAK_CHECK)


def test_a_variant_that_needs_too_much_shared_memory_is_passed_over(host):
    run_silently(host, "variants", **NO_LEAK_CHECK)


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_large_weights_go_through_small_pinned_buffers(weights, tmp_path):
    built, table = build_table(tmp_path, A100, 70_001, options={"weights": weights})
    files = list(built.prefix.glob("lib/*.weights"))
    printed = subprocess.check_output([host_program(built), "pinned", *files], env=os.environ | NO_LEAK_CHECK)
    most, left = map(int, printed.split())
    assert 0 < most <= 4 << 20 and left == 0
    with built.session() as session:
        ids = torch.arange(0, len(table), 100)
        assert torch.equal(session.run([ids])[0], table[ids])
    for path in files:
        with path.open("r+b") as file:
            file.seek(50_000_000)
            file.write(b"damage")
        with pytest.raises(aitbuild.Error, match="checksum does not match"), built.session():
            pass


@pytest.mark.parametrize("name", MODELS)
def test_a_tuned_library_runs_on_later_gpus_with_less_shared_memory(name, tmp_path):
    built, module, x = build_with_lock(name, tmp_path, A100)
    assert len(built.plan.kernels) == built.launches + 1
    metadata = json.loads((built.prefix / "share/model/meta.json").read_text())
    assert metadata["shared_memory_bytes"]["cuda:sm_80"] <= 99 * 1024
    for gpu in ("sm_80", "sm_86", "sm_120"):
        with EmulatedSession(built.library, built.plan.metadata, gpu) as session:
            assert_matches(session.run([x]), eager(module, [x]), 5e-3)


def test_a_gpu_with_too_little_shared_memory_is_refused_at_the_start(tmp_path, monkeypatch):
    prefer(monkeypatch, Tiling("mma", 128, 256, 3))  # which leaves no smaller candidate
    built = build(tmp_path, torch.nn.Linear(256, 256).half(), [spec("float16", 24, 256)], None, A100)
    assert built.plan.metadata["shared_memory_bytes"] == {"cuda:sm_80": 147456}
    message = "need 147456 bytes of shared memory for a block, and GPU 0 has 101376"
    with pytest.raises(aitbuild.Error, match=message), EmulatedSession(built.library, built.plan.metadata, "sm_89"):
        pass
