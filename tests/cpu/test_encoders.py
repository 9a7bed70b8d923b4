import pytest
import safetensors.torch

import aitbuild
from tests.support import encoders

pytestmark = pytest.mark.slow


def test_small_bert_matches_transformers_from_python_and_from_c(tmp_path):
    checkpoint = encoders.seeded_bert(tmp_path / "checkpoint", **encoders.SMALL_BERT)
    artifact = encoders.build_example("minilm", checkpoint, tmp_path / "build", "cpu")
    encoders.check_against_transformers(artifact, checkpoint, "cpu", 1e-4)
    encoders.check_c_example(artifact, tmp_path)


def test_a_new_checkpoint_in_a_hugging_face_folder_is_only_loaded(tmp_path):
    checkpoint = encoders.seeded_bert(tmp_path / "checkpoint", **encoders.SMALL_BERT)
    encoders.build_example("minilm", checkpoint, tmp_path / "build", "cpu")
    file = tmp_path / "checkpoint/model.safetensors"
    weights = {name: tensor * 1.5 for name, tensor in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(weights, file)
    artifact = encoders.build_example("minilm", checkpoint, tmp_path / "build", "cpu")
    assert {step.kind for step in artifact.steps} - {"source"} == {
        "load",
        "check",
        "pack",
        "link",
        "verify",
        "publish",
    }
    encoders.check_against_transformers(artifact, checkpoint, "cpu", 1e-4)

    del weights["encoder.layer.1.output.dense.weight"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(aitbuild.Error, match=r"would stay random: encoder\.layer\.1\.output\.dense\.weight"):
        encoders.build_example("minilm", checkpoint, tmp_path / "build", "cpu")


@pytest.mark.pretrained
@pytest.mark.parametrize(("example", "checkpoint"), [("minilm", encoders.MINILM), ("bert", encoders.BERT)])
def test_pretrained_encoder_matches_transformers(example, checkpoint, tmp_path):
    artifact = encoders.build_example(example, checkpoint, tmp_path / "build", "cpu")
    encoders.check_against_transformers(artifact, checkpoint, "cpu", 1e-4)
    if example == "minilm":
        encoders.check_c_example(artifact, tmp_path)
