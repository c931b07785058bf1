"""The commands and the Python calls, on good, odd and bad input."""

import csv
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lidargaitbench as gait
from lidargaitbench import controls, report, weights

ROOT = Path(__file__).parents[1]
BASELINES = ["gaitcloud", "hmrnet", "lidargait", "lidargait++"]


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture(scope="module", params=BASELINES)
def model(request):
    return gait.load(f"{request.param}-sim")


def test_every_public_name_exists():
    assert all(callable(getattr(gait, name)) for name in gait.__all__)


def test_help_imports_nothing_heavy():
    code = "import sys; from lidargaitbench import cli; cli._parser(); print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"


def test_a_networks_name_is_not_weights():
    with pytest.raises(gait.GaitError, match=r"gaitcloud-sim.*`build`.*`train`"):
        gait.load("gaitcloud")


ODD_WALKS = {
    "one frame": lambda frames: frames[:1],
    "standing still": lambda frames: [frames[0]] * 5,
    "a frame of one point": lambda frames: [*frames[:3], frames[3][:1], *frames[4:6]],
    "only frames of one point": lambda frames: [frame[:1] for frame in frames[:4]],
    "one point repeated": lambda frames: [np.repeat(frame[:1], 50, axis=0) for frame in frames[:4]],
    "repeated points": lambda frames: [np.tile(frame[::9], (3, 1)) for frame in frames[:4]],
}


@pytest.mark.parametrize("kind", ODD_WALKS)
def test_an_odd_walk_embeds_and_leaves_its_neighbour_alone(model, frames, kind):
    odd, plain = gait.embed(model, [ODD_WALKS[kind](frames), frames[:5]])
    assert odd.dtype == np.float32 and np.isfinite(odd).all()
    np.testing.assert_allclose(plain, gait.embed(model, [frames[:5]])[0], atol=1e-4)


def test_nan_rows_empty_frames_and_extra_columns_change_nothing(model, frames):
    messy = [np.pad(np.vstack([[np.nan] * 3, frame]), [(0, 0), (0, 1)]) for frame in frames[:5]]
    assert np.array_equal(gait.embed(model, [[np.empty((0, 3)), *messy]]), gait.embed(model, [frames[:5]]))


def test_a_walk_of_ten_thousand_frames_uses_its_first_720(frames):
    long, model = [frames[i % 20][::40] for i in range(10_000)], gait.build("lidargait", "tiny").eval()
    assert np.array_equal(gait.embed(model, [long]), gait.embed(model, [long[:720]]))
    assert np.array_equal(gait.voxelize(long), gait.voxelize(long[:720]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame * 1000, "--unit mm"),
        (lambda frame: frame[:, [2, 0, 1]][:, [1, 0, 2]], "--up y"),
        (lambda frame: np.random.default_rng(0).random((5000, 3)) * (60, 60, 3), "whole scene"),
        (lambda frame: frame - frame.mean(axis=0), r"centred.*lidargait\+\+"),
        (lambda frame: frame * np.nan, "no points"),
    ],
)
def test_frames_that_are_not_a_walker_name_the_cause(frames, change, message):
    with pytest.raises(gait.DataError, match=message):
        gait.embed(gait.load("gaitcloud-sim"), [list(map(change, frames))])


def test_each_format_gives_the_same_embedding(command, frames, tmp_path):
    frames = frames[:6]
    savers = {
        "npy": np.save,
        "bin": lambda path, frame: np.pad(frame, [(0, 0), (0, 1)]).tofile(path),
        "csv": lambda path, frame: np.savetxt(path, frame, "%.9g", ";", "\r\n", "X;Y;Z", comments=""),
    }
    for suffix, save in savers.items():
        (tmp_path / suffix).mkdir()
        for step, frame in enumerate(frames, start=7):
            save(tmp_path / suffix / f"{step}.{suffix}", frame)
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(frames))
    assert command("embed", "hmrnet-sim", *savers, "walk.pkl", "--out", "out.npz")[0] == 0
    expected = gait.embed(gait.load("hmrnet-sim"), [frames] * 4)
    np.testing.assert_array_equal(np.load("out.npz")["embeddings"], expected)


