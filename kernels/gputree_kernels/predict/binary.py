"""Prediction with binary trees: a single tree, or all the trees of an ensemble."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

# The roots come first, and siblings are adjacent. A leaf has an infinite threshold and links to
# itself, so traversal can continue past it without a test.
PREDICTOR_NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("column", np.uint32),
        ("link", np.uint32),  # Left child's ID << 1 | 1 if missing values go right.
    ]
)
# With categorical splits, a node also has one bit per category code, set if it goes right.
# The last bit is for missing values and higher codes. A numeric split has only that bit, unset.
CATEGORICAL_PREDICTOR_NODE = np.dtype(
    [*PREDICTOR_NODE.descr, ("first_bit", np.int64), ("last_code", np.float64)]
)
ROWS_PER_ITEM = 8


class BinaryLayout(NamedTuple):
    nodes: StructArray
    bits: Array | None  # In 64-bit words.


class TraversalConfig(NamedTuple):
    n_trees: int
    n_groups: int  # Tree i writes to group `i % n_groups` of the output columns.
    rows_per_item: int  # All of them traverse one tree before any traverses the next.


@device_function
def _get_category_bit(bits: Array | None, node: Record, value: float) -> int:
    if bits is None:
        return 0
    code = value if value < node["last_code"] else node["last_code"]
    bit_index = node["first_bit"] + to_int64(code if code > 0 else 0.0)
    return bits[to_uint64(bit_index >> 6)] >> (bit_index & 63) & 1


@device_function
def _get_next_node(layout: BinaryLayout, table: Array, row: int, node_id: int) -> int:
    node = layout.nodes[to_uint64(node_id)]
    value, link = np.float64(table[to_uint64(row), node["column"]]), to_int64(node["link"])
    goes_right = to_int64(value > node["threshold"]) | to_int64(value != value) & link
    return (link >> 1) + (goes_right | _get_category_bit(layout.bits, node, value))


@device_function
def _find_eight_leaves(
    layout: BinaryLayout, table: Array, row: int, row_step: int, tree: int, last_tree: int
) -> tuple[int, ...]:
    """Traverse eight rows of one tree, or eight trees for one row, so that their latencies overlap.

    Leaf `i` is that of row `row + i * row_step` in tree `min(tree + i, last_tree)`.
    """
    a, b = tree, min(tree + 1, last_tree)
    c, d = min(tree + 2, last_tree), min(tree + 3, last_tree)
    e, f = min(tree + 4, last_tree), min(tree + 5, last_tree)
    g, h = min(tree + 6, last_tree), min(tree + 7, last_tree)
    progress = -1
    while a + b + c + d + e + f + g + h > progress:
        progress = a + b + c + d + e + f + g + h
        a = _get_next_node(layout, table, row, a)
        b = _get_next_node(layout, table, row + row_step, b)
        c = _get_next_node(layout, table, row + 2 * row_step, c)
        d = _get_next_node(layout, table, row + 3 * row_step, d)
        e = _get_next_node(layout, table, row + 4 * row_step, e)
        f = _get_next_node(layout, table, row + 5 * row_step, f)
        g = _get_next_node(layout, table, row + 6 * row_step, g)
        h = _get_next_node(layout, table, row + 7 * row_step, h)
    return a, b, c, d, e, f, g, h


@device_function
def get_item_rows(config: TraversalConfig, item: int, n_rows: int) -> tuple[int, int]:
    return item * config.rows_per_item, min((item + 1) * config.rows_per_item, n_rows)


@device_function
def write_node_value(
    node_values: Array, leaf: int, out: Array, row: int, output_group: int, accumulates: bool
) -> None:
    width = node_values.shape[1]
    for k in range(width):
        value, column = (
            node_values[to_uint64(leaf), to_uint64(k)],
            to_uint64(output_group * width + k),
        )
        if accumulates:
            out[to_uint64(row), column] += value
        else:
            out[to_uint64(row), column] = value


@device_function
def predict_binary(
    item: int,
    group: ThreadGroup,
    config: TraversalConfig,
    layout: BinaryLayout,
    node_values: Array,
    table: Array,
    out: Array,
) -> None:
    """Write to `out` the sum over trees of `node_values[leaf]`, for each row of `table`."""
    begin, end = get_item_rows(config, item, len(table))
    grouped_end = end - (end - begin) % ROWS_PER_ITEM
    # With a constant, LLVM would unroll the writes, which more than doubles the compile time.
    group_size = min(end - begin, ROWS_PER_ITEM)
    for tree in range(config.n_trees if grouped_end > begin else 0):
        output_group, accumulates = tree % config.n_groups, tree >= config.n_groups
        for start_row in range(begin, grouped_end, ROWS_PER_ITEM):
            leaves = _find_eight_leaves(layout, table, start_row, 1, tree, tree)
            for offset in range(group_size):
                write_node_value(
                    node_values, leaves[offset], out, start_row + offset, output_group, accumulates
                )
    for row in range(grouped_end, end):
        output_group = 0
        for first_tree in range(0, config.n_trees, 8):
            last_tree = min(first_tree + 7, config.n_trees - 1)
            leaves = _find_eight_leaves(layout, table, row, 0, first_tree, last_tree)
            for tree in range(first_tree, last_tree + 1):
                leaf, accumulates = leaves[tree - first_tree], tree >= config.n_groups
                write_node_value(node_values, leaf, out, row, output_group, accumulates)
                output_group = output_group + 1 if output_group + 1 < config.n_groups else 0
