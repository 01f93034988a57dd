"""The random forest classifier and regressor. `ensemble.forest` implements their fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import Tags

from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import accept_dask
from gputree.estimators.base.outputs import (
    BaseClassifier,
    BaseRegressor,
    compute_subset_accuracy,
    decode_class_indices,
)
from gputree.estimators.classifier import DecisionTreeClassifier
from gputree.estimators.ensemble.forest import BaseForest
from gputree.estimators.regressor import DecisionTreeRegressor
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, get_namespace


@expand_docstrings
class RandomForestClassifier(BaseClassifier, BaseForest):
    """A random forest classifier that trains on the CPU or on CUDA.

    Each tree grows on a bootstrap sample, and the forest averages their class probabilities.
    Splits are exact unless `max_bins` is set. `forest[i]` is the fitted tree with index `i`.

    Parameters
    ----------
    $forest_n_estimators $classifier_criterion $max_depth $min_samples_split $min_samples_leaf
    $min_weight_fraction_leaf $max_features $max_leaf_nodes $min_impurity_decrease $bootstrap
    $oob_score $n_jobs $forest_random_state $verbose $forest_warm_start
    class_weight : dict, list of dict, {"balanced", "balanced_subsample"} or None, default=None
        A dict from class label to weight, or a list with one dict per output; it multiplies
        `sample_weight`. `"balanced"` equalizes the classes' sums of `sample_weight`, and
        `"balanced_subsample"` balances each tree's bootstrap sample.
    $forest_ccp_alpha $max_samples $monotonic_cst $missing $max_surrogates $categorical_features
    $categorical_split $min_category_size $device $max_bins

    Attributes
    ----------
    $forest_attributes
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        The out-of-bag class probabilities, or NaN for a sample that `oob_score_` omits. Several
        outputs add a third axis. Defined only with `oob_score`.
    $class_attributes $model_attributes

    See Also
    --------
    DecisionTreeClassifier : The base estimator.
    RandomForestRegressor : The same forest for numeric targets.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import RandomForestClassifier
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(X[:, 0] > 0, "high", "low")
    >>> forest = RandomForestClassifier(n_estimators=30, oob_score=True, random_state=0).fit(X, y)
    >>> forest.predict([[2.0, 0.0], [-2.0, 0.0]]).tolist()
    ['high', 'low']
    >>> forest.oob_score_ > 0.95
    True
    """

    _BASE_ESTIMATOR, _CRITERIA = DecisionTreeClassifier, DecisionTreeClassifier._CRITERIA

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Mapping[Any, float] | list[Mapping[Any, float]] | str | None = None,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        missing: str = "learn",
        max_surrogates: int = 5,
        categorical_features: Any = "from_dtype",
        categorical_split: str = "regularized",
        min_category_size: int = 1,
        device: str = "auto",
        max_bins: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.missing = missing
        self.max_surrogates = max_surrogates
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.min_category_size = min_category_size
        self.device = device
        self.max_bins = max_bins

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @accept_dask
    def predict(self, X: Any) -> Array:
        """Predict the class with the highest mean probability over the trees.

        Parameters
        ----------
        $X

        Returns
        -------
        $predicted_classes
        """
        probabilities = self._predict_mean_values(X)
        return decode_class_indices(
            self._get_classes_per_output(),
            _select_class_indices(self.estimators_[0].tree_, probabilities),
        )

    @accept_dask
    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Predict the mean of the trees' class probabilities.

        Parameters
        ----------
        $X

        Returns
        -------
        $probabilities
        """
        probabilities = self._predict_mean_values(X)
        return (
            probabilities
            if self.n_outputs_ == 1
            else self.estimators_[0].tree_.split_by_output(probabilities)
        )

    def _make_oob_attributes(
        self, tree: Tree, means: Array, targets: Array, is_scored: Array, weights: Array | None
    ) -> dict[str, Any]:
        class_indices = _select_class_indices(tree, means[is_scored]).reshape(
            targets[is_scored].shape
        )
        probabilities = np.zeros((len(means), tree.max_n_classes, tree.n_outputs))
        for output, output_probabilities in enumerate(tree.split_by_output(means)):
            probabilities[:, : output_probabilities.shape[1], output] = output_probabilities
        return {
            "oob_score_": self._apply_metric(
                compute_subset_accuracy, targets[is_scored], class_indices, weights
            ),
            "oob_decision_function_": probabilities[:, :, 0]
            if tree.n_outputs == 1
            else probabilities,
        }


@expand_docstrings
class RandomForestRegressor(BaseRegressor, BaseForest):
    """A random forest regressor that trains on the CPU or on CUDA.

    Each tree grows on a bootstrap sample, and the forest averages their predictions. Splits are
    exact unless `max_bins` is set. `forest[i]` is the fitted tree with index `i`.

    Parameters
    ----------
    $forest_n_estimators $regressor_criterion $max_depth $min_samples_split $min_samples_leaf
    $min_weight_fraction_leaf $max_features $max_leaf_nodes $min_impurity_decrease $bootstrap
    $oob_score $n_jobs $forest_random_state $verbose $forest_warm_start $forest_ccp_alpha
    $max_samples $monotonic_cst $missing $max_surrogates $categorical_features $categorical_split
    $min_category_size $device $max_bins

    Attributes
    ----------
    $forest_attributes
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The out-of-bag predictions, or NaN for a sample that `oob_score_` omits. Defined only with
        `oob_score`.
    $model_attributes

    See Also
    --------
    DecisionTreeRegressor : The base estimator.
    RandomForestClassifier : The same forest for class labels.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import RandomForestRegressor
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> forest = RandomForestRegressor(n_estimators=10, random_state=0).fit(X, 3 * X[:, 0])
    >>> forest.predict([[1.0, 0.0]]).round()
    array([3.])
    >>> forest.feature_importances_.round(1)
    array([1., 0.])
    """

    _BASE_ESTIMATOR, _CRITERIA = DecisionTreeRegressor, DecisionTreeRegressor._CRITERIA

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        missing: str = "learn",
        max_surrogates: int = 5,
        categorical_features: Any = "from_dtype",
        categorical_split: str = "regularized",
        min_category_size: int = 1,
        device: str = "auto",
        max_bins: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.missing = missing
        self.max_surrogates = max_surrogates
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.min_category_size = min_category_size
        self.device = device
        self.max_bins = max_bins

    @accept_dask
    def predict(self, X: Any) -> Array:
        """Predict the mean of the trees' predictions.

        Parameters
        ----------
        $X

        Returns
        -------
        $predicted_values
        """
        means = self._predict_mean_values(X)
        return means[:, 0] if self.n_outputs_ == 1 else means

    def _make_oob_attributes(
        self, tree: Tree, means: Array, targets: Array, is_scored: Array, weights: Array | None
    ) -> dict[str, Any]:
        from sklearn.metrics import r2_score

        predicted = means.reshape(targets.shape)
        score = self._apply_metric(r2_score, targets[is_scored], predicted[is_scored], weights)
        return {"oob_score_": score, "oob_prediction_": predicted}


def _select_class_indices(tree: Tree, probabilities: Array) -> Array:
    """Return the most probable class indices, with shape (n_samples, n_outputs)."""
    return get_namespace(probabilities).stack(
        [
            output_probabilities.argmax(axis=1)
            for output_probabilities in tree.split_by_output(probabilities)
        ],
        1,
    )
