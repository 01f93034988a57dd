"""Shapley values by their definition, from a recursive walk over a `Tree`'s public arrays."""

from itertools import combinations
from math import comb

import numpy as np


def _apply_test(value, threshold, codes, branches):
    if np.isnan(value):
        return None
    if len(codes):
        return dict(zip(codes.tolist(), branches.tolist(), strict=True)).get(value)
    return int(value > threshold)


def _find_branch(tree, node, row):
    """Return the branch that `row` takes, or None if it is divided among all."""
    branch = _apply_test(row[tree.feature[node]], tree.threshold[node], *tree.levels.of(node))
    surrogates = tree.surrogates
    for index in surrogates.of(node):
        if branch is None:
            codes, branches = surrogates.levels.of(index)
            value = row[surrogates.feature[index]]
            branch = _apply_test(value, surrogates.threshold[index], codes, branches)
            if branch is not None and not len(codes):
                branch ^= int(surrogates.is_reversed[index])
    return tree.blank_branch[node] if branch is None and tree.missing != "fractional" else branch


def compute_conditional_mean(tree, row, known_features, node=0):
    """Follow `row` at the splits on `known_features`, and average the branches at the others."""
    children = tree.children(node)
    if not children:
        return tree.node_values[node]
    branch = _find_branch(tree, node, row) if tree.feature[node] in known_features else None
    if branch is not None:
        return compute_conditional_mean(tree, row, known_features, children[branch])
    weights = tree.node_weights[children]
    means = [compute_conditional_mean(tree, row, known_features, child) for child in children]
    return weights @ means / (weights.sum() or 1.0)


def compute_shapley_values(tree, row):
    """Return an array of shape (n_features, n_values), by enumerating all coalitions."""
    features = set(tree.feature[~tree.is_leaf].tolist())
    means = {
        frozenset(coalition): compute_conditional_mean(tree, row, coalition)
        for size in range(len(features) + 1)
        for coalition in combinations(features, size)
    }
    values = np.zeros((tree.n_features, tree.node_values.shape[1]))
    for coalition, mean in means.items():
        for feature in features - coalition:
            n_orders = len(features) * comb(len(features) - 1, len(coalition))
            values[feature] += (means[coalition | {feature}] - mean) / n_orders
    return values
