"""Sequences of calls that mix a model's functions, as a session makes them."""

import random
from collections.abc import Sequence
from dataclasses import replace

from aitbuild.frontend.reference.calls import Call, Inputs
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.recorder import CALL_FAILURES, Recorder

Request = tuple[Recorder, Inputs]

_SHUFFLED_ROUNDS = 3


def observers_of(recorder: Recorder, examples: Sequence[Request]) -> list[Request]:
    """The other functions that read what this one writes. With no graph, any may."""

    def observes(other: Recorder) -> bool:
        if recorder.function is None or other.function is None:
            return True
        return bool(recorder.function.changed_state & other.function.read_state)

    return [(other, inputs) for other, inputs in examples if other is not recorder and observes(other)]


def mixed_calls(recorders: Sequence[Recorder], eager: Eager) -> list[Call]:
    """All functions twice in the manifest's order; then shuffled, at any small sizes; then once at large sizes."""
    small = {recorder: recorder.inputs(is_large=False) for recorder in recorders}
    in_order = [(recorder, inputs[-min(back, len(inputs))]) for back in (1, 2) for recorder, inputs in small.items()]
    generator = random.Random(0)
    order = generator.sample([*recorders] * _SHUFFLED_ROUNDS, _SHUFFLED_ROUNDS * len(recorders))
    shuffled = [(recorder, generator.choice(small[recorder])) for recorder in order]
    calls = _sequence(in_order, eager, is_large=False) + _sequence(shuffled, eager, is_large=False)
    if any(recorder.observers and recorder.inputs(is_large=True) for recorder in recorders):
        large = [(x, next(iter(x.inputs(is_large=True)), small[x][-1])) for x in recorders]
        calls += _sequence(large, eager, is_large=True)
    return calls


def _sequence(requests: Sequence[Request], eager: Eager, is_large: bool) -> list[Call]:
    """A call that eager refuses is left out. It may have changed the state, so the others are made again."""
    eager.reset()
    calls: list[Call] = []
    for position, (recorder, inputs) in enumerate(requests):
        try:
            calls.append(replace(recorder.next_call(inputs, is_large), continues=bool(calls)))
        except CALL_FAILURES:
            return _sequence([*requests[:position], *requests[position + 1 :]], eager, is_large)
    return calls
