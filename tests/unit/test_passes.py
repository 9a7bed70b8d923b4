"""What each pass does to a small graph, and what it leaves alone. test_compiler.py shows that they keep its meaning."""

import pytest
import torch
from torch.nn import functional as F

from aitbuild.formats.dtypes import BFLOAT16, FLOAT32
from aitbuild.ir import graph as ir
from aitbuild.ir.loops import Parts
from aitbuild.ir.module import Module
from aitbuild.ir.scalar import Cast, walk
from aitbuild.ir.winograd import Winograd
from aitbuild.passes import Context, optimise
from aitbuild.passes.precision import Precision
from tests.support.building import Function, export, spec
from tests.support.choosing import backend_of

GPU = "cuda:sm_90"


@pytest.fixture
def around(tmp_path):
    """Gives the graph before and after one pass. Inputs and weights are given by their shapes."""

    def run(name, function, *inputs, target="cpu:x86-64-v3", dtype="float32", precision=None, **weights):
        tensors = {key: torch.randn(shape).to(getattr(torch, dtype)) for key, shape in weights.items()}
        job = export(tmp_path, Function(function, **tensors), [spec(dtype, *shape) for shape in inputs])
        graph = Module.read(job.folders.export / "graph.json").graph
        backend = backend_of(target)
        history = optimise(graph, Context(backend.capabilities, Precision(precision)), backend.passes).history
        return [graph, *history.values()][list(history).index(name)], history[name]

    return run


def nodes(graph, kind):
    return [node for node in graph.nodes if isinstance(node.op, kind)]


def counts(kind, *graphs):
    return [len(nodes(graph, kind)) for graph in graphs]


def roundings(graph):
    parts = (part for node in nodes(graph, ir.Map) for part in walk(node.op.expr))
    return sum(isinstance(part, Cast) and part.target == BFLOAT16 for part in parts)


def test_correct_means(around):
    assert counts(ir.Reduce, *around("correct means", lambda w, x: x - x.mean(1, keepdim=True), (4, 9))) == [1, 2]
    before, after = around("correct means", lambda w, x: x + x.mean(1, keepdim=True), (4, 9))
    assert after.outputs == before.outputs


def test_round_what_is_tested(around):
    assert [*map(roundings, around("round what is tested", lambda w, x: x.exp() > 1, (9,), dtype="bfloat16"))] == [0, 1]
    assert [*map(roundings, around("round what is tested", lambda w, x: x.exp() * x, (9,), dtype="bfloat16"))] == [0, 0]


def test_simplify(around):
    def positions(w, x):
        return x + torch.ones_like(x, dtype=torch.int64).cumsum(1)

    assert counts(ir.Scan, *around("simplify", positions, (4, 9))) == [1, 0]
    assert counts(ir.Scan, *around("simplify", lambda w, x: x.cumsum(1), (4, 9))) == [1, 1]


def test_fold_scales(around):
    def scaled(w, x):
        return F.conv2d(x, w.filters) * w.scale

    before, after = around("fold scales", scaled, (1, 3, 8, 8), filters=(4, 3, 3, 3), scale=(4, 1, 1))
    weights = [
        {x.op.name for x in ir.ancestors([nodes(graph, ir.Convolution)[0].args[1]]) if isinstance(x.op, ir.Weight)}
        for graph in (before, after)
    ]
    assert [len(names) for names in weights] == [1, 2]


def test_keep_channels_last(around):
    graphs = around(
        "keep channels last", lambda w, x: F.conv2d(x, w.filters).relu(), (2, 3, 8, 9), filters=(5, 3, 3, 3)
    )
    assert [int(nodes(graph, ir.Map)[-1].shape[-1]) for graph in graphs] == [7, 5]


def test_keep_statistics_per_channel(around):
    def normed(w, x):
        return F.group_norm(F.conv2d(x, w.filters), 8)

    graphs = around("keep statistics per channel", normed, (1, 3, 18, 18), filters=(32, 3, 3, 3))
    assert [int(nodes(graph, ir.Reduce)[0].size) for graph in graphs] == [8, 32]


