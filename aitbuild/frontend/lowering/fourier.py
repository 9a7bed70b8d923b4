"""Fourier transforms as matmuls. A long one is split into short ones, as by Cooley and Tukey, and so takes n log n."""

import functools
import math
from collections.abc import Callable, Sequence

import torch

from aitbuild.formats.dtypes import FLOAT64, DType
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.lowering.complex_numbers import Complex, multiplied
from aitbuild.frontend.tensors import to_torch
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, Index, combine, product
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import coords

LONGEST_DIRECT = 128  # a transform up to this length is one matmul
_RADIX = 64


@functools.cache
def _waves(rows: int, columns: int, period: int, dtype: DType) -> tuple[torch.Tensor, torch.Tensor]:
    """The parts of exp(-2 pi i row column / period)."""
    turns = (torch.arange(rows)[:, None] * torch.arange(columns) % period).double() * 2 / period
    parts = (torch.cos(turns * math.pi), -torch.sin(turns * math.pi))
    real, imag = (torch.where(part.abs() < 1e-15, 0, part).to(to_torch(dtype.name)) for part in parts)
    return real, imag


@functools.cache
def _matrix(length: int, dtype: DType) -> torch.Tensor:
    """It takes a row of real parts and then imaginary ones, and gives the same."""
    real, imag = _waves(length, length, length, dtype)
    return torch.cat([torch.cat([real, imag], 1), torch.cat([-imag, real], 1)])


def _forward(call: Call, z: Complex) -> Complex:
    """Along the last axis."""
    *outer, size = z.real.shape
    if size is ONE:
        return z
    if not size.is_const:
        return _by_convolution(call, z)
    length, dtype = int(size), z.real.dtype
    if length <= LONGEST_DIRECT:
        rows = views.reshape(ops.concat([z.real, z.imag], len(outer)), (product(outer), 2 * length))
        both = views.reshape(ops.matmul(rows, call.constant(_matrix(length, dtype))), (*outer, 2 * length))
        return Complex(views.narrow(both, -1, 0, length), views.narrow(both, -1, length, length))
    most = min(_RADIX, math.isqrt(length))
    factors = [n for n in (*range(LONGEST_DIRECT, most, -1), *range(2, most + 1)) if length % n == 0]
    if not factors:
        return _by_convolution(call, z)
    first, second = factors[-1], length // factors[-1]
    z = _forward(call, z.map(lambda x: views.transpose(views.reshape(x, (*outer, first, second)))))
    z = multiplied(z, Complex(*map(call.constant, _waves(second, first, length, dtype))))
    z = _forward(call, z.map(views.transpose))
    return z.map(lambda x: views.reshape(views.transpose(x), (*outer, size)))


def _backward(call: Call, z: Complex) -> Complex:
    return _forward(call, z.swapped).swapped


def _by_convolution(call: Call, z: Complex) -> Complex:
    """Bluestein's method, for a length that is dynamic or has no small factor."""
    size, dtype = z.real.shape[-1], z.real.dtype
    padded = ONE * (1 << (2 * size.high - 2).bit_length())

    def chirp(length: Index, place_of: Callable[[Index], Index], sign: int) -> Complex:
        place = from_index(place_of(*coords((length,))))
        period = from_index(combine("max", size, ONE))
        angle = cast(apply("remainder", place * place, period * 2), FLOAT64) / cast(period, FLOAT64) * (sign * math.pi)
        parts = (where(apply("less", place, period), apply(name, angle), 0) for name in ("cos", "sin"))
        return Complex(*(ops.generate((length,), part, dtype) for part in parts))

    falling, rising = chirp(size, lambda i: i, -1), chirp(padded, lambda i: combine("min", i, padded - i), 1)
    signal = multiplied(z, falling).map(lambda x: _with_length(x, padded))
    result = _backward(call, multiplied(_forward(call, signal), _forward(call, rising)))
    return multiplied(result.map(lambda x: _scaled(views.narrow(x, -1, 0, size), padded, 2)), falling)


def _with_length(x: Node, length: Index) -> Node:
    return views.pad(x, [(ZERO, ZERO)] * (x.rank - 1) + [(ZERO, length - x.shape[-1])])


def _scaled(x: Node, count: Index, norm: int) -> Node:
    """Divided by nothing, by the count's root, or by the count."""

    def divided(value: Expr) -> Expr:
        divisor = cast(from_index(count), FLOAT64)
        return value * cast(apply("div", 1, divisor if norm == 2 else apply("sqrt", divisor)), value.dtype)

    return ops.pointwise(divided, x) if norm else x


def _along(call: Call, z: Complex, axes: Sequence[int], is_forward: bool) -> Complex:
    z = z.map(lambda x: ops.stored_as(x, x.dtype.arithmetic))
    for axis in axes:
        z = (_forward if is_forward else _backward)(
            call, z.map(functools.partial(views.move_axis, source=axis, destination=-1))
        )
        z = z.map(functools.partial(views.move_axis, source=-1, destination=axis))
    return z


def _complex_to_complex(call: Call, z: Complex, axes: Sequence[int], norm: int, is_forward: bool) -> Complex:
    count = product(z.real.shape[axis] for axis in axes)
    return _along(call, z, axes, is_forward).map(lambda x: _scaled(x, count, norm))


def _real_to_complex(call: Call, x: Node, axes: Sequence[int], norm: int, _is_one_sided: bool) -> Complex:
    z = _along(call, Complex.of(x), axes[-1:], True).map(lambda x: views.narrow(x, axes[-1], 0, call.shape[axes[-1]]))
    count = product(x.shape[axis] for axis in axes)
    return _along(call, z, axes[:-1], True).map(lambda x: _scaled(x, count, norm))


def _complex_to_real(call: Call, z: Complex, axes: Sequence[int], norm: int, _length: Index | int) -> Node:
    """The frequencies that are left out mirror those that are given, so those count twice in the real part."""
    length = call.shape[axes[-1]]

    def doubled(x: Node) -> Node:
        x = _with_length(_with_length(views.move_axis(x, axes[-1], -1), length // 2 + 1), length)
        place = from_index(coords(x.shape)[-1])
        has_mirror = apply("bit_and", apply("less", 0, place), apply("less", place * 2, from_index(length)))
        return ops.pointwise(lambda value: where(has_mirror, value * 2, value), x)

    result = _backward(call, _along(call, z, axes[:-1], False).map(doubled)).real
    return _scaled(views.move_axis(result, -1, axes[-1]), product(call.shape[axis] for axis in axes), norm)


TABLE: dict[str, Callable[..., Node | Complex]] = {
    "_fft_c2c": _complex_to_complex,
    "_fft_r2c": _real_to_complex,
    "_fft_c2r": _complex_to_real,
}
