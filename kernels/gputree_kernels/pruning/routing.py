"""Depth-first routing of samples through a tree, with fractional missing values.

A node's samples are a range of one array, which holds each row once. A split groups its non-missing
samples by branch, and moves the others to `missing`. Those are appended to each group in turn, with
their weight scaled by the group's fraction, and are restored at the end. Weights are integers, so
sums do not depend on order.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.fixed_point import round_to_int
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.predict.general import NO_BRANCH, GeneralLayout, evaluate_condition

NO_SPLIT = -1


def _make_int64_dtype(names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names.split()])


# `missing_node` is the depth of the last frame that received a fraction of the sample.
ROUTED_SAMPLE = np.dtype([("weight", np.int64), ("row", np.uint32), ("missing_node", np.int32)])
GROUP = _make_int64_dtype("key count weight")  # `key` is a branch or a category code.
# Groups are visited last to first. The unvisited ones are below `group`, and end at `group_end`.
FRAME = _make_int64_dtype(
    "node_id start stop first_missing n_missing first_group group group_end non_missing_weight "
    "key errors largest_child visit"
)


class RoutingState(NamedTuple):
    layout: GeneralLayout
    columns: Array  # One row per feature that `layout` reads.
    # Per node, the node whose split is applied there. The extra last element is for `NO_BRANCH`.
    splits: Array
    # Every category is a branch. One that a split does not list leads to a leaf.
    is_categorical: bool
    samples: StructArray
    scratch: Array
    keys: Array  # Of the samples in `scratch`.
    missing: Array
    groups: Array
    group_of_key: Array  # Zero between uses.
    frames: StructArray  # One per depth.


@device_function
def _partition_by_threshold(
    state: RoutingState, frame: Record, values: Array, threshold: float
) -> None:
    samples, scratch, missing = state.samples, state.scratch, state.missing
    left, right, missing_end = frame["start"], to_int64(0), frame["first_missing"]
    left_weight = right_weight = to_int64(0)
    for index in range(frame["start"], frame["stop"]):
        sample = samples[to_uint64(index)]
        value = np.float64(values[sample["row"]])
        is_left, is_right = to_int64(value <= threshold), to_int64(value > threshold)
        left_weight += is_left * sample["weight"]
        right_weight += is_right * sample["weight"]
        scratch[to_uint64(right)] = sample
        missing[to_uint64(missing_end)] = sample
        samples[to_uint64(left)] = scratch[to_uint64(right)]
        left, right, missing_end = (
            left + is_left,
            right + is_right,
            missing_end + 1 - is_left - is_right,
        )
    for index in range(right):
        samples[to_uint64(left + index)] = scratch[to_uint64(index)]
    frame["n_missing"] = missing_end - frame["first_missing"]
    if left_weight:
        _add_group(state, frame, 0, left - frame["start"], left_weight)
    if right_weight:
        _add_group(state, frame, 1, right, right_weight)


@device_function
def _add_group(state: RoutingState, frame: Record, key: int, count: int, weight: int) -> None:
    group = state.groups[frame["group"]]
    group["key"], group["count"], group["weight"] = key, count, weight
    frame["group"] += 1


@device_function
def _partition_by_category(
    state: RoutingState, frame: Record, values: Array, condition: Record
) -> None:
    n_non_missing, groups, group_of_key = 0, state.groups, state.group_of_key
    for index in range(frame["start"], frame["stop"]):
        sample = state.samples[index]
        value = np.float64(values[sample["row"]])
        key = (
            to_int64(value)
            if state.is_categorical and value >= 0
            else evaluate_condition(state.layout, condition, value)
        )
        if key == NO_BRANCH:
            state.missing[frame["first_missing"] + frame["n_missing"]] = sample
            frame["n_missing"] += 1
            continue
        if group_of_key[key] == 0:
            _add_group(state, frame, key, 0, 0)
            group_of_key[key] = frame["group"]
        groups[group_of_key[key] - 1]["count"] += 1
        groups[group_of_key[key] - 1]["weight"] += sample["weight"]
        state.scratch[n_non_missing], state.keys[n_non_missing] = sample, key
        n_non_missing += 1
    start = frame["start"]
    for index in range(frame["first_group"], frame["group"]):
        group_of_key[groups[index]["key"]] = start
        start += groups[index]["count"]
    for index in range(n_non_missing):
        state.samples[group_of_key[state.keys[index]]] = state.scratch[index]
        group_of_key[state.keys[index]] += 1
    for index in range(frame["first_group"], frame["group"]):
        group_of_key[groups[index]["key"]] = 0


@compile_for_cpu
def partition_frame(state: RoutingState, depth: int) -> bool:
    """Group a frame's samples by its split. Return False if `state.missing` may be too short."""
    frame = state.frames[depth]
    if frame["first_missing"] + frame["stop"] - frame["start"] > len(state.missing):
        return False
    split = state.splits[frame["node_id"]]
    condition, node = state.layout.conditions[split], state.layout.nodes[split]
    frame["group"], frame["n_missing"], frame["non_missing_weight"] = frame["first_group"], 0, 0
    if condition["n_categories"] == 0:
        _partition_by_threshold(
            state, frame, state.columns[condition["column"]], condition["threshold"]
        )
    else:
        _partition_by_category(state, frame, state.columns[condition["column"]], condition)
    if frame["group"] == frame["first_group"]:  # All missing: use the fitted fractions.
        for branch in range(node["n_children"]):
            fraction = state.layout.nodes[node["first_child"] + branch]["fraction"]
            if fraction > 0:
                _add_group(state, frame, branch, 0, max(round_to_int(fraction * 2.0**60), 1))
    frame["group_end"], largest_group = (
        frame["stop"] - frame["n_missing"],
        state.groups[frame["first_group"]],
    )
    for group in state.groups[frame["first_group"] : frame["group"]]:
        frame["non_missing_weight"] += group["weight"]
        if (group["weight"], group["key"]) > (largest_group["weight"], largest_group["key"]):
            largest_group = group
    frame["largest_child"] = _get_child_index(state, split, largest_group["key"])
    return True


