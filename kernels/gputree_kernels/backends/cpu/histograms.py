"""The CPU's schedule for building histograms: by node, and by group of features.

One work item clears, fills and subtracts its part of a buffer, which stays in that core's cache. If
a level has few nodes, threads divide the rows of a large one instead: each core then reads only the
samples and gradients that it wrote.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.backends.base import HistogramJob
from gputree_kernels.backends.cpu.bundles import (
    MIN_BUNDLED_ROWS,
    Bundles,
    add_joint_bins,
    find_bundle_range,
    make_bundles,
)
from gputree_kernels.backends.launcher import Callback, Count, Launcher
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.core.primitives import prefetch, to_int64, to_uint64
from gputree_kernels.core.thread_group import DirectCounters, ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.build import subtract_bins
from gputree_kernels.split.histogram.layout import (
    BinnedData,
    HistogramStorage,
    accumulate_sample,
)
from gputree_kernels.split.histogram.plan import (
    BEGIN,
    BUFFER,
    BUILD_ITEMS,
    BUILD_PARTS,
    BUILD_WORK,
    END,
    N_CHUNKS,
    NO_SUBTRACTION,
    SUBTRACTION,
    BuildShape,
)

GROUP_BYTES = 2**18  # The histograms of a group of features fit in the L2 cache.
# One pass over a block of rows updates this many features. Their histograms' addresses fit in
# registers, and the histograms in the L1 cache. The block's rows stay in the L2 cache.
PASS_FEATURES, BLOCK_ROWS = 8, 2048
# Rows from memory take short blocks, so that the prefetches of the first pass overlap the others.
PREFETCH_DISTANCE, PREFETCHED_BLOCK_ROWS = 40, 32
PASSES_PER_CACHE_LINE = 7
MAX_AFFINE_VALUES, AFFINE_NODES = 2**21, 64
ROW_PARTS_PER_THREAD, ROW_PART_BYTES, MIN_PART_ROWS = 16, 2**26, 512
CACHED_VALUES = 2**18  # A table of at most this many values needs no prefetching.


@device_function
def _get_counters(storage: HistogramStorage, start: int, feature: int) -> DirectCounters:
    offset = storage.feature_offsets[to_uint64(min(feature, len(storage.feature_offsets) - 1))]
    return DirectCounters(storage.elements[to_uint64(start + offset * storage.stride) :])


@device_function
def _accumulate_pass(
    storage: HistogramStorage,
    flat_bins: Array,
    row_length: int,
    job: HistogramJob,
    start: int,
    features: tuple[int, int],
    positions: tuple[int, int],
    prefetches: bool,
) -> None:
    """Add samples to up to `PASS_FEATURES` histograms of the buffer at element `start`."""
    target, samples, counts_rows = job.target, job.samples, storage.counts_rows
    first, count = features[0], features[1] - features[0]
    stride = target.get_bin_stride(storage.stride, counts_rows is not None)
    counters = (
        _get_counters(storage, start, first),
        _get_counters(storage, start, first + 1),
        _get_counters(storage, start, first + 2),
        _get_counters(storage, start, first + 3),
        _get_counters(storage, start, first + 4),
        _get_counters(storage, start, first + 5),
        _get_counters(storage, start, first + 6),
        _get_counters(storage, start, first + 7),
    )
    bins = flat_bins[to_uint64(first) :]
    last_prefetched = min(PASS_FEATURES * PASSES_PER_CACHE_LINE, row_length - first) - 1
    for position in range(positions[0], positions[1]):
        if prefetches:
            ahead = samples[to_uint64(min(position + PREFETCH_DISTANCE, len(samples) - 1))]
            prefetch(bins, (ahead >> 32) * row_length)
            prefetch(bins, (ahead >> 32) * row_length + last_prefetched)
            target.prefetch_sample(ahead)
        sample = samples[to_uint64(position)]
        row, values = (sample >> 32) * row_length, target.get_sample_statistics(position, sample)
        accumulate_sample(
            target,
            counters[0],
            to_int64(bins[to_uint64(row)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 1:
            continue
        accumulate_sample(
            target,
            counters[1],
            to_int64(bins[to_uint64(row + 1)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 2:
            continue
        accumulate_sample(
            target,
            counters[2],
            to_int64(bins[to_uint64(row + 2)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 3:
            continue
        accumulate_sample(
            target,
            counters[3],
            to_int64(bins[to_uint64(row + 3)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 4:
            continue
        accumulate_sample(
            target,
            counters[4],
            to_int64(bins[to_uint64(row + 4)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 5:
            continue
        accumulate_sample(
            target,
            counters[5],
            to_int64(bins[to_uint64(row + 5)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 6:
            continue
        accumulate_sample(
            target,
            counters[6],
            to_int64(bins[to_uint64(row + 6)]) * stride,
            stride,
            values,
            counts_rows,
        )
        if count == 7:
            continue
        accumulate_sample(
            target,
            counters[7],
            to_int64(bins[to_uint64(row + 7)]) * stride,
            stride,
            values,
            counts_rows,
        )


@device_function
def _clear_features(storage: HistogramStorage, start: int, features: tuple[int, int]) -> None:
    elements = _get_counters(storage, start, features[0]).elements
    n_bins = storage.feature_offsets[features[1]] - storage.feature_offsets[features[0]]
    for offset in range(n_bins * storage.stride):
        elements[to_uint64(offset)] = 0


@device_function
def _fill_histograms(
    storage: HistogramStorage,
    flat_bins: Array,
    job: HistogramJob,
    start: int,
    features: tuple[int, int],
    positions: tuple[int, int],
    is_root: bool,
) -> None:
    """Compute a range of features' histograms, in the buffer at element `start`."""
    _clear_features(storage, start, features)
    count, row_length = features[1] - features[0], len(storage.feature_offsets) - 1
    n_passes = (count - 1) // PASS_FEATURES + 1
    is_sparse = len(flat_bins) > CACHED_VALUES and not is_root
    is_in_memory = is_sparse and len(flat_bins) > MAX_AFFINE_VALUES
    block_rows = (
        PREFETCHED_BLOCK_ROWS if is_in_memory and n_passes <= PASSES_PER_CACHE_LINE else BLOCK_ROWS
    )
    for begin in range(positions[0], positions[1], block_rows):
        block, stop = (begin, min(begin + block_rows, positions[1])), features[0]
        for index in range(n_passes):
            first, stop = stop, features[0] + count * (index + 1) // n_passes
            prefetches = is_sparse and index % PASSES_PER_CACHE_LINE == 0
            _accumulate_pass(
                storage, flat_bins, row_length, job, start, (first, stop), block, prefetches
            )


