"""Weakest-link pruning: the `ccp_alpha` at which each split is pruned, in O(n log n).

A link is a split together with the descendant splits that are pruned with it. A subtree's links
form a skew heap, largest alpha first. A split absorbs the links below it whose alpha is at least
its own, since they cannot be pruned later than it, and then becomes the root of the heap.
"""

from __future__ import annotations

import numpy as np

from gputree_kernels.core.arrays import Array, Float64Array, StructArray
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import compile_for_cpu, device_function

NO_LINK = -1
LINK = np.dtype(
    [
        ("alpha", np.float64),
        ("gain", np.float64),
        ("tolerance", np.float64),  # A bound on the rounding error of `gain`.
        ("n_leaves", np.int32),  # The leaves that it adds to the tree. 0 for a leaf.
        ("head", np.int32),  # The split that absorbed this one, or itself.
        ("left", np.int32),
        ("right", np.int32),
    ]
)


@device_function
def _merge_heaps(links: StructArray, first: int, second: int) -> int:
    if first == NO_LINK or second == NO_LINK:
        return max(first, second)
    if links[to_uint64(first)]["alpha"] < links[to_uint64(second)]["alpha"]:
        first, second = second, first
    root = first
    while True:
        link = links[to_uint64(first)]
        first, link["right"] = to_int64(link["right"]), link["left"]
        if first == NO_LINK:
            link["left"] = second
            return root
        if links[to_uint64(first)]["alpha"] < links[to_uint64(second)]["alpha"]:
            first, second = second, first
        link["left"] = first


@compile_for_cpu
def find_links(ends: Array, gains: Float64Array, tolerances: Array, links: StructArray) -> None:
    for node in range(len(ends) - 1, -1, -1):
        heap, child, n_leaves = to_int64(NO_LINK), node + 1, to_int64(-1)
        while child < ends[node]:
            if ends[child] > child + 1:
                heap = _merge_heaps(links, heap, child)
            child, n_leaves = ends[child], n_leaves + 1
        gain, tolerance = (
            (gains[node], tolerances[node]) if gains[node] > tolerances[node] else (0.0, 0.0)
        )
        while heap != NO_LINK and links[heap]["alpha"] >= gain / n_leaves:
            descendant = links[heap]
            gain, tolerance = gain + descendant["gain"], tolerance + descendant["tolerance"]
            n_leaves, descendant["head"] = n_leaves + descendant["n_leaves"], node
            heap = _merge_heaps(links, to_int64(descendant["left"]), to_int64(descendant["right"]))
        link = links[node]
        link["alpha"], link["gain"], link["tolerance"] = gain / max(n_leaves, 1), gain, tolerance
        link["n_leaves"], link["head"] = max(n_leaves, 0), node
        link["left"], link["right"] = heap, NO_LINK


@compile_for_cpu
def assign_path_steps(
    links: StructArray,
    heads: Array,
    steps: Array,
    alphas: Array,
    min_alphas: Array,
    gains: Float64Array,
    n_leaves: Array,
) -> int:
    """Assign each split its step, from 1, and total each step. `heads` is in ascending alpha."""
    step, step_limit = 0, -1.0
    for head in heads:
        link = links[head]
        tolerance = link["tolerance"] / link["n_leaves"]
        if link["alpha"] - tolerance > step_limit:
            step += 1
            alphas[step], min_alphas[step] = link["alpha"], link["alpha"] - tolerance
        steps[head], step_limit = step, link["alpha"] + tolerance
        gains[step] += link["gain"]
        n_leaves[step] += link["n_leaves"]
    for node in range(len(links)):
        steps[node] = steps[links[node]["head"]]
    return step + 1
