"""Assembly of a tree from parts that were grown separately.

The results are *skeletons*: trees that have splits and bounds, and zeros for statistics.
`recalibrate` completes one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gputree.model.edits import get_edits
from gputree.model.tree import LEAF, UNDEFINED, CategoricalSplits, SurrogateSplits, Tree
from gputree_kernels.core.arrays import Array


def make_skeleton(template: Tree, parent: Array) -> Tree:
    """Return a skeleton with the topology `parent` and no splits yet, for `template`'s task."""
    node_count = len(parent)
    return Tree(
        n_features=template.n_features,
        parent=parent,
        feature=np.full(node_count, UNDEFINED, np.intp),
        threshold=np.full(node_count, float(UNDEFINED)),
        blank_branch=np.zeros(node_count, np.intp),
        splits_on_blank=np.zeros(node_count, bool),
        impurity=np.zeros(node_count),
        n_node_samples=np.zeros(node_count, np.intp),
        node_weights=np.zeros(node_count),
        weight_unit=1.0,
        prediction=np.zeros((node_count, *template.prediction.shape[1:])),
        leaf_classes=template.leaf_classes,
        missing=template.missing,
        predicts_means=template.predicts_means,
    )


def graft_subtrees(top: Tree, subtrees: Mapping[int, Tree]) -> Tree:
    """Return the skeleton of `top` with each leaf in `subtrees` replaced by its tree."""
    sizes = np.ones(top.node_count, np.intp)
    sizes[list(subtrees)] = [subtree.node_count for subtree in subtrees.values()]
    top_ids = np.cumsum(sizes) - sizes
    parts = [top, *subtrees.values()]
    new_ids = [top_ids, *(top_ids[leaf] + np.arange(sizes[leaf]) for leaf in subtrees)]

    def merge_arrays(arrays: Sequence[Array]) -> Array:
        merged = np.empty((sizes.sum(), *arrays[0].shape[1:]), arrays[0].dtype)
        for ids, array in zip(new_ids, arrays, strict=True):  # A root overwrites its leaf.
            merged[ids] = array
        return merged

    parent = merge_arrays([ids[part.parent] for ids, part in zip(new_ids, parts, strict=True)])
    parent[top_ids] = np.append(top_ids, LEAF)[top.parent]
    edits, identity = merge_arrays(list(map(get_edits, parts))), np.arange(len(parent))
    pairs = list(zip(parts, new_ids, strict=True))
    return replace(
        make_skeleton(top, parent),
        feature=merge_arrays([part.feature for part in parts]),
        threshold=merge_arrays([part.threshold for part in parts]),
        blank_branch=merge_arrays([part.blank_branch for part in parts]),
        splits_on_blank=merge_arrays([part.splits_on_blank for part in parts]),
        levels=_concatenate_categories([part.levels.reindex(ids) for part, ids in pairs]).reindex(
            identity
        ),
        surrogates=merge_surrogates(
            [part.surrogates.reindex(ids) for part, ids in pairs], len(parent)
        ),
        bounds=merge_arrays([part.bounds for part in parts]) if len(top.bounds) else top.bounds,
        edits=edits if edits.any() else None,
    )


def merge_surrogates(parts: Sequence[SurrogateSplits], node_count: int) -> SurrogateSplits:
    """Merge the surrogates of disjoint sets of nodes of one tree."""
    offsets = np.cumsum([0, *(len(part.node) for part in parts)])
    categories = [
        part.levels._replace(split_index=part.levels.split_index + offset)
        for part, offset in zip(parts, offsets, strict=False)
    ]
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in SurrogateSplits._fields
        if name != "levels"
    }
    merged = SurrogateSplits(**arrays, levels=_concatenate_categories(categories))
    return merged.reindex(np.arange(node_count))


def _concatenate_categories(parts: Sequence[CategoricalSplits]) -> CategoricalSplits:
    return CategoricalSplits(*map(np.concatenate, zip(*parts, strict=True)))
