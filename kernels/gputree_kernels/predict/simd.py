"""Bit-sliced prediction on the CPU, for many rows and many small trees.

Traversal costs several dependent loads per node and row. Instead, every split of a tree is
evaluated for a whole block of rows by a few vector instructions, on *masks* of one bit per row.

1. Each column is quantized to byte codes, and gets a mask for each test `nibble >= k` of the
   codes' high and low nibbles. Three of those give any threshold's condition. Each categorical
   split gets its own mask.
2. From the root down, a split divides the mask of its rows between its children.
3. Each row has a one-byte *leaf code*, kept as eight masks. Going right flips the bits of the
   split's `pattern`, and the patterns give every leaf of a tree another code.
4. A bit transposition turns those masks into bytes, which index the tree's leaf values.

Bit `j` of byte `i` of a mask belongs to row `j * VECTOR_BYTES + i`. Offsets are in bytes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.intrinsics import prefer_avx512
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.predict.simd_codes import (
    MISSING_BYTE,
    Quantizers,
    RowBuffers,
    read_column,
    write_codes,
)
from gputree_kernels.predict.vectors import (
    VECTOR_BYTES,
    Vector,
    broadcast_word,
    load_element,
    load_vector,
    store_vector,
)

BLOCK_ROWS = 8 * VECTOR_BYTES
MAX_LEAVES = 256
TREES_PER_PASS = 4  # Their values are added in one pass over the rows.

# The masks of a worker, by index: all rows, no rows, and then those of the nodes, of the quantizers
# and of the categorical splits. The children of a tree's split `i` have node masks 2i and 2i + 1.
ALL_ROWS, FIRST_NODE_MASK, FIRST_QUANTIZER_MASK = 0, 2, 2 + 2 * MAX_LEAVES
# A quantizer's masks: low nibble >= 0 to 15; high nibble >= 0 to 16; the same without missing rows.
LOW_MASKS, HIGH_MASKS, NON_MISSING_HIGH_MASKS, MASKS_PER_QUANTIZER = 0, 16, 33, 50
SPLITS_PER_WORD = 64

# A row goes right if it is in the mask after `high`, or in both `high` and `low`.
SIMD_SPLIT = np.dtype([("rows", np.uint32), ("high", np.uint32), ("low", np.uint32)])
# Consecutive splits of a tree with the same pattern: usually one level.
SPLIT_RUN = np.dtype([("stop", np.uint32), ("pattern", np.uint16), ("is_last", np.uint16)])


class CategoryTables(NamedTuple):
    """One element per table. A table has a word for each code, and then one for missing values."""

    columns: Array
    starts: Array  # In `words`, and then their count.
    words: Array  # One bit for each of `SPLITS_PER_WORD` splits, set if the category goes right.


class SimdLayout(NamedTuple):
    # In breadth-first order. The second row is for blocks that have missing values; the first reads
    # fewer distinct masks, so more of them stay in the cache.
    splits: StructArray
    runs: StructArray
    first_runs: Array  # Per tree, and then their count. Run 0 is empty.
    quantizers: Quantizers
    categories: CategoryTables


class SimdScratch(NamedTuple):
    """As a kernel argument, each array has a first axis by worker."""

    masks: Array
    codes: Array  # (quantizer, row of the item)
    leaf_codes: Array  # For `TREES_PER_PASS` blocks.
    words: Array  # Of a category table, for each row of a block.
    sums: Array  # For each row of a block.
    rows: RowBuffers


@compile_for_cpu
def assign_leaf_codes(
    split_ids: Array, depths: Array, right_children: Array, codes: Array, is_used: Array
) -> None:
    """Give each node the code of its leftmost leaf. `split_ids` is breadth-first in each tree.

    The first eight levels flip one bit each. A deeper split repeats the previous pattern if that
    gives an unused code. `codes` must be zeros, and `is_used` is scratch.
    """
    pattern = 0
    for node in split_ids:
        if depths[node] == 0:
            for code in range(MAX_LEAVES):
                is_used[code] = code == 0
        if depths[node] < 8:
            pattern = 1 << depths[node]
        while is_used[codes[node] ^ pattern]:
            pattern = (pattern + 1) % MAX_LEAVES
        codes[node + 1], codes[right_children[node]] = codes[node], codes[node] ^ pattern
        is_used[codes[node] ^ pattern] = True


@device_function
def _swap_bits(low: Vector, high: Vector, distance: int, selected: int) -> tuple[Vector, Vector]:
    shift = broadcast_word(distance)
    difference = ((low >> shift) ^ high) & broadcast_word(selected)
    return low ^ (difference << shift), high ^ difference


@device_function
def _transpose_bits(block: Array) -> None:
    """Turn `BLOCK_ROWS` bytes into the eight masks of their bits, or those back into bytes."""
    for first in range(2):
        offset, step = first * VECTOR_BYTES, 2 * VECTOR_BYTES
        a, b = load_vector(block, offset), load_vector(block, offset + step)
        c, d = load_vector(block, offset + 2 * step), load_vector(block, offset + 3 * step)
        a, c = _swap_bits(a, c, 4, 0x0F0F0F0F0F0F0F0F)
        b, d = _swap_bits(b, d, 4, 0x0F0F0F0F0F0F0F0F)
        a, b = _swap_bits(a, b, 2, 0x3333333333333333)
        c, d = _swap_bits(c, d, 2, 0x3333333333333333)
        store_vector(block, offset, a)
        store_vector(block, offset + step, b)
        store_vector(block, offset + 2 * step, c)
        store_vector(block, offset + 3 * step, d)
    for offset in range(0, BLOCK_ROWS, 2 * VECTOR_BYTES):
        a, b = load_vector(block, offset), load_vector(block, offset + VECTOR_BYTES)
        a, b = _swap_bits(a, b, 1, 0x5555555555555555)
        store_vector(block, offset, a)
        store_vector(block, offset + VECTOR_BYTES, b)


@device_function
def _write_nibble_masks(bits: Array, masks: Array) -> None:
    """Write the 16 masks of `nibble >= k` from the nibble's four `bits`, lowest first."""
    store_vector(masks, 0, broadcast_word(-1))
    for bit in range(4):
        has_bit, half = load_vector(bits, bit * VECTOR_BYTES), VECTOR_BYTES << bit
        for offset in range(0, half, VECTOR_BYTES):
            lower_bits_suffice = load_vector(masks, offset)
            store_vector(masks, offset, has_bit | lower_bits_suffice)
            store_vector(masks, offset + half, has_bit & lower_bits_suffice)


