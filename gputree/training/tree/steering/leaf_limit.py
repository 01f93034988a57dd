"""`max_leaf_nodes` for a tree that was assembled from parts, each within that limit."""

from __future__ import annotations

import heapq
from dataclasses import replace

import numpy as np

from gputree.data.table import gather_columns
from gputree.model.edits import Edit, has_edit
from gputree.model.pruning.collapse import collapse_nodes
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.steering.node_config import estimate_statistics, get_weights
from gputree_kernels.core.arrays import Array

PRIORITY_DIGITS = 12  # As in the grower, gains that agree to this many digits are tied.


def limit_leaf_count(tree: Tree, config: TrainingConfig, n_jobs: int | None) -> Tree:
    """Replay best-first growth, starting with the forced splits, and collapse the other splits."""
    assert config.max_leaf_nodes is not None
    is_forced = has_edit(tree, Edit.FORCED)
    gains = np.where(is_forced, np.inf, _compute_gains(tree, config, n_jobs))
    is_selected, n_leaves = np.zeros(tree.node_count, bool), 1
    heap = [] if tree.is_leaf[0] else [(0.0, 0, 0)]
    while heap:
        _, depth, node = heapq.heappop(heap)
        children = tree.children(node)
        n_leaves += len(children) - 1
        if n_leaves > config.max_leaf_nodes and not is_forced[node]:
            break
        is_selected[node] = True
        for child in children:
            if not tree.is_leaf[child]:
                priority = float(f"{gains[child]:.{PRIORITY_DIGITS}g}")
                heapq.heappush(heap, (-priority, depth + 1, child))
    return collapse_nodes(tree, ~is_selected)


def _compute_gains(tree: Tree, config: TrainingConfig, n_jobs: int | None) -> Array:
    """Return the grower's gains, which ignore bounds and, with surrogates, the missing values."""
    if len(tree.bounds):
        tree = estimate_statistics(replace(tree, bounds=tree.bounds[:0]), config, n_jobs)
    if config.missing == "learn":
        return tree.compute_impurity_decreases(allow_rescaling=True)
    gains = tree.compute_impurity_decreases()
    for feature in np.unique(tree.feature[~tree.is_leaf]):
        is_missing = np.isnan(gather_columns(config.table, np.array([feature]))[0])
        if is_missing.any():
            weights = get_weights(config) * ~is_missing
            observed = estimate_statistics(tree, config._replace(weights=weights), n_jobs)
            fraction = observed.weighted_n_node_samples[0] / tree.weighted_n_node_samples[0]
            feature_gains = fraction * observed.compute_impurity_decreases()
            gains = np.where(tree.feature == feature, feature_gains, gains)
    return gains
