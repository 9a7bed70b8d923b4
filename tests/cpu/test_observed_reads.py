"""A build follows whatever its model and its tools read, and nothing else."""

import contextlib
import http.server
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support.machine import needs, needs_nvcc
from tests.support.projects import UserProject, compiled, kinds, reasons
from tests.support.reads import READS, reading

pytestmark = pytest.mark.slow


def project_reading(folder, *expressions, extra=0, **options):
    project = UserProject(folder, **options)
    project.edit(adapt=reading(expressions), extra=extra)
    return project


def pending(project):
    return reasons(project.build("--dry-run"), "export")


def test_each_kind_of_read(tmp_path):
    project = project_reading(tmp_path / "a b:c$d", *(read.code for read in READS.values()), extra=len(READS))
    for name, read in READS.items():
        if name != "a file made on first use":
            read.set(project.folder, 1)
    project.build()
    project.check()
    assert project.build() == []

    for name, read in READS.items():
        assert read.reason not in pending(project), name
        read.set(project.folder, 2)
        assert read.reason in pending(project), name
    project.extra *= 2
    project.build()
    project.check()
    assert project.build() == []


def test_a_project_in_shared_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        project = UserProject(folder)
        options = ("--no-verify",) if os.statvfs(folder).f_flag & os.ST_NOEXEC else ()
        project.build(*options)
        for change, kind, file in (({"seed": 1}, "load", "net.safetensors"), ({"outer": "sign"}, "export", "model.py")):
            project.edit(**change)
            assert reasons(project.build(*options), kind) == [f"{file} changed"]
            project.check()


@pytest.mark.parametrize(
    "code",
    [
        "sum(int(x) for name, x in os.environ.items() if name.startswith('NET_'))",
        "int(multiprocessing.get_context('spawn').Pool(1).apply(os.getenv, ('NET_GAIN', 0)))",
    ],
    ids=["going through the environment", "a worker"],
)
def test_a_variable_that_the_model_does_not_name(code, tmp_path):
    project = project_reading(tmp_path, code)
    project.build()
    project.environment |= {"OLDPWD": "/elsewhere", "MAKEFLAGS": "-k", "SHLVL": "9"}
    assert project.build() == []
    project.environment["NET_GAIN"] = "3"
    assert "export" in kinds(project.build())
    project.extra = 3
    project.check()


