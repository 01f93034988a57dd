"""The features on which each node may split: `max_features_per_tree` and `interaction_cst`.

A set of features is a bitset of int64 words.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Int64Array
from gputree_kernels.core.frontier import NO_PARENT, FrontierArrays
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64
from gputree_kernels.core.random import PERMUTED, derive_key, sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function


class FeatureSets(NamedTuple):
    n_features: int
    n_tree_features: int
    max_path_features: int  # The limit on distinct features between the root and a leaf.
    groups: Int64Array  # The features of a path must be a subset of one row.
    tree_features: Int64Array  # A row per tree, written at its root.
    path_features: Int64Array  # Scratch, with a row per node.


@device_function
def _sample_tree_features(root: Record, sets: FeatureSets) -> None:
    words, node_key = sets.tree_features[root["tree"]], root["key"]
    for word in range(len(words)):
        words[word] = 0
    root["key"] = derive_key(~node_key, 0)  # Independent of the root's own `max_features` sample.
    for index in range(sets.n_tree_features):
        feature = sample_feature(root, index, sets.n_features, PERMUTED)
        words[feature >> 6] |= to_int64(1) << (feature & 63)
    root["key"] = node_key


@device_function
def write_allowed_features(
    index: int, group: ThreadGroup, frontier: FrontierArrays, sets: FeatureSets, out: Int64Array
) -> None:
    """Write a node's row of `SplitContext.allowed_features`."""
    node, path, allowed = frontier.nodes[index], sets.path_features[index], out[index]
    if node["parent"] == NO_PARENT:
        _sample_tree_features(node, sets)
    for word in range(len(path)):
        path[word] = allowed[word] = 0
    ancestor, n_path_features = to_int64(node["parent"]), to_int64(0)
    while ancestor != NO_PARENT:
        feature = max(to_int64(frontier.records[ancestor]["feature"]), 0)
        n_path_features += 1 - (path[feature >> 6] >> (feature & 63) & 1)
        path[feature >> 6] |= to_int64(1) << (feature & 63)
        ancestor = to_int64(frontier.records[ancestor]["parent"])
    for row in range(len(sets.groups)):
        outside = to_int64(0)
        for word in range(len(path)):
            outside |= path[word] & ~sets.groups[row, word]
        for word in range(len(path) if outside == 0 else 0):
            allowed[word] |= sets.groups[row, word]
    for word in range(len(path)):
        candidates = allowed[word] if n_path_features < sets.max_path_features else path[word]
        allowed[word] = candidates & sets.tree_features[node["tree"], word]
