"""Quantities and lists, as people read them."""

from collections.abc import Mapping, Sequence


def some(items: Sequence[str], most: int = 3, separator: str = ", ") -> str:
    return separator.join([*items[:most], f"and {len(items) - most} more"] if len(items) > most else items)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{0 if seconds * scale >= 100 else 1 if seconds * scale >= 10 else 2}f} {unit}"


def byte_count(count: float) -> str:
    return f"{_scaled(count)}B"


def rate(count: float, seconds: float) -> str:
    return _scaled(count / seconds).strip() if count and seconds else "-"


def parameters(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _scaled(count: float) -> str:
    power = next((n for n in range(5) if count < 999.5 * 1000**n), 5)
    return f"{count / 1000**power:.3g} {' kMGTP'[power].strip()}"
