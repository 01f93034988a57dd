"""Per-node decisions, in order: fixed-point scales, node statistics, which nodes to search, the
best of their candidate splits, and whether to accept it.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.fixed_point import (
    SUM_BITS,
    compute_scale,
    get_exponent_bound,
    power_of_two,
    scale_by_power_of_two,
    split_float,
)
from gputree_kernels.core.frontier import (
    MAX_SEARCH_PARTS,
    MIN_SEARCH_ITEMS,
    N_CANDIDATES,
    N_COPIES,
    N_NODES,
    N_PARTS,
    N_SEARCH_ITEMS,
    N_SPLIT,
    N_SPLITTABLE,
    N_SUMS,
    NO_PARENT,
    SEARCH_WORK,
    FrontierArrays,
)
from gputree_kernels.core.layout import LOW_HALF, NO_BRANCH, NO_FEATURE, Record, count_rows
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.criteria import LIMIT_MARGIN, Criterion
from gputree_kernels.grow.partition import (
    FRACTION_STEPS,
    HIGH,
    MAX_WEIGHT,
    NEGATED_MIN,
    TOTAL_WEIGHT,
)
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SearchResults,
    is_better_split,
    reduce_best_split,
    unpack_tie_break_key,
)

# A child keeps its parent's scales, which histogram subtraction needs, until its own would be this
# many times finer.
MAX_COARSENING = 2.0**10
# Keeps every priority within [2**13, 2**14), so all are rounded to the same precision.
PRIORITY_OFFSET = 3 * 2**12
# The fixed cost of searching one feature of one node, in samples.
FEATURE_OVERHEAD = 40


class StoppingCriteria(NamedTuple):
    max_depth: int
    min_rows_to_split: int
    min_weight: float  # Of a child.
    min_weight_fraction: float
    min_decrease: float
    max_features: int
    n_features: int
    shuffling: int
    n_outputs: int
    learns_missing: bool
    gain_degree: int  # Multiplying the targets by c multiplies a gain by c**gain_degree.
    is_multiway: Array  # By feature. Empty if every split is binary.


class ScaleRules(NamedTuple):
    has_integer_weights: bool
    has_sample_fractions: bool
    is_centered: bool


@device_function
def choose_scales(
    index: int, group: ThreadGroup, frontier: FrontierArrays, ranges: Array, rules: ScaleRules
) -> None:
    """Set a node's target range and fixed-point scales from `ranges`, and reset those."""
    node, n_nodes = frontier.nodes[index], frontier.status[N_NODES]
    low, high, max_weight, integer_weight = math.inf, -math.inf, 0.0, 0.0
    for copy in range(frontier.status[N_COPIES]):
        node_range = ranges[copy * n_nodes + index]
        low, high = min(low, -node_range[NEGATED_MIN]), max(high, node_range[HIGH])
        max_weight = max(max_weight, node_range[MAX_WEIGHT])
        integer_weight += node_range[TOTAL_WEIGHT]
        node_range[NEGATED_MIN] = node_range[HIGH] = -math.inf
        node_range[MAX_WEIGHT] = node_range[TOTAL_WEIGHT] = 0.0
    node["low"], node["high"] = low + 0.0, high + 0.0  # Turns -0.0 into 0.0.
    if rules.has_sample_fractions:
        n_rows = to_int64(multiply_unfused(integer_weight, 1 / FRACTION_STEPS))
        frontier.records[node["id"]]["n_rows"] = n_rows
    if rules.has_integer_weights:
        weight_scale, steps = 1.0, power_of_two(SUM_BITS - get_exponent_bound(integer_weight))
    else:
        row_bits = get_exponent_bound(float(count_rows(node)))
        weight_scale = power_of_two(SUM_BITS - row_bits - get_exponent_bound(max_weight))
        steps = 1.0
    # The target nearest to zero: adding the offset back to a mean then loses no precision.
    target_offset = min(max(0.0, low), high) if rules.is_centered else 0.0
    target_scale = compute_scale(max(high - target_offset, target_offset - low))
    coarsening = multiply_unfused(
        weight_scale / node["weight_scale"], steps / node["quantization_steps"]
    )
    if low < high:
        coarsening = multiply_unfused(coarsening, target_scale / node["target_scale"])
    node["is_rescaled"] = node["depth"] == 0 or coarsening > MAX_COARSENING
    if node["is_rescaled"]:
        node["weight_scale"], node["quantization_steps"] = weight_scale, steps
        node["target_offset"], node["target_scale"] = target_offset, target_scale


