"""Passes over a level's samples: find their ranges, sum them, and move them to the children."""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.fixed_point import round_to_int
from gputree_kernels.core.frontier import N_NODES, N_SUMS, N_TILES, FrontierArrays, get_summed_range
from gputree_kernels.core.layout import (
    LOW_HALF,
    N_LEFT,
    NO_FEATURE,
    Record,
    Tiling,
    count_tiles,
    get_tile_range,
    make_payload,
)
from gputree_kernels.core.primitives import (
    atomic_add,
    atomic_max,
    multiply_unfused,
    to_int64,
    to_uint64,
)
from gputree_kernels.core.thread_group import ThreadGroup, compute_destination, get_thread_span
from gputree_kernels.jit import device_function
from gputree_kernels.split.presorted import GroupedTiles
from gputree_kernels.targets import Target

# Columns of `ranges`. The minimum target is negated, so that all but the last reduce by maximum.
NEGATED_MIN, HIGH, MAX_WEIGHT, TOTAL_WEIGHT = range(4)
# If samples are fractions of rows, the sum of the fractions in these steps is the total weight.
FRACTION_STEPS = 2.0**20


class SampleWeighting(NamedTuple):
    """A sample's weight is its row's weight times its fraction of that row."""

    row_weights: Array | None
    fractions: Array | None
    tree_stride: int  # The offset between the `row_weights` of consecutive trees.


@device_function
def _get_or_default(column: Array | None, index: int, default: float) -> float:
    if column is None:
        return default
    return float(column[to_uint64(index)])


@device_function
def _compute_sample_weight(
    weighting: SampleWeighting, tree: int, sample_index: int, sample: int
) -> float:
    row_weight = _get_or_default(
        weighting.row_weights, tree * weighting.tree_stride + (sample >> 32), 1.0
    )
    return multiply_unfused(row_weight, _get_or_default(weighting.fractions, sample_index, 1.0))


@device_function
def _get_integer_weight(fractions: Array | None, sample_index: int, weight: float) -> int:
    if fractions is None:
        return to_int64(weight)
    return to_int64(math.ceil(multiply_unfused(fractions[to_uint64(sample_index)], FRACTION_STEPS)))


@device_function
def find_tile_ranges(
    tile: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    samples: Int64Array,
    values: Array | None,
    weighting: SampleWeighting,
    ranges: Float64Array,
) -> None:
    """Reduce the statistics that determine a node's fixed-point scales, in any row order."""
    node_id, begin, end, copy = get_summed_range(frontier, tile, group)
    low, high, max_weight, integer_weight = math.inf, -math.inf, 0.0, 0
    tree = frontier.nodes[node_id]["tree"]
    for position in range(begin + group.get_rank(), end, group.get_size()):
        sample = samples[to_uint64(position)]
        value, weight = (
            _get_or_default(values, sample >> 32, 0.0),
            _compute_sample_weight(weighting, tree, position, sample),
        )
        low, high, max_weight = min(low, value), max(high, value), max(max_weight, weight)
        integer_weight += _get_integer_weight(weighting.fractions, position, weight)
    negated_low, high, max_weight = (
        group.reduce_max(-low),
        group.reduce_max(high),
        group.reduce_max(max_weight),
    )
    integer_weight = group.reduce_sum(integer_weight)
    if group.get_rank() == 0 and begin < end:
        node_range = ranges[copy * frontier.status[N_NODES] + node_id]
        atomic_max(node_range, NEGATED_MIN, negated_low)
        atomic_max(node_range, HIGH, high)
        atomic_max(node_range, MAX_WEIGHT, max_weight)
        atomic_add(node_range, TOTAL_WEIGHT, float(integer_weight))


@device_function
def _encode_weight(
    weighting: SampleWeighting, weights: Array | None, node: Record, sample_index: int, sample: int
) -> int:
    if weights is None:
        return 1
    sample_weight = _compute_sample_weight(weighting, node["tree"], sample_index, sample)
    # The maximum is taken of floats, because on integers it would branch.
    weight = round_to_int(max(multiply_unfused(sample_weight, node["weight_scale"]), 1.0))
    weights[to_uint64(sample_index)] = weight
    return weight


@device_function
def sum_tile_statistics(
    tile: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    samples: Int64Array,
    target: Target,
    weighting: SampleWeighting,
    copies: Array,
) -> None:
    """Convert weights and targets to their node's fixed point, and add them to its totals."""
    node_id, begin, end, copy = get_summed_range(frontier, tile, group)
    node, totals = frontier.nodes[node_id], copies[copy * frontier.status[N_SUMS] :]
    weight_sum, first_total, second_total = 0, 0, 0
    for position in range(begin + group.get_rank(), end, group.get_size()):
        sample = samples[to_uint64(position)]
        weight = _encode_weight(weighting, target.weights, node, position, sample)
        first_term, second_term = target.encode(node, position, sample, weight, totals)
        weight_sum, first_total, second_total = (
            weight_sum + weight,
            first_total + first_term,
            second_total + second_term,
        )
    weight_sum, first_total, second_total = (
        group.reduce_sum(weight_sum),
        group.reduce_sum(first_total),
        group.reduce_sum(second_total),
    )
    if group.get_rank() == 0 and begin < end:
        atomic_add(totals, node["first_sum"], weight_sum)
        atomic_add(totals, node["first_sum"] + 1, first_total)
        atomic_add(totals, node["first_sum"] + 2, second_total)


