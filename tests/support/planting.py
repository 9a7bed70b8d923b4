"""Faults planted in each kind of kernel, which default verification must find."""

import pytest
import torch
from torch.nn import functional as F

import aitbuild
from aitbuild.codegen.renderer import Scope
from aitbuild.kernels import sort
from aitbuild.library import program
from tests.support.building import Function, build, spec


def _weights(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) / shape[-1]


def _image(x):
    return x.view(1, -1, 8, 32).permute(0, 3, 1, 2)


# Each takes [n, 256]. On a CPU, "across" and "winograd" have skeletons of their own.
KINDS = {
    "pointwise": lambda w, x: x.tanh() * w.matrix[0],
    "reduction": lambda w, x: F.layer_norm(x, [256]),
    "across": lambda w, x: x.view(-1, 8, 32).softmax(1),
    "matmul": lambda w, x: x @ w.matrix,
    "convolution": lambda w, x: F.conv2d(_image(x), w.filters, stride=2, padding=1),
    "winograd": lambda w, x: F.conv2d(_image(x), w.filters, padding=1),
    "depthwise": lambda w, x: F.conv2d(_image(x), w.filters[:, :1], padding=1, groups=32),
    "attention": lambda w, x: F.scaled_dot_product_attention(*[x.view(1, -1, 4, 64).transpose(1, 2)] * 3),
    "scan": lambda w, x: x.cumsum(1),
    "sort": lambda w, x: x.sort(1).values,
    "scatter": lambda w, x: x.index_copy(1, torch.arange(64) * 3, x[:, :64] * 2),
}
_KERNELS = {"across": ["reduction"], "winograd": ["winograd", "convolution"]}
# In C++, of the kernel's sizes and of `value`.
WHERE = {
    "at large sizes": "int64_t(batches()) * rows() * columns() > 12000",
    "in a few elements": "(ait::bit_cast<uint32_t>(float({value})) * 2654435761u >> 19) == 5",
}


def check_planted_fault(kind, where, folder, target, monkeypatch, precision=None):
    def spoil(value):
        return f"decltype(+{value})({WHERE[where].format(value=value)} ? {value} * -3 - 5 : {value})"

    as_stored, finish = Scope.as_stored, sort.finish

    def store(scope, value, node):
        is_chosen = node.dtype.kind == "float" and is_in_chosen_kernel
        return as_stored(scope, spoil(value) if is_chosen else value, node)

    def sorting(*arguments, key, **values):
        *lines, last = key.splitlines()
        spoiled = f"return {spoil(last.removeprefix('return ').rstrip(';'))};"
        return finish(*arguments, key="\n".join([*lines, spoiled]), **values)

    def generate(kernel, *rest):
        nonlocal is_in_chosen_kernel
        is_in_chosen_kernel = kernel.spec.words()[0] in _KERNELS.get(kind, [kind])
        planted.append(is_in_chosen_kernel)
        return generate_kernel(kernel, *rest)

    is_in_chosen_kernel, planted, generate_kernel = False, [], program._launch
    monkeypatch.setattr(program, "_launch", generate)
    monkeypatch.setattr(Scope, "as_stored", store)
    monkeypatch.setattr(sort, "finish", sorting)
    module = Function(KINDS[kind], matrix=_weights(256, 256), filters=_weights(32, 32, 3, 3))
    with pytest.raises(aitbuild.Error, match=r"libmodel.so for .* does not match eager PyTorch") as caught:
        dims = {"n": {"min": 3, "max": 700}}
        build(folder, module, [spec("float32", "n", 256)], dims, target, precision, as_one_file=True, verifies=True)
    assert any(planted)
    if where == "at large sizes":
        assert all("MISMATCH" not in line for line in str(caught.value).splitlines() if line.startswith("3x256"))
