"""Custom operators: those that the manifest lists are linked, and any other is traced through."""

import functools
import re
from collections.abc import Callable, Container
from typing import Any

import torch

from aitbuild.frontend.lowering import is_lowered
from aitbuild.ir.module import Module
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

_OWN_NAMESPACES = ("aten", "prims", "quantized_decomposed")


def overload_of(function: Any) -> Any:
    """None unless it is an operator, with no doubt about which of its overloads is meant."""
    if isinstance(function, torch._ops.OpOverloadPacket) and len(function.overloads()) == 1:
        return getattr(function, function.overloads()[0])
    return function if isinstance(function, torch._ops.OpOverload) else None


def body_of(function: Any, linked: Container[str]) -> Callable[..., Any] | None:
    """The Python that a custom operator runs on a CPU, if it is to be traced through."""
    operator = overload_of(function)
    if operator is None or operator.namespace in _OWN_NAMESPACES or is_lowered(operator):
        return None
    if operator.name() in linked:
        if operator._schema.is_mutable:
            raise Error(f"the linked operator {operator.name()} changes an argument; make it return a new tensor")
        return None
    if (definition := torch._library.custom_ops._maybe_get_opdef(operator)) is not None:
        body: Callable[..., Any] | None = definition._backend_fns.get("cpu") or definition._backend_fns.get(None)
        return getattr(body, "__wrapped__", body)
    registrations = torch._C._dispatch_dump(operator.name())
    for key in ("CPU", "CompositeExplicitAutograd"):
        if found := re.search(rf"^{key}(?:\[alias\])?: registered at (\S+):\d+", registrations, re.M):
            is_python = found[1].endswith(".py") or found[1] == "/dev/null"
            kernel, keys = torch.library.get_kernel(operator, "CPU"), torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
            return functools.partial(kernel.call_boxed, keys) if is_python else None
    return None


def require_used(project: Project, module: Module) -> None:
    for name in project.manifest.operators:
        if name not in module.linked_operators:
            raise project.error(("operators", name), "the model's results need no custom operator of this name")
