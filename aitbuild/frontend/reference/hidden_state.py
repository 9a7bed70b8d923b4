"""Refuses a model that remembers something outside its buffers. A library would forget it between calls.

A cache of constants that the first call fills passes, and so does a record that the model only writes.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from aitbuild.frontend.model.buffers import slots_of
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.model.fingerprint import attribute_fingerprints, plain_attributes
from aitbuild.frontend.reference.counters import trial_values
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.faithfulness import difference, replay_tolerance
from aitbuild.frontend.reference.replay import Replay
from aitbuild.frontend.tensors import tensors_in
from aitbuild.frontend.trace.tracing import Trace
from aitbuild.support.errors import Error

Inputs = Sequence[torch.Tensor]

_NOISE = 1e-5
_USE_A_BUFFER = "keep what it remembers in a registered buffer that has a first value"
_ADVICE = "keep what it remembers in a registered buffer, and pass random numbers in as an input"
_LONG_HISTORY = 20_000


def require_no_hidden_state(model: FlatModel, eager: Eager, first: Inputs, second: Inputs) -> None:
    """The same inputs must give the same results after a call with others, and after any number of calls."""
    expected = eager.first_call(model, first).outputs
    eager.reset()
    before = attribute_fingerprints(model)
    _require_no_feedback(model, eager, second)
    differs = difference(eager.first_call(model, first).outputs, expected) > _NOISE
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


def require_no_first_impression(trace: Trace, eager: Eager, unused: dict[str, str], later: Inputs) -> None:
    """What any function's first call stores must not depend on its inputs. A trace treats every call as the first.

    `unused` has the attributes' fingerprints from before those calls.
    """
    model = trace.model
    if changed := _changed(unused, model):
        expected = eager.first_call(model, later).outputs
        if difference(Replay(trace, eager).results(later), expected) > replay_tolerance(eager, later):
            call = "an earlier call" if model.declared.key else "its first call"
            raise Error(f"the model remembers {call} in the plain attribute {_shown(changed)}; {_USE_A_BUFFER}")


def require_nothing_passed_on(calls: Sequence[tuple[FlatModel, Inputs]], eager: Eager) -> None:
    """No function's result may depend on a plain attribute that another function keeps changing."""

    def changed_by(model: FlatModel, inputs: Inputs) -> list[str]:
        before = attribute_fingerprints(model)
        eager.first_call(model, inputs)
        return _changed(before, model)

    writers = [call for call in calls if changed_by(*call)]
    for (writer, writer_inputs), (reader, inputs) in itertools.product(writers, calls):
        if reader is writer:
            continue
        expected = eager.first_call(reader, inputs).outputs
        read = changed_by(writer, writer_inputs)
        if difference(eager.first_call(reader, inputs).outputs, expected) <= _NOISE:
            counters = [name for name in read if isinstance(plain_attributes(reader).get(name), int | float | list)]
            own = changed_by(reader, inputs)  # it reads these in order to count too
            read = [
                name
                for name in counters
                if _matters_later(reader, name, eager, inputs, expected)
                or (name not in own and _is_read(reader, name, eager, inputs))
            ]
        if read:
            raise Error(
                f"the function '{reader.declared.name}' reads the plain attribute {_shown(read)}, "
                f"which '{writer.declared.name}' changes; {_USE_A_BUFFER}"
            )


@contextlib.contextmanager
def refusing_replaced_data(model: FlatModel) -> Iterator[None]:
    """Tracing does not see `buffer.data = value`, so another function would never get that value."""
    before = [(slot, slot.tensor.data) for slot in slots_of(model)]
    yield
    for slot, data in before:
        if slot.tensor.dtype == data.dtype and slot.tensor.data_ptr() != data.data_ptr():
            name = _shown([slot.path])
            raise Error(f"the model assigns to {name}.data, which tracing cannot see; write {name}.copy_(...) instead")


def _require_no_feedback(model: FlatModel, eager: Eager, inputs: Inputs) -> None:
    """A running maximum is memory even while the test data leaves it unchanged."""
    before = dict(_tensors_in_attributes(model))
    if not before:  # watching is slow
        eager.first_call(model, inputs)
        return
    with _Watching(inputs) as watch:
        eager.first_call(model, inputs)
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


def _matters_later(model: FlatModel, name: str, eager: Eager, inputs: Inputs, expected: Inputs) -> bool:
    """Tries a counter, or a list that grows, as it might be after more calls. Anything else may matter."""
    owner, _, attribute = name.rpartition(".")
    module = model.get_submodule(owner)
    value = getattr(module, attribute)
    futures: Iterable[Any]
    if isinstance(value, bool):
        futures = [False, True]
    elif isinstance(value, int | float):
        futures = trial_values(int if isinstance(value, int) else float)
    elif type(value) is list and value:
        futures = [value + value[-1:] * _LONG_HISTORY]
    else:
        return True
    for future in futures:
        with mock.patch.object(module, attribute, future):
            if difference(eager.first_call(model, inputs).outputs, expected) > _NOISE:
                return True
    return False


def _is_read(model: FlatModel, name: str, eager: Eager, inputs: Inputs) -> bool:
    """Whether a call fails without the attribute."""
    owner, _, attribute = name.rpartition(".")
    with mock.patch.dict(vars(model.get_submodule(owner))) as attributes:
        del attributes[attribute]
        try:
            eager.first_call(model, inputs)
        except AttributeError:
            return True
    return False


def _tensors_in_attributes(model: FlatModel) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in plain_attributes(model).items():
        for path, leaf in pytree.tree_leaves_with_path(value):
            if isinstance(leaf, torch.Tensor):
                yield name + pytree.keystr(path), leaf


def _changed(before: dict[str, str], model: FlatModel) -> list[str]:
    now = attribute_fingerprints(model)
    filled = [name for name in before if name not in now and name in dict(model.named_buffers())]
    return [name for name, digest in now.items() if before.get(name) != digest] + filled


def _shown(names: list[str]) -> str:
    return ", ".join(name.removeprefix("model.") for name in names[:4])
