"""The tables that `rules` (one row per leaf) and `splits` (one row per split) return."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gputree.data.table import Table
from gputree.formatting.clauses import iter_leaf_rules
from gputree.formatting.conditions import Condition, TreeConditions
from gputree.formatting.estimates import compute_observed_estimates, compute_training_estimates
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.result_table import ResultTable
from gputree.formatting.size_limit import collect_within_limit
from gputree.formatting.text import ConditionFormatter, format_percent
from gputree.inspection.paths import FeatureValues, count_node_rows, get_path_rows, iter_path_levels
from gputree.model.structure import is_threshold_split
from gputree_kernels.core.arrays import Array


def tabulate_rules(
    named_tree: NamedTree,
    leaf_weights: csr_array | None,
    targets: Array | None,
    output: int,
    label: object,
) -> ResultTable:
    """Return the `rules` table, from the training statistics if `leaf_weights` is None."""
    leaves = np.flatnonzero(named_tree.tree.is_leaf)
    positive_class = named_tree.resolve_class(label, output)
    if leaf_weights is None:
        estimates = compute_training_estimates(named_tree, leaves, output, positive_class)
    else:
        estimates = compute_observed_estimates(
            named_tree, leaf_weights, targets, output, positive_class
        )
    predictions = named_tree.get_predictions(output)[leaves].tolist()
    if named_tree.classes:
        predictions = [named_tree.classes[output][index] for index in predictions]
    names = ("rows", "share", "rate" if named_tree.classes else "mean", "low", "high", "lift")
    rules = {
        "leaf": leaves,
        "rule": collect_within_limit(iter_leaf_rules(named_tree)),
        "prediction": predictions,
    }
    return ResultTable(rules | dict(zip(names, estimates, strict=True)))


def tabulate_splits(
    named_tree: NamedTree, table: Table | None, leaf_weights: csr_array | None
) -> ResultTable:
    """Return the `splits` table. Percentiles are NaN without `table` and `leaf_weights`."""
    tree = named_tree.tree
    conditions = TreeConditions(named_tree)
    formatter = ConditionFormatter(named_tree)
    splits = np.flatnonzero(~tree.is_leaf)
    row_counts, percentiles = tree.n_node_samples, np.full((2, tree.node_count), np.nan)
    if table is not None and leaf_weights is not None:
        row_counts = count_node_rows(tree, leaf_weights)
        row_counts = row_counts if named_tree.is_fractional else row_counts.astype(np.int64)
        percentiles = _compute_percentiles(
            named_tree, FeatureValues(named_tree, table), leaf_weights
        )
    has_threshold = is_threshold_split(tree)
    is_numeric = np.array([column.kind == "number" for column in named_tree.columns])
    percentiles[:, ~has_threshold] = np.nan
    agreements = iter(tree.surrogates.agreement.tolist())
    texts: dict[str, list[Any]] = {"split": [], "blanks": [], "surrogates": []}
    for node in splits.tolist():
        branches = [condition for _, condition in conditions.get_branches(node)]
        shown_branches = branches if len(branches) > 2 else branches[:1]
        texts["split"].append(
            "; ".join([formatter.format_test(branch.tests[0]) for branch in shown_branches])
        )
        texts["blanks"].append(_format_missing_routing(branches))
        surrogate_tests = map(formatter.format_test, branches[0].tests[1:])
        surrogate_texts = [
            f"{test} ({format_percent(next(agreements))})" for test in surrogate_tests
        ]
        texts["surrogates"].append("; ".join(surrogate_texts))
    features = tree.feature[splits]
    return ResultTable(
        {
            "node": splits,
            "depth": tree.topology.depths[splits],
            "column": [named_tree.names[feature] for feature in features.tolist()],
            "split": texts["split"],
            "threshold": np.where(
                has_threshold[splits] & is_numeric[features], tree.threshold[splits], np.nan
            ),
            "percentile": percentiles[0, splits],
            "node_percentile": percentiles[1, splits],
            "rows": row_counts[splits],
            "decrease": tree.compute_impurity_decreases()[splits],
            "blanks": texts["blanks"],
            "surrogates": texts["surrogates"],
        }
    )


def _format_missing_routing(branches: list[Condition]) -> str:
    branch_names = ["left", "right"]
    if len(branches) > 2:
        branch_names = [f"branch {index + 1}" for index in range(len(branches))]
    destinations = [
        name
        if branch.missing_fraction == 1
        else f"{format_percent(branch.missing_fraction)} {name}"
        for name, branch in zip(branch_names, branches, strict=True)
        if branch.missing_fraction
    ]
    return "surrogates, else " * (len(branches[0].tests) > 1) + ", ".join(destinations)


def _compute_percentiles(
    named_tree: NamedTree, feature_values: FeatureValues, leaf_weights: csr_array
) -> Array:
    """Return each threshold's percentile among the non-missing values.

    The shape is (2, node_count): among all rows, and among the rows of the node.
    """
    tree = named_tree.tree
    left_counts, non_missing_counts = np.zeros((2, 2, tree.node_count))
    splits = np.flatnonzero(~tree.is_leaf)
    splits = splits[np.argsort(tree.feature[splits], kind="stable")]
    features, starts = np.unique(tree.feature[splits], return_index=True)
    for feature, nodes in zip(features, np.split(splits, starts[1:]), strict=False):
        values = np.sort(feature_values.get_values(slice(None), feature))
        left_counts[0, nodes] = np.searchsorted(values, tree.threshold[nodes], "right")
        non_missing_counts[0, nodes] = np.count_nonzero(values == values)
    rows = get_path_rows(leaf_weights)
    for paths, nodes, _ in iter_path_levels(tree, leaf_weights.indices):
        values = feature_values.get_values(rows[paths], tree.feature[nodes])
        fractions = leaf_weights.data[paths]
        np.add.at(left_counts[1], nodes, fractions * (values <= tree.threshold[nodes]))
        np.add.at(non_missing_counts[1], nodes, fractions * (values == values))
    return np.divide(
        100 * left_counts,
        non_missing_counts,
        out=np.full(left_counts.shape, np.nan),
        where=non_missing_counts > 0,
    )
