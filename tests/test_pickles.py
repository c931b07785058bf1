"""The pickle reader returns plain data, and refuses the rest before it can do harm."""

import datetime
import os
import pickle
import pickletools
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from lidargaitbench import pickles
from lidargaitbench.errors import DataError

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
POINTS = np.arange(12.0).reshape(4, 3)
RECONSTRUCT, START = POINTS.__reduce__()[:2]
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=60)


class Reduces:
    """Pickles as any call, with any state."""

    def __init__(self, *value):
        self.value = value

    def __reduce__(self):
        return self.value


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("pickles") / "walk.pkl"

    def load(data):
        path.write_bytes(data if isinstance(data, bytes) else pickle.dumps(data))
        try:
            return pickles.load_pickle(path)
        except DataError as error:
            assert str(error).startswith(f"{path}: ")
            raise

    return load


def assert_same(found, expected):
    assert found.shape == expected.shape
    assert found.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_data_comes_back(load, protocol):
    plain = [None, True, -3, 2**70, 1.5, "é", b"", b"\xff", (), (1, 2, 3, 4), {"a": [1], 2: (3,)}, {1}, frozenset("a")]
    assert load(pickle.dumps(plain, protocol)) == plain


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_come_back(load, protocol):
    named = np.array([(1, 2.5)], [("x", ">i2"), ("y", "<f8")])
    shuffled = np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)
    arrays = [POINTS, POINTS, POINTS.T, POINTS[::2], POINTS.astype(">f4"), np.empty(0), np.float32(2), named, shuffled]
    loaded = load(pickle.dumps(arrays, protocol))
    for found, expected in zip(loaded, arrays, strict=True):
        assert_same(found, expected)
    assert loaded[0].flags.writeable


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_ragged_walk_comes_back(load, protocol):
    found = load(pickle.dumps(np.array([POINTS, POINTS[:1]], dtype=object), protocol))
    assert [frame.tolist() for frame in found] == [POINTS.tolist(), POINTS[:1].tolist()]


@pytest.mark.parametrize("core", [b"numpy.core", b"numpy._core"])
def test_either_numpy_may_have_written_it(load, core):
    data = pickle.dumps(POINTS, 2).replace(b"numpy._core", b"numpy.core").replace(b"numpy.core", core)
    assert core + b".multiarray" in data
    assert_same(load(data), POINTS)


@QUICK
@given(hnp.arrays(hnp.integer_dtypes() | hnp.floating_dtypes(), hnp.array_shapes(min_side=0)), st.integers(0, 5))
def test_any_numeric_array_comes_back(load, array, protocol):
    assert_same(load(pickletools.optimize(pickle.dumps(array, protocol))), array)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_code_is_never_run(load, tmp_path, protocol):
    with pytest.raises(DataError, match=r"mkdir.*could run code"):
        load(pickle.dumps([POINTS, Reduces(os.mkdir, (str(tmp_path / "ran"),))], protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        np.array([datetime.date(2020, 1, 1)]),
        np.zeros(1, "M8[s]"),
        np.zeros(1, [("x", object)]),
        np.ndarray,
        Reduces(np.ndarray, ((10**12,),)),
        Reduces(bytes, (10**12,)),
        Reduces(RECONSTRUCT, (np.ndarray, (10**12,), b"b")),
    ],
    ids=["object", "dates", "object field", "class", "huge ndarray", "huge bytes", "unfilled array"],
)
def test_other_objects_are_refused(load, content):
    with pytest.raises(DataError, match="refused"):
        load(content)


@pytest.mark.parametrize(
    "state",
    [
        (1, (10**12, 3), np.dtype("f8"), False, bytes(24)),
        (1, (10**9,), np.dtype(object), False, [1]),
        (1, (1,), Reduces(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0)), False, b"A" * 8),
        (1, (12,), np.dtype("f8"), False, POINTS),
    ],
    ids=["huge shape", "huge object shape", "bytes as pointers", "array as bytes"],
)
def test_forged_arrays_are_refused(load, state):
    with pytest.raises(DataError, match="damaged"):
        load(Reduces(RECONSTRUCT, START, state))


@pytest.mark.parametrize(
    "data",
    [b"\x8e" + struct.pack("<Q", 2**40), b"\x96" + struct.pack("<Q", 2**40), b"Nr\xff\xff\xff\x7f.", b"", b"x,y,z\n"],
    ids=["huge bytes", "huge bytearray", "huge memo index", "empty", "text"],
)
def test_sizes_that_a_file_claims_are_not_trusted(load, data):
    with pytest.raises(DataError, match="damaged") as caught:
        load(data)
    assert not isinstance(caught.value.__cause__, MemoryError)


def test_every_truncation_is_refused(load):
    data = pickle.dumps([POINTS])
    for length in range(len(data)):
        with pytest.raises(DataError, match="cut short"):
            load(data[:length])


def test_self_reference_and_deep_nesting_are_refused(load):
    loop = []
    loop.append(loop)
    with pytest.raises(DataError, match="contains itself"):
        load(loop)
    with pytest.raises(DataError, match="nested"):
        load(b"N" + b"\x85" * 20_000 + b".")


def test_nested_object_arrays_are_refused_before_freeing_them_overflows_the_stack(load):
    def wrap(inner):
        return Reduces(RECONSTRUCT, START, (1, (1,), np.dtype(object), False, [inner]))

    chain = [None]
    for _ in range(1000):
        chain.append(wrap(chain[-1]))
    with pytest.raises(DataError, match="arrays of objects"):
        load(chain)


def test_repeated_references_count_each_time(load):
    with pytest.raises(DataError, match="expands"):
        load([[[0] * 2000] * 2000] * 2000)
    with pytest.raises(DataError, match="expands"):
        load([np.zeros(100_000)] * 1000)


def test_one_string_cannot_fill_arrays_without_end(load, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_FILE_BYTES", 100_000)
    state = (1, (10_000,), np.dtype("u1"), False, bytes(10_000))
    with pytest.raises(DataError, match="unpacks"):
        load([Reduces(RECONSTRUCT, START, state) for _ in range(100)])


def test_items_are_limited(load, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_PICKLE_ITEMS", 100)
    with pytest.raises(DataError, match="has more than 100 items"):
        load(b"N" * 101 + b".")


@pytest.mark.parametrize("content", [{((1,), (1,)): 0}, {2**200}, dict.fromkeys(range(20_001))])
def test_keys_that_could_be_slow_to_hash_are_refused(load, content):
    with pytest.raises(DataError, match="key"):
        load(content)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(DataError, match=r"gone\.pkl: cannot be read"):
        pickles.load_pickle(tmp_path / "gone.pkl")
    with pytest.raises(DataError, match="not a regular file"):
        pickles.load_pickle(tmp_path)
