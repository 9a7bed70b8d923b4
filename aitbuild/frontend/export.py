"""The export step: a model becomes a graph, its weights, and eager's results."""

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from aitbuild.formats import export_files
from aitbuild.formats.arrays import MappedArrays, write_arrays
from aitbuild.formats.origins import origins_to_json, watches_to_json
from aitbuild.formats.signature import GENERATOR
from aitbuild.frontend.model.calling import FlatModel, flat_models
from aitbuild.frontend.model.drawing import add_generator
from aitbuild.frontend.model.fingerprint import fingerprint, state_of
from aitbuild.frontend.model.loading import LoadedModel, load_model
from aitbuild.frontend.quantising.weights import Choice, Quantisation, quantised
from aitbuild.frontend.reference import search
from aitbuild.frontend.reference.calls import as_tensors
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.recording import Doubts, record_all_sizes, record_for_build, results_with
from aitbuild.frontend.reference.watches import choose_watches, with_watched_values
from aitbuild.frontend.tensors import from_array, is_large, is_zero, save_tensors, to_array
from aitbuild.frontend.trace.custom_operators import require_used
from aitbuild.frontend.trace.functions import Tracer, function_of
from aitbuild.frontend.trace.importer import Shared
from aitbuild.frontend.trace.leaves import Leaves
from aitbuild.frontend.trace.sizes_of_one import InexactError
from aitbuild.frontend.user_errors import in_function
from aitbuild.ir.module import Module
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error
from aitbuild.support.files import write_text

if TYPE_CHECKING:
    from aitbuild.frontend.tasks.exporting import TaskExport


@dataclass(frozen=True)
class _TraceRecord:
    """What new weights need to know of the last trace."""

    fingerprint: str
    weights: list[str]
    state: dict[str, bool]  # whether each starts at zero
    large_weights: list[str]
    doubtful_sizes: list[Sequence[dict[str, int]]]  # of each function
    choices: dict[str, Choice]  # of the quantiser
    depends_on_values: bool  # as when the weights came quantised, or PyTorch computed constants from them

    def holds_for(self, model: FlatModel, current_fingerprint: str) -> bool:
        tensors = state_of(model)
        return (
            self.fingerprint == current_fingerprint
            and not self.depends_on_values
            and all(is_zero(tensors[name]) == was_zero for name, was_zero in self.state.items())
            and all(is_large(tensors[name]) == (name in self.large_weights) for name in self.weights if name in tensors)
        )


def export_model(
    loaded: LoadedModel, project: Project, folder: Path, may_reuse_trace: bool = False, watches_operators: bool = False
) -> bool:
    """Returns whether the last trace was reused, which the caller allows when only a checkpoint has changed."""
    models, current = flat_models(loaded, project), fingerprint(loaded.module)
    task = _task_export(loaded, project)
    last = _TraceRecord(**json.loads((folder / export_files.TRACE).read_text())) if may_reuse_trace else None
    if last is not None and last.fingerprint == current and f"model.{GENERATOR}" in last.state:
        add_generator(loaded.module)
    if last is None or loaded.matrices or not last.holds_for(models[0], current):
        tracer = Tracer(models, project)
        while True:
            try:
                _export_anew(tracer, loaded, project, folder, current, watches_operators, task)
                return False
            except InexactError as error:
                tracer.make_exact(error)
    weights = _fresh_weights(models[0], last.weights, folder / export_files.WEIGHTS)
    loaded.require_filled(weights, project)
    done, tensors = _quantised_again(weights, last.choices, project), state_of(models[0])
    with _saving(done.tensors, _changing(weights, tensors, last.state), folder):
        eager, module = Eager(models[0], last.state), Module.read(folder / export_files.GRAPH)
        originals = done.give_to(eager, tensors)
        calls = record_for_build(models, eager, project, module, list(map(Doubts, last.doubtful_sizes)), search.DEFAULT)
        if task:
            task.write(folder)
        save_tensors(folder / export_files.UNQUANTISED, results_with(originals, calls, models, eager))
        save_tensors(folder / export_files.REFERENCE, as_tensors(calls))
        eager.reset()
    return True


def _task_export(loaded: LoadedModel, project: Project) -> "TaskExport | None":
    if not project.manifest.has_tables:
        return None
    from aitbuild.frontend.tasks.exporting import TaskExport  # which needs transformers

    return TaskExport(loaded, project)


