"""A model's functions, each from the traces of all its paths."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from aitbuild.formats.dtypes import BY_NAME, MAX_RANK
from aitbuild.formats.signature import OutputPort, Signature
from aitbuild.frontend.lowering import is_lowered, name_of
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.model.drawing import add_generator, has_generator
from aitbuild.frontend.trace.importer import Shared, import_trace
from aitbuild.frontend.trace.paths import Path, Paths, find_paths
from aitbuild.frontend.trace.sizes_of_one import InexactError, OtherPaths, find_other_paths
from aitbuild.frontend.trace.tracing import Trace, inputs_of, needed_for
from aitbuild.frontend.trace.trials import in_words
from aitbuild.frontend.user_errors import in_function
from aitbuild.ir import verifier
from aitbuild.ir.counted import counts_in
from aitbuild.ir.graph import Graph
from aitbuild.ir.module import Function
from aitbuild.ir.padding import at_bounds
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error


class Tracer:
    """Traces each function once, and again whenever one of its dims turns out to need paths for a size of 1."""

    def __init__(self, models: Sequence[FlatModel], project: Project) -> None:
        self.models, self._project = models, project
        self._exact: dict[str, set[str]] = {model.declared.name: set() for model in models}
        self._paths: dict[str, Paths] = {}

    def paths(self) -> list[Paths]:
        for model in self.models:
            if (name := model.declared.name) not in self._paths:
                with in_function(model.declared):
                    self._paths[name] = find_paths(model, self._project, self._exact[name])
        module, traces = self.models[0].model, (trace for paths in self._paths.values() for trace in paths.traces)
        is_exported = self._project.manifest.model.exported is not None
        if not has_generator(module) and any(_draws(trace, is_exported) for trace in traces):
            add_generator(module)
            self._paths.clear()
            return self.paths()
        return [self._paths[model.declared.name] for model in self.models]

    def other_paths(self, paths: Paths) -> OtherPaths:
        return find_other_paths(paths, self._project, self._exact[paths.traces[0].model.declared.name])

    def make_exact(self, error: InexactError) -> None:
        exact = self._exact[error.declared.name]
        if exact >= error.sizes.keys():
            message = (
                f"the model does something else when {in_words(error.sizes)} than it does while it is traced; "
                f"change min, max or multiple_of to leave that out{error.place}"
            )
            with in_function(error.declared):
                raise self._project.error(("dims", next(iter(error.sizes))), message) from None
        exact.update(error.sizes)
        del self._paths[error.declared.name]


def _draws(trace: Trace, is_exported: bool) -> bool:
    """Whether its results depend on random numbers. Many models draw some that only training uses."""

    def is_draw(node: Any) -> bool:
        if name_of(node.target) in ("dropout", "native_dropout"):
            # An exported program with dropout was most likely saved in training mode by mistake, and is refused.
            return not is_exported and bool(node.args[1]) and node.args[2] is not False
        return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and not is_lowered(node.target)

    return any(map(is_draw, needed_for(trace.program.graph, trace.results)))


def function_of(paths: Paths, project: Project, shared: Shared, watched: Sequence[torch.fx.Node]) -> Function:
    """`watched` become further outputs."""
    graphs = [_imported(path, project, shared, watched) for path in paths.paths]
    signature = _signature(paths, graphs, len(watched), project)
    model, bounded = paths.traces[0].model, [port.is_bounded for port in signature.outputs]
    constants = {name: json.dumps(value) for name, value in model.declared.constants.items()}
    functions = []
    for path, graph in zip(paths.paths, graphs, strict=True):
        padded = at_bounds(graph, bounded, shared.origin_numbers)
        verifier.verify(padded, "import")
        function = Function(model.declared.name, padded, signature, (), constants, model.arguments.in_calling_order())
        functions.append(replace(function, is_taken=path.is_taken, least=path.least))
    return replace(functions[0], other_paths=tuple(functions[1:]))


def _imported(path: Path, project: Project, shared: Shared, watched: Sequence[torch.fx.Node]) -> Graph:
    trace, declared = path.trace, path.trace.model.declared
    if not trace.output_names and not (declared.key and trace.mutated):
        raise Error("the model returns no tensor" + (", and changes no buffer or input" if declared.key else ""))
    return import_trace(trace, trace.sizes(path.is_taken), project.manifest, shared, watched)


def _signature(paths: Paths, graphs: Sequence[Graph], watch_count: int, project: Project) -> Signature:
    first, declared = paths.paths[0], paths.traces[0].model.declared
    for path, graph in zip(paths.paths, graphs, strict=True):
        forms = [[(x.dtype, x.rank) for x in own.results] for own in (graphs[0], graph)]
        if forms[0] != forms[1] or path.trace.structure != first.trace.structure:
            message = (
                f"the model's results have another rank, type or structure when {in_words(path.least)} than when "
                f"{in_words(first.least)}; make them alike, as with squeeze(axis) for squeeze(), or change min or max"
            )
            raise project.error(("dims", *list(path.least)[:1]), message)
    names = [*first.trace.output_names, *(f"watch/{number}" for number in range(watch_count))]
    outputs = []
    for name, output, *others in zip(names, *(graph.results for graph in graphs), strict=True):
        if output.dtype.name not in BY_NAME:
            raise Error(f"the model's result '{name}' has type {output.dtype}; convert it to a wider one")
        if output.rank > MAX_RANK:
            raise Error(f"the model's result '{name}' has rank {output.rank}, and the limit is {MAX_RANK}")
        is_bounded = any(counts_in(size) for x in (output, *others) for size in x.shape)
        outputs.append(OutputPort(name, output.dtype.name, is_bounded))
    mutated = {n for trace in paths.traces for n, x in enumerate(inputs_of(trace.program)) if x in trace.mutated}
    inputs = (replace(port, is_mutated=n in mutated) for n, port in enumerate(declared.input_ports()))
    return Signature(declared.dim_ranges(), tuple(inputs), tuple(outputs), first.trace.structure)
