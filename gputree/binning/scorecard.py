"""`Scorecard`: points per bin, which add up to a sample's score."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from gputree.binning.edits import apply_edits
from gputree.binning.reason_codes import BASELINES, compute_shortfalls, rank_largest
from gputree.binning.sql import render_total_points
from gputree.binning.table import NamedBins, build_common_columns, get_feature_names
from gputree.data.adapters.source import open_source
from gputree.data.encoding import read_prediction_table
from gputree.data.schema import Schema
from gputree.data.table import Table, gather_columns
from gputree.data.validation import warn_caller
from gputree.formatting.options import Names, check_at_least, check_choice
from gputree.formatting.result_table import ReadOnlyResultTable
from gputree.inspection.category_counts import count_categories
from gputree.model.bins import Bins, BinStatistics
from gputree.model.categories import omit_unused_categories
from gputree.model.points import FeaturePoints, ScoreScale
from gputree.serialization.bin_validation import check_bins, check_points
from gputree.serialization.container import require
from gputree.serialization.model_file import write_model_file
from gputree.serialization.validation import check_training_file
from gputree_kernels.core.arrays import Array

_MAX_CATEGORIES_LISTED = 5
POINTS_DIGITS = 6  # The significant digits of points in text.
_SAVED_ATTRIBUTES = {"schema_", "bins_", "classes_", "event_", "scale_", "points_"}


class Scorecard(ReadOnlyResultTable):
    """A table of points with one row per bin, returned by `TreeBinner.scorecard` and by `load`.

    A sample's score is the sum of the points of its bin in each feature. The table is a list with
    one dict per row. It is read-only so that it always agrees with `score` and `export`, and
    `replace_points` returns an edited copy. It is not meant to be constructed directly.

    Parameters
    ----------
    named_bins : NamedBins
        The fitted bins and their feature names.
    features : list of FeaturePoints
        The points of each feature that the scorecard uses.
    scale : ScoreScale
        The scaling from log-odds to points.
    classes : ndarray of shape (2,)
        The two classes.
    event : class label
        The class that higher scores make less likely.

    Attributes
    ----------
    columns : list of str
        The column names: "column", "bin", "rule", "rows", "rate", "woe", "coefficient", "points"
        and "wrong_sign".
    scale_ : tuple of float
        The named values `points`, `odds` and `pdo`.
    bins_, classes_, event_, schema_
        Those of the binner.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from gputree import TreeBinner
    >>> X, y = [[20]] * 50 + [[40]] * 50, [1] * 40 + [0] * 50 + [1] * 10
    >>> binner = TreeBinner().fit(X, y)
    >>> logistic = LogisticRegression().fit(binner.transform(X), y)
    >>> card = binner.scorecard(logistic, decimals=0)
    >>> card["rule"].tolist()
    ['x0 <= 30', 'x0 > 30', 'x0 is missing']
    >>> card.score([[25], [45]]).tolist()
    [448.0, 526.0]
    >>> card.compute_reason_codes([[25], [45]], count=1).tolist()
    [['x0'], [None]]
    >>> card.replace_points({"x0": {0: 450}}).score([[25], [45]]).tolist()
    [450.0, 526.0]
    """

    _DIGITS_BY_COLUMN: ClassVar = {"points": POINTS_DIGITS}

    def __init__(
        self,
        named_bins: NamedBins,
        features: list[FeaturePoints],
        scale: ScoreScale,
        classes: Array,
        event: Any,
    ) -> None:
        self._named_bins, self._features = named_bins, features
        self.schema_: Schema = named_bins.schema
        self.bins_, self.scale_, self.classes_, self.event_ = named_bins.bins, scale, classes, event
        statistics = [self.bins_[feature.feature].statistics for feature in features]
        column_parts = {
            "rate": [stats.means for stats in statistics],
            "woe": [stats.woe for stats in statistics],
            "coefficient": [feature.coefficients for feature in features],
            "points": [feature.points for feature in features],
            "wrong_sign": [
                np.full(len(stats.woe), _has_wrong_sign(feature.points, stats))
                for feature, stats in zip(features, statistics, strict=True)
            ],
        }
        columns = build_common_columns(named_bins, [feature.feature for feature in features])
        super().__init__(
            columns | {name: np.concatenate(parts) for name, parts in column_parts.items()}
        )

    def score(self, X: Any) -> Array:
        """Compute the total points of each sample.

        A category that was not seen in training is scored as a missing value, with a warning.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The raw samples, with the columns that the binner was fitted on.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The sum of the points of each sample's bins. A higher score means a lower probability of
            the event.
        """
        table = self._read_table(X)
        total = np.zeros(table.n_rows)
        for feature, bin_indices in zip(self._features, self._iter_bin_indices(table), strict=True):
            total += feature.points[bin_indices]
        return total

    def predict_proba(self, X: Any) -> Array:
        """Compute the class probabilities that each sample's score means on the scorecard's scale.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The raw samples, with the columns that the binner was fitted on.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, 2)
            A column for each of `classes_`. They follow the points as rounded and edited.
        """
        event_probabilities = self.scale_.compute_event_probabilities(self.score(X))[:, None]
        return np.where(self._is_event_class(), event_probabilities, 1 - event_probabilities)

    def compute_reason_codes(self, X: Any, count: int = 3, *, baseline: str = "max") -> Array:
        """Name the features in which each sample loses the most points.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The raw samples, with the columns that the binner was fitted on.
        count : int, default=3
            The number of reasons per sample.
        baseline : {"max", "mean"}, default="max"
            What a feature's points are compared with: the highest points of its training samples,
            or their mean.

        Returns
        -------
        reasons : ndarray of shape (n_samples, count)
            Feature names, with the largest loss first, and equal losses in column order. If a
            sample loses points in fewer than `count` features, the rest are `None`.
        """
        check_at_least("count", count, 1)
        check_choice("baseline", baseline, BASELINES)
        table, features = self._read_table(X), [feature.feature for feature in self._features]
        shortfalls = compute_shortfalls(
            [feature.points for feature in self._features],
            [self.bins_[feature].statistics.weights for feature in features],
            baseline,
        )
        columns = map(np.take, shortfalls, self._iter_bin_indices(table))
        names = np.array([*(self._named_bins.names[feature] for feature in features), None], object)
        return names[rank_largest(columns, table.n_rows, count)]

    def replace_points(self, points: Any) -> Scorecard:
        """Return a copy of the scorecard in which some bins have other points.

        Parameters
        ----------
        points : dict or table
            A dict by column name, of dicts by bin index such as `{"age": {0: 45}}`, or of lists
            with the points of every bin. Or a table with the columns "column", "bin" and "points",
            such as an edited `to_pandas()`.

        Returns
        -------
        scorecard : Scorecard
            The edited scorecard. Its table, scores, reason codes, exports and model file have the
            new points, and its report marks them.
        """
        features = apply_edits(self._features, self._named_bins.names, points)
        return Scorecard(self._named_bins, features, self.scale_, self.classes_, self.event_)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `gputree.load` reads.

        The categories of the features that the scorecard does not use are omitted from the file.

        Parameters
        ----------
        path : str or path-like
            The file to write. A failure leaves an existing file unchanged.
        """
        schema, bins = _omit_unused_categories(self.schema_, self.bins_, self._features)
        state = {"schema_": schema, "bins_": bins, "points_": self._features}
        state |= {name: getattr(self, name) for name in _SAVED_ATTRIBUTES - state.keys()}
        write_model_file(path, "Scorecard", {}, state)

    def export(self, format: str, *, dialect: str = "sqlite", feature_names: Names = None) -> str:
        """Export the scorecard as SQL or text.

        Parameters
        ----------
        format : {"sql", "text"}
            "sql" gives one expression that equals `score`, for up to 256 features. "text" gives the
            whole table.
        dialect : str, default="sqlite"
            The SQL dialect, as for a tree. Ignored for "text".
        feature_names : array-like of shape (n_features,), default=None
            The SQL column names of all the binner's features. If None, the names seen in `fit` are
            used, or else "x0", "x1" and so on. Ignored for "text".

        Returns
        -------
        source : str
            The SQL expression or the table.
        """
        check_choice("format", format, ("sql", "text"))
        if format == "text":
            return self.as_text(max_rows=None)
        points = {feature.feature: feature.points for feature in self._features}
        return render_total_points(self._named_bins.rename_features(feature_names), points, dialect)

    @property
    def _trained_count(self) -> int:
        """The number of samples on which the bins were fitted."""
        return int(self.bins_[0].statistics.n_samples.sum())

    def _is_event_class(self) -> Array:
        return np.array([label == self.event_ for label in self.classes_.tolist()])

    def _read_table(self, X: Any) -> Table:
        """Encode `X`, and warn of unseen categories in the features that the scorecard uses."""
        table = read_prediction_table(X, self.schema_, "TreeBinner", self._named_bins.n_jobs)
        features_with_missing = [
            feature
            for feature, *_ in self._features
            if self.schema_.columns[feature].is_categorical
            and np.isnan(gather_columns(table, np.array([feature]))).any()
        ]
        if features_with_missing:
            self._warn_of_unseen_categories(X, features_with_missing)
        return table

    def _iter_bin_indices(self, table: Table) -> Iterator[Array]:
        """Yield each sample's bin index, for each feature that the scorecard uses."""
        for feature, *_ in self._features:
            (values,) = gather_columns(table, np.array([feature]))
            yield self.bins_[feature].divisions.assign_bins(values)

    def _warn_of_unseen_categories(self, X: Any, features: list[int]) -> None:
        source = open_source(X)
        for feature in features:
            row_counts = count_categories(source, feature)
            training_categories = self._named_bins.columns[feature].code_by_category
            if unseen := [
                category for category in row_counts if category not in training_categories
            ]:
                warn_caller(
                    f"Column {self._named_bins.names[feature]!r} has categories unseen in "
                    f"training, such as {unseen[:_MAX_CATEGORIES_LISTED]}, in "
                    f"{sum(map(row_counts.__getitem__, unseen)):,} of {source.n_rows:,} rows. "
                    "They get the points of the bin for missing values."
                )


