"""The host side of bit-sliced prediction, which `gputree_kernels.predict.simd` describes."""

from __future__ import annotations

from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from gputree.data.table import Table
from gputree.model.protocols import TreeView
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cpu.pool import count_threads
from gputree_kernels.core.arrays import Array, IndexArray, StructArray, allocate_aligned
from gputree_kernels.predict import simd
from gputree_kernels.predict.simd import BLOCK_ROWS, MAX_LEAVES, SPLITS_PER_WORD
from gputree_kernels.predict.simd_codes import (
    CENTER_KEY,
    COLUMN_POINTER,
    KEY_FUNCTION,
    LOW_BITS,
    LOW_MASK,
    MAX_THRESHOLDS,
    MISSING_BYTE,
    MISSING_KEY,
    Quantizers,
    RowBuffers,
    compute_keys,
)
from gputree_kernels.predict.vectors import VECTOR_BYTES

CHUNK_ELEMENTS = 2**20  # Integer columns are converted to float64 in chunks of this size.
MAX_BLOCKS_PER_ITEM = 4
STRIDED_TILE_ROWS = 128  # Keeps a row-major table in the L1 cache while each column is read.
MAX_CATEGORY_WORDS = 2**23
MAX_SPLITS = 2**24  # Keeps the offsets of the masks within 32 bits.


