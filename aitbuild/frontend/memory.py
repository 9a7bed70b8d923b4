"""Refuses a model that remembers something outside its buffers. A library would forget it between calls."""

from collections.abc import Sequence

import torch

from aitbuild.errors import Error
from aitbuild.frontend.eager import Eager
from aitbuild.frontend.faithfulness import difference
from aitbuild.frontend.fingerprint import attribute_fingerprints, fingerprint
from aitbuild.frontend.replay import Replay
from aitbuild.frontend.tracing import Trace

_NOISE = 1e-5
_ADVICE = "keep what it remembers in a registered buffer, and pass random numbers in as an input"


def require_no_first_impression(
    model: torch.nn.Module, eager: Eager, trace: Trace, unused: dict[str, str], later: Sequence[torch.Tensor]
) -> None:
    """What the first call stores must not depend on its inputs, since the trace treats every call as the first.

    `unused` has the attributes' fingerprints from before that call.
    """
    if names := _changed(unused, model):
        expected = eager.first_call(later).outputs
        if difference(Replay(trace, eager).results(later), expected) > (5e-2 if eager.meets_halves(later) else 1e-3):
            raise Error(f"the model remembers its first call in the plain attribute {names}; {_ADVICE}")


def require_no_hidden_state(
    model: torch.nn.Module, eager: Eager, first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]
) -> None:
    """The same inputs must give the same results, and leave the same attributes, after a call with others.

    A cache that the first call fills passes, and so does a hook that keeps the last call's features.
    """

    def call_again() -> list[torch.Tensor]:
        eager.first_call(second)
        outputs = eager.first_call(first).outputs
        eager.reset()
        return outputs

    eager.first_call(second)  # which may have the larger sizes, and grow a cache
    expected = eager.first_call(first).outputs
    eager.reset()
    before = fingerprint(model)
    differs = difference(call_again(), expected) > _NOISE
    if not differs and fingerprint(model) == before:
        return
    attributes = attribute_fingerprints(model)
    call_again()
    names = _changed(attributes, model)
    if differs:
        cause = f"since it changes the plain attribute {names}" if names else "though none of its buffers changes"
        raise Error(f"the model gives another result when it is called again, {cause}; {_ADVICE}")
    if names:
        raise Error(f"every call changes the model's plain attribute {names}, and a library would not; {_ADVICE}")


def _changed(before: dict[str, str], model: torch.nn.Module) -> str:
    names = [name for name, digest in attribute_fingerprints(model).items() if before.get(name) != digest]
    return ", ".join(name.removeprefix("model.") for name in names[:4])