def _omit_unused_categories(
    schema: Schema, bins: list[Bins], features: list[FeaturePoints]
) -> tuple[Schema, list[Bins]]:
    """Return `schema` and `bins` with categories only in `features`. Others may be personal."""
    columns, reduced_bins = list(schema.columns), list(bins)
    reduced_columns = omit_unused_categories(schema, trees=[]).columns
    for index in set(range(len(bins))) - {feature.feature for feature in features}:
        bin_mapping = bins[index].divisions._replace(category_bins=np.empty(0, np.intp))
        columns[index] = reduced_columns[index]
        reduced_bins[index] = bins[index]._replace(divisions=bin_mapping)
    return schema._replace(columns=tuple(columns)), reduced_bins


def restore_scorecard(fitted: Mapping[str, Any]) -> Scorecard:
    """Validate the attributes that `Scorecard.save` wrote, and return their scorecard."""
    require(fitted.keys() == _SAVED_ATTRIBUTES, "the fitted attributes differ from Scorecard's")
    require(fitted["classes_"] is not None, "the classes are missing")
    schema, bins = fitted["schema_"], fitted["bins_"]
    check_bins(bins, schema, fitted["classes_"], fitted["event_"])
    check_points(fitted["points_"], fitted["scale_"], bins)
    if schema.training_file is not None:
        check_training_file(schema.training_file)
    named_bins = NamedBins(get_feature_names(schema), schema, bins, "woe", None)
    return Scorecard(
        named_bins, fitted["points_"], fitted["scale_"], fitted["classes_"], fitted["event_"]
    )


def get_wrong_sign_names(card: Scorecard) -> list[str]:
    return list(dict.fromkeys(row["column"] for row in card if row["wrong_sign"]))


def _has_wrong_sign(points: Array, statistics: BinStatistics) -> bool:
    """Return whether `points` decrease with `woe`, which is higher for lower event rates."""
    is_nonempty = statistics.weights > 0
    weights, woe = statistics.weights[is_nonempty], statistics.woe[is_nonempty]
    deviations = woe - np.average(woe, weights=weights)
    offsets = points[is_nonempty] - points[is_nonempty][0]
    return bool(np.ptp(woe) > 0 and np.dot(weights * offsets, deviations) < 0)
