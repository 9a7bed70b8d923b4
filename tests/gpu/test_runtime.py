import pytest
import torch

import aitbuild
from tests.support.building import Function, build, spec
from tests.support.machine import GPU_TARGETS


@pytest.fixture(scope="module", params=GPU_TARGETS)
def lookup(request, tmp_path_factory):
    """A model on small integers, with the function that it must equal."""
    generator = torch.Generator().manual_seed(0)
    table, weight = (torch.randint(-2, 3, shape, generator=generator).float() for shape in ((50, 64), (64, 64)))
    module = Function(lambda w, ids: (w.table[ids] @ w.weight).relu() @ w.weight, table=table, weight=weight)
    inputs = {"ids": spec("int64", "n", values=(0, 49))}
    built = build(tmp_path_factory.mktemp("lookup"), module, inputs, {"n": 4000}, request.param, "float16")
    return built.load(), lambda ids: module(ids.cpu()).cuda()


def some_ids(count):
    return torch.randint(0, 50, (count,), device="cuda")


def test_more_shapes_than_there_are_cached_graphs(lookup):
    model, expected = lookup
    for count in [*range(1, 80), *range(1, 80, 7)]:
        ids = some_ids(count)
        for _ in range(3):
            assert torch.equal(model(ids.random_(50)), expected(ids))


def test_a_repeated_call_is_one_graph_launch(lookup):
    model, ids = lookup[0], some_ids(100)
    if model.metadata["device"] != "cuda":
        pytest.skip("it reads the names of CUDA's calls")
    for _ in range(3):
        model(ids)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        model(ids)
        torch.cuda.synchronize()
    launches = [event.name for event in profile.events() if event.name.startswith("cuda") and "Launch" in event.name]
    assert launches == ["cudaGraphLaunch"]


@pytest.mark.parametrize("offset", [0, 1])
def test_a_call_can_be_captured_in_the_callers_graph(lookup, offset):
    model, expected = lookup
    ids, graph = some_ids(38)[offset:], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(ids)
    for _ in range(3):
        ids.random_(50)
        graph.replay()
        assert torch.equal(result, expected(ids))


def test_calls_on_different_streams_do_not_share_the_workspace_at_once(lookup):
    model, expected = lookup
    batches, streams, results = [some_ids(4000) for _ in range(20)], [torch.cuda.Stream() for _ in range(2)], []
    torch.cuda.synchronize()
    for number, ids in enumerate(batches):
        with torch.cuda.stream(streams[number % 2]):
            results.append(model(ids))
    model.check()
    assert all(torch.equal(result, expected(ids)) for result, ids in zip(results, batches, strict=True))


def test_an_index_out_of_range_is_reported_once_by_check(lookup):
    model, expected = lookup
    model(torch.tensor([1, 2**40], device="cuda"))
    with pytest.raises(aitbuild.Error, match="input 'ids' is out of range for size 50"):
        model.check()
    assert torch.equal(model(ids := some_ids(5)), expected(ids))
    model.check()


def test_numpy_arrays_are_copied_and_cpu_tensors_are_refused(lookup):
    model, expected = lookup
    ids = some_ids(9).cpu()
    assert (model(ids.numpy()) == expected(ids).cpu().numpy()).all()
    with pytest.raises(aitbuild.Error, match="input 'ids' is on cpu, but the model is on cuda:0"):
        model(ids)
