"""Matmul epilogues on small integers, where every right answer is exact."""

import torch

from tests.support.building import Function, build, spec
from tests.support.running import Session, assert_matches, eager, random_inputs

ROWS = (1, 2, 5, 6, 7, 31, 33, 63, 64, 65, 127, 129, 145, 257)  # on both sides of every tile's edge
# Columns and depth: just off the tiles and odd; a multiple of 8 that fills no tile; and past the ring of stages.
SHAPES = ((1, 1), (33, 63), (130, 65), (200, 72), (255, 129), (264, 712))


def _epilogues(product, scalar, row, column, full):
    shared = (product + column) * row
    return product * 2 + scalar, shared.relu() - full, shared * shared.sign() + full * column, shared > 0, product.mT


def check_epilogues(folder, target, dtype, columns, depth, batched, rows=ROWS):
    """Returns the number of kernels that a call launches."""
    batch = ("b", 2) if batched else ()
    operands = [spec(dtype), spec(dtype, *batch, "m", 1), spec(dtype, columns), spec(dtype, *batch, "m", columns)]
    inputs = [spec(dtype, *batch, "m", depth), *operands]
    if batched:
        inputs.append(spec(dtype, "b", 1, depth, columns))
        module = Function(lambda w, a, *rest: _epilogues(a @ rest[-1], *rest[:-1]))
    else:
        weight = torch.randint(-2, 3, (columns, depth), generator=torch.Generator().manual_seed(0))
        module = Function(
            lambda w, a, *rest: _epilogues(a @ w.weight.T, *rest), weight=weight.to(getattr(torch, dtype))
        )
    built = build(folder, module, inputs, {"m": max(rows)} | ({"b": 3} if batched else {}), target)
    with Session(built.library) as session:
        for count in rows:
            values = random_inputs(inputs, {"m": count, "b": 1 + count % 3}, integers=True)
            assert_matches(session.run(values), eager(module, values), 0, f"with {count} rows")
    return built.launches
