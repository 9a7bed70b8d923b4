"""Reads the quantised checkpoints that transformers saves: GPTQ, AWQ, compressed-tensors and FP8.

The model gets ordinary layers with the dequantised weights, which eager then runs. The export puts the codes back.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from aitbuild.frontend.quantising.matrix import FP8, Matrix
from aitbuild.support.errors import UsageError

Tensors = dict[str, torch.Tensor]  # of one layer, by the last part of their names
Settings = Mapping[str, Any]

TRACED_METHODS = ("torchao",)  # which transformers loads, and whose layers trace to plain arithmetic
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)  # where each of 8 neighbouring outputs lies in its word
# Activations and caches stay floats, so their scales go unused.
_UNUSED = (
    "input_scale",
    "input_zero_point",
    "output_scale",
    "output_zero_point",
    "k_scale",
    "v_scale",
    "q_scale",
    "kv_scale",
)


class _UnsupportedError(Exception):
    """A scheme, as a phrase."""


def read_quantised(
    files: list[Path], settings: Settings, dtype: torch.dtype, location: str
) -> tuple[Tensors, dict[str, Matrix]]:
    """The state dict of the unquantised model, and the matrices behind its weights."""
    layers: dict[str, Tensors] = {}
    state: Tensors = {}
    matrices: dict[str, Matrix] = {}
    try:
        read = _reader(settings)
        if not files:
            raise _UnsupportedError("weights in other files than safetensors")
        for file in files:
            for key, tensor in safetensors.torch.load_file(file).items():
                prefix, dot, last = key.rpartition(".")
                layers.setdefault(prefix + dot, {})[last] = tensor
        for prefix, tensors in layers.items():
            if matrix := _read_layer(read, tensors, settings, prefix):
                matrices[f"{prefix}weight"], tensors["weight"] = matrix, matrix.dequantised(dtype)
            state |= {prefix + name: tensor for name, tensor in tensors.items() if name not in _UNUSED}
    except _UnsupportedError as error:
        supported = "GPTQ of 2, 4 or 8 bits, AWQ of 4, compressed-tensors, FP8 and torchao"
        raise UsageError(
            f"the checkpoint {location} is quantised with {error}, which aitbuild cannot keep. It reads {supported}; "
            "or use a checkpoint that is not quantised, with options.quantize"
        ) from None
    return state, matrices


def require_known(settings: Settings, location: str) -> None:
    """Before any weights are fetched."""
    try:
        _reader(settings)
    except _UnsupportedError:
        read_quantised([], settings, torch.float32, location)


def weight_files(fetch: Callable[[str], str | None]) -> list[Path]:
    """`fetch` gives the path of one of the checkpoint's files, if it has that."""
    if single := fetch("model.safetensors"):
        return [Path(single)]
    index = fetch("model.safetensors.index.json")
    names = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values())) if index else []
    if missing := [name for name in names if not fetch(name)]:
        raise UsageError(f"{index} names {missing[0]}, which is missing")
    return [Path(str(fetch(name))) for name in names]


