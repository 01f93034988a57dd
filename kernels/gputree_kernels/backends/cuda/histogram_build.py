"""The CUDA schedule for building histograms.

A thread loads one word of a row, which holds the bins of four features, and a few adjacent threads
cover a group of up to 32 features. Each feature of the group has its own bank of shared memory,
and the rows of a warp visit their four features in rotated order. So the atomics of a warp conflict
neither in banks nor in addresses, for any data.

The rows of all nodes and groups are concatenated, and each block takes an equal share of them. So
every level occupies all multiprocessors, whatever the sizes of its nodes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.backends.cuda.global_atomics import add_global
from gputree_kernels.backends.cuda.intrinsics import (
    FIRST_QUARTER,
    extract_quarter,
    get_global_address,
    get_shared_address,
    load_shared,
    multiply_add,
)
from gputree_kernels.backends.cuda.shared_memory import (
    BANK_BYTES,
    SharedCounters,
    SharedMemoryGroup,
    clear_shared_bytes,
    get_element_bytes,
)
from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import DirectCounters, ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.layout import HistogramStorage, accumulate_sample
from gputree_kernels.split.histogram.plan import (
    BEGIN,
    BUFFER,
    BUILD_PARTS,
    BUILD_ROWS,
    END,
    N_CHUNKS,
    NO_SUBTRACTION,
    PARENT_BUFFER,
    SUBTRACTION,
    BatchPlan,
)
from gputree_kernels.targets import Target

FEATURES_PER_WORD = 4
MAX_GROUP_BITS = 5  # A group has at most one feature per bank.
# Clearing and flushing shared memory cost as much as this many rows. A share has to amortize that.
CHUNK_OVERHEAD_ROWS, MIN_SHARE_ROWS = 768, 7168
MIN_PART_ROWS = 1024  # Two shares do not divide a chunk closer to its ends than this.


class Grouping(NamedTuple):
    """A block accumulates one group of `1 << group_bits` features at a time.

    Shared memory has, for each element of a histogram, a row with a word per feature of the group.
    A 64-bit element has a second row, for its high words.
    """

    words: Array  # The binned rows, flattened, with `FEATURES_PER_WORD` features in each element.
    words_per_row: int
    group_bits: tuple[None, ...]  # As a length, which is a compile-time constant.
    n_groups: int
    n_features: int
    shared_bytes: int
    is_wide: bool | None  # True for 64-bit elements.


@device_function
def _get_row_bytes(grouping: Grouping) -> int:
    return BANK_BYTES << len(grouping.group_bits)


@device_function
def _read_counter(grouping: Grouping, address: int) -> int:
    value = to_int64(load_shared(address))
    if grouping.is_wide is not None:
        value |= to_int64(load_shared(address + _get_row_bytes(grouping))) << 32
    return value


@device_function
def _load_sample(
    grouping: Grouping, word: int, target: Target, samples: Int64Array, position: int
) -> tuple[Any, tuple[int, int]]:
    """Return a sample's word of bins and its statistics."""
    sample = samples[to_uint64(position)]
    index = to_uint64(np.uint32(sample >> 32)) * to_uint64(np.uint32(grouping.words_per_row))
    return grouping.words[index + to_uint64(word)], target.get_sample_statistics(position, sample)


@device_function
def _locate_feature(address: int, rotation: int) -> tuple[int, int]:
    """Return the selector of a word's feature, and its histogram's address."""
    index = rotation & FEATURES_PER_WORD - 1
    return multiply_add(index, 1, FIRST_QUARTER), multiply_add(index, BANK_BYTES, address)


@device_function
def _accumulate_word(
    storage: HistogramStorage, grouping: Grouping, target: Target, loaded_sample: Any, features: Any
) -> None:
    """Accumulate the four `features` of a word, each of which is from `_locate_feature`."""
    stride = target.get_bin_stride(storage.stride, storage.counts_rows is not None)
    row_bytes = _get_row_bytes(grouping)
    bin_bytes = stride * get_element_bytes(row_bytes, grouping.is_wide)
    for index in range(FEATURES_PER_WORD):
        selector, address = features[index]
        bin_index = extract_quarter(loaded_sample[0], selector)
        counters = SharedCounters(
            multiply_add(bin_index, bin_bytes, address), row_bytes, grouping.is_wide
        )
        accumulate_sample(target, counters, 0, stride, loaded_sample[1], storage.counts_rows)


