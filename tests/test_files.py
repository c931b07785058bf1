"""Frames, walks and images in each format that people have, and the messages for files that cannot be read."""

import io
import os
import pickle
import struct
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lidargaitbench import arrays, files, formats, images, read_walk
from lidargaitbench.arrays import as_frames, to_metres_z_up
from lidargaitbench.errors import DataError
from lidargaitbench.files import frame_files, natural_key, read_frames
from lidargaitbench.formats import read_frame

RANDOM = np.random.default_rng(0)
WALK = [(RANDOM.random((40 + step, 3)) * (0.5, 0.4, 1.7) + (-7, step / 9, -1)).astype("f4") for step in range(11)]
TWO = [[1.5, -2.25, 3], [4, 5.5, -0.125]]
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    return path


def saved(save, *args, **kwargs):
    stream = io.BytesIO()
    save(stream, *args, **kwargs)
    return stream.getvalue()


def pcd(count, body, data="ascii", fields="x y z", counts="1 1 1", version="0.7"):
    lines = [f"VERSION {version}", f"FIELDS {fields}", "SIZE 4 4 4", "TYPE F F F", f"COUNT {counts}", f"WIDTH {count}"]
    return "\n".join(["# .PCD", *lines, "HEIGHT 1", f"POINTS {count}", f"DATA {data}", ""]).encode() + body


def ply(count, body, data="ascii", faces=0):
    lines = ["ply", f"format {data} 1.0", f"element vertex {count}", *(f"property float {axis}" for axis in "xyz")]
    lines += [f"element face {faces}", "property list uchar int vertex_indices"] if faces else []
    return "\n".join([*lines, "end_header", ""]).encode() + body


def compressed_pcd(frame):
    raw = frame.T.tobytes()
    runs = b"".join(bytes([len(raw[at : at + 32]) - 1]) + raw[at : at + 32] for at in range(0, len(raw), 32))
    return pcd(len(frame), struct.pack("<II", len(runs), len(raw)) + runs, "binary_compressed")