@device_function
def _get_child_index(state: RoutingState, split: int, key: int) -> int:
    condition = state.layout.conditions[split]
    if state.is_categorical and condition["n_categories"]:
        key = evaluate_condition(state.layout, condition, np.float64(key))
    return (
        to_int64(NO_BRANCH) if key == NO_BRANCH else state.layout.nodes[split]["first_child"] + key
    )


@device_function
def start_child_frame(state: RoutingState, depth: int, node_id: int, start: int, stop: int) -> None:
    frame, child_frame = state.frames[depth], state.frames[depth + 1]
    child_frame["node_id"], child_frame["start"], child_frame["stop"] = node_id, start, stop
    child_frame["first_missing"] = frame["first_missing"] + frame["n_missing"]
    child_frame["first_group"] = frame["group"]


@compile_for_cpu
def advance_branch(state: RoutingState, depth: int) -> bool:
    """Start the child frame on the next group. If none is left, restore this frame's samples."""
    frame, samples = state.frames[depth], state.samples
    group_end, n_missing = frame["group_end"], frame["n_missing"]
    missing = state.missing[frame["first_missing"] : frame["first_missing"] + n_missing]
    if n_missing and group_end + n_missing < frame["stop"]:  # Remove them from the previous group.
        destination = state.frames[depth + 1]["stop"] - 1
        for index in range(destination, group_end - 1, -1):
            is_non_missing = samples[to_uint64(index)]["missing_node"] != depth + 1
            samples[to_uint64(destination)] = samples[to_uint64(index)]
            destination -= is_non_missing
    if frame["group"] == frame["first_group"]:
        for index in range(n_missing):
            samples[to_uint64(group_end + index)] = missing[index]
        return False
    frame["group"] -= 1
    group = state.groups[frame["group"]]
    fraction = group["weight"] / frame["non_missing_weight"]
    for index in range(n_missing):
        sample = samples[to_uint64(group_end + index)]
        sample["row"], sample["missing_node"] = missing[index]["row"], depth + 1
        sample["weight"] = max(to_int64(missing[index]["weight"] * fraction + 0.5), 1)
    frame["group_end"], state.frames[depth + 1]["key"] = group_end - group["count"], group["key"]
    node_id = _get_child_index(state, state.splits[frame["node_id"]], group["key"])
    start_child_frame(state, depth, node_id, frame["group_end"], group_end + n_missing)
    return True
