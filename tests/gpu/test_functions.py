"""Several functions and their shared state on a GPU."""

import pytest
import torch

import aitbuild
from tests.support import speech
from tests.support.building import build, spec
from tests.support.machine import GPU_TARGETS
from tests.support.running import assert_matches, failing


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
def test_encode_and_decode_match_eager(precision, tolerance, target, tmp_path):
    built, module = speech.build_speech(tmp_path, target, precision, verifies=True)
    assert any(row.inputs.startswith("then decode") and row.passed for row in built.verification)
    speech.check_from_c(built, module, tmp_path, tolerance)
    speech.check_from_python(built.load(), module, tolerance, lambda x: x.cuda())
    speech.check_from_python(built.load(), module, tolerance, lambda x: x.numpy())
    speech.check_full_cache(built.load(), is_spoiled=True)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_state_is_copied_after_calls_on_any_stream_and_moves_to_a_cpu(target, tmp_path):
    built, module = speech.build_speech(tmp_path / "gpu", target, layers=1)
    model, on_cpu = built.load(), speech.build_speech(tmp_path / "cpu", layers=1)[0].load()
    other, (mels, tokens) = model.new_session(), speech.clip(frames=192, tokens=4)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu = mels.cuda()
        torch.cuda._sleep(200_000_000)
        model.functions["encode"](on_gpu)
    other.copy_state(model)
    on_cpu.copy_state(model)
    results = [other.functions["decode"](tokens.cuda()), on_cpu.functions["decode"](tokens)]
    assert_matches(results, [speech.eager_logits(module, mels, tokens)] * 2, 1e-4)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(8.0))

    def add(self, positions):
        self.table.index_add_(0, positions, torch.ones(4))
        return self.table[positions]

    def look(self, positions):
        return self.table[positions]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_only_a_function_that_changes_the_state_can_spoil_it(target, tmp_path):
    inputs = {"inputs": {"positions": spec("int64", 4)}}
    model = build(tmp_path, Counter(), {}, target=target, functions={"add": inputs, "look": inputs}).load()
    other, good, bad = model.new_session(), torch.arange(4).cuda(), torch.arange(6, 10).cuda()
    model.functions["look"](bad)
    other.copy_state(model)
    with failing(speech.INDEX_OUT_OF_RANGE, "^look: "):
        model.check()
    for count in range(1, 4):  # the two have the same sizes and pointers, and each must replay its own graph
        assert (
            model.functions["add"](good).tolist()
            == model.functions["look"](good).tolist()
            == [*range(count, count + 4)]
        )
    model.functions["add"](bad)
    with pytest.raises(aitbuild.CallError, match="spoiled by an earlier call, in which add: "):
        other.copy_state(model)
