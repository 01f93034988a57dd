"""The CPU's search of one node's sorted column, with a running sum instead of a prefix sum."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64
from gputree_kernels.jit import device_function
from gputree_kernels.split.scan import (
    SortedColumn,
    SplitContext,
    count_missing_sides,
    get_node_sums,
    has_candidates,
    is_better_split,
    make_split_constraints,
    probe_tile,
    scan_tile,
    subtract_from_node_sums,
    sum_tile,
)
from gputree_kernels.targets import Sums

# Up to this many samples, computing bounds costs more than the scanning that they save.
SHORT_COLUMN_LENGTH = 48
PREFIX_ELEMENTS = 2**15
MAX_TILES = 4096


class Scratch(NamedTuple):
    """One row per worker: each unpruned tile's preceding sums, start and gain upper bound."""

    sums: Array
    begins: Array
    bounds: Array


def make_scratch(n_workers: int, width: int) -> Scratch:
    return Scratch(
        np.empty((n_workers, max(PREFIX_ELEMENTS, 8 * (width + 1))), np.int64),
        np.empty((n_workers, MAX_TILES), np.int64),
        np.empty((n_workers, MAX_TILES)),
    )


@device_function
def _compute_searched_total(
    ignore_missing: bool | None,
    context: SplitContext,
    node: Record,
    column: SortedColumn,
    elements: Array,
) -> Sums:
    """Return the searched samples' sums, in the last `elements` unless they are the node's."""
    target, total = context.target, get_node_sums(context, node)
    if ignore_missing is None:
        return total
    zero = target.make_zero_sums(elements, 0, len(total.target_sums))
    missing_sums, _ = sum_tile(
        target, column.keys, column.non_missing_end, to_int64(node["end"]), 1, total, zero
    )
    return subtract_from_node_sums(
        context, node, missing_sums, elements, len(elements) - 1 - len(total.target_sums)
    )


@device_function
def search_column(
    context: SplitContext,
    node: Record,
    column: SortedColumn,
    min_gain: float,
    scratch: Scratch,
    worker_id: int,
) -> tuple[float, int]:
    """Return a column's best gain, if it reaches `min_gain`, and its key within the feature.

    The first pass sums the tiles, prunes those whose upper bound is below `min_gain`, and raises
    `min_gain` by probing the others. The second pass scans the tiles that remain.
    """
    elements, begins, bounds = (
        scratch.sums[worker_id],
        scratch.begins[worker_id],
        scratch.bounds[worker_id],
    )
    target, total = (
        context.target,
        _compute_searched_total(context.ignore_missing, context, node, column, elements),
    )
    n_target_sums = len(total.target_sums)
    width = 1 + n_target_sums
    begin, end = to_int64(node["begin"]), to_int64(node["end"])
    keys, non_missing_end = column.keys, column.non_missing_end
    n_samples = end - begin
    # A bound loosens with the tile length, and the gaps between gains grow with sqrt(n_samples).
    length = max(min(int(math.sqrt(n_samples)), 256) + 7 & ~7, 16, width)
    if n_samples <= SHORT_COLUMN_LENGTH:
        length = n_samples
    elif n_samples > 4 * length:
        length = max(length, n_samples // (min(len(elements) // width, MAX_TILES) - 4) + 1)
    best_gain, best_key = -1.0, 0
    for missing_go_to_left in range(
        count_missing_sides(context.ignore_missing, non_missing_end < end)
    ):
        constraints = make_split_constraints(
            context, node, column, total.weight, missing_go_to_left
        )
        stop = constraints.last + 1
        running_sums = target.make_zero_sums(elements, 0, n_target_sums)
        if missing_go_to_left:
            running_sums, _ = sum_tile(target, keys, non_missing_end, end, 1, total, running_sums)
        n_unpruned = 0
        for tile_begin in range(begin, stop, length):
            offset = (1 + n_unpruned) * width
            target.store(running_sums, elements, offset)
            bound = math.inf
            if n_samples > SHORT_COLUMN_LENGTH:
                left_sums, tile_end = (
                    target.load(elements, offset, n_target_sums),
                    min(tile_begin + length, stop),
                )
                running_sums, deviation_sum = sum_tile(
                    target, keys, tile_begin, tile_end, 1, total, running_sums
                )
                if not has_candidates(keys, tile_begin, tile_end, constraints):
                    continue
                bound = context.criterion.compute_gain_upper_bound(
                    target, left_sums, running_sums, deviation_sum, total
                )
                if bound < min_gain:
                    continue
                min_gain = max(
                    min_gain, probe_tile(context, keys, tile_begin, left_sums, total, constraints)
                )
            begins[n_unpruned], bounds[n_unpruned] = tile_begin, bound
            n_unpruned += 1
        for tile in range(n_unpruned):
            if bounds[tile] >= min_gain:
                left_sums = target.load(elements, (1 + tile) * width, n_target_sums)
                tile_end = min(begins[tile] + length, stop)
                gain, key = scan_tile(
                    context, keys, begins[tile], tile_end, left_sums, total, constraints, min_gain
                )
                key |= missing_go_to_left
                if is_better_split(gain, key, best_gain, best_key):
                    best_gain, best_key, min_gain = gain, key, max(min_gain, gain)
    return best_gain, best_key
