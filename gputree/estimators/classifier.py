"""The decision tree classifier."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from gputree.data.limits import check_output_memory
from gputree.data.table import Table
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import accept_dask
from gputree.estimators.base.outputs import BaseClassifier, decode_class_indices
from gputree.estimators.base.saving import check_is_fitted_fast
from gputree.estimators.base.tree import BaseDecisionTree
from gputree.model.costs import predict_class_scores
from gputree.model.predict import gather_leaf_values, predict_values
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, get_namespace

# Per tree, its classes and the result of `_compute_label_bits`.
# Not an attribute, because prediction must not modify the estimator.
_LABEL_BITS: WeakKeyDictionary[Tree, tuple[Array, Array | None]] = WeakKeyDictionary()


@expand_docstrings
class BaseTreeClassifier(BaseClassifier, BaseDecisionTree):
    """The prediction methods of `DecisionTreeClassifier` and `C45Classifier`."""

    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}
    cost_matrix: Any = None  # For estimators that were pickled before this parameter existed.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @accept_dask
    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict the class with the largest weight in each sample's leaf.

        With fractional missing values, it is the class with the largest `predict_proba`. With a
        `cost_matrix`, it is the class with the lowest expected cost under `predict_proba`.

        Parameters
        ----------
        $X $check_input

        Returns
        -------
        $predicted_classes
        """
        return self._predict_with(self._predict_labels, X)

    @accept_dask
    def predict_proba(self, X: Any, check_input: bool = True) -> Array | list[Array]:
        """Predict each class's fraction of the weight in each sample's leaf.

        With fractional missing values, it is the weighted mean over the leaves that a sample
        reaches.

        Parameters
        ----------
        $X $check_input

        Returns
        -------
        $probabilities
        """
        check_is_fitted_fast(self)
        check_output_memory(X, sum(self.tree_.leaf_classes.n_classes))
        probabilities = self._predict_with(predict_values, X)
        return probabilities if self.n_outputs_ == 1 else self.tree_.split_by_output(probabilities)

    def _predict_labels(self, tree: Tree, table: Table, n_jobs: int | None) -> Array:
        if tree.missing == "fractional":
            outputs = tree.split_by_output(predict_class_scores(tree, table, n_jobs))
            class_indices = get_namespace(outputs[0]).stack(
                [output.argmax(axis=1) for output in outputs], 1
            )
        elif self.n_outputs_ == 1 and (bits := _get_label_bits(tree, self.classes_)) is not None:
            return gather_leaf_values(tree, table, bits, n_jobs).view(self.classes_.dtype)
        else:
            class_indices = gather_leaf_values(tree, table, tree.prediction, n_jobs).reshape(
                table.n_rows, -1
            )
        return decode_class_indices(self._get_classes_per_output(), class_indices)


@expand_docstrings
class DecisionTreeClassifier(BaseTreeClassifier):
    """A CART decision tree classifier that trains on the CPU or on CUDA.

    Splits are exact unless `max_bins` is set. Text, categories, dates and missing values need no
    preprocessing. The same data and `random_state` give the same tree on every device.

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
    DecisionTreeRegressor : The same tree for numeric targets.
    C45Classifier : A tree that is grown and pruned as in C4.5.

    Examples
    --------
    >>> import pandas as pd
    >>> from gputree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [22, 25, None, 47, 52, 60]})
    >>> y = ["late", "late", "late", "paid", "paid", "paid"]
    >>> tree = DecisionTreeClassifier(max_depth=2).fit(X, y)
    >>> tree.predict(pd.DataFrame({"age": [30, 50, None]})).tolist()
    ['late', 'paid', 'late']
    >>> tree.rules()[1]["rule"]
    'age > 36'
    """

    # For estimators that were pickled before these parameters existed.
    forced_splits: Mapping[str, Any] | None = None
    feature_min_depth: Mapping[Any, int] | None = None

    _CRITERIA: ClassVar = {
        "gini": "gini",
        "entropy": "entropy",
        "log_loss": "entropy",
        "gain_ratio": "gain_ratio",
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Mapping[Any, float] | list[Mapping[Any, float]] | str | None = None,
        cost_matrix: Any = None,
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
        self.class_weight = class_weight
        self.cost_matrix = cost_matrix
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


def _get_label_bits(tree: Tree, classes: Array) -> Array | None:
    cached = _LABEL_BITS.get(tree)
    if cached is None or cached[0] is not classes:
        cached = _LABEL_BITS[tree] = classes, _compute_label_bits(classes, tree.prediction)
    return cached[1]


def _compute_label_bits(classes: Array, node_classes: Array) -> Array | None:
    """Return each node's label viewed as an integer, or None if its dtype forbids it.

    The kernel then writes the final labels, and one compiled version serves several label dtypes.
    """
    if classes.dtype.kind not in "biuf" or classes.dtype.itemsize > 8:
        return None
    return classes[node_classes].view(f"i{classes.dtype.itemsize}")
