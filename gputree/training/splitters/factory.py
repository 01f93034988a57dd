"""Selection of the splitters for a configuration, and the sorting or binning that they need."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from gputree.data.table import Table
from gputree.training.quantization import SampleCounts, apply_edges, bin_table, get_bin_ranges
from gputree.training.sparse_quantization import bin_sparse_table
from gputree.training.splitters.absolute_error import AbsoluteErrorSplitter
from gputree.training.splitters.base import AdjacentValueGetter, CompositeSplitter, Splitter
from gputree.training.splitters.branch_and_bound import (
    BranchAndBoundSplitter,
    supports_branch_and_bound,
)
from gputree.training.splitters.categorical import CategoricalColumns, convert_categories_to_bins
from gputree.training.splitters.histogram import (
    BinnedSplitter,
    ColumnKind,
    NumericColumns,
    get_adjacent_bin_values,
)
from gputree.training.splitters.presorted import PresortedSplitter, get_adjacent_row_values
from gputree.training.splitters.refinement import RefinementSplitter
from gputree.training.splitters.sparse import SparseSplitter
from gputree.training.splitters.unsorted import UnsortedSplitter, supports_unsorted_search
from gputree.training.state.dataset import ColumnSelection, TrainingData, select_columns
from gputree.training.state.kernel_params import get_category_counts
from gputree.training.state.partition import SamplePartition
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array, get_namespace, to_host
from gputree_kernels.split.histogram.layout import BinnedData
from gputree_kernels.split.histogram.thresholds import BinRanges
from gputree_kernels.split.sparse.layout import SparseBins

MAX_DISTINCT_VALUES, SAMPLE_ROWS = 255, 2048


class BinnedFeatures(NamedTuple):
    """A table with a column of bins for each feature."""

    binned: BinnedData | SparseBins
    ranges: BinRanges  # On the host. A categorical column has none.


class SplitterSetup(NamedTuple):
    samples: SamplePartition
    splitter: Splitter
    get_adjacent_values: AdjacentValueGetter  # References none of the splitter's large arrays.
    binned_features: BinnedFeatures | None = None


def make_splitter(data: TrainingData) -> SplitterSetup:
    """Sort or bin the columns, and return the root's samples with their splitter."""
    config = data.config
    if config.table.is_sparse:
        return _make_sparse_splitter(data)
    numeric, categorical = _divide_columns(data)
    get_adjacent_values: AdjacentValueGetter = partial(get_adjacent_row_values, config.table)
    numeric_splitter: Splitter | None = None
    # Bin before allocating the samples, which would add to the peak memory of the sort.
    if numeric and (binned := _quantize_table(numeric.table, data)):
        bins, ranges = binned
        get_bin_values = partial(get_adjacent_bin_values, ranges)
        columns_only = numeric._replace(table=None)  # type: ignore[arg-type]
        get_adjacent_values = partial(_get_adjacent_bin_values, columns_only, get_bin_values)
        if config.criterion == "absolute_error":
            get_adjacent_values = partial(
                _get_adjacent_binned_row_values, get_adjacent_values, numeric, bins
            )
            numeric = numeric._replace(table=_round_up_to_bins(bins, ranges))
        elif data.strategy.needs_one_table or _can_share_table(config.table, bins):
            splitter, ranges = _make_binned_splitter(data, (numeric, bins, ranges), categorical)
            features = BinnedFeatures(splitter.binned, ranges)
            return SplitterSetup(
                SamplePartition.make_root(data), splitter, get_adjacent_values, features
            )
        else:
            numeric_splitter, _ = _make_binned_splitter(data, (numeric, bins, ranges), None)
    elif numeric and data.communicator.is_distributed:
        numeric_splitter = RefinementSplitter(data, numeric)
        get_adjacent_values = numeric_splitter.adjacent_values
    elif numeric and supports_unsorted_search(config, data.device):
        numeric_splitter = UnsortedSplitter(data, numeric)
    elif numeric and supports_branch_and_bound(data):
        numeric_splitter = BranchAndBoundSplitter(data, numeric)
        data.sums_squares = not config.n_classes
    samples = SamplePartition.make_root(data)
    presorted_splitter = (
        PresortedSplitter(numeric, samples) if numeric and not numeric_splitter else None
    )
    categorical_splitter = category_bins = None
    if categorical:
        categorical_splitter, ranges = _make_binned_splitter(data, None, categorical)
        category_bins = BinnedFeatures(categorical_splitter.binned, ranges)
    if config.criterion == "absolute_error":
        sorted_categories = categorical and PresortedSplitter(categorical, samples)
        return SplitterSetup(
            samples,
            AbsoluteErrorSplitter(
                samples, presorted_splitter, categorical_splitter, sorted_categories
            ),
            get_adjacent_values,
        )
    parts: list[Splitter] = [
        part for part in (numeric_splitter, presorted_splitter, categorical_splitter) if part
    ]
    combined = parts[0] if len(parts) == 1 else CompositeSplitter(parts)
    return SplitterSetup(samples, combined, get_adjacent_values, None if numeric else category_bins)


