"""Asks the drivers about this machine's GPUs."""

import contextlib
import ctypes
import os
import re
from pathlib import Path

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def compute_capability() -> int | None:
    """Of the first NVIDIA GPU. It runs in a child process."""
    driver = ctypes.CDLL("libcuda.so.1")
    major, minor = ctypes.c_int(), ctypes.c_int()
    queries = ((major, _MAJOR), (minor, _MINOR))
    if driver.cuInit(0) or any(driver.cuDeviceGetAttribute(ctypes.byref(value), name, 0) for value, name in queries):
        return None
    return 10 * major.value + minor.value


def amd_architectures(
    device: Path = Path("/dev/kfd"), nodes: Path = Path("/sys/class/kfd/kfd/topology/nodes")
) -> list[str]:
    """Of the GPUs that this process may use. The driver writes gfx90a as 90010."""
    found = []
    for node in sorted(nodes.glob("[0-9]*"), key=lambda path: int(path.name)) if os.access(device, os.W_OK) else ():
        with contextlib.suppress(OSError):  # a container may not read another's GPU
            if match := re.search(r"^gfx_target_version ([1-9]\d*)", (node / "properties").read_text(), re.M):
                version = int(match[1])
                found.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return found
