"""The level-wise tree grower, for every device and splitter.

`TreeGrower._grow_level` is the whole algorithm. The `Splitter` supplies the split search, and the
`TargetStrategy` what the trees are fitted to. It only launches kernels, whose sizes and conditions
are on the device. So it is recorded as a `Program`, unless an option needs steps on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.training.splitters.surrogate import route_by_surrogates
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree.training.state.kernel_params import (
    make_gain_ratio_params,
    make_split_context,
    make_stopping_criteria,
)
from gputree.training.state.records import LevelSurrogates
from gputree.training.tree.constraints import (
    MonotonicBounds,
    needs_leaf_size_check,
    reopen_undersized_splits,
)
from gputree.training.tree.frontier import count_remote_samples, get_class_lists, make_frontier
from gputree.training.tree.tasks import SubtreeTask, TaskScatterer
from gputree_kernels.backends.frontier import Frontier, Workspace
from gputree_kernels.backends.launcher import Callback, Launcher
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import IS_FULL, N_SPLIT, N_SPLITTABLE
from gputree_kernels.core.layout import NODE
from gputree_kernels.grow.best_first import (
    KNOWN_SPLIT,
    LeafLimit,
    reject_displaced_splits,
    select_best_first,
)
from gputree_kernels.grow.frontier import Roots, create_children, create_roots, propagate_classes
from gputree_kernels.grow.nodes import accept_splits, mark_splittable_nodes
from gputree_kernels.split.gain_ratio import select_by_gain_ratio
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import SearchResults, SplitContext

# The levels that a GPU enqueues before it first reads whether the trees are complete.
MAX_EXPECTED_LEVELS = 17


class TreeGrower:
    """Grows `n_trees` trees at a time, one level of all of them together."""

    def __init__(
        self,
        data: TrainingData,
        n_trees: int,
        n_samples: int,
        workspace: Workspace | None = None,
        n_batches: int = 1,
    ) -> None:
        """`n_batches` is how often `grow` is called before the trees are assembled."""
        self.data, self._config = data, data.config
        self.frontier, self._splits_per_level = make_frontier(
            data, n_trees, n_samples, n_batches, workspace or Workspace(data.device)
        )
        self._context, self._stopping = make_split_context(data), make_stopping_criteria(data)
        self.bounds = None if data.config.monotonic_cst is None else MonotonicBounds(data)
        # What the host computes: predictions of several outputs by first node ID, and surrogates.
        self.predictions: dict[int, Array] = {}
        self.surrogates: list[LevelSurrogates] = []
        self.report_progress: Callback | None = None
        # Launches the computation of a level's `SplitContext.allowed_features`, and returns it.
        self.filter_features: Callable[[Frontier], Array] | None = None

    def is_recordable(self, task: SubtreeTask) -> bool:
        data, config = self.data, self._config
        has_host_steps = (
            data.communicator.is_distributed
            or data.uses_scatter
            or config.missing == "surrogate"
            or self._context.per_feature
            or (config.n_outputs > 1 and not config.n_classes)
            or (self.bounds is not None and data.strategy.has_impurity)
        )
        return task.splitter.is_recordable and not has_host_steps

    def prepare(self, launch: Callback, is_recordable: bool) -> Callback:
        """Return a function that runs what `launch` launches through the frontier's launcher."""
        if not is_recordable:
            return launch

        def record(launcher: Launcher) -> None:
            self.frontier.launcher = launcher
            try:
                launch()
            finally:
                self.frontier.launcher = self.data.device

        program = self.data.device.record(record)
        return lambda: program.execute(self.report_progress)

    def grow(self, task: SubtreeTask, roots: Roots) -> None:
        """Launch the growth of a tree from each root. This consumes the samples of `task`."""
        frontier, config = self.frontier, self._config
        frontier.run_block(create_roots, roots, config.width)
        if self.data.uses_scatter:
            # A task's arrays are allocated only when it is popped.
            stack: list[Callable[[], SubtreeTask]] = []
            self._grow_level(task, roots, stack)
            del task
            while stack:
                self._grow_level(stack.pop()(), roots, stack)
        else:
            grow_level = partial(self._grow_level, task, roots, [])
            frontier.launcher.repeat(grow_level, frontier.n_nodes, _estimate_levels(config))
        if config.max_leaf_nodes:
            frontier.run_block(reject_displaced_splits, self._get_leaf_limit(roots).splits)

    def _grow_level(
        self, task: SubtreeTask, roots: Roots, stack: list[Callable[[], SubtreeTask]]
    ) -> None:
        """Split the frontier's nodes. Their children replace them, or go on `stack` as tasks."""
        frontier, launcher = self.frontier, self.frontier.launcher
        launcher.call_if(frontier.get_count(IS_FULL), frontier.reserve)

        # 1. Sum the targets of each node, and mark the nodes that the stopping criteria let split.
        context = self._compute_statistics(task)
        frontier.run_block(mark_splittable_nodes, self._stopping)

        # 2. Find and accept the best splits. A node searches again if it has no valid split yet.
        n_splittable = frontier.get_count(N_SPLITTABLE)
        find_splits = partial(self._find_splits, task, context)
        launcher.run_if(n_splittable, lambda: launcher.repeat(find_splits, n_splittable))
        if self._config.max_leaf_nodes:
            frontier.run_block(select_best_first, self._get_leaf_limit(roots))

        # 3. Assign each sample of a split to a child, and move it there.
        scatterer = TaskScatterer(frontier, task) if self.data.uses_scatter else None
        split_samples = partial(self._split_samples, task, context, scatterer)
        launcher.run_if(frontier.get_count(N_SPLIT), split_samples)

        # 4. Record the splits and the leaves, and create the children.
        drops_classes = len(self._config.n_classes) == 1
        if self._config.n_classes:
            frontier.run_block(propagate_classes, drops_classes, get_class_lists(frontier))
        children = frontier.get_array_by_index("children", NODE)
        frontier.run_block(create_children, frontier.partition_results, drops_classes, children)
        if scatterer:
            stack += scatterer.make_child_tasks()
        if self.report_progress and launcher is self.data.device:
            self.report_progress()

    def _compute_statistics(self, task: SubtreeTask) -> SplitContext:
        frontier, data, samples = self.frontier, self.data, task.samples
        if data.communicator.is_distributed:
            count_remote_samples(frontier, data.communicator)
        predictions = data.strategy.compute_statistics(frontier, samples, self._context.criterion)
        centers = task.splitter.refine(frontier, samples, predictions)
        if predictions is not None:
            self.predictions[int(frontier.read_level().nodes["id"][0])] = predictions
        monotonic = self.bounds.apply(frontier, samples, centers) if self.bounds else None
        context = self._context
        if self.filter_features:
            context = context._replace(allowed_features=self.filter_features(frontier))
        return context._replace(
            target=samples.target, totals=frontier.arrays.totals, monotonic=monotonic
        )

    def _find_splits(self, task: SubtreeTask, context: SplitContext) -> None:
        frontier = self.frontier
        if context.per_feature:
            self._search_by_gain_ratio(task, context)
        else:
            task.splitter.search(frontier, context, task.samples)
        frontier.run_block(accept_splits, context.criterion, self._stopping)
        if needs_leaf_size_check(self.data) and not frontier.get_count(N_SPLITTABLE).read():
            reopen_undersized_splits(frontier, context, task.samples, task.splitter)

    def _search_by_gain_ratio(self, task: SubtreeTask, context: SplitContext) -> None:
        frontier, device = self.frontier, self.data.device
        gains, keys, split_info = task.splitter.search_features(frontier, context, task.samples)
        assert split_info is not None
        level = frontier.read_level()
        totals = device.read(frontier.arrays.totals[: level.n_sums])
        params = make_gain_ratio_params(self.data, float(frontier.arrays.root_weights[0]))
        select_by_gain_ratio(level.nodes, totals, gains, keys, split_info, params)
        results = SearchResults(device.upload(gains.ravel()), device.upload(keys.ravel()))
        frontier.reduce_results(results, len(gains))

    def _get_leaf_limit(self, roots: Roots) -> LeafLimit:
        frontier, config, batch_size = self.frontier, self._config, self._splits_per_level
        assert config.max_leaf_nodes is not None
        heap_shape = (min(config.max_leaf_nodes, 2 * config.n_global_rows),)
        return LeafLimit(
            config.max_leaf_nodes,
            roots.n_roots,
            frontier.get_array_by_id("known_splits", KNOWN_SPLIT),
            frontier.get_array("heaps", frontier.sizes.n_trees, np.int32, heap_shape),
            batch_size,
            frontier.get_array_by_id("deferred", NODE) if batch_size else frontier.arrays.nodes,
        )

    def _split_samples(
        self, task: SubtreeTask, context: SplitContext, scatterer: TaskScatterer | None
    ) -> None:
        """With `missing="fractional"`, a sample whose split feature is missing has no branch."""
        frontier, samples, splitter = self.frontier, task.samples, task.splitter
        if scatterer:
            scatterer.reserve_children()
            context = context._replace(totals=frontier.arrays.totals)
        results = frontier.partition_results
        is_grouped = splitter.groups_tiles and self._config.missing == "learn" and not scatterer
        grouped = samples.get_grouped_tiles(frontier) if is_grouped else None
        assignment = BranchAssignment(
            None, samples.indices, samples.branches, results, None, grouped
        )
        splitter.assign_branches(frontier, context, assignment)
        if self._config.missing == "surrogate":
            self.surrogates += route_by_surrogates(frontier, samples, splitter)
        if scatterer:
            scatterer.plan()
        else:
            samples.partition(frontier, is_grouped)
            splitter.partition(frontier, samples)


def _estimate_levels(config: TrainingConfig) -> int:
    max_depth = min(config.max_depth or config.n_global_rows, config.max_leaf_nodes or 2**31)
    return min(max_depth + 1, MAX_EXPECTED_LEVELS)
