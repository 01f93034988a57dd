"""Searching a node's features, in its stored histogram or directly from its samples."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_NODES, N_PARTS, FrontierArrays
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import list_set_bits, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.sorting import sort_indices
from gputree_kernels.core.thread_group import DirectCounters, ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.gain_ratio import N_THRESHOLDS, SPLIT_BITS
from gputree_kernels.split.histogram.layout import (
    NO_BUFFER,
    BinnedData,
    HistogramStorage,
    accumulate_sample,
    get_column_bins,
    get_missing_bin,
    prefetch_row,
)
from gputree_kernels.split.histogram.plan import FIRST_NODE, STOP_NODE, THREAD_PARTS
from gputree_kernels.split.histogram.scan import Histogram, ScanContext, Scanner
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SearchResults,
    SplitContext,
    get_search_column,
    pack_tie_break_key,
    reduce_best_split,
)
from gputree_kernels.targets import Target

BINS_PER_SORTED_ROW = 1024
NARROW_BIN = 8  # Bins with more elements are faster to clear one bin at a time.


class Scratch(NamedTuple):
    """The per-thread memory of `search_bins`."""

    first_element: int  # In `HistogramStorage.elements`; each thread has `n_elements` from here.
    n_elements: int
    masks: Array  # Per thread: a bit for each occupied bin. Zero between uses.
    bin_list: Array  # A row per thread, and a last row that lists all bins.
    sums: Array
    prefixes: Array | None  # See `ScanContext`.


class Batch(NamedTuple):
    """The nodes of the planned batch. A work item is one part of a node's features."""

    frontier: FrontierArrays
    samples: Array
    plan_status: Array
    buffers: Array
    scanner_index: int  # Each scanner of a search has its own rows of the results.
    skips_stored: bool  # Leave the nodes that have a buffer to `search_stored_bins`.