def npy_header(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


ENCODERS = {
    "ascii.pcd": lambda frame: pcd(len(frame), saved(np.savetxt, frame, delimiter="  ", newline=" \r\n")),
    "binary.PCD": lambda frame: pcd(len(frame), frame.tobytes(), "binary"),
    "compressed.pcd": compressed_pcd,
    "ascii.ply": lambda frame: ply(len(frame), saved(np.savetxt, frame)),
    "mesh.ply": lambda frame: ply(len(frame), saved(np.savetxt, frame) + b"3 0 0 0\n", faces=1),
    "big.ply": lambda frame: ply(len(frame), frame.astype(">f4").tobytes(), "binary_big_endian"),
    "kitti.bin": lambda frame: np.pad(frame, [(0, 0), (0, 1)]).tobytes(),
    "wide.npy": lambda frame: saved(np.save, np.asfortranarray(np.hstack([frame, frame]), float)),
    "named.npy": lambda frame: saved(np.save, np.rec.fromarrays(frame.T[::-1], names="z,y,x")),
    "plain.xyz": lambda frame: saved(np.savetxt, frame),
    "tabs.txt": lambda frame: saved(np.savetxt, frame, delimiter="\t", header="x y z"),
    "header.csv": lambda frame: saved(np.savetxt, frame, delimiter=",", header="x,y,z", comments=""),
}


def assert_walk(found, expected=WALK):
    for frame, wanted in zip(found, expected, strict=True):
        assert frame.dtype == np.float32
        np.testing.assert_array_equal(frame, wanted)


def assert_refused(read, path, message):
    with pytest.raises(DataError, match=message) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize("kind", ENCODERS)
def test_every_frame_format_gives_the_same_walk(tmp_path, kind):
    encode = ENCODERS[kind]
    frames = [*WALK, WALK[0][:1], np.vstack([WALK[0], np.full((2, 3), np.nan, "f4")]), WALK[0][:0]]
    paths = [put(tmp_path / f"{index}-{kind}", encode(frame)) for index, frame in enumerate(frames)]
    assert_walk(read_walk(tmp_path), [*WALK, WALK[0][:1], WALK[0]])
    assert_walk(read_walk(str(paths[0])), WALK[:1])
    assert read_frame(paths[-1]).shape == (0, 3)


WALK_FILES = {
    "list.pkl": WALK,
    "nested.PKL": [[], *(frame.tolist() for frame in WALK)],
    "dict.pkl": {"points": WALK, "subject": "a"},
    "ragged.npy": saved(np.save, np.array(WALK, object)),
    "padded.npy": saved(np.save, [np.pad(frame, [(0, 60 - len(frame)), (0, 1)]) for frame in WALK]),
    "numbered.npz": saved(np.savez_compressed, **{f"f{index}": WALK[index] for index in reversed(range(11))}),
    "ragged.npz": saved(np.savez, walk=np.array(WALK, object)),
    "joined.npz": saved(np.savez, points=np.vstack(WALK), counts=[len(frame) for frame in WALK]),
}


@pytest.mark.parametrize("name", WALK_FILES)
def test_every_walk_file_gives_the_same_walk(tmp_path, name):
    assert_walk(read_frames([put(tmp_path / name, WALK_FILES[name])]))
    assert_walk(read_walk(tmp_path))


@pytest.mark.parametrize("name", ["00-000-LiDAR-PCDs.pkl", "lidar.pkl", "lidar/lidar.pkl", "PCDs/1.pcd"])
def test_the_folders_of_the_datasets_are_walks(tmp_path, name):
    for decoy in ("08-sync-000-LiDAR-PCDs.pkl", "01-000-LiDAR-PCDs_depths.pkl", "._00-000-LiDAR-PCDs.pkl"):
        put(tmp_path / decoy, [WALK[1]])
    assert_refused(read_walk, tmp_path, "no frames")
    put(tmp_path / name, compressed_pcd(WALK[0]) if name.endswith(".pcd") else WALK[:1])
    assert_walk(read_walk(tmp_path), WALK[:1])


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        ("2.txt 10.TXT", "README.txt notes2.txt timestamps.csv extra.txt ._2.txt .DS_Store 3.png"),
        ("1.pcd 2.ply 3.pcd", "1.ply 1.txt 3.csv label_1.txt"),
        ("a.csv B.csv c.csv", "readme.txt"),
        ("1700000000.25.bin 1700000000.5.bin 1700000001.0.bin", ""),
        ("", "README.txt"),
    ],
)
def test_frames_are_listed_once_in_order_without_strays(tmp_path, frames, others):
    for name in f"{frames} {others}".split():
        put(tmp_path / name, "")
    (tmp_path / "7.pcd").mkdir()
    assert [path.name for path in frame_files(tmp_path)] == frames.split()


def test_natural_order():
    names = ["1", "02", "10", "a", "a.2", "a.10", "B", "²"]
    assert sorted(["a.10", "10", "²", "B", "02", "a.2", "a", "1"], key=natural_key) == names


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2.25,3\n4,5.5,-.125",
        "1.5, −2.25, 3,\r4, 5.5, -1.25E-1,\r",
        "\ufeffX;Y;Z\r\n1,5;-2,25;3\r\n;;\r\n4;5,5;-0,125\r\n\r\n",
        "  1,5   -2,25\t3\n  4  5,5  -0,125\n",
        'Scan of 5 May, 2024\n\n"z (m)","name","x (m)","y (m)"\n"3","a, b","1,5","-2,25"\n"-0,125",,"4","5,5"\n',
        "//Z,Y,X,Intensity\n3,-2.25,1.5,9\n# a remark\n-0.125,5.5,4\n",
        "# columns: t pos_y pos_x pos_z\n7,-2.25,1.5,3\n7,5.5,4,-0.125\n",
        "\tx\ty\tz\n\tm\tm\tm\n0\t1.5\t-2.25\t3\n1\t4\t5.5\t-0.125\n",
        '"intensity","Points:0","Points:1","Points:2"\n9,1.5,-2.25,3\n9,4,5.5,-0.125\n',
        "0,1,2\n1.5,-2.25,3\n4,5.5,-0.125\n",
        ",0,1,2\n0,1.5,-2.25,3\n1,4,5.5,-0.125\n",
        "2\n1.5 -2.25 3 255 0 0\n4 5.5 -0.125 255 0 0\n",
        "n/a,1,1\n1.5,-2.25,3\n1,,1\n1,#DIV/0!,1\ninf,1,1\n1e99,1,1\n4,5.5,-0.125\n",
        "x,y,z,Höhe\n1.5,-2.25,3,0\n4,5.5,-0.125,0\n".encode("cp1252"),
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert read_frame(put(tmp_path / "frame.csv", text)).tolist() == TWO