def test_identify_finds_a_gallery_walk_at_no_distance(command, own):
    status, text, _ = command("identify", "gaitcloud-sim", "--gallery", own, own / "person 4/walk1.pkl")
    assert status == 0 and ": person 4 (0.000), person" in text
    with pytest.raises(gait.DataError, match="gallery is empty"):
        gait.identify(gait.load("gaitcloud-sim"), [own / "person 4/walk1.pkl"], {"nobody": []})


def test_embed_then_score(command, on_disk):
    walks = sorted(on_disk["sustech1k"].glob("500[45]/*/*"))
    assert command("embed", "gaitcloud-sim", *walks, "--out", "all.npz")[0] == 0
    status, text, _ = command("score", "all.npz")
    saved = np.load("all.npz")
    overall = gait.score(saved["embeddings"], **{name: saved[name] for name in ("subject", "condition", "view")})
    assert status == 0 and "pooled protocol" in text
    assert f"Overall   {overall['Overall']['rank1']:8.2f}" in text


def test_embed_then_score_on_own_scans(command, own):
    assert command("embed", "gaitcloud-sim", *sorted(own.glob("*/*")), "--out", "all.npz")[0] == 0
    assert "gallery-probe protocol: 12 probes" in command("score", "all.npz")[1]
    saved = np.load("all.npz")
    assert "Overall" in gait.score(saved["embeddings"], subject=saved["subject"], is_gallery=saved["is_gallery"])


def test_train_then_evaluate_on_own_data(command, own):
    assert command("train", "gaitcloud", "--data", own, "--scale", "tiny")[0] == 0
    status, text, _ = command("evaluate", "runs/gaitcloud", "--data", own, "--out", "scores")
    assert status == 0 and "Height alone" in text
    cell = json.loads(Path("scores/evaluate-gaitcloud.json").read_text())["rows"][0]["cells"]["mAP"]
    assert cell["measured"] == pytest.approx(gait.evaluate(gait.load("runs/gaitcloud"), own)["Overall"]["mAP"], 1e-4)


def test_show_draws_a_picture(command, own):
    assert command("show", own / "person 0/walk0.pkl", "--out", "walk.png")[0] == 0
    assert Path("walk.png").read_bytes().startswith(b"\x89PNG")


def test_list_names_every_table(command):
    assert all(f"\n{name}" in "\n" + command("reproduce", "--list")[1] for name in gait.tables.TABLES)


def test_an_opengait_checkpoint_gives_its_authors_embedding_and_fills_a_row(tiny, tmp_path):
    with np.load(ROOT / "tests/reference/net_lidargait.npz") as file:
        state = {key[2:]: torch.from_numpy(file[key]) for key in file if key.startswith("w/")}
        views, expected = torch.from_numpy(file["input"]) / 255, file["embedding"]
    torch.save({"model": state, "iteration": 40_000}, path := tmp_path / "LidarGait-40000.pt")
    np.testing.assert_allclose(gait.load(path)(views).detach(), expected, atol=1e-4 * np.abs(expected).max())
    result = gait.reproduce("1", tiny, rows=["lidargait"], checkpoints={"lidargait": path}, out=tmp_path)
    assert result["rows"][0]["weights"] == "given" and result["rows"][0]["cells"]["Overall"]["measured"] > 0


def test_inputs_are_an_ordinary_dataset(tiny):
    walks = gait.torch_dataset(tiny, gait.build("hmrnet", "tiny"), frames=3)
    inputs, subjects = next(iter(torch.utils.data.DataLoader(pickle.loads(pickle.dumps(walks)), batch_size=5)))
    assert {name: x.shape for name, x in inputs.items()} == {"range_views": (5, 3, 3, 16, 16), "points": (5, 3, 32, 3)}
    assert subjects.tolist() == [0] * 5 and 0.2 < inputs["range_views"].max() <= 1


