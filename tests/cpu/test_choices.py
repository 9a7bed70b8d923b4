import pytest

from tests.support import choices


@pytest.mark.parametrize("precision", [None, "float16"])
def test_experts_are_read_where_they_lie(precision, tmp_path):
    choices.check_experts(tmp_path, "cpu", precision)


@pytest.mark.parametrize("queries", [1, 20])
def test_attention_reads_chosen_caches_where_they_lie(queries, tmp_path):
    choices.check_chosen_caches(tmp_path, "cpu", None, queries)


def test_sampling_needs_no_sort(tmp_path):
    choices.check_sampling(tmp_path, "cpu")


def test_spectrograms_match_torch(tmp_path):
    choices.check_spectrograms(tmp_path, "cpu", "float16")
