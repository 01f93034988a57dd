"""Finding each row's leaf in the trees that have just grown, from their records on the device."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gputree_kernels.boosting.losses import ROWS_PER_ITEM
from gputree_kernels.boosting.rounds import FIRST_TREE
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array, StructArray
from gputree_kernels.core.frontier import FIRST_ROOT
from gputree_kernels.core.layout import LOW_HALF, NO_BRANCH, Record, find_category_branch
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.histogram.layout import BinnedData, get_missing_bin
from gputree_kernels.split.sparse.layout import SparseBins, find_row_element, get_row_bin
from gputree_kernels.targets import get_sample_weight


class GrownTrees(NamedTuple):
    status: Int64Array  # The frontier's.
    round_status: Int64Array
    records: StructArray
    boosted: StructArray
    codes: Array  # The frontier's listed categories.
    branches: Array


@interface
class LeafVisitor(Protocol):
    def read_leaf(self, trees: GrownTrees, node_id: int) -> float:
        """Return what `visit_row` needs of a leaf."""

    def visit_row(self, gradient_index: int, leaf: float) -> None: ...


class ValueAdder(NamedTuple):
    raw_predictions: Float64Array  # By gradient index.
    learning_rate: float

    def read_leaf(self, trees: GrownTrees, node_id: int) -> float:
        return multiply_unfused(trees.records[to_uint64(node_id)]["prediction"], self.learning_rate)

    def visit_row(self, gradient_index: int, leaf: float) -> None:
        self.raw_predictions[to_uint64(gradient_index)] += leaf


class LeafIndexWriter(NamedTuple):
    leaf_indices: Array  # By gradient index.

    def read_leaf(self, trees: GrownTrees, node_id: int) -> float:
        return trees.boosted[to_uint64(node_id)]["leaf_index"]  # type: ignore[no-any-return]

    def visit_row(self, gradient_index: int, leaf: float) -> None:
        self.leaf_indices[to_uint64(gradient_index)] = leaf


@device_function
def visit_partitioned_samples(
    item: int,
    group: ThreadGroup,
    trees: GrownTrees,
    samples: Int64Array,
    shape: tuple[int, int, int],
    visitor: LeafVisitor,
) -> None:
    """Visit one part of each leaf, within one range of a tree's samples.

    `shape` is the number of ranges per tree, their length, and the number of parts. Growth has left
    a leaf's samples consecutive and in row order, so a part has mostly the rows of one CPU core.
    """
    records, boosted, (n_ranges, length, n_parts) = trees.records, trees.boosted, shape
    part, item = item % n_parts, item // n_parts
    root = trees.status[FIRST_ROOT] + item // n_ranges
    begin = boosted[root]["begin"] + item % n_ranges * length
    end = min(begin + length, to_int64(boosted[root]["end"]))
    while begin < end:
        node_id = root
        while records[to_uint64(node_id)]["first_child"] > 0:
            node_id = to_int64(records[to_uint64(node_id)]["first_child"])
            node_id += to_int64(begin >= boosted[to_uint64(node_id)]["end"])
        leaf = visitor.read_leaf(trees, node_id)
        leaf_end = min(end, to_int64(boosted[to_uint64(node_id)]["end"]))
        start = begin + (leaf_end - begin) * part // n_parts
        stop = begin + (leaf_end - begin) * (part + 1) // n_parts
        for position in range(start + group.get_rank(), stop, group.get_size()):
            visitor.visit_row(samples[to_uint64(position)] & LOW_HALF, leaf)
        begin = leaf_end


@interface
class RowTable(Protocol):
    def route_row(self, trees: GrownTrees, record: Record, node: Record, row: int) -> int:
        """Return the branch of `row` at a split, or `NO_BRANCH` if its value counts as missing."""


@device_function
def _route_category(trees: GrownTrees, record: Record, code: int) -> int:
    start, count = record["list_start"], to_int64(record["list_length"])
    return find_category_branch(trees.codes, trees.branches, start, count, code)


@device_function
def _route_bin(node: Record, bin_index: int, missing_bin: int) -> int:
    return to_int64(bin_index > node["last_left_bin"]) | -to_int64(bin_index == missing_bin)


@device_function
def _route_value(trees: GrownTrees, record: Record, node: Record, value: float) -> int:
    if value != value:
        return to_int64(NO_BRANCH)
    if node["threshold"] != node["threshold"]:
        return _route_category(trees, record, to_int64(value))
    return to_int64(value > node["threshold"])


class BinnedRows(NamedTuple):
    binned: BinnedData

    def route_row(self, trees: GrownTrees, record: Record, node: Record, row: int) -> int:
        column = to_int64(record["feature"])
        bin_index = to_int64(self.binned.bins[to_uint64(row), to_uint64(column)])
        if node["last_left_bin"] < 0:
            return _route_category(trees, record, bin_index)
        return _route_bin(node, bin_index, get_missing_bin(self.binned, column))


class ValueRows(NamedTuple):
    values: Float64Array  # Shape (n_rows, n_features).

    def route_row(self, trees: GrownTrees, record: Record, node: Record, row: int) -> int:
        value = self.values[to_uint64(row), to_uint64(record["feature"])]
        return _route_value(trees, record, node, value)


class SparseBinnedRows(NamedTuple):
    table: SparseBins

    def route_row(self, trees: GrownTrees, record: Record, node: Record, row: int) -> int:
        column, offsets = to_int64(record["feature"]), self.table.bin_offsets
        bin_index = get_row_bin(self.table, row, column) - offsets[column]
        return _route_bin(node, bin_index, offsets[column + 1] - offsets[column] - 1)


class SparseValueRows(NamedTuple):
    """A CSR matrix with sorted indices."""

    starts: Array
    columns: Array
    values: Array

    def route_row(self, trees: GrownTrees, record: Record, node: Record, row: int) -> int:
        column = to_int64(record["feature"])
        position = find_row_element(self.starts, self.columns, row, column, column + 1)
        return _route_value(trees, record, node, self.values[position] if position >= 0 else 0.0)


@device_function
def visit_routed_rows(
    item: int,
    group: ThreadGroup,
    trees: GrownTrees,
    table: RowTable,
    all_samples: Int64Array,
    weights: Array | None,
    visitor: LeafVisitor,
) -> None:
    """Visit one item of the rows with a positive weight, by traversing one tree."""
    n_rows = len(all_samples)
    items_per_tree = (n_rows + ROWS_PER_ITEM - 1) // ROWS_PER_ITEM
    tree, begin = item // items_per_tree, item % items_per_tree * ROWS_PER_ITEM
    root, first_gradient = (
        trees.status[FIRST_ROOT] + tree,
        (trees.round_status[FIRST_TREE] + tree) * n_rows,
    )
    for index in range(
        begin + group.get_rank(), min(begin + ROWS_PER_ITEM, n_rows), group.get_size()
    ):
        if get_sample_weight(weights, index << 1) == 0:
            continue
        node_id, row = root, all_samples[to_uint64(index)] >> 32
        while trees.records[to_uint64(node_id)]["first_child"] > 0:
            record = trees.records[to_uint64(node_id)]
            branch = table.route_row(trees, record, trees.boosted[to_uint64(node_id)], row)
            node_id = record["first_child"] + (record["default_branch"] if branch < 0 else branch)
        visitor.visit_row(first_gradient + index, visitor.read_leaf(trees, node_id))
