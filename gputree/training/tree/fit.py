"""Training single trees: one on all rows, and one for each cross-validation fold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from gputree.model.tree import Tree
from gputree.training.splitters.base import AdjacentValueGetter
from gputree.training.splitters.factory import make_splitter
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree.training.state.label_strategy import LabelStrategy
from gputree.training.tree.device_selection import select_device
from gputree.training.tree.finalize import assemble_trees
from gputree.training.tree.grower import TreeGrower
from gputree.training.tree.tasks import RootTask, make_fold_root_task, make_root_task
from gputree.training.tree.verification import Trial
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Workspace
from gputree_kernels.backends.launcher import Callback
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_LEVELS


def grow_tree(config: TrainingConfig, device: str, n_jobs: int | None) -> tuple[Tree, str]:
    """Return the tree, and the name of the device that trained it."""
    return next(grow_folds(config, None, device, n_jobs))


def grow_folds(
    config: TrainingConfig, folds: Iterable[Array] | None, device: str, n_jobs: int | None
) -> Iterator[tuple[Tree, str]]:
    """Yield a tree for each boolean mask of training rows in `folds`, then the tree on all rows.

    The columns are sorted or binned once.
    """
    has_folds = folds is not None
    trial = Trial(partial(_grow_trial, has_folds), ("tree", has_folds))
    return _grow_folds(config, folds, select_device(config, device, n_jobs, has_folds, trial=trial))


def grow_packed_trees(
    make_task: Callable[[], RootTask],
    get_adjacent_values: AdjacentValueGetter,
    workspace: Workspace | None = None,
    report_progress: Callback | None = None,
) -> Tree:
    """Grow a tree from each root. Without a `workspace` to reuse, free it before assembly."""
    task, roots = make_task()
    data = task.samples.data
    grower = TreeGrower(data, len(roots.seeds), task.samples.count, workspace)
    with ExitStack() as stack:
        show_progress = data.config.verbose and report_progress is None
        grower.report_progress = _show_progress(grower, stack) if show_progress else report_progress
        grower.prepare(partial(grower.grow, task, roots), grower.is_recordable(task))()
    del task
    if workspace is None:
        grower.frontier.workspace.release_scratch()
    return assemble_trees(grower, get_adjacent_values).trees


def _grow_trial(has_folds: bool, config: TrainingConfig, device: Device) -> list[Tree]:
    folds = [np.arange(config.table.n_rows) % 3 > 0] if has_folds else None
    return [tree for tree, _ in _grow_folds(config, folds, device)]


def _grow_folds(
    config: TrainingConfig, folds: Iterable[Array] | None, device: Device
) -> Iterator[tuple[Tree, str]]:
    with device.activate():
        data = TrainingData(config, device, LabelStrategy())
        samples, splitter, get_adjacent_values, _ = make_splitter(data)
    root_factories = [
        partial(make_fold_root_task, samples, splitter, is_training_row)
        for is_training_row in folds or ()
    ]
    root_factories.append(partial(make_root_task, samples, splitter))
    del samples, splitter, _  # The last tree consumes them, and frees them before assembly.
    while root_factories:
        with device.activate():
            tree = grow_packed_trees(lambda: root_factories.pop(0)(), get_adjacent_values)
        yield tree, device.name


def _show_progress(grower: TreeGrower, stack: ExitStack) -> Callback:
    from tqdm.auto import tqdm

    depth = None if grower.data.has_sample_fractions else grower.data.config.max_depth
    bar = stack.enter_context(tqdm(total=depth and depth + 1, desc="Growing", unit="level"))
    stack.callback(lambda: setattr(bar, "total", bar.n))
    n_levels = grower.frontier.get_count(N_LEVELS)
    return lambda: bar.update(n_levels.read() - bar.n)
