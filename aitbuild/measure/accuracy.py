"""What quantising and `precision` cost: a library beside the original model in eager PyTorch."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from aitbuild.formats import export_files
from aitbuild.formats.arrays import Array
from aitbuild.loader.calling import BaseModel
from aitbuild.loader.remote import connect
from aitbuild.manifest.project import Project
from aitbuild.measure.language import Decoder, LanguageScores, Scoring, rows_of
from aitbuild.measure.quantisation import Distances
from aitbuild.measure.recorded import cases_in, read_recorded
from aitbuild.support.errors import Error

if TYPE_CHECKING:
    from aitbuild.frontend.reference.original import Original

_LAYERS_SECONDS = 90  # for trying each weight alone; neighbours are tried together where that would take longer
_LAYERS_TOKENS = 64
_MOST_LAYERS = 10  # that are reported


@dataclass(frozen=True)
class Text:
    text: str
    tokenizer: str
    most_tokens: int
    window: int
    function: int


@dataclass(frozen=True)
class LayerLoss:
    layers: list[str]
    error: float  # relative, in the output that moves most when these alone are quantised


@dataclass(frozen=True)
class Accuracy:
    inputs: str  # what it was measured on
    errors: dict[str, float]  # relative, of each float output
    agreements: dict[str, float]  # the share of equal elements, of each other output
    layers: list[LayerLoss]  # those that lose most come first
    language: LanguageScores | None


@dataclass(frozen=True)
class _Call:
    function: int
    inputs: list[Array]
    continues: bool
    following: Sequence[int] = ()  # of a text: the token after each of the call's


def measure(project: Project, export: Path, runner: Sequence[str], text: Text | None) -> Accuracy:
    """It runs in a child process, since it imports torch."""
    from aitbuild.frontend.reference.original import Original

    original = Original(project, export)
    with connect(runner) as library:
        if text:
            source, calls = "the text", list(_text_calls(text, library))
            trial = list(
                _text_calls(Text(text.text, text.tokenizer, _LAYERS_TOKENS, text.window, text.function), library)
            )
        else:
            source, calls = _sample_calls(original, library, export)
            trial = _last_chains(calls)
        distances, agreements, scoring = Distances(), dict[str, tuple[int, int]](), Scoring()
        for call in calls:
            if not call.continues:
                library.reset()
            expected = _run_original(original, call)
            results = library.run_flat([x.copy() for x in call.inputs], call.function)
            for name, result, wanted in zip(_output_names(library, call), results, expected, strict=True):
                distances.add(name, result, wanted)
                if "float" not in wanted.dtype.name and wanted.size:
                    equal, count = agreements.get(name, (0, 0))
                    agreements[name] = equal + int((result == wanted).sum()), count + wanted.size
            if call.following:
                logits = (rows_of(x[0], len(call.following), call.inputs[0].shape[-1]) for x in (results, expected))
                scoring.add(next(logits), next(logits), call.following)
    shares = {name: equal / count for name, (equal, count) in agreements.items()}
    return Accuracy(source, distances.errors, shares, _losses(original, trial), scoring.scores if text else None)


def _run_original(original: "Original", call: _Call) -> list[Array]:
    try:
        return original.run(call.function, call.inputs, call.continues)
    except Error as error:
        if not call.following:
            raise
        highest = max(int(x.max()) for x in call.inputs)
        hints = [f"The tokenizer gave the token {highest}. If the model has no such token, give its own as --tokenizer"]
        if call.continues:
            hints.append("If the model's cache is full, give its length as --window")
        raise Error("\n".join([str(error), *hints])) from None


def _output_names(library: BaseModel, call: _Call) -> list[str]:
    function = library.described[call.function]
    prefix = f"{function.name}." if len(library.described) > 1 else ""
    return [prefix + port.name for port in function.signature.outputs]


def _text_calls(text: Text, library: BaseModel) -> Iterator[_Call]:
    from aitbuild.frontend.reference.original import tokens_of

    decoder = Decoder(library.described[text.function].signature, bool(library.metadata["state"]))
    tokens, length = tokens_of(text.text, text.tokenizer)[: text.most_tokens + 1], decoder.longest_window(text.window)
    length = min(length, library.metadata.get("task", {}).get("context", length))
    if len(tokens) < 2:
        raise Error("the text needs at least two tokens")
    for start in range(0, len(tokens) - 1, length):
        position = start
        for inputs, count in decoder.calls(tokens[:-1][start : start + length]):
            yield _Call(text.function, inputs, position > start, tokens[position + 1 : position + 1 + count])
            position += count


def _sample_calls(original: "Original", library: BaseModel, export: Path) -> tuple[str, list[_Call]]:
    """The build's own small cases, which are the user's samples where there are any."""
    cases = cases_in(read_recorded(export / export_files.REFERENCE), library.described)
    calls = [_Call(case.function, case.inputs, case.continues) for case in cases if not case.is_large]
    return "verify.inputs" if original.has_samples else "random inputs", calls


def _last_chains(calls: Sequence[_Call]) -> list[_Call]:
    """For each function, the last call that it begins with, and those that continue that one."""
    chains: dict[int, list[_Call]] = {}
    chain: list[_Call] = []
    for call in calls:
        if not call.continues:
            chain = chains[call.function] = []
        chain.append(call)
    return [call for chain in chains.values() for call in chain]


def _losses(original: "Original", calls: Sequence[_Call]) -> list[LayerLoss]:
    if not (names := original.quantised_weights):
        return []
    start = time.monotonic()
    expected = [original.run(x.function, x.inputs, x.continues) for x in calls]
    together = math.ceil(len(names) * (time.monotonic() - start) / _LAYERS_SECONDS)
    losses = []
    for first in range(0, len(names), together):
        distances, chosen = Distances(), names[first : first + together]
        with original.with_quantised(chosen):
            for call, wanted in zip(calls, expected, strict=True):
                for number, result in enumerate(original.run(call.function, call.inputs, call.continues)):
                    distances.add(f"{call.function}/{number}", result, wanted[number])
        layers = [name.removeprefix("model.").removesuffix(".weight") for name in chosen]
        losses.append(LayerLoss(layers, max(distances.errors.values(), default=0.0)))
    return sorted(losses, key=lambda loss: -loss.error)[:_MOST_LAYERS]
