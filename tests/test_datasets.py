"""Datasets as people really have them on disk."""

import hashlib
import json
import pickle
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import lidargaitbench as gait
from lidargaitbench import splits

WALK = "5004/00-nm/090"
POINTS = f"{WALK}/00-090-LiDAR-PCDs.pkl"


def table(data, out, rows=("gaitcloud", "lidargait", "gaitbase")):
    return gait.reproduce("1", data, rows=rows, scale="tiny", out=out / "results")


def figures(result):
    return {(row["name"], row["protocol"]): row["cells"] for row in result["rows"] if "skipped" not in row}


def points_of(data):
    return {walk.name: np.concatenate(walk.source.read("points")).tobytes() for walk in data.train + data.test}


@pytest.fixture(scope="module")
def expected(tiny, tmp_path_factory):
    return figures(table(tiny, tmp_path_factory.mktemp("memory")))


def test_clutter_and_one_more_folder_change_nothing(copy, tmp_path, expected):
    for folder in (copy, copy / "5004", copy / "5004/00-nm", copy / WALK):
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (copy / WALK / "._00-090-LiDAR-PCDs.pkl").write_bytes(b"\0\5")
    (copy / WALK / "08-sync-090-LiDAR-PCDs.pkl").write_bytes(pickle.dumps([np.ones((5, 3))]))
    (copy / WALK / "09-sync-090-LiDAR-PCDs_depths.pkl").write_bytes(pickle.dumps(np.ones((1, 3, 64, 64), "u1")))
    (outer := tmp_path / "download").mkdir()
    shutil.move(copy, outer)
    before = {path: path.stat().st_mtime_ns for path in outer.rglob("*")}
    result = table(outer, tmp_path)
    assert figures(result) == expected and result["simulated"]
    assert {path: path.stat().st_mtime_ns for path in outer.rglob("*")} == before


def test_only_the_point_files_skips_the_camera_row(copy, tmp_path, expected):
    for path in copy.rglob("*.pkl"):
        if not path.name.startswith("00-"):
            path.unlink()
    result = table(copy, tmp_path)
    assert figures(result) == {key: cells for key, cells in expected.items() if key[0] != "GaitBase"}
    assert result["rows"][0]["skipped"] == "the walks have no silhouettes"


def test_empty_frames_are_skipped_and_counted(copy, tmp_path, expected):
    frames = pickle.loads((copy / POINTS).read_bytes())
    (copy / POINTS).write_bytes(pickle.dumps([np.empty(0), *frames, np.empty((0, 3))]))
    result = table(copy, tmp_path, ["gaitcloud"])
    assert figures(result)["GaitCloud", "official"] == expected["GaitCloud", "official"]
    assert "Empty frames skipped in the test walks: 2." in result["notes"]


def test_missing_files_are_left_out_and_named(copy, tmp_path, command):
    (copy / POINTS).unlink()
    (copy / "5005/00-nm/000/00-000-LiDAR-PCDs.pkl").write_bytes(pickle.dumps([np.empty(0)]))
    shutil.rmtree(copy / "5000")
    notes = " ".join(table(copy, tmp_path, ["gaitcloud"])["notes"])
    assert f"no points: 2 (such as {WALK})" in notes and "not on disk: 1 (5000)" in notes
    status, text, _ = command("check", copy)
    assert status == 0 and WALK in text and "5005/00-nm/000" in text


def test_a_row_that_loses_a_gallery_is_named(copy, tmp_path):
    for path in copy.glob("5005/00-nm/*/*PCDs.pkl"):
        path.unlink()
    notes = " ".join(table(copy, tmp_path, ["gaitcloud", "gaitbase"])["notes"])
    assert "whose probes miss: 1 (such as 5005). This holds only for GaitCloud." in notes


def test_the_raw_release_gives_the_same_points(copy, tiny):
    for path in list(copy.rglob("*.pkl")):
        if path.name.startswith("00-"):
            (folder := path.parent / "PCDs").mkdir()
            for step, frame in enumerate(pickle.loads(path.read_bytes())):
                header = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
                header += f"WIDTH {len(frame)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(frame)}\nDATA binary\n"
                content = header.encode() + frame.astype("<f4").tobytes()
                (folder / f"{1657171200.75 + step / 10:.6f}.pcd").write_bytes(content)
        path.unlink()
    data = gait.dataset(copy)
    assert data.layout == "sustech1k" and points_of(data) == points_of(tiny)


