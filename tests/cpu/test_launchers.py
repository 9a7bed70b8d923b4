"""AITBUILD_LAUNCHER with real compiler caches and workers, all on loopback."""

import contextlib
import socket
import subprocess
import time

import pytest

from tests.support.machine import in_thorough_runs, needs, needs_nvcc
from tests.support.projects import UserProject, compiled

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def server(command, log):
    """Runs `command(port)` until the block ends, and gives the port once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    with log.open("w") as output, subprocess.Popen(command(str(port)), stdout=output, stderr=output) as process:
        try:
            for _ in range(100):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                    break
                time.sleep(0.1)
            else:
                pytest.fail(f"the server did not start:\n{log.read_text()}")
            yield port
        finally:
            process.terminate()


@needs("ccache", "redis-server")
@pytest.mark.parametrize("target", [pytest.param("cuda:sm_90", marks=needs_nvcc), *in_thorough_runs("cpu")])
def test_a_second_checkout_gets_every_object_from_redis(target, tmp_path):
    def redis(port):
        return ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tmp_path]

    libraries, hits = [], []
    with server(redis, tmp_path / "redis.log") as port:
        for name in ("first", "second/checkout"):
            project = UserProject(tmp_path / name)
            project.environment = {
                "AITBUILD_LAUNCHER": "ccache",
                "AITBUILD_CACHE_DIR": str(project.folder / "own-cache"),
                "CCACHE_DIR": str(project.folder / "ccache"),
                "CCACHE_REMOTE_STORAGE": f"redis://127.0.0.1:{port}",
                "CCACHE_STATSLOG": str(project.folder / "ccache.log"),
            }
            objects = compiled(project.build("-t", target, "--set", "options.precision=float16"), cached=False)
            log = (project.folder / "ccache.log").read_text().split()
            hits.append((len(objects), log.count("cache_miss"), sum(word.endswith("_cache_hit") for word in log)))
            libraries.append(project.files("build/net"))
    count = hits[0][0]
    assert count >= 6 and hits == [(count, count, 0), (count, 0, count)]
    assert libraries[0] == libraries[1]


@needs("distcc", "distccd")
def test_distcc_workers_compile_every_object(tmp_path):
    def distccd(port):
        serving = ["--daemon", "--no-detach", "--listen", "127.0.0.1", "--allow", "127.0.0.1", "--port", port]
        return ["distccd", *serving, "--jobs", "2", "--log-stderr", "--log-level", "info"]

    project, logs = UserProject(tmp_path / "project"), [tmp_path / "first.log", tmp_path / "second.log"]
    with server(distccd, logs[0]) as first, server(distccd, logs[1]) as second:
        project.environment = {
            "AITBUILD_LAUNCHER": "distcc",
            "CXX": "g++",
            "DISTCC_HOSTS": f"127.0.0.1:{first}/1 127.0.0.1:{second}/1",
            "DISTCC_DIR": str(tmp_path),
            "DISTCC_FALLBACK": "0",
        }
        objects = compiled(project.build("--no-cache", "-j", "4"))
    counts = [log.read_text().count("COMPILE_OK") for log in logs]
    assert sum(counts) == len(objects) == 11 and min(counts) > 0
    project.check()
