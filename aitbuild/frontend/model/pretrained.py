"""Watches transformers' `from_pretrained`, which at most warns when a checkpoint and its model do not fit."""

import contextlib
import copy
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import nn

from aitbuild.frontend.model.checkpoint_files import require_newest_for_transformers
from aitbuild.frontend.model.fingerprint import state_of
from aitbuild.frontend.model.hub_files import download_options, find_file, read_settings, require_peft_for_adapter
from aitbuild.frontend.model.state_dicts import changes_a_layer, listed, owner_of
from aitbuild.frontend.model.unfilled import Fault, Initial, Tracker
from aitbuild.frontend.quantising import checkpoints
from aitbuild.frontend.quantising.matrix import Matrix
from aitbuild.support.errors import Error

_FILE_OPTIONS = ("variant", "use_safetensors", "gguf_file")  # with which the caller chooses among the files


@contextlib.contextmanager
def watching_transformers(tracker: Tracker, matrices: dict[str, Matrix]) -> Iterator[None]:
    """Those of any quantised checkpoint are added to `matrices`."""
    with contextlib.ExitStack() as patches:

        def watch(module: ModuleType) -> None:
            sys.modules["transformers"].logging.disable_progress_bar()
            for name, method in _replacements(module.PreTrainedModel, tracker, matrices).items():
                patches.enter_context(mock.patch.object(module.PreTrainedModel, name, method))

        with _once_imported("transformers.modeling_utils", watch):
            yield


def _replacements(base: Any, tracker: Tracker, matrices: dict[str, Matrix]) -> dict[str, Any]:
    load = base.from_pretrained.__func__
    calls: list[tuple[Any, dict[str, Any]]] = []  # that are under way; a model may load its backbone

    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        location = pretrained_model_name_or_path
        if location is not None:
            require_peft_for_adapter(location, options)
            if os.path.isdir(location) and not any(options.get(name) is not None for name in _FILE_OPTIONS):
                require_newest_for_transformers(Path(location, options.get("subfolder") or ""))
        calls.append((location, options))
        try:
            source, given = _unquantised(cls, location, options, matrices)
            model, report = load(cls, source, *args, **given | {"output_loading_info": True})
        finally:
            calls.pop()
        _judge(tracker, model, report, location, options)
        return (model, report) if options.get("output_loading_info") else model

    replacements: dict[str, Any] = {"from_pretrained": classmethod(from_pretrained)}
    # With an adapter, `from_pretrained` returns only the adapter's report. This has the base model's.
    if finalize := getattr(base, "_finalize_model_loading", None):

        def finalize_and_judge(model: Any, *args: Any, **kwargs: Any) -> Any:
            report = finalize(model, *args, **kwargs)
            _judge(tracker, model, vars(report), model.config.name_or_path, calls[-1][1] if calls else {})
            return report

        replacements["_finalize_model_loading"] = staticmethod(finalize_and_judge)
    return replacements


def _unquantised(
    cls: Any, location: Any, options: dict[str, Any], matrices: dict[str, Matrix]
) -> tuple[Any, dict[str, Any]]:
    """The location and the options that load a checkpoint into ordinary layers."""
    if (asked := options.get("quantization_config")) is not None:  # to quantise while it loads
        method = asked.get("quant_method") if isinstance(asked, dict) else asked.quant_method
        if (method := getattr(method, "value", method)) not in checkpoints.TRACED_METHODS:
            raise Error(f"the model asks transformers to quantise it with '{method}'; use options.quantize instead")
    if location is None or options.get("gguf_file"):
        return location, options
    config: Any = options.get("config")
    if not hasattr(config, "to_dict"):
        if "quantization_config" not in read_settings(config or location, "config.json", options):
            return location, options
        config = cls.config_class.from_pretrained(config or location, **download_options(options))
    if not (settings := getattr(config, "quantization_config", None)):
        return location, options
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    if settings.get("quant_method") in checkpoints.TRACED_METHODS:
        return location, options
    checkpoints.require_known(settings, str(location))
    config = copy.deepcopy(config)
    del config.quantization_config
    state, found = checkpoints.read_quantised(
        checkpoints.weight_files(lambda name: find_file(location, name, options)),
        settings,
        _type_for(config, options),
        str(location),
    )
    matrices |= {name if name not in matrices else f"{name} of {location}": matrix for name, matrix in found.items()}
    kept = {name: value for name, value in options.items() if name not in (*download_options(options), *_FILE_OPTIONS)}
    return None, kept | {"config": config, "state_dict": state}