@device_function
def _write_quantizer_masks(codes: Array, masks: Array) -> bool:
    """Write the masks of the nibbles of `codes`, and return whether any value is missing."""
    highest_code = np.uint8(0)
    for row in range(BLOCK_ROWS):
        highest_code = max(highest_code, codes[to_uint64(row)])
    _transpose_bits(codes)
    _write_nibble_masks(codes, masks[LOW_MASKS * VECTOR_BYTES :])
    _write_nibble_masks(codes[4 * VECTOR_BYTES :], masks[HIGH_MASKS * VECTOR_BYTES :])
    return bool(highest_code == MISSING_BYTE)


@device_function
def _write_non_missing_masks(masks: Array) -> None:
    is_missing = load_vector(masks, (LOW_MASKS + 15) * VECTOR_BYTES) & load_vector(
        masks, (HIGH_MASKS + 15) * VECTOR_BYTES
    )
    for nibble in range(16):
        mask = load_vector(masks, (HIGH_MASKS + nibble) * VECTOR_BYTES)
        store_vector(masks, (NON_MISSING_HIGH_MASKS + nibble) * VECTOR_BYTES, mask ^ is_missing)


@device_function
def _write_numeric_masks(codes: Array, offset: int, masks: Array) -> bool:
    """Write the masks of the block at `codes[:, offset:]`. Return whether any value is missing."""
    has_missing, size = False, MASKS_PER_QUANTIZER * VECTOR_BYTES
    for index in range(len(codes)):
        has_missing |= _write_quantizer_masks(codes[index][offset:], masks[index * size :])
    for index in range(len(codes) * has_missing):
        _write_non_missing_masks(masks[index * size :])
    return has_missing


