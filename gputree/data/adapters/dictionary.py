"""Dictionary encoding of columns.

The *dictionary* holds a column's distinct values, and *indices* hold each row's index in it. To
*factorize* a column is to compute both.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from gputree.data.adapters.dataframes import get_column_library
from gputree_kernels.core.arrays import Array, get_namespace, to_host

MISSING_INDEX = -1
_ARROW_TEXT_TYPES = (
    "string",
    "large_string",
    "string_view",
    "binary",
    "large_binary",
    "binary_view",
)


class DictionaryEncodedColumn(NamedTuple):
    """A column as `dictionary[indices]`, with `MISSING_INDEX` for a null.

    `dictionary` may have duplicate, missing and unused values. Its order is significant only if
    `kind` is "ordered". `kind` is "values" if the column did not have a categorical dtype.
    """

    dictionary: list[Any]
    indices: Array
    kind: Literal["values", "category", "ordered"] = "values"

    def gather(self, values: Array) -> Array:
        return gather_values(values, self.indices)


def gather_values(values: Array, indices: Array) -> Array:
    """Return `values[indices]` for float `values`, with NaN at `MISSING_INDEX`."""
    padded = np.empty(len(values) + 1, values.dtype)
    padded[:-1], padded[MISSING_INDEX] = values, np.nan
    return get_namespace(indices).asarray(padded).take(indices)


def drop_unused_values(data: DictionaryEncodedColumn) -> DictionaryEncodedColumn:
    """Keep only the dictionary values that occur: for a few rows with many categories."""
    used_values, indices = np.unique(data.indices, return_inverse=True)
    dictionary = [
        None if index == MISSING_INDEX else data.dictionary[index] for index in used_values.tolist()
    ]
    return DictionaryEncodedColumn(dictionary, indices, data.kind)


def factorize_native(column: Any) -> DictionaryEncodedColumn | None:
    """Factorize a text or categorical column in its library's native code, or return None."""
    library = get_column_library(column.__class__)
    if library == "pandas" and hasattr(dtype := column.dtype, "categories"):
        kind: Any = "ordered" if dtype.ordered else "category"
        return DictionaryEncodedColumn(dtype.categories.tolist(), column.codes, kind)
    if library == "pyarrow":
        is_supported = hasattr(column.type, "ordered") or str(column.type) in _ARROW_TEXT_TYPES
        return _factorize_arrow(column) if is_supported else None
    if library == "polars":
        polars = sys.modules["polars"]
        if isinstance(column.dtype, polars.String | polars.Categorical | polars.Enum):
            return _factorize_polars(column, polars)
    return None


def factorize_objects(values: Array) -> DictionaryEncodedColumn:
    """Factorize a 1-D object array. Raises TypeError if a value is unhashable."""
    index_by_value: dict[Any, int] = defaultdict(count().__next__)
    indices = np.fromiter(map(index_by_value.__getitem__, values.tolist()), np.int32, len(values))
    return DictionaryEncodedColumn(list(index_by_value), indices)


def factorize_numbers(values: Array) -> DictionaryEncodedColumn:
    """Factorize a numeric 1-D NumPy or CuPy array. The indices stay on its device."""
    xp = get_namespace(values)
    values = xp.ascontiguousarray(values)
    if values.dtype.kind == "f" and not bool((is_non_missing := values == values).all()):
        return insert_missing_rows(factorize_numbers(values[is_non_missing]), is_non_missing)
    if len(values) and values.dtype.kind != "b":
        # Integers in a short range serve as indices after an offset, which avoids a sort.
        minimum, maximum = float(values.min()), float(values.max())
        if -(2**31) < minimum <= maximum < 2**31 and maximum - minimum <= min(
            128 + 4 * len(values), 2**30
        ):
            integers = values.astype(np.int32)
            if values.dtype.kind != "f" or bool((integers == values).all()):
                integers -= int(minimum)
                return _factorize_range(integers, range(int(minimum), int(maximum) + 1))
    sorted_values = values.copy()
    sorted_values.sort()  # Several times faster than `unique`, which hashes.
    distinct = xp.concatenate(
        [sorted_values[:1], sorted_values[1:][sorted_values[1:] != sorted_values[:-1]]]
    )
    return DictionaryEncodedColumn(to_host(distinct).tolist(), xp.searchsorted(distinct, values))


