"""Construction of a forced split as a *stump*, a tree with one split.

The user gives its feature, and perhaps its threshold or categories. The default branch, the
surrogates and the children's monotonic bounds are derived here as the grower derives them. An
*indicator* is a column that holds each sample's branch, or NaN if the split's feature is missing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gputree.data.adapters.vectors import to_same_device
from gputree.data.table import Table, gather_columns
from gputree.model.grafting import make_skeleton
from gputree.model.tree import (
    LEAF,
    NO_SURROGATES,
    UNDEFINED,
    CategoricalSplits,
    SurrogateSplits,
    Tree,
)
from gputree.training.state.config import TrainingConfig
from gputree.training.state.kernel_params import get_category_counts
from gputree.training.tree.steering.constraints import ForcedSplit
from gputree.training.tree.steering.node_config import (
    compute_bin_edges,
    estimate_statistics,
    get_weights,
    limit_to_best_split,
    mask_features,
    remove_leaf_limits,
    sum_weights,
)
from gputree_kernels.core.arrays import Array

type GrowFunction = Callable[[TrainingConfig], Tree]


def build_explicit_stump(
    split: ForcedSplit, config: TrainingConfig, template: Tree, grow: GrowFunction
) -> Tree | None:
    """Return the stump of `split`, or None if a branch gets no value.

    `config` and the stump have only the split's column.
    """
    stump = replace(
        make_skeleton(template, np.array([LEAF, 0, 0])),
        n_features=1,
        feature=np.array([0, UNDEFINED, UNDEFINED]),
        threshold=np.array([split.threshold, UNDEFINED, UNDEFINED], np.float64),
    )
    if split.left_codes:
        codes = np.arange(get_category_counts(config)[0], dtype=np.int32)
        branches = np.isin(codes, split.left_codes, invert=True).astype(np.int32)
        stump = replace(stump, levels=CategoricalSplits(np.zeros_like(codes), codes, branches))
    indicator = compute_indicator(stump, 0, config.table)
    if not ((indicator == 0).any() and (indicator == 1).any()):
        return None
    default_branch = _select_default_branch(indicator, config, grow)
    return replace(stump, blank_branch=np.array([default_branch, 0, 0]))


def compute_indicator(tree: Tree, node: int, table: Table) -> Array:
    """Return the indicator of the binary split at `node`, for the rows of `table`."""
    values = gather_columns(table, tree.feature[node : node + 1])[0].astype(np.float64)
    codes, branches = tree.levels.of(node)
    if len(codes):
        is_listed, is_right = np.isin(values, codes), np.isin(values, codes[branches == 1])
    else:
        is_listed, is_right = values == values, values > tree.threshold[node]
    return np.where(is_listed, is_right, np.nan).astype(np.float32)


def _select_default_branch(indicator: Array, config: TrainingConfig, grow: GrowFunction) -> int:
    """Return the branch where missing values gain more, or else the one of more weight."""
    is_missing = np.isnan(indicator)
    if config.missing == "learn" and is_missing.any():
        config = config._replace(max_bins=None, bin_edges=None)
        tables = [_to_table(np.nan_to_num(indicator, nan=branch)) for branch in (0, 1)]
        for trial_config in (config, remove_leaf_limits(config)):
            stumps = [grow(trial_config._replace(table=table)) for table in tables]
            left_gain, right_gain = (
                -1.0 if stump.is_leaf[0] else stump.compute_impurity_decreases()[0]
                for stump in stumps
            )
            if max(left_gain, right_gain) >= 0:
                return int(right_gain >= left_gain)
    weights = get_weights(config)
    return int(sum_weights(weights[indicator == 1]) >= sum_weights(weights[indicator == 0]))


def _to_table(column: Array) -> Table:
    return Table((column.reshape(-1, 1),), len(column), 1)


def find_surrogates(
    tree: Tree, node: int, config: TrainingConfig, is_excluded: Array, grow: GrowFunction
) -> SurrogateSplits:
    """Return the surrogates of the split at `node`, with the node ID 0.

    `config` is the node config, whose table is overwritten. The grower finds the surrogates of the
    split that it selects, so the indicator becomes both the first feature and the target.
    """
    if config.missing != "surrogate" or config.max_surrogates == 0:
        return NO_SURROGATES
    table, indicator = config.table, compute_indicator(tree, node, config.table)
    if not ((indicator == 0).any() and (indicator == 1).any()):
        return NO_SURROGATES
    is_masked = is_excluded | (np.arange(table.n_columns) == tree.feature[node])
    if config.monotonic_cst is not None:
        is_masked |= config.monotonic_cst != 0
    mask_features(table, is_masked)

    # Samples without a branch do not count in a surrogate's agreement. With the mean as their
    # target they add no variance, and with the maximum weight they lower every other gain.
    is_missing, weights = np.isnan(indicator), get_weights(config)
    mean = np.average(indicator[~is_missing], weights=weights[~is_missing])
    block = to_same_device(indicator.reshape(-1, 1), table.blocks[0])
    n_categories = table.n_categories and (0, *table.n_categories)
    extended = Table((block, *table.blocks), table.n_rows, table.n_columns + 1, None, n_categories)
    config = remove_leaf_limits(limit_to_best_split(config, extended))._replace(
        targets=np.where(is_missing, mean, indicator).astype(np.float64),
        weights=None if config.weights is None else np.where(is_missing, weights.max(), weights),
        n_classes=(),
        criterion="squared_error",
    )
    if config.bin_edges is not None:
        edges = compute_bin_edges(_to_table(indicator), None, max_bins=2, n_jobs=1)
        config = config._replace(bin_edges=[*edges, *config.bin_edges])
    surrogates = grow(config).surrogates
    return surrogates._replace(feature=surrogates.feature - 1)


def add_monotonic_bounds(stump: Tree, config: TrainingConfig, n_jobs: int | None) -> Tree:
    """Return `stump` with the bounds of its nodes. `config` is the node config.

    If the split's means contradict its constraint, both children get their midpoint as the value.
    """
    if config.monotonic_cst is None:
        return stump
    bounds = np.array([config.root_bounds] * stump.node_count)
    # A classifier's bounds are on class 0, and its constraint is on class 1.
    if direction := config.monotonic_cst[stump.feature[0]] * (-1 if config.n_classes else 1):
        unbounded = replace(stump, bounds=bounds[:0])
        left, right = estimate_statistics(unbounded, config, n_jobs).node_values[1:, 0]
        lower_child, upper_child = (1, 2) if direction > 0 else (2, 1)
        midpoint = np.clip(left / 2 + right / 2, *config.root_bounds)
        bounds[lower_child, 1] = bounds[upper_child, 0] = midpoint
    return replace(stump, bounds=bounds)
