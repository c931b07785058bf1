"""Reading a user's file: within a size limit, and with each fault as a message that names the file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .arrays import check_limit
from .errors import DataError

MAX_FILE_BYTES = 512 << 20  # on disk, and again once unpacked
MAX_SMALL_BYTES = 32 << 20  # of a split, a list of names or a result


@contextmanager
def reading(path: str | Path, kind: str) -> Iterator[None]:
    """Parsers fail on a damaged file in more ways than can be listed. Turn each into one message."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except DataError:
        raise
    except RefusedError as error:
        raise DataError(f"{path}: refused, because it {error}. Save only lists and NumPy arrays in it.") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise DataError(
            f"{path}: this {kind} is cut short, damaged or of another format ({cause}). Copy or save it again."
        ) from error


def read_bytes(path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    check_limit(path, file_size(path), limit, "bytes")
    with _opening(path):
        return Path(path).read_bytes()


def read_small(path: Path, kind: str) -> bytes:
    if file_size(path) > MAX_SMALL_BYTES:
        raise DataError(f"{path}: this is past the limit of {MAX_SMALL_BYTES >> 20} MiB for {kind}.")
    return read_bytes(path)


def file_size(path: str | Path) -> int:
    with _opening(path):
        size = Path(path).stat().st_size
        if not Path(path).is_file():  # reading a pipe or a device might never end
            raise DataError(f"{path}: this is not a regular file. Check the path.")
    return size


@contextmanager
def _opening(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from error


class RefusedError(Exception):
    """A pickle may be sound, but holds more than plain data."""
