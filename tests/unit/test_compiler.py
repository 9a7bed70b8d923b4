"""What the passes and the scheduler make of a model. None of this needs a C++ compiler."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from aitbuild.formats import dtypes
from aitbuild.formats.arrays import MappedArrays
from aitbuild.ir.graph import Input, Matmul, Packed
from aitbuild.ir.interpreter import evaluate
from aitbuild.ir.module import Module, dim_atom
from aitbuild.ir.scalar import Apply, walk
from aitbuild.ir.winograd import Winograd
from aitbuild.passes import Context, optimise
from aitbuild.passes.precision import Precision
from aitbuild.schedule.memory import largest_bytes, plan_arena
from aitbuild.schedule.tree import schedule
from examples.transformer.model import Encoder
from tests.support.building import Function, export, plan, spec
from tests.support.cases import CASES
from tests.support.choosing import backend_of
from tests.support.running import assert_matches, eager, random_inputs

TEXT = (CASES["transformer"].inputs, CASES["transformer"].dims)


def optimised(folder, module, inputs, dims, target="cpu", precision=None):
    files = export(folder, module, inputs, dims).folders.export
    exported, backend = Module.read(files / "graph.json"), backend_of(target)
    result = optimise(exported.graph, Context(backend.capabilities, Precision(precision)), backend.passes)
    return exported, result, backend.capabilities, files / "weights.safetensors"


@pytest.mark.parametrize(
    "name",
    [
        *("transformer", "matmuls", "tied_and_derived_weights", "sibling_matmuls", "gathers"),
        *("convolutions", "unusual_convolutions", "scatters", "sorting", "positions_and_scans", "recurrent_layers"),
    ],
)
@pytest.mark.parametrize(("target", "precision"), [("cpu", None), ("cuda:sm_90", dtypes.FLOAT16)])
def test_passes_keep_a_graphs_meaning(name, target, precision, tmp_path):
    case, module = CASES[name], CASES[name].make()
    exported, result, _, weights = optimised(tmp_path, module, case.inputs, case.dims, target, precision)
    constants = evaluate(result.recipe.outputs, lambda node: MappedArrays(weights)[node.op.name])
    inputs = random_inputs(case.inputs, dict(zip(case.dims, case.sizes[1], strict=True)))
    values = evaluate(
        result.graph.results,
        lambda node: inputs[node.op.position].numpy() if isinstance(node.op, Input) else constants[node.op.number],
        dict(zip(map(dim_atom, exported.functions[0].signature.dims), case.sizes[1], strict=True)),
    )
    assert_matches([torch.tensor(value) for value in values], eager(module, inputs), 3e-3 if precision else 1e-5)


def test_winograd_keeps_a_convolutions_meaning(tmp_path):
    module, x = nn.Conv2d(64, 65, 3, padding=(0, 1)), torch.randn(2, 64, 9, 6)
    _, result, _, weights = optimised(tmp_path, module, [spec("float32", *x.shape)], {})
    assert any(isinstance(node.op, Winograd) for node in result.graph.nodes)
    constants = evaluate(result.recipe.outputs, lambda node: MappedArrays(weights)[node.op.name])
    [value] = evaluate(result.graph.outputs, lambda n: x.numpy() if isinstance(n.op, Input) else constants[n.op.number])
    assert_matches([torch.tensor(value)], eager(module, [x]), 1e-5)


def test_an_encoder_layer_is_seven_launches_and_more_layers_add_no_kernel(tmp_path):
    few, many = (plan(tmp_path / str(layers), Encoder(layers, width=32), *TEXT) for layers in (2, 6))
    assert (few.metadata["launches"], many.metadata["launches"]) == (1 + 2 * 7, 1 + 6 * 7)
    assert few.kernels.keys() == many.kernels.keys()
    assert few.metadata["workspace_bytes"] == many.metadata["workspace_bytes"]


def test_a_mask_for_packed_sequences_costs_nothing_where_positions_count_up(tmp_path):
    def attend(w, x):
        positions = torch.arange(x.shape[1])
        sequences = (positions.diff(prepend=positions[:1] - 1) != 1).cumsum(0)
        mask = (positions <= positions[:, None]) & (sequences == sequences[:, None])
        return F.scaled_dot_product_attention(x, x, x, mask)

    planned = plan(tmp_path, Function(attend), [spec("float16", 2, "n", 64)], {"n": 300}, "cuda:sm_90")
    assert planned.metadata["launches"] == 1 and "kHasHorizon = true" in str(planned.kernels)


def test_an_epilogue_stores_no_squares_for_a_norm(tmp_path):
    module = Function(lambda w, x: F.rms_norm(x + x @ w.weight, (64,)), weight=torch.randn(64, 64))
    _, result, target, _ = optimised(tmp_path, module, [spec("float32", 5, 64)], {})
    kernels = schedule(result.graph, result.recipe, [dtypes.FLOAT32], target).kernels
    assert [len(kernel.spec.written) for kernel in kernels] == [1, 1]


def test_query_key_and_value_are_one_matmul(tmp_path):
    _, result, _, _ = optimised(tmp_path, Encoder(1, width=32), *TEXT)
    assert [int(node.shape[1]) for node in result.graph.nodes if isinstance(node.op, Matmul)] == [96, 32, 128, 32]


def test_tensors_that_are_alive_together_never_share_the_arena(tmp_path):
    case = CASES["attention_masks"]
    exported, result, target, _ = optimised(tmp_path, case.make(), case.inputs, case.dims, "cuda:sm_75")
    steps = schedule(result.graph, result.recipe, [node.dtype for node in exported.graph.outputs], target)
    arena, alive = plan_arena(steps), {}
    for step, kernel in enumerate(steps.kernels):
        for node in [*kernel.spec.read, *kernel.spec.written]:
            alive[node] = range(alive.get(node, range(step, step)).start, step + 1)
    for first, second in itertools.combinations(sorted(arena.offsets, key=arena.offsets.get), 2):
        if set(alive[first]) & set(alive[second]):
            assert arena.offsets[first] + largest_bytes(first) <= arena.offsets[second]
    assert arena.size < sum(map(largest_bytes, arena.offsets)) / 2


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w.scale,
        lambda w, x: F.layer_norm(x.sin() + x, (64,), w.scale).relu(),
        lambda w, x: (lambda e: e / e.sum(-1, keepdim=True))((x - x.amax(-1, keepdim=True)).exp()),
        lambda w, x: torch.cat([x[:, 32:], -x[:, :32]], 1).tanh() * w.scale + x,
        lambda w, x: (
            F.gelu(x @ (w.scale[:, None] * w.scale).exp() + w.scale.log1p()).view(-1, 8, 8).transpose(1, 2) + 1
        ),
    ],
)
def test_what_is_written_by_hand_fuses_into_one_kernel(function, tmp_path):
    result = plan(tmp_path, Function(function, scale=torch.rand(64)), [spec("float32", "n", 64)], {"n": 9})
    assert (result.metadata["launches"], result.metadata["workspace_bytes"]) == (1, 0)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.second = nn.Sequential(nn.ZeroPad2d((0, 2, 2, 0)), nn.Conv2d(8, 8, 3, groups=8), nn.BatchNorm2d(8))

    def forward(self, x):
        return (self.second(y := self.first(x)) + y).relu()


@pytest.mark.parametrize(("target", "precision"), [("cpu", None), ("cuda:sm_80", dtypes.FLOAT16)])
def test_convolutions_stay_channels_last_and_take_in_norms_padding_and_residuals(target, precision, tmp_path):
    model, inputs = nn.Sequential(Residual(), Residual()), [spec("float32", "n", 8, 9, 7)]
    _, result, machine, _ = optimised(tmp_path, model, inputs, {"n": 3}, target, precision)
    transposing, *convolutions = (
        kernel.spec for kernel in schedule(result.graph, result.recipe, [dtypes.FLOAT32], machine).kernels
    )
    assert not hasattr(transposing, "patches") and len(convolutions) == 4
    assert [int(node.shape[-1]) for x in convolutions[:-1] for node in x.written] == [8] * 3
    used = {x.primitive for conv in convolutions for x in walk(conv.stores[0].value) if isinstance(x, Apply)}
    assert used == {"add", "maximum"}, "a batch norm's factor is in the weights"


@pytest.mark.parametrize(("target", "precision"), [("cpu", None), ("cuda:sm_80", dtypes.FLOAT16)])
def test_a_tied_weight_is_stored_once(target, precision, tmp_path):
    model = nn.Sequential(nn.Embedding(1000, 64), nn.Linear(64, 1000, bias=False))
    model[1].weight = model[0].weight
    _, result, _, _ = optimised(tmp_path, model, [spec("int64", "n")], {"n": 9}, target, precision)
    [packed] = [node for node in result.graph.nodes if isinstance(node.op, Packed)]
    assert 64_000 <= int(packed.size) <= 64 * 1024
