"""The decision paths of a table's rows, level by level, and the feature values along them.

A *path* leads from the root to one leaf of one row. A row has one path, or several under
`missing="fractional"`. `leaf_weights` is a sparse matrix, rows by nodes, that stores each path's
fraction of its row.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from gputree.data.table import Table, gather_columns
from gputree.formatting.named_tree import NamedTree
from gputree.model.structure import group_nodes_by_depth
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.predict.tree_ops import sum_subtrees


class FeatureValues:
    """Host access to the values of the features that a tree uses."""

    def __init__(self, named_tree: NamedTree, table: Table) -> None:
        self.column_indices = np.arange(table.n_columns)
        if len(table.blocks) == 1 and not table.is_sparse:
            self.matrix = to_host(table.blocks[0])
            return
        self.matrix = gather_columns(table, np.array(named_tree.used_features or [0])).T
        self.column_indices[named_tree.used_features] = np.arange(len(named_tree.used_features))

    def get_values(self, rows: Array | slice, features: Array | int) -> Array:
        return self.matrix[rows, self.column_indices[features]].astype(np.float64)


def get_path_rows(leaf_weights: csr_array) -> Array:
    """Return the row index of each path."""
    return np.repeat(np.arange(leaf_weights.shape[0]), np.diff(leaf_weights.indptr))


def count_node_rows(tree: Tree, leaf_weights: csr_array) -> Array:
    """Return the sum of the fractions of the paths through each node."""
    row_counts = np.bincount(leaf_weights.indices, leaf_weights.data, tree.node_count)
    sum_subtrees(tree.parent, row_counts.reshape(-1, 1))
    return row_counts


def iter_path_levels(tree: Tree, leaves: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield, for each depth, the indices of the paths that continue, their nodes and children."""
    paths, lengths = np.arange(len(leaves)), tree.topology.depths[leaves]
    for depth, level_nodes in enumerate(group_nodes_by_depth(tree)[1:], 1):
        paths = paths[lengths[paths] >= depth]
        # Node IDs are in preorder, so an ancestor is the last node of its depth before the leaf.
        children = level_nodes[np.searchsorted(level_nodes, leaves[paths], "right") - 1]
        yield paths, tree.parent[children], children
