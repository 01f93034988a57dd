"""Applying accepted splits to sorted columns: branch assignment, then a stable partition."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LOW_HALF,
    LOWER_REF,
    MISSING_KEY,
    NO_BRANCH,
    UPPER_IS_MISSING,
    UPPER_REF,
    Tiling,
    get_column_index,
    get_sample_index,
    get_tile_range,
)
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup, compute_destination
from gputree_kernels.jit import device_function


class GroupedTiles(NamedTuple):
    """Each tile's left samples from its start on, and its right samples backward from its end."""

    samples: Array
    left_counts: Array  # See `write_count`.


class BranchAssignment(NamedTuple):
    """The arrays that the `assign_branches_by_*` kernels read and write."""

    columns: Array | None
    samples: Array
    branches: Array
    partition_results: Array
    is_surrogate: bool | None  # A surrogate skips the samples that already have a branch.
    # If set, a binned splitter groups each tile's samples by branch here, and writes no branches.
    grouped: GroupedTiles | None = None


@device_function
def assign_branch(
    branches: Array, is_surrogate: bool | None, sample_index: int, branch: int
) -> None:
    """Write a sample's branch, unless this is a surrogate split and the sample already has one."""
    if is_surrogate is None or branches[to_uint64(sample_index)] == NO_BRANCH:
        branches[to_uint64(sample_index)] = branch


@device_function
def assign_branches_by_position(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    assignment: BranchAssignment,
    sorted_columns: Array,
) -> None:
    """Assign branches from the split feature's sorted column.

    The node's first thread also reports the rows adjacent to the threshold, and the default branch.
    """
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    column = get_column_index(assignment.columns, node["feature"])
    if column < 0:
        return
    keys = sorted_columns[column]
    samples = assignment.samples
    results = assignment.partition_results
    split_position, default_branch = to_int64(node["position"]), to_int64(node["default_branch"])
    low_branch = to_int64(node["is_reversed"])
    for position in range(begin + group.get_rank(), end, group.get_size()):
        key = keys[to_uint64(position)]
        branch = (
            default_branch
            if key >> 32 == MISSING_KEY
            else to_int64(position >= split_position) ^ low_branch
        )
        assign_branch(assignment.branches, assignment.is_surrogate, get_sample_index(key), branch)
    if begin + group.get_rank() == node["begin"]:
        upper_row = samples[get_sample_index(keys[split_position])] >> 32
        results[node_id, LOWER_REF] = samples[get_sample_index(keys[split_position - 1])] >> 32
        results[node_id, UPPER_REF] = (
            UPPER_IS_MISSING if keys[split_position] >> 32 == MISSING_KEY else upper_row
        )
        has_missing = keys[node["end"] - 1] >> 32 == MISSING_KEY
        results[node_id, DEFAULT_BRANCH] = default_branch if has_missing else NO_BRANCH


@device_function
def partition_tile(
    group: ThreadGroup,
    keys: Array,
    begin: int,
    end: int,
    new_payloads: Array,
    middle: int,
    left: int,
    right: int,
) -> None:
    """Stably move `keys[begin:end]`, with their new payloads, to positions `left` and `right` on.

    A sample belongs to the left child if its new index is below `middle`.
    """
    for start in range(begin, end, group.get_size()):
        position = start + group.get_rank()
        key = keys[to_uint64(min(position, end - 1))]
        payload = to_int64(new_payloads[get_sample_index(key)])
        is_left = to_int64(payload < middle << 1) & to_int64(position < end)
        destination, left, right = compute_destination(group, is_left, left, right)
        if position < end:
            keys[to_uint64(destination)] = key & ~LOW_HALF | payload