@interface
class TotalsSource(Protocol):
    def write_totals(self, frontier: FrontierArrays, node: Record) -> None:
        """Write the node's elements of `frontier.totals`, and the row count of its record."""


class TileSums(NamedTuple):
    """The copies of the totals to which the tiles have added. They are zero between uses."""

    copies: Int64Array
    counts_rows: bool  # False if `choose_scales` has counted fractions of rows.

    def write_totals(self, frontier: FrontierArrays, node: Record) -> None:
        n_sums, n_copies = frontier.status[N_SUMS], frontier.status[N_COPIES]
        for k in range(node["first_sum"], node["first_sum"] + 1 + node["width"]):
            total = to_int64(0)
            for copy in range(n_copies):
                total += self.copies[to_uint64(copy * n_sums + k)]
                self.copies[to_uint64(copy * n_sums + k)] = 0
            frontier.totals[to_uint64(k)] = total
        if self.counts_rows:
            frontier.records[to_uint64(node["id"])]["n_rows"] = count_rows(node)


@device_function
def compute_node_statistics(
    index: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    source: TotalsSource,
    criterion: Criterion,
) -> None:
    node = frontier.nodes[index]
    source.write_totals(frontier, node)
    record = frontier.records[to_uint64(node["id"])]
    sums = frontier.totals[node["first_sum"] : node["first_sum"] + 1 + node["width"]]
    record["impurity"], record["prediction"], node["is_pure"] = criterion.compute_node_statistics(
        node, sums
    )
    record["weight"] = sums[0] / node["weight_scale"]
    if node["parent"] == NO_PARENT:
        frontier.root_weights[node["tree"]] = record["weight"]


@device_function
def schedule_search(item: int, group: ThreadGroup, frontier: FrontierArrays) -> None:
    """Count the nodes that have a range of candidate features, and the work of searching them."""
    status, n_nodes = frontier.status, frontier.status[N_NODES]
    n_splittable = n_split = n_candidates = work = to_int64(0)
    for index in range(group.get_rank(), n_nodes, group.get_size()):
        node = frontier.nodes[to_uint64(index)]
        count = to_int64(node["candidate_stop"] - node["candidate_start"])
        n_splittable, n_candidates = n_splittable + to_int64(count > 0), max(n_candidates, count)
        n_split += to_int64(node["n_branches"] > 0)
        work += count * (node["end"] - node["begin"] + FEATURE_OVERHEAD)
    counts = group.reduce_sum(n_splittable << 32 | n_split)
    n_candidates, work = group.reduce_max(n_candidates), group.reduce_sum(work)
    if group.get_rank() == 0:
        status[N_SPLITTABLE], status[N_SPLIT] = counts >> 32, counts & LOW_HALF
        status[N_CANDIDATES], status[SEARCH_WORK] = n_candidates, work
        n_parts = (status[MIN_SEARCH_ITEMS] - 1) // max(n_nodes, 1) + 1
        status[N_PARTS] = min(n_candidates, n_parts, status[MAX_SEARCH_PARTS])
        status[N_SEARCH_ITEMS] = n_nodes * status[N_PARTS]


@device_function
def mark_splittable_nodes(
    item: int, group: ThreadGroup, frontier: FrontierArrays, stopping: StoppingCriteria
) -> None:
    """Give each splittable node its first range of candidate features. The others are leaves."""
    for index in range(group.get_rank(), frontier.status[N_NODES], group.get_size()):
        node = frontier.nodes[to_uint64(index)]
        record = frontier.records[to_uint64(node["id"])]
        root_weight = frontier.root_weights[node["tree"]]
        min_weight = max(
            multiply_unfused(stopping.min_weight_fraction, root_weight),
            min(stopping.min_weight, root_weight),
        )
        min_weight = multiply_unfused(
            multiply_unfused(min_weight, LIMIT_MARGIN), node["weight_scale"]
        )
        is_splittable = (
            not node["is_pure"]
            and node["depth"] < stopping.max_depth
            and record["n_rows"] >= stopping.min_rows_to_split
            and min_weight + min_weight <= frontier.totals[node["first_sum"]]
        )
        node["feature"], node["n_branches"] = NO_FEATURE, 0
        node["gain"], node["position"] = NO_GAIN, NO_TIE_BREAK_KEY
        node["candidate_start"] = 0
        node["candidate_stop"] = stopping.max_features if is_splittable else 0
        node["min_weight"] = to_int64(math.ceil(min_weight)) if is_splittable else 0
        if not is_splittable:
            record["feature"] = NO_FEATURE
    schedule_search(item, group, frontier)


