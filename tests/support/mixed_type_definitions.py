"""Naive reference definitions of impurities, candidate splits and routing.

`weights` has one row per group of samples, with 0 for the samples outside the group. `y` has one
column per output, or per class of each output. A branch assignment gives each sample a child index,
or `UNASSIGNED`; `enumerate_*` functions return one assignment per row.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import xlogy

UNASSIGNED = -1
TOLERANCE = 1e-9


def compute_node_values(criterion: str, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each group's means or, for absolute error, the midpoints of its median intervals."""
    total_weights = weights.sum(axis=1, keepdims=True)
    if criterion != "absolute_error":
        return weights @ y / np.maximum(total_weights, 1e-300)
    medians = []
    for values in y.T:
        is_median = (weights > 0) & (
            2 * weights @ (values[:, None] < values) <= total_weights * (1 + 1e-13)
        )
        is_median &= 2 * weights @ (values[:, None] > values) <= total_weights * (1 + 1e-13)
        low = np.where(is_median, values, values.max()).min(axis=1)
        medians.append(low / 2 + np.where(is_median, values, values.min()).max(axis=1) / 2)
    return np.column_stack(medians)


def compute_weighted_impurities(criterion: str, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each group's weight times its impurity, summed over the outputs."""
    if criterion == "absolute_error":
        return sum((weights @ np.abs(values[:, None] - values)).min(axis=1) for values in y.T)
    means, sums = compute_node_values(criterion, y, weights), weights @ y
    if criterion == "gini":
        return (sums * (1 - means)).sum(axis=1)
    if criterion == "squared_error":
        return (weights * ((y - means[:, None]) ** 2).sum(axis=2)).sum(axis=1)
    deviance = (weights @ xlogy(y, y) - xlogy(sums, means)).sum(axis=1)
    return deviance if criterion == "poisson" else deviance / math.log(2)


def compute_loss(criterion: str, y: np.ndarray, weights: np.ndarray, value: np.ndarray) -> float:
    """One group's weighted loss when it predicts `value`, summed over the outputs."""
    if criterion == "absolute_error":
        losses = np.abs(y - value)
    elif criterion in ("gini", "squared_error"):
        losses = (y - value) ** 2
    elif criterion == "poisson":
        losses = xlogy(y, y) - xlogy(y, value) - y + value
    else:
        losses = -xlogy(y, value) / math.log(2)
    return weights @ losses.sum(axis=1)


def enumerate_threshold_splits(x: np.ndarray, learns_missing: bool) -> np.ndarray:
    """One assignment per threshold.

    With `learns_missing`, missing values go to either side, and one more split isolates them.
    """
    is_missing = np.isnan(x)
    values = np.unique(x[~is_missing])
    is_right = x > values[:-1, None]
    if not (learns_missing and is_missing.any() and len(values)):
        return np.where(is_missing, UNASSIGNED, is_right)
    return np.vstack([is_right | is_missing, is_right, is_missing]).astype(int)


def _get_group_indices(x: np.ndarray, learns_missing: bool) -> np.ndarray:
    """Number the categories from 0. With `learns_missing`, missing values are the last group."""
    groups = np.unique(x, return_inverse=True)[1]
    return groups if learns_missing else np.where(np.isnan(x), UNASSIGNED, groups)


def enumerate_subset_splits(x: np.ndarray, learns_missing: bool) -> np.ndarray:
    groups = _get_group_indices(x, learns_missing)
    masks = np.arange(1, 2 ** max(groups.max(), 0))[:, None]
    return np.where(groups == UNASSIGNED, UNASSIGNED, masks >> groups.clip(0) & 1)


def enumerate_multiway_splits(x: np.ndarray, learns_missing: bool, is_large) -> np.ndarray:
    """One branch per category.

    Categories too small for a leaf share a branch. If that is still too small, they join the first
    large category.
    """
    groups = _get_group_indices(x, learns_missing)
    large_groups = [group for group in range(groups.max() + 1) if is_large(groups == group)]
    is_small = (groups != UNASSIGNED) & ~np.isin(groups, large_groups)
    assignment = np.where(groups == UNASSIGNED, UNASSIGNED, 0)
    for branch, group in enumerate(large_groups, int(is_large(is_small))):
        assignment[groups == group] = branch
    return assignment[None][: int(assignment.max() > 0)]


def encode_categories(model, X: np.ndarray) -> np.ndarray:
    """Replace each category by its code, and unseen categories by NaN."""
    X = X.astype(np.float64)
    for x, column in zip(X.T, model.schema_.columns, strict=True):
        if column.kind == "category":
            codes = dict(zip(column.labels, column.codes, strict=True))
            x[:] = [codes.get(label, np.nan) for label in x.tolist()]
    return X


def _assign_branches(
    x: np.ndarray, threshold: float, category_branches: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    if not np.isnan(threshold):
        return np.where(np.isnan(x), UNASSIGNED, x > threshold)
    branches = dict(zip(*category_branches, strict=True))
    return np.array([branches.get(code, UNASSIGNED) for code in x.tolist()], int)


def get_primary_branches(tree, node: int, x: np.ndarray) -> np.ndarray:
    return _assign_branches(x, tree.threshold[node], tree.levels.of(node))


def get_surrogate_branches(tree, surrogate_index: int, X: np.ndarray) -> np.ndarray:
    surrogates = tree.surrogates
    branches = _assign_branches(
        X[:, surrogates.feature[surrogate_index]],
        surrogates.threshold[surrogate_index],
        surrogates.levels.of(surrogate_index),
    )
    return np.where(
        branches == UNASSIGNED, UNASSIGNED, branches ^ surrogates.is_reversed[surrogate_index]
    )


def predict_reference(model, X: np.ndarray) -> np.ndarray:
    """Each row's predicted node value, computed by applying the stored splits."""
    tree, X = model.tree_, encode_categories(model, X)
    node_fractions = np.zeros((tree.node_count, len(X)))
    node_fractions[0] = 1
    for node in np.flatnonzero(~tree.is_leaf):
        branches = get_primary_branches(tree, node, X[:, tree.feature[node]])
        for surrogate_index in tree.surrogates.of(node):
            branches = np.where(
                branches == UNASSIGNED, get_surrogate_branches(tree, surrogate_index, X), branches
            )
        for branch, child in enumerate(tree.children(node)):
            missing_fraction = branch == tree.blank_branch[node]
            if model.missing == "fractional":
                missing_fraction = (
                    tree.weighted_n_node_samples[child] / tree.weighted_n_node_samples[node]
                )
            node_fractions[child] = node_fractions[node] * np.where(
                branches == UNASSIGNED, missing_fraction, branches == branch
            )
    return node_fractions[tree.is_leaf].T @ tree.node_values[tree.is_leaf]
