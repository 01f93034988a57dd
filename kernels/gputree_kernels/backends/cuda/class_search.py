"""Threshold search for more than two classes, with a warp or a block per node and feature.

The group gets the feature's histogram into shared memory, and accumulates it over the bins with a
thread per class. Each bin's row is then the left sums of a threshold, which one thread evaluates.
So a gain adds its classes' terms in the same order as on the CPU.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.backends.cuda.histogram_search import SharedHistogram, accumulate_node_samples
from gputree_kernels.backends.cuda.shared_memory import SharedMemoryGroup
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_PARTS
from gputree_kernels.core.layout import Record, count_rows
from gputree_kernels.core.primitives import from_float_bits, get_float_bits, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.edges import find_first_above
from gputree_kernels.split.histogram.layout import (
    NO_BUFFER,
    BinnedData,
    HistogramStorage,
    get_missing_bin,
    pack_position,
)
from gputree_kernels.split.histogram.search import Batch, locate_part
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    BestSplit,
    SearchResults,
    SplitConstraints,
    SplitContext,
    count_missing_sides,
    evaluate_candidate,
    get_node_sums,
    get_search_column,
    make_best_split,
    pack_tie_break_key,
)
from gputree_kernels.targets import Sums

RESERVED_ELEMENTS = 64  # Of shared memory, for a block's reductions: at least `REDUCTION_BYTES`.


class _ClassHistogram(NamedTuple):
    """A row per bin: `width` class weights, their sum, and last a row count if rows are counted."""

    elements: Array
    width: int
    stride: int
    count_column: int  # The row count, or else the sum of the weights.
    missing_bin: int


@device_function
def get_padded_stride(n_elements: int) -> int:
    """Add an element for a bin's weight. An odd stride spreads a column over the banks."""
    return n_elements + 1 | 1


@device_function
def _copy_stored_bins(
    group: ThreadGroup, storage: HistogramStorage, offset: int, histogram: _ClassHistogram
) -> None:
    elements, width, stride, _, missing_bin = histogram
    reciprocal = 2**32 // stride + 1  # Exact for the indices that fit in shared memory.
    for index in range(group.get_rank(), (missing_bin + 1) * stride, group.get_size()):
        bin_index = index * reciprocal >> 32
        column = index - bin_index * stride
        source = bin_index * storage.stride + (column if column < width else storage.stride - 1)
        elements[to_uint64(index)] = storage.elements[to_uint64(offset + source)]


@device_function
def _accumulate_bins(group: ThreadGroup, histogram: _ClassHistogram) -> None:
    """Write each bin's weight, then replace the non-missing bins with their prefix sums."""
    elements, width, stride, _, missing_bin = histogram
    for bin_index in range(group.get_rank(), missing_bin + 1, group.get_size()):
        weight = to_int64(0)
        for k in range(width):
            weight += elements[to_uint64(bin_index * stride + k)]
        elements[to_uint64(bin_index * stride + width)] = weight
    group.synchronize()
    for k in range(group.get_rank(), stride, group.get_size()):
        total = to_int64(0)
        for bin_index in range(missing_bin):
            total += elements[to_uint64(bin_index * stride + k)]
            elements[to_uint64(bin_index * stride + k)] = total
    group.synchronize()


@device_function
def _add_missing_bin(group: ThreadGroup, histogram: _ClassHistogram) -> None:
    elements, _, stride, _, missing_bin = histogram
    group.synchronize()
    for bin_index in range(group.get_rank(), missing_bin, group.get_size()):
        for k in range(stride):
            elements[to_uint64(bin_index * stride + k)] += elements[
                to_uint64(missing_bin * stride + k)
            ]
    group.synchronize()


@device_function
def _get_row_count(histogram: _ClassHistogram, bin_index: int) -> int:
    offset = bin_index * histogram.stride + histogram.count_column
    return to_int64(histogram.elements[to_uint64(offset)])


