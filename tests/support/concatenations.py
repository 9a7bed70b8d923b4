"""Concatenations whose parts are written in place."""

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs


def _convolved(w, x, size=3):
    return F.conv2d(x, w.taps[:, : x.shape[1], :size, :size], padding=size // 2).clamp(-2, 2)


def _skip(w, x):
    """The first part is needed by itself too, and is written long before the second."""
    skip = _convolved(w, x.permute(0, 3, 1, 2))
    return _convolved(w, torch.cat([_convolved(w, _convolved(w, skip), 1), skip], 1)).permute(0, 2, 3, 1)


def _others(w, x):
    image, rows = x.permute(0, 3, 1, 2), x.flatten(1, 2)
    first, second, third = (_convolved(w, image + n) for n in range(3))
    pooled, matrix = F.max_pool2d(third, 3, 1, 1), w.taps[:, :16, 0, 0]
    left, right = (rows + 1) @ matrix, (rows + 2) @ matrix
    odd = [(rows @ matrix[:, a:b]).relu() for a, b in ((0, 3), (3, 8), (8, 16))]
    return (
        _convolved(w, torch.cat([image, first], 1)),  # an input is copied
        _convolved(w, torch.cat([first, image, second], 1), 1),  # and so is a part of another concatenation
        _convolved(w, torch.cat([third, third, pooled], 1)),
        _convolved(w, torch.cat([_convolved(w, first), _convolved(w, second)], 2)),  # each sample has rows of both
        torch.cat([left, right], 0) @ matrix,
        torch.cat([rows[:, :1], right + 1], 1) @ matrix,
        torch.cat(odd, -1) @ matrix,  # whose starts are not aligned
    )


def check_concatenations(folder, target, precision, sizes=((1, 1, 1), (2, 3, 8), (3, 9, 15))):
    """Small integers keep every result exact."""
    taps = torch.randint(-1, 2, (16, 48, 3, 3), generator=torch.Generator().manual_seed(0)).float()
    inputs, dims, launches = [spec("float32", "n", "h", "w", 16)], dict(zip("nhw", sizes[-1], strict=True)), []
    for function in (_skip, _others):
        module = Function(function, taps=taps)
        built = build(folder / function.__name__, module, inputs, dims, target, precision, as_one_file=True)
        with built.session() as session:
            for size in sizes:
                values = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
                assert_matches(session.run(values, repeats=2), eager(module, values), 0, f"at {size}")
        launches.append(built.launches)
    assert launches[0] == 4 + (precision is not None)  # the convolutions, and the input's narrowing
