"""Prediction with trees that have multiway splits, surrogates or fractional missing values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.layout import NO_BRANCH, Record, find_category_branch
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.predict.binary import TraversalConfig, get_item_rows, write_node_value

NO_DECIDING_TEST = -1
GENERAL_NODE = np.dtype(
    [
        ("fraction", np.float64),  # Of its parent's weight.
        ("parent", np.int32),
        ("first_child", np.int32),
        ("n_children", np.int32),
        ("default_branch", np.int32),
        ("first_surrogate", np.int32),
        ("last_surrogate", np.int32),
    ]
)
SPLIT_CONDITION = np.dtype(
    [
        ("threshold", np.float64),
        ("first_category", np.int64),
        ("n_categories", np.int32),  # 0 for a threshold.
        ("column", np.uint32),
        ("is_direct", np.bool_),  # `branches` is indexed by category code, without a search.
        ("is_reversed", np.bool_),
    ],
    align=True,
)


class GeneralLayout(NamedTuple):
    """Trees as flat arrays. The roots come first, and siblings are adjacent."""

    nodes: StructArray
    conditions: StructArray  # One per node, followed by those of the surrogates.
    codes: Array
    branches: Array


@device_function
def evaluate_condition(layout: GeneralLayout, condition: Record, value: float) -> int:
    """Return the branch that `condition` assigns to `value`, or `NO_BRANCH`."""
    if value != value:
        return NO_BRANCH
    if condition["n_categories"] == 0:
        return to_int64(value > condition["threshold"]) ^ to_int64(condition["is_reversed"])
    code, start, count = (
        to_int64(value),
        condition["first_category"],
        to_int64(condition["n_categories"]),
    )
    if condition["is_direct"]:
        return (
            to_int64(layout.branches[to_uint64(start + code)]) if 0 <= code < count else NO_BRANCH
        )
    return find_category_branch(layout.codes, layout.branches, start, count, code)


@device_function
def find_deciding_test(
    layout: GeneralLayout, node_id: int, table: Array, row: int
) -> tuple[int, int]:
    """Return the rank of a node's first test that applies to a row, and the branch it assigns.

    The split has rank 0, and its surrogates follow. If no test applies, the branch is `NO_BRANCH`.
    """
    node, condition = layout.nodes[to_uint64(node_id)], layout.conditions[to_uint64(node_id)]
    branch = evaluate_condition(
        layout, condition, np.float64(table[to_uint64(row), condition["column"]])
    )
    surrogate = to_int64(node["first_surrogate"])
    while branch == NO_BRANCH and surrogate < node["last_surrogate"]:
        condition = layout.conditions[to_uint64(surrogate)]
        branch = evaluate_condition(
            layout, condition, np.float64(table[to_uint64(row), condition["column"]])
        )
        surrogate += 1
    return surrogate - node["first_surrogate"], branch


@device_function
def find_branch(layout: GeneralLayout, node_id: int, table: Array, row: int) -> int:
    """Return the branch that a node's split or its surrogates assign to a row, or `NO_BRANCH`."""
    return find_deciding_test(layout, node_id, table, row)[1]


@compile_for_cpu
def write_deciding_ranks(
    layout: GeneralLayout, table: Array, rows: Array, node_ids: Array, ranks: Array
) -> None:
    """Write the rank from `find_deciding_test` for each row and node, or `NO_DECIDING_TEST`."""
    for index in range(len(rows)):
        rank, branch = find_deciding_test(layout, node_ids[index], table, rows[index])
        ranks[index] = NO_DECIDING_TEST if branch == NO_BRANCH else rank


@device_function
def predict_general(
    item: int,
    group: ThreadGroup,
    config: TraversalConfig,
    layout: GeneralLayout,
    node_values: Array,
    table: Array,
    out: Array,
) -> None:
    """Do what `binary.predict_binary` does, for a `GeneralLayout`."""
    begin, end = get_item_rows(config, item, len(table))
    for tree in range(config.n_trees):
        output_group, accumulates = tree % config.n_groups, tree >= config.n_groups
        for row in range(begin, end):
            node_id = to_int64(tree)
            while layout.nodes[to_uint64(node_id)]["n_children"]:
                node, branch = (
                    layout.nodes[to_uint64(node_id)],
                    find_branch(layout, node_id, table, row),
                )
                node_id = node["first_child"] + (branch if branch >= 0 else node["default_branch"])
            write_node_value(node_values, node_id, out, row, output_group, accumulates)


@device_function
def find_next_leaf(
    layout: GeneralLayout,
    root: int,
    table: Array,
    row: int,
    stack_size: int,
    node_stack: Array,
    fraction_stack: Array,
) -> tuple[int, float, int]:
    """Return the next leaf that a row reaches, the row's fraction in it, and the new stack size.

    The stacks hold the branches that remain to be visited. Start with `stack_size=0`, and stop when
    it is 0 again.
    """
    node_id, fraction, is_missing = to_int64(root), 1.0, stack_size > 0
    if is_missing:
        stack_size -= 1
        node_id, fraction = to_int64(node_stack[stack_size]), fraction_stack[stack_size]
    while True:
        node = layout.nodes[to_uint64(node_id)]
        if is_missing:
            parent = layout.nodes[to_uint64(node["parent"])]
            if node_id + 1 < parent["first_child"] + parent["n_children"]:
                node_stack[stack_size], fraction_stack[stack_size] = node_id + 1, fraction
                stack_size += 1
            fraction = multiply_unfused(fraction, node["fraction"])
        if node["n_children"] == 0:
            return node_id, fraction, stack_size
        branch = find_branch(layout, node_id, table, row)
        node_id, is_missing = node["first_child"] + max(branch, 0), branch == NO_BRANCH


@device_function
def predict_fractional_rows(
    item: int,
    group: ThreadGroup,
    n_trees: int,
    layout: GeneralLayout,
    node_values: Array,
    table: Array,
    out: Array,
    node_stack: Array,
    fraction_stack: Array,
) -> None:
    """Sum the values of each row's leaves, weighted by fraction. Each item has its own stack."""
    n_items = len(node_stack)
    for row in range(item * len(table) // n_items, (item + 1) * len(table) // n_items):
        for k in range(out.shape[1]):
            out[to_uint64(row), k] = 0.0
        root = stack_size = to_int64(0)
        while root < n_trees:
            leaf, fraction, stack_size = find_next_leaf(
                layout, root, table, row, stack_size, node_stack[item], fraction_stack[item]
            )
            for k in range(out.shape[1]):
                out[to_uint64(row), k] += multiply_unfused(
                    fraction, node_values[to_uint64(leaf), k]
                )
            root += to_int64(stack_size == 0)


@compile_for_cpu
def list_leaves(
    layout: GeneralLayout,
    table: Array,
    node_stack: Array,
    fraction_stack: Array,
    starts: Array,
    leaves: Array,
    leaf_fractions: Array,
) -> None:
    """Write each row's leaves and fractions. Those beyond `len(leaves)` are only counted."""
    count = 0
    for row in range(len(table)):
        stack_size = to_int64(0)
        while True:
            leaf, fraction, stack_size = find_next_leaf(
                layout, 0, table, row, stack_size, node_stack, fraction_stack
            )
            if fraction > 0 and count < len(leaves):
                leaves[count], leaf_fractions[count] = leaf, fraction
            count += fraction > 0
            if stack_size == 0:
                break
        starts[row + 1] = count
