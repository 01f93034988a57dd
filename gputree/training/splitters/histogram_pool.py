"""The histograms of large nodes, built in batches within a memory budget.

A buffer holds one node's histograms of all features. Of two siblings only the smaller is built, and
the other is obtained by subtraction from the parent's cached buffer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.training.state.dataset import HistogramLayout, TrainingData
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.base import HistogramJob, HistogramTuning
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import Count
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.split.histogram.build import BINS_PER_ITEM, subtract_siblings
from gputree_kernels.split.histogram.layout import (
    GAP_BINS,
    ROUND_BINS,
    BinnedData,
    HistogramStorage,
)
from gputree_kernels.split.histogram.plan import (
    HAS_MORE_BATCHES,
    N_CLEARED,
    N_SUBTRACTIONS,
    NO_OWNER,
    PLAN_STATUS_LENGTH,
    BatchPlan,
    PoolBudget,
    plan_batch,
)
from gputree_kernels.targets import Target

# A batch is at least a pair of siblings.
MIN_BUFFERS = 2


class HistogramPool:
    def __init__(
        self,
        data: TrainingData,
        binned: BinnedData,
        bin_offsets: Array,
        layout: HistogramLayout,
        tuning: HistogramTuning,
        max_nodes: int,
        n_scratch: int,
    ) -> None:
        """`max_nodes` bounds the frontier. `n_scratch` elements of zeros follow the buffers."""
        device, self._communicator = data.device, data.communicator
        n_features, sizes = len(bin_offsets) - 1, bin_offsets[1:] - bin_offsets[:-1]
        bin_offsets = compute_offsets(sizes + GAP_BINS * (sizes % ROUND_BINS == 0))
        self._device, self._n_bins = device, int(bin_offsets[-1])
        buffer_length = self._n_bins * layout.stride
        # Each bin is scanned with or without a buffer, so the class count has a small effect.
        cost = self._n_bins * (layout.stride + 14) // 8
        min_rows = max(2, tuning.min_rows * cost // (256 * n_features))
        n_buffers = tuning.budget_bytes // (buffer_length * layout.dtype.itemsize)
        # No process has all samples of a node, so every node needs a buffer.
        if self._communicator.is_distributed:
            n_buffers, min_rows = max(n_buffers, MIN_BUFFERS), 2
        else:
            max_nodes = min(max_nodes, data.config.n_trees * len(binned.bins) // min_rows + 1)
        n_buffers = min(n_buffers, 2 * max_nodes)
        if n_buffers < MIN_BUFFERS:
            n_buffers, min_rows = 0, MAX_SAMPLES + 1
        self.budget = PoolBudget(
            n_cacheable=max(0, n_buffers - max(MIN_BUFFERS, n_buffers // 8)),
            min_rows=min_rows,
            max_depth=min(data.config.max_depth or MAX_SAMPLES, MAX_SAMPLES),
            inherits=not data.uses_scatter,
            is_new_search=True,
            bins_per_feature=self._n_bins // n_features,
            group_size=1,
        )
        self.scratch_offset = n_buffers * buffer_length
        elements = device.xp.empty(self.scratch_offset + n_scratch, layout.dtype)
        elements[self.scratch_offset :] = 0
        self.storage = HistogramStorage(
            elements, device.upload(bin_offsets), buffer_length, layout.stride, layout.counts_rows
        )
        self._builder = device.make_histogram_builder(self.storage, binned, bin_offsets)
        self._relabels_classes = layout.relabels_classes
        self._status = device.xp.zeros(PLAN_STATUS_LENGTH, np.int64)
        self._owners = device.allocate((n_buffers,), np.int32, NO_OWNER)
        self._free = device.xp.empty(n_buffers, np.int64)
        self._subtractions = device.xp.empty((n_buffers, 4), np.int64)
        self._row_offsets = device.xp.empty(n_buffers, np.int64)
        self._key = object()  # Names its arrays in a workspace, which may outlive it.

    def _get_plan(self, frontier: Frontier) -> BatchPlan:
        n_chunks = len(self._free) + frontier.sizes.n_samples // self._builder.shape.chunk_rows
        return BatchPlan(
            self._status,
            self._owners,
            frontier.get_array_by_id((self._key, "cached"), np.int32),
            frontier.get_array_by_index("buffers", np.int32),
            self._free,
            frontier.get_array((self._key, "chunks"), n_chunks, np.int64, (4,), is_scratch=True),
            self._subtractions,
            self._row_offsets,
        )

    def for_each_batch(
        self,
        frontier: Frontier,
        budget: PoolBudget,
        target: Target,
        sample_indices: Array,
        scan_batch: Callable[[BatchPlan], None],
    ) -> None:
        """Launch the planning and building of each batch's histograms, and then `scan_batch`."""
        launcher, plan = frontier.launcher, self._get_plan(frontier)
        parent_totals = frontier.parent_totals if self._relabels_classes else None
        job = HistogramJob(plan, target, sample_indices, parent_totals)
        subtract = partial(self._subtract_siblings, frontier, job)

        def process_batch() -> None:
            frontier.run_block(plan_batch, budget, self._builder.shape, plan)
            if len(self._free):
                self._builder.build(launcher, job, subtract, not self._communicator.is_distributed)
            scan_batch(plan)

        launcher.repeat(process_batch, Count(plan.status, HAS_MORE_BATCHES))

    def _subtract_siblings(self, frontier: Frontier, job: HistogramJob) -> None:
        if self._communicator.is_distributed:
            self._allreduce_buffers(self._free[: Count(self._status, N_CLEARED).read()])
        items_per_buffer = -(-self._n_bins // BINS_PER_ITEM)
        count = Count(self._status, N_SUBTRACTIONS, len(self._free))
        sizes = count.multiply(items_per_buffer), count.multiply(self.storage.buffer_length // 4)
        arguments = (self.storage, self._subtractions, job.parent_totals, items_per_buffer)
        frontier.launcher.run_groups(subtract_siblings, *sizes, *arguments)

    def _allreduce_buffers(self, buffers: Array) -> None:
        if len(buffers):
            elements = self.storage.elements[: self.scratch_offset]
            histograms = elements.reshape(-1, self.storage.buffer_length)
            local_histograms = to_host(histograms.take(buffers, axis=0))
            histograms[buffers] = self._device.upload(
                self._communicator.allreduce_sum(local_histograms)
            )
