"""The result depends on the sources alone: not on earlier builds, the folder, or the order of work."""

import copy
import random
import shutil

import pytest

from tests.support.machine import in_thorough_runs, needs_nvcc
from tests.support.projects import ACTIVATIONS, UserProject
from tests.support.reads import READS, reading

pytestmark = pytest.mark.slow


def edit_at_random(project, rng, values):
    """`values` has the number that each kind of read gives."""
    for name in (changed := rng.sample(sorted(values), rng.choice([0, 1, 1]))):
        values[name] = rng.randint(1, 8)
        READS[name].set(project.folder, values[name])
    project.extra = sum(values.values())

    def damage():
        path = project.folder / rng.choice(sorted(project.files()))
        path.unlink() if rng.random() < 0.5 else path.write_bytes(path.read_bytes()[::-1])

    options, model = project.manifest.setdefault("options", {}), project.manifest["model"]
    edits = [
        lambda: vars(project).update(comment="#\n" * rng.randrange(3)),
        lambda: vars(project).update(seed=rng.randrange(3)),
        lambda: vars(project).update(variance=rng.choice([0.5, 1.5])),
        lambda: vars(project).update(scale=rng.randrange(1, 9)),
        lambda: vars(project).update(outer=rng.choice(sorted(ACTIVATIONS))),
        lambda: vars(project).update(inner=rng.choice(["relu", "tanh"])),
        lambda: model["args"].update(layers=rng.randrange(1, 4)),
        lambda: project.manifest["dims"]["n"].update(max=rng.choice([16, 300])),
        lambda: options.update(precision=rng.choice([None, "float32", "float16"])),
        lambda: options.update(link=rng.choice([["shared"], ["shared", "static"]])),
        damage,
    ]
    for edit in rng.sample(edits, rng.randint(0 if changed else 1, 2)):
        edit()
    project.write(keep_mtime=rng.random() < 0.5)


@pytest.mark.parametrize("seed", [0, *in_thorough_runs(1, 2)])
def test_any_sequence_of_edits_ends_as_a_clean_build_does(seed, tmp_path):
    rng, project = random.Random(seed), UserProject(tmp_path / "incremental")
    values = dict.fromkeys(READS, 1)
    for read in READS.values():
        read.set(project.folder, 1)
    project.edit(adapt=reading(read.code for read in READS.values()))
    project.build()
    for step in range(9):
        edit_at_random(project, rng, values)
        project.build()
        project.check(tolerance=2e-2 if project.manifest["options"].get("precision") == "float16" else 1e-4)
        if step % 3 == 2:
            clean = copy.copy(project)
            clean.folder = shutil.copytree(
                project.folder, tmp_path / f"clean{step}", symlinks=True, ignore=shutil.ignore_patterns("build")
            )
            clean.build("--no-cache")
            assert project.files("build/net") == clean.files("build/net")


@pytest.mark.parametrize(
    "targets",
    [
        ["cpu"],
        pytest.param(["cuda:sm_90"], marks=needs_nvcc),
        pytest.param(["cuda:sm_80", "cuda:sm_90"], marks=[needs_nvcc, pytest.mark.thorough]),
    ],
    ids=str,
)
def test_clean_builds_are_byte_identical(targets, tmp_path):
    results = []
    for folder, jobs, hash_seed in (("one", 1, "1"), ("another/deeper folder", 4, "2")):
        project = UserProject(tmp_path / folder)
        project.environment["PYTHONHASHSEED"] = hash_seed
        project.manifest |= {"target": targets, "options": {"precision": "float16", "link": ["shared", "static"]}}
        project.write()
        project.build("--no-cache", "-j", jobs)
        results.append(project.files("build/net"))
    assert results[0] == results[1] and len(results[0]) == 11 * len(targets)
