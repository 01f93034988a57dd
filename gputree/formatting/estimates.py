"""Per-node estimates of a class rate or target mean, with confidence intervals and lift."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from gputree.formatting.named_tree import NamedTree
from gputree.model.predict import has_dense_probabilities
from gputree_kernels.core.arrays import Array

CONFIDENCE = 0.95
_UPPER_TAIL = (1 + CONFIDENCE) / 2


class NodeEstimates(NamedTuple):
    """Arrays with one element per node. An undefined estimate is NaN."""

    row_counts: Array
    fraction: Array
    mean: Array  # The rate of a class, or the mean.
    low: Array
    high: Array
    lift: Array


def get_reported_classes(
    named_tree: NamedTree, nodes: Array, output: int, positive_class: int | None
) -> Array:
    """Return the class whose rate each node reports: `positive_class`, or else its prediction."""
    predicted_classes = named_tree.get_predictions(output)[nodes].astype(np.intp)
    return predicted_classes if positive_class is None else np.full(len(nodes), positive_class)


def compute_training_estimates(
    named_tree: NamedTree, nodes: Array, output: int, positive_class: int | None
) -> NodeEstimates:
    """Return the estimates for `nodes` from the statistics stored at training time."""
    tree = named_tree.tree
    row_counts = tree.n_node_samples[nodes]
    fraction = tree.node_weights[nodes] / tree.node_weights[0]
    if named_tree.classes:
        classes = get_reported_classes(named_tree, nodes, output, positive_class)
        columns = classes + named_tree.get_class_slice(output).start
        rate = _compute_class_probabilities(named_tree, nodes, columns)
        overall_rates = (
            tree.class_weights(np.zeros(1, np.intp))[0] / tree.weighted_n_node_samples[0]
        )
        return NodeEstimates(
            row_counts,
            fraction,
            rate,
            *compute_wilson_interval(rate, row_counts),
            divide_or_nan(rate, overall_rates[columns]),
        )
    means = named_tree.get_predictions(output) * (1.0 if named_tree.has_mean_values else np.nan)
    has_variances = tree.predicts_means and tree.n_outputs == 1
    variance = tree.impurity[nodes] * (1.0 if has_variances else np.nan)
    mean = means[nodes]
    # The leaf values of a boosting stage have no variance, and no baseline for a lift.
    if tree.node_count > 1 and not tree.impurity.any():
        return NodeEstimates(row_counts, fraction, mean, *np.full((3, len(nodes)), np.nan))
    return NodeEstimates(
        row_counts,
        fraction,
        mean,
        *compute_t_interval(mean, variance, row_counts),
        divide_or_nan(mean, means[0]),
    )


def _compute_class_probabilities(named_tree: NamedTree, nodes: Array, columns: Array) -> Array:
    tree = named_tree.tree
    if has_dense_probabilities(tree):
        return tree.node_values[nodes, columns]
    probabilities = tree.leaf_shares[nodes, columns]
    for index in np.flatnonzero(~tree.is_leaf[nodes]):
        weight = tree.class_weights(nodes[index : index + 1])[0, columns[index]]
        probabilities[index] = weight / tree.weighted_n_node_samples[nodes[index]]
    return probabilities


def compute_observed_estimates(
    named_tree: NamedTree,
    leaf_weights: csr_array,
    targets: Array | None,
    output: int,
    positive_class: int | None,
) -> NodeEstimates:
    """Return the estimates for the leaves from the rows of `leaf_weights` (rows by nodes).

    If `targets` is None, only `row_counts` and `fraction` come from these rows.
    """
    tree, n_rows = named_tree.tree, leaf_weights.shape[0]
    leaves = np.flatnonzero(tree.is_leaf)
    path_leaves = leaf_weights.indices
    path_weights = leaf_weights.data

    def sum_by_node(values: Array | float) -> Array:
        return np.bincount(path_leaves, path_weights * values, tree.node_count)

    row_counts = sum_by_node(1.0)[leaves]
    row_counts = row_counts if named_tree.is_fractional else row_counts.astype(np.int64)
    if targets is None:
        estimates = compute_training_estimates(named_tree, leaves, output, positive_class)
        return estimates._replace(row_counts=row_counts, fraction=row_counts / n_rows)
    values = np.repeat(targets, np.diff(leaf_weights.indptr))
    if named_tree.classes:
        classes = get_reported_classes(
            named_tree, np.arange(tree.node_count), output, positive_class
        )
        rate = divide_or_nan(sum_by_node(values == classes[path_leaves])[leaves], row_counts)
        overall_rates = np.bincount(targets, minlength=len(named_tree.classes[output])) / n_rows
        lift = divide_or_nan(rate, overall_rates[classes[leaves]])
        return NodeEstimates(
            row_counts, row_counts / n_rows, rate, *compute_wilson_interval(rate, row_counts), lift
        )
    means = divide_or_nan(sum_by_node(values), sum_by_node(1.0))
    mean = means[leaves]
    variance = divide_or_nan(sum_by_node((values - means[path_leaves]) ** 2)[leaves], row_counts)
    lift = divide_or_nan(mean, targets.mean())
    return NodeEstimates(
        row_counts, row_counts / n_rows, mean, *compute_t_interval(mean, variance, row_counts), lift
    )


def divide_or_nan(numerator: Array, denominator: Array | float) -> Array:
    return np.divide(
        numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator != 0
    )


def compute_wilson_interval(rate: Array, row_counts: Array) -> tuple[Array, Array]:
    """Return the lower and upper bounds of the Wilson score interval for `rate`."""
    shrinkage = divide_or_nan(np.full(len(row_counts), ndtri(_UPPER_TAIL) ** 2), row_counts)
    center = (rate + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * (rate * (1 - rate) + shrinkage / 4)) / (1 + shrinkage)
    return np.clip(center - half_width, 0, rate), np.clip(center + half_width, rate, 1)


def compute_t_interval(mean: Array, variance: Array, row_counts: Array) -> tuple[Array, Array]:
    """Return the bounds of Student's t interval. `variance` is the mean squared deviation."""
    degrees_of_freedom, inverse = np.unique(
        np.where(row_counts >= 2, row_counts - 1, np.nan), return_inverse=True
    )
    half_width = stdtrit(degrees_of_freedom, _UPPER_TAIL)[inverse] * np.sqrt(
        variance / degrees_of_freedom[inverse]
    )
    return mean - half_width, mean + half_width
