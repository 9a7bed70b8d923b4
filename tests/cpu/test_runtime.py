"""The C API and the Python loader."""

import collections
import ctypes
import dataclasses
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import aitbuild
from aitbuild.formats import dtypes
from aitbuild.support.files import data_folder
from tests.support.building import Function, build, spec
from tests.support.running import Session, describe
from tests.support.tools import global_symbols

STATUS = dict(
    line.strip(" ,").split(" = ")
    for line in (data_folder("static") / "runtime/abi.h").read_text().splitlines()
    if " = " in line
)
TABLE = torch.arange(640.0).view(10, 64) % 7


def lookup(ids, shift):
    return (TABLE[ids] + shift[:, None]) @ TABLE.T


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    module = Function(lambda w, ids, shift: (w.table[ids] + shift[:, None]) @ w.table.T, table=TABLE)
    inputs = {"ids": spec("int64", "n", values=(0, 9)), "shift": spec("float32", "n")}
    return build(tmp_path_factory.mktemp("runtime"), module, inputs, {"n": 5000}, link=("shared", "static"))


def some_inputs(count):
    return torch.arange(count) % 10, torch.arange(count) % 3 * 1.0


def _set(tensor, **fields):
    for name, value in fields.items():
        setattr(tensor, name, value)


@pytest.mark.parametrize(
    ("spoil", "status", "message"),
    [
        (lambda i, o: _set(i[0], data=None), "AIT_NULL_POINTER", "input 'ids' has a null data pointer"),
        (
            lambda i, o: _set(i[1], dtype=dtypes.INT32.code),
            "AIT_WRONG_DTYPE",
            "input 'shift' must be float32, not int32",
        ),
        (lambda i, o: _set(o[0], dtype=99), "AIT_WRONG_DTYPE", "output 'output' must be float32"),
        (lambda i, o: _set(i[0], rank=200), "AIT_WRONG_RANK", "input 'ids' must have rank 1, not 200"),
        (lambda i, o: _set(o[0], shape=(4, 9)), "AIT_WRONG_SIZE", "output 'output' must have size 10 on axis 1, not 9"),
        (lambda i, o: _set(i[0], shape=(5001,)), "AIT_DIM_OUT_OF_RANGE", "(dim 'n'), which was built for 1 to 5000"),
        (lambda i, o: _set(i[0], shape=(-1,)), "AIT_DIM_OUT_OF_RANGE", "input 'ids' has size -1"),
        (lambda i, o: _set(i[1], shape=(3,)), "AIT_DIMS_DISAGREE", "input 'shift' makes dim 'n' 3"),
        (lambda i, o: _set(o[0], data=i[1].data), "AIT_OVERLAP", "output 'output' overlaps input"),
        (lambda i, o: _set(i[1], data=i[1].data + 1), "AIT_MISALIGNED", "input 'shift' is not aligned"),
        (
            lambda i, o: ctypes.memset(i[0].data, 1, 8),
            "AIT_INDEX_OUT_OF_RANGE",
            "input 'ids' is out of range for size 10",
        ),
    ],
)
def test_a_bad_call_has_its_own_status_and_the_next_one_works(built, spoil, status, message):
    values, result = some_inputs(4), torch.empty(4, 10)
    inputs, outputs = describe(values), describe([result])
    spoil(inputs, outputs)
    with Session(built.library) as session:
        assert session.library.functions["run"](session.session, inputs, 2, outputs, 1, None) == int(STATUS[status])
        assert message in session.library.functions["last_error"]().decode()
        assert torch.equal(session.run(some_inputs(4))[0], lookup(*some_inputs(4)))


def test_the_header_and_python_number_the_types_alike():
    in_header = {name: int(STATUS[f"AIT_{name.upper()}"].split(",")[0]) for name in dtypes.BY_NAME}
    assert in_header == {name: dtype.code for name, dtype in dtypes.BY_NAME.items()}


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_the_pool_has_the_size_asked_for_and_the_same_results(built, threads):
    before = len(os.listdir("/proc/self/task"))
    with Session(built.library, threads) as session:
        assert len(os.listdir("/proc/self/task")) == before + threads - 1
        assert torch.equal(session.run(some_inputs(5000))[0], lookup(*some_inputs(5000)))


def test_threads_may_share_a_loaded_model(built):
    model = built.load()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: model(*some_inputs(count)), range(1, 2000, 13)))
    assert all(torch.equal(result, lookup(*some_inputs(len(result)))) for result in results)


