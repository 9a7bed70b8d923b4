import pytest

import aitbuild
from aitbuild.engine.settings import Settings
from aitbuild.manifest.project import Project
from aitbuild.manifest.target import builtin_targets, read_target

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
    assert [(dim.min, dim.max) for dim in manifest.dim_ranges()] == [(1, 32), (8, 512)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("name: encoder", "name: my-model", "build.yaml:1:1: name: 'my-model' is not a C identifier"),
        ("name: encoder", "name: a\nname: b", "build.yaml:2:1: the key 'name' is repeated"),
        ("name: encoder\n", "", "build.yaml:1:1: name: this is required"),
        ("dims:", "dimms:", "build.yaml:6:1: dimms: unknown key; did you mean 'dims'?"),
        ("  source", "\tsource", "build.yaml:3:1: found character '\\t' that cannot start any token; indent with"),
        ("int64", "int65", "build.yaml:5:9: inputs.ids.dtype: unknown type 'int65'; did you mean"),
        ("[batch,", "[bach,", "build.yaml:5:31: inputs.ids.shape.0: 'bach' is not declared under dims; did you mean"),
        ("2*seq+1", "seq*seq", "build.yaml:5:38: inputs.ids.shape.1: expected a size, the name of a dim"),
        ("2*seq+1", "seq-8", "build.yaml:5:38: inputs.ids.shape.1: seq-8 is 0 when seq is at its min"),
        ("[0, 9]", "[0, 9.5]", "build.yaml:5:3: inputs.ids: values: 0 to 9.5 is no range of int64"),
        ("min: 1", "min: 64", "build.yaml:7:3: dims.batch: min 64 is above max 32"),
        ("max: 32", "max: many", "build.yaml:7:19: dims.batch.max: expected a valid integer"),
        ("package.module", "absent.py", "build.yaml:3:3: model.source: there is no file absent.py"),
        ("make\n", "make\n  exported: a.pt2\n", "build.yaml:2:1: model: give exactly one of source, huggingface and"),
        (MANIFEST, "", "build.yaml:1:1: expected a mapping"),
        (MANIFEST, "a: &a [*a]", "build.yaml:1:4: more than 32 levels of nesting"),
        (MANIFEST, "name: !!python/name:os.system ''", "build.yaml:1:7: could not determine a constructor"),
    ],
)
def test_an_error_begins_with_its_place(old, new, expected, tmp_path):
    assert error_of(tmp_path, MANIFEST.replace(old, new)).startswith(expected)


def test_errors_come_together(tmp_path):
    message = error_of(tmp_path, MANIFEST.replace("int64", "x").replace("min: 1", "min: 0") + "verify: {tolerence: 1}")
    assert [line.split(": ")[0] for line in message.splitlines()] == [
        "build.yaml:5:9",
        "build.yaml:7:11",
        "build.yaml:9:10",
    ]


@pytest.mark.parametrize(
    "text",
    [
        ("\ufeff" + MANIFEST.replace("\n", "\r\n")).encode(),
        MANIFEST.encode("utf-16"),
        MANIFEST.replace("int64", "torch.LONG").replace("32", '"32"').replace("2*seq+1", "seq * 2 + 1"),
        MANIFEST.replace("{min: 1, max: 32}", "&any {min: 1, max: 32}").replace("{max: 512", "{<<: *any, max: 512"),
    ],
)
def test_other_spellings_mean_the_same(text, tmp_path):
    assert read(tmp_path, text).manifest == read(tmp_path, MANIFEST).manifest


def test_keys_stay_text_and_exponents_are_numbers(tmp_path):
    manifest = read(tmp_path, MANIFEST.replace("ids:", "on:"), "model.args.epsilon=1e-5").manifest
    assert list(manifest.inputs) == ["on"] and manifest.model.args == {"epsilon": 1e-5}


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
    with pytest.raises(aitbuild.UsageError, match=r"build.yaml:9:1: target.0: unknown target 'cuda:sm_91'; did you"):
        Settings(tmp_path / "build.yaml").resolve_targets(read(tmp_path, MANIFEST + "target: cuda:sm_91"))


def test_target_files_are_validated(tmp_path):
    assert {read_target(path).kind for path in builtin_targets().values()} == {"cpu", "cuda"}
    (tmp_path / "t.yaml").write_text(builtin_targets()["cpu:x86-64-v3"].read_text().replace("32", "33"))
    with pytest.raises(aitbuild.UsageError, match=r"t.yaml:6:1: vector_bytes: expected 16, 32 or 64, not 33"):
        read_target(tmp_path / "t.yaml")
