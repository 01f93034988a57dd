"""Assembly of the grower's records into a `Tree`, and computation of the split thresholds.

During growth a node is identified by its creation index. In the `Tree` its ID is its depth-first
index. Trees that grew together are packed into one `Tree`.
"""

from __future__ import annotations

import dataclasses
import math
import sys
from typing import NamedTuple

import numpy as np

from gputree.model.node_values import recompute_class_statistics
from gputree.model.pruning.collapse import collapse_nodes, compute_retained_mask
from gputree.model.tree import (
    NO_CATEGORICAL_SPLITS,
    NO_SURROGATES,
    LeafClassWeights,
    SurrogateSplits,
    Tree,
)
from gputree.training.splitters.base import AdjacentValueGetter
from gputree.training.state.config import TrainingConfig
from gputree.training.state.kernel_params import get_category_counts
from gputree.training.state.records import (
    LevelSurrogates,
    concatenate_categorical_splits,
    read_categorical_splits,
)
from gputree.training.tree.frontier import get_class_lists
from gputree.training.tree.grower import TreeGrower
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_LEAF_CLASSES, N_RECORDS
from gputree_kernels.core.layout import UPPER_IS_MISSING
from gputree_kernels.grow.assembly import NodeColumns, gather_leaf_classes, order_records
from gputree_kernels.grow.thresholds import SHORT_DIGITS, write_thresholds
from gputree_kernels.predict.tree_ops import number_depth_first, set_default_branches


def compute_thresholds(lower: Array, upper: Array) -> Array:
    """Return the midpoints t, with `lower <= t < upper`: see `compute_threshold`."""
    lower, upper = np.array(lower, np.float64), np.array(upper, np.float64)
    thresholds = np.full(len(lower), np.nan)
    if write_thresholds(lower, upper, thresholds):
        magnitudes, rounded = np.maximum(np.abs(lower), np.abs(upper)), np.full(len(lower), np.nan)
        is_extreme = (magnitudes < 1e-9) | (magnitudes >= 1e36)
        for split in np.flatnonzero(is_extreme & (magnitudes < sys.float_info.max / 2)):
            n_decimals = SHORT_DIGITS - 1 - math.floor(math.log10(magnitudes[split] or 1.0))
            rounded[split] = round(float(thresholds[split]), n_decimals)
        write_thresholds(lower, upper, thresholds := rounded)
    return thresholds


class AssembledTrees(NamedTuple):
    trees: Tree
    # Per creation index: the node's ID, or that of the leaf into which it was collapsed.
    node_ids: Array


def assemble_trees(
    grower: TreeGrower, get_adjacent_values: AdjacentValueGetter, first_root: int = 0
) -> AssembledTrees:
    """Build the packed trees whose creation indices start at `first_root`."""
    data, config, frontier = grower.data, grower.data.config, grower.frontier
    status = frontier.device.read(frontier.status)
    grown = slice(first_root, int(status[N_RECORDS]))
    records = frontier.device.read(frontier.arrays.records[grown])
    n_nodes = len(records)
    node_ids, order = np.empty(n_nodes, np.intp), np.empty(n_nodes, np.intp)
    number_depth_first(records["parent"].astype(np.intp) - first_root, node_ids, order)
    columns = NodeColumns.allocate(n_nodes)
    n_collapsed = order_records(records, first_root, node_ids, order, columns)
    feature, weights, default_branch = columns.feature, columns.weight, columns.default_branch
    set_default_branches(columns.parent, weights, default_branch, np.empty((2, n_nodes), np.uint32))

    splits = np.flatnonzero(feature >= 0)
    split_records, threshold = order[splits], np.full(n_nodes, -2.0)
    references = records["lower_ref"][split_records], records["upper_ref"][split_records]
    threshold[splits] = compute_split_thresholds(
        config, get_adjacent_values, feature[splits], *references
    )
    categorical_splits = NO_CATEGORICAL_SPLITS
    if config.has_categories:
        is_listed = get_category_counts(config)[feature[splits]] > 0
        listed = split_records[is_listed]
        ranges = records["list_start"][listed], records["list_length"][listed]
        categorical_splits = read_categorical_splits(frontier, splits[is_listed], *ranges)
    predictions = columns.prediction.astype(np.intp) if config.n_classes else columns.prediction
    if grower.predictions:
        levels = sorted(grower.predictions)
        predictions = np.concatenate([grower.predictions[level] for level in levels])[order]
    tree = Tree(
        n_features=config.table.n_columns,
        parent=columns.parent,
        feature=feature,
        threshold=threshold,
        blank_branch=default_branch,
        splits_on_blank=columns.splits_on_missing,
        impurity=columns.impurity / config.n_outputs if config.n_classes[1:] else columns.impurity,
        n_node_samples=columns.n_rows,
        node_weights=weights,
        weight_unit=data.weights.unit,
        prediction=predictions,
        leaf_classes=_collect_leaf_classes(grower, records, order, int(status[N_LEAF_CLASSES])),
        levels=categorical_splits,
        surrogates=_collect_surrogates(config, grower.surrogates, node_ids, get_adjacent_values),
        missing=config.missing,
        predicts_means=not data.strategy.has_impurity
        or (config.criterion == "squared_error" and grower.bounds is None),
    )
    if grower.bounds:
        bounds = frontier.device.read(grower.bounds.get_limits(frontier)[grown])[order]
        tree = dataclasses.replace(tree, bounds=bounds)
    if (grower.bounds and data.strategy.has_impurity) or len(config.n_classes) > 1:
        tree = _recompute_predictions(tree)
    if not n_collapsed:
        return AssembledTrees(tree, node_ids)
    node_ids = (compute_retained_mask(tree, columns.is_collapsed).cumsum() - 1)[node_ids]
    return AssembledTrees(collapse_nodes(tree, columns.is_collapsed), node_ids)


