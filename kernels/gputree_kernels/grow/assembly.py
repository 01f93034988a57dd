"""Reordering the records, on the host, into the arrays of a fitted tree."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.frontier import COLLAPSED, NO_PARENT
from gputree_kernels.core.layout import UPPER_IS_MISSING
from gputree_kernels.jit import compile_for_cpu

LEAF_FEATURE = -2  # As in scikit-learn.


class NodeColumns(NamedTuple):
    parent: Array
    feature: Array
    n_rows: Array
    weight: Array
    impurity: Array
    prediction: Array
    default_branch: Array
    splits_on_missing: Array
    is_collapsed: Array

    @classmethod
    def allocate(cls, n_nodes: int) -> NodeColumns:
        dtypes = (*[np.intp] * 3, *[np.float64] * 3, np.int32, bool, bool)
        return cls._make(np.empty(n_nodes, dtype) for dtype in dtypes)


@compile_for_cpu
def order_records(
    records: StructArray, first_id: int, new_ids: Array, order: Array, columns: NodeColumns
) -> int:
    """Write each record at its new ID, and the inverse of `new_ids` to `order`.

    `first_id` is the ID of the first record. Return the number of collapsed splits.
    """
    n_collapsed = 0
    for index in range(len(records)):
        record, node = records[index], new_ids[index]
        is_split, parent = record["feature"] >= 0, record["parent"]
        order[node] = index
        columns.parent[node] = NO_PARENT if parent == NO_PARENT else new_ids[parent - first_id]
        columns.feature[node] = record["feature"] if is_split else LEAF_FEATURE
        columns.n_rows[node], columns.weight[node] = record["n_rows"], record["weight"]
        columns.impurity[node], columns.prediction[node] = record["impurity"], record["prediction"]
        columns.default_branch[node] = record["default_branch"]
        columns.splits_on_missing[node] = record["upper_ref"] == UPPER_IS_MISSING
        columns.is_collapsed[node] = record["first_child"] == COLLAPSED
        n_collapsed += record["first_child"] == COLLAPSED
    return n_collapsed


@compile_for_cpu
def gather_leaf_classes(
    records: StructArray,
    order: Array,
    listed_classes: Array,
    listed_weights: Array,
    starts: Array,
    classes: Array,
    weights: Array,
) -> None:
    """Copy the leaves' lists to the CSR arrays `starts`, `classes` and `weights`."""
    for node in range(len(order)):
        record = records[order[node]]
        length = record["list_length"] if record["feature"] < 0 else 0
        for offset in range(length):
            classes[starts[node] + offset] = listed_classes[record["list_start"] + offset]
            weights[starts[node] + offset] = listed_weights[record["list_start"] + offset]
        starts[node + 1] = starts[node] + length
