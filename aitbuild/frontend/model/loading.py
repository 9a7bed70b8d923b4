"""The three ways to name a model, each of which gives an `nn.Module` in eval mode."""

import functools
import importlib
import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numpy as np
import torch

from aitbuild.frontend.model import sentence_models
from aitbuild.frontend.model.checkpoints import load_checkpoint
from aitbuild.frontend.model.exported_programs import ExportedModule, declared_by_program
from aitbuild.frontend.model.fingerprint import state_of
from aitbuild.frontend.model.hub_files import (
    hub_location,
    hub_options,
    import_transformers,
    read_settings,
    require_peft_for_adapter,
)
from aitbuild.frontend.model.pretrained import watching_transformers
from aitbuild.frontend.model.state_dicts import listed, watching_state_dicts
from aitbuild.frontend.model.unfilled import Fault, Initial, Marks, Tracker, marked
from aitbuild.frontend.quantising.matrix import Matrix
from aitbuild.frontend.tasks.checkpoints import class_for_task, merge_adapters, type_for_task
from aitbuild.frontend.tasks.task import Task
from aitbuild.frontend.tokenizer.loading import find_tokenizer
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.frontend.write_order import writing_in_order
from aitbuild.manifest.document import did_you_mean, suggestion
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest


@dataclass(frozen=True)
class LoadedModel:
    module: torch.nn.Module
    manifest: Manifest  # with the inputs and dims that an exported program declares filled in
    marks: Marks  # of the tensors that no checkpoint filled as it should
    matrices: Mapping[str, Matrix] = field(default_factory=dict)  # from which quantised checkpoints gave it weights
    task: Task | None = None  # a submodule, whose methods are the manifest's functions
    tokenizer: Any = None  # of transformers

    def require_filled(self, weights: Mapping[str, torch.Tensor], project: Project) -> None:
        """`weights` are those that the kept outputs need."""
        names: dict[Fault, list[str]] = {}
        for name, mark in marked(weights, self.marks).items():
            if isinstance(mark, Fault):
                names.setdefault(mark, []).append(name.removeprefix("model."))
        if names:
            problems = (f"{fault.cause}: {listed(same)}; {fault.advice}" for fault, same in names.items())
            raise project.error(("model",), "\n  ".join(problems))

    def random_weights(self) -> list[str]:
        """Ask before the model is widened, which gives its tensors new memory."""
        return [name for name, mark in marked(state_of(self.module), self.marks).items() if mark is Initial.RANDOM]


def load_model(
    project: Project, reading_checkpoint: Callable[[], AbstractContextManager[None]] = nullcontext
) -> LoadedModel:
    manifest, spec = project.manifest, project.manifest.model
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    tracker, matrices = Tracker(), dict[str, Matrix]()
    with running_user_code("loading the model"), writing_in_order():
        if spec.exported is not None:
            with suppress(ImportError):  # PT2E's operators, which torch means to drop
                importlib.import_module("torch.ao.quantization.fx._decomposed")
            program = torch.export.load(project.path(spec.exported))
            manifest = declared_by_program(project, program)
            module: torch.nn.Module = ExportedModule(program)
        else:
            with tracker, watching_state_dicts(tracker), watching_transformers(tracker, matrices):
                if spec.source is not None:
                    module = _from_source(project, spec.source)
                else:
                    with reading_checkpoint():
                        module = _from_hub(project)
        module.eval()
        if spec.weights is not None:
            with tracker, reading_checkpoint():
                load_checkpoint(module.model if isinstance(module, ExportedModule) else module, project, spec.weights)
        if any(tensor.is_cuda for tensor in (*module.parameters(), *module.buffers())):
            with tracker:
                module.cpu()
    loaded = LoadedModel(module, manifest, tracker.marks(), matrices)
    if manifest.task or manifest.tokenizer:
        loaded = replace(loaded, tokenizer=find_tokenizer(project))
    return _with_task(loaded, project) if manifest.task else loaded


def _with_task(loaded: LoadedModel, project: Project) -> LoadedModel:
    from aitbuild.frontend.tasks.table import task_for  # which imports transformers

    with running_user_code("preparing the model for its task"), torch.no_grad():
        if not any(isinstance(mark, Fault) for _, mark in loaded.marks):  # which merging would hide
            merge_adapters(loaded.module)
        task = task_for(loaded.module, loaded.tokenizer, project)
    loaded.module.add_module(task.NAME, task)
    return replace(loaded, task=task, manifest=task.filled_in(loaded.manifest))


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


def _from_hub(project: Project) -> torch.nn.Module:
    transformers = import_transformers()
    spec = project.manifest.model
    location, options = hub_location(project), hub_options(project)
    class_name = spec.class_name or (class_for_task(project) if project.manifest.task else "AutoModel")
    if project.manifest.task and not options.keys() & {"dtype", "torch_dtype"}:
        options["dtype"] = type_for_task(project)
    if class_name == sentence_models.CLASS_NAME:
        return sentence_models.load_sentence_model(transformers, location, options, bool(project.manifest.task))
    if not hasattr(transformers, class_name):
        hint = did_you_mean(class_name, (name for name in dir(transformers) if name[:3] == class_name[:3]))
        raise project.error(("model", "class"), f"transformers has no class {class_name}{hint}")
    if os.path.isdir(location):  # an adapter may be all that it has, and then transformers would miss config.json
        require_peft_for_adapter(location, options)
    model: Any = getattr(transformers, class_name).from_pretrained(location, **options)
    # transformers passes over an adapter's, and silently over one with a byte order mark or an error.
    if project.manifest.task and (settings := read_settings(location, "generation_config.json", options)):
        model.generation_config = transformers.GenerationConfig.from_dict(settings)
    if getattr(model.config, "use_cache", False):
        model.config.use_cache = False
    if getattr(model.config, "_experts_implementation", None) == "auto":  # which would choose by each call's size
        model.set_experts_implementation("grouped_mm")
    return cast(torch.nn.Module, model)
