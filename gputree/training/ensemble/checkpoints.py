"""Checkpoints of boosting on a cluster, from which a fit resumes after a worker is lost.

A checkpoint has only the trees and the losses of some rounds. The raw predictions are on the
workers, so they are recomputed from the trees, with the same additions in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.data.table import Table, take_rows
from gputree.model.predict import gather_leaf_values
from gputree.model.tree import Tree
from gputree.training.ensemble.booster import Booster, RoundLosses
from gputree.training.ensemble.folds import read_feature_values
from gputree.training.ensemble.gradients import RawPredictions
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array, to_host

CHECKPOINT_ROUNDS = 10
VALUES_PER_CHUNK = 2**22


class CheckpointedRounds:
    """Runs the rounds of `booster`, and saves them if the communicator keeps checkpoints."""

    def __init__(self, booster: Booster, config: TrainingConfig) -> None:
        self._booster, self._config = booster, config
        self._log = config.communicator.open_checkpoint_log()
        self._trees: list[Tree] = []
        self._unsaved_losses: list[RoundLosses] = []

    def restore(
        self, learning_rate: float, validation_table: Table | None, n_jobs: int | None
    ) -> list[RoundLosses]:
        """Advance the booster past the rounds of earlier attempts, and return their losses."""
        if not (self._log and self._log.saved):
            return []
        booster = self._booster
        self._trees = [tree for trees, _ in self._log.saved for tree in trees]
        losses = [round_losses for _, part in self._log.saved for round_losses in part]
        add_trees = partial(_add_trees, self._trees, learning_rate, n_jobs)
        add_trees(booster.training, partial(read_feature_values, self._config))
        if booster.validation and validation_table:
            add_trees(booster.validation, partial(take_rows, validation_table))
        booster.start(len(losses))
        return losses

    def grow(self, max_rounds: int, report_progress: Callable[..., object]) -> list[RoundLosses]:
        """Fit `max_rounds` rounds, or those up to the next checkpoint."""
        if not self._log:
            return self._booster.grow_rounds(max_rounds, report_progress)
        n_rounds = min(max_rounds, CHECKPOINT_ROUNDS - len(self._unsaved_losses))
        losses = self._booster.grow_rounds(n_rounds, report_progress)
        self._unsaved_losses += losses
        if len(self._unsaved_losses) == CHECKPOINT_ROUNDS:
            trees = self._booster.collect_trees()
            self._log.save((trees, self._unsaved_losses))
            self._trees, self._unsaved_losses = self._trees + trees, []
        return losses

    def collect_trees(self) -> list[Tree]:
        """Return the trees that were restored or have grown since the last call."""
        trees, self._trees = self._trees + self._booster.collect_trees(), []
        return trees


def _add_trees(
    trees: list[Tree],
    learning_rate: float,
    n_jobs: int | None,
    rows: RawPredictions,
    read_rows: Callable[[Array], Table],
) -> None:
    raw_predictions = to_host(rows.raw_predictions)
    n_trees_per_round, n_rows = raw_predictions.shape
    chunk_rows = VALUES_PER_CHUNK // trees[0].n_features + 1
    for start in range(0, n_rows, chunk_rows):
        table = read_rows(np.arange(start, min(start + chunk_rows, n_rows)))
        for index, tree in enumerate(trees):
            values = tree.prediction * rows.target_scale * learning_rate
            chunk = raw_predictions[index % n_trees_per_round, start : start + chunk_rows]
            chunk += gather_leaf_values(tree, table, values, n_jobs)
    rows.raw_predictions[:] = rows.reducer.device.upload(raw_predictions)
