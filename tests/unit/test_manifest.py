import re
import time

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import aitbuild
from aitbuild.manifest.functions import declared_functions
from aitbuild.manifest.project import Project
from aitbuild.manifest.target import builtin_targets, read_target
from aitbuild.pipeline.settings import Settings

MANIFEST = """\
name: encoder
model:
  source: package.module:make
inputs:
  ids: {dtype: int64, shape: [batch, 2*seq+1], values: [0, 9]}
dims:
  batch: {min: 1, max: 32}
  seq: {max: 512, multiple_of: 8}
"""


def read(folder, text, *overrides):
    (folder / "build.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Project.read(folder / "build.yaml", overrides)


def error_of(folder, text, *overrides):
    with pytest.raises(aitbuild.UsageError) as error:
        read(folder, text, *overrides)
    return str(error.value).replace(f"{folder}/", "")


def test_derived_sizes_and_multiples(tmp_path):
    manifest = read(tmp_path, MANIFEST).manifest
    assert manifest.inputs["ids"].shape[1].size({"seq": 16}) == 33
    assert [(dim.min, dim.max) for dim in declared_functions(manifest)[0].dim_ranges()] == [(1, 32), (8, 512)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("name: encoder", "name: my-model", "build.yaml:1:1: name: 'my-model' is not a C identifier"),
        ("name: encoder", "name: a\nname: b", "build.yaml:2:1: the key 'name' is repeated"),
        ("name: encoder", "name: ait", "build.yaml:1:1: name: 'ait' begins the header's own names"),
        ("name: encoder\n", "", "build.yaml:1:1: name: this is required"),
        ("dims:", "dimms:", "build.yaml:6:1: dimms: unknown key; did you mean 'dims'?"),
        ("  source", "\tsource", "build.yaml:3:1: indent with spaces, not tabs"),
        ("int64", "int65", "build.yaml:5:9: inputs.ids.dtype: unknown type 'int65'; did you mean"),
        ("[batch,", "[bach,", "build.yaml:5:31: inputs.ids.shape.0: 'bach' is not declared under dims; did you mean"),
        ("2*seq+1", "seq*seq", "build.yaml:5:38: inputs.ids.shape.1: expected a size, the name of a dim"),
        ("2*seq+1", "seq-8", "build.yaml:5:38: inputs.ids.shape.1: seq-8 is 0 when seq is at its min"),
        ("[0, 9]", "[0, 9.5]", "build.yaml:5:3: inputs.ids: values: 0 to 9.5 is no range of int64"),
        ("min: 1", "min: 64", "build.yaml:7:3: dims.batch: min 64 is above max 32"),
        ("max: 32", "max: many", "build.yaml:7:19: dims.batch.max: expected a number, not 'many'"),
        ("package.module", "absent.py", "build.yaml:3:3: model.source: there is no file absent.py"),
        ("make\n", "make\n  exported: a.pt2\n", "build.yaml:2:1: model: give exactly one of source, huggingface and"),
        (
            "name: ",
            "name:\xa0",
            "build.yaml:2:6: mapping values are not allowed in this context; line 1 has a no-break",
        ),
        (MANIFEST, "", "build.yaml:1:1: expected a mapping"),
        (MANIFEST, "a: &a [*a]", "build.yaml:1:4: more than 32 levels of nesting"),
        (MANIFEST, "name: !!python/name:os.system ''", "build.yaml:1:7: the tag"),
    ],
)
def test_an_error_begins_with_its_place(old, new, expected, tmp_path):
    assert error_of(tmp_path, MANIFEST.replace(old, new)).startswith(expected)


FUNCTIONS = """name: speech
model: {source: package.module:make}
functions:
  encode:
    inputs: {wave: {dtype: float32, shape: [samples]}}
  step:
    method: decoder.step
    inputs: {tokens: {dtype: int64, shape: [count]}}
    constants: {causal: no, limit: .inf, mask: null, mode: "1"}
  clear:
dims: {samples: {min: 400, max: 480000}, count: {max: 64}}
"""


