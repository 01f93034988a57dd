"""The best split of each feature on the samples of one node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from gputree.data.table import gather_columns
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.fit import grow_tree
from gputree.training.tree.steering.node_config import (
    get_weights,
    make_stump_config,
    select_rows,
    sum_weights,
)
from gputree_kernels.core.arrays import Array


class Competitor(NamedTuple):
    stump: Tree | None  # It has only this feature. None if there is no valid split.
    gain: float  # The decrease in the whole tree's weighted mean impurity.
    gain_ratio: float  # The node's gain per bit of the split's entropy.
    missing_count: int


def iter_competitors(
    config: TrainingConfig, fractions: Array, n_jobs: int | None
) -> Iterator[Competitor]:
    """Yield a result per feature. `fractions` has the fraction of each sample in the node.

    `config` is a whole-tree config. One column is too small for a GPU, which finds the same split.
    """
    total_weight = sum_weights(get_weights(config))
    if config.missing == "fractional" and config.min_cases is None:
        # A fraction of a sample counts as that fraction in `min_samples_leaf`.
        min_fraction = config.min_samples_leaf * get_weights(config).min() / total_weight
        config = config._replace(
            min_weight_fraction_leaf=max(config.min_weight_fraction_leaf, min_fraction)
        )
    config = config._replace(weights=get_weights(config) * fractions, max_surrogates=0)
    node_rows, node_weight = np.flatnonzero(get_weights(config)), sum_weights(get_weights(config))
    for feature in range(config.table.n_columns):
        stump_config = make_stump_config(config, feature)
        is_missing = np.isnan(gather_columns(stump_config.table, np.array([0]))[0, node_rows])
        rows = node_rows if config.missing == "learn" else node_rows[~is_missing]
        competitor = Competitor(None, np.nan, np.nan, int(is_missing.sum()))
        if len(rows):
            stump, _ = grow_tree(select_rows(stump_config, rows, total_weight), "cpu", n_jobs)
            if not stump.is_leaf[0]:
                routed_fraction, *branch_fractions = stump.weighted_n_node_samples / node_weight
                gain = float(routed_fraction * stump.compute_impurity_decreases()[0])
                # As in C4.5, the samples that the split ignores count as another branch.
                entropy = entr([*branch_fractions, max(1 - routed_fraction, 0)]).sum() / np.log(2)
                competitor = competitor._replace(
                    stump=stump,
                    gain=gain * (node_weight / total_weight),
                    gain_ratio=float(gain / entropy),
                )
        yield competitor
