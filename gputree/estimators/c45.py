"""Quinlan's C4.5 classifier. A case is C4.5's unit of weight: one unweighted sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import Tags

from gputree.data.weights import convert_to_case_counts
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import FitMetadata
from gputree.estimators.base.parameters import store_parameters
from gputree.estimators.classifier import BaseTreeClassifier
from gputree.model.pruning.error_based import postprocess_c45
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array, to_host


@expand_docstrings
class C45Classifier(BaseTreeClassifier):
    """A decision tree classifier that is grown and pruned as in Quinlan's C4.5.

    It uses the gain ratio, one branch per category, fractional missing values and error-based
    pruning. It supports one output.

    Parameters
    ----------
    confidence : float or None, default=0.25
        The confidence factor of the error estimate, in (0, 0.5]. Smaller values prune more.
        `None` only removes subtrees that do not lower the training error. J48's `-C` and `-U`.
    min_cases : float, default=2
        The minimum number of cases in at least two branches of a split. An unweighted sample is
        one case; weights become cases once their common factor is removed. J48's `-M`.
    subtree_raising : bool, default=True
        Whether pruning may replace a split by its heaviest branch, which then receives all the
        split's samples. `False` is J48's `-S`.
    $max_depth $single_output_class_weight $cost_matrix $categorical_features $device $n_jobs
    $max_bins $verbose

    Attributes
    ----------
    $tree_ $feature_importances_ $class_attributes $model_attributes

    See Also
    --------
    DecisionTreeClassifier : A CART tree, with cost-complexity pruning.

    Examples
    --------
    >>> import pandas as pd
    >>> from gputree import C45Classifier
    >>> X = pd.DataFrame({"outlook": ["overcast", "rain", "sunny"] * 4})
    >>> tree = C45Classifier().fit(X, ["play", "stay", "play"] * 4)
    >>> tree.get_n_leaves()
    3
    >>> tree.predict(X[:3]).tolist()
    ['play', 'stay', 'play']
    """

    _SUPPORTS_MULTI_OUTPUT = False

    def __init__(
        self,
        *,
        confidence: float | None = 0.25,
        min_cases: float = 2,
        subtree_raising: bool = True,
        max_depth: int | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        cost_matrix: Any = None,
        categorical_features: Any = "from_dtype",
        device: str = "auto",
        n_jobs: int | None = None,
        max_bins: int | None = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags

    def _apply_class_weights(
        self, classes: tuple[Array, ...], targets: Array, weights: Array | None
    ) -> Array | None:
        if isinstance(self.class_weight, str):  # "balanced" adds no common factor to remove.
            case_counts = None if weights is None else convert_to_case_counts(weights)
            return super()._apply_class_weights(classes, targets, case_counts)
        weights = super()._apply_class_weights(classes, targets, weights)
        return None if weights is None else convert_to_case_counts(weights)

    def _trains_on_sparse(self, is_warm_start: bool) -> bool:
        return False

    def _make_config_fields(self, metadata: FitMetadata, n_rows: int) -> dict[str, Any]:
        return {
            "criterion": "gain_ratio",
            "max_depth": None if self.max_depth is None else min(int(self.max_depth), n_rows),
            "min_samples_split": 2,
            "min_samples_leaf": 1,
            "min_weight_fraction_leaf": 0.0,
            "min_impurity_decrease": 0.0,
            "max_features": metadata.max_features,
            "seed": 0,
            "max_bins": None if self.max_bins is None else int(self.max_bins),
            "verbose": int(self.verbose),
            "missing": "fractional",
            "is_multiway": True,
            "min_cases": float(self.min_cases),
        }

    def _apply_costs(self, config: TrainingConfig, costs: Array | None) -> TrainingConfig:
        weights = super()._apply_costs(config, costs).weights
        if costs is None or weights is None:
            return config
        return config._replace(weights=convert_to_case_counts(weights))

    def _prune_grown_tree(self, tree: Tree, config: TrainingConfig) -> Tree:
        labels = np.array(to_host(config.targets), np.int32)
        weights = np.ones(len(labels)) if config.weights is None else to_host(config.weights)
        confidence = None if self.confidence is None else float(self.confidence)
        subtree_raising = bool(self.subtree_raising)
        return postprocess_c45(tree, config.table, labels, weights, confidence, subtree_raising)
