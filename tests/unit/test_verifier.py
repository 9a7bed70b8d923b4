"""The IR's verifier names the rule that a malformed node breaks."""

import pytest

from aitbuild.formats.dtypes import FLOAT32, INT64
from aitbuild.ir import graph as ir
from aitbuild.ir import loops, ops, views
from aitbuild.ir.graph import Graph, Node
from aitbuild.ir.index import ZERO
from aitbuild.ir.scalar import Operand, from_index
from aitbuild.ir.shapes import as_shape, coords
from aitbuild.ir.verifier import MalformedGraphError, verify


def tensor(*sizes, dtype=FLOAT32):
    return Node(ir.Input(0), (), as_shape(sizes), dtype)


def altered(node, op=None, args=None, shape=None, dtype=None):
    return Node(op or node.op, args or node.args, as_shape(shape) if shape else node.shape, dtype or node.dtype)


X, INDICES = tensor(2, 3), tensor(2, 3, dtype=INT64)
HEADS = tensor(2, 4, 8)
[FINAL], [STACKED] = loops.loop("t", ZERO + 3, [X], lambda _, carried: ([ops.copy(carried[0])], carried))
[OTHER], _ = loops.loop("u", ZERO + 3, [X], lambda _, carried: (carried, []))
LOOP, (CARRIED, STRANGERS) = FINAL.args[0], (x.args[0].args[0] for x in (FINAL, OTHER))
GOOD = {
    "final": FINAL,
    "stacked": STACKED,
    "map": ops.pointwise(lambda a: a * a, X),
    "view": views.transpose(X),
    "pad": views.pad(X, [(ZERO, ZERO), (ZERO + 1, ZERO)]),
    "concat": ops.concat([X, X], 0),
    "gather": ops.take_along(X, INDICES, 1),
    "scatter": ops.scatter("set", X, X, [0, INDICES], wraps=False),
    "scan": ops.scan("sum", X, 1),
    "reduce": ops.reduce("sum", X, [1]),
    "matmul": ops.matmul(X, tensor(3, 5)),
    "attention": ops.attention(HEADS, HEADS, HEADS, tensor(2, 4, 4), 1.0),
}
STRANGER = coords(as_shape([7]))[0]
BAD = [
    ("sizes depend on dims alone", Node(ir.Input(0), (), (STRANGER,), FLOAT32)),
    ("a leaf has no arguments", altered(X, args=(INDICES,))),
    ("arguments have the node's shape", altered(GOOD["map"], shape=[3, 2])),
    ("operands are typed as arguments", altered(GOOD["map"], args=(INDICES,))),
    ("the expression has the node's type", Node(ir.Map(Operand(FLOAT32, 0)), (X,), X.shape, INT64)),
    ("coordinates are the node's", Node(ir.Map(from_index(STRANGER)), (), X.shape, INT64)),
    ("one index for each axis", altered(GOOD["view"], args=(tensor(6),))),
    ("a view keeps the type", altered(GOOD["view"], dtype=INT64)),
    ("a mask has a fill", altered(GOOD["pad"], op=ir.View(GOOD["pad"].op.source, None, GOOD["pad"].op.mask, None))),
    ("lengths add up", altered(GOOD["concat"], shape=[5, 3])),
    ("other sizes agree", altered(GOOD["concat"], args=(X, tensor(2, 4)))),
    ("types agree", altered(GOOD["concat"], args=(X, INDICES))),
    ("one entry for each axis", altered(GOOD["gather"], args=(X,))),
    ("indices are integers", altered(GOOD["gather"], args=(X, X))),
    ("the base has the node's shape", altered(GOOD["scatter"], shape=[4, 3])),
    ("indices are integers", altered(GOOD["scatter"], args=(X, X, X))),
    ("arguments have the node's shape", altered(GOOD["scan"], shape=[2, 4])),
    ("reduced axes have size 1", altered(GOOD["reduce"], shape=[2, 3])),
    ("inner sizes agree", altered(GOOD["matmul"], args=(X, tensor(4, 5)))),
    ("outer sizes agree", altered(GOOD["matmul"], shape=[2, 6])),
    ("batches agree", altered(GOOD["attention"], shape=[3, 4, 8])),
    ("heads agree", altered(GOOD["attention"], shape=[2, 4, 9])),
    ("lengths agree", altered(GOOD["attention"], args=(HEADS, HEADS, HEADS, tensor(2, 4, 5)))),
    ("a value leaves a loop only as its result", ops.pointwise(lambda a, b: a + b, CARRIED, STRANGERS)),
    ("a loop is read by its results alone", Node(ir.Reduce("sum", ()), (LOOP,), (), FLOAT32)),
    ("the first value has the node's shape", altered(CARRIED, shape=[3, 2])),
    ("the first value comes from outside the loop", altered(CARRIED, args=(CARRIED,))),
    ("it lists its carried values", altered(LOOP, args=(X, *LOOP.args[1:]))),
    ("a step keeps their shapes", altered(LOOP, args=(CARRIED, HEADS))),
    ("it is stored as in the loop", altered(FINAL, dtype=INT64)),
    ("it has every step", altered(STACKED, shape=[2, 2, 3])),
]


@pytest.mark.parametrize(("rule", "node"), BAD, ids=[rule for rule, _ in BAD])
def test_a_malformed_node_among_good_ones(rule, node):
    verify(Graph(tuple(GOOD.values()), {}), "the test")
    with pytest.raises(MalformedGraphError, match=f"^after the test: .* breaks the rule: {rule}$"):
        verify(Graph((*GOOD.values(), node), {}), "the test")


def test_an_output_inside_a_loop():
    with pytest.raises(MalformedGraphError, match="lies inside a loop"):
        verify(Graph((CARRIED,), {}), "the test")
