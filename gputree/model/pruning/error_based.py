"""C4.5's post-processing: collapsing, error-based pruning, and leaves for absent categories.

A category is *absent* at a split if it occurs in training, but in none of the node's samples. The
absent categories of a split share one empty leaf. Errors are measured in cases; see
`gputree.data.weights`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.special import ndtri

from gputree.data.table import Table
from gputree.model.node_values import (
    iter_class_probabilities,
    pack_class_weights,
    recompute_class_statistics,
)
from gputree.model.pruning.collapse import collapse_nodes
from gputree.model.pruning.routing import SampleRouter
from gputree.model.tree import LEAF, UNDEFINED, CategoricalSplits, Tree
from gputree_kernels.core.arrays import Array
from gputree_kernels.predict.tree_ops import number_depth_first, sum_subtrees
from gputree_kernels.pruning.error_based import LISTED_NODE, ErrorEstimator
from gputree_kernels.pruning.routing import NO_SPLIT

MIN_SAVED_ERRORS = 1e-3  # A subtree that saves no more training errors than this is collapsed.
# Per tree. Beyond it, the splits with the least weight treat absent categories as missing.
MAX_ABSENT_CATEGORIES = 2**18
MAX_ABSENT_PER_TERMINAL_SPLIT = 64  # For a split whose children are all leaves.
_ABSENT_KEY = 2**31  # The key of the leaf for absent categories, which sorts after every code.


def postprocess_c45(
    tree: Tree,
    table: Table,
    labels: Array,
    weights: Array,
    confidence: float | None,
    subtree_raising: bool,
) -> Tree:
    """Post-process `tree`, which was grown on `table`. `confidence=None` disables pruning."""
    tree = _collapse_zero_gain_subtrees(tree)
    if tree.node_count == 1:
        return tree
    router, n_classes = SampleRouter(tree, table, weights, is_multiway=True), tree.max_n_classes
    if confidence is not None:
        class_sums, z_score = np.zeros(n_classes, np.int64), -float(ndtri(confidence))
        router.prune(
            ErrorEstimator(
                labels, class_sums, router.weight_unit, confidence, z_score, subtree_raising
            )
        )
    return recompute_class_statistics(
        _rebuild_tree(router, *router.list_nodes(labels, n_classes)), uses_entropy=True
    )


def _collapse_zero_gain_subtrees(tree: Tree) -> Tree:
    max_probabilities = np.zeros(tree.node_count)
    for _, _, probabilities in iter_class_probabilities(tree):
        max_probabilities = np.maximum(max_probabilities, probabilities.max(axis=1))
    errors = tree.weighted_n_node_samples * (1 - max_probabilities)
    subtree_errors = np.where(tree.is_leaf, errors, 0.0)
    sum_subtrees(tree.parent, subtree_errors[:, None])
    return collapse_nodes(tree, subtree_errors >= errors - MIN_SAVED_ERRORS)


def _rebuild_tree(router: SampleRouter, listed_nodes: Array, class_weights: Array) -> Tree:
    """Build the tree that `SampleRouter.list_nodes` lists, without impurities and predictions."""
    original, n_listed = router.tree, len(listed_nodes)
    weights = np.zeros(n_listed, np.int64)
    np.add.at(weights, class_weights["visit"], class_weights["weight"])
    sum_subtrees(listed_nodes["parent"].copy(), weights[:, None])
    splits = router.splits[listed_nodes["node_id"]]
    original_ids = np.where(splits == NO_SPLIT, original.node_count - 1, router.node_ids[splits])
    absent_splits, codes = _find_absent_categories(router, listed_nodes, original_ids, weights)

    empty_leaves = np.zeros(len(np.unique(absent_splits)), LISTED_NODE)
    empty_leaves["parent"], empty_leaves["key"] = np.unique(absent_splits), _ABSENT_KEY
    listed_nodes = np.concatenate([listed_nodes, empty_leaves])
    order = np.lexsort((listed_nodes["key"], listed_nodes["parent"]))  # Parents stay first.
    rank = np.argsort(order)
    parent_ranks = np.append(LEAF, rank[listed_nodes["parent"][order[1:]]])
    ids_by_rank, scratch = np.empty((2, len(order)), np.intp)
    number_depth_first(parent_ranks, ids_by_rank, scratch)
    new_ids = ids_by_rank[rank]
    branches = rank - np.searchsorted(listed_nodes["parent"][order], listed_nodes["parent"])

    listed_indices = np.argsort(new_ids)  # The index in `listed_nodes` of each new node.
    original_ids = np.append(original_ids, np.full(len(empty_leaves), original.node_count - 1))
    weights = np.append(weights, np.zeros(len(empty_leaves), np.int64))
    weight_order = np.lexsort((-branches, weights))
    default_branches = np.zeros(
        len(listed_indices) + 1, np.int32
    )  # The root writes to the extra element.
    default_branches[listed_nodes["parent"][weight_order]] = branches[weight_order]

    category_children = 1 + np.flatnonzero(
        np.isnan(original.threshold[original_ids[listed_nodes["parent"][1:n_listed]]])
    )
    empty_branches = branches[n_listed + np.searchsorted(empty_leaves["parent"], absent_splits)]
    category_table = np.array(
        [
            new_ids[np.append(listed_nodes["parent"][category_children], absent_splits)],
            np.append(listed_nodes["key"][category_children], codes),
            np.append(branches[category_children], empty_branches),
        ],
        np.int32,
    )
    scale = 2.0 ** -int(weights[0]).bit_length()
    matrix = coo_array(
        (
            class_weights["weight"] * scale,
            (new_ids[class_weights["visit"]], class_weights["label"]),
        ),
        shape=(len(listed_indices), original.max_n_classes),
    )
    return replace(
        original,
        parent=np.append(LEAF, new_ids[listed_nodes["parent"][listed_indices[1:]]]),
        feature=original.feature[original_ids[listed_indices]],
        threshold=original.threshold[original_ids[listed_indices]],
        blank_branch=default_branches[listed_indices],
        splits_on_blank=original.splits_on_blank[original_ids[listed_indices]],
        n_node_samples=listed_nodes["n_rows"][listed_indices],
        node_weights=weights[listed_indices] * scale,
        weight_unit=router.weight_unit / scale,
        leaf_classes=pack_class_weights(original.leaf_classes.n_classes, matrix),
        levels=CategoricalSplits(
            *np.ascontiguousarray(category_table[:, np.lexsort(category_table[1::-1])])
        ),
    )


def _find_absent_categories(
    router: SampleRouter, listed_nodes: Array, original_ids: Array, weights: Array
) -> tuple[Array, Array]:
    """Return the index in `listed_nodes`, and the code, of each absent category of each split."""
    original, parents = router.tree, listed_nodes["parent"][1:]
    features, n_listed = original.feature[original_ids], len(listed_nodes)
    has_subtrees = np.bincount(parents, features[1:] != UNDEFINED, n_listed) > 0
    splits = np.flatnonzero(np.isnan(original.threshold[original_ids]))
    training_codes, n_absent = {}, -np.bincount(parents, minlength=n_listed)
    for feature in np.unique(features[splits]):
        values = router.columns[np.searchsorted(router.used_features, feature), router.rows]
        training_codes[feature] = np.flatnonzero(np.bincount(values[values >= 0].astype(np.intp)))
        n_absent[features == feature] += len(training_codes[feature])
    # If all children are leaves, a missing value already gets the parent's class distribution.
    splits = splits[(n_absent[splits] <= MAX_ABSENT_PER_TERMINAL_SPLIT) | has_subtrees[splits]]
    # Splits of equal weight are kept or dropped together, so the order of the nodes has no effect.
    _, weight_ranks = np.unique(-weights[splits], return_inverse=True)
    splits = splits[
        np.cumsum(np.bincount(weight_ranks, n_absent[splits]))[weight_ranks]
        <= MAX_ABSENT_CATEGORIES
    ]
    splits = splits[n_absent[splits] > 0]
    pairs = [np.empty(0, np.int64)]
    for feature, codes in training_codes.items():
        pairs.append((splits[features[splits] == feature, None] * _ABSENT_KEY + codes).ravel())
    absent = np.setdiff1d(
        np.concatenate(pairs), parents * _ABSENT_KEY + listed_nodes["key"][1:], True
    )
    return absent // _ABSENT_KEY, absent % _ABSENT_KEY
