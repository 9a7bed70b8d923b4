"""Operators that are traced through, and operators that are linked."""

import shutil

import numpy as np
import pytest
import torch

import aitbuild
from tests.support.building import ROOT, Function, build, export, spec
from tests.support.commands import answer, run
from tests.support.machine import needs_hipcc, needs_nvcc
from tests.support.running import CHECK_FAILED, assert_matches, eager, failing

pytestmark = pytest.mark.slow
X = [spec("float32", "n", 4)]


@torch.library.custom_op("tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total += torch.ops.tests.tripled(x)


@torch.library.custom_op("tests::by_numpy", mutates_args=())
def by_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.sinc(x.numpy()))


@torch.library.custom_op("tests::described", mutates_args=())
def described(
    parts: list[torch.Tensor], absent: torch.Tensor | None, count: int, factors: list[float], word: str
) -> tuple[torch.Tensor, torch.Tensor]:
    return (parts[0] + parts[1]) * factors[1], torch.tensor([count, len(word), absent is None], dtype=torch.int32)


by_numpy.register_fake(torch.empty_like)
described.register_fake(lambda parts, *_: (torch.empty_like(parts[0]), torch.empty(3, dtype=torch.int32)))
LIBRARY = torch.library.Library("tests", "FRAGMENT")
LIBRARY.define("tripled(Tensor x) -> Tensor")
LIBRARY.impl("tripled", lambda x: x * 3, "CPU")

DESCRIBED = """
#include <string.h>
#include "ait_operator.h"
extern "C" ait_status tests_described(const ait_tensor* in, int32_t count, const ait_tensor* out, int32_t,
                                      const ait_operator_context* c) {
  const float *a = (const float*)in[0].data, *b = (const float*)in[1].data;
  if (count != 3 || in[0].dtype != AIT_FLOAT32 || c->scratch_bytes != 4096 || a[0] == 100) return AIT_BAD_OPTION;
  for (int64_t i = 0; i < in[0].shape[0] * 4; ++i) ((float*)out[0].data)[i] = (a[i] + b[i]) * c->arguments[1].reals[1];
  int32_t* numbers = (int32_t*)out[1].data;
  numbers[0] = c->arguments[0].integers[0], numbers[1] = strlen(c->arguments[2].text), numbers[2] = !in[2].dtype;
  memset(c->scratch, 0xFF, c->scratch_bytes);
  return AIT_OK;
}
"""


def test_a_body_in_pytorch_is_traced_through(tmp_path):
    def model(w, x):
        total = x.cos()
        accumulate(total, x)
        return total

    x = torch.randn(5, 4)
    assert_matches([build(tmp_path, Function(model), X, {"n": 9}).load()(x)], [x.cos() + 3 * x], 1e-6)


def test_any_other_body_needs_a_source(tmp_path):
    with pytest.raises(aitbuild.Error, match=r"(?s)tracing through .*by_numpy.*np.sinc.*under `operators`"):
        export(tmp_path, Function(lambda w, x: by_numpy(x)), X, {"n": 9})


def test_a_linked_operator_gets_every_argument_in_its_own_type_and_can_fail(tmp_path):
    (tmp_path / "described.cpp").write_text(DESCRIBED)
    module = Function(lambda w, x: described([x * 2, x.flip(1)], None, x.shape[0] + 1, [0.5, -1.5], 'a "word"'))
    operators = {"tests::described": {"cpu": "described.cpp", "scratch_bytes": 4096}}
    library = build(tmp_path, module, X, {"n": 70}, precision="float16", operators=operators, verifies=True).load()
    x = torch.randn(67, 4)
    assert_matches(list(library(x)), eager(module, [x]), 1e-2)
    with failing(CHECK_FAILED, "the custom operator tests::described failed"):
        library(torch.full((1, 4), 50.0))


def test_editing_the_examples_source_compiles_that_file_alone(tmp_path):
    folder = shutil.copytree(ROOT / "examples/snake", tmp_path / "snake", ignore=shutil.ignore_patterns("build"))

    def steps_after_editing(name, old, new):
        (folder / name).write_text((folder / name).read_text().replace(old, new))
        steps = answer(folder, "-t", "cpu")["steps"]
        return [(x["kind"], x["subject"]) for x in steps if x["kind"] in ("export", "plan", "compile")]

    run(folder, "-t", "cpu")
    assert steps_after_editing("snake.cpp", "AIT_WRONG_DTYPE", "AIT_BAD_OPTION") == [("compile", "snake.cpp")]
    assert steps_after_editing("snake.h", "wave * wave", "(wave * wave)") == [("compile", "snake.cpp")]
    (folder / "snake.h").write_text((folder / "snake.h").read_text().replace("x + ", "x - "))
    assert "MISMATCH" in run(folder, "-t", "cpu", status=1).upper()


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("cuda:sm_80", marks=needs_nvcc),
        pytest.param("rocm:gfx908", marks=[needs_hipcc, pytest.mark.thorough]),
    ],
)
def test_the_example_links_for_a_gpu(target, tmp_path):
    [artifact] = aitbuild.build(ROOT / "examples/snake/build.yaml", target, build_dir=tmp_path)
    assert b"snake_rows" in artifact.library.read_bytes()
