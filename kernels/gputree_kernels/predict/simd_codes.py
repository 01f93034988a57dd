"""Reading a column for SIMD prediction, and quantizing its values to one-byte codes.

A value's *code* is the number of the column's thresholds below it, or `MISSING_BYTE`. A
non-decreasing function maps the value to an even integer *key*, whose high bits are its *bucket*.
A table has an offset for each bucket, such that the high bits of key plus offset are the code: the
low bits carry if they exceed those of the bucket's threshold. That takes one lookup per value.

It is inconclusive if a key equals a threshold's key, or if a bucket has several thresholds. A
binary search among the bucket's thresholds then compares the values themselves.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.predict.vectors import load_element, prefetch_address

MAX_THRESHOLDS, MISSING_BYTE = 254, 255
LOW_BITS, BUCKETS_PER_SIDE = 19, 2048
LOW_MASK, CENTER_KEY = 2**LOW_BITS - 1, BUCKETS_PER_SIDE << LOW_BITS
MISSING_KEY = 2 * CENTER_KEY

# The kernel takes addresses, so that a data frame's columns need not be copied into one array.
COLUMN_POINTER = np.dtype(
    [("address", np.int64), ("stride", np.int64), ("itemsize", np.int64)]  # Of float32 or float64.
)
# A key grows linearly within `scale` of `center`, and logarithmically beyond. A higher `shift`, of
# at least 1, gives narrower buckets. `n_steps` is the length of the binary search.
KEY_FUNCTION = np.dtype(
    [("center", np.float32), ("scale", np.float32), ("shift", np.int32), ("n_steps", np.int32)]
)


class Quantizers(NamedTuple):
    """One element or row per quantizer. A feature with many thresholds has several quantizers."""

    columns: Array
    functions: StructArray
    offsets: Array  # By bucket, modulo 2**32.
    thresholds: Array  # Sorted, and padded with infinity for the binary search.


class RowBuffers(NamedTuple):
    """Scratch with an element per row, of which there must be a multiple of 8."""

    distances: Array  # float32
    keys: Array  # uint32, at most `MISSING_KEY`
    key_sums: Array  # uint32
    values: Array  # float64


@device_function
def _subtract_center(address: int, stride: int, dtype: Any, center: np.float32, out: Array) -> None:
    if stride == 1:  # A constant stride compiles to vector loads.
        for row in range(len(out)):
            out[to_uint64(row)] = load_element(address, row, dtype) - center
    else:
        for row in range(len(out)):
            out[to_uint64(row)] = load_element(address, row * stride, dtype) - center


@device_function
def read_column(pointer: Record, start: int, center: np.float32, out: Array) -> None:
    """Write a column's values from row `start`, minus the float32 `center`, to `out`."""
    address = pointer["address"] + start * pointer["stride"]
    if pointer["itemsize"] == 4:
        _subtract_center(address, pointer["stride"] >> 2, np.float32, center, out)
    else:
        _subtract_center(address, pointer["stride"] >> 3, np.float64, center, out)


@device_function
def _write_keys(function: Record, distances: Array, keys: Array) -> None:
    """`distances` are float32. They are the same for a float32 value and for its float64."""
    scale, shift = function["scale"], np.uint32(function["shift"] & 31)
    scale_bits, limit = np.float32(scale).view(np.int32), np.int32(CENTER_KEY - 1 >> shift)
    for row in range(len(distances)):
        distance = distances[to_uint64(row)]
        # The bits of a positive float increase like its logarithm.
        bits = np.int32(np.float32(abs(distance) + scale).view(np.int32) - scale_bits)
        magnitude = np.uint32(np.uint32(min(bits, limit)) << shift)
        key = np.uint32(
            CENTER_KEY - magnitude if distance < np.float32(0) else CENTER_KEY + magnitude
        )
        keys[to_uint64(row)] = key if distance == distance else np.uint32(MISSING_KEY)


@compile_for_cpu
def compute_keys(functions: StructArray, distances: Array, keys: Array) -> None:
    """Write the keys of each row of `distances`, under that row's function."""
    for index in range(len(functions)):
        _write_keys(functions[index], distances[index], keys[index])


@device_function
def _look_up_codes(
    offsets: Array, keys: Array, sums: Array, codes: Array, next_address: int, itemsize: int
) -> bool:
    """Return whether the codes are conclusive, provided that no bucket has several thresholds.

    Memory is idle meanwhile, so it prefetches as many values from `next_address`.
    """
    for first_row in range(0, len(keys), 8):
        prefetch_address(next_address + first_row * itemsize)
        for offset in range(8):  # The arrays are padded.
            row = to_uint64(first_row + offset)
            key = keys[row]
            sums[row] = key + offsets[to_uint64(key >> LOW_BITS)]
    highest_low_bits = np.uint32(0)
    for row in range(len(keys)):
        total = sums[to_uint64(row)]
        codes[to_uint64(row)] = total >> LOW_BITS
        highest_low_bits = max(highest_low_bits, np.uint32(total & LOW_MASK))
    return bool(highest_low_bits != LOW_MASK)


@device_function
def _search_codes(
    quantizers: Quantizers, index: int, keys: Array, values: Array, codes: Array
) -> None:
    offsets = quantizers.offsets[index]
    for row in range(len(codes)):
        bucket = keys[to_uint64(row)] >> LOW_BITS
        codes[to_uint64(row)] = bucket + (offsets[to_uint64(bucket)] >> LOW_BITS)
    for step in range(quantizers.functions[index]["n_steps"] - 1, -1, -1):
        middles = quantizers.thresholds[index][(1 << step) - 1 :]
        for row in range(len(codes)):
            code, value = codes[to_uint64(row)], values[to_uint64(row)]
            codes[to_uint64(row)] = code + (to_int64(middles[code] < value) << step)


@device_function
def _get_prefetch_address(
    quantizers: Quantizers, index: int, pointers: StructArray, start: int, n_rows: int
) -> int:
    """Return where the next column starts, or this quantizer's part of the next row-major tile."""
    pointer = pointers[quantizers.columns[index]]
    if pointer["stride"] == pointer["itemsize"]:
        pointer = pointers[quantizers.columns[min(index + 1, len(quantizers.columns) - 1)]]
        return pointer["address"] + start * pointer["stride"]
    next_tile = pointer["address"] + (start + n_rows) * pointer["stride"]
    return next_tile + index * n_rows * pointer["itemsize"]


@device_function
def write_codes(
    quantizers: Quantizers,
    index: int,
    pointers: StructArray,
    start: int,
    codes: Array,
    buffers: RowBuffers,
) -> None:
    """Quantize `len(codes)` rows from row `start`."""
    function, pointer = quantizers.functions[index], pointers[quantizers.columns[index]]
    keys, distances = buffers.keys[: len(codes)], buffers.distances[: len(codes)]
    read_column(pointer, start, function["center"], distances)
    _write_keys(function, distances, keys)
    if function["n_steps"] <= 1:
        address = _get_prefetch_address(quantizers, index, pointers, start, len(codes))
        offsets, itemsize = quantizers.offsets[index], pointer["itemsize"]
        if _look_up_codes(offsets, keys, buffers.key_sums, codes, address, itemsize):
            return
    read_column(pointer, start, np.float32(0), buffers.values[: len(codes)])
    _search_codes(quantizers, index, keys, buffers.values, codes)
