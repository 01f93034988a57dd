"""Each numeric output of a tree, forest or boosted model, as a sum of leaf values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.model.predict import has_dense_probabilities
from gputree.model.structure import group_nodes_by_depth
from gputree.model.tree import LEAF, Tree
from gputree_kernels.core.arrays import Array


class TreeOutput(NamedTuple):
    """`offset` plus the sum of `node_values[leaf]` over the trees at `tree_indices`."""

    trees: Tree
    node_values: Array
    tree_indices: slice = slice(None)
    offset: float = 0.0


class AveragedOutputs(NamedTuple):
    """The mean of the trees' `node_values`: one output per target, or per class of each target."""

    trees: Tree

    def count_outputs(self) -> int:
        return sum(self.trees.leaf_classes.n_classes) or self.trees.n_outputs

    def build_output(self, index: int) -> TreeOutput:
        trees = self.trees
        if has_dense_probabilities(trees):
            node_values = trees.node_values[:, index]
        else:
            node_values = trees.leaf_shares[:, [index]].toarray()[:, 0]
        return TreeOutput(trees, node_values / trees.n_roots)


class BoostedOutputs(NamedTuple):
    """The raw predictions: one output per tree of a round."""

    trees: Tree
    learning_rates: Array
    offsets: Array

    def count_outputs(self) -> int:
        return len(self.offsets)

    def build_output(self, index: int) -> TreeOutput:
        rounds = ((self.trees.parent == LEAF).cumsum() - 1) // len(self.offsets)
        node_values = self.trees.prediction * self.learning_rates[rounds]
        tree_indices = slice(index, None, len(self.offsets))
        return TreeOutput(self.trees, node_values, tree_indices, float(self.offsets[index]))


type ModelOutputs = AveragedOutputs | BoostedOutputs


def compute_expected_values(outputs: ModelOutputs) -> Array:
    """Return the mean of each output, with each leaf weighted by its training weight."""
    trees = outputs.trees
    covers = np.where(trees.parent == LEAF, 1.0, trees.compute_branch_fractions())
    for nodes in group_nodes_by_depth(trees)[1:]:
        covers[nodes] *= covers[trees.parent[nodes]]
    covers *= trees.is_leaf
    roots, means = np.flatnonzero(trees.parent == LEAF), []
    for output in map(outputs.build_output, range(outputs.count_outputs())):
        tree_means = np.add.reduceat(covers * output.node_values, roots)
        means.append(output.offset + tree_means[output.tree_indices].sum())
    return np.array(means)
