"""Growth of a tree in parts, under `SplitConstraints`.

A *part* is a forced split, or the levels below a node in which the same features are allowed. Each
part is grown on its root's samples, and the parts below it are grafted on its leaves. The
statistics of the assembled tree are then computed from all samples.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.data.table import take_rows
from gputree.model.edits import Edit, mark_nodes
from gputree.model.grafting import graft_subtrees, make_skeleton
from gputree.model.predict import apply
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.fit import grow_folds, grow_tree
from gputree.training.tree.steering.constraints import ForcedSplit, SplitConstraints
from gputree.training.tree.steering.leaf_limit import limit_leaf_count
from gputree.training.tree.steering.node_config import (
    estimate_statistics,
    get_weights,
    make_stump_config,
    make_whole_tree_config,
    mask_features,
    select_rows,
    sum_weights,
)
from gputree.training.tree.steering.stumps import (
    add_monotonic_bounds,
    build_explicit_stump,
    find_surrogates,
)
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.random import _STEP, derive_key

MIN_PROGRESS_FRACTION = 0.1  # Of the samples. A smaller part shows no progress bar.


class _Root(NamedTuple):
    """The root of a subtree that remains to be grown."""

    rows: Array
    depth: int
    seed: int
    bounds: tuple[float, float]
    forced_split: ForcedSplit | None


def grow_steered_folds(
    config: TrainingConfig,
    constraints: SplitConstraints,
    folds: Sequence[Array] | None,
    device: str,
    n_jobs: int | None,
) -> Iterator[tuple[Tree, str]]:
    """`grow_folds` under `constraints`."""
    if constraints.is_empty:
        return grow_folds(config, folds, device, n_jobs)
    return map(_SteeredGrower(config, constraints, device, n_jobs).grow, [*(folds or ()), None])


class _SteeredGrower:
    """Grows trees under `constraints`. All of them share the bin edges of all samples."""

    def __init__(
        self, config: TrainingConfig, constraints: SplitConstraints, device: str, n_jobs: int | None
    ) -> None:
        self._config, self._constraints = make_whole_tree_config(config, n_jobs), constraints
        self._device, self._n_jobs, self._device_name = device, n_jobs, "cpu"

    def grow(self, is_training_row: Array | None = None) -> tuple[Tree, str]:
        """Return the tree of a fold or of all rows, and the name of the device that trained it.

        A forced split that cannot be made is an error for all rows, and is skipped in a fold.
        """
        config, weights = self._config, get_weights(self._config)
        self._is_fold = is_training_row is not None
        if is_training_row is not None:
            weights = weights * to_host(is_training_row)
        rows = np.flatnonzero(weights)
        self._total_weight = sum_weights(weights[rows])
        root = _Root(rows, 0, config.seed, config.root_bounds, self._constraints.forced_split)
        # One sample gives a leaf, which has the fields that describe the task.
        self._template = self._grow(self._make_node_config(root._replace(rows=rows[:1])))
        config = config._replace(weights=weights)
        tree = estimate_statistics(self._grow_subtree(root), config, self._n_jobs)
        if config.max_leaf_nodes is not None:
            tree = limit_leaf_count(tree, config, self._n_jobs)
        return tree, self._device_name

    def _grow_subtree(self, root: _Root) -> Tree:
        max_depth = self._config.max_depth
        if root.depth == max_depth:
            leaf = make_skeleton(self._template, self._template.parent)
            return replace(leaf, bounds=np.array([root.bounds])[: len(self._template.bounds)])
        is_excluded = self._constraints.min_depths > root.depth
        if root.forced_split and (stump := self._build_stump(root, root.forced_split, is_excluded)):
            forced_children = dict(enumerate(root.forced_split.children, 1))
            return self._grow_leaves(stump, root, 1, forced_children)
        next_depth = min(self._constraints.min_depths[is_excluded].tolist(), default=None)
        if next_depth is None or (max_depth is not None and next_depth >= max_depth):
            return self._grow_part(root, max_depth, is_excluded)
        part = self._grow_part(root, next_depth, is_excluded)
        return self._grow_leaves(part, root, next_depth - root.depth, {})

    def _grow_part(self, root: _Root, max_depth: int | None, is_excluded: Array) -> Tree:
        config = self._make_node_config(root)
        mask_features(config.table, is_excluded)
        if config.max_leaf_nodes and config.has_multiway_splits:
            # A split with too many branches ends growth, so `limit_leaf_count` must see it.
            max_branches = max(config.table.n_categories or ())
            config = config._replace(max_leaf_nodes=config.max_leaf_nodes + max_branches)
        is_large = len(root.rows) >= MIN_PROGRESS_FRACTION * self._config.table.n_rows
        remaining_depth = None if max_depth is None else max_depth - root.depth
        verbose = self._config.verbose * is_large
        return self._grow(config._replace(max_depth=remaining_depth, verbose=verbose))

    def _grow_leaves(
        self, part: Tree, root: _Root, depth: int, forced_splits: dict[int, ForcedSplit | None]
    ) -> Tree:
        """Graft a subtree on each leaf that has `depth` within `part`."""
        row_leaves = to_host(apply(part, take_rows(self._config.table, root.rows), self._n_jobs))
        order = np.argsort(row_leaves, kind="stable")
        offsets = np.searchsorted(row_leaves[order], np.arange(part.node_count + 1))
        seeds, subtrees = _derive_seeds(part, root.seed), {}
        for leaf in np.flatnonzero(part.topology.depths == depth).tolist():
            rows = root.rows[order[offsets[leaf] : offsets[leaf + 1]]]
            bounds = tuple(part.bounds[leaf]) if len(part.bounds) else root.bounds
            subtrees[leaf] = self._grow_subtree(
                _Root(rows, root.depth + depth, seeds[leaf], bounds, forced_splits.get(leaf))
            )
        return graft_subtrees(part, subtrees)

    def _build_stump(self, root: _Root, split: ForcedSplit, is_excluded: Array) -> Tree | None:
        config = self._make_node_config(root)
        stump_config = make_stump_config(config, split.feature)
        if split.is_explicit:
            stump = build_explicit_stump(split, stump_config, self._template, self._grow)
        else:
            stump = self._grow(stump_config)
        if stump is None or stump.is_leaf[0]:
            if self._is_fold:
                return None
            raise ValueError(_describe_failure(split, len(root.rows)))
        feature = np.where(stump.is_leaf, stump.feature, split.feature)
        stump = replace(stump, n_features=config.table.n_columns, feature=feature)
        surrogates = find_surrogates(stump, 0, config, is_excluded, self._grow)
        if config.missing == "surrogate":  # The search has overwritten the table.
            config = self._make_node_config(root)
        stump = add_monotonic_bounds(replace(stump, surrogates=surrogates), config, self._n_jobs)
        edit = Edit.FORCED_SPLIT if split.is_explicit else Edit.FORCED_FEATURE
        return mark_nodes(stump, [0], edit)

    def _make_node_config(self, root: _Root) -> TrainingConfig:
        config = select_rows(self._config, root.rows, self._total_weight)
        return config._replace(seed=root.seed, root_bounds=root.bounds, verbose=0)

    def _grow(self, config: TrainingConfig) -> Tree:
        tree, device_name = grow_tree(config, self._device, self._n_jobs)
        if device_name != "cpu":  # With device="auto", only the large parts use the GPU.
            self._device_name = device_name
        return tree


def _describe_failure(split: ForcedSplit, n_samples: int) -> str:
    if split.is_explicit:
        return (
            f"{split.name} sends all non-missing values of its node's {n_samples:,} samples to "
            "one branch."
        )
    return (
        f"{split.name} has no valid split of its node's {n_samples:,} samples: the feature or the "
        "target is constant there, or min_samples_leaf, min_weight_fraction_leaf or monotonic_cst "
        "excludes every split."
    )


def _derive_seeds(part: Tree, root_seed: int) -> list[int]:
    """Return, per node, the seed of a root that has the random key of that node.

    A root's key is `derive_key(seed, 0)`, and a child's is `derive_key(parent_key, branch << 3)`.
    """
    seeds = [root_seed] * part.node_count
    for node in np.flatnonzero(~part.is_leaf).tolist():
        with np.errstate(over="ignore"):
            key = int(derive_key(seeds[node], 0))
        for branch, child in enumerate(part.children(node)):
            seeds[child] = (key + int(_STEP) * (branch << 3)) % 2**64
    return seeds
