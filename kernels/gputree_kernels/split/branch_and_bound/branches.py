"""Assigning samples to the branches of the splits that `BinRefiner` has found."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LOWER_REF,
    NO_BRANCH,
    UPPER_REF,
    Record,
    Tiling,
    get_column_index,
    get_tile_range,
)
from gputree_kernels.core.primitives import to_int64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.branch_and_bound.columns import read_value
from gputree_kernels.split.branch_and_bound.layout import SampledBins
from gputree_kernels.split.histogram.branches import ThresholdRule, apply_branch_rule
from gputree_kernels.split.histogram.layout import get_column_bins, get_missing_bin
from gputree_kernels.split.presorted import BranchAssignment


class _ValueRule(NamedTuple):
    """Applies `bin_rule`, except in `split_bin`, where values above `lower_value` go right."""

    bin_rule: ThresholdRule
    split_bin: int  # -1 if the threshold is between two bins.
    source: Record
    lower_value: float

    def select_branch(self, bin_index: int, row: int) -> int:
        if bin_index == self.split_bin:
            return to_int64(read_value(self.source, row) > self.lower_value)
        return self.bin_rule.select_branch(bin_index, row)

    def goes_left(self, bin_index: int, row: int) -> int:
        return 1 - self.select_branch(bin_index, row)


@device_function
def assign_branches_by_value(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    assignment: BranchAssignment,
    bins: SampledBins,
    upper_rows: Array,
) -> None:
    """Assign one tile's samples, reading values only in a bin that contains the threshold."""
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    column = get_column_index(assignment.columns, node["feature"])
    if column < 0:
        return
    lower_row = node["position"] >> 1
    upper_row = upper_rows[node_id, column]
    has_missing = node["position"] & 1
    column_bins, source = get_column_bins(bins.binned, node, column)[0], bins.columns[column]
    lower_bin, lower_value = to_int64(column_bins[lower_row]), read_value(source, lower_row)
    split_bin = lower_bin if upper_row >= 0 and column_bins[upper_row] == lower_bin else -1
    missing_bin = get_missing_bin(bins.binned, column)
    bin_rule = ThresholdRule(lower_bin, missing_bin, to_int64(0), to_int64(node["default_branch"]))
    rule = _ValueRule(bin_rule, split_bin, source, lower_value)
    apply_branch_rule(group, assignment, column_bins, (tile, begin, end), rule)
    if begin + group.get_rank() == node["begin"]:
        result = assignment.partition_results[node_id]
        result[LOWER_REF], result[UPPER_REF] = lower_row, upper_row
        result[DEFAULT_BRANCH] = node["default_branch"] if has_missing else NO_BRANCH
