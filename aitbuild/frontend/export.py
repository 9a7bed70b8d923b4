"""The export step: a model becomes a graph, its weights, and eager's results."""

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from aitbuild.formats import export_files
from aitbuild.formats.arrays import MappedArrays, write_arrays
from aitbuild.formats.origins import origins_to_json, taps_to_json
from aitbuild.frontend import samples
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.model.fingerprint import attribute_fingerprints, fingerprint, state_of
from aitbuild.frontend.model.loading import LoadedModel, load_model
from aitbuild.frontend.reference import search
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.faithfulness import require_faithful
from aitbuild.frontend.reference.hidden_state import require_no_first_impression, require_no_hidden_state
from aitbuild.frontend.reference.recorder import Recorder
from aitbuild.frontend.reference.taps import choose_taps, with_taps
from aitbuild.frontend.tensors import from_array, is_large, is_zero, save_tensors, to_array
from aitbuild.frontend.trace.importer import import_trace
from aitbuild.frontend.trace.sizes_of_one import find_other_paths
from aitbuild.frontend.trace.tracing import Trace, trace
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.ir.module import Module
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest
from aitbuild.support.files import write_text


@dataclass(frozen=True)
class _TraceRecord:
    """What new weights need to know of the last trace."""

    fingerprint: str
    weights: list[str]
    state: dict[str, bool]  # whether each starts at zero
    large_weights: list[str]
    doubtful_sizes: list[dict[str, int]]

    def holds_for(self, model: FlatModel, current_fingerprint: str) -> bool:
        tensors = state_of(model)
        return (
            self.fingerprint == current_fingerprint
            and all(is_zero(tensors[name]) == was_zero for name, was_zero in self.state.items())
            and all(is_large(tensors[name]) == (name in self.large_weights) for name in self.weights if name in tensors)
        )


def export_model(
    loaded: LoadedModel, project: Project, folder: Path, may_reuse_trace: bool = False, has_taps: bool = False
) -> bool:
    """Returns whether the last trace was reused, which the caller allows when only a checkpoint has changed."""
    model, current = FlatModel(loaded, project), fingerprint(loaded.module)
    last = _TraceRecord(**json.loads((folder / export_files.TRACE).read_text())) if may_reuse_trace else None
    if last is not None and last.holds_for(model, current):
        weights = _fresh_weights(model, last.weights, folder / export_files.WEIGHTS)
        loaded.require_filled(weights, project)
        with _saving(weights, state_of(model).keys() - last.state, folder):
            _record_references(model, project, loaded.manifest, folder, last, Module.read(folder / export_files.GRAPH))
        return True

    manifest, traced = loaded.manifest, trace(model, loaded.manifest)
    taps = choose_taps(traced) if has_taps else None
    if taps is not None:
        write_text(folder / export_files.TAPS, taps_to_json(taps.values()))
    imported = import_trace(traced, project, manifest, list(taps or ()))
    loaded.require_filled(imported.weights, project)
    with _saving(imported.weights, state_of(model).keys() - imported.state, folder):
        other_paths = find_other_paths(model, traced, project, manifest)
        module = replace(imported.module, conditions=(*imported.module.conditions, *other_paths.left_to_run))
        record = _TraceRecord(
            current, list(imported.weights), imported.state, module.notes.large_weights, imported.doubtful_sizes
        )
        write_text(folder / export_files.GRAPH, module.to_json())
        write_text(folder / export_files.ORIGINS, origins_to_json(imported.origins))
        write_text(folder / export_files.TRACE, json.dumps(asdict(record)))
        _record_references(model, project, manifest, folder, record, module, traced, other_paths.pins, taps)
    return False


@contextlib.contextmanager
def _saving(weights: Mapping[str, torch.Tensor], unchanging: Collection[str], folder: Path) -> Iterator[None]:
    """In the background. Those that running the model may change meanwhile are copied first."""
    arrays = {name: to_array(x if name in unchanging else x.clone()) for name, x in weights.items()}
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(write_arrays, folder / export_files.WEIGHTS, arrays)
        yield
        written.result()


def _record_references(
    model: FlatModel,
    project: Project,
    manifest: Manifest,
    folder: Path,
    record: _TraceRecord,
    module: Module,
    traced: Trace | None = None,
    pins: Sequence[samples.Sizes] = (),
    taps: Collection[torch.fx.Node] | None = None,
) -> None:
    """Runs the model in PyTorch, and refuses it if a library could not do the same. `traced` is a fresh trace."""
    eager = Eager(model, record.state)
    unused = attribute_fingerprints(model)
    recorder = Recorder(eager, project, manifest, module)
    recorder.record_samples()
    if not manifest.verify.inputs:
        small = search.small_sizes(manifest, record.doubtful_sizes)
        recorder.record_small([sizes for sizes in small if search.is_supported(module, sizes)])
    with running_user_code("running the model in PyTorch again"):
        require_no_hidden_state(model, eager, *recorder.two_inputs())
        if traced is not None:
            require_no_first_impression(model, eager, traced, unused, recorder.two_inputs()[1])
    if traced is not None:
        require_faithful(traced, eager, project, manifest, record.doubtful_sizes, _sizes_along(pins, manifest, module))
    if not manifest.verify.inputs:
        budget = (
            replace(search.DEFAULT, recorded_bytes=search.FULL.recorded_bytes) if taps is not None else search.DEFAULT
        )
        recorder.record_large(search.larger_sizes(manifest, module, budget))
    recorded = recorder.tensors()
    if traced is not None and taps is not None:
        recorded = with_taps(recorded, traced, list(taps), eager)
    save_tensors(folder / export_files.REFERENCE, recorded)
    eager.reset()


def record_all_sizes(project: Project, path: Path, graph: Path | None) -> None:
    loaded, module = load_model(project), Module.read(graph) if graph else None
    manifest = loaded.manifest
    recorder = Recorder(Eager(FlatModel(loaded, project), state=None), project, manifest, module)
    recorder.record_samples()
    small = search.small_sizes(manifest)
    large = search.named_sizes(manifest) + (search.larger_sizes(manifest, module, search.FULL) if module else [])
    all_sizes = [sizes for sizes in search.distinct(small + large) if not module or search.is_supported(module, sizes)]
    recorder.record_small([sizes for sizes in all_sizes if sizes in small])
    recorder.record_large([sizes for sizes in all_sizes if sizes not in small])
    save_tensors(path, recorder.tensors())


def _sizes_along(pins: Sequence[samples.Sizes], manifest: Manifest, module: Module) -> list[samples.Sizes]:
    """For each set of pinned dims, the others small and as large as is quick."""
    odd, most = samples.tracing_sizes(manifest), {dim.name: dim.max for dim in manifest.dim_ranges()}
    large = (search.largest_towards(module, odd | pin, most | pin, search.DEFAULT, share=0.03) for pin in pins)
    return [*(odd | pin for pin in pins), *filter(None, large)]


def _fresh_weights(model: FlatModel, names: list[str], last: Path) -> dict[str, torch.Tensor]:
    """What is no parameter or buffer is a constant of the trace, which the fingerprint shows to be unchanged."""
    state = state_of(model)
    constants = MappedArrays(last)
    return {name: state[name] if name in state else from_array(constants[name].copy()) for name in names}
