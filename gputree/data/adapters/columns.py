"""Parsing of one column from any library into numbers, a dictionary encoding, or times."""

from __future__ import annotations

import sys
from datetime import datetime
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gputree.data.adapters.arrays import (
    check_real,
    is_kernel_compatible,
    is_missing,
    make_non_numeric_error,
    read_block,
    read_object_numbers,
)
from gputree.data.adapters.dataframes import as_column, get_column_library, try_read_numbers
from gputree.data.adapters.dictionary import (
    MISSING_INDEX,
    DictionaryEncodedColumn,
    drop_unused_values,
    factorize_native,
    factorize_numbers,
    factorize_objects,
    insert_missing_rows,
)
from gputree.data.adapters.gpu import has_numeric_dtype, is_cudf
from gputree.data.adapters.temporal import (
    TIME_TYPES,
    TemporalColumn,
    check_time_precision,
    get_time_zone_name,
    read_time,
    read_times,
)
from gputree.data.validation import EXACT_INTEGER_LIMIT, make_precision_error
from gputree_kernels.core.arrays import Array, get_namespace

# An `Array` is a 1-D numeric array in a form that kernels read.
type ColumnData = Array | DictionaryEncodedColumn | TemporalColumn

_NON_NUMPY_DTYPES = (nw.Int128, nw.UInt128, nw.Decimal)
_NON_FLOAT_TYPES = (str, bytes, *TIME_TYPES)


class ColumnParseOptions(NamedTuple):
    column_name: object  # The column's name or index, for messages.
    training: bool  # Only training needs the precision check.
    is_categorical: bool  # Whether to read numbers as categories.

    @property
    def description(self) -> str:
        """The column as error messages name it."""
        return f"Column {self.column_name!r} of X"


def read_column_data(column: Any, options: ColumnParseOptions) -> ColumnData:
    library = get_column_library(column.__class__)
    if library is None:
        read = _read_cudf if is_cudf(column, "Series") else _read_array
        return read(column, options)
    numbers = (
        None if options.is_categorical else try_read_numbers(column, library, options.training)
    )
    if numbers is not None:
        return _read_array(numbers, options)
    data = factorize_native(column)
    if data is not None:
        needs_order = options.training and data.kind == "ordered"
        if len(data.dictionary) > 2 * len(column) and not needs_order:
            data = drop_unused_values(data)
        return _convert_if_temporal(data, options)
    if library == "pandas":
        return _read_pandas(column, options)
    return _read_series(nw.from_native(column, series_only=True), options)


def _read_cudf(series: Any, options: ColumnParseOptions) -> ColumnData:
    """Numbers, text and categories stay on the GPU. Other types are converted on the host."""
    if has_numeric_dtype(series):
        if not series.null_count:
            return _read_array(series.to_cupy(copy=False), options)
        return _read_non_missing(series.dropna().to_cupy(), series.notna().to_cupy(), options)
    kind: Any = "values"
    if hasattr(series.dtype, "categories"):
        kind = "ordered" if series.dtype.ordered else "category"
    elif str(series.dtype) not in ("object", "str", "string"):
        return read_column_data(as_column(series.to_arrow()), options)
    encoded = series.astype("category").cat
    codes = encoded.codes.astype(np.int32).fillna(MISSING_INDEX).to_cupy()
    data = DictionaryEncodedColumn(encoded.categories.to_arrow().to_pylist(), codes, kind)
    return _convert_if_temporal(data, options)


def _read_pandas(column: Any, options: ColumnParseOptions) -> ColumnData:
    dtype = column.dtype
    if isinstance(dtype, np.dtype | sys.modules["pandas"].SparseDtype):
        return _read_array(np.asarray(column), options)
    if dtype.kind == "M":
        utc_values = column.tz_convert(None).to_numpy()
        return read_times(
            utc_values, get_time_zone_name(dtype.tz), options.column_name, options.training
        )
    if dtype.kind in "biuf":
        is_non_missing = ~column.isna()
        return _read_non_missing(
            column[is_non_missing].to_numpy(dtype.type), is_non_missing, options
        )
    if dtype.type is str:
        return _read_array(column.to_numpy(object), options)
    return read_column_data(column.astype("category"), options)  # Periods and intervals.


def _read_series(series: nw.Series[Any], options: ColumnParseOptions) -> ColumnData:
    dtype, n_nulls = series.dtype, series.null_count()
    native = series.to_native()
    type_name = str(native.dtype if series.implementation.is_polars() else native.type)
    if type_name == "date64[ms]":
        return read_column_data(native.cast("date32"), options)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        time_zone = getattr(dtype, "time_zone", None)
        return read_times(native.to_numpy(), time_zone, options.column_name, options.training)
    if dtype in (nw.Object, nw.Binary) or (options.is_categorical and dtype in _NON_NUMPY_DTYPES):
        return _read_array(np.fromiter(series.to_list(), object), options)
    if not (dtype.is_numeric() or dtype == nw.Boolean or str(dtype) == "Float16"):
        # An all-null column has an arbitrary inferred dtype.
        if n_nulls == len(series):
            return DictionaryEncodedColumn([], np.full(n_nulls, MISSING_INDEX, np.int32))
        raise make_non_numeric_error(options.description, f"{type_name} values")
    if dtype in _NON_NUMPY_DTYPES:
        return _read_wide_numbers(series, options)
    if n_nulls == 0 or dtype.is_float():
        return _read_array(series.to_numpy(), options)
    return _read_non_missing(series.drop_nulls().to_numpy(), ~series.is_null().to_numpy(), options)


