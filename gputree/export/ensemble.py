"""`NamedEnsemble`, a fitted model as a sum of trees. The exports of ensembles render it.

A row's *raw predictions* are `baseline` plus the leaf values of all trees, divided by `divisor`.
The inverse of `link` converts them to predictions or probabilities.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gputree.formatting.named_tree import NamedTree, build_named_tree
from gputree.formatting.options import Names, replace_names
from gputree_kernels.core.arrays import Array

type Link = Literal["identity", "log", "logit", "softmax"]

# By loss: the link, and the factor that converts the model's raw predictions to the link's scale.
_LINKS: dict[str, tuple[Link, float]] = {
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), ("identity", 1.0)),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("log", 1.0)),
    "log_loss": ("logit", 1.0),
    "exponential": ("logit", 2.0),
}


@dataclass(frozen=True)
class NamedEnsemble:
    """The trees of a model, and how their leaf values combine."""

    kind: Literal["tree", "forest", "boosting"]
    trees: list[NamedTree]  # In boosting: regression trees, scaled by the learning rate.
    metadata: NamedTree  # The first tree, with the classes of the whole model.
    baseline: Array  # A value per raw prediction.
    link: Link = "identity"

    @property
    def is_boosted(self) -> bool:
        return self.kind == "boosting"

    @property
    def divisor(self) -> int:
        return 1 if self.is_boosted else len(self.trees)

    @property
    def n_trees_per_round(self) -> int:
        """In boosting, tree `i` adds only to the raw prediction `i % n_trees_per_round`."""
        return len(self.baseline) if self.is_boosted else 1

    @cached_property
    def used_features(self) -> list[int]:
        return sorted({feature for tree in self.trees for feature in tree.used_features})

    def get_leaf_values(self, tree_index: int) -> csr_array:
        """Return what each leaf of a tree adds, with shape (node_count, len(baseline))."""
        named_tree = self.trees[tree_index]
        tree = named_tree.tree
        if named_tree.classes:
            outputs = map(named_tree.get_leaf_probabilities, range(tree.n_outputs))
            return csr_array(hstack(list(outputs), format="csr"))
        values = csr_array(np.where(tree.is_leaf[:, None], tree.node_values, 0.0))
        columns = values.indices + tree_index % self.n_trees_per_round
        return csr_array(
            (values.data, columns, values.indptr), shape=(tree.node_count, len(self.baseline))
        )


def build_named_ensemble(
    model: Any, feature_names: Names = None, class_names: Names = None
) -> NamedEnsemble:
    """Return the `NamedEnsemble` of a fitted tree, forest or boosted model."""
    check_is_fitted(model)
    if hasattr(model, "baseline_"):
        return _build_boosted_ensemble(model, feature_names, class_names)
    is_forest = hasattr(model, "estimators_")
    estimators = model.estimators_ if is_forest else [model]
    metadata = build_named_tree(estimators[0], feature_names, class_names)
    trees = [replace(metadata, tree=estimator.tree_) for estimator in estimators]
    if len({tree.is_fractional for tree in trees}) > 1:
        raise ValueError(
            "A forest cannot be exported if only some of its trees have missing='fractional'."
        )
    baseline = np.zeros(metadata.tree.n_classes.sum())
    return NamedEnsemble("forest" if is_forest else "tree", trees, metadata, baseline)


def _build_boosted_ensemble(model: Any, feature_names: Names, class_names: Names) -> NamedEnsemble:
    if model.init_estimator_ is not None:
        raise ValueError(
            f"A model with init={type(model.init_estimator_).__name__}() cannot be exported, since "
            "its predictions depend on that estimator. Fit with init=None."
        )
    # A callable loss has the link of the default loss.
    link, scale = _LINKS.get(model.loss_, ("logit" if is_classifier(model) else "identity", 1.0))
    metadata = build_named_tree(model.estimators_[0, 0], feature_names)
    trees = [
        replace(metadata, tree=replace(tree, prediction=tree.prediction * learning_rate * scale))
        for estimators, learning_rate in zip(model.estimators_, model.learning_rates_, strict=False)
        for tree in (estimator.tree_ for estimator in estimators)
    ]
    if is_classifier(model):
        classes = [replace_names("class_names", model.classes_, class_names)]
        metadata = replace(metadata, classes=classes, positive_index=model.positive_index_)
    link = "softmax" if len(model.baseline_) > 1 else link
    return NamedEnsemble("boosting", trees, metadata, model.baseline_ * scale, link)
