"""The tables of tune, profile, bench and accuracy, and what diagnose found."""

import json
from collections.abc import Sequence

from tabulate import tabulate

from aitbuild.cli.formats import duration, parameters, rate, some
from aitbuild.formats.signature import FORWARD
from aitbuild.measure.accuracy import Accuracy
from aitbuild.measure.diagnosis import Finding
from aitbuild.measure.inputs import call_text, sizes_text
from aitbuild.measure.latency import Race
from aitbuild.measure.profiles import Profile
from aitbuild.measure.tuner import Ranking


def _remark(is_chosen: bool, is_default: bool) -> str:
    return ", ".join(word for word, holds in (("chosen", is_chosen), ("untuned", is_default)) if holds)


def ranking_text(target: str, ranking: Ranking) -> str:
    rows = [
        (
            duration(x.seconds) if x.seconds else "-",
            parameters(x.parameters),
            x.failure or _remark(is_chosen=x.parameters == ranking.winner, is_default=x.is_default),
        )
        for x in ranking.candidates
    ]
    return f"{target}: {ranking.kernel}, {ranking.bucket}\n{_table(rows, ('latency', 'candidate', ''), 'rll')}\n"


def accuracy_text(found: Accuracy) -> str:
    rows = [(name, f"relative error {error:.2g}") for name, error in found.errors.items()]
    rows += [(name, f"{share:.2%} of the elements are equal") for name, share in found.agreements.items()]
    if scores := found.language:
        change = scores.perplexity / scores.original_perplexity - 1
        rows += [
            ("perplexity", f"{scores.perplexity:.3f}, from {scores.original_perplexity:.3f}: {change:+.2%}"),
            ("KL divergence", f"{scores.kl_divergence:.2g} nats a token"),
            ("top-1 agreement", f"{scores.top1_agreement:.1%} of {scores.tokens} tokens"),
        ]
    parts = [
        f"The library against the original model, on {found.inputs}:",
        tabulate(rows, tablefmt="plain", disable_numparse=True),
    ]
    if found.layers:
        losses = [(f"{x.error:.2g}", " to ".join(dict.fromkeys((x.layers[0], x.layers[-1])))) for x in found.layers]
        parts += [
            "",
            "The layers that lose most, each quantised alone:",
            _table(losses, ("relative error", "layer"), "rl"),
        ]
    return "\n".join(parts)


def profile_text(profile: Profile) -> str:
    total = sum(kernel.seconds for kernel in profile.kernels) or 1.0
    rows = [
        (
            *(duration(x.seconds), f"{x.seconds / total:.1%}", str(x.launches)),
            *(rate(x.operations, x.seconds), rate(x.bytes, x.seconds), x.description, some(x.layers, 2)),
        )
        for x in profile.kernels
    ]
    table = _table(rows, ("time", "share", "launches", "FLOP/s", "bytes/s", "kernel", "layers"), "rrrrrll")
    call = call_text(profile.function, profile.sizes)
    call = call if profile.function == FORWARD else f"for {call}"
    return f"{duration(profile.seconds)} {call}, on {profile.device}\n{table}\n"


def race_text(race: Race) -> str:
    contenders = {"aitbuild": race.aitbuild, "eager PyTorch": race.eager}
    rows = [(name, *map(duration, x.seconds.values()), str(x.calls)) for name, x in contenders.items()]
    ratio = race.eager.seconds["p50"] / race.aitbuild.seconds["p50"]
    call = f"At {sizes_text(race.sizes)}" if race.function == FORWARD else call_text(race.function, race.sizes)
    heading = f"{call}: {ratio:.2f} times eager's speed, with a relative error of {race.error:.1e}"
    return f"{heading}\n{_table(rows, ('', *race.eager.seconds, 'calls'), 'lrrrr')}\n"


def finding_text(finding: Finding | None) -> str:
    if finding is None:
        return (
            "no layer departs from eager PyTorch, or gives NaN or infinity\n"
            "  the largest sizes were not tried; to look at one, give its inputs as verify.inputs"
        )
    origin = finding.origin
    lines = [f"on inputs of {finding.inputs}, {f'{origin.operator} ' if origin else ''}{finding.problem}"]
    if origin:
        lines.append(str(origin))
    lines.append(finding.advice)
    if finding.keep_float32:
        lines.append(f"try options.keep_float32: {json.dumps(finding.keep_float32)}")
    return "\n  ".join(lines)


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str], alignments: str) -> str:
    sides = [{"l": "left", "r": "right"}[letter] for letter in alignments]
    return tabulate(rows, headers, disable_numparse=True, colalign=sides if rows else None)
