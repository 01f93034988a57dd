"""Lossless compression of the integer arrays in a message, most of which are histograms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputree_kernels.core.arrays import Array

MIN_SIZE = 1024
# The columns of a narrow matrix are compressed separately, as counts are smaller than target sums.
MAX_COLUMNS = 8
INDEX_BYTES = 4
_DTYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4")))


@dataclass(frozen=True)
class CompressedArray:
    shape: tuple[int, ...]
    dtype: np.dtype
    # Per column: the indices of its nonzero elements, or None for all, and those elements.
    columns: list[tuple[Array | None, Array]]


def compress_message(value: Any) -> Any:
    """Compress `value` if it is a large array of signed integers, or those in a plain tuple."""
    if type(value) is tuple:
        return tuple(map(compress_message, value))
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.size >= MIN_SIZE):
        return value
    is_narrow = value.ndim == 2 and value.shape[1] <= MAX_COLUMNS
    columns = value.T if is_narrow else [value.ravel()]
    return CompressedArray(value.shape, value.dtype, list(map(_compress_column, columns)))


def _compress_column(column: Array) -> tuple[Array | None, Array]:
    column = np.ascontiguousarray(column)
    low, high = column.min(), column.max()
    fitting = (
        dtype for dtype in _DTYPES if np.iinfo(dtype).min <= low <= high <= np.iinfo(dtype).max
    )
    column = column.astype(next(fitting, column.dtype), copy=False)
    if np.count_nonzero(column) * (INDEX_BYTES + column.itemsize) >= column.nbytes:
        return None, column
    indices = np.flatnonzero(column != 0)
    return indices.astype(np.uint32), column.take(indices)


def decompress_message(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(decompress_message, value))
    if not isinstance(value, CompressedArray):
        return value
    array = np.zeros(value.shape, value.dtype)
    columns = array.reshape(-1, len(value.columns)).T
    for column, (indices, elements) in zip(columns, value.columns, strict=True):
        column[slice(None) if indices is None else indices] = elements
    return array
