"""Split search on the CPU that reads only the values of the features that a node samples.

A split's position is the index of a sample with the largest value that goes left.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.frontier import N_NODES, N_PARTS, FrontierArrays
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LOWER_REF,
    NO_BRANCH,
    UPPER_IS_MISSING,
    UPPER_REF,
    Record,
    get_column_index,
)
from gputree_kernels.core.primitives import prefetch, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import (
    NO_GAIN,
    SearchResults,
    SplitContext,
    get_search_column,
    pack_tie_break_key,
)

SPARSEST_COLUMN_READ = 128  # A node with fewer than one row in this many reads `by_row`.
# A small node's own loops are too short to overlap its loads, so an earlier node prefetches.
MAX_PREFETCHED_ROWS, PREFETCHED_NODE = 64, 3
MAX_PREFETCHED_BYTES = 256  # Per row.


class FeatureValues(NamedTuple):
    """A table of floats in both memory orders. One of them may be empty."""

    by_row: Array  # Shape (n_rows, n_columns).
    by_column: Array


class NodeColumn(NamedTuple):
    """One feature of one node, and the thread that searches it."""

    values: Array  # By row.
    samples: Int64Array  # Of all nodes.
    node_index: int
    feature: int
    thread: int


@interface
class ColumnSearch(Protocol):
    def search_values(
        self, context: SplitContext, node: Record, column: NodeColumn, min_gain: float
    ) -> tuple[float, int, int]:
        """Return the best gain if it exceeds `min_gain`, its position and its direction bit."""


@device_function
def _reads_rows(table: FeatureValues, node: Record) -> bool:
    is_small = (node["end"] - node["begin"]) * SPARSEST_COLUMN_READ <= len(table.by_row)
    return is_small or len(table.by_column) == 0


@device_function
def _get_column(table: FeatureValues, node: Record, column: int) -> tuple[Array]:
    if _reads_rows(table, node):
        return (table.by_row[::1, to_uint64(column)],)
    return (table.by_column[to_uint64(column), ::1],)


@device_function
def _get_node_ahead(frontier: FrontierArrays, index: int) -> Record:
    return frontier.nodes[to_uint64(min(index + PREFETCHED_NODE, frontier.status[N_NODES] - 1))]


@device_function
def _prefetch_column(values: Array, node: Record, samples: Int64Array) -> None:
    for position in range(node["begin"], min(node["end"], node["begin"] + MAX_PREFETCHED_ROWS)):
        prefetch(values, samples[to_uint64(position)] >> 32)


@device_function
def search_unsorted(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    samples: Int64Array,
    context: SplitContext,
    table: FeatureValues,
    search: ColumnSearch,
    results: SearchResults,
) -> None:
    """Find the best split in one part of a node's features."""
    n_nodes, n_parts = frontier.status[N_NODES], frontier.status[N_PARTS]
    node_index, part = (item % n_nodes, item // n_nodes) if n_parts > 1 else (item, to_int64(0))
    node, ahead = frontier.nodes[to_uint64(node_index)], _get_node_ahead(frontier, node_index)
    n_columns, step = table.by_row.shape[1], 64 // table.by_row.itemsize
    is_narrow = n_columns * table.by_row.itemsize <= MAX_PREFETCHED_BYTES
    if ahead["candidate_stop"] > 0 and is_narrow and _reads_rows(table, ahead):
        for column in range(0, n_columns + step - 1, step):
            _prefetch_column(table.by_row[:, min(column, n_columns - 1)], ahead, samples)
    first, count = node["candidate_start"], node["candidate_stop"] - node["candidate_start"]
    best_gain = NO_GAIN
    for index in range(first + count * part // n_parts, first + count * (part + 1) // n_parts):
        feature = sample_feature(node, index, context.n_features, context.shuffling)
        column = get_search_column(context, node_index, feature)
        if column < 0:
            continue
        values = _get_column(table, node, column)[0]
        node_column = NodeColumn(values, samples, node_index, feature, group.worker_id)
        gain, position, direction_bit = search.search_values(context, node, node_column, best_gain)
        if gain > best_gain:  # Keys increase with `index`, so a tie never wins.
            results.gains[item] = best_gain = gain
            results.tie_break_keys[item] = pack_tie_break_key(index, position, direction_bit)


@device_function
def assign_branches_by_value(
    index: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    assignment: BranchAssignment,
    table: FeatureValues,
) -> None:
    """Assign one node's samples, and report the rows adjacent to its threshold."""
    node, ahead, samples = (
        frontier.nodes[index],
        _get_node_ahead(frontier, index),
        assignment.samples,
    )
    column = get_column_index(assignment.columns, ahead["feature"])
    if column >= 0:
        _prefetch_column(_get_column(table, ahead, column)[0], ahead, samples)
    column = get_column_index(assignment.columns, node["feature"])
    if column < 0:
        return
    values, default_branch = _get_column(table, node, column)[0], to_int64(node["default_branch"])
    lower_row, upper_row = samples[to_uint64(node["position"])] >> 32, to_int64(UPPER_IS_MISSING)
    lower, upper, n_missing = values[to_uint64(lower_row)], math.inf, to_int64(0)
    for position in range(node["begin"], node["end"]):
        row = samples[to_uint64(position)] >> 32
        value = values[to_uint64(row)]
        is_right, is_missing = to_int64(value > lower), to_int64(value != value)
        assignment.branches[to_uint64(position)] = is_right | is_missing & default_branch
        n_missing += is_missing
        if is_right + to_int64(value <= upper) == 2:  # One rare branch, not two.
            upper, upper_row = np.float64(value), row
    results = assignment.partition_results[index]
    results[LOWER_REF], results[UPPER_REF] = lower_row, upper_row
    results[DEFAULT_BRANCH] = default_branch if n_missing else NO_BRANCH
