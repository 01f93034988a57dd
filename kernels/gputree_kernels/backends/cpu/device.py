"""The CPU as a `Device`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gputree_kernels.backends.base import FrontierTuning, HistogramTuning
from gputree_kernels.backends.cpu.histograms import (
    MAX_AFFINE_VALUES,
    CpuHistogramBuilder,
    count_min_items,
)
from gputree_kernels.backends.cpu.launcher import (
    CpuProgram,
    choose_thread_count,
    run_parallel,
    run_serial,
)
from gputree_kernels.backends.cpu.memory import BufferCache, get_free_host_memory
from gputree_kernels.backends.cpu.pool import parallel_for
from gputree_kernels.backends.cpu.presorted import CpuPresortedColumns
from gputree_kernels.backends.cpu.sorting import argsort_keys, choose_sort_thread_count
from gputree_kernels.backends.launcher import (
    Count,
    ImmediateControl,
    KernelFunction,
    Launcher,
    Size,
)
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.core.sort_keys import BlockTiling
from gputree_kernels.split.histogram.binning import BinSearchTree, assign_bins
from gputree_kernels.split.histogram.layout import BinnedData, HistogramStorage

TILE_LENGTH = 4096
# From this many nodes, each node is processed by one thread, so one partial result suffices.
MANY_NODES = 256
BOOSTING_MIN_ROWS = 32


class CpuDevice(ImmediateControl):
    name = "cpu"
    xp = np
    batch_samples = 2**18

    def __init__(self, n_threads: int) -> None:
        self.n_threads = self.column_batch_size = self.max_tree_threads = n_threads
        self.host_threads = n_threads
        self._buffer_cache = BufferCache()

    def set_concurrent_launchers(self, n_launchers: int) -> None:
        self.n_threads = self.column_batch_size = max(1, self.max_tree_threads // n_launchers)

    def activate(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def get_free_memory(self) -> int:
        return get_free_host_memory()

    def upload(self, array: Array) -> Array:
        return array if type(array) is np.ndarray else to_host(array)

    def allocate(self, shape: tuple[int, ...], dtype: Any, fill_value: Any = None) -> Array:
        if isinstance(fill_value, int) and fill_value == 0:
            return np.zeros(shape, dtype)  # Its pages are not touched until they are used.
        array = np.empty(shape, dtype)
        if fill_value is not None:
            array[:] = fill_value
        return array

    def read(self, array: Array) -> Array:
        return array

    def write(self, destination: Array, source: Array) -> None:
        # NumPy copies bytes much faster than structured elements.
        destination.view(np.uint8)[:] = source.view(np.uint8)

    def get_tile_length(self, width: int) -> int:
        return TILE_LENGTH

    def get_tile_multiple(self, n_samples: int) -> int:
        return 1

    def get_scatter_tile_length(self, n_branches: int) -> int:
        return MAX_SAMPLES  # One tile per node needs no counting pass.

    def get_block_tiling(self, block: Array) -> BlockTiling:
        is_row_major = abs(block.strides[1]) < abs(block.strides[0])
        height, width = (256, 32) if is_row_major else (4096, 8)
        return BlockTiling(height, width, -(-block.shape[1] // width))

    get_group_tiling = get_block_tiling

    def assign_bins(
        self, block: Array, search_tree: BinSearchTree, bins: Array, by_feature: Array | None
    ) -> None:
        tiling = self.get_block_tiling(block)
        arguments = (tiling, block, search_tree, bins, by_feature)
        self.run(assign_bins, tiling.count_blocks(len(block)), 2 * bins.size, *arguments)

    def get_frontier_tuning(self, n_samples: int, n_features: int, width: int) -> FrontierTuning:
        n_copies = choose_thread_count(n_samples, self.n_threads)
        n_searchers = choose_thread_count(4 * n_samples * n_features, self.n_threads)
        max_parts = n_searchers * (1 if n_samples * n_features <= MAX_AFFINE_VALUES else 4)
        return FrontierTuning(
            n_copies,
            MANY_NODES * (1 + width),
            2 * count_min_items(n_samples * n_features, n_searchers),
            max_parts,
            True,
        )

    def count_copies(self, n_elements: int) -> int:
        return self.n_threads

    def run_groups(
        self,
        kernel: KernelFunction,
        n_items: Size,
        work: Size,
        *arguments: Any,
        max_groups: int = 0,
    ) -> None:
        n_items = n_items.read() if isinstance(n_items, Count) else n_items
        work = work.read() if isinstance(work, Count) else work
        n_threads = min(max_groups or self.n_threads, self.n_threads)
        run_parallel(kernel, n_items, work, n_threads, arguments)

    run = run_groups

    def run_block(self, kernel: KernelFunction, *arguments: Any) -> None:
        run_serial(kernel, 0, 1, arguments)

    def record(self, function: Callable[[Launcher], object]) -> CpuProgram:
        return CpuProgram(function, self.n_threads)

    def arrange_bins(self, bins: Array) -> Array:
        return bins

    def make_histogram_builder(
        self, storage: HistogramStorage, binned: BinnedData, feature_offsets: Array
    ) -> CpuHistogramBuilder:
        n_threads = choose_thread_count(binned.bins.size, self.n_threads)
        return CpuHistogramBuilder(storage, binned, feature_offsets, n_threads)

    def make_group_search(self, storage: HistogramStorage, max_bins: int) -> None:
        return None

    def get_scratch_shape(self, bytes_per_thread: int) -> tuple[int, int]:
        return self.n_threads, 1

    def iter_chunks(self, block: Array) -> Iterable[tuple[int, Array]]:
        return [(0, to_host(block))]  # The operating system pages a memory map on demand.

    def for_each_column(self, function: Callable[[int], None], shape: tuple[int, int]) -> None:
        n_threads = choose_sort_thread_count(shape[1], shape[0], self.n_threads)
        parallel_for(lambda column, _: function(column), range(shape[0]), n_threads)

    def argsort(self, sort_keys: Array) -> Array:
        return argsort_keys(sort_keys)

    def get_histogram_tuning(
        self, n_rows: int, n_features: int, is_boosting: bool
    ) -> HistogramTuning:
        # In a narrow table, the samples take so much memory that less is left for histograms.
        budget = n_rows * min(n_features, 4 * n_features - 48) // 2
        tuning = HistogramTuning(max(budget, 2**18), 768, 0.4, True, False)
        if not is_boosting:
            return tuning
        # Boosted trees are shallow, their rows expensive to fetch, and their bins cheap to scan.
        return tuning._replace(budget_bytes=max(budget, 2**25), min_rows=BOOSTING_MIN_ROWS)

    def estimate_presorted_bytes(self, n_samples: int, n_features: int, width: int) -> int:
        return 8 * n_samples * (n_features + min(n_features, self.n_threads))

    def make_presorted_columns(
        self, n_samples: int, n_features: int, width: int, is_copy: bool
    ) -> CpuPresortedColumns:
        buffer_cache = self._buffer_cache if is_copy else None
        return CpuPresortedColumns(n_samples, n_features, width, self.n_threads, buffer_cache)
