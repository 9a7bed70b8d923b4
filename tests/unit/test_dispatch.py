"""What a lock file's entries do to a plan."""

import re

import pytest
import torch
import yaml

from tests.support.building import ROOT, Function, plan, spec


def locked_plan(folder, target, parameters, *arguments):
    """With `parameters` for every entry of a matmul that the untuned plan lacks."""
    kernels = {}
    for _, kernel, bucket in (entry.split(": ") for entry in plan(folder, *arguments, target).untuned):
        kernels.setdefault(kernel, {}).update({bucket: parameters} if "matmul" in kernel else {})
    (folder / "build.lock").write_text(yaml.safe_dump({"format": 1, "targets": {target: {"kernels": kernels}}}))
    return plan(folder, *arguments, target)


def test_a_machine_with_no_gpu_builds_the_locked_kernels(tmp_path):
    module, parameters = torch.nn.Linear(512, 64).half(), {"unit": "wgmma", "rows": 64, "columns": 32, "stages": 6}
    made = locked_plan(
        tmp_path, "cuda:sm_90", parameters | {"splits": 4}, module, [spec("float16", "n", 512)], {"n": 99}
    )
    [kernel] = made.kernels.values()
    assert made.untuned == [] and "kTileColumns = 32" in kernel.text and "kSplitK = 4" in kernel.text


def test_a_kernel_too_shallow_for_a_shared_entrys_splits_does_without_them(tmp_path):
    inputs = [spec("float16", *shape) for depth in ("8*deep", "8*shallow") for shape in ((4, depth), (depth, 64))]
    module, dims = Function(lambda w, a, b, c, d: (a @ b, c @ d)), {"deep": {"min": 64, "max": 70}, "shallow": 9}
    parameters = {"unit": "wgmma", "rows": 64, "columns": 32, "stages": 6, "splits": 8}
    made = locked_plan(tmp_path, "cuda:sm_90", parameters, module, inputs, dims)
    assert re.findall(r"kSplitK = (\d)", str(made.kernels)) == ["8", "1"]


def test_a_joined_target_needs_the_entries_of_its_members(tmp_path):
    arguments = Function(lambda w, x: (x @ w.weight).sum(1), weight=torch.ones(8, 1024)), [spec("float32", 4, 8)], None
    members = [entry for name in ("v3", "v4") for entry in plan(tmp_path, *arguments, f"cpu:x86-64-{name}").untuned]
    assert plan(tmp_path, *arguments, "cpu:x86-64-v3+v4").untuned == members


def test_a_target_files_costs_guide_the_choice(tmp_path):
    def tile(**costs):
        target = yaml.safe_load((ROOT / "targets/cuda-sm_80.yaml").read_text()) | {"costs": costs}
        (tmp_path / "gpu.yaml").write_text(yaml.safe_dump(target))
        made = plan(tmp_path, torch.nn.Linear(64, 4096).half(), [spec("float16", 4096, 64)], None, "gpu.yaml")
        return re.findall(r"kTileRows = (\d+)", str(made.kernels))

    assert tile() == ["128"] != tile(tile_cycles=0, bytes_per_cycle=1e9)


def test_a_mean_across_rows_gives_each_row_few_threads(tmp_path):
    def threads_for_row(batch):
        made = plan(tmp_path, Function(lambda w, x: x.mean(1)), [spec("float16", batch, 49, 2048)], None, "cuda:sm_90")
        return re.findall(r"kRowThreads = (\d+)", str(made.kernels))

    assert (threads_for_row(1), threads_for_row(64)) == (["32"], ["4"])  # but not so few that the GPU is left idle


@pytest.mark.parametrize(
    ("channels", "options", "uses_tma"),
    [(64, {"stride": 8}, True), (64, {"stride": 9}, False), (64, {"padding": 128}, False), (72, {}, False)],
)
def test_tma_reads_only_the_patches_that_it_can_describe(channels, options, uses_tma, tmp_path):
    module, inputs = torch.nn.Conv2d(channels, 8, 3, **options).half(), [spec("float16", 1, channels, 20, 20)]
    assert ("kHasWindows = true" in str(plan(tmp_path, module, inputs, None, "cuda:sm_90").kernels)) == uses_tma


def test_an_image_of_three_channels_is_not_mostly_padding(tmp_path):
    module, inputs = torch.nn.Conv2d(3, 8, 7, 2, 3).half(), [spec("float16", 1, 3, 20, 20)]
    assert "kChannels = 24, kTaps = 7" in str(plan(tmp_path, module, inputs, None, "cuda:sm_80").kernels)
