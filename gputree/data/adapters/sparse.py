"""Reading a SciPy or CuPy sparse matrix: as the block of a `Table`, or as dense chunks of rows."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from gputree.data.adapters.arrays import check_real
from gputree.data.validation import check_precision, may_round
from gputree_kernels.backends.cpu.pool import count_threads, count_threads_to_wake, parallel_for
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.sort_keys import has_32_bit_keys
from gputree_kernels.predict.sparse_rows import add_rows, clear_rows

CHUNK_ELEMENTS = 2**18
# Unselected columns are added to scratch columns. With just one, each addition would depend on the
# previous one.
_SCRATCH_COLUMNS = 8
# At this density or more, zeroing a chunk is faster than revisiting its stored elements.
_MAX_ELEMENTS_PER_NONZERO = 16


@dataclass(frozen=True)
class SparseFrame:
    """A CSR matrix with column names, which the command line passes in place of a Polars frame."""

    matrix: csr_array
    columns: list[str]

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> SparseFrame:
        return SparseFrame(self.matrix[rows], self.columns)

    def filter(self, mask: Any) -> SparseFrame:
        return self[np.flatnonzero(mask)]


def is_sparse_matrix(X: Any) -> bool:
    module = sys.modules.get("cupyx.scipy.sparse")
    return bool(issparse(X) or isinstance(X, SparseFrame) or (module and module.issparse(X)))


def unwrap_sparse(X: Any) -> tuple[Any, tuple[str, ...] | None]:
    """Return any input that `is_sparse_matrix` accepts as a SciPy matrix, and its column names."""
    if isinstance(X, SparseFrame):
        return X.matrix, tuple(X.columns)
    return X if issparse(X) else X.get(), None


def read_sparse_block(X: Any, training: bool) -> csr_array:
    """Return float32 or float64 CSR with sorted indices, and without duplicates or stored zeros."""
    check_real(X, "X")
    matrix = csr_array(X)
    matrix.check_format()
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if training and may_round(matrix.data):
        by_column = matrix.tocsc()
        for column in np.flatnonzero(np.diff(by_column.indptr) > 1).tolist():
            start, stop = by_column.indptr[column : column + 2]
            check_precision(by_column.data[start:stop, np.newaxis], [column])
    dtype = np.float32 if has_32_bit_keys(matrix.dtype) else np.float64
    return matrix if matrix.dtype == dtype else read_sparse_block(matrix.astype(dtype), False)


class ColumnSelection(NamedTuple):
    """A sorted subset of the columns of a sparse matrix."""

    columns: Array
    dense_indices: Array  # Per matrix column: its index in `columns`, or a scratch column.

    @classmethod
    def from_columns(cls, columns: Array) -> ColumnSelection:
        dense_indices = np.arange(columns[-1] + 1 + _SCRATCH_COLUMNS, dtype=np.uint32)
        dense_indices %= _SCRATCH_COLUMNS
        dense_indices += len(columns)
        dense_indices[columns] = np.arange(len(columns))
        return cls(columns, dense_indices)


def map_dense_chunks[Result](
    function: Callable[[Array], Result], matrix: Any, selection: ColumnSelection, n_jobs: int | None
) -> list[Result]:
    """Return the results of `function` on dense chunks of the selected columns, in row order.

    The chunk buffers are reused, so `function` must not keep a reference to its argument.
    """
    check_real(matrix, "X")
    n_rows, n_columns = matrix.shape[0], len(selection.columns)
    if matrix.format == "csc":
        matrix, selection = (
            matrix[:, selection.columns],
            ColumnSelection.from_columns(np.arange(n_columns)),
        )
    csr = matrix.tocsr()
    values = csr.data.astype(np.float64) if csr.dtype.itemsize > 8 else csr.data
    chunk_size = min(max(CHUNK_ELEMENTS // n_columns, 8), n_rows)
    chunk_starts = range(0, n_rows, chunk_size)
    buffers: dict[int, Array] = {}
    results: dict[int, Result] = {}

    def process_chunk(start: int, worker_id: int) -> None:
        if worker_id not in buffers:
            buffers[worker_id] = np.zeros((chunk_size, n_columns + _SCRATCH_COLUMNS), values.dtype)
        row_offsets = csr.indptr[start : start + chunk_size + 1]
        chunk = buffers[worker_id][: len(row_offsets) - 1]
        add_rows(row_offsets, csr.indices, values, selection.dense_indices, chunk)
        results[start] = function(chunk[:, :n_columns])
        if chunk.size <= _MAX_ELEMENTS_PER_NONZERO * int(row_offsets[-1] - row_offsets[0]):
            chunk.view(np.uint8).fill(0)
        else:
            clear_rows(row_offsets, csr.indices, selection.dense_indices, chunk)

    process_chunk(0, 0)  # Compiles the kernels and fills the caches before threads start.
    if len(chunk_starts) > 1:
        parallel_for(
            process_chunk,
            chunk_starts[1:],
            count_threads_to_wake(len(values) + n_rows, count_threads(n_jobs)),
        )
    return [results[start] for start in chunk_starts]