class RowParts(NamedTuple):
    """The histograms of the later parts of a node's rows. The first part uses the node's buffer."""

    storage: HistogramStorage
    capacity: int  # In buffers.
    min_rows: int  # Per part. Summing the parts of a smaller node costs more than they save.
    is_used: Array  # One element: whether the parts of any node are yet to be summed.


class BuildSchedule(NamedTuple):
    feature_groups: Array
    row_parts: RowParts
    subtracts: bool


@device_function
def _locate_item(
    job: HistogramJob, schedule: BuildSchedule, item: int
) -> tuple[int, int, tuple[int, int], tuple[int, int], bool]:
    """Return the chunk, the part, the features of group and part, and if rows are divided."""
    plan, parts = job.plan, schedule.row_parts
    n_chunks, n_parts = plan.status[N_CHUNKS], plan.status[BUILD_PARTS]
    chunk, group, part = item % n_chunks, item // n_chunks // n_parts, item // n_chunks % n_parts
    first, stop = schedule.feature_groups[group], schedule.feature_groups[group + 1]
    features = (
        first + (stop - first) * part // n_parts,
        first + (stop - first) * (part + 1) // n_parts,
    )
    is_large = plan.chunks[chunk, END] - plan.chunks[chunk, BEGIN] >= n_parts * parts.min_rows
    divides_rows = is_large and 0 < (n_parts - 1) * n_chunks <= parts.capacity
    return chunk, part, (first, stop), features, divides_rows


@device_function
def _subtract_features(
    group: ThreadGroup, storage: HistogramStorage, job: HistogramJob, chunk: int, features: Any
) -> None:
    first_bin, stop_bin = storage.feature_offsets[features[0]], storage.feature_offsets[features[1]]
    if job.plan.chunks[chunk, SUBTRACTION] != NO_SUBTRACTION:
        subtraction = job.plan.subtractions[job.plan.chunks[chunk, SUBTRACTION]]
        subtract_bins(group, storage, subtraction, job.parent_totals, first_bin, stop_bin)


@device_function
def build_histograms(
    item: int,
    group: ThreadGroup,
    pool: HistogramStorage,
    flat_bins: Array,
    bundles: Bundles,
    job: HistogramJob,
    schedule: BuildSchedule,
) -> None:
    """Build one node's histograms of a group of features: of some features, or of some rows."""
    chunk, part, all_features, features, divides_rows = _locate_item(job, schedule, item)
    buffer, begin, end, _ = job.plan.chunks[chunk]
    storage, n_parts = pool, job.plan.status[BUILD_PARTS]
    if divides_rows:
        features, schedule.row_parts.is_used[0] = all_features, 1
        begin, end = (
            begin + (end - begin) * part // n_parts,
            begin + (end - begin) * (part + 1) // n_parts,
        )
        if part > 0:
            storage = schedule.row_parts.storage
            buffer = (part - 1) * job.plan.status[N_CHUNKS] + chunk
    if features[0] == features[1]:
        return
    start = buffer * storage.buffer_length
    is_bundled = len(bundles.flat_bins) > 0 and end - begin >= MIN_BUNDLED_ROWS
    source = (storage, flat_bins, start, features)
    if is_bundled:
        _clear_features(storage, start, features)
        joint_start = group.worker_id * bundles.storage.buffer_length
        bundle_range = find_bundle_range(bundles, features[0], features[1])
        source = (bundles.storage, bundles.flat_bins, joint_start, bundle_range)
    is_root = job.plan.chunks[chunk, END] - job.plan.chunks[chunk, BEGIN] == len(job.samples)
    _fill_histograms(source[0], source[1], job, source[2], source[3], (begin, end), is_root)
    stride = job.target.get_bin_stride(storage.stride, storage.counts_rows is not None)
    for feature in range(features[0], features[1] if is_bundled else 0):
        histogram = _get_counters(storage, start, feature).elements
        add_joint_bins(bundles, group.worker_id, feature, stride, histogram)
    if schedule.subtracts and not divides_rows:
        _subtract_features(group, pool, job, chunk, features)