@device_function
def _evaluate_thresholds(
    group: ThreadGroup,
    context: SplitContext,
    node: Record,
    histogram: _ClassHistogram,
    min_gain: float,
) -> BestSplit:
    """Return this thread's best split. Its key is twice its bin key: see `scan`."""
    elements, width, stride, count_column, missing_bin = histogram
    total, best = get_node_sums(context, node), make_best_split(min_gain)
    n_rows = total.weight if count_column == width else count_rows(node)
    min_weight = context.criterion.get_min_child_weight(node, total.weight)
    constraints = SplitConstraints(
        context.min_rows, n_rows - context.min_rows, min_weight, total.weight - min_weight, None
    )
    missing_rows = _get_row_count(histogram, missing_bin)
    for missing_go_left in range(count_missing_sides(None, missing_rows != 0)):
        if missing_go_left:
            _add_missing_bin(group, histogram)
        for bin_index in range(group.get_rank(), missing_bin, group.get_size()):
            rows, rows_before = _get_row_count(histogram, bin_index), missing_rows * missing_go_left
            if bin_index > 0:
                rows_before = _get_row_count(histogram, bin_index - 1)
            if rows != rows_before:
                row = elements[to_uint64(bin_index * stride) :]
                left = Sums(to_int64(row[to_uint64(width)]), row[:width])
                bin_key = bin_index << 1 | missing_go_left
                best = evaluate_candidate(context, constraints, rows, left, total, bin_key, best)
    return best


@device_function
def _encode_position(histogram: _ClassHistogram, lower_bin: int) -> int:
    counts = histogram.elements[histogram.count_column :: histogram.stride]
    missing_bin, left_rows = histogram.missing_bin, _get_row_count(histogram, lower_bin)
    upper_bin = find_first_above(counts, lower_bin + 1, missing_bin, left_rows)
    return pack_position(lower_bin, upper_bin, _get_row_count(histogram, missing_bin) != 0)


@device_function
def search_classes_by_group(
    item: int,
    group: SharedMemoryGroup,
    batch: Batch,
    context: SplitContext,
    storage: HistogramStorage,
    binned: BinnedData,
    results: SearchResults,
    shared: SharedHistogram,
) -> None:
    """Search one part of a node's features. There must be no monotonic constraints."""
    node_index, start, stop, result = locate_part(batch, item, batch.frontier.status[N_PARTS])
    node, buffer_index = batch.frontier.nodes[node_index], batch.buffers[node_index]
    elements = group.get_shared_array(storage.elements, shared.length)[0][RESERVED_ELEMENTS:]
    width, has_counts = to_int64(node["width"]), to_int64(storage.counts_rows is not None)
    stride, best_gain = get_padded_stride(width + has_counts), NO_GAIN
    for candidate_index in range(start, stop):
        feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
        column = get_search_column(context, node_index, feature)
        if column < 0:
            continue
        count_column = stride - 1 if has_counts else width
        missing_bin = get_missing_bin(binned, column)
        histogram = _ClassHistogram(elements, width, stride, count_column, missing_bin)
        group.synchronize()  # The previous histogram has been read.
        if buffer_index == NO_BUFFER:
            sources = batch.samples, context.target, storage, binned
            accumulate_node_samples(group, shared, sources, node, column, elements, stride)
        else:
            offset = buffer_index * storage.buffer_length
            offset += storage.feature_offsets[column] * storage.stride
            _copy_stored_bins(group, storage, offset, histogram)
        group.synchronize()
        _accumulate_bins(group, histogram)
        best = _evaluate_thresholds(group, context, node, histogram, best_gain)
        # A block reduces integers, and the bits of non-negative floats order as the floats do.
        own_bits = get_float_bits(best.gain + 0.0)
        gain = from_float_bits(group.reduce_max(own_bits))
        # Keys increase with `candidate_index`, so a tie never wins.
        if gain >= 0 and gain > best_gain:
            best_gain, own_key = gain, best.key >> 1 if best.gain == gain else NO_TIE_BREAK_KEY
            if own_key == -group.reduce_max(-own_key):
                position = _encode_position(histogram, own_key >> 1)
                key = pack_tie_break_key(candidate_index, position, own_key & 1)
                results.gains[result], results.tie_break_keys[result] = gain, key
