"""Calls a library of tests/support/lookup.py under several driver contexts, in a process that has no torch."""

import ctypes
import gc
import sys

import numpy as np

import aitbuild

driver = ctypes.CDLL("libcuda.so.1")


def current_context():
    context = ctypes.c_void_p()
    assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


def has_primary_context(device):
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    assert driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active)) == 0
    return bool(is_active.value)


def use_model(device):
    before = current_context()
    model = aitbuild.load(sys.argv[1], device=device)
    assert current_context() == before, "loading"
    for _ in range(3):
        assert model(np.array([0]), np.zeros(1, "float32"))["sums"][0, 0] == 819
        assert current_context() == before, "a call"
    model.check()
    model.reset()
    del model
    gc.collect()
    assert current_context() == before, "checking, resetting or destroying"


count, own = ctypes.c_int(), ctypes.c_void_p()
assert driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
last = count.value - 1
use_model(last)
assert current_context() is None
assert driver.cuCtxCreate_v2(ctypes.byref(own), 0, 0) == 0
use_model(last)
assert current_context() == own.value and not any(map(has_primary_context, range(last)))
assert driver.cuCtxPopCurrent_v2(ctypes.byref(own)) == 0 and current_context() is None
