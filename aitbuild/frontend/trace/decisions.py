"""The questions that a model's own code asks about its sizes while it is traced.

Torch takes every dynamic size to be 2 or more. It answers `batch == 1` or `h * w > 3` from that, and keeps no record.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import sympy
import torch

from aitbuild.frontend.user_errors import is_users

Decisions = dict[sympy.Basic, str]  # what the trace took to be true, and where the model asked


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
