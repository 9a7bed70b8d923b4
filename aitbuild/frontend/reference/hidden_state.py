"""Refuses a model that remembers something outside its buffers. A library would forget it between calls.

A cache of constants that the first call fills passes, and so does a record that the model only writes.
"""

from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from aitbuild.frontend.model.fingerprint import attribute_fingerprints, plain_attributes
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.faithfulness import difference, replay_tolerance
from aitbuild.frontend.reference.replay import Replay
from aitbuild.frontend.tensors import tensors_in
from aitbuild.frontend.trace.tracing import Trace
from aitbuild.support.errors import Error

Inputs = Sequence[torch.Tensor]

_NOISE = 1e-5
_ADVICE = "keep what it remembers in a registered buffer, and pass random numbers in as an input"
_MANY_CALLS = 720720 * 16000  # which most periods divide
_LONG_HISTORY = 20_000


def require_no_hidden_state(model: torch.nn.Module, eager: Eager, first: Inputs, second: Inputs) -> None:
    """The same inputs must give the same results after a call with others, and after any number of calls."""
    expected = eager.first_call(first).outputs
    eager.reset()
    before = attribute_fingerprints(model)
    _require_no_feedback(model, eager, second)
    differs = difference(eager.first_call(first).outputs, expected) > _NOISE
    eager.reset()
    changed = _changed(before, model)
    if differs:
        cause = (
            f"since it changes the plain attribute {_shown(changed)}"
            if changed
            else "though none of its buffers changes"
        )
        raise Error(f"the model gives another result when it is called again, {cause}; {_ADVICE}")
    if read := [name for name in changed if _matters_later(model, name, eager, first, expected)]:
        raise Error(
            f"the model's result depends on its earlier calls, by the plain attribute {_shown(read)}; {_ADVICE}"
        )


def require_no_first_impression(
    model: torch.nn.Module, eager: Eager, trace: Trace, unused: dict[str, str], later: Inputs
) -> None:
    """What the first call stores must not depend on its inputs, since the trace treats every call as the first.

    `unused` has the attributes' fingerprints from before that call.
    """
    if changed := _changed(unused, model):
        expected = eager.first_call(later).outputs
        if difference(Replay(trace, eager).results(later), expected) > replay_tolerance(eager, later):
            raise Error(f"the model remembers its first call in the plain attribute {_shown(changed)}; {_ADVICE}")


def _require_no_feedback(model: torch.nn.Module, eager: Eager, inputs: Inputs) -> None:
    """A running maximum is memory even while the test data leaves it unchanged."""
    before = dict(_tensors_in_attributes(model))
    if not before:  # watching is slow
        eager.first_call(inputs)
        return
    with _Watching(inputs) as watch:
        eager.first_call(inputs)
    fed_back = [
        name
        for name, tensor in _tensors_in_attributes(model)
        if name in before and before[name] in watch.read and tensor in watch.from_inputs
    ]
    if fed_back:
        raise Error(f"the model reads the plain attribute {_shown(fed_back)} and updates it from its inputs; {_ADVICE}")


class _Watching(TorchDispatchMode):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.read: Any = WeakTensorKeyDictionary()
        self.from_inputs: Any = WeakTensorKeyDictionary(dict.fromkeys(inputs))

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        operands = tensors_in((args, kwargs))
        self.read.update(dict.fromkeys(operands))
        takes_only_the_shape = function.__name__.startswith("new_") or "_like" in function.__name__
        if not takes_only_the_shape and any(operand in self.from_inputs for operand in operands):
            self.from_inputs.update(dict.fromkeys(tensors_in(result)))
        return result


def _matters_later(model: torch.nn.Module, name: str, eager: Eager, inputs: Inputs, expected: Inputs) -> bool:
    """Tries a counter, or a list that grows, as it might be after very many calls. Anything else may matter."""
    owner, _, attribute = name.rpartition(".")
    module = model.get_submodule(owner)
    value = getattr(module, attribute)
    futures: list[Any]
    if isinstance(value, int | float):
        futures = [type(value)(count) for count in (0, _MANY_CALLS - 1, _MANY_CALLS)]
    elif type(value) is list and value:
        futures = [value + value[-1:] * _LONG_HISTORY]
    else:
        return True
    for future in futures:
        with mock.patch.object(module, attribute, future):
            if difference(eager.first_call(inputs).outputs, expected) > _NOISE:
                return True
    return False


def _tensors_in_attributes(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in plain_attributes(model).items():
        for path, leaf in pytree.tree_leaves_with_path(value):
            if isinstance(leaf, torch.Tensor):
                yield name + pytree.keystr(path), leaf


def _changed(before: dict[str, str], model: torch.nn.Module) -> list[str]:
    return [name for name, digest in attribute_fingerprints(model).items() if before.get(name) != digest]


def _shown(names: list[str]) -> str:
    return ", ".join(name.removeprefix("model.") for name in names[:4])
