"""Logs what the preloaded library cannot see, since it happens inside Python.

Python keeps its own copy of the environment, gets a file's whole status even to learn that it exists, and lists
a folder to import one module from it.
"""

import contextlib
import ctypes
import importlib.machinery
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from aitbuild.engine.observations import DISTRIBUTIONS
from aitbuild.engine.observer import places, variables
from aitbuild.engine.observer.log import Kind, Phase, Writer

_IMPORTERS = ("importlib", "_frozen_importlib", "zipimport", "linecache", "pkg_resources")
# These go through the environment, or start programs, only to learn about the machine.
_MACHINE_PROBERS = ("platform", "ctypes.util", "urllib.request", "uuid")
_FRAMEWORKS = ("torch", "numpy", "transformers", "huggingface_hub", "httpx", "requests", "tqdm", "triton")
_STARTING_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_STATUS_FIELDS = {"st_size": Kind.USED_SIZE} | {
    f"st_{time}{unit}": Kind.USED_TIME for time in ("mtime", "ctime") for unit in ("", "_ns")
}
_STATUS_POSITIONS = {stat.ST_SIZE: Kind.USED_SIZE, stat.ST_MTIME: Kind.USED_TIME, stat.ST_CTIME: Kind.USED_TIME}


class PythonHooks:
    """Install them before the model, or torch, is imported. They stay for the life of the process."""

    def __init__(self) -> None:
        self._log = Writer()
        self._going_through: tuple[CodeType, int] | None = None  # the line that last went through the environment
        self._watch_statuses()
        self._watch_environment()
        sys.addaudithook(self._audit)
        sys.meta_path.insert(0, self)
        _compile_users_modules_afresh()
        self._log.append(Kind.WATCHING)

    def begin(self, phase: Phase) -> None:
        self._log.append(Kind.PHASE, phase)

    @contextlib.contextmanager
    def reading_checkpoint(self) -> Iterator[None]:
        self.begin(Phase.CHECKPOINT)
        try:
            yield
        finally:
            self.begin(Phase.LOADING)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Finds nothing, and logs where the module is sought: a new file there would change what is imported."""
        for folder in sys.path if path is None else path:
            if isinstance(folder, str) and (path is None or not places.is_installed(folder)):
                self._log.append(Kind.SOUGHT_MODULE, os.path.join(os.path.abspath(folder), name.rpartition(".")[2]))

    def finish(self) -> None:
        """A module that was imported before the model's folder was on the path could have a namesake there too."""
        own_folders = [folder for folder in sys.path if not places.is_installed(os.path.join(folder, ""))]
        for name in [name for name in sys.modules if "." not in name]:
            self.find_spec(name, own_folders)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "os.listdir" and isinstance(args[0], str):
            self._note_listing(os.path.abspath(args[0]), _module_of(sys._getframe(1)))
        elif event in _STARTING_EVENTS and not _acts_for_model():
            self._log.append(Kind.FRAMEWORK_STARTS, "sh" if event == "os.system" else os.fsdecode(args[0]))
        elif event == "ctypes.dlopen" and args[0]:
            self._note_library(os.fsdecode(args[0]))
        elif event == "import" and args[1]:  # an extension module
            self._note_library(args[1])
        elif event == "socket.connect" and isinstance(args[1], tuple):
            is_hub = any(_module_of(frame).startswith("huggingface_hub") for frame in _frames())
            self._log.append(Kind.HUB if is_hub else Kind.SERVER, str(args[1][0]))

    def _note_listing(self, folder: str, lister: str) -> None:
        if lister.startswith(_IMPORTERS):
            self._log.append(Kind.LISTED_FOR_IMPORT, folder)
        if lister.startswith(("importlib.metadata", "importlib_metadata", "pkg_resources")):
            self._log.append(Kind.SOUGHT_MODULE, os.path.join(folder, DISTRIBUTIONS))

    def _note_library(self, name: str) -> None:
        """Now, since loading it may fail, or a worker may be killed before it can list its libraries."""
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        for path in [name] if "/" in name else [*(f"{folder}/{name}" for folder in folders), "/etc/ld.so.cache"]:
            self._log.append(Kind.LIBRARY, os.path.abspath(path))

    def _watch_statuses(self) -> None:
        def note(kind: Kind | None, status: os.stat_result) -> None:
            if kind and not _module_of(sys._getframe(2)).startswith(_IMPORTERS):
                self._log.append(kind, str(status.st_ino))

        def watched(field: Any, kind: Kind) -> property:
            def get(status: os.stat_result) -> Any:
                note(kind, status)
                return field.__get__(status)

            return property(get)

        def get_item(status: os.stat_result, position: Any) -> Any:
            note(Kind.USED_TIME if isinstance(position, slice) else _STATUS_POSITIONS.get(position), status)
            return tuple.__getitem__(status, position)

        for name, kind in _STATUS_FIELDS.items():
            setattr(os.stat_result, name, watched(getattr(os.stat_result, name), kind))
        os.stat_result.__getitem__ = get_item  # type: ignore[method-assign, assignment]
        with contextlib.suppress(AttributeError):  # the library is not there
            ctypes.CDLL(None).ait_observer_set_interpreter(ctypes.pythonapi.Py_Initialize)

    def _watch_environment(self) -> None:
        kind: Any = type(os.environ)
        get_item, iterate = kind.__getitem__, kind.__iter__

        def watched_get_item(environment: Any, name: str | bytes) -> Any:
            caller = _caller()
            if isinstance(name, str | bytes) and (caller.f_code, caller.f_lineno) != self._going_through:
                text = os.fsdecode(name)
                is_own = not places.is_installed(caller.f_code.co_filename) or (
                    variables.is_ambient(text) and not variables.is_per_command(text) and _acts_for_model()
                )
                self._log.append(Kind.OWN_VARIABLE if is_own else Kind.VARIABLE, text)
            return get_item(environment, name)

        def watched_iterate(environment: Any) -> Any:
            if _acts_for_model():
                self._log.append(Kind.ENVIRONMENT)
            for name in iterate(environment):
                caller = _caller()
                self._going_through = caller.f_code, caller.f_lineno
                yield name

        kind.__getitem__, kind.__iter__ = watched_get_item, watched_iterate


def _frames() -> Iterator[FrameType]:
    """From the innermost, without this file's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_filename != __file__:
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _caller() -> FrameType:
    """The nearest frame outside the standard library."""
    outside = (frame for frame in _frames() if not places.is_standard(frame.f_code.co_filename))
    return next(outside, sys._getframe())


def _acts_for_model() -> bool:
    """It is false for a framework's own code, and for a package that a framework is importing."""
    is_caller, is_importing = True, False
    for frame in _frames():
        module, file = _module_of(frame), frame.f_code.co_filename
        if places.is_standard(file):
            if is_caller and module in _MACHINE_PROBERS:
                return False
            is_importing = is_importing or module.startswith(_IMPORTERS)
        elif module.partition(".")[0] in _FRAMEWORKS:
            return not is_caller and not is_importing
        elif not places.is_installed(file) or module.startswith("aitbuild."):
            return True
        else:
            is_caller = False
    return True


def _compile_users_modules_afresh() -> None:
    """Python trusts a .pyc whose source has the same size and the same mtime to the second."""
    cached = importlib.machinery.SourceFileLoader.get_code

    def get_code(loader: Any, name: str) -> CodeType | None:
        if places.is_installed(loader.path):
            return cached(loader, name)
        return compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True)

    importlib.machinery.SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
