"""Sort keys: integer encodings of feature values that preserve their order."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.layout import MISSING_KEY, make_payload
from gputree_kernels.core.primitives import get_float_bits, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import compile_for_cpu, device_function

MISSING_KEY64 = MISSING_KEY << 32  # Above the 64-bit sort key of infinity.


class BlockTiling(NamedTuple):
    """A division of a matrix into rectangular blocks that fit in the cache."""

    height: int
    width: int
    blocks_per_row: int

    def count_blocks(self, n_rows: int) -> int:
        return -(-n_rows // self.height) * self.blocks_per_row


def has_32_bit_keys(dtype: np.dtype) -> bool:
    """Return whether float32 represents every value of `dtype`, so its bits can be sort keys."""
    return dtype == np.float32 or dtype.itemsize <= 2


@device_function
def to_sort_key32(value: float) -> int:
    """Return a 32-bit sort key. Negating the magnitude also gives -0.0 the key of 0.0."""
    bits = to_int64(np.float32(value).view(np.int32))
    magnitude, sign = bits & 0x7FFFFFFF, bits >> 63
    return MISSING_KEY if magnitude > 0x7F800000 else (magnitude ^ sign) - sign


@device_function
def to_sort_key64(value: float) -> int:
    bits = get_float_bits(value)
    magnitude, sign = bits & 0x7FFFFFFFFFFFFFFF, bits >> 63
    return MISSING_KEY64 if magnitude > 0x7FF0000000000000 else (magnitude ^ sign) - sign


def compute_sort_keys64(values: Array) -> Array:
    """Return the 64-bit sort keys of a host array."""
    _fill_sort_keys64(values, sort_keys := np.empty(len(values), np.int64))
    return sort_keys


@compile_for_cpu
def _fill_sort_keys64(values: Array, sort_keys: Array) -> None:
    for position in range(len(values)):
        sort_keys[position] = to_sort_key64(values[position])


def decode_sort_keys(sort_keys: Array) -> Array:
    """Return the float64 values of int32 or int64 sort keys."""
    magnitudes = np.abs(sort_keys).view(np.float32 if sort_keys.itemsize == 4 else np.float64)
    return np.copysign(magnitudes, np.sign(sort_keys), dtype=np.float64)


def floor_to_sort_keys(values: Array, is_32_bit: bool) -> Array:
    """Return, for each float64 value, the largest sort key whose value does not exceed it."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32) if is_32_bit else values
    magnitudes: Array = np.abs(rounded).view(np.int32 if is_32_bit else np.int64)
    sort_keys = np.where(rounded < 0, -magnitudes, magnitudes) - (rounded > values)
    sort_keys[np.isnan(values)] = MISSING_KEY if is_32_bit else MISSING_KEY64
    return sort_keys


@device_function
def to_sort_key_like(sort_keys: Array, value: float) -> int:
    """Return the sort key of `value` with the bit width of `sort_keys`."""
    return to_sort_key32(value) if sort_keys.itemsize == 4 else to_sort_key64(value)


@device_function
def get_block_range(
    block_tiling: BlockTiling, item: int, n_rows: int, n_columns: int
) -> tuple[int, int, int, int]:
    """Return a block's start row, stop row, start column and stop column."""
    block_row = item // block_tiling.blocks_per_row
    row_start, column_start = (
        block_row * block_tiling.height,
        (item - block_row * block_tiling.blocks_per_row) * block_tiling.width,
    )
    return (
        row_start,
        min(row_start + block_tiling.height, n_rows),
        column_start,
        min(column_start + block_tiling.width, n_columns),
    )


@device_function
def write_column_keys(
    item: int,
    group: ThreadGroup,
    block_tiling: BlockTiling,
    block: Array,
    samples: Int64Array,
    is_32_bit: bool,
    sorted_columns: Int64Array,
) -> None:
    """Write packed keys, or 64-bit sort keys without a payload, which sorting replaces by ranks."""
    row_start, row_stop, column_start, column_stop = get_block_range(
        block_tiling, item, len(samples), len(sorted_columns)
    )
    for column in range(column_start, column_stop):
        for sample_index in range(row_start, row_stop):
            sample = samples[to_uint64(sample_index)]
            value = block[to_uint64(sample >> 32), to_uint64(column)]
            sorted_columns[to_uint64(column), to_uint64(sample_index)] = (
                to_sort_key32(value) << 32 | make_payload(sample_index, sample)
                if is_32_bit
                else to_sort_key64(value)
            )


@device_function
def write_ranked_keys(
    position: int,
    group: ThreadGroup,
    order: Array,
    sort_keys: Array,
    ranks: Array,
    samples: Int64Array,
    packed_keys: Int64Array,
) -> None:
    """Pack a key from the sorted 64-bit `sort_keys`, their sample indices `order`, and `ranks`."""
    sort_key = MISSING_KEY if sort_keys[position] == MISSING_KEY64 else ranks[position]
    packed_keys[position] = sort_key << 32 | make_payload(order[position], samples[order[position]])
