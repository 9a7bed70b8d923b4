"""What default verification finds, and what it must let pass."""

import json
import subprocess

import pytest
import torch
from torch import nn

import aitbuild
from aitbuild.formats.comparisons import table
from aitbuild.frontend.model.loading import load_model
from aitbuild.frontend.write_order import writing_in_order
from aitbuild.measure.recorded import read_recorded
from aitbuild.measure.verify import compare_with_reference
from aitbuild.pipeline.settings import Settings
from tests.support import planting
from tests.support.building import Function, build, export, spec
from tests.support.machine import needs_nvcc

X, N = [spec("float32", "n", 64)], {"n": 300}
WEIGHT = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)) / 8


def verified(folder, function, inputs=X, dims=N, precision=None, **keys):
    module = function if isinstance(function, nn.Module) else Function(function, weight=WEIGHT)
    return build(folder, module, inputs, dims, precision=precision, as_one_file=True, verifies=True, **keys)


def runners_check(built, *recorded):
    return subprocess.run([built.runner, "check", *recorded], capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize("where", planting.WHERE)
@pytest.mark.parametrize("kind", planting.KINDS)
def test_a_planted_fault_is_found(kind, where, tmp_path, monkeypatch):
    planting.check_planted_fault(kind, where, tmp_path, "cpu", monkeypatch)


@pytest.mark.parametrize("fill", [-1e9, -1e4, -100.0, torch.finfo(torch.float32).min])
def test_a_masks_fill_does_not_hide_the_other_elements(fill, tmp_path):
    def masked(scale):
        return lambda w, x: (x * scale).masked_fill(torch.arange(64) % 3 == 0, fill)

    built, other = verified(tmp_path / "built", masked(1)), verified(tmp_path / "other", masked(1.001))
    reference = other.prefix / "share/model/reference.safetensors"
    assert {row.verdict for row in compare_with_reference(built.load(), reference, None)} == {"mismatch"}
    assert ": ok" not in runners_check(built, reference).stdout
    assert runners_check(built).returncode == 0


def test_a_comparison_of_nothing_is_never_ok(tmp_path):
    built = verified(tmp_path, lambda w, x: (x * 0, x * torch.nan, x > 99, x.log().sum(1), x + 1))
    verdicts = {name: {row.verdict for row in built.verification if row.output == name} for name in "01234"}
    assert [verdicts[name] for name in "012"] == [{"nothing compared"}] * 3
    assert "ok" in verdicts["3"], "positive inputs are tried too"
    assert verdicts["4"] == {"ok"}
    assert "NOT VERIFIED: 0, 1, 2." in table(built.verification)
    lines = runners_check(built).stdout.splitlines()
    assert all(line.endswith("nothing compared") for line in lines if ", 0 [" in line or ", 1 [" in line)


def test_a_result_that_is_only_rounding_noise_is_neither_ok_nor_a_mismatch(tmp_path):
    built = verified(tmp_path, lambda w, x: ((x - x.mean(1, True)).sum(1), x + 1))
    assert {row.verdict for row in built.verification if row.output == "0"} == {"nothing compared"}


def test_random_data_that_overflows_only_at_large_sizes_is_reported_and_passes(tmp_path):
    def growing(w, x):
        y = (x.abs() * 400).cumsum(0) @ w.weight.abs()
        return y - y.flip(0)

    built = verified(tmp_path, growing, precision="float16")
    assert built.verification[1].passed
    assert "nothing compared (a value in the model's forward is too large for float16)" in table(built.verification)
    assert runners_check(built).returncode == 0


def test_the_search_covers_the_table_the_sizes_and_new_data(tmp_path):
    dims = {"batch": {"max": 8, "typical": [4]}, "seq": {"max": 200, "typical": [50]}}
    job = export(tmp_path, nn.Embedding(1000, 8), [spec("int64", "batch", "seq")], dims, verifies=True)
    ids = [x for name, x in read_recorded(job.folders.export / "reference.safetensors").items() if "input" in name]
    assert {(1, 1), (4, 50), (8, 200), (1, 200), (8, 1)} <= {x.shape for x in ids}
    assert (min(x.min() for x in ids), max(x.max() for x in ids)) == (0, 999)
    first, second = (x for x in ids if x.shape == (3, 5))
    assert (first != second).any()


def test_ids_that_the_model_offsets_stay_inside_its_table(tmp_path):
    built = verified(tmp_path, lambda w, ids: w.weight[ids + 20], [spec("int64", "n")])
    assert all(row.passed for row in built.verification)


@needs_nvcc
def test_the_graph_is_checked_for_a_target_that_cannot_run_here(tmp_path):
    def two_faced(w, x):
        return x + 1 if torch.compiler.is_compiling() else x - 1

    with pytest.raises(aitbuild.Error, match=r"graph that was traced does not match(.|\n)*is_compiling"):
        build(tmp_path, Function(two_faced), X, {"n": {"min": 2, "max": 9}}, "cuda:sm_86", verifies=True)
    assert not list((tmp_path / "build/model").rglob("*.so"))


def test_inputs_that_only_eager_accepts_are_named_as_the_cause(tmp_path):
    bags = nn.EmbeddingBag(50, 7, mode="max", include_last_offset=True)
    with pytest.raises(
        aitbuild.Error, match=r"would refuse the inputs.*end at the number of indices(.|\n)*verify.inputs"
    ):
        verified(tmp_path, bags, [spec("int64", 9, values=(0, 49)), spec("int64", 3, values=(0, 0))], {})


OVERWRITES = {
    "index_put": lambda x, places: torch.zeros(5, 6).index_put((places,), x),
    "index_copy": lambda x, places: torch.zeros(5, 6).index_copy(0, places, x),
    "index_put, adding": lambda x, places: torch.zeros(5, 6).index_put((places,), x, accumulate=True),
    "index_copy_": lambda x, places: torch.zeros(5, 6).index_copy_(0, places, x),
    "scatter": lambda x, places: torch.zeros(5, 6).scatter(0, places[:, None].expand_as(x), x),
    "put": lambda x, places: torch.zeros(5).put(places[:, None].expand_as(x), x),
    "max_unpool1d": lambda x, places: _unpooled(torch.nn.functional.max_unpool1d, x, places, 1),
    "max_unpool3d": lambda x, places: _unpooled(torch.nn.functional.max_unpool3d, x, places, 3),
}


def _unpooled(unpool, x, places, rank):
    shape = (1,) * (rank + 1) + (-1,)
    return unpool(x.reshape(shape), places[:, None].expand_as(x).reshape(shape), 1).flatten()[:5]


@pytest.fixture
def several_threads():
    torch.set_num_threads(8)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("name", OVERWRITES)
def test_eager_writes_repeated_indices_in_order(name, several_threads):
    x, places = torch.randn(40_000, 6), torch.randint(5, (40_000,))
    with writing_in_order():
        results = [OVERWRITES[name](x, places) for _ in range(30)]
    assert torch.get_num_threads() == 8 and not torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(1)
    in_order = OVERWRITES[name](x, places)
    assert all(torch.equal(result, in_order) for result in results)


TABLES = """
import torch

torch.use_deterministic_algorithms(False)

def make():
    values, model = torch.arange(400_000.0), torch.nn.Identity()
    places = values.long() % 16
    model.register_buffer("assigned", torch.zeros(16).index_put((places,), values))
    model.register_buffer("put", torch.zeros(16).put(places, values))
    return model
"""


def test_a_constructor_writes_repeated_indices_in_order(tmp_path, several_threads):
    (tmp_path / "tables.py").write_text(TABLES)
    manifest = {"name": "net", "model": {"source": "tables.py:make"}, "inputs": {"x": spec("float32", 16)}}
    (tmp_path / "build.yaml").write_text(json.dumps(manifest))
    project, last = Settings(tmp_path / "build.yaml").read_project(), torch.arange(399_984.0, 400_000)
    for _ in range(20):
        model = load_model(project).module
        assert torch.equal(model.assigned, last) and torch.equal(model.put, last)


def test_repeated_indices_verify_when_eager_has_several_threads(tmp_path, several_threads):
    def overwrite(w, x, places):
        return tuple(function(x, places) for function in OVERWRITES.values())

    built = verified(tmp_path, overwrite, [spec("float32", "n", 6), spec("int64", "n", values=(0, 4))], {"n": 9000})
    record = json.loads((built.prefix / "share/model/verification.json").read_text())
    assert {row["verdict"] for row in record["graph"] + record["library"]} == {"ok"}


def test_the_prefix_records_what_was_checked(tmp_path):
    def record_of(built):
        return json.loads((built.prefix / "share/model/verification.json").read_text())

    record = record_of(build(tmp_path, Function(lambda w, x: x + 1), X, N))
    assert (record["format"], record["library"]) == (1, None) and "told not to verify" in record["library_not_run"]
    assert {row["verdict"] for row in record["graph"]} == {"ok"}
    record = record_of(verified(tmp_path, lambda w, x: x + 1))
    assert {"inputs": "300x64", "output": "output", "tolerance": 1e-4, "verdict": "ok"} in record["library"]


def _edges(w, x):
    y = x @ w.weight @ w.weight
    best = y.topk(3)
    return (
        (y.sigmoid() * 255).round().to(torch.uint8),
        y.argmax(-1),
        y > 0.3,
        y.argsort(0),
        w.weight[best.indices].sum(1) * best.values[:, :1],
        (y > 0).sum(),
        y.floor(),
        1 / y,
        y.sqrt(),
        torch.atan2(y + w.weight[0], x),
    )


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16"])
def test_what_the_floats_tolerance_explains_passes(precision, tmp_path):
    built = verified(tmp_path, _edges, precision=precision)
    assert {row.output for row in built.verification if row.passed} >= set("01256")
    assert runners_check(built).returncode == 0


@pytest.mark.parametrize(
    "functions",
    [
        [lambda w, x, by=by: ((x @ w.weight).sigmoid() * 200 + by).to(torch.uint8) for by in (0, 9)],
        [lambda w, x, by=by: (x @ w.weight).argmax(-1) + by for by in (0, 1)],
    ],
)
def test_what_it_does_not_explain_fails(functions, tmp_path):
    built, other = (verified(tmp_path / str(n), f, precision="float16") for n, f in enumerate(functions))
    reference = other.prefix / "share/model/reference.safetensors"
    assert compare_with_reference(built.load(), reference, None)[-1].verdict == "mismatch"
    assert runners_check(built, reference).returncode == 1
