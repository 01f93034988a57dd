"""The methods that attribute predictions to features: SHAP values, reasons, partial dependence."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.data.encoding import encode_column
from gputree.data.table import Table
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import BaseModel, accept_dask
from gputree.estimators.base.recursion import register_for_recursion
from gputree.formatting.options import check_at_least
from gputree.formatting.text import escape_unprintable
from gputree.inspection.partial_dependence import compute_partial_dependence
from gputree.inspection.reasons import ReasonFormatter
from gputree.inspection.shap_values import compute_shap_values
from gputree.inspection.tree_outputs import (
    AveragedOutputs,
    BoostedOutputs,
    ModelOutputs,
    TreeOutput,
    compute_expected_values,
)
from gputree.training.ensemble.objectives import LOG_LINK_LOSSES
from gputree_kernels.core.arrays import Array, to_host

_INIT_MESSAGE = (
    "The raw predictions include those of the init estimator, which cannot be attributed to "
    "features. Fit with init=None or init='zero'."
)


@expand_docstrings
class AttributionMixin(BaseModel):
    """The SHAP values and the partial dependence of a tree, a forest or a boosted model."""

    @accept_dask
    def shap_values(self, X: Any) -> Array | list[Array]:
        """Compute each feature's contribution to each prediction, by path-dependent TreeSHAP.

        A sample's values add up to its prediction minus `expected_value_`. That is the raw
        prediction in boosting, `predict_proba` in other classifiers, and otherwise `predict`.

        Parameters
        ----------
        $X

        Returns
        -------
        values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_columns)
            The last axis exists if the prediction has a column per class or per output. A list,
            for a classifier with several outputs.
        """
        table = self._read_table(X, keeps_sparse=True)
        outputs = self._get_model_outputs()
        return self._shape_by_output(outputs, compute_shap_values(outputs, table, self.n_jobs))

    @property
    def expected_value_(self) -> float | Array | list[Array]:
        """The mean prediction, from which `shap_values` are measured."""
        check_is_fitted(self)
        if self._has_variable_init():
            raise AttributeError(_INIT_MESSAGE)
        outputs = self._get_model_outputs()
        values = self._shape_by_output(outputs, compute_expected_values(outputs))
        return values if isinstance(values, list) or values.ndim else float(values)

    @property
    def is_categorical_(self) -> Array | None:
        """Whether each feature has categories, or None if none has."""
        check_is_fitted(self)
        register_for_recursion(self)  # `partial_dependence` reads this before it checks the class.
        mask = np.array([column.is_categorical for column in self.schema_.columns])
        return mask if mask.any() else None

    def _compute_partial_dependence_recursion(self, grid: Array, features: Array) -> Array:
        """Return an array of shape (n_outputs, len(grid)). scikit-learn calls this method."""
        encoded_columns = [
            encode_column(values, self.schema_.columns[feature], feature)
            for feature, values in zip(features.tolist(), grid.T, strict=True)
        ]
        grid, outputs = np.column_stack(encoded_columns), self._get_model_outputs()
        means = np.array(
            [
                compute_partial_dependence(outputs.build_output(index), features, grid, self.n_jobs)
                for index in range(outputs.count_outputs())
            ]
        )
        return np.exp(means) if getattr(self, "loss_", None) in LOG_LINK_LOSSES else means

    def _has_variable_init(self) -> bool:
        """Whether boosting started from predictions that differ between samples."""
        if (init := getattr(self, "init_estimator_", None)) is None:
            return False
        from sklearn.dummy import DummyClassifier, DummyRegressor

        is_dummy = isinstance(init, DummyClassifier | DummyRegressor)
        return not (is_dummy and init.strategy != "stratified")

    def _get_model_outputs(self) -> ModelOutputs:
        trees = self.tree_ if hasattr(self, "tree_") else self._get_predictor().packed_trees
        if not hasattr(self, "baseline_"):
            return AveragedOutputs(trees)
        if self._has_variable_init():
            raise ValueError(_INIT_MESSAGE)
        offsets, init = self.baseline_, self.init_estimator_
        if init is not None:
            any_row = np.zeros((1, self.n_features_in_))
            offsets = offsets + self._predict_init(init, any_row, self.loss_)[0]
        return BoostedOutputs(trees, self.learning_rates_, offsets)

    @staticmethod
    def _shape_by_output(outputs: ModelOutputs, values: Array) -> Array | list[Array]:
        """Drop or divide the last axis of `values`, as the prediction methods do with theirs."""
        n_classes = outputs.trees.leaf_classes.n_classes
        if len(n_classes) > 1:
            stops = np.cumsum(n_classes).tolist()
            return [values[..., stop - n : stop] for n, stop in zip(n_classes, stops, strict=True)]
        return values if n_classes or values.shape[-1] > 1 else values[..., 0]


@expand_docstrings
class ReasonsMixin(AttributionMixin):
    """The explanations of an ensemble, which has too many paths to list."""

    def explain(self, X: Any, *, n_reasons: int = 3, label: object = None) -> Array:
        """List the features that contribute most to the prediction of each sample.

        Parameters
        ----------
        $X
        n_reasons : int, default=3
            The maximum number of features to list for each sample and output.
        label : class label or None, default=None
            The class whose score is explained. `None` is `positive_class_`, or else the
            sample's predicted class.

        Returns
        -------
        explanations : ndarray of shape (n_samples,)
            One string per sample, with each feature's value and its `shap_values`, largest
            absolute value first. Several outputs are separated by " | ".
        """
        check_at_least("n_reasons", n_reasons, 1)
        table, schema = self._read_table(X, keeps_sparse=True), self.schema_
        names = schema.names or [f"feature_{index}" for index in range(table.n_columns)]
        formatter = ReasonFormatter(list(names), schema.columns, n_reasons)
        outputs, classes = self._get_model_outputs(), self._get_classes_per_output()
        texts = np.empty((self.n_outputs_, table.n_rows), object)
        if not classes:
            if label is not None:
                raise ValueError(f"label={label!r} names a class, but a regressor has none.")
            for index, output_texts in enumerate(texts):
                output, rows = outputs.build_output(index), np.arange(table.n_rows)
                output_texts[:] = formatter.list_reasons(output, table, rows, self.n_jobs)
        for target, class_indices in enumerate(self._select_classes(X, table, label)):
            for class_index in np.unique(class_indices).tolist():
                output = _build_class_output(outputs, classes, target, class_index)
                rows = np.flatnonzero(class_indices == class_index)
                prefix = f"{escape_unprintable(classes[target][class_index])}: "
                reasons = formatter.list_reasons(output, table, rows, self.n_jobs)
                texts[target, rows] = prefix + np.array(reasons, object)
        return np.array(list(map(" | ".join, texts.T.tolist())), object)

    def _select_classes(self, X: Any, table: Table, label: object) -> list[Array]:
        """Return, per output of a classifier, the index of the class to explain for each row."""
        classes = self._get_classes_per_output()
        if not classes:
            return []
        index = self.positive_index_
        if label is not None:
            if len(classes) > 1:
                raise ValueError(f"label needs one output, not {len(classes)}.")
            if label not in (labels := classes[0].tolist()):
                raise ValueError(f"label must be one of the classes {labels[:20]}, not {label!r}.")
            index = labels.index(label)
        if index is not None:
            return [np.full(table.n_rows, index)]
        predicted = to_host(self.predict(X)).reshape(table.n_rows, -1).T
        return [
            np.searchsorted(labels, output.astype(labels.dtype))
            for labels, output in zip(classes, predicted, strict=True)
        ]


def _build_class_output(
    outputs: ModelOutputs, classes: tuple[Array, ...], target: int, class_index: int
) -> TreeOutput:
    if outputs.count_outputs() == sum(map(len, classes)):
        return outputs.build_output(sum(map(len, classes[:target])) + class_index)
    output = outputs.build_output(0)  # Two-class boosting has only the second class's log odds.
    return output if class_index else output._replace(node_values=-output.node_values)
