"""The flags in `Tree.edits`, which record the nodes that the user forced or changed."""

from __future__ import annotations

from dataclasses import replace
from enum import IntFlag

import numpy as np

from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array, BoolArray


class Edit(IntFlag):
    """Model files store these values."""

    FORCED_FEATURE = 1  # The fit selected the threshold or the categories.
    FORCED_SPLIT = 2
    REPLACED = 4
    ROUNDED = 8
    PRUNED = 16

    FORCED = FORCED_FEATURE | FORCED_SPLIT


def get_edits(tree: Tree) -> Array:
    """Return `tree.edits`, or zeros if that is None."""
    return np.zeros(tree.node_count, np.uint8) if tree.edits is None else tree.edits


def has_edit(tree: Tree, edit: Edit) -> BoolArray:
    """Return whether each node has any of the flags in `edit`."""
    return (get_edits(tree) & edit.value) > 0


def mark_nodes(tree: Tree, nodes: Array | list[int], edit: Edit) -> Tree:
    """Return `tree` with the flag `edit` added to `nodes`."""
    edits = get_edits(tree).copy()
    edits[nodes] |= edit.value
    return replace(tree, edits=edits if edits.any() else None)
