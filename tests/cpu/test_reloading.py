"""Loading libraries whose files are replaced or copied over. Each test has a process of its own, which could crash."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support.lookup import TABLE, build_lookup

PRELUDE = """
import gc, os, shutil, sys, numpy, aitbuild
first, second = sys.argv[1:]
def answer(model):
    return int(model(numpy.array([0]), numpy.zeros(1, "float32"))["sums"][0, 0])
def copy_from(folder):
    for name in os.listdir(folder):
        if name.endswith((".so", ".weights")):
            shutil.copyfile(f"{folder}/{name}", name)
def mappings():
    return open("/proc/self/maps").read().count("libmodel")
copy_from(first)
model = aitbuild.load("libmodel.so")
assert answer(model) == 819
"""


@pytest.fixture(scope="module", params=["embedded", "external"])
def run(request, tmp_path_factory):
    """The two libraries' answers are 819 and 4 times that. Their weights fill several pages."""
    folders = []
    for table in (TABLE.repeat(20, 1), TABLE.repeat(30, 1) * 2):
        options = {"weights": request.param}
        built = build_lookup(tmp_path_factory.mktemp("built"), "cpu", table=table, options=options, as_one_file=True)
        folders.append(built.library.parent)

    def run(script):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *folders]
        finished = subprocess.run(command, cwd=tmp_path_factory.mktemp("used"), capture_output=True, text=True)
        assert (finished.returncode, finished.stderr) == (0, "")

    return run


def test_a_library_is_unloaded_with_its_last_model_and_can_be_copied_over(run):
    run("""
        del model
        gc.collect()
        files = len(os.listdir("/proc/self/fd"))
        for folder, expected in [(second, 4 * 819), (first, 819)] * 3:
            copy_from(folder)
            assert answer(aitbuild.load("libmodel.so")) == expected
        assert mappings() == 0 and len(os.listdir("/proc/self/fd")) == files""")


@pytest.mark.parametrize(("folder", "expected"), [("second", 4 * 819), ("first", 819)])
def test_copying_over_a_live_model_gives_it_an_error_and_the_next_load_works(run, folder, expected):
    run(f"""
        copy_from({folder})
        assert answer(aitbuild.load("libmodel.so")) == {expected}
        for use in (lambda: answer(model), model.reset):
            try:
                use()
                sys.exit("it used weights that were written over")
            except aitbuild.Error as error:
                assert "has been written over" in str(error)""")


def test_renaming_touching_and_deleting_leave_a_model_working(run):
    run("""
        for name in os.listdir():
            os.utime(name)
            os.rename(shutil.copy(f"{second}/{name}", "new"), name)
        new = aitbuild.load("libmodel.so")
        for name in os.listdir():
            os.remove(name)
        assert (answer(model), answer(new)) == (819, 4 * 819)""")


def test_a_library_still_finds_others_in_its_own_folder(tmp_path):
    subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / "libneighbour.so"], check=True)
    flags = [f"-L{tmp_path}", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lneighbour"]
    built = build_lookup(tmp_path, "cpu", options={"link_flags": flags}, as_one_file=True)
    shutil.copy(tmp_path / "libneighbour.so", built.library.parent)
    assert built.load().metadata["name"] == "model"