@device_function
def _write_category_masks(
    tables: CategoryTables,
    pointers: StructArray,
    start: int,
    n_rows: int,
    scratch: SimdScratch,
    masks: Array,
) -> None:
    values, indices, words = scratch.rows.values[:n_rows], scratch.rows.keys, scratch.words
    for table in range(len(tables.columns)):
        table_words = tables.words[tables.starts[table] : tables.starts[table + 1]]
        if table == 0 or tables.columns[table] != tables.columns[table - 1]:
            read_column(pointers[tables.columns[table]], start, np.float32(0), values)
            last_code = np.float64(len(table_words) - 1)
            for row in range(len(values)):
                code = values[to_uint64(row)] if values[to_uint64(row)] < last_code else last_code
                indices[to_uint64(row)] = np.int32(code if code > 0 else 0.0)
        for row in range(len(values)):
            words[to_uint64(row)] = table_words[to_uint64(indices[to_uint64(row)])]
        block = masks[table * SPLITS_PER_WORD * VECTOR_BYTES :]
        for row in range(BLOCK_ROWS):
            word = words[to_uint64(row)]
            for byte in range(8):
                block[to_uint64(byte * BLOCK_ROWS + row)] = word >> 8 * byte
        for byte in range(8):
            _transpose_bits(block[byte * BLOCK_ROWS :])


@device_function
def _find_right_rows(splits: StructArray, index: int, masks: Array) -> tuple[Vector, Vector]:
    """Return the rows that reach a split, and those of them that go right."""
    split = splits[to_uint64(index)]
    high, rows = to_int64(split["high"]), load_vector(masks, split["rows"])
    on_boundary = load_vector(masks, high) & load_vector(masks, split["low"])
    return rows, rows & (load_vector(masks, high + VECTOR_BYTES) | on_boundary)


@device_function
def _find_leaf_codes(
    layout: SimdLayout, splits: StructArray, tree: int, masks: Array, codes: Array
) -> None:
    for offset in range(0, BLOCK_ROWS, VECTOR_BYTES):
        store_vector(codes, offset, broadcast_word(0))
    child_offset = FIRST_NODE_MASK * VECTOR_BYTES
    for run_index in range(layout.first_runs[tree], layout.first_runs[tree + 1]):
        run, flipped = layout.runs[to_uint64(run_index)], broadcast_word(0)
        start, stop = to_int64(layout.runs[to_uint64(run_index - 1)]["stop"]), to_int64(run["stop"])
        if run["is_last"]:
            for index in range(start, stop):
                flipped = flipped ^ _find_right_rows(splits, index, masks)[1]
        else:
            for index in range(start, stop):
                rows, right_rows = _find_right_rows(splits, index, masks)
                store_vector(masks, child_offset, rows ^ right_rows)
                store_vector(masks, child_offset + VECTOR_BYTES, right_rows)
                flipped, child_offset = flipped ^ right_rows, child_offset + 2 * VECTOR_BYTES
        for bit in range(8):
            if run["pattern"] >> bit & 1:
                offset = bit * VECTOR_BYTES
                store_vector(codes, offset, load_vector(codes, offset) ^ flipped)
    _transpose_bits(codes)