def test_each_function_has_its_own_method_dims_and_constants(tmp_path):
    functions = declared_functions(read(tmp_path, FUNCTIONS).manifest)
    found = [(x.name, x.method, list(x.dims)) for x in functions]
    assert found == [("encode", "encode", ["samples"]), ("step", "decoder.step", ["count"]), ("clear", "clear", [])]
    assert functions[1].constants == {"causal": False, "limit": float("inf"), "mask": None, "mode": "1"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("  clear:", "  clear-all:", "build.yaml:10:3: functions.clear-all: 'clear-all' is not a C identifier"),
        ("method:", "methd:", "build.yaml:7:5: functions.step.methd: unknown key; did you mean 'method'?"),
        ("decoder.step", "decoder.step()", "build.yaml:7:5: functions.step.method: expected a method or a submodule"),
        ("[count]}}", "[count], valus: 1}}", "build.yaml:8:53: functions.step.inputs.tokens.valus: unknown key; did"),
        ("[count]", "[cont]", "build.yaml:8:45: functions.step.inputs.tokens.shape.0: 'cont' is not declared"),
        ("[count]", "[3]", "build.yaml:11:42: dims.count: no input has this dim"),
        ("causal", "tokens", "build.yaml:9:17: functions.step.constants.tokens: the input 'tokens' gives this"),
        (
            "  clear:",
            "  clear: {verify: {inputs: a.st}}",
            "build.yaml:10:20: functions.clear.verify.inputs.0: there is no",
        ),
        (
            "dims:",
            "outputs: logits\ndims:",
            "build.yaml:11:1: outputs: with `functions`, this goes under each function",
        ),
        ("functions:", "function:", "build.yaml:3:1: function: unknown key; did you mean 'functions'?"),
    ],
)
def test_an_error_in_a_function_begins_with_its_place(old, new, expected, tmp_path):
    assert error_of(tmp_path, FUNCTIONS.replace(old, new)).startswith(expected)


def test_errors_of_every_kind_come_together(tmp_path):
    text = """\
name: encoder
name: again
model:
\tsource: modle.py:make
inputs:
  ids: {dtype: int65, shape: [batch, sequence]}
dims:
  batch: {min: 64, max: 32}
  seq: {max: 8, mutliple_of: 8}
Target: cpu
verify: {tolerance: small}
"""
    (tmp_path / "model.py").touch()
    assert error_of(tmp_path, text).splitlines() == [
        "build.yaml:2:1: the key 'name' is repeated; remove this one or that on line 1",
        "build.yaml:4:1: indent with spaces, not tabs",
        "build.yaml:4:3: model.source: there is no file modle.py; did you mean 'model.py'?",
        "build.yaml:6:9: inputs.ids.dtype: unknown type 'int65'; did you mean 'int64'?",
        "build.yaml:6:38: inputs.ids.shape.1: 'sequence' is not declared under dims; expected one of: batch, seq",
        "build.yaml:8:3: dims.batch: min 64 is above max 32; swap them, or raise max",
        "build.yaml:9:17: dims.seq.mutliple_of: unknown key; did you mean 'multiple_of'?",
        "build.yaml:10:1: Target: unknown key; did you mean 'target'?",
        "build.yaml:11:10: verify.tolerance: expected a number, not 'small'",
    ]


