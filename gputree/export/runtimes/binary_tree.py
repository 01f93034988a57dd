"""`BinaryTree`, a tree reduced to the splits that ONNX and Treelite have.

A split tests `value <= threshold` or membership in a set of category codes, and has a default
child for missing values.
"""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

import numpy as np

from gputree.export.ensemble import NamedEnsemble
from gputree.model.tree import LEAF, Tree
from gputree_kernels.core.arrays import Array


class BinaryTree(NamedTuple):
    """Arrays by node. The nodes of the original tree keep their IDs, and added nodes follow."""

    feature: Array
    threshold: Array
    true_child: Array  # `LEAF` at a leaf.
    false_child: Array
    is_missing_true: Array  # Whether a missing value takes `true_child`.
    categories: dict[int, list[int]]  # By categorical split: the codes that take `true_child`.


def check_missing_strategy(ensemble: NamedEnsemble, format_name: str) -> None:
    """Raise unless every split sends its missing values to one fixed child."""
    for named_tree in ensemble.trees:
        tree = named_tree.tree
        if len(tree.surrogates.node) or (named_tree.is_fractional and tree.node_count > 1):
            raise ValueError(
                f"{format_name} cannot express missing={tree.missing!r}, since each of its splits "
                "sends all missing values to one child. Fit a model with missing='learn', or "
                "export to SQL, Python or JSON."
            )


def binarize_tree(tree: Tree) -> BinaryTree:
    """Convert `tree`. A split with k > 2 branches becomes a balanced subtree of k - 1 splits."""
    splits: dict[int, tuple[int, int, int]] = {}  # By node: its feature and its two children.
    categories: dict[int, list[int]] = {}
    node_count = tree.node_count
    for node in np.flatnonzero(np.isnan(tree.threshold)).tolist():
        children = tree.children(node)
        codes: dict[int, list[int]] = {child: [] for child in children}
        for code, branch in zip(*(array.tolist() for array in tree.levels.of(node)), strict=True):
            codes[children[branch]].append(code)
        # Last, the default child is on every false side, where unlisted and missing values go.
        children.append(children.pop(tree.blank_branch[node]))
        stack = [(node, children)]
        while stack:
            split, children = stack.pop()
            middle, half_roots = len(children) // 2, []
            halves = children[:middle], children[middle:]
            for half in halves:
                if len(half) == 1:
                    half_roots.append(half[0])
                else:
                    half_roots.append(node_count)
                    stack.append((node_count, half))
                    node_count += 1
            splits[split] = (tree.feature[node], half_roots[0], half_roots[1])
            categories[split] = sorted(chain.from_iterable(map(codes.__getitem__, halves[0])))

    def extend_array(values: Array) -> Array:
        return np.concatenate([values, np.zeros(node_count - tree.node_count, values.dtype)])

    feature, true_child, false_child = map(
        extend_array, (tree.feature, tree.children_left, tree.children_right)
    )
    threshold, is_missing_true = map(extend_array, (tree.threshold, tree.missing_go_to_left > 0))
    for split, fields in splits.items():
        feature[split], true_child[split], false_child[split] = fields
        threshold[split], is_missing_true[split] = 0.0, False
    return BinaryTree(feature, threshold, true_child, false_child, is_missing_true, categories)


def compute_subtree_maxima(tree: BinaryTree, leaf_values: Array) -> Array:
    """Return the maximum of `leaf_values`, which has an element per node, below each node."""
    levels = [np.zeros(1, np.intp)]
    while len(splits := levels[-1][tree.true_child[levels[-1]] != LEAF]):
        levels[-1:] = splits, np.concatenate([tree.true_child[splits], tree.false_child[splits]])
    maxima = leaf_values.copy()
    for splits in reversed(levels[:-1]):
        maxima[splits] = np.maximum(
            maxima[tree.true_child[splits]], maxima[tree.false_child[splits]]
        )
    return maxima
