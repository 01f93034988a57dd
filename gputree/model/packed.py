"""Packed trees: several trees stored consecutively in one `Tree`, each root with parent -1.

Trees that grow together are assembled in this form, and an ensemble predicts from it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gputree.model.tree import (
    LEAF,
    NO_CATEGORICAL_SPLITS,
    NO_SURROGATES,
    CategoricalSplits,
    LeafClassWeights,
    SurrogateSplits,
    Tree,
)
from gputree_kernels.core.arrays import Array

_NODE_FIELDS = (
    *("feature", "threshold", "blank_branch", "splits_on_blank", "impurity", "n_node_samples"),
    *("node_weights", "prediction", "bounds"),
)


def unpack_trees(packed_trees: Tree) -> list[Tree]:
    """Return the individual trees, which share the memory of `packed_trees`."""
    is_root = packed_trees.parent == LEAF
    roots = np.flatnonzero(is_root)
    if len(roots) == 1:
        return [packed_trees]
    # IDs are made local for all trees at once. Slices of the result are read-only like it, so each
    # tree needs no constructor, which would take longer than growing a small tree.
    root_ids, levels = roots[is_root.cumsum() - 1], packed_trees.levels
    local_ids = levels.split_index - root_ids[levels.split_index].astype(np.int32)
    local = replace(
        packed_trees,
        parent=np.where(is_root, LEAF, packed_trees.parent - root_ids),
        levels=levels._replace(split_index=local_ids),
    )
    boundaries = np.append(roots, packed_trees.node_count)
    category_spans = pairwise(np.searchsorted(levels.split_index, boundaries).tolist())
    return [
        _slice_tree(local, slice(*nodes), slice(*categories))
        for nodes, categories in zip(pairwise(boundaries.tolist()), category_spans, strict=True)
    ]


def _slice_tree(local: Tree, nodes: slice, categories: slice) -> Tree:
    tree = object.__new__(Tree)
    fields = vars(tree)
    fields.update(vars(local))
    for name in ("parent", *_NODE_FIELDS):
        fields[name] = fields[name][nodes]
    fields["levels"] = NO_CATEGORICAL_SPLITS
    if categories.start < categories.stop:
        fields["levels"] = CategoricalSplits._make(column[categories] for column in local.levels)
    n_classes, starts, classes, weights = local.leaf_classes
    if n_classes:
        span = slice(starts[nodes.start], starts[nodes.stop])
        (starts := starts[nodes.start : nodes.stop + 1] - span.start).setflags(write=False)
        fields["leaf_classes"] = LeafClassWeights(n_classes, starts, classes[span], weights[span])
    if not len((surrogates := local.surrogates).node):
        return tree
    span = slice(*np.searchsorted(surrogates.node, [nodes.start, nodes.stop]).tolist())
    surrogate_categories = _slice_categorical_splits(surrogates.levels, span.start, span.stop)
    node_ids = surrogates.node[span] - nodes.start
    return replace(tree, surrogates=surrogates.take(span, node_ids, surrogate_categories))


def _slice_categorical_splits(
    categories: CategoricalSplits, start: int, stop: int
) -> CategoricalSplits:
    if len(categories.split_index) == 0:
        return NO_CATEGORICAL_SPLITS
    span = slice(*np.searchsorted(categories.split_index, [start, stop]).tolist())
    return CategoricalSplits(
        categories.split_index[span] - start, categories.code[span], categories.branch[span]
    )


def pack_trees(trees: Sequence[Tree]) -> Tree:
    """Pack `trees` for prediction only: their `weight_unit` may differ, and is not unified."""
    offsets = _compute_offsets([tree.node_count for tree in trees])
    parent = np.concatenate(list(_add_offsets([tree.parent for tree in trees], offsets)))
    parent[offsets] = LEAF
    node_arrays: dict[str, Any] = {
        name: [getattr(tree, name) for tree in trees] for name in _NODE_FIELDS
    }
    if any(map(len, node_arrays["bounds"])):
        unbounded = np.array([[-np.inf, np.inf]])
        node_arrays["bounds"] = [
            tree.bounds if len(tree.bounds) else unbounded.repeat(tree.node_count, axis=0)
            for tree in trees
        ]
    node_arrays = {name: np.concatenate(arrays) for name, arrays in node_arrays.items()}
    return replace(
        trees[0],
        parent=parent,
        leaf_classes=_concatenate_class_weights([tree.leaf_classes for tree in trees]),
        levels=_concatenate_categorical_splits([tree.levels for tree in trees], offsets),
        surrogates=_concatenate_surrogates([tree.surrogates for tree in trees], offsets),
        **node_arrays,
    )


def _compute_offsets(sizes: list[int]) -> list[int]:
    return np.cumsum([0, *sizes[:-1]]).tolist()  # type: ignore[no-any-return]


def _add_offsets(arrays: Sequence[Array], offsets: list[int]) -> Iterator[Array]:
    return (array + offset for array, offset in zip(arrays, offsets, strict=True))


def _concatenate_class_weights(parts: list[LeafClassWeights]) -> LeafClassWeights:
    n_classes, starts, classes, weights = zip(*parts, strict=True)
    if not n_classes[0]:
        return parts[0]
    ends = _add_offsets(
        [tree_starts[1:] for tree_starts in starts], _compute_offsets(list(map(len, classes)))
    )
    joined = np.concatenate([starts[0][:1], *ends])
    return LeafClassWeights(n_classes[0], joined, np.concatenate(classes), np.concatenate(weights))


def _concatenate_categorical_splits(
    parts: Sequence[CategoricalSplits], offsets: list[int]
) -> CategoricalSplits:
    split_indices, *columns = zip(*parts, strict=True)
    return CategoricalSplits(
        *map(np.concatenate, (list(_add_offsets(split_indices, offsets)), *columns))
    )


def _concatenate_surrogates(parts: list[SurrogateSplits], offsets: list[int]) -> SurrogateSplits:
    nodes, *columns, categories = zip(*parts, strict=True)
    if not any(map(len, nodes)):
        return NO_SURROGATES
    joined = map(np.concatenate, (list(_add_offsets(nodes, offsets)), *columns))
    return SurrogateSplits._make(
        [
            *joined,
            _concatenate_categorical_splits(categories, _compute_offsets(list(map(len, nodes)))),
        ]
    )