@device_function
def write_count(group: ThreadGroup, counts: Array, item: int, count: int) -> None:
    """Write the group's total at `item + 1`, so that a prefix sum gives each item's offset."""
    count = group.reduce_sum(count)
    if group.get_rank() == 0:
        counts[item + 1] = count


@device_function
def count_left(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    samples: Int64Array,
    branches: Array,
    copies: Int64Array,
    counts: Array,
) -> None:
    """Count a tile's left samples, and copy the tile, so that it can be partitioned in place."""
    node_id, begin, end = get_tile_range(tiling, tile)
    count = 0
    if tiling.nodes[node_id]["feature"] != NO_FEATURE:
        for position in range(begin + group.get_rank(), end, group.get_size()):
            count += to_int64(branches[to_uint64(position)] == 0)
            copies[to_uint64(position)] = samples[to_uint64(position)]
    write_count(group, counts, tile, count)


@device_function
def accumulate_counts(group: ThreadGroup, counts: Array, n_items: int) -> int:
    """Turn the counts from `write_count` into each item's offset, and return their total."""
    begin, end = get_thread_span(group, n_items)
    span_total = to_int64(0)
    for item in range(begin, end):
        span_total += counts[to_uint64(item + 1)]
    offset = to_int64(group.exclusive_scan(span_total))
    for item in range(begin, end):
        offset += counts[to_uint64(item + 1)]
        counts[to_uint64(item + 1)] = offset
    if group.get_rank() == 0:
        counts[0] = 0
    return group.reduce_sum(span_total)


@device_function
def accumulate_tile_counts(item: int, group: ThreadGroup, status: Array, counts: Array) -> None:
    accumulate_counts(group, counts, status[N_TILES])


@device_function
def number_present_classes(
    index: int, group: ThreadGroup, frontier: FrontierArrays, new_labels: Array
) -> None:
    """Write the cumulative count of a node's nonzero totals, for `remap_label`."""
    node, count = frontier.nodes[index], 0
    for k in range(node["first_sum"], node["first_sum"] + 1 + node["width"]):
        count += to_int64(frontier.totals[to_uint64(k)] > 0)
        new_labels[to_uint64(k)] = count


@device_function
def compute_tile_destinations(
    tiling: Tiling, node: Record, tile: int, begin: int, offsets: Array
) -> tuple[int, int, int]:
    """Return the destinations of a tile's left and right samples, and the right child's start."""
    node_offset = offsets[node["first_tile"]]
    left_before = offsets[tile] - node_offset
    middle = (
        node["begin"] + offsets[node["first_tile"] + count_tiles(node, tiling.length)] - node_offset
    )
    return node["begin"] + left_before, middle + begin - node["begin"] - left_before, middle


@device_function
def remap_label(new_labels: Array | None, node: Record, sample: int) -> int:
    """Renumber a label without the node's absent classes.

    `new_labels` is the cumulative count of nonzero totals.
    """
    if new_labels is None:
        return sample
    first_sum = node["first_sum"]
    label = (
        new_labels[to_uint64(first_sum + 1 + (sample & LOW_HALF))]
        - new_labels[to_uint64(first_sum)]
        - 1
    )
    return sample & ~LOW_HALF | label


@device_function
def _write_payload(
    new_payloads: Array | None, position: int, sample_index: int, sample: int
) -> None:
    if new_payloads is not None:
        new_payloads[to_uint64(position)] = make_payload(sample_index, sample)


@device_function
def partition_samples(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    samples: Int64Array,
    branches: Array,
    offsets: Array,
    new_labels: Array | None,
    new_samples: Array,
    new_payloads: Array | None,
    partition_results: Array,
) -> None:
    """Reorder samples by child, so that lookups by sample index stay in a node, and in cache."""
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    if node["feature"] == NO_FEATURE:
        return
    left, right, middle = compute_tile_destinations(tiling, node, tile, begin, offsets)
    if begin + group.get_rank() == node["begin"]:
        partition_results[node_id, N_LEFT] = middle - begin
    for batch_start in range(begin, end, group.get_size()):
        position = batch_start + group.get_rank()
        is_left = to_int64(branches[to_uint64(position)] == 0) if position < end else 0
        destination, left, right = compute_destination(group, is_left, left, right)
        if position < end:
            sample = remap_label(new_labels, node, samples[to_uint64(position)])
            new_samples[to_uint64(destination)] = sample
            _write_payload(new_payloads, position, destination, sample)


@device_function
def gather_grouped_samples(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    grouped: GroupedTiles,
    new_labels: Array | None,
    samples: Int64Array,
    partition_results: Array,
) -> None:
    """Complete a stable partition from tiles grouped by branch, whose counts are accumulated."""
    node_id, begin, end = get_tile_range(tiling, tile)
    node, offsets = tiling.nodes[node_id], grouped.left_counts
    if node["feature"] == NO_FEATURE:
        return
    left, right, middle = compute_tile_destinations(tiling, node, tile, begin, offsets)
    if begin + group.get_rank() == node["begin"]:
        partition_results[node_id, N_LEFT] = middle - begin
    n_left = offsets[tile + 1] - offsets[tile]
    for offset in range(group.get_rank(), n_left, group.get_size()):
        sample = grouped.samples[to_uint64(begin + offset)]
        samples[to_uint64(left + offset)] = remap_label(new_labels, node, sample)
    for offset in range(group.get_rank(), end - begin - n_left, group.get_size()):
        sample = grouped.samples[to_uint64(end - 1 - offset)]
        samples[to_uint64(right + offset)] = remap_label(new_labels, node, sample)
