"""`task: transcribe`, and WAV files as they are really saved."""

import shutil
import struct
import subprocess

import numpy as np
import pytest
import transformers

from aitbuild.formats.answers import hummed_sound
from tests.support import tasks
from tests.support.building import ROOT
from tests.support.running import failing

pytestmark = pytest.mark.slow
BAD_AUDIO = 26


def wav(data, encoding=1, bits=16, channels=1, rate=16000, before=b"", size=None, after=b""):
    layout = struct.pack("<HHIIHH", encoding, channels, rate, rate * channels * bits // 8, channels * bits // 8, bits)
    if channels > 2:
        layout = b"\xfe\xff" + layout[2:] + struct.pack("<HHIH14x", 22, bits, 7, encoding)
    body = b"WAVEfmt " + struct.pack("<I", len(layout)) + layout + before
    body += b"data" + struct.pack("<I", len(data) if size is None else size) + data + after
    return b"RIFF" + struct.pack("<I", len(body) if size is None else size) + body


def test_a_whisper_gives_transformers_tokens(tmp_path):
    checkpoint = tasks.whisper_checkpoint(tmp_path)
    built = tasks.build_task(tmp_path, checkpoint, "transcribe", name="whisper", tokenizer="tokenizer.json")
    model, sound = built.load(), np.round(hummed_sound(16000) * 32768).astype(np.int16)
    tasks.check_transcription(model, checkpoint)

    samples = (sound / 32768).astype(np.float32)
    logs = model.functions["features"](np.pad(samples, 200, "reflect")[:-160])["features"]
    expected = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint)(samples, sampling_rate=16000)
    np.testing.assert_allclose((np.maximum(logs, logs.max() - 8) + 4) / 4, expected.input_features[0], atol=1e-4)

    (tmp_path / "a.wav").write_bytes(wav(sound.tobytes()))
    text = model.transcribe(samples).text
    assert text and model.transcribe(tmp_path / "a.wav").text == text and model.transcribe(samples[:0]).tokens == []
    assert subprocess.check_output([built.runner, "transcribe", tmp_path / "a.wav"]).decode() == text + "\n"
    program = tasks.example_program("transcribe/transcribe.c", built, tmp_path)
    assert subprocess.check_output([program], input=wav(sound.tobytes())).decode() == text.partition("\0")[0] + "\n"
    assert model.transcribe(samples, max_tokens=1).state == "max_tokens"
    for bad, message in [
        (np.array([0, np.nan]), "sample 1 is not a number"),
        (np.array([0, -3000.0]), "sample 1 is not a number from about -1 to 1"),
        (b"ID3\x03" + bytes(99), "it is not a WAV file"),
        (wav(b"", encoding=85), "encoding 85"),
    ]:
        with failing(BAD_AUDIO, message):
            model.transcribe(bad)
    with failing(11, "there is no language 'xx'; the model has: de en fr"):
        model.transcribe(samples, language="xx")


def test_wav_files_give_the_same_samples_however_they_were_saved(tmp_path):
    program = tmp_path / "read"
    subprocess.run(
        ["c++", "-std=c++17", f"-I{ROOT}/static", ROOT / "tests/programs/wav.cpp", "-o", program], check=True
    )

    def read(file):
        return np.frombuffer(subprocess.check_output([program], input=file), np.float32)

    def tones(rate, *frequencies):
        return sum(0.3 * np.sin(2 * np.pi * x * np.arange(rate // 4) / rate) for x in frequencies)

    whole = np.round(tones(16000, 440) * 32768).astype(np.int16)
    samples, data, wide = whole / 32768, whole.tobytes(), whole.astype(np.int32) << 16
    for file in [
        *(
            wav(data),
            wav(data, before=b"LIST\3\0\0\0abc\0", after=b"id3 \2\0\0\0ab"),
            wav(data + b"\1", size=0xFFFFFFFF),
        ),
        *(wav(data, size=0), wav(data, size=1 << 30), wav(np.repeat(whole, 2).tobytes(), channels=2)),
        *(wav(wide.tobytes(), bits=32), wav(wide.view(np.uint8).reshape(-1, 4)[:, 1:].tobytes(), bits=24)),
        *(wav(samples.tobytes(), 3, 64), wav(np.repeat(samples, 3).astype(np.float32).tobytes(), 3, 32, channels=3)),
    ]:
        np.testing.assert_array_equal(read(file), samples)
    for rate, frequencies in ((44100, (440, 6000, 9000)), (48000, (440, 6000, 12000)), (22050, (440, 6000))):
        found = read(wav(tones(rate, *frequencies).tobytes(), 3, 64, rate=rate))  # what lies above 8 kHz must go
        np.testing.assert_allclose(found[100:3900], tones(16000, 440, 6000)[100:3900], atol=3e-4)
    for encoding in ("mu-law", "a-law", "unsigned") if shutil.which("sox") else ():
        narrow = subprocess.check_output(["sox", "-", "-t", "wav", "-e", encoding, "-b", "8", "-"], input=wav(data))
        np.testing.assert_allclose(read(narrow), samples, atol=0.02)
