"""Recalibration: estimation of a fitted tree's weights, values and impurities from new samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.special import xlogy

from gputree.data.table import Table, take_rows
from gputree.model.costs import minimize_costs
from gputree.model.node_values import (
    compute_excess_loss,
    pack_class_weights,
    recompute_class_statistics,
    transpose_outputs,
)
from gputree.model.predict import apply, compute_leaf_weights
from gputree.model.pruning.collapse import collapse_nodes
from gputree.model.pruning.routing import SampleRouter
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.predict.tree_ops import inherit_values, sum_subtrees
from gputree_kernels.pruning.node_values import (
    MEDIAN_STATE,
    MOMENTS,
    add_distances,
    add_moments,
    find_medians,
    merge_moments,
)

SAMPLES_PER_CHUNK = 2**22
# Relative to a node's weight: a cumulative weight this close to half of it counts as exactly half.
MEDIAN_TIE_TOLERANCE = 2.0**-44

# Yields chunks of (leaves, weights, targets), sorted by target. A sample with fractional missing
# values occurs once per leaf that it reaches.
type _SampleChunks = Callable[[], Iterator[tuple[Array, Array, Array]]]


def recalibrate(
    tree: Tree, table: Table, targets: Array, weights: Array, criterion: str, n_jobs: int | None
) -> Tree:
    """Return `tree` with its splits kept and all else estimated from these samples.

    `targets` and `weights` must be on the host.
    """
    weight_unit = math.ldexp(0.5, math.frexp(weights.max())[1])
    weights, targets = weights / weight_unit, targets.reshape(table.n_rows, -1)
    rows, leaves = np.flatnonzero(weights), None
    rows = rows[np.argsort(weights[rows], kind="stable")]  # Row order must not change a sum.
    if tree.missing == "fractional":
        tree = _reweigh_fractional(tree, table, weights)
    else:
        leaves = to_host(apply(tree, table, n_jobs))
        tree = replace(
            tree,
            node_weights=_sum_by_node(tree, leaves[rows], weights[rows]),
            n_node_samples=_sum_by_node(tree, leaves[rows], None),
        )
    tree = replace(tree, weight_unit=weight_unit)

    def iter_samples(values: Array, order: Array) -> Iterator[tuple[Array, Array, Array]]:
        if leaves is not None:
            yield leaves[order], weights[order], values[order]
            return
        chunk_size = max(64, SAMPLES_PER_CHUNK // tree.n_leaves)
        for start in range(0, len(order), chunk_size):
            fractions = compute_leaf_weights(
                tree, take_rows(table, order[start : start + chunk_size]), n_jobs
            )
            sample_rows = order[start : start + chunk_size].repeat(np.diff(fractions.indptr))
            yield (
                fractions.indices.astype(np.intp),
                fractions.data * weights[sample_rows],
                values[sample_rows],
            )

    outputs = [
        partial(iter_samples, values, rows[np.argsort(values[rows], kind="stable")])
        for values in targets.T
    ]
    if tree.leaf_classes.n_classes:
        tree = _count_classes(tree, outputs)
        return minimize_costs(recompute_class_statistics(tree, uses_entropy=criterion != "gini"))
    estimate_values = {"absolute_error": _compute_medians, "poisson": _compute_poisson_means}.get(
        criterion, _compute_means
    )
    values, impurities = zip(*(estimate_values(tree, output) for output in outputs), strict=True)
    prediction = transpose_outputs(np.array(values))
    inherit_values(tree.parent, tree.node_weights, prediction.reshape(tree.node_count, -1))
    if not np.isfinite(prediction).all():
        raise ValueError("The values of y are too far apart for float64. Rescale y.")
    impurity = np.mean(impurities, axis=0) / np.maximum(tree.node_weights, 5e-324)
    if len(tree.bounds):
        means, prediction = prediction, prediction.clip(*tree.bounds.T)
        if criterion != "absolute_error":
            impurity += compute_excess_loss(criterion, means, prediction) * (tree.node_weights > 0)
    return replace(tree, prediction=prediction, impurity=impurity)


def _sum_by_node(tree: Tree, leaves: Array, values: Array | None) -> Array:
    sums = np.bincount(leaves, values, tree.node_count)
    sum_subtrees(tree.parent, sums[:, None])
    return sums


def _reweigh_fractional(tree: Tree, table: Table, weights: Array) -> Tree:
    router = SampleRouter(tree, table, weights, is_multiway=False)
    listed_nodes, class_weights = router.list_nodes(np.zeros(table.n_rows, np.int32), 1)
    nodes, n_rows = router.node_ids[listed_nodes["node_id"]], np.zeros(tree.node_count, np.intp)
    n_rows[nodes] = listed_nodes["n_rows"]
    node_weights = _sum_by_node(
        tree, nodes[class_weights["visit"]], class_weights["weight"] * router.weight_unit
    )
    # A split with weight 0 has no branch fractions for missing values, and only one prediction.
    tree = replace(tree, node_weights=node_weights, n_node_samples=n_rows)
    return collapse_nodes(tree, node_weights == 0)


def _count_classes(tree: Tree, outputs: Sequence[_SampleChunks]) -> Tree:
    n_classes = tree.leaf_classes.n_classes
    shape = tree.node_count, sum(n_classes)
    matrix = coo_array(shape).tocsr()
    for class_offset, iter_samples in zip(np.cumsum([0, *n_classes]), outputs, strict=False):
        for leaves, weights, labels in iter_samples():
            matrix = (
                matrix + coo_array((weights, (leaves, class_offset + labels)), shape=shape).tocsr()
            )
    # Use the same sums, so that the probabilities add up to 1 however small the leaf's weight is.
    leaf_weights = matrix[:, : n_classes[0]].sum(axis=1)
    node_weights = _sum_by_node(tree, np.arange(tree.node_count), leaf_weights)
    return replace(
        tree, leaf_classes=pack_class_weights(n_classes, matrix), node_weights=node_weights
    )


def _compute_means(tree: Tree, iter_samples: _SampleChunks) -> tuple[Array, Array]:
    """Return each node's value and its impurity times its weight, as the next two functions do."""
    moments = np.zeros(tree.node_count, MOMENTS)
    for chunk in iter_samples():
        add_moments(*chunk, moments)
    merge_moments(tree.parent, moments)
    return moments["mean"], moments["squares"]


def _compute_poisson_means(tree: Tree, iter_samples: _SampleChunks) -> tuple[Array, Array]:
    means, _ = _compute_means(tree, iter_samples)
    log_terms = sum(
        _sum_by_node(tree, leaves, weights * xlogy(y, y)) for leaves, weights, y in iter_samples()
    )
    return means, np.maximum(log_terms - tree.node_weights * xlogy(means, means), 0.0)


def _compute_medians(tree: Tree, iter_samples: _SampleChunks) -> tuple[Array, Array]:
    totals = sum(_sum_by_node(tree, leaves, weights) for leaves, weights, _ in iter_samples())
    states, distances = np.full(tree.node_count, np.nan, MEDIAN_STATE), np.zeros(tree.node_count)
    states["balance"], states["tolerance"] = totals / 2, totals * MEDIAN_TIE_TOLERANCE
    for chunk in iter_samples():
        find_medians(tree.parent, *chunk, states)
    medians = states["low"] / 2 + states["high"] / 2
    predictions = medians.clip(*tree.bounds.T) if len(tree.bounds) else medians
    for chunk in iter_samples():
        add_distances(tree.parent, *chunk, predictions, distances)
    return medians, distances
