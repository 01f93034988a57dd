"""Sizing the frontier for a configuration, and the arrays that only some configurations need."""

from __future__ import annotations

import numpy as np

from gputree.training.state.communicator import Communicator
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree_kernels.backends.frontier import Frontier, FrontierSizes, Workspace
from gputree_kernels.core import frontier as layout
from gputree_kernels.core.frontier import LEAF_CLASSES, SUMS
from gputree_kernels.grow.frontier import ClassLists

# Arrays start with space for at most this many nodes (records: per tree), and grow on demand.
INITIAL_NODES, INITIAL_RECORDS, INITIAL_SUMS = 2**10, 2**13, 2**15
MAX_INITIAL_TREES = 8
# Deferred best-first growth applies one split at a time per this many leaves of `max_leaf_nodes`,
# as each level replays all splits.
LEAVES_PER_SPLIT = 48


def count_max_leaves(config: TrainingConfig) -> int:
    """Return an upper bound of the leaves of one binary tree."""
    return min(
        1 << min(config.max_depth or 31, 31),
        max(config.n_global_rows // config.min_samples_leaf, 1),
        config.max_leaf_nodes or 2**31,
    )


def make_frontier(
    data: TrainingData, n_trees: int, n_samples: int, n_batches: int, workspace: Workspace
) -> tuple[Frontier, int]:
    """Return an empty frontier, and `LeafLimit.batch_size`."""
    config, device = data.config, data.device
    tuning = device.get_frontier_tuning(n_samples, config.table.n_columns, config.width)
    reports_left_sums = data.strategy.reports_left_sums(data)
    # A deferred split keeps nothing but its sums, so it must need no other totals or scales.
    can_defer = reports_left_sums and tuning.defers_splits and not data.communicator.is_distributed
    batch_size = -(-(config.max_leaf_nodes or 0) // LEAVES_PER_SPLIT) * can_defer
    max_leaves = count_max_leaves(config)
    batch_size = min(batch_size, max_leaves)
    max_nodes = n_trees * max_leaves * (2 if config.max_leaf_nodes else 1)
    tile_length = device.get_tile_length(config.width)
    if not config.uses_presorting:
        tile_length *= device.get_tile_multiple(n_samples)
    max_categories = max(config.table.n_categories or (0,))

    status = [0] * layout.STATUS_LENGTH
    status[layout.TILE_LENGTH] = tile_length
    status[layout.MAX_COPIES] = tuning.max_copies
    status[layout.MAX_COPIED_SUMS] = tuning.max_copied_sums
    status[layout.MIN_SEARCH_ITEMS] = tuning.min_search_items
    status[layout.MAX_SEARCH_PARTS] = tuning.max_search_parts
    status[layout.MIN_SPLITS] = n_trees * batch_size
    status[layout.MAX_CATEGORIES_PER_SPLIT] = max_categories
    status[layout.MAX_CATEGORIES_PER_LEVEL] = n_trees * config.n_global_rows
    factor = tuning.capacity_factor
    n_nodes = 2 * max(min(max_nodes, factor * INITIAL_NODES), n_trees * max(batch_size, 1))
    n_initial_records = INITIAL_RECORDS * min(n_batches * n_trees, MAX_INITIAL_TREES)
    n_records = max(n_initial_records, factor * INITIAL_RECORDS)
    n_records = min(2 * n_batches * max_nodes, n_records) + n_nodes + 2 * n_trees
    n_sums = min(n_nodes * (1 + config.width), factor * INITIAL_SUMS)
    n_sums = max(n_sums, 2 * n_trees * (1 + config.width))
    n_listed = min(n_records * max_categories, 16 * n_initial_records)
    capacities = [n_nodes, n_records, n_sums, 2 * n_sums if config.n_classes else 2**62, n_listed]
    status[layout.CAPACITY :] = map(max, capacities, workspace.capacities or capacities)
    sizes = FrontierSizes(n_trees, n_samples, max_nodes, reports_left_sums)
    frontier = Frontier(device, workspace, sizes, np.array(status))
    if config.n_classes:
        classes = device.xp.arange(n_trees * (1 + config.width)) % (1 + config.width) - 1
        get_class_lists(frontier).classes[: len(classes)] = classes
    return frontier, batch_size


def get_class_lists(frontier: Frontier) -> ClassLists:
    n_sums, n_listed = frontier.capacities[SUMS], frontier.capacities[LEAF_CLASSES]
    return ClassLists(
        frontier.get_array("classes", n_sums, np.int32),
        frontier.get_array("child_classes", n_sums, np.int32, is_scratch=True),
        frontier.parent_totals,
        frontier.get_array("leaf_classes", n_listed, np.int32),
        frontier.get_array("leaf_weights", n_listed, np.float64),
    )


def count_remote_samples(frontier: Frontier, communicator: Communicator) -> None:
    level = frontier.read_level()
    n_samples = level.nodes["end"] - level.nodes["begin"]
    level.nodes["n_remote_samples"] = communicator.allreduce_sum(n_samples) - n_samples
    frontier.device.write(level.tiling.nodes, level.nodes)
