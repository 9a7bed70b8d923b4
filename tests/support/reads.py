"""The ways in which a model can read a number. Each has the code that reads it, and a function that sets it."""

import contextlib
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

import tokenizers
import torch

PRELUDE = """\
import ctypes, glob, importlib.metadata, importlib.util, multiprocessing, os, sqlite3, subprocess, sys
from pathlib import Path
import tokenizers, torch

def first_use():
    if not os.path.exists("made.txt"):
        Path("made.txt").write_text("1")
        return 1
    return int(Path("made.txt").read_text())

def through_a_passing_link():
    os.symlink(os.path.abspath("linked.txt"), f"/tmp/link-{os.getpid()}")
    try:
        return int(Path(f"/tmp/link-{os.getpid()}").read_text())
    finally:
        os.unlink(f"/tmp/link-{os.getpid()}")

def native_glob():
    found = (ctypes.c_size_t * 16)()
    ctypes.CDLL(None).glob(b"globbed/*/*.part", 0, None, found)
    return found[0]

def in_a_fork():
    value = multiprocessing.get_context("fork").SimpleQueue()
    if not (child := os.fork()):
        value.put(ctypes.CDLL("./libvalue.so").value())
        os.kill(os.getpid(), 9)
    os.waitpid(child, 0)
    return value.get()

def loads(name):
    try:
        return bool(ctypes.CDLL(name))
    except OSError as error:
        return "too short" in str(error)

def optional_submodule():
    import extras
    names = (f"extras.part{number}" for number in range(9))
    return sum(importlib.util.find_spec(name) is not None for name in names)
"""


@dataclass(frozen=True)
class Read:
    code: str
    set: Any  # takes the project's folder and a number from 1 to 8
    reason: str


def _text(name):
    return lambda folder, value: (folder / name).write_text(str(value))


def _retarget(folder, value):
    (folder / f"runs/{value}").mkdir(parents=True, exist_ok=True)
    (folder / f"runs/{value}/value").write_text(str(value))
    (folder / "latest").unlink(missing_ok=True)
    (folder / "latest").symlink_to(f"runs/{value}")


def _newest(name):
    def set_value(folder, value):
        (folder / name).mkdir(exist_ok=True)
        for number in range(1, 9):
            path = folder / name / str(number)
            path.write_text(str(number))
            os.utime(path, (1e9, time.time() if number == value else 1e9))

    return set_value


def _count(pattern):
    def set_value(folder, value):
        for number in range(8):
            path = folder / pattern.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch() if number < value else path.unlink(missing_ok=True)

    return set_value


def _database(folder, value):
    with contextlib.closing(sqlite3.connect(folder / "data.db")) as database:
        database.executescript(f"drop table if exists t; create table t(x); insert into t values ({value});")


class _Holder(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.register_buffer("value", torch.tensor(float(value)))

    def forward(self, x):
        return x * self.value


def _script(folder, value):
    torch.jit.script(_Holder(value)).save(folder / "script.jit")


def _program(folder, value):
    content = io.BytesIO()
    torch.export.save(torch.export.export(_Holder(value), (torch.ones(1),)), content)
    (folder / "program.pt2").write_bytes(content.getvalue())


def _library(folder, value):
    command = ["cc", "-shared", "-x", "c", "-", "-o", folder / "libvalue.so"]
    subprocess.run(command, input=f"int value() {{ return {value}; }}", text=True, check=True)


def _executable(folder, value):
    for number in range(8):
        (folder / f"hook{number}").touch()
        (folder / f"hook{number}").chmod(0o755 if number < value else 0o644)


def _plugins(folder, value):
    for number in range(8):
        shutil.rmtree(path := folder / f"plugin{number}-1.dist-info", ignore_errors=True)
        if number < value:
            path.mkdir()
            (path / "entry_points.txt").write_text(f"[net]\nplugin{number} = x\n")


def _tokenizer(folder, value):
    model = tokenizers.models.WordLevel({str(number): number for number in range(value)}, "0")
    (folder / "tokenizer.json").write_text(json.dumps(json.loads(tokenizers.Tokenizer(model).to_str())))


READS = {
    "a link that is resolved": Read(
        "int((Path('latest').resolve() / 'value').read_text())", _retarget, "the link latest changed"
    ),
    "the newest file": Read(
        "int(Path(max(glob.glob('saves/*'), key=os.path.getmtime)).read_text())",
        _newest("saves"),
        "the size or time of saves/2 changed",
    ),
    "a size": Read(
        "os.path.getsize('sized')",
        lambda x, n: (x / "sized").write_bytes(bytes(n)),
        "the size or time of sized changed",
    ),
    "a file made on first use": Read("first_use()", _text("made.txt"), "made.txt changed"),
    "a link that the model removes": Read("through_a_passing_link()", _text("linked.txt"), "linked.txt changed"),
    "a descriptor's path": Read(
        "int(Path(f\"/proc/self/fd/{os.open('held.txt', os.O_PATH)}\").read_text())",
        _text("held.txt"),
        "held.txt changed",
    ),
    "TorchScript": Read("int(torch.jit.load('script.jit').value)", _script, "script.jit changed"),
    "an exported program": Read(
        "int(torch.export.load('program.pt2').state_dict['value'])", _program, "program.pt2 changed"
    ),
    "a mapped file": Read(
        "int(torch.from_file('raw', size=1, dtype=torch.uint8))",
        lambda x, n: (x / "raw").write_bytes(bytes([n])),
        "raw changed",
    ),
    "SQLite": Read("sqlite3.connect('data.db').execute('select x from t').fetchone()[0]", _database, "data.db changed"),
    "a tokenizer": Read(
        "tokenizers.Tokenizer.from_file('tokenizer.json').get_vocab_size()", _tokenizer, "tokenizer.json changed"
    ),
    "C's glob": Read("native_glob()", _count("globbed/inner/{}.part"), "the files in globbed/inner changed"),
    "an optional module": Read(
        "optional_submodule()", _count("extras/part{}.py"), "extras/part1.py appeared or went away"
    ),
    "a library in a worker that is killed": Read("in_a_fork()", _library, "libvalue.so changed"),
    "a library that may be absent": Read(
        "sum(loads(f'./optional/{n}.so') for n in range(8))", _count("optional/{}.so"), "optional/1.so changed"
    ),
    "a permission": Read(
        "sum(os.access(f'hook{n}', os.X_OK) for n in range(8))", _executable, "the kind or permissions of hook1 changed"
    ),
    "entry points": Read(
        "len(importlib.metadata.entry_points(group='net'))", _plugins, "plugin1-1.dist-info appeared or went away"
    ),
    "a child": Read("int(subprocess.check_output(['cat', 'child.txt']))", _text("child.txt"), "child.txt changed"),
    "a grandchild with no environment": Read(
        "int(subprocess.check_output(['/usr/bin/env', '-i', '/bin/sh', '-c', '/bin/cat <bare.txt'], env={}))",
        _text("bare.txt"),
        "bare.txt changed",
    ),
    "a shell that sorts by time": Read(
        "int(os.popen('ls -t sorted | head -1').read())", _newest("sorted"), "the size or time of sorted/2 changed"
    ),
    "another Python": Read(
        f"int(subprocess.check_output([{sys.executable!r}, '-c', 'print(open(\"other.txt\").read())']))",
        _text("other.txt"),
        "other.txt changed",
    ),
}


def reading(expressions):
    """Makes a UserProject's model add the expressions' values to its scale."""
    total = " + ".join(expressions)
    return lambda text: f"{PRELUDE}\nEXTRA = {total}\n" + text.replace('["scale"]', '["scale"] + EXTRA')
