"""What can be wrong between a manifest's keys, or between it and the disk, though each key is valid.

The data has not been validated, so that these errors come together with the schema's. What is malformed is passed over.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from aitbuild.formats import dtypes
from aitbuild.manifest.document import Problem, closest, did_you_mean, suggestion
from aitbuild.manifest.reading import Key
from aitbuild.manifest.schema import SWITCHES, DimSpec, InputSpec, Manifest
from aitbuild.manifest.target import AUTOMATIC, builtin_targets, canonical_name, unknown_target
from aitbuild.manifest.values import extent, listed

_MOST_BYTES = 2**40


def resolve(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(text)


def contradictions(data: Any) -> Iterator[Problem]:
    sections, dims = _function_sections(data), _mapping(data, "dims")
    inputs = {(*at, "inputs", name): x for at, own in sections.items() for name, x in _mapping(own, "inputs").items()}
    yield from _misplaced_keys(data)
    for at, section in sections.items():
        yield from _clashing_arguments(at, section)
    least, most, used = {}, {}, set()
    for name, dim in dims.items():
        with contextlib.suppress(ValueError):
            least[name], most[name] = (sizes := DimSpec.model_validate(dim).range(name)).min, sizes.max
    is_whole = True
    for at, spec in inputs.items():
        shape = spec.get("shape") if isinstance(spec, dict) else None
        is_whole &= isinstance(shape, list)
        for axis, text in enumerate(shape if isinstance(shape, list) else ()):
            try:
                size, key = extent(text), (*at, "shape", axis)
            except ValueError:
                is_whole = False
                continue
            used.add(size.dim)
            if size.dim is not None and size.dim not in dims:
                is_whole = False
                hint = suggestion(size.dim, dims) or f"; add `dims: {{{size.dim}: {{max: ...}}}}`"
                if _has_no_misspelling(data):
                    yield key, f"'{size.dim}' is not declared under dims{hint}"
            elif size.dim in least and size.size(least) < min(least[size.dim], 1):
                yield key, f"{size} is {size.size(least)} when {size.dim} is at its min"
        with contextlib.suppress(ValueError, KeyError):
            yield from _too_large(at, InputSpec.model_validate(spec), least, most)
    yield from ((("dims", name), "no input has this dim") for name in dims if inputs and is_whole and name not in used)


def missing_files(data: Any, folder: Path) -> Iterator[Problem]:
    model = _mapping(data, "model")
    for name in ("huggingface", "exported", "weights"):
        if message := foreign_format(model.get(name)):
            yield ("model", name), message
    module = str(model.get("source")).rpartition(":")[0]
    named: dict[Key, Any] = {
        ("model", "source"): module if module.endswith(".py") else None,
        ("model", "exported"): model.get("exported"),
        ("model", "weights"): model.get("weights"),
        **{("model", "depends", n): text for n, text in enumerate(listed(model.get("depends")))},
    }
    if isinstance(data, dict) and str(data.get("tokenizer")).lower() not in SWITCHES:
        named["tokenizer",] = data.get("tokenizer")
    for at, section in _function_sections(data).items():
        samples = listed(_mapping(section, "verify").get("inputs"))
        named |= {(*at, "verify", "inputs", n): text for n, text in enumerate(samples)}
    for name, sources in _mapping(data, "operators").items():
        for kind in ("cpu", "cuda", "rocm") if isinstance(sources, dict) else ():
            named |= {("operators", name, kind, n): text for n, text in enumerate(listed(sources.get(kind)))}
    for key, text in named.items():
        if isinstance(text, str) and not foreign_format(text) and not os.path.exists(path := resolve(folder, text)):
            neighbours = (
                os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
            )
            yield key, f"there is no file {path}{did_you_mean(path.name, neighbours)}"


def foreign_format(name: object) -> str:
    """What to bring in place of a file that holds a model for another runtime. It is empty for any other name."""
    kind = {".onnx": "an ONNX", ".gguf": "a GGUF", ".ggml": "a GGML"}.get(os.path.splitext(str(name))[1].lower())
    if kind is None:
        return ""
    instead = "the PyTorch model that it was made from: a Hugging Face name or folder, FILE.py:NAME or a .pt2 file"
    return f"{name} is {kind} file, which aitbuild does not read. Bring {instead}. options.quantize makes it small"


def unknown_targets(data: Any, folder: Path) -> Iterator[Problem]:
    known = [*builtin_targets(), *AUTOMATIC]
    for number, text in enumerate(listed(data.get("target")) if isinstance(data, dict) else ()):
        is_name = isinstance(text, str) and "+" not in text and not text.endswith((".yaml", ".yml"))
        if is_name and canonical_name(text) not in known and not os.path.isfile(resolve(folder, text)):
            yield ("target", number), unknown_target(text)


def _function_sections(data: Any) -> dict[Key, Any]:
    """The parts of the manifest that declare inputs, by their keys."""
    return {(): data, **{("functions", name): section for name, section in _mapping(data, "functions").items()}}


def _misplaced_keys(data: Any) -> Iterator[Problem]:
    model, functions = _mapping(data, "model"), _mapping(data, "functions")
    task, tokenizer = (data.get(name) if isinstance(data, dict) else None for name in ("task", "tokenizer"))
    if SWITCHES.get(str(tokenizer).lower()) and model and not model.get("huggingface"):
        yield ("tokenizer",), "only model.huggingface has one of its own; give the path of a tokenizer.json"
    if task:
        supplied: dict[Key, Any] = {(x,): data.get(x) for x in ("inputs", "constants", "outputs", "dims", "functions")}
        supplied["verify", "inputs"] = _mapping(data, "verify").get("inputs")
        yield from ((key, "the task supplies this; remove one of the two") for key in supplied if supplied[key])
        if model.get("exported"):
            yield ("task",), "a task needs a model of transformers; name it in model.huggingface or model.source"
    elif model.get("exported"):
        for name in (name for name in ("functions", "constants") if data.get(name)):
            yield (name,), "an exported model has one entry point with fixed arguments; name its code in model.source"
    elif model and not functions and not _mapping(data, "inputs") and _has_no_misspelling(data):
        yield ("inputs",), "this is required, unless there are `functions` or a `task`, or the model is `exported`"
    if functions:
        given: dict[Key, Any] = {(name,): data.get(name) for name in ("inputs", "constants", "outputs")}
        given["verify", "inputs"] = _mapping(data, "verify").get("inputs")
        yield from ((key, "with `functions`, this goes under each function") for key in given if given[key])


def _clashing_arguments(at: Key, section: Any) -> Iterator[Problem]:
    inputs = _mapping(section, "inputs")
    for name in _mapping(section, "constants"):
        for other in (x for x in inputs if f"{x}.".startswith(f"{name}.") or name.startswith(f"{x}.")):
            yield (*at, "constants", name), f"the input '{other}' gives this argument too"


def _too_large(key: Key, spec: InputSpec, least: dict[str, int], most: dict[str, int]) -> Iterator[Problem]:
    smallest, largest = (
        math.prod(size.size(sizes) for size in spec.shape) * dtypes.BY_NAME[spec.dtype].size for sizes in (least, most)
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if smallest > memory // 2:  # PyTorch is given a copy
        yield (
            key,
            f"at its smallest it has {Decimal(smallest):.1e} bytes, too many to trace with this machine's memory",
        )
    elif largest > _MOST_BYTES:
        yield (
            key,
            f"at its largest it has {Decimal(largest):.1e} bytes, over the limit of 1 TB; lower a max under dims",
        )


def _has_no_misspelling(data: dict[str, Any]) -> bool:
    """Of `inputs`, `dims`, `functions` or `task`, which is reported already and would explain the rest."""
    return not any(
        closest(key, Manifest.model_fields) in {"inputs", "dims", "functions", "task"} - {key}
        for key in list(data)[:20]
    )


def _mapping(data: Any, key: str) -> dict[str, Any]:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}