def _collect_leaf_classes(
    grower: TreeGrower, records: Array, order: Array, n_listed: int
) -> LeafClassWeights:
    n_classes, read = grower.data.config.n_classes, grower.frontier.device.read
    starts = np.zeros(len(order) + 1 if n_classes else 1, np.intp)
    classes, weights = np.empty(n_listed, np.int32), np.empty(n_listed)
    if n_classes:
        lists = get_class_lists(grower.frontier)
        listed = read(lists.leaf_classes[:n_listed]), read(lists.leaf_weights[:n_listed])
        gather_leaf_classes(records, order, *listed, starts, classes, weights)
    return LeafClassWeights(n_classes, starts, classes, weights)


def compute_split_thresholds(
    config: TrainingConfig,
    get_adjacent_values: AdjacentValueGetter,
    features: Array,
    lower_refs: Array,
    upper_refs: Array,
) -> Array:
    thresholds, has_threshold = np.full(len(features), np.inf), upper_refs != UPPER_IS_MISSING
    if config.has_categories:
        is_category = get_category_counts(config)[features] > 0
        thresholds[is_category], has_threshold[is_category] = np.nan, False
    thresholds[has_threshold] = compute_thresholds(
        *get_adjacent_values(
            features[has_threshold], lower_refs[has_threshold], upper_refs[has_threshold]
        )
    )
    return thresholds


def _collect_surrogates(
    config: TrainingConfig,
    parts: list[LevelSurrogates],
    node_ids: Array,
    get_adjacent_values: AdjacentValueGetter,
) -> SurrogateSplits:
    if not parts:
        return NO_SURROGATES
    offsets = np.cumsum([0, *(len(part.node_id) for part in parts)]).tolist()
    categorical_splits = concatenate_categorical_splits(
        splits._replace(split_index=splits.split_index + offset)
        for splits, offset in zip(
            (part.categorical_splits for part in parts), offsets, strict=False
        )
    )
    feature = np.concatenate([part.feature for part in parts])
    lower_refs = np.concatenate([part.lower_ref for part in parts])
    upper_refs = np.concatenate([part.upper_ref for part in parts])
    return SurrogateSplits(
        np.concatenate([part.node_id for part in parts]),
        feature.astype(np.int32),
        compute_split_thresholds(config, get_adjacent_values, feature, lower_refs, upper_refs),
        np.concatenate([part.is_reversed for part in parts]),
        np.concatenate([part.agreement for part in parts]),
        np.concatenate([part.adjusted_agreement for part in parts]),
        categorical_splits,
    ).reindex(node_ids)


def _recompute_predictions(tree: Tree) -> Tree:
    """Return `tree` with one prediction per output, clipped to the monotonic bounds."""
    if not tree.leaf_classes.n_classes:
        return dataclasses.replace(tree, prediction=tree.prediction.clip(*tree.bounds.T))
    return dataclasses.replace(tree, prediction=recompute_class_statistics(tree, False).prediction)
