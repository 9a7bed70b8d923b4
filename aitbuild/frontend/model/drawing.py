"""Random numbers from a counter-based generator, in place of PyTorch's own.

It is written in PyTorch, and a model uses it both while it is traced and while it is the reference. So the two get the
same draws, and the compiler sees only integer arithmetic on one more buffer.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from aitbuild.formats.signature import GENERATOR
from aitbuild.support.errors import Error

_GOLDEN, _FIRST_FACTOR, _SECOND_FACTOR = (
    x - 2**64 for x in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_UNLIKELY_SEED = 0x5EED5EED5EED


def add_generator(model: torch.nn.Module) -> None:
    """Its state is the seed, and the number of draws so far."""
    model.register_buffer(GENERATOR, torch.zeros(2, dtype=torch.int64), persistent=False)


def has_generator(model: torch.nn.Module) -> bool:
    return GENERATOR in model._buffers


@contextlib.contextmanager
def drawing(model: torch.nn.Module) -> Iterator[None]:
    """Around one call."""
    if not has_generator(model):
        yield
        return
    state: Tensor = getattr(model, GENERATOR)
    torch.default_generator.manual_seed(_UNLIKELY_SEED)
    with _Substitutes(generator := _Generator(state)):
        yield
    if generator.draws:
        state.add_(torch.arange(2) * generator.draws)


def _mixed(x: Tensor) -> Tensor:
    """SplitMix64's finaliser."""
    x = (x ^ _top_bits(x, 34)) * _FIRST_FACTOR
    x = (x ^ _top_bits(x, 37)) * _SECOND_FACTOR
    return x ^ _top_bits(x, 33)


def _top_bits(x: Tensor, count: int) -> Tensor:
    return torch.bitwise_and(x >> (64 - count), 2**count - 1)


