"""Operations with a separate implementation per device.

`backends.cuda.compiler` has the CUDA versions. On the CPU each worker writes to its own partial
result, so the `atomic_*` functions are plain updates there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from gputree_kernels.core import intrinsics
from gputree_kernels.core.arrays import Array
from gputree_kernels.jit import INLINE, device_function

# An unsigned index removes Numba's test for a negative index from a hot loop.
to_uint64: Callable[[Any], Any] = np.uint64
to_int64: Callable[[Any], Any] = np.int64


@device_function
def get_float_bits(value: float) -> int:
    return to_int64(np.float64(value).view(np.int64))


@device_function
def from_float_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)  # type: ignore[no-any-return]


@device_function
def to_float_lanewise(value: int) -> float:
    """Return `float(value)`, in operations that AVX2 has for vectors. Only the sum is rounded."""
    high = from_float_bits(value >> 32 & 0xFFFFFFFF ^ 0x4530000080000000)
    low = from_float_bits(value & 0xFFFFFFFF | 0x4330000000000000)
    return high - (2.0**84 + 2.0**63 + 2.0**52) + low


def _implement_for_cpu[Function: Callable[..., Any]](function: Function) -> Function:
    get_implementation = functools.wraps(function)(lambda *_: function)
    overload(function, target="cpu", strict=False, jit_options=INLINE)(get_implementation)
    return function


@_implement_for_cpu
def multiply_unfused(a: float, b: float) -> float:
    """Return the rounded product. CUDA would fuse `a * b` with a following addition."""
    return a * b


@_implement_for_cpu
def atomic_add(array: Array, index: int, value: Any) -> None:
    array[to_uint64(index)] += value


@_implement_for_cpu
def atomic_max(array: Array, index: int, value: Any) -> None:
    array[index] = max(array[index], value)


@_implement_for_cpu
def atomic_min(array: Array, index: int, value: Any) -> None:
    array[index] = min(array[index], value)


def add_pair(array: Array, index: int, first: int, second: int) -> None:
    """Add to two adjacent elements of a contiguous int64 array."""
    atomic_add(array, index, first)
    atomic_add(array, index + 1, second)


def prefetch(array: Array, index: int) -> None:
    """Start loading an element of a 1-D array. `index` may be out of bounds."""


def count_below(sorted_values: Array, start: int, value: float) -> int:
    """Count the 16 `sorted_values` from `start` that are below `value`. The last must not be."""
    position = start
    for half in (8, 4, 2, 1):
        position += half * to_int64(sorted_values[to_uint64(position + half - 1)] < value)
    return position - start


def count_less(keys: Array, start: int, value: int) -> int:
    """Count the 16 `keys` from `start` that are below `value`. They may be in any order."""
    count = 0
    for offset in range(16):
        count += to_int64(keys[to_uint64(start + offset)] < value)
    return count


def partition_eight(
    keys: Array, start: int, count: int, limit: int, left: int, scratch: Array, right: int
) -> int:
    """Partition `count` <= 8 keys from `keys[start:]`, and return how many are below `limit`.

    Those go to `keys[left:]`, where `left <= start`. The others go to `scratch[right:]`, which must
    have capacity for 8.
    """
    return _partition_eight_scalar(keys, start, count, limit, left, scratch, right)


@device_function
def _partition_eight_scalar(
    keys: Array, start: int, count: int, limit: int, left: int, scratch: Array, right: int
) -> int:
    n_below = 0
    for offset in range(count):
        key = keys[to_uint64(start + offset)]
        keys[to_uint64(left + n_below)] = scratch[to_uint64(right + offset - n_below)] = key
        n_below += to_int64(key < limit)
    return n_below


def list_set_bits(word: int, base: int, out: Array, out_start: int) -> int:
    """Write `base` plus the index of each set bit to `out[out_start:]`, and return their count.

    `out` must have capacity for 64 elements from `out_start`.
    """
    return _list_set_bits_scalar(word, base, out, out_start)


@device_function
def _list_set_bits_scalar(word: int, base: int, out: Array, out_start: int) -> int:
    count = 0
    while word != 0:
        bit_index = (get_float_bits(word & -word) >> 52 & 2047) - 1023
        out[to_uint64(out_start + count)] = base + bit_index
        word, count = word & word - 1, count + 1
    return count


def _list_set_bits_16(word: int, base: int, out: Array, out_start: int) -> int:
    intrinsics.prefer_avx512()
    if intrinsics.can_compress():
        return intrinsics.list_set_bits(word, base, out, out_start)
    return _list_set_bits_scalar(word, base, out, out_start)


@overload(list_set_bits, target="cpu", strict=False, jit_options=INLINE)
def _cpu_list_set_bits(word, base, out, out_start):  # type: ignore[no-untyped-def]
    return _list_set_bits_16 if out.dtype.bitwidth == 16 else list_set_bits


@overload(partition_eight, target="cpu", strict=False, jit_options=INLINE)
def _cpu_partition_eight(*_):  # type: ignore[no-untyped-def]
    return lambda keys, start, count, limit, left, scratch, right: (
        intrinsics.partition_vector(keys, start, count, limit, left, scratch, right)
        if intrinsics.can_compress()
        else _partition_eight_scalar(keys, start, count, limit, left, scratch, right)
    )


@overload(add_pair, target="cpu", jit_options=INLINE)
def _cpu_add_pair(array, index, first, second):  # type: ignore[no-untyped-def]
    return lambda array, index, first, second: intrinsics.add_pair(array, index, first, second)


@overload(prefetch, target="cpu", jit_options=INLINE)
def _cpu_prefetch(array, index):  # type: ignore[no-untyped-def]
    return lambda array, index: intrinsics.prefetch(array, index)


@overload(count_less, target="cpu", strict=False, jit_options=INLINE)
@overload(count_below, target="cpu", jit_options=INLINE)
def _cpu_count_below(sorted_values, start, value):  # type: ignore[no-untyped-def]
    return lambda sorted_values, start, value: intrinsics.count_below(sorted_values, start, value)
