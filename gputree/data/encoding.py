"""Conversion of a `Source` to a `Table`.

`fit_encode_table` infers the `Schema` in training. `encode_table` and `read_prediction_table`
apply it to later inputs, so that equal values become equal numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputree.data import categories
from gputree.data.adapters.arrays import read_block
from gputree.data.adapters.columns import ColumnParseOptions, read_column_data
from gputree.data.adapters.dictionary import DictionaryEncodedColumn
from gputree.data.adapters.gpu import import_cupy, is_cudf
from gputree.data.adapters.source import MAX_SMALL_BATCH_ROWS, Source, check_shape, open_source
from gputree.data.adapters.sparse import read_sparse_block
from gputree.data.adapters.temporal import TemporalColumn, are_comparable, convert_times
from gputree.data.fast_encoding import try_encode_column, try_look_up_codes
from gputree.data.schema import NUMERIC_COLUMN, Category, Column, Schema
from gputree.data.table import Table
from gputree.data.validation import check_columns, warn_caller
from gputree_kernels.backends.cpu.pool import count_threads, parallel_for
from gputree_kernels.core.arrays import Array

_MIN_ROWS_FOR_THREADS = 20_000


class CategoryOptions(NamedTuple):
    """The estimator's parameters that decide which features are categorical, and their codes."""

    feature_indices: frozenset[int] | None = None  # None selects the features by dtype.
    min_size: int = 1
    unmerged_categories: frozenset[Any] = frozenset()  # Keep a separate code, however rare.


def fit_encode_table(
    source: Source,
    category_options: CategoryOptions,
    positive_weight_mask: Array | None,
    n_jobs: int | None,
) -> tuple[Table, Schema]:
    """Infer the schema of `source` and encode it.

    `positive_weight_mask` selects the samples with weight > 0, and is None if all have.
    """
    columns = [NUMERIC_COLUMN] * len(source.column_names)
    warnings: dict[int, str] = {}
    categorical_indices = category_options.feature_indices or frozenset()

    def fit_column(index: int) -> Array:
        options = ColumnParseOptions(source.column_names[index], True, index in categorical_indices)
        data = read_column_data(source.get_column(index), options)
        if isinstance(data, DictionaryEncodedColumn):
            columns[index], encoded, warnings[index] = _fit_dictionary_column(
                data, options, category_options, positive_weight_mask
            )
            if columns[index].is_categorical and categories.has_bytes(data):
                columns[index] = columns[index]._replace(is_bytes=True)
            return encoded
        if isinstance(data, TemporalColumn):
            check_temporal_column(options)
            columns[index] = data.column
            return data.values
        return data

    blocks = _read_blocks(source, categorical_indices, fit_column, True, n_jobs)
    emit_column_warnings(warnings, source.column_names)
    schema = Schema(tuple(columns), source.names)
    return Table(blocks, source.n_rows, len(columns), source.names, schema.n_categories), schema


def check_temporal_column(options: ColumnParseOptions) -> None:
    """Raise if a column of dates or durations is declared categorical."""
    if options.is_categorical:
        raise ValueError(
            f"{options.description} holds dates or durations, which split as numbers. "
            "Leave it out of categorical_features, or turn it into text."
        )


def emit_column_warnings(warnings: dict[int, str], column_names: Sequence[object]) -> None:
    """Emit the non-empty `warnings`, which are keyed by column index, in column order."""
    for index, warning in sorted(warnings.items()):
        if warning:
            warn_caller(f"Column {column_names[index]!r} of X {warning}")


def _fit_dictionary_column(
    data: DictionaryEncodedColumn,
    options: ColumnParseOptions,
    category_options: CategoryOptions,
    positive_weight_mask: Array | None,
) -> tuple[Column, Array, str]:
    """Return the fitted column, the encoded values, and a warning or ""."""
    data = categories.normalize_categories(data, options.description)
    if data.kind == "ordered":
        column = categories.fit_ordered_column(data)
        return column, categories.encode_categories(data, column), ""
    sample_counts = categories.count_category_samples(data, positive_weight_mask)
    column, warning = infer_column_type(sample_counts, data.kind, options, category_options)
    if column.is_categorical:
        return column, categories.encode_categories(data, column), warning
    return column, categories.parse_numbers(data, options.column_name, training=True), warning


