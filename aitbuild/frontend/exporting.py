"""The export step: a model becomes a graph, its weights, and eager's results."""

from pathlib import Path

from aitbuild import export_files
from aitbuild.files import write_text
from aitbuild.frontend import references, samples
from aitbuild.frontend.calling import FlatModel
from aitbuild.frontend.importer import import_trace
from aitbuild.frontend.loading import LoadedModel, load_model
from aitbuild.frontend.tensors import save_tensors
from aitbuild.frontend.tracing import trace
from aitbuild.manifest.project import Project
from aitbuild.origins import origins_to_json


def export_model(loaded: LoadedModel, project: Project, folder: Path) -> None:
    model = FlatModel(loaded, project)
    imported = import_trace(trace(model, loaded.manifest), project, loaded.manifest)
    if untrained := sorted(loaded.untrained & {name.removeprefix("model.") for name in imported.weights}):
        message = f"the checkpoint lacks weights that would stay random: {', '.join(untrained[:8])}"
        raise project.error(("model",), f"{message}; choose another `class`, or leave their results out with `outputs`")
    write_text(folder / export_files.GRAPH, imported.module.to_json())
    write_text(folder / export_files.ORIGINS, origins_to_json(imported.origins))
    save_tensors(folder / export_files.WEIGHTS, imported.weights)
    sizes = [] if loaded.manifest.verify.inputs else samples.quick_sizes(loaded.manifest, imported.doubtful_sizes)
    save_tensors(folder / export_files.REFERENCE, references.record(model, project, loaded.manifest, sizes))


def record_full_reference(project: Project, path: Path) -> None:
    loaded = load_model(project)
    sizes = samples.full_sizes(loaded.manifest)
    save_tensors(path, references.record(FlatModel(loaded, project), project, loaded.manifest, sizes))
