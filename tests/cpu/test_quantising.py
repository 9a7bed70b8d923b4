"""`options.quantize`: what it changes, what it leaves, and what a build says of it."""

import json
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import aitbuild
from aitbuild.frontend.quantising.quantiser import quantise
from aitbuild.ir.graph import Coding, Dequantise
from aitbuild.ir.module import Module
from aitbuild.measure import graph_check
from tests.support import checkpoints
from tests.support.building import Function, build, export, spec
from tests.support.commands import answer, run
from tests.support.running import error_of

TOKENS = [spec("int64", 1, "n", values=(0, 95))]
NET = """
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 32))
model[2].weight.data[:, ::32] *= 40
"""


def gpt2(is_tied=True):
    """Its layers hold their weights transposed."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=96, n_positions=32, n_embd=64, n_layer=1, n_head=2, use_cache=False)
    config.tie_word_embeddings = is_tied
    return transformers.GPT2LMHeadModel(config)


def codings(folder, module, inputs, dims, **options):
    graph = Module.read(export(folder, module, inputs, dims, options=options).folders.export / "graph.json").graph
    found = (x for x in graph.nodes if isinstance(x.op, Dequantise))
    return {x.args[0].op.name.removeprefix("model.").removesuffix(":codes"): str(x.op.coding) for x in found}


def project(folder, quantize, **keys):
    inputs = {"input": {"dtype": "float32", "shape": ["n", 64]}}
    model = checkpoints.source(folder, NET) | keys.pop("model", {})
    checkpoints.write_project(folder, model, inputs, dims={"n": {"max": 20}}, options={"quantize": quantize}, **keys)


@pytest.mark.parametrize(("quantize", "bits", "error"), [("int8", 8, 0.02), ("fp8", 8, 0.08), ("int4", 5, 0.2)])
def test_the_library_is_small_and_equals_eager_on_the_same_weights(quantize, bits, error, tmp_path):
    module, tokens = gpt2(), torch.arange(20)[None]
    original, count = module.eval()(tokens).logits.detach(), sum(x.numel() for x in module.parameters())
    built = build(tmp_path, module, TOKENS, {"n": 32}, as_one_file=True, verifies=True, options={"quantize": quantize})
    assert all(row.passed and row.tolerance == 1e-4 for row in built.verification)
    assert built.plan.metadata["weight_bytes"] < count * bits / 8 + 12_000
    assert 1e-3 < error_of(built.load()(tokens)["logits"], original) < error


@pytest.mark.parametrize("is_tied", [True, False])
def test_int4_leaves_embeddings_and_the_head_in_int8(is_tied, tmp_path):
    found = codings(tmp_path, gpt2(is_tied), TOKENS, {"n": 32}, quantize={"weights": "int4", "keep": "*.mlp"})
    assert sorted(found.values()) == ["int4/32"] * 2 + ["int8"] * (3 - is_tied)
    assert found["transformer.h.0.attn.c_attn.weight"] == "int4/32"


def test_weights_that_something_else_reads_are_left_alone(tmp_path):
    def layers(w, x):
        return (
            x @ w.plain,
            x @ w.summed + w.summed.sum(),
            x @ w.both_ways @ w.both_ways.T,
            x[:, :8] @ w.shallow,
            x @ w.mask,
        )

    weights = {name: torch.randn(32, 32) for name in ("plain", "summed", "both_ways")}
    module = Function(layers, **weights, shallow=torch.randn(8, 32), mask=torch.eye(32) * -1e9)
    assert codings(tmp_path, module, [spec("float32", 3, 32)], None, quantize="int8") == {"weights.plain": "int8"}


def test_slices_of_one_weight_and_weights_under_autocast_stay_packed(tmp_path):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.out = nn.MultiheadAttention(128, 2), nn.Linear(128, 128)

        def forward(self, x, memory):
            attended = self.attention(x, memory, memory, need_weights=False)[0]
            with torch.autocast("cpu", torch.bfloat16):
                return self.out(attended)

    inputs, options = [spec("float32", 3, 128), spec("float32", 5, 128)], {"quantize": "int8"}
    built = build(tmp_path, Attending(), inputs, as_one_file=True, verifies=True, options=options)
    assert all(row.passed for row in built.verification) and built.plan.metadata["weight_bytes"] < 1.1 * 5 * 128 * 128


def test_the_search_beats_plain_rounding_and_keeps_special_rows():
    weights = torch.randn(64, 96, generator=torch.Generator().manual_seed(0))
    weights[0], weights[1], weights[2] = 0, weights[1] * 1e-30, weights[2] * 1e30
    found = quantise(weights, Coding("int4", 32, False)).dequantised(torch.float32)
    groups = weights.unflatten(1, (-1, 32))
    steps = groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -8
    plain = ((groups / steps).round().clamp(-8, 7) * steps).flatten(1)
    errors = [((x - weights).double().norm(dim=1) / weights.double().norm(dim=1))[1:] for x in (found, plain)]
    assert not found[0].any() and errors[0].max() < 0.12 and errors[0].mean() < 0.97 * errors[1].mean()


def test_for_int8_activations_no_pair_of_codes_can_saturate():
    codes = quantise(torch.rand(50, 33) + 1, Coding("int8", 0, False), limits_pairs=True).codes.long()
    assert 120 < (codes[:, :-1:2] + codes[:, 1::2]).max() <= 128


@pytest.mark.slow
def test_verification_allows_for_the_noisiest_call(tmp_path, monkeypatch):
    """The graph's check may afford only the last small case, and a call of one row is far noisier here."""

    def layer(weights, x):
        loud = torch.arange(64) == 0
        return torch.nn.functional.linear(x + loud * (torch.ones_like(x).sum(0) == 1) * 100, weights.matrix)

    monkeypatch.setattr(graph_check, "_MOST_OPERATIONS", 0)
    module = Function(layer, matrix=torch.randn(48, 64) * (torch.arange(64) > 0))
    options = {"quantize": {"weights": "int8", "activations": "int8", "tolerance": 1}}
    built = build(tmp_path, module, [spec("float32", "n", 64)], {"n": 40}, verifies=True, options=options)
    errors = [row.error for row in built.verification]
    assert max(errors) > 10 * min(errors) and {row.verdict for row in built.verification} == {"ok"}


