"""Makes the compiler take one candidate, whatever its cost model says."""

from pathlib import Path

from aitbuild.schedule import dispatch, tilings
from aitbuild.schedule.candidates import candidates, parameters_of
from aitbuild.toolchain.machine import resolve_target
from tests.support.emulating import PREFIX


def all_tilings(target, is_half):
    spec = resolve_target(target.removeprefix(PREFIX), Path()).spec
    return [*tilings.modelled(is_half, spec), *tilings.others(is_half, spec)]


def name_of(candidate):
    return "-".join(map(str, parameters_of(candidate).values()))


def prefer(monkeypatch, candidate):
    """For every kernel that has it. Returns a list that those kernels' specs are added to."""
    served = []

    def preferring(spec, target, sizes):
        found = candidates(spec, target, sizes)
        served.extend([spec] * (candidate in found))
        return [candidate] if candidate in found else found

    monkeypatch.setattr(dispatch, "candidates", preferring)
    return served
