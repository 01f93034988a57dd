"""Changes to the thresholds of a fitted tree. The results need `recalibrate`.

Every `table` here holds only samples with weight > 0.
"""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from gputree.data.table import Table
from gputree.formatting.named_tree import NamedTree
from gputree.inspection.paths import FeatureValues, get_path_rows, iter_path_levels
from gputree.model.edits import Edit, has_edit, mark_nodes
from gputree.model.grafting import merge_surrogates
from gputree.model.predict import apply, compute_leaf_weights
from gputree.model.pruning.collapse import remove_branches
from gputree.model.structure import is_threshold_split
from gputree.model.tree import SurrogateSplits, Tree
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.predict.tree_ops import sum_subtrees


def compute_value_ranges(named_tree: NamedTree, table: Table, n_jobs: int | None) -> Array:
    """Return the minimum and maximum of each split's feature in its samples, or NaN without any."""
    tree, feature_values = named_tree.tree, FeatureValues(named_tree, table)
    leaf_weights = compute_leaf_weights(tree, table, n_jobs)
    rows, ranges = get_path_rows(leaf_weights), np.full((2, tree.node_count), np.nan)
    for paths, nodes, _ in iter_path_levels(tree, leaf_weights.indices):
        values = feature_values.get_values(rows[paths], tree.feature[nodes])
        np.fmin.at(ranges[0], nodes, values)
        np.fmax.at(ranges[1], nodes, values)
    return ranges


def is_within_range(thresholds: Array | float, ranges: Array) -> Array:
    """Return whether each threshold leaves a value on both sides."""
    return (ranges[0] <= thresholds) & (thresholds < ranges[1])


def round_tree_thresholds(
    named_tree: NamedTree, table: Table, digits: int, n_jobs: int | None
) -> Tree:
    """Round each numeric threshold to the fewest digits, at least `digits`, that keep its split."""
    tree = named_tree.tree
    is_numeric = np.array([column.kind == "number" for column in named_tree.columns])
    is_eligible = is_threshold_split(tree) & is_numeric[tree.feature.clip(0)]
    is_eligible &= ~has_edit(tree, Edit.FORCED_SPLIT | Edit.REPLACED)
    original, coarsest = tree.threshold, tree.threshold.copy()
    coarsest[is_eligible] = [_round_threshold(value, digits) for value in original[is_eligible]]
    # A node's samples depend on its ancestors' thresholds. Each pass settles at least one level.
    while True:
        ranges = compute_value_ranges(replace(named_tree, tree=tree), table, n_jobs)
        needs_digits = is_within_range(original, ranges) & ~is_within_range(coarsest, ranges)
        thresholds = coarsest.copy()
        for node in np.flatnonzero(needs_digits):
            candidates = (_round_threshold(original[node], more) for more in count(digits + 1))
            thresholds[node] = next(
                value for value in candidates if is_within_range(value, ranges[:, node])
            )
        if np.array_equal(thresholds, tree.threshold, equal_nan=True):
            return mark_nodes(tree, is_eligible & (thresholds != original), Edit.ROUNDED)
        tree = replace(tree, threshold=thresholds)


def _round_threshold(threshold: float, digits: int) -> float:
    """Round ties down. A midpoint such as 39.5 becomes 39, which moves no integer value."""
    rounding = decimal.ROUND_HALF_DOWN if threshold > 0 else decimal.ROUND_HALF_UP
    rounded = float(decimal.Context(digits, rounding).create_decimal(repr(float(threshold))))
    return rounded if np.isfinite(rounded) else threshold


def replace_surrogates(
    tree: Tree,
    nodes: Iterable[int],
    table: Table,
    find_surrogates: Callable[[Tree, int, Array], SurrogateSplits],
    n_jobs: int | None,
) -> Tree:
    """Give each of `nodes` the surrogates that `find_surrogates(tree, node, rows)` returns."""
    for node in sorted(nodes):  # Ancestors come first, since they determine the samples.
        leaves = to_host(apply(tree, table, n_jobs))
        rows = np.flatnonzero((node <= leaves) & (leaves < tree.topology.subtree_ends[node]))
        other_ids = np.arange(tree.node_count)
        other_ids[node] = -1
        parts = [
            tree.surrogates.reindex(other_ids),
            find_surrogates(tree, node, rows).reindex(np.array([node])),
        ]
        tree = replace(tree, surrogates=merge_surrogates(parts, tree.node_count))
    return tree


def remove_unreachable_branches(tree: Tree, table: Table, n_jobs: int | None) -> Tree:
    """Remove each split whose threshold is outside the interval that its ancestors leave.

    It stays if the samples have missing values that take the otherwise unreachable branch.
    """
    is_unreachable = np.zeros(tree.node_count, bool)
    splits = children = np.flatnonzero(is_threshold_split(tree))
    while (has_parent := children > 0).any():
        splits, children = splits[has_parent], children[has_parent]
        ancestors = tree.parent[children]
        is_same_feature = tree.feature[ancestors] == tree.feature[splits]
        is_left, limits = children == ancestors + 1, tree.threshold[ancestors]
        is_above = is_same_feature & is_left & (tree.threshold[splits] >= limits)
        is_below = is_same_feature & ~is_left & (tree.threshold[splits] <= limits)
        is_unreachable[tree.children_right[splits[is_above]]] = True
        is_unreachable[tree.children_left[splits[is_below]]] = True
        children = ancestors
    # Within an unreachable subtree, a split may have no reachable branch. One must remain.
    both = np.flatnonzero(is_unreachable[tree.children_left] & is_unreachable[tree.children_right])
    is_unreachable[tree.children_left[both[~tree.is_leaf[both]]]] = False
    if is_unreachable.any() and tree.missing != "fractional":
        counts = np.bincount(to_host(apply(tree, table, n_jobs)), minlength=tree.node_count)
        sum_subtrees(tree.parent, counts[:, None])
        is_unreachable &= counts == 0
    return remove_branches(tree, is_unreachable) if is_unreachable.any() else tree
