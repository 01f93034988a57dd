"""Validation of the bins and points in a model file. Each function raises `ModelFileError`."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.data.schema import (
    Schema,
)
from gputree.model.bins import BinMapping, Bins, BinStatistics
from gputree.model.points import FeaturePoints, ScoreScale
from gputree.serialization.container import require
from gputree.serialization.validation import (
    FLOAT,
    INTEGER,
    check_arrays,
    count_codes,
    is_in_range,
    is_positive_integer,
)
from gputree_kernels.core.arrays import Array


def check_bins(bins: Any, schema: Schema, classes: Array | None, event: Any) -> None:
    """Check that every column has bins that match it. `classes` is None for a numeric target."""
    if is_binary := classes is not None:
        is_valid = classes.shape == (2,) and event in classes.tolist()
        require(is_valid, "the event is not one of two classes")
    require(type(bins) is list and type(schema) is Schema, "the bins or their columns are missing")
    n_codes = count_codes(schema)
    require(len(bins) == len(n_codes) > 0, "the bins do not match the columns")
    for feature_bins, column, count in zip(bins, schema.columns, n_codes, strict=True):
        types = type(feature_bins), type(feature_bins.divisions), type(feature_bins.statistics)
        require(types == (Bins, BinMapping, BinStatistics), "a column's bins are missing")
        require(feature_bins.direction in (-1, 0, 1), "a direction is unknown")
        require(feature_bins.turn in (None, "peak", "valley"), "a turn is unknown")
        _check_bin_statistics(feature_bins.statistics, feature_bins.divisions.n_bins, is_binary)
        _check_bin_mapping(feature_bins.divisions, column.is_categorical, count)


def check_points(features: Any, scale: ScoreScale, bins: list[Bins]) -> None:
    """Check that a scorecard has finite points for every bin of the features that it uses."""
    require(type(scale) is ScoreScale and scale.validate() == scale, "the scale is missing")
    is_valid = type(features) is list and set(map(type, features)) == {FeaturePoints}
    require(is_valid, "the points are missing")
    indices = [feature.feature for feature in features]
    is_valid = set(map(type, indices)) == {int} and indices == sorted(set(indices))
    require(is_valid and is_in_range(np.array(indices), len(bins)), "a feature is out of range")
    for feature in features:
        bin_count = bins[feature.feature].divisions.n_bins
        check_arrays(feature, bin_count, coefficients=FLOAT, fitted_points=FLOAT, points=FLOAT)
        require(np.isfinite(feature[1:]).all(), "a bin's points are not finite")


def _check_bin_mapping(mapping: BinMapping, is_categorical: bool, n_codes: int) -> None:
    n_regular, n_special, edges, values, special_bins, category_bins = mapping
    require(
        is_positive_integer(n_regular) and is_positive_integer(n_special + 1),
        "a number of bins is wrong",
    )
    check_arrays(mapping, 0 if is_categorical else n_regular - 1, edges=FLOAT)
    check_arrays(mapping, len(values), special_values=FLOAT, special_bins=INTEGER)
    check_arrays(mapping, n_codes, category_bins=INTEGER)
    require((edges < np.inf).all() and (edges[1:] > edges[:-1]).all(), "edges are out of order")
    require(is_in_range(category_bins, mapping.missing_bin), "a category has no bin")
    expected = range(0) if is_categorical else range(n_regular, mapping.missing_bin)
    is_valid = set(special_bins[special_bins >= n_regular].tolist()) == set(expected)
    is_valid &= is_in_range(special_bins, 0 if is_categorical else mapping.missing_bin)
    is_valid &= not np.isnan(values).any()
    require(is_valid, "special values do not match their bins")


def _check_bin_statistics(statistics: BinStatistics, n_bins: int, is_binary: bool) -> None:
    check_arrays(statistics, n_bins, n_samples=INTEGER, weights=FLOAT, means=FLOAT)
    check_arrays(statistics, n_bins, woe=FLOAT, iv=FLOAT)
    check_arrays(statistics, n_bins * is_binary, events=FLOAT)
    require(
        all(np.isfinite(array).all() for array in statistics), "a bin's statistics are not finite"
    )
    require(
        is_in_range(statistics.weights, np.inf) and statistics.weights.any(),
        "a bin's weight is out of range",
    )
