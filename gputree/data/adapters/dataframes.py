"""Access to the columns of pandas, Polars and Arrow tables, at about a microsecond per column.

A *column* is a NumPy or CuPy array, a pandas extension array, a Polars series or an Arrow chunked
array. Narwhals handles only the rare dtypes: wrapping a column takes far longer than reading it.
"""

from __future__ import annotations

import sys
from functools import cache, partial
from operator import attrgetter
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from gputree.data.adapters.arrays import get_copy_itemsize
from gputree.data.validation import EXACT_INTEGER_LIMIT
from gputree_kernels.core.arrays import Array

type Library = Literal["pandas", "polars", "pyarrow"]

_FRAME_CLASS_NAMES: dict[Library, str] = {
    "pandas": "DataFrame",
    "polars": "DataFrame",
    "pyarrow": "Table",
}
_COLUMN_CLASS_NAMES: dict[Library, str] = {
    "pandas": "api.extensions.ExtensionArray",
    "polars": "Series",
    "pyarrow": "ChunkedArray",
}
_FLOAT_TYPE_NAMES = ("Float32", "Float64")
_INTEGER_TYPE_NAMES = tuple(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64))


def _find_library(class_names: dict[Library, str], cls: type) -> Library | None:
    """Return the library whose class in `class_names` is a base of `cls`, without importing any."""
    for library, name in class_names.items():
        if (module := sys.modules.get(library)) and issubclass(cls, attrgetter(name)(module)):
            return library
    return None


_get_frame_library = cache(partial(_find_library, _FRAME_CLASS_NAMES))
get_column_library = cache(
    partial(_find_library, _COLUMN_CLASS_NAMES)
)  # None for NumPy and CuPy arrays.


def as_frame(X: Any) -> Any:
    """Return `X` as a pandas, Polars or Arrow table, or None if it is not a data frame."""
    if _get_frame_library(X.__class__):
        return X
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(X, arrow.RecordBatch):
        return arrow.Table.from_batches([X])
    wrapped = nw.from_native(X, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    return wrapped.to_arrow() if isinstance(wrapped, nw.DataFrame) else None


def get_column_names(frame: Any) -> list[Any]:
    library = _get_frame_library(frame.__class__)
    if library == "pandas":
        return frame.columns.tolist()
    return frame.columns if library == "polars" else frame.schema.names


def get_frame_columns(frame: Any) -> list[Any]:
    library = _get_frame_library(frame.__class__)
    if library == "pandas":
        # The public `items` builds a series for each column, which takes many times as long.
        return list(map(unwrap_arrow, frame._iter_column_arrays()))
    return frame.get_columns() if library == "polars" else frame.columns


def as_column(vector: Any) -> Any:
    """Return the column of a pandas series or an unchunked Arrow array, or else `vector` itself."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(vector, pandas.Series):
        return unwrap_arrow(vector.array)
    return arrow.chunked_array([vector]) if arrow and isinstance(vector, arrow.Array) else vector


def unwrap_arrow(values: Any) -> Any:
    """Return the Arrow column that backs a pandas array, or else `values` itself."""
    if type(values) is not np.ndarray and getattr(values.dtype, "storage", None) == "pyarrow":
        return values.__arrow_array__()
    return values


def try_convert_to_array(frame: Any, allow_copy: bool, allow_rounding: bool) -> Array | None:
    """Return `frame` as a 2-D array if a single library call can convert it, and otherwise None."""
    library = _get_frame_library(frame.__class__)
    if library == "pandas":
        dtypes = set(frame.dtypes.tolist())
        if not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return None
        if len(dtypes) == 1:
            return frame.to_numpy() if allow_copy or _has_single_block(frame) else None
        are_numbers = all(dtype.kind in "biuf" for dtype in dtypes)
        return frame.to_numpy(np.float64) if allow_copy and allow_rounding and are_numbers else None
    if not allow_copy:
        return None
    types = set(
        map(type, frame.dtypes)
        if library == "polars"
        else (arrow_type.id for arrow_type in frame.schema.types)
    )
    if len(types) > 1 or not types <= _get_library_types(library, _FLOAT_TYPE_NAMES):
        return None
    if library == "polars":
        return frame.to_numpy()
    (batch,) = frame.combine_chunks().to_batches()
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def _has_single_block(frame: Any) -> bool:
    """Whether one array backs all the columns of a pandas frame. Only then is a row a view."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), next(frame._iter_column_arrays()))


@cache
def _get_library_types(library: Library, names: tuple[str, ...]) -> frozenset[Any]:
    """Return Polars' dtype classes, or Arrow's type IDs, for the dtypes in `names`."""
    module = sys.modules[library]
    if library == "polars":
        return frozenset(getattr(module, name) for name in names)
    return frozenset(module.type_for_alias(name).id for name in names)


def get_column_copy_itemsize(column: Any) -> int:
    """Return the bytes per row that reading `column` allocates."""
    library = get_column_library(column.__class__)
    if library is None:
        return get_copy_itemsize(column.dtype)
    if (first_row := try_read_numbers(column[:1], library, is_exact=False)) is None:
        return 4  # Most such columns hold categories.
    if library == "pandas":
        is_zero_copy = not column.isna().any()
    elif library == "polars":
        is_zero_copy = column.n_chunks() == 1 and not column.null_count()
    else:
        is_zero_copy = column.num_chunks == 1 and not column.null_count
    return 0 if is_zero_copy else max(first_row.itemsize, 4)


def try_read_numbers(column: Any, library: Library, is_exact: bool) -> Array | None:
    """Return an integer or float column as a NumPy array, with NaN for a null.

    Returns None for other dtypes, and if `is_exact` but nulls forced large integers to floats.
    """
    if library == "pandas":
        dtype = getattr(column.dtype, "numpy_dtype", None)
        if dtype is None or dtype.kind not in "biuf":
            return None
        if dtype.kind != "f" and not column.isna().any():
            return column.to_numpy(dtype)
        numbers = column.to_numpy(np.promote_types(dtype, np.float32), na_value=np.nan)
        is_integer = dtype.kind != "f"
    else:
        type_key = type(column.dtype) if library == "polars" else column.type.id
        is_integer = type_key not in _get_library_types(library, _FLOAT_TYPE_NAMES)
        if is_integer and type_key not in _get_library_types(library, _INTEGER_TYPE_NAMES):
            return None
        numbers = column.to_numpy()
    if is_exact and is_integer and numbers.dtype.kind == "f":
        return None if (np.abs(numbers) >= EXACT_INTEGER_LIMIT).any() else numbers
    return numbers