def test_both_freegait_layouts_give_the_same_walks(on_disk, tmp_path):
    flat = shutil.copytree(on_disk["freegait"], tmp_path / "flat")
    for path in list(flat.rglob("*.pkl")):
        path.rename(path.parent.with_suffix(".pkl"))
        path.parent.rmdir()
    memory = gait.simulated("freegait", "tiny")
    for data in map(gait.dataset, (on_disk["freegait"], flat)):
        assert points_of(data) == points_of(memory)
        assert [walk.gallery for walk in data.test] == [walk.gallery for walk in memory.test]
        assert {"range_views", "silhouettes", "keypoints", "smpl"} < set(data.test[0].source.kinds)


def test_lreid_has_its_own_queries_and_loses_its_padding(tmp_path, frames):
    names = []
    for role, subject in [("train", "0001"), ("train", "0002"), ("test", "0003"), ("test", "0004")]:
        (folder := tmp_path / f"bbox_{role}" / subject).mkdir(parents=True)
        for name in (f"{subject}C1T{track:04d}F{step:03d}.bin" for track in (1, 2) for step in range(3)):
            np.resize(np.pad(frames[0][:100], [(0, 0), (0, 1)]), (128, 4)).astype("<f4").tofile(folder / name)
            names += [name] * (role == "test")
    (info := tmp_path / "info").mkdir()
    (info / "test_name.txt").write_text("\n".join(names))
    (info / "tracks_test_info.txt").write_text("0 2 3 1\n3 5 3 1\n6 8 4 1\n9 11 4 1\n")
    (info / "query_IDX.txt").write_text("1\n2\n")
    data = gait.dataset(tmp_path)
    assert (len(data.train), [walk.gallery for walk in data.test]) == (4, [True, False, False, True])
    assert [len(frame) for frame in data.test[0].source.read("points")] == [100] * 3


def test_own_data_is_split_by_subject_and_by_seed(own):
    data = gait.dataset(own)
    assert (len(data.train), len(data.test), sum(walk.gallery for walk in data.test)) == (9, 9, 3)
    tested = [frozenset(walk.subject for walk in gait.dataset(own, split_seed=seed).test) for seed in (0, 0, 1, 2)]
    assert tested[0] == tested[1] and len(set(tested)) > 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"TRAIN_SET": ["5000", "5004"], "TEST_SET": ["5004"]}', "5004 is in both"),
        ('{"TRAIN_SET": [5000], "TEST_SET": []}', "names in quotes"),
        ('{"TRAIN_SET": ["a"], "TEST_SET": ["b"]}', "none of its subjects"),
        ("5000,5001", "JSON object"),
    ],
)
def test_a_bad_split_is_named(on_disk, tmp_path, content, message):
    (split := tmp_path / "mine.json").write_text(content)
    with pytest.raises(gait.DataError, match=f"mine.json.*{message}"):
        gait.dataset(on_disk["sustech1k"], split)


@pytest.fixture
def lookalike(copy):
    """Subjects numbered like the real ones, and no split file."""
    (copy / "SUSTech1K.json").unlink()
    for folder in list(copy.iterdir()):
        folder.rename(copy / f"0{folder.name[1:]}")
    return copy


def test_offline_says_where_to_get_the_split(lookalike):
    with pytest.raises(gait.DataError, match=r"Get .*SUSTech1K\.json and put it in"):
        gait.dataset(lookalike)


def test_the_split_is_downloaded_checked_and_kept(lookalike, tmp_path, monkeypatch):
    content = json.dumps({"TRAIN_SET": ["0000", "0001"], "TEST_SET": ["0004", "0005"]}).encode()
    (served := tmp_path / "served" / "SUSTech1K").mkdir(parents=True)
    (served / "SUSTech1K.json").write_bytes(content)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(splits, "SOURCE", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(gait.DataError, match="wrong checksum"):
            gait.dataset(lookalike, cache=tmp_path / "cache")
        official = splits.OFFICIAL["sustech1k"]._replace(sha256=hashlib.sha256(content).hexdigest())
        monkeypatch.setitem(splits.OFFICIAL, "sustech1k", official)
        gait.dataset(lookalike, cache=tmp_path / "cache")
        server.shutdown()
    data = gait.dataset(lookalike, cache=tmp_path / "cache")
    assert {walk.subject for walk in data.test} == {"0004", "0005"} and data.default_scale == "paper"
