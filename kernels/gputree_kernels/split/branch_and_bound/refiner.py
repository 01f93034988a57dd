"""The scanner that finds a feature's exact best threshold, given a lower bound on the best gain."""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import (
    LOW_HALF,
    UPPER_IS_MISSING,
    Record,
    count_rows,
    get_sample_index,
    make_payload,
)
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.sorting import sort_indices
from gputree_kernels.jit import device_function
from gputree_kernels.split.branch_and_bound.bounds import find_candidate_bins
from gputree_kernels.split.branch_and_bound.columns import read_value
from gputree_kernels.split.branch_and_bound.layout import N_BINS, PRUNED, SampledBins, Workspace
from gputree_kernels.split.branch_and_bound.sub_bins import build_sub_bins, fill_sub_bins
from gputree_kernels.split.histogram.scan import (
    FeatureScanContext,
    Histogram,
    ScanContext,
    add_bin,
    count_missing_directions,
    get_initial_left_sums,
    make_scan_context,
    scan_run,
)
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SplitConstraints,
    SplitContext,
    evaluate_candidate,
    is_better_split,
    make_best_split,
    pack_tie_break_key,
    scan_tile,
    unpack_tie_break_key,
)

# The costs of reading and of sorting a sample's value, relative to one step of a pass over a node.
CANDIDATE_COST, SORT_COST = 10, 80


class BinRefiner(NamedTuple):
    """Runs after a `ThresholdScanner` search, whose results `gains` provide `min_gain`.

    A position is the row just below the threshold times two, plus 1 if the node has missing values.
    The row just above it is written to `upper_rows`.
    """

    bins: SampledBins
    samples: Array
    workspace: Workspace
    upper_rows: Array  # Shape (n_nodes, n_columns).
    gains: Array

    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        for result_row in range(len(self.gains)):
            min_gain = max(min_gain, self.gains[result_row, scan.node_id])
        workspace, feature_scan = self.workspace, make_scan_context(context, node, scan, histogram)
        is_candidate = workspace.is_candidate[scan.thread]
        gain = NO_GAIN
        key = to_int64(NO_TIE_BREAK_KEY)
        if workspace.is_over_budget[0] or not find_candidate_bins(
            context, node, histogram, feature_scan, min_gain, is_candidate
        ):
            return gain, key
        sub_histogram, has_sub_bins = build_sub_bins(
            context, node, scan, histogram, self.bins, workspace
        )
        n_candidates = (
            fill_sub_bins(context, node, scan, sub_histogram, self.bins, self.samples, workspace)
            if has_sub_bins
            else 0
        )
        is_candidate[:N_BINS] = False
        work = has_sub_bins * count_rows(node) + CANDIDATE_COST * n_candidates
        if not _charge_work_budget(workspace, n_candidates, work):
            return gain, key
        total = feature_scan.total
        constraints = feature_scan.constraints
        n_sub_bins = sub_histogram.n_bins
        for missing_go_left in range(count_missing_directions(feature_scan)):
            left, rows = get_initial_left_sums(feature_scan, missing_go_left)
            boundary_gain, _ = scan_run(
                context,
                sub_histogram,
                0,
                n_sub_bins,
                left,
                rows,
                total,
                constraints,
                min_gain,
                None,
            )
            min_gain = max(min_gain, boundary_gain)
        if find_candidate_bins(context, node, sub_histogram, feature_scan, min_gain, is_candidate):
            n_candidates = _filter_candidates(
                workspace.candidates[scan.thread], n_candidates, is_candidate
            )
            if _charge_work_budget(workspace, n_candidates, SORT_COST * n_candidates):
                _write_keys(self, scan, n_candidates)
                gain, key = _scan_candidates(
                    self, context, scan, sub_histogram, feature_scan, min_gain, n_candidates
                )
            is_candidate[:n_sub_bins] = False
        return gain, key


@device_function
def _charge_work_budget(workspace: Workspace, n_candidates: int, work: int) -> bool:
    """Subtract `work`, and return whether to continue. `n_candidates < 0` signals overflow."""
    workspace.work_budget[0] -= work
    if n_candidates < 0 or workspace.work_budget[0] < 0:
        workspace.is_over_budget[0] = True
    return not workspace.is_over_budget[0]


@device_function
def _filter_candidates(candidates: Array, n_candidates: int, is_candidate: Array) -> int:
    """Keep, in place, the samples whose sub-bin is still a candidate, and return their count."""
    n_kept = 0
    for index in range(n_candidates):
        candidate = candidates[to_uint64(n_kept)] = candidates[to_uint64(index)]
        n_kept += to_int64(is_candidate[to_uint64(candidate >> 32)])
    return n_kept


