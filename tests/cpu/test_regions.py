"""Loops as regions: what a recurrent layer stores, and loops inside loops."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from aitbuild.ir import graph as ir
from aitbuild.ir import loops, ops, views
from aitbuild.ir.module import Module
from aitbuild.ir.scalar import apply
from tests.support.building import Function, build, export, finish, spec
from tests.support.running import assert_matches, eager


class Reading(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.lstm, self.read = nn.LSTM(4, 64), read

    def forward(self, x):
        return self.read(*self.lstm(x))


@pytest.mark.parametrize(
    ("read", "kept_steps"),
    [(lambda steps, last: (steps[-1], last[1]), 0), (lambda steps, last: steps.mean(0), 1000)],
)
def test_a_recurrent_layer_keeps_only_the_steps_that_are_read(read, kept_steps, tmp_path):
    module = Reading(read)
    built = build(tmp_path, module, [spec("float32", "length", 2, 4)], {"length": 1000}, as_one_file=True)
    step_bytes, gate_steps = 2 * 64 * 4, 4 * 1000  # the input's share of the gates is computed ahead
    assert 0 < built.plan.metadata["workspace_bytes"] / step_bytes - gate_steps - kept_steps < 10
    with built.session() as session:
        for length in (1, 2, 7):
            x = torch.randn(length, 2, 4)
            assert_matches(session.run([x]), eager(module, [x]), 1e-5)


def _nested(w, x):
    total, rows = x[0, 0], []
    for row in x:
        inner, cells = total, []
        for cell in row:
            cells.append(inner := (inner @ w.matrix + cell).tanh())
        rows.append(torch.stack(cells).cumsum(0) + total)
        total = inner - total
    return total, torch.stack(rows)


def _nested_in_regions(x, matrix):
    def outer(row_step, carried):
        def inner(cell_step, values):
            cell = loops.at_step(loops.at_step(x, row_step.as_index), cell_step.as_index)
            following = ops.pointwise(lambda a, b: apply("tanh", a + b), ops.matmul(values[0], matrix), cell)
            return [following], [following]

        [last], [cells] = loops.loop("cell", x.shape[1], carried, inner, parent=row_step)
        row = ops.pointwise(lambda a, b: a + b, ops.scan("sum", cells, 0), carried[0])
        return [ops.pointwise(lambda a, b: a - b, last, carried[0])], [row]

    first = views.reshape(views.narrow(views.narrow(x, 0, 0, 1), 1, 0, 1), x.shape[2:])
    [total], [rows] = loops.loop("row", x.shape[0], [first], outer)
    return total, rows


def test_a_loop_inside_a_loop(tmp_path):
    """The traced graph is unrolled. The same in regions must match eager, in the interpreter and compiled."""
    module = Function(_nested, matrix=torch.randn(8, 8) / 3)
    job = export(tmp_path, module, [spec("float32", 3, 5, 2, 8)], verifies=True)
    traced = Module.read(path := job.folders.export / "graph.json")
    x, matrix = (next(x for x in traced.graph.nodes if isinstance(x.op, kind)) for kind in (ir.Input, ir.Weight))
    function = replace(traced.functions[0], graph=ir.Graph(_nested_in_regions(x, matrix), {}))
    path.write_text(replace(traced, functions=(function,)).to_json())
    built = finish(job, as_one_file=True)
    assert built.launches < 10 and built.verification and all(row.passed for row in built.verification)