def test_inputs_go_by_name_or_position_with_any_strides(built):
    model, (ids, shift) = built.load(), some_inputs(12)
    assert torch.equal(model(shift=shift[::3], ids=ids[:1].expand(4)), lookup(ids[:1].expand(4), shift[::3]))
    result = model(ids.numpy()[::-1], shift=shift.numpy().astype(">f4"))
    assert isinstance(result, np.ndarray) and (result == lookup(ids.flip(0), shift).numpy()).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, ids, shift: model(ids), "takes ids, shift; it was given 1 by position"),
        (lambda model, ids, shift: model(ids, shfit=shift), "it was given 1 by position, shfit"),
        (lambda model, ids, shift: model(ids.int(), shift), "input 'ids' must be int64, not int32"),
        (lambda model, ids, shift: model([1], [2.0]), "input 'ids' is a list"),
        (lambda model, ids, shift: model(ids, shift.numpy()), "input 'shift' is a ndarray"),
        (lambda model, ids, shift: model(ids.view([1] * 9 + [-1]), shift), "must have rank 1, not 10"),
    ],
)
def test_a_bad_python_call_is_an_aitbuild_error(built, call, message):
    with pytest.raises(aitbuild.Error, match=message):
        call(built.load(), *some_inputs(3))


def test_loading_needs_only_the_file_and_no_torch(built, tmp_path):
    shutil.copy(built.library, tmp_path / "renamed.bin")
    code = (
        "import sys, numpy, aitbuild; model = aitbuild.load(sys.argv[1]);"
        "print(model(numpy.array([3]), numpy.ones(1, 'float32'))[0, 2]);"
        "print({'torch', 'pydantic', 'SCons'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, "renamed.bin"], cwd=tmp_path, text=True)
    assert printed.split() == [str(lookup(torch.tensor([3]), torch.ones(1))[0, 2].item()), "set()"]


def test_what_is_not_a_library_is_refused(built, tmp_path):
    for name, content in {"empty": b"", "text": b"hello", "cut": built.library.read_bytes()[:5000]}.items():
        (tmp_path / name).write_bytes(content)
    for name in ("empty", "text", "cut", "absent"):
        with pytest.raises(aitbuild.Error, match=name):
            aitbuild.load(tmp_path / name)


def test_only_the_c_api_is_global(built):
    shared, static = global_symbols(built.library), global_symbols(built.library.with_suffix(".a"))
    assert shared == static and "model_run" in shared and all(name.startswith("model_") for name in shared)


def test_two_models_link_into_one_c_program(tmp_path):
    libraries = []
    for name, factor in (("first", 2.0), ("second", 3.0)):
        module = Function(lambda w, x: x @ w.weight, weight=torch.eye(2) * factor)
        built = build(tmp_path / name, module, [spec("float32", 1, 2)], link=("shared", "static"), name=name)
        libraries.append(built.library)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        #define OPEN(name) name##_model* name##_m; name##_session* name##_s; \\
          if (name##_model_create(0, &name##_m) || name##_session_create(name##_m, 0, &name##_s)) return 1;
        int main(void) {
          float x[2] = {1, 5}, y[2];
          ait_tensor a = {x, AIT_FLOAT32, 2, {1, 2}}, b = {y, AIT_FLOAT32, 2, {1, 2}};
          OPEN(first) OPEN(second)
          for (int i = 0; i < 3; ++i)
            if (first_run(first_s, &a, 1, &b, 1, 0) || second_run(second_s, &b, 1, &a, 1, 0)) return 1;
          printf("%g %g", x[0], x[1]);
          return 0;
        }
    """)
    flags = [flag for path in libraries for flag in (f"-I{path.parents[1]}/include", f"-Wl,-rpath,{path.parent}")]
    for language, suffixes in (("c99", (".a", ".a")), ("c99", (".so", ".so")), ("c++17", (".a", ".so"))):
        source = [f"-std={language}", "-x", language[:-2], "main.c", "-x", "none"]
        linked = [*map(Path.with_suffix, libraries, suffixes), "-lstdc++", "-lm", "-pthread"]
        subprocess.run(["cc", "-pedantic", "-Werror", *flags, *source, *linked], cwd=tmp_path, check=True)
        assert subprocess.check_output(tmp_path / "a.out", text=True) == "216 1080"


def test_results_nest_as_eagers_do(tmp_path):
    pair = collections.namedtuple("pair", "low high")
    record = dataclasses.make_dataclass("record", ["total", "absent"])
    module = Function(
        lambda w, x: (x + 1, [None, {"a": x * 2, 7: (x,)}], pair(x.min(), x.max()), record(x.sum(), None))
    )
    result = build(tmp_path, module, [spec("float32", 1)]).load()(torch.tensor([3.0]))
    assert result == (4, [None, {"a": 6, 7: (3,)}], {"low": 3, "high": 3}, {"total": 3, "absent": None})


def test_names_are_only_text_in_generated_code(tmp_path):
    name = 'a "b" */ ??/ \\ é\n%s'
    model = build(tmp_path, Function(lambda w, x: {name: -x}), {name: spec("float32", 1)}).load()
    assert model(**{name: torch.ones(1)}) == {name: -1}
    with pytest.raises(aitbuild.Error) as error:
        model(torch.ones(2))
    assert f"input '{name}' must have size 1" in str(error.value)
