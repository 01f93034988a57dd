"""Sorting a column of 64-bit sort keys at the speed of NumPy's vectorized sort.

An argsort is several times slower than a sort. So the payload replaces the lowest bits of each sort
key, and only keys that agree in all the other bits are reordered afterwards.
"""

from __future__ import annotations

import numpy as np

from gputree_kernels.backends.cpu.pool import count_threads_to_wake
from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.layout import LOW_HALF, MISSING_KEY, get_sample_index, make_payload
from gputree_kernels.core.primitives import to_uint64
from gputree_kernels.core.sort_keys import MISSING_KEY64
from gputree_kernels.core.sorting import sort_indices
from gputree_kernels.jit import compile_for_cpu, device_function

# Sorting a value costs about as much as accessing this many.
SORT_WORK = 3


def choose_sort_thread_count(length: int, n_columns: int, n_threads: int) -> int:
    return min(n_columns, count_threads_to_wake(length * n_columns * SORT_WORK, n_threads))


def argsort_keys(sort_keys: Array) -> Array:
    """Return the argsort of int32 or int64 sort keys."""
    keys = sort_keys.astype(np.int64)
    keys <<= 64 - 8 * sort_keys.itemsize
    sort_keys64(keys, np.zeros(len(keys), np.int64), np.empty(len(keys), np.uint32))
    keys &= LOW_HALF
    keys >>= 1
    return keys


def sort_keys64(column: Array, samples: Int64Array, low_bits: Array, start: int = 0) -> None:
    """Turn the sort keys of the samples from `start` on into sorted packed keys, in place."""
    payload_bits = (start + len(column)).bit_length() + 1
    has_lost_bits = _insert_payloads(column, samples, start, payload_bits, low_bits)
    column.sort()
    _assign_ranks(column, payload_bits, low_bits, has_lost_bits)


@compile_for_cpu
def _insert_payloads(
    column: Array, samples: Int64Array, start: int, payload_bits: int, low_bits: Array
) -> bool:
    mask, lost_bits = (1 << payload_bits) - 1, 0
    for position in range(len(column)):
        sort_key, sample_index = column[position], start + position
        low_bits[to_uint64(sample_index)] = sort_key & mask
        lost_bits |= sort_key & mask
        column[position] = sort_key & ~mask | make_payload(
            sample_index, samples[to_uint64(sample_index)]
        )
    return lost_bits != 0


@device_function
def _rank_run(column: Array, begin: int, end: int, mask: int, low_bits: Array) -> None:
    """Sort and rank a run of keys whose leading bits agree."""
    is_sorted, previous = True, -(2**63)
    for position in range(begin, end):
        payload = column[to_uint64(position)] & mask
        key = (low_bits[get_sample_index(payload)] - 2**31) << 32 | payload
        column[to_uint64(position)] = key
        is_sorted, previous = is_sorted & (previous <= key), key
    if not is_sorted:
        sort_indices(column, begin, end, None)
    rank, previous = begin, column[to_uint64(begin)]
    for position in range(begin, end):
        key = column[to_uint64(position)]
        if key >> 32 != previous >> 32:
            rank = position
        column[to_uint64(position)], previous = rank << 32 | key & mask, key


@compile_for_cpu
def _assign_ranks(column: Array, payload_bits: int, low_bits: Array, has_lost_bits: bool) -> None:
    """Write packed keys whose sort key is the position of the first equal value."""
    mask = (1 << payload_bits) - 1
    begin = 0
    while begin < len(column):
        leading = column[to_uint64(begin)] & ~mask
        end = begin + 1
        while end < len(column) and column[to_uint64(end)] & ~mask == leading:
            end += 1
        if has_lost_bits and end - begin > 1 and leading != MISSING_KEY64:
            _rank_run(column, begin, end, mask, low_bits)
        else:
            sort_key = MISSING_KEY if leading == MISSING_KEY64 else begin
            for position in range(begin, end):
                column[to_uint64(position)] = sort_key << 32 | column[to_uint64(position)] & mask
        begin = end