@device_function
def _write_keys(refiner: BinRefiner, scan: ScanContext, n_candidates: int) -> None:
    """Write the candidates' sorted packed keys, and each key's sub-bin to `workspace.order`."""
    workspace, samples, thread = refiner.workspace, refiner.samples, scan.thread
    candidates = workspace.candidates[thread]
    values = workspace.values[thread]
    order = workspace.order[thread]
    for index in range(n_candidates):
        row = samples[to_uint64(candidates[index] & LOW_HALF)] >> 32
        order[index], values[index] = index, read_value(refiner.bins.columns[scan.column], row)
    sort_indices(order, 0, n_candidates, values)
    rank, previous = 0, -math.inf
    for index in range(n_candidates):
        candidate, value = candidates[to_uint64(order[index])], values[to_uint64(order[index])]
        rank = rank + to_int64(value != previous)
        previous = value
        sample_index = candidate & LOW_HALF
        workspace.keys[thread, index] = rank << 32 | make_payload(
            sample_index, samples[to_uint64(sample_index)]
        )
        order[index] = candidate >> 32


@device_function
def _scan_candidates(
    refiner: BinRefiner,
    context: SplitContext,
    scan: ScanContext,
    sub_histogram: Histogram,
    feature_scan: FeatureScanContext,
    min_gain: float,
    n_keys: int,
) -> tuple[float, int]:
    """Return the best gain within or after any candidate sub-bin, and its tie-break key."""
    workspace = refiner.workspace
    thread = scan.thread
    total = feature_scan.total
    constraints = feature_scan.constraints
    is_candidate, constant_rows = workspace.is_candidate[thread], workspace.constant_rows[thread]
    keys, key_sub_bins = workspace.keys[thread], workspace.order[thread]
    # The key packs the sub-bin, the number of keys on the left, and the direction bit.
    best_gain, best_key = NO_GAIN, 0
    for missing_go_left in range(count_missing_directions(feature_scan)):
        (left, rows), end = get_initial_left_sums(feature_scan, missing_go_left), 0
        for sub_bin in range(sub_histogram.n_bins):
            before, shift, begin = left, end - rows, end
            left, bin_rows = add_bin(context.target, sub_histogram, sub_bin, left)
            rows += bin_rows
            if not is_candidate[sub_bin] or constant_rows[sub_bin] == PRUNED:
                continue
            while end < n_keys and key_sub_bins[to_uint64(end)] == sub_bin:
                end += 1
            first = max(constraints.first + shift, begin + 1)
            last = min(constraints.last + shift, end - 1)
            gain, key = NO_GAIN, to_int64(0)
            if first <= last:
                inner_constraints = SplitConstraints(
                    first,
                    last,
                    constraints.min_weight,
                    constraints.max_weight,
                    constraints.monotonic,
                )
                gain, key = scan_tile(
                    context, keys, begin, end, before, total, inner_constraints, min_gain
                )
            # The boundary after the sub-bin.
            boundary = evaluate_candidate(
                context, constraints, rows, left, total, end, make_best_split(min_gain)
            )
            if is_better_split(boundary.gain, boundary.key, gain, key):
                gain, key = boundary.gain, boundary.key
            sub_bin_key = pack_tie_break_key(sub_bin, 0, missing_go_left) | key
            if is_better_split(gain, sub_bin_key, best_gain, best_key):
                best_gain, best_key = gain, sub_bin_key
    if best_gain < max(min_gain, 0.0):
        return NO_GAIN, to_int64(NO_TIE_BREAK_KEY)
    sub_bin, position, missing_go_left = unpack_tie_break_key(best_key)
    # If a boundary reaches `min_gain`, the occupied sub-bins on both sides are candidates.
    upper_sub_bin = (
        sub_bin if position < n_keys and key_sub_bins[position] == sub_bin else sub_bin + 1
    )
    while upper_sub_bin < sub_histogram.missing_bin and not is_candidate[upper_sub_bin]:
        upper_sub_bin += 1
    lower_row = _get_row(refiner, keys, position - 1, constant_rows[sub_bin])
    upper_row = (
        _get_row(refiner, keys, position, constant_rows[upper_sub_bin])
        if upper_sub_bin < sub_histogram.missing_bin
        else UPPER_IS_MISSING
    )
    refiner.upper_rows[scan.node_id, scan.column] = upper_row
    return best_gain, pack_tie_break_key(
        0, lower_row << 1 | count_missing_directions(feature_scan) - 1, missing_go_left
    )


@device_function
def _get_row(refiner: BinRefiner, keys: Array, position: int, constant_row: int) -> int:
    """Return `constant_row` for a bin with one value, or else the row of `keys[position]`."""
    return (
        to_int64(constant_row)
        if constant_row >= 0
        else refiner.samples[get_sample_index(keys[position])] >> 32
    )
