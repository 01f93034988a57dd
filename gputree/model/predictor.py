"""`TreePredictor`: a tree's layouts, their caches, and the launch of the kernel that suits them.

Prediction runs on the device that holds the rows. `layouts` defines *layout order*.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from gputree.data.adapters.sparse import ColumnSelection, map_dense_chunks
from gputree.data.table import Table
from gputree.model.layouts import (
    CompactLayout,
    Layout,
    build_compact_layout,
    build_layout,
)
from gputree.model.protocols import TreeView
from gputree.model.simd_predictor import SimdPredictor, supports_simd
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cpu.launcher import run_serial
from gputree_kernels.backends.cpu.pool import count_threads
from gputree_kernels.backends.cuda import open_cuda
from gputree_kernels.core.arrays import (
    Array,
    get_namespace,
    is_on_gpu,
    to_host,
)
from gputree_kernels.predict.binary import (
    ROWS_PER_ITEM,
    BinaryLayout,
    TraversalConfig,
    predict_binary,
)
from gputree_kernels.predict.general import (
    GeneralLayout,
    list_leaves,
    predict_fractional_rows,
    predict_general,
)

# Below this many rows times trees, querying the thread count costs more than threads save.
MIN_PARALLEL_TRAVERSALS = 1000
MIN_SIMD_ROWS = 512
# Building the SIMD predictor takes about as long as traversal does for this many rows, in total.
SIMD_BREAK_EVEN_ROWS = 8192
CHUNK_ELEMENTS = 2**20  # Separate columns are stacked into chunks of this size.
MAX_STACK_ELEMENTS = 2**20  # For the pending branches of rows with fractional missing values.
MAX_CACHED_VALUE_ARRAYS = 4


class TreePredictor:
    """Traverses a tree, or packed trees. `get_predictor` returns the cached instance.

    Attributes
    ----------
    layout : BinaryLayout or GeneralLayout
        The nodes as the kernels read them.
    node_ids : ndarray of shape (node_count,)
        The tree's node ID at each layout index.
    """

    def __init__(self, tree: TreeView) -> None:
        # The tree holds its predictor, and a reference cycle would delay freeing both.
        self._tree: TreeView = weakref.proxy(tree)
        self._n_trees = tree.n_roots
        self.layout, self.node_ids = build_layout(tree)
        self._kernel = predict_general if type(self.layout) is GeneralLayout else predict_binary
        self._reordered_values: dict[int, tuple[Array, Array]] = {}
        self._n_batch_rows = 0

    @cached_property
    def compact(self) -> CompactLayout:
        """The layout for a table of only the features that the tree reads."""
        return build_compact_layout(self.layout)

    @cached_property
    def _simd_predictor(self) -> SimdPredictor | None:
        is_supported = isinstance(self.layout, BinaryLayout) and supports_simd(self._tree)
        return SimdPredictor(self._tree) if is_supported else None

    def select_simd_predictor(self, table: Table) -> SimdPredictor | None:
        """Return the SIMD predictor if it is faster for `table`. It gives the same results."""
        if table.n_rows < MIN_SIMD_ROWS or is_on_gpu(table.blocks[0]) or table.is_sparse:
            return None
        self._n_batch_rows += table.n_rows
        return self._simd_predictor if self._n_batch_rows >= SIMD_BREAK_EVEN_ROWS else None

    def reorder_values(self, node_values: Array) -> Array:
        """Return `node_values` as a 2-D array in layout order. The last few are cached."""
        cached = self._reordered_values.get(id(node_values))
        if cached is None:
            if len(self._reordered_values) >= MAX_CACHED_VALUE_ARRAYS:
                self._reordered_values = {}
            # The reference to `node_values` prevents the reuse of its id.
            cached = node_values, node_values[self.node_ids].reshape(len(self.node_ids), -1)
            self._reordered_values[id(node_values)] = cached
        return cached[1]

    def sum_values(
        self, table: Table, values: Array, n_jobs: int | None, n_groups: int = 1
    ) -> Array:
        """Sum `values[leaf]` over the trees, for each row. `values` is 2-D and in layout order.

        Tree `i` adds to group `i % n_groups` of the output columns. A fractional missing value
        takes only the default branch.
        """
        if len(table.blocks) == 1 and not table.is_sparse:
            return self._traverse(self.layout, values, table.blocks[0], n_jobs, n_groups)
        chunks = self._map_chunks(
            lambda layout, block, jobs: self._traverse(layout, values, block, jobs, n_groups),
            table,
            n_jobs,
        )
        return get_namespace(chunks[0]).concatenate(chunks)

    def sum_values_fractional(self, table: Table, values: Array, n_jobs: int | None) -> Array:
        """Like `sum_values`, but a missing value gives the weighted mean of all branches."""
        chunks = self._map_chunks(
            lambda layout, block, jobs: traverse_fractional(
                self._tree, layout, values, block, jobs
            ),
            table,
            n_jobs,
        )
        return get_namespace(chunks[0]).concatenate(chunks) if chunks[1:] else chunks[0]

    def compute_leaf_fractions(self, table: Table) -> csr_array:
        """Return the fraction of each row in each leaf, under `missing="fractional"`."""
        chunks = self._map_chunks(
            lambda layout, block, _: self._list_leaves(layout, block), table, 1
        )
        return vstack(chunks, format="csr")

    def _map_chunks[Result](
        self,
        function: Callable[[Layout, Array, int | None], Result],
        table: Table,
        n_jobs: int | None,
    ) -> list[Result]:
        """Call `function` on dense chunks of rows, with the layout that matches their columns."""
        if len(table.blocks) == 1 and not table.is_sparse:
            return [function(self.layout, table.blocks[0], n_jobs)]
        features, layout = self.compact
        if table.is_sparse:
            selection = ColumnSelection.from_columns(features.astype(np.intp))
            return map_dense_chunks(
                lambda block: function(layout, block, 1), table.blocks[0], selection, n_jobs
            )
        all_columns = table.get_columns()
        columns = [all_columns[feature] for feature in features]
        xp = get_namespace(columns[0])
        dtype = np.result_type(np.float32, *{column.dtype for column in columns})
        chunk_size = max(CHUNK_ELEMENTS // len(features), 4096)
        results = []
        for start in range(0, table.n_rows, chunk_size):
            slices = [column[start : start + chunk_size] for column in columns]
            results.append(function(layout, xp.stack(slices, dtype=dtype).T, n_jobs))
        return results

    def _traverse(
        self, layout: Layout, values: Array, block: Array, n_jobs: int | None, n_groups: int
    ) -> Array:
        n_rows, n_trees = len(block), self._n_trees
        shape = n_rows, n_groups * values.shape[1]
        if n_rows * n_trees < MIN_PARALLEL_TRAVERSALS and not is_on_gpu(block):
            out = np.empty(shape, values.dtype)
            config = TraversalConfig(n_trees, n_groups, n_rows)
            run_serial(self._kernel, 0, 1, (config, layout, values, block, out))
            return out
        device, rows_per_item = select_device(block, n_jobs), ROWS_PER_ITEM
        if not is_on_gpu(block):
            rows_per_item = self._choose_rows_per_item(n_rows, device.max_tree_threads)
        config = TraversalConfig(n_trees, n_groups, rows_per_item)
        with device.activate():
            out = device.xp.empty(shape, values.dtype)
            arguments = (config, upload_arrays(layout, device), device.upload(values), block, out)
            work = n_rows * n_trees * min(self._tree.max_depth + 1, 32)
            device.run(self._kernel, -(-n_rows // rows_per_item), work, *arguments)
        return out

    def _choose_rows_per_item(self, n_rows: int, n_threads: int) -> int:
        """Enough rows to amortize loading a tree into the cache, but few enough to stay there."""
        nodes_per_tree = len(self.node_ids) // self._n_trees
        row_count = min(max(nodes_per_tree // 2, 128), 8192, n_rows // n_threads + 1)
        return -(-row_count // ROWS_PER_ITEM) * ROWS_PER_ITEM

    def _list_leaves(self, layout: Layout, block: Array) -> csr_array:
        assert isinstance(layout, GeneralLayout)
        stack_size = self._tree.max_depth + 1
        stacks = np.empty(stack_size, np.int32), np.empty(stack_size)
        block, row_offsets = to_host(block), np.zeros(len(block) + 1, np.intp)
        leaves, fractions = np.empty(0, np.intp), np.empty(0)
        # If the outputs are too short, the kernel still reports the required size.
        while len(leaves) == 0 or row_offsets[-1] > len(leaves):
            capacity = max(len(block), row_offsets[-1])
            leaves, fractions = np.empty(capacity, np.intp), np.empty(capacity)
            list_leaves(layout, block, *stacks, row_offsets, leaves, fractions)
        shape = len(block), len(self.node_ids)
        return csr_array((fractions, self.node_ids[leaves], row_offsets), shape=shape)


def get_predictor(tree: TreeView) -> TreePredictor:
    """Return the predictor of `tree`. It is built on first use, and valid while `tree` exists."""
    # Stored as `cached_property` would: a `WeakKeyDictionary` lookup slows one-row prediction.
    cache = tree.__dict__
    return cache.get("_predictor") or cache.setdefault("_predictor", TreePredictor(tree))


def traverse_fractional(
    trees: TreeView, layout: Layout, values: Array, block: Array, n_jobs: int | None
) -> Array:
    """Sum `values[leaf]` over the leaves of each row of `block`, weighted by fraction."""
    device, stack_size = select_device(block, n_jobs), trees.max_depth + 1
    n_items = max(1, min(-(-len(block) // ROWS_PER_ITEM), MAX_STACK_ELEMENTS // stack_size))
    with device.activate():
        xp = device.xp
        out = xp.empty((len(block), values.shape[1]))
        stacks = xp.empty((n_items, stack_size), np.int32), xp.empty((n_items, stack_size))
        arguments = (upload_arrays(layout, device), device.upload(values), block, out, *stacks)
        work = 4 * len(block) * trees.n_roots * min(stack_size, 32)
        device.run(predict_fractional_rows, n_items, work, trees.n_roots, *arguments)
    return out


def select_device(array: Array, n_jobs: int | None) -> Device:
    """Return the device that holds `array`."""
    if is_on_gpu(array):
        return open_cuda(array.device.id)  # type: ignore[attr-defined]
    return CpuDevice(count_threads(n_jobs))


def upload_arrays[Arrays: tuple[Any, ...]](layout: Arrays, device: Device) -> Arrays:
    """Return the named tuple `layout`, whose fields are arrays or None, on `device`."""
    arrays = [array if array is None else device.upload(array) for array in layout]
    return layout._make(arrays)  # type: ignore[attr-defined]
