"""Every table, end to end, and what a table may claim."""

import hashlib
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import lidargaitbench as gait
from lidargaitbench import cells, devices, models, recipes, runs, scanner, simulator, splits, weights
from lidargaitbench.tables import TABLES
from lidargaitbench.training import Trainer


@pytest.fixture
def trained(monkeypatch):
    """The recipes of the runs that really train."""
    seen, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, *rest: (seen.append(self.recipe), run(self, *rest)))
    return seen


@pytest.mark.parametrize("name", TABLES)
def test_a_table_fills_every_row(name, tmp_path):
    result = gait.reproduce(name, scale="tiny", out=tmp_path)
    assert result == json.loads((tmp_path / f"{name}.json").read_text())
    assert result["simulated"] and "simulated" in result["title"]
    assert {row["name"] for row in result["rows"]} == {row.name for row in TABLES[name].rows if not row.only}
    for row in result["rows"]:
        assert len(row["cells"]) >= len(TABLES[name].columns) * len(TABLES[name].steps)
        for column, cell in row["cells"].items():
            assert cell["measured"] is not None and "difference" not in cell, column
    kinds = {".json", ".md", ".csv", ".tex"} | ({".png"} if TABLES[name].axis or TABLES[name].matrices else set())
    assert {path.suffix for path in tmp_path.glob(f"{name}.*")} == kinds


def test_both_layouts_on_disk_give_the_figures_from_memory(on_disk, tmp_path):
    memory = gait.reproduce("hmrnet-2", scale="tiny", out=tmp_path)
    disk = gait.reproduce("hmrnet-2", list(on_disk.values()), out=tmp_path)
    assert disk["rows"] == memory["rows"]


def test_a_shared_run_is_trained_once_and_the_report_has_both_tables(tmp_path, trained):
    for name in ("1", "2", "gaitcloud-fig7"):
        gait.reproduce(name, scale="tiny", rows=["gaitcloud", "lidargait"], out=tmp_path, cache=tmp_path / "cache")
    assert len(trained) == 3  # LidarGait, GaitCloud, and GaitCloud on volumes that are not rotated
    assert (tmp_path / "report.md").read_text().count("\n## ") == 3


def test_another_run_of_a_table_keeps_the_earlier_one(tmp_path):
    first, _, _ = (
        gait.reproduce("1", scale="tiny", rows=[row], out=tmp_path) for row in ["gaitcloud", *["gaitbase"] * 2]
    )
    (earlier,) = (tmp_path / "earlier").iterdir()
    assert json.loads((earlier / "gaitcloud-1.json").read_text()) == first and len(list(earlier.iterdir())) == 4


def test_seeds_give_a_mean_and_a_spread(tmp_path):
    cell = gait.reproduce("1", scale="tiny", rows=["GAITCLOUD"], seeds=2, out=tmp_path)["rows"][0]["cells"]["Overall"]
    assert cell["measured"] == pytest.approx(np.mean(cell["seeds"]), abs=1e-3) and cell["std"] > 0


def test_a_published_figure_stands_only_under_its_own_protocol(tmp_path):
    result = gait.reproduce("1", scale="tiny", rows=["gaitcloud", "lidargait"], out=tmp_path)
    rows, gap = result["rows"], result["notes"][0]
    official, pooled = (row["cells"]["Overall"]["measured"] for row in rows[2:])
    assert f"GaitCloud's Overall is {pooled - official:+.1f} points" in gap and "; LidarGait " in gap
    assert {(row["name"], row["protocol"]): row["cells"]["Overall"]["published"] for row in rows} == {
        ("LidarGait", "official"): 86.77,
        ("LidarGait", "pooled"): None,
        ("GaitCloud", "official"): None,
        ("GaitCloud", "pooled"): 89.20,
    }


