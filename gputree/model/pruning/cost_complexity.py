"""Cost-complexity pruning.

The *pruning path* is the sequence of nested subtrees that minimize the weighted impurity plus
`alpha` per leaf. A *step* is an index in that sequence. `compute_path_errors` evaluates every step
on held-out samples.

In a tree with `costs`, the expected cost replaces the impurity. Forced splits are never pruned.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.data.table import Table, gather_columns
from gputree.model.costs import compute_node_costs
from gputree.model.edits import Edit, has_edit
from gputree.model.node_values import iter_node_values
from gputree.model.predict import apply, compute_leaf_weights
from gputree.model.predictor import get_predictor
from gputree.model.pruning.collapse import collapse_nodes
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.predict.general import GeneralLayout
from gputree_kernels.predict.tree_ops import sum_subtrees
from gputree_kernels.pruning.validation import PENDING, RESIDUALS, score_fractional, score_leaves
from gputree_kernels.pruning.weakest_links import LINK, assign_path_steps, find_links

# Relative errors of values computed from fixed-point sums and logarithms, and of a stored float.
SUM_ERROR, FLOAT_ERROR = 2.0**-40, 2.0**-53
ROWS_PER_CALL = 4096  # Fractional prediction can be slow, and Ctrl-C waits for the kernel call.


class PruningPath(NamedTuple):
    """Step 0 is the full tree, and the last has only the forced splits, if any.

    All arrays but `steps` are per step. Step 1 has an alpha of 0 too if it removes splits with zero
    gain.
    """

    tree: Tree
    steps: Array  # For each node, the first step at which it is not a split.
    alphas: Array
    # `alphas` minus their rounding errors, so that the mathematically exact alpha selects its step.
    alpha_lower_bounds: Array
    impurities: Array
    n_leaves: Array

    def find_step_for_leaves(self, n_leaves: int) -> int:
        """Return the first step that has at most `n_leaves` leaves."""
        return int(np.count_nonzero(self.n_leaves > n_leaves))

    def get_distinct_steps(self) -> Array:
        """Return the steps that pruning with their alpha selects."""
        return np.append(0, np.flatnonzero(self.alphas > 0))

    def build_tree(self, step: Array | int) -> Tree:
        return collapse_nodes(self.tree, self.steps <= step)


def compute_pruning_path(tree: Tree) -> PruningPath:
    links, steps = np.empty(tree.node_count, LINK), np.zeros(tree.node_count, np.intp)
    weight_fractions = tree.node_weights / tree.node_weights[0]
    risks = weight_fractions * (tree.impurity if tree.costs is None else compute_node_costs(tree))
    split_gains, errors = _compute_gains(tree, weight_fractions, risks)
    is_forced = has_edit(tree, Edit.FORCED)
    split_gains[is_forced] = np.inf
    find_links(tree.topology.subtree_ends, split_gains, errors, links)
    heads = np.flatnonzero((links["head"] == np.arange(len(links))) & ~tree.is_leaf & ~is_forced)
    heads = heads[np.argsort(links["alpha"][heads])]
    alphas, alpha_lower_bounds, gains, removed_leaves = np.zeros((4, len(heads) + 1))
    n_steps = assign_path_steps(
        links, heads, steps, alphas, alpha_lower_bounds, gains, removed_leaves
    )
    steps[is_forced], gains[0] = n_steps, risks.sum(where=tree.is_leaf)
    n_leaves = tree.n_leaves - np.cumsum(removed_leaves[:n_steps], dtype=np.intp)
    return PruningPath(
        tree,
        steps,
        alphas[:n_steps],
        alpha_lower_bounds[:n_steps],
        np.cumsum(gains[:n_steps]),
        n_leaves,
    )


def find_step_for_alpha(alpha_lower_bounds: Array, alpha: Array | float) -> Array:
    return np.where(alpha > 0, np.searchsorted(alpha_lower_bounds, alpha, "right") - 1, 0)


def prune_by_alpha(tree: Tree, alpha: float) -> Tree:
    if alpha == 0:
        return tree
    path = compute_pruning_path(tree)
    return path.build_tree(find_step_for_alpha(path.alpha_lower_bounds, alpha))


def _compute_gains(tree: Tree, weight_fractions: Array, risks: Array) -> tuple[Array, Array]:
    """Return each split's gain, and a bound on its rounding error."""
    if tree.costs is not None:
        gains = risks - np.bincount(tree.parent[1:], risks[1:], tree.node_count)
        return gains, SUM_ERROR * weight_fractions * np.abs(tree.costs).max()
    with np.errstate(over="ignore", invalid="ignore"):
        gains = tree.compute_impurity_decreases()
        max_gain = gains.max()
    has_underflow = (
        max_gain < 1e-290 and tree.compute_impurity_decreases(allow_rescaling=True).max() > 1e-30
    )
    if has_underflow or not max_gain + tree.impurity.max() < np.inf:
        raise ValueError(
            "Pruning compares impurities, and those of this y are beyond the range of float64. "
            "Rescale y."
        )
    if not tree.predicts_means:
        return gains, SUM_ERROR * weight_fractions * tree.impurity
    # A gain is a squared difference of means, so its error is 2 * difference * their error.
    errors = FLOAT_ERROR * np.abs(tree.node_values).max(axis=1) + SUM_ERROR * np.sqrt(tree.impurity)
    return gains, 2 * errors * np.sqrt(gains * weight_fractions)