@device_function
def locate_part(batch: Batch, item: int, n_parts: int) -> tuple[int, int, int, int]:
    """Return an item's node index, its range of candidate indices, and its index in the results.

    Consecutive items take the same features, whose histograms a CPU core has just built.
    """
    first_node, status = batch.plan_status[FIRST_NODE], batch.frontier.status
    n_nodes = batch.plan_status[STOP_NODE] - first_node
    node_index, part = first_node + item, to_int64(0)
    if n_parts > 1:
        part = to_int64(np.uint32(item) // np.uint32(n_nodes))
        node_index -= part * n_nodes
    node = batch.frontier.nodes[to_uint64(node_index)]
    start, stop = to_int64(node["candidate_start"]), to_int64(node["candidate_stop"])
    if n_parts > 1:
        count = stop - start
        start, stop = start + count * part // n_parts, start + count * (part + 1) // n_parts
    result_row = batch.scanner_index * status[N_PARTS] + part
    return node_index, start, stop, result_row * status[N_NODES] + node_index


@device_function
def _fill_histogram(
    target: Target,
    node: Record,
    samples: Array,
    column_bins: Array,
    histogram: Histogram,
    mask: Array | None,
) -> None:
    """Accumulate the node's samples, and set the occupied bins' bits in the optional `mask`."""
    counters, stride = DirectCounters(histogram.elements), histogram.stride
    for position in range(to_int64(node["begin"]), to_int64(node["end"])):
        sample = samples[to_uint64(position)]
        bin_index = to_int64(column_bins[to_uint64(sample >> 32)])
        statistics = target.get_sample_statistics(position, sample)
        accumulate_sample(
            target, counters, bin_index * stride, stride, statistics, histogram.counts_rows
        )
        if mask is not None:
            mask[to_uint64(bin_index >> 6)] |= 1 << (bin_index & 63)


@device_function
def _list_occupied_bins(mask: Array, missing_bin: int, bin_list: Array) -> int:
    """List the non-missing bins set in `mask`, clear `mask`, and return their count."""
    n_bins = 0
    for word in range((missing_bin >> 6) + 1):
        n_bins += list_set_bits(mask[word], word << 6, bin_list, n_bins)
        mask[word] = 0
    return n_bins - to_int64(bin_list[to_uint64(n_bins - 1)] == missing_bin)


@device_function
def _list_bins_by_sorting(
    node: Record, samples: Array, column_bins: Array, missing_bin: int, bin_list: Array
) -> int:
    """List the occupied bins of a node so small that sorting is faster than reading a mask."""
    n_rows = to_int64(node["end"] - node["begin"])
    for index in range(n_rows):
        bin_list[index] = column_bins[to_uint64(samples[to_uint64(node["begin"] + index)] >> 32)]
    sort_indices(bin_list, 0, n_rows, None)
    n_bins = 0
    for index in range(n_rows):
        if bin_list[index] != missing_bin and (
            n_bins == 0 or bin_list[index] != bin_list[n_bins - 1]
        ):
            bin_list[n_bins] = bin_list[index]
            n_bins += 1
    return n_bins


@device_function
def _write_split_info(
    split_info: Array | None,
    result_row: int,
    scanner: Scanner,
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    key: int,
) -> None:
    if split_info is not None:
        bits, n_thresholds = scanner.compute_split_info(context, node, scan, histogram, key)
        split_info[result_row, scan.node_id, SPLIT_BITS] = bits
        split_info[result_row, scan.node_id, N_THRESHOLDS] = n_thresholds


@device_function
def _compute_left_pair(
    left_sums: Array | None,
    scanner: Scanner,
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    key: int,
) -> tuple[int, int]:
    if left_sums is None:
        return to_int64(0), to_int64(0)
    left = scanner.sum_left(context, node, scan, histogram, key)
    return left.weight, left.target_sums[0]


@device_function
def write_left_sums(left_sums: Array | None, result: int, pair: tuple[int, int]) -> None:
    if left_sums is not None:
        left_sums[to_uint64(result), 0], left_sums[to_uint64(result), 1] = pair


@device_function
def _clear_histogram(histogram: Histogram, is_sparse: bool) -> None:
    """Zero a scratch histogram; if `is_sparse`, only its listed bins and its missing bin."""
    elements, stride = histogram.elements, histogram.stride
    start = 0
    if is_sparse:
        start = histogram.missing_bin * stride
        for k in range(stride * to_int64(stride <= NARROW_BIN)):
            for index in range(histogram.n_bins):
                elements[to_uint64(histogram.bin_list[index] * stride + k)] = 0
        for index in range(histogram.n_bins * to_int64(stride > NARROW_BIN)):
            for k in range(stride):
                elements[to_uint64(histogram.bin_list[index] * stride + k)] = 0
    for offset in range(start, (histogram.missing_bin + 1) * stride):
        elements[to_uint64(offset)] = 0


@device_function
def search_bins(
    item: int,
    group: ThreadGroup,
    batch: Batch,
    context: SplitContext,
    storage: HistogramStorage,
    binned: BinnedData,
    scratch: Scratch,
    scanner: Scanner,
    results: SearchResults,
) -> None:
    """Find the best split in one part of a node's features. Each thread takes whole features."""
    node_id, start, stop, result = locate_part(batch, item, batch.plan_status[THREAD_PARTS])
    node, buffer_index = batch.frontier.nodes[node_id], batch.buffers[node_id]
    if start == stop or (batch.skips_stored and buffer_index != NO_BUFFER):
        return
    thread = group.worker_id * group.get_size() + group.get_rank()
    mask, bin_list, sums = scratch.masks[thread], scratch.bin_list[thread], scratch.sums[thread]
    all_bins, target = scratch.bin_list[len(scratch.masks)], context.target
    scratch_elements = storage.elements[scratch.first_element + thread * scratch.n_elements :]
    # Scratch bins have elements only for the node's own classes.
    counts_rows = storage.counts_rows
    scratch_stride = target.get_bin_width(node) + to_int64(counts_rows is not None)
    # Finished leaves lie between the nodes, and half of the nodes are not searched.
    last_index = batch.frontier.status[N_NODES] - 1
    next_index = min(node_id + 1, last_index)
    while next_index < last_index and batch.frontier.nodes[next_index]["candidate_stop"] == 0:
        next_index += 1
    prefetch_position = to_int64(batch.frontier.nodes[next_index]["begin"])
    n_rows = node["end"] - node["begin"]
    n_columns = binned.bins.shape[1]
    n_prefetches = min(n_rows, 512) // max(node["candidate_stop"] - node["candidate_start"], 1) + 1
    gains, tie_break_keys = results.gains, results.tie_break_keys
    best_gain = NO_GAIN
    best_key = to_int64(NO_TIE_BREAK_KEY)
    best_left = (to_int64(0), to_int64(0))
    earlier_gain = NO_GAIN  # Of the previous scanner's search of the same part.
    if batch.scanner_index > 0 and not context.per_feature:
        earlier_gain = gains[
            result - batch.frontier.status[N_PARTS] * batch.frontier.status[N_NODES]
        ]
    for candidate_index in range(start + group.get_rank(), stop, group.get_size()):
        feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
        column = get_search_column(context, node_id, feature)
        if column < 0:
            continue
        missing_bin = get_missing_bin(binned, column)
        is_sparse = n_rows < 2 * missing_bin
        if buffer_index == NO_BUFFER:
            histogram = Histogram(
                scratch_elements, scratch_stride, counts_rows, missing_bin, all_bins, missing_bin
            )
            # While this node's rows are cached, prefetch a few rows of the next node.
            for _ in range(n_prefetches):
                prefetch_row(binned, batch.samples, prefetch_position, 0)
                prefetch_row(binned, batch.samples, prefetch_position, n_columns - 1)
                prefetch_position += 1
            column_bins = get_column_bins(binned, node, column)[0]
            if n_rows * BINS_PER_SORTED_ROW < missing_bin:
                _fill_histogram(target, node, batch.samples, column_bins, histogram, None)
                n_bins = _list_bins_by_sorting(
                    node, batch.samples, column_bins, missing_bin, bin_list
                )
                histogram = Histogram(
                    scratch_elements, scratch_stride, counts_rows, missing_bin, bin_list, n_bins
                )
            elif is_sparse:
                _fill_histogram(target, node, batch.samples, column_bins, histogram, mask)
                n_bins = _list_occupied_bins(mask, missing_bin, bin_list)
                histogram = Histogram(
                    scratch_elements, scratch_stride, counts_rows, missing_bin, bin_list, n_bins
                )
            else:
                _fill_histogram(target, node, batch.samples, column_bins, histogram, None)
        else:
            offset = (
                buffer_index * storage.buffer_length
                + storage.feature_offsets[column] * storage.stride
            )
            elements = storage.elements[to_uint64(offset) :]
            histogram = Histogram(
                elements, storage.stride, counts_rows, missing_bin, all_bins, missing_bin
            )
        scan = ScanContext(node_id, feature, column, thread, sums, scratch.prefixes)
        gain, key = scanner.scan(context, node, scan, histogram, max(best_gain, earlier_gain))
        if context.per_feature and gain >= 0:
            result_row = candidate_index - node["candidate_start"]
            result = result_row * batch.frontier.status[N_NODES] + node_id
            gains[result] = gain
            tie_break_keys[result] = pack_tie_break_key(candidate_index, 0, 0) | key
            _write_split_info(
                results.split_info, result_row, scanner, context, node, scan, histogram, key
            )
        elif gain > best_gain:  # Keys increase with `candidate_index`, so a tie never wins.
            best_gain, best_key = gain, pack_tie_break_key(candidate_index, 0, 0) | key
            best_left = _compute_left_pair(
                results.left_sums, scanner, context, node, scan, histogram, key
            )
        if buffer_index == NO_BUFFER:
            _clear_histogram(histogram, is_sparse)
    group_gain, group_key = reduce_best_split(group, best_gain, best_key)
    if best_gain >= 0 and best_key == group_key:
        write_left_sums(results.left_sums, result, best_left)
    if group.get_rank() == 0 and not context.per_feature:
        gains[result], tie_break_keys[result] = group_gain, group_key
