"""Python's own `if` on a value in a tensor.

The function is traced once for each way that it can go, all in one graph, and its results are chosen from those. What
the ways have in common is computed once, since equal nodes merge. A way that raises becomes a check.
"""

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true

from aitbuild.frontend.lowering import selections
from aitbuild.frontend.user_errors import is_users
from aitbuild.support.errors import Error

MOST_WAYS = 8
# The messages of assertions that are only marks: what follows counts where the condition holds, or everywhere again.
# The second ends a way, and its condition says whether that was taken.
ONLY_WHERE, EVERYWHERE = "aitbuild: only where", "aitbuild: everywhere"

Values = list[Tensor] | None  # the results, and then the inputs and buffers; None for a way that raises


def every_way(run: Callable[[], Sequence[Tensor]], changeable: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """`changeable` has the inputs and the buffers."""
    ways = _Ways(run, changeable)
    if (values := ways.beginning_with([])) is None:
        raise Error("the model raises an error whichever way its branches go")
    count = len(values) - len(changeable)
    for tensor, first, last in zip(changeable, ways.first, values[count:], strict=True):
        if last is not first:
            tensor.copy_(last)
    return tuple(values[:count])


class _Ways(torch.overrides.TorchFunctionMode):
    def __init__(self, run: Callable[[], Sequence[Tensor]], changeable: Sequence[Tensor]) -> None:
        super().__init__()
        self._run, self._changeable, self._count = run, changeable, 0
        self.first = [tensor.clone() for tensor in changeable]
        self._answers: list[bool] = []  # of the way that is being traced
        self._conditions: list[Tensor] = []
        self._frame: FrameType | None = None  # which asked last

    def beginning_with(self, answers: list[bool]) -> Values:
        """Of all the ways whose first branches go so."""
        self._answers, self._conditions, self._count = list(answers), [], self._count + 1
        values, taken, conditions = self._one_way(), self._answers, self._conditions
        for depth in reversed(range(len(answers), len(conditions))):
            values = _chosen(conditions[depth], values, self.beginning_with([*taken[:depth], False]))
        return values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__bool__ and getattr(args[0], "constant", None) is None:
            return self._decide(args[0].reshape(()).bool())
        return func(*args, **kwargs or {})

    def _one_way(self) -> Values:
        versions = [tensor._version for tensor in self._changeable]
        try:
            # An error leaves the modules that it passed through on the tracer's stack.
            with self, self._deciding_on_numbers(), mock.patch.dict(get_proxy_mode().tracer.module_stack):  # type: ignore[union-attr]
                results = [result.clone() for result in self._run()]
        except Exception as error:
            last_frame, *_ = list(traceback.walk_tb(error.__traceback__))[-1]
            statement = traceback.extract_tb(error.__traceback__)[-1].line or ""
            if last_frame is not self._frame or not statement.startswith(("raise", "assert")):
                raise
            torch._assert_async(
                self._conditions[-1] & ~self._conditions[-1], f"{type(error).__name__} at `{statement}`"
            )
            results = None
        if self._conditions:
            torch._assert_async(self._is_taken(), EVERYWHERE)
        last = list(self.first)
        for number, tensor in enumerate(self._changeable):
            if tensor._version != versions[number]:
                last[number] = tensor.clone()
                tensor.copy_(self.first[number])
        return None if results is None else [*results, *last]

    def _decide(self, condition: Tensor) -> bool:
        self._frame, line = next(x for x in traceback.walk_stack(None) if is_users(x[0].f_code.co_filename))
        if max(self._count, len(self._conditions) + 1) > MOST_WAYS:
            raise Error(
                f"the model can go more than {MOST_WAYS} ways by the values in its tensors; "
                f"use torch.where, torch.cond or torch.while_loop\n  at {self._frame.f_code.co_filename}:{line}"
            )
        self._conditions.append(condition)
        self._answers += [True] * (len(self._conditions) - len(self._answers))
        torch._assert_async(self._is_taken(), ONLY_WHERE)
        return self._answers[len(self._conditions) - 1]

    def _is_taken(self) -> Tensor:
        """This way, as far as it has come."""
        answered = zip(self._conditions, self._answers, strict=False)
        return functools.reduce(torch.logical_and, (x if answer else ~x for x, answer in answered))

    @contextlib.contextmanager
    def _deciding_on_numbers(self) -> Iterator[None]:
        """Such as `item()`, or the size of a selection."""

        def deciding(usual: Callable[[Any], bool]) -> Callable[[Any], bool]:
            def decide(value: Any) -> bool:
                holds: Any = value if isinstance(value, torch.SymBool) else value != 0
                is_known = (
                    holds.node.has_hint() or statically_known_true(holds) or statically_known_true(torch.sym_not(holds))
                )
                if is_known or not is_users(sys._getframe(1).f_code.co_filename):
                    return usual(value)
                return self._decide(torch.full((), holds, dtype=torch.bool))

            return decide

        with contextlib.ExitStack() as patches:
            for kind in (torch.SymBool, torch.SymInt):
                patches.enter_context(mock.patch.object(kind, "__bool__", deciding(kind.__bool__)))
            yield


def _chosen(condition: Tensor, if_true: Values, if_false: Values) -> Values:
    if if_true is None or if_false is None:
        return if_false if if_true is None else if_true
    if [(x.dtype, x.dim()) for x in if_true] != [(x.dtype, x.dim()) for x in if_false]:
        raise Error("the model's results differ in number, rank or type, by the values in its tensors; make them alike")
    return [a if a is b else selections.choose(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]
