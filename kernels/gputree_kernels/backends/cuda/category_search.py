"""`SubsetScanner` with a warp per node and feature, for a target with one target sum.

The warp sorts the node's categories by their means in shared memory, and then evaluates the
thresholds of that order as it does those of a numeric feature.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.backends.cuda.histogram_search import (
    SharedHistogram,
    divide_into_runs,
    evaluate_run,
    load_histogram,
    select_bin_key,
)
from gputree_kernels.backends.cuda.shared_memory import SharedMemoryGroup
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_PARTS
from gputree_kernels.core.layout import NO_BRANCH
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.sorting import sorts_after
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.categorical.base import CategoryAssignmentWriter
from gputree_kernels.split.categorical.chance import subtract_chance_gain
from gputree_kernels.split.categorical.subsets import SubsetScanner
from gputree_kernels.split.histogram.layout import BinnedData, HistogramStorage, get_missing_bin
from gputree_kernels.split.histogram.scan import Histogram, ScanContext, add_bin, make_scan_context
from gputree_kernels.split.histogram.search import Batch, locate_part, write_left_sums
from gputree_kernels.split.scan import (
    NO_GAIN,
    SearchResults,
    SplitContext,
    get_search_column,
    pack_tie_break_key,
)
from gputree_kernels.targets import Sums

KEY_BYTES, CODE_BYTES = 8, 4


class SharedCategories(NamedTuple):
    """Each warp's shared memory: a histogram, a key per category, and a list of categories."""

    histogram: SharedHistogram  # Its length covers all three.
    keys_offset: int  # In bytes.
    list_offset: int