def infer_column_type(
    sample_counts: dict[Category, int],
    kind: str,
    options: ColumnParseOptions,
    category_options: CategoryOptions,
) -> tuple[Column, str]:
    """Decide whether unordered values are numeric or categorical. Also return a warning or ""."""
    is_excluded = category_options.feature_indices is not None and not options.is_categorical
    is_inferred = category_options.feature_indices is None and kind == "values"
    if (is_excluded or is_inferred) and categories.are_numbers(sample_counts):
        warning = (
            "holds numbers written as text, and is read as numbers. Convert it to numbers or to "
            "categories, or set categorical_features, to say which it is."
        )
        return NUMERIC_COLUMN, warning if is_inferred else ""
    if is_excluded and not all(map(categories.is_number, sample_counts)):
        raise ValueError(
            f"{options.description} holds text, such as {_get_first_text(sample_counts)!r}, but "
            "categorical_features leaves it out. Add it there, or use 'from_dtype'."
        )
    column = categories.fit_categorical_column(
        sample_counts, category_options.min_size, category_options.unmerged_categories
    )
    if options.is_categorical:
        return column, ""
    return column, _get_category_warning(column, sum(sample_counts.values()), is_inferred)


def _get_first_text(values: Collection[Category]) -> Category:
    return min(str(value) for value in values if not categories.is_number(value))


