"""The squared error of validation rows along an entire pruning path, in one pass.

Each function adds the error of the unpruned tree to `changes[0]`, and the increase at each step to
`changes[step]`. `values` has one row per node, and `targets` one per row of the table.
"""

from __future__ import annotations

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.predict.general import NO_BRANCH, GeneralLayout, find_branch

# Relative to the node's own value, which avoids cancellation.
RESIDUALS = np.dtype([("weight", np.float64), ("sum", np.float64)])
PENDING = np.dtype([("fraction", np.float64), ("step", np.int32), ("node", np.int32)])


@compile_for_cpu
def score_leaves(
    parents: Array,
    steps: Array,
    values: Array,
    leaves: Array,
    targets: Array,
    weights: Array,
    residuals: StructArray,
    changes: Array,
) -> None:
    """Score rows that reach one leaf each, for one output. `residuals` must start at zero."""
    for row in range(len(leaves)):
        sums, error = residuals[leaves[row]], targets[row] - values[leaves[row]]
        sums["weight"] += weights[row]
        sums["sum"] += weights[row] * error
        changes[0] += weights[row] * error * error
    for node in range(len(parents) - 1, 0, -1):
        sums, parent = residuals[node], parents[node]
        if sums["weight"] > 0:
            shift = values[node] - values[parent]
            change = shift * (2 * sums["sum"] + sums["weight"] * shift)
            changes[steps[parent]] += change
            residuals[parent]["weight"] += sums["weight"]
            residuals[parent]["sum"] += sums["sum"] + sums["weight"] * shift


@device_function
def _push_heap(heap: Array, size: int, step: int, node: int, fraction: float) -> None:
    while size > 0 and heap[(size - 1) >> 1]["step"] < step:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size]["step"], heap[size]["node"], heap[size]["fraction"] = step, node, fraction


@device_function
def _pop_heap(heap: Array, size: int) -> None:
    """Remove the root of the heap. `size` is the size after the removal."""
    index, child = 0, 1
    while child < size:
        child += heap[child + 1]["step"] > heap[child]["step"]
        if heap[child]["step"] <= heap[size]["step"]:
            break
        heap[index] = heap[child]
        index, child = child, 2 * child + 1
    heap[index] = heap[size]


@compile_for_cpu
def score_fractional(
    layout: GeneralLayout,
    table: Array,
    steps: Array,
    values: Array,
    targets: Array,
    weights: Array,
    heap: Array,
    errors: Array,
    changes: Array,
) -> None:
    """Score rows with fractional missing values: start at the root, and undo steps in reverse."""
    for row in range(len(table)):
        loss, size = 0.0, int(steps[0] > 0)
        for k in range(len(errors)):
            errors[k] = targets[row, k] - values[0, k]
            loss += errors[k] * errors[k]
        _push_heap(heap, 0, steps[0], 0, 1.0)
        while size:
            node_id, fraction, size = heap[0]["node"], heap[0]["fraction"], size - 1
            _pop_heap(heap, size)
            node, branch = layout.nodes[node_id], find_branch(layout, node_id, table, row)
            first_child = node["first_child"] + max(branch, 0)
            for child in range(
                first_child, first_child + (node["n_children"] if branch < 0 else 1)
            ):
                child_fraction = (
                    fraction * layout.nodes[child]["fraction"] if branch == NO_BRANCH else fraction
                )
                for k in range(len(errors)):
                    errors[k] -= child_fraction * (values[child, k] - values[node_id, k])
                if steps[child] > 0 and child_fraction > 0:
                    _push_heap(heap, size, steps[child], child, child_fraction)
                    size += 1
            pruned_loss, loss = loss, 0.0
            for k in range(len(errors)):
                loss += errors[k] * errors[k]
            changes[steps[node_id]] += weights[row] * (pruned_loss - loss)
        changes[0] += weights[row] * loss
