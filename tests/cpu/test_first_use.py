"""init, doctor, schema, inspect, diagnose and the help."""

import json
import re
import sys
from html.parser import HTMLParser

import jsonschema
import pytest
import torch
import transformers
import yaml
from torch import nn

import aitbuild
from aitbuild.cli.handlers import COMMANDS
from aitbuild.formats.origins import layers_of, read_origins
from aitbuild.frontend import draft_inputs
from aitbuild.frontend.model.exported_programs import ExportedModule
from aitbuild.frontend.model.hub_files import import_transformers
from aitbuild.frontend.model.loading import LoadedModel, load_model
from aitbuild.manifest.drafting import manifest_text
from aitbuild.manifest.project import Project
from tests.support.building import ROOT, plan
from tests.support.commands import answer, run

slow = pytest.mark.slow
DIGITS = """\
from torch import nn

class Digits(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 26 * 26, classes))

    def forward(self, image):
        return self.layers(image)
"""
LOUD = """\
import torch
from torch import nn

class Loud(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        return (self.up(x) * 1e6 + self.down(x.cos())) / 1e6

class Model(nn.Module):
    def __init__(self, root=False):
        super().__init__()
        self.first, self.loud, self.last, self.root = nn.Linear(16, 16), Loud(), nn.Linear(16, 4), root

    def forward(self, x):
        x = self.first(x)
        x = x.sqrt() if self.root else x.masked_fill(x < 0, -torch.inf).exp()
        return self.last(self.loud(x))
"""


def write_project(folder, source, name="Model", shape=("n", 16), **keys):
    (folder / "model.py").write_text(source)
    inputs = {"x": {"dtype": "float32", "shape": list(shape)}}
    manifest = {"name": "net", "model": {"source": f"model.py:{name}"}, "inputs": inputs, "dims": {"n": {"max": 8}}}
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest | {"target": "cpu"} | keys, sort_keys=False))


@slow
def test_init_gives_a_manifest_that_builds(tmp_path):
    (tmp_path / "model.py").write_text(DIGITS)
    assert "aitbuild init MODEL" in run(tmp_path, status=2)
    run(tmp_path, "init", "model.py:Digits", "-o", "sub/digits.yaml", "--set", "model.args.classes=3")
    text = (tmp_path / "sub/digits.yaml").read_text()
    assert "  source: ../model.py:Digits\n" in text and "image: {dtype: float32, shape: [batch, 1, 28, 28]}" in text
    [artifact] = aitbuild.build(tmp_path / "sub/digits.yaml", "cpu")
    assert artifact.name == "digits" and aitbuild.load(artifact.library)(torch.ones(5, 1, 28, 28)).shape == (5, 3)
    assert "exists; choose another" in run(tmp_path, "init", "model.py:Digits", "-o", "sub/digits.yaml", status=2)


@slow
def test_init_reads_an_exported_program_and_a_hugging_face_folder(tmp_path):
    dims = ({0: torch.export.Dim("rows")},)
    torch.export.save(
        torch.export.export(nn.Linear(4, 2), (torch.ones(3, 4),), dynamic_shapes=dims), tmp_path / "2 a.pt2"
    )
    run(tmp_path, "init", "2 a.pt2")
    manifest = Project.read(tmp_path / "build.yaml").manifest
    assert (manifest.name, manifest.dims["input_0"].max, str(manifest.inputs["input"].shape[1])) == (
        "model_2_a",
        128,
        "4",
    )

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8}
    config = transformers.RobertaConfig(vocab_size=600, max_position_embeddings=66, **sizes)
    transformers.RobertaForSequenceClassification(config).save_pretrained(tmp_path / "small")
    run(tmp_path, "init", "small", "--force")
    manifest = Project.read(tmp_path / "build.yaml").manifest
    assert (manifest.model.class_name, manifest.dims["seq"].max) == ("RobertaForSequenceClassification", 64)
    assert list(manifest.inputs) == ["input_ids", "attention_mask", "token_type_ids"] and manifest.inputs[
        "input_ids"
    ].values == (0, 599)


