"""The text of a first manifest, with comments that lead on to the other keys."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

_PRECISION = "# precision: float16  # a GPU is several times as fast with this or bfloat16"
_ENDING = f"""\
target: auto  # this machine's GPU, or else its CPU; or cuda:sm_90, rocm:gfx908, cpu:x86-64-v3, ...

options:
  {_PRECISION}
  # link: [shared, static]

verify:
  # inputs: [sample.safetensors]  # real inputs, by name, in place of random ones
"""


@dataclass
class Draft:
    model: dict[str, Any]
    inputs: dict[str, dict[str, Any]]
    dims: dict[str, dict[str, Any]]
    outputs: list[str] = field(default_factory=list)  # those that are tensors, if there are several or others
    failure: str = ""  # why the model does not run on these inputs
    task: dict[str, Any] = field(default_factory=dict)  # which takes the place of inputs, dims and outputs
    precision: str = ""
    printed: str = ""  # by the model, as it loaded


def identifier_from(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", text).lower()).strip("_")[:60]
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def manifest_text(name: str, draft: Draft) -> str:
    lines = ["# Build this with `aitbuild`. Paths are relative to this file.", _line("name", name), "", "model:"]
    lines += [f"  {_line(key, value)}" for key, value in draft.model.items()]
    if "source" in draft.model and "weights" not in draft.model:
        lines.append(
            "  # weights: model.safetensors  # or a .pt state dict; without it, the weights are the source's own"
        )
    if "huggingface" in draft.model and "revision" not in draft.model:
        lines.append("  # revision: COMMIT  # so that every build gets the same weights")
    if draft.task:
        precision = f"precision: {draft.precision}  # the checkpoint's own" if draft.precision else _PRECISION
        ending = _ENDING.partition("\nverify:")[0].replace(_PRECISION, f"{precision}\n  # quantize: int8")
        return "\n".join([*lines, "", _line("task", draft.task), "", ending])
    note = "CHECK THESE: the model did not run on them" if draft.failure else "`values` is the range of the test data"
    lines += ["", f"inputs:  # {note}", *(f"  {_line(key, value)}" for key, value in draft.inputs.items())]
    if draft.dims:
        lines += ["", "dims:  # chosen at run time; memory is planned for `max`, and speed for `typical`"]
        lines += [f"  {_line(key, value)}" for key, value in draft.dims.items()]
    if draft.outputs:
        lines += ["", f"{_line('outputs', draft.outputs)}  # the results to keep"]
    return "\n".join([*lines, "", _ENDING])


def _line(key: str, value: Any) -> str:
    if isinstance(value, str):  # which needs fewer quotes outside braces
        return yaml.safe_dump({key: value}, width=2**20, allow_unicode=True).rstrip()
    return yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, width=2**20, allow_unicode=True)[1:-2]
