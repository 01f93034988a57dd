"""Encoding a partition on its worker, as bin indices or as feature values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gputree.data.encoding import read_prediction_table
from gputree.data.missing import find_features_with_missing
from gputree.data.offsets import read_offsets
from gputree.data.schema import Schema
from gputree.data.table import Table, take_rows
from gputree.distributed.quantization import RangeQueries, RangeSummaries, summarize_table
from gputree.distributed.summary import TargetEncoding
from gputree.training.quantization import apply_edges
from gputree.training.splitters.categorical import convert_categories_to_bins
from gputree.training.splitters.refinement_bins import stack_columns
from gputree.training.state.dataset import select_columns
from gputree.training.state.weights import WeightStatistics, simplify_weights
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.core.arrays import Array, to_host


class EncodedPartition(NamedTuple):
    """The samples of a partition that have weight > 0."""

    values: Array  # Bin indices or feature values.
    targets: Array
    weights: Array | None
    features_with_missing: tuple[int, ...] = ()
    offsets: Array | None = None
    feature_values: Array | None = None  # Kept beside bin indices, to score validation folds.


class PartitionReader(NamedTuple):
    """Reads a partition's X, y and weights on its worker. An empty partition is encoded as None."""

    schema: Schema
    target_encoding: TargetEncoding
    weight_statistics: WeightStatistics | None
    estimator_name: str  # For error messages.

    @property
    def is_numeric(self) -> Array:
        return np.array([column.n_categories == 0 for column in self.schema.columns])

    def _read_partition(
        self, X: Any, y: Any, weights: Any
    ) -> tuple[Table, Array, Array | None] | None:
        if len(X) == 0:
            return None
        table = read_prediction_table(X, self.schema, self.estimator_name, 1)
        table = table._replace(blocks=tuple(map(to_host, table.blocks)))
        targets, weights = self.target_encoding.encode_targets(table.n_rows, y, weights)
        if weights is None or weights.all():
            return table, targets, weights
        rows = np.flatnonzero(weights)
        return (take_rows(table, rows), targets[rows], weights[rows]) if len(rows) else None

    def summarize_partition(
        self, X: Any, y: Any, weights: Any, queries: RangeQueries
    ) -> RangeSummaries:
        if (data := self._read_partition(X, y, weights)) is None:
            return [np.empty((5, 0), np.int64)] * len(queries)
        table, _, weights = data
        integer_weights = simplify_weights(weights, self.weight_statistics).to_integers()
        return summarize_table(
            select_columns(table, self.is_numeric).table, integer_weights, queries
        )

    def bin_partition(
        self, X: Any, y: Any, weights: Any, edges: list[Array], keeps_values: bool
    ) -> EncodedPartition | None:
        if (data := self._read_partition(X, y, weights)) is None:
            return None
        table, targets, weights = data
        is_numeric, cpu = self.is_numeric, CpuDevice(1)
        blocks, features_with_missing = [], find_features_with_missing(table, None, 1)
        if is_numeric.any():
            blocks.append(apply_edges(select_columns(table, is_numeric).table, edges, cpu))
        if not is_numeric.all():
            blocks.append(convert_categories_to_bins(select_columns(table, ~is_numeric).table, cpu))
        bins, values = blocks[0], _stack_values(table) if keeps_values else None
        if len(blocks) > 1:
            column_order = np.argsort(np.argsort(~is_numeric, kind="stable"))
            bins = np.hstack(blocks).take(column_order, axis=1)
        return EncodedPartition(bins, targets, weights, features_with_missing, None, values)

    def encode_partition(self, X: Any, y: Any, weights: Any) -> EncodedPartition | None:
        if (data := self._read_partition(X, y, weights)) is None:
            return None
        table, targets, weights = data
        features_with_missing = find_features_with_missing(table, None, 1)
        return EncodedPartition(_stack_values(table), targets, weights, features_with_missing)

    def attach_offsets(
        self, partition: EncodedPartition | None, X: Any, y: Any, weights: Any, offset: Any
    ) -> EncodedPartition | None:
        if partition is None:
            return None
        offsets = read_offsets(offset, len(X), sum(map(len, self.target_encoding.classes)))
        weights = self.target_encoding.encode_targets(len(X), y, weights)[1]
        assert offsets is not None
        return partition._replace(offsets=offsets if weights is None else offsets[weights > 0])

    def measure_partition(self, partition: EncodedPartition | None) -> tuple[int, int]:
        """Return the sample count and the total integer weight."""
        if partition is None:
            return 0, 0
        integer_weights = simplify_weights(partition.weights, self.weight_statistics).to_integers()
        return len(partition.values), len(partition.values) if integer_weights is None else int(
            integer_weights.sum()
        )


def _stack_values(table: Table) -> Array:
    return stack_columns(table, CpuDevice(1))


def get_features_with_missing(partition: EncodedPartition | None) -> tuple[int, ...]:
    return () if partition is None else partition.features_with_missing


def concatenate_offsets(partitions: Sequence[EncodedPartition]) -> Array | None:
    offsets = [partition.offsets for partition in partitions if partition.offsets is not None]
    return np.concatenate(offsets) if offsets else None


def concatenate_feature_values(partitions: Sequence[EncodedPartition], table: Table) -> Table:
    """Return the feature values of the partitions of `table`."""
    values = [part.feature_values for part in partitions if part.feature_values is not None]
    return table._replace(blocks=(np.concatenate(values),)) if values else table


def concatenate_partitions(
    partitions: Sequence[EncodedPartition], schema: Schema
) -> tuple[Table, Array, Array | None]:
    """Return a worker's table, targets and weights. Only validation `partitions` may be empty."""
    n_columns = len(schema.columns)
    partitions = partitions or [
        EncodedPartition(np.empty((0, n_columns)), np.empty(0), np.empty(0))
    ]
    values, targets, weights = (
        arrays[0] if arrays[0] is None or len(arrays) == 1 else np.concatenate(arrays)
        for arrays in zip(*(partition[:3] for partition in partitions), strict=True)
    )
    return (
        Table((values,), len(values), n_columns, schema.names, schema.n_categories),
        targets,
        weights,
    )
