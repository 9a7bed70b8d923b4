"""For `aitbuild init`: works out a model's inputs and dims, by proposing some and running the model on them."""

import contextlib
import inspect
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from aitbuild.frontend import samples
from aitbuild.frontend.model.exported_programs import inputs_of
from aitbuild.frontend.model.hub_files import hub_location, hub_options, import_transformers
from aitbuild.frontend.model.loading import load_model
from aitbuild.frontend.model.saved_classes import saved_class
from aitbuild.frontend.tensors import type_name
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.drafting import Draft
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import InputSpec
from aitbuild.support.errors import Error
from aitbuild.support.nesting import items_of

_MOST_ATTEMPTS = 300
_IMAGE_SIZES = (224, 32, 28, 64, 128, 96, 256, 16, 8, 48, 112, 160, 299, 384, 512)
_LENGTHS = (128, 64, 32, 16, 8, 100, 256, 512, 1024, 3000, 16000)
_BATCH = ("batch", 2)

Axis = int | tuple[str, int]  # fixed; or a name, and a size that works


@dataclass(frozen=True)
class _Guess:
    dtype: str
    shape: tuple[Axis, ...]
    values: tuple[int, int] | None = None

    def spec(self, varying: Mapping[str, object]) -> dict[str, Any]:
        shape = [axis if isinstance(axis, int) else axis[0] if axis[0] in varying else axis[1] for axis in self.shape]
        return {"dtype": self.dtype, "shape": shape} | ({"values": list(self.values)} if self.values else {})


def draft(project: Project, loading: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext) -> Draft:
    """It runs in a child process. The project has only its `model`."""
    spec = project.manifest.model
    model = spec.model_dump(by_alias=True, exclude_defaults=True)
    if spec.exported is not None:
        with running_user_code("loading the model"):
            inputs, limits = inputs_of(torch.export.load(project.path(spec.exported)))
        return Draft(
            model, inputs, {x: {"min": low, "max": high or max(128, low)} for x, (low, high) in limits.items()}
        )
    with loading():
        project = _with_saved_class(project)
        module = load_model(project).module
    if name := project.manifest.model.class_name:
        model["class"] = name
    proposals = list(itertools.islice(_proposals(module, list(_from_config(module, project))), _MOST_ATTEMPTS))
    failure = ""
    for guesses in proposals:
        try:
            result = _call(module, guesses, {})
        except Error as error:
            failure = failure or str(error)
            continue
        dims = _dims(module, guesses)
        return Draft(model, {name: guess.spec(dims) for name, guess in guesses.items()}, dims, _outputs(result))
    dims = {"batch": {"max": 32}}
    return Draft(model, {name: guess.spec(dims) for name, guess in proposals[0].items()}, dims, [], failure)


def _with_saved_class(project: Project) -> Project:
    spec = project.manifest.model
    if spec.huggingface is None or spec.class_name is not None:
        return project
    with running_user_code("loading the model"):
        name = saved_class(import_transformers(), hub_location(project), hub_options(project))
    named = project.manifest.model_copy(update={"model": spec.model_copy(update={"class_name": name})})
    return replace(project, manifest=named)


def _proposals(module: nn.Module, declared: list[_Guess]) -> Iterator[dict[str, _Guess]]:
    """The likeliest first. Each input's guesses come from the layers that could take it."""
    names = _input_names(module)
    data = [name for name in names if "mask" not in name and name != "token_type_ids"] or names
    guesses = list(dict.fromkeys(itertools.chain(declared, *map(_taken_by, module.modules()))))
    if any(isinstance(layer, nn.RNNBase | nn.MultiheadAttention) for layer in module.modules()):
        guesses.sort(key=lambda guess: len(guess.shape) < (2 if guess.dtype == "int64" else 3))  # sequences first
    guesses = guesses[:60] or [_Guess("float32", (_BATCH, 16))]
    ranked = [sorted(guesses, key=lambda guess: _is_index(name) != (guess.dtype == "int64")) for name in data]
    width = max(2, int(20_000 ** (1 / len(data))))
    numbers = itertools.islice(itertools.product(*(range(min(len(x), width)) for x in ranked)), 20_000)
    for choice in sorted(numbers, key=sum):
        chosen = {name: options[number] for name, options, number in zip(data, ranked, choice, strict=True)}
        if "decoder_input_ids" in chosen:
            chosen["decoder_input_ids"] = replace(chosen["decoder_input_ids"], shape=(_BATCH, ("decoder_seq", 16)))
        leading = next((x for x in chosen.values() if x.dtype == "int64"), chosen[data[0]]).shape[:2]
        for dtype in ("int64", "bool") if data != names else ("int64",):
            yield {
                name: chosen.get(name) or _Guess(dtype, leading, (0, 1) if dtype == "int64" else None) for name in names
            }


