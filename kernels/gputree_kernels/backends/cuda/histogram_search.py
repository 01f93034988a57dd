"""Threshold search with a warp per node and feature, for a target with one target sum.

The warp first gets the feature's histogram into shared memory: it copies a stored one with
coalesced reads, and accumulates that of a small node from its samples. Each thread then sums a run
of bins, an exclusive scan gives the sums before each run, and each thread evaluates its run.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.backends.cuda.intrinsics import get_shared_address, multiply_add
from gputree_kernels.backends.cuda.shared_memory import (
    BANK_BYTES,
    SharedCounters,
    SharedMemoryGroup,
    clear_shared_bytes,
)
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_PARTS
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.layout import (
    NO_BUFFER,
    BinnedData,
    CountsRows,
    HistogramStorage,
    accumulate_sample,
    get_column_bins,
    get_missing_bin,
    pack_position,
)
from gputree_kernels.split.histogram.scan import (
    FeatureScanContext,
    Histogram,
    ScanContext,
    add_bin,
    count_missing_directions,
    get_initial_left_sums,
    make_scan_context,
)
from gputree_kernels.split.histogram.search import Batch, locate_part, write_left_sums
from gputree_kernels.split.scan import (
    NO_GAIN,
    BestSplit,
    SearchResults,
    SplitContext,
    evaluate_candidate,
    get_search_column,
    make_best_split,
    pack_tie_break_key,
)
from gputree_kernels.targets import Sums, Target

_NO_KEY = 2**31 - 1


class SharedHistogram(NamedTuple):
    """Each thread group's shared memory."""

    length: int  # In elements.
    element_bytes: int
    is_wide: bool | None  # True for 64-bit elements.


class _Run(NamedTuple):
    """One thread's range of indices into `bin_list`, or of bins if that is None."""

    begin: int
    end: int
    first_occupied: int  # `n_bins` if there is none.
    before: Sums  # Of the bins before `begin`.
    rows_before: int


@device_function
def accumulate_node_samples(
    group: ThreadGroup,
    shared: SharedHistogram,
    sources: tuple[Array, Target, HistogramStorage, BinnedData],
    node: Record,
    column: int,
    elements: Array,
    stride: int,
) -> None:
    """Compute a column's histogram in `elements`, which are in shared memory."""
    samples, target, storage, binned = sources
    address, (_, element_bytes, is_wide) = get_shared_address(elements), shared
    bin_bytes = stride * element_bytes
    clear_shared_bytes(group, address, (get_missing_bin(binned, column) + 1) * bin_bytes)
    group.synchronize()
    column_bins = get_column_bins(binned, node, column)[0]
    for position in range(node["begin"] + group.get_rank(), node["end"], group.get_size()):
        sample = samples[to_uint64(position)]
        bin_address = multiply_add(column_bins[to_uint64(sample >> 32)], bin_bytes, address)
        counters = SharedCounters(bin_address, BANK_BYTES, is_wide)
        statistics = target.get_sample_statistics(position, sample)
        accumulate_sample(target, counters, 0, stride, statistics, storage.counts_rows)


@device_function
def load_histogram(
    shared: SharedHistogram | None,
    group: SharedMemoryGroup,
    batch: Batch,
    target: Target,
    storage: HistogramStorage,
    binned: BinnedData,
    node_index: int,
    column: int,
) -> tuple[Array]:
    """Return the elements of a column's histogram, in shared memory unless `shared` is None."""
    node, buffer_index = batch.frontier.nodes[node_index], batch.buffers[node_index]
    stride = target.get_bin_stride(storage.stride, storage.counts_rows is not None)
    offset = buffer_index * storage.buffer_length + storage.feature_offsets[column] * stride
    if shared is None:
        return (storage.elements[to_uint64(offset) :],)
    elements = group.get_shared_array(storage.elements, shared.length)[0]
    n_elements = (get_missing_bin(binned, column) + 1) * stride
    group.synchronize()  # The previous histogram has been read.
    if buffer_index != NO_BUFFER:
        for index in range(group.get_rank(), n_elements, group.get_size()):
            elements[to_uint64(index)] = storage.elements[to_uint64(offset + index)]
    else:
        sources = batch.samples, target, storage, binned
        accumulate_node_samples(group, shared, sources, node, column, elements, stride)
    group.synchronize()
    return (elements,)


@device_function
def _scan_row_counts(
    counts_rows: CountsRows, group: ThreadGroup, target: Target, n_rows: int, weight_before: int
) -> int:
    if counts_rows is None:
        return target.decode_row_count(weight_before)
    return group.exclusive_scan(n_rows)


@device_function
def _get_bin(bin_list: Array | None, index: int) -> int:
    if bin_list is None:
        return index
    return to_int64(bin_list[to_uint64(index)])


