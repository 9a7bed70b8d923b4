"""A child that is forked while another thread is in the middle of a call."""

import contextlib
import os
import signal
import threading
import time
import traceback

import numpy as np
import pytest
import torch

import aitbuild
from tests.support.building import Function, build, spec
from tests.support.running import STATE_SPOILED

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
SIZE = 512
ONES, IDS = np.ones((4096, SIZE), np.float32), np.zeros(1, np.int64)


def build_model(folder, has_state):
    """A call takes some tens of milliseconds. It counts itself and looks at its index first."""

    def forward(w, x, ids):
        calls = w.calls.add_(1) if has_state else w.calls
        return ((x + (w.weight[ids] - 1) * calls) @ w.weight @ w.weight)[:, 0], calls.clone()

    module = Function(forward, weight=torch.ones(SIZE, SIZE), calls=torch.zeros(()))
    inputs = [spec("float32", "n", SIZE), spec("int64", 1, values=(0, 0))]
    return build(folder, module, inputs, {"n": len(ONES)}, as_one_file=True)


@contextlib.contextmanager
def calling(model, ids):
    def call_until_stopped():
        while not stop.is_set():
            with contextlib.suppress(aitbuild.Error):
                model(ONES, ids)

    stop, thread = threading.Event(), threading.Thread(target=call_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def statuses_of_children(work, count=6):
    """A child's exit status is what `work` returns. It is 1 if that raises, and negative if it hangs."""
    statuses = []
    for _ in range(count):
        time.sleep(0.013)
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                os._exit(work() or 0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return statuses


@pytest.fixture(scope="module")
def stateless(tmp_path_factory):
    return build_model(tmp_path_factory.mktemp("stateless"), has_state=False)


@pytest.mark.parametrize("ids", [IDS, IDS + SIZE], ids=["a good call", "a failing call"])
def test_the_child_can_use_the_model_and_load_another(stateless, ids):
    def work():
        model.check()
        for used in (model, stateless.load(threads=2)):
            assert (used(ONES[:300], IDS)[0] == SIZE**2).all()

    model = stateless.load(threads=3)
    with calling(model, ids):
        assert set(statuses_of_children(work)) == {0}


def test_half_changed_state_is_spoiled_until_it_is_reset(tmp_path):
    def work():
        status = 0  # if the fork fell between two calls
        try:
            model(ONES[:1], IDS)
        except aitbuild.CallError as error:
            assert "the process was forked" in str(error)
            status = error.status
        model.reset()
        assert model(ONES[:1], IDS)[1] == 1
        return status

    model = build_model(tmp_path, has_state=True).load(threads=2)
    with calling(model, IDS):
        assert set(statuses_of_children(work)) - {0} == {STATE_SPOILED}
    assert model(ONES[:1], IDS)[1] > 1 and statuses_of_children(work, 1) == [0]


def test_a_connection_stays_the_parents(stateless):
    def work():
        with pytest.raises(aitbuild.Error, match="forked from; connect again"):
            model(ONES[:1], IDS)
        model.close()

    with aitbuild.connect(stateless.runner) as model:
        with calling(model, IDS):
            assert set(statuses_of_children(work)) == {0}
        assert model(ONES[:1], IDS)[0] == SIZE**2
