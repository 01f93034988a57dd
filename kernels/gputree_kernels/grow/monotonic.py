"""`monotonic_cst`: a split on a constrained feature bounds its children at their midpoint.

The bounded value is the prediction, or the probability of class 0.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Float64Array
from gputree_kernels.core.frontier import NO_PARENT, FrontierArrays
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_int64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.scan import MonotonicConstraints


class NodeBounds(NamedTuple):
    limits: Float64Array  # By node ID: low and high.
    root_limits: tuple[float, float]
    is_classification: bool
    centers: Array  # By node index, if the splitter compares medians. Otherwise empty.


@device_function
def narrow_bounds(
    low: float, high: float, left_value: float, right_value: float, side: int
) -> tuple[float, float]:
    """Return a child's bounds. `side` is positive if it must have the lower value of the two."""
    midpoint = multiply_unfused(left_value, 0.5) + multiply_unfused(right_value, 0.5)
    midpoint = min(max(midpoint, low), high)
    return midpoint if side < 0 else low, midpoint if side > 0 else high


@device_function
def _get_unclipped_value(frontier: FrontierArrays, node: Record, bounds: NodeBounds) -> float:
    if bounds.is_classification:
        return frontier.totals[node["first_sum"] + 1] / frontier.totals[node["first_sum"]]  # type: ignore[no-any-return]
    return frontier.records[node["id"]]["prediction"]  # type: ignore[no-any-return]


@device_function
def compute_node_bounds(
    index: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    bounds: NodeBounds,
    constraints: MonotonicConstraints,
) -> None:
    """Narrow a node's inherited bounds, and write them to `constraints` in its fixed point."""
    node, (low, high) = frontier.nodes[index], bounds.root_limits
    if node["parent"] != NO_PARENT:
        parent = frontier.records[node["parent"]]
        low, high = bounds.limits[node["parent"], 0], bounds.limits[node["parent"], 1]
        direction = to_int64(constraints.monotonic_cst[parent["feature"]])
        if direction != 0:
            branch = node["id"] - parent["first_child"]
            left_value = _get_unclipped_value(frontier, frontier.nodes[index - branch], bounds)
            right_value = _get_unclipped_value(frontier, frontier.nodes[index - branch + 1], bounds)
            side = direction * (1 - 2 * branch)
            low, high = narrow_bounds(low, high, left_value, right_value, side)
    bounds.limits[node["id"], 0], bounds.limits[node["id"], 1] = low, high
    for k in range(2):
        limit = bounds.limits[node["id"], k]
        if len(bounds.centers):
            limit = multiply_unfused(limit - bounds.centers[index], node["target_scale"])
        elif not bounds.is_classification:
            limit = multiply_unfused(limit - node["target_offset"], node["target_scale"])
            limit = multiply_unfused(limit, node["quantization_steps"])
        constraints.bounds[index, k] = limit
