"""Records what loading and tracing a model reads, so that a later build can check it without torch."""

import contextlib
import glob
import importlib.machinery
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import safetensors

from aitbuild.files import PACKAGE
from aitbuild.observations import Observations
from aitbuild.stamps import stamp_of

_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<")
# Packages may also come through a .pth file or PYTHONPATH, and what torch reads is none of the model's doing.
_BORROWED = [
    x for x in sys.path if x.endswith(("site-packages", "dist-packages")) or glob.glob("torch-*.dist-info", root_dir=x)
]
_INSTALLED = tuple(os.path.join(x, "") for x in (*site.getsitepackages(), site.getusersitepackages(), *_BORROWED))
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_HUB_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
_ARRAY_SUFFIXES = (*_WEIGHT_SUFFIXES, ".ckpt", ".gguf", ".npy", ".npz", ".h5", ".pkl")
_CHOOSER = str(PACKAGE / "frontend/checkpoint_files.py")  # a file that it passes over matters once it is rewritten
_stat = os.stat


class Watcher:
    """Install it before the model, or torch, is imported. It stays for the life of the process."""

    def __init__(self, unwatched: os.PathLike[str]) -> None:
        self._unwatched = (*_NOT_FILES, os.path.join(unwatched, ""))
        self._is_in_checkpoint = False
        self._read_otherwise: set[str] = set()
        self._seen = Observations(variables=set(_HUB_VARIABLES))
        self._written: set[str] = set()
        self._is_active = True
        self.weight_files: list[str] = []  # those opened so far that look like checkpoints, whoever opened them
        sys.addaudithook(self._audit)
        _before(safetensors, "safe_open", lambda filename, *_, **__: self._opened(filename, is_weights=True))
        _before(os, "stat", lambda path, **_: self._probe(path))
        _before(os, "access", lambda path, *_, **__: self._probe(path))
        _before(type(os.environ), "__getitem__", lambda _, name: self._variable(name))
        _compile_users_modules_afresh()

    def read(self, path: Any) -> None:
        """Also for the files that native code reads, which no hook sees."""
        name = _absolute(path)
        if name is None or name.startswith(self._unwatched) or "__pycache__" in name:
            return
        is_weights = self._is_in_checkpoint and name.endswith(_WEIGHT_SUFFIXES)
        (self._seen.checkpoints if is_weights else self._read_otherwise).add(name)
        if name in self._seen.files:
            return
        try:
            self._seen.files[name] = stamp_of(_stat(name))
        except OSError:
            self._seen.files[name] = None

    @contextlib.contextmanager
    def reading_checkpoint(self) -> Iterator[None]:
        self._is_in_checkpoint = True
        try:
            yield
        finally:
            self._is_in_checkpoint = False

    def list_folder(self, path: Any) -> None:
        self._seen.listings.add(_absolute(path) or os.getcwd())

    def read_tree(self, path: os.PathLike[str]) -> None:
        self.read(path)
        for folder, _, names in os.walk(path, followlinks=True):
            self.list_folder(folder)
            for name in names:
                self.read(os.path.join(folder, name))

    def finish(self) -> Observations:
        self._is_active = False
        own_folders = [
            os.path.abspath(entry) for entry in sys.path if not (entry + os.sep).startswith(_STANDARD + _INSTALLED)
        ]
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
            if isinstance(file, str) and os.path.isabs(file):
                self.read(file)
            if "." not in name:  # a new file of this name would be imported in its place
                self._seen.probes.update(
                    f"{folder}/{name}{end}" for folder in own_folders for end in (".py", "/__init__.py")
                )
        self._seen.files = {name: stamp for name, stamp in self._seen.files.items() if name not in self._written}
        self._seen.checkpoints -= self._read_otherwise
        return self._seen

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._is_active:
            return
        if event == "open":
            if args[2] & (os.O_CREAT | os.O_WRONLY) and (name := _absolute(args[0])) not in self._seen.files:
                self._written.add(name or "")
            elif not args[2] & os.O_DIRECTORY and not _is_credential(args[0]):
                self._opened(args[0], is_weights=_is_torch_loading())
        elif event == "import" and "." not in args[0] and _is_called_by_user():
            # An import that fails today, and is caught, may succeed tomorrow.
            self._seen.probes.update(
                f"{os.path.abspath(folder)}/{args[0]}{end}" for folder in sys.path for end in (".py", "")
            )
        elif event in ("os.listdir", "os.scandir") and _is_called_by_user() and not _is_importing():
            self.list_folder(args[0] or ".")

    def _opened(self, path: Any, is_weights: bool) -> None:
        self.read(path)
        name = _absolute(path)
        if name and self._seen.files.get(name) and (is_weights or name.endswith(_ARRAY_SUFFIXES)):
            self.weight_files.append(name)

    def _probe(self, path: Any) -> None:
        name = _absolute(path)
        if self._is_active and name and not name.startswith(_NOT_FILES + _INSTALLED + _STANDARD):
            caller = _caller()
            if _is_users(caller) or "/transformers/" in caller:
                self._seen.probes.add(name)
            elif caller == _CHOOSER and name.endswith((*_WEIGHT_SUFFIXES, ".json")):
                self.read(name)

    def _variable(self, name: str) -> None:
        if self._is_active and _is_called_by_user():
            self._seen.variables.add(name)


def _absolute(path: Any) -> str | None:
    return os.path.abspath(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


def _caller() -> str:
    """The file of the nearest frame that is neither here nor in the standard library."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = frame.f_code.co_filename
        if name != __file__ and (name.startswith(_INSTALLED) or not name.startswith(_STANDARD)):
            return name
        frame = frame.f_back
    return __file__


def _is_credential(path: Any) -> bool:
    """The hub's token decides nothing about the model, and has no place in a build's records."""
    return str(path).endswith(("token", "tokens")) and "/huggingface_hub/" in _caller()


def _is_importing() -> bool:
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")


def _is_torch_loading() -> bool:
    opener = sys._getframe(1).f_back
    return opener is not None and opener.f_code.co_filename.endswith("/torch/serialization.py")


def _is_users(file: str) -> bool:
    return not file.startswith((*_INSTALLED, *_STANDARD, f"{PACKAGE}{os.sep}"))


def _is_called_by_user() -> bool:
    return _is_users(_caller())


def _before(owner: Any, name: str, hook: Callable[..., None]) -> None:
    original = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        hook(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, watched)
    for capable in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in capable:
            capable.add(watched)


def _compile_users_modules_afresh() -> None:
    """Python trusts a .pyc whose source has the same size and the same mtime to the second."""
    cached = importlib.machinery.SourceFileLoader.get_code

    def get_code(loader: Any, name: str) -> CodeType | None:
        if not _is_users(loader.path):
            return cached(loader, name)
        return compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True)

    importlib.machinery.SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
