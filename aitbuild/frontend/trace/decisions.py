"""The questions that a model's own code asks about its sizes while it is traced.

Torch takes every dynamic size to be 2 or more. It answers `batch == 1` or `h * w > 3` from that, and keeps no record.
"""

import contextlib
import itertools
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from aitbuild.frontend.trace.conversions import Conversions
from aitbuild.frontend.user_errors import is_users

Places = dict[sympy.Basic, str]  # conditions, each with its line of the model
Decisions = Places  # what the trace took to be true, and where the model asked


@contextlib.contextmanager
def recording_decisions() -> Iterator[Decisions]:
    decisions: Decisions = {}

    def recording(decide: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def decide_and_record(value: Any) -> bool:
            caller, expr = sys._getframe(1), value.node.expr
            answer = decide(value)
            if is_users(caller.f_code.co_filename):
                question = sympy.Ne(expr, 0) if isinstance(value, torch.SymInt) else expr
                place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
                decisions.setdefault(question if answer else sympy.Not(question), place)
            return answer

        return decide_and_record

    with contextlib.ExitStack() as patches:
        for kind in (torch.SymBool, torch.SymInt):
            patches.enter_context(mock.patch.object(kind, "__bool__", recording(kind.__bool__)))
        yield decisions


@contextlib.contextmanager
def placing_guards(places: Places, conversions: Conversions) -> Iterator[None]:
    """Notes the line of the model that gives rise to each of torch's own records."""
    evaluate = ShapeEnv.evaluate_expr

    def evaluate_and_place(environment: ShapeEnv, *args: Any, **kwargs: Any) -> Any:
        count = len(environment.guards)
        answer = evaluate(environment, *args, **kwargs)
        for guard in environment.guards[count:]:
            for frame, line in _line_of_the_model():
                file = frame.f_code.co_filename
                places.setdefault(guard.expr, f"{file}:{line}: {linecache.getline(file, line).strip()}")
                if isinstance(guard.expr, sympy.Eq) and guard.expr.rhs.is_number:
                    conversions.learn_from(frame, line)
        return answer

    with mock.patch.object(ShapeEnv, "evaluate_expr", evaluate_and_place):
        yield


def _line_of_the_model() -> list[tuple[FrameType, int]]:
    """The innermost, if there is one."""
    stack = traceback.walk_stack(None)
    inside = itertools.takewhile(lambda x: not x[0].f_globals.get("__name__", "").startswith("torch.export"), stack)
    return [(frame, line) for frame, line in inside if is_users(frame.f_code.co_filename)][:1]