def _export_anew(
    tracer: Tracer,
    loaded: LoadedModel,
    project: Project,
    folder: Path,
    current: str,
    watches_operators: bool,
    task: "TaskExport | None",
) -> None:
    models, all_paths = tracer.models, tracer.paths()
    traces = [paths.traces for paths in all_paths]
    shared = Shared(Leaves([trace for own in traces for trace in own]))
    state = {name: is_zero(tensor) for name, tensor in shared.leaves.changed.items()}
    watches = [choose_watches(own, state) if watches_operators else {} for own in traces]
    functions, doubts = [], []
    for model, paths, watched in zip(models, all_paths, watches, strict=True):
        with in_function(model.declared):
            other_paths = tracer.other_paths(paths)  # first, since a trace that does not hold may not import
            function = function_of(paths, project, shared, list(watched))
        functions.append(replace(function, conditions=(*paths.left_to_run, *other_paths.left_to_run)))
        doubts.append(Doubts(paths.doubtful, other_paths.pins, paths.traces))
    module, weights = shared.module(functions)
    require_used(project, module)
    loaded.require_filled(weights | shared.leaves.folded, project)
    if task:
        typical = {name: dim.typical for name, dim in loaded.manifest.dims.items() if loaded.task}
        module = replace(module, notes=replace(module.notes, task=task.description, typical=typical))
    tensors = state_of(models[0])
    module, done = quantised(module, weights, tensors, loaded.matrices, shared.origins, project)

    with _saving(done.tensors, _changing(weights, tensors, state), folder):
        sizes, large = [x.sizes for x in doubts], module.notes.large_weights
        depends_on_values = done.came_quantised or bool(shared.leaves.folded)
        record = _TraceRecord(current, list(weights), state, large, sizes, done.choices, depends_on_values)
        write_text(folder / export_files.GRAPH, module.to_json())
        write_text(folder / export_files.ORIGINS, origins_to_json(shared.origins))
        write_text(folder / export_files.TRACE, json.dumps(asdict(record)))
        eager, budget = Eager(models[0], state), search.DEFAULT
        if watches_operators:
            budget = replace(budget, recorded_bytes=search.FULL.recorded_bytes)
        originals = done.give_to(eager, tensors)
        try:
            calls = record_for_build(models, eager, project, module, doubts, budget)
        except InexactError:  # the model will be traced again, and must be as it was
            for weight, data in originals.items():
                eager.replace(weight, data)
            eager.reset()
            eager.narrow()
            raise
        if watches_operators:
            write_text(folder / export_files.WATCHES, watches_to_json(watched.values() for watched in watches))
            calls = with_watched_values(calls, module, traces, watches, eager)
        if task:
            task.write(folder)
        save_tensors(folder / export_files.UNQUANTISED, results_with(originals, calls, models, eager))
        save_tensors(folder / export_files.REFERENCE, as_tensors(calls))
        eager.reset()


def _quantised_again(
    weights: Mapping[str, torch.Tensor], choices: Mapping[str, Choice], project: Project
) -> Quantisation:
    done = Quantisation(dict(weights))
    for name, choice in choices.items():
        done.add_own(name, choice, project)
    return done


def _changing(weights: Collection[str], registered: Collection[str], state: Collection[str]) -> set[str]:
    """The weights that running the model may change."""
    return {name for name in weights if name in state or name not in registered}


@contextlib.contextmanager
def _saving(weights: Mapping[str, torch.Tensor], changing: Collection[str], folder: Path) -> Iterator[None]:
    """In the background, and so those that are `changing` are copied first."""
    arrays = {name: to_array(x.clone() if name in changing else x) for name, x in weights.items()}
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(write_arrays, folder / export_files.WEIGHTS, arrays)
        yield
        written.result()


def export_all_sizes(project: Project, path: Path, graph: Path | None, draws: bool) -> None:
    """Eager's results for `verify --full`. `draws` says whether the library has a generator of random numbers."""
    models = flat_models(load_model(project), project)
    module = Module.read(graph) if graph else None
    if draws:
        add_generator(models[0].model)
    tensors, eager = state_of(models[0]), Eager(models[0], state=None)
    if project.manifest.options.quantize:
        if graph is None:
            raise Error("verify --full needs the build folder of a quantised library; run `aitbuild` first")
        quantisation_in(graph.parent, tensors, project).give_to(eager, tensors)
    save_tensors(path, as_tensors(record_all_sizes(models, eager, project, module)))


def quantisation_in(folder: Path, tensors: Mapping[str, torch.Tensor], project: Project) -> Quantisation:
    """What our own quantiser made of a model's tensors in its last export."""
    record = _TraceRecord(**json.loads((folder / export_files.TRACE).read_text()))
    return _quantised_again(tensors, record.choices, project)


def _fresh_weights(model: FlatModel, names: list[str], last: Path) -> dict[str, torch.Tensor]:
    """What is no parameter or buffer is a constant of the trace, which the fingerprint shows to be unchanged."""
    state = state_of(model)
    constants = MappedArrays(last)
    return {name: state[name] if name in state else from_array(constants[name].copy()) for name in names}
