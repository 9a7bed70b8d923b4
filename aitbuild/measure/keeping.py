"""Chooses the recorded cases that a prefix keeps, so that they do not dwarf its library.

A case that is too large is condensed. Of a result it keeps a sample, and of a periodic input one period.
KEY/shape then has the whole tensor's shape.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.ir.module import Module
from aitbuild.ir.work import PERIOD, room_for_references
from aitbuild.measure.comparing import fill_limit
from aitbuild.measure.recorded import Case, cases_in, chains_of, functions_in, sample

Kept = dict[str, Array]  # one case's arrays, by their keys within it

_MOST_LARGE_BYTES = 2**22


def for_publishing(module: Module, recorded: Mapping[str, Array]) -> dict[str, Array]:
    """The cases that fit, numbered anew, with each result's fill limit for the runner."""
    chains = _in_turns(chains_of(cases_in(recorded, module.functions)))
    room, large_room = room_for_references(module.graph), _MOST_LARGE_BYTES
    kept: list[Kept] = []
    for chain in chains:
        arrays = [_arrays_of(case, condenses=False) for case in chain]
        if chain[0].is_large:
            if _bytes(arrays) > large_room:
                continue
            large_room -= _bytes(arrays)
        elif _bytes(arrays) > room / 2:
            arrays = [_arrays_of(case, condenses=True) for case in chain]
        if _bytes(arrays) <= room:
            kept += arrays
            room -= _bytes(arrays)
    called = {int(case.get("function", 0)) for case in kept}
    for function in sorted({*range(len(module.functions))} - called):  # the user's own samples are that large
        firsts = (_arrays_of(chain[0], condenses=True) for chain in chains if chain[0].function == function)
        kept.append(min(firsts, key=lambda case: _bytes([case])))
    return {f"{number}/{key}": array for number, case in enumerate(kept) for key, array in _with_fills(case).items()}


def _in_turns(chains: Sequence[list[Case]]) -> list[list[Case]]:
    """The first chain of each set of functions, then the second of each, and so on. So none takes all the room."""
    by_functions: dict[frozenset[int], list[list[Case]]] = {}
    for chain in chains:
        by_functions.setdefault(functions_in(chain), []).append(chain)
    turns = itertools.zip_longest(*by_functions.values())
    return [chain for turn in turns for chain in turn if chain]


def _arrays_of(case: Case, condenses: bool) -> Kept:
    kept: Kept = {}
    for position, array in enumerate(case.inputs):
        flat, key = array.ravel(), f"input/{position}"
        kept[key] = array
        if condenses and flat.size > PERIOD and np.array_equal(flat[PERIOD:], flat[:-PERIOD]):
            kept |= {key: flat[:PERIOD], f"{key}/shape": np.array(array.shape, np.int64)}
    for expected in case.expected:
        key = expected.key.partition("/")[2]
        arrays = {key: expected.value} | ({} if expected.slack is None else {f"{key}/slack": expected.slack})
        if condenses and expected.value.size > PERIOD:
            arrays = {name: sample(array) for name, array in arrays.items()}
            arrays[f"{key}/shape"] = np.array(expected.value.shape, np.int64)
        kept |= arrays
    if case.function or not any(key.startswith("output/") for key in kept):
        kept["function"] = np.array(case.function, np.int64)
    if case.noise:
        kept["noise"] = np.array(case.noise, np.float64)
    marks = {"continues": case.continues, "large": case.is_large}
    return kept | {mark: np.empty(0, np.float32) for mark, is_set in marks.items() if is_set}


def _with_fills(case: Kept) -> Kept:
    results = (key for key in case if key.startswith(("output/", "changed/")) and key.count("/") == 1)
    floats = (key for key in results if "float" in case[key].dtype.name)
    return case | {f"{key}/fill": np.array(fill_limit(case[key].astype(np.float64))) for key in floats}


def _bytes(cases: Sequence[Kept]) -> int:
    return sum(array.nbytes for case in cases for array in case.values())