@device_function
def _list_categories(
    group: SharedMemoryGroup,
    shared: SharedCategories,
    inputs: tuple[Batch, SplitContext, HistogramStorage, BinnedData],
    scanner: SubsetScanner,
    node_index: int,
    column: int,
) -> tuple[Histogram, Array]:
    """Return a histogram whose `bin_list` is the node's categories, and their keys by category."""
    batch, context, storage, binned = inputs
    target, scratch = context.target, scanner.scratch
    (elements,) = load_histogram(
        shared.histogram, group, batch, target, storage, binned, node_index, column
    )
    n_bytes = shared.histogram.length * shared.histogram.element_bytes
    keys = group.get_shared_array(scratch.keys, n_bytes // KEY_BYTES)[0]
    keys = keys[to_uint64(shared.keys_offset // KEY_BYTES) :]
    categories = group.get_shared_array(scratch.ranked, n_bytes // CODE_BYTES)[0]
    categories = categories[to_uint64(shared.list_offset // CODE_BYTES) :]
    stride = target.get_bin_stride(storage.stride, storage.counts_rows is not None)
    missing_bin, n_categories = get_missing_bin(binned, column), to_int64(0)
    histogram = Histogram(elements, stride, storage.counts_rows, missing_bin, categories, 0)
    for base in range(0, missing_bin, group.get_size()):
        category = min(base + group.get_rank(), missing_bin)
        sums, _ = add_bin(target, histogram, category, Sums(to_int64(0), (to_int64(0),)))
        is_present = to_int64(category < missing_bin) & to_int64(sums.weight != 0)
        n_before, n_present = group.count_votes(is_present)
        if is_present:
            categories[to_uint64(n_categories + n_before)] = category
            keys[to_uint64(category)] = sums.target_sums[0] / sums.weight
        n_categories += n_present
    group.synchronize()
    counts_rows = storage.counts_rows
    return Histogram(elements, stride, counts_rows, missing_bin, categories, n_categories), keys


@device_function
def _sort_categories(group: ThreadGroup, categories: Array, count: int, keys: Array) -> None:
    """A bitonic network whose comparisons all ascend, so that `count` needs no padding."""
    half_run = to_int64(1)
    while half_run < count:
        distance, partner_mask = half_run, 2 * half_run - 1
        while distance > 0:
            pair = group.get_rank()
            lower = pair + (pair & -distance)
            while lower < count:
                upper = lower ^ partner_mask
                if upper < count:
                    first, second = categories[to_uint64(lower)], categories[to_uint64(upper)]
                    if sorts_after(keys, to_int64(first), to_int64(second)):
                        categories[to_uint64(lower)], categories[to_uint64(upper)] = second, first
                pair += group.get_size()
                lower = pair + (pair & -distance)
            group.synchronize()
            distance = partner_mask = distance >> 1
        half_run *= 2


@device_function
def search_categories_by_warp(
    item: int,
    group: SharedMemoryGroup,
    batch: Batch,
    context: SplitContext,
    storage: HistogramStorage,
    binned: BinnedData,
    results: SearchResults,
    scanner: SubsetScanner,
    shared: SharedCategories,
) -> None:
    """Search one part of a node's features."""
    node_index, start, stop, result = locate_part(batch, item, batch.frontier.status[N_PARTS])
    node, inputs = batch.frontier.nodes[node_index], (batch, context, storage, binned)
    best_gain = NO_GAIN
    for candidate_index in range(start, stop):
        feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
        column = get_search_column(context, node_index, feature)
        if column < 0:
            continue
        histogram, keys = _list_categories(group, shared, inputs, scanner, node_index, column)
        _sort_categories(group, histogram.bin_list, histogram.n_bins, keys)
        location = ScanContext(node_index, feature, column, 0, context.totals, None)
        scan = make_scan_context(context, node, location, histogram)
        run = divide_into_runs(group, context.target, histogram)
        best, left = evaluate_run(context, histogram, scan, run, best_gain)
        max_gain = group.reduce_max(best.gain)
        gain = subtract_chance_gain(
            scanner.correction, context, node, feature, histogram.n_bins, max_gain
        )
        smoothing = context.criterion.compute_smoothing_factor(scan.total.weight, histogram.n_bins)
        gain = multiply_unfused(gain, smoothing) if gain > 0 else gain
        if gain > best_gain:  # Keys increase with `candidate_index`, so a tie never wins.
            best_gain = gain
            bin_key, is_best = select_bin_key(group, best, max_gain)
            if is_best:
                last_left = to_int64(histogram.bin_list[to_uint64(bin_key >> 1)])
                key = pack_tie_break_key(candidate_index, last_left, bin_key & 1)
                results.gains[result], results.tie_break_keys[result] = gain, key
                write_left_sums(results.left_sums, result, left)


@device_function
def assign_categories_by_warp(
    item: int,
    group: SharedMemoryGroup,
    batch: Batch,
    context: SplitContext,
    storage: HistogramStorage,
    binned: BinnedData,
    results: SearchResults,
    writer: CategoryAssignmentWriter,
    shared: SharedCategories,
) -> None:
    """Write the branch of each category of a node whose only candidate is its split's feature."""
    node_index, start, stop, _ = locate_part(batch, item, 1)
    if start == stop:
        return
    node, inputs = batch.frontier.nodes[node_index], (batch, context, storage, binned)
    column, assignments = (
        get_search_column(context, node_index, node["feature"]),
        writer.assignments,
    )
    histogram, keys = _list_categories(group, shared, inputs, writer.scanner, node_index, column)
    for index in range(group.get_rank(), histogram.n_bins, group.get_size()):
        category = to_int64(histogram.bin_list[to_uint64(index)])
        offset = to_uint64(assignments.starts[node_index] + index)
        assignments.codes[offset] = category
        assignments.branches[offset] = sorts_after(keys, category, node["position"])
    if group.get_rank() == 0:
        zero = Sums(to_int64(0), (to_int64(0),))
        has_missing = add_bin(context.target, histogram, histogram.missing_bin, zero)[1] != 0
        default_branch = to_int64(node["default_branch"] != 0)
        assignments.counts[node_index] = histogram.n_bins
        assignments.default_branches[node_index] = default_branch if has_missing else NO_BRANCH
