"""The export step: a model becomes a graph, its weights, and eager's results."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors
import torch

from aitbuild import export_files
from aitbuild.files import write_text
from aitbuild.frontend import references, samples
from aitbuild.frontend.calling import FlatModel
from aitbuild.frontend.eager import Eager
from aitbuild.frontend.faithfulness import require_faithful
from aitbuild.frontend.fingerprint import fingerprint, state_of
from aitbuild.frontend.importer import import_trace
from aitbuild.frontend.loading import LoadedModel, load_model
from aitbuild.frontend.taps import choose_taps, with_taps
from aitbuild.frontend.tensors import is_zero, save_tensors
from aitbuild.frontend.tracing import trace
from aitbuild.manifest.project import Project
from aitbuild.origins import origins_to_json, taps_to_json


@dataclass(frozen=True)
class _TraceRecord:
    """What new weights need to know of the last trace."""

    fingerprint: str
    weights: list[str]
    state: dict[str, bool]  # whether each starts at zero
    doubtful_sizes: list[dict[str, int]]

    def holds_for(self, model: FlatModel, current_fingerprint: str) -> bool:
        tensors = state_of(model)
        return self.fingerprint == current_fingerprint and all(is_zero(tensors[x]) == y for x, y in self.state.items())


def export_model(
    loaded: LoadedModel, project: Project, folder: Path, may_reuse_trace: bool = False, has_taps: bool = False
) -> bool:
    """Returns whether the last trace was reused, which the caller allows when only a checkpoint has changed."""
    model, current = FlatModel(loaded, project), fingerprint(loaded.module)
    record = _TraceRecord(**json.loads((folder / export_files.TRACE).read_text())) if may_reuse_trace else None
    traced, taps = None, {}
    if record is not None and record.holds_for(model, current):
        weights = _fresh_weights(model, record.weights, folder / export_files.WEIGHTS)
    else:
        traced = trace(model, loaded.manifest)
        if has_taps:
            taps = choose_taps(traced)
            write_text(folder / export_files.TAPS, taps_to_json(taps.values()))
        imported = import_trace(traced, project, loaded.manifest, list(taps))
        weights = imported.weights
        record = _TraceRecord(current, list(weights), imported.state, imported.doubtful_sizes)
        write_text(folder / export_files.GRAPH, imported.module.to_json())
        write_text(folder / export_files.ORIGINS, origins_to_json(imported.origins))
        write_text(folder / export_files.TRACE, json.dumps(asdict(record)))

    if untrained := sorted(loaded.untrained & {name.removeprefix("model.") for name in weights}):
        message = f"the checkpoint lacks weights that would stay random: {', '.join(untrained[:8])}"
        raise project.error(("model",), f"{message}; choose another `class`, or leave their results out with `outputs`")
    save_tensors(folder / export_files.WEIGHTS, weights)
    sizes = [] if loaded.manifest.verify.inputs else samples.quick_sizes(loaded.manifest, record.doubtful_sizes)
    eager = Eager(model, record.state)
    recorded = references.record(eager, project, loaded.manifest, sizes)
    if traced is not None:
        require_faithful(traced, eager, project, loaded.manifest, record.doubtful_sizes)
        recorded = with_taps(recorded, traced, list(taps), eager) if has_taps else recorded
    save_tensors(folder / export_files.REFERENCE, recorded)
    eager.reset()
    return traced is None


def record_full_reference(project: Project, path: Path) -> None:
    loaded = load_model(project)
    eager = Eager(FlatModel(loaded, project), state=None)
    save_tensors(path, references.record(eager, project, loaded.manifest, samples.full_sizes(loaded.manifest)))


def _fresh_weights(model: FlatModel, names: list[str], last: Path) -> dict[str, torch.Tensor]:
    """What is no parameter or buffer is a constant of the trace, which the fingerprint shows to be unchanged."""
    state = state_of(model)
    with safetensors.safe_open(last, framework="pt") as constants:
        return {name: state[name] if name in state else constants.get_tensor(name) for name in names}