@device_function
def _add_leaf_values(leaf_values: Array, codes: Array, sums: Array) -> None:
    """Add the values of up to `TREES_PER_PASS` trees, one row of `leaf_values` each, in order."""
    if len(leaf_values) < TREES_PER_PASS:
        for tree in range(len(leaf_values)):
            for row in range(BLOCK_ROWS):
                sums[to_uint64(row)] += leaf_values[tree, codes[to_uint64(tree * BLOCK_ROWS + row)]]
        return
    # Loads limit this loop, so it reads the codes of four rows at once.
    for index in range(BLOCK_ROWS // 4):
        i, j = to_uint64(4 * index), to_uint64(4 * index + 1)
        k, m = to_uint64(4 * index + 2), to_uint64(4 * index + 3)
        a, b, c, d = sums[i], sums[j], sums[k], sums[m]
        for tree in range(TREES_PER_PASS):
            word = load_element(to_int64(codes.ctypes.data) + tree * BLOCK_ROWS, index, np.uint32)
            a += leaf_values[tree, to_uint64(word & 255)]
            b += leaf_values[tree, to_uint64(word >> 8 & 255)]
            c += leaf_values[tree, to_uint64(word >> 16 & 255)]
            d += leaf_values[tree, to_uint64(word >> 24)]
        sums[i], sums[j], sums[k], sums[m] = a, b, c, d


@device_function
def _predict_block(
    layout: SimdLayout, splits: StructArray, leaf_values: Array, scratch: SimdScratch, out: Array
) -> None:
    n_groups, n_rounds, _ = leaf_values.shape
    leaf_codes, sums = scratch.leaf_codes, scratch.sums
    for output_group in range(n_groups):
        for row in range(BLOCK_ROWS):
            sums[to_uint64(row)] = -0.0  # Adding to it changes no value, not even -0.0.
        for first_round in range(0, n_rounds, TREES_PER_PASS):
            pass_values = leaf_values[output_group][first_round : first_round + TREES_PER_PASS]
            for index in range(len(pass_values)):
                tree = (first_round + index) * n_groups + output_group
                tree_codes = leaf_codes[index * BLOCK_ROWS :]
                _find_leaf_codes(layout, splits, tree, scratch.masks, tree_codes)
            _add_leaf_values(pass_values, leaf_codes, sums)
        for row in range(len(out)):
            out[to_uint64(row), output_group] = sums[to_uint64(row)]


@device_function
def predict_simd(
    item: int,
    group: ThreadGroup,
    layout: SimdLayout,
    leaf_values: Array,
    pointers: StructArray,
    tile_rows: int,
    out: Array,
    workers: SimdScratch,
) -> None:
    """Do what `binary.predict_binary` does, for a few blocks of rows and one value per leaf.

    `leaf_values` has the shape (n_groups, trees per group, `MAX_LEAVES`). All columns of
    `tile_rows` rows are quantized before the next rows.
    """
    prefer_avx512()
    worker, rows = group.worker_id, workers.rows
    scratch = SimdScratch(
        workers.masks[worker],
        workers.codes[worker],
        workers.leaf_codes[worker],
        workers.words[worker],
        workers.sums[worker],
        RowBuffers(
            rows.distances[worker], rows.keys[worker], rows.key_sums[worker], rows.values[worker]
        ),
    )
    start = item * scratch.codes.shape[1]
    n_rows = min(scratch.codes.shape[1], len(out) - start)
    for offset in range(0, n_rows, tile_rows):
        for index in range(len(scratch.codes)):
            codes = scratch.codes[index][offset : min(offset + tile_rows, n_rows)]
            write_codes(layout.quantizers, index, pointers, start + offset, codes, scratch.rows)
    store_vector(scratch.masks, ALL_ROWS, broadcast_word(-1))
    numeric_masks = scratch.masks[FIRST_QUANTIZER_MASK * VECTOR_BYTES :]
    category_masks = numeric_masks[len(scratch.codes) * MASKS_PER_QUANTIZER * VECTOR_BYTES :]
    for offset in range(0, n_rows, BLOCK_ROWS):
        block_out = out[start + offset : start + offset + BLOCK_ROWS]
        has_missing = _write_numeric_masks(scratch.codes, offset, numeric_masks)
        _write_category_masks(
            layout.categories, pointers, start + offset, len(block_out), scratch, category_masks
        )
        splits = layout.splits[to_int64(has_missing)]
        _predict_block(layout, splits, leaf_values, scratch, block_out)
