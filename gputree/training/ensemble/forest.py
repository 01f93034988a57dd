"""Forest training. The trees share one sort, and a bootstrap sample is a weight per row.

A GPU processes many trees in each launch. On the CPU each thread grows its own trees, in batches if
they are small.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputree.model.packed import unpack_trees
from gputree.model.tree import Tree
from gputree.training.splitters.base import Splitter
from gputree.training.splitters.factory import make_splitter
from gputree.training.state.communicator import Shard
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree.training.state.label_strategy import LabelStrategy
from gputree.training.state.weights import RowWeights
from gputree.training.tree.device_selection import (
    check_ensemble_memory,
    choose_tree_parallelism,
    select_device,
)
from gputree.training.tree.fit import grow_packed_trees
from gputree.training.tree.tasks import make_sampled_root_task, plan_samples
from gputree.training.tree.verification import Trial
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.pool import parallel_for
from gputree_kernels.backends.frontier import Workspace
from gputree_kernels.backends.sampling import DRAWS_PER_ITEM, sample_points
from gputree_kernels.core.arrays import Array, to_host

MIN_BOOTSTRAP_BATCH = 2**20


class Bootstrap:
    """Samples rows with replacement, in proportion to their weights.

    Each row has an interval as long as its integer weight, and counts the uniform random points in
    that interval.
    """

    def __init__(
        self,
        weights: RowWeights,
        n_rows: int,
        n_bootstrap_samples: int,
        device: Device,
        shard: Shard | None,
    ) -> None:
        self._n_rows = n_rows
        self._n_bootstrap_samples = n_bootstrap_samples
        self._device = device
        self._positive_rows = weights.rows
        self._n_positive = self._total_weight = (
            n_rows if weights.rows is None else len(weights.rows)
        )
        # None if the interval of row i is [i, i + 1).
        self._intervals: tuple[Array, Array] | None = None
        integers = weights.to_integers()
        if integers is None and shard is None:
            return
        lengths = device.xp.full(self._n_positive, 1) if integers is None else integers
        ends = lengths.cumsum()
        self._total_weight = int(ends[-1])
        if shard:
            range_starts = np.cumsum(
                [0, *(row_range.n_rows for row_range in shard.row_ranges[:-1])]
            ).tolist()
            shifts = [
                row_range.weight_before - int(ends[start] - lengths[start])
                for row_range, start in zip(shard.row_ranges, range_starts, strict=True)
            ]
            ends += device.upload(shard.repeat_per_row(shifts))
            self._total_weight = shard.communicator.allreduce_sum(self._total_weight)
        self._intervals = ends - lengths, ends

    def sample_counts(self, seeds: Array) -> Array:
        """Return how often each row is sampled, with shape (n_trees, n_rows)."""
        device, xp = self._device, self._device.xp
        counts = xp.zeros((len(seeds), self._n_positive), np.int64)
        batch_size = max(self._n_positive, MIN_BOOTSTRAP_BATCH)
        for start in range(0, self._n_bootstrap_samples, batch_size):
            points = xp.empty(
                (len(seeds), min(batch_size, self._n_bootstrap_samples - start)), np.int64
            )
            n_items = len(seeds) * -(-points.shape[1] // DRAWS_PER_ITEM)
            arguments = (device.upload(seeds), start, self._total_weight, points)
            device.run_groups(sample_points, n_items, points.size, *arguments)
            self._count_points(points, counts)
        if self._positive_rows is None:
            return counts
        row_counts = xp.zeros((len(seeds), self._n_rows), np.int64)
        row_counts[:, self._positive_rows] = counts
        return row_counts

    def _count_points(self, points: Array, counts: Array) -> None:
        xp = self._device.xp
        if self._intervals is None:
            points += xp.arange(0, counts.size, self._n_positive).reshape(-1, 1)
            counts += xp.bincount(points.ravel(), minlength=counts.size).reshape(counts.shape)
            return
        for tree_points, tree_counts in zip(points, counts, strict=True):
            tree_points.sort()
            n_below_start, n_below_end = (
                xp.searchsorted(tree_points, edge) for edge in self._intervals
            )
            tree_counts += n_below_end - n_below_start


class BaggingParams(NamedTuple):
    seeds: Array  # A uint64 for each tree.
    n_bootstrap_samples: int | None  # None gives every tree all the rows.
    balances_classes: bool  # Within each bootstrap sample.


class _Cancelled(Exception):
    pass


def grow_forest(
    config: TrainingConfig,
    bagging: BaggingParams,
    device: str,
    n_jobs: int | None,
    report_progress: Callable[[int], object],
) -> tuple[list[Tree], str]:
    """Return the trees and the device name. `report_progress` receives each batch's tree count."""
    config = config._replace(n_trees=len(bagging.seeds))
    options = (
        "forest",
        bagging.n_bootstrap_samples is None,
        bagging.balances_classes,
        config.n_trees > 1,
    )
    trial = Trial(partial(_grow_trial, bagging), options)
    selected_device = select_device(config, device, n_jobs, keeps_a_copy=True, trial=trial)
    return _grow_trees(config, bagging, selected_device, report_progress), selected_device.name


