"""The README's examples, run as they stand, and the manual's links."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.building import ROOT
from tests.support.commands import run

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", README, re.M | re.S)


@pytest.mark.slow
def test_the_examples_give_what_pytorch_does(tmp_path):
    for _, text in BLOCKS:
        if name := re.match(r"(?:#|/\*) (\w+\.\w+)", text):
            (tmp_path / name[1]).write_text(text)
    setup, script = (text for language, text in BLOCKS if language == "sh")
    assert re.findall(r"^make(?: test)?", setup, re.M) == re.findall(
        r"^make(?: test)?$", (ROOT / ".ci/run").read_text(), re.M
    )
    init = re.search(r"`aitbuild (init \S+)`", README)[1]
    script += f"python call.py\naitbuild {init} -o drafted.yaml\n"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment, text=True)

    torch.manual_seed(0)
    expected = runpy.run_path(str(tmp_path / "model.py"))["make_model"]()(torch.tensor([1.0, 2, 3, 4])).tolist()
    numbers = list(map(float, re.findall(r"\b0\.\d{5,}", output)))
    assert numbers == pytest.approx(expected * 2, abs=1e-5) and "shape: [batch, 4]" in output


@pytest.mark.pretrained
def test_the_hugging_face_model_builds_from_its_name_alone(tmp_path):
    run(tmp_path, "init", re.search(r"name such as `(.*?)`", README)[1])
    assert "built: " in run(tmp_path, "-t", "cpu")


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())  # `table[key](argument)` in code is no link
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose):
            file, _, anchor = link.partition("#")
            path = page.parent / file if file else page
            assert path.exists(), f"{page.name}: {link}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {link}"
