"""Absolute-error costs: of every prefix of a sequence, and of a node about a given prediction."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import quantize_weighted, round_to_int
from gputree_kernels.core.layout import Record, Tiling, get_sample_index, get_tile_range
from gputree_kernels.core.primitives import atomic_add, multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.absolute_error.ranks import compute_median_weights
from gputree_kernels.targets import get_sample_weight

_BEFORE, _AFTER = 0, 1
_WEIGHT, _TARGET_SUM = 0, 1


class NodeSequence(NamedTuple):
    """One output of one node. The arrays start at the node, except `ranks` and `weights`."""

    sequence: Array
    length: int
    ranks: Array
    scaled_targets: Array
    weights: Array | None
    row: int  # The row of the scratch arrays.
    first: int  # The node's offset in that row. It has two more elements than samples.


@interface
class PrefixCostAlgorithm(Protocol):
    """An algorithm that tracks the median of a sequence's prefixes."""

    def compute_prefix_costs(
        self, node: Record, source: NodeSequence, costs: Array, medians: Array
    ) -> None:
        """Write the cost, and optionally the median, of each prefix at the index of its length."""


class LinkedListMedian(NamedTuple):
    """For equal weights, in O(n): unlinks samples from a list sorted by target.

    Samples are removed from the end of the sequence, and each removal moves the lower median by at
    most one link.
    """

    links: Array

    def compute_prefix_costs(
        self, node: Record, source: NodeSequence, costs: Array, medians: Array
    ) -> None:
        links = self.links[source.row, source.first :]
        targets = source.scaled_targets
        steps = node["quantization_steps"]
        n = source.length
        middle, total, lower_sum = (n + 1) >> 1, 0, 0
        for index in range(1, n + 1):  # A list index is a rank plus one.
            links[to_uint64(index), _BEFORE], links[to_uint64(index), _AFTER] = index - 1, index + 1
            total += round_to_int(multiply_unfused(targets[to_uint64(index - 1)], steps))
            lower_sum = total if index == middle else lower_sum
        links[0, _AFTER] = 1
        for length in range(n, 0, -1):
            median = round_to_int(multiply_unfused(targets[to_uint64(middle - 1)], steps))
            costs[to_uint64(length)] = total - 2 * lower_sum + (length & 1) * median
            if length == 1:
                break
            index = 1 + to_int64(
                source.ranks[get_sample_index(source.sequence[to_uint64(length - 1)])]
            )
            value = round_to_int(multiply_unfused(targets[to_uint64(index - 1)], steps))
            is_low = to_int64(index <= middle)
            total, lower_sum = total - value, lower_sum - value * is_low
            # Branchless in `is_low`, which would be mispredicted half the time.
            if length & 1:
                lower_sum -= median * (1 - is_low)
                middle += (links[to_uint64(middle), _BEFORE] - middle) * to_int64(index >= middle)
            else:
                successor = to_int64(links[to_uint64(middle), _AFTER])
                lower_sum += (
                    round_to_int(multiply_unfused(targets[to_uint64(successor - 1)], steps))
                    * is_low
                )
                middle += (successor - middle) * is_low
            before, after = links[to_uint64(index), _BEFORE], links[to_uint64(index), _AFTER]
            links[to_uint64(before), _AFTER], links[to_uint64(after), _BEFORE] = after, before


@device_function
def _search_fenwick_tree(tree: Array, n: int, step: int, twice_weight: int) -> tuple[int, int, int]:
    """Find the first rank at which twice the cumulative weight reaches `twice_weight`.

    Return that rank, and the weight and target sum of the lower ranks.
    """
    rank = weight = target_sum = 0
    while step > 0:
        index = to_uint64(min(rank + step, n))
        is_below = to_int64(rank + step <= n) & to_int64(
            2 * (weight + tree[index, _WEIGHT]) < twice_weight
        )
        weight = weight + is_below * tree[index, _WEIGHT]
        target_sum = target_sum + is_below * tree[index, _TARGET_SUM]
        rank, step = rank + is_below * step, step >> 1
    return rank, weight, target_sum


class FenwickTreeMedian(NamedTuple):
    """For any weights, in O(n log n): adds samples to a Fenwick tree of sums indexed by rank."""

    trees: Array
    writes_medians: bool

    def compute_prefix_costs(
        self, node: Record, source: NodeSequence, costs: Array, medians: Array
    ) -> None:
        tree = self.trees[source.row, source.first :]
        targets = source.scaled_targets
        steps = node["quantization_steps"]
        n = source.length
        for index in range(n + 1):
            tree[to_uint64(index), _WEIGHT] = tree[to_uint64(index), _TARGET_SUM] = 0
        top_bit, total_weight, total_sum = 1, 0, 0
        while 2 * top_bit <= n:
            top_bit *= 2
        for length in range(1, n + 1):
            key = source.sequence[to_uint64(length - 1)]
            index = 1 + to_int64(source.ranks[get_sample_index(key)])
            weight = get_sample_weight(source.weights, key)
            target_sum = quantize_weighted(targets[to_uint64(index - 1)], weight, steps)
            total_weight, total_sum = total_weight + weight, total_sum + target_sum
            while index <= n:
                tree[to_uint64(index), _WEIGHT] += weight
                tree[to_uint64(index), _TARGET_SUM] += target_sum
                index += index & -index
            rank, weight_below, sum_below = _search_fenwick_tree(tree, n, top_bit, total_weight)
            median = targets[to_uint64(rank)]
            excess = quantize_weighted(median, total_weight - 2 * weight_below, steps)
            costs[to_uint64(length)] = total_sum - 2 * sum_below - excess
            if self.writes_medians:
                lower_weight, upper_weight = compute_median_weights(total_weight)
                lower = targets[to_uint64(_search_fenwick_tree(tree, n, top_bit, lower_weight)[0])]
                upper = targets[to_uint64(_search_fenwick_tree(tree, n, top_bit, upper_weight)[0])]
                medians[to_uint64(length)] = multiply_unfused(lower + upper, 0.5)


@device_function
def sum_absolute_errors(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    samples: Array,
    targets: Array,
    weights: Array | None,
    predictions: Array,
    partial_sums: Array,
) -> None:
    """Sum in each node's fixed point. `predictions` must lie within the node's target range."""
    node_index, begin, end = get_tile_range(tiling, tile)
    node, total = tiling.nodes[node_index], to_int64(0)
    prediction = multiply_unfused(
        predictions[node_index] - node["target_offset"], node["target_scale"]
    )
    for position in range(begin + group.get_rank(), end, group.get_size()):
        target = targets[to_uint64(samples[to_uint64(position)] >> 32)]
        error = abs(
            multiply_unfused(target - node["target_offset"], node["target_scale"]) - prediction
        )
        total += quantize_weighted(
            error, get_sample_weight(weights, position << 1), node["quantization_steps"]
        )
    total = group.reduce_sum(total)
    if group.get_rank() == 0:
        atomic_add(partial_sums[group.worker_id % len(partial_sums)], node_index, total)
