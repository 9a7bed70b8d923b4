"""Random numbers from the session's generator."""

import shutil

import pytest
import torch

import aitbuild
from tests.support import randomness
from tests.support.building import Function, build, export, spec
from tests.support.commands import run

pytestmark = pytest.mark.slow
X = [spec("float32", 4)]


def test_draws_have_their_distributions_and_follow_the_seed(tmp_path):
    built = randomness.build_draws(tmp_path, "cpu")
    assert {row.verdict for row in built.verification if row.output == "normal"} == {"ok"}
    randomness.check_seeds(built.load())
    with aitbuild.connect(built.runner) as remote:
        randomness.check_seeds(remote)


def test_bench_and_a_full_check_give_eager_the_same_draws(tmp_path):
    source = "import torch\nclass Noisy(torch.nn.Module):\n    forward = lambda self, x: x + torch.randn_like(x)\n"
    (tmp_path / "model.py").write_text(source)
    inputs = "{x: {dtype: float32, shape: [4]}}"
    (tmp_path / "build.yaml").write_text(f"name: m\nmodel: {{source: model.py:Noisy}}\ninputs: {inputs}\ntarget: cpu")
    assert "eager" in run(tmp_path, "bench", "--calls", "5")
    shutil.rmtree(tmp_path / "build/aitbuild-work")
    assert "ok" in run(tmp_path, "verify", "--full")


def test_a_draw_that_nothing_needs_gives_no_state(tmp_path):
    built = build(tmp_path, Function(lambda w, x: [torch.rand([]), x * 2][1]), X)
    assert built.plan.metadata["state"] == []


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda w, x: [torch.manual_seed(1), x + torch.randn(4)][1], "seeds PyTorch's generator"),
        (lambda w, x: torch.poisson(x.abs()), "poisson: random numbers of this kind"),
    ],
)
def test_draws_that_a_library_cannot_repeat_are_refused(function, message, tmp_path):
    with pytest.raises(aitbuild.Error, match=message):
        export(tmp_path, Function(function), X)
