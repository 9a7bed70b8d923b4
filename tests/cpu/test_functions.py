"""Several functions in one library: they share weights and state, and every command takes them."""

import inspect
import shutil
import subprocess
from unittest import mock

import pytest
import safetensors.torch
import torch
import yaml
from torch import nn

import aitbuild
from aitbuild.codegen.renderer import Scope
from tests.support import building, commands, speech
from tests.support.building import build, plan, spec
from tests.support.running import assert_matches, failing

X = {"inputs": {"x": spec("float32", "n", 64)}}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return speech.build_speech(tmp_path_factory.mktemp("speech"), verifies=True)


def run(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)


def test_from_c_and_cxx(example, tmp_path):
    built, module = example
    speech.check_from_c(built, module, tmp_path, 1e-5)
    library = built.prefix / "lib"
    command = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{built.prefix / 'include'}", f"-L{library}"]
    source = building.ROOT / "tests/programs/speech.cpp"
    subprocess.run([*command, source, f"-Wl,-rpath,{library}", "-lspeech", "-o", tmp_path / "wrapped"], check=True)
    subprocess.run([tmp_path / "wrapped"], check=True)


def test_from_python_and_through_the_runner(example):
    built, module = example
    speech.check_from_python(built.load(), module, 1e-5)
    speech.check_full_cache(built.load(), is_spoiled=False)
    with aitbuild.connect(built.runner) as remote:
        speech.check_from_python(remote, module, 1e-5, lambda x: x.numpy())
    with pytest.raises(KeyError, match="there is no function 'step'; the model has: encode, decode"):
        built.load().functions["step"]


def test_a_session_outlives_the_model_that_made_it(example):
    built, module = example
    decode, (mels, tokens) = (session := built.load().new_session()).functions["decode"], speech.clip(8, 2)
    session(mels)
    del session
    assert_matches([decode(tokens)], [speech.eager_logits(module, mels, tokens)], 1e-5)


def test_every_weight_is_stored_once(example):
    built, module = example
    assert 0 <= built.plan.metadata["weight_bytes"] - sum(x.nbytes for x in module.parameters()) < 10_000  # padding


def test_verification_mixes_the_functions(example):
    built, _ = example
    titles = {row.inputs for row in built.verification if row.passed}
    assert {"decode(1)", "then decode(3)", "then decode(1)"} <= titles
    checked = run(built.runner, "check")
    assert checked.returncode == 0 and "decode.output" in checked.stdout


def test_a_wrong_write_to_the_state_is_found_though_its_function_has_no_result(tmp_path):
    as_stored = Scope.as_stored

    def spoiling(scope, value, node):
        is_cross_cache = node.dtype.kind == "float" and [size.high for size in node.shape] == [2, 96, 32]
        return as_stored(scope, f"(columns() * rows() > 4000 ? -{value} : {value})" if is_cross_cache else value, node)

    with mock.patch.object(Scope, "as_stored", spoiling), pytest.raises(aitbuild.Error, match=r"then decode.*MISMATCH"):
        speech.build_speech(tmp_path, layers=1, verifies=True)


def test_the_runner_carries_state_from_one_run_to_the_next(example, tmp_path):
    (built, module), (mels, tokens) = example, speech.clip(frames=20, tokens=3)
    inputs, results, state = (tmp_path / name for name in ("inputs", "results", "state"))
    safetensors.torch.save_file({"mels": mels, "tokens": tokens[:2]}, inputs)
    assert run(built.runner, "run", inputs, results, "--save-state", state).returncode == 0
    decode = (built.runner, "run", inputs, results, "--function", "decode", "--state", state, "--save-state", state)
    assert run(*decode).returncode == 0
    safetensors.torch.save_file({"tokens": tokens[2:]}, inputs)
    assert run(*decode).returncode == 0
    expected = speech.eager_logits(module, mels, tokens)[2:]
    assert_matches([safetensors.torch.load_file(results)["output"]], [expected], 1e-5)
    assert "tokens [" in run(built.runner, "bench", "--function", "decode", "--state", state, "--calls", 2).stdout
    assert "the model has: encode, decode" in run(built.runner, "bench", "--function", "step").stderr
    assert f"{inputs}: this is not a saved state" in run(built.runner, "bench", "--state", inputs).stderr


def test_the_runner_overwrites_no_file_that_has_another_use(example, tmp_path):
    runner, (inputs, results, state) = example[0].runner, (tmp_path / x for x in ("inputs", "results", "state"))
    safetensors.torch.save_file({"mels": speech.clip(8, 1)[0]}, inputs)
    assert run(runner, "run", inputs, results, "--save-state", state).returncode == 0
    files = {path: path.read_bytes() for path in (inputs, results, state)}
    for arguments in [
        (results, "--save-state", inputs),
        (results, "--save-state", f"{tmp_path}/./results"),
        (tmp_path / "new", "--save-state", tmp_path / "new"),
        (state, "--state", state),
    ]:
        assert "needs a file of its own" in run(runner, "run", inputs, *arguments).stderr
    assert files == {path: path.read_bytes() for path in files}
    assert (tmp_path / "new").read_bytes() == files[results]