def supports_simd(trees: TreeView) -> bool:
    """Whether the packed binary `trees` fit the layout, and would be slower to traverse."""
    roots, split_ids = np.flatnonzero(trees.parent < 0), np.flatnonzero(~trees.is_leaf)
    if len(roots) == 1 or np.diff(roots, append=trees.node_count).max() >= 2 * MAX_LEAVES:
        return False
    if not 0 < len(split_ids) <= MAX_SPLITS:
        return False
    features, is_categorical = trees.feature[split_ids], np.isnan(trees.threshold[split_ids])
    split_counts = np.bincount(features[is_categorical], minlength=trees.n_features)
    n_tables = -(-split_counts // SPLITS_PER_WORD)
    if n_tables @ _count_codes(trees) > MAX_CATEGORY_WORDS:
        return False
    # Quantizing one value costs about as much as one step of a traversal.
    n_steps = len(roots) * trees.topology.depths[trees.is_leaf].mean()
    return bool(len(np.unique(features)) + n_tables.sum() <= n_steps)


class SimdPredictor:
    """Sums leaf values over packed trees, for which `supports_simd` must hold."""

    def __init__(self, trees: TreeView) -> None:
        tree_indices, depths = np.cumsum(trees.parent < 0) - 1, trees.topology.depths
        split_ids = np.flatnonzero(~trees.is_leaf)
        split_ids = split_ids[np.lexsort((depths[split_ids], tree_indices[split_ids]))]
        right_children = np.roll(trees.topology.subtree_ends, -1)
        codes = np.zeros(trees.node_count, np.intp)
        simd.assign_leaf_codes(split_ids, depths, right_children, codes, np.empty(MAX_LEAVES, bool))
        self._leaf_ids = np.zeros((trees.n_roots, MAX_LEAVES), np.intp)  # By tree and leaf code.
        leaf_ids = np.flatnonzero(trees.is_leaf)
        self._leaf_ids[tree_indices[leaf_ids], codes[leaf_ids]] = leaf_ids
        self._leaf_values: tuple[Array | None, Array] = None, self._leaf_ids

        self._features = np.unique(trees.feature[split_ids]).astype(np.intp)
        splits = np.empty((2, len(split_ids)), simd.SIMD_SPLIT)
        splits["rows"] = _find_node_masks(trees, split_ids, tree_indices[split_ids])
        quantizers = _build_quantizers(trees, split_ids, self._features, splits)
        first_mask = simd.FIRST_QUANTIZER_MASK + len(quantizers.columns) * simd.MASKS_PER_QUANTIZER
        categories = _build_category_tables(trees, split_ids, self._features, splits, first_mask)
        self._n_masks = first_mask + len(categories.columns) * SPLITS_PER_WORD
        splits.view(np.uint32)[:] *= VECTOR_BYTES
        patterns = codes[split_ids] ^ codes[right_children[split_ids]]
        runs = _build_runs(trees.n_roots, tree_indices[split_ids], depths[split_ids], patterns)
        self._layout = simd.SimdLayout(splits, *runs, quantizers, categories)

    def sum_values(
        self, table: Table, node_values: Array, n_jobs: int | None, n_groups: int
    ) -> Array:
        """Like `TreePredictor.sum_values`, for a host table and 1-D values by node ID."""
        leaf_values = self._arrange_leaf_values(node_values, n_groups)
        out = np.empty((table.n_rows, n_groups), leaf_values.dtype)
        device = CpuDevice(count_threads(n_jobs))
        n_blocks = min(-(-table.n_rows // (BLOCK_ROWS * device.n_threads)), MAX_BLOCKS_PER_ITEM)
        item_rows = n_blocks * BLOCK_ROWS
        scratch = self._allocate_scratch(device.n_threads, item_rows, leaf_values.dtype)
        all_columns = table.blocks[0].T if len(table.blocks) == 1 else table.get_columns()
        columns = [all_columns[feature] for feature in self._features.tolist()]
        n_converted = sum(column.dtype.kind != "f" for column in columns)
        chunk_items = max(CHUNK_ELEMENTS // item_rows // (n_converted or 1), device.n_threads)
        chunk_size = chunk_items * item_rows if n_converted else table.n_rows
        for start in range(0, table.n_rows, chunk_size):
            rows = slice(start, start + chunk_size)
            # This list owns the memory that `pointers` refers to.
            chunk = [
                column[rows] if column.dtype.kind == "f" else column[rows].astype(np.float64)
                for column in columns
            ]
            pointers = np.array(list(map(_describe_column, chunk)), COLUMN_POINTER)
            n_rows = len(chunk[0])
            work = n_rows * (len(self._leaf_ids) + len(columns))
            tile_rows = STRIDED_TILE_ROWS if abs(pointers["stride"]).max() > 8 else item_rows
            arguments = (self._layout, leaf_values, pointers, tile_rows, out[rows], scratch)
            device.run(simd.predict_simd, -(-n_rows // item_rows), work, *arguments)
        return out

    def _arrange_leaf_values(self, node_values: Array, n_groups: int) -> Array:
        """Return the values by group, round and leaf code. The last result is cached."""
        cached_for, leaf_values = self._leaf_values
        if cached_for is not node_values or len(leaf_values) != n_groups:
            leaf_ids = self._leaf_ids.reshape(-1, n_groups, MAX_LEAVES).swapaxes(0, 1)
            leaf_values = np.ascontiguousarray(node_values[leaf_ids])
            self._leaf_values = node_values, leaf_values
        return leaf_values

    def _allocate_scratch(self, n_workers: int, n_rows: int, dtype: np.dtype) -> simd.SimdScratch:
        """The masks are zeros, which the kernel relies on for those that hold no rows."""

        def allocate(dtype: DTypeLike, *shape: int) -> Array:
            return allocate_aligned((n_workers, *shape), dtype)

        row_dtypes = (np.float32, np.uint32, np.uint32, np.float64)
        return simd.SimdScratch(
            masks=allocate(np.uint8, self._n_masks * VECTOR_BYTES),
            codes=allocate(np.uint8, len(self._layout.quantizers.columns), n_rows),
            leaf_codes=allocate(np.uint8, simd.TREES_PER_PASS * BLOCK_ROWS),
            words=allocate(np.int64, BLOCK_ROWS),
            sums=allocate(dtype, BLOCK_ROWS),
            rows=RowBuffers(*(allocate(row_dtype, n_rows) for row_dtype in row_dtypes)),
        )


def _describe_column(column: Array) -> tuple[int, int, int]:
    return column.ctypes.data, column.strides[0], column.itemsize


def _find_node_masks(trees: TreeView, split_ids: IndexArray, tree_indices: IndexArray) -> Array:
    """Return the index of the mask that holds the rows of each split."""
    ranks = np.zeros(trees.node_count, np.intp)
    ranks[split_ids] = np.arange(len(split_ids)) - np.searchsorted(tree_indices, tree_indices)
    parents = trees.parent[split_ids]
    masks = simd.FIRST_NODE_MASK + 2 * ranks[parents] + (split_ids != parents + 1)
    return np.where(parents < 0, simd.ALL_ROWS, masks)


def _build_runs(
    n_trees: int, tree_indices: IndexArray, depths: IndexArray, patterns: IndexArray
) -> tuple[StructArray, IndexArray]:
    """Return `SimdLayout.runs` and `.first_runs`. The arrays have an element per split."""
    last_splits = np.flatnonzero(np.diff([tree_indices, depths, patterns], append=-1).any(axis=0))
    run_trees = tree_indices[last_splits]
    runs = np.zeros(len(last_splits) + 1, simd.SPLIT_RUN)
    runs["stop"][1:], runs["pattern"][1:] = last_splits + 1, patterns[last_splits]
    runs["is_last"][1:] = np.diff(run_trees, append=-1) != 0
    return runs, 1 + np.searchsorted(run_trees, np.arange(n_trees + 1))


def _group_by_feature(features: IndexArray, is_selected: Array) -> list[Array]:
    """Return the indices at which `is_selected` holds, in one array per feature that has any."""
    indices = np.flatnonzero(is_selected)
    indices = indices[np.argsort(features[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(features[indices], prepend=-1)))[1:]


def _build_quantizers(
    trees: TreeView, split_ids: IndexArray, used_features: IndexArray, splits: StructArray
) -> Quantizers:
    """Also write the masks of the numeric conditions to `splits`."""
    features, thresholds = trees.feature[split_ids], trees.threshold[split_ids]
    columns: list[int] = []
    threshold_lists: list[Array] = []
    for indices in _group_by_feature(features, ~np.isnan(thresholds)):
        distinct, ranks = np.unique(thresholds[indices], return_inverse=True)
        quantizer_indices, ranks = np.divmod(ranks, MAX_THRESHOLDS)
        high_nibbles, low_nibbles = np.divmod(ranks + 1, 16)  # Of the lowest code that goes right.
        first_masks = (len(columns) + quantizer_indices) * simd.MASKS_PER_QUANTIZER
        first_masks += simd.FIRST_QUANTIZER_MASK
        missing_goes_right = trees.blank_branch[split_ids[indices]] == 1
        high_masks = np.where(missing_goes_right, simd.HIGH_MASKS, simd.NON_MISSING_HIGH_MASKS)
        splits["low"][:, indices] = first_masks + simd.LOW_MASKS + low_nibbles
        splits["high"][0, indices] = first_masks + simd.HIGH_MASKS + high_nibbles
        splits["high"][1, indices] = first_masks + high_masks + high_nibbles
        for start in range(0, len(distinct), MAX_THRESHOLDS):
            columns.append(int(np.searchsorted(used_features, features[indices[0]])))
            threshold_lists.append(distinct[start : start + MAX_THRESHOLDS])
    quantizers = Quantizers(
        np.array(columns, np.intp),
        np.empty(len(columns), KEY_FUNCTION),
        np.empty((len(columns), (MISSING_KEY >> LOW_BITS) + 1), np.uint32),
        np.full((len(columns), 2 * (MISSING_BYTE + 1)), np.inf),
    )
    for index, distinct in enumerate(threshold_lists):
        quantizers.thresholds[index, : len(distinct)] = distinct
        # No value is above infinity, the threshold of a split on missing values.
        quantizers.functions[index], keys = _choose_key_function(distinct[distinct < np.inf])
        quantizers.offsets[index] = _compute_key_offsets(keys)
    return quantizers


def _choose_key_function(thresholds: Array) -> tuple[np.void, Array]:
    """Return the function that best separates the sorted `thresholds`, and their keys.

    Any function gives the same codes. A center at the median suits symmetric distributions, and one
    at the minimum suits those that span many orders of magnitude. Of equally good functions, one
    with wider buckets reads fewer cache lines.
    """
    # These limits keep the float32 parameters far from overflow and from subnormal numbers.
    finite = thresholds[np.abs(thresholds) < 1e30]
    finite = np.where(np.abs(finite) < 1e-20, 0, finite) if len(finite) else np.zeros(1)
    candidates = []
    for center, rank in product((finite[len(finite) // 2], finite[0]), (len(finite) // 8, 1)):
        distances = np.sort(np.abs(finite - np.float32(center)))
        scale = max(distances[min(rank, len(distances) - 1)], 1e-20)
        low_bits, high_bits = np.array([scale, scale + distances[-1]], np.float32).view(np.int32)
        max_shift = ((CENTER_KEY - 1) // int(high_bits - low_bits + 2)).bit_length() - 1
        candidates.append([(center, scale, max(max_shift - n, 1), 0) for n in (3, 2, 1, 0)])
    functions = np.array(candidates, KEY_FUNCTION).ravel(order="F")
    keys = np.empty((len(functions), len(thresholds)), np.uint32)
    with np.errstate(over="ignore"):
        compute_keys(
            functions, (thresholds - functions["center"][:, None]).astype(np.float32), keys
        )
    bucket_sizes = [np.bincount(row >> LOW_BITS, minlength=1).max() for row in keys]
    functions["n_steps"] = [int(size).bit_length() for size in bucket_sizes]
    best = functions["n_steps"].argmin()
    return functions[best], keys[best].astype(np.int64)


def _compute_key_offsets(threshold_keys: Array) -> Array:
    buckets = np.arange((MISSING_KEY >> LOW_BITS) + 1)
    first_codes = np.searchsorted(threshold_keys >> LOW_BITS, buckets)
    first_codes[-1] = MISSING_BYTE
    offsets = (first_codes - buckets) << LOW_BITS
    offsets[threshold_keys >> LOW_BITS] |= LOW_MASK - (threshold_keys & LOW_MASK)
    return offsets.astype(np.uint32)


def _count_codes(trees: TreeView) -> IndexArray:
    """Return the length of a category table of each feature."""
    code_counts = np.zeros(trees.n_features, np.intp)
    np.maximum.at(code_counts, trees.feature[trees.levels.split_index], trees.levels.code + 2)
    return code_counts


def _build_category_tables(
    trees: TreeView,
    split_ids: IndexArray,
    used_features: IndexArray,
    splits: StructArray,
    first_mask: int,
) -> simd.CategoryTables:
    """Also write the masks of the categorical conditions to `splits`."""
    features = trees.feature[split_ids]
    table_features: list[int] = []
    is_categorical = np.isnan(trees.threshold[split_ids])
    bit_indices = np.zeros(trees.node_count, np.intp)  # Counted through all tables.
    for indices in _group_by_feature(features, is_categorical):
        first_bit = len(table_features) * SPLITS_PER_WORD
        bit_indices[split_ids[indices]] = first_bit + np.arange(len(indices))
        table_features += [features[indices[0]]] * -(-len(indices) // SPLITS_PER_WORD)
    categorical_ids = split_ids[is_categorical]
    splits["high"][:, is_categorical] = simd.ALL_ROWS  # The mask after it has no rows.
    splits["low"][:, is_categorical] = first_mask + bit_indices[categorical_ids]

    # Every bit starts as the default branch, which the categories that are not listed keep.
    tables, bits = np.divmod(bit_indices, SPLITS_PER_WORD)
    default_branches = trees.blank_branch.astype(np.int64)
    default_words = np.zeros(len(table_features), np.int64)
    np.add.at(default_words, tables[categorical_ids], (default_branches << bits)[categorical_ids])
    sizes = _count_codes(trees)[np.array(table_features, np.intp)]
    starts, words = np.append(0, sizes.cumsum()), default_words.repeat(sizes)
    node_ids, codes, branches = trees.levels
    flips = (branches ^ default_branches[node_ids]) << bits[node_ids]
    np.bitwise_xor.at(words, starts[tables[node_ids]] + codes, flips)
    return simd.CategoryTables(np.searchsorted(used_features, table_features), starts, words)