def test_merge_sibling_matmuls(around):
    weights = {"one": (64, 64), "other": (64, 64)}
    siblings = around("merge sibling matmuls", lambda w, x: (x @ w.one, x @ w.other), (4, 64), **weights)
    strangers = around("merge sibling matmuls", lambda w, x: (x @ w.one, x.exp() @ w.other), (4, 64), **weights)
    assert counts(ir.Matmul, *siblings, *strangers) == [2, 1, 2, 2]


def test_siblings_merge_only_if_that_stores_no_weight_twice(around):
    def sharing(w, x):
        return x @ w.both[:, :64], x @ w.one, x.exp() @ w.one

    def slicing(w, x):
        return x @ w.both[:, :64], x @ w.one, x.exp() @ w.both[:, 64:]

    merged = (around("merge sibling matmuls", f, (4, 64), one=(64, 64), both=(64, 128))[1] for f in (sharing, slicing))
    assert counts(ir.Matmul, *merged) == [3, 2]


@pytest.mark.parametrize(("channels", "count"), [(64, 1), (8, 0)])
def test_use_winograd(around, channels, count):
    shapes = (1, channels, 12, 12), (64, channels, 3, 3)
    graphs = around("use Winograd", lambda w, x: F.conv2d(x, w.filters), shapes[0], filters=shapes[1])
    assert counts(Winograd, *graphs) == [0, count]


@pytest.mark.parametrize(
    ("read", "stacked"),
    [(lambda steps, last: steps, 1), (lambda steps, last: last[0], 0), (lambda steps, last: steps[-1], 0)],
)
def test_keep_read_steps(around, read, stacked):
    def recurrent(w, x):
        first = x.new_zeros(1, 2, 8)
        steps, *last = torch.lstm(x, (first, first), [w.inputs, w.hidden], False, 1, 0.0, False, False, False)
        return read(steps, last)

    graphs = around("keep read steps", recurrent, (5, 2, 8), inputs=(32, 8), hidden=(32, 8))
    assert [len(Parts.of(*nodes(graph, ir.Loop)).collected) for graph in graphs] == [1, stacked]


@pytest.mark.parametrize(("head", "kept"), [(64, 1), (512, 0)])
def test_legalise_anchors(around, head, kept):
    def attend(w, x):
        return F.scaled_dot_product_attention(x, x, x)

    before, after = around("legalise anchors", attend, (1, 2, 16, head), target=GPU, dtype="float16")
    assert counts(ir.Attention, before, after) == [1, kept] and len(nodes(after, ir.Matmul)) == 2 * (1 - kept)


def test_apply_precision(around):
    graphs = around(
        "apply precision", lambda w, x: (x @ w.one).relu() @ w.one, (4, 64), precision=BFLOAT16, one=(64, 64)
    )
    assert [nodes(graph, ir.Matmul)[1].args[0].dtype for graph in graphs] == [FLOAT32, BFLOAT16]


def test_round_what_is_copied(around):
    def shifted(w, x):
        y = x.exp()
        return (y - y.amin()).sqrt()

    before, after = map(roundings, around("round what is copied", shifted, (4, 900), dtype="bfloat16"))
    assert after > before


def test_choose_layouts(around):
    graphs = around("choose layouts", lambda w, x: x @ w.one, (4, 64), one=(64, 64))
    before, after = (nodes(graph, ir.Matmul)[0].args[1].base for graph in graphs)
    assert isinstance(before.op, ir.Weight) and isinstance(after.op, ir.Map) and after.rank > 2  # a copy in panels


def test_split_constants(around):
    before, after = around("split constants", lambda w, x: x * (w.one.exp() + w.other), (9,), one=(9,), other=(9,))
    assert counts(ir.Weight, before, after) == [2, 0] and counts(ir.Packed, before, after) == [0, 1]
