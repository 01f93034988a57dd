"""Restricts each node's candidate features to its tree's sample and to `interaction_cst`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.boosting.features import FeatureSets, write_allowed_features
from gputree_kernels.core.arrays import Array


class FeatureLimits(NamedTuple):
    n_tree_features: int
    max_path_features: int
    groups: Array  # Boolean, with a row per interaction group and a column per feature.


class FeatureFilter:
    def __init__(self, limits: FeatureLimits, device: Device, n_trees: int) -> None:
        n_features = limits.groups.shape[1]
        bits = np.pad(limits.groups, ((0, 0), (0, -n_features % 64)))
        groups = device.upload(np.packbits(bits, axis=1, bitorder="little").view(np.int64))
        tree_features = device.xp.zeros((n_trees, groups.shape[1]), np.int64)
        self._constant_fields = (n_features, *limits[:2], groups, tree_features)
        self._row_shape = (groups.shape[1],)

    def launch(self, frontier: Frontier) -> Array:
        """Return the level's `SplitContext.allowed_features`."""
        path, allowed = (
            frontier.get_array_by_index(name, np.int64, self._row_shape)
            for name in ("path_features", "allowed_features")
        )
        sets = FeatureSets(*self._constant_fields, path)
        frontier.run_nodes(write_allowed_features, sets, allowed)
        return allowed