def _get_category_warning(column: Column, n_rows: int, is_inferred: bool) -> str:
    if is_inferred and len(column.labels) >= categories.HIGH_CARDINALITY:
        subset = column.labels[:: len(column.labels) // 1000 + 1]
        if sum(map(categories.is_number, subset)) >= 0.9 * len(subset):
            return (
                f"holds mostly numbers, but also text such as {_get_first_text(column.labels)!r}, "
                "so it is read as categories. Replace that text with missing values to split it "
                "as numbers."
            )
        if all(map(categories.is_date_text, subset)):
            return (
                "holds dates written as text, and is read as categories. "
                "Convert it to dates to split it by time."
            )
    if str in column.category_types and categories.has_id_cardinality(column.n_categories, n_rows):
        return (
            f"looks like an ID: it has {column.n_categories:,} distinct values in {n_rows:,} rows, "
            "which a tree can memorise. Drop it, or raise min_category_size."
        )
    return ""


def read_prediction_table(
    X: Any, schema: Schema, model: str, n_jobs: int | None = None, keeps_sparse: bool = False
) -> Table:
    """Validate `X` against `schema` and encode it. `model` names the estimator in messages."""
    if type(X) is np.ndarray and X.dtype.kind in "fiu" and not schema.encoded_features:
        check_shape(X.shape)
        n_rows, n_columns = X.shape
        check_columns(n_columns, None, schema, model)
        return Table((read_block(X, range(n_columns), False),), n_rows, n_columns)
    is_numeric = not schema.encoded_features
    source = open_source(X, allow_rounding=is_numeric, keeps_sparse=keeps_sparse and is_numeric)
    check_columns(len(source.column_names), source.names, schema, model)
    return encode_table(source, schema, n_jobs)


def encode_table(source: Source, schema: Schema, n_jobs: int | None) -> Table:
    """Encode `source`, whose columns must correspond to those of the fitted `schema`."""

    def encode_feature(index: int) -> Array:
        return encode_column(
            source.get_column(index), schema.columns[index], source.column_names[index]
        )

    blocks = _read_blocks(source, schema.encoded_features, encode_feature, False, n_jobs)
    return Table(blocks, source.n_rows, len(schema.columns), source.names, schema.n_categories)


def encode_column(values: Any, column: Column, column_name: object) -> Array:
    """Encode `values` as the fitted `column`. Raises ValueError if they are of another kind."""
    if (encoded := try_encode_column(values, column)) is not None:
        return encoded
    options = ColumnParseOptions(column_name, False, column.is_categorical)
    data = read_column_data(values, options)
    if isinstance(data, DictionaryEncodedColumn):
        return _encode_dictionary_column(data, column, options)
    actual, numbers = data if isinstance(data, TemporalColumn) else (NUMERIC_COLUMN, data)
    if actual.kind == column.kind == "number":
        return numbers
    if actual.kind != "number" and are_comparable(actual, column):
        return convert_times(numbers, actual, column)
    # A column that is all missing, in training or now, has an arbitrary inferred dtype.
    if (column.is_categorical and not column.labels) or bool((numbers != numbers).all()):
        return numbers * np.nan
    raise _make_kind_mismatch_error(options, _describe_column(actual), column)


def _encode_dictionary_column(
    data: DictionaryEncodedColumn, column: Column, options: ColumnParseOptions
) -> Array:
    if column.is_categorical and (codes := try_look_up_codes(data.dictionary, column)) is not None:
        return data.gather(codes)
    data = categories.match_intervals(data, column)
    data = categories.normalize_categories(data, options.description)

    def is_compatible(value: Category | None) -> bool:
        if column.kind == "number":
            return categories.is_number(value)
        if value is None or not column.labels:
            return value is None or column.is_categorical
        types = column.category_types
        return str in types if type(value) is str else types != {str}

    # For a categorical feature, only the type of a value decides whether it is compatible.
    one_per_type = dict(zip(map(type, data.dictionary), data.dictionary, strict=True)).values()
    if not all(map(is_compatible, one_per_type if column.is_categorical else data.dictionary)):
        for value in sorted(categories.count_category_samples(data, None), key=str):
            if not is_compatible(value):
                actual = "text" if type(value) is str else "numbers"
                raise _make_kind_mismatch_error(options, f"{actual}, such as {value!r}", column)
    if column.kind == "number":
        return categories.parse_numbers(data, options.column_name, training=False)
    return categories.encode_categories(data, column)


def _describe_column(column: Column) -> str:
    if column.is_categorical:
        return f"categories, such as {column.labels[0]!r}"
    if column.kind == "datetime":
        return f"datetimes {'with' if column.time_zone else 'without'} a time zone"
    return f"{column.kind}s"


def _make_kind_mismatch_error(
    options: ColumnParseOptions, actual: str, fitted: Column
) -> ValueError:
    return ValueError(
        f"{options.description} holds {actual}, but the model was fitted on "
        f"{_describe_column(fitted)}."
    )


def _read_blocks(
    source: Source,
    encoded_features: Collection[int],
    read_column: Callable[[int], Array],
    training: bool,
    n_jobs: int | None,
) -> tuple[Array, ...]:
    """Build `Table.blocks`. A numeric array is not copied, except for its `encoded_features`."""
    array, names = source.array, source.column_names
    if array is None and is_cudf(source.columns[0], "Series"):
        upload = import_cupy("X").asarray
        return tuple(upload(read_column(index))[:, None] for index in range(len(names)))
    if issparse(array):
        return (read_sparse_block(array, training),)
    separate_columns: Sequence[int]
    blocks: dict[int, Array]  # By the index of their first column.
    if array is None or array.dtype.kind in "OUSTMm":
        if source.n_rows <= MAX_SMALL_BATCH_ROWS:
            return (_stack_columns(np.array, list(map(read_column, range(len(names))))),)
        separate_columns, blocks = range(len(names)), {}
    elif not encoded_features:
        return (read_block(array, names, training),)
    else:
        separate_columns, blocks = sorted(encoded_features), {}
        for previous, stop in zip(
            [-1, *separate_columns], [*separate_columns, len(names)], strict=True
        ):
            span = slice(previous + 1, stop)
            if stop > previous + 1:
                blocks[previous + 1] = read_block(array[:, span], names[span], training)

    def store_column(index: int, worker_id: int) -> None:
        blocks[index] = read_column(index)[:, None]

    # Object arrays hold the GIL, and worker threads would not inherit the current GPU.
    use_threads = source.n_rows >= _MIN_ROWS_FOR_THREADS and (
        array is None or (isinstance(array, np.ndarray) and array.dtype.kind != "O")
    )
    parallel_for(store_column, separate_columns, count_threads(n_jobs) if use_threads else 1)
    sorted_blocks = tuple(blocks[start] for start in sorted(blocks))
    if source.n_rows <= MAX_SMALL_BATCH_ROWS and not training and isinstance(array, np.ndarray):
        return (_stack_columns(np.concatenate, [block.T for block in sorted_blocks]),)
    return sorted_blocks


def _stack_columns(stack: Callable[..., Array], columns: list[Array]) -> Array:
    """Build one float block. Splits compare in float64 anyway, so no prediction changes."""
    dtype = np.result_type(np.float32, *{column.dtype for column in columns})
    return stack(columns, dtype=dtype).T
