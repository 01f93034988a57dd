"""What the user imposed on the tree: the marks of edited nodes, and the misclassification costs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.model.costs import compute_class_scores
from gputree.model.edits import Edit, has_edit
from gputree.model.tree import Tree
from gputree.reporting.context import ReportContext

MAX_COST_CLASSES = 10

# The message key of each mark, without its prefix.
_EDIT_NAMES = {
    Edit.FORCED_SPLIT: "forced",
    Edit.FORCED_FEATURE: "forced_feature",
    Edit.REPLACED: "replaced",
    Edit.ROUNDED: "rounded",
    Edit.PRUNED: "pruned",
}


class CostSummary(NamedTuple):
    matrix: list[list[float]]  # Empty if there are too many classes to show.
    mean_costs: list[float]  # Per data set.
    baseline_costs: list[float]  # Per data set, of the root's prediction for every sample.


def collect_edits(tree: Tree) -> dict[str, set[int]]:
    """Return the node IDs of each kind of edit that the tree has."""
    nodes = {name: np.flatnonzero(has_edit(tree, edit)) for edit, name in _EDIT_NAMES.items()}
    return {name: set(ids.tolist()) for name, ids in nodes.items() if len(ids)}


def summarize_costs(context: ReportContext) -> CostSummary | None:
    tree = context.named_tree.tree
    if (costs := tree.costs) is None:
        return None
    summary = CostSummary(costs.tolist() if len(costs) <= MAX_COST_CLASSES else [], [], [])
    scores = compute_class_scores(tree)
    for dataset in context.datasets:
        labels, weights = dataset.data.targets[:, 0], dataset.data.weights
        predictions = (dataset.leaf_weights @ scores).argmax(axis=1)
        summary.mean_costs.append(np.average(costs[labels, predictions], weights=weights))
        summary.baseline_costs.append(
            np.average(costs[labels, tree.prediction[0]], weights=weights)
        )
    return summary
