"""Special functions, from their series and identities. They are computed in float64, and rounded once."""

import functools
import math
from collections.abc import Callable, Sequence

from numpy.polynomial import Polynomial

from aitbuild.formats.dtypes import FLOAT64
from aitbuild.frontend.lowering.call import Call, Lowering, Value
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import Expr, all_of, any_of, apply, constant, where

_ROOT_OF_PI = math.sqrt(math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on
_SHIFT = 12  # steps of the recurrence, after which a gamma function's asymptotic series is exact enough


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """From the constant term upwards."""
    return functools.reduce(lambda total, term: total * x + term, coefficients[-2::-1], _number(coefficients[-1]))


def _number(value: float) -> Expr:
    return constant(value, FLOAT64)


def _over(top: float, bottom: Expr) -> Expr:
    return apply("div", top, bottom)


def _is_less(a: Expr | float, b: Expr | float) -> Expr:
    return apply("less", a, b)


def _inverse_erfc(c: Expr) -> Expr:
    """From 0 to 1. Winitzki's estimate is within 0.4%, and each of Halley's steps triples its digits."""
    log = apply("log", c * (-c + 2))
    middle = log * 0.5 + 2 / (math.pi * 0.147)
    x = apply("sqrt", apply("abs", apply("sqrt", middle * middle - log / 0.147) - middle))
    for _ in range(3):
        step = (apply("erfc", x) - c) * apply("exp", x * x) * (-_ROOT_OF_PI / 2)
        x = x - step / (x * step + 1)
    return where(apply("equal", c, 0), math.inf, x)


def _inverse_erf(y: Expr) -> Expr:
    size = apply("abs", y)
    small = y * _polynomial(y * y, [_ROOT_OF_PI / 2, _ROOT_OF_PI * math.pi / 24])
    return where(_is_less(size, 1e-4), small, apply("copysign", _inverse_erfc(-size + 1), y))


def _inverse_normal(p: Expr) -> Expr:
    return apply("copysign", _inverse_erfc(apply("minimum", p, -p + 1) * 2) * math.sqrt(2), p - 0.5)


def _scaled_erfc(x: Expr) -> Expr:
    series = _polynomial(_over(-0.5, x * x), [1, 1, 3, 15, 105, 945]) / (x * _ROOT_OF_PI)
    return where(_is_less(x, 25), apply("exp", x * x) * apply("erfc", x), series)


def _log_normal(x: Expr) -> Expr:
    t = x * math.sqrt(0.5)
    return where(_is_less(x, -1), apply("log", _scaled_erfc(-t) * 0.5) - t * t, apply("log1p", apply("erfc", t) * -0.5))


def _polygamma(order: int, x: Expr) -> Expr:
    """A negative argument is reflected, and a small one shifted up."""
    is_negative, sign = _is_less(x, 0), (-1) ** (order + 1)
    z = where(is_negative, -x + 1, x)
    inverse = _over(1, z + _SHIFT)

    def power(base: Expr, exponent: int) -> Expr:
        return math.prod([base] * exponent, start=_number(1))

    terms = [b * math.factorial(2 * k + order - 1) / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    tail = inverse * (math.factorial(order) / 2) + _polynomial(inverse * inverse, [0, *terms])
    total = power(inverse, order) * (tail + math.factorial(order - 1)) if order else tail + apply("log", inverse)
    for step in range(_SHIFT):
        total = total + power(_over(1, z + step), order + 1) * math.factorial(order)
    derivative = Polynomial([0, math.pi])  # of pi cot(pi x), in terms of that cotangent
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    fraction = x - apply("round", x)
    reflected = -total - _polynomial(_over(1, apply("tan", fraction * math.pi)), list(map(float, derivative.coef)))
    at_a_pole = math.inf * sign if order else math.nan
    return where(is_negative, where(apply("equal", fraction, 0), at_a_pole, reflected), total * sign)


def _bessel_i(order: int, is_scaled: bool, x: Expr) -> Expr:
    size = apply("abs", x)
    small = _polynomial(x * x * 0.25, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)])
    small = small * (size * 0.5) if order else small
    terms = [math.prod(((2 * j - 1) ** 2 - 4 * order**2) / (8 * j) for j in range(1, k + 1)) for k in range(14)]
    large = _polynomial(_over(1, size), terms) / apply("sqrt", size * (2 * math.pi))
    small, large = (small * apply("exp", -size), large) if is_scaled else (small, large * apply("exp", size))
    result = where(_is_less(size, 20), small, large)
    return apply("copysign", result, x) if order else result


def _chebyshev_u(x: Expr, degree: Expr) -> Expr:
    size = apply("abs", x)
    inside, outside = apply("acos", size), apply("acosh", size)
    value = where(
        _is_less(size, 1),
        apply("sin", (degree + 1) * inside) / apply("sin", inside),
        where(apply("equal", size, 1), degree + 1, apply("sinh", (degree + 1) * outside) / apply("sinh", outside)),
    )
    is_flipped = all_of(_is_less(x, 0), apply("equal", apply("remainder", degree, 2), 1))
    return where(
        apply("less_equal", degree, 0), where(_is_less(degree, 0), _number(0), 1), where(is_flipped, -value, value)
    )


def _chebyshev(kind: str, is_shifted: bool, x: Expr, degree: Expr) -> Expr:
    """Each kind is one of the second kind, plus a multiple of the one before."""
    x, degree = x * 2 - 1 if is_shifted else x, apply("trunc", degree)
    own, before = _chebyshev_u(x, degree), _chebyshev_u(x, degree - 1)
    if kind == "u":
        return own
    sum_of_both = own + before * {"t": -x, "v": _number(-1), "w": _number(1)}[kind]
    return where(any_of(_is_less(degree, 1), apply("equal", apply("abs", own), math.inf)), own, sum_of_both)


def _in_float64(formula: Callable[..., Expr]) -> Callable[..., Node]:
    def lower(call: Call, *values: Value) -> Node:
        return call.map(formula, *values, types=[FLOAT64] * len(values))

    return lower


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "angle": lambda x: where(_is_less(x, 0), math.pi, where(apply("equal", x, x), 0, x)),
    "erfinv": _inverse_erf,
    "special_ndtri": _inverse_normal,
    "special_erfcx": _scaled_erfc,
    "special_log_ndtr": _log_normal,
    "digamma": functools.partial(_polygamma, 0),
    "special_spherical_bessel_j0": lambda x: where(
        apply("equal", apply("abs", x), math.inf), 0, where(apply("equal", x, 0), 1, apply("sin", x) / x)
    ),
    **dict.fromkeys(("i0", "special_modified_bessel_i0"), functools.partial(_bessel_i, 0, False)),
    **dict.fromkeys(("special_i1", "special_modified_bessel_i1"), functools.partial(_bessel_i, 1, False)),
    **{f"special_i{order}e": functools.partial(_bessel_i, order, True) for order in (0, 1)},
    **{
        f"special_{prefix}chebyshev_polynomial_{kind}{overload}": functools.partial(_chebyshev, kind, bool(prefix))
        for prefix in ("", "shifted_")
        for kind in "tuvw"
        for overload in ("", ".n_scalar", ".x_scalar")
    },
}
TABLE: dict[str, Lowering] = {
    **{name: _in_float64(formula) for name, formula in _FORMULAS.items()},
    "polygamma": lambda call, order, x: _in_float64(functools.partial(_polygamma, order))(call, x),
}