def test_a_row_with_nan_or_infinity_spoils_only_itself(tmp_path):
    options, module = {"quantize": {"weights": "int8", "activations": "int8"}}, nn.Linear(40, 24, bias=False)
    x = torch.randn(8, 40)
    x[0, 3], x[1, 5], x[2], x[3], x[4] = torch.nan, torch.inf, 0, x[3] * 1e30, x[4] * 1e-25
    with build(tmp_path, module, [spec("float32", 8, 40)], options=options).session() as session:
        [result], expected = session.run([x]), module(x).detach()
    assert not result[:2].isfinite().any() and not result[2].any()
    assert all(error_of(result[row], expected[row]) < 0.03 for row in range(3, 8))


@pytest.mark.slow
def test_every_build_reports_the_distance_and_fails_past_the_tolerance(tmp_path):
    project(tmp_path, "int4")
    report = answer(tmp_path)["artifacts"][0]["quantisation"]
    assert report["matrices"] == {"int4/32": 3} and 0.05 < report["error"] < 0.5
    assert f"against the unquantised model: {report['error']:.2g} in output, on random inputs" in run(tmp_path)
    library = tmp_path / "build/net/cpu/lib/libnet.so"
    before = library.read_bytes()
    refusal = run(tmp_path, "--set", "options.quantize={weights: int4, group: 64, tolerance: 0.01}", status=1)
    assert "quantising changes the model too much" in refusal and "options.quantize.keep" in refusal
    assert library.read_bytes() == before

    found = answer(tmp_path, "accuracy", "--set", "options.quantize={weights: int4, tolerance: 0.01}")
    assert found["errors"]["output"] == pytest.approx(report["error"], rel=1e-3)
    assert found["layers"][0]["layers"] == ["2"] and len(found["layers"]) == 3


@pytest.mark.slow
def test_new_weights_compile_nothing_and_every_command_takes_the_library(tmp_path):
    project(tmp_path, {"weights": "int8", "activations": "int8"}, model={"weights": "net.safetensors"})
    layers = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 32))
    safetensors.torch.save_file(layers.state_dict(), tmp_path / "net.safetensors")
    run(tmp_path)
    layers[0].weight.data.normal_()
    safetensors.torch.save_file(layers.state_dict(), tmp_path / "net.safetensors")
    built = answer(tmp_path)
    assert "compile" not in {step["kind"] for step in built["steps"]}
    assert all(1e-3 < row["tolerance"] < 0.1 for row in built["artifacts"][0]["verification"])
    x = torch.randn(20, 64)
    assert 1e-3 < error_of(aitbuild.load(built["artifacts"][0]["library"])(x), layers(x).detach()) < 0.05
    subprocess.run([built["artifacts"][0]["runner"], "check"], check=True, capture_output=True)
    run(tmp_path, "verify", "--full"), run(tmp_path, "bench", "--calls", 2), run(tmp_path, "diagnose")
    assert "matmul int8 depth=64 int8" in run(tmp_path, "profile")


