"""The gradient boosting classifier and regressor. `ensemble.boosting` implements their fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import accept_dask
from gputree.estimators.base.outputs import BaseClassifier, BaseRegressor, decode_class_indices
from gputree.estimators.ensemble.boosting import BaseBoosting
from gputree.model.predict import compute_probabilities
from gputree.training.ensemble.custom_objective import LossFunction
from gputree.training.ensemble.objectives import (
    LOG_LINK_LOSSES,
    MIN_PROBABILITY,
    ExponentialObjective,
    LogisticObjective,
)
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array, get_namespace


@expand_docstrings
class GradientBoostingClassifier(BaseClassifier, BaseBoosting):
    """A second-order gradient boosting classifier that trains on the CPU or on CUDA.

    Each round fits a regression tree to the gradients and hessians of the loss. It has the
    parameters of scikit-learn's class of the same name. By default it chooses the number of rounds
    and the regularization from the data. It supports one output.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        The loss to minimize. `"exponential"` requires two classes. A function
        `loss(y, raw_prediction)` takes class indices and log odds, with a column per class if there
        are more than two, and returns the gradients and the hessians.
    $learning_rate $boosting_n_estimators $subsample $boosting_criterion $min_samples_split
    $boosting_min_samples_leaf $boosting_min_weight_fraction_leaf $max_depth
    $boosting_min_impurity_decrease $init $boosting_random_state $boosting_max_features
    $single_output_class_weight $verbose $boosting_max_leaf_nodes $boosting_warm_start
    $validation_fraction $n_iter_no_change $tol $boosting_ccp_alpha $l2_regularization
    $l1_regularization $max_features_per_tree $interaction_cst $boosting_scoring
    $monotonic_cst $categorical_features $min_category_size $category_smoothing $category_encoding
    $device $n_jobs
    $max_bins

    Attributes
    ----------
    $boosting_attributes $class_attributes $model_attributes

    See Also
    --------
    GradientBoostingRegressor : The same model for numeric targets.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import GradientBoostingClassifier
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(X[:, 0] > 0, "high", "low")
    >>> model = GradientBoostingClassifier(n_estimators=20).fit(X, y)
    >>> model.predict([[2.0, 0.0], [-2.0, 0.0]]).tolist()
    ['high', 'low']
    >>> model.predict_proba([[2.0, 0.0]]).round(1)
    array([[0.9, 0.1]])
    """

    _LOSSES: ClassVar[tuple[str, ...]] = ("log_loss", "exponential")

    def __init__(
        self,
        *,
        loss: str | LossFunction = "log_loss",
        learning_rate: float | str = "auto",
        n_estimators: int | str = "auto",
        subsample: float | str = "auto",
        criterion: str = "deprecated",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = None,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: int | np.random.RandomState | None = None,
        max_features: int | float | str | None = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | str | None = "auto",
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        l2_regularization: float | str = "auto",
        l1_regularization: float = 0.0,
        max_features_per_tree: int | float | str | None = None,
        interaction_cst: Any = None,
        scoring: Any = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        min_category_size: int = 1,
        category_smoothing: float = 10.0,
        category_encoding: str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        max_bins: int | None = 255,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample = subsample
        self.criterion = criterion
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_depth = max_depth
        self.min_impurity_decrease = min_impurity_decrease
        self.init = init
        self.random_state = random_state
        self.max_features = max_features
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_leaf_nodes = max_leaf_nodes
        self.warm_start = warm_start
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.ccp_alpha = ccp_alpha
        self.l2_regularization = l2_regularization
        self.l1_regularization = l1_regularization
        self.max_features_per_tree = max_features_per_tree
        self.interaction_cst = interaction_cst
        self.scoring = scoring
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.min_category_size = min_category_size
        self.category_smoothing = category_smoothing
        self.category_encoding = category_encoding
        self.device = device
        self.n_jobs = n_jobs
        self.max_bins = max_bins

    @accept_dask
    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Compute the raw predictions, before the link to probabilities.

        Parameters
        ----------
        $X $offset

        Returns
        -------
        raw_predictions : ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes one value per sample, which is positive for `classes_[1]`.
        """
        raw_predictions = self._raw_predict(X, offset)
        return raw_predictions[:, 0] if raw_predictions.shape[1] == 1 else raw_predictions

    @accept_dask
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        $X $offset

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predicted class labels.
        """
        return self._raw_to_labels(self._raw_predict(X, offset))

    @accept_dask
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the class probabilities.

        Parameters
        ----------
        $X $offset

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._raw_to_probabilities(self._raw_predict(X, offset))

    @accept_dask
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the logarithms of the class probabilities.

        Parameters
        ----------
        $X $offset

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            The logarithms, in the order of `classes_`.
        """
        probabilities = self.predict_proba(X, offset=offset)
        return get_namespace(probabilities).log(probabilities)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Compute `decision_function` after each round.

        Parameters
        ----------
        $X $offset

        Yields
        ------
        raw_predictions : ndarray of shape (n_samples, n_trees_per_iteration_)
            The raw predictions of the rounds so far. Two classes give one column.
        """
        return self._staged_raw_predict(X, offset)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Compute `predict` after each round.

        Parameters
        ----------
        $X $offset

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The class labels predicted by the rounds so far.
        """
        return map(self._raw_to_labels, self._staged_raw_predict(X, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Compute `predict_proba` after each round.

        Parameters
        ----------
        $X $offset

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probabilities predicted by the rounds so far.
        """
        return map(self._raw_to_probabilities, self._staged_raw_predict(X, offset))

    @accept_dask
    def apply(self, X: Any) -> Array:
        """Find the leaf that each sample reaches in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators_, n_trees_per_iteration_)
            The node ID of each leaf within its tree.
        """
        return self._apply_trees(X).reshape(-1, *self.estimators_.shape)

    def _raw_to_labels(self, raw_predictions: Array) -> Array:
        if raw_predictions.shape[1] == 1:
            return decode_class_indices([self.classes_], (raw_predictions > 0).view(np.uint8))
        return decode_class_indices([self.classes_], raw_predictions.argmax(axis=1).reshape(-1, 1))

    def _raw_to_probabilities(self, raw_predictions: Array) -> Array:
        return compute_probabilities(raw_predictions, _get_log_odds_scale(self.loss_), self.n_jobs)

    def _check_config(self, config: TrainingConfig) -> None:
        super()._check_config(config)
        if config.n_classes[0] < 2:
            raise ValueError("Boosting needs at least two classes, but y has only one class.")
        if config.n_classes[0] > 2 and self.loss == "exponential":
            raise ValueError(
                f"loss='exponential' needs two classes, but y has {config.n_classes[0]}."
            )

    def _compute_raw_from_init(self, init: Any, X: Any, loss: str) -> Array:
        log_probabilities = np.log(np.maximum(init.predict_proba(X), MIN_PROBABILITY))
        if log_probabilities.shape[1] == 2:
            return (log_probabilities[:, 1:] - log_probabilities[:, :1]) / _get_log_odds_scale(loss)
        return log_probabilities - log_probabilities.mean(axis=1, keepdims=True)

    def _make_constant_estimator(self) -> Any:
        from sklearn.dummy import DummyClassifier

        probabilities, class_indices = (
            self._raw_to_probabilities(self.baseline_.reshape(1, -1))[0],
            range(self.n_classes_),
        )
        return DummyClassifier().fit(
            np.zeros((len(probabilities), 1)), list(class_indices), probabilities
        )


@expand_docstrings
class GradientBoostingRegressor(BaseRegressor, BaseBoosting):
    """A second-order gradient boosting regressor that trains on the CPU or on CUDA.

    Each round fits a regression tree to the gradients and hessians of the loss. It has the
    parameters of scikit-learn's class of the same name. By default it chooses the number of rounds
    and the regularization from the data. It supports one output.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        The loss to minimize: `"squared_error"`, `"absolute_error"`, `"huber"`, `"quantile"`,
        `"poisson"` or `"tweedie"`, which require a non-negative `y` with a positive sum, or
        `"gamma"`, which requires a positive `y`. A function `loss(y, raw_prediction)` returns the
        gradients and the hessians.
    $learning_rate $boosting_n_estimators $subsample $boosting_criterion $min_samples_split
    $boosting_min_samples_leaf $boosting_min_weight_fraction_leaf $max_depth
    $boosting_min_impurity_decrease $init $boosting_random_state $boosting_max_features
    alpha : float, default=0.9
        The quantile to predict under `loss="quantile"`, or the fraction of the samples whose loss
        is quadratic under `loss="huber"`.
    tweedie_power : float, default=1.5
        The power of the mean to which the variance is proportional under `loss="tweedie"`, in
        (1, 2).
    $verbose $boosting_max_leaf_nodes $boosting_warm_start $validation_fraction $n_iter_no_change
    $tol $boosting_ccp_alpha $l2_regularization
    $l1_regularization $max_features_per_tree $interaction_cst $boosting_scoring
    $monotonic_cst $categorical_features
    $min_category_size $category_smoothing $category_encoding $device $n_jobs $max_bins

    Attributes
    ----------
    $boosting_attributes $model_attributes

    See Also
    --------
    GradientBoostingClassifier : The same model for class labels.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import GradientBoostingRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = 3 * X[:, 0]
    >>> model = GradientBoostingRegressor(n_estimators=50)
    >>> model = model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    >>> model.predict([[1.0, 0.0]]).round()
    array([3.])
    >>> model.best_iteration_ == len(model.validation_score_)
    True
    """

    _LOSSES: ClassVar[tuple[str, ...]] = (
        "squared_error",
        "absolute_error",
        "huber",
        "quantile",
        *LOG_LINK_LOSSES,
    )
    tweedie_power = 1.5  # For estimators that were pickled before it existed.

    def __init__(
        self,
        *,
        loss: str | LossFunction = "squared_error",
        learning_rate: float | str = "auto",
        n_estimators: int | str = "auto",
        subsample: float | str = "auto",
        criterion: str = "deprecated",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = None,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: int | np.random.RandomState | None = None,
        max_features: int | float | str | None = "auto",
        alpha: float = 0.9,
        tweedie_power: float = 1.5,
        verbose: int = 0,
        max_leaf_nodes: int | str | None = "auto",
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        l2_regularization: float | str = "auto",
        l1_regularization: float = 0.0,
        max_features_per_tree: int | float | str | None = None,
        interaction_cst: Any = None,
        scoring: Any = None,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        min_category_size: int = 1,
        category_smoothing: float = 10.0,
        category_encoding: str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        max_bins: int | None = 255,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample = subsample
        self.criterion = criterion
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_depth = max_depth
        self.min_impurity_decrease = min_impurity_decrease
        self.init = init
        self.random_state = random_state
        self.max_features = max_features
        self.alpha = alpha
        self.tweedie_power = tweedie_power
        self.verbose = verbose
        self.max_leaf_nodes = max_leaf_nodes
        self.warm_start = warm_start
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.ccp_alpha = ccp_alpha
        self.l2_regularization = l2_regularization
        self.l1_regularization = l1_regularization
        self.max_features_per_tree = max_features_per_tree
        self.interaction_cst = interaction_cst
        self.scoring = scoring
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.min_category_size = min_category_size
        self.category_smoothing = category_smoothing
        self.category_encoding = category_encoding
        self.device = device
        self.n_jobs = n_jobs
        self.max_bins = max_bins

    @accept_dask
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the mean, median or quantile that `loss` estimates.

        Parameters
        ----------
        $X $offset

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predicted values.
        """
        return self._raw_to_values(self._raw_predict(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Compute `predict` after each round.

        Parameters
        ----------
        $X $offset

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The values predicted by the rounds so far.
        """
        return map(self._raw_to_values, self._staged_raw_predict(X, offset))

    @accept_dask
    def apply(self, X: Any) -> Array:
        """Find the leaf that each sample reaches in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators_)
            The node ID of each leaf within its tree.
        """
        return self._apply_trees(X)

    def _raw_to_values(self, raw_predictions: Array) -> Array:
        return (
            get_namespace(raw_predictions).exp(raw_predictions[:, 0])
            if self.loss_ in LOG_LINK_LOSSES
            else raw_predictions[:, 0]
        )

    def _compute_raw_from_init(self, init: Any, X: Any, loss: str) -> Array:
        values = np.asarray(init.predict(X), np.float64).reshape(-1, 1)
        if loss in LOG_LINK_LOSSES and not (values > 0).all():
            raise ValueError(f"loss={loss!r} needs init to predict values above 0.")
        return np.log(values) if loss in LOG_LINK_LOSSES else values

    def _make_constant_estimator(self) -> Any:
        from sklearn.dummy import DummyRegressor

        return DummyRegressor().fit([[0]], self._raw_to_values(self.baseline_.reshape(1, 1)))


def _get_log_odds_scale(loss: str) -> float:
    return (ExponentialObjective if loss == "exponential" else LogisticObjective).log_odds_scale