@device_function
def _accumulate_samples(
    group: SharedMemoryGroup,
    storage: HistogramStorage,
    grouping: Grouping,
    target: Target,
    samples: Int64Array,
    first_feature: int,
    begin: int,
    end: int,
) -> None:
    """Compute in shared memory a group's histograms of `samples[begin:end]`."""
    shared_address = get_shared_address(group.get_shared_array(storage.elements, 0)[0])
    group_bits, rank = len(grouping.group_bits), group.get_rank()
    local_word, row = rank & (1 << group_bits - 2) - 1, rank >> group_bits - 2
    clear_shared_bytes(group, shared_address, grouping.shared_bytes)
    group.synchronize()

    word, step = (first_feature >> 2) + local_word, group.get_size() >> group_bits - 2
    position, end = begin + row, end if word < grouping.words_per_row else 0
    word = multiply_add(word, 1, 0)  # Computed once.
    address = multiply_add(local_word, FEATURES_PER_WORD * BANK_BYTES, shared_address)
    features = (
        _locate_feature(address, row),
        _locate_feature(address, row + 1),
        _locate_feature(address, row + 2),
        _locate_feature(address, row + 3),
    )
    while position < end - 3 * step:  # Four samples' loads are issued together, to overlap them.
        first = _load_sample(grouping, word, target, samples, position)
        second = _load_sample(grouping, word, target, samples, position + step)
        third = _load_sample(grouping, word, target, samples, position + 2 * step)
        fourth = _load_sample(grouping, word, target, samples, position + 3 * step)
        _accumulate_word(storage, grouping, target, first, features)
        _accumulate_word(storage, grouping, target, second, features)
        _accumulate_word(storage, grouping, target, third, features)
        _accumulate_word(storage, grouping, target, fourth, features)
        position += 4 * step
    while position < end:
        first = _load_sample(grouping, word, target, samples, position)
        _accumulate_word(storage, grouping, target, first, features)
        position += step
    group.synchronize()


@device_function
def _flush_histograms(
    group: SharedMemoryGroup,
    storage: HistogramStorage,
    grouping: Grouping,
    first_feature: int,
    buffer_index: int,
    parent_index: int,
) -> None:
    """Add shared memory to a buffer, and subtract it from `parent_index` if that is another."""
    shared_address = get_shared_address(group.get_shared_array(storage.elements, 0)[0])
    group_bits, rank = len(grouping.group_bits), group.get_rank()
    # Four adjacent threads take adjacent elements of one feature, which share a sector.
    bank = rank >> 2 & (1 << group_bits) - 1
    feature, elements = first_feature + bank, storage.elements
    if feature < grouping.n_features:
        first, step = rank >> group_bits + 2 << 2 | rank & 3, group.get_size() >> group_bits
        start = storage.feature_offsets[to_uint64(feature)] * storage.stride
        n_elements = storage.feature_offsets[to_uint64(feature + 1)] * storage.stride - start
        element_bytes = get_element_bytes(_get_row_bytes(grouping), grouping.is_wide)
        itemsize = get_element_bytes(BANK_BYTES, grouping.is_wide)
        source = multiply_add(first, element_bytes, shared_address + bank * BANK_BYTES)
        destination = get_global_address(elements)
        destination += (buffer_index * storage.buffer_length + start + first) * itemsize
        stop = destination + (n_elements - first) * itemsize
        parent_distance = (parent_index - buffer_index) * storage.buffer_length * itemsize
        while destination < stop:
            value = _read_counter(grouping, source)
            if value != 0:
                add_global(elements, destination, value)
                if parent_distance != 0:
                    add_global(elements, destination + parent_distance, -value)
            source = np.uint32(source + step * element_bytes)
            destination += step * itemsize
    group.synchronize()  # The block's next chunk clears the same memory.


