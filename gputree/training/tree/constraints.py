"""Constraints that need more than the split search: monotonic bounds, and fractional leaf sizes.

`reopen_undersized_splits` implements `min_samples_leaf` under `missing="fractional"` with unequal
sample weights. A child's size is the sum of its sample fractions. The splitter knows only counts
and weights, and a small fraction of a sample with a large weight satisfies both. So the selected
splits are measured, and a node with an undersized child is searched again with a minimum child
weight that excludes that split.
"""

from __future__ import annotations

import numpy as np

from gputree.model.node_values import compute_excess_loss
from gputree.training.splitters.base import Splitter
from gputree.training.state.dataset import TrainingData
from gputree.training.state.partition import BranchCounts, SamplePartition
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.base import Level
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.frontier import N_SPLIT
from gputree_kernels.core.layout import NO_FEATURE
from gputree_kernels.grow.monotonic import NodeBounds, compute_node_bounds
from gputree_kernels.grow.partition import FRACTION_STEPS
from gputree_kernels.split.absolute_error.costs import sum_absolute_errors
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import NO_GAIN, NO_TIE_BREAK_KEY, MonotonicConstraints, SplitContext

FRACTION_SCALE = 2.0**30  # The sum over 2**31 samples fits an int64.
# Range of the ratio of the new minimum weight to the undersized child's weight. The lower limit
# bounds the number of searches.
MIN_WEIGHT_FACTOR, MAX_WEIGHT_FACTOR = 1.125, 2.0


class MonotonicBounds:
    """Launches `compute_node_bounds` for each level."""

    def __init__(self, data: TrainingData) -> None:
        config = data.config
        assert config.monotonic_cst is not None
        self._is_classification = bool(config.n_classes)
        self._root_limits = (float(config.root_bounds[0]), float(config.root_bounds[1]))
        # In classification, the bounded value is the probability of class 0.
        signs = -config.monotonic_cst if config.n_classes else config.monotonic_cst
        self.monotonic_cst = data.device.upload(signs)

    @staticmethod
    def get_limits(frontier: Frontier) -> Array:
        """Return the lower and upper bound of each node, by ID."""
        return frontier.get_array_by_id("limits", np.float64, (2,))

    def apply(
        self, frontier: Frontier, samples: SamplePartition, centers: Array | None
    ) -> MonotonicConstraints:
        """Narrow the inherited bounds, and return them in the splitter's fixed point.

        `centers` is not None if the splitter compares medians.
        """
        device = frontier.device
        centers = device.xp.empty(0) if centers is None else device.upload(centers.copy())
        scaled_limits = frontier.get_array_by_index("scaled_limits", np.float64, (2,))
        constraints = MonotonicConstraints(self.monotonic_cst, scaled_limits)
        bounds = NodeBounds(
            self.get_limits(frontier), self._root_limits, self._is_classification, centers
        )
        frontier.run_nodes(compute_node_bounds, bounds, constraints)
        if samples.data.strategy.has_impurity:
            self._update_impurities(frontier, samples)
        return constraints

    def _update_impurities(self, frontier: Frontier, samples: SamplePartition) -> None:
        """Set each impurity to the loss about the node's clipped value."""
        device, level, criterion = (
            frontier.device,
            frontier.read_level(),
            samples.data.config.criterion,
        )
        records, first_sums = device.read(frontier.get_records(level)), level.nodes["first_sum"]
        totals = device.read(frontier.arrays.totals[: level.n_sums])
        values = records["prediction"]
        if self._is_classification:
            values = totals[first_sums + 1] / totals[first_sums]
        limits = self.get_limits(frontier)[int(level.nodes["id"][0]) :][: len(values)]
        clipped = values.clip(*to_host(limits).T)
        is_clipped = clipped != values
        if criterion != "absolute_error":
            records["impurity"] += compute_excess_loss(criterion, values, clipped)
        elif is_clipped.any():
            errors = _compute_absolute_errors(frontier, samples, totals[first_sums], clipped)
            records["impurity"][is_clipped] = errors[is_clipped]
        device.write(frontier.get_records(level), records)


def _compute_absolute_errors(
    frontier: Frontier, samples: SamplePartition, weights: Array, predictions: Array
) -> Array:
    """Return each node's mean absolute error about its element of `predictions`."""
    device, nodes = frontier.device, frontier.read_level().nodes
    in_range = predictions.clip(nodes["low"], nodes["high"])  # Avoids fixed-point overflow.
    partial_sums = device.xp.zeros((device.count_copies(len(nodes)), len(nodes)), np.int64)
    inputs = (samples.indices, samples.data.targets, samples.target.weights)
    frontier.run_tiles(sum_absolute_errors, *inputs, device.upload(in_range), partial_sums)
    errors = to_host(partial_sums.sum(axis=0)) / weights
    return errors / nodes["quantization_steps"] / nodes["target_scale"] + np.abs(
        predictions - in_range
    )


def needs_leaf_size_check(data: TrainingData) -> bool:
    """C4.5 limits the weight of a branch, and not its number of samples."""
    return (
        data.has_sample_fractions
        and data.weights.values is not None
        and data.config.min_cases is None
    )


def reopen_undersized_splits(
    frontier: Frontier, context: SplitContext, samples: SamplePartition, splitter: Splitter
) -> None:
    """Make each node splittable again whose split has a child below `min_samples_leaf`."""
    if not frontier.get_count(N_SPLIT).read():
        return
    level, config = frontier.read_level(), samples.data.config
    nodes, results = level.nodes, frontier.partition_results
    assignment = BranchAssignment(None, samples.indices, samples.branches, results, None)
    # On a copy, so that the categories that this lists are discarded.
    splitter.assign_branches(frontier.replace_nodes(nodes.copy()), context, assignment)
    sizes, weights = _measure_children(level, samples)

    # `n_node_samples` rounds each fraction up to a multiple of 1 / FRACTION_STEPS.
    is_undersized = sizes < config.min_samples_leaf - 0.5 / FRACTION_STEPS
    parents = np.arange(len(nodes)).repeat(nodes["n_branches"])[is_undersized]
    factors = config.min_samples_leaf / np.maximum(sizes[is_undersized], 1 / FRACTION_SCALE)
    min_weights = weights[is_undersized] * factors.clip(MIN_WEIGHT_FACTOR, MAX_WEIGHT_FACTOR)
    np.maximum.at(nodes["min_weight"], parents, min_weights.astype(np.int64) + 1)
    nodes["feature"][parents], nodes["n_branches"][parents] = NO_FEATURE, 0
    nodes["candidate_stop"][parents] = config.max_features
    nodes["gain"][parents], nodes["position"][parents] = NO_GAIN, NO_TIE_BREAK_KEY
    frontier.write_nodes(nodes)


def _measure_children(level: Level, samples: SamplePartition) -> tuple[Array, Array]:
    """Per child: a lower bound of its size, and its fixed-point weight without missing values."""
    assert samples.weighting.fractions is not None
    weights = BranchCounts(level, samples).weights
    fractions = BranchCounts(
        level, samples, (samples.weighting.fractions * FRACTION_SCALE).astype(np.int64)
    )
    n_branches = level.nodes["n_branches"][level.nodes["n_branches"] > 0]
    split_weights = np.add.reduceat(weights, compute_offsets(n_branches)[:-1])
    missing_fractions = (fractions.unassigned_weights / split_weights).repeat(n_branches) * weights
    return (fractions.weights + missing_fractions) / FRACTION_SCALE, weights
