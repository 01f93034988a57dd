"""Conversion of arrays, nested lists and object columns to the numeric blocks of a `Table`."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputree.data.adapters.gpu import is_cudf, to_cupy
from gputree.data.adapters.temporal import TIME_TYPES
from gputree.data.validation import EXACT_INTEGER_LIMIT, check_precision, make_precision_error
from gputree_kernels.core.arrays import Array, is_on_gpu

BUILTIN_NUMERIC_TYPES = frozenset({float, int, bool, type(None)})

# float() accepts some of these ("1.5", a NumPy date), but none is a real number.
_NON_NUMERIC_TYPES = {
    "text values": (str, bytes),
    "dates or durations": TIME_TYPES,
    "times of day": (datetime.time,),
    "complex numbers": (complex, np.complexfloating),
}
_DESCRIPTION_BY_DTYPE_KIND = {
    **dict.fromkeys("UST", "text values"),
    **dict.fromkeys("Mm", "dates or durations"),
}
# The dtypes that kernels read directly. A byte-swapped dtype does not equal its native one.
_KERNEL_DTYPES = frozenset(np.dtype(code) for code in "fd" + np.typecodes["AllInteger"])


def make_non_numeric_error(description: str, type_description: str) -> ValueError:
    return ValueError(
        f"{description} holds {type_description}, which are not supported there. "
        "Encode the values as numbers first."
    )


def is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def convert_objects_to_floats(
    values: Array, description: str, types: set[type] | None = None
) -> Array:
    """Convert a 1-D object array to float64, with NaN for None and pandas' NA.

    `description` names the array in messages. `types` are the types of its values, if known.
    """
    types = types or set(map(type, values))
    for type_description, rejected_types in _NON_NUMERIC_TYPES.items():
        if any(issubclass(value_type, rejected_types) for value_type in types):
            raise make_non_numeric_error(description, type_description)
    try:
        if types <= BUILTIN_NUMERIC_TYPES:
            return values.astype(np.float64)
        return np.array([np.nan if is_missing(value) else float(value) for value in values])
    except OverflowError:
        raise ValueError(f"{description} holds a number too large for float64 precision.") from None
    except (TypeError, ValueError) as error:
        raise TypeError(f"{description} holds something that is not a number: {error}") from None


def read_object_numbers(
    values: Array, types: set[type], column_name: object, training: bool
) -> Array:
    floats = convert_objects_to_floats(values, f"Column {column_name!r} of X", types)
    if training and (
        not types <= BUILTIN_NUMERIC_TYPES or (np.abs(floats) >= EXACT_INTEGER_LIMIT).any()
    ):
        is_non_missing = ~np.isnan(floats)
        if len(set(values[is_non_missing])) > len(np.unique(floats[is_non_missing])):
            raise make_precision_error(column_name)
    return floats


def as_array(values: Any, name: str) -> Array:
    """Return `values` as a NumPy, masked or CuPy array, without a copy where possible."""
    if isinstance(values, np.ma.MaskedArray):
        return values
    if (gpu_array := to_cupy(values, name)) is not None:
        return gpu_array
    if is_cudf(values, "Series"):  # Text or nulls, which CuPy cannot hold.
        values = values.to_pandas()
    if issparse(values):
        raise TypeError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from None
    if isinstance(values, list | tuple) and _may_be_coerced(array):
        objects = np.array(values, dtype=object)
        types = set(map(type, objects.flat))
        if len(types) > 1 or not types <= {str, bytes, float, int, array.dtype.type}:
            return objects
    return array


def _may_be_coerced(array: Array) -> bool:
    """Whether NumPy may have coerced a mixed list: numbers to text, or large integers to floats."""
    if array.dtype.kind == "f":
        return bool((np.abs(array) >= np.float64(EXACT_INTEGER_LIMIT)).any())
    return array.dtype.kind in "US"


def check_real(array: Array, description: str) -> None:
    kind = array.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {description} holds complex numbers.")
    if kind not in "biuf":
        raise make_non_numeric_error(
            description, _DESCRIPTION_BY_DTYPE_KIND.get(kind, f"{array.dtype} values")
        )


def get_copy_itemsize(dtype: np.dtype) -> int:
    """Return the bytes per element that reading an array of `dtype` allocates."""
    return 0 if dtype in _KERNEL_DTYPES or dtype.kind == "b" else min(max(dtype.itemsize, 4), 8)


def is_kernel_compatible(values: object, training: bool) -> bool:
    """Whether `read_block` would have nothing to convert or to check."""
    if type(values) is not np.ndarray or (dtype := values.dtype) not in _KERNEL_DTYPES:
        return False
    return values.flags.aligned and not (training and dtype.kind != "f" and dtype.itemsize == 8)


def read_block(array: Array, column_names: Sequence[object], training: bool) -> Array:
    """Convert a numeric 2-D array to a form that kernels read, without a copy where possible."""
    if isinstance(array, np.ma.MaskedArray):
        return _read_masked(array, column_names, training)
    dtype = array.dtype
    if dtype not in _KERNEL_DTYPES:
        check_real(array, f"Column {column_names[0]!r} of X")
    if training:
        check_precision(array, column_names)
    if dtype in _KERNEL_DTYPES and (is_on_gpu(array) or array.flags.aligned):
        return array
    if dtype.kind == "b":
        return array.view(np.uint8)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return array.astype(dtype.newbyteorder("="))


def _read_masked(
    array: np.ma.MaskedArray[Any, Any], column_names: Sequence[object], training: bool
) -> Array:
    data = np.asarray(array.data)
    if not np.ma.is_masked(array):
        return read_block(data, column_names, training)
    # Masked data must not fail a check, so an unmasked value of the same column replaces it.
    first_unmasked = data[array.mask.argmin(axis=0), np.arange(data.shape[1])]
    first_unmasked[array.mask.all(axis=0)] = 0
    block = read_block(np.where(array.mask, first_unmasked, data), column_names, training)
    block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
    block[array.mask] = np.nan
    return block
