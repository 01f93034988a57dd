"""Operations on a fitted tree, given as each node's parent. A parent precedes its children.

They also accept several concatenated trees, each with a root whose parent is -1.
"""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.jit import compile_for_cpu


@compile_for_cpu
def number_depth_first(parents: Array, new_ids: Array, next_child: Array) -> None:
    """Write depth-first `new_ids` for nodes in any order that keeps siblings in order."""
    for node in range(len(parents)):
        new_ids[node] = 1
    for node in range(len(parents) - 1, 0, -1):
        if parents[node] >= 0:
            new_ids[parents[node]] += new_ids[node]
    next_root = 0
    for node in range(len(parents)):
        size = new_ids[node]
        if parents[node] < 0:
            new_ids[node], next_root = next_root, next_root + size
        else:
            new_ids[node] = next_child[parents[node]]
            next_child[parents[node]] += size
        next_child[node] = new_ids[node] + 1


@compile_for_cpu
def measure_subtrees(parents: Array, depths: Array, ends: Array) -> None:
    for node in range(1, len(parents)):
        depths[node] = depths[parents[node]] + 1 if parents[node] >= 0 else 0
    for node in range(len(parents) - 1, 0, -1):
        if parents[node] >= 0:
            ends[parents[node]] = max(ends[parents[node]], ends[node])


@compile_for_cpu
def sum_subtrees(parents: Array, table: Array) -> None:
    for node in range(len(table) - 1, 0, -1):
        for k in range(table.shape[1] if parents[node] >= 0 else 0):
            table[parents[node], k] += table[node, k]


@compile_for_cpu
def inherit_values(parents: Array, weights: Array, table: Array) -> None:
    """Copy the parent's row of `table` to each node of weight 0."""
    for node in range(1, len(table)):
        if weights[node] == 0:
            for k in range(table.shape[1]):
                table[node, k] = table[parents[node], k]


@compile_for_cpu
def trace_paths(leaves: Array, parents: Array, starts: Array, paths: Array) -> None:
    for row in range(len(leaves)):
        node = leaves[row]
        for index in range(starts[row + 1] - 1, starts[row] - 1, -1):
            paths[index] = node
            node = parents[node]


@compile_for_cpu
def set_default_branches(parents: Array, weights: Array, branches: Array, scratch: Array) -> None:
    """Replace each negative element of `branches` with the node's last branch of maximum weight."""
    n_seen, max_weight_child = scratch[0], scratch[1]
    for node in range(len(parents)):
        n_seen[node], max_weight_child[node] = 0, (node + 1) * (branches[node] < 0)
        parent = parents[node]
        if parent >= 0 and max_weight_child[parent] > 0:
            if weights[node] >= weights[max_weight_child[parent]]:
                max_weight_child[parent], branches[parent] = node, n_seen[parent]
            n_seen[parent] += 1
