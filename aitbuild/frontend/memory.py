"""Refuses a model that remembers something outside its buffers. A library would forget it between calls."""

from collections.abc import Sequence

import torch

from aitbuild.errors import Error
from aitbuild.frontend.eager import Eager
from aitbuild.frontend.faithfulness import difference
from aitbuild.frontend.fingerprint import attribute_fingerprints, fingerprint

_NOISE = 1e-5
_ADVICE = "keep what it remembers in a registered buffer, and pass random numbers in as an input"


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
    changed = [name for name, digest in attribute_fingerprints(model).items() if attributes.get(name) != digest]
    names = ", ".join(name.removeprefix("model.") for name in changed[:4])
    if differs:
        cause = f"since it changes the plain attribute {names}" if changed else "though none of its buffers changes"
        raise Error(f"the model gives another result when it is called again, {cause}; {_ADVICE}")
    if changed:
        raise Error(f"every call changes the model's plain attribute {names}, and a library would not; {_ADVICE}")
