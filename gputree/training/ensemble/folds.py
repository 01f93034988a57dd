"""Cross-validation folds of a training configuration, which are the same locally and on Dask.

A Dask worker may hold only bin indices. So any other table is binned first too, as a shard.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.data.table import Table, take_rows
from gputree.training.ensemble.booster import ValidationSet
from gputree.training.quantization import SampleCounts, apply_edges, bin_table, get_bin_ranges
from gputree.training.sparse_quantization import bin_sparse_table
from gputree.training.splitters.categorical import convert_categories_to_bins
from gputree.training.state.communicator import LOCAL_COMMUNICATOR, Communicator, RowRange, Shard
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import select_columns
from gputree.training.state.host_rows import HostRows
from gputree.training.state.kernel_params import get_category_counts
from gputree.training.state.weights import WeightStatistics, simplify_weights
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.split.histogram.thresholds import BinRanges

EXACT_SEARCH_BINS = 255  # The folds of a fit with `max_bins=None` have this many bins.


class Fold(NamedTuple):
    config: TrainingConfig
    validation_set: ValidationSet
    # Indices into the original table.
    training_rows: Array
    validation_rows: Array


class FoldSplitter:
    def __init__(self, config: TrainingConfig, n_folds: int, cpu: Device) -> None:
        rows = HostRows(config)
        self._rows = rows
        self._folds = rows.assign_folds(n_folds, config.seed)
        is_binned = config.shard and config.shard.ranges
        self._config = config if is_binned else _convert_to_shard(config, rows, cpu)

    def make_fold(self, fold: int) -> Fold:
        config, shard = self._config, self._config.shard
        assert shard
        is_training, communicator = self._folds != fold, shard.communicator
        is_training |= not is_training.any()  # A worker cannot train without rows.
        training, validation = self._rows.indices[is_training], self._rows.indices[~is_training]
        weights, statistics = _take_weights(config.weights, training, communicator)
        row_ranges, n_rows = _renumber_rows(shard, is_training)
        fold_config = config._replace(
            table=take_rows(config.table, training),
            targets=config.targets[training],
            weights=weights,
            offsets=None if config.offsets is None else config.offsets[training],
            shard=shard._replace(weights=statistics, row_ranges=row_ranges, n_rows=n_rows),
        )
        validation_set = ValidationSet(
            read_feature_values(config, validation),
            config.targets[validation],
            *_take_weights(config.weights, validation, communicator),
            None if config.offsets is None else config.offsets[validation],
        )
        return Fold(fold_config, validation_set, training, validation)


def _convert_to_shard(config: TrainingConfig, rows: HostRows, cpu: Device) -> TrainingConfig:
    table = config.table._replace(blocks=tuple(map(to_host, config.table.blocks)))
    weights = None if config.weights is None else to_host(config.weights)
    is_numeric, max_bins = get_category_counts(config) == 0, config.max_bins or EXACT_SEARCH_BINS
    parts, ranges = [], BinRanges(np.zeros(1, np.int64), np.empty(0), np.empty(0))
    row_weights = simplify_weights(weights)
    counts = SampleCounts(row_weights.rows, row_weights.to_integers())
    if table.is_sparse:  # It keeps its values, which each fold bins by these ranges.
        _, ranges = bin_sparse_table(table, counts, max_bins, cpu.host_threads)
    elif is_numeric.any() and config.shard:
        edges = config.shard.trial_edges
        assert edges
        parts.append(apply_edges(select_columns(table, is_numeric).table, edges, cpu))
        ranges = get_bin_ranges(edges)
    elif is_numeric.any():
        bins, ranges = bin_table(select_columns(table, is_numeric).table, counts, max_bins, cpu)
        parts.append(bins)
    if not is_numeric.all():
        parts.append(convert_categories_to_bins(select_columns(table, ~is_numeric).table, cpu))
    if parts:
        order = np.argsort(np.argsort(~is_numeric, kind="stable"))
        table = table._replace(blocks=(np.hstack(parts).take(order, axis=1),))
    n_rows = rows.n_global_rows
    shard = config.shard or Shard(LOCAL_COMMUNICATOR, None, None, (RowRange(0, n_rows, 0),), n_rows)
    return config._replace(
        table=table,
        targets=to_host(config.targets),
        weights=weights,
        max_bins=max_bins,
        shard=shard._replace(ranges=ranges),
    )


def _renumber_rows(shard: Shard, is_kept: Array) -> tuple[tuple[RowRange, ...], int]:
    """Return the row ranges and the global row count of the kept rows."""
    stops = np.cumsum([part.n_rows for part in shard.row_ranges])
    counts = {
        part.first_row: int(is_kept[stop - part.n_rows : stop].sum())
        for part, stop in zip(shard.row_ranges, stops, strict=True)
        if part.n_rows
    }
    all_counts = shard.communicator.allreduce(counts, lambda first, second: first | second)
    first_rows, n_rows = {}, 0
    for old_first_row in sorted(all_counts):
        first_rows[old_first_row], n_rows = n_rows, n_rows + all_counts[old_first_row]
    # Only forests read `weight_before`.
    return tuple(RowRange(first_rows[row], count, 0) for row, count in counts.items()), n_rows


def _take_weights(
    weights: Array | None, rows: Array, communicator: Communicator
) -> tuple[Array | None, WeightStatistics | None]:
    if weights is None:
        return None, None
    statistics = WeightStatistics.from_weights(weights[rows]) if len(rows) else None
    return weights[rows], communicator.allreduce(
        statistics,
        lambda first, second: first.merge(second) if first and second else first or second,
    )


def read_feature_values(config: TrainingConfig, rows: Array) -> Table:
    """Return `rows` of a shard, with any bin replaced by its highest value."""
    assert config.shard
    table, counts = take_rows(config.table, rows), get_category_counts(config)
    if (ranges := config.shard.ranges) is None or table.is_sparse:
        return table
    bins = np.hstack(table.blocks)
    values = np.where(bins < counts, bins, np.nan)
    values[:, counts == 0] = ranges.highest[bins[:, counts == 0] + ranges.bin_offsets[:-1]]
    return table._replace(blocks=(values,))