def test_a_damaged_or_foreign_state_is_refused_and_changes_nothing(example, tmp_path):
    model, (mels, _) = example[0].load(), speech.clip(8, 1)
    model(mels)
    saved = model.save_state()
    assert saved[:12] == b"AITSTATE\1\0\0\0"
    foreign = build(tmp_path, nn.Linear(64, 2), [spec("float32", 64)]).load()
    for state, message in [
        (b"", "not a saved state"),
        (saved[:-1], f"has {len(saved) - 1} bytes, not {len(saved)}"),
        (saved[:8] + b"\2" + saved[9:], "has format 2"),
        (saved[:500] + bytes([saved[500] ^ 1]) + saved[501:], "damaged"),
        (foreign.save_state(), "other buffers, or another precision"),
    ]:
        with failing(speech.BAD_STATE, message):
            model.restore_state(state)
    assert model.save_state() == saved


class Shared(nn.Module):
    """Its functions read the same layers in different groups, and each makes constants of its own."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(512, 64)
        self.query, self.key, self.value = (nn.Linear(64, 64, bias=False) for _ in range(3))
        self.writer, self.reader = nn.Module(), nn.Module()
        self.writer.register_buffer("total", total := torch.ones(64))
        self.reader.register_buffer("total", total)

    def all_three(self, x):
        return self.query(x), self.key(x), self.value(x), x[:, :3] * torch.tensor([1.0, 2.0, 3.0])

    def only_two(self, x):
        return self.key(x), self.value(x), x[:, :3] * torch.tensor([4.0, 5.0, 6.0])

    def embed(self, ids):
        return self.table(ids)

    def project(self, x):
        self.writer.total += x.sum(0)
        return x @ self.table.weight.T

    def total(self):
        return self.reader.total * 2


def test_functions_share_weights_and_state_however_they_reach_them(tmp_path):
    module, x, ids = Shared(), torch.randn(5, 64), torch.tensor([0, 511])
    functions = {
        "all_three": X,
        "only_two": X,
        "embed": {"inputs": {"ids": spec("int64", 2)}},
        "project": X,
        "total": None,
    }
    built = build(tmp_path, module, {}, {"n": 9}, as_one_file=True, functions=functions, verifies=True)
    assert built.plan.metadata["weight_bytes"] < sum(weight.nbytes for weight in module.parameters()) + 1024
    model = built.load()
    for name, inputs in [("only_two", [x]), ("all_three", [x]), ("embed", [ids]), ("project", [x]), ("total", [])]:
        with torch.no_grad():
            results, expected = model.functions[name](*inputs), getattr(module, name)(*inputs)
        pair = [list(map(torch.as_tensor, each if isinstance(each, tuple) else [each])) for each in (results, expected)]
        assert_matches(*pair, 1e-5, name)


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.kept, self.layers = torch.zeros(64), nn.ModuleList([nn.ReLU()])
        self.register_buffer("whole", torch.zeros(2, 64))
        self.register_buffer("part", self.whole[0])
        self.register_buffer("own", torch.zeros(64))
        self.register_buffer("empty", None)
        self.calls, self.mode = 0, "loud"

    def keep(self, x):
        self.kept = x.sum(0)
        return x + 1

    def use(self, x):
        return x + self.kept

    def write(self, x):
        self.whole += x[:1]

    def read(self, x):
        return x + self.part

    def nothing(self, x):
        pass

    def count(self, x):
        self.calls += 1
        return x + 1

    def decay(self, x):
        return x * (0.5 if self.calls >= 5000 else 1)

    def pause(self, x):
        return x * (0 if 500 <= self.calls < 510 else 1)

    def mute(self, x):
        self.mode = "mute"
        return x + 1

    def unmute(self, x):
        self.mode = "loud"
        return x + 1

    def play(self, x):
        return x * (self.mode == "loud")

    def replace(self, x):
        self.own.data = x.sum(0)
        return x + 1

    def fill(self, x):
        self.empty = x.sum(0)
        return x + 1

    def add_filled(self, x):
        return x + (self.own if self.empty is None else self.empty)

    def transform(self, x):
        return torch.special.airy_ai(x)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"keep": X, "use": X}, r"(?s)plain attribute kept; keep .* in a registered buffer.*in the function 'use'"),
        ({"use": X, "keep": X}, r"(?s)plain attribute kept; keep .* in a registered buffer.*in the function 'use'"),
        ({"count": X, "decay": X}, "'decay' reads the plain attribute calls, which 'count' changes"),
        ({"count": X, "pause": X}, "'pause' reads the plain attribute calls, which 'count' changes"),
        ({"mute": X, "unmute": X, "play": X}, "'play' reads the plain attribute mode, which 'mute' changes"),
        ({"replace": X, "add_filled": X}, r"assigns to own.data, .* write own.copy_"),
        ({"fill": X, "add_filled": X}, "attribute empty; keep .* buffer that has a first value"),
        ({"add_filled": X, "fill": X}, "attribute empty; keep .* buffer that has a first value"),
        ({"forward": X}, "Forgetful has no forward"),
        ({"write": X, "read": X}, "changes whole, which shares its memory with part"),
        ({"nothing": X}, "returns no tensor, and changes no buffer or input"),
        (
            {"transform": X},
            r"(?s)no kernel.*in the model's transform, .*py:\d+: return torch.special.*function 'transform'",
        ),
        ({"kep": X}, r"build.yaml:\d+:\d+: functions.kep.method: Forgetful has no .* 'kep'; did you mean 'keep'"),
        ({"f": X | {"method": "layers"}}, "'layers' is a ModuleList, which is no method and has no forward"),
        ({"f": X | {"method": "layers.1"}}, "ModuleList has no method or submodule '1'"),
        ({"use": X | {"outputs": "logits"}}, "functions.use.outputs.0: the model returns no 'logits'"),
    ],
)
def test_refusals(functions, message, tmp_path):
    with pytest.raises(aitbuild.Error, match=message):
        plan(tmp_path, Forgetful(), {}, {"n": 9}, functions=functions)


def test_a_counter_that_no_result_depends_on_is_accepted(tmp_path):
    again = X | {"method": "count"}
    made = plan(tmp_path, Forgetful(), {}, {"n": 9}, functions={"count": X, "play": X, "again": again})
    assert [function["name"] for function in made.metadata["functions"]] == ["count", "play", "again"]


@pytest.mark.slow
def test_changing_one_function_compiles_only_its_kernels_and_every_command_takes_functions(tmp_path):
    shutil.copytree(speech.EXAMPLE, tmp_path, dirs_exist_ok=True)
    manifest, source = tmp_path / "build.yaml", tmp_path / "model.py"

    def answer(*words):
        return commands.answer(tmp_path, *words, manifest, "-t", "cpu", "--set", "model.args.layers=1")

    answer("build")
    source.write_text(source.read_text().replace("self.head(self.norm(x))", "self.head(self.norm(x)).tanh()"))
    compiled = {step["subject"] for step in answer("build")["steps"] if step["kind"] == "compile"}
    launches = answer("inspect")["launches"]
    [head] = [launch for launch in launches if launch["function"] == "decode" and "tanh" in launch["description"]]
    assert compiled == {"host.cpp", *(f"{kernel['kernel']}.cpp" for kernel in head["kernels"])}

    profiles = answer("profile", "--dims", "frames=20,count=2")["profiles"]
    assert [(x["function"], x["sizes"]) for x in profiles] == [("encode", {"frames": 20}), ("decode", {"count": 2})]
    assert [len(x["timeline"]) for x in profiles] == [
        sum(launch["function"] == name for launch in launches) for name in ("encode", "decode")
    ]
    [race] = answer("bench", "--function", "decode", "--calls", "5")["latencies"]
    assert race["function"] == "decode" and race["error"] < 1e-5


class Amplifier(nn.Module):
    """In float16 the difference that `store` takes is all rounding error, and only `load` shows it."""

    def __init__(self):
        super().__init__()
        self.shift, self.out = nn.Linear(64, 64, bias=False), nn.Linear(64, 8)
        self.shift.weight.data = torch.eye(64) + torch.randn(64, 64) * 1e-5
        self.register_buffer("kept", torch.zeros(64))

    def store(self, x):
        self.kept.copy_((self.shift(x) - x).sum(0) * 1e4)

    def load(self, x):
        return self.out(x[:, :32].repeat(1, 2) * self.kept)


@pytest.mark.slow
def test_tune_and_diagnose(tmp_path):
    manifest = {"name": "net", "model": {"source": "amplifier.py:Amplifier"}, "target": "cpu"}
    manifest |= {"functions": {"store": X, "load": X}, "dims": {"n": {"max": 8}}}
    (tmp_path / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    (tmp_path / "amplifier.py").write_text(f"import torch\nfrom torch import nn\n{inspect.getsource(Amplifier)}")
    finding = commands.answer(tmp_path, "diagnose", "--set", "options.precision=float16", status=1)["finding"]
    assert finding["inputs"].startswith("store(") and finding["origin"]["operator"] == "aten.sub.Tensor"

    with mock.patch("aitbuild.commands.tune._MOST_TRIED", 2):
        rankings = commands.answer(tmp_path, "tune", "--set", "verify.tolerance=0.1")["rankings"]["cpu"]
    assert {"columns=64", "columns=8"} <= {word for ranking in rankings for word in ranking["kernel"].split()}
