"""Predicting each training sample of a forest from the trees that did not draw it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gputree.data.adapters.vectors import to_same_device
from gputree.data.table import take_rows
from gputree.model.predict import predict_values
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree_kernels.backends.cpu.pool import parallel_for
from gputree_kernels.core.arrays import Array, to_host

FOLD_COUNT = 5

# A tree, and a function that returns the indices of the rows that it may predict.
type TreeWithRows = tuple[Tree, Callable[[], Array]]
# (config, index of the first seed, tree count) -> trees
type GrowTrees = Callable[[TrainingConfig, int, int], list[Tree]]


def predict_out_of_bag(
    config: TrainingConfig, trees: Sequence[TreeWithRows], grow_trees: GrowTrees, thread_count: int
) -> tuple[Array, Array]:
    """Return each row's mean prediction, and the mask of the rows that have one.

    Rows are drawn in proportion to their weights, so every tree draws a row of high weight, such
    as one of a rare class under `class_weight="balanced"`. Those rows are cross-validated instead.
    """
    sums = np.zeros((config.table.n_rows, sum(config.n_classes) or config.n_outputs))
    tree_counts = np.zeros(config.table.n_rows, np.int64)
    _add_predictions(config, trees, sums, tree_counts, thread_count)
    for index, (fold_config, rows) in enumerate(_split_folds(config, tree_counts == 0)):
        tree_count = math.ceil(config.n_trees / FOLD_COUNT)
        fold_trees = grow_trees(fold_config, config.n_trees + index * tree_count, tree_count)
        with_rows = [(tree, partial(np.asarray, rows)) for tree in fold_trees]
        _add_predictions(config, with_rows, sums, tree_counts, thread_count)
    with np.errstate(invalid="ignore"):
        return sums / tree_counts[:, np.newaxis], tree_counts > 0


def _split_folds(
    config: TrainingConfig, is_always_drawn: Array
) -> Iterator[tuple[TrainingConfig, Array]]:
    """Yield a config without each fold, and the fold's row indices.

    The folds contain the samples of above-average weight that every tree drew.
    """
    if config.weights is None:
        return
    weights = to_host(config.weights)
    positive_weights = weights[weights > 0]
    threshold = max(positive_weights.mean(), positive_weights.min())  # The mean may round down.
    rows = np.flatnonzero(is_always_drawn & (weights > threshold))
    # Sorting by target stratifies the folds.
    targets = to_host(config.targets).reshape(len(weights), -1)
    rows = rows[np.argsort(targets[rows, 0], kind="stable")]
    for index in range(min(FOLD_COUNT, len(rows))):
        fold_rows, fold_weights = np.sort(rows[index::FOLD_COUNT]), weights.copy()
        fold_weights[fold_rows] = 0
        yield config._replace(weights=to_same_device(fold_weights, config.weights)), fold_rows


def _add_predictions(
    config: TrainingConfig,
    trees: Sequence[TreeWithRows],
    sums: Array,
    tree_counts: Array,
    thread_count: int,
) -> None:
    results: dict[int, tuple[Array, Array]] = {}

    def predict_rows(index: int, worker_id: int) -> None:
        tree, get_rows = trees[index]
        if len(rows := get_rows()):
            # Predict from a copy, so that `tree` does not cache a predictor.
            results[index] = (
                rows,
                to_host(predict_values(replace(tree), take_rows(config.table, rows), 1)),
            )

    for start in range(0, len(trees), thread_count):
        parallel_for(predict_rows, range(len(trees))[start : start + thread_count], thread_count)
        for index in sorted(results):  # In order, so that the sums do not depend on the threads.
            rows, predictions = results.pop(index)
            sums[rows] += predictions
            tree_counts[rows] += 1
