"""Collapsing of subtrees into leaves, and removal of unreachable branches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from gputree.model.edits import Edit, has_edit
from gputree.model.node_values import iter_node_values, pack_class_weights
from gputree.model.tree import LEAF, UNDEFINED, Tree
from gputree_kernels.core.arrays import Array


def compute_retained_mask(tree: Tree, is_collapsed: Array) -> Array:
    """Return whether each node has no proper ancestor in the mask `is_collapsed`."""
    covered_up_to = np.maximum.accumulate(tree.topology.subtree_ends * is_collapsed)
    return np.append(True, covered_up_to[:-1] <= np.arange(1, tree.node_count))


def collapse_nodes(tree: Tree, is_collapsed: Array) -> Tree:
    """Return `tree` with the nodes in the mask `is_collapsed` turned into leaves."""
    is_collapsed = is_collapsed & ~tree.is_leaf
    if not is_collapsed.any():
        return tree
    return _select_nodes(tree, tree.parent, compute_retained_mask(tree, is_collapsed), is_collapsed)


def remove_branches(tree: Tree, is_removed: Array) -> Tree:
    """Remove the subtrees in the mask `is_removed`. Each one's sibling replaces their parent.

    The parents must have two children. The result needs `recalibrate`.
    """
    is_bypassed = np.zeros(tree.node_count + 1, bool)  # The last element is for `LEAF`.
    is_bypassed[tree.parent[is_removed]] = True
    parents = tree.parent
    while is_bypassed[parents].any():
        parents = np.where(is_bypassed[parents], tree.parent[parents], parents)
    is_retained = compute_retained_mask(tree, is_removed) & ~is_removed & ~is_bypassed[:-1]
    return _select_nodes(tree, parents, is_retained, np.zeros(tree.node_count, bool))


def _select_nodes(tree: Tree, parents: Array, is_retained: Array, is_collapsed: Array) -> Tree:
    retained, new_ids = np.flatnonzero(is_retained), np.cumsum(is_retained) - 1
    parent, is_new_leaf = np.append(new_ids, LEAF)[parents[retained]], is_collapsed[retained]
    new_split_ids = np.where(is_retained & ~is_collapsed, new_ids, -1)
    leaf_classes = tree.leaf_classes
    if leaf_classes.n_classes:
        # A subtree's CSR elements are contiguous, so dropping the inner offsets merges them.
        n_classes, starts, classes, weights = leaf_classes
        csr_arrays = weights, classes, np.append(starts[retained], starts[-1])
        matrix = csr_array(csr_arrays, shape=(len(retained), sum(n_classes)), copy=True)
        leaf_classes = pack_class_weights(n_classes, matrix)
    return replace(
        tree,
        parent=parent,
        feature=np.where(is_new_leaf, UNDEFINED, tree.feature[retained]),
        threshold=np.where(is_new_leaf, UNDEFINED, tree.threshold[retained]),
        blank_branch=np.where(is_new_leaf, tree.blank_branch[-1], tree.blank_branch[retained]),
        splits_on_blank=tree.splits_on_blank[retained] & ~is_new_leaf,
        impurity=tree.impurity[retained],
        n_node_samples=tree.n_node_samples[retained],
        node_weights=tree.node_weights[retained],
        prediction=tree.prediction[retained],
        leaf_classes=leaf_classes,
        levels=tree.levels.reindex(new_split_ids),
        surrogates=tree.surrogates.reindex(new_split_ids),
        bounds=tree.bounds[retained] if len(tree.bounds) else tree.bounds,
        edits=None if tree.edits is None else tree.edits[retained] * ~is_new_leaf,
    )


def merge_close_leaves(tree: Tree, min_step: float) -> Tree:
    """Merge sibling leaves that differ by less than `min_step` in every value, until none do."""
    if tree.node_count == 1:
        return tree
    children = 1 + np.argsort(tree.parent[1:], kind="stable")
    splits, first_children = np.unique(tree.parent[children], return_index=True)
    exceeds_step = has_edit(tree, Edit.FORCED)  # A forced split is never merged.
    for _, _, values in iter_node_values(tree):
        values = values[children]
        with np.errstate(over="ignore"):
            spans = np.maximum.reduceat(values, first_children) - np.minimum.reduceat(
                values, first_children
            )
        exceeds_step[splits] |= (spans >= min_step).any(axis=1)
    exceeding_before = np.append(0, np.cumsum(exceeds_step))
    return collapse_nodes(
        tree, exceeding_before[tree.topology.subtree_ends] == exceeding_before[:-1]
    )
