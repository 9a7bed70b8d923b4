"""Builds a GPU target's unchanged sources for the emulator in tests/emulator, and calls the result."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch

import aitbuild
from aitbuild.backends.table import backend_for
from aitbuild.formats import dtypes
from aitbuild.toolchain.compilers import Compiler, Toolchain

EMULATOR = Path(__file__).resolve().parents[1] / "emulator"
PREFIX = "emulated:"  # before a target's name
_SANITISED = ("-fsanitize=address,alignment", "-fno-sanitize-recover=all")


class _EmulatingToolchain(Toolchain):
    """The runtime's own objects are built as ever, against the vendor's headers."""

    @property
    def _flags(self):
        return (
            "-std=c++17",
            f"-I{EMULATOR}",
            "-Istatic",
            "-fPIC",
            *self.gpu_flags,
            f"-DAIT_WAVE={backend_for(self.target).capabilities.wave_width}",
        )

    def kernel_command(self, source):
        macros = ["-DAIT_DEPENDENT_LAUNCH=0", f"-DAIT_SHARED_BYTES={self.target.shared_memory_bytes}"]
        if self.target.kind == "rocm":
            macros.append(f"-D__{self.target.architecture}__")
        else:
            macros.append(f"-DEMULATED_CAPABILITY={self.target.compute_capability}")
        options = ("-O1", "-w", "-fno-strict-aliasing", "-ffp-contract=off", "-march=native", *_SANITISED)
        return (*self.cxx.command, *self._flags, *macros, *options, "-include", "device.h", "-x", "c++", "-c", source)

    def host_command(self, source):
        if not source.endswith("vendor.cpp"):
            return (*super().host_command(source), *_SANITISED)
        # The emulator joins this object, and so is compiled once.
        parts = (source, *(str(EMULATOR / f"{name}.cpp") for name in ("runtime", "lanes", "tensor_cores")))
        return (*self.cxx.command, *self._flags, "-O3", "-march=native", "-r", "-nostdlib", *parts)

    def link_command(self, name, objects):
        return (*super().link_command(name, objects), *_SANITISED)

    def program_command(self, files):
        return (*super().program_command(files), *_SANITISED)


def emulated(job):
    [part] = job.targets
    [real] = part.toolchains
    identity = Compiler((), "", tuple(sorted(EMULATOR.rglob("*.[hc]*"))))
    toolchain = _EmulatingToolchain(real.target, real.cxx, identity, real.gpu_flags)
    return replace(job, targets=(replace(part, toolchains=(toolchain,)),))


class EmulatedSession:
    """As `running.Session`. A finding of AddressSanitizer or of the emulator is an AssertionError."""

    def __init__(self, path, metadata, gpu=None):
        self._ports = metadata["signature"]["inputs"]
        libraries = (
            subprocess.check_output(["c++", f"-print-file-name={x}"], text=True) for x in ("libasan.so", "libstdc++.so")
        )
        environment = os.environ | {
            "LD_PRELOAD": " ".join(map(str.strip, libraries)),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:allocator_may_return_null=1",
            "EMULATED_GPU": gpu or metadata["target"].partition(":")[2],
        }
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._server = subprocess.Popen([sys.executable, EMULATOR / "server.py", path], env=environment, **pipes)

    def __enter__(self):
        try:
            self._ask("open")
        except aitbuild.Error:
            self._server.communicate()
            raise
        return self

    def __exit__(self, failure, *_):
        if self._server.returncode is None:
            _, report = self._server.communicate()
            assert failure or self._server.returncode == 0, report.decode()[:3000]

    def reset(self):
        self._ask("reset")

    def run(self, values, misaligned=False, repeats=1):
        given = [(dtypes.BY_NAME[str(x.dtype)[6:]].code, tuple(x.shape), _bytes(x)) for x in values]
        answer = self._ask("run", given, misaligned, min(repeats, 1 + misaligned))  # the second call replays a graph
        tensors = [_tensor(*described) for described in answer]
        for port, before, after in zip(self._ports, values, tensors, strict=False):
            if port["is_mutated"]:
                before.copy_(after)
            assert _bytes(before) == _bytes(after), "an input was changed"
        return tensors[len(values) :]

    def _ask(self, *request):
        pickle.dump(request, self._server.stdin)
        self._server.stdin.flush()
        if not self._server.stdout.peek():
            raise AssertionError(self._server.communicate()[1].decode()[:3000])
        if isinstance(answer := pickle.load(self._server.stdout), aitbuild.Error):
            raise answer
        return answer


def _bytes(tensor):
    return tensor.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def _tensor(code, shape, data):
    dtype = getattr(torch, next(name for name, known in dtypes.BY_NAME.items() if known.code == code))
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape) if data else torch.empty(shape, dtype=dtype)