def _make_sparse_splitter(data: TrainingData) -> SplitterSetup:
    config, weights = data.config, data.weights
    table, ranges = bin_sparse_table(
        config.table,
        SampleCounts(weights.rows, weights.to_integers() if config.max_bins else None),
        config.max_bins,
        data.device.host_threads,
        config.shard.ranges if config.shard else None,
    )
    splitter = SparseSplitter(data, table, ranges)
    get_adjacent_values = partial(get_adjacent_bin_values, ranges)
    features = BinnedFeatures(splitter.table, ranges)
    return SplitterSetup(SamplePartition.make_root(data), splitter, get_adjacent_values, features)


def _can_share_table(table: Table, numeric_bins: Array) -> bool:
    """Return whether the category codes fit in the dtype of the numeric bins."""
    return max(table.n_categories or (0,)) <= np.iinfo(numeric_bins.dtype).max


def _make_binned_splitter(
    data: TrainingData,
    numeric: tuple[ColumnSelection, Array, BinRanges] | None,
    categorical: ColumnSelection | None,
) -> tuple[BinnedSplitter, BinRanges]:
    """Return a splitter of one table of bins, and its ranges. A categorical column has none."""
    device, n_categories = data.device, get_category_counts(data.config)
    is_included = np.where(n_categories > 0, categorical is not None, numeric is not None)
    columns, is_numeric = is_included.cumsum() - 1, n_categories[is_included] == 0
    n_bins, kinds = n_categories[is_included] + 1, list[ColumnKind]()
    ranges = BinRanges(np.zeros(len(n_bins) + 1, np.int64), np.empty(0), np.empty(0))
    if numeric:
        _, bins, ranges = numeric
        ranges = ranges._replace(bin_offsets=ranges.bin_offsets[compute_offsets(is_numeric)])
        n_bins = np.where(is_numeric, ranges.bin_offsets[1:] - ranges.bin_offsets[:-1], n_bins)
        is_skipped = n_categories > 0
        is_skipped[~is_skipped] = _find_constant_columns(bins, n_bins[is_numeric], data)
        numeric_columns = np.where(is_skipped, -1, columns) if is_skipped.any() else None
        kinds.append(NumericColumns(data, numeric_columns, ranges))
    if categorical:
        kinds.append(CategoricalColumns(data, np.where(n_categories, columns, -1)))
        codes = convert_categories_to_bins(categorical.table, device)
        bins = _interleave_columns(bins, codes, is_numeric, device) if numeric else codes
    return BinnedSplitter(data, kinds, bins, compute_offsets(n_bins)), ranges


def _find_constant_columns(bins: Array, n_bins: Array, data: TrainingData) -> Array:
    """Return a mask of the columns with one value and no missing value, which no node searches."""
    is_constant = (n_bins == 2) & (not data.communicator.is_distributed)
    if is_constant.any():
        is_constant &= to_host(bins.max(axis=0)) == 0
    return is_constant  # type: ignore[no-any-return]


