"""Asks the NVIDIA driver about the first GPU. It runs in a child process."""

import ctypes

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def compute_capability() -> int | None:
    driver = ctypes.CDLL("libcuda.so.1")
    major, minor = ctypes.c_int(), ctypes.c_int()
    queries = ((major, _MAJOR), (minor, _MINOR))
    if driver.cuInit(0) or any(driver.cuDeviceGetAttribute(ctypes.byref(value), name, 0) for value, name in queries):
        return None
    return 10 * major.value + minor.value
