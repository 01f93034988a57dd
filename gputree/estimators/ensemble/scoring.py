"""Boosting's `scoring`: a metric of the validation samples' raw predictions. Higher is better."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from gputree.estimators.base.model import FitMetadata
from gputree.training.ensemble.gradients import RawPredictions
from gputree_kernels.core.arrays import Array

# Takes the raw predictions, the targets and the integer weights.
type Metric = Callable[[Array, Array, Array | None], float]


def is_loss_scoring(scoring: Any) -> bool:
    return scoring is None or (isinstance(scoring, str) and scoring == "loss")


def check_scoring(scoring: Any) -> None:
    if not isinstance(scoring, str) or scoring in ("loss", "roc_auc"):
        return
    from sklearn.metrics import get_scorer_names

    if scoring not in get_scorer_names():
        raise ValueError(
            f"scoring must be 'loss' or one of sklearn.metrics.get_scorer_names(), such as "
            f"'roc_auc', not {scoring!r}."
        )


def make_score_function(
    model: Any, metadata: FitMetadata
) -> Callable[[RawPredictions], float] | None:
    """Return None if `model`, a `BaseBoosting`, stops early on its loss."""
    if is_loss_scoring(model.scoring):
        return None
    if model.scoring != "roc_auc":
        return partial(_score_all_rows, _wrap_scorer(model, metadata))
    if sum(map(len, metadata.classes)) != 2:
        raise ValueError("scoring='roc_auc' needs two classes. For more, use 'roc_auc_ovr'.")
    return partial(_score_all_rows, compute_auc)


def compute_auc(raw_predictions: Array, targets: Array, weights: Array | None) -> float:
    """Return the area under the ROC curve. It does not depend on the order of the rows."""
    order = raw_predictions[:, 0].argsort()
    values, is_positive = raw_predictions[order, 0], targets[order] > 0
    weights = np.ones(len(order), np.int64) if weights is None else weights[order]
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    positives = np.add.reduceat(weights * is_positive, starts)
    negatives = np.add.reduceat(weights, starts) - positives
    if not (positives.any() and negatives.any()):
        raise ValueError("scoring='roc_auc' needs both classes among the validation samples.")
    concordant = (positives * (negatives.cumsum() - negatives / 2)).sum()
    return float(concordant / positives.sum() / negatives.sum())


def _wrap_scorer(model: Any, metadata: FitMetadata) -> Metric:
    """The scorer gets a copy of `model` whose input `X` is the raw predictions."""
    from sklearn.metrics import get_scorer

    scorer, estimator = get_scorer(model.scoring), copy(model)
    estimator._store_metadata(metadata)
    estimator.loss_ = model._get_loss_name()
    estimator._raw_predict = lambda raw_predictions, offset: raw_predictions

    def compute_score(raw_predictions: Array, targets: Array, weights: Array | None) -> float:
        y = metadata.classes[0][targets.astype(np.intp)] if metadata.classes else targets
        arguments = {} if weights is None else {"sample_weight": weights / weights.mean()}
        return float(scorer(estimator, np.ascontiguousarray(raw_predictions), y, **arguments))

    return compute_score


def _score_all_rows(metric: Metric, rows: RawPredictions) -> float:
    """Apply `metric` to the rows of all processes."""
    communicator = rows.reducer.communicator
    parts = communicator.allreduce([rows.read_rows()], operator.add)
    raw_predictions, targets, weights = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in zip(*(part for part in parts if len(part[1])), strict=True)
    )
    assert raw_predictions is not None
    assert targets is not None
    if not math.isfinite(score := metric(raw_predictions, targets, weights)):
        raise ValueError(f"scoring returned {score}, but early stopping needs a finite score.")
    return communicator.allreduce(score, max)  # All processes must stop in the same round.
