import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support import encoders
from tests.support.machine import GPU_TARGETS

CALLS = """
import sys, numpy, aitbuild
model = aitbuild.load(sys.argv[1])
for path in sys.argv[2:]:
    for _ in range(2):
        model(**numpy.load(path))
"""


def check_under_sanitizer(artifact, folder):
    if not artifact.target.startswith("cuda") or shutil.which("compute-sanitizer") is None:
        pytest.skip("the results are right, but there is no compute-sanitizer for this GPU")
    paths = [folder / f"inputs{number}.npz" for number in range(len(encoders.SIZES))]
    for path, size in zip(paths, encoders.SIZES, strict=True):
        np.savez(path, **{name: tensor.numpy() for name, tensor in encoders.padded_inputs(*size).items()})
    # Checking for races is too slow for the largest size.
    for tool, inputs in (("memcheck", paths), ("synccheck", paths), ("racecheck", paths[2:3])):
        command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", sys.executable, "-c", CALLS]
        finished = subprocess.run([*command, artifact.library, *inputs], capture_output=True, text=True)
        if "Device not supported" in finished.stdout:
            pytest.skip("the results are right, but compute-sanitizer cannot attach to this GPU")
        print(f"{artifact.name} for {artifact.target}, {tool}: {finished.stdout.splitlines()[-1]}")
        assert finished.returncode == 0, finished.stdout[:3000] + finished.stderr[-1000:]


@pytest.mark.pretrained
@pytest.mark.parametrize("target", GPU_TARGETS)
def test_pretrained_minilm(target, tmp_path):
    checkpoint = os.environ.get("AITBUILD_TEST_MINILM", encoders.MINILM)  # a folder, on a machine with no network
    artifact = encoders.build_example("minilm", checkpoint, tmp_path / "build", target, "float16")
    encoders.check_against_transformers(artifact, checkpoint, "cuda", 1e-2)
    encoders.check_c_example(artifact, tmp_path)
    check_under_sanitizer(artifact, tmp_path)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_bert_base_with_seeded_weights(target, tmp_path):
    checkpoint = encoders.seeded_bert(tmp_path / "checkpoint")
    artifact = encoders.build_example("bert", checkpoint, tmp_path / "build", target, "float16")
    encoders.check_against_transformers(artifact, checkpoint, "cuda", 1e-2)
    check_under_sanitizer(artifact, tmp_path)
