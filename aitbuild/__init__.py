"""aitbuild compiles a PyTorch model into an ordinary C library."""

import importlib
from typing import TYPE_CHECKING, Any

from aitbuild.support.errors import CallError, Error, UsageError

if TYPE_CHECKING:
    from aitbuild.commands.build import Artifact, build
    from aitbuild.loader.model import Model, load
    from aitbuild.loader.remote import RemoteModel, connect
    from aitbuild.loader.tasks import ContextFullError

__all__ = [
    "Artifact",
    "CallError",
    "ContextFullError",
    "Error",
    "Model",
    "RemoteModel",
    "UsageError",
    "build",
    "connect",
    "load",
]
__version__ = "0.1.0"

# Imported on first use, so that loading a library needs nothing of the compiler.
_HOMES = {"Artifact": "commands.build", "build": "commands.build", "Model": "loader.model", "load": "loader.model"}
_HOMES |= {"RemoteModel": "loader.remote", "connect": "loader.remote", "ContextFullError": "loader.tasks"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aitbuild' has no attribute '{name}'")
    return getattr(importlib.import_module(f"aitbuild.{_HOMES[name]}"), name)
