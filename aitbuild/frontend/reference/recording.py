"""Runs every function of a model in PyTorch, and refuses the model if a library could not do the same."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from aitbuild.frontend import samples
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.model.fingerprint import attribute_fingerprints
from aitbuild.frontend.reference import search
from aitbuild.frontend.reference.calls import Call
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.faithfulness import require_faithful
from aitbuild.frontend.reference.hidden_state import (
    refusing_replaced_data,
    require_no_first_impression,
    require_no_hidden_state,
    require_nothing_passed_on,
)
from aitbuild.frontend.reference.mixing import mixed_calls, observers_of
from aitbuild.frontend.reference.recorder import Recorder
from aitbuild.frontend.trace.tracing import Trace
from aitbuild.frontend.user_errors import in_function, running_user_code
from aitbuild.ir.module import Module
from aitbuild.manifest.project import Project


@dataclass(frozen=True)
class Doubts:
    """The sizes at which one function's trace may not hold."""

    sizes: Sequence[samples.Sizes]
    pins: Sequence[samples.Sizes] = ()  # dims at which the model is known to decide otherwise
    traces: Sequence[Trace] = ()  # of its paths, if they are fresh and so must be compared with eager


def record_for_build(
    models: Sequence[FlatModel],
    eager: Eager,
    project: Project,
    module: Module,
    doubts: Sequence[Doubts],
    budget: search.Budget,
) -> list[Call]:
    unused = [attribute_fingerprints(model) for model in models]
    with refusing_replaced_data(models[0]) if len(models) > 1 else contextlib.nullcontext():
        recorders = _recorders(models, eager, project, module)
        for recorder, own in zip(recorders, doubts, strict=True):
            with in_function(recorder.declared):
                recorder.record_samples()
                if not recorder.declared.samples:
                    recorder.record_small(recorder.supported(search.small_sizes(recorder.declared, own.sizes)))
    for recorder, own, fingerprints in zip(recorders, doubts, unused, strict=True):
        with in_function(recorder.declared):
            _require_buildable(recorder, eager, project, own, fingerprints)
    if len(recorders) > 1:
        with running_user_code("running the model in PyTorch again"):
            require_nothing_passed_on([(x.model, x.inputs(is_large=False)[-1]) for x in recorders], eager)
    for recorder, function, share in zip(recorders, module.functions, search.budgets_for(module, budget), strict=True):
        if not recorder.declared.samples:
            recorder.record_large(search.larger_sizes(recorder.declared, function, share))
    return _all_calls(recorders, eager)


def results_with(
    weights: Mapping[torch.Tensor, torch.Tensor], calls: Sequence[Call], models: Sequence[FlatModel], eager: Eager
) -> dict[str, torch.Tensor]:
    """The small calls' outputs once those weights have that data, which they keep. Their names are as recorded."""
    for weight, data in weights.items():
        eager.replace(weight, data)
    outputs: dict[str, torch.Tensor] = {}
    with running_user_code("running the unquantised model in PyTorch"):
        for number, call in enumerate(calls):
            if weights and not call.is_large:
                results = (eager.next_call if call.continues else eager.first_call)(models[call.function], call.inputs)
                outputs |= {f"{number}/output/{position}": x for position, x in enumerate(results.outputs)}
    return outputs


def record_all_sizes(models: Sequence[FlatModel], eager: Eager, project: Project, module: Module | None) -> list[Call]:
    """For `verify --full`."""
    recorders = _recorders(models, eager, project, module)
    for recorder in recorders:
        declared = recorder.declared
        each_path = [dict(path.least) for path in recorder.function.paths] if recorder.function else []
        small, large = search.small_sizes(declared, each_path), search.named_sizes(declared)
        if module and recorder.function:
            budget = search.budgets_for(module, search.FULL)[recorder.number]
            large += search.larger_sizes(declared, recorder.function, budget)
        all_sizes = recorder.supported(search.distinct(small + large))
        with in_function(declared):
            recorder.record_samples()
            recorder.record_small([sizes for sizes in all_sizes if sizes in small])
            recorder.record_large([sizes for sizes in all_sizes if sizes not in small])
    return _all_calls(recorders, eager)


def _recorders(models: Sequence[FlatModel], eager: Eager, project: Project, module: Module | None) -> list[Recorder]:
    recorders = [Recorder(eager, project, model, number, module) for number, model in enumerate(models)]
    examples = []
    for recorder in recorders if len(recorders) > 1 else ():
        with in_function(recorder.declared):
            examples.append((recorder, recorder.example()))
    for recorder in recorders:
        recorder.observers = observers_of(recorder, examples)
    return recorders


def _all_calls(recorders: Sequence[Recorder], eager: Eager) -> list[Call]:
    own = [call for recorder in recorders for call in recorder.calls]
    return own + mixed_calls(recorders, eager) if len(recorders) > 1 else own


def _require_buildable(
    recorder: Recorder, eager: Eager, project: Project, doubts: Doubts, unused: dict[str, str]
) -> None:
    inputs, function = recorder.inputs(is_large=False), recorder.function
    assert function is not None
    with running_user_code("running the model in PyTorch again"):
        require_no_hidden_state(recorder.model, eager, inputs[0], inputs[-1])
        if doubts.traces:
            trace = doubts.traces[function.path_number(function.atoms_for(x.shape for x in inputs[-1]))]
            require_no_first_impression(trace, eager, unused, inputs[-1])
    if doubts.traces:
        require_faithful(doubts.traces, function, eager, project, doubts.sizes, _sizes_along(doubts.pins, recorder))


def _sizes_along(pins: Sequence[samples.Sizes], recorder: Recorder) -> list[samples.Sizes]:
    """For each set of pinned dims, the others small and as large as is quick."""
    declared, function = recorder.declared, recorder.function
    assert function is not None
    odd, most = samples.tracing_sizes(declared), {dim.name: dim.max for dim in declared.dim_ranges()}
    large = (search.largest_towards(function, odd | pin, most | pin, search.DEFAULT, share=0.03) for pin in pins)
    return [*(odd | pin for pin in pins), *filter(None, large)]
