"""In-place sorting of a range of an array."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import LOW_HALF
from gputree_kernels.core.primitives import count_less, partition_eight, to_uint64
from gputree_kernels.core.random import derive_key
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

SMALL_SORT_LENGTH = 32
# Scratch for `_sort_small`, then a stack of 32 ranges. That suffices because the smaller part of
# each partition is sorted first.
_PADDING = SMALL_SORT_LENGTH + 2 * 32
_MAX_KEY = 2**63 - 1


def get_sort_scratch_length(n_keys: int) -> int:
    """Return the length of the `scratch` array that `sort_keys` needs."""
    return _PADDING + n_keys + 8


@device_function
def sorts_after(keys: Array | None, index: int, other_index: int) -> bool:
    if keys is None:
        return index > other_index
    key, other_key = keys[to_uint64(index)], keys[to_uint64(other_index)]
    return (key > other_key) | (key == other_key) & (index > other_index)


@device_function
def sort_indices(indices: Array, begin: int, end: int, keys: Array | None) -> None:
    """Shell-sort `indices[begin:end]` by `keys[index]`, if there are keys, and then by index."""
    gap = end - begin
    while gap > 1:
        gap = max(1, gap * 4 // 9 | 1)
        for position in range(begin + gap, end):
            index, destination = indices[to_uint64(position)], position
            while destination - gap >= begin and sorts_after(
                keys, indices[to_uint64(destination - gap)], index
            ):
                indices[to_uint64(destination)] = indices[to_uint64(destination - gap)]
                destination -= gap
            indices[to_uint64(destination)] = index


@device_function
def _gather_below(keys: Array, begin: int, end: int, limit: int, scratch: Array) -> int:
    """Move the keys below `limit` to the front, without branching. Return where they end."""
    left, right = begin, _PADDING
    for position in range(begin, end, 8):
        count = min(end - position, 8)
        n_below = partition_eight(keys, position, count, limit, left, scratch, right)
        left, right = left + n_below, right + count - n_below
    for offset in range(end - left):
        keys[to_uint64(left + offset)] = scratch[to_uint64(_PADDING + offset)]
    return left


@device_function
def _sort_small(keys: Array, begin: int, end: int, copy: Array) -> None:
    """Sort by counting: the destination of a key is the number of keys below it."""
    for offset in range(SMALL_SORT_LENGTH):
        copy[offset] = keys[to_uint64(begin + offset)] if begin + offset < end else _MAX_KEY
    for offset in range(end - begin):
        key = copy[to_uint64(offset)]
        keys[to_uint64(begin + count_less(copy, 0, key) + count_less(copy, 16, key))] = key


@device_function
def sort_keys(keys: Array, begin: int, end: int, ignored_bits: int, scratch: Array) -> None:
    """Quicksort distinct int64 keys. Their lowest `ignored_bits` need not end up in order."""
    stack_top, seed = SMALL_SORT_LENGTH, to_uint64(begin)
    while True:
        while end - begin > SMALL_SORT_LENGTH:
            seed, length = derive_key(seed, 0), to_uint64(end - begin)
            a = keys[to_uint64(begin) + ((seed >> to_uint64(32)) * length >> to_uint64(32))]
            b = keys[to_uint64(begin) + ((seed & to_uint64(LOW_HALF)) * length >> to_uint64(32))]
            pivot = max(min(a, b), min(max(a, b), keys[to_uint64(begin + end >> 1)]))
            pivot = pivot >> ignored_bits << ignored_bits
            middle = _gather_below(keys, begin, end, pivot, scratch)
            if middle == begin:  # The keys equal to the pivot are the smallest, so they are sorted.
                max_equal_key = pivot | (1 << ignored_bits) - 1
                if max_equal_key == _MAX_KEY:
                    begin = end
                else:
                    begin = _gather_below(keys, begin, end, max_equal_key + 1, scratch)
            elif middle - begin < end - middle:
                scratch[stack_top], scratch[stack_top + 1], end = middle, end, middle
                stack_top += 2
            else:
                scratch[stack_top], scratch[stack_top + 1], begin = begin, middle, middle
                stack_top += 2
        _sort_small(keys, begin, end, scratch)
        if stack_top == SMALL_SORT_LENGTH:
            return
        stack_top -= 2
        begin, end = scratch[stack_top], scratch[stack_top + 1]


@device_function
def sort_keys_in_group(group: ThreadGroup, keys: Array, count: int, scratch: Array) -> None:
    """Sort `keys[:count]`, which are distinct, by their high halves.

    Several threads use a bitonic network, whose comparisons beyond `count` can be omitted.
    """
    if group.get_size() == 1:
        sort_keys(keys, 0, count, 32, scratch)
        return
    length = 1
    while length < count:
        distance, mask, length = length, 2 * length - 1, 2 * length
        while distance > 0:
            group.synchronize()
            for pair in range(group.get_rank(), (count >> 1) + distance, group.get_size()):
                low = pair + (pair & -distance)
                if low ^ mask < count and keys[to_uint64(low)] > keys[to_uint64(low ^ mask)]:
                    key = keys[to_uint64(low)]
                    keys[to_uint64(low)] = keys[to_uint64(low ^ mask)]
                    keys[to_uint64(low ^ mask)] = key
            distance = mask = distance >> 1
    group.synchronize()
