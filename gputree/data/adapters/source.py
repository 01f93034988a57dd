"""`Source`: the user's `X` in any supported container, with its shape and columns identified."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputree.data.adapters.arrays import as_array, get_copy_itemsize
from gputree.data.adapters.dask import is_dask_collection
from gputree.data.adapters.dataframes import (
    as_frame,
    get_column_copy_itemsize,
    get_column_names,
    get_frame_columns,
    try_convert_to_array,
)
from gputree.data.adapters.gpu import import_cupy, is_cudf
from gputree.data.adapters.sparse import is_sparse_matrix, unwrap_sparse
from gputree.data.limits import NEGLIGIBLE_BYTES, check_available_memory, check_table_size
from gputree_kernels.core.arrays import Array, is_on_gpu

# Up to this many rows, copying a column costs less than processing it as a separate block.
MAX_SMALL_BATCH_ROWS = 1024
# A sparse matrix is made dense if that has at most this many values per stored value. It then takes
# no more memory to train on, and less time.
MAX_DENSE_RATIO = 4


class Source(NamedTuple):
    """`X` before encoding: either one 2-D `array`, or a data frame library's `columns`."""

    n_rows: int
    column_names: list[object] | range  # For messages: the frame's column labels, or indices.
    names: tuple[str, ...] | None  # The feature names, if all column labels are strings.
    array: Array | None
    columns: list[Any]

    @property
    def location(self) -> Array | None:
        """An array on the device that holds the columns, or None for a data frame on the host."""
        if self.array is None and is_cudf(self.columns[0], "Series"):
            return import_cupy("X").empty(0)  # type: ignore[no-any-return]
        return self.array

    def get_column(self, index: int) -> Any:
        return self.columns[index] if self.array is None else self.array[:, index]


class SourceSize(NamedTuple):
    """The size of `X`, for memory checks before it is encoded."""

    n_rows: int
    n_columns: int
    copy_bytes: int  # The bytes that encoding it will allocate.
    may_have_categories: bool


def open_source(
    X: Any,
    check: Callable[[SourceSize], None] | None = None,
    allow_rounding: bool = False,
    keeps_sparse: bool = False,
) -> Source:
    """Validate the shape and size of `X`, and wrap it as a `Source`.

    `check` is called for a large input, and may raise. `allow_rounding` permits converting all the
    numeric columns of a small data frame to float64. With `keeps_sparse`, `array` may be a SciPy
    sparse matrix.
    """
    if is_dask_collection(X):
        raise TypeError(
            "X is a Dask collection, which only fit, score, apply and the predicting methods of "
            "trees, forests and boosting take. Pass a sample that fits in memory."
        )
    if is_cudf(X, "DataFrame"):
        check_shape(X.shape)
        check_table_size(*X.shape)
        column_names = list(X.columns)
        return Source(
            len(X),
            column_names,
            get_feature_names(column_names),
            None,
            [X[name] for name in column_names],
        )
    if type(X) is not np.ndarray and is_sparse_matrix(X):
        matrix, names = unwrap_sparse(X)
        matrix = _open_sparse(matrix, check, keeps_sparse)
        return Source(matrix.shape[0], range(matrix.shape[1]), names, matrix, [])
    frame = None if isinstance(X, np.ndarray | list) else as_frame(X)
    if frame is None:
        dense = _open_array(X, check)
        return Source(len(dense), range(dense.shape[1]), None, dense, [])
    check_shape(shape := frame.shape)
    column_names, array = (
        get_column_names(frame),
        try_convert_to_array(frame, shape[0] <= MAX_SMALL_BATCH_ROWS, allow_rounding),
    )
    columns = get_frame_columns(frame) if array is None else []
    # Estimating the size of a short column takes longer than reading it.
    if _is_large((shape[0], shape[1] // (1 if shape[0] > 4 * MAX_SMALL_BATCH_ROWS else 16))):
        bytes_per_row = sum(map(get_column_copy_itemsize, columns))
        bytes_per_row += 0 if array is None else shape[1] * get_copy_itemsize(array.dtype)
        _check_copy(
            SourceSize(shape[0], shape[1], shape[0] * bytes_per_row, bytes_per_row > 0), check
        )
    return Source(shape[0], column_names, get_feature_names(column_names), array, columns)


def _open_sparse(X: Any, check: Callable[[SourceSize], None] | None, keeps_sparse: bool) -> Any:
    check_shape(shape := tuple(map(int, X.shape)))
    if keeps_sparse and shape[0] * shape[1] > MAX_DENSE_RATIO * X.nnz:
        check_table_size(*shape)
        return X
    if _is_large(shape):
        copy_bytes = shape[0] * shape[1] * (X.dtype.itemsize + get_copy_itemsize(X.dtype))
        operation = f"X is sparse. Making its {shape[0]:,} rows and {shape[1]:,} columns dense"
        advice = (
            "Use fewer of them, or see 'Sparse matrices' in docs/inputs.md for what stays sparse."
        )
        check_available_memory(copy_bytes, operation, advice)
        _check_copy(SourceSize(shape[0], shape[1], copy_bytes, False), check)
    return X.toarray()


def _open_array(X: Any, check: Callable[[SourceSize], None] | None) -> Array:
    if _starts_with_text(X):
        X = np.array(X, object)
    array = X if type(X) is np.ndarray else as_array(X, "X")
    check_shape(array.shape)
    if is_on_gpu(array):
        check_table_size(*array.shape)
    elif _is_large(array.shape):
        bytes_per_element = get_copy_itemsize(
            array.dtype
        ) + 2 * array.itemsize * np.ma.isMaskedArray(array)
        may_have_categories = array.dtype.kind in "OUST"
        _check_copy(
            SourceSize(
                len(array), array.shape[1], array.size * bytes_per_element, may_have_categories
            ),
            check,
        )
    return array


def _is_large(shape: tuple[int, ...]) -> bool:
    return 32 * shape[0] * shape[1] > NEGLIGIBLE_BYTES


def _check_copy(size: SourceSize, check: Callable[[SourceSize], None] | None) -> None:
    check_table_size(size.n_rows, size.n_columns)
    operation = f"Converting X's {size.n_rows:,} rows and {size.n_columns:,} columns to numbers"
    check_available_memory(
        size.copy_bytes, operation, "Use fewer of them, or NumPy float32 columns."
    )
    if check:
        check(size)


def _starts_with_text(X: Any) -> bool:
    """Whether the first row of a list has text. NumPy would slowly convert the numbers to text."""
    first_row = X[0] if isinstance(X, list | tuple) and X else None
    return isinstance(first_row, list | tuple) and any(
        isinstance(value, str) for value in first_row
    )


def check_shape(shape: tuple[int, ...]) -> None:
    # scikit-learn's estimator checks match some of these phrases.
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2-D, rows by columns, but its shape is {shape}. Reshape your data: "
            "reshape(1, -1) makes one row and reshape(-1, 1) one column."
        )
    if 0 in shape:
        unit = "sample" if shape[0] == 0 else "feature"
        raise ValueError(
            f"X is empty: it has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
        )


def get_feature_names(column_names: list[Any]) -> tuple[str, ...] | None:
    """Return the column labels if all are strings, and None if none is."""
    if set(map(type, column_names)) == {str}:
        return tuple(column_names)
    names = [str(name) for name in column_names if isinstance(name, str)]
    if names and len(names) < len(column_names):
        raise TypeError(
            "Some column names of X are strings and some are not. "
            "Make them all strings, for example with X.columns = X.columns.astype(str)."
        )
    return tuple(names) or None
