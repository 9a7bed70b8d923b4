import shutil
import subprocess

import pytest
import torch

from tests.support import few_rows, quantised
from tests.support.building import build
from tests.support.choosing import backend_of
from tests.support.machine import GPU_TARGETS
from tests.support.running import random_inputs

on_every_gpu = pytest.mark.parametrize("target", GPU_TARGETS)
LARGER = [*quantised.SHAPES[:3], (2056, 260), (1064, 4300)]


@on_every_gpu
@pytest.mark.parametrize(
    ("dtype", "depth", "columns"), [("bfloat16", 2056, 75), ("float16", 328, 9001), ("float32", 332, 75)]
)
def test_products_are_exact(dtype, depth, columns, target, tmp_path):
    few_rows.check_products(tmp_path, target, dtype, depth, columns)


@on_every_gpu
@pytest.mark.parametrize("precision", ["bfloat16", "float16", None])
@pytest.mark.parametrize("codings", [quantised.CODINGS[:5], quantised.CODINGS[:2:-1]], ids=["first", "last"])
def test_quantised_products_are_exact(codings, precision, target, tmp_path):
    quantised.check_exact(tmp_path, target, precision, None, codings, LARGER, rows=(1, 3, 9, 16, 17, 130))


@on_every_gpu
@pytest.mark.parametrize("activations", ["int8", "fp8"])
def test_products_of_codes_are_exact(activations, target, tmp_path):
    if activations not in backend_of(target).capabilities.codes.activations:
        pytest.skip(f"{target} has no kernels for {activations} activations")
    codings = [(activations, 0, False, torch.float32)] * 3
    quantised.check_exact(
        tmp_path, target, "bfloat16", activations, codings, [(33, 31), (136, 65), (1064, 260)], (1, 17, 130, 2100)
    )


@on_every_gpu
@pytest.mark.parametrize("rotation", few_rows.ROTATIONS)
def test_a_decoders_layer_matches_eager(rotation, target, tmp_path):
    few_rows.check_layer(tmp_path, target, "float16", rotation)


@on_every_gpu
@pytest.mark.parametrize(("dtype", "sizes"), [("float16", (80, 40, 6, 2, 700)), ("bfloat16", (256, 256, 8, 1, 4100))])
def test_attention_follows_the_filled_length(dtype, sizes, target, tmp_path):
    few_rows.check_attention(tmp_path, target, dtype, *sizes)


@on_every_gpu
def test_a_prompt_goes_into_a_cache(target, tmp_path):
    few_rows.check_scatters(tmp_path, target, count=2051, slots=4096)


@on_every_gpu
@pytest.mark.parametrize("quantize", [None, "int4", {"weights": "int8", "activations": "int8"}], ids=str)
def test_compute_sanitizer_finds_nothing_and_every_run_gives_the_same_bits(quantize, target, tmp_path):
    module = few_rows.Layer("halves", context=1100)
    with few_rows.for_any_weights():
        built = build(
            tmp_path,
            module,
            module.inputs(),
            {"n": 12},
            target,
            "bfloat16",
            as_one_file=True,
            verifies=True,
            options={"quantize": quantize},
        )
    with built.session() as session:
        for count in (1, 7, 12):
            values = random_inputs(module.inputs(), {"n": count})
            [first] = session.run(values)
            assert all(torch.equal(session.run(values)[0], first) for _ in range(20))
    if not target.startswith("cuda") or shutil.which("compute-sanitizer") is None:
        pytest.skip("there is no compute-sanitizer for this GPU")
    for tool in ("memcheck", "racecheck", "synccheck"):
        command = ["compute-sanitizer", "--error-exitcode=9", f"--tool={tool}", built.runner, "check"]
        finished = subprocess.run(command, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-1000:]
