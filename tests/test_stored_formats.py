"""Files as release 0.1.0 wrote them. They are never made again: a new format gets a folder of its own."""

import json
import shutil
from pathlib import Path

import numpy as np

import lidargaitbench as gait

STORED = Path(__file__).parent / "format-1"


def test_a_checkpoint_gives_the_embedding_that_it_gave():
    model = gait.load(STORED / "last.pt")
    assert (model.card["model"], model.card["step"]) == ("gaitcloud", 6)
    with np.load(STORED / "walk.npz") as file:
        np.testing.assert_allclose(gait.embed(model, [file["walk"]]), file["embedding"], atol=1e-4)


def test_a_result_joins_a_new_report(tmp_path):
    rows = json.loads(Path(shutil.copy(STORED / "hmrnet-4.json", tmp_path)).read_bytes())["rows"]
    gait.reproduce("1", scale="tiny", rows=["gaitcloud"], out=tmp_path)
    report = (tmp_path / "report.md").read_text("utf-8")
    assert report.count("\n## ") == 2
    assert all(f"{row['cells']['Rank-1']['measured']:.1f}" in report for row in rows)