def test_a_paper_run_on_the_official_split_shows_differences_and_the_best_checkpoint(tiny, tmp_path, monkeypatch):
    """The tiny network and data play the parts of the real ones."""
    monkeypatch.setitem(models.MODELS["gaitcloud"].scales, "paper", models.sizes("gaitcloud", "tiny"))
    monkeypatch.setitem(gait.inputs.SCALES, "paper", gait.inputs.SCALES["tiny"])
    monkeypatch.setitem(recipes.PUBLISHED, "gaitcloud", replace(recipes.PUBLISHED["gaitcloud"], steps=10))
    counts = {"test_walks": len(tiny.test), "all_walks": len(tiny.train + tiny.test)}
    monkeypatch.setitem(splits.OFFICIAL, "sustech1k", splits.OFFICIAL["sustech1k"]._replace(**counts))
    real = replace(tiny, simulation=None, official_split=True)
    official, last, _, best = gait.reproduce("1", real, scale="paper", rows=["gaitcloud"], out=tmp_path)["rows"]
    assert last["cells"]["Bag"]["difference"] == pytest.approx(last["cells"]["Bag"]["measured"] - 90.30)
    assert "difference" not in last["cells"]["Overall"] and "difference" not in official["cells"]["Bag"]
    assert best["name"] == "GaitCloud (best of 10, chosen on the test set)"
    assert best["cells"]["Overall"]["measured"] >= last["cells"]["Overall"]["measured"]
    assert not cells.is_complete(real, len(real.train), len(real.test) - 2)
    assert not cells.is_complete(replace(real, official_split=False), len(real.train), len(real.test))


def test_paper_scale_starts_each_rows_published_recipe(tiny, tmp_path, monkeypatch):
    started = {}
    monkeypatch.setattr(gait.experiments.Experiment, "announce", lambda _, entries, dry_run: started.update(
        {entry.row.name: entry.jobs[0][0].run.recipe for entry in entries}
    ))  # fmt: skip
    gait.reproduce("1", tiny, scale="paper", dry_run=True, out=tmp_path)
    assert {name: (r.steps, r.batch, r.optimiser, r.lr, r.milestones) for name, r in started.items()} == {
        "GaitBase": (40_000, (8, 8), "sgd", 0.1, (0.5, 0.75)),
        "LidarGait (Reprod.)": (75_000, (4, 2), "sgd", 0.1, (0.27, 0.5)),
        "LidarGait": (40_000, (8, 8), "sgd", 0.1, (0.5, 0.75)),
        "GaitCloud": (75_000, (4, 2), "sgd", 0.1, (0.4, 0.7)),
    }


def test_a_dry_run_says_the_cost_and_writes_nothing(command, tmp_path):
    status, _, plan = command("reproduce", "--scale", "tiny", "--rows", "gaitcloud", "--dry-run", "--cache", "cache")
    assert status == 0 and not list(tmp_path.iterdir())
    assert all(words in plan for words in ("prepare volume", "train gaitcloud", "of memory", "In all: about"))


def test_a_dry_run_never_emulates_bfloat16(command, monkeypatch):
    asked, autocast = [], torch.autocast
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    monkeypatch.setattr(torch, "autocast", lambda *a, enabled: asked.append(enabled) or autocast(*a, enabled=enabled))
    _, _, plan = command("reproduce", "--scale", "tiny", "--rows", "gaitcloud", "--dry-run", "--cache", "cache")
    assert "of memory in float32" in plan and set(asked) == {False}


def test_a_table_for_the_other_dataset_says_so(tiny, tmp_path):
    with pytest.raises(gait.GaitError, match="needs FreeGait"):
        gait.reproduce("4", tiny, out=tmp_path)


def test_a_checkpoint_fills_a_row_with_no_training(tiny, tmp_path, trained):
    model = gait.train("lidargait", tiny, tmp_path / "run", steps=2)
    given = {"LidarGait": tmp_path / "run"}
    result = gait.reproduce("1", tiny, scale="paper", rows=["lidargait"], checkpoints=given, out=tmp_path)
    row = result["rows"][0]
    assert result["scale"] == "tiny" and "tiny scale" in result["title"]
    assert row["checkpoint"]["sha256"] == hashlib.sha256((tmp_path / "run" / "weights.pt").read_bytes()).hexdigest()
    with pytest.raises(gait.GaitError, match="leaves that row out"):
        gait.reproduce("1", tiny, rows=["gaitcloud"], checkpoints=given, out=tmp_path)
    assert len(trained) == 1 and row["weights"] == "given"
    assert row["cells"]["Overall"]["measured"] == pytest.approx(gait.evaluate(model, tiny)["Overall"]["rank1"], 1e-4)
    with pytest.raises(gait.GaitError, match="holds lidargait, but the row GaitCloud"):
        gait.reproduce("1", tiny, checkpoints={"gaitcloud": tmp_path / "run"}, out=tmp_path)


