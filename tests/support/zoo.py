"""The models in examples/zoo, built from their manifests and compared with eager at three shapes."""

import json
from dataclasses import dataclass, field

import torch
import transformers

import aitbuild
from aitbuild.frontend import samples
from aitbuild.frontend.model.calling import flat_models
from aitbuild.frontend.model.loading import load_model
from aitbuild.pipeline.check_steps import REPORT, read_report
from aitbuild.pipeline.settings import Settings
from tests.support.building import ROOT, export_named_model, finish
from tests.support.running import Session, error_of

SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
    "rms_norm_eps": 1e-5,
}
SMALL_LLAMA = {"hidden_size": 72, "intermediate_size": 96, "num_hidden_layers": 2}
_TEXT = [(1, 1), (3, 37), (2, 200)]
_IMAGES = [(1, 224, 224), (3, 65, 97), (2, 160, 64)]
_BATCHES = [(1,), (2,), (3,)]


@dataclass(frozen=True)
class Entry:
    sizes: list  # tuples, in the order of the manifest's dims
    small: dict  # what changes for a small model: in its configuration, or else in the manifest's args
    architecture: str = ""  # in transformers
    configuration: dict = field(default_factory=dict)  # of the real model, where that is not the default


ZOO = {
    "distilbert": Entry(_TEXT, {"dim": 48, "hidden_dim": 64, "n_layers": 2, "n_heads": 2}, "DistilBertModel"),
    "resnet50": Entry(
        _IMAGES,
        {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 1]},
        "ResNetForImageClassification",
        {"num_labels": 1000},
    ),
    "vit": Entry(
        _BATCHES,
        {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2},
        "ViTForImageClassification",
        {"num_labels": 1000},
    ),
    "distilgpt2": Entry(_TEXT, {"n_embd": 48, "n_layer": 2}, "GPT2LMHeadModel", {"n_layer": 6}),
    "smollm2": Entry(_TEXT, SMALL_LLAMA, "LlamaForCausalLM", SMOLLM2),
    "t5_encoder": Entry(_TEXT, {"d_model": 48, "d_kv": 8, "d_ff": 64, "num_layers": 2}, "T5EncoderModel"),
    "whisper_encoder": Entry(
        _BATCHES, {"d_model": 48, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64}, "WhisperModel"
    ),
    "mobilenet_v2": Entry(
        _BATCHES, {"depth_multiplier": 0.1}, "MobileNetV2ForImageClassification", {"num_labels": 1001}
    ),
    "convnext": Entry(
        _IMAGES,
        {"num_stages": 2, "hidden_sizes": [16, 24], "depths": [1, 2]},
        "ConvNextForImageClassification",
        {"num_labels": 1000, "layer_scale_init_value": 0.5},
    ),
    "unet": Entry([(1, 16, 16), (3, 40, 24), (2, 128, 96)], {"width": 8, "levels": 2}),
    "bilstm": Entry([(1, 1), (3, 37), (32, 200)], {"width": 24}),
    "transformer_encoder": Entry(_TEXT, {"layers": 2, "hidden": 64}),
    "recommender": Entry([(1, 1, 1), (7, 13, 5), (512, 100, 8000)], {"width": 8}),
}


def seeded_checkpoint(folder, architecture, configuration):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**configuration))
    if norms := [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
        # Statistics that fit the weights, as training leaves them. Without them the signal fades to nothing.
        for norm in norms:
            norm.momentum = None
            torch.nn.init.uniform_(norm.weight, 0.5, 1)
            torch.nn.init.uniform_(norm.bias, 0, 1.5)
        with torch.no_grad():
            model.train()(torch.randn(4, 3, 224, 224))
    model.save_pretrained(folder)
    return folder


def build_as_users_do(settings):
    [artifact] = aitbuild.build(
        settings.manifest, *settings.targets, build_dir=settings.build_dir, overrides=settings.overrides
    )
    assert artifact.verification, "the build did not verify the library"
    return artifact.library


def build_in_this_process(settings):
    """Quicker, since no child imports transformers and the kernels compile as one file."""
    built = finish(export_named_model(settings), as_one_file=True)
    assert read_report(built.work / REPORT), "the build did not verify the library"
    return built.library


def settings_for(name, folder, target, weights, precision, tolerance):
    """`weights` is "small", "seeded" or "pretrained"."""
    entry, path = ZOO[name], ROOT / "examples" / "zoo" / f"{name}.yaml"
    changes = entry.small if weights == "small" else {}
    overrides = [f"options.precision={precision}", f"verify.tolerance={tolerance:f}"]
    if not entry.architecture:
        overrides.append(f"model.args={json.dumps(changes)}")
    elif weights != "pretrained":
        checkpoint = seeded_checkpoint(folder / "checkpoint", entry.architecture, entry.configuration | changes)
        overrides.append(
            f"model.{'huggingface' if 'huggingface' in path.read_text() else 'args.checkpoint'}={checkpoint}"
        )
    return Settings(path, [target], build_dir=folder / "build", overrides=overrides)


def check_model(name, folder, target, weights, precision="float32", tolerance=1e-4, build=build_as_users_do):
    settings = settings_for(name, folder, target, weights, precision, tolerance)
    library = build(settings)

    project = settings.read_project()
    [model] = flat_models(load_model(project), project)
    with Session(library) as session, torch.no_grad():
        for sizes in ZOO[name].sizes:
            inputs = inputs_for(model.declared, dict(zip(project.manifest.dims, sizes, strict=True)))
            error = max(map(error_of, session.run(inputs), model(*inputs)))
            print(f"{name} ({weights}) for {target} at {sizes}: relative error {error:.1e}")
            assert error < tolerance, sizes


def inputs_for(declared, sizes):
    """Random, but with masks and offsets as real data has them."""
    torch.manual_seed(0)
    inputs = dict(zip(declared.inputs, samples.random_inputs(declared, sizes), strict=True))
    if "seq" in sizes:
        is_token = torch.arange(sizes["seq"]) < torch.randint(1, sizes["seq"] + 1, (sizes["batch"], 1))
        inputs |= {"attention_mask": is_token.long(), "src_key_padding_mask": ~is_token}
    if "offsets" in inputs:
        inputs["offsets"][1:] = torch.randint(sizes["tag_count"] + 1, (sizes["batch"] - 1,)).sort()[0]
        inputs["history"][::2, -1] = 0
    return [inputs[name] for name in declared.inputs]
