"""Each back end's files in static/. They stand apart since a build with nothing to do needs them, and no compiler."""

from dataclasses import dataclass

from aitbuild.manifest.target import Target


@dataclass(frozen=True)
class Sources:
    runtime: tuple[str, ...]
    main_loops: tuple[str, ...]  # which are compiled once, as kernels are
    kernel_suffix: str
    stopwatch: str  # the probe's
    trial_kernel: str  # the text with which `doctor` tries the compilers
    is_host: bool  # whether a call has finished when it returns


def _gpu_sources(vendor: str, kernel_suffix: str) -> Sources:
    runtime = ("runtime/api.cpp", "gpu/backend.cpp", f"{vendor}/vendor.cpp")
    trial = '#include "gpu/device.h"\n__global__ void trial() {}\n'
    return Sources(runtime, (), kernel_suffix, "probe/gpu_stopwatch.cpp", trial, is_host=False)


_SOURCES = {
    "cpu": Sources(
        runtime=("runtime/api.cpp", "cpu/backend.cpp"),
        main_loops=("cpu/panels.cpp", "cpu/matmul.cpp", "cpu/attention.cpp"),
        kernel_suffix="cpp",
        stopwatch="probe/cpu_stopwatch.cpp",
        trial_kernel='#include "cpu/context.h"\n',
        is_host=True,
    ),
    "cuda": _gpu_sources("cuda", "cu"),
    "rocm": _gpu_sources("rocm", "hip"),
}


def sources_for(target: Target) -> Sources:
    return _SOURCES[target.kind]