@QUICK
@given(
    st.lists(st.tuples(*[st.integers(-9999, 9999)] * 4), min_size=1, max_size=3),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    st.none() | st.permutations("xyzi"),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_any_dialect_of_text_gives_its_numbers(tmp_path_factory, rows, marks, header, newline):
    table = np.array(rows) / 8
    lines = [marks[0].join(f"{value:.3f}".replace(".", marks[1]) for value in row) for row in table]
    text = newline.join([marks[0].join(header or ""), *lines])
    columns = [header.index(axis) for axis in "xyz"] if header else [0, 1, 2]
    np.testing.assert_array_equal(read_frame(put(tmp_path_factory.getbasetemp() / "a.txt", text)), table[:, columns])


def zipped(content, compression):
    def save(stream):
        with zipfile.ZipFile(stream, "w", compression) as archive:
            archive.writestr("points.npy", content)

    return saved(save)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("",)


BAD_FILES = {
    "decimal commas.csv": ("1,5,2,25,3,0\n", "line 1.*commas both"),
    "under a header.csv": ("x,y,z\n1,5,2,25,3,0\n", "line 2.*3 columns"),
    "thousands.txt": ("1,712\t850\t3\n", "thousands"),
    "two marks.csv": ("1,5;2;3\n1.234,5;2;3\n", "one decimal mark"),
    "row numbers.csv": ("".join(f"{row},1.5,2,3\n" for row in range(5)), "row number"),
    "unknown header.csv": ("range,azimuth,elevation\n1.5,2,3\n", "line 1.*names the columns"),
    "odd header.txt": ("# z_raw y_raw x_raw\n1.5 2 3\n", "names the columns"),
    "axis twice.csv": ("x,y,z,x\n1,2,3,4\n", "twice"),
    "many frames.csv": ("frame,x,y,z\n0,1,2,3\n1,1,2,3\n", "`frame` column"),
    "short row.xyz": ("1 2 3 4\n1 2 3\n", "line 2.*4 columns"),
    "word.csv": ("x,y,z\n1,2,3\n1,two,3\n", "line 3.*'two'"),
    "first row broken.csv": ("x,y,z\n1,two,3\n1,2,3\n", "line 2"),
    "two columns.csv": ("1.5,2\n3,4\n", "not a point"),
    "wide.txt": ("1 2 3\n".encode("utf-16"), "UTF-8"),
    "one line.txt": ("1 " * 5000, "characters in a line"),
    "many lines.txt": ("\n" * 1_000_001, "lines is past the limit"),
    "cut.bin": (bytes(20), "whole number of points"),
    "empty.pcd": (b"", "empty"),
    "old.pcd": (pcd(1, b"1 2 3", version=".5"), r"VERSION \.5"),
    "no count.pcd": (pcd(1, b"1 2 3").replace(b"COUNT 1 1 1\n", b""), "no COUNT line"),
    "no z.pcd": (pcd(1, b"1 2 3", fields="x y i"), "x, y and z"),
    "billion.pcd": (pcd(10**9, bytes(12), "binary"), "1,000,000,000 points"),
    "billion fields.pcd": (pcd(1, bytes(12), "binary", counts="1 1 1000000000"), "values for each point"),
    "bomb.pcd": (pcd(1, struct.pack("<II", 1, 2**32 - 1) + b"\0", "binary_compressed"), "differ in size"),
    "cut.pcd": (pcd(2, bytes(12), "binary"), "claims 2 points"),
    "billion.ply": (ply(10**9, b"1 2 3\n"), "1,000,000,000 points"),
    "cut.ply": (ply(2, b"1 2 3\n3 0 0 0\n", faces=1), "header claims"),
    "lists.ply": (ply(1, b"1 2 3 0\n").replace(b"end_", b"property list uchar int a\nend_"), "hold lists"),
    "repeated.pkl": ([[np.zeros(10**5, "u1")] * 1400], "lists hold more than"),
    "cut binary.ply": (ply(2, bytes(12), "binary_little_endian"), "cut short"),
    "billion.npy": (npy_header((10**9, 3)), "claims the shape"),
    "billion frames.npy": (npy_header((10**9, 0, 3)), "1,000,000,000 frames"),
    "transposed.npy": (saved(np.save, WALK[0].T), r"shape \(3, 40\)"),
    "hostile.npy": (saved(np.save, np.array([MakesAFolder()])), "could run code"),
    "hostile.npz": (saved(np.savez, np.array([MakesAFolder()])), "could run code"),
    "bzip2.npz": (zipped(saved(np.save, WALK[0]), zipfile.ZIP_BZIP2), "compression"),
    "unclear.npz": (saved(np.savez, left=WALK[0], right=WALK[1]), "'left', 'right'"),
    "counts.npz": (saved(np.savez, points=WALK[0], counts=[1, 2]), "does not add up"),
    "words.pkl": ([[["a", "b", "c"]]], "expected numbers"),
    "number.pkl": (7, "list of frames"),
    "no points.pkl": ([np.zeros((5, 3)), np.full((5, 3), np.nan)], "no points"),
    "millimetres.pkl": ([frame * 1000 for frame in WALK], "--unit mm"),
    "scan.las": (b"LASF", r"\.pcd, \.ply"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name):
    content, message = BAD_FILES[name]
    assert_refused(read_walk, put(tmp_path / name, content), message)


@QUICK
@given(st.sampled_from(sorted(ENCODERS)), st.integers(0, 250), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_frame_gives_points_or_a_message(tmp_path_factory, kind, start, length, patch):
    data = ENCODERS[kind](WALK[0][:3])
    path = put(tmp_path_factory.getbasetemp() / kind, data[:start] + patch + data[start + length :])
    try:
        points = read_frame(path)
    except DataError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert points.shape[1:] == (3,) and np.isfinite(points).all()


def test_a_zip_bomb_is_refused_from_its_index(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 10_000)
    assert_refused(read_walk, put(tmp_path / "a.npz", zipped(bytes(10**6), zipfile.ZIP_DEFLATED)), "unpacked bytes")


@pytest.mark.parametrize(
    ("module", "limit"),
    [(files, "MAX_FRAMES"), (files, "MAX_WALK_BYTES"), (files, "MAX_WALK_POINTS"), (formats, "MAX_FRAME_BYTES")],
)
def test_a_folder_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit):
    for index in range(3):
        put(tmp_path / f"{index}.xyz", "1 2 3")
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(DataError, match="past the limit of 2"):
        read_walk(tmp_path)


def test_a_wrong_path_is_named(tmp_path):
    assert_refused(read_walk, tmp_path / "gone", "cannot be read")
    assert_refused(frame_files, tmp_path / "gone", "cannot be listed")


@pytest.mark.parametrize(("kind", "module"), [("ascii.pcd", "pypcd4"), ("ascii.ply", "trimesh.exchange.ply")])
def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert_refused(read_frame, put(tmp_path / kind, ENCODERS[kind](WALK[0])), "pip install")


def test_a_walk_of_ten_thousand_frames(tmp_path):
    assert len(read_walk(put(tmp_path / "long.npy", saved(np.save, np.tile(WALK[0], (10_000, 1, 1)))))) == 10_000


def test_as_frames_drops_only_what_is_not_a_point():
    frame = np.array([[0, 0, 0, 9], [0, 0, 1, np.nan], [np.inf, 1, 1, 0], [1, 2, 3, 4]])
    assert_walk(as_frames((frame, np.empty(0), np.empty((0, 3)), [], frame[:1]), "a"), [[[0, 0, 1], [1, 2, 3]]])
    assert as_frames(np.empty(0), "a") == []


def test_as_frames_takes_tensors():
    torch = pytest.importorskip("torch")
    assert_walk(as_frames(torch.tensor([TWO], dtype=torch.bfloat16, requires_grad=True), "a"), [TWO])


@pytest.mark.parametrize("walk", [WALK[0], [np.ones((5, 2))], [np.ones((2, 5, 3))], np.ones((2, 3, 64, 64))])
def test_as_frames_names_a_wrong_shape(walk):
    assert_refused(lambda name: as_frames(walk, name), "walk 3", r"with shape \(\d")


@pytest.mark.parametrize("limit", ["MAX_FRAMES", "MAX_FRAME_POINTS", "MAX_WALK_POINTS"])
def test_as_frames_has_limits(monkeypatch, limit):
    monkeypatch.setattr(arrays, limit, 10)
    assert_refused(lambda name: as_frames(WALK, name), "walk", "past the limit of 10")


@pytest.mark.parametrize(("up", "axis"), [("x", (1, 0, 0)), ("y", (0, 1, 0)), ("-y", (0, -1, 0)), ("z", (0, 0, 1))])
def test_up_becomes_z_without_a_mirror(up, axis):
    rotation, head = to_metres_z_up([np.eye(3) * 100, np.array([axis]) * 170], "cm", up)
    assert np.linalg.det(rotation) == pytest.approx(1)
    np.testing.assert_allclose(head, [[0, 0, 1.7]], rtol=1e-6)


def test_unit_and_up_mend_a_camera_walk(tmp_path):
    path = put(tmp_path / "camera.pkl", [frame[:, [0, 2, 1]] * (1000, -1000, 1000) for frame in WALK])
    np.testing.assert_allclose(np.vstack(read_walk(path, unit="mm", up="-y")), np.vstack(WALK), atol=1e-5)
    for option in ({"unit": "ft"}, {"up": "w"}):
        with pytest.raises(DataError, match="Choose from"):
            read_walk(path, **option)


VIEWS = RANDOM.integers(0, 256, (2, 3, 8, 6), dtype=np.uint8)
MASKS = (VIEWS[:, 0] > 127).astype(np.uint8)
JOINTS = RANDOM.random((2, 17, 3), dtype=np.float32)
SMPL = RANDOM.random((2, 85), dtype=np.float32)


@pytest.mark.parametrize(
    ("read", "expected", "variants"),
    [
        (images.read_range_views, VIEWS, [VIEWS.transpose(0, 2, 3, 1), VIEWS / 255, VIEWS * 1.0, VIEWS.tolist()]),
        (images.read_range_views, VIEWS[:, [0, 0, 0]], [VIEWS[:, 0], VIEWS[:, :1], VIEWS[:, 0, :, :, None]]),
        (images.read_silhouettes, MASKS * 255, [MASKS, MASKS > 0, MASKS[:, None] * 1.0, np.stack([MASKS] * 3, 3)]),
        (images.read_keypoints, JOINTS, [JOINTS.reshape(2, 51), JOINTS[:, None], JOINTS[..., [0, 1, 2, 0]]]),
        (images.read_keypoints, JOINTS, [JOINTS.transpose(0, 2, 1)]),
        (images.read_smpl, SMPL, [SMPL[:, None].astype(float)]),
    ],
)
def test_images_and_poses_in_their_plain_variants(tmp_path, read, expected, variants):
    for variant in [expected, [*expected, np.empty(0)], *variants]:
        np.testing.assert_array_equal(read(put(tmp_path / "a.pkl", variant)), expected, strict=True)
    nothing = read(put(tmp_path / "a.pkl", []))
    assert (len(nothing), nothing.ndim, nothing.dtype) == (0, expected.ndim, expected.dtype)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (images.read_range_views, np.ones((2, 5, 8, 8)), r"\(2, 5, 8, 8\)"),
        (images.read_range_views, np.full((2, 8, 8), 300), "0 to 255"),
        (images.read_silhouettes, JOINTS, r"\(2, 17, 3\)"),
        (images.read_silhouettes, [np.ones((8, 8)), np.ones((9, 8))], "differ in shape"),
        (images.read_keypoints, JOINTS[..., :2], r"\(2, 17, 2\)"),
        (images.read_keypoints, JOINTS * np.nan, "NaN"),
        (images.read_smpl, SMPL[:, :72], r"\(2, 72\)"),
        (images.read_smpl, {"pose": SMPL}, "dict"),
    ],
)
def test_images_and_poses_of_another_shape_are_named(tmp_path, read, content, message):
    assert_refused(read, put(tmp_path / "a.pkl", content), message)
