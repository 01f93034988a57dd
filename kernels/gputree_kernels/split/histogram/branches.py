"""Assigning binned samples to the branches of accepted splits."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import (
    N_CANDIDATES,
    N_LISTED_CATEGORIES,
    N_NODES,
    N_PARTS,
    N_SPLITTABLE,
    FrontierArrays,
)
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LIST_LENGTH,
    LIST_START,
    LOWER_REF,
    NO_BRANCH,
    UPPER_IS_MISSING,
    UPPER_REF,
    Tiling,
    count_rows,
    find_category_branch,
    get_column_index,
    get_tile_range,
)
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup, allocate_range
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.histogram.layout import (
    BinnedData,
    get_column_bins,
    get_missing_bin,
    prefetch_bin,
    unpack_position,
)
from gputree_kernels.split.presorted import BranchAssignment, GroupedTiles

PREFETCH_DISTANCE = 64
CACHED_ROWS = 2**17  # A column of at most this many rows needs no prefetching.
# With fewer category codes per sample than this, a node finds branches in a lookup table.
CODES_PER_ROW = 16


class CategoryAssignments(NamedTuple):
    """For each node with a categorical split, its category codes in order and their branches."""

    starts: Array
    counts: Array
    codes: Array
    branches: Array
    default_branches: Array


class CategoryTables(NamedTuple):
    """For the nodes with many samples, a lookup table of branches by category code."""

    starts: Array
    branches: Array


@device_function
def reserve_category_lists(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    columns: Array,
    binned: BinnedData,
    assignments: CategoryAssignments,
    tables: CategoryTables,
) -> None:
    """Allocate each categorical split's list and table, and make its feature the only candidate."""
    status = frontier.status
    n_nodes, n_listed = status[N_NODES], status[N_LISTED_CATEGORIES]
    n_codes = n_categorical = to_int64(0)
    for base in range(0, n_nodes, group.get_size()):
        index = base + group.get_rank()
        node = frontier.nodes[to_uint64(min(index, n_nodes - 1))]
        column = get_column_index(columns, node["feature"]) if index < n_nodes else to_int64(-1)
        n_categories = get_missing_bin(binned, column) if column >= 0 else to_int64(0)
        has_table = column >= 0 and n_categories + 1 < CODES_PER_ROW * (node["end"] - node["begin"])
        table_length = (n_categories + 1) * to_int64(has_table)
        list_start, n_listed = allocate_range(group, n_listed, min(n_categories, count_rows(node)))
        table_start, n_codes = allocate_range(group, n_codes, table_length)
        if index < n_nodes:
            assignments.starts[index], tables.starts[index] = list_start, table_start
            node["candidate_start"] = node["candidate_index"] if column >= 0 else 0
            node["candidate_stop"] = node["candidate_index"] + 1 if column >= 0 else 0
            n_categorical += to_int64(column >= 0)
    n_categorical = group.reduce_sum(n_categorical)
    if group.get_rank() == 0:
        status[N_LISTED_CATEGORIES], tables.starts[n_nodes] = n_listed, n_codes
        status[N_SPLITTABLE], status[N_CANDIDATES], status[N_PARTS] = n_categorical, 1, 1


@device_function
def fill_category_table(
    index: int,
    group: ThreadGroup,
    nodes: Array,
    assignments: CategoryAssignments,
    tables: CategoryTables,
) -> None:
    """Fill one node's lookup table, if it has one, and reset its candidates."""
    nodes[index]["candidate_start"] = nodes[index]["candidate_stop"] = 0
    table = tables.branches[tables.starts[index] : tables.starts[index + 1]]
    for code in range(group.get_rank(), len(table), group.get_size()):
        table[to_uint64(code)] = assignments.default_branches[index]
    group.synchronize()
    count = assignments.counts[index] if len(table) else 0
    for offset in range(group.get_rank(), count, group.get_size()):
        listed = to_uint64(assignments.starts[index] + offset)
        table[to_uint64(assignments.codes[listed])] = assignments.branches[listed]


@interface
class BranchRule(Protocol):
    """One node's split, as a function of a sample's bin."""

    def select_branch(self, bin_index: int, row: int) -> int:
        """Return the branch of `row`, whose value is in bin `bin_index`."""

    def goes_left(self, bin_index: int, row: int) -> int:
        """Return 1 for branch 0 of a primary split that gives every sample one of two branches."""


class ThresholdRule(NamedTuple):
    """Bins up to `lower_bin` go to `low_branch`, and the others to the opposite branch."""

    lower_bin: int
    missing_bin: int
    low_branch: int
    default_branch: int

    def select_branch(self, bin_index: int, row: int) -> int:
        # Branchless: the missing bin is above every threshold, so it needs only an adjustment.
        adjustment = self.default_branch - (1 - self.low_branch)
        branch = to_int64(bin_index > self.lower_bin) ^ self.low_branch
        return branch + to_int64(bin_index == self.missing_bin) * adjustment

    def goes_left(self, bin_index: int, row: int) -> int:
        n_right_bins = self.missing_bin + self.default_branch - self.lower_bin - 1
        return to_int64(to_uint64(bin_index - self.lower_bin - 1) >= to_uint64(n_right_bins))