def _factorize_range(indices: Array, value_range: range) -> DictionaryEncodedColumn:
    """Drop the unused values of a long range, since each costs a Python object."""
    if len(value_range) <= 128 + len(indices) // 16:
        return DictionaryEncodedColumn(list(value_range), indices)
    xp = get_namespace(indices)
    is_used = xp.zeros(len(value_range), bool)
    is_used[indices] = True
    used_values = to_host(xp.flatnonzero(is_used)) + value_range.start
    return DictionaryEncodedColumn(
        used_values.tolist(), (is_used.cumsum(dtype=np.int32) - 1).take(indices)
    )


def insert_missing_rows(
    non_missing: DictionaryEncodedColumn, is_non_missing: Array
) -> DictionaryEncodedColumn:
    """Return the encoding of a full column, given that of its non-missing rows."""
    indices = get_namespace(is_non_missing).full(len(is_non_missing), MISSING_INDEX, np.int32)
    indices[is_non_missing] = non_missing.indices
    return non_missing._replace(indices=indices)


def _factorize_arrow(column: Any) -> DictionaryEncodedColumn:
    """Factorize a chunked array of strings or of dictionaries."""
    is_dictionary = hasattr(column.type, "ordered")
    dictionary: list[Any] = []
    chunk_indices, chunk_dictionary, offset = [], None, 0
    for chunk in (column if is_dictionary else column.dictionary_encode()).chunks:
        if chunk_dictionary is None or not chunk.dictionary.equals(chunk_dictionary):
            chunk_dictionary, offset = chunk.dictionary, len(dictionary)
            dictionary += chunk_dictionary.to_pylist()
        indices = read_arrow_indices(chunk.indices)
        chunk_indices.append(
            np.where(indices < 0, indices, indices + offset) if offset else indices
        )
    all_indices = chunk_indices[0] if len(chunk_indices) == 1 else np.concatenate(chunk_indices)
    if not is_dictionary:
        return DictionaryEncodedColumn(dictionary, all_indices)
    return DictionaryEncodedColumn(
        dictionary, all_indices, "ordered" if column.type.ordered else "category"
    )


def read_arrow_indices(indices: Any) -> Array:
    if not indices.null_count:
        return indices.to_numpy().astype(np.int32, copy=False)
    return indices.cast("int32").fill_null(MISSING_INDEX).to_numpy()


def _factorize_polars(series: Any, polars: Any) -> DictionaryEncodedColumn:
    """Factorize a String, Categorical or Enum series."""
    if series.dtype == polars.Enum:
        return DictionaryEncodedColumn(
            series.dtype.categories.to_list(), read_polars_indices(series), "ordered"
        )
    if series.dtype == polars.String:
        distinct = series.unique().drop_nulls()
        return DictionaryEncodedColumn(
            distinct.to_list(), read_polars_indices(series.cast(polars.Enum(distinct)))
        )
    # The codes index categories that other columns share, so read each value from one of its rows.
    codes = read_polars_indices(series)
    row_by_code = np.full(int(codes.max()) + 2, -1, np.int32)
    row_by_code[codes := codes.astype(np.intp)] = np.arange(len(codes), dtype=np.int32)
    is_used = row_by_code >= 0
    index_by_code = np.cumsum(is_used, dtype=np.int32) - 1
    return DictionaryEncodedColumn(
        series[row_by_code[is_used]].to_list(), index_by_code.take(codes), "category"
    )


def read_polars_indices(series: Any) -> Array:
    codes = series.to_physical()
    if codes.null_count():
        codes = codes.cast(sys.modules["polars"].Int32).fill_null(MISSING_INDEX)
    return codes.to_numpy().astype(np.int32, copy=False)