@device_function
def _write_child_sums(
    child_sums: Array | None, left_sums: Array | None, result: int, totals: Array, node: Record
) -> None:
    if child_sums is not None and left_sums is not None:
        for k in range(2):
            left_sum = left_sums[result, k]
            child_sums[node["id"], k] = left_sum
            child_sums[node["id"], 2 + k] = totals[node["first_sum"] + k] - left_sum


@device_function
def reduce_candidates(
    index: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    results: SearchResults,
    n_rows: int,
    rows_per_part: int,
    child_sums: Array | None,
) -> None:
    """Keep the best of a node's split and of its `results`, and reset those.

    The results have `n_rows` rows, plus `rows_per_part` for each of `N_PARTS`. `child_sums`
    receives the sums of both children of a new best split, by node ID.
    """
    node, n_nodes = frontier.nodes[index], frontier.status[N_NODES]
    if node["candidate_stop"] == 0:
        return
    gains: Float64Array = results.gains
    best_gain, best_key, best_result = node["gain"], node["position"], to_int64(-1)
    n_rows += rows_per_part * frontier.status[N_PARTS]
    for row in range(group.get_rank(), n_rows, group.get_size()):
        result = row * n_nodes + index
        gain, key = gains[to_uint64(result)], results.tie_break_keys[to_uint64(result)]
        gains[to_uint64(result)] = NO_GAIN
        results.tie_break_keys[to_uint64(result)] = NO_TIE_BREAK_KEY
        if gain >= 0 and is_better_split(gain, key, best_gain, best_key):
            best_gain, best_key, best_result = gain, key, result
    gain, key = reduce_best_split(group, best_gain, best_key)
    if best_result >= 0 and best_gain == gain and best_key == key:
        node["gain"], node["position"] = gain, key
        _write_child_sums(child_sums, results.left_sums, best_result, frontier.totals, node)


@device_function
def _compute_weighted_decrease(
    frontier: FrontierArrays, node: Record, criterion: Criterion, stopping: StoppingCriteria
) -> tuple[float, int]:
    """Return the weighted impurity decrease as (mantissa, exponent), as it may exceed float64."""
    weight, target_scale = frontier.totals[node["first_sum"]], node["target_scale"]
    node["target_scale"] = 1.0
    decrease = multiply_unfused(
        criterion.compute_impurity_decrease(node, node["gain"], weight),
        weight / node["weight_scale"],
    )
    node["target_scale"] = target_scale
    mantissa, exponent = split_float(
        decrease / frontier.root_weights[node["tree"]] / stopping.n_outputs
    )
    return mantissa, exponent - stopping.gain_degree * (split_float(target_scale)[1] - 1)


@device_function
def accept_splits(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    criterion: Criterion,
    stopping: StoppingCriteria,
) -> None:
    """Accept each searched node's best split if it reaches `stopping.min_decrease`.

    A node without any valid split doubles its number of candidate features, to be searched again.

    A split's gain is replaced with its priority, a piecewise linear log2 of its impurity decrease,
    which orders splits at any target scale. Decreases that agree to about 12 digits tie.
    """
    for index in range(group.get_rank(), frontier.status[N_NODES], group.get_size()):
        node = frontier.nodes[to_uint64(index)]
        n_searched, has_split = to_int64(node["candidate_stop"]), node["gain"] >= 0
        if n_searched == 0:
            continue
        if not has_split and n_searched < stopping.n_features:
            node["candidate_start"] = n_searched
            node["candidate_stop"] = min(2 * n_searched, stopping.n_features)
            continue
        node["candidate_start"] = node["candidate_stop"] = 0
        mantissa, exponent = _compute_weighted_decrease(frontier, node, criterion, stopping)
        node["gain"] = PRIORITY_OFFSET + exponent + (mantissa + mantissa) if mantissa > 0 else 0.0
        decrease = scale_by_power_of_two(mantissa, exponent)
        min_decrease = multiply_unfused(stopping.min_decrease, LIMIT_MARGIN)
        if has_split and mantissa >= 0 and decrease >= min_decrease:
            candidate_index, position, missing_go_to_left = unpack_tie_break_key(node["position"])
            feature = sample_feature(node, candidate_index, stopping.n_features, stopping.shuffling)
            is_multiway = len(stopping.is_multiway) > 0 and stopping.is_multiway[feature]
            node["feature"], node["candidate_index"] = feature, candidate_index
            node["position"], node["n_branches"] = position, position if is_multiway else 2
            node["default_branch"] = (
                1 - missing_go_to_left if stopping.learns_missing else NO_BRANCH
            )
        frontier.records[to_uint64(node["id"])]["feature"] = node["feature"]
    schedule_search(item, group, frontier)