class _CategoryRule(NamedTuple):
    """Reads a category's branch from `table`, or searches `assignments` if `table` is empty."""

    table: Array
    assignments: CategoryAssignments
    start: int
    n_categories: int
    default_branch: int

    def select_branch(self, bin_index: int, row: int) -> int:
        if len(self.table):
            return to_int64(self.table[to_uint64(bin_index)])
        codes, branches = self.assignments.codes, self.assignments.branches
        branch = find_category_branch(codes, branches, self.start, self.n_categories, bin_index)
        return self.default_branch if branch == NO_BRANCH else branch

    def goes_left(self, bin_index: int, row: int) -> int:
        return to_int64(self.select_branch(bin_index, row) == 0)


@device_function
def apply_branch_rule(
    group: ThreadGroup,
    assignment: BranchAssignment,
    column_bins: Array,
    tile: tuple[int, int, int],
    rule: BranchRule,
) -> None:
    """Apply `rule` to the samples of a tile, which is given as its index, begin and end."""
    _apply_rule(assignment.grouped, group, assignment, column_bins, tile, rule)


@device_function
def _apply_rule(
    grouped: GroupedTiles | None,
    group: ThreadGroup,
    assignment: BranchAssignment,
    column_bins: Array,
    tile: tuple[int, int, int],
    rule: BranchRule,
) -> None:
    index, begin, end = tile
    if grouped is None:
        _write_branches(group, assignment, column_bins, begin, end, rule)
        return
    left, right = begin, end - 1
    for base in range(begin, end, group.get_size()):
        position = base + group.get_rank()
        if len(column_bins) > CACHED_ROWS:
            prefetch_bin(column_bins, assignment.samples, position + PREFETCH_DISTANCE)
        is_sample = group.get_size() == 1 or position < end
        sample = assignment.samples[to_uint64(position if is_sample else begin)]
        bin_index = to_int64(column_bins[to_uint64(sample >> 32)])
        is_left = rule.goes_left(bin_index, sample >> 32) & to_int64(is_sample)
        left_before, n_left = group.count_votes(is_left)
        if group.get_size() == 1:  # A later sample overwrites the store to the wrong side.
            grouped.samples[to_uint64(left)] = grouped.samples[to_uint64(right)] = sample
        elif is_sample:
            destination = (left if is_left else right - group.get_rank()) + left_before
            grouped.samples[to_uint64(destination)] = sample
        left, right = left + n_left, right - group.get_size() + n_left
    if group.get_rank() == 0:
        grouped.left_counts[index + 1] = left - begin


@device_function
def _write_branches(
    group: ThreadGroup,
    assignment: BranchAssignment,
    column_bins: Array,
    begin: int,
    end: int,
    rule: BranchRule,
) -> None:
    samples, branches = assignment.samples, assignment.branches
    for position in range(begin + group.get_rank(), end, group.get_size()):
        if assignment.is_surrogate is not None and branches[to_uint64(position)] != NO_BRANCH:
            continue
        prefetch_bin(column_bins, samples, position + PREFETCH_DISTANCE)
        row = samples[to_uint64(position)] >> 32
        bin_index = to_int64(column_bins[to_uint64(row)])
        branches[to_uint64(position)] = rule.select_branch(bin_index, row)


@device_function
def report_threshold(
    results: Array, rule: ThresholdRule, upper_bin: int, has_missing: bool
) -> None:
    """Write a node's row of `partition_results`."""
    results[LOWER_REF] = rule.lower_bin
    results[UPPER_REF] = UPPER_IS_MISSING if upper_bin == rule.missing_bin else upper_bin
    results[DEFAULT_BRANCH] = rule.default_branch if has_missing else NO_BRANCH


@device_function
def assign_branches_by_bin(
    tile: int, group: ThreadGroup, tiling: Tiling, assignment: BranchAssignment, binned: BinnedData
) -> None:
    """Assign one tile's samples by a threshold between two bins, and report those bins."""
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    column = get_column_index(assignment.columns, node["feature"])
    if column < 0:
        return
    lower_bin, upper_bin, has_missing = unpack_position(node["position"])
    column_bins = get_column_bins(binned, node, column)[0]
    missing_bin, default_branch = get_missing_bin(binned, column), to_int64(node["default_branch"])
    rule = ThresholdRule(lower_bin, missing_bin, to_int64(node["is_reversed"]), default_branch)
    apply_branch_rule(group, assignment, column_bins, (tile, begin, end), rule)
    if begin + group.get_rank() == node["begin"]:
        report_threshold(assignment.partition_results[node_id], rule, upper_bin, has_missing != 0)


@device_function
def assign_branches_by_category(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    assignment: BranchAssignment,
    binned: BinnedData,
    assignments: CategoryAssignments,
    tables: CategoryTables,
) -> None:
    """Assign one tile's samples by the branch of their category."""
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    column = get_column_index(assignment.columns, node["feature"])
    if column < 0:
        return
    column_bins = get_column_bins(binned, node, column)[0]
    start, n_categories = assignments.starts[node_id], assignments.counts[node_id]
    default_branch = to_int64(assignments.default_branches[node_id])
    table = tables.branches[tables.starts[node_id] : tables.starts[node_id + 1]]
    rule = _CategoryRule(table, assignments, start, n_categories, default_branch)
    apply_branch_rule(group, assignment, column_bins, (tile, begin, end), rule)
    if begin + group.get_rank() == node["begin"]:
        results = assignment.partition_results
        results[node_id, LOWER_REF] = results[node_id, UPPER_REF] = 0
        results[node_id, DEFAULT_BRANCH] = default_branch
        results[node_id, LIST_START], results[node_id, LIST_LENGTH] = start, n_categories
