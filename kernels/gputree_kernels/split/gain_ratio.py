"""Selecting among the features' best splits by gain ratio: gain divided by split information."""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record, get_column_index
from gputree_kernels.core.math import compute_information
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SplitContext,
    find_first_missing,
    unpack_tie_break_key,
)
from gputree_kernels.targets import get_sample_weight

# The last axis of `split_info`: split information times the node's weight, and the number of
# candidate thresholds.
N_SPLIT_INFO = 2
SPLIT_BITS, N_THRESHOLDS = range(N_SPLIT_INFO)

C45_TOLERANCE = 1e-3  # C4.5 accepts a gain this far below the mean.
ROUNDING = 2.0**-36


@device_function
def compute_binary_split_info(
    context: SplitContext,
    left_weight: int,
    missing_weight: int,
    total_weight: int,
    missing_go_left: int,
) -> float:
    """Return split information times `total_weight`. Ignored missing values are a third branch."""
    if context.ignore_missing is None:
        left_weight, missing_weight = left_weight + missing_weight * missing_go_left, to_int64(0)
    children_bits = compute_information(left_weight, total_weight) + compute_information(
        total_weight - left_weight - missing_weight, total_weight
    )
    return children_bits + compute_information(missing_weight, total_weight)


@device_function
def _count_excluded_thresholds(
    weights: Array | None, keys: Array, position: int, step: int, min_weight: int
) -> int:
    """Count the thresholds with less than `min_weight` between them and one end of the column.

    `position` is that end, and `step` (1 or -1) points away from it.
    """
    count, weight = 0, get_sample_weight(weights, keys[position])
    while weight < min_weight:
        count += to_int64(keys[position] >> 32 != keys[position + step] >> 32)
        position += step
        weight += get_sample_weight(weights, keys[position])
    return count


@device_function
def _sum_weights(
    group: ThreadGroup, weights: Array | None, keys: Array, begin: int, end: int
) -> int:
    weight = 0
    for position in range(begin + group.get_rank(), end, group.get_size()):
        weight += get_sample_weight(weights, keys[to_uint64(position)])
    return group.reduce_sum(weight)


@device_function
def count_thresholds(
    item: int,
    group: ThreadGroup,
    context: SplitContext,
    nodes: Array,
    sorted_columns: Array,
    split_info: Array,
) -> None:
    """Count the thresholds that C4.5 evaluates in one sorted column of one node.

    C4.5 does not sample features, so `split_info` has one row per feature.
    """
    feature = item // len(nodes)
    node_id, column = item - feature * len(nodes), get_column_index(context.columns, feature)
    node, weights = nodes[node_id], context.target.weights
    if column < 0 or node["candidate_stop"] == 0:
        return
    keys, begin, end = sorted_columns[column], to_int64(node["begin"]), to_int64(node["end"])
    non_missing_end, n_thresholds = find_first_missing(keys, begin, end), 0
    for position in range(begin + 1 + group.get_rank(), non_missing_end, group.get_size()):
        n_thresholds += to_int64(
            keys[to_uint64(position)] >> 32 != keys[to_uint64(position - 1)] >> 32
        )
    n_thresholds = group.reduce_sum(n_thresholds)
    if n_thresholds == 0:  # The payloads of a constant column are stale.
        return
    non_missing_weight = context.totals[node["first_sum"]] - _sum_weights(
        group, weights, keys, non_missing_end, end
    )
    if group.get_rank() == 0:
        min_weight = min(
            context.criterion.get_min_child_weight(node, non_missing_weight), non_missing_weight
        )
        n_thresholds -= _count_excluded_thresholds(weights, keys, begin, 1, min_weight)
        n_thresholds -= _count_excluded_thresholds(
            weights, keys, non_missing_end - 1, -1, min_weight
        )
        split_info[feature, node_id, N_THRESHOLDS] = max(n_thresholds, 0)


@device_function
def compute_column_split_info(
    item: int,
    group: ThreadGroup,
    context: SplitContext,
    nodes: Array,
    sorted_columns: Array,
    tie_break_keys: Array,
    split_info: Array,
) -> None:
    """Write the split information of one feature's best threshold in one node."""
    result_row = item // len(nodes)
    node_id = item - result_row * len(nodes)
    if tie_break_keys[result_row, node_id] == NO_TIE_BREAK_KEY:
        return
    node, weights = nodes[node_id], context.target.weights
    candidate_index, position, missing_go_left = unpack_tie_break_key(
        tie_break_keys[result_row, node_id]
    )
    feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
    keys = sorted_columns[get_column_index(context.columns, feature)]
    begin = to_int64(node["begin"])
    left_weight, end = _sum_weights(group, weights, keys, begin, position), to_int64(node["end"])
    missing_weight = _sum_weights(group, weights, keys, find_first_missing(keys, begin, end), end)
    if group.get_rank() == 0:
        total_weight = context.totals[node["first_sum"]]
        split_info[result_row, node_id, SPLIT_BITS] = compute_binary_split_info(
            context, left_weight, missing_weight, total_weight, missing_go_left
        )


class GainRatioParams(NamedTuple):
    """The parameters of `select_by_gain_ratio`."""

    is_c45: bool
    weight_unit: float
    is_averaged: Array  # Per feature: whether its gain is included in the mean.
    shuffling: int


@device_function
def _compute_net_gain(
    params: GainRatioParams, node: Record, gain: float, weight: int, n_thresholds: float
) -> float:
    """Return the gain in bits per case. C4.5 first subtracts `log2(n_thresholds)` bits."""
    if gain < 0:
        return NO_GAIN
    if not params.is_c45 or n_thresholds == 0:
        return gain / weight
    net_gain = (gain - math.log2(n_thresholds) * node["weight_scale"] / params.weight_unit) / weight
    return net_gain if net_gain > ROUNDING else NO_GAIN


@compile_for_cpu
def select_by_gain_ratio(
    nodes: Array,
    totals: Array,
    gains: Array,
    tie_break_keys: Array,
    split_info: Array,
    params: GainRatioParams,
) -> None:
    """Keep each node's first split with the best gain ratio among those with at least mean gain.

    All other elements of `gains` are set to `NO_GAIN`.
    """
    for node_id in range(len(nodes)):
        node = nodes[node_id]
        weight, gain_sum, n_gains = totals[node["first_sum"]], 0.0, 0
        for row in range(len(gains)):
            gain = _compute_net_gain(
                params, node, gains[row, node_id], weight, split_info[row, node_id, N_THRESHOLDS]
            )
            if gain >= 0:
                candidate_index = node["candidate_start"] + row
                feature = sample_feature(
                    node, candidate_index, len(params.is_averaged), params.shuffling
                )
                if params.is_averaged[feature]:
                    gain_sum, n_gains = gain_sum + gain, n_gains + 1
        min_gain = (
            gain_sum / n_gains * (1 - ROUNDING) - C45_TOLERANCE * params.is_c45
            if n_gains
            else math.inf
        )
        best_row, best_ratio = -1, ROUNDING if params.is_c45 else NO_GAIN
        for row in range(len(gains)):
            gain = _compute_net_gain(
                params, node, gains[row, node_id], weight, split_info[row, node_id, N_THRESHOLDS]
            )
            if gain >= max(min_gain, 0.0):
                ratio = gain * weight / split_info[row, node_id, SPLIT_BITS]
                if ratio > best_ratio * (1 + ROUNDING):
                    best_row, best_ratio = row, ratio
        for row in range(len(gains)):
            if row != best_row:
                gains[row, node_id] = NO_GAIN