def _read_non_missing(
    values: Array, is_non_missing: Array, options: ColumnParseOptions
) -> ColumnData:
    """Read the non-missing `values`, and then insert the missing rows.

    Converting to floats with NaN first would round large integers before the precision check.
    """
    non_missing = _read_array(values, options)
    if isinstance(non_missing, DictionaryEncodedColumn):
        return insert_missing_rows(non_missing, is_non_missing)
    assert not isinstance(non_missing, TemporalColumn)
    dtype = np.promote_types(non_missing.dtype, np.float32)
    numbers = get_namespace(is_non_missing).full(len(is_non_missing), np.nan, dtype)
    numbers[is_non_missing] = non_missing
    return numbers


def _read_wide_numbers(series: nw.Series[Any], options: ColumnParseOptions) -> Array:
    widened = series.cast(nw.Float64)
    floats = widened.to_numpy()
    if options.training:
        # Counting distinct values is slow, and needless while float64 resolves the last digit.
        last_digit = 10.0 ** -getattr(series.dtype, "scale", 38)
        may_round = (np.abs(floats) >= last_digit * EXACT_INTEGER_LIMIT / 8).any()
        if may_round and widened.n_unique() < series.n_unique():
            raise make_precision_error(options.column_name)
    return floats


def _read_array(values: Array, options: ColumnParseOptions) -> ColumnData:
    kind = values.dtype.kind
    if not options.is_categorical and is_kernel_compatible(values, options.training):
        return values
    if isinstance(values, np.ma.MaskedArray) and (kind not in "biuf" or options.is_categorical):
        missing_value: Any = np.array("NaT", values.dtype) if kind in "Mm" else None
        return _read_array(
            np.where(np.ma.getmaskarray(values), missing_value, values.data), options
        )
    if kind in "Mm":
        return read_times(values, None, options.column_name, options.training)
    if kind in "OUST":
        return _read_objects(values, options)
    if options.is_categorical:
        check_real(values, options.description)
        return factorize_numbers(values)
    return read_block(values[:, None], [options.column_name], options.training)[:, 0]


def _read_objects(values: Array, options: ColumnParseOptions) -> ColumnData:
    if not (options.is_categorical or isinstance(values[0], str)):
        types = set(map(type, values))
        if types != {type(None)} and not any(
            issubclass(value_type, _NON_FLOAT_TYPES) for value_type in types
        ):
            return read_object_numbers(values, types, options.column_name, options.training)
    try:
        data = factorize_objects(values)
    except TypeError as error:
        raise TypeError(f"{options.description} holds an unhashable value: {error}") from None
    if datetime in map(type, data.dictionary) and any(map(_has_time_zone, data.dictionary)):
        # Python hashes the two occurrences of an ambiguous local time (`fold` 0 and 1) as equal.
        data = DictionaryEncodedColumn(values.tolist(), np.arange(len(values)))
    return _convert_if_temporal(data, options)


def _has_time_zone(value: object) -> bool:
    return getattr(value, "tzinfo", None) is not None


def _convert_if_temporal(
    data: DictionaryEncodedColumn, options: ColumnParseOptions
) -> DictionaryEncodedColumn | TemporalColumn:
    if not any(
        issubclass(value_type, TIME_TYPES) for value_type in set(map(type, data.dictionary))
    ):
        return data
    non_missing_indices = [
        index for index, value in enumerate(data.dictionary) if not is_missing(value)
    ]
    values = [data.dictionary[index] for index in non_missing_indices]
    is_time = [isinstance(value, TIME_TYPES) for value in values]
    if not any(is_time):
        return data
    if not all(is_time):
        raise ValueError(f"{options.description} mixes dates or durations with other values.")
    value_columns, numbers = zip(*map(read_time, values), strict=True)
    columns = set(value_columns)
    if len({(column.kind, column.time_zone is None) for column in columns}) > 1:
        raise ValueError(
            f"{options.description} mixes dates, durations, and datetimes with or without a time "
            "zone. Give it one type."
        )
    if options.training and len(set(map(type, values))) == 1:
        check_time_precision(len(set(values)), np.array(numbers), options.column_name)
    dictionary_values = np.full(len(data.dictionary), np.nan)
    dictionary_values[non_missing_indices] = numbers
    column = value_columns[0] if len(columns) == 1 else value_columns[0]._replace(time_zone="UTC")
    return TemporalColumn(column, data.gather(dictionary_values))
