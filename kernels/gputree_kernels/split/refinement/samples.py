"""The kernels that read samples: listing them, summing them by bin, and assigning branches."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array, Int64Array, StructArray
from gputree_kernels.core.layout import Tiling, get_column_index, get_tile_range
from gputree_kernels.core.primitives import atomic_max, prefetch, to_int64, to_uint64
from gputree_kernels.core.sort_keys import MISSING_KEY64, to_sort_key64
from gputree_kernels.core.thread_group import DirectCounters, ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.layout import accumulate_sample, prefetch_bin
from gputree_kernels.split.presorted import BranchAssignment, assign_branch
from gputree_kernels.split.refinement.layout import ABOVE_START, BELOW_END, Histograms, SampleLists
from gputree_kernels.targets import Sums, Target, get_sample_weight
from gputree_kernels.targets.numeric import RegressionTarget

BLOCK_ROWS = 128  # Their bins stay in the cache while each feature reads them.
PREFETCH_DISTANCE = 32


@device_function
def write_deviations(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    weights: Array | None,
    target_sums: Array,
    totals: Array,
    deviations: Array,
) -> None:
    """Write each sample's largest deviation. `target_sums` has a column per output."""
    node_index, begin, end = get_tile_range(tiling, tile)
    first_sum = tiling.nodes[node_index]["first_sum"]
    target, zero = RegressionTarget(weights, target_sums, target_sums), Sums(0, (0,))
    for output in range(target_sums.shape[1]):
        mean = totals[first_sum + 1 + output] / totals[first_sum]
        for position in range(begin + group.get_rank(), end, group.get_size()):
            index = to_uint64(position)
            sums = Sums(get_sample_weight(weights, position << 1), (target_sums[index, output],))
            previous = deviations[index] if output > 0 else 0
            deviations[index] = max(previous, target.compute_deviation(zero, sums, mean))


@device_function
def list_node_samples(
    item: int,
    group: ThreadGroup,
    tiling: Tiling,
    first_tile: int,
    samples: Int64Array,
    table_bins: Array,
    first_lists: Array,
    shifts: Array,
    lists: SampleLists,
) -> None:
    """Copy a tile's bins to its node's lists. Bin 0 has the missing values.

    `first_lists` and `shifts` are by node. A shift merges that power of two of the other bins.
    """
    node_index, begin, end = get_tile_range(tiling, first_tile + item)
    node_begin, shift = tiling.nodes[node_index]["begin"], shifts[node_index]
    rounding, last_column = (1 << shift) - 1, table_bins[:, table_bins.shape[1] - 1]
    for block_begin in range(begin, end, BLOCK_ROWS):
        block_end = min(block_begin + BLOCK_ROWS, end)
        for list_index in range(first_lists[node_index], first_lists[node_index + 1]):
            column = table_bins[:, lists.columns[list_index]]
            listed = lists.bins[lists.starts[list_index] + block_begin - node_begin :]
            if list_index == first_lists[node_index]:
                for position in range(block_begin + group.get_rank(), block_end, group.get_size()):
                    prefetch_bin(column, samples, position + BLOCK_ROWS)
                    prefetch_bin(last_column, samples, position + BLOCK_ROWS)
            block = samples[block_begin:block_end]
            for index in range(group.get_rank(), len(block), group.get_size()):
                bin_index = to_int64(column[to_uint64(block[to_uint64(index)] >> 32)])
                listed[to_uint64(index)] = bin_index + rounding >> shift


@device_function
def _get_position(positions: Array | None, index: int, offset: int) -> int:
    if positions is None:
        return index + offset
    return to_int64(positions[to_uint64(index)])


@device_function
def _add_deviation(
    deviation_offset: int | None,
    counters: DirectCounters,
    offset: int,
    deviations: Array,
    position: int,
) -> None:
    if deviation_offset is not None:
        counters.add(offset + deviation_offset, deviations[to_uint64(position)])


@device_function
def sum_listed_samples(
    list_index: int,
    group: ThreadGroup,
    nodes: StructArray,
    samples: Int64Array,
    lists: SampleLists,
    target: Target,
    deviations: Array,
    histograms: Histograms,
) -> None:
    start, stop, stride = lists.starts[list_index], lists.starts[list_index + 1], histograms.stride
    position_offset = nodes[lists.node_indices[list_index]]["begin"] - start
    counters = DirectCounters(histograms.elements[lists.bin_offsets[list_index] * stride :])
    for index in range(start + group.get_rank(), stop, group.get_size()):
        position = _get_position(lists.positions, index, position_offset)
        statistics = target.get_sample_statistics(position, samples[to_uint64(position)])
        offset = to_int64(lists.bins[to_uint64(index)]) * stride
        accumulate_sample(target, counters, offset, stride, statistics, histograms.counts_rows)
        _add_deviation(histograms.deviation_offset, counters, offset, deviations, position)


