"""Helpers shared by the classification criteria."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.jit import device_function


@device_function
def find_majority_class(totals: Array) -> float:
    """Return the first label with the largest weight. `totals[0]` is the node's total weight."""
    best_index = 1
    for k in range(2, len(totals)):
        if totals[k] > totals[best_index]:
            best_index = k
    return float(best_index - 1)
