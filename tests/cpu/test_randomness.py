"""Random numbers from the session's generator."""

import pytest
import torch

import aitbuild
from tests.support import randomness
from tests.support.building import Function, build, export, spec

pytestmark = pytest.mark.slow
X = [spec("float32", 4)]


def test_draws_have_their_distributions_and_follow_the_seed(tmp_path):
    built = randomness.build_draws(tmp_path, "cpu")
    assert {row.verdict for row in built.verification if row.output == "normal"} == {"ok"}
    randomness.check_seeds(built.load())
    with aitbuild.connect(built.runner) as remote:
        randomness.check_seeds(remote)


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