def _input_names(module: nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters
    if isinstance(
        main := getattr(module, "main_input_name", None), str
    ):  # a Hugging Face model needs none of its inputs
        is_both = {"input_ids", "pixel_values"} <= parameters.keys()
        names = ["input_ids", "pixel_values"] if is_both else [main]
        if "input_ids" in names and "attention_mask" in parameters:
            names.append("attention_mask")
        kinds = getattr(getattr(module, "config", None), "type_vocab_size", 0)  # which tell a pair's two texts apart
        if isinstance(kinds, int) and kinds > 1 and "token_type_ids" in parameters:
            names.append("token_type_ids")
        has_decoder = getattr(getattr(module, "config", None), "is_encoder_decoder", False)
        if has_decoder and "decoder_input_ids" in parameters:
            names.append("decoder_input_ids")
        return names
    plain = [x for x in parameters.values() if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    return [x.name for x in plain if x.default is x.empty] or [x.name for x in plain[:1]] or ["x"]


def _is_index(name: str) -> bool:
    return bool(re.search(r"(^|_)(ids?|idx|tokens?|indices|index|src|tgt|text)$", name))


def _from_config(module: nn.Module, project: Project) -> Iterator[_Guess]:
    config = getattr(module, "config", None)
    vision = getattr(config, "vision_config", config)
    size: Any
    size, channels = getattr(vision, "image_size", None), getattr(vision, "num_channels", 3)
    square = [(size, size)] if isinstance(size, int) else []
    for height, width in [*_processed_size(project), *square]:
        yield _Guess("float32", (_BATCH, channels, ("height", height), ("width", width)))
    match getattr(config, "pretrained_cfg", None) or getattr(module, "pretrained_cfg", None):  # as timm has it
        case {"input_size": [channels, height, width]}:
            yield _Guess("float32", (_BATCH, channels, ("height", height), ("width", width)))
    if isinstance(bins := getattr(config, "num_mel_bins", None), int):
        yield _Guess("float32", (_BATCH, bins, ("length", 3000)))
    if getattr(module, "main_input_name", None) == "input_values":
        yield _Guess("float32", (_BATCH, ("length", 16000)))


def _processed_size(project: Project) -> list[tuple[int, int]]:
    """Of the images that a Hugging Face model's own processor gives, if it has one."""
    spec = project.manifest.model
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if spec.huggingface is not None:
            name = "preprocessor_config.json"
            file = import_transformers().utils.cached_file(hub_location(project), name, revision=spec.revision)
            settings = json.loads(Path(file).read_text())
            size = settings["crop_size" if settings.get("do_center_crop") else "size"]
            return [(size, size) if isinstance(size, int) else (size["height"], size["width"])]
    return []


def _taken_by(layer: nn.Module) -> Iterator[_Guess]:
    weight = next(layer.parameters(recurse=False), None)
    dtype = type_name(weight.dtype) if weight is not None and weight.is_floating_point() else "float32"
    shapes: list[tuple[Axis, ...]]
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        shapes = [(_BATCH, ("seq", 8)), (_BATCH,), *((_BATCH, ("seq", length)) for length in _LENGTHS)]
        yield from (_Guess("int64", shape, (0, layer.num_embeddings - 1)) for shape in shapes)
    elif isinstance(layer, nn.modules.conv._ConvNd):
        names = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}[len(layer.kernel_size)]
        sizes = {1: _LENGTHS, 2: _IMAGE_SIZES, 3: (16, 32, 8, 64)}[len(names)]
        yield from (_Guess(dtype, (_BATCH, layer.in_channels, *((name, size) for name in names))) for size in sizes)
    elif features := next(filter(None, (getattr(layer, x, 0) for x in ("in_features", "input_size", "embed_dim"))), 0):
        shapes = [(_BATCH, features), (_BATCH, ("seq", 8), features)]
        if not isinstance(layer, nn.Linear):
            shapes[0] = (("seq", 8), _BATCH, features)
            shapes = shapes[::-1] if getattr(layer, "batch_first", True) else shapes
        yield from (_Guess(dtype, shape) for shape in shapes if isinstance(features, int))


def _call(module: nn.Module, guesses: Mapping[str, _Guess], sizes: Mapping[str, int]) -> Any:
    generator, inputs = torch.Generator().manual_seed(0), {}
    for name, guess in guesses.items():
        shape = [axis if isinstance(axis, int) else sizes.get(*axis) for axis in guess.shape]
        spec = InputSpec.model_validate(guess.spec({}))
        inputs[name] = samples.random_tensor(spec, shape, generator)
    is_named = inputs.keys() <= inspect.signature(module.forward).parameters.keys()
    with running_user_code("running the model"), torch.no_grad():
        return module(**inputs) if is_named else module(*inputs.values())


def _dims(module: nn.Module, guesses: Mapping[str, _Guess]) -> dict[str, dict[str, Any]]:
    """An axis is a dim if the model runs at its ends, and at the small size at which it will be traced."""
    working = dict(axis for guess in guesses.values() for axis in guess.shape if not isinstance(axis, int))

    def runs(name: str, size: int) -> bool:
        try:
            _call(module, guesses, {name: size})
        except Error:
            return False
        return True

    dims: dict[str, dict[str, Any]] = {}
    for name, size in working.items():
        if name == "batch" and runs(name, 3):
            dims[name] = {"min": 1 if runs(name, 1) else 2, "max": 32, "typical": [1] if runs(name, 1) else [2]}
        elif name.endswith("seq") and runs(name, size + 1) and runs(name, size - 1):
            tables = [layer.num_embeddings for layer in module.modules() if isinstance(layer, nn.Embedding)]
            limits = {
                512,
                256,
                128,
                64,
                32,
                16,
                size + 1,
                *(n - spare for n in tables for spare in (0, 1, 2) if n < 512),
            }
            most = next(n for n in sorted(limits, reverse=True) if runs(name, n))
            least = next(n for n in range(1, size + 1) if runs(name, n))
            dims[name] = {"min": least, "max": most, "typical": [max(min(128, most), least)]}
    return dims


def _outputs(result: Any) -> list[str]:
    def is_tensors(value: Any) -> bool:
        items = items_of(value)
        return isinstance(value, torch.Tensor) if items is None else all(map(is_tensors, items.values()))

    items = items_of(result) or {}
    kept = [name for name, value in items.items() if is_tensors(value)]
    return kept if len(items) > 1 and (isinstance(result, Mapping) or len(kept) < len(items)) else []
