"""Whatever a caller holds (lists, arrays, tensors), as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from .errors import DataError


def as_array(values: Any, name: str) -> np.ndarray:
    """A rectangular array, with no copy where it is one already."""
    if hasattr(values, "detach"):  # a torch tensor, known without importing torch
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{name}: this is not a rectangular array. Give rows that are all of one length.") from error


def as_numbers(values: Any, name: str) -> np.ndarray:
    """A rectangular array of real numbers."""
    array = as_array(values, name)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name}: expected numbers, but found {type(values).__name__} of shape {array.shape}.")
    return array