def _type_for(config: Any, options: Mapping[str, Any]) -> torch.dtype:
    """That transformers will give the weights."""
    for asked in (options.get("dtype"), options.get("torch_dtype"), getattr(config, "dtype", None)):
        if isinstance(dtype := getattr(torch, asked, None) if isinstance(asked, str) else asked, torch.dtype):
            return dtype
    return torch.float32


def _judge(tracker: Tracker, model: Any, report: Mapping[str, Any], location: Any, options: Mapping[str, Any]) -> None:
    tensors, subject = state_of(model), f"the checkpoint {location or ''}".strip()
    advice = "choose another class or checkpoint, add `weights`, or leave their results out with `outputs`"
    misshapen = (tensors[name] for name, *_ in report["mismatched_keys"] if name in tensors)
    tracker.blame(misshapen, Fault(f"{subject} has other shapes for weights that would stay random", advice))
    missing = [tensors[name] for name in report["missing_keys"] if name in tensors]
    missing = [x for x in missing if isinstance(x, nn.Parameter) or tracker.mark_of(x)]  # a buffer may be computed
    missing += [x for x in model.parameters() if tracker.mark_of(x) is Initial.RANDOM]  # a class may hide some
    tracker.blame(missing, Fault(f"{subject} lacks weights that would stay random", advice))

    if dropped := _dropped(model, report["unexpected_keys"], location, options):
        cause = f"{subject} has {listed(dropped)}, which its config.json leaves out of the model"
        fault = Fault(f"{cause}; that changes", "correct config.json, or the checkpoint")
        for key in dropped:
            tracker.blame(owner_of(*_rooted(model, key))[0].parameters(), fault)


def _dropped(model: Any, unexpected: Collection[str], location: Any, options: Mapping[str, Any]) -> list[str]:
    """The keys that belong to the model's own layers. Another task's head does not."""
    keys = [key for key in unexpected if _belongs_inside(*_rooted(model, key))]
    if not keys or location is None:
        return keys
    # The caller may have asked for less than config.json has, as with num_hidden_layers=2.
    with contextlib.suppress(OSError, ValueError, TypeError), torch.device("meta"):
        whole = type(model)(type(model.config).from_pretrained(location, **download_options(options)))
        known = {*state_of(whole), *state_of(whole.base_model)}
        return [key for key in keys if _rooted(whole, key)[1] not in known]
    return keys


def _rooted(model: Any, key: str) -> tuple[nn.Module, str]:
    """A checkpoint's keys may have the base model's prefix, or lack it, whatever the class that loads them."""
    if key.partition(".")[0] in model._modules:
        return model, key
    return model.base_model, key.removeprefix(f"{model.base_model_prefix}.")


def _belongs_inside(model: nn.Module, key: str) -> bool:
    owner, rest = owner_of(model, key)
    is_further_block = isinstance(owner, nn.ModuleList | nn.Sequential) and rest[0].isdigit()
    is_layer_of_a_block = rest[-1] == "weight" and any(map(str.isdigit, key.split(".")[: -len(rest)]))
    return is_further_block or is_layer_of_a_block or changes_a_layer(model, key)


@contextlib.contextmanager
def _once_imported(name: str, action: Callable[[ModuleType], None]) -> Iterator[None]:
    """Importing transformers takes seconds, so only a model that uses it pays."""

    class Finder:
        def find_spec(self, wanted: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec: Any = PathFinder.find_spec(wanted, path, target) if wanted == name else None
            if spec is not None:
                execute = spec.loader.exec_module

                def execute_and_act(module: ModuleType) -> None:
                    execute(module)
                    action(module)

                spec.loader.exec_module = execute_and_act
            return spec  # type: ignore[no-any-return]

    if name in sys.modules:
        action(sys.modules[name])
    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