@device_function
def sum_row_parts(
    item: int,
    group: ThreadGroup,
    pool: HistogramStorage,
    job: HistogramJob,
    schedule: BuildSchedule,
) -> None:
    """Complete some features of a node whose rows were divided."""
    chunk, _, _, features, divides_rows = _locate_item(job, schedule, item)
    schedule.row_parts.is_used[0] = 0
    if not divides_rows:
        return
    n_bins = pool.feature_offsets[features[1]] - pool.feature_offsets[features[0]]
    start = job.plan.chunks[chunk, BUFFER] * pool.buffer_length
    totals = _get_counters(pool, start, features[0]).elements
    for part in range(job.plan.status[BUILD_PARTS] - 1):
        start = (part * job.plan.status[N_CHUNKS] + chunk) * pool.buffer_length
        elements = _get_counters(schedule.row_parts.storage, start, features[0]).elements
        for offset in range(n_bins * pool.stride):
            totals[to_uint64(offset)] += elements[to_uint64(offset)]
    if schedule.subtracts:
        _subtract_features(group, pool, job, chunk, features)


def count_min_items(n_values: int, n_threads: int) -> int:
    """Return the number of work items below which a node's features are divided among threads.

    If the rows fit in the cache, each core always takes the same features, because moving their
    histograms between cores costs more than reading each row on all of them.
    """
    return n_threads * (AFFINE_NODES if n_values <= MAX_AFFINE_VALUES else 4)


class CpuHistogramBuilder:
    def __init__(
        self, storage: HistogramStorage, binned: BinnedData, feature_offsets: Array, n_threads: int
    ) -> None:
        self._storage, self._flat_bins = storage, binned.bins.ravel()
        bins_per_group = GROUP_BYTES // (storage.stride * storage.elements.itemsize)
        self._groups = np.array(_group_features(feature_offsets, bins_per_group))
        # Additions are not atomic, so a chunk is an entire node.
        self.shape = BuildShape(
            MAX_SAMPLES,
            count_min_items(binned.bins.size, n_threads),
            -(-n_threads // (len(self._groups) - 1)),
        )
        self._n_threads = n_threads
        self._bundles = make_bundles(binned, storage, self.shape.max_parts, n_threads)
        capacity = ROW_PART_BYTES // (storage.buffer_length * storage.elements.itemsize)
        capacity = min(capacity, ROW_PARTS_PER_THREAD * (n_threads - 1))
        elements = np.empty(capacity * storage.buffer_length, storage.elements.dtype)
        min_rows = max(4 * storage.buffer_length // binned.bins.shape[1], MIN_PART_ROWS)
        self._row_parts = RowParts(
            storage._replace(elements=elements), capacity, min_rows, np.zeros(1, np.int64)
        )

    def build(
        self, launcher: Launcher, job: HistogramJob, subtract: Callback, is_final: bool
    ) -> None:
        n_items = Count(job.plan.status, BUILD_ITEMS, factor=len(self._groups) - 1)
        work = Count(job.plan.status, BUILD_WORK, factor=int(self._groups[-1]))
        schedule = BuildSchedule(self._groups, self._row_parts, is_final)
        arguments = (self._storage, self._flat_bins, self._bundles, job, schedule)
        launcher.run_groups(build_histograms, n_items, work, *arguments, max_groups=self._n_threads)
        work = Count(job.plan.status, BUILD_ITEMS, factor=self._storage.buffer_length // 2)
        launcher.run_if(
            Count(self._row_parts.is_used, 0),
            lambda: launcher.run_groups(sum_row_parts, n_items, work, self._storage, job, schedule),
        )
        if not is_final:
            subtract()


def _group_features(bin_offsets: Array, max_bins: int) -> list[int]:
    """Return the offsets of balanced groups, each with at most `max_bins` or a single feature."""
    starts, n_features = [0], len(bin_offsets) - 1
    if bin_offsets[-1] <= max_bins:
        return [0, n_features]
    while starts[-1] < n_features:
        start = bin_offsets[starts[-1]]
        n_remaining = bin_offsets[-1] - start
        balanced_end = start + n_remaining / -(-n_remaining // max(max_bins, 1))
        max_stop = np.searchsorted(bin_offsets, start + max_bins, side="right") - 1
        starts.append(
            max(starts[-1] + 1, int(min(max_stop, np.searchsorted(bin_offsets, balanced_end))))
        )
    return starts
