"""Assigning the samples of a sparse table to the branches of accepted splits."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.frontier import FrontierArrays
from gputree_kernels.core.layout import LOW_HALF, Tiling, count_rows, get_tile_range
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.branches import (
    ThresholdRule,
    apply_branch_rule,
    report_threshold,
)
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.sparse.layout import SparseBins, get_row_bin
from gputree_kernels.split.sparse.scan import (
    add_occupied_bin,
    find_occupied_bins,
    is_in_node,
    make_column_run,
    make_no_occupied_bins,
)

LOOKUP_COST = 8  # Of finding a value in its row, in entries of a column.


@device_function
def mark_stored_rows(
    index: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    assignment: BranchAssignment,
    table: SparseBins,
    slots: Int64Array,
    marks: Array,
) -> None:
    """Mark the rows of a split that do not go where its zeros go, and report its threshold."""
    node = frontier.nodes[index]
    column = to_int64(node["feature"])
    if column < 0:
        return
    span = (table.column_starts[column], table.column_starts[column + 1])
    run = make_column_run(table, column, table.entries, span, slots[node["tree"]], node)
    last_left_bin, default_branch = (
        run.first_bin + node["position"],
        to_int64(node["default_branch"]),
    )
    rule = ThresholdRule(last_left_bin, run.missing_bin, to_int64(0), default_branch)
    tree_marks, zero_branch = marks[node["tree"]], rule.select_branch(run.zero_bin, 0)
    if run.end - run.begin < LOOKUP_COST * count_rows(node):
        bins = find_occupied_bins(group, run, node, last_left_bin)
        for position in range(run.begin + group.get_rank(), run.end, group.get_size()):
            entry = run.entries[to_uint64(position)]
            if is_in_node(run, entry):
                row = entry & LOW_HALF
                tree_marks[to_uint64(row)] = rule.select_branch(entry >> 32, row) ^ zero_branch
    else:
        bins = make_no_occupied_bins(run)
        for position in range(node["begin"] + group.get_rank(), node["end"], group.get_size()):
            row = assignment.samples[to_uint64(position)] >> 32
            bin_index = get_row_bin(table, row, column)
            bins = add_occupied_bin(bins, run, last_left_bin, bin_index)
            tree_marks[to_uint64(row)] = rule.select_branch(bin_index, row) ^ zero_branch
    lower, upper = group.reduce_max(bins.lower), -group.reduce_max(-bins.upper)
    n_missing = group.reduce_sum(bins.n_missing)
    if group.get_rank() == 0:
        first, results = run.first_bin, assignment.partition_results[index]
        local_rule = ThresholdRule(lower - first, run.missing_bin - first, 0, default_branch)
        report_threshold(results, local_rule, upper - first, n_missing > 0)


class _MarkRule(NamedTuple):
    """Reads a row's mark in place of its bin, and clears it."""

    marks: Array
    zero_branch: int

    def select_branch(self, bin_index: int, row: int) -> int:
        if bin_index:
            self.marks[to_uint64(row)] = 0
        return bin_index ^ self.zero_branch

    def goes_left(self, bin_index: int, row: int) -> int:
        return 1 - self.select_branch(bin_index, row)


@device_function
def assign_branches_by_mark(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    assignment: BranchAssignment,
    table: SparseBins,
    marks: Array,
) -> None:
    node_index, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_index]
    column = node["feature"]
    if column >= 0:
        zero_branch = table.zero_bins[column] > table.bin_offsets[column] + node["position"]
        rule = _MarkRule(marks[node["tree"]], to_int64(zero_branch))
        apply_branch_rule(group, assignment, rule.marks, (tile, begin, end), rule)
