"""Ranking each node's samples by target, and computing the node's median and impurity."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import quantize_weighted
from gputree_kernels.core.layout import get_sample_index
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.targets import get_sample_weight

N_NODE_VALUES = 3
MEDIAN, MEAN_DISTANCE, CENTER = range(N_NODE_VALUES)


class RankedTargets(NamedTuple):
    """`ranks` and `scaled_targets` have shape (n_outputs, n_samples)."""

    ranks: Array  # Relative to the node's `begin`.
    scaled_targets: Array  # By rank: (target - center) * target_scale.
    weights: Array | None  # By sample index.
    ties_share_rank: bool  # Whether equal targets all get the rank of the first.


@device_function
def compute_median_weights(total_weight: int) -> tuple[int, int]:
    """Return twice the cumulative weights at which the lower and upper median are reached.

    The tolerance lets weights such as 0.1 + 0.2 balance 0.3 despite rounding. Integer weights have
    so small a total that their tolerance is 0.
    """
    tolerance = total_weight >> 40
    return total_weight - tolerance, total_weight + tolerance + 1


@device_function
def _find_weight_position(
    weights: Array | None, keys: Array, position: int, twice_weight: int
) -> int:
    """Return the position at which the weight summed from `position` reaches `twice_weight / 2`."""
    cumulative_weight = get_sample_weight(weights, keys[position])
    while 2 * cumulative_weight < twice_weight:
        position += 1
        cumulative_weight += get_sample_weight(weights, keys[to_uint64(position)])
    return position


@device_function
def rank_targets(
    item: int,
    group: ThreadGroup,
    nodes: Array,
    samples: Array,
    sorted_columns: Array,
    values: Array,
    ranked: RankedTargets,
    node_values: Array,
) -> None:
    """For one output of one node, fill `ranked` and write the `N_NODE_VALUES` to `node_values`."""
    output = item // len(nodes)
    node_id = item - output * len(nodes)
    node, keys, scaled = nodes[node_id], sorted_columns[output], ranked.scaled_targets[output]
    begin, end = to_int64(node["begin"]), to_int64(node["end"])
    if keys[begin] >> 32 == keys[end - 1] >> 32:  # A constant column has stale payloads.
        node_values[node_id, output, MEDIAN] = values[samples[begin] >> 32, output] + 0.0
        node_values[node_id, output, MEAN_DISTANCE] = node_values[node_id, output, CENTER] = 0.0
        for position in range(begin, end):
            ranked.ranks[output, position], scaled[position] = position - begin, 0.0
        return
    low = values[samples[get_sample_index(keys[begin])] >> 32, output]
    high = values[samples[get_sample_index(keys[end - 1])] >> 32, output]
    center, rank, total_weight = min(max(0.0, low), high), 0, 0
    for position in range(begin, end):
        key = keys[to_uint64(position)]
        is_tied = ranked.ties_share_rank and key >> 32 == keys[to_uint64(begin + rank)] >> 32
        rank = rank if is_tied else position - begin
        ranked.ranks[output, get_sample_index(key)] = rank
        value = values[to_uint64(samples[get_sample_index(key)] >> 32), output]
        scaled[to_uint64(position)] = multiply_unfused(value - center, node["target_scale"])
        total_weight += get_sample_weight(ranked.weights, key)

    lower_weight, upper_weight = compute_median_weights(total_weight)
    first = _find_weight_position(ranked.weights, keys, begin, lower_weight)
    last = _find_weight_position(ranked.weights, keys, begin, upper_weight)
    lower = values[samples[get_sample_index(keys[first])] >> 32, output]
    upper = values[samples[get_sample_index(keys[last])] >> 32, output]
    cost, middle = 0, _find_weight_position(ranked.weights, keys, begin, total_weight)
    for position in range(begin, end):
        distance = abs(scaled[to_uint64(position)] - scaled[to_uint64(middle)])
        cost += quantize_weighted(
            distance, get_sample_weight(ranked.weights, keys[position]), node["quantization_steps"]
        )
    median = (
        lower if lower == upper else multiply_unfused(lower, 0.5) + multiply_unfused(upper, 0.5)
    )
    node_values[node_id, output, MEDIAN] = median + 0.0
    node_values[node_id, output, CENTER] = center
    node_values[node_id, output, MEAN_DISTANCE] = (
        cost / total_weight / node["quantization_steps"] / node["target_scale"]
    )
