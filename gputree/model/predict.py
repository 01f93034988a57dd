"""Prediction from a `Tree` and a `Table`: leaves, leaf values, probabilities and decision paths.

Dense results are on the device that holds the table, and sparse results are on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse

from gputree.data.adapters.arrays import as_array, read_block
from gputree.data.adapters.source import check_shape
from gputree.data.adapters.sparse import read_sparse_block
from gputree.data.table import Table
from gputree.model.predictor import get_predictor, select_device
from gputree.model.protocols import TreeView
from gputree_kernels.backends.cpu.launcher import run_serial
from gputree_kernels.boosting import losses
from gputree_kernels.core.arrays import Array, get_namespace, is_on_gpu, to_host
from gputree_kernels.predict.tree_ops import trace_paths

MAX_DENSE_PROBABILITIES = 2**24  # The largest `tree.node_values` that `predict_proba` builds.


def predict_encoded(
    function: Callable[[TreeView, Table, int | None], Any], tree: TreeView, X: Any
) -> Any:
    """Return `function(tree, table, None)` for a dense or sparse matrix of encoded features."""
    X = X if issparse(X) else as_array(X, "X")
    check_shape(X.shape)
    n_rows, n_columns = X.shape
    if n_columns != tree.n_features:
        raise ValueError(f"X has {n_columns} features, but the tree has {tree.n_features}.")
    block = read_sparse_block(X, False) if issparse(X) else read_block(X, range(n_columns), False)
    return function(tree, Table((block,), n_rows, n_columns), None)


def apply(tree: TreeView, table: Table, n_jobs: int | None) -> Array:
    """Return the node ID of each row's leaf."""
    predictor = get_predictor(tree)
    return predictor.sum_values(table, predictor.node_ids.reshape(-1, 1), n_jobs)[:, 0]


def gather_leaf_values(
    tree: TreeView, table: Table, node_values: Array, n_jobs: int | None
) -> Array:
    """Return `node_values[leaf]` for each row. Fractional missing values take `blank_branch`."""
    predictor = get_predictor(tree)
    values = predictor.sum_values(table, predictor.reorder_values(node_values), n_jobs)
    return values[:, 0] if node_values.ndim == 1 else values


def sum_leaf_values(
    packed_trees: TreeView, table: Table, n_jobs: int | None, node_values: Array, n_groups: int
) -> Array:
    """Sum `node_values[leaf]` over the trees, with tree `i` in column `i % n_groups`."""
    predictor = get_predictor(packed_trees)
    if simd_predictor := predictor.select_simd_predictor(table):
        return simd_predictor.sum_values(table, node_values, n_jobs, n_groups)
    return predictor.sum_values(table, predictor.reorder_values(node_values), n_jobs, n_groups)


def sum_node_values(tree: TreeView, table: Table, n_jobs: int | None) -> Array:
    """`predict_values` from the dense `tree.node_values`. Packed trees are summed."""
    predictor = get_predictor(tree)
    values = predictor.reorder_values(tree.node_values)
    if tree.missing == "fractional":
        return predictor.sum_values_fractional(table, values, n_jobs)
    return predictor.sum_values(table, values, n_jobs)


def has_dense_probabilities(tree: TreeView) -> bool:
    """Whether to read `node_values`. The sparse `leaf_shares` lacks monotonic clipping."""
    dense_size = tree.node_count * sum(tree.leaf_classes.n_classes)
    return dense_size <= MAX_DENSE_PROBABILITIES or len(tree.bounds) > 0


def predict_values(tree: TreeView, table: Table, n_jobs: int | None) -> Array:
    """Return each row's `tree.node_values`: regression predictions, or class probabilities."""
    if has_dense_probabilities(tree):
        return sum_node_values(tree, table, n_jobs)
    probabilities = compute_leaf_weights(tree, table, n_jobs) @ tree.leaf_shares
    return get_namespace(table.blocks[0]).asarray(probabilities.toarray())


def compute_probabilities(
    raw_predictions: Array, log_odds_scale: float, n_jobs: int | None
) -> Array:
    """Convert a boosted classifier's `raw_predictions` to class probabilities."""
    n_rows = len(raw_predictions)
    shape = n_rows, max(raw_predictions.shape[1], 2)
    if n_rows <= losses.ROWS_PER_ITEM and not is_on_gpu(raw_predictions):
        out = np.empty(shape)
        run_serial(losses.write_probabilities, 0, 1, (raw_predictions, log_odds_scale, out))
        return out
    device, n_items = select_device(raw_predictions, n_jobs), -(-n_rows // losses.ROWS_PER_ITEM)
    with device.activate():
        out = device.xp.empty(shape)
        arguments = (raw_predictions, log_odds_scale, out)
        device.run_groups(losses.write_probabilities, n_items, out.size, *arguments)
    return out


def compute_leaf_weights(tree: TreeView, table: Table, n_jobs: int | None) -> csr_array:
    """Return the fraction of each row that reaches each leaf, with shape (n_rows, node_count)."""
    if tree.missing == "fractional":
        return get_predictor(tree).compute_leaf_fractions(table)
    leaves = to_host(apply(tree, table, n_jobs))
    n_rows = len(leaves)
    return csr_array(
        (np.ones(n_rows), leaves, np.arange(n_rows + 1)), shape=(n_rows, tree.node_count)
    )


def compute_decision_path(tree: TreeView, table: Table, n_jobs: int | None) -> csr_matrix:
    """Return the indicator matrix, of shape (n_rows, node_count), of the nodes each row visits."""
    leaves = to_host(apply(tree, table, n_jobs))
    row_offsets = np.zeros(len(leaves) + 1, np.intp)
    np.cumsum(tree.topology.depths[leaves] + 1, out=row_offsets[1:])
    paths = np.empty(row_offsets[-1], np.intp)
    trace_paths(leaves, tree.parent, row_offsets, paths)
    shape = len(leaves), tree.node_count
    return csr_matrix((np.ones_like(paths), paths, row_offsets), shape=shape)
