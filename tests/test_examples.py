"""The examples in the docs run as written."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path

import pytest

import lidargaitbench as gait

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "docs" / "examples" / name))
        return capsys.readouterr().out

    return run


def test_own_scans(example, own):
    assert re.search(r"'rank1'.*\n.*/walk1 is nearest to person \d", example("own_scans.py", own, "tiny"))


def test_own_network(example):
    assert len(re.findall(r"\nSlices( \(undertrained\))? +\d", example("own_network.py", "tiny"))) == 2


def test_verify_paper(example, on_disk):
    assert "against 89.82 (not comparable)" in example("verify_paper.py", on_disk["sustech1k"])


def test_the_readmes_python(monkeypatch, capsys):
    monkeypatch.setattr(gait, "simulated", partial(gait.simulated, scale="tiny", seed=1))
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1], {})
    assert re.fullmatch(r"\(1, 64, 8\)\n\{'rank1': .*\}\n", capsys.readouterr().out)