def test_variables_that_an_installed_model_and_native_code_read(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\n{Path(__file__).parents[2]}")
    (packages / "installed.py").write_text(
        "import os\nGAIN = int(os.environ.get('GAIN', 0)) + int(os.environ.get('PAD_TOKEN', 0))\n"
    )
    reads = ("__import__('installed').GAIN", "bool(ctypes.CDLL(None).getenv(b'NATIVE'))")
    project = project_reading(tmp_path / "project", *reads, python=tmp_path / "venv/bin/python")
    project.build()
    project.environment |= {"UNREAD": "1", "TERM": "other", "OMP_NUM_THREADS": "2", "HF_TOKEN": "secret"}
    assert project.build() == []
    project.environment |= {"GAIN": "1", "NATIVE": "1", "PAD_TOKEN": "1"}
    assert reasons(project.build(), "export") == [
        f"the environment variable {x} changed" for x in ("GAIN", "NATIVE", "PAD_TOKEN")
    ]
    project.extra = 3
    project.check()


@needs("git")
def test_programs_and_temporary_files_leave_nothing_to_do(tmp_path):
    project = project_reading(tmp_path, "0")
    setting_up = "git init -q repository && echo 'int main() {}' | cc -fsanitize=address -x c - -o sanitized"
    subprocess.run(setting_up, shell=True, cwd=tmp_path, check=True)
    project.edit(
        comment="import ctypes, ctypes.util, logging, os, shutil, subprocess, tempfile, time\n"
        "subprocess.run('git --version; git -C repository status; ./sanitized', shell=True, check=True)\n"
        "ctypes.util.find_library('m')\n"
        "with tempfile.NamedTemporaryFile('w+') as file: file.write('x'); file.flush(); open(file.name).read()\n"
        "with tempfile.TemporaryDirectory() as folder: open(shutil.copy(__file__, folder)).read(); os.listdir(folder)\n"
        "name = ctypes.create_string_buffer(b'/tmp/nativeXXXXXX'); ctypes.CDLL(None).mkstemp(name)\n"
        "open(name.value).read(); os.unlink(name.value)\n"
        "open('train.log', 'a').write(str(time.time()))\n"
    )
    project.build()
    (project.folder / "train.log").write_text("")
    (project.folder / "notes.txt").touch()
    assert project.build() == []
    project.check()


def test_a_file_that_appears_while_the_model_is_exported(tmp_path):
    """The model has seen that it is absent, and then waits while something else makes it."""
    waiting = "[os.path.exists('flag'), open('ready', 'w').close(), open('go').read()][0]"
    project = project_reading(tmp_path, waiting)
    for name in ("ready", "go"):
        os.mkfifo(project.folder / name)
    process = project.start()
    (project.folder / "ready").read_text()
    (project.folder / "flag").touch()
    (project.folder / "go").write_text("")
    assert process.wait() == 0 and pending(project) == ["flag appeared or went away"]


def test_a_model_whose_reads_cannot_be_observed_is_exported_every_time(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

    (tmp_path / "show.c").write_text('#include <stdio.h>\nint main() { putchar(fgetc(fopen("../value", "r"))); }\n')
    subprocess.run(["cc", "-static", "show.c", "-o", "show"], cwd=tmp_path, check=True)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch = (
            f"(c := __import__('http.client').client.HTTPConnection(*{server.server_address})).request('GET', '/value')"
        )
        project = project_reading(
            tmp_path / "project",
            f"int(subprocess.check_output('{tmp_path}/show'))",
            f"int({fetch} or c.getresponse().read())",
        )
        (tmp_path / "value").write_text("1")
        project.build()
        (tmp_path / "value").write_text("2")
        causes = [reason.partition(";")[0] for reason in reasons(project.build(), "export")]
        assert causes == [
            "the model connects to 127.0.0.1",
            f"the model runs {tmp_path}/show, whose reads cannot be observed",
        ]
        project.extra = 4
        project.check()

        project.manifest["model"]["depends"] = ["../value"]
        project.write()
        project.build()
        assert project.build() == []
        server.shutdown()


def test_a_child_that_asks_a_local_server(tmp_path):
    asking = "import socket; socket.socket(socket.AF_UNIX).connect('service')"
    project = project_reading(tmp_path, f"subprocess.call([sys.executable, '-c', {asking!r}])")
    with socket.socket(socket.AF_UNIX) as server, contextlib.chdir(tmp_path):
        server.bind("service")
        server.listen()
        assert "weights: from net.safetensors\n" in project.run()[0]
    assert pending(project)[0].startswith("the model connects to service;")


def test_a_file_that_another_process_writes_through_a_mapping(tmp_path):
    project = project_reading(tmp_path, "Path('mapped').read_bytes()[0]")
    mapped = np.memmap(tmp_path / "mapped", np.uint8, "w+", shape=1)
    mapped[0] = 1
    project.build()
    mapped[0] = project.extra = 2
    del mapped
    project.build()
    project.check()


def test_an_export_with_no_compiler_is_not_trusted(tmp_path):
    project = UserProject(tmp_path)
    project.environment["PATH"] = "/nowhere"
    project.run("inspect")
    project.environment = {}
    assert pending(project) == ["its reads could not be observed, which needs a C compiler for this machine"]


def library_says(project, text):
    return text.encode() in project.library.read_bytes()


def test_the_headers_and_libraries_that_flags_bring_in(tmp_path):
    def write_header(path, text):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'__attribute__((used)) static const char mark[] = "{text}";\n')

    def write_archive(text):
        (tmp_path / "extra.c").write_text(f'const char extra[] = "{text}";')
        subprocess.run("cc -fPIC -c extra.c && ar rcs libextra.a extra.o", shell=True, cwd=tmp_path, check=True)

    project, system = UserProject(tmp_path / "project"), tmp_path / "system $headers"
    (tmp_path / "config.h").write_text('#include <inner.h>\n#if __has_include("local.h")\n#error\n#endif\n')
    (tmp_path / "outer.rsp").write_text(f"@{tmp_path}/inner.rsp")
    (tmp_path / "inner.rsp").write_text(f"-I{tmp_path}/early")
    write_header(system / "inner.h", "first header")
    write_archive("first archive")
    project.manifest["options"] = {
        "cxx_flags": ["-include", str(tmp_path / "config.h"), f"@{tmp_path}/outer.rsp", "-isystem", str(system)],
        "link_flags": [f"-L{tmp_path}", "-Wl,--whole-archive", "-lextra", "-Wl,--no-whole-archive"],
    }
    project.write()
    project.build()
    assert library_says(project, "first header") and project.build() == []

    write_archive("other archive")
    assert reasons(steps := project.build(), "link") >= [f"{tmp_path}/libextra.a changed"] and not compiled(steps)
    assert library_says(project, "other archive")

    write_header(tmp_path / "early/inner.h", "shadowing header")
    assert reasons(project.build("--dry-run"), "compile") == [f"{tmp_path}/early/inner.h appeared or went away"]
    shutil.rmtree(tmp_path / "early")
    (tmp_path / "local.h").touch()
    assert reasons(project.build("--dry-run"), "compile") == [f"{tmp_path}/local.h appeared or went away"]
    (tmp_path / "local.h").unlink()
    (tmp_path / "inner.rsp").write_text("-DOTHER")
    assert reasons(project.build("--dry-run"), "compile") == [f"{tmp_path}/inner.rsp changed"]
    (tmp_path / "inner.rsp").write_text(f"-I{tmp_path}/early")

    write_header(system / "inner.h", "other header")
    assert reasons(project.build("--dry-run"), "compile") == [f"{system}/inner.h changed"]
    shutil.rmtree(project.work / "targets")  # the cache must not give the old objects either
    assert not compiled(project.build(), cached=True)
    assert library_says(project, "other header") and not library_says(project, "first header")
    project.check()


def test_makes_job_slots_change_no_compiler(tmp_path):
    project = UserProject(tmp_path)
    project.build()
    project.environment["MAKEFLAGS"] = "-j2 --jobserver-auth=98,99"
    assert project.build() == []


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda:sm_80", marks=[needs_nvcc, pytest.mark.thorough])])
def test_a_compiler_cache_that_goes_by_the_sources_text(target, tmp_path):
    """As sccache does, which knows nothing of .incbin."""
    compiler = tmp_path / "caching"
    compiler.write_text(
        f"#!{sys.executable}\n"
        "import hashlib, os, shutil, subprocess, sys\n"
        "if 'sources/weights.cpp' not in sys.argv: os.execvp('c++', ['c++', *sys.argv[1:]])\n"
        f"entry = '{tmp_path}/' + hashlib.sha256(open('sources/weights.cpp', 'rb').read()).hexdigest()\n"
        "subprocess.run(['c++', *sys.argv[1:]], check=True)\n"
        "shutil.copy(*((entry, sys.argv[-1]) if os.path.exists(entry) else (sys.argv[-1], entry)))\n"
    )
    compiler.chmod(0o755)
    for seed in (0, 1):
        project = UserProject(tmp_path / str(seed))
        project.edit(seed=seed, environment={"CXX": str(compiler)})
        project.build("-t", target, "--no-verify")
        [library] = project.folder.glob("build/net/*/lib/libnet.so")
        assert project.weights()["layers.1.linear.bias"].tobytes() in library.read_bytes()