def _read_layer(
    read: Callable[[Tensors, Settings], Matrix | None], tensors: Tensors, settings: Settings, prefix: str
) -> Matrix | None:
    """It takes the tensors that it has used out of `tensors`."""
    try:
        matrix = read(tensors, settings)
    except (KeyError, RuntimeError, IndexError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise _UnsupportedError(
            f"a layout of {prefix.rstrip('.')} that does not fit its config.json ({cause})"
        ) from None
    for name, tensor in tensors.items():
        if tensor.element_size() == 1 and tensor.dtype != torch.bool and tensor.dim() > 1 and name not in _UNUSED:
            raise _UnsupportedError(f"codes of type {tensor.dtype} in {prefix}{name}")
    return matrix


def _reader(settings: Settings) -> Callable[[Tensors, Settings], Matrix | None]:
    method = str(settings.get("quant_method", "bitsandbytes" if "load_in_8bit" in settings else None)).lower()
    layout = str(settings.get("checkpoint_format") or settings.get("format") or settings.get("version") or "").lower()
    if method == "gptq" and layout in ("", "gptq", "gptq_v2") and settings.get("bits") in (2, 4, 8):
        return _gptq
    if method == "awq" and layout in ("", "gemm") and settings.get("bits", 4) == 4:
        return _awq
    if method in ("fp8", "fbgemm_fp8") and settings.get("fmt", "e4m3") == "e4m3":
        return _fp8
    if method == "compressed-tensors":
        _require_plain_compression(settings, layout)
        return _compressed_tensors
    details = [f"{settings['bits']} bits" if settings.get("bits") else "", f"the layout '{layout}'" if layout else ""]
    raise _UnsupportedError(
        " and ".join([f"the method '{method}'", *filter(None, details if method in ("gptq", "awq") else ())])
    )


def _require_plain_compression(settings: Settings, layout: str) -> None:
    layouts = {layout, *(x.get("format") or layout for x in (settings.get("config_groups") or {}).values())}
    known = {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"}
    if others := sorted(layouts - known):
        raise _UnsupportedError(f"compressed-tensors' format '{others[0]}'")
    if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise _UnsupportedError(f"compressed-tensors' sparse format '{settings['sparsity_config']['format']}'")
    if settings.get("transform_config"):
        raise _UnsupportedError("compressed-tensors' transforms")


def _gptq(tensors: Tensors, settings: Settings) -> Matrix | None:
    """Codes are packed along the inputs, and zeros along the outputs. The first format stores each zero less 1."""
    if "qweight" not in tensors:
        return None
    bits, scales = settings["bits"], tensors.pop("scales").T
    codes = _unpacked(tensors.pop("qweight").T, bits)
    zeros = _unpacked(tensors.pop("qzeros"), bits).T[: len(scales)]
    if "gptq_v2" not in (settings.get("checkpoint_format"), settings.get("format")):
        zeros = (zeros + 1) % (1 << bits)
    return _in_groups(codes, scales, zeros, settings.get("group_size"), tensors.pop("g_idx", None))


def _awq(tensors: Tensors, settings: Settings) -> Matrix | None:
    """Codes and zeros are both packed along the outputs."""
    if "qweight" not in tensors:
        return None
    packed = (_unpacked(tensors.pop(name), 4) for name in ("qweight", "qzeros"))
    codes, zeros = (x.unflatten(1, (-1, 8))[..., _AWQ_NIBBLES].flatten(1).T for x in packed)
    return _in_groups(codes, tensors.pop("scales").T, zeros, settings.get("group_size"), None)


def _fp8(tensors: Tensors, settings: Settings) -> Matrix | None:
    """`weight_scale_inv` multiplies, whatever its name says."""
    if "weight" not in tensors or tensors["weight"].dtype != FP8:
        return None
    scales = tensors.pop("weight_scale_inv" if "weight_scale_inv" in tensors else "weight_scale")
    return _in_blocks(tensors.pop("weight"), scales, None, settings.get("weight_block_size"), None)


def _compressed_tensors(tensors: Tensors, settings: Settings) -> Matrix | None:
    """Packed codes are stored plus half their range, with the first in the lowest bits."""
    if "weight_scale" not in tensors:
        return None
    scales, zeros = tensors.pop("weight_scale"), tensors.pop("weight_zero_point", None)
    schemes = [group["weights"] for group in settings["config_groups"].values() if group.get("weights")]
    if "weight_packed" in tensors:
        packed, (rows, depth) = tensors.pop("weight_packed"), tensors.pop("weight_shape").tolist()
        fitting = {x["num_bits"] for x in schemes if math.ceil(depth * x["num_bits"] / 32) == packed.shape[1]}
        if len(fitting) != 1 or (bits := fitting.pop()) not in (2, 4, 8):
            raise _UnsupportedError(f"compressed-tensors' codes of {sorted({x['num_bits'] for x in schemes})} bits")
        codes = _unpacked(packed, bits)[:, :depth] - (1 << bits - 1)
        if zeros is not None and zeros.dtype == torch.int32:  # packed along the outputs
            zeros = _unpacked(zeros.T, bits).T[:rows] - (1 << bits - 1)
    else:
        codes = tensors.pop("weight")
    blocks = [x.get("block_structure") or [1, x.get("group_size") or codes.shape[1]] for x in schemes]
    counts = [[math.ceil(size / step) for size, step in zip(codes.shape, block, strict=True)] for block in blocks]
    block = next((block for block, count in zip(blocks, counts, strict=True) if count == list(scales.shape)), None)
    return _in_blocks(codes, scales, None if zeros is None else zeros.float(), block, tensors.pop("weight_g_idx", None))


def _unpacked(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Along the last axis, from the lowest bits up."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    return (words.contiguous().view(torch.uint8)[..., None] >> shifts & (1 << bits) - 1).flatten(-2).to(torch.int16)


def _in_blocks(
    codes: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    block: list[int] | None,
    groups: torch.Tensor | None,
) -> Matrix:
    """With no block, there is one scale for each row or for all."""
    height, width = block if block and scales.numel() > 1 else (1 if scales.numel() > 1 else len(codes), codes.shape[1])
    counts = [math.ceil(len(codes) / height), math.ceil(codes.shape[1] / width)]
    fits = list(scales.shape) == counts if block else scales.shape[:1] == (counts[0],)
    if scales.numel() > 1 and not fits:
        raise ValueError(f"codes of shape {list(codes.shape)} have scales of shape {list(scales.shape)}")

    def for_each_row(x: torch.Tensor) -> torch.Tensor:
        return x.reshape(math.ceil(len(codes) / height), -1).repeat_interleave(height, 0)[: len(codes)]

    return _in_groups(codes, for_each_row(scales), None if zeros is None else for_each_row(zeros), width, groups)


def _in_groups(
    codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None, size: int | None, groups: torch.Tensor | None
) -> Matrix:
    """`groups` has each input's group. With act-order those are scattered, and the inputs are then sorted by them."""
    if groups is not None and bool((groups < 0).all()):
        groups = None
    depth = codes.shape[1] if groups is None else len(groups)
    size = (
        depth
        if scales.shape[1] == 1
        else size
        if size and math.ceil(depth / size) == scales.shape[1]
        else depth // scales.shape[1]
    )
    in_order, order = torch.arange(depth) // size, None
    if groups is not None and not torch.equal(groups.long(), in_order):
        order = groups.argsort(stable=True)
        if not torch.equal(groups[order].long(), in_order):
            raise _UnsupportedError("groups of uneven sizes")
    if len(scales) != len(codes) or math.ceil(depth / size) != scales.shape[1] or not scales.is_floating_point():
        raise ValueError(f"codes of shape {list(codes.shape)} have {scales.dtype} scales of shape {list(scales.shape)}")
    if codes.is_floating_point() and codes.dtype != FP8:
        raise _UnsupportedError(f"codes of type {codes.dtype}")
    scales = scales if scales.element_size() == 2 else scales.float()
    matrix = Matrix.of(codes[:, :depth] if order is None else codes[:, order], scales, zeros, size)
    if matrix is None:
        raise _UnsupportedError(f"groups of {size}" if size % 8 else "codes that are NaN, or zeros that are no codes")
    return replace(matrix, order=order)
