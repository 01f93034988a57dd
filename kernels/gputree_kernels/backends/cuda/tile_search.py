"""Split search with one work item per tile of each sorted column.

The passes are sum, prefix sum, probe, scan and select. The sums are ordered by candidate, node,
component and tile, after one leading element. One flat prefix sum then covers them all: the sums
before a tile are the difference of two of its elements.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.backends.cuda.intrinsics import get_global_address
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.layout import Tiling, count_tiles, get_tile_range
from gputree_kernels.core.primitives import (
    atomic_max,
    atomic_min,
    multiply_unfused,
    to_int64,
    to_uint64,
)
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SortedColumn,
    SplitContext,
    count_missing_sides,
    find_first_missing,
    get_node_sums,
    get_search_column,
    has_candidates,
    make_split_constraints,
    pack_tie_break_key,
    probe_tile,
    scan_tile,
    sum_tile,
    update_best_split,
)
from gputree_kernels.targets import Sums


class Batch(NamedTuple):
    """Candidates that are searched together, relative to each node's `candidate_start`."""

    tiling: Tiling
    search: SplitContext
    sorted_columns: Int64Array
    first_candidate: int
    element_offsets: Array  # Of each node within one candidate's elements, then their count.


class TileLocation(NamedTuple):
    column: SortedColumn
    is_idle: bool
    candidate_index: int
    begin: int
    end: int
    element: int  # Of the tile's weight. Its target sums follow at intervals of `stride`.
    stride: int