def _bomb(line):
    return "a0: &a0 {x: 1}\n" + "".join(line.format(n + 1, ", ".join([f"*a{n}"] * 9)) for n in range(25))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MANIFEST + "#" * 2**20, "larger than 1 MB"),
        ("a: " + "[" * 500_000, "nesting"),
        ("a: " + "[" * 33, "more than 32 levels"),
        ("a: [" + "1," * 500_000 + "]", "10000 values"),
        ("".join(f"k{n}: 1\n" for n in range(9000)), "unknown key"),
        (_bomb("a{0}: &a{0} [{1}]\n"), "with aliases expanded"),
        (_bomb("a{0}: &a{0} {{<<: [{1}]}}\n"), "unknown key"),
        ("a: &a {<<: *a}", "with aliases expanded"),
        (MANIFEST.replace("[batch,", "[1, 1, 1, 1, 1, 1, 1, batch,"), "at most 8 items"),
        (MANIFEST.replace("max: 32", "max: " + "9" * 5000), "dims.batch.max: expected"),
        (MANIFEST.replace("max: 32", "max: 1e12"), "over the limit of 1 TB; lower a max"),
        (MANIFEST.replace("[batch,", "[1e12, 1e12, 1e12, batch,"), "too many to trace with this machine's memory"),
    ],
    ids=range(12),
)
def test_limits_are_refused_with_little_work(text, expected, tmp_path):
    start = time.process_time()
    assert expected in error_of(tmp_path, text)
    assert time.process_time() - start < 2


_PIECES = [
    *("\t", "\n", "\r\n", " ", ": ", "- ", "#", "'", '"', "[", "]", "{", "}", ",", "? ", "|", ">", "%", "---", "..."),
    *("&a ", "*a", "<<: ", "!!int ", "!!float ", "!!bool ", "!!binary ", "!!set ", "!x ", "~", "~nobody/", "null", "="),
    *(
        "on",
        "no",
        "1e999",
        ".nan",
        "-1",
        "0",
        "0x",
        "1_",
        "2*",
        "9" * 30,
        "é",
        "\0",
        "\ufeff",
        '"\\0"',
        '"\\ud800"',
        "x" * 300,
    ),
    *(
        "name",
        "model",
        "args",
        "weights",
        "depends",
        "inputs",
        "shape",
        "dims",
        "typical",
        "target",
        "options",
        "verify",
    ),
]
_EDITS = st.tuples(st.integers(0, 400), st.integers(0, 12), st.lists(st.sampled_from(_PIECES), max_size=4).map("".join))
_VALUES = st.recursive(
    st.one_of(st.none(), st.integers(), st.floats(), st.sampled_from(_PIECES)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_PIECES), inner, max_size=3),
    max_leaves=6,
)
FULL = MANIFEST.replace("make\n", "make\n  args: {a: 1}\n  weights: .\n  depends: [.]\n") + (
    "outputs: [a]\ntarget: [cpu]\noptions: {precision: half, link: static, sysroot: .}\n"
    "verify: {tolerance: 1, inputs: .}\n"
)


def is_read_or_refused_with_places(folder, text):
    try:
        project = read(folder, text)
        return bool(Settings(folder / "build.yaml").resolve_targets(project))
    except aitbuild.UsageError as error:
        return re.match(r".*(build.yaml:\d+:\d+: |cannot read the file)", str(error))


@settings(max_examples=1500, derandomize=True, database=None, deadline=None)
@given(st.lists(_EDITS, min_size=1, max_size=3), st.sampled_from(["utf-8", "utf-8", "utf-16", "utf-16-le", "latin-1"]))
def test_no_text_gives_a_traceback(tmp_path_factory, edits, encoding):
    text = FULL
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    assert is_read_or_refused_with_places(tmp_path_factory.getbasetemp(), text.encode(encoding, "replace"))


@settings(max_examples=1000, derandomize=True, database=None, deadline=None)
@given(st.data(), _VALUES)
def test_no_value_gives_a_traceback(tmp_path_factory, data, value):
    holder = manifest = yaml.safe_load(FULL)
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or data.draw(st.integers(0, 3)) == 0:
            break
        holder = holder[key]
    holder[key] = value
    assert is_read_or_refused_with_places(tmp_path_factory.getbasetemp(), yaml.safe_dump(manifest))


