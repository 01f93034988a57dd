"""Conversion of a `TrainingConfig` to the named tuples that kernels take."""

from __future__ import annotations

import numpy as np

from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.grow.nodes import StoppingCriteria
from gputree_kernels.split.gain_ratio import GainRatioParams
from gputree_kernels.split.scan import SplitContext

# C4.5's mean gain excludes features with this many categories per case, unless all have that many.
C45_MAX_CATEGORY_FRACTION = 0.3


def make_split_context(data: TrainingData) -> SplitContext:
    """Return the constant fields. Each level sets `target`, `totals` and `monotonic`."""
    config = data.config
    return SplitContext(
        None,  # type: ignore[arg-type]
        data.strategy.make_criterion(data),
        None,  # type: ignore[arg-type]
        min(int(config.min_samples_leaf), MAX_SAMPLES),
        config.table.n_columns,
        config.shuffling,
        per_feature=config.criterion == "gain_ratio",
        ignore_missing=config.missing != "learn" or None,
        columns=data.device.xp.arange(config.table.n_columns),
        random_thresholds=config.use_random_thresholds or None,
        allowed_features=data.device.xp.empty((0, 1), np.int64),
    )


def make_stopping_criteria(data: TrainingData) -> StoppingCriteria:
    config, weights = data.config, data.weights
    min_weight = data.strategy.min_child_weight
    if config.min_cases is not None:
        min_weight = config.min_cases / weights.unit
    # A necessary condition of `min_samples_leaf`. `reopen_undersized_splits` enforces the rest.
    elif data.has_sample_fractions:
        min_weight = config.min_samples_leaf * weights.min_weight
    return StoppingCriteria(
        min(int(config.max_depth or MAX_SAMPLES), MAX_SAMPLES),
        min(int(max(config.min_samples_split, 2 * config.min_samples_leaf)), MAX_SAMPLES + 1),
        float(min_weight),
        float(config.min_weight_fraction_leaf),
        float(config.min_impurity_decrease),
        int(min(config.max_features, config.table.n_columns)),
        config.table.n_columns,
        config.shuffling,
        config.n_outputs,
        config.missing == "learn",
        data.strategy.get_gain_degree(config),
        data.device.upload(get_category_counts(config) > 0)
        if config.has_multiway_splits
        else data.device.xp.empty(0, bool),
    )


def make_gain_ratio_params(data: TrainingData, root_weight: float) -> GainRatioParams:
    config, unit = data.config, data.weights.unit
    is_c45 = config.min_cases is not None
    is_averaged = get_category_counts(config) < C45_MAX_CATEGORY_FRACTION * root_weight * unit
    if not (is_c45 and is_averaged.any()):
        is_averaged[:] = True
    return GainRatioParams(is_c45, unit, is_averaged, config.shuffling)


def get_category_counts(config: TrainingConfig) -> Array:
    """Return the number of categories of each feature, which is 0 for a numeric feature."""
    counts = config.table.n_categories
    return np.array(counts) if counts else np.zeros(config.table.n_columns, np.int64)
