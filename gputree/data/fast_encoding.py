"""Fast paths of `encoding.encode_column` for the common column types, for prediction.

Each `try_*` function returns what `encode_column` would, or None to fall back to its general path,
which raises the errors.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np

from gputree.data.adapters.arrays import BUILTIN_NUMERIC_TYPES, is_kernel_compatible, is_missing
from gputree.data.adapters.dataframes import (
    Library,
    get_column_library,
    try_read_numbers,
    unwrap_arrow,
)
from gputree.data.adapters.dictionary import gather_values, read_arrow_indices, read_polars_indices
from gputree.data.categories import get_category_codes
from gputree.data.schema import Column
from gputree_kernels.core.arrays import Array

# For more values than this, the column's library matches or deduplicates them faster than a dict.
MAX_PYTHON_LOOKUPS = 256


def try_encode_column(values: Any, column: Column) -> Array | None:
    library = get_column_library(values.__class__)
    if column.kind == "number":
        numbers = (
            try_read_numbers(values, library, False) if library else _convert_object_numbers(values)
        )
        return numbers if is_kernel_compatible(numbers, training=False) else None
    return _try_encode_categories(values, library, column) if column.is_categorical else None


def _convert_object_numbers(values: Array) -> Array:
    if type(values) is np.ndarray and values.dtype.kind == "O":
        with contextlib.suppress(OverflowError):
            if BUILTIN_NUMERIC_TYPES.issuperset(map(type, values)):
                return values.astype(np.float64)
    return values


def _try_encode_categories(values: Any, library: Library | None, column: Column) -> Array | None:
    is_short = len(values) <= MAX_PYTHON_LOOKUPS
    if library == "pandas" and hasattr(values.dtype, "categories"):
        dictionary = values.dtype.categories
        if len(dictionary) <= MAX_PYTHON_LOOKUPS:
            return _gather_codes(try_look_up_codes(dictionary.tolist(), column), values.codes)
        if not is_short:
            return _gather_codes(
                try_encode_column(unwrap_arrow(dictionary.array), column), values.codes
            )
    if library == "pyarrow" and hasattr(values.type, "ordered"):
        if values.num_chunks != 1:
            return None
        chunk = values.chunk(0)
        if (
            is_short
            and len(chunk.dictionary) > MAX_PYTHON_LOOKUPS
            and _is_arrow_string(chunk.dictionary)
        ):
            return try_look_up_codes(chunk.dictionary_decode().to_pylist(), column)
        dictionary = sys.modules["pyarrow"].chunked_array([chunk.dictionary])
        return _gather_codes(
            try_encode_column(dictionary, column), read_arrow_indices(chunk.indices)
        )
    if not is_short:
        return _try_match_text(values, library, column) if column.category_types == {str} else None
    if library in ("polars", "pyarrow"):
        return try_look_up_codes(
            values.to_list() if library == "polars" else values.to_pylist(), column
        )
    # `tolist` may convert datetime64 and timedelta64 values to integers.
    keeps_types = library or (type(values) is np.ndarray and values.dtype.kind in "biufOUT")
    return try_look_up_codes(values.tolist(), column) if keeps_types else None


def try_look_up_codes(values: list[Any], column: Column) -> Array | None:
    """Encode Python `values` if each is missing or has the type of a fitted category."""
    for value_type in set(map(type, values)) - column.category_types - {type(None)}:
        instances = (value for value in values if type(value) is value_type)
        if value_type.__name__ not in ("float", "NAType") or not all(map(is_missing, instances)):
            return None
    return get_category_codes(values, column)


def _try_match_text(values: Any, library: Library | None, column: Column) -> Array | None:
    """Encode a text column without creating a Python string for any value."""
    polars, arrow = sys.modules.get("polars"), sys.modules.get("pyarrow")
    with contextlib.suppress(UnicodeError):  # A Python string may not be encodable as UTF-8.
        if arrow and library == "pyarrow" and _is_arrow_string(values):
            from pyarrow.compute import index_in

            categories = column.convert_categories(arrow.array)
            indices = index_in(values, categories.cast(values.type)).combine_chunks()
            return _gather_codes(column.float_codes, read_arrow_indices(indices))
        if polars and library == "polars" and values.dtype == polars.String:
            indices = values.cast(column.convert_categories(polars.Enum), strict=False)
            return _gather_codes(column.float_codes, read_polars_indices(indices))
    return None


def _is_arrow_string(values: Any) -> bool:
    """Whether the type is one of the string types that all Arrow compute functions support."""
    return str(values.type) in ("string", "large_string")


def _gather_codes(codes: Array | None, indices: Array) -> Array | None:
    return None if codes is None else gather_values(codes, indices)
