"""Finding a sorted column's best split by absolute error."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import NO_BRANCH, Record, get_column_index, get_sample_index
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature, sample_fraction
from gputree_kernels.core.sorting import sort_indices
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.absolute_error.costs import NodeSequence, PrefixCostAlgorithm
from gputree_kernels.split.absolute_error.ranks import RankedTargets
from gputree_kernels.split.categorical.chance import ChanceCorrection, subtract_chance_gain
from gputree_kernels.split.histogram.branches import CategoryAssignments
from gputree_kernels.split.histogram.layout import BinnedData
from gputree_kernels.split.scan import (
    NO_GAIN,
    SortedColumn,
    SplitContext,
    count_missing_sides,
    find_first_missing,
    make_split_constraints,
    pack_tie_break_key,
    satisfies_monotonic_constraint,
    satisfies_size_limits,
    update_best_split,
)
from gputree_kernels.targets import get_sample_weight


class Scratch(NamedTuple):
    """One row per concurrent feature, with an element per sample and two more per node."""

    sequences: Array
    gains: Array
    costs: Array  # Two rows per feature: of the prefixes and of the suffixes.
    medians: Array  # Like `costs`, if monotonic constraints need the medians.
    runs: Array  # For categorical features: the offset of each category's keys.


class Batch(NamedTuple):
    """The arguments of a search of consecutive candidate features, from `first_candidate` on."""

    context: SplitContext
    nodes: Array
    sorted_columns: Array
    ranked: RankedTargets
    cost_algorithm: PrefixCostAlgorithm
    scratch: Scratch
    first_candidate: int
    has_categories: bool
    samples_categories: bool  # Whether the ordering and split of categories are random.
    correction: ChanceCorrection


@device_function
def _reverse(sequence: Array, length: int) -> None:
    for index in range(length >> 1):
        mirror = to_uint64(length - 1 - index)
        sequence[to_uint64(index)], sequence[mirror] = sequence[mirror], sequence[to_uint64(index)]


@device_function
def _find_run_end(keys: Array, begin: int, end: int) -> int:
    """Return the end of the run of equal values that starts at `begin`."""
    position = begin + 1
    while position < end and keys[to_uint64(position)] >> 32 == keys[to_uint64(begin)] >> 32:
        position += 1
    return position


@device_function
def _count_runs(keys: Array, begin: int, end: int) -> int:
    n_runs = 0
    while begin < end:
        begin, n_runs = _find_run_end(keys, begin, end), n_runs + 1
    return n_runs


@device_function
def _sort_categories(
    batch: Batch, node: Record, column: SortedColumn, row: int, offset: int
) -> int:
    """Sort the start offsets of the categories' runs by median, and return their count.

    The root's samples are indexed in order of the first output, so each run is in that order too.
    """
    keys, ranked, begin = column.keys[node["begin"] :], batch.ranked, to_int64(node["begin"])
    runs, run_keys = batch.scratch.runs[row, offset:], batch.scratch.gains[row, offset:]
    n_runs, start = 0, 0
    while start < column.non_missing_end - begin:
        end, balance = _find_run_end(keys, start, column.non_missing_end - begin), 0
        for position in range(start, end):
            balance += get_sample_weight(ranked.weights, keys[to_uint64(position)])
        middle = start - 1
        while balance > 0:
            middle += 1
            balance -= 2 * get_sample_weight(ranked.weights, keys[to_uint64(middle)])
        run_keys[start] = ranked.scaled_targets[
            0, begin + ranked.ranks[0, get_sample_index(keys[middle])]
        ]
        if batch.samples_categories:
            run_keys[start] = sample_fraction(node, column.feature, 1 + n_runs)
        runs[n_runs], n_runs, start = start, n_runs + 1, end
    sort_indices(runs, 0, n_runs, run_keys)
    return n_runs


@device_function
def _build_sequence(
    batch: Batch, node: Record, column: SortedColumn, row: int, offset: int, n_missing_left: int
) -> int:
    """Write the non-missing keys from index `n_missing_left`, and the missing before or after.

    Return the left child's number of non-missing keys for a random categorical split, or else 0.
    """
    sequence, begin = batch.scratch.sequences[row, offset:], to_int64(node["begin"])
    n_non_missing, random_length = column.non_missing_end - begin, 0
    for position in range(column.non_missing_end, node["end"]):
        destination = position - column.non_missing_end + (0 if n_missing_left else n_non_missing)
        sequence[to_uint64(destination)] = column.keys[to_uint64(position)]
    if not batch.has_categories:
        for index in range(n_non_missing):
            sequence[to_uint64(n_missing_left + index)] = column.keys[to_uint64(begin + index)]
        return random_length
    n_runs, count = _sort_categories(batch, node, column, row, offset), 0
    last_left_run = to_int64(
        multiply_unfused(sample_fraction(node, column.feature, 0), float(n_runs - 1))
    )
    for run in range(n_runs):
        start = begin + batch.scratch.runs[row, offset + run]
        for position in range(start, _find_run_end(column.keys, start, column.non_missing_end)):
            sequence[to_uint64(n_missing_left + count)] = column.keys[to_uint64(position)]
            count += 1
        if run == last_left_run and batch.samples_categories:
            random_length = count
    return random_length


@device_function
def _accumulate_gains(batch: Batch, node: Record, row: int, offset: int, n_used: int) -> None:
    """Write the cost reduction, summed over outputs, of a split at each length below `n_used`."""
    scratch, ranked, begin = batch.scratch, batch.ranked, to_int64(node["begin"])
    sequence, gains = scratch.sequences[row, offset:], scratch.gains[row, offset:]
    costs, medians = scratch.costs[row, :, offset:], scratch.medians[row, :, offset:]
    for output in range(len(ranked.ranks)):
        ranks, targets = ranked.ranks[output], ranked.scaled_targets[output, begin:]
        source = NodeSequence(
            sequence, node["end"] - begin, ranks, targets, ranked.weights, row, offset
        )
        for side in range(2):
            batch.cost_algorithm.compute_prefix_costs(node, source, costs[side], medians[side])
            _reverse(sequence, n_used)
        for length in range(1, n_used):
            reduction = costs[0, n_used] - costs[0, length] - costs[1, n_used - length]
            gains[to_uint64(length)] = float(max(reduction, 0)) + (gains[length] if output else 0.0)


@device_function
def _find_best_threshold(
    batch: Batch, node: Record, column: SortedColumn, row: int, missing_go_left: int
) -> tuple[float, int]:
    """Return the best gain for one direction of missing values, and its key within the feature."""
    context, scratch, weights = batch.context, batch.scratch, batch.ranked.weights
    begin, end = to_int64(node["begin"]), to_int64(node["end"])
    offset = begin + 2 * column.node_id
    n_missing_left = missing_go_left * (end - column.non_missing_end)
    n_used = (end if context.ignore_missing is None else column.non_missing_end) - begin
    random_length = _build_sequence(batch, node, column, row, offset, n_missing_left)
    _accumulate_gains(batch, node, row, offset, n_used)
    sequence, total_weight, left_weight = scratch.sequences[row, offset:], 0, 0
    for index in range(n_used):
        total_weight += get_sample_weight(weights, sequence[to_uint64(index)])
    constraints = make_split_constraints(context, node, column, total_weight, missing_go_left)
    best_gain, best_position = NO_GAIN, 0
    for length in range(1, n_used):
        left_weight += get_sample_weight(weights, sequence[to_uint64(length - 1)])
        gain = scratch.gains[row, to_uint64(offset + length)]
        position = begin + length - n_missing_left
        if gain <= best_gain or sequence[length] >> 32 == sequence[length - 1] >> 32:
            continue
        if not satisfies_size_limits(constraints, position, left_weight) or (
            random_length and position != begin + random_length
        ):
            continue
        if constraints.monotonic is not None:
            medians = scratch.medians[row, :, offset:]
            if not satisfies_monotonic_constraint(
                constraints.monotonic, medians[0, length], medians[1, n_used - length]
            ):
                continue
        best_gain, best_position = gain, position
    return best_gain, pack_tie_break_key(0, best_position, missing_go_left)


@device_function
def _get_sorted_column(batch: Batch, node_id: int, feature: int) -> SortedColumn:
    node, column = batch.nodes[node_id], get_column_index(batch.context.columns, feature)
    keys = batch.sorted_columns[max(column, 0)]
    non_missing_end = find_first_missing(keys, to_int64(node["begin"]), to_int64(node["end"]))
    return SortedColumn(keys, node_id, feature, column, non_missing_end)


@device_function
def search_absolute_error(
    item: int, group: ThreadGroup, batch: Batch, gains: Array, tie_break_keys: Array
) -> None:
    """Search one candidate feature of one node, and update the best split in its result row."""
    row = item // len(batch.nodes)
    node_id = item - row * len(batch.nodes)
    context, node = batch.context, batch.nodes[node_id]
    candidate_index = node["candidate_start"] + batch.first_candidate + row
    if candidate_index >= node["candidate_stop"]:
        return
    column = _get_sorted_column(
        batch, node_id, sample_feature(node, candidate_index, context.n_features, context.shuffling)
    )
    if column.column < 0 or column.keys[node["begin"]] >> 32 == column.keys[node["end"] - 1] >> 32:
        return
    for missing_go_left in range(
        count_missing_sides(context.ignore_missing, column.non_missing_end < node["end"])
    ):
        gain, key = _find_best_threshold(batch, node, column, row, missing_go_left)
        if batch.has_categories:
            n_categories = _count_runs(column.keys, to_int64(node["begin"]), column.non_missing_end)
            gain = subtract_chance_gain(
                batch.correction, context, node, column.feature, n_categories, gain
            )
        update_best_split(
            gains[row],
            tie_break_keys[row],
            node_id,
            gain,
            pack_tie_break_key(candidate_index, 0, 0) | key,
        )


@device_function
def assign_categories_by_median(
    node_id: int,
    group: ThreadGroup,
    batch: Batch,
    samples: Array,
    binned: BinnedData,
    assignments: CategoryAssignments,
) -> None:
    """Write the branch of each category for one node's accepted split."""
    node = batch.nodes[node_id]
    if get_column_index(batch.context.columns, node["feature"]) < 0:
        return
    column = _get_sorted_column(batch, node_id, to_int64(node["feature"]))
    begin = to_int64(node["begin"])
    offset = begin + 2 * node_id
    n_runs = _sort_categories(batch, node, column, 0, offset)
    runs = batch.scratch.runs[0, offset:]
    is_right = batch.scratch.gains[0, offset:]
    position = begin
    for run in range(n_runs):
        start = begin + runs[run]
        is_right[runs[run]] = position >= node["position"]
        position += _find_run_end(column.keys, start, column.non_missing_end) - start
    start = begin
    for index in range(assignments.starts[node_id], assignments.starts[node_id] + n_runs):
        assignments.codes[index] = binned.bins[
            samples[get_sample_index(column.keys[start])] >> 32, column.column
        ]
        assignments.branches[index] = to_int64(is_right[start - begin])
        start = _find_run_end(column.keys, start, column.non_missing_end)
    assignments.counts[node_id] = n_runs
    has_missing = column.non_missing_end < node["end"]
    assignments.default_branches[node_id] = node["default_branch"] if has_missing else NO_BRANCH