def test_a_checkpoint_of_rotated_volumes_cannot_fill_a_non_rotated_row(tiny, tmp_path):
    gait.train("gaitcloud", tiny, tmp_path / "run", steps=0)
    with pytest.raises(gait.GaitError, match=r"rotated volumes, so it cannot fill the row .*non-rotated"):
        gait.reproduce("2", tiny, checkpoints={"gaitcloud": tmp_path / "run"}, out=tmp_path)


def test_a_list_of_walks_fills_table_5s_column(on_disk, tmp_path):
    probes = [walk for walk in gait.dataset(on_disk["freegait"]).test if not walk.gallery]
    (night := tmp_path / "night.txt").write_text("\r\n".join(walk.name.replace("/", "-").upper() for walk in probes))
    five = gait.reproduce("5", on_disk["freegait"], rows=["lidargait"], subsets={"Night": night}, out=tmp_path)
    two = gait.reproduce("hmrnet-2", on_disk["freegait"], rows=["lidargait"], out=tmp_path)
    assert five["rows"][0]["cells"]["Night"]["measured"] == two["rows"][0]["cells"]["Rank-1"]["measured"]


def test_centred_frames_run_only_the_networks_that_can_use_them(own, tmp_path):
    centred = shutil.copytree(own, tmp_path / "centred")
    for path in list(centred.rglob("*.pkl")):
        np.savez(path.with_suffix(".npz"), *[frame - frame.mean(axis=0) for frame in gait.read_walk(path)])
        path.unlink()
    rows = {row["name"]: row for row in gait.reproduce("head-to-head", centred, scale="tiny", out=tmp_path)["rows"]}
    assert "centred" in rows["GaitCloud"]["skipped"] and "skipped" not in rows["LidarGait++"]


def test_one_command_compares_the_baselines_on_20_subjects_from_a_32_beam_sensor(command, tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "VLS_128", scanner.Sensor(np.linspace(-15, 15, 32), 0.2, 0.02))
    for subject in range(20):
        (folder := tmp_path / "scans" / f"person_{subject}").mkdir(parents=True)
        for view in ("045", "090", "270"):
            walk = simulator.SimulatedWalk("sustech1k", 0, str(subject), "00-nm", view, (8, 12))
            (folder / f"{view}.pkl").write_bytes(pickle.dumps(walk.read("points")))
    assert command("reproduce", "--table", "head-to-head", "--data", "scans", "--scale", "tiny")[0] == 0
    latex = (tmp_path / "results" / "head-to-head.tex").read_text().replace(" (undertrained)", "")
    for name in ("GaitCloud", "HMRNet", "LidarGait", "LidarGait++"):
        assert latex.partition(f"\n{name} & ")[2][:1].isdigit(), name


@pytest.mark.parametrize("name", ["gaitcloud", "lidargait", "lidargait-reprod", "gaitbase", "hmrnet", "lidargait++"])
def test_shipped_weights_are_the_default_run_and_recognise_unseen_people(name, tmp_path):
    data = gait.simulated()
    assert runs.Run.of(name, data, "small", tmp_path).shipped() == weights.locate(f"{name}-sim")
    # Ten test subjects, each with one walk in the gallery and one probe from the same view.
    normal = {(walk.subject, walk.view): walk for walk in data.test if walk.condition == "00-nm"}
    probes = [walk for walk in data.test if walk.condition == "01-nm"][:10]
    gallery = [replace(normal[walk.subject, walk.view], gallery=True) for walk in probes]
    few = replace(data, test=probes + gallery, protocols=("gallery-probe",))
    assert gait.evaluate(gait.load(f"{name}-sim"), few)["Overall"]["rank1"] >= 50
