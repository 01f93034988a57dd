"""Building a histogram in which candidate bins are subdivided and the bins between them merged."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record, count_rows
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import DirectCounters
from gputree_kernels.jit import device_function
from gputree_kernels.split.branch_and_bound.columns import read_value
from gputree_kernels.split.branch_and_bound.layout import (
    MAX_SUB_BINS_PER_BIN,
    MIXED,
    PRUNED,
    ROW_BATCH_SIZE,
    SampledBins,
    Workspace,
)
from gputree_kernels.split.histogram.branches import PREFETCH_DISTANCE
from gputree_kernels.split.histogram.layout import accumulate_sample, get_column_bins, prefetch_bin
from gputree_kernels.split.histogram.scan import Histogram, ScanContext, get_bin_sums
from gputree_kernels.split.scan import SplitContext, get_node_sums

ROWS_PER_SUB_BIN = 4
# Lower than the default, because whole rows stay cached for the node's other features.
SPARSEST_COLUMN_READ = 48


@device_function
def build_sub_bins(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    bins: SampledBins,
    workspace: Workspace,
) -> tuple[Histogram, bool]:
    """Return the new histogram, with empty sub-bins, and whether any bin was subdivided.

    On return, `workspace.is_candidate` marks only the subdivided bins.
    """
    is_candidate = workspace.is_candidate[scan.thread]
    elements = workspace.sub_bin_elements[scan.thread]
    constant_rows = workspace.constant_rows[scan.thread]
    bin_info = bins.bin_info[scan.column]
    stride = histogram.stride
    sub_bins_per_weight = count_rows(node) / get_node_sums(context, node).weight / ROWS_PER_SUB_BIN
    n_sub_bins, has_sub_bins, is_merging = 0, False, False
    for index in range(histogram.n_bins + 1):
        bin_index = (
            to_int64(histogram.bin_list[to_uint64(index)])
            if index < histogram.n_bins
            else histogram.missing_bin
        )
        constant_row = (
            bin_info[bin_index]["constant_row"] if is_candidate[to_uint64(bin_index)] else PRUNED
        )
        if not is_merging or constant_row != PRUNED or bin_index == histogram.missing_bin:
            n_added = 1
            if constant_row == MIXED:
                weight = get_bin_sums(context, node, scan, histogram, bin_index)[0].weight
                n_added = min(1 + to_int64(weight * sub_bins_per_weight), MAX_SUB_BINS_PER_BIN)
                has_sub_bins = True
                mapping = workspace.sub_bin_mappings[scan.thread, bin_index]
                low = bin_info[bin_index]["low"]
                mapping["first"] = n_sub_bins
                mapping["max_sub_bin"] = n_added - 1
                mapping["low"] = low
                mapping["scale"] = n_added / (bin_info[bin_index]["high"] - low)
            for sub_bin in range(n_sub_bins, n_sub_bins + n_added):
                constant_rows[sub_bin] = constant_row
                for k in range(stride):
                    elements[to_uint64(sub_bin * stride + k)] = 0
            is_candidate[to_uint64(bin_index)] = constant_row == MIXED
            n_sub_bins, is_merging = n_sub_bins + n_added, constant_row == PRUNED
        for k in range(stride * to_int64(constant_row != MIXED)):
            offset = to_uint64((n_sub_bins - 1) * stride + k)
            elements[offset] += histogram.elements[to_uint64(bin_index * stride + k)]
    missing_bin = n_sub_bins - 1
    return Histogram(
        elements, stride, histogram.counts_rows, missing_bin, workspace.all_bins, missing_bin
    ), has_sub_bins


@device_function
def _find_sub_bin(mapping: Record, value: float) -> int:
    """Return the sub-bin of `value`. It is monotonic even if an infinity makes `offset` NaN."""
    offset = (value - mapping["low"]) * mapping["scale"]
    return to_int64(mapping["first"] + min(offset if offset > 0 else 0.0, mapping["max_sub_bin"]))


@device_function
def fill_sub_bins(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    sub_histogram: Histogram,
    bins: SampledBins,
    samples: Array,
    workspace: Workspace,
) -> int:
    """Accumulate the candidate samples. Return their count, or -1 if they exceed the workspace."""
    column_bins = get_column_bins(bins.binned, node, scan.column, SPARSEST_COLUMN_READ)[0]
    column = bins.columns[scan.column]
    is_subdivided = workspace.is_candidate[scan.thread]
    mappings = workspace.sub_bin_mappings[scan.thread]
    candidates = workspace.candidates[scan.thread]
    values = workspace.values[scan.thread]
    end = to_int64(node["end"])
    target, counters, n_candidates = context.target, DirectCounters(sub_histogram.elements), 0
    for batch_start in range(to_int64(node["begin"]), end, ROW_BATCH_SIZE):
        start = n_candidates
        if start + ROW_BATCH_SIZE > len(candidates):
            return -1
        for sample_index in range(batch_start, min(batch_start + ROW_BATCH_SIZE, end)):
            prefetch_bin(column_bins, samples, sample_index + PREFETCH_DISTANCE)
            candidates[to_uint64(n_candidates)] = sample_index
            n_candidates += to_int64(
                is_subdivided[column_bins[to_uint64(samples[to_uint64(sample_index)] >> 32)]]
            )
        # A separate loop, so that the cache misses overlap.
        for index in range(start, n_candidates):
            row = samples[to_uint64(candidates[to_uint64(index)])] >> 32
            values[to_uint64(index - start)] = read_value(column, row)
        for index in range(start, n_candidates):
            sample_index = candidates[to_uint64(index)]
            sample = samples[to_uint64(sample_index)]
            sub_bin = _find_sub_bin(
                mappings[column_bins[to_uint64(sample >> 32)]], values[to_uint64(index - start)]
            )
            candidates[to_uint64(index)] = sub_bin << 32 | sample_index
            statistics = target.get_sample_statistics(sample_index, sample)
            accumulate_sample(
                target,
                counters,
                sub_bin * sub_histogram.stride,
                sub_histogram.stride,
                statistics,
                sub_histogram.counts_rows,
            )
    return n_candidates
