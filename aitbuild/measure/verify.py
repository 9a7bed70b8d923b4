"""Runs a library on recorded inputs and compares it with eager PyTorch's recorded results. It needs no torch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors

from aitbuild import dtypes
from aitbuild.arrays import Array, read_arrays
from aitbuild.errors import Error
from aitbuild.loader.calling import BaseModel
from aitbuild.measure.report import Comparison, tolerance_for
from aitbuild.signature import Signature


def compare_with_reference(model: BaseModel, reference: Path, tolerance: float | None) -> list[Comparison]:
    tolerance = tolerance_for(model.metadata, tolerance)
    try:
        recorded = read_arrays(reference)
    except safetensors.SafetensorError as error:
        raise Error(f"cannot read {reference}: {error}") from None
    comparisons = []
    for case, inputs in recorded_cases(recorded, model.signature).items():
        shapes = shapes_text(inputs)
        if f"{case}/continues" in recorded:
            shapes += ", again"
        else:
            model.reset()
        ports = [(f"{case}/output/{number}", port) for number, port in enumerate(model.signature.outputs)]
        given = [array.copy() for array in inputs]
        try:
            results = model.run_flat(given)
        except Error as error:
            raise Error(f"the library failed on inputs of {shapes}: {error}") from None
        checks = [(port.name, port.dtype, x, recorded[key]) for (key, port), x in zip(ports, results, strict=True)]
        checks += [
            (
                f"{port.name}, in place",
                port.dtype,
                given[number],
                recorded.get(f"{case}/changed/{number}", inputs[number]),
            )
            for number, port in enumerate(model.signature.inputs)
            if port.is_mutated
        ]
        for name, dtype, result, expected in checks:
            is_float = dtypes.BY_NAME[dtype].kind == "float"
            difference, remark = relative_error(result, expected, is_float)
            comparisons.append(Comparison(shapes, name, difference, tolerance if is_float else 0.0, remark))
    return comparisons


def recorded_cases(recorded: Mapping[str, Array], signature: Signature) -> dict[int, list[Array]]:
    """Each one's inputs."""
    cases = sorted({int(name.split("/")[0]) for name in recorded})
    return {case: [recorded[f"{case}/input/{number}"] for number in range(len(signature.inputs))] for case in cases}


def shapes_text(arrays: Sequence[Array]) -> str:
    return ", ".join("x".join(map(str, array.shape)) or "scalar" for array in arrays)


def relative_error(result: Array, expected: Array, is_float: bool) -> tuple[float, str]:
    """The norm of the difference over the norm of what is expected. Infinities and NaNs must match in place."""
    if result.shape != expected.shape:
        return math.inf, f"(shape {list(result.shape)}, not {list(expected.shape)})"
    if not is_float:
        return float(np.count_nonzero(result != expected) / max(result.size, 1)), "(elements differ)"
    got, wanted = result.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.isfinite(got[finite]).all() or not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return math.inf, "(NaN or infinity in other places than eager's)"
    scale = float(np.abs(wanted[finite]).max(initial=0.0))  # so that squares neither overflow nor vanish
    if scale == 0:
        return (math.inf, "(eager gives zeros)") if got[finite].any() else (0.0, "")
    return float(np.linalg.norm((got[finite] - wanted[finite]) / scale) / np.linalg.norm(wanted[finite] / scale)), ""
