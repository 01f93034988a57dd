"""`ccp_alpha` and a classifier's `min_impurity_decrease`, applied on the host to a boosted tree."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gputree.model.pruning.collapse import collapse_nodes, compute_retained_mask
from gputree.model.pruning.cost_complexity import compute_pruning_path, find_step_for_alpha
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array
from gputree_kernels.criteria import LIMIT_MARGIN


def find_pruned_splits(tree: Tree, ccp_alpha: float) -> Array:
    """Return a mask of the nodes that cost-complexity pruning turns into leaves."""
    path = compute_pruning_path(tree)
    return path.steps <= find_step_for_alpha(path.alpha_lower_bounds, ccp_alpha)


def find_low_variance_splits(
    tree: Tree, sample_weight_sums: Array, l2: float, min_decrease: float, ccp_alpha: float
) -> Array:
    """Apply a classifier's `min_impurity_decrease` and `ccp_alpha`, as scikit-learn defines them.

    Its impurity is the variance of the gradients under the sample weights. The splitter sums
    hessians and not weights, so both limits are applied to the grown tree. `sample_weight_sums` is
    per node, in multiples of `tree.weight_unit`.
    """
    gradient_sums = tree.prediction * (tree.node_weights + l2 / tree.weight_unit)
    tree = replace(
        tree, node_weights=sample_weight_sums, prediction=gradient_sums / sample_weight_sums
    )
    is_pruned = (tree.compute_impurity_decreases() < min_decrease * LIMIT_MARGIN) & ~tree.is_leaf
    if ccp_alpha:
        retained = np.flatnonzero(compute_retained_mask(tree, is_pruned))
        is_pruned[retained] |= find_pruned_splits(collapse_nodes(tree, is_pruned), ccp_alpha)
    return is_pruned
