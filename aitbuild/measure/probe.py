"""Drives the probe, a child process that holds a model and launches its kernels as told: see static/probe."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from aitbuild.ir.graph import Input, Node
from aitbuild.ir.module import dim_atom
from aitbuild.kernels.common.spec import Sizes
from aitbuild.loader.channel import DEFAULT_TIMEOUT, Channel
from aitbuild.measure.inputs import Inputs, TimedCall
from aitbuild.schedule.kernel import Kernel


@dataclass(frozen=True)
class Site:
    """One of the schedule's launches."""

    function: int
    kernel: Kernel
    tensors: Sequence[Node]  # in the order of its pointers, those that it reads first
    read_count: int
    name_for: Callable[[Sizes], str]  # of the kernel that the library would launch

    @property
    def written(self) -> Sequence[Node]:
        return self.tensors[self.read_count :]


@dataclass(frozen=True)
class ProbeProgram:
    path: Path
    kernels: Mapping[str, str]  # a digest of each one's machine code, by its name, in the order of the program's table
    sites: Sequence[Site]
    inputs: Inputs
    weight_bytes: int
    is_host: bool


class Line(NamedTuple):
    """Of a script. It may move one of the launch's pointers to another place in the weights."""

    position: int  # among a call's launches
    kernel: str
    pointer: int = -1
    offset: int = 0


class Probe:
    """After any `Error` the process is in doubt, and `restart` gives a fresh one."""

    def __init__(self, program: ProbeProgram, via: Sequence[str], threads: int) -> None:
        self.program, self._via, self._threads = program, via, threads
        self._numbers = {name: number for number, name in enumerate(program.kernels)}
        self._function = 0
        self._sizes: Sizes | None = None
        self._sites: list[Site] = []
        self._start()
        self.device = self._ask("device", b"").decode(errors="replace")

    @property
    def name(self) -> str:
        """With which its errors begin."""
        return self._channel.name

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._channel.close()

    def prepare(self, function: int, sizes: Sizes) -> tuple[list[Site], list[Line]]:
        """Gives a function inputs of these sizes. Returns the launches of a call, and the script that makes it."""
        if (function, sizes) != (self._function, self._sizes):
            dims = self.program.inputs.functions[function].signature.dims
            call = TimedCall(function, {dim.name: sizes[dim_atom(dim)] * dim.multiple_of for dim in dims})
            body = _words(function) + safetensors.numpy.save(self.program.inputs.at(call))
            numbers = np.frombuffer(self._ask("prepare", body), "<i8")
            self._function, self._sizes = function, sizes
            self._sites = [self.program.sites[number] for number in numbers]
        return self._sites, [Line(position, site.name_for(sizes)) for position, site in enumerate(self._sites)]

    def time(self, script: Iterable[Line], runs: int = 1, timeout: float | None = None) -> tuple[float, list[float]]:
        """The seconds of one run of the script and, on a CPU, of each line."""
        total, *lines = np.frombuffer(self._ask("time", _words(runs, *self._encoded(script)), timeout), "<f8").tolist()
        return total, lines

    def expect(self, script: Sequence[Line]) -> None:
        """Runs the script. What its last line writes is what `errors` then compares with."""
        assert self._sizes is not None
        site = self._sites[script[-1].position]
        buffers = []
        for pointer, node in enumerate(site.written, site.read_count):
            is_read = node in site.tensors[: site.read_count] or isinstance(node.op, Input)
            buffers += [pointer, node.dtype.code, node.size.evaluate(self._sizes), is_read]
        self._ask("expect", _words(len(site.written), *buffers, *self._encoded(script)))

    def errors(self, kernel: str, timeout: float | None = None) -> list[float]:
        """For each tensor that the kernel writes, in the place of the one that `expect` ran last."""
        return list(map(float, np.frombuffer(self._ask("check", _words(self._numbers[kernel]), timeout), "<f8")))

    def _start(self) -> None:
        self._sizes = None
        self._channel = Channel.to_program(self.program.path, [str(self._threads)], self._via)

    def _ask(self, word: str, body: bytes, timeout: float | None = None) -> bytes:
        timeout = timeout or DEFAULT_TIMEOUT
        return self._channel.ask(word, _words(math.ceil(timeout) + 2) + body, timeout)

    def _encoded(self, script: Iterable[Line]) -> list[int]:
        return [word for x in script for word in (x.position, self._numbers[x.kernel], x.pointer, x.offset)]


def _words(*values: int) -> bytes:
    return np.array(values, "<i8").tobytes()
