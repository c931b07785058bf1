"""Which rows are marked as undertrained."""

import csv
from dataclasses import replace

import pytest
import torch
from torch import nn

import lidargaitbench as gait
from lidargaitbench import margins


@pytest.fixture(scope="module")
def people():
    """Twelve of the default test subjects, with one view in the gallery."""
    data = gait.simulated()
    kept = sorted({walk.subject for walk in data.test})[:12]
    normal = [walk for walk in data.test if walk.subject in kept and walk.condition == "00-nm"]
    test = [replace(walk, gallery=walk.view == "090") for walk in normal if walk.view in ("045", "090", "270", "315")]
    return replace(data, train=data.train[:32], test=test, protocols=("gallery-probe",))


def row_of(data, out, table="controls", **options):
    return gait.reproduce(table, data, out=out, **options)["rows"][0]


def test_the_margins_are_the_differences_from_the_controls_own_rows(people, tmp_path):
    result = gait.reproduce("controls", people, out=tmp_path)
    rank1 = {row["name"]: row["cells"]["Rank-1"]["measured"] for row in result["rows"]}
    row, *controls = result["rows"]
    (margin,) = row["margins"]
    assert row["undertrained"] is False and not any("undertrained" in control for control in controls)
    for rival, name in (("untrained", "Untrained GaitCloud"), ("height", "Height alone")):
        assert margin["over"][rival]["measured"] == pytest.approx(rank1["GaitCloud"] - rank1[name], abs=1e-3)
    assert "No trained row is undertrained" in (tmp_path / "controls.md").read_text()


def test_a_checkpoint_that_learnt_nothing_is_marked_in_every_format(people, tmp_path):
    gait.train("gaitcloud", people, tmp_path / "run", steps=0)
    row = row_of(people, tmp_path, rows=["GaitCloud"], checkpoints={"GaitCloud": tmp_path / "run"})
    assert row["undertrained"] and row["margins"][0]["over"]["untrained"] == {"measured": 0, "interval": [0, 0]}
    for name in ("controls.md", "controls.tex", "report.md"):
        assert "GaitCloud (undertrained)" in (tmp_path / name).read_text()
    with (tmp_path / "controls.csv").open() as file:
        assert {line["row"] for line in csv.DictReader(file) if line["undertrained"] == "True"} == {"GaitCloud"}


def test_beating_only_its_untrained_self_is_not_enough(people, tmp_path, monkeypatch):
    model = gait.load("gaitcloud-sim")
    monkeypatch.setattr(margins.controls, "height", lambda frames: gait.embed(model, [frames])[0])
    row = row_of(people, tmp_path, rows=["GaitCloud"])
    assert row["undertrained"] and row["margins"][0]["over"]["untrained"]["interval"][0] > 0


@pytest.mark.parametrize(("clear", "subjects"), [(0, 6), (100, 12)])
def test_only_a_clear_lead_is_settled_on_the_sample(people, tmp_path, monkeypatch, clear, subjects):
    for name, value in (("SAMPLE_WALKS", 24), ("SAMPLE_SUBJECTS", 6), ("CLEAR", clear)):
        monkeypatch.setattr(margins, name, value)
    row = row_of(people, tmp_path, rows=["GaitCloud"])
    assert row["margins"][0]["subjects"] == subjects and not row["undertrained"]


def test_spoilt_test_walks_do_not_make_a_network_undertrained(people, tmp_path):
    row = row_of(people, tmp_path, "beams", rows=["GaitCloud"])
    assert row["margins"] == row_of(people, tmp_path, rows=["GaitCloud"])["margins"]


def test_a_sweep_that_trains_judges_each_step(tiny, tmp_path):
    row = row_of(tiny, tmp_path, "gaitcloud-blocks", rows=["Baseline"])
    assert [margin["step"] for margin in row["margins"]] == ["4", "3", "2", "1"]
    failed = ", ".join(margin["step"] for margin in row["margins"] if not margin["passed"])
    assert f"Baseline (undertrained at {failed})" in (tmp_path / "gaitcloud-blocks.md").read_text()


def test_a_users_trained_module_is_not_taken_for_its_own_untrained_self(tiny, tmp_path):
    class Mine(nn.Module):
        inputs = ("volume",)

        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(16))

        def forward(self, volume):
            return volume.mean((2, 3)) * self.gain

    row = row_of(tiny, tmp_path, rows=["Mine"], extra={"Mine": gait.train(Mine(), tiny)})
    assert set(row["margins"][0]["over"]) == {"height"}
    assert "Could not be compared with its untrained self: Mine." in (tmp_path / "controls.md").read_text()
