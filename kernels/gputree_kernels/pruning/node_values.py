"""The mean and median of every node, from samples given as a leaf, a weight and a target each."""

from __future__ import annotations

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.layout import Record
from gputree_kernels.jit import compile_for_cpu, device_function

MOMENTS = np.dtype([("weight", np.float64), ("mean", np.float64), ("squares", np.float64)])
# `balance` starts at half the node's weight. The middle values `low` and `high` start as NaN.
MEDIAN_STATE = np.dtype([(name, np.float64) for name in ("balance", "tolerance", "low", "high")])


@device_function
def _update_moments(moments: Record, weight: float, mean: float, squares: float) -> None:
    if weight > 0:
        delta, fraction = mean - moments["mean"], weight / (moments["weight"] + weight)
        moments["squares"] += squares + delta * delta * moments["weight"] * fraction
        moments["mean"] += delta * fraction
        moments["weight"] += weight


@compile_for_cpu
def add_moments(leaves: Array, weights: Array, targets: Array, moments: StructArray) -> None:
    for index in range(len(leaves)):
        _update_moments(moments[leaves[index]], weights[index], targets[index], 0.0)


@compile_for_cpu
def merge_moments(parents: Array, moments: StructArray) -> None:
    for node in range(len(parents) - 1, 0, -1):
        child = moments[node]
        _update_moments(moments[parents[node]], child["weight"], child["mean"], child["squares"])


@compile_for_cpu
def find_medians(
    parents: Array, leaves: Array, weights: Array, targets: Array, medians: StructArray
) -> None:
    """Update each node's median state. `targets` must be ascending, also across calls."""
    for index in range(len(leaves)):
        node = leaves[index]
        while node >= 0:
            median, node = medians[node], parents[node]
            median["balance"] -= weights[index]
            if np.isnan(median["low"]) and median["balance"] <= median["tolerance"]:
                median["low"] = targets[index]
            if np.isnan(median["high"]) and median["balance"] < -median["tolerance"]:
                median["high"] = targets[index]


@compile_for_cpu
def add_distances(
    parents: Array, leaves: Array, weights: Array, targets: Array, centers: Array, sums: Array
) -> None:
    for index in range(len(leaves)):
        node = leaves[index]
        while node >= 0:
            sums[node] += weights[index] * abs(targets[index] - centers[node])
            node = parents[node]
