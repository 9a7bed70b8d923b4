"""The readers of files and requests, under libFuzzer. AITBUILD_TEST_FUZZ_SECONDS says for how long each runs."""

import os
import struct
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from aitbuild.formats.weight_file import write_weight_file
from tests.support import tokenizing
from tests.support.building import ROOT
from tests.support.machine import CLANG, in_thorough_runs, needs_clang

pytestmark = [pytest.mark.slow, needs_clang]
WORDS = [
    "dtype",
    "shape",
    "data_offsets",
    "__metadata__",
    "BF16",
    "BOOL",
    "describe",
    "reset",
    r"\\ud83d\\ude00",
    "9" * 18,
]


def seeds(reader, folder):
    if reader == "wav":
        return struct.pack(
            "<4sI8sIHHIIHH4sI", b"RIFF", 100, b"WAVEfmt ", 16, 1, 2, 44100, 0, 4, 16, b"data", 64
        ) + bytes(64)
    if reader == "tokenizer":
        for number, make in enumerate(tokenizing.KINDS):
            tokenizer = tokenizing.in_transformers(
                make(), chat_template=tokenizing.CHATML, clean_up_tokenization_spaces=True
            )
            (folder / str(number)).write_bytes(tokenizing.tables_of(tokenizer))
        return "0the text <s>-- e\u0301\u0323\u4e16 \U0001f1eb 12 ' .<|end|>\r\n".encode()
    arrays = {"a": np.ones((2, 3), np.float32), "b\né": np.array(True), "c": np.zeros((0, 9), np.int64)}
    tensors = safetensors.numpy.save(arrays, {"made": "here"})
    write_weight_file(folder / "weights", [bytes(range(256))], 256, "a" * 64)
    requests = struct.pack("<8sQ", b"run", len(tensors)) + tensors + struct.pack("<8sQ", b"reset", 0)
    return {"tensors": tensors, "requests": requests, "weights": (folder / "weights").read_bytes()}[reader]


@pytest.mark.parametrize("reader", ["tensors", "requests", "weights", "wav", *in_thorough_runs("tokenizer")])
def test_a_reader_survives(reader, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/seed").write_bytes(seeds(reader, tmp_path))
    (tmp_path / "words").write_text("".join(f'"{word}"\n' for word in WORDS))
    options = ["-std=c++17", "-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    source = ROOT / "tests/fuzz" / f"{reader}.cpp"
    subprocess.run([CLANG, *options, f"-I{ROOT / 'static'}", source, "-o", tmp_path / "fuzzer"], check=True)
    seconds = os.environ.get("AITBUILD_TEST_FUZZ_SECONDS", "3")
    command = ["./fuzzer", f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20", "-dict=words", "corpus"]
    # A program that this process starts inherits its peak memory, which the fuzzer would count as its own.
    forked = ["sh", "-c", '"$@"; exit $?', "sh", *command]
    finished = subprocess.run(forked, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert finished.returncode == 0, finished.stderr[-4000:]
    print(reader, finished.stderr.splitlines()[-1])
