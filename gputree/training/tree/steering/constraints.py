"""The resolved form of the parameters `forced_splits` and `feature_min_depth`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree.model.edits import Edit, has_edit
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array


class ForcedSplit(NamedTuple):
    """A split that the user requires. With neither `threshold` nor `left_codes`, the best one."""

    name: str  # Its path in the parameter, for error messages.
    feature: int
    threshold: float = math.nan
    left_codes: tuple[int, ...] = ()
    children: tuple[ForcedSplit | None, ...] = (None, None)

    @property
    def is_explicit(self) -> bool:
        return bool(self.left_codes) or not math.isnan(self.threshold)

    @property
    def split_count(self) -> int:
        return 1 + sum(child.split_count for child in self.children if child)

    @property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children if child), default=0)


class SplitConstraints(NamedTuple):
    forced_split: ForcedSplit | None
    min_depths: Array  # Per feature: the minimum depth of a node that may read it.

    @property
    def is_empty(self) -> bool:
        return self.forced_split is None and not self.min_depths.any()


def extract_forced_split(tree: Tree, node: int = 0) -> ForcedSplit | None:
    """Return the forced splits that a fitted tree has from `node` down, for a refit."""
    if not has_edit(tree, Edit.FORCED)[node]:
        return None
    children = tuple(extract_forced_split(tree, child) for child in tree.children(node))
    split = ForcedSplit(f"Node {node}", int(tree.feature[node]), children=children)
    if not has_edit(tree, Edit.FORCED_SPLIT)[node]:
        return split
    codes, branches = tree.levels.of(node)
    left_codes = tuple(np.compress(branches == 0, codes).tolist())
    return split._replace(threshold=float(tree.threshold[node]), left_codes=left_codes)