@pytest.mark.parametrize(
    "text",
    [
        ("\ufeff" + MANIFEST.replace("\n", "\r\n")).encode(),
        MANIFEST.encode("utf-16"),
        MANIFEST.replace("32", "032").replace("512", "5.12e2").replace("[0, 9]", "['0', 9.0]"),
        MANIFEST + "format: '1'\noptions:\n  # none\n  link: Shared\n  weights: EMBEDDED\nverify:\n",
        MANIFEST.replace("int64", "torch.LONG").replace("32", '"32"').replace("2*seq+1", "seq * 2 + 1"),
        MANIFEST.replace("{min: 1, max: 32}", "&any {min: 1, max: 32}").replace("{max: 512", "{<<: *any, max: 512"),
    ],
)
def test_other_spellings_mean_the_same(text, tmp_path):
    assert read(tmp_path, text).manifest == read(tmp_path, MANIFEST).manifest


def test_keys_stay_text_and_exponents_are_numbers(tmp_path):
    manifest = read(tmp_path, MANIFEST.replace("ids:", "on:"), "model.args.epsilon=1e-5").manifest
    assert list(manifest.inputs) == ["on"] and manifest.model.args == {"epsilon": 1e-5}
    text = MANIFEST.replace("batch", "no").replace(
        "source: package.module:make", "huggingface: a/b\n  revision: 012e45"
    )
    manifest = read(tmp_path, text, "outputs=[yes, 0]", "model.args.causal=no", "verify.tolerance=1e-4").manifest
    assert (manifest.model.revision, manifest.outputs, manifest.verify.tolerance) == ("012e45", ["yes", "0"], 1e-4)
    assert manifest.inputs["ids"].shape[0].dim == "no" and manifest.model.args == {"causal": False}


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    project = read(tmp_path, MANIFEST, "model.weights=~/build.yaml")
    assert project.path(project.manifest.model.weights) == tmp_path / "build.yaml"


def test_an_override_is_validated_and_named_in_errors(tmp_path):
    assert read(tmp_path, MANIFEST, "options.precision=fp16").manifest.options.precision == "float16"
    assert error_of(tmp_path, MANIFEST, "dims.batch.max=x").startswith("--set dims.batch.max: dims.batch.max: expected")
    assert "did you mean 'options'?" in error_of(tmp_path, MANIFEST, "option.precision=half")
    assert "expected KEY=VALUE" in error_of(tmp_path, MANIFEST, "precision")


def test_targets_by_other_spellings_and_by_file(tmp_path):
    (tmp_path / "mine.yaml").write_text(builtin_targets()["cuda:sm_80"].read_text())
    project = read(tmp_path, MANIFEST + "target: [SM80, 'cuda:sm_80', x86_64_v3, mine.yaml]")
    targets = Settings(tmp_path / "build.yaml").resolve_targets(project)
    assert [target.folder_name for target in targets] == ["cuda-sm_80", "cpu-x86-64-v3", "mine"]
    assert error_of(tmp_path, MANIFEST + "target: cuda:sm_91").startswith(
        "build.yaml:9:1: target.0: unknown target 'cuda:sm_91'; cuda:sm_89 runs on that GPU"
    )
    for text, name in (("CUDA: SM_80", "cuda:sm_80"), ("GFX908", "rocm:gfx908"), ("cuda-sm90a", "cuda:sm_90")):
        assert Settings(tmp_path, [text]).resolve_targets(project)[0].name == name


def test_target_files_are_validated(tmp_path):
    assert {read_target(path).kind for path in builtin_targets().values()} == {"cpu", "cuda", "rocm"}
    (tmp_path / "t.yaml").write_text(builtin_targets()["cpu:x86-64-v3"].read_text().replace("32", "33"))
    with pytest.raises(aitbuild.UsageError, match=r"t.yaml:6:1: vector_bytes: expected 16, 32 or 64, not 33"):
        read_target(tmp_path / "t.yaml")


@pytest.mark.parametrize(
    ("name", "meant"), [("int8", "int8"), ("INT4", "int4"), ("fp8", "fp8"), ("torch.int8", "int8")]
)
def test_a_format_of_weights_given_as_a_precision_points_to_quantize(name, meant, tmp_path):
    message = error_of(tmp_path, MANIFEST, f"options.precision={name}")
    assert "options.precision: " in message and f"`quantize: {meant}`" in message
