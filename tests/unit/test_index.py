"""The index simplifier against brute force."""

import itertools
import random

import pytest

from aitbuild.ir.index import OPERATORS, Coord, Dim, combine, const, coord, is_nonnegative
from aitbuild.ir.shapes import as_shape, coords, flatten, unflatten

A, B = Dim("a", 1, 4), Dim("b", 2, 5)
a, b = A.as_index, B.as_index
X, Y, Z = Coord(a * b, "x"), Coord(b, "y"), Coord(const(4), "z")
POINTS = [
    {A: i, B: j, X: x, Y: y, Z: z}
    for i, j in itertools.product(range(1, 5), range(2, 6))
    for x, y, z in itertools.product(range(i * j), range(j), range(4))
]
DIVISORS = [const(n) for n in (1, 2, 3, 4, 6, 8, 12)] + [a, b, a * b, b * 4, b + 1, b * 2 + 2, a * b + a]


def random_expression(rng, depth, points):
    """A simplified expression, and its values at the points as plain Python computes them."""
    if depth == 0:
        leaf = rng.choice([a, b, X.as_index, Y.as_index, Z.as_index, const(rng.randint(-5, 8))])
        return leaf, [leaf.evaluate(point) for point in points]
    left, lefts = random_expression(rng, depth - 1, points)
    kind = rng.choice(["add", "add", "sub", "scale", "scale", "div", "mod", "div", "mod", "min", "max", "rejoin"])
    if kind in ("scale", "div", "mod", "rejoin"):
        right = rng.choice(DIVISORS)
        rights = [right.evaluate(point) for point in points]
    else:
        right, rights = random_expression(rng, rng.randrange(depth), points)
    pairs = list(zip(lefts, rights, strict=True))
    if kind in OPERATORS:
        return combine(kind, left, right), [OPERATORS[kind](m, n) for m, n in pairs]
    if kind == "rejoin":
        return left // right % 3 * right + left % right, [m // n % 3 * n + m % n for m, n in pairs]
    operation = {"add": lambda m, n: m + n, "sub": lambda m, n: m - n, "scale": lambda m, n: m * n}[kind]
    return operation(left, right), [operation(m, n) for m, n in pairs]


@pytest.mark.parametrize("seed", range(8))
def test_simplified_expressions_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(150):
        points = [*rng.sample(POINTS, 60), POINTS[0], POINTS[-1]]
        expression, expected = random_expression(rng, rng.randint(1, 5), points)
        assert [expression.evaluate(point) for point in points] == expected, expression
        assert expression.low <= min(expected) and max(expected) <= expression.high, expression
        assert not is_nonnegative(expression - min(expected) - 1), expression
        assert not is_nonnegative(max(expected) - 1 - expression), expression


@pytest.mark.parametrize("sizes", [(a, b, 8), (a, 3, b, 4), (1, a, 1, b + 1, 2), (a * 2, b + 1, a), (6, 5, 4)])
def test_flatten_and_unflatten_undo_each_other_symbolically(sizes):
    shape = as_shape(sizes)
    assert unflatten(flatten(coords(shape), shape), shape) == coords(shape)
    offset = coord("offset", flatten(tuple(size - 1 for size in shape), shape) + 1)
    assert flatten(unflatten(offset, shape), shape) is offset


def test_lanes_of_a_vector_stay_together_when_heads_are_split():
    chunk, lane = coord("chunk", 96), coord("lane", 8)
    column = chunk * 8 + lane
    assert (column // 64, column % 64) == (chunk // 8, chunk % 8 * 8 + lane)
