"""Exceptions from the user's model, reported with the user's frames and none of ours or torch's."""

import contextlib
import functools
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from aitbuild.manifest.functions import DeclaredFunction
from aitbuild.support.errors import Error
from aitbuild.support.files import PACKAGE

_MACHINERY = (PACKAGE, Path(torch.__file__).resolve().parent, Path(contextlib.__file__).resolve())
_KEEP_IN_TENSORS = (
    "keep it in a tensor, or state what is known of it with torch._check; for a loop, use torch.while_loop"
)


@functools.cache
def is_users(filename: str) -> bool:
    return not filename.startswith("<") and not any(map(Path(filename).resolve().is_relative_to, _MACHINERY))


@contextlib.contextmanager
def in_function(declared: DeclaredFunction) -> Iterator[None]:
    """Adds its name to an error, where the manifest lists functions."""
    try:
        yield
    except Error as error:
        if not declared.key or f"functions.{declared.name}." in str(error):
            raise
        raise type(error)(f"{error}\n  in the function '{declared.name}'") from None


@contextlib.contextmanager
def running_user_code(doing: str, size_hint: str = "", advice: str = "") -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
        places = [f"  {frame.filename}:{frame.lineno}: {frame.line}" for frame in frames[-6:]]
        summary = str(error).strip().split("\n\n")[0]
        if isinstance(error, GuardOnDataDependentSymNode):
            summary, advice = "a value in a tensor is needed as a Python number", _KEEP_IN_TENSORS
            if (condition := getattr(error, "cond", None)) is not None and not condition.is_Symbol:
                places.append(f"  torch needs to know {condition}, in which each u is a value or a size from the data")
        elif size_hint and re.search("size|shape", summary, re.IGNORECASE):
            places.append(f"  {size_hint}")
        places += [f"  {advice}"] if advice else []
        raise Error("\n".join([f"{doing} failed: {type(error).__name__}: {summary}", *places])) from None
