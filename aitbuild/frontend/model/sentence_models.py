"""A sentence-transformers checkpoint: an encoder, and then the stages that its modules.json lists."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from aitbuild.frontend.model.checkpoint_files import read_checkpoint
from aitbuild.frontend.model.hub_files import find_file, read_settings
from aitbuild.support.errors import Error

CLASS_NAME = "SentenceTransformer"

# By their keys in older checkpoints, in the order in which their results are joined.
_POOLINGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class SentenceModel(nn.Module):
    """Gives what `SentenceTransformer.encode` does, from the tokens."""

    main_input_name = "input_ids"

    def __init__(self, encoder: nn.Module, poolings: list[str], stages: list[nn.Module], width: int | None) -> None:
        super().__init__()
        self.encoder, self.poolings, self.stages, self.width = encoder, poolings, nn.Sequential(*stages), width
        self.skips_prompt = False  # in pooling
        self.has_own_files = True
        self.settings: Mapping[str, Any] = {}  # of the encoder's texts, and the prompts

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"sentence_embedding": self.embed(input_ids, attention_mask, attention_mask != 0)}

    def embed(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, is_pooled: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        embeddings: torch.Tensor = self.stages(
            torch.cat([_pool(tokens, attention_mask != 0, is_pooled, x) for x in self.poolings], -1)
        )
        return embeddings[:, : self.width]


class _Normalize(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(x, dim=-1)


class _Dense(nn.Module):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.linear = nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
        self.activation = getattr(nn, settings.get("activation_function", "Tanh").rpartition(".")[2])()

    def forward(self, x: torch.Tensor) -> Any:
        return self.activation(self.linear(x))


def _pool(tokens: torch.Tensor, is_real: torch.Tensor, is_pooled: torch.Tensor, mode: str) -> torch.Tensor:
    """The padding may be on either side. A prompt that is not pooled still counts for the others' positions."""
    if mode == "max":
        return tokens.masked_fill(~is_pooled[..., None], -torch.inf).amax(1)
    weights = is_pooled
    if mode == "weightedmean":
        weights = is_pooled * is_real.cumsum(1)
    elif mode in ("cls", "lasttoken"):
        counts = is_pooled.cumsum(1)
        weights = is_pooled * (counts == (1 if mode == "cls" else counts[:, -1:]))
    wide = torch.promote_types(tokens.dtype, torch.float32)
    total, count = (tokens.to(wide) * weights[..., None]).sum(1), weights.to(wide).sum(1, keepdim=True).clamp(min=1e-9)
    return (total / (count.sqrt() if mode == "mean_sqrt_len_tokens" else count)).to(tokens.dtype)


def is_sentence_model(location: str, options: Mapping[str, Any]) -> bool:
    """A cross-encoder may list its modules too, but it has only a transformer."""
    return len(read_settings(location, "modules.json", options)) > 1


def load_sentence_model(transformers: Any, location: str, options: Mapping[str, Any], has_text: bool) -> SentenceModel:
    """`has_text` says that the library will make the tokens itself, and so knows where a prompt ends."""
    modules = read_settings(location, "modules.json", options)
    if not modules and has_text:
        return with_default_pooling(_encoder(transformers, location, "", options))
    if not modules:
        raise Error(f"{location} has no modules.json, so it is no sentence-transformers model")
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    is_standard = all(module["type"].startswith("sentence_transformers.") for module in modules)
    if not is_standard or kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize", "Dropout"}:
        raise _unsupported(location, f"the modules {', '.join(module['type'] for module in modules)}")
    encoder = _encoder(transformers, location, modules[0]["path"], options)
    pooling = read_settings(location, Path(modules[1]["path"], "config.json"), options)
    modes = pooling.get("pooling_mode") or [mode for key, mode in _POOLINGS.items() if pooling.get(key)]
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or {*modes} - {*_POOLINGS.values()}:
        raise _unsupported(location, f"the pooling {modes} in {modules[1]['path']}/config.json")
    if not pooling.get("include_prompt", True) and not has_text:
        raise _unsupported(location, "a pooling that leaves the prompt's tokens out (which `task: embed` can do)")
    further = (module for module, kind in zip(modules[2:], kinds[2:], strict=True) if kind != "Dropout")
    stages = [_stage(location, module, options).to(encoder.dtype) for module in further]
    settings = read_settings(location, "config_sentence_transformers.json", options)
    model = SentenceModel(encoder, modes, stages, settings.get("truncate_dim"))
    model.skips_prompt = not pooling.get("include_prompt", True)
    model.settings = settings | read_settings(location, Path(modules[0]["path"], "sentence_bert_config.json"), options)
    return model


def with_default_pooling(encoder: Any) -> SentenceModel:
    """As sentence-transformers treats a checkpoint that has none of its files."""
    saved_from = getattr(encoder.config, "architectures", None) or [""]
    is_causal = saved_from[0].endswith("ForCausalLM") and getattr(encoder.config, "is_causal", True)
    model = SentenceModel(encoder, ["lasttoken" if is_causal else "mean"], [], None)
    model.has_own_files = False
    return model


def _encoder(transformers: Any, location: str, folder: str, options: Mapping[str, Any]) -> Any:
    options = {**options, "subfolder": str(Path(options.get("subfolder", ""), folder))} if folder else options
    saved = read_settings(location, "config.json", options)
    # Of a model such as T5, only the encoder is used.
    is_half = saved.get("is_encoder_decoder") or any("EncoderModel" in x for x in saved.get("architectures") or ())
    kind = transformers.AutoModelForTextEncoding if is_half else transformers.AutoModel
    encoder = kind.from_pretrained(location, **options)
    if getattr(encoder.config, "use_cache", False):
        encoder.config.use_cache = False
    return encoder


def _stage(location: str, module: Mapping[str, str], options: Mapping[str, Any]) -> nn.Module:
    settings = read_settings(location, Path(module["path"], "config.json"), options)
    ends = {settings.get(key) or "sentence_embedding" for key in ("module_input_name", "module_output_name")}
    is_custom = not settings.get("activation_function", "torch.nn.").startswith("torch.nn.")
    if ends != {"sentence_embedding"} or settings.get("use_residual") or is_custom:
        raise _unsupported(location, f"the settings in {module['path']}/config.json")
    if module["type"].endswith("Normalize"):
        return _Normalize()
    names = (str(Path(module["path"], name)) for name in ("model.safetensors", "pytorch_model.bin"))
    file = next(filter(None, (find_file(location, name, options) for name in names)), None)
    if file is None or not settings:
        raise Error(f"{location} lacks the weights or the config.json of {module['path']}")
    (dense := _Dense(settings)).load_state_dict(read_checkpoint(Path(file)))
    return dense


def _unsupported(location: str, what: str) -> Error:
    advice = "name a `source` function that computes the embedding, or take the tokens' states with `class: AutoModel`"
    return Error(f"{location} has {what}, which `class: {CLASS_NAME}` cannot apply; {advice}")
