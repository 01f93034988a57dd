"""Readers for the inputs that have one value per sample: targets and weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.data.adapters.arrays import as_array, check_real, convert_objects_to_floats
from gputree.data.adapters.dask import is_dask_frame
from gputree_kernels.core.arrays import Array, get_namespace, is_on_gpu, to_host


def make_missing_value_error(name: str) -> ValueError:
    return ValueError(f"{name} contains NaN or another missing value. Drop or fill those rows.")


def check_finite(minimum: float, maximum: float, name: str) -> None:
    """Validate an array by its `minimum` and `maximum`, which are NaN if any value is NaN."""
    if minimum != minimum:
        raise make_missing_value_error(name)
    if minimum == -np.inf or maximum == np.inf:
        raise ValueError(f"{name} contains infinity, or a number too large for float64.")


def check_length(length: int, n_rows: int, name: str) -> None:
    if length != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent lengths: X has {n_rows} rows and {name} has {length}."
        )


def read_values(values: Any, name: str) -> Array:
    """Return `values` as an unmasked NumPy or CuPy array, of any shape and dtype."""
    if is_dask_frame(values):
        raise TypeError(
            f"{name} is a Dask data frame or series, which Dask may have sorted by index, but X is "
            f"in memory. Pass it in the row order of X, as {name}.compute().loc[X.index]."
        )
    array = as_array(values, name)
    if isinstance(array, np.ma.MaskedArray):
        if np.ma.is_masked(array):
            raise make_missing_value_error(name)
        return np.asarray(array.data)
    return array


def as_floats(vector: Array, name: str) -> Array:
    """Convert a 1-D array to contiguous float64, without a copy if it already is."""
    if vector.dtype.kind == "O":
        return convert_objects_to_floats(vector, name)
    check_real(vector, name)
    if is_on_gpu(vector):
        return get_namespace(vector).ascontiguousarray(vector, dtype=np.float64)
    with np.errstate(over="ignore"):
        return vector.astype(np.float64, order="C", copy=not vector.flags.aligned)


def to_same_device(vector: Array, block: Array | None) -> Array:
    """Return `vector` on the GPU if `block` is there, and otherwise on the host."""
    return get_namespace(block).asarray(vector) if is_on_gpu(block) else to_host(vector)
