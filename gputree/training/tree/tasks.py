"""Subtree tasks: sets of nodes that have their own samples and splitter.

The first task holds the roots: one with all samples, or one for each of several subsets.

With `missing="fractional"` a level can have more samples than the previous one. Such a level is
divided into tasks, and each task's subtrees are completed before the next task is created, so
memory stays within a small multiple of the root's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputree.training.splitters.base import Splitter
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree.training.state.partition import (
    SamplePartition,
    ScatterPlan,
    ScatterPlanner,
    plan_scatter,
)
from gputree.training.state.tiles import compute_offsets
from gputree.training.tree.frontier import get_class_lists
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.frontier import N_RECORDS, NODES, RECORDS, SUMS
from gputree_kernels.core.layout import N_LEFT, NODE
from gputree_kernels.grow.frontier import Roots, open_level
from gputree_kernels.grow.scatter import SCATTER_PARENT

# The host overhead dominates in smaller tasks. One task is in memory per depth of the tree.
MIN_TASK_VALUES = 2**21
VALUES_PER_SAMPLE = 6  # The per-sample arrays take as much memory as this many columns.
_UNIT_SCALES = np.ones(2).view(np.int64)


class SubtreeTask(NamedTuple):
    samples: SamplePartition
    splitter: Splitter
    capacity: int  # Children with more samples than this are divided into several tasks.


class RootTask(NamedTuple):
    task: SubtreeTask
    roots: Roots


class TaskScatterer:
    """Divides the children of one level into tasks. Its methods are called in their order here."""

    def __init__(self, frontier: Frontier, task: SubtreeTask) -> None:
        self._frontier, self._task = frontier, task
        self._planner: ScatterPlanner | None = None

    def reserve_children(self) -> None:
        """Grow the frontier's arrays, whose capacity checks assume binary splits."""
        frontier, nodes = self._frontier, self._frontier.read_level().nodes
        n_children = int(nodes["n_branches"].sum())
        n_records = frontier.get_count(N_RECORDS).read() + n_children
        n_sums = int((nodes["n_branches"] * (1 + nodes["width"].astype(np.int64))).sum())
        frontier.reserve(0, {NODES: n_children, RECORDS: n_records, SUMS: n_sums})
        frontier.partition_results[: len(nodes), N_LEFT] = 0

    def plan(self) -> None:
        level, samples = self._frontier.read_level(), self._task.samples
        self._planner = ScatterPlanner(level, samples)
        label_map = samples.compute_label_map(self._frontier)
        self._label_map = None if label_map is None else label_map[: level.n_sums].copy()

    def make_child_tasks(self) -> list[Callable[[], SubtreeTask]]:
        """Return a function for each task, in reverse order, that loads it into the frontier."""
        if self._planner is None:
            return []
        frontier, config = self._frontier, self._task.samples.data.config
        level = frontier.read_level()
        self._children = level.nodes.copy()
        self._classes = None
        if config.n_classes:
            self._classes = get_class_lists(frontier).classes[: level.n_sums].copy()
        min_capacity = MIN_TASK_VALUES // (config.table.n_columns + VALUES_PER_SAMPLE)
        capacity = max(self._task.capacity, min_capacity)
        if self._planner.n_samples > capacity:
            capacity = max(capacity // 2, min_capacity)
        child_ranges = self._planner.iter_child_ranges(capacity, config.monotonic_cst is not None)
        return [
            partial(self._load_task, children, capacity)
            for children in reversed(list(child_ranges))
        ]

    def _load_task(self, children: slice, capacity: int) -> SubtreeTask:
        assert self._planner is not None
        frontier, parent_samples = self._frontier, self._task.samples
        plan, nodes = self._planner.make_plan(children), self._children[children].copy()
        first_sum, n_sums = int(nodes["first_sum"][0]), int((1 + nodes["width"]).sum())
        nodes["begin"], nodes["end"] = plan.starts[:-1], plan.starts[1:]
        nodes["first_sum"] -= first_sum
        frontier.reserve(plan.count)
        frontier.device.write(frontier.arrays.nodes[: len(nodes)], nodes)
        if self._classes is not None:
            classes = self._classes[first_sum : first_sum + n_sums]
            get_class_lists(frontier).classes[:n_sums] = classes
        frontier.run_block(open_level, len(nodes), n_sums)
        samples = parent_samples.scatter(
            plan.layout, plan.count, self._label_map, plan.child_fractions, parent_samples.data
        )
        return SubtreeTask(samples, self._task.splitter.scatter(plan), capacity)


def make_roots(device: Device, starts: Array, seeds: Array) -> Roots:
    """Return a root for each uint64 seed. `starts` holds the roots' sample offsets."""
    words = device.upload(
        np.concatenate([[len(seeds)], _UNIT_SCALES, starts, seeds.view(np.int64)])
    )
    first_seed = 3 + len(starts)
    return Roots(
        words[:1],
        words[3:first_seed],
        words[first_seed:].view(np.uint64),
        words[1:3].view(np.float64),
    )


def get_root_seeds(config: TrainingConfig) -> Array:
    return np.array([config.seed], np.uint64)


def make_root_task(samples: SamplePartition, splitter: Splitter) -> RootTask:
    """Return a task with one root. Growing it consumes `samples` and `splitter`."""
    data = samples.data
    roots = make_roots(data.device, np.array([0, samples.count]), get_root_seeds(data.config))
    return RootTask(SubtreeTask(samples, splitter, samples.count), roots)


def plan_samples(is_selected: Array, device: Device) -> ScatterPlan:
    """Plan a copy of each subset of the samples. `is_selected` has shape (n_subsets, n_samples).

    Each subset is scattered as the left child of a dummy split.
    """
    n_subsets, n_samples = is_selected.shape
    routes = is_selected.cumsum(axis=1, dtype=np.int64)
    starts = compute_offsets(to_host(routes[:, -1]))
    routes += 1 << 32
    routes -= is_selected * ((1 << 32) + 1)
    parents, scatter_parents = np.zeros(n_subsets, NODE), np.zeros(n_subsets, SCATTER_PARENT)
    parents["end"], scatter_parents["n_children"] = n_samples, 1
    scatter_parents["first_child"] = np.arange(n_subsets)
    scatter_parents["first_route"] = np.arange(n_subsets) * n_samples
    return plan_scatter(
        parents, scatter_parents, starts, routes.ravel(), np.ones(n_subsets), device
    )


def make_sampled_task(
    samples: SamplePartition, splitter: Splitter, data: TrainingData, plan: ScatterPlan
) -> SubtreeTask:
    subset = samples.scatter(plan.layout, plan.count, None, plan.child_fractions, data)
    return SubtreeTask(subset, splitter.scatter(plan), subset.count)


def make_sampled_root_task(
    samples: SamplePartition,
    splitter: Splitter,
    data: TrainingData,
    plan: ScatterPlan,
    seeds: Array,
) -> RootTask:
    task = make_sampled_task(samples, splitter, data, plan)
    return RootTask(task, make_roots(data.device, plan.starts, seeds))


def make_fold_root_task(
    samples: SamplePartition, splitter: Splitter, is_training_row: Array
) -> RootTask:
    data = samples.data
    is_selected = data.device.upload(is_training_row).take(samples.indices >> 32)
    plan = plan_samples(is_selected.reshape(1, -1), data.device)
    if data.communicator.allreduce_sum(plan.count) == 0:
        raise ValueError("A cv fold has no training samples with sample_weight > 0.")
    return make_sampled_root_task(samples, splitter, data, plan, get_root_seeds(data.config))
