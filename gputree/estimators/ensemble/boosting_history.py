"""The trees and losses of the boosting rounds so far, which become the fitted attributes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gputree.model.pruning.collapse import collapse_nodes
from gputree.model.tree import Tree
from gputree.training.ensemble.booster import RoundLosses
from gputree_kernels.core.arrays import Array

_PER_ROUND_ATTRIBUTES = (
    *("learning_rates_", "train_score_", "validation_score_", "oob_scores_", "oob_improvement_"),
    "validation_metric_",
)


@dataclass
class BoostingHistory:
    """The state that a warm start resumes, and that early stopping truncates."""

    loss: str
    seed: int
    baseline: Array = field(default_factory=lambda: np.empty(0))  # Set before the first round.
    init: Any = None
    trees: list[Tree] = field(default_factory=list)
    # Per round, the values of `_PER_ROUND_ATTRIBUTES`. NaN marks one that was not computed.
    round_records: list[tuple[float, ...]] = field(default_factory=list)
    best_iteration: int | None = None
    # The losses before the first round of this fit, and then after each of its rounds.
    new_rounds: list[RoundLosses] = field(default_factory=list)
    auto_params: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_estimator(cls, model: Any) -> BoostingHistory:
        n_rounds = len(model.estimators_)
        columns = [
            np.r_[vars(model).get(name, ()), np.full(n_rounds, np.nan)][:n_rounds]
            for name in _PER_ROUND_ATTRIBUTES
        ]
        records = list(zip(*columns, strict=True))
        fields = (model.loss_, model.seed_, model.baseline_, model.init_estimator_)
        return cls(*fields, model._collect_trees(), records)

    def __len__(self) -> int:
        return len(self.round_records)

    def add_round(self, losses: RoundLosses, learning_rate: float) -> None:
        self.new_rounds.append(losses)
        oob_values = (losses.out_of_bag_after, losses.out_of_bag_before - losses.out_of_bag_after)
        record = (learning_rate, losses.training, losses.validation, *oob_values)
        self.round_records.append((*record, losses.validation_metric))

    def keep_best_rounds(self, round_count: int) -> None:
        """Drop the rounds after the first `round_count`.

        A model needs at least one round, so `round_count=0` keeps one whose trees predict 0.
        """
        self.best_iteration = max(round_count, 1)
        del self.trees[self.best_iteration * len(self.baseline) :]
        del self.round_records[self.best_iteration :]
        if round_count == 0:
            roots = (collapse_nodes(tree, ~tree.is_leaf) for tree in self.trees)
            self.trees = [replace(root, prediction=np.zeros(1)) for root in roots]
            learning_rate, _, _, oob_score, oob_improvement, _ = self.round_records[0]
            oob_values = (oob_score + oob_improvement, 0 * oob_improvement)
            start = self.new_rounds[0]
            record = (learning_rate, start.training, start.validation, *oob_values)
            self.round_records = [(*record, start.validation_metric)]

    def to_attributes(self) -> dict[str, Any]:
        columns = zip(
            _PER_ROUND_ATTRIBUTES, np.array(self.round_records, np.float64).T.copy(), strict=True
        )
        fitted = {name: column for name, column in columns if not np.isnan(column).all()}
        if "oob_scores_" in fitted:
            fitted["oob_score_"] = float(fitted["oob_scores_"][-1])
        if self.best_iteration is not None:
            fitted["best_iteration_"] = self.best_iteration
        fitted |= {"loss_": self.loss, "seed_": self.seed, "baseline_": self.baseline}
        return fitted | {"init_estimator_": self.init, "auto_params_": self.auto_params}
