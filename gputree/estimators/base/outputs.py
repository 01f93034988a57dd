"""The classifier and regressor base classes: how each reads, decodes and scores its targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gputree.data.targets import (
    check_output_count,
    fit_encode_classes,
    match_classes,
    read_regression_targets,
)
from gputree.data.validation import EXACT_INTEGER_LIMIT, warn_caller
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import BaseModel, FitMetadata, accept_dask
from gputree.training.ensemble.objectives import LOG_LINK_LOSSES
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array, get_namespace, to_host


@expand_docstrings
class BaseClassifier(ClassifierMixin, BaseModel):
    """Encodes class labels as indices into `classes_`."""

    @property
    def positive_class_(self) -> Any:
        """The class whose rate `rules`, plots, exports and the report show by default, or None."""
        check_is_fitted(self)
        index = self.positive_index_
        return None if index is None else self.classes_.tolist()[index]

    @positive_class_.setter
    def positive_class_(self, label: Any) -> None:
        check_is_fitted(self)
        if self.n_outputs_ > 1:
            raise ValueError(f"positive_class_ needs one output, not {self.n_outputs_}.")
        if label not in (classes := self.classes_.tolist()):
            raise ValueError(f"positive_class_ must be one of {classes[:20]}, not {label!r}.")
        self.positive_index_: int | None = classes.index(label)
        for estimator in getattr(self, "estimators_", ()):
            if isinstance(estimator, BaseClassifier):
                estimator.positive_index_ = self.positive_index_

    @accept_dask
    def predict_log_proba(self, X: Any) -> Array | list[Array]:
        """Predict the natural logarithm of `predict_proba`.

        Parameters
        ----------
        $X

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes) or list of ndarray
            The logarithms, which are `-inf` for a probability of 0. A list, for several outputs.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            if isinstance(probabilities, list):
                return [get_namespace(output).log(output) for output in probabilities]
            return get_namespace(probabilities).log(probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        $X $y $sample_weight

        Returns
        -------
        score : float
            The weighted fraction of the samples that are predicted correctly in every output.
        """
        return self._compute_score(compute_subset_accuracy, X, y, sample_weight)

    def _get_classes_per_output(self) -> tuple[Array, ...]:
        return (self.classes_,) if self.n_outputs_ == 1 else tuple(self.classes_)

    def _learn_targets(self, y: Any, n_rows: int) -> tuple[tuple[Array, ...], Array]:
        return fit_encode_classes(y, n_rows)

    def _match_targets(
        self, y: Any, n_rows: int, classes: tuple[Array, ...], n_outputs: int
    ) -> Array:
        return match_classes(y, n_rows, classes)

    def _store_metadata(self, metadata: FitMetadata) -> None:
        super()._store_metadata(metadata)
        is_single, counts = len(metadata.classes) == 1, list(map(len, metadata.classes))
        self.classes_: Any = metadata.classes[0] if is_single else list(metadata.classes)
        self.n_classes_ = counts[0] if is_single else np.array(counts, np.intp)
        self.positive_index_ = metadata.positive_index


@expand_docstrings
class BaseRegressor(RegressorMixin, BaseModel):
    """Reads numeric targets."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination of `predict`.

        Parameters
        ----------
        $X $y $sample_weight

        Returns
        -------
        score : float
            The weighted R², averaged over the outputs.
        """
        from sklearn.metrics import r2_score

        return self._compute_score(r2_score, X, y, sample_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.criterion == "friedman_mse" and not hasattr(self, "loss"):
            warn_caller(
                "criterion='friedman_mse' is deprecated, as it is in scikit-learn. "
                "Use 'squared_error', which grows the same tree.",
                FutureWarning,
            )

    def _check_config(self, config: TrainingConfig) -> None:
        super()._check_config(config)
        name = "loss" if config.criterion == "newton" else "criterion"
        if (value := getattr(self, name)) not in LOG_LINK_LOSSES:
            return
        check_target_range(config.targets, name, value)
        weighted_targets = (
            config.targets if config.weights is None else config.targets[config.weights > 0]
        )
        if float(weighted_targets.max(axis=0).min()) == 0:
            raise ValueError(f"{name}={value!r} needs the sum of y to be positive, but it is 0.")

    def _learn_targets(self, y: Any, n_rows: int) -> tuple[tuple[Array, ...], Array]:
        return (), read_regression_targets(y, n_rows)

    def _match_targets(
        self, y: Any, n_rows: int, classes: tuple[Array, ...], n_outputs: int
    ) -> Array:
        targets = read_regression_targets(y, n_rows)
        check_output_count(targets.size // n_rows, n_outputs)
        return targets


def decode_class_indices(classes: Sequence[Array], class_indices: Array) -> Array:
    """Return the labels for `class_indices`, which has a column per output."""
    is_numeric = [
        output_classes.dtype.kind in "biuf" and output_classes.dtype.itemsize <= 8
        for output_classes in classes
    ]
    class_indices = class_indices if all(is_numeric) else to_host(class_indices)
    xp = get_namespace(class_indices)
    if len(classes) == 1:
        return xp.asarray(classes[0]).take(class_indices[:, 0])
    if len({output_classes.dtype.kind for output_classes in classes}) > 1 and not (
        all(is_numeric)
        and all(
            (np.abs(output_classes * 1.0) < EXACT_INTEGER_LIMIT).all() for output_classes in classes
        )
    ):
        # A common NumPy type would turn numbers into text, or round them.
        xp, class_indices, classes = (
            np,
            to_host(class_indices),
            [output_classes.astype(object) for output_classes in classes],
        )
    labels = [
        xp.asarray(output_classes).take(output)
        for output_classes, output in zip(classes, class_indices.T, strict=True)
    ]
    return xp.stack(labels, axis=1)


def compute_subset_accuracy(
    y: Array, predicted: Array, sample_weight: Array | None = None
) -> float:
    """Return the weighted fraction of the samples that are correct in every output."""
    if predicted.ndim == 1:
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
    if y.shape != predicted.shape:
        raise ValueError(f"y has the shape {y.shape}, but the predictions have {predicted.shape}.")
    return float(np.average((y == predicted).all(axis=1), weights=sample_weight))


def check_target_range(targets: Array, parameter: str, deviance: str, name: str = "y") -> None:
    """Raise `ValueError` if `targets` are outside the domain of a deviance with a log link."""
    minimum = float(targets.min())
    if minimum < 0 or (minimum == 0 and deviance == "gamma"):
        expected = "above 0" if deviance == "gamma" else "at least 0"
        raise ValueError(
            f"{parameter}={deviance!r} needs {name} to be {expected}, but it contains {minimum}."
        )
