"""C4.5's error-based pruning with subtree raising, and the listing of the pruned tree's nodes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.grow.partition import FRACTION_STEPS
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.pruning.routing import (
    NO_SPLIT,
    RoutingState,
    advance_branch,
    partition_frame,
    start_child_frame,
)

FINISHED, OUT_OF_CAPACITY = -1, -2
MARGIN = 0.1 + 1e-6  # In cases: the simpler tree is chosen unless it is this much worse.
WORK_PER_CALL = 5_000_000  # In samples. Control then returns to Python, which handles Ctrl-C.

LISTED_NODE = np.dtype([(name, np.int64) for name in ("parent", "node_id", "key", "n_rows")])
CLASS_WEIGHT = np.dtype([(name, np.int64) for name in ("visit", "label", "weight")])


class ErrorEstimator(NamedTuple):
    labels: Array
    sums: Array  # Per class. Zero between uses.
    unit: float  # The number of cases that a fixed-point weight of 1 represents.
    confidence: float
    deviate: float  # A standard normal variable exceeds it with probability `confidence`.
    raises_subtrees: bool


class NodeList(NamedTuple):
    """Nodes, and the class weights of leaves. Records beyond the capacity are only counted."""

    visits: StructArray
    class_weights: StructArray
    counts: Array


@device_function
def _compute_upper_confidence_limit(
    estimator: ErrorEstimator, cases: float, errors: float
) -> float:
    """Return the upper limit of `errors`, by normal approximation with continuity correction."""
    if errors + 0.5 >= cases:
        return max(cases, errors)
    corrected_errors, square = errors + 0.5, estimator.deviate**2
    half_width = estimator.deviate * math.sqrt(
        corrected_errors * (1 - corrected_errors / cases) + square / 4
    )
    return (corrected_errors + square / 2 + half_width) / (1 + square / cases)


@compile_for_cpu
def _estimate_leaf_errors(state: RoutingState, estimator: ErrorEstimator, depth: int) -> int:
    frame, total, majority_weight = state.frames[depth], to_int64(0), to_int64(0)
    samples = state.samples[frame["start"] : frame["stop"]]
    for sample in samples:
        label = to_uint64(estimator.labels[sample["row"]])
        estimator.sums[label] += sample["weight"]
        total, majority_weight = (
            total + sample["weight"],
            max(majority_weight, estimator.sums[label]),
        )
    for index in range(min(len(estimator.sums), len(samples))):
        estimator.sums[
            index
            if len(estimator.sums) <= len(samples)
            else estimator.labels[samples[index]["row"]]
        ] = 0
    cases, errors = total * estimator.unit, (total - majority_weight) * estimator.unit
    limit = _compute_upper_confidence_limit(estimator, cases, max(errors, 1.0))
    if errors < 1:  # The limit for no errors is exact, and the rest is interpolated.
        zero_error_limit = -cases * math.expm1(math.log(estimator.confidence) / cases)
        limit = zero_error_limit + errors * (limit - zero_error_limit)
    return to_int64(min(limit / estimator.unit, 2.0 * total))


@compile_for_cpu
def _estimate_subtree_errors(
    state: RoutingState, estimator: ErrorEstimator, root_depth: int, limit: float
) -> tuple[int, int]:
    """Return the estimated errors of a frame's subtree, and the number of samples processed.

    Stops early once the errors exceed `limit`.
    """
    depth, errors, work = root_depth, to_int64(0), to_int64(0)
    while True:
        frame = state.frames[depth]
        work += frame["stop"] - frame["start"]
        if errors > limit:
            depth -= 1
        elif state.splits[frame["node_id"]] == NO_SPLIT:
            errors += _estimate_leaf_errors(state, estimator, depth)
            depth -= 1
        elif not partition_frame(state, depth):
            return to_int64(OUT_OF_CAPACITY), work
        while depth >= root_depth and not advance_branch(state, depth):
            depth -= 1
        if depth < root_depth:
            return errors, work
        depth += 1


@compile_for_cpu
def prune_incrementally(state: RoutingState, estimator: ErrorEstimator, depth: int) -> int:
    """Prune bottom-up, starting at the frame at `depth`. Return the depth at which to resume."""
    work, margin = 0, MARGIN / estimator.unit
    while work < WORK_PER_CALL:
        frame = state.frames[depth]
        work += frame["stop"] - frame["start"]
        if state.splits[frame["node_id"]] == NO_SPLIT:
            state.frames[depth - 1]["errors"] += _estimate_leaf_errors(state, estimator, depth)
            depth -= 1
        elif partition_frame(state, depth):
            frame["errors"] = 0
        else:
            return OUT_OF_CAPACITY
        while depth > 0 and not advance_branch(state, depth):
            frame = state.frames[depth]
            subtree_errors, leaf_errors = (
                frame["errors"],
                _estimate_leaf_errors(state, estimator, depth),
            )
            raised_errors, largest_branch = leaf_errors, state.splits[frame["largest_child"]]
            if estimator.raises_subtrees and largest_branch != NO_SPLIT:
                start_child_frame(
                    state, depth, frame["largest_child"], frame["start"], frame["stop"]
                )
                raised_errors, subtree_work = _estimate_subtree_errors(
                    state, estimator, depth + 1, subtree_errors + margin
                )
                if raised_errors == OUT_OF_CAPACITY:
                    return OUT_OF_CAPACITY
                work += subtree_work
            if leaf_errors <= min(subtree_errors, raised_errors) + margin:
                state.splits[frame["node_id"]], subtree_errors = NO_SPLIT, leaf_errors
            elif raised_errors <= subtree_errors + margin:
                state.splits[frame["node_id"]] = largest_branch
                depth -= 1  # So that this frame is entered again.
                break
            state.frames[depth - 1]["errors"] += subtree_errors
            depth -= 1
        else:
            if depth == 0:
                return FINISHED
        depth += 1
    return depth


@device_function
def _count_rows(samples: StructArray, row_weights: Array) -> int:
    """Sum the samples' fractions of their rows and round down, as the grower does."""
    steps = to_int64(0)
    for sample in samples:
        steps += to_int64(math.ceil(sample["weight"] / row_weights[sample["row"]] * FRACTION_STEPS))
    return to_int64(steps // FRACTION_STEPS)


@compile_for_cpu
def list_nodes(
    state: RoutingState, row_weights: Array, labels: Array, sums: Array, node_list: NodeList
) -> int:
    """List every node that a sample reaches, parents first."""
    depth, (visits, class_weights, counts) = 1, node_list
    while True:
        frame = state.frames[depth]
        frame["visit"], visit = counts[0], visits[min(counts[0], len(visits) - 1)]
        visit["parent"], visit["node_id"] = state.frames[depth - 1]["visit"], frame["node_id"]
        samples = state.samples[frame["start"] : frame["stop"]]
        visit["key"], visit["n_rows"] = frame["key"], _count_rows(samples, row_weights)
        counts[0] += 1
        if state.splits[frame["node_id"]] == NO_SPLIT:
            for sample in samples:
                sums[labels[sample["row"]]] += sample["weight"]
            for sample in samples:
                label, class_weight = (
                    labels[sample["row"]],
                    class_weights[min(counts[1], len(class_weights) - 1)],
                )
                if sums[label]:
                    class_weight["visit"], class_weight["label"] = frame["visit"], label
                    class_weight["weight"], counts[1], sums[label] = sums[label], counts[1] + 1, 0
            depth -= 1
        elif not partition_frame(state, depth):
            return OUT_OF_CAPACITY
        while depth > 0 and not advance_branch(state, depth):
            depth -= 1
        if depth == 0:
            return FINISHED
        depth += 1
