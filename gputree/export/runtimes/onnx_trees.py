"""The attributes of ONNX's `TreeEnsemble` operator, version 5.

A leaf of that operator adds one weight to one target. A tree whose leaves have several values is
therefore written in *layers*: layer `i` has each leaf's `i`-th nonzero value, and omits the
subtrees that have none. A forest of pure leaves needs one layer, however many classes it has.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gputree.export.runtimes.binary_tree import BinaryTree, binarize_tree, compute_subtree_maxima
from gputree.model.tree import LEAF, Tree
from gputree_kernels.core.arrays import Array

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_TENSOR_DTYPES = {
    "nodes_modes": np.uint8,
    "nodes_splits": np.float64,
    "leaf_weights": np.float64,
    "membership_values": np.float64,
}
# Protocol Buffers cannot serialize 2 GiB, and a split with its leaf takes up to 50 bytes.
MAX_BYTES, _BYTES_PER_SPLIT = 2**31 - 1, 50


def _separate_categorical_splits(tree: BinaryTree) -> BinaryTree:
    """Insert a split that is never true between categorical splits on the same feature.

    ONNX Runtime merges such a split with its false child if their true subtrees look equal, and
    does not compare the targets of the leaves. That would change predictions.
    """
    splits = np.array(list(tree.categories), np.intp)
    children = tree.false_child[splits]
    splits = splits[np.isin(children, splits) & (tree.feature[children] == tree.feature[splits])]
    count = len(splits)
    # The new splits are followed by their true children, which are leaves without a value.
    separators, leaf_markers = len(tree.feature) + np.arange(count), np.full(count, LEAF)
    false_child = np.concatenate([tree.false_child, tree.false_child[splits], leaf_markers])
    false_child[splits] = separators
    return tree._replace(
        feature=np.concatenate([tree.feature, np.tile(tree.feature[splits], 2)]),
        threshold=np.concatenate([tree.threshold, np.full(2 * count, -np.inf)]),
        true_child=np.concatenate([tree.true_child, separators + count, leaf_markers]),
        false_child=false_child,
        is_missing_true=np.concatenate([tree.is_missing_true, np.zeros(2 * count, bool)]),
    )


class TreeEnsembleBuilder:
    """Collects trees as the operator's attributes, which list splits and leaves separately."""

    def __init__(self) -> None:
        self._chunks: dict[str, list[Array]] = defaultdict(list)
        self._split_count = self._leaf_count = self._member_count = 0

    def add_tree(self, tree: Tree, leaf_values: csr_array) -> None:
        """Add a tree whose leaves add their row of `leaf_values` to the targets."""
        binary_tree = _separate_categorical_splits(binarize_tree(tree))
        value_counts = np.zeros(len(binary_tree.feature), np.intp)
        value_counts[: tree.node_count] = np.diff(leaf_values.indptr)
        layer_counts = compute_subtree_maxima(binary_tree, value_counts)
        splits = np.flatnonzero(binary_tree.true_child != LEAF)
        for layer in range(max(layer_counts[0], 1)):
            splits = splits[layer_counts[splits] > layer]
            leaves = self._add_splits(binary_tree, splits)
            has_value = value_counts[leaves] > layer
            offsets = leaf_values.indptr[leaves[has_value]] + layer
            weights, targets = np.zeros(len(leaves)), np.zeros(len(leaves), np.int64)
            weights[has_value] = leaf_values.data[offsets]
            targets[has_value] = leaf_values.indices[offsets]
            self._append(leaf_weights=weights, leaf_targetids=targets)
            self._leaf_count += len(leaves)
            if _BYTES_PER_SPLIT * self._split_count + 8 * self._member_count > MAX_BYTES:
                raise ValueError(
                    f"The model exceeds ONNX's limit of {MAX_BYTES:,} bytes. "
                    "Fit fewer or smaller trees, or use to_treelite."
                )

    def build_attributes(self) -> dict[str, Any]:
        """Return an array for each tensor attribute, and a list for each of the others."""
        arrays = {name: np.concatenate(chunks) for name, chunks in self._chunks.items()}
        return {
            name: array.astype(_TENSOR_DTYPES[name])
            if name in _TENSOR_DTYPES
            else array.astype(np.int64).tolist()
            for name, array in arrays.items()
        }

    def _add_splits(self, tree: BinaryTree, splits: Array) -> Array:
        """Add a tree of the sorted nodes `splits`, and return the nodes that are its leaves."""
        if len(splits):
            children = np.stack([tree.true_child[splits], tree.false_child[splits]])
            is_leaf = ~np.isin(children, splits)
            features = tree.feature[splits]
        else:  # A constant is a split whose branches both lead to one leaf.
            splits = features = np.zeros(1, np.intp)
            children, is_leaf = np.zeros((2, 1), np.intp), np.ones((2, 1), bool)
            tree = tree._replace(categories={})
        leaves = np.unique(children[is_leaf])
        child_indices = np.where(
            is_leaf,
            self._leaf_count + np.searchsorted(leaves, children),
            self._split_count + np.searchsorted(splits, children),
        )
        is_categorical = np.isin(splits, list(tree.categories))
        for split in splits[is_categorical].tolist():
            members = np.array([*tree.categories[split], np.nan])
            self._append(membership_values=members)
            self._member_count += len(members)
        self._append(
            tree_roots=np.array([self._split_count]),
            nodes_featureids=features,
            nodes_modes=np.where(is_categorical, _BRANCH_MEMBER, _BRANCH_LEQ),
            nodes_splits=tree.threshold[splits],
            nodes_missing_value_tracks_true=tree.is_missing_true[splits],
            nodes_truenodeids=child_indices[0],
            nodes_falsenodeids=child_indices[1],
            nodes_trueleafs=is_leaf[0],
            nodes_falseleafs=is_leaf[1],
        )
        self._split_count += len(splits)
        return leaves

    def _append(self, **attributes: Array) -> None:
        for name, values in attributes.items():
            self._chunks[name].append(values)
