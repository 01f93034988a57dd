"""Conversion of a `Tree` to the node records that the prediction kernels read.

A *layout* stores the nodes in *layout order*, in which siblings are adjacent. `node_ids` maps a
layout index to the tree's node ID, and `layout_indices` is its inverse. There are two layouts:

- `BinaryLayout`: two-way splits, with each category subset as a bit set.
- `GeneralLayout`: slower, but also supports multiway splits, surrogates and fractional missing
  values.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.model.protocols import TreeView
from gputree_kernels.core.arrays import Array, IndexArray, StructArray
from gputree_kernels.predict.binary import CATEGORICAL_PREDICTOR_NODE, PREDICTOR_NODE, BinaryLayout
from gputree_kernels.predict.general import GENERAL_NODE, NO_BRANCH, SPLIT_CONDITION, GeneralLayout

# A split's branches are indexed by code, instead of searched, if that table is at most this long.
DIRECT_TABLE_SIZE, DIRECT_TABLE_SIZE_PER_CATEGORY = 64, 4
# Category subsets are stored as bit sets if all of them take at most this many 64-bit words.
SUBSET_WORDS, SUBSET_WORDS_PER_CATEGORY = 2**17, 6

type Layout = BinaryLayout | GeneralLayout


class CompactLayout(NamedTuple):
    """A layout for a table of only the features that the tree reads."""

    features: IndexArray
    layout: Layout


def build_layout(tree: TreeView) -> tuple[Layout, IndexArray]:
    """Return the fastest layout that supports `tree`, and the node ID at each layout index."""
    node_ids, layout_indices = _compute_layout_order(tree)
    is_binary = tree.node_count == 2 * int(tree.is_leaf.sum()) - tree.n_roots
    if is_binary and not len(tree.surrogates.node) and tree.missing != "fractional":
        # The index in `tree.levels` of the last category of each categorical split.
        last_indices = np.flatnonzero(np.diff(tree.levels.split_index, append=-1))
        n_words = (tree.levels.code[last_indices] + 1) // 64 + 1
        max_words = SUBSET_WORDS + SUBSET_WORDS_PER_CATEGORY * len(tree.levels.code)
        if n_words.sum(dtype=np.int64) <= max_words:
            return _build_binary_layout(tree, layout_indices, last_indices, n_words), node_ids
    return build_general_layout(tree)


def _compute_layout_order(tree: TreeView) -> tuple[IndexArray, IndexArray]:
    node_ids = np.argsort(tree.parent, kind="stable")
    layout_indices = np.empty_like(node_ids)
    layout_indices[node_ids] = np.arange(len(node_ids))
    return node_ids, layout_indices


def _build_binary_layout(
    tree: TreeView, layout_indices: IndexArray, last_indices: IndexArray, n_words: Array
) -> BinaryLayout:
    dtype = CATEGORICAL_PREDICTOR_NODE if len(last_indices) else PREDICTOR_NODE
    nodes = np.zeros(tree.node_count, dtype)
    nodes["threshold"], nodes["column"] = np.inf, max(tree.feature[0], 0)
    nodes["link"] = 2 * np.arange(tree.node_count)
    split_ids = np.flatnonzero(~tree.is_leaf)
    indices = layout_indices[split_ids]
    nodes["threshold"][indices] = tree.threshold[split_ids]
    nodes["column"][indices] = tree.feature[split_ids]
    nodes["link"][indices] = 2 * layout_indices[split_ids + 1] + tree.blank_branch[split_ids]
    if len(last_indices) == 0:
        return BinaryLayout(nodes, None)

    categories = tree.levels
    categorical_ids = categories.split_index[last_indices]
    indices = layout_indices[categorical_ids]
    first_words = 1 + np.cumsum(n_words, dtype=np.int64) - n_words
    nodes["threshold"][indices] = np.inf
    nodes["first_bit"][indices] = 64 * first_words
    nodes["last_code"][indices] = categories.code[last_indices] + 1
    # Every bit starts as the default branch, which the categories that are not listed keep.
    bits = np.append(0, -tree.blank_branch[categorical_ids].astype(np.int64).repeat(n_words))
    words = first_words.repeat(np.diff(last_indices, prepend=-1)) + (categories.code >> 6)
    flips = (categories.branch ^ tree.blank_branch[categories.split_index]).astype(np.int64)
    np.bitwise_xor.at(bits, words, flips << categories.code % 64)
    return BinaryLayout(nodes, bits)


def build_general_layout(tree: TreeView) -> tuple[GeneralLayout, IndexArray]:
    """Return the layout that supports any tree, and the node ID at each layout index."""
    node_ids, layout_indices = _compute_layout_order(tree)
    n_nodes, surrogates = tree.node_count, tree.surrogates
    parent_ids = tree.parent[node_ids[tree.n_roots :]]
    nodes = np.zeros(n_nodes, GENERAL_NODE)
    nodes["first_child"] = layout_indices[np.minimum(node_ids + 1, n_nodes - 1)]
    nodes["n_children"] = np.bincount(parent_ids, minlength=n_nodes)[node_ids]
    nodes["default_branch"] = tree.blank_branch[node_ids]
    nodes["first_surrogate"] = n_nodes + np.searchsorted(surrogates.node, node_ids)
    nodes["last_surrogate"] = n_nodes + np.searchsorted(surrogates.node, node_ids, "right")
    nodes["parent"][tree.n_roots :] = layout_indices[parent_ids]
    nodes["fraction"] = tree.compute_branch_fractions()[node_ids]

    conditions = np.zeros(n_nodes + len(surrogates.node), SPLIT_CONDITION)
    features = np.where(tree.is_leaf, max(tree.feature[0], 0), tree.feature)
    conditions["column"] = np.concatenate([features[node_ids], surrogates.feature])
    conditions["threshold"] = np.concatenate([tree.threshold[node_ids], surrogates.threshold])
    conditions["is_reversed"][n_nodes:] = surrogates.is_reversed
    primary = tree.levels.reindex(layout_indices)
    surrogate = surrogates.levels._replace(split_index=surrogates.levels.split_index + n_nodes)
    categories = map(np.concatenate, zip(primary, surrogate, strict=True))
    codes, branches = _build_category_tables(conditions, *categories)
    return GeneralLayout(nodes, conditions, codes, branches), node_ids


def _build_category_tables(
    conditions: StructArray, split_index: IndexArray, code: IndexArray, branch: IndexArray
) -> tuple[Array, Array]:
    """Return `GeneralLayout.codes` and `.branches`, and write each condition's span in them."""
    counts = np.bincount(split_index, minlength=len(conditions))
    spans = np.zeros(len(conditions), np.int64)
    spans[counts > 0] = code[np.cumsum(counts)[counts > 0] - 1] + 1
    is_direct = spans <= DIRECT_TABLE_SIZE + DIRECT_TABLE_SIZE_PER_CATEGORY * counts
    sizes = np.where(is_direct, spans, counts)
    conditions["is_direct"], conditions["n_categories"] = is_direct, sizes
    conditions["first_category"] = np.cumsum(sizes) - sizes
    ranks = np.arange(len(code)) - (np.cumsum(counts) - counts)[split_index]
    offsets = np.where(is_direct[split_index], code, ranks)
    offsets += conditions["first_category"][split_index]
    codes, branches = np.full((2, sizes.sum() + 1), NO_BRANCH, np.int32)
    codes[offsets], branches[offsets] = code, branch
    return codes, branches


def build_compact_layout(layout: Layout) -> CompactLayout:
    if isinstance(layout, GeneralLayout):
        layout = layout._replace(conditions=(records := layout.conditions.copy()))
    else:
        layout = layout._replace(nodes=(records := layout.nodes.copy()))
    features, records["column"] = np.unique(records["column"], return_inverse=True)
    return CompactLayout(features, layout)
