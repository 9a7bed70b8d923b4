"""The three ways to name a model, each of which gives an `nn.Module` in eval mode."""

import functools
import importlib
import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from aitbuild.errors import Error
from aitbuild.frontend.checkpoints import load_checkpoint
from aitbuild.frontend.exported import ExportedModule, declared_by_program
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.document import did_you_mean, suggestion
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest


@dataclass(frozen=True)
class LoadedModel:
    module: torch.nn.Module
    manifest: Manifest  # with the inputs and dims that an exported program declares filled in
    untrained: frozenset[str]  # weights that the checkpoint lacks; an error only if the kept outputs need one


def load_model(
    project: Project, reading_checkpoint: Callable[[], AbstractContextManager[None]] = nullcontext
) -> LoadedModel:
    manifest, spec = project.manifest, project.manifest.model
    untrained: frozenset[str] = frozenset()
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    with running_user_code("loading the model"):
        if spec.exported is not None:
            program = torch.export.load(project.path(spec.exported))
            manifest = declared_by_program(project, program)
            module: torch.nn.Module = ExportedModule(program)
        elif spec.source is not None:
            module = _from_source(project, spec.source)
        else:
            with reading_checkpoint():
                module, untrained = _from_hub(project)
        module.eval()
        if spec.weights is not None:
            untrained = frozenset()
            with reading_checkpoint():
                load_checkpoint(module.model if isinstance(module, ExportedModule) else module, project, spec.weights)
        if any(tensor.is_cuda for tensor in (*module.parameters(), *module.buffers())):
            module.cpu()
    return LoadedModel(module, manifest, untrained)


def _from_source(project: Project, source: str) -> torch.nn.Module:
    location, _, name = source.rpartition(":")
    sys.path.insert(0, str(project.folder))
    module = _import_file(project.path(location)) if location.endswith(".py") else importlib.import_module(location)
    try:
        factory: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = (known for known, value in vars(module).items() if callable(value) and not known.startswith("_"))
        raise project.error(("model", "source"), f"{location} has no '{name}'{suggestion(name, public)}") from None
    is_ready = isinstance(factory, torch.nn.Module) or not callable(factory)
    if not is_ready:
        _require_arguments(project, name, factory)
    model = factory if is_ready else factory(**project.manifest.model.args)
    if not isinstance(model, torch.nn.Module):
        raise project.error(("model", "source"), f"{name} gave a {type(model).__name__}, not a torch.nn.Module")
    return model


def _require_arguments(project: Project, name: str, factory: Any) -> None:
    try:
        signature = inspect.signature(factory)
        signature.bind(**project.manifest.model.args)
    except ValueError:
        return  # it has no signature to read
    except TypeError as error:
        advice = (
            "give plain values under model.args, as with --set model.args.NAME=VALUE, or name a function of your own"
        )
        raise project.error(
            ("model", "args"), f"{name}({', '.join(signature.parameters)}): {error}; {advice}"
        ) from None


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"_model_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # true of every path that ends in .py
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise Error("model.huggingface needs the transformers package: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def hub_location(project: Project) -> str:
    name = project.manifest.model.huggingface or ""
    return str(project.path(name)) if os.path.isdir(project.path(name)) else name


def _from_hub(project: Project) -> tuple[torch.nn.Module, frozenset[str]]:
    transformers = import_transformers()
    spec = project.manifest.model
    class_name = spec.class_name or "AutoModel"
    if not hasattr(transformers, class_name):
        hint = did_you_mean(class_name, (name for name in dir(transformers) if name[:3] == class_name[:3]))
        raise project.error(("model", "class"), f"transformers has no class {class_name}{hint}")
    model, report = getattr(transformers, class_name).from_pretrained(
        hub_location(project), revision=spec.revision, output_loading_info=True, **spec.args
    )
    if getattr(model.config, "use_cache", False):
        model.config.use_cache = False
    return model, frozenset(report["missing_keys"])
