"""Partial dependence by recursion: a weighted traversal of the trees that reads no samples."""

from __future__ import annotations

import numpy as np

from gputree.inspection.tree_outputs import TreeOutput
from gputree.model.layouts import build_general_layout
from gputree.model.predictor import traverse_fractional
from gputree_kernels.core.arrays import Array


def compute_partial_dependence(
    output: TreeOutput, features: Array, grid: Array, n_jobs: int | None
) -> Array:
    """Return the mean of `output` for each row of `grid`, which has the encoded `features`.

    Every other feature is a fractional missing value, so its splits average their branches.
    """
    trees = output.trees
    layout, node_ids = build_general_layout(trees)
    nodes, conditions = layout.nodes, layout.conditions
    grid_columns = np.full(trees.n_features, len(features))
    grid_columns[features] = np.arange(len(features))
    conditions["column"] = grid_columns[conditions["column"]]
    nodes["last_surrogate"] = nodes["first_surrogate"]
    if trees.missing != "fractional":
        # A missing value in `grid` takes only the default branch.
        children = np.arange(trees.n_roots, trees.node_count)
        children = children[conditions["column"][nodes["parent"][children]] < len(features)]
        parents = nodes[nodes["parent"][children]]
        nodes["fraction"][children] = children == parents["first_child"] + parents["default_branch"]
    table = np.column_stack([grid, np.full(len(grid), np.nan)])
    values = output.node_values[node_ids].reshape(-1, 1)
    return output.offset + traverse_fractional(trees, layout, values, table, n_jobs)[:, 0]