@device_function
def _get_result_index(tiling: Tiling, per_feature: bool, item: int) -> int:
    """Return the index of the best gain of an item's node or, if `per_feature`, its column."""
    candidate_offset = to_int64(to_uint64(item) // to_uint64(len(tiling.node_of_tile)))
    node_id = to_int64(
        tiling.node_of_tile[to_uint64(item - candidate_offset * len(tiling.node_of_tile))]
    )
    return node_id + to_int64(per_feature) * candidate_offset * len(tiling.nodes)


@device_function
def get_tile_location(batch: Batch, item: int) -> TileLocation:
    tiling, context = batch.tiling, batch.search
    candidate_offset = to_int64(to_uint64(item) // to_uint64(len(tiling.node_of_tile)))
    tile = item - candidate_offset * len(tiling.node_of_tile)
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[to_uint64(node_id)]
    candidate_index, feature = (
        node["candidate_start"] + batch.first_candidate + candidate_offset,
        to_int64(-1),
    )
    if candidate_index < node["candidate_stop"]:
        feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
    column = get_search_column(context, node_id, feature)
    if column < 0:
        sorted_column = SortedColumn(batch.sorted_columns[0], node_id, feature, column, end)
        return TileLocation(
            sorted_column, True, candidate_index, begin, end, to_int64(0), to_int64(0)
        )
    keys = batch.sorted_columns[to_uint64(column)]
    non_missing_end = find_first_missing(keys, to_int64(node["begin"]), to_int64(node["end"]))
    sorted_column = SortedColumn(keys, node_id, feature, column, non_missing_end)
    element = (
        candidate_offset * batch.element_offsets[len(tiling.nodes)]
        + batch.element_offsets[to_uint64(node_id)]
    )
    element += tile - node["first_tile"]
    stride = count_tiles(node, tiling.length)
    return TileLocation(sorted_column, False, candidate_index, begin, end, element, stride)


@device_function
def sum_tiles(
    item: int, group: ThreadGroup, batch: Batch, elements: Array, deviation_sums: Array
) -> None:
    """Sum each tile's non-missing samples. The missing ones are the rest of the node's total.

    A group of several threads can process a tile only if the target sums stay in registers.
    """
    location = get_tile_location(batch, item)
    if location.is_idle:
        return
    node = batch.tiling.nodes[to_uint64(location.column.node_id)]
    target, total = batch.search.target, get_node_sums(batch.search, node)
    tile_sums = elements[1 + location.element :: location.stride]
    keys, rank, step = location.column.keys, group.get_rank(), group.get_size()
    begin, end = location.begin, min(location.end, location.column.non_missing_end)
    # From this position on, the keys of each step share a sector.
    aligned = begin + (-((get_global_address(keys) >> 3) + begin) & step - 1)
    sums = target.make_zero_sums(tile_sums, 0, len(total.target_sums))
    sums, head_sum = sum_tile(target, keys, begin + rank, min(aligned, end), step, total, sums)
    sums, deviation_sum = sum_tile(target, keys, aligned + rank, end, step, total, sums)
    deviation_sum += head_sum
    weight, deviation_sum = group.reduce_sum(sums.weight), group.reduce_sum(deviation_sum)
    if group.get_rank() == 0:
        tile_sums[0], deviation_sums[item] = weight, deviation_sum
    for k in range(len(total.target_sums)):
        target_sum = group.reduce_sum(sums.target_sums[k])
        if group.get_rank() == 0:
            tile_sums[1 + k] = target_sum


@device_function
def _compute_left_sums(
    batch: Batch,
    location: TileLocation,
    prefix: Int64Array,
    tile_offset: int,
    missing_go_to_left: int,
    scratch: Array,
) -> Sums:
    """Return the sums before the tile `tile_offset` after this one, in the item's scratch."""
    context, node = batch.search, batch.tiling.nodes[to_uint64(location.column.node_id)]
    n_target_sums = context.target.count_target_sums(node)
    node_element = location.element - (location.begin - node["begin"]) // batch.tiling.length
    tile_sums = scratch[1 + location.element :: location.stride]
    for k in range(1 + n_target_sums):
        row = k * location.stride
        origin = prefix[to_uint64(node_element + row + missing_go_to_left * location.stride)]
        tile_sums[k] = prefix[to_uint64(location.element + row + tile_offset)] - origin
        tile_sums[k] += missing_go_to_left * context.totals[to_uint64(node["first_sum"] + k)]
    return context.target.load(tile_sums, 0, n_target_sums)


@device_function
def _compute_searched_total(
    ignore_missing: bool | None,
    batch: Batch,
    location: TileLocation,
    prefix: Int64Array,
    scratch: Array,
) -> Sums:
    node = batch.tiling.nodes[to_uint64(location.column.node_id)]
    if ignore_missing is None:
        # A slice with a step has the type of the scratch elements, and both branches must agree.
        target = batch.search.target
        return target.load(
            batch.search.totals[::1], node["first_sum"], target.count_target_sums(node)
        )
    n_remaining_tiles = location.stride - (location.begin - node["begin"]) // batch.tiling.length
    return _compute_left_sums(batch, location, prefix, n_remaining_tiles, 0, scratch)


@device_function
def _recenter_deviation_sum(
    ignore_missing: bool | None, deviation_sum: int, weight: int, shift: float
) -> int:
    """Widen a deviation sum about the node's mean to the non-missing mean, `shift` away."""
    if ignore_missing is None:
        return deviation_sum
    return (
        deviation_sum
        + to_int64(
            min(
                multiply_unfused(multiply_unfused(float(weight), abs(shift)), 1 + 2.0**-20), 2.0**61
            )
        )
        + 1
    )


@device_function
def probe_tiles(
    item: int,
    group: ThreadGroup,
    batch: Batch,
    prefix: Int64Array,
    scratch: Array,
    best_gains: Float64Array,
) -> None:
    location = get_tile_location(batch, item)
    if location.is_idle:
        return
    context, column = batch.search, location.column
    node = batch.tiling.nodes[to_uint64(column.node_id)]
    total = _compute_searched_total(context.ignore_missing, batch, location, prefix, scratch[2])
    for missing_go_to_left in range(
        count_missing_sides(context.ignore_missing, column.non_missing_end < node["end"])
    ):
        constraints = make_split_constraints(
            context, node, column, total.weight, missing_go_to_left
        )
        start_sums = _compute_left_sums(batch, location, prefix, 0, missing_go_to_left, scratch[0])
        gain = probe_tile(context, column.keys, location.begin, start_sums, total, constraints)
        atomic_max(best_gains, _get_result_index(batch.tiling, context.per_feature, item), gain)


class TileResults(NamedTuple):
    """Per item: its deviation sum, its best gain and that split's tie-break key."""

    deviation_sums: Array
    gains: Float64Array
    tie_break_keys: Int64Array


@device_function
def scan_tiles(
    item: int,
    group: ThreadGroup,
    batch: Batch,
    prefix: Int64Array,
    scratch: Array,
    results: TileResults,
    best_gains: Float64Array,
) -> None:
    location = get_tile_location(batch, item)
    results.gains[item], results.tie_break_keys[item] = NO_GAIN, NO_TIE_BREAK_KEY
    if location.is_idle:
        return
    context, column = batch.search, location.column
    node = batch.tiling.nodes[to_uint64(column.node_id)]
    result_index = _get_result_index(batch.tiling, context.per_feature, item)
    total = _compute_searched_total(context.ignore_missing, batch, location, prefix, scratch[2])
    for missing_go_to_left in range(
        count_missing_sides(context.ignore_missing, column.non_missing_end < node["end"])
    ):
        constraints = make_split_constraints(
            context, node, column, total.weight, missing_go_to_left
        )
        if not has_candidates(column.keys, location.begin, location.end, constraints):
            continue
        start_sums = _compute_left_sums(batch, location, prefix, 0, missing_go_to_left, scratch[0])
        end_sums = _compute_left_sums(batch, location, prefix, 1, missing_go_to_left, scratch[1])
        node_sums, min_gain = get_node_sums(context, node), best_gains[result_index]
        shift = total.target_sums[0] / total.weight - node_sums.target_sums[0] / node_sums.weight
        weight = end_sums.weight - start_sums.weight
        deviation_sum = _recenter_deviation_sum(
            context.ignore_missing, results.deviation_sums[item], weight, shift
        )
        if (
            context.criterion.compute_gain_upper_bound(
                context.target, start_sums, end_sums, deviation_sum, total
            )
            < min_gain
        ):
            continue
        end = min(location.end, constraints.last + 1)
        gain, key = scan_tile(
            context, column.keys, location.begin, end, start_sums, total, constraints, min_gain
        )
        key |= pack_tie_break_key(location.candidate_index, 0, missing_go_to_left)
        update_best_split(results.gains, results.tie_break_keys, item, gain, key)
        atomic_max(best_gains, result_index, gain)


@device_function
def select_best_splits(
    item: int,
    group: ThreadGroup,
    tiling: Tiling,
    per_feature: bool,
    results: TileResults,
    best_gains: Float64Array,
    best_keys: Int64Array,
) -> None:
    """Select each result's tie-break key, once `best_gains` holds the maximum gains.

    This is `is_better_split` as a parallel reduction: `atomic_max` over the gains in `scan_tiles`,
    then `atomic_min` over the keys of the tiles that reach the maximum.
    """
    if results.gains[item] >= 0:
        result_index = _get_result_index(tiling, per_feature, item)
        if results.gains[item] == best_gains[result_index]:
            atomic_min(best_keys, result_index, results.tie_break_keys[item])
