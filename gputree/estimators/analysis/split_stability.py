"""`stability`: refitting a tree on random halves of its samples, to find its unstable splits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from gputree.data.adapters.vectors import to_same_device
from gputree.data.table import Table
from gputree.estimators.base.categories import restore_categories
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.parameters import check_parameters, draw_seed
from gputree.estimators.base.tree import BaseDecisionTree
from gputree.estimators.c45 import C45Classifier
from gputree.estimators.steering.arguments import resolve_min_depths
from gputree.formatting.named_tree import build_named_tree
from gputree.formatting.options import check_at_least
from gputree.formatting.result_table import ResultTable
from gputree.inspection.stability import tabulate_stability
from gputree.inspection.threshold_shifts import shift_thresholds
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.device_selection import select_device
from gputree.training.tree.steering.constraints import SplitConstraints, extract_forced_split
from gputree.training.tree.steering.growth import grow_steered_folds
from gputree_kernels.core.arrays import Array, to_host

# Host memory in addition to the refits: first for the threshold shifts, then for the masks.
HOST_BYTES_PER_SAMPLE = 100
RESAMPLES_PER_SORT = 100  # The grower holds this many masks, at one byte per sample each.


@expand_docstrings
def stability(
    tree: BaseDecisionTree,
    X: Any,
    y: Any,
    n_resamples: int = 100,
    shift: float = 0.1,
    random_state: int | np.random.RandomState | None = None,
    *,
    sample_weight: Any = None,
) -> ResultTable:
    """Measure how stable each split of a fitted tree is under resampling and threshold shifts.

    The tree is refitted on random halves of the samples, drawn without replacement. A statistic of
    such a half varies about as much as one of a bootstrap sample. The refits have the tree's forced
    splits and costs.

    Parameters
    ----------
    $fitted_tree $training_X $y
    n_resamples : int, default=100
        The number of refits.
    shift : float, default=0.1
        The fraction of its magnitude by which each threshold is moved down and up. It always
        passes at least one of the node's values.
    random_state : int, RandomState instance or None, default=None
        Seeds the resamples.
    $sample_weight

    Returns
    -------
    table : table
        A list with one dict per split, in the order of `tree.splits()`. Its columns are:

        - `node`, `depth`, `column`, `split`, `threshold`: as in `tree.splits()`.
        - `found`: the fraction of refits that have this node, which means that all its ancestors
          split on the same features.
        - `same_column`: the fraction of refits that have it and split it on the same feature.
        - `rival`: the most frequent alternative feature.
        - `low`, `high`, `range`: the central 95% of the thresholds on the same feature.
        - `threshold_down`, `threshold_up`: the shifted thresholds.
        - `moved_down`, `moved_up`: the number of samples that then take the other branch.
        - `changed_down`, `changed_up`: the number of those whose prediction changes.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import DecisionTreeClassifier, stability
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = X[:, 0] > 0
    >>> tree = DecisionTreeClassifier().fit(X, y)
    >>> stability(tree, X, y, n_resamples=10, random_state=0)["same_column"]
    array([1.])
    """
    tree = restore_categories(tree, X, sample_weight)
    named_tree = build_named_tree(tree)
    check_at_least("n_resamples", n_resamples, 1)
    if not (isinstance(shift, Real) and 0 <= float(shift) < math.inf):
        raise ValueError(f"shift must be a finite number of at least 0, not {shift!r}.")
    check_parameters({"random_state": random_state})
    config = _make_refit_config(tree, *tree._read_weighted_samples(X, y, sample_weight))
    host_bytes = HOST_BYTES_PER_SAMPLE * config.table.n_rows
    # Raises before any work is done if the refits would not fit in memory.
    select_device(config, tree.device, tree.n_jobs, keeps_a_copy=True, host_bytes=host_bytes)
    half_masks = generate_half_sample_masks(
        config.table.n_rows, n_resamples, draw_seed(random_state)
    )
    shifts = shift_thresholds(named_tree, config.table, float(shift), tree.n_jobs)
    return tabulate_stability(
        named_tree, config.table, _refit_trees(tree, config, half_masks), config.is_multiway, shifts
    )


def generate_half_sample_masks(n_rows: int, count: int, seed: int) -> Iterator[Array]:
    """Yield `count` boolean masks, each of a random half of the samples."""
    generator, size = np.random.default_rng(seed), (n_rows + 1) // 2
    for _ in range(count):
        # Bernoulli draws with a correction of the total are several times faster than a shuffle.
        mask = generator.integers(2, size=n_rows, dtype=bool)
        excess = int(np.count_nonzero(mask)) - size
        candidates = np.flatnonzero(mask == (excess > 0))
        mask[generator.choice(candidates, abs(excess), replace=False)] = excess < 0
        yield mask


def _make_refit_config(
    model: BaseDecisionTree, table: Table, targets: Array, weights: Array | None
) -> TrainingConfig:
    """Keep the parameters that select a split, and drop stopping criteria and random sampling."""
    config = model._make_deterministic_config(table, targets, weights)
    config = model._apply_costs(config, model.tree_.costs)
    if isinstance(model, C45Classifier):
        # C4.5 counts cases, so double the weights. Subtree raising needs the full depth.
        return config._replace(
            weights=np.full(table.n_rows, 2.0) if config.weights is None else 2 * config.weights
        )
    return config._replace(
        max_depth=max(model.tree_.max_depth, 1),
        max_leaf_nodes=None,
        min_impurity_decrease=0.0,
        min_samples_split=2,
        min_samples_leaf=(config.min_samples_leaf + 1) // 2,
    )


def _refit_trees(
    model: BaseDecisionTree, config: TrainingConfig, half_masks: Iterator[Array]
) -> Iterator[Tree]:
    min_depths = resolve_min_depths(vars(model).get("feature_min_depth"), model.schema_)
    constraints = SplitConstraints(extract_forced_split(model.tree_), min_depths)
    while batch := list(islice(half_masks, RESAMPLES_PER_SORT)):
        masks = [to_same_device(half_mask, config.table.blocks[0]) for half_mask in batch]
        trees = grow_steered_folds(config, constraints, masks, model.device, model.n_jobs)
        for half_mask, (tree, _) in zip(batch, trees, strict=False):
            if isinstance(model, C45Classifier):
                assert config.weights is not None
                tree = model._prune_grown_tree(
                    tree, config._replace(weights=to_host(config.weights) * half_mask)
                )
            yield tree
