"""What a library needs of the machine that runs it: the `requires` of meta.json."""

from typing import Any

from aitbuild.toolchain.compilers import Toolchain
from aitbuild.toolchain.machine import NamedTarget

# The first Linux driver that supports each release, from the CUDA toolkit's release notes.
_NVIDIA_DRIVERS = {
    "12.0": "525.60.13",
    "12.6": "560.28.03",
    "12.8": "570.26",
    "12.9": "575.51.03",
    "13.0": "580.65.06",
    "13.1": "590.44.01",
    "13.2": "595.45.04",
}


def machine_requirements(target: NamedTarget, toolchain: Toolchain) -> dict[str, Any]:
    oldest, variants = target.spec, target.variants
    if oldest.kind == "cpu":
        return {"machine": oldest.machine, "cpu_features": oldest.features}
    needs: dict[str, Any] = {"gpus": [variant.name.partition(":")[2] or variant.name for variant in variants]}
    if oldest.kind == "cuda":
        # Machine code runs on any driver of its major release. A driver compiles no PTX that is newer than itself.
        major, minor = toolchain.cuda_release
        uses_ptx = any(variant.spec.kind == "cuda" and variant.spec.uses_ptx for variant in variants)
        supported = f"{major}.{minor if uses_ptx else 0}"
        needs |= {"cuda": f"{major}.{minor}", "driver": _NVIDIA_DRIVERS.get(supported), "driver_cuda": supported}
    return needs
