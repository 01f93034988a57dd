"""The stability table: how often refits reproduce each split, and the effect of shifting it.

A *refit* is a tree grown on a subsample. A node's *match* in a refit is defined recursively: the
roots match, and so do corresponding children of matched nodes that split on the same feature.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gputree.data.table import Table
from gputree.formatting.estimates import CONFIDENCE
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.result_table import ResultTable
from gputree.formatting.text import ConditionFormatter
from gputree.inspection.paths import FeatureValues
from gputree.inspection.tables import tabulate_splits
from gputree.inspection.threshold_shifts import (
    ThresholdShifts,
)
from gputree.model.structure import group_nodes_by_depth, is_threshold_split
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array

NO_MATCH = -1


class NodeMatcher:
    """Finds the matches of a tree's nodes in refits."""

    def __init__(self, tree: Tree, category_counts: dict[int, Array], is_multiway: bool) -> None:
        """`category_counts` has the row count per code of each categorical split feature."""
        self._tree, self._category_counts, self._is_multiway = tree, category_counts, is_multiway
        by_parent = np.argsort(tree.parent, kind="stable")
        first_siblings = np.searchsorted(tree.parent[by_parent], tree.parent[by_parent])
        self._branches = np.empty(tree.node_count, np.intp)
        self._branches[by_parent] = np.arange(tree.node_count) - first_siblings
        self._nodes_by_depth = group_nodes_by_depth(tree)[1:]

    def match_nodes(self, other: Tree) -> Array:
        """Return the ID of each node's match in `other`, or `NO_MATCH`."""
        tree, matches = self._tree, np.full(self._tree.node_count, NO_MATCH)
        by_parent = np.argsort(other.parent, kind="stable")
        first_children = np.searchsorted(other.parent[by_parent], np.arange(other.node_count))
        matches[0] = 0
        for nodes in self._nodes_by_depth:
            parents = tree.parent[nodes]
            nodes = nodes[has_same_split_feature(tree, parents, other, matches[parents])]
            if len(nodes) == 0:
                break
            parents, branches = tree.parent[nodes], self._branches[nodes]
            starts_categorical_split = np.isnan(tree.threshold[parents]) & (branches == 0)
            for start in np.flatnonzero(starts_categorical_split).tolist():
                siblings = slice(start, np.searchsorted(parents, parents[start], "right"))
                branches[siblings] = self._match_branches(
                    parents[start], other, matches[parents[start]], siblings.stop - start
                )
            has_match = branches != NO_MATCH
            matches[nodes[has_match]] = by_parent[
                (first_children[matches[parents]] + branches)[has_match]
            ]
        return matches

    def _match_branches(self, node: int, other: Tree, matched_node: int, n_branches: int) -> Array:
        """Match branches by their categories, since the branch order depends on the sample."""
        codes, node_branches = self._tree.levels.of(node)
        other_codes, other_branches = other.levels.of(matched_node)
        common_codes, indices, other_indices = np.intersect1d(
            codes, other_codes, True, return_indices=True
        )
        if self._is_multiway:
            branches = np.full(n_branches, NO_MATCH)
            branches[node_branches[indices]] = other_branches[other_indices]
            return branches
        row_counts = self._category_counts[self._tree.feature[node]][common_codes]
        is_swapped = (
            2 * row_counts[node_branches[indices] != other_branches[other_indices]].sum()
            > row_counts.sum()
        )
        return np.array([1, 0] if is_swapped else [0, 1])


def has_same_split_feature(tree: Tree, splits: Array, other: Tree, matches: Array) -> Array:
    """Return whether each split's match uses the same feature.

    A split on missingness does not count as the same as a split on the feature's values.
    """
    same_kind = tree.splits_on_blank[splits] == other.splits_on_blank[matches]
    return (matches != NO_MATCH) & (tree.feature[splits] == other.feature[matches]) & same_kind


def tabulate_stability(
    named_tree: NamedTree,
    table: Table,
    refits: Iterable[Tree],
    is_multiway: bool,
    shifts: ThresholdShifts,
) -> ResultTable:
    """Return the table with one row per split, whose columns docs/stability.md defines."""
    tree, split_table = named_tree.tree, tabulate_splits(named_tree, None, None)
    splits = np.flatnonzero(~tree.is_leaf)
    matcher = NodeMatcher(tree, _count_category_rows(named_tree, table), is_multiway)
    refit_results = []
    for refit in refits:
        matches = matcher.match_nodes(refit)[splits]
        has_same_feature = has_same_split_feature(tree, splits, refit, matches)
        has_match = matches != NO_MATCH
        alternative_features = np.where(
            has_match & ~has_same_feature, refit.feature[matches], NO_MATCH
        )
        refit_results.append(
            (has_match, has_same_feature, alternative_features, refit.threshold[matches])
        )
    has_match, has_same_feature, alternative_features, thresholds = map(
        np.array, zip(*refit_results, strict=True)
    )
    low, high = _compute_central_range(
        np.where(has_same_feature & is_threshold_split(tree)[splits], thresholds, np.nan)
    )

    features, formatter = tree.feature[splits].tolist(), ConditionFormatter(named_tree)
    ranges = [
        " to ".join([formatter.format_threshold(feature, end) for end in ends if end == end])
        for feature, *ends in zip(features, low.tolist(), high.tolist(), strict=True)
    ]
    numeric_mask = np.where(np.isnan(split_table["threshold"]), np.nan, 1.0)
    columns = {
        name: split_table[name] for name in ("node", "depth", "column", "split", "threshold")
    }
    columns |= {
        "found": has_match.mean(axis=0),
        "same_column": has_same_feature.mean(axis=0),
        "rival": [
            _get_most_frequent_name(alternatives[alternatives >= 0], named_tree.names)
            for alternatives in alternative_features.T
        ],
        "low": low * numeric_mask,
        "high": high * numeric_mask,
        "range": ranges,
    }
    for direction, direction_name in enumerate(("down", "up")):
        columns[f"threshold_{direction_name}"] = shifts.thresholds[direction, splits] * numeric_mask
        columns[f"moved_{direction_name}"] = _convert_counts_to_int(
            shifts.moved_counts[direction, splits]
        )
        columns[f"changed_{direction_name}"] = _convert_counts_to_int(
            shifts.changed_counts[direction, splits]
        )
    return ResultTable(columns)


def _count_category_rows(named_tree: NamedTree, table: Table) -> dict[int, Array]:
    tree, feature_values, counts = named_tree.tree, FeatureValues(named_tree, table), {}
    for feature in np.unique(tree.feature[np.isnan(tree.threshold)]).tolist():
        codes = feature_values.get_values(slice(None), feature)
        n_categories = named_tree.columns[feature].n_categories
        counts[feature] = np.bincount(codes[codes == codes].astype(np.intp), minlength=n_categories)
    return counts


def _compute_central_range(thresholds: Array) -> tuple[Array, Array]:
    """Return two values per column that enclose at least `CONFIDENCE` of its non-NaN values."""
    sorted_thresholds, counts = np.sort(thresholds, axis=0), (thresholds == thresholds).sum(axis=0)
    n_outside, columns = (counts * (1 - CONFIDENCE) / 2).astype(np.intp), np.arange(len(counts))
    return sorted_thresholds[n_outside, columns], sorted_thresholds[counts - 1 - n_outside, columns]


def _get_most_frequent_name(features: Array, names: list[str]) -> str:
    return names[np.bincount(features).argmax()] if len(features) else ""


def _convert_counts_to_int(counts: Array) -> list[float]:
    return [int(count) if count == count else count for count in counts.tolist()]
