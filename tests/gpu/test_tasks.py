import pytest

from tests.support import choices, tasks
from tests.support.building import Built
from tests.support.machine import GPU_TARGETS, NEWEST_GPU_TARGET

FAMILIES = [*tasks.DECODERS, *tasks.ENCODER_DECODERS]


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
@pytest.mark.parametrize(("family", "sequences"), [(x, 1 + 2 * (number % 2)) for number, x in enumerate(FAMILIES)])
def test_a_family_gives_transformers_tokens(family, sequences, target, tmp_path):
    tasks.check_family(family, tmp_path, target, sequences)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_step_that_runs_ahead_leaves_no_trace(target, tmp_path):
    tasks.check_running_ahead(tmp_path, target, Built.load)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_task_verifies_in_half_precision(family, target, tmp_path):
    checkpoint, task = tasks.generator_checkpoint(tmp_path, family), {"kind": "generate", "sequences": 3}
    built = tasks.build_task(tmp_path, checkpoint, task, target, options={"precision": "float16"})
    assert {"step.logits", "sample.token"} <= {row.output for row in built.verification if row.passed}


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
def test_a_whisper_gives_transformers_tokens(target, tmp_path):
    checkpoint = tasks.whisper_checkpoint(tmp_path)
    tasks.check_transcription(tasks.build_task(tmp_path, checkpoint, "transcribe", target).load(), checkpoint)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", [None, "float16"])
def test_experts_are_read_where_they_lie(precision, target, tmp_path):
    choices.check_experts(tmp_path, target, precision)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("queries", [1, 20])
def test_attention_reads_chosen_caches_where_they_lie(queries, target, tmp_path):
    choices.check_chosen_caches(tmp_path, target, "float16", queries)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_sampling_needs_no_sort(target, tmp_path):
    choices.check_sampling(tmp_path, target)


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
def test_spectrograms_match_torch(target, tmp_path):
    choices.check_spectrograms(tmp_path, target, "float16")
