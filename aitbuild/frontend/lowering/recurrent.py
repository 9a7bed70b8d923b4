"""LSTM, GRU and plain RNN layers, as loops.

Torch's own operators unroll while they are traced, which fixes the length. So tracing sees this one instead.
"""

from collections.abc import Sequence

import torch

from aitbuild.frontend.lowering.call import Call
from aitbuild.ir import loops, ops, views
from aitbuild.ir.graph import Node, Region
from aitbuild.ir.scalar import Expr, apply, sigmoid
from aitbuild.ir.shapes import coords

CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@torch.library.custom_op("aitbuild::recurrent", mutates_args=())
def _recurrent(
    x: torch.Tensor,
    first: list[torch.Tensor],
    weights: list[torch.Tensor],
    cell: str,
    has_biases: bool,
    directions: int,
) -> list[torch.Tensor]:
    """`x` is [length, batch, features]. Gives the last layer's results, then each kind of last state."""
    how = (has_biases, len(first[0]) // directions, 0.0, False, directions == 2, False)
    return list(getattr(torch, cell)(x, first if cell == "lstm" else first[0], weights, *how))


@_recurrent.register_fake
def _(
    x: torch.Tensor,
    first: list[torch.Tensor],
    weights: list[torch.Tensor],
    cell: str,
    has_biases: bool,
    directions: int,
) -> list[torch.Tensor]:
    return [x.new_empty(*x.shape[:2], directions * first[0].shape[-1]), *(x.new_empty(state.shape) for state in first)]


OPERATOR = torch.ops.aitbuild.recurrent.default


def lower(
    call: Call, x: Node, first: Sequence[Node], weights: Sequence[Node], cell: str, has_biases: bool, directions: int
) -> list[Node]:
    """A layer's directions are a batch, so that one loop runs them both."""
    layers = int(first[0].shape[0]) // directions
    each = len(weights) // layers
    last: list[list[Node]] = []
    for layer in range(layers):
        own = weights[layer * each : (layer + 1) * each]
        stacked = [_stack(own[kind :: each // directions]) for kind in range(each // directions)]
        states = [views.narrow(state, 0, layer * directions, directions) for state in first]
        finals, [every_step] = _layer(f"{call.name}.{layer}", cell, x, states, stacked, has_biases)
        last.append(finals)
        results = _in_time_order(views.transpose(every_step, 0, 1))
        x = views.reshape(views.move_axis(results, 0, 2), (*x.shape[:2], results.shape[-1] * directions))
    return [x, *(ops.concat(states, 0) for states in zip(*last, strict=True))]


def _layer(
    name: str, cell: str, x: Node, first: list[Node], weights: list[Node], has_biases: bool
) -> tuple[list[Node], list[Node]]:
    """Gives the last states, and every step's result. Weights and states have the direction as their first axis."""
    input_weight, hidden_weight, *rest = weights
    input_bias, hidden_bias = rest[:2] if has_biases else (None, None)
    projection = rest[2:] if has_biases else rest
    (length, batch, features), (directions, gates, _) = x.shape, input_weight.shape
    every_direction = views.reshape(input_weight, (directions * gates, features))
    inputs = _linear(x, every_direction, input_bias and views.reshape(input_bias, [directions * gates]))
    inputs = _in_time_order(views.move_axis(views.reshape(inputs, (length, batch, directions, gates)), 2, 0))

    def body(step: Region, states: list[Node]) -> tuple[list[Node], list[Node]]:
        bias = hidden_bias and views.reshape(hidden_bias, (directions, 1, gates))
        hidden = _linear(states[0], hidden_weight, bias)
        following = _cell(cell, loops.at_step(views.transpose(inputs, 0, 1), step.as_index), hidden, states)
        if projection:
            following[0] = _linear(following[0], projection[0], None)
        return following, following[:1]

    return loops.loop(name, length, first, body)


def _cell(cell: str, inputs: Node, hidden: Node, states: list[Node]) -> list[Node]:
    def split(x: Node, count: int) -> list[Node]:
        return [views.narrow(x, -1, x.shape[-1] // count * number, x.shape[-1] // count) for number in range(count)]

    def tanh(value: Expr) -> Expr:
        return apply("tanh", value)

    def gru(reset: Expr, keep: Expr, new: Expr, own_reset: Expr, own_keep: Expr, own_new: Expr, old: Expr) -> Expr:
        candidate = tanh(new + sigmoid(reset + own_reset) * own_new)
        return candidate + sigmoid(keep + own_keep) * (old - candidate)

    def memory(admit: Expr, forget: Expr, new: Expr, old: Expr) -> Expr:
        return sigmoid(forget) * old + sigmoid(admit) * tanh(new)

    dtype = hidden.dtype
    if cell == "gru":
        return [ops.pointwise(gru, *split(inputs, 3), *split(hidden, 3), *states, dtype=dtype)]
    total = ops.pointwise(Expr.__add__, hidden, inputs, dtype=dtype)
    if cell != "lstm":
        return [ops.pointwise(tanh if cell == "rnn_tanh" else lambda v: apply("maximum", v, 0), total, dtype=dtype)]
    *gates, emit = split(total, 4)
    kept = ops.pointwise(memory, *gates, states[1], dtype=dtype)
    return [ops.pointwise(lambda gate, value: sigmoid(gate) * tanh(value), emit, kept, dtype=dtype), kept]


def _linear(x: Node, weight: Node, bias: Node | None) -> Node:
    product = ops.matmul(x, views.transpose(weight))
    return product if bias is None else ops.pointwise(Expr.__add__, product, bias, dtype=x.dtype)


def _stack(parts: Sequence[Node]) -> Node:
    return ops.concat([views.with_rank(part, part.rank + 1) for part in parts], 0)


def _in_time_order(x: Node) -> Node:
    """Of [directions, length, ...]: reverses the second direction, to or from the order of its steps."""
    direction, time, *rest = coords(x.shape)
    point = (direction, time + direction * (x.shape[1] - 1 - time * 2), *rest)
    return views.view(x, x.shape, point, point)