@device_function
def divide_into_runs(group: ThreadGroup, target: Target, histogram: Histogram) -> _Run:
    n_bins = histogram.n_bins
    length = n_bins + 31 >> 5 | 1  # An odd length spreads the threads over the banks.
    begin = group.get_rank() * length
    end, first_occupied = min(begin + length, n_bins), n_bins
    sums, n_rows = Sums(to_int64(0), (to_int64(0),)), to_int64(0)
    for index in range(end - 1, begin - 1, -1):
        sums, bin_rows = add_bin(target, histogram, _get_bin(histogram.bin_list, index), sums)
        n_rows += bin_rows
        first_occupied = index if bin_rows != 0 else first_occupied
    before = Sums(group.exclusive_scan(sums.weight), (group.exclusive_scan(sums.target_sums[0]),))
    rows_before = _scan_row_counts(histogram.counts_rows, group, target, n_rows, before.weight)
    return _Run(begin, end, first_occupied, before, rows_before)


@device_function
def evaluate_run(
    context: SplitContext,
    histogram: Histogram,
    scan: FeatureScanContext,
    run: _Run,
    min_gain: float,
) -> tuple[BestSplit, tuple[int, int]]:
    """Return the best split and its left sums. Its key is twice its bin key: see `scan`."""
    best, best_left = make_best_split(min_gain), (to_int64(0), to_int64(0))
    n_directions = count_missing_directions(scan) * to_int64(run.first_occupied < run.end)
    for missing_go_left in range(n_directions):
        initial, rows = get_initial_left_sums(scan, missing_go_left)
        target_sum = run.before.target_sums[0] + initial.target_sums[0]
        left, rows = Sums(run.before.weight + initial.weight, (target_sum,)), rows + run.rows_before
        for index in range(run.first_occupied, run.end):
            bin_index = _get_bin(histogram.bin_list, index)
            left, bin_rows = add_bin(context.target, histogram, bin_index, left)
            if bin_rows != 0:
                rows, bin_key = rows + bin_rows, index << 1 | missing_go_left
                best = evaluate_candidate(
                    context, scan.constraints, rows, left, scan.total, bin_key, best
                )
                if best.key >> 1 == bin_key:
                    best_left = (left.weight, left.target_sums[0])
    return best, best_left


@device_function
def _reduce_min(group: ThreadGroup, value: int) -> int:
    return -to_int64(group.reduce_max(np.int32(-value)))


@device_function
def select_bin_key(group: ThreadGroup, best: BestSplit, max_gain: float) -> tuple[int, bool]:
    """Return the lowest bin key whose gain is `max_gain`, and whether it is this thread's."""
    own_key = best.key >> 1 if best.gain == max_gain else _NO_KEY
    bin_key = _reduce_min(group, own_key)
    return bin_key, own_key == bin_key


@device_function
def _find_upper_bin(target: Target, histogram: Histogram, run: _Run, lower_bin: int) -> int:
    """Return the run's first occupied bin above `lower_bin`, or else the missing bin."""
    upper_bin = run.first_occupied
    if upper_bin <= lower_bin:
        upper_bin, zero = histogram.missing_bin, Sums(to_int64(0), (to_int64(0),))
        for bin_index in range(lower_bin + 1, run.end):
            if add_bin(target, histogram, bin_index, zero)[1] != 0:
                upper_bin = bin_index
                break
    return upper_bin


@device_function
def search_bins_by_warp(
    item: int,
    group: SharedMemoryGroup,
    batch: Batch,
    context: SplitContext,
    storage: HistogramStorage,
    binned: BinnedData,
    results: SearchResults,
    shared: SharedHistogram | None,
) -> None:
    """Search one part of a node's features. Without `shared`, only if the node has a buffer."""
    node_index, start, stop, result = locate_part(batch, item, batch.frontier.status[N_PARTS])
    if shared is None and batch.buffers[node_index] == NO_BUFFER:
        return
    node, target, best_gain = batch.frontier.nodes[node_index], context.target, NO_GAIN
    stride = target.get_bin_stride(storage.stride, storage.counts_rows is not None)
    for candidate_index in range(start, stop):
        feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
        column = get_search_column(context, node_index, feature)
        if column < 0:
            continue
        (elements,) = load_histogram(
            shared, group, batch, target, storage, binned, node_index, column
        )
        # This search visits every bin, so it needs neither a list of bins nor scratch.
        n_bins, unused = get_missing_bin(binned, column), context.totals
        histogram = Histogram(elements, stride, storage.counts_rows, n_bins, None, n_bins)  # type: ignore[arg-type]
        location = ScanContext(node_index, feature, column, 0, unused, None)
        scan = make_scan_context(context, node, location, histogram)
        run = divide_into_runs(group, target, histogram)
        best, left = evaluate_run(context, histogram, scan, run, best_gain)
        # Keys increase with `candidate_index`, so a tie never wins.
        if group.count_votes(to_int64(best.gain > best_gain))[1] == 0:
            continue
        best_gain = group.reduce_max(best.gain)
        bin_key, is_best = select_bin_key(group, best, best_gain)
        upper_bin = _reduce_min(group, _find_upper_bin(target, histogram, run, bin_key >> 1))
        if is_best:
            position = pack_position(bin_key >> 1, upper_bin, scan.missing_rows != 0)
            key = pack_tie_break_key(candidate_index, position, bin_key & 1)
            results.gains[result], results.tie_break_keys[result] = best_gain, key
            write_left_sums(results.left_sums, result, left)
        group.synchronize()  # Orders these stores before another thread's for a later feature.