class _Generator:
    def __init__(self, state: Tensor) -> None:
        self._state, self.draws = state, 0

    def bits(self, shape: Sequence[int]) -> Tensor:
        """The 64 of each element follow from the seed, the number of the draw and the element's position."""
        if torch.default_generator.initial_seed() != _UNLIKELY_SEED:
            raise Error(
                "the model seeds PyTorch's generator, whose numbers a library cannot repeat; draw them when the model "
                "is made and keep them in a buffer, or leave the seed to the session"
            )
        self.draws += 1
        key = _mixed(_mixed(self._state[0] + _GOLDEN) + (self._state[1] + self.draws) * _GOLDEN)
        return _mixed(_mixed(torch.arange(math.prod(shape)) * _GOLDEN + key) ^ key).view(shape)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """From 0 to just below 1, in steps that the type holds exactly."""
        count = round(-math.log2(torch.finfo(dtype).eps)) + 1
        return (_top_bits(self.bits(shape), count).to(_wide(dtype)) * 2.0**-count).to(dtype)

    def inside(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Above 0 and below 1, in float32 or wider."""
        count = 52 if dtype == torch.float64 else 23
        return (_top_bits(self.bits(shape), count).to(_wide(dtype)) + 0.5) * 2.0**-count

    def normal(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """By Box and Muller's method."""
        radius, turn = self.inside(shape, dtype), self.inside(shape, dtype)
        return ((radius.log() * -2).sqrt() * (turn * (2 * math.pi)).cos()).to(dtype)

    def integers(self, shape: Sequence[int], low: Any, high: Any) -> Tensor:
        below: Tensor = _top_bits(self.bits(shape), 63) % (high - low)
        return below + low  # type: ignore[no-any-return]

    def chances(self, shape: Sequence[int], probability: Tensor | float) -> Tensor:
        return self.uniform(shape, torch.float32) < probability

    def exponential(self, like: Tensor) -> Tensor:
        return -self.inside(like.shape, like.dtype).log()


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _float(dtype: torch.dtype | None) -> torch.dtype:
    return dtype or torch.get_default_dtype()


def _shape(sizes: Sequence[Any], size: Sequence[int] | None) -> Sequence[int]:
    """Torch takes the sizes one by one, as a sequence, or by name."""
    return size if size is not None else sizes[0] if isinstance(sizes[0], Sequence) else sizes


def _randint(generator: _Generator, *args: Any, dtype: torch.dtype | None = None, **named: Any) -> Tensor:
    *ends, size = (*args, *(named[name] for name in ("low", "high", "size") if name in named))
    return generator.integers(size, *(0, *ends)[-2:]).to(dtype or torch.int64)


def _normal(
    generator: _Generator, mean: Any = 0.0, std: Any = 1.0, size: Any = None, dtype: Any = None, **_: Any
) -> Tensor:
    if tensors := [x for x in (mean, std) if isinstance(x, Tensor)]:
        size, dtype = torch.broadcast_shapes(*(x.shape for x in tensors)), torch.result_type(mean, std)
    torch._assert_async(torch.all(torch.zeros(()) <= std), "a standard deviation is negative")
    return torch.add(generator.normal(size, _float(dtype)) * std, mean)


def _bernoulli(generator: _Generator, input: Tensor, p: Any = None) -> Tensor:
    chance = input if p is None else p
    torch._assert_async(torch.all((torch.zeros(()) <= chance) & (chance <= 1)), "a probability is outside 0 to 1")
    return generator.chances(input.shape, chance).to(input.dtype)


def _multinomial(generator: _Generator, input: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    is_valid = (input >= 0).all() & input.isfinite().all() & (input.sum(-1) > 0).all()
    torch._assert_async(is_valid, "the weights of multinomial are negative, not finite, or all zero")
    if replacement and num_samples > 1:
        totals = input.double().cumsum(-1)
        return torch.searchsorted(
            totals, generator.inside((*input.shape[:-1], num_samples), totals.dtype) * totals[..., -1:]
        )
    return (input / generator.exponential(input)).topk(num_samples).indices


def _dropout(spatial: int | None) -> Callable[..., Tensor]:
    """It drops single elements, or whole channels of that many axes."""

    def drop(
        generator: _Generator, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not training or not p:
            return input
        shape = (
            input.shape
            if spatial is None
            else (*input.shape[: max(input.dim() - spatial, 1)], *[1] * min(spatial, input.dim() - 1))
        )
        result = input * (generator.chances(shape, 1 - p).to(input.dtype) * (1 / (1 - p) if p < 1 else 0))
        return input.copy_(result) if inplace else result

    return drop


def _gumbel_softmax(
    generator: _Generator, logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 0, dim: int = -1
) -> Tensor:
    soft = ((logits - generator.exponential(logits).log().to(logits.dtype)) / tau).softmax(dim)
    return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) if hard else soft


def _uniform(generator: _Generator, x: Tensor, low: float = 0, to: float = 1, **named: float) -> Tensor:
    low = named.get("from", low)
    return x.copy_(generator.uniform(x.shape, x.dtype) * (to - low) + low)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "rand": lambda g, *sizes, size=None, dtype=None, **_: g.uniform(_shape(sizes, size), _float(dtype)),
    "randn": lambda g, *sizes, size=None, dtype=None, **_: g.normal(_shape(sizes, size), _float(dtype)),
    "rand_like": lambda g, input, dtype=None, **_: g.uniform(input.shape, dtype or input.dtype),
    "randn_like": lambda g, input, dtype=None, **_: g.normal(input.shape, dtype or input.dtype),
    "randint": _randint,
    "randint_like": lambda g, x, *ends, dtype=None, **named: _randint(
        g, *ends, size=x.shape, dtype=dtype or x.dtype, **named
    ),
    "randperm": lambda g, n, dtype=None, **_: g.bits((n,)).argsort().to(dtype or torch.int64),
    "normal": _normal,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
    "gumbel_softmax": _gumbel_softmax,
    "dropout": _dropout(None),
    **{f"dropout{rank}d": _dropout(rank) for rank in (1, 2, 3)},
    "uniform_": _uniform,
    "normal_": lambda g, x, mean=0, std=1: x.copy_(g.normal(x.shape, x.dtype) * std + mean),
    "bernoulli_": lambda g, x, p=0.5: x.copy_(_bernoulli(g, x, p)),
    "exponential_": lambda g, x, lambd=1: x.copy_(g.exponential(x) / lambd),
    "log_normal_": lambda g, x, mean=1, std=2: x.copy_((g.normal(x.shape, _wide(x.dtype)) * std + mean).exp()),
    "geometric_": lambda g, x, p: x.copy_((g.exponential(x) / -math.log1p(-p)).ceil()),
    "cauchy_": lambda g, x, median=0, sigma=1: x.copy_(
        ((g.inside(x.shape, x.dtype) - 0.5) * math.pi).tan() * sigma + median
    ),
}


class _Substitutes(torch.overrides.TorchFunctionMode):
    def __init__(self, generator: _Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {("training" if name == "train" else name): value for name, value in (kwargs or {}).items()}
        substitute = _FUNCTIONS.get(getattr(func, "__name__", "").split(".")[0])
        if substitute is None or named.pop("generator", None) is not None or named.pop("out", None) is not None:
            return func(*args, **kwargs or {})
        return substitute(self._generator, *args, **named)
