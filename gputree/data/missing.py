"""Finding the features that have missing values, which decides where rules mention them."""

from __future__ import annotations

import math

import numpy as np

from gputree.data.schema import Schema
from gputree.data.table import Table
from gputree_kernels.backends.cpu.pool import count_threads, count_threads_to_wake, parallel_for
from gputree_kernels.core.arrays import Array, get_namespace, to_host

_HOST_CHUNK_VALUES, _GPU_CHUNK_VALUES = 2**20, 2**26


def find_features_with_missing(
    table: Table, row_mask: Array | None, n_jobs: int | None
) -> tuple[int, ...]:
    """Return the indices of the columns that have a NaN in a row of `row_mask`, or in any row."""
    if (matrix := table.sparse_matrix) is not None:
        positions = np.flatnonzero(np.isnan(matrix.data))
        if row_mask is not None:
            positions = positions[row_mask[np.searchsorted(matrix.indptr, positions, "right") - 1]]
        return tuple(np.unique(matrix.indices[positions]).tolist())
    xp, has_missing = get_namespace(table.blocks[0]), np.zeros(table.n_columns, bool)
    chunks, offset = [], 0
    for block in table.blocks:
        if block.dtype.kind == "f":
            chunk_values = _HOST_CHUNK_VALUES if xp is np else _GPU_CHUNK_VALUES
            step = max(chunk_values // block.shape[1], 1)
            chunks += [
                (block, offset, slice(row, row + step)) for row in range(0, len(block), step)
            ]
        offset += block.shape[1]

    def scan_chunk(chunk: tuple[Array, int, slice], worker_id: int) -> None:
        block, offset, rows = chunk
        if math.isnan(float(block[rows].min())):  # Most tables need only this faster test.
            values = block[rows] if row_mask is None else block[rows][row_mask[rows]]
            has_missing[offset + np.flatnonzero(to_host((values != values).any(axis=0)))] = True

    # A new thread would have another current GPU and stream.
    n_threads = count_threads(n_jobs) if xp is np else 1
    parallel_for(scan_chunk, chunks, count_threads_to_wake(table.n_rows * offset, n_threads))
    return tuple(np.flatnonzero(has_missing).tolist())


def add_features_with_missing(
    schema: Schema, table: Table, row_mask: Array | None, n_jobs: int | None
) -> Schema:
    """Return `schema` with the features that have missing values in `table` added to its record."""
    if schema.features_with_missing is None:
        return schema
    features = {
        feature
        for feature in find_features_with_missing(table, row_mask, n_jobs)
        # A category that the model file omits is also encoded as NaN.
        if not schema.columns[feature].omitted_types
    }
    features.update(schema.features_with_missing)
    return schema._replace(features_with_missing=tuple(sorted(features)))