def _grow_trial(bagging: BaggingParams, config: TrainingConfig, device: Device) -> list[Tree]:
    seeds = np.arange(min(config.n_trees, 2), dtype=np.uint64)
    bagging = bagging._replace(
        seeds=seeds, n_bootstrap_samples=bagging.n_bootstrap_samples and config.table.n_rows
    )
    return _grow_trees(config._replace(n_trees=len(seeds)), bagging, device, lambda _: None)


def _grow_trees(
    config: TrainingConfig,
    bagging: BaggingParams,
    device: Device,
    report_progress: Callable[[int], object],
) -> list[Tree]:
    n_trees = config.n_trees
    with device.activate():
        data = TrainingData(config, device, LabelStrategy())
        samples, splitter, get_adjacent_values, _ = make_splitter(data)
        bootstrap = None
        if bagging.n_bootstrap_samples is not None:
            bootstrap = Bootstrap(
                data.weights, config.table.n_rows, bagging.n_bootstrap_samples, device, config.shard
            )
    n_threads, batch_size = choose_tree_parallelism(
        config, device, n_trees, max(samples.count, bagging.n_bootstrap_samples or 0)
    )
    # With subtree tasks, ties would depend on the batch size.
    batch_size = 1 if data.has_sample_fractions else batch_size
    device.set_concurrent_launchers(n_threads)
    splitters: dict[int, Splitter] = {}
    workspaces = [Workspace(device) for _ in range(n_threads)]
    batches: dict[int, list[Tree]] = {}
    is_cancelled = threading.Event()

    def stop_if_cancelled() -> None:
        if is_cancelled.is_set():
            raise _Cancelled

    def grow_batch(first_tree: int, worker_id: int) -> None:
        seeds = bagging.seeds[first_tree : first_tree + batch_size]
        batch_data, is_selected = data, device.xp.full((len(seeds), samples.count), True)
        if bootstrap:
            counts = bootstrap.sample_counts(seeds)
            batch_data = data.replace_weights(
                _compute_bootstrap_weights(counts, data, bagging.balances_classes)
            )
            is_selected = (counts > 0).take(samples.indices >> 32, axis=1)
        thread_splitter = splitters.get(worker_id) or splitters.setdefault(
            worker_id, splitter.clone(batch_data)
        )
        make_roots = partial(
            make_sampled_root_task,
            samples,
            thread_splitter,
            batch_data,
            plan_samples(is_selected, device),
            seeds,
        )
        workspace = workspaces[worker_id]
        packed = grow_packed_trees(make_roots, get_adjacent_values, workspace, stop_if_cancelled)
        batches[first_tree] = unpack_trees(packed)
        if first_tree == 0:
            check_ensemble_memory(n_trees, batches[first_tree])
        report_progress(len(seeds))

    def run_batch(first_tree: int, worker_id: int) -> None:
        try:
            with device.activate():
                grow_batch(first_tree, worker_id)
        except _Cancelled:
            pass
        except BaseException:
            is_cancelled.set()
            raise

    try:
        parallel_for(run_batch, range(0, n_trees, batch_size), n_threads)
    finally:
        is_cancelled.set()
    return [tree for first_tree in sorted(batches) for tree in batches[first_tree]]


def _compute_bootstrap_weights(
    counts: Array, data: TrainingData, balances_classes: bool
) -> RowWeights:
    if not balances_classes:  # These are gathered at every level, so use a narrow dtype.
        return RowWeights(counts.ravel().astype(np.uint8 if counts.max() < 256 else np.float64))
    xp, weights = data.device.xp, counts.astype(np.float64)
    for tree_weights, tree_counts in zip(weights, counts, strict=True):
        for labels in data.targets.reshape(len(tree_weights), -1).T:
            class_weights = data.communicator.allreduce_sum(
                to_host(xp.bincount(labels, tree_counts, data.config.width))
            )
            factors = (
                class_weights.sum() / np.count_nonzero(class_weights) / np.maximum(class_weights, 1)
            )
            tree_weights *= data.device.upload(factors).take(labels)
    return RowWeights(weights.ravel(), 1.0, False, None, 1 / math.prod(data.config.n_classes))
