"""Boosting with the parameters, defaults and attributes of `HistGradientBoosting*`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.parameters import store_parameters
from gputree.estimators.boosters import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.estimators.ensemble.hist_boosting import BaseHistBoosting
from gputree_kernels.core.arrays import Array


@expand_docstrings
class HistGradientBoostingClassifier(BaseHistBoosting, GradientBoostingClassifier):  # type: ignore[misc]
    """`GradientBoostingClassifier` with the interface of scikit-learn's class of this name.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The loss to minimize.
    $hist_parameters $single_output_class_weight $device $n_jobs

    Attributes
    ----------
    $hist_attributes $class_attributes $model_attributes

    See Also
    --------
    GradientBoostingClassifier : The same model, with more parameters and tuned defaults.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import HistGradientBoostingClassifier
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = HistGradientBoostingClassifier(max_iter=20).fit(X, X[:, 0] > 0)
    >>> model.predict([[2.0, 0.0]]).tolist(), model.n_iter_
    ([True], 20)
    """

    _LOSSES = ("log_loss",)

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(locals())

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Compute `decision_function` after each round.

        Parameters
        ----------
        $X $offset

        Yields
        ------
        raw_predictions : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The raw predictions of the rounds so far.
        """
        stages = self._staged_raw_predict(X, offset)
        return (stage[:, 0] if stage.shape[1] == 1 else stage for stage in stages)


@expand_docstrings
class HistGradientBoostingRegressor(BaseHistBoosting, GradientBoostingRegressor):  # type: ignore[misc]
    """`GradientBoostingRegressor` with the interface of scikit-learn's class of this name.

    Parameters
    ----------
    loss : str, default="squared_error"
        The loss to minimize: `"squared_error"`, `"absolute_error"`, `"gamma"`, `"poisson"` or
        `"quantile"`.
    quantile : float or None, default=None
        The quantile to predict. Required under `loss="quantile"`.
    $hist_parameters $device $n_jobs

    Attributes
    ----------
    $hist_attributes $model_attributes

    See Also
    --------
    GradientBoostingRegressor : The same model, with more parameters and tuned defaults.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import HistGradientBoostingRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> HistGradientBoostingRegressor().fit(X, 3 * X[:, 0]).predict([[1.0, 0.0]]).round()
    array([3.])
    """

    _LOSSES = ("squared_error", "absolute_error", "gamma", "poisson", "quantile")

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(locals())
