"""The part of the SHAP computation that depends only on the trees.

An *edge* leads into a node, and has the feature that the node's parent splits on. A node's *level*
is its depth, so the edges of one path have distinct levels.
"""

from __future__ import annotations

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.jit import compile_for_cpu

EDGE = np.dtype(
    [
        # The product of the branch fractions of this feature's edges, from the root to this one.
        ("cover", np.float64),
        ("previous_cover", np.float64),  # The same product without this edge.
        ("previous_level", np.int32),  # Of this feature's previous edge on the path, or 0.
        ("n_path_features", np.int32),  # The distinct features from the root to this edge.
    ]
)
# Replaces a cover of 0, as the kernel divides by covers. The resulting error is far below rounding.
MIN_COVER = 2.0**-500


@compile_for_cpu
def describe_edges(
    parents: Array,
    features: Array,
    fractions: Array,
    depths: Array,
    edges: StructArray,
    path: Array,
    feature_levels: Array,
) -> None:
    """Write the edge of each node. The nodes are in depth-first order.

    `path` is scratch for the node of each level. `feature_levels`, which must be zeros, is scratch
    for the level of each feature's last edge on the path.
    """
    level = 0
    for node in range(len(parents)):
        while level >= max(depths[node], 1):
            feature_levels[features[path[level - 1]]] = edges[path[level]]["previous_level"]
            level -= 1
        level, edge = depths[node], edges[node]
        path[level] = node
        if level == 0:
            edge["cover"], edge["previous_cover"] = 1.0, 1.0
            edge["previous_level"], edge["n_path_features"] = 0, 0
            continue
        feature = features[parents[node]]
        previous_level, feature_levels[feature] = feature_levels[feature], level
        edge["previous_level"] = previous_level
        edge["previous_cover"] = edges[path[previous_level]]["cover"]
        edge["cover"] = max(edge["previous_cover"] * fractions[node], MIN_COVER)
        edge["n_path_features"] = edges[parents[node]]["n_path_features"] + (previous_level == 0)
