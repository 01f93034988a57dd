"""CART's surrogate splits, which route the samples whose primary split feature is missing."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.training.splitters.base import Splitter
from gputree.training.state.kernel_params import get_category_counts
from gputree.training.state.partition import BranchCounts, SamplePartition
from gputree.training.state.records import LevelSurrogates, read_categorical_splits
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LIST_LENGTH,
    LIST_START,
    LOWER_REF,
    NO_BRANCH,
    NO_FEATURE,
    PARTITION_RESULT_COLUMNS,
    UPPER_REF,
)
from gputree_kernels.core.random import IN_ORDER
from gputree_kernels.criteria.agreement import Agreement
from gputree_kernels.grow.surrogates import assign_majority_branch, write_signed_weights
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import NO_GAIN, SplitContext, unpack_tie_break_key
from gputree_kernels.targets.surrogate import N_SUMS, SurrogateTarget

# With fewer rows on a side, an unrelated column would too easily beat the majority rule.
MIN_ROWS_PER_SIDE = 2


def route_by_surrogates(
    frontier: Frontier, samples: SamplePartition, splitter: Splitter
) -> list[LevelSurrogates]:
    """Assign a branch to each sample that the primary splits left unassigned."""
    config, device, level = samples.data.config, samples.data.device, frontier.read_level()
    branch_counts, is_split = BranchCounts(level, samples), level.nodes["n_branches"] > 0
    totals = np.zeros((len(level.nodes), N_SUMS), np.int64)
    totals[is_split, 0] = branch_counts.counts.reshape(-1, 2).sum(axis=1)
    totals[is_split, 1:] = branch_counts.weights.reshape(-1, 2)
    totals, surrogates = config.communicator.allreduce_sum(totals), []
    if config.max_surrogates:
        surrogates = _find_and_apply_surrogates(
            frontier, level.nodes.copy(), samples, splitter, totals
        )
    majority_branches = device.upload((totals[:, 1] <= totals[:, 2]).astype(np.int8))
    frontier.partition_results[: len(totals), DEFAULT_BRANCH] = majority_branches
    if branch_counts.n_unassigned.any():
        frontier.run_tiles(assign_majority_branch, samples.branches, majority_branches)
    return surrogates


def _find_and_apply_surrogates(
    frontier: Frontier, nodes: Array, samples: SamplePartition, splitter: Splitter, totals: Array
) -> list[LevelSurrogates]:
    """Find each node's surrogates, and apply them in order of decreasing agreement."""
    config, device = samples.data.config, samples.data.device
    weights = samples.target.weights
    n_features = config.table.n_columns
    node_indices = range(len(nodes))
    signed_weights = device.xp.empty(samples.count, np.int8 if weights is None else np.int64)
    frontier.run_tiles(write_signed_weights, samples.branches, weights, signed_weights)
    nodes["first_sum"], nodes["min_weight"] = N_SUMS * np.array(node_indices), MIN_ROWS_PER_SIDE
    nodes["candidate_start"], nodes["candidate_stop"] = 0, n_features * (nodes["n_branches"] > 0)
    target: Any = SurrogateTarget(None, signed_weights)  # It has only the methods that scans call.
    criterion: Any = Agreement()
    context = SplitContext(
        target,
        criterion,
        device.upload(totals.ravel()),
        min_rows=1,
        n_features=n_features,
        shuffling=IN_ORDER,
        per_feature=True,
        ignore_missing=True,
        columns=device.xp.arange(n_features),
        allowed_features=device.xp.empty((0, 1), np.int64),
    )
    candidates = splitter.search_features(frontier.replace_nodes(nodes), context, samples)
    gains, nodes["candidate_stop"] = candidates.gains, 0

    gains[nodes["feature"], node_indices] = NO_GAIN
    # A surrogate on a constrained feature could violate the constraint.
    if config.monotonic_cst is not None:
        gains[config.monotonic_cst != 0] = NO_GAIN
    assigned_weights = totals[:, 1:].sum(axis=1)
    majority_weights = totals[:, 1:].max(axis=1).astype(float)
    surrogates = []
    for _ in range(min(config.max_surrogates, n_features - 1)):
        features = gains.argmax(axis=0)
        agreeing_weights, gains[features, node_indices] = gains[features, node_indices], NO_GAIN
        accepted_nodes = np.flatnonzero(agreeing_weights > majority_weights)
        if len(accepted_nodes) == 0:
            break
        keys: Any = candidates.tie_break_keys[features, node_indices]  # Unpacked elementwise.
        nodes["candidate_index"], nodes["position"], nodes["is_reversed"] = unpack_tie_break_key(
            keys
        )
        nodes["feature"], nodes["default_branch"] = NO_FEATURE, NO_BRANCH
        nodes["feature"][accepted_nodes] = features[accepted_nodes]
        partition_results = device.xp.empty((len(nodes), PARTITION_RESULT_COLUMNS), np.int64)
        assignment = BranchAssignment(
            None, samples.indices, samples.branches, partition_results, True
        )
        splitter.assign_branches(frontier.replace_nodes(nodes), context, assignment)
        results = to_host(partition_results)[accepted_nodes]
        listed = np.flatnonzero(get_category_counts(config)[features[accepted_nodes]])
        categorical_splits = read_categorical_splits(
            frontier, listed, results[listed, LIST_START], results[listed, LIST_LENGTH]
        )
        agreement = agreeing_weights[accepted_nodes] / assigned_weights[accepted_nodes]
        adjusted_agreement = (agreeing_weights - majority_weights)[accepted_nodes] / (
            assigned_weights - majority_weights
        )[accepted_nodes]
        rule = (
            features[accepted_nodes],
            results[:, LOWER_REF],
            results[:, UPPER_REF],
            nodes["is_reversed"][accepted_nodes],
        )
        surrogates.append(
            LevelSurrogates(
                nodes["id"][accepted_nodes],
                *rule,
                agreement,
                adjusted_agreement,
                categorical_splits,
            )
        )
    return surrogates
