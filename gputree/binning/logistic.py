"""Converting a logistic regression on binned features to additive points."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.binning.table import NamedBins
from gputree.formatting.options import check_at_least
from gputree.model.bins import MIN_SIZE_RANGE, BinStatistics
from gputree.model.points import FeaturePoints, ScoreScale
from gputree_kernels.core.arrays import Array


class LogisticTerms(NamedTuple):
    """The log-odds of the event: an intercept, and each used column's coefficient in each bin."""

    intercept: float
    coefficients: dict[int, Array]


def extract_logistic_terms(
    logistic: Any, named_bins: NamedBins, classes: list[Any], event: Any
) -> LogisticTerms:
    """Return the terms of `logistic` for the log-odds of `event`.

    If it has `feature_names_in_`, it may use any subset of the binner's outputs, in any order.
    """
    check_is_fitted(logistic)
    if not all(hasattr(logistic, name) for name in ("coef_", "intercept_", "predict_proba")):
        raise TypeError(f"A scorecard needs a logistic regression, not {type(logistic).__name__}.")
    if (logistic_classes := logistic.classes_.tolist()) != classes:
        raise ValueError(
            f"The regression has the classes {logistic_classes}, and the binner has {classes}."
        )
    sign = 1 if event == classes[1] else -1
    fitted_coefficients = np.asarray(logistic.coef_, float).ravel()
    output_indices = _match_output_indices(
        logistic, len(fitted_coefficients), named_bins.output_names
    )
    offsets = named_bins.output_offsets
    output_coefficients = np.zeros(named_bins.output_offsets[-1])
    output_coefficients[output_indices] = sign * fitted_coefficients
    coefficients = {}
    for feature in np.unique(np.searchsorted(offsets, output_indices, "right") - 1).tolist():
        output_slice = slice(*offsets[feature : feature + 2])
        n_bins = named_bins.bins[feature].divisions.n_bins
        coefficients[feature] = np.broadcast_to(output_coefficients[output_slice], n_bins)
    intercept = sign * float(np.ravel(logistic.intercept_)[0])
    if getattr(logistic, "class_weight", None) == "balanced":  # Its prior odds are 1 to 1.
        statistics = named_bins.bins[0].statistics
        intercept += math.log(
            statistics.events.sum() / (statistics.weights - statistics.events).sum()
        )
    return LogisticTerms(intercept, coefficients)


def _match_output_indices(logistic: Any, n_coefficients: int, outputs: list[str]) -> list[int]:
    if not hasattr(logistic, "feature_names_in_"):
        if n_coefficients != len(outputs):
            raise ValueError(
                f"The regression has {n_coefficients} columns, and the binner gives "
                f"{len(outputs)}. To use a subset, fit it on a data frame: "
                "see the binner's set_output."
            )
        return list(range(n_coefficients))
    output_indices = {name: index for index, name in enumerate(outputs)}
    if unknown := [name for name in logistic.feature_names_in_ if name not in output_indices]:
        raise ValueError(f"The regression has columns that the binner does not give: {unknown}.")
    return [output_indices[name] for name in logistic.feature_names_in_]


def compute_points(
    named_bins: NamedBins, terms: LogisticTerms, scale: ScoreScale, decimals: int | None
) -> list[FeaturePoints]:
    """Scale `terms` to points. The intercept is divided evenly among the features."""
    check_at_least("decimals", decimals, 0, allow_none=True)
    base_points, features = scale.compute_score(terms.intercept) / len(terms.coefficients), []
    for feature, coefficients in terms.coefficients.items():
        log_odds = coefficients * (
            1 if named_bins.encode == "onehot" else named_bins.get_encoded_values(feature)
        )
        if named_bins.encode != "woe":
            log_odds = _neutralize_small_bins(log_odds, named_bins.bins[feature].statistics)
        points = base_points - scale.factor * log_odds
        points = points if decimals is None else points.round(decimals) + 0.0  # Avoids -0.0.
        features.append(FeaturePoints(feature, np.array(coefficients), points, points))
    return features


def _neutralize_small_bins(log_odds: Array, statistics: BinStatistics) -> Array:
    """Give bins that are too small to estimate the log-odds at `woe == 0`.

    That value is the intercept of a regression of the other bins' log-odds on their `woe`.
    """
    from sklearn.linear_model import LinearRegression

    is_small = (statistics.woe == 0) & (statistics.n_samples < MIN_SIZE_RANGE[1])
    if not (weights := np.where(is_small, 0.0, statistics.weights)).any():
        weights = statistics.weights
    regression = LinearRegression().fit(statistics.woe[:, None], log_odds, weights)
    return np.where(is_small, regression.intercept_, log_odds)