def test_own_networks_and_functions_are_rows(tiny, tmp_path):
    class Mine(nn.Module):
        inputs = ("points",)

        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 8)

        def forward(self, points):
            return self.layer(points).amax((1, 2))

    extra = {
        "Class": Mine,
        "Maker": lambda: Mine(),
        "Module": Mine(),
        "Function": lambda frames: controls.height(frames),
    }
    result = gait.reproduce("controls", tiny, rows=[*extra, "Height alone"], extra=extra, out=tmp_path)
    cells = {row["name"]: row["cells"] for row in result["rows"]}
    assert cells["Function"] == cells["Height alone"] and cells["Class"]["mAP"]["measured"] > 0
    trained = gait.train(extra["Module"], tiny, tmp_path / "run")
    assert trained is extra["Module"]
    assert cells["Maker"] == cells["Class"]
    scores = gait.evaluate(trained, tiny)
    assert gait.evaluate(gait.load(tmp_path / "run", into=Mine()), tiny) == scores
    row = gait.reproduce("controls", tiny, rows=["Trained"], extra={"Trained": trained}, out=tmp_path)["rows"][0]
    assert row["weights"] == "given" and row["cells"]["mAP"]["measured"] == round(scores["Overall"]["mAP"], 4)


def test_names_stay_text_in_every_format(tiny, tmp_path):
    name = "=Zoë_1 & *b* | <i> 50%"
    result = gait.reproduce("controls", tiny, rows=[name], extra={name: controls.height}, out=tmp_path)
    written = {suffix: (tmp_path / f"controls.{suffix}").read_text("utf-8") for suffix in ("md", "tex", "csv", "json")}
    assert name in report.text(result) and json.loads(written["json"])["rows"][0]["name"] == name
    assert r"| =Zoë\_1 \& \*b\* \| \<i\> 50% |" in written["md"]
    assert r"=Zoë\_1 \& {*}b{*} \textbar{} \textless{}i\textgreater{} 50\% &" in written["tex"]
    assert {row["row"] for row in csv.DictReader(written["csv"].splitlines())} == {f"'{name}"}


def _spoil(path, content):
    Path(path).write_bytes(content)
    return path


def _changed_checkpoint(**changes):
    torch.save(weights.read(weights.locate("gaitcloud-sim")) | changes, "changed.pt")
    return "changed.pt"


POINTS = "5004/00-nm/090/00-090-LiDAR-PCDs.pkl"
TABLE = ["reproduce", "--rows", "gaitcloud", "--data"]
BAD_REQUESTS = {
    "no such folder": lambda copy: [*TABLE, "nowhere"],
    "found no dataset": lambda copy: [*TABLE, copy / POINTS.rpartition("/")[0]],
    "no table '9'": lambda copy: ["reproduce", "--table", "9"],
    "no row 'mine'": lambda copy: ["reproduce", "--rows", "mine"],
    "no model 'cloud'": lambda copy: ["train", "cloud"],
    "device 'cuda:99'": lambda copy: ["train", "gaitcloud", "--device", "cuda:99"],
    "at least 2x2": lambda copy: ["train", "gaitcloud", "--batch", "1x4"],
    "split.json: cannot be read": lambda copy: [*TABLE, copy, "--split", "split.json"],
    "split file is missing": lambda copy: (copy / "SUSTech1K.json").unlink() or [*TABLE, copy],
    "PCDs.pkl: ": lambda copy: os.truncate(copy / POINTS, 999) or [*TABLE, copy],
    "mkdir": lambda copy: _spoil(copy / POINTS, pickle.dumps(Hostile())) and [*TABLE, copy],
    "changed.pt: refused": lambda copy: ["evaluate", _changed_checkpoint(state=Hostile())],
    "changed.pt: the weight encoder": lambda copy: ["evaluate", _changed_checkpoint(state={})],
    "format 2": lambda copy: ["evaluate", _changed_checkpoint(format=2)],
    "bad.pt: this is not a checkpoint": lambda copy: ["evaluate", _spoil("bad.pt", pickle.dumps(Hostile()))],
    "bad.npz": lambda copy: ["score", _spoil("bad.npz", b"PK")],
    "gallery is empty": lambda copy: ["identify", "gaitcloud-sim", "--gallery", copy / "5004/00-nm/090", copy / POINTS],
    "needs silhouettes": lambda copy: ["embed", "gaitbase-sim", copy / POINTS, "--out", "out.npz"],
    "walk.xyz": lambda copy: ["show", copy / POINTS, "--out", "walk.xyz"],
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_a_bad_request_gets_one_message(command, copy, cause):
    status, text, messages = command(*BAD_REQUESTS[cause](copy))
    assert status == 1 and not text and not Path("ran").exists()
    assert messages.count("error: ") == 1 and cause in messages.splitlines()[-1]
