"""The distance between embeddings, exact where they tie, and fast where there are many."""

import hashlib
from typing import Any

import numpy as np

from .arrays import as_array, as_numbers
from .errors import DataError

_FLOAT64_UP_TO = 1 << 19  # numbers in all embeddings; past it, float32 halves the time and the memory


def as_embeddings(embeddings: Any, name: str, names: Any = None) -> np.ndarray:
    array = as_numbers(embeddings, name)
    if array.ndim not in (2, 3) or not array.size:
        cause = "there is nothing to compare" if not array.size else "these are not embeddings"
        raise DataError(f"{name}: {cause} (shape {array.shape}). Give (walks, channels, parts) or (walks, channels).")
    array = array.reshape(len(array), array.shape[1], -1)
    names = range(len(array)) if names is None else one_each(names, "names", len(array))
    if len(bad := np.flatnonzero(~np.isfinite(array).all(axis=(1, 2)))):
        raise DataError(
            f"{name}: walk {names[bad[0]]} has a non-finite embedding (NaN or infinity), as {len(bad):,} of "
            f"{len(array):,} do. Check that walk's points and the network's weights."
        )
    return array


def one_each(values: Any, name: str, count: int) -> np.ndarray:
    array = as_array(values, name)
    if array.shape not in ((count,), (count, 1)):
        raise DataError(
            f"The lengths differ: there are {count} embeddings, but `{name}` has shape {array.shape}. "
            "Give one entry for each walk."
        )
    return array.reshape(count)


def distances(probes: Any, gallery: Any) -> np.ndarray:
    """The mean over parts of the Euclidean distance: (p, channels, parts), (g, channels, parts) -> (p, g)."""
    probes, gallery = as_embeddings(probes, "probes"), as_embeddings(gallery, "gallery")
    if probes.shape[1:] != gallery.shape[1:]:
        raise DataError(
            f"The probes' embeddings are {probes.shape[1:]} and the gallery's {gallery.shape[1:]}. "
            "Embed both with one network."
        )
    space = Space(np.concatenate([probes, gallery]))
    return space.between(np.arange(len(probes)), len(probes) + np.arange(len(gallery))) * np.float64(space.unit)


class Space:
    """Embeddings laid out so that one matrix product for each part gives squared distances."""

    def __init__(self, embeddings: np.ndarray) -> None:
        count, channels, parts = embeddings.shape
        # |x|² + |y|² − 2xy cancels badly far from the origin. A median that is one of the values, and a unit that is a
        # power of two, prevent that and overflow without rounding whole numbers, whose ties so stay ties.
        sample = np.sort(embeddings[:: max(1, count // 32)], axis=0)
        centre = sample[len(sample) // 2].astype(np.float64)
        self.unit = float(np.ldexp(0.5, np.frexp(max(float(embeddings.max()), -float(embeddings.min())))[1]))
        dtype = np.float64 if embeddings.size <= _FLOAT64_UP_TO else np.float32
        self.rows = np.ones((parts, count, channels + 2), dtype)  # x, |x|², 1
        # A matrix product may round equal rows differently, so equal embeddings are measured once, as their first.
        first: dict[bytes, int] = {}
        self.first = np.empty(count, np.intp)
        for index, embedding in enumerate(embeddings):
            centred = (embedding.astype(float) / self.unit - centre / self.unit).astype(dtype) + 0.0  # no −0.0
            self.rows[:, index, :channels] = centred.T
            self.first[index] = first.setdefault(hashlib.sha256(centred.tobytes()).digest(), index)
        for part in self.rows:
            part[:, channels] = np.einsum("nc,nc->n", part[:, :channels], part[:, :channels])

    def between(self, probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        """Distances between the walks of these indices, in units of `self.unit`."""
        distinct_probes, probe_rows = np.unique(self.first[probes], return_inverse=True)
        distinct_gallery, gallery_rows = np.unique(self.first[gallery], return_inverse=True)
        total = np.zeros((len(distinct_probes), len(distinct_gallery)), self.rows.dtype)
        squares = np.empty_like(total)
        for part in self.rows:
            left = part[distinct_probes]
            left[:, :-2] *= -2
            left[:, -2:] = left[:, :-3:-1].copy()  # −2x, 1, |x|²
            np.matmul(left, part[distinct_gallery].T, out=squares)
            total += np.sqrt(np.abs(squares, out=squares), out=squares)  # rounding can leave a zero just negative
        total /= len(self.rows)
        _, *same = np.intersect1d(distinct_probes, distinct_gallery, assume_unique=True, return_indices=True)
        total[tuple(same)] = 0
        return total.take(probe_rows, axis=0).take(gallery_rows, axis=1)
