"""`Table`, the numeric input of training and prediction, and access to its rows and columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gputree_kernels.backends.cpu.pool import count_threads, count_threads_to_wake, parallel_for
from gputree_kernels.core.arrays import Array, get_namespace, to_host


class Table(NamedTuple):
    """The encoded features, which share the memory of the user's input where possible.

    `blocks` are 2-D arrays with consecutive columns: one block for an array, and one per column
    for a data frame of mixed dtypes. They are all NumPy or all CuPy, in any layout, aligned and in
    native byte order, and hold float32, float64 or any integer type. NaN is a missing value.

    A sparse table, which only some callers ask for, has one block from `read_sparse_block`.
    """

    blocks: tuple[Array, ...]
    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None = None
    # Per column: the number of codes if it is unordered categorical, else 0. None if no column is.
    n_categories: tuple[int, ...] | None = None

    @property
    def is_sparse(self) -> bool:
        return type(self.blocks[0]) is csr_array

    @property
    def sparse_matrix(self) -> csr_array | None:
        return self.blocks[0] if self.is_sparse else None

    def get_columns(self) -> list[Array]:
        """Return a 1-D view of each column."""
        return [column for block in self.blocks for column in block.T]


def take_rows(table: Table, rows: Array) -> Table:
    """Copy the rows with indices `rows`, on the device that holds `table`."""
    rows = get_namespace(table.blocks[0]).asarray(rows)
    blocks = tuple(
        block.take(rows, axis=0)
        if not table.is_sparse and block.flags.c_contiguous
        else block[rows]
        for block in table.blocks
    )
    return table._replace(blocks=blocks, n_rows=len(rows))


def gather_columns(table: Table, features: Array) -> Array:
    """Copy the columns `features` to a float host array of shape (len(features), n_rows)."""
    if (matrix := table.sparse_matrix) is not None:
        return matrix[:, features].T.toarray(order="C")  # type: ignore[no-any-return]
    columns = table.get_columns()
    dtype = np.result_type(np.float32, *{columns[feature].dtype for feature in features})
    gathered = np.empty((len(features), table.n_rows), dtype)
    # Chunks of rows keep a row-major table in the cache while each of its columns is read.
    chunk_size = max(4096, 2**17 // len(features))
    for start in range(0, table.n_rows, chunk_size):
        for out, feature in zip(gathered, features, strict=True):
            out[start : start + chunk_size] = to_host(columns[feature][start : start + chunk_size])
    return gathered


def for_each_column(
    table: Table, function: Callable[[int, Array, int], None], n_jobs: int | None
) -> None:
    """Call `function(index, values, n_threads)` for the columns in parallel.

    `values` is a float copy of the column on the host, and `n_threads` is the call's thread budget.
    """
    columns = table.get_columns()
    n_threads = count_threads_to_wake(table.n_rows * len(columns), count_threads(n_jobs))

    def process_column(index: int, worker_id: int) -> None:
        dtype = np.result_type(np.float32, columns[index].dtype)
        values = np.array(to_host(columns[index]), dtype)
        function(index, values, max(1, n_threads // len(columns)))

    parallel_for(process_column, range(len(columns)), n_threads)
