import subprocess

from tests.support.building import ROOT
from tests.support.lookup import run_silently


def test_blocks_cover_a_result_once_on_any_threads(tmp_path):
    source = ROOT / "tests/programs/blocks.cpp"
    subprocess.run(["c++", "-std=c++17", "-O2", f"-I{ROOT}/static", source, "-o", tmp_path / "blocks"], check=True)
    run_silently(tmp_path / "blocks")
