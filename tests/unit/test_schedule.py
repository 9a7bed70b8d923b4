"""A schedule's text, and the faults that its verifier finds."""

from dataclasses import replace

import pytest

from aitbuild.formats.dtypes import FLOAT32, INT64
from aitbuild.ir import graph as ir
from aitbuild.ir import loops, ops, views
from aitbuild.ir.graph import Graph, Node
from aitbuild.ir.index import Dim
from aitbuild.ir.scalar import apply
from aitbuild.ir.shapes import as_shape
from aitbuild.ir.verifier import MalformedGraphError
from aitbuild.schedule.memory import plan_arena
from aitbuild.schedule.text import to_text
from aitbuild.schedule.tree import Repeat, schedule
from aitbuild.schedule.verifier import MalformedScheduleError, verify
from tests.support.choosing import backend_of

STEPS = Dim("steps", 1, 4).as_index
X = Node(ir.Input(0), (), as_shape([STEPS, 64]), FLOAT32)
STATE = Node(ir.State("first", True), (), as_shape([64]), FLOAT32)


def _step(region, carried):
    total = ops.scan("sum", ops.pointwise(lambda a, b: a + b, carried[0], loops.at_step(X, region.as_index)), 0)
    following = ops.scan("max", total, 0)
    return [following], [ops.pointwise(lambda a: apply("exp", a), following)]


[FINAL], [STACKED] = loops.loop("t", STEPS, [STATE], _step)
GRAPH = Graph((ops.scan("sum", STACKED, 0), ops.assign(STATE, FINAL)), {})
SCHEDULE = schedule(GRAPH, Graph((), {}), [FLOAT32], backend_of("cpu").capabilities)
ARENA = plan_arena(SCHEDULE, [STATE])
FIRST, LOOP, *LAST = SCHEDULE.steps
[TOTAL], CARRIED = LOOP.body[0].spec.written, FINAL.args[0].args[0]


def test_the_text_shows_the_tree_and_the_two_buffers_of_a_carried_value():
    verify(SCHEDULE, ARENA, GRAPH)
    assert to_text(SCHEDULE, ARENA).splitlines() == [
        "@256[0] = pointwise(@0)",
        "for t in range(steps):",
        "  @1792 = scan(@256[mod(t, 2)], input0)",
        "  @256[mod(t + 1, 2)], @768 = scan(@1792)",
        "output0 = scan(@768)",
        "@768 = pointwise(@256[mod(steps, 2)])",
        "@0 = pointwise(@768)",
    ]


def storing_to(kernel, target):
    return replace(kernel, spec=replace(kernel.spec, stores=(replace(kernel.spec.stores[0], target=target),)))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((LOOP, FIRST, *LAST), "before any kernel has written it"),
        ((FIRST, Repeat(LOOP.region, LOOP.body[::-1]), *LAST), "before any kernel has written it"),
        ((FIRST, *LOOP.body, *LAST), "outside its loop"),
        ((FIRST, LOOP, *LAST[1:]), "no kernel writes the output"),
        ((storing_to(FIRST, Node(ir.Packed(0), (), STATE.shape, FLOAT32)), *SCHEDULE.steps), "writes to the constant"),
    ],
)
def test_kernels_in_a_wrong_order(steps, message):
    with pytest.raises(MalformedScheduleError, match=message):
        verify(replace(SCHEDULE, steps=steps), ARENA, GRAPH)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ({TOTAL: ARENA.offsets[TOTAL] - 4}, "misaligned"),
        ({TOTAL: ARENA.size}, "outside the arena"),
        ({TOTAL: None}, "has no place"),
        ({TOTAL: 0}, "State .* is still needed"),
        ({TOTAL: ARENA.offsets[CARRIED] + 256}, "Carried .* is still needed"),
        ({TOTAL: ARENA.offsets[STACKED] + 256}, "is still needed"),
    ],
)
def test_tensors_in_wrong_places(offsets, message):
    placed = {node: offset for node, offset in (ARENA.offsets | offsets).items() if offset is not None}
    with pytest.raises(MalformedScheduleError, match=message):
        verify(SCHEDULE, replace(ARENA, offsets=placed), GRAPH)


def test_a_malformed_node_that_the_scheduler_added():
    wrong = Node(ir.Pieces("sum"), (X,), X.shape, INT64)
    with pytest.raises(MalformedGraphError, match="after fusion"):
        verify(replace(SCHEDULE, steps=(storing_to(FIRST, wrong), *SCHEDULE.steps)), ARENA, GRAPH)


def _concatenation():
    parts = [
        ops.pointwise(lambda a, n=n: a + n, ops.reduce("sum", ops.scan(kind, X, 0), [0]))
        for n, kind in enumerate(("sum", "max"))
    ]
    whole = ops.concat(parts, 0)
    graph = Graph((ops.matmul(whole, views.transpose(X)),), {})
    return whole, graph, schedule(graph, Graph((), {}), [FLOAT32], backend_of("cpu").capabilities)


def test_a_concatenation_keeps_its_first_part_until_it_is_read():
    whole, graph, scheduled = _concatenation()
    arena, steps = plan_arena(scheduled), scheduled.steps
    verify(scheduled, arena, graph)
    first, second = (number for number, step in enumerate(steps) if whole in step.spec.written)
    [between] = steps[first + 1].spec.written
    overlapping = replace(arena, offsets={**arena.offsets, between: arena.offsets[whole]}, size=2 * arena.size)
    with pytest.raises(MalformedScheduleError, match="is still needed"):
        verify(scheduled, overlapping, graph)
    with pytest.raises(MalformedScheduleError, match="which has been read already"):
        verify(replace(scheduled, steps=(*steps[:second], *steps[second + 1 :], steps[second])), arena, graph)


@pytest.mark.parametrize(("width", "writers"), [(32, 2), (16, 1)])
def test_a_concatenation_is_written_in_place_only_if_a_third_of_it_can_be(width, writers):
    whole = ops.concat([X, ops.matmul(X, Node(ir.Packed(0), (), as_shape([64, width]), FLOAT32))], 1)
    graph = Graph((ops.matmul(whole, Node(ir.Packed(1), (), as_shape([64 + width, 8]), FLOAT32)),), {})
    kernels = schedule(graph, Graph((X, X), {}), [FLOAT32], backend_of("cpu").capabilities).kernels
    assert sum(whole in kernel.spec.written for kernel in kernels) == writers
