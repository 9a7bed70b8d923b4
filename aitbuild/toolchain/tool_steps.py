"""The steps that run the toolchain: compile, embed and link.

Commands run in the target's work folder and name only relative paths, so that their results, and a
compiler cache's keys, are the same in every checkout.
"""

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from aitbuild.engine.digests import Digests
from aitbuild.engine.observations import Observations
from aitbuild.engine.step import Step
from aitbuild.support.children import describe_exit
from aitbuild.support.errors import Error
from aitbuild.support.files import data_folder
from aitbuild.toolchain import tool_reads
from aitbuild.toolchain.compilers import Command, Toolchain, launcher

_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.M)


@dataclass
class Tools:
    toolchain: Toolchain
    folder: Path
    target: str
    digests: Digests
    tag: str = ""  # in its objects' names, where a library holds several variants
    commands: dict[str, Command] = field(default_factory=dict)  # by source, for compile_commands.json
    _includes: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._static = data_folder("static")
        self._identity = {
            name: compiler.description + "".join(map(self.digests.of, compiler.programs))
            for name, compiler in self.toolchain.compilers().items()
        }

    def link_static_folder(self) -> None:
        link = self.folder / "static"
        if not link.is_symlink() or link.readlink() != self._static:
            self.folder.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(self._static)

    def compile_runtime(self, name: str, is_kernel: bool, flags: Command = ()) -> Step:
        source = f"static/{name}"
        return self._compile(source, f'#include "{name}"', is_kernel, {}, list, flags)

    def compile_generated(
        self, name: str, text: str, is_kernel: bool, layers: Callable[[], list[str]] = list, header: str = ""
    ) -> Step:
        inputs = {name: self.folder / "sources" / name} | ({header: self.folder / "sources" / header} if header else {})
        return self._compile(f"sources/{name}", text, is_kernel, inputs, layers)

    def compile_users(self, source: Path, number: int) -> Step:
        """As a kernel. The compiler reports the headers that it reads."""
        flags = ["-fexceptions"] if self.toolchain.gpu_compiler is None else []
        command = self.commands[str(source)] = (*self.toolchain.kernel_command(str(source)), *flags)
        output = self.folder / "objects" / f"operator{number}{self.tag}.o"
        inputs = {source.name: source}
        run = partial(self._run_compiler, (*launcher(), *command), output, inputs, source.suffix == ".cu")
        return replace(self._step("compile", output, command, inputs, run), subject=source.name)

    def embed(self) -> Step:
        """Makes the object that the pack step puts the weights in."""
        output = self.folder / "objects" / "no-weights.o"
        command = (
            *self.toolchain.cxx.command,
            *self.toolchain.extra.cxx,
            "-fPIC",
            "-fno-lto",
            "-c",
            "sources/weights.cpp",
        )
        inputs = {"weights.cpp": self.folder / "sources" / "weights.cpp"}
        return self._step("embed", output, command, inputs, partial(self._run_compiler, command, output, inputs))

    def link_shared(self, name: str, objects: list[Path]) -> Step:
        output = self.folder / f"lib{name}.so"
        command = self.toolchain.link_command(name, self._relative(objects))
        inputs = {path.name: path for path in (*objects, self.folder / "sources" / "exports.map")}
        return self._step("link", output, command, inputs, partial(self._run_linker, command, output, inputs))

    def link_static(self, name: str, objects: list[Path]) -> Step:
        """One object in which only the C API is global, so that any two models link into one program."""
        runtime = [x for x in self.toolchain.gpu_libraries if x.startswith("-L") or x.endswith("_static")]
        return self.merge(self.folder / f"lib{name}.a", objects, f"{name}_*", runtime)

    def link_program(self, name: str, files: list[Path], libraries: Command) -> Step:
        output, command = self.folder / name, self.toolchain.program_command([*self._relative(files), *libraries])
        inputs = {path.name: path for path in files}
        return self._step("link", output, command, inputs, partial(self._run_linker, command, output, inputs))

    def merge(self, output: Path, objects: list[Path], kept: str, libraries: Sequence[str] = ()) -> Step:
        """Into one object, or an archive of one, whose only global symbols match `kept`."""
        command = (*self.toolchain.cxx.command, "-r", "-nostdlib", "-Wl,--force-group-allocation")
        command += (*self._relative(objects), *libraries)

        def run() -> None:
            with self._scratch() as scratch:
                merged, result = f"{scratch}/{output.stem}.o", f"{scratch}/{output.name}"
                self._run((*command, "-o", merged), output)
                self._run(
                    (self.toolchain.binutil("objcopy"), "--wildcard", f"--keep-global-symbol={kept}", merged), output
                )
                if output.suffix == ".a":
                    self._run((self.toolchain.binutil("ar"), "rcsD", result, merged), output)
                (self.folder / result).replace(output)

        return self._step("link", output, command, {path.name: path for path in objects}, run)

    def _compile(
        self,
        source: str,
        text: str,
        is_kernel: bool,
        inputs: dict[str, Path],
        layers: Callable[[], list[str]],
        flags: Command = (),
    ) -> Step:
        command_for = self.toolchain.kernel_command if is_kernel else self.toolchain.host_command
        command = self.commands[source] = (*command_for(source), *flags)
        output = self.folder / "objects" / f"{Path(source).stem}{self.tag}.o"
        headers = {f"static/{name}": self._static / name for name in self._included(text)}

        def run() -> Observations:
            try:
                return self._run_compiler((*launcher(), *command), output, inputs | headers, source.endswith(".cu"))
            except Error as error:
                which = f"\nThe kernel is for: {', '.join(layers())}" if layers() else ""
                raise Error(f"{error}\nThe source is kept at {self.folder / source}{which}") from None

        step = self._step("compile", output, command, inputs | headers, run)
        return replace(step, subject=Path(source).name, is_cacheable=True, layers=layers)

    def _step(
        self, kind: str, output: Path, command: Command, inputs: dict[str, Path], run: Callable[[], Observations | None]
    ) -> Step:
        return Step(
            kind, output.name, (output,), run, inputs, self._facts(command), target=self.target, folder=self.folder
        )

    def _facts(self, command: Command) -> dict[str, str]:
        return self._identity | {"the command line": shlex.join(command)}

    def _included(self, text: str) -> list[str]:
        """The files in static/ that a source includes at any depth. SCons does not scan GPU sources."""
        found: dict[str, None] = {}
        pending = _INCLUDE.findall(text)
        while pending:
            name = pending.pop()
            if name not in self._includes:
                path = self._static / name
                self._includes[name] = [name, *_INCLUDE.findall(path.read_text())] if path.is_file() else []
            if name not in found and self._includes[name]:
                found[name] = None
                pending += self._includes[name][1:]
        return list(found)

    def _relative(self, paths: list[Path]) -> list[str]:
        return [str(path.relative_to(self.folder)) for path in paths]

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=self.folder) as scratch:
            yield os.path.basename(scratch)

    def _run_compiler(
        self, command: Command, output: Path, inputs: dict[str, Path], is_nvcc: bool = False
    ) -> Observations:
        with self._scratch() as scratch:
            start, depfile = (self.folder / scratch).stat().st_ctime_ns, f"{scratch}/{output.stem}.d"
            self._run((*command, "-MD", "-MT", "object", "-MF", depfile, "-o", f"{scratch}/{output.name}"), output)
            if is_nvcc:
                # A symbol names a temporary file. --objdir-as-tempdir would fix that name, but it breaks sccache.
                strip = (self.toolchain.binutil("objcopy"), "--wildcard", "--strip-symbol=tmpxft*")
                self._run((*strip, f"{scratch}/{output.name}"), output)
            read = tool_reads.in_depfile(os.fsdecode((self.folder / depfile).read_bytes()))
            output.parent.mkdir(exist_ok=True)
            (self.folder / scratch / output.name).replace(output)
        flags = (*self.toolchain.extra.cxx, *self.toolchain.extra.gpu, *self.toolchain.cxx.command[1:])
        return tool_reads.observed(read, flags, self.folder, inputs.values(), start)

    def _run_linker(self, command: Command, output: Path, inputs: dict[str, Path]) -> Observations:
        with self._scratch() as scratch:
            start = (self.folder / scratch).stat().st_ctime_ns
            trace = self._run((*command, "-Wl,--trace", "-o", f"{scratch}/{output.name}"), output)
            (self.folder / scratch / output.name).replace(output)
        flags = (*self.toolchain.extra.link, *self.toolchain.cxx.command[1:])
        return tool_reads.observed(tool_reads.in_link_trace(trace), flags, self.folder, inputs.values(), start)

    def _run(self, command: Command, output: Path) -> str:
        """Returns the standard output."""
        try:
            finished = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        except OSError as error:
            raise Error(f"cannot run {command[0]}: {error.strerror}") from None
        if finished.returncode:
            message = (finished.stderr or finished.stdout).decode(errors="replace").strip()[:6000]
            raise Error(f"making {output.name} {describe_exit(finished.returncode)}: {shlex.join(command)}\n{message}")
        return os.fsdecode(finished.stdout)
