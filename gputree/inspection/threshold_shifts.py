"""The effect of a *shift*, which lowers or raises one threshold and leaves the others unchanged."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.data.table import Table, take_rows
from gputree.formatting.named_tree import NamedTree
from gputree.inspection.paths import FeatureValues, get_path_rows, iter_path_levels
from gputree.model.costs import predict_class_scores
from gputree.model.predict import compute_leaf_weights, gather_leaf_values
from gputree.model.structure import is_threshold_split
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, to_host


class ThresholdShifts(NamedTuple):
    """Arrays of shape (2, node_count), for down and up. NaN for a node without a threshold."""

    thresholds: Array
    moved_counts: Array  # Rows that take the other branch.
    changed_counts: Array  # Of those, the rows whose prediction changes.


def shift_thresholds(
    named_tree: NamedTree, table: Table, shift: float, n_jobs: int | None
) -> ThresholdShifts:
    """Shift each threshold down and up by the fraction `shift`, and count the affected rows."""
    tree = named_tree.tree
    feature_values = FeatureValues(named_tree, table)
    has_threshold = is_threshold_split(named_tree.tree)
    shifts = ThresholdShifts(*np.tile(np.where(has_threshold, 0.0, np.nan), (3, 2, 1)))
    leaf_weights = compute_leaf_weights(tree, table, n_jobs)
    predictions = _predict_outputs(tree, table, n_jobs)
    path_rows = get_path_rows(leaf_weights)
    for paths, nodes, _ in iter_path_levels(tree, leaf_weights.indices):
        rows, nodes = path_rows[paths[has_threshold[nodes]]], nodes[has_threshold[nodes]]
        if named_tree.is_fractional:  # A row can have several paths through one node.
            nodes, rows = np.divmod(np.unique(nodes * table.n_rows + rows), table.n_rows)
        values = feature_values.get_values(rows, tree.feature[nodes])
        went_left, level_nodes = values <= tree.threshold[nodes], np.flatnonzero(np.bincount(nodes))
        for direction, shifted in enumerate(
            _compute_shifted_thresholds(named_tree, nodes, values, shift)
        ):
            shifts.thresholds[direction, level_nodes] = shifted[level_nodes]
            moved = np.flatnonzero((values <= shifted[nodes]) != went_left)
            np.add.at(shifts.moved_counts[direction], nodes[moved], 1.0)
            # Nodes of one depth are shifted together unless they can share a row.
            starts = 1 + np.flatnonzero(np.diff(nodes[moved]) * named_tree.is_fractional)
            for group in filter(len, np.split(moved, starts)):
                threshold = tree.threshold.copy()
                threshold[nodes[group]] = shifted[nodes[group]]
                new_predictions = _predict_outputs(
                    replace(tree, threshold=threshold), take_rows(table, rows[group]), n_jobs
                )
                differs = (new_predictions != predictions[rows[group]]).any(axis=1)
                np.add.at(shifts.changed_counts[direction], nodes[group][differs], 1.0)
    shifts.thresholds[:] = np.where(shifts.moved_counts == 0, tree.threshold, shifts.thresholds)
    return shifts


def _compute_shifted_thresholds(
    named_tree: NamedTree, nodes: Array, values: Array, shift: float
) -> tuple[Array, Array]:
    """Return the lowered and raised thresholds. Each crosses at least one value of its node."""
    tree = named_tree.tree
    threshold = tree.threshold

    def compute_node_max(values: Array, mask: Array) -> Array:
        maxima = np.full(tree.node_count, -np.inf)
        np.maximum.at(maxima, nodes, np.where(mask, values, -np.inf))
        return maxima

    left_max = compute_node_max(values, values <= threshold[nodes])
    right_min = -compute_node_max(-values, values > threshold[nodes])
    kinds = np.array([column.kind for column in named_tree.columns])[tree.feature.clip(0)]
    scale = np.where((kinds == "ordered") | np.isinf(threshold), 0.0, np.abs(threshold))
    with np.errstate(over="ignore", invalid="ignore"):
        # The epoch is arbitrary, so dates shift by a fraction of their range.
        if (is_time := np.isin(kinds, ["date", "datetime"])).any():
            is_present = values == values
            span = compute_node_max(values, is_present) + compute_node_max(-values, is_present)
            scale[is_time] = span[is_time].clip(0)
        lowered, raised = threshold - shift * scale, threshold + shift * scale
    next_lower = compute_node_max(values, values < left_max[nodes])
    return np.where(lowered < left_max, lowered, next_lower), np.maximum(raised, right_min)


def _predict_outputs(tree: Tree, table: Table, n_jobs: int | None) -> Array:
    """Return predicted values or class indices, rows by outputs."""
    if tree.missing != "fractional":
        predictions = to_host(gather_leaf_values(tree, table, tree.prediction, n_jobs))
        return predictions.reshape(table.n_rows, -1)
    predicted_values = to_host(predict_class_scores(tree, table, n_jobs))
    if not tree.leaf_classes.n_classes:
        return predicted_values
    return np.stack(
        [probabilities.argmax(axis=1) for probabilities in tree.split_by_output(predicted_values)],
        axis=1,
    )
