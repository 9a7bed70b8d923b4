"""examples/speech, whose two functions share a cache, compared with eager from C and from Python."""

import copy
import subprocess

import pytest
import torch
import yaml

import aitbuild
from examples.speech.model import TOKENS, VOCABULARY, Speech
from tests.support import building
from tests.support.running import assert_matches, failing

EXAMPLE = building.ROOT / "examples" / "speech"
MANIFEST = yaml.safe_load((EXAMPLE / "build.yaml").read_text())
INDEX_OUT_OF_RANGE, STATE_SPOILED, BAD_STATE = 10, 22, 24


def build_speech(folder, target="cpu", precision=None, layers=2, **keys):
    """Gives the library, and the model in its first state."""
    torch.manual_seed(0)
    module, functions = Speech(layers=layers).eval(), MANIFEST["functions"]
    built = building.build(
        folder,
        module,
        {},
        MANIFEST["dims"],
        target,
        precision,
        as_one_file=True,
        name="speech",
        functions=functions,
        **keys,
    )
    return built, module


def clip(frames, tokens):
    generator = torch.Generator().manual_seed(frames)
    return torch.randn(16, frames, generator=generator), torch.randint(VOCABULARY, (tokens,), generator=generator)


@torch.no_grad()
def eager_logits(module, mels, tokens):
    (fresh := copy.deepcopy(module)).encode(mels)
    return fresh.decoder.step(tokens)


def check_from_c(built, module, folder, tolerance, flags=(), environment=None):
    library = built.prefix / "lib"
    command = ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", *flags, f"-I{built.prefix / 'include'}"]
    command += [building.ROOT / "tests/programs/speech.c", f"-L{library}", f"-Wl,-rpath,{library}", "-lspeech"]
    subprocess.run([*command, "-o", folder / "speech"], check=True)
    mels, tokens = clip(frames=38, tokens=5)
    given = mels.numpy().tobytes() + tokens.numpy().tobytes()
    done = subprocess.run(
        [folder / "speech", "38", "5"], input=given, capture_output=True, env=environment, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    logits = torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).view(7, VOCABULARY)
    assert_matches([logits[:5]], [eager_logits(module, mels, tokens)], tolerance)
    assert logits[4].equal(logits[5]) and logits[4].equal(logits[6]), "a copied or restored state gives the same bits"


def check_from_python(model, module, tolerance, place=lambda x: x):
    """`place` turns a tensor into what the model takes."""

    def decode(session, tokens):
        return torch.as_tensor(session.functions["decode"](place(tokens))).cpu()

    other = model.new_session()
    for frames in (192, 8, 70):  # a shorter clip must not hear what the longer one left in the cache
        mels, tokens = clip(frames, tokens=12)
        expected = eager_logits(module, mels, tokens)
        assert model.functions["encode"](mels=place(mels)) is None
        first = decode(model, tokens[:8])
        other.copy_state(model)
        saved = model.save_state()
        rest = torch.cat([decode(model, token[None]) for token in tokens[8:]])
        assert_matches([torch.cat([first, rest])], [expected], tolerance)
        assert_matches([decode(other, tokens[8:])], [expected[8:]], tolerance)
        other.restore_state(saved)
        assert decode(other, tokens[8:9]).equal(rest[:1])


def check_full_cache(model, is_spoiled):
    """A CPU stops the call before the state changes. A GPU cannot."""
    mels, tokens = (x.numpy() for x in clip(frames=8, tokens=8))
    model.reset()
    model(mels)
    good, other = model.save_state(), model.new_session()
    for _ in range(TOKENS // 8):
        model.functions["decode"](tokens)
    full = model.save_state()
    with failing(INDEX_OUT_OF_RANGE, "^decode: an index"):
        model.functions["decode"](tokens)
    if is_spoiled:
        for passing_on in (model.save_state, lambda: other.copy_state(model)):
            with failing(STATE_SPOILED, "an index"):
                passing_on()
    else:
        assert model.save_state() == full
    model.restore_state(good)
    other.copy_state(model)
    assert (model.functions["decode"](tokens) == other.functions["decode"](tokens)).all()
    with pytest.raises(aitbuild.Error, match="a saved state is bytes"):
        model.restore_state("state.bin")
