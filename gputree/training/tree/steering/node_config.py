"""Derivation of the `TrainingConfig` of one node's samples from that of the whole tree.

A *whole-tree config* has its targets and weights on the host, and its bin edges resolved. A *node
config* has only a node's rows, and its limits are rescaled so that they mean what they do for the
whole tree.
"""

from __future__ import annotations

import numpy as np

from gputree.data.limits import check_available_memory
from gputree.data.table import Table, take_rows
from gputree.model.pruning.recalibrate import recalibrate
from gputree.model.tree import Tree
from gputree.training.quantization import SampleCounts, find_bin_edges
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import select_columns
from gputree.training.state.kernel_params import get_category_counts
from gputree.training.state.weights import simplify_weights
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cpu.pool import count_threads
from gputree_kernels.core.arrays import Array, is_on_gpu, to_host

SORT_BUDGET_BYTES = 2**28


def make_whole_tree_config(config: TrainingConfig, n_jobs: int | None) -> TrainingConfig:
    weights = None if config.weights is None else to_host(config.weights)
    config = config._replace(targets=to_host(config.targets), weights=weights)
    is_numeric = get_category_counts(config) == 0
    if config.max_bins is None or not is_numeric.any():
        return config
    numeric_table = select_columns(config.table, is_numeric).table
    return config._replace(
        bin_edges=compute_bin_edges(numeric_table, weights, config.max_bins, n_jobs)
    )


def compute_bin_edges(
    table: Table, weights: Array | None, max_bins: int, n_jobs: int | None
) -> list[Array]:
    device, row_weights = CpuDevice(count_threads(n_jobs)), simplify_weights(weights)
    return find_bin_edges(
        table,
        lambda index: device.iter_chunks(table.blocks[index]),
        SampleCounts(row_weights.rows, row_weights.to_integers()),
        max_bins,
        SORT_BUDGET_BYTES,
        device,
    )


def get_weights(config: TrainingConfig) -> Array:
    return np.ones(config.table.n_rows) if config.weights is None else config.weights


def estimate_statistics(tree: Tree, config: TrainingConfig, n_jobs: int | None) -> Tree:
    """Return `tree` with the statistics of the samples of `config`."""
    return recalibrate(
        tree, config.table, config.targets, get_weights(config), config.criterion, n_jobs
    )


def sum_weights(weights: Array) -> float:
    """Sum in sorted order, so that the order of the rows has no effect."""
    return float(np.sort(weights).sum())


def select_rows(config: TrainingConfig, rows: Array, total_weight: float) -> TrainingConfig:
    """Return a node config that owns a copy of `rows`. `total_weight` is that of the whole tree."""
    table = config.table
    if not is_on_gpu(table.blocks[0]):
        n_bytes = len(rows) * sum(block.itemsize * block.shape[1] for block in table.blocks)
        operation = "The copy of a node's samples under forced_splits or feature_min_depth"
        check_available_memory(n_bytes, operation, "Use fewer rows or columns.")
    weights = None if config.weights is None else config.weights[rows]
    weight = len(rows) if weights is None else sum_weights(weights)
    return config._replace(
        table=take_rows(table, rows),
        targets=config.targets[rows],
        weights=weights,
        min_weight_fraction_leaf=min(config.min_weight_fraction_leaf * total_weight / weight, 1.0),
        min_impurity_decrease=config.min_impurity_decrease * total_weight / weight,
    )


def mask_features(table: Table, is_masked: Array) -> None:
    """Set some columns of `table` to 0 in place, so that they have no split.

    Removing them instead would change the feature indices, and the features that a node samples.
    """
    columns = table.get_columns()
    for feature in np.flatnonzero(is_masked):
        columns[feature][:] = 0


def make_stump_config(config: TrainingConfig, feature: int) -> TrainingConfig:
    """Return the config of the best split of `feature` that the limits on leaves allow."""
    is_selected = np.arange(config.table.n_columns) == feature
    is_numeric, bin_edges = get_category_counts(config) == 0, None
    if config.bin_edges is not None and is_numeric[feature]:
        bin_edges = [config.bin_edges[np.count_nonzero(is_numeric[:feature])]]
    # Bounds do not restrict an unconstrained feature, and would only clip the stump's values.
    monotonic_cst = None
    if config.monotonic_cst is not None and config.monotonic_cst[feature]:
        monotonic_cst = config.monotonic_cst[is_selected]
    return limit_to_best_split(config, select_columns(config.table, is_selected).table)._replace(
        bin_edges=bin_edges, monotonic_cst=monotonic_cst, regularizes_subsets=False
    )


def limit_to_best_split(config: TrainingConfig, table: Table) -> TrainingConfig:
    """Return the config of one split of `table`, without random sampling and stopping criteria."""
    return config._replace(
        table=table,
        max_depth=1,
        min_samples_split=2,
        min_impurity_decrease=0.0,
        max_leaf_nodes=None,
        max_features=table.n_columns,
        samples_features=False,
        use_random_thresholds=False,
        verbose=0,
    )


def remove_leaf_limits(config: TrainingConfig) -> TrainingConfig:
    return config._replace(min_samples_leaf=1, min_weight_fraction_leaf=0.0, monotonic_cst=None)