@pytest.mark.slow
def test_accuracy_on_a_text_gives_the_models_own_perplexity(tmp_path):
    import tokenizers

    words = [f"w{number}" for number in range(96)]
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(words, range(96), strict=True)), "w0"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(tmp_path / "gpt")
    (module := gpt2().eval()).save_pretrained(tmp_path / "gpt")
    ids = torch.from_numpy(np.random.default_rng(0).integers(0, 96, 42))
    (tmp_path / "text.txt").write_text("\ufeff" + "\r\n".join(words[x] for x in ids), newline="")
    model, inputs = {"huggingface": "gpt", "class": "GPT2LMHeadModel"}, {"input_ids": TOKENS[0]}
    checkpoints.write_project(tmp_path, model, inputs, dims={"n": {"min": 4, "max": 20}}, options={"quantize": "int4"})

    scores = answer(tmp_path, "accuracy", "--text", "text.txt")["language"]
    logits = torch.cat([module(window[None]).logits[0] for window in ids[:-1].split(20)])
    assert scores["original_perplexity"] == pytest.approx(
        nn.functional.cross_entropy(logits, ids[1:]).exp().item(), 1e-4
    )
    assert scores["tokens"] == 41 and 0 < scores["kl_divergence"] < 0.01 and 0.5 < scores["top1_agreement"] <= 1
    assert scores["perplexity"] == pytest.approx(scores["original_perplexity"], 0.02)
    assert "text2.txt" in run(tmp_path, "accuracy", "--text", "text2.txt", status=1)


@pytest.mark.parametrize(
    ("quantize", "message"),
    [
        ("int3", r"options.quantize.weights: unknown format 'int3'"),
        ({"weights": "int4", "grup": 64}, "did you mean 'group'"),
        ({"weights": "int4", "group": 20}, "group must be a multiple of 8"),
        ({"weights": "int4", "activations": "fp8"}, "fp8 activations need fp8 weights"),
        ({"weights": "int8", "keep": ["hed"]}, r"options.quantize.keep.*no module that the model runs matches 'hed'"),
        ({"weights": "int8", "keep": ["*"]}, "nothing to quantise but what is kept"),
        ({"weights": "fp8", "activations": "fp8"}, r"cpu:.* has no kernels for fp8 activations"),
    ],
    ids=json.dumps,
)
def test_bad_options_are_refused_with_their_place(quantize, message, tmp_path):
    with pytest.raises(aitbuild.Error, match=f"build.yaml:.*{message}"):
        build(tmp_path, nn.Sequential(nn.Linear(32, 32)), [spec("float32", 1, 32)], options={"quantize": quantize})


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.right, self.left = nn.Parameter(torch.randn(32, 32)), nn.Parameter(torch.randn(20, 32))

    def forward(self, x):
        return self.left @ (self.attention(x, x, x)[0] @ self.right)[0].T


@pytest.mark.parametrize(
    ("keep", "count", "floats"),
    [([], 3, ["left"]), (["attention.out_proj"], 2, ["left"]), (["*.in_proj_weight", "right", "left"], 1, [])],
)
def test_keep_takes_any_weight_or_its_holder_and_other_floats_are_named(keep, count, floats, tmp_path):
    options = {"quantize": {"weights": "int4", "group": 8_000_000_000, "keep": keep}}
    job = export(tmp_path, Attending(), [spec("float32", 1, 5, 32)], options=options)
    module = Module.read(job.folders.export / "graph.json")
    matrices = {node.args[0]: node.op.coding.group for node in module.graph.nodes if isinstance(node.op, Dequantise)}
    assert list(matrices.values()) == [32] * count and module.notes.expanded_codes == floats


@pytest.mark.parametrize("name", ["0.weight", "1.weight"])
def test_keep_takes_either_name_of_a_tied_weight(name, tmp_path):
    module = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3)))
    module[1].weight = module[0].weight
    found = codings(tmp_path, module, [spec("float32", 1, 32)], None, quantize={"weights": "int8", "keep": [name]})
    assert found == {"2.weight": "int8"}


def test_narrow_and_stacked_matrices_are_named_among_the_floats(tmp_path):
    shapes = {"first": (32, 8), "narrow": (8, 40), "experts": (2, 40, 16)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    module = Function(lambda w, x: x @ w.first @ w.narrow @ w.experts, **weights)
    job = export(tmp_path, module, [spec("float32", 2, 3, 32)], options={"quantize": "int8"})
    floats = Module.read(job.folders.export / "graph.json").notes.expanded_codes
    assert floats == ["weights.narrow", "weights.experts"]


def test_experts_that_data_chooses_are_named_and_filters_are_not(tmp_path):
    def layers(w, x, chosen, image):
        return (x @ w.first) @ w.experts[chosen], nn.functional.conv2d(image, w.filters)

    shapes = {"first": (32, 32), "experts": (4, 32, 16), "filters": (8, 8, 3, 3)}
    module = Function(layers, **{name: torch.randn(shape) for name, shape in shapes.items()})
    inputs = [spec("float32", 2, 3, 32), spec("int64", 2, values=(0, 3)), spec("float32", 1, 8, 5, 5)]
    job = export(tmp_path, module, inputs, options={"quantize": "int8"})
    assert Module.read(job.folders.export / "graph.json").notes.expanded_codes == ["weights.experts"]


def test_a_weight_that_is_not_finite_is_named(tmp_path):
    module = nn.Sequential(nn.Linear(32, 32))
    module[0].weight.data[3, 3] = torch.nan
    with pytest.raises(aitbuild.Error, match=r"0\.weight holds NaN or an infinity"):
        export(tmp_path, module, [spec("float32", 1, 32)], options={"quantize": "int8"})
