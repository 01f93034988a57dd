"""The decision tree regressor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from gputree.data.table import Table
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import accept_dask
from gputree.estimators.base.outputs import BaseRegressor
from gputree.estimators.base.tree import BaseDecisionTree
from gputree.model.predict import gather_leaf_values, predict_values
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array


@expand_docstrings
class DecisionTreeRegressor(BaseRegressor, BaseDecisionTree):
    """A CART decision tree regressor that trains on the CPU or on CUDA.

    Splits are exact unless `max_bins` is set. Text, categories, dates and missing values need no
    preprocessing. The same data and `random_state` give the same tree on every device.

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
    DecisionTreeClassifier : The same tree for class labels.

    Examples
    --------
    >>> from gputree import DecisionTreeRegressor
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 2, 10, 12]
    >>> tree = DecisionTreeRegressor(max_depth=1).fit(X, y)
    >>> tree.predict([[0.5], [2.5]])
    array([ 1., 11.])
    >>> tree.cost_complexity_pruning_path(X, y).ccp_alphas
    array([ 0., 25.])
    """

    # For estimators that were pickled before these parameters existed.
    forced_splits: Mapping[str, Any] | None = None
    feature_min_depth: Mapping[Any, int] | None = None

    _CRITERIA: ClassVar = {
        "squared_error": "squared_error",
        "friedman_mse": "squared_error",
        "absolute_error": "absolute_error",
        "poisson": "poisson",
    }

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        forced_splits: Mapping[str, Any] | None = None,
        feature_min_depth: Mapping[Any, int] | None = None,
        missing: str = "learn",
        max_surrogates: int = 5,
        categorical_features: Any = "from_dtype",
        categorical_split: str = "regularized",
        min_category_size: int = 1,
        cv: Any = 5,
        scoring: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
        max_bins: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.forced_splits = forced_splits
        self.feature_min_depth = feature_min_depth
        self.missing = missing
        self.max_surrogates = max_surrogates
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.min_category_size = min_category_size
        self.cv = cv
        self.scoring = scoring
        self.device = device
        self.n_jobs = n_jobs
        self.max_bins = max_bins
        self.verbose = verbose

    @accept_dask
    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict the weighted mean of the targets in each sample's leaf.

        Under `criterion="absolute_error"` it is the weighted median. With fractional missing
        values, it is the weighted mean over the leaves that a sample reaches.

        Parameters
        ----------
        $X $check_input

        Returns
        -------
        $predicted_values
        """
        return self._predict_with(_predict_values, X)


def _predict_values(tree: Tree, table: Table, n_jobs: int | None) -> Array:
    if tree.missing != "fractional":
        return gather_leaf_values(tree, table, tree.prediction, n_jobs)
    values = predict_values(tree, table, n_jobs)
    return values[:, 0] if tree.n_outputs == 1 else values