def _interleave_columns(first: Array, second: Array, is_first: Array, device: Device) -> Array:
    """Keep the order of the features, so that a CPU core searches the histograms that it built."""
    order = np.where(is_first, is_first.cumsum(), first.shape[1] + (~is_first).cumsum()) - 1
    return device.xp.concatenate([first, second], axis=1).take(device.upload(order), axis=1)


def _quantize_table(table: Table, data: TrainingData) -> tuple[Array, BinRanges] | None:
    config = data.config
    if (shard := config.shard) and shard.ranges:
        bins = np.hstack(table.blocks) if table.blocks[1:] else table.blocks[0]
        bin_dtype = np.min_scalar_type(np.diff(shard.ranges.bin_offsets).max() - 1)
        return data.device.upload(np.ascontiguousarray(bins, bin_dtype)), shard.ranges
    if config.bin_edges is not None:
        return apply_edges(table, config.bin_edges, data.device), get_bin_ranges(config.bin_edges)
    if config.max_bins is not None:
        sample_counts = SampleCounts(data.weights.rows, data.weights.to_integers())
        return bin_table(table, sample_counts, config.max_bins, data.device)
    # One bin per distinct value is exact too, and a forest's trees share bins without copying.
    allows_binning = data.strategy.allows_exact_binning and config.criterion != "absolute_error"
    if (
        config.n_trees > 1
        and allows_binning
        and not data.communicator.is_distributed
        and not config.use_random_thresholds
        and _has_low_cardinality_sample(table)
    ):
        bins, ranges = bin_table(
            table, SampleCounts(data.weights.rows, None), MAX_DISTINCT_VALUES, data.device
        )
        return None if find_merged_columns(ranges).any() else (bins, ranges)
    return None


def _has_low_cardinality_sample(table: Table) -> bool:
    if table.n_rows < SAMPLE_ROWS:
        return False
    samples = (to_host(block[:: table.n_rows // SAMPLE_ROWS]) for block in table.blocks)
    return all(
        len(np.unique(column)) <= MAX_DISTINCT_VALUES for sample in samples for column in sample.T
    )


def _divide_columns(data: TrainingData) -> tuple[ColumnSelection | None, ColumnSelection | None]:
    """Return the numeric and the categorical columns. An empty selection is None."""
    table = data.config.table
    if not data.config.has_categories:
        return ColumnSelection(table, None), None
    is_category = get_category_counts(data.config) > 0
    numeric = None if is_category.all() else select_columns(table, ~is_category)
    return numeric, select_columns(table, is_category)


def find_merged_columns(ranges: BinRanges) -> Array:
    """Return a mask of the columns in which any bin holds several distinct values."""
    merged_bins = np.flatnonzero(ranges.lowest < ranges.highest)
    return np.diff(np.searchsorted(merged_bins, ranges.bin_offsets)) > 0


def _round_up_to_bins(bins: Array, ranges: BinRanges) -> Table:
    """Replace each value with the maximum of its bin, which is NaN for the missing-value bin."""
    xp = get_namespace(bins)
    values = xp.asarray(np.ascontiguousarray(ranges.highest)).take(
        bins + xp.asarray(ranges.bin_offsets[:-1])
    )
    return Table((values,), *values.shape)


def _get_adjacent_bin_values(
    selection: ColumnSelection,
    get_bin_values: AdjacentValueGetter,
    features: Array,
    lower_refs: Array,
    upper_refs: Array,
) -> tuple[Array, Array]:
    return get_bin_values(selection.get_column_indices(features), lower_refs, upper_refs)


def _get_adjacent_binned_row_values(
    get_bin_values: AdjacentValueGetter,
    selection: ColumnSelection,
    bins: Array,
    features: Array,
    *rows: Array,
) -> tuple[Array, Array]:
    xp = get_namespace(bins)
    columns = xp.asarray(selection.get_column_indices(features))
    return get_bin_values(features, *to_host(bins[xp.asarray(np.stack(rows)), columns]))
