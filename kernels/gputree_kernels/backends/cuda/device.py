"""A CUDA GPU as a `Device`. CuPy owns its memory and launches on its current stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np

from gputree_kernels.backends.base import FrontierTuning, HistogramTuning
from gputree_kernels.backends.cuda.arguments import (
    MAX_WARP_SHARED_BYTES,
    WARP,
    WARPS_PER_BLOCK,
    DeviceStructArray,
    ItemFactor,
    LaunchConfig,
    LaunchGuard,
    TupleType,
    flatten_argument,
)
from gputree_kernels.backends.cuda.binning import (
    TILE_COLUMNS,
    assign_bins_in_shared_memory,
    get_warp_tiling,
)
from gputree_kernels.backends.cuda.cubins import check_capability, get_build_identity, load_cubin
from gputree_kernels.backends.cuda.histograms import CudaGroupSearch, CudaHistogramBuilder, pad_rows
from gputree_kernels.backends.cuda.launcher import CudaLauncher, CudaProgram
from gputree_kernels.backends.cuda.memory import CHUNK_BYTES, get_free_bytes, upload_chunks
from gputree_kernels.backends.cuda.presorted import CudaPresortedColumns, estimate_presorted_bytes
from gputree_kernels.backends.launcher import (
    Callback,
    Count,
    ImmediateControl,
    KernelFunction,
    Launcher,
    Size,
)
from gputree_kernels.core.arrays import Array, is_on_gpu, to_host
from gputree_kernels.core.sort_keys import BlockTiling
from gputree_kernels.split.histogram.binning import BinSearchTree, assign_bins
from gputree_kernels.split.histogram.layout import BinnedData, HistogramStorage

# Atomics on one address serialize, so a level with few sums replicates them to this many elements.
CONTENDED_ELEMENTS, MIN_COPIES, SAMPLES_PER_COPY = 2048, 16, 2**15

MIN_HISTOGRAM_BYTES, MIN_STORED_ROWS = 2**26, 32
MIN_SEARCH_ITEMS = 2**14  # Several per resident warp, since their costs differ.
# Growing an array wastes the launches that are already enqueued, so large fits start larger.
VALUES_PER_CAPACITY, MAX_CAPACITY_FACTOR = 2**17, 32
# Half of the hardware limit, which few kernels reach with their registers. Idle warps cost time.
MULTIPROCESSOR_THREADS = 1024
MIN_TILES, MAX_TILE_MULTIPLE = 2048, 4
MAX_DYNAMIC_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

SCRATCH_BYTES = 2**28
MAX_SCRATCH_THREADS = 2**16

_loaded_kernels: dict[tuple[int, KernelFunction, LaunchConfig, TupleType], Any] = {}
_gpu_names: dict[int, bytes] = {}


class CudaDevice(CudaLauncher, ImmediateControl):
    base_tile_length = 128
    column_batch_size = 16
    max_tree_threads, batch_samples = 1, 2**25

    def __init__(self, xp: ModuleType, gpu: Any, n_threads: int) -> None:
        self.xp, self._gpu, self.host_threads = xp, gpu, n_threads
        self.name = f"cuda:{gpu.id}"

    def activate(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self._gpu.id)  # type: ignore[no-any-return]

    def set_concurrent_launchers(self, n_launchers: int) -> None:
        """Do nothing: `max_tree_threads` is 1."""

    def get_free_memory(self) -> int:
        with self.activate():
            return get_free_bytes(self.xp, self._gpu)

    def get_identity(self) -> tuple[object, ...]:
        runtime, capability = self.xp.cuda.runtime, self._get_capability()
        check_capability(capability)
        if self._gpu.id not in _gpu_names:  # The query takes milliseconds.
            _gpu_names[self._gpu.id] = runtime.getDeviceProperties(self._gpu.id)["name"]
        versions = (runtime.driverGetVersion(), self.xp.__version__)
        return _gpu_names[self._gpu.id], capability, versions, get_build_identity()

    def _get_capability(self) -> tuple[int, int]:
        return divmod(int(self._gpu.compute_capability), 10)

    def upload(self, array: Array) -> Array:
        if array.dtype.names:
            # Only kernels read it, and to them it is a structured array.
            return DeviceStructArray(self.xp.asarray(array.view(np.uint8)), array.dtype)  # type: ignore[return-value]
        if array.ndim < 2 or array.nbytes < CHUNK_BYTES or is_on_gpu(array):
            return self.xp.asarray(array)
        device_array = self.xp.empty(array.shape, array.dtype)
        for start_row, chunk in upload_chunks(
            self.xp, array.reshape(len(array), -1), self.host_threads
        ):
            device_array.reshape(len(array), -1)[start_row : start_row + len(chunk)] = chunk
        return device_array

    def allocate(self, shape: tuple[int, ...], dtype: Any, fill_value: Any = None) -> Array:
        if np.dtype(dtype).names:
            return DeviceStructArray(self.xp.empty(shape[0] * dtype.itemsize, np.uint8), dtype)  # type: ignore[return-value]
        if not isinstance(fill_value, tuple):
            return (
                self.xp.empty(shape, dtype)
                if fill_value is None
                else self.xp.full(shape, fill_value, dtype)
            )
        array = self.xp.empty(shape, dtype)
        for column, value in enumerate(fill_value):
            array[:, column] = value
        return array

    def read(self, array: Any) -> Array:
        if isinstance(array, DeviceStructArray):
            return to_host(array.raw).view(array.dtype)
        return to_host(array)

    def write(self, destination: Any, source: Any) -> None:
        source = source if isinstance(source, DeviceStructArray) else self.upload(source)
        if isinstance(destination, DeviceStructArray):
            destination, source = destination.raw, source.raw
        destination[:] = source

    def iter_chunks(self, block: Array) -> Iterable[tuple[int, Array]]:
        if is_on_gpu(block):
            return [(0, self.xp.asarray(block))]
        return upload_chunks(self.xp, block, self.host_threads)

    def for_each_column(self, function: Callable[[int], None], shape: tuple[int, int]) -> None:
        for column in range(shape[0]):  # CuPy uses a radix sort only for one column at a time.
            function(column)

    def argsort(self, sort_keys: Array) -> Array:
        return sort_keys.argsort()

    def get_histogram_tuning(
        self, n_rows: int, n_features: int, is_boosting: bool
    ) -> HistogramTuning:
        budget = max(n_rows * n_features // 2, MIN_HISTOGRAM_BYTES)
        return HistogramTuning(budget, MIN_STORED_ROWS, 0.0, False, True)

    def get_scratch_shape(self, bytes_per_thread: int) -> tuple[int, int]:
        group_size = WARP.group_threads
        n_threads = min(SCRATCH_BYTES // bytes_per_thread, MAX_SCRATCH_THREADS)
        return max(1, n_threads // group_size), group_size

    def get_tile_length(self, width: int) -> int:
        """Each tile stores one sum per class, so its length grows with `width`."""
        return self.base_tile_length * (1 + 4 * width // self.base_tile_length)

    def get_tile_multiple(self, n_samples: int) -> int:
        """Longer tiles amortize each tile's setup, as long as enough remain to fill the GPU."""
        return min(max(n_samples // (self.base_tile_length * MIN_TILES), 1), MAX_TILE_MULTIPLE)

    def get_scatter_tile_length(self, n_branches: int) -> int:
        return self.get_tile_length(n_branches)

    def get_block_tiling(self, block: Array) -> BlockTiling:
        return BlockTiling(1, block.shape[1], 1)

    def get_group_tiling(self, block: Array) -> BlockTiling:
        return get_warp_tiling(block)

    def assign_bins(
        self, block: Array, search_tree: BinSearchTree, bins: Array, by_feature: Array | None
    ) -> None:
        tiling, warp_bytes = get_warp_tiling(block), TILE_COLUMNS * search_tree.trees[0].nbytes
        fits = warp_bytes <= MAX_WARP_SHARED_BYTES
        self.launch(
            assign_bins_in_shared_memory if fits else assign_bins,
            WARP,
            tiling.count_blocks(len(block)),
            (tiling, block, search_tree, bins, by_feature),
            shared_bytes=WARPS_PER_BLOCK * warp_bytes * fits,
        )

    def get_frontier_tuning(self, n_samples: int, n_features: int, width: int) -> FrontierTuning:
        # With up to two sums, a tile makes one atomic addition for all of its samples.
        samples_per_copy = SAMPLES_PER_COPY * (4 if width <= 2 else 1)
        n_copies = min(max(n_samples // samples_per_copy, 1), 2 * MIN_COPIES)
        capacity_factor = min(max(n_samples * width // VALUES_PER_CAPACITY, 1), MAX_CAPACITY_FACTOR)
        return FrontierTuning(
            n_copies, CONTENDED_ELEMENTS // 4, MIN_SEARCH_ITEMS, n_features, False, capacity_factor
        )

    def count_copies(self, n_elements: int) -> int:
        return max(4 * CONTENDED_ELEMENTS // n_elements, MIN_COPIES)

    def record(self, function: Callable[[Launcher], object]) -> CudaProgram:
        return CudaProgram(function, self)

    def arrange_bins(self, bins: Array) -> Array:
        return pad_rows(bins)

    def make_histogram_builder(
        self, storage: HistogramStorage, binned: BinnedData, feature_offsets: Array
    ) -> CudaHistogramBuilder:
        limits = self._get_shared_limit(), self._gpu.attributes["MultiProcessorCount"]
        return CudaHistogramBuilder(storage, binned.bins, feature_offsets, *limits)

    def make_group_search(self, storage: HistogramStorage, max_bins: int) -> CudaGroupSearch:
        return CudaGroupSearch(storage, max_bins, self._get_shared_limit())

    def _get_shared_limit(self) -> int:
        return int(self._gpu.attributes["MaxSharedMemoryPerBlockOptin"])

    def launch(
        self,
        kernel: KernelFunction,
        config: LaunchConfig,
        n_items: Size,
        arguments: tuple[Any, ...],
        max_groups: int = 0,
        shared_bytes: int = 0,
    ) -> None:
        self.bind(kernel, config, n_items, arguments, max_groups, shared_bytes, None)()

    def bind(
        self,
        kernel: KernelFunction,
        config: LaunchConfig,
        n_items: Size,
        arguments: tuple[Any, ...],
        max_groups: int,
        shared_bytes: int,
        guard: LaunchGuard | None,
    ) -> Callback:
        """Return a function that enqueues the launch. The arguments must outlive it."""
        # Every launch has both controls, so that one compiled kernel serves all of its uses.
        factor, guard = ItemFactor(self._one, 0), guard or LaunchGuard(self._one, 1)
        if isinstance(n_items, Count):
            factor = ItemFactor(n_items.array, n_items.position)
            n_groups, n_items = n_items.limit * n_items.factor, n_items.factor
            resident_threads = self._gpu.attributes["MultiProcessorCount"] * MULTIPROCESSOR_THREADS
            max_groups = min(max_groups or n_groups, resident_threads // config.group_threads)
        else:
            n_groups = n_items
        if n_groups == 0 and guard.next_step < 0:  # CUDA rejects an empty grid.
            return lambda: None
        if max_groups:
            config, n_groups = config._replace(use_grid_stride=True), min(n_groups, max_groups)
        parameters: list[Any] = [n_items, n_groups]
        launch = (factor, guard, arguments)
        function = self._get_kernel(kernel, config, flatten_argument(launch, parameters))
        n_blocks = max(-(-n_groups * config.group_threads // config.block_threads), 1)
        return partial(
            function, (n_blocks,), (config.block_threads,), tuple(parameters), shared_bytes
        )

    @cached_property
    def _one(self) -> Array:
        return self.xp.full(1, 1, np.int64)

    def _get_kernel(
        self, kernel: KernelFunction, config: LaunchConfig, argument_types: TupleType
    ) -> Any:
        key = (self._gpu.id, kernel, config, argument_types)
        if (function := _loaded_kernels.get(key)) is None:
            module, driver = self.xp.cuda.Module(), self.xp.cuda.driver
            module.load(load_cubin(kernel, config, argument_types, self._get_capability()))
            function = module.get_function(kernel.__name__)
            if config.group_threads >= WARP.group_threads:  # More than 48 KB has to be requested.
                driver.funcSetAttribute(function.ptr, MAX_DYNAMIC_SHARED, self._get_shared_limit())
            _loaded_kernels[key] = function
        return function

    def estimate_presorted_bytes(self, n_samples: int, n_features: int, width: int) -> int:
        return estimate_presorted_bytes(n_samples, n_features)

    def make_presorted_columns(
        self, n_samples: int, n_features: int, width: int, is_copy: bool
    ) -> CudaPresortedColumns:
        return CudaPresortedColumns(self, n_samples, n_features)
