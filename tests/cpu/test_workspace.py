"""What a library says when it cannot have its workspace."""

import contextlib
import resource

import pytest
import torch
from torch import nn

from tests.support.building import Function, build, spec
from tests.support.running import failing

OUT_OF_MEMORY = 12


@contextlib.contextmanager
def address_space_of(limit):
    """Whatever the kernel's policy on overcommitting is."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


class Pairs(nn.Module):
    def forward(self, x):
        return x @ x.transpose(1, 2)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.pairs = Pairs()

    def forward(self, x, other):
        return self.pairs(x).sort(-1).values[..., 0], other + 1


def test_the_message_names_the_tensors_and_the_dims_to_lower(tmp_path):
    inputs = [spec("float32", "batch", "seq", 8), spec("float32", "unrelated")]
    built = build(tmp_path, Model(), inputs, {"batch": 64, "seq": 100_000, "unrelated": 9})
    with address_space_of(2**40), pytest.raises(Exception, match="for the workspace") as caught:
        built.load()
    message = str(caught.value)
    assert caught.value.status == OUT_OF_MEMORY and "float32[batch, seq, seq] in pairs (2.6 TB)" in message
    assert message.endswith("lower the max of dim 'batch' (now 64) or 'seq' (now 100000) and build again")
    assert ".py" not in built.plan.files["host.cpp"]


def test_state_is_named(tmp_path):
    module = Function(lambda w, x: w.total.add_(x).sum(), total=torch.zeros(1000, 500))
    host = build(tmp_path, module, [spec("float32", 1)]).plan.files["host.cpp"]
    assert "float32[1000, 500] of the state 'weights.total' (2.0 MB)" in host and "no dim changes their sizes" in host


def test_threads_are_named_where_their_scratch_space_is_most_of_it(tmp_path):
    built = build(tmp_path, nn.ReLU(), [spec("float32", 1)])
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    with address_space_of(used + 2**30), failing(OUT_OF_MEMORY, "scratch space for 1024 threads"):
        built.load(threads=1024)
