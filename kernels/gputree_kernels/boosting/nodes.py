"""The nodes of boosted trees: their sums during growth, and then their thresholds and values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree_kernels.boosting.losses import Loss
from gputree_kernels.boosting.reductions import take_sum
from gputree_kernels.boosting.rounds import FIRST_TREE
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array, StructArray
from gputree_kernels.core.frontier import (
    COLLAPSED,
    FIRST_ROOT,
    N_RECORDS,
    N_SUMS,
    NO_PARENT,
    FrontierArrays,
    get_summed_range,
)
from gputree_kernels.core.layout import NO_BRANCH, UPPER_IS_MISSING, Record, count_rows
from gputree_kernels.core.primitives import atomic_add, multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup, allocate_range
from gputree_kernels.grow.monotonic import narrow_bounds
from gputree_kernels.grow.thresholds import compute_threshold
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.thresholds import BinRanges
from gputree_kernels.targets.gradients import get_gradient_pair
from gputree_kernels.targets.numeric import RegressionTarget

NOT_A_LEAF = -1
# What boosting keeps of each node besides its record, by node ID.
BOOSTED_NODE = np.dtype(
    [
        ("threshold", np.float64),  # NaN at a categorical split.
        ("value_sum", np.float64),  # Scratch.
        ("last_left_bin", np.int32),  # The same threshold for bins. -1 at a categorical split.
        ("begin", np.int32),  # Its range of samples, which later partitions do not change.
        ("end", np.int32),
        ("leaf_index", np.int32),  # Among the leaves of its batch of trees.
    ],
    align=True,
)


@device_function
def _record_samples(frontier: FrontierArrays, boosted: StructArray, node: Record) -> None:
    boosted_node = boosted[to_uint64(node["id"])]
    boosted_node["begin"], boosted_node["end"] = node["begin"], node["end"]
    frontier.records[to_uint64(node["id"])]["n_rows"] = count_rows(node)


class ReportedSums(NamedTuple):
    """The `TotalsSource` of a histogram search, which needs no pass over the samples."""

    boosted: StructArray
    round_status: Int64Array
    root_sums: Int64Array  # Copies of each tree's pair of sums.
    child_sums: Int64Array

    def write_totals(self, frontier: FrontierArrays, node: Record) -> None:
        parent = node["parent"]
        for k in range(2):
            if parent == NO_PARENT:
                total = take_sum(
                    self.root_sums, 2 * (self.round_status[FIRST_TREE] + node["tree"]) + k
                )
            else:
                branch = node["id"] - frontier.records[to_uint64(parent)]["first_child"]
                total = self.child_sums[to_uint64(parent), 2 * branch + k]
            frontier.totals[node["first_sum"] + k] = total
        _record_samples(frontier, self.boosted, node)


@device_function
def sum_gradient_pairs(
    tile: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    samples: Int64Array,
    pairs: Int64Array,
    target: RegressionTarget,
    boosted: StructArray,
    copies: Array,
) -> None:
    """Sum pairs by node. Sorted columns look them up by sample index, so copy them to `target`."""
    index, begin, end, copy = get_summed_range(frontier, tile, group)
    node, hessian_sum, gradient_sum = frontier.nodes[index], to_int64(0), to_int64(0)
    for position in range(begin + group.get_rank(), end, group.get_size()):
        hessian, gradient = get_gradient_pair(pairs, samples[to_uint64(position)])
        target.weights[to_uint64(position)] = hessian  # type: ignore[index]
        target.target_sums[to_uint64(position)] = gradient
        hessian_sum, gradient_sum = hessian_sum + hessian, gradient_sum + gradient
    hessian_sum, gradient_sum = group.reduce_sum(hessian_sum), group.reduce_sum(gradient_sum)
    if group.get_rank() == 0 and begin < end:
        offset = copy * frontier.status[N_SUMS] + node["first_sum"]
        atomic_add(copies, offset, hessian_sum)
        atomic_add(copies, offset + 1, gradient_sum)
    if group.get_rank() == 0:  # Also in a node whose samples are all in other processes.
        _record_samples(frontier, boosted, node)


class BinEdges(NamedTuple):
    ranges: BinRanges  # A categorical feature has none.
    # Per feature: whether its thresholds are at bin edges, so that there are few of them.
    is_snapped: Array


@device_function
def _place_threshold(record: Record, boosted_node: Record, edges: BinEdges) -> None:
    column, ranges = record["feature"], edges.ranges
    lower, upper = to_int64(record["lower_ref"]), to_int64(record["upper_ref"])
    if ranges.bin_offsets[column] == ranges.bin_offsets[column + 1]:
        boosted_node["threshold"], boosted_node["last_left_bin"] = math.nan, -1
        return
    first_bin = ranges.bin_offsets[column]
    threshold = math.inf
    if upper == UPPER_IS_MISSING:
        upper = ranges.bin_offsets[column + 1] - first_bin - 1
    else:
        if edges.is_snapped[column]:
            lower = lower + upper - 1 >> 1
            upper = lower + 1
            record["lower_ref"], record["upper_ref"] = lower, upper
        adjacent_values = ranges.highest[first_bin + lower], ranges.lowest[first_bin + upper]
        low, high = np.float64(adjacent_values[0]), np.float64(adjacent_values[1])
        threshold = compute_threshold(low, high, math.nan)
    while upper - lower > 1:  # The node has no samples in these bins, but other rows may.
        middle = lower + upper >> 1
        lower, upper = (
            (middle, upper) if ranges.highest[first_bin + middle] <= threshold else (lower, middle)
        )
    boosted_node["threshold"], boosted_node["last_left_bin"] = threshold, lower


@device_function
def finish_splits(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    boosted: StructArray,
    edges: BinEdges | None,
) -> None:
    """Give each split its default branch and, in a binned tree, its threshold."""
    status, records = frontier.status, frontier.records
    for node_id in range(
        status[FIRST_ROOT] + group.get_rank(), status[N_RECORDS], group.get_size()
    ):
        record = records[to_uint64(node_id)]
        if record["first_child"] > 0:
            if record["default_branch"] == NO_BRANCH:
                left, right = records[record["first_child"]], records[record["first_child"] + 1]
                record["default_branch"] = right["weight"] >= left["weight"]
            if edges is not None:
                _place_threshold(record, boosted[to_uint64(node_id)], edges)


@device_function
def clip_newton_steps(
    item: int, group: ThreadGroup, frontier: FrontierArrays, loss: Loss, limits: Float64Array
) -> None:
    """Limit the node values by the loss, and by their monotonic `limits` unless those are empty."""
    status = frontier.status
    for node_id in range(
        status[FIRST_ROOT] + group.get_rank(), status[N_RECORDS], group.get_size()
    ):
        record = frontier.records[to_uint64(node_id)]
        value = record["prediction"]
        if len(limits):
            value = min(max(value, limits[node_id, 0]), limits[node_id, 1])
            for k in range(2):
                limits[node_id, k] = loss.clip_leaf_value(limits[node_id, k])
        record["prediction"] = loss.clip_leaf_value(value)


@device_function
def number_leaves(
    item: int, group: ThreadGroup, frontier: FrontierArrays, boosted: StructArray
) -> None:
    """Give consecutive indices to the leaves that no collapsed split hides."""
    records, n_records, n_leaves = frontier.records, frontier.status[N_RECORDS], to_int64(0)
    for base in range(frontier.status[FIRST_ROOT], n_records, group.get_size()):
        node_id = base + group.get_rank()
        is_leaf = node_id < n_records and records[node_id]["first_child"] <= 0
        ancestor = to_int64(records[node_id]["parent"]) if is_leaf else to_int64(NO_PARENT)
        while ancestor != NO_PARENT:
            is_leaf = is_leaf and records[ancestor]["first_child"] != COLLAPSED
            ancestor = to_int64(records[ancestor]["parent"])
        leaf_index, n_leaves = allocate_range(group, n_leaves, to_int64(is_leaf))
        if node_id < n_records:
            boosted[node_id]["leaf_index"] = leaf_index if is_leaf else NOT_A_LEAF


@device_function
def apply_leaf_values(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    boosted: StructArray,
    leaf_values: Float64Array,
    monotonic_cst: Array,
    limits: Float64Array,
) -> None:
    """Replace one tree's Newton steps. A split gets the weighted mean of its leaves' values.

    The search constrained the Newton steps, so the new values are clipped again unless `limits` is
    empty.
    """
    records, root, n_records = (
        frontier.records,
        frontier.status[FIRST_ROOT],
        frontier.status[N_RECORDS],
    )
    for node_id in range(n_records - 1, root - 1, -1):
        record, node, child = records[node_id], boosted[node_id], records[node_id]["first_child"]
        if child > 0:
            node["value_sum"] = boosted[child]["value_sum"] + boosted[child + 1]["value_sum"]
            record["prediction"] = node["value_sum"] / record["weight"]
        else:
            is_hidden = node["leaf_index"] == NOT_A_LEAF
            record["prediction"] = 0.0 if is_hidden else leaf_values[node["leaf_index"]]
            node["value_sum"] = multiply_unfused(record["prediction"], record["weight"])
    for node_id in range(root, n_records if len(limits) else 0):
        record, child = records[node_id], records[node_id]["first_child"]
        low, high = limits[node_id, 0], limits[node_id, 1]
        record["prediction"] = min(max(record["prediction"], low), high)
        for branch in range(2 if child > 0 else 0):
            side = monotonic_cst[record["feature"]] * (1 - 2 * branch)
            values = records[child]["prediction"], records[child + 1]["prediction"]
            limits[child + branch, 0], limits[child + branch, 1] = narrow_bounds(
                low, high, values[0], values[1], side
            )
