"""Extremely randomized trees and their forests: the same estimators with random thresholds."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.classifier import DecisionTreeClassifier
from gputree.estimators.ensemble.forest import BaseForest
from gputree.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gputree.estimators.regressor import DecisionTreeRegressor


def _override_defaults[Class: type](**defaults: Any) -> Callable[[Class], Class]:
    """Decorate a subclass to give it a copy of its base class's `__init__`, with `defaults`.

    scikit-learn reads an estimator's parameters from that signature.
    """

    def decorate(subclass: Any) -> Any:
        inherited = subclass.__init__
        init = FunctionType(inherited.__code__, inherited.__globals__, None, inherited.__defaults__)
        init.__kwdefaults__ = inherited.__kwdefaults__ | defaults
        init.__annotations__ = inherited.__annotations__
        subclass.__init__ = init
        return subclass

    return decorate


class _RandomThresholdsMixin(BaseForest):
    """Fixes `splitter`, which is not a parameter of a forest."""

    def _resolve_params(self, n_rows: int) -> dict[str, Any]:
        return super()._resolve_params(n_rows) | {"splitter": "random"}


@expand_docstrings
@_override_defaults(splitter="random", max_features="sqrt")
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A `DecisionTreeClassifier` that samples one threshold for each candidate feature.

    Parameters
    ----------
    $classifier_criterion $splitter $max_depth $min_samples_split $min_samples_leaf
    $min_weight_fraction_leaf $max_features $random_state $max_leaf_nodes $min_impurity_decrease
    $class_weight $cost_matrix $ccp_alpha $monotonic_cst $forced_splits $feature_min_depth $missing
    $max_surrogates $categorical_features $categorical_split $min_category_size $cv $scoring
    $device $n_jobs $max_bins $verbose

    Attributes
    ----------
    $tree_ $feature_importances_ $ccp_alpha_ $cv_results_ $class_attributes $model_attributes

    See Also
    --------
    ExtraTreesClassifier : A forest of these trees.

    Examples
    --------
    >>> from gputree import ExtraTreeClassifier
    >>> ExtraTreeClassifier(random_state=0).fit([[0.0], [1.0]], ["a", "b"]).predict([[1.0]])
    array(['b'], dtype='<U1')
    """


@expand_docstrings
@_override_defaults(splitter="random", max_features=1.0)
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A `DecisionTreeRegressor` that samples one threshold for each candidate feature.

    Parameters
    ----------
    $regressor_criterion $splitter $max_depth $min_samples_split $min_samples_leaf
    $min_weight_fraction_leaf $max_features $random_state $max_leaf_nodes $min_impurity_decrease
    $ccp_alpha $monotonic_cst $forced_splits $feature_min_depth $missing $max_surrogates
    $categorical_features $categorical_split $min_category_size $cv $scoring $device $n_jobs
    $max_bins $verbose

    Attributes
    ----------
    $tree_ $feature_importances_ $ccp_alpha_ $cv_results_ $model_attributes

    See Also
    --------
    ExtraTreesRegressor : A forest of these trees.

    Examples
    --------
    >>> from gputree import ExtraTreeRegressor
    >>> ExtraTreeRegressor(random_state=0).fit([[0.0], [1.0]], [5, 7]).predict([[1.0]])
    array([7.])
    """


@expand_docstrings
@_override_defaults(bootstrap=False)
class ExtraTreesClassifier(_RandomThresholdsMixin, RandomForestClassifier):
    """A forest of `ExtraTreeClassifier`. By default each tree grows on all samples.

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
    RandomForestClassifier : The same forest with the best thresholds.

    Examples
    --------
    >>> from gputree import ExtraTreesClassifier
    >>> ExtraTreesClassifier(10).fit([[0.0], [1.0]], ["a", "b"]).predict_proba([[1.0]])
    array([[0., 1.]])
    """

    _BASE_ESTIMATOR = ExtraTreeClassifier


@expand_docstrings
@_override_defaults(bootstrap=False)
class ExtraTreesRegressor(_RandomThresholdsMixin, RandomForestRegressor):
    """A forest of `ExtraTreeRegressor`. By default each tree grows on all samples.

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
    RandomForestRegressor : The same forest with the best thresholds.

    Examples
    --------
    >>> from gputree import ExtraTreesRegressor
    >>> ExtraTreesRegressor(10).fit([[0.0], [1.0]], [5, 7]).predict([[1.0]])
    array([7.])
    """

    _BASE_ESTIMATOR = ExtraTreeRegressor
