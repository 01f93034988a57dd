"""Queries about the structure of a tree, for exports, plots and reports."""

from __future__ import annotations

import numpy as np

from gputree.model.tree import Tree
from gputree_kernels.core.arrays import BoolArray, IndexArray


def get_used_features(tree: Tree) -> list[int]:
    """Return the sorted features that a split or a surrogate reads."""
    return np.union1d(tree.feature[~tree.is_leaf], tree.surrogates.feature).tolist()


def is_threshold_split(tree: Tree) -> BoolArray:
    """Whether each node splits at a threshold, and not on categories or on missingness."""
    return ~(tree.is_leaf | tree.splits_on_blank | np.isnan(tree.threshold))


def group_nodes_by_depth(tree: Tree) -> list[IndexArray]:
    """Return the sorted node IDs of each depth."""
    depths = tree.topology.depths
    return np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths))[:-1])


def find_max_depth_for_leaves(tree: Tree, max_leaves: int) -> int:
    """Return the greatest depth at which the truncated tree has at most `max_leaves` leaves."""
    node_counts = np.bincount(tree.topology.depths)
    leaf_counts = np.bincount(tree.topology.depths[tree.is_leaf])
    truncated_leaf_counts = node_counts + np.cumsum(leaf_counts) - leaf_counts
    return int(np.count_nonzero(truncated_leaf_counts <= max_leaves)) - 1
