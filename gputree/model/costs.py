"""Misclassification costs, where `costs[true, predicted]` is indexed by class.

A tree with costs is grown with CART's *altered priors*: each class is weighted by the cost of
misclassifying it. The fitted tree stores the observed class weights, and predicts the class with
the highest *score*, which is the expected saving against the most expensive prediction.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gputree.data.table import Table
from gputree.model.node_values import iter_class_probabilities
from gputree.model.predict import predict_values
from gputree.model.predictor import get_predictor
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array


def compute_class_factors(costs: Array) -> Array:
    """Return each class's weight under altered priors.

    Subtracting a row's minimum changes no decision, and permits negative costs.
    """
    return (costs - costs.min(axis=1, keepdims=True)).sum(axis=1)


def reweigh_bounds(bounds: Array, class_factors: Array) -> Array:
    """Convert bounds on the probability of class 0 to the classes weighted by `class_factors`."""
    if bounds.size == 0:
        return bounds
    probabilities = bounds.clip(0, 1)
    first, second = probabilities * class_factors[0], (1 - probabilities) * class_factors[-1]
    # Sorting keeps each pair in order if rounding would swap it.
    return np.sort(np.where(np.isfinite(bounds), first / (first + second), bounds))


def compute_class_scores(tree: Tree) -> Array:
    """Return the non-negative scores of a tree with costs, nodes by classes."""
    assert tree.costs is not None
    savings = tree.costs.max(axis=1, keepdims=True) - tree.costs
    scores = np.zeros(tree.node_values.shape)
    # The rounding of a matrix product, and so its ties, would depend on the BLAS library.
    for probabilities, class_savings in zip(tree.node_values.T, savings, strict=True):
        scores += probabilities[:, None] * class_savings
    return scores


def minimize_costs(tree: Tree) -> Tree:
    """Return `tree` with the predictions that have the lowest expected cost, if it has costs."""
    if tree.costs is None:
        return tree
    return replace(tree, prediction=compute_class_scores(tree).argmax(axis=1))


def predict_class_scores(tree: Tree, table: Table, n_jobs: int | None) -> Array:
    """Return the values whose argmax is each row's class under `missing="fractional"`.

    They are the probabilities, unless the tree has costs.
    """
    if tree.costs is None:
        return predict_values(tree, table, n_jobs)
    predictor = get_predictor(tree)
    scores = compute_class_scores(tree)[predictor.node_ids]
    return predictor.sum_values_fractional(table, scores, n_jobs)


def compute_node_costs(tree: Tree) -> Array:
    """Return the mean cost of each node's prediction on the node's training samples."""
    assert tree.costs is not None
    node_costs = np.zeros(tree.node_count)
    for _, classes, probabilities in iter_class_probabilities(tree):
        node_costs += (probabilities * tree.costs[classes][:, tree.prediction].T).sum(axis=1)
    return node_costs
