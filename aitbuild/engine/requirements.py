"""What a library needs of the machine that runs it: the `requires` of meta.json."""

import re
from typing import Any

from aitbuild.engine.job import TargetJob

_LEAST_NVIDIA_DRIVER = {"12": "525.60.13", "13": "580.65.06"}  # by the toolkit's major version


def machine_requirements(part: TargetJob) -> dict[str, Any]:
    oldest, compiler = part.target.spec, part.toolchains[0].gpu_compiler
    if oldest.kind == "cpu":
        return {"machine": oldest.machine, "cpu_features": oldest.features}
    needs: dict[str, Any] = {
        "gpus": [variant.name.partition(":")[2] or variant.name for variant in part.target.variants]
    }
    if compiler and (release := re.search(r"release ((\d+)\.\d+)", compiler.description)) and oldest.kind == "cuda":
        needs |= {"cuda": release[1], "driver": _LEAST_NVIDIA_DRIVER.get(release[2])}
    return needs