def test_init_takes_an_images_size_from_the_models_processor(tmp_path):
    config = transformers.Dinov2Config(hidden_size=8, num_attention_heads=2, num_hidden_layers=1, image_size=70)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    settings = {"do_center_crop": True, "crop_size": {"height": 28, "width": 42}, "size": {"shortest_edge": 56}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    (tmp_path / "seed.yaml").write_text("name: a\nmodel: {huggingface: .}\ninputs: {x: {dtype: int64, shape: []}}")
    assert draft_inputs.draft(Project.read(tmp_path / "seed.yaml")).inputs["pixel_values"]["shape"] == [
        "batch",
        3,
        28,
        42,
    ]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(50, 6), nn.LSTM(9, 4, batch_first=True)
        self.extra = nn.Linear(5, 3)

    def forward(self, features, token_ids, padding_mask):
        x = torch.cat([self.words(token_ids), self.extra(features)], -1)
        return {"tags": self.lstm(x)[0].masked_fill(padding_mask[..., None], 0), "note": "text"}


class Odd(nn.Module):
    def forward(self, x):
        return x.view(7, 11, 13)


def drafted(module, folder, monkeypatch):
    (folder / "seed.yaml").write_text("name: a\nmodel: {source: 'm:f'}\ninputs: {x: {dtype: int64, shape: []}}")
    project = Project.read(folder / "seed.yaml")
    monkeypatch.setattr(draft_inputs, "load_model", lambda _: LoadedModel(module.eval(), project.manifest, frozenset()))
    draft = draft_inputs.draft(project)
    (folder / "drafted.yaml").write_text(manifest_text("net", draft))
    Project.read(folder / "drafted.yaml")
    return draft


@pytest.mark.parametrize(
    ("module", "shapes"),
    [
        (nn.Sequential(nn.Linear(7, 3)), ["float32 batch 7"]),
        (nn.Sequential(nn.Conv1d(2, 3, 3), nn.Flatten(), nn.Linear(90, 1)), ["float32 batch 2 32"]),
        (nn.GRU(5, 3), ["float32 seq batch 5"]),
        (Tagger(), ["float32 batch seq 5", "int64 batch seq", "bool batch seq"]),
    ],
)
def test_init_works_out_inputs_that_trace(module, shapes, tmp_path, monkeypatch):
    draft = drafted(module, tmp_path, monkeypatch)
    assert [" ".join(map(str, [x["dtype"], *x["shape"]])) for x in draft.inputs.values()] == shapes
    assert plan(tmp_path, module, draft.inputs, draft.dims, outputs=draft.outputs or None).kernels


def test_init_says_so_when_it_cannot(tmp_path, monkeypatch):
    assert "x.view(7, 11, 13)" in drafted(Odd(), tmp_path, monkeypatch).failure
    assert "CHECK THESE" in (tmp_path / "drafted.yaml").read_text()
    assert "as in model.py:make_model" in run(tmp_path, "init", "model.py", status=2)
    assert "weights need their model" in run(tmp_path, "init", "net.pt", status=2)
    assert "there is no file" in run(tmp_path, "init", "absent.py:Net", status=2)


def test_doctor_says_how_to_get_what_is_missing(tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "ROCM_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    report = run(tmp_path, "doctor")
    assert re.search(r"^c\+\+ +\d+[\d.]+, at /", report, re.M) and re.search(r"^cuda:sm_90 +no ", report, re.M)
    assert "install the CUDA toolkit" in report and "install ROCm" in report and "auto is cpu:" in report
    assert "cuda:sm_90" in [target["name"] for target in answer(tmp_path, "doctor")["targets"]]


def test_a_missing_package_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(aitbuild.Error, match="pip install transformers"):
        import_transformers()


def test_the_schema_takes_our_manifests_and_finds_mistakes(tmp_path):
    schema = json.loads(run(tmp_path, "schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in (ROOT / "build.yaml", *ROOT.glob("examples/*/*.yaml")):
        validator.validate(yaml.safe_load(path.read_text()))
    good = yaml.safe_load((ROOT / "build.yaml").read_text())
    assert validator.is_valid(good | {"options": {"precision": "torch.Half", "link": "static"}, "verify": None})
    for bad in ({"dimms": {}}, {"name": "a-b"}, {"options": {"precision": "int8"}}, {"dims": {"n": {"max": 0}}}):
        assert not validator.is_valid(good | bad), bad


def test_help_and_version(tmp_path):
    assert run(tmp_path, "--version") == f"aitbuild {aitbuild.__version__}\n"
    overview = run(tmp_path, "--help")
    for command in COMMANDS.keys() - {"build"}:
        assert f"\n  {command} " in overview and f"examples:\n  aitbuild {command}" in run(tmp_path, command, "--help")
    assert "did you mean 'inspect'?" in run(tmp_path, "inspcet", status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.py"], "model.py is no manifest; `aitbuild init`"),
        (["-t", "gpu"], "did you mean 'cuda'?"),
        (["-t", "cuda:h100"], "named for the compute capability"),
        (["-t", "cuda:sm_90,cuda:sm_80"], "give each target by itself"),
        (["--set", "precision=fp16"], "did you mean 'options.precision'?"),
        (["--set", "options.precision", "fp16"], "expected KEY=VALUE"),
        (["--set", "dims.n={max:32}"], "put a space after the colon"),
        (["profile", "--trace", "build.yaml"], "looks like a manifest"),
    ],
)
def test_a_slip_on_the_command_line_gets_advice(words, message, tmp_path):
    write_project(tmp_path, LOUD)
    assert message in run(tmp_path, *words, status=2)


class Optional(nn.Module):
    def forward(self, x, temperature=1.0, mask=None):
        return x * temperature


def test_a_misspelt_input_is_not_passed_by_position(tmp_path):
    with pytest.raises(aitbuild.Error, match="no parameter 'maks'; did you mean 'mask'"):
        plan(tmp_path, Optional(), {name: {"dtype": "float32", "shape": [2]} for name in ("x", "maks")})


def loaded(folder, saved, *overrides):
    torch.save(saved, folder / "net.pt")
    write_project(folder, LOUD, model={"source": "torch.nn:Linear", "weights": "net.pt", "args": {"in_features": 16}})
    return load_model(Project.read(folder / "build.yaml", overrides)).module


def test_training_checkpoints_are_unwrapped_or_refused_with_advice(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    layer, argument = nn.Linear(16, 2), "model.args.out_features=2"
    state, others = layer.state_dict(), {"epoch": 3, "optimizer": torch.optim.SGD(layer.parameters()).state_dict()}
    for saved in ({"state_dict": state} | others, {"model": {f"module.{name}": x for name, x in state.items()}}):
        assert torch.equal(loaded(tmp_path, saved, argument).weight, layer.weight)
    for saved, message in (
        (layer, r"could run code; save model.state_dict"),
        ({"a": state, "b": state}, "'a' and 'b'"),
    ):
        with pytest.raises(aitbuild.UsageError, match=message):
            loaded(tmp_path, saved, argument)
    with pytest.raises(aitbuild.UsageError, match=r"'out_features'; give plain values under model.args"):
        loaded(tmp_path, state)


def test_an_exported_program_keeps_its_layers_names_and_lines(tmp_path):
    program = torch.export.export(Projections().eval(), (torch.ones(2, 8, 9),))
    plan(tmp_path, ExportedModule(program), [{"dtype": "float32", "shape": [2, 8, 9]}])
    origins = read_origins(tmp_path / "build/aitbuild-work/model/export/origins.json")
    assert {"stem.0", "stem.1", "query", "out"} <= {origin.module for origin in origins}
    assert any(origin.file == __file__ and "self.stem(x)" in origin.code for origin in origins)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.places, self.text = set(), set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for name, value in attributes if name in ("href", "src")}
        self.places |= {f"#{value}" for name, value in attributes if name == "id"}

    def handle_data(self, data):
        self.text += data


NASTY = 'a"b */ $(touch pwned) <script>alert(1)</script>\nint'
NAMED = f"""\
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({{{NASTY!r}: nn.Linear(16, 16), "norm": nn.LayerNorm(16)}})

    def forward(self, x):
        return {{{NASTY!r}: self.parts["norm"](self.parts[{NASTY!r}](x).relu())}}  # </code><script>
"""


@slow
def test_inspect_shows_layers_reasons_and_memory_and_names_stay_text(tmp_path, monkeypatch):
    folder = tmp_path / "a\"b */ $(touch pwned) <script>'".replace("/", "")
    folder.mkdir()
    write_project(folder, NAMED, inputs={NASTY: {"dtype": "float32", "shape": ["n", 16]}}, name="Model")
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_HOME", str(tmp_path))  # it needs no compiler
        report = run(folder, "inspect", "-t", "sm_90")
    assert re.search(r"^dim +n +1 to 8$", report, re.M) and "operators  linear, relu" in report
    assert "not fused  a reduction needs whole rows, and it follows a matmul" in report
    assert "512 B  1 x float32 [n, 16]" in report and "layers     parts.norm" in report

    page = Page((folder / answer(folder, "inspect", "--html")["page"]).read_text())
    assert {"svg", "rect", "path"} <= page.tags and "script" not in page.tags and page.links <= page.places
    assert answer(folder, "inspect", "--html", "build.yaml")["page"].endswith("net.html")
    assert f"parts.{NASTY}" in page.text and "# </code><script>" in page.text

    [artifact] = answer(folder, "--set", "name=int", "--depfile", "deps")["artifacts"]
    assert list(aitbuild.load(folder / artifact["library"])(**{NASTY: torch.ones(2, 16)})) == [NASTY]
    assert not list(tmp_path.rglob("pwned"))


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8))
        self.query, self.key, self.value, self.out = (nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        x = self.stem(x).mT
        heads = (layer(x).unflatten(-1, (2, 4)).transpose(1, 2) for layer in (self.query, self.key, self.value))
        return self.out(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


def test_merged_and_folded_layers_keep_their_names(tmp_path):
    kernels = plan(tmp_path, Projections(), [{"dtype": "float32", "shape": [2, 8, 9]}]).kernels
    origins = read_origins(tmp_path / "build/aitbuild-work/model/export/origins.json")
    layers = [set(layers_of(origins, kernel.origins)) - {"the model's forward"} for kernel in kernels.values()]
    assert layers[-4:] == [{"stem.0", "stem.1"}, {"query", "key", "value"}, set(), {"out"}]


@slow
def test_diagnose_finds_an_overflow_and_keeping_its_module_in_float32_cures_it(tmp_path):
    write_project(tmp_path, LOUD, options={"precision": "float16"})
    assert "`aitbuild diagnose` finds the layer" in run(tmp_path, status=1)
    report = run(tmp_path, "diagnose", status=1)
    assert "aten.mul.Tensor is the first to overflow" in report
    assert re.search(r"in loud, \S+model.py:10: return \(self.up\(x\)", report)
    assert re.search(r"loud gives values up to \S+, and float16 ends at 65504", report)
    cure = re.search(r"try (options.keep_float32): (.*)", report).expand(r"\1=\2")
    assert all(row["error"] < 2e-3 for row in answer(tmp_path, "--set", cure)["artifacts"][0]["verification"])
    kinds = [x["description"].split()[1] for x in answer(tmp_path, "inspect", "--set", cure)["launches"]]
    assert kinds == ["float32", "float32", "float32", "float16"]  # the first makes the angles of a cosine
    assert "no layer departs" in run(tmp_path, "diagnose", "--set", "options.keep_float32=lo*", "--via", "env")
    assert "built with another options.precision" in run(
        tmp_path, "verify", "--set", "options.precision=bf16", status=1
    )
    assert "did you mean 'loud'?" in run(tmp_path, "--set", "options.keep_float32=load", status=2)


@slow
def test_diagnose_finds_the_first_nan_that_reaches_a_result(tmp_path):
    write_project(tmp_path, LOUD)
    finding = answer(tmp_path, "diagnose", "--set", "model.args.root=true", status=1)["finding"]
    assert (finding["origin"]["operator"], finding["origin"]["line"]) == ("aten.sqrt", 19)
    assert "first to give NaN or infinity" in finding["problem"]
