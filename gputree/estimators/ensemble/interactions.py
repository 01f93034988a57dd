"""Resolving boosting's `interaction_cst` and `max_features_per_tree` for a given table."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.data.schema import Schema
from gputree.estimators.base.parameters import is_integer, resolve_max_features
from gputree.formatting.options import make_name_lookup
from gputree.training.ensemble.features import FeatureLimits
from gputree_kernels.core.arrays import Array

_MAX_PATH_FEATURES = {"no_interactions": 1, "pairwise": 2}


def resolve_feature_limits(
    interaction_cst: Any, max_features_per_tree: Any, schema: Schema
) -> FeatureLimits | None:
    """Return None if every node may split on every feature."""
    n_features = len(schema.columns)
    n_tree_features = min(resolve_max_features(max_features_per_tree, n_features), n_features)
    if interaction_cst is None and n_tree_features == n_features:
        return None
    if interaction_cst is None or isinstance(interaction_cst, str):
        max_path_features = _MAX_PATH_FEATURES.get(interaction_cst or "", n_features)
        return FeatureLimits(n_tree_features, max_path_features, np.ones((1, n_features), bool))
    return FeatureLimits(n_tree_features, n_features, _make_groups(interaction_cst, schema))


def _make_groups(interaction_cst: Any, schema: Schema) -> Array:
    """Return a mask per group. As in scikit-learn, the unlisted features are one more group."""
    n_features = len(schema.columns)
    find_index = make_name_lookup("interaction_cst", schema.names or ())
    groups = np.zeros((len(interaction_cst) + 1, n_features), bool)
    for mask, features in zip(groups, interaction_cst, strict=False):
        for feature in features:
            index = find_index(feature) if isinstance(feature, str) else feature
            if not (is_integer(index) and 0 <= index < n_features):  # type: ignore[operator]
                raise ValueError(
                    f"interaction_cst contains {feature!r}, which is neither a column name of X "
                    f"nor an index from 0 to {n_features - 1}."
                )
            mask[index] = True
    groups[-1] = ~groups.any(axis=0)
    return groups
