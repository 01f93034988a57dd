"""Supervised binning: a scikit-learn transformer that fits a tree to each feature alone."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gputree.binning.fit import BinningParams, bin_columns
from gputree.binning.logistic import compute_points, extract_logistic_terms
from gputree.binning.scorecard import Scorecard, get_wrong_sign_names
from gputree.binning.sql import render_select_list
from gputree.binning.table import ENCODINGS, NamedBins, get_feature_names, tabulate_bins
from gputree.data.adapters.source import open_source
from gputree.data.adapters.vectors import to_same_device
from gputree.data.encoding import CategoryOptions, fit_encode_table, read_prediction_table
from gputree.data.limits import check_output_memory
from gputree.data.table import for_each_column, take_rows
from gputree.data.validation import warn_caller
from gputree.data.weights import read_sample_weights
from gputree.estimators.base.binner_parameters import (
    DEFAULT_MAX_BINS,
    add_grouped_categories,
    check_max_bins,
    collect_unmerged_categories,
    make_binning_specs,
)
from gputree.estimators.base.binner_target import read_target, select_event_index
from gputree.estimators.base.device_scope import DeviceScopeMixin
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import store_schema
from gputree.estimators.base.parameters import (
    check_parameters,
    is_integer,
    resolve_categorical_features,
)
from gputree.estimators.base.saving import SavingMixin
from gputree.formatting.options import check_choice
from gputree.formatting.result_table import ResultTable
from gputree.model.points import ScoreScale
from gputree.serialization.bin_validation import check_bins
from gputree.serialization.container import require
from gputree.training.tree.device_selection import check_binning_memory
from gputree_kernels.core.arrays import Array, to_host


@expand_docstrings
class TreeBinner(DeviceScopeMixin, TransformerMixin, SavingMixin):
    """A transformer that bins each feature by how it predicts a binary or numeric target.

    A feature's regular bins are the leaves of a tree on that feature alone. Each special value has
    a further bin, and so do missing values. A dict by feature takes names or indices as its keys.

    Parameters
    ----------
    max_bins : int or dict, default=10
        The maximum number of regular bins per feature. The bins of special and missing values
        are additional. One value for all features, or a dict by feature, whose default is 10.
    min_samples_leaf : int or float, default=0.05
        The minimum size of a regular bin: a number of samples of average weight, or as a float a
        fraction of the total weight. A bin that is too small to estimate has a weight of evidence
        of 0.
    monotonic : str, int, dict or None, default="adaptive"
        The trend that the event rate or mean must follow from bin to bin: `"increasing"` (or 1),
        `"decreasing"` (or -1), `"peak"`, `"valley"`, or `None` for any. `"auto"` is the better of
        increasing and decreasing. `"adaptive"` is too, unless a peak, a valley or no constraint
        fits significantly better. One value for all ordered features, or a dict by feature, whose
        default is `None`.
    special_values : list, dict of list or None, default=None
        Values such as -999 or `"refused"`, each of which gets its own bin. A list for all numeric
        and categorical features, or a dict by feature, whose lists may also hold dates.
    cuts : dict of list or None, default=None
        Increasing bin edges by feature: numbers, dates or ordered categories. They override
        `max_bins`, `min_samples_leaf` and `monotonic`. A value on an edge belongs to the lower
        bin, and so does a float32 or float16 value that prints as the edge.
    encode : {"woe", "ordinal", "onehot"}, default="woe"
        The output of `transform`: the bin's weight of evidence, its index, or an indicator column
        per bin. It can be changed without refitting.
    category_groups : dict of list of list or None, default=None
        Groups of unordered categories by feature, such as `{"purpose": [["car", "boat"]]}`. Each
        group is one bin, of any size. The other categories are fitted to the bins that `max_bins`
        leaves, and to at least one.
    event : class label or None, default=None
        The class whose rate is computed. `None` is the greater of two numbers, `True`, or the
        rarer of two text labels.
    $categorical_features $min_category_size $n_jobs

    Attributes
    ----------
    table_ : table
        One row per bin, with its rule, sample count, event rate or mean, weight of evidence and
        information value.
    iv_ : ndarray of shape (n_features,)
        Each feature's information value: the sum of its bins' `iv`.
    bins_ : sequence
        Per feature, the bin edges as `divisions.edges`, the `trend` that was applied, and its
        monotonic `direction`.
    classes_ : ndarray of shape (2,) or None
        The two classes, or `None` for a numeric target.
    event_ : class label or None
        The event class, or `None` for a numeric target.
    $input_attributes

    Examples
    --------
    >>> import pandas as pd
    >>> from gputree import TreeBinner
    >>> X = pd.DataFrame({"age": range(20, 60)})
    >>> y = [1] * 9 + [0] * 30 + [1]
    >>> binner = TreeBinner(max_bins=2, encode="ordinal").fit(X, y)
    >>> [row["rule"] for row in binner.table_[:2]]
    ['age <= 28.5', 'age > 28.5']
    >>> binner.transform(pd.DataFrame({"age": [25, 50, None]})).ravel()
    array([0., 1., 2.])
    """

    category_groups: Mapping[Any, Any] | None = None  # Pickles from 0.1 lack this parameter.

    def __init__(
        self,
        max_bins: int | Mapping[Any, int] = DEFAULT_MAX_BINS,
        min_samples_leaf: int | float = 0.05,
        monotonic: str | int | Mapping[Any, str | int | None] | None = "adaptive",
        special_values: Any = None,
        cuts: Mapping[Any, Any] | None = None,
        encode: str = "woe",
        *,
        category_groups: Mapping[Any, Any] | None = None,
        event: Any = None,
        categorical_features: Any = "from_dtype",
        min_category_size: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.monotonic = monotonic
        self.special_values = special_values
        self.cuts = cuts
        self.encode = encode
        self.category_groups = category_groups
        self.event = event
        self.categorical_features = categorical_features
        self.min_category_size = min_category_size
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the bins of every feature. If that fails, the binner is unchanged.

        Parameters
        ----------
        $training_X
        y : array-like of shape (n_samples,)
            The targets. Two distinct values are classes; more must be numbers.
        $sample_weight

        Returns
        -------
        $self
        """
        self._check_parameters()
        source = open_source(X, partial(check_binning_memory, self.n_jobs))
        weights = positive_weight_mask = None
        if sample_weight is not None:
            weights = to_host(read_sample_weights(sample_weight, source.n_rows))
            positive_weight_mask = None if weights.all() else weights > 0
            weights = weights[weights > 0]
        classes, targets = read_target(y, source.n_rows, positive_weight_mask)
        event_index = (
            None if classes is None else select_event_index(self.event, classes, targets, weights)
        )
        if classes is None and self.event is not None:
            raise ValueError("event needs two classes, but y has more than two distinct values.")

        categorical_indices = resolve_categorical_features(
            self.categorical_features, len(source.column_names), source.names
        )
        min_size = min(self.min_category_size, source.n_rows + 1)
        category_options = CategoryOptions(
            categorical_indices,
            min_size,
            collect_unmerged_categories(self.special_values, self.category_groups),
        )
        device_mask = (
            None
            if positive_weight_mask is None
            else to_same_device(positive_weight_mask, source.location)
        )
        table, schema = fit_encode_table(source, category_options, device_mask, self.n_jobs)
        schema = add_grouped_categories(schema, self.category_groups)
        specs = make_binning_specs(source, schema, self.get_params())
        if positive_weight_mask is not None:
            table = take_rows(table, np.flatnonzero(positive_weight_mask))
        min_samples_leaf = self.min_samples_leaf
        min_bin_fraction = (
            min(int(min_samples_leaf), len(targets)) / len(targets)
            if is_integer(min_samples_leaf)
            else float(min_samples_leaf)
        )
        targets = 1 - targets if event_index == 0 else targets
        binning_params = BinningParams(targets, weights, min_bin_fraction)

        self.bins_ = bin_columns(table, specs, binning_params, self.n_jobs)
        self.classes_ = classes
        self.event_ = None if classes is None else classes.tolist()[event_index]
        store_schema(self, schema)
        return self

    def transform(self, X: Any) -> Array:
        """Replace each value by the encoding of its bin.

        Parameters
        ----------
        $X

        Returns
        -------
        encoded : ndarray of shape (n_samples, n_features_out)
            The float64 encoding that `encode` names.
        """
        named_bins = self._build_named_bins()
        table = read_prediction_table(X, self.schema_, type(self).__name__, self.n_jobs)
        offsets = named_bins.output_offsets
        check_output_memory(table.blocks[0], int(offsets[-1]))
        encoded = np.zeros((table.n_rows, offsets[-1]), order="F")

        def encode_column(index: int, values: Array, n_threads: int) -> None:
            bin_indices = named_bins.bins[index].divisions.assign_bins(values)
            if named_bins.encode == "onehot":
                encoded[np.arange(len(values)), offsets[index] + bin_indices] = 1
            else:
                named_bins.get_encoded_values(index).take(
                    bin_indices, out=encoded[:, index], mode="clip"
                )

        for_each_column(table, encode_column, self.n_jobs)
        return encoded

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Get the names of the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            The input feature names. They must equal `feature_names_in_` if that is defined.

        Returns
        -------
        names : ndarray of str
            The feature names. Under `encode="onehot"` they end in the bin index, as in `age_0`.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self._build_named_bins(names).output_names, object)

    @property
    def table_(self) -> ResultTable:
        """One row per bin, with its rule and its statistics."""
        return tabulate_bins(self._build_named_bins())

    @property
    def iv_(self) -> Array:
        """The information value of each feature."""
        return np.array(
            [feature_bins.statistics.iv.sum() for feature_bins in self._build_named_bins().bins]
        )

    def scorecard(
        self,
        logistic: Any,
        points: float = 600,
        odds: float = 50,
        pdo: float = 20,
        *,
        decimals: int | None = None,
    ) -> Scorecard:
        """Convert a logistic regression on the output of `transform` into points per bin.

        Parameters
        ----------
        logistic : estimator
            A logistic regression fitted on the output of `transform`, with the same `y`.
        points : float, default=600
            The total score at which the odds against the event are `odds` to 1.
        odds : float, default=50
            The odds against the event at a total score of `points`.
        pdo : float, default=20
            The number of points that doubles those odds.
        decimals : int or None, default=None
            The number of decimals to which each bin's points are rounded. `None` does not round.

        Returns
        -------
        scorecard : Scorecard
            A table with one row per bin, whose methods score, explain, edit, export and save it.
        """
        named_bins = self._build_named_bins()
        if self.classes_ is None:
            raise ValueError("A scorecard needs two classes, but the binner's target is numeric.")
        terms = extract_logistic_terms(logistic, named_bins, self.classes_.tolist(), self.event_)
        scale = ScoreScale(points, odds, pdo).validate()
        features = compute_points(named_bins, terms, scale, decimals)
        card = Scorecard(named_bins, features, scale, self.classes_, self.event_)
        if wrong_sign_names := get_wrong_sign_names(card):
            warn_caller(
                f"The coefficients of {wrong_sign_names} have the wrong sign: riskier bins get "
                "more points. Such a column is usually collinear with another. Drop it and refit "
                "the regression."
            )
        return card

    def export(self, format: str, *, dialect: str = "sqlite", feature_names: Any = None) -> str:
        """Export the bins as SQL or as text.

        Parameters
        ----------
        format : {"sql", "text"}
            `"sql"` is a select list with the columns of `transform`. `"text"` is all of `table_`.
        dialect : str, default="sqlite"
            The SQL dialect, as for a tree.
        feature_names : array-like of str or None, default=None
            Names that replace the fitted feature names.

        Returns
        -------
        text : str
            The exported bins.
        """
        check_choice("format", format, ("sql", "text"))
        named_bins = self._build_named_bins().rename_features(feature_names)
        if format == "text":
            return tabulate_bins(named_bins).as_text(max_rows=None)
        return render_select_list(named_bins, dialect)

    def _select_features(self, features: list[int]) -> Self:
        """Return a copy whose fitted attributes have only `features`. It must not be refitted."""
        binner, columns, names = copy(self), self.schema_.columns, self.schema_.names
        binner.bins_ = [self.bins_[feature] for feature in features]
        schema = self.schema_._replace(
            columns=tuple(columns[feature] for feature in features),
            names=names and tuple(names[feature] for feature in features),
        )
        store_schema(binner, schema)
        return binner

    def _build_named_bins(self, names: Any = None) -> NamedBins:
        check_is_fitted(self)
        check_choice("encode", self.encode, ENCODINGS)
        names = get_feature_names(self.schema_) if names is None else list(names)
        return NamedBins(names, self.schema_, self.bins_, self.encode, self.n_jobs)

    def _check_parameters(self) -> None:
        check_max_bins(self.max_bins)
        check_choice("encode", self.encode, ENCODINGS)
        check_parameters(vars(self) | {"max_bins": None})

    def _restore_fitted(self, fitted: dict[str, Any]) -> None:
        require(
            fitted.keys() == {"bins_", "classes_", "event_", "schema_"},
            "the fitted attributes differ from TreeBinner's",
        )
        check_bins(fitted["bins_"], fitted["schema_"], fitted["classes_"], fitted["event_"])
        self.__dict__.update(fitted)
        store_schema(self, fitted["schema_"])
