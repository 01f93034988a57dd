"""Node statistics of a level: quantize the targets, sum them, and derive impurity and value."""

from __future__ import annotations

from typing import cast

import numpy as np

from gputree.training.state.dataset import NodeSamples
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import KernelFunction
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_COPIES, N_NODES, N_SUMS, NODES, SUMS
from gputree_kernels.criteria import Criterion
from gputree_kernels.grow.nodes import ScaleRules, TileSums, choose_scales, compute_node_statistics
from gputree_kernels.grow.partition import TOTAL_WEIGHT, find_tile_ranges, sum_tile_statistics
from gputree_kernels.targets import Target
from gputree_kernels.targets.numeric import (
    MultiOutputRegressionTarget,
    PoissonTarget,
    RegressionTarget,
)

_EMPTY_RANGE = (-np.inf, -np.inf, 0.0, 0.0)


def compute_level_statistics(
    frontier: Frontier, samples: NodeSamples, criterion: Criterion
) -> Array | None:
    """Quantize the targets of `samples` for this level, and write the nodes' totals and records.

    With several numeric outputs, return the predictions, of shape (n_nodes, n_outputs).
    """
    config = samples.data.config
    if config.n_outputs > 1 and not config.n_classes:
        return _compute_multi_output_statistics(frontier, samples, criterion)
    values = None if config.n_classes else samples.data.targets
    _choose_scales(frontier, samples, values)
    _sum_targets(frontier, samples, criterion, samples.target)
    return None


def make_single_output_target(
    criterion: str, weights: Array | None, target_sums: Array, values: Array
) -> Target:
    target_type = PoissonTarget if criterion == "poisson" else RegressionTarget
    return target_type(weights, target_sums, values)


def _choose_scales(frontier: Frontier, samples: NodeSamples, values: Array | None) -> None:
    data = samples.data
    if values is None and data.has_integer_weights:
        return
    length = frontier.count_copied_elements(NODES)
    ranges = frontier.get_array("ranges", length, np.float64, (4,), _EMPTY_RANGE, is_scratch=True)
    _run_summing_tiles(frontier, find_tile_ranges, samples, values, samples.weighting, ranges)
    if data.communicator.is_distributed:
        copies = _get_used_copies(frontier, ranges, N_NODES)
        data.communicator.allreduce_copies(data.device, copies, _merge_ranges, _EMPTY_RANGE)
    is_centered = data.config.criterion != "poisson"
    rules = ScaleRules(data.has_integer_weights, data.has_sample_fractions, is_centered)
    frontier.run_nodes(choose_scales, ranges, rules)


def _merge_ranges(first: Array, second: Array) -> Array:
    merged = np.maximum(first, second)
    merged[:, TOTAL_WEIGHT] = first[:, TOTAL_WEIGHT] + second[:, TOTAL_WEIGHT]
    return merged


def _get_used_copies(frontier: Frontier, array: Array, length_position: int) -> Array:
    n_copies, length = (frontier.get_count(k).read() for k in (N_COPIES, length_position))
    return array[: n_copies * length].reshape(n_copies, length, *array.shape[1:])


def _run_summing_tiles(
    frontier: Frontier, kernel: KernelFunction, samples: NodeSamples, *arguments: object
) -> None:
    sizes = (frontier.n_tiles, frontier.n_samples)
    frontier.launcher.run_groups(
        kernel,
        *sizes,
        frontier.arrays,
        samples.indices,
        *arguments,
        # Each CPU thread needs its own copy.
        max_groups=frontier.max_copies if frontier.device.name == "cpu" else 0,
    )


def _sum_targets(
    frontier: Frontier, samples: NodeSamples, criterion: Criterion, target: Target
) -> None:
    sum_over_tiles(frontier, samples, criterion, sum_tile_statistics, target, samples.weighting)


def sum_over_tiles(
    frontier: Frontier,
    samples: NodeSamples,
    criterion: Criterion,
    kernel: KernelFunction,
    *arguments: object,
) -> None:
    """Run `kernel` on every tile, and compute the node statistics from its sums."""
    data, length = samples.data, frontier.count_copied_elements(SUMS)
    copies = frontier.get_array("total_copies", length, fill_value=0, is_scratch=True)
    _run_summing_tiles(frontier, kernel, samples, *arguments, copies)
    if data.communicator.is_distributed:
        data.communicator.allreduce_copies(data.device, _get_used_copies(frontier, copies, N_SUMS))
    source = TileSums(copies, not data.has_sample_fractions)
    frontier.run_nodes(compute_node_statistics, source, criterion)


def _compute_multi_output_statistics(
    frontier: Frontier, samples: NodeSamples, criterion: Criterion
) -> Array:
    """Compute each output's statistics on its own scale, then quantize all on the coarsest."""
    multi_output_target = cast(MultiOutputRegressionTarget, samples.target)
    data, device, level = samples.data, frontier.device, frontier.read_level()
    n_outputs, nodes, output_nodes = data.config.n_outputs, level.nodes.copy(), level.nodes.copy()
    output_nodes["width"], output_nodes["depth"] = 2, 0
    device.write(level.tiling.nodes, output_nodes)
    targets = [
        make_single_output_target(
            data.config.criterion,
            multi_output_target.weights,
            multi_output_target.target_sums[:, output],
            data.targets[:, output],
        )
        for output in range(n_outputs)
    ]
    predictions, centers = np.empty((2, len(nodes), n_outputs))
    nodes["target_scale"], nodes["is_pure"], impurity = np.inf, True, 0.0
    for output, target in enumerate(targets):
        _choose_scales(frontier, samples, data.targets[:, output])
        _sum_targets(frontier, samples, criterion, target)
        output_nodes = device.read(level.tiling.nodes)
        records = device.read(frontier.get_records(level))
        predictions[:, output] = records["prediction"]
        centers[:, output] = output_nodes["target_offset"]
        impurity = impurity + records["impurity"] / n_outputs
        nodes["target_scale"] = np.minimum(nodes["target_scale"], output_nodes["target_scale"])
        nodes["is_pure"] &= output_nodes["is_pure"]
    records = records.copy()
    records["impurity"] = impurity
    nodes["weight_scale"] = output_nodes["weight_scale"]
    nodes["quantization_steps"] = output_nodes["quantization_steps"]
    nodes["is_rescaled"] = True

    totals = np.empty((len(nodes), 1 + n_outputs), np.int64)
    device_totals = frontier.arrays.totals[: totals.size]
    # This pass does not read the sums of squares, so their scale only has to avoid overflow.
    output_nodes["target_scale"] = nodes["target_scale"]
    output_nodes["low"], output_nodes["high"] = -1e308, 1e308
    for output, target in enumerate(targets):
        output_nodes["target_offset"] = centers[:, output]
        device.write(level.tiling.nodes, output_nodes)
        _sum_targets(frontier, samples, criterion, target)
        totals[:, [0, 1 + output]] = device.read(device_totals).reshape(totals.shape)[:, :2]
    device.write(level.tiling.nodes, nodes)
    device.write(device_totals, totals.ravel())
    device.write(frontier.get_records(level), records)
    return predictions
