"""Makes the compiler take one candidate, whatever its cost model says."""

from pathlib import Path

from aitbuild.backends.table import backend_for
from aitbuild.kernels.loop import CpuLoop
from aitbuild.toolchain.machine import resolve_target
from tests.support.emulating import PREFIX


def backend_of(target):
    return backend_for(resolve_target(target.removeprefix(PREFIX), Path()).spec)


def all_tilings(target, is_half):
    machine = backend_of(target).capabilities
    tilings = (machine.half_unit if is_half else machine.float_unit).tilings
    return [*tilings.modelled, *tilings.others]


def name_of(candidate):
    return "-".join(map(str, candidate.parameters.values()))


def all_kinds():
    machines = [backend_of(target).capabilities for target in ("cpu", "cuda:sm_80", "rocm:gfx908")]
    return {CpuLoop, *(kind for machine in machines for kind in (*machine.anchor_kinds, machine.loop_kind))}


def prefer(monkeypatch, candidate):
    """For every kernel that has it. Returns a list that those kernels' specs are added to."""
    served = []

    def preferring(candidates):
        def listed(spec, machine, sizes):
            if candidate not in (found := candidates(spec, machine, sizes)):
                return found
            served.append(spec)
            return [candidate]

        return listed

    for kind in all_kinds():
        monkeypatch.setattr(kind, "candidates", preferring(kind.candidates))
    return served
