"""A user's project in a folder, built with the real command line."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import yaml

import aitbuild

MODEL = """\
import json
from pathlib import Path

import torch
from torch import nn

import blocks


class Model(nn.Module):
    def __init__(self, layers=2):
        super().__init__()
        self.scale = json.loads(Path(__file__).with_name("settings.json").read_text())["scale"]
        self.norm = nn.BatchNorm1d(8)
        self.layers = nn.ModuleList(blocks.Block() for _ in range(layers))

    def forward(self, x):
        x = torch.tanh(self.norm(x))
        for layer in self.layers:
            x = layer(x)
        return x.softmax(-1) * self.scale
"""
BLOCKS = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return torch.relu(self.linear(x))
"""
MANIFEST = {
    "name": "net",
    "model": {"source": "model.py:Model", "args": {"layers": 2}, "weights": "net.safetensors"},
    "inputs": {"x": {"dtype": "float32", "shape": ["n", 8]}},
    "dims": {"n": {"max": 16}},
    "target": "cpu",
}
# What may stand in either file, with its meaning. The names are equally long, so an edit keeps the file's size.
ACTIVATIONS = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0), "sign": np.sign, "ceil": np.ceil}


class UserProject:
    """It knows what its files say, and so what the library must compute, without asking torch or aitbuild."""

    def __init__(self, folder, python=sys.executable):
        self.python = python
        self.adapt = lambda text: text  # a test's own change to model.py
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = {}
        self.manifest = json.loads(json.dumps(MANIFEST))
        self.outer, self.inner, self.scale, self.seed, self.variance, self.comment = "tanh", "relu", 2, 0, 1.5, ""
        self.extra = 0  # what `adapt` adds to the scale
        self.write()

    @property
    def library(self):
        return self.folder / "build/net/cpu/lib/libnet.so"

    @property
    def work(self):
        return self.folder / "build/aitbuild-work/net"

    def weights(self):
        random = np.random.default_rng(self.seed)
        shapes = {f"norm.{name}": (8,) for name in ("weight", "bias", "running_mean")}
        for layer in range(self.manifest["model"]["args"]["layers"]):
            shapes |= {f"layers.{layer}.linear.weight": (8, 8), f"layers.{layer}.linear.bias": (8,)}
        arrays = {name: random.normal(0, 0.45, shape).astype(np.float32) for name, shape in shapes.items()}
        variance = np.full(8, self.variance, np.float32)
        return arrays | {"norm.running_var": variance, "norm.num_batches_tracked": np.zeros((), np.int64)}

    def write(self, keep_mtime=False):
        """Write the files whose content has changed."""
        contents = {
            "model.py": (self.comment + self.adapt(MODEL.replace("tanh", self.outer))).encode(),
            "blocks.py": BLOCKS.replace("relu", self.inner).encode(),
            "settings.json": json.dumps({"scale": self.scale}).encode(),
            "build.yaml": yaml.safe_dump(self.manifest, sort_keys=False).encode(),
            "net.safetensors": safetensors.numpy.save(self.weights()),
        }
        for name, content in contents.items():
            path = self.folder / name
            if not path.exists() or path.read_bytes() != content:
                before = path.stat() if keep_mtime else None
                path.write_bytes(content)
                if before:
                    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit(self, keep_mtime=False, **changes):
        vars(self).update(changes)
        self.write(keep_mtime)

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [self.python, "-m", "aitbuild", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | self.environment, **pipes)

    def run(self, *arguments, status=0):
        process = self.start(*arguments)
        stdout, stderr = process.communicate()
        assert process.returncode == status and "Traceback" not in stderr, stdout + stderr
        return stdout, stderr

    def build(self, *arguments):
        """The steps that ran, as --json gives them."""
        return json.loads(self.run("--json", *arguments)[0])["steps"]

    def files(self, folder="build"):
        """The digest of each file that a build makes, leaving out its own records."""
        paths = (path for path in (self.folder / folder).rglob("*") if path.is_file())
        kept = (x for x in paths if "receipts" not in x.parts and x.name != "digests.json" and x.suffix != ".lock")
        return {path.relative_to(self.folder): hashlib.sha256(path.read_bytes()).hexdigest() for path in kept}

    def expected(self, x):
        w = self.weights()
        x = (x - w["norm.running_mean"]) / np.sqrt(w["norm.running_var"] + 1e-5) * w["norm.weight"] + w["norm.bias"]
        x = ACTIVATIONS[self.outer](x)
        for layer in range(self.manifest["model"]["args"]["layers"]):
            x = ACTIVATIONS[self.inner](x @ w[f"layers.{layer}.linear.weight"].T + w[f"layers.{layer}.linear.bias"])
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) * (self.scale + self.extra)

    def check(self, model=None, tolerance=1e-4):
        x = np.random.default_rng(1).normal(size=(5, 8)).astype(np.float32)
        np.testing.assert_allclose((model or aitbuild.load(self.library))(x), self.expected(x), tolerance, 1e-7)


def kinds(steps):
    """Leaving out the steps that only write text or copy a file."""
    return {step["kind"] for step in steps} - {"source", "publish"}


def reasons(steps, kind):
    return sorted({reason for step in steps if step["kind"] == kind for reason in step["reasons"]})


def compiled(steps, cached=None):
    return {step["subject"] for step in steps if step["kind"] == "compile" and cached in (None, step["is_cached"])}


def kernels(steps):
    return [step for step in steps if step["kind"] == "compile" and step["subject"].startswith("k_")]
