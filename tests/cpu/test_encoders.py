import pytest

from tests.support import encoders


def test_small_bert_matches_transformers_from_python_and_from_c(tmp_path):
    checkpoint = encoders.seeded_bert(tmp_path / "checkpoint", **encoders.SMALL_BERT)
    artifact = encoders.build_example("minilm", checkpoint, tmp_path / "build", "cpu")
    encoders.check_against_transformers(artifact, checkpoint, "cpu", 1e-4)
    encoders.check_c_example(artifact, tmp_path)


@pytest.mark.pretrained
@pytest.mark.parametrize(("example", "checkpoint"), [("minilm", encoders.MINILM), ("bert", encoders.BERT)])
def test_pretrained_encoder_matches_transformers(example, checkpoint, tmp_path):
    artifact = encoders.build_example(example, checkpoint, tmp_path / "build", "cpu")
    encoders.check_against_transformers(artifact, checkpoint, "cpu", 1e-4)
    if example == "minilm":
        encoders.check_c_example(artifact, tmp_path)
