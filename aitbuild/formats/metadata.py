"""Reads a library's description, as NAME_metadata and meta.json have it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aitbuild.formats.signature import FORWARD, Signature


@dataclass(frozen=True)
class DescribedFunction:
    name: str
    signature: Signature
    output_shapes: list[list[str]]
    constants: Mapping[str, str]  # each one's value in JSON
    parameters: list[str]  # the names of a Python call's arguments, by position


@dataclass(frozen=True)
class Memory:
    """Where a library's tensors lie."""

    is_on_gpu: bool
    is_amd: bool = False


_MEMORIES = {
    "cpu": Memory(is_on_gpu=False),
    "cuda": Memory(is_on_gpu=True),
    "rocm": Memory(is_on_gpu=True, is_amd=True),
}


def memory_of(metadata: Mapping[str, Any]) -> Memory:
    return _MEMORIES[metadata["device"]]


def has_functions(metadata: Mapping[str, Any]) -> bool:
    """Release 0.1.0's libraries have one entry point, with no name, and cannot copy or save their state."""
    return "functions" in metadata


def functions_of(metadata: Mapping[str, Any]) -> list[DescribedFunction]:
    if has_functions(metadata):
        return [_described(function) for function in metadata["functions"]]
    inputs = [port["name"] for port in metadata["signature"]["inputs"]]
    return [_described({**metadata, "name": FORWARD, "constants": {}, "parameters": inputs})]


def _described(function: Mapping[str, Any]) -> DescribedFunction:
    signature, shapes = Signature.from_json(function["signature"]), function["output_shapes"]
    return DescribedFunction(function["name"], signature, shapes, function["constants"], function["parameters"])