def compute_path_errors(
    path: PruningPath, table: Table, targets: Array, weights: Array, n_jobs: int | None
) -> Array:
    """Return each step's weighted mean squared error, or Brier score, on `table`.

    Errors are summed over classes and averaged over outputs. For a tree with `costs`, the error is
    the mean cost.
    """
    tree, error_deltas = path.tree, np.zeros(len(path.alphas) + 1)  # The last is of forced splits.
    targets, weights = targets.reshape(table.n_rows, -1), weights / weights.sum()
    if tree.costs is not None:
        return _compute_path_costs(path, table, targets[:, 0], weights, n_jobs)
    if tree.missing == "fractional":
        predictor = get_predictor(tree)
        features, layout = predictor.compact
        block, node_ids = (
            np.ascontiguousarray(gather_columns(table, features).T),
            predictor.node_ids,
        )
        steps, heap = path.steps[node_ids], np.empty(tree.node_count + 1, PENDING)
    else:
        leaves = to_host(apply(tree, table, n_jobs))
    for output, classes, values in iter_node_values(tree, table.n_rows):
        expected = targets[:, output, None]
        expected = np.array(expected if classes is None else expected == classes, np.float64)
        if tree.missing == "fractional":
            assert isinstance(layout, GeneralLayout)
            values, errors = values[node_ids], np.empty(values.shape[1])
            for start in range(0, table.n_rows, ROWS_PER_CALL):
                rows = slice(start, start + ROWS_PER_CALL)
                arguments = block[rows], steps, values, expected[rows], weights[rows]
                score_fractional(layout, *arguments, heap, errors, error_deltas)
        else:
            for value, target in zip(values.T.copy(), expected.T.copy(), strict=True):
                sums = np.zeros(tree.node_count, RESIDUALS)
                score_leaves(
                    tree.parent, path.steps, value, leaves, target, weights, sums, error_deltas
                )
    return np.maximum(np.cumsum(error_deltas[:-1]), 0.0) / tree.n_outputs


def _compute_path_costs(
    path: PruningPath, table: Table, labels: Array, weights: Array, n_jobs: int | None
) -> Array:
    """Each fraction of a sample with missing values has the cost of its own leaf's prediction."""
    tree = path.tree
    assert tree.costs is not None
    fractions = compute_leaf_weights(tree, table, n_jobs).tocoo()
    class_weights = np.zeros((tree.node_count, len(tree.costs)))
    np.add.at(
        class_weights,
        (fractions.col, labels[fractions.row]),
        fractions.data * weights[fractions.row],
    )
    sum_subtrees(tree.parent, class_weights)
    costs = (class_weights * tree.costs.T[tree.prediction]).sum(axis=1)
    increases = costs - np.bincount(tree.parent[1:], costs[1:], tree.node_count)
    return np.cumsum(np.bincount(path.steps, increases, len(path.alphas))[: len(path.alphas)])