@device_function
def _divide_up(dividend: int, divisor: int) -> int:
    return to_int64(to_uint64(dividend + divisor - 1) // to_uint64(divisor))


@device_function
def _get_chunk_offset(plan: BatchPlan, chunk: int) -> int:
    """Return where a chunk starts among one group's rows. Its overhead precedes its own rows."""
    return plan.row_offsets[to_uint64(chunk)] + chunk * CHUNK_OVERHEAD_ROWS  # type: ignore[no-any-return]


@device_function
def _find_chunk(plan: BatchPlan, offset: int) -> int:
    chunk, count = to_int64(0), plan.status[N_CHUNKS]
    while count > 1:
        half = count >> 1
        chunk += half * to_int64(_get_chunk_offset(plan, chunk + half) <= offset)
        count -= half
    return chunk


@device_function
def _locate_boundary(task: Array, offset: int) -> int:
    """Return the position in a chunk at which a share begins or ends, `offset` rows into it."""
    position = task[BEGIN] + offset
    if position < task[END] and offset < MIN_PART_ROWS:
        return task[BEGIN]  # type: ignore[no-any-return]
    return task[END] if position > task[END] - MIN_PART_ROWS else position  # type: ignore[no-any-return]


@device_function
def build_in_shared_memory(
    item: int,
    group: SharedMemoryGroup,
    storage: HistogramStorage,
    grouping: Grouping,
    target: Target,
    samples: Int64Array,
    plan: BatchPlan,
    n_shares: int,
    subtracts: bool,
) -> None:
    """Add share `item` of the planned rows to their buffers. Each node must be one chunk."""
    group_rows = plan.status[BUILD_ROWS] + plan.status[N_CHUNKS] * CHUNK_OVERHEAD_ROWS
    total_rows = group_rows * grouping.n_groups
    if total_rows == 0:
        return
    # Small chunks are flushed once whichever blocks take them, so their shares can be small too.
    min_share = min(_divide_up(group_rows, plan.status[N_CHUNKS]), MIN_SHARE_ROWS)
    share = max(_divide_up(total_rows, n_shares), min_share)
    remaining = min(share, total_rows - item * share)
    if remaining <= 0:
        return
    feature_group = to_int64(to_uint64(item * share) // to_uint64(group_rows))
    offset = item * share - feature_group * group_rows
    chunk = _find_chunk(plan, offset)
    # Relative to the chunk's first row, and so negative within its overhead.
    offset -= _get_chunk_offset(plan, chunk) + CHUNK_OVERHEAD_ROWS
    while remaining > 0:
        task, first_feature = (
            plan.chunks[to_uint64(chunk)],
            feature_group << len(grouping.group_bits),
        )
        begin, end = _locate_boundary(task, offset), _locate_boundary(task, offset + remaining)
        remaining -= task[END] - task[BEGIN] - offset
        if begin < end:
            _accumulate_samples(
                group, storage, grouping, target, samples, first_feature, begin, end
            )
            parent_index = task[BUFFER]
            if subtracts and task[SUBTRACTION] != NO_SUBTRACTION:
                parent_index = plan.subtractions[to_uint64(task[SUBTRACTION]), PARENT_BUFFER]
            _flush_histograms(group, storage, grouping, first_feature, task[BUFFER], parent_index)
        chunk, offset = chunk + 1, -CHUNK_OVERHEAD_ROWS
        if chunk == plan.status[N_CHUNKS]:
            chunk, feature_group = to_int64(0), feature_group + 1


@device_function
def build_in_global_memory(
    item: int,
    group: ThreadGroup,
    storage: HistogramStorage,
    bins: Array,
    target: Target,
    samples: Int64Array,
    plan: BatchPlan,
) -> None:
    """For histograms that are too large for shared memory. An item is one part of a chunk."""
    n_parts, n_features = plan.status[BUILD_PARTS], len(storage.feature_offsets) - 1
    task, first_index = plan.chunks[item // n_parts], item % n_parts * group.get_size()
    begin, n_values = task[BEGIN], (task[END] - task[BEGIN]) * n_features
    stride = target.get_bin_stride(storage.stride, storage.counts_rows is not None)
    counters = DirectCounters(storage.elements[to_uint64(task[BUFFER] * storage.buffer_length) :])
    for index in range(first_index + group.get_rank(), n_values, n_parts * group.get_size()):
        offset = to_int64(to_uint64(index) // to_uint64(n_features))
        feature, sample = index - offset * n_features, samples[to_uint64(begin + offset)]
        bin_index = to_int64(bins[to_uint64(sample >> 32), to_uint64(feature)])
        element = (storage.feature_offsets[to_uint64(feature)] + bin_index) * stride
        statistics = target.get_sample_statistics(begin + offset, sample)
        accumulate_sample(target, counters, element, stride, statistics, storage.counts_rows)
