"""Backward elimination of the features whose coefficients have the wrong sign."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree_kernels.core.arrays import Array

_MAX_ITERATIONS = 1000


def fit_selected_features(
    woe: Array, y: Array, weights: Array | None, event: Any, candidates: list[int], is_forced: Array
) -> tuple[list[int], Any]:
    """Return the selected indices among the columns `candidates` of `woe`, and their regression.

    Each step drops the feature with the largest coefficient of the wrong sign, unless `is_forced`.
    """
    from sklearn.linear_model import LogisticRegression

    if weights is not None and (weights % 1).any():  # Their scale must not change the penalty.
        weights = weights / weights[weights > 0].mean()
    features = list(candidates)
    while True:
        logistic = LogisticRegression(max_iter=_MAX_ITERATIONS).fit(woe[:, features], y, weights)
        event_coefficients = logistic.coef_[0] * (1 if logistic.classes_[1] == event else -1)
        violations = np.where(is_forced[features], 0.0, event_coefficients)
        if violations.max() <= 0 or len(features) == 1:
            return features, logistic
        del features[violations.argmax()]
