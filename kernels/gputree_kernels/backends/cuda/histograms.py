"""Launching the CUDA kernels that build and search histograms, in shared memory if they fit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.backends.base import HistogramJob
from gputree_kernels.backends.cuda.arguments import (
    BLOCK,
    MAX_WARP_SHARED_BYTES,
    SMALL_BLOCK,
    WARP,
    WARPS_PER_BLOCK,
    LaunchConfig,
)
from gputree_kernels.backends.cuda.category_search import (
    CODE_BYTES,
    KEY_BYTES,
    SharedCategories,
    assign_categories_by_warp,
    search_categories_by_warp,
)
from gputree_kernels.backends.cuda.class_search import (
    RESERVED_ELEMENTS,
    get_padded_stride,
    search_classes_by_group,
)
from gputree_kernels.backends.cuda.histogram_build import (
    FEATURES_PER_WORD,
    MAX_GROUP_BITS,
    MIN_SHARE_ROWS,
    Grouping,
    build_in_global_memory,
    build_in_shared_memory,
)
from gputree_kernels.backends.cuda.histogram_search import SharedHistogram, search_bins_by_warp
from gputree_kernels.backends.cuda.shared_memory import BANK_BYTES, CLEARED_BYTES
from gputree_kernels.backends.launcher import Callback, Count, KernelFunction
from gputree_kernels.core.arrays import Array, get_namespace
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.split.categorical.base import CategoryAssignmentWriter
from gputree_kernels.split.categorical.subsets import SubsetScanner
from gputree_kernels.split.histogram.build import ELEMENTS_PER_ITEM, clear_buffers
from gputree_kernels.split.histogram.layout import HistogramStorage
from gputree_kernels.split.histogram.plan import BUILD_ITEMS, N_CLEARED, BuildShape
from gputree_kernels.split.histogram.thresholds import ThresholdScanner
from gputree_kernels.split.scan import SplitContext
from gputree_kernels.targets import ScalarTarget
from gputree_kernels.targets.classes import MulticlassTarget

GLOBAL_BUILD_SHAPE = BuildShape(chunk_rows=2048, min_items=512, max_parts=64)
MIN_GROUP_BITS = 2  # One word of features.
# Up to this factor on the pool's minimum rows, a warp accumulates a histogram as fast as a block.
DIRECT_ROWS_FACTOR, MAX_DIRECT_ROWS_FACTOR = 2, 16


def pad_rows(bins: Array) -> Array:
    """Return `bins` with zero columns appended, so that each row is a multiple of a word."""
    if bins.shape[1] % FEATURES_PER_WORD == 0:
        return bins
    n_columns = bins.shape[1] + -bins.shape[1] % FEATURES_PER_WORD
    padded = get_namespace(bins).zeros((len(bins), n_columns), bins.dtype)
    padded[:, : bins.shape[1]] = bins
    return padded


class CudaHistogramBuilder:
    def __init__(
        self,
        storage: HistogramStorage,
        bins: Array,
        feature_offsets: Array,
        shared_bytes: int,
        n_multiprocessors: int,
    ) -> None:
        self._storage, self._bins, self._n_multiprocessors = storage, bins, n_multiprocessors
        n_features, max_bins = len(feature_offsets) - 1, int(np.diff(feature_offsets).max())
        feature_bytes = max_bins * storage.stride * storage.elements.itemsize
        needed_bits = min(max((n_features - 1).bit_length(), MIN_GROUP_BITS), MAX_GROUP_BITS)
        group_bits = min((shared_bytes // feature_bytes).bit_length() - 1, needed_bits)
        self._grouping: Grouping | None = None
        if group_bits >= MIN_GROUP_BITS:
            words, itemsize = (
                bins.view(f"u{bins.itemsize * FEATURES_PER_WORD}"),
                storage.elements.itemsize,
            )
            self._grouping = Grouping(
                words.ravel(),
                words.shape[1],
                (None,) * group_bits,
                -(-n_features >> group_bits),
                n_features,
                feature_bytes << group_bits,
                itemsize > BANK_BYTES or None,
            )
        self.shape = BuildShape(MAX_SAMPLES) if self._grouping else GLOBAL_BUILD_SHAPE

    def build(self, launcher: Any, job: HistogramJob, subtract: Callback, is_final: bool) -> None:
        storage, plan = self._storage, job.plan
        items_per_buffer = -(-storage.buffer_length // ELEMENTS_PER_ITEM)
        n_items = Count(plan.status, N_CLEARED, len(plan.free), items_per_buffer)
        launcher.run_groups(clear_buffers, n_items, 0, storage, plan.free, items_per_buffer)
        sources, subtracts = (job.target, job.samples, plan), False
        if grouping := self._grouping:
            subtracts = is_final and job.parent_totals is None
            n_rows = len(job.samples) * grouping.n_groups
            n_shares = min(n_rows // MIN_SHARE_ROWS + len(plan.free), self._n_multiprocessors)
            launcher.launch(
                build_in_shared_memory,
                BLOCK,
                n_shares,
                (storage, grouping, *sources, n_shares, subtracts),
                shared_bytes=grouping.shared_bytes,
            )
        else:
            n_items = Count(plan.status, BUILD_ITEMS, len(plan.chunks) + self.shape.min_items)
            arguments = (storage, self._bins, *sources)
            launcher.launch(build_in_global_memory, SMALL_BLOCK, n_items, arguments)
        if not subtracts:
            subtract()


def _align_bytes(n_bytes: int) -> int:
    return -(-n_bytes // CLEARED_BYTES) * CLEARED_BYTES


class _SearchKernel(NamedTuple):
    function: KernelFunction
    config: LaunchConfig
    group_bytes: int  # Of shared memory. Without any, it searches only stored histograms.
    last_arguments: tuple[Any, ...]


class CudaGroupSearch:
    """The `GroupSearch` of a GPU."""

    def __init__(self, storage: HistogramStorage, max_bins: int, shared_bytes: int) -> None:
        self._itemsize, self._max_bins = storage.elements.itemsize, max_bins
        self._shared_bytes = shared_bytes
        self._histogram_bytes = _align_bytes(max_bins * storage.stride * self._itemsize)
        n_class_elements = RESERVED_ELEMENTS + max_bins * get_padded_stride(storage.stride)
        self._class_bytes = _align_bytes(n_class_elements * self._itemsize)
        self._is_scalar = storage.stride - bool(storage.counts_rows) <= 2

    def get_min_rows_factor(self, sampled_fraction: float) -> int:
        if self._histogram_bytes > MAX_WARP_SHARED_BYTES:
            return 1 if self._is_scalar else MAX_DIRECT_ROWS_FACTOR
        return min(round(DIRECT_ROWS_FACTOR / sampled_fraction), MAX_DIRECT_ROWS_FACTOR)

    def _describe_shared(self, n_bytes: int) -> SharedHistogram:
        is_wide = self._itemsize > BANK_BYTES or None
        return SharedHistogram(n_bytes // self._itemsize, self._itemsize, is_wide)

    def _select_kernel(self, context: SplitContext, scanner: Any) -> _SearchKernel | None:
        if isinstance(context.target, ScalarTarget):
            if not isinstance(scanner, ThresholdScanner):
                return self._select_category_kernel(scanner)
            n_bytes = self._histogram_bytes * (self._histogram_bytes <= MAX_WARP_SHARED_BYTES)
            shared = self._describe_shared(n_bytes) if n_bytes else None
            return _SearchKernel(search_bins_by_warp, WARP, n_bytes, (shared,))
        n_bytes = self._class_bytes
        if (
            isinstance(context.target, MulticlassTarget)
            and isinstance(scanner, ThresholdScanner)
            and context.monotonic is None
            and n_bytes <= self._shared_bytes
        ):
            config = WARP if n_bytes <= MAX_WARP_SHARED_BYTES else SMALL_BLOCK
            shared = self._describe_shared(n_bytes)
            return _SearchKernel(search_classes_by_group, config, n_bytes, (shared,))
        return None

    def _select_category_kernel(self, scanner: Any) -> _SearchKernel | None:
        is_writer = isinstance(scanner, CategoryAssignmentWriter)
        list_offset = self._histogram_bytes + self._max_bins * KEY_BYTES
        n_bytes = _align_bytes(list_offset + self._max_bins * CODE_BYTES)
        is_supported = isinstance(scanner.scanner if is_writer else scanner, SubsetScanner)
        if not is_supported or WARPS_PER_BLOCK * n_bytes > self._shared_bytes:
            return None
        shared = SharedCategories(
            self._describe_shared(n_bytes), self._histogram_bytes, list_offset
        )
        function = assign_categories_by_warp if is_writer else search_categories_by_warp
        return _SearchKernel(function, WARP, n_bytes, (scanner, shared))

    def supports_search(self, context: SplitContext, scanner: Any) -> bool:
        return self._select_kernel(context, scanner) is not None

    def launch(
        self, launcher: Any, n_items: Count, scanner: Any, arguments: tuple[Any, ...]
    ) -> bool:
        kernel = self._select_kernel(arguments[1], scanner)
        assert kernel is not None
        function, config, group_bytes, last_arguments = kernel
        shared_bytes = config.block_threads // config.group_threads * group_bytes
        launcher.launch(
            function, config, n_items, (*arguments, *last_arguments), shared_bytes=shared_bytes
        )
        return group_bytes > 0