@device_function
def select_samples(
    list_index: int,
    group: ThreadGroup,
    nodes: StructArray,
    sources: SampleLists,
    source_indices: Array,
    range_of_bin: Array,
    starts: Array,
    range_indices: Array,
    positions: Array,
) -> None:
    """Copy the samples of a source list whose bins have become ranges, with those ranges."""
    source = source_indices[list_index]
    start, stop = sources.starts[source], sources.starts[source + 1]
    position_offset = nodes[sources.node_indices[source]]["begin"] - start
    ranges, destination = range_of_bin[sources.bin_offsets[source] :], starts[list_index]
    for base in range(start, stop, group.get_size()):
        index = base + group.get_rank()
        is_listed = group.get_size() == 1 or index < stop
        range_index = ranges[to_uint64(sources.bins[to_uint64(index if is_listed else start)])]
        is_selected = to_int64(is_listed and range_index >= 0)
        n_before, n_selected = group.count_votes(is_selected)
        if is_selected:
            range_indices[to_uint64(destination + n_before)] = range_index
            positions[to_uint64(destination + n_before)] = _get_position(
                sources.positions, index, position_offset
            )
        destination += n_selected


@device_function
def assign_sub_bins(
    list_index: int,
    group: ThreadGroup,
    samples: Int64Array,
    values: Array,
    lists: SampleLists,
    first_bins: Array,
    low_keys: Array,
    shifts: Array,
    extremes: Array,
) -> None:
    """Replace each listed range with the sample's bin in it, and update that bin's extremes.

    A range's bins have `1 << shifts[range]` keys each, from `low_keys[range]` on.
    """
    positions: Array = lists.positions  # type: ignore[assignment]
    column, stop = values[:, lists.columns[list_index]], lists.starts[list_index + 1]
    for index in range(lists.starts[list_index] + group.get_rank(), stop, group.get_size()):
        # Not limited to this list, as most lists are shorter than the distance.
        prefetch(samples, positions[min(index + 2 * PREFETCH_DISTANCE, len(positions) - 1)])
        ahead = positions[min(index + PREFETCH_DISTANCE, len(positions) - 1)]
        prefetch(column, samples[to_uint64(ahead)] >> 32)
        row = samples[to_uint64(positions[to_uint64(index)])] >> 32
        range_index = to_uint64(lists.bins[to_uint64(index)])
        key, shift = to_sort_key64(column[to_uint64(row)]), shifts[range_index]
        distance, mask = to_uint64(key) - to_uint64(low_keys[range_index]), (1 << shift) - 1
        bin_index = first_bins[range_index] + to_int64(distance >> to_uint64(shift))
        lists.bins[to_uint64(index)] = bin_index
        atomic_max(extremes, 2 * bin_index + ABOVE_START, (to_int64(distance) & mask) + 1)
        atomic_max(extremes, 2 * bin_index + BELOW_END, (~to_int64(distance) & mask) + 1)


@device_function
def assign_branches_by_key(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    assignment: BranchAssignment,
    values: Array,
    boundaries: Array,
    adjacent_keys: Array,
) -> None:
    """Send the keys up to `boundaries[node, column]` to the low branch.

    `adjacent_keys[tile]` receives the maximum of those keys, and the negated minimum of the others.
    """
    node_index, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_index]
    column_index = get_column_index(assignment.columns, node["feature"])
    if column_index < 0:
        return
    column, samples = values[:, column_index], assignment.samples
    boundary, low_branch = boundaries[node_index, column_index], to_int64(node["is_reversed"])
    default_branch = to_int64(node["default_branch"])
    lower = negated_upper = to_int64(-MISSING_KEY64)
    for position in range(begin + group.get_rank(), end, group.get_size()):
        prefetch_bin(column, samples, position + PREFETCH_DISTANCE)
        key = to_sort_key64(column[to_uint64(samples[to_uint64(position)] >> 32)])
        is_high = to_int64(key > boundary)
        # Arithmetic, as a branch here would be mispredicted half the time.
        lower = max(lower, key ^ (key ^ -MISSING_KEY64) & -is_high)
        negated_upper = max(negated_upper, -key ^ (-key ^ -MISSING_KEY64) & is_high - 1)
        branch = default_branch if key == MISSING_KEY64 else is_high ^ low_branch
        assign_branch(assignment.branches, assignment.is_surrogate, position, branch)
    lower, negated_upper = group.reduce_max(lower), group.reduce_max(negated_upper)
    if group.get_rank() == 0:
        adjacent_keys[tile, 0], adjacent_keys[tile, 1] = lower, negated_upper
