"""Gradient pairs from raw predictions: one pass evaluates the loss, and a second quantizes."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.boosting.losses import Loss, get_row_range
from gputree_kernels.boosting.reductions import (
    FixedPointScale,
    ScaleRule,
    choose_scale,
    get_maximum,
    to_fixed_point,
)
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.fixed_point import round_to_int
from gputree_kernels.core.primitives import (
    atomic_add,
    atomic_max,
    from_float_bits,
    get_float_bits,
    multiply_unfused,
    to_int64,
    to_uint64,
)
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.criteria.newton import NewtonCriterion
from gputree_kernels.jit import device_function
from gputree_kernels.targets import get_sample_weight

MAX_GRADIENT = 1e150  # Its square is finite.
MAX_SCALED_PARAMETER = 1e200
MAX_LOSS, MAX_ABS_GRADIENT, MAX_HESSIAN = range(3)  # Columns of `Evaluation.maxima`.


class Evaluation(NamedTuple):
    """The raw predictions of some rows, and the loss at them."""

    targets: Float64Array
    raw_predictions: Float64Array  # Shape (n_trees, n_rows).
    losses: Float64Array  # Per row.
    derivatives: (
        Float64Array  # Shape (n_trees, 2 * n_rows): pairs of hessian and negative gradient.
    )
    maxima: Int64Array


@device_function
def evaluate_loss(item: int, group: ThreadGroup, loss: Loss, evaluation: Evaluation) -> None:
    """One pass computes the loss and its derivatives, which share their exponential."""
    targets, losses = evaluation.targets, evaluation.losses
    begin, end, step = get_row_range(item, group, len(targets))
    max_loss = max_abs_gradient = max_hessian = to_int64(0)
    for row in range(begin, end, step):
        losses[to_uint64(row)] = 0.0
    for tree in range(len(evaluation.raw_predictions)):
        raw_predictions, derivatives = (
            evaluation.raw_predictions[tree],
            evaluation.derivatives[tree],
        )
        for row in range(begin, end, step):
            target, raw_prediction = targets[to_uint64(row)], raw_predictions[to_uint64(row)]
            negative_gradient, hessian = loss.compute_derivatives(target, raw_prediction, tree, row)
            losses[to_uint64(row)] += loss.compute_loss(target, raw_prediction, tree, row)
            derivatives[to_uint64(2 * row)] = hessian
            derivatives[to_uint64(2 * row + 1)] = negative_gradient
            max_abs_gradient = max(max_abs_gradient, get_float_bits(abs(negative_gradient)))
            max_hessian = max(max_hessian, get_float_bits(hessian))
    for row in range(begin, end, step):
        max_loss = max(max_loss, get_float_bits(losses[to_uint64(row)]))
    max_loss, max_hessian = group.reduce_max(max_loss), group.reduce_max(max_hessian)
    max_abs_gradient = group.reduce_max(max_abs_gradient)
    if group.get_rank() == 0:
        maxima = evaluation.maxima[group.worker_id % len(evaluation.maxima)]
        atomic_max(maxima, MAX_LOSS, max_loss)
        atomic_max(maxima, MAX_ABS_GRADIENT, max_abs_gradient)
        atomic_max(maxima, MAX_HESSIAN, max_hessian)


class Quantization(NamedTuple):
    """How gradient pairs become integers. Weights here are the integer weights of the rows."""

    maxima: Int64Array
    gradient_rule: ScaleRule
    hessian_rule: ScaleRule
    row_bits: int  # The number of low bits of a hessian that count samples.
    weight_scale: float  # From the user's weights to integer weights.
    l2: float  # In units of integer weight.
    l2_per_weight: float
    category_smoothing: float
    l1: float  # In units of integer weight.


@device_function
def _choose_scales(quantization: Quantization) -> tuple[FixedPointScale, FixedPointScale]:
    max_hessian = get_maximum(quantization.maxima, MAX_HESSIAN)
    max_hessian += multiply_unfused(2.0, quantization.l2_per_weight)
    return (
        choose_scale(
            get_maximum(quantization.maxima, MAX_ABS_GRADIENT), quantization.gradient_rule
        ),
        choose_scale(max_hessian, quantization.hessian_rule),
    )


@device_function
def write_round_scales(
    item: int,
    group: ThreadGroup,
    quantization: Quantization,
    criterion: NewtonCriterion,
    root_scales: Float64Array,
    has_diverged: Int64Array,
) -> None:
    """Convert the round's fixed point to its roots' scales and the criterion's parameters."""
    gradient_scale, hessian_scale = _choose_scales(quantization)
    has_diverged[0] = not get_maximum(quantization.maxima, MAX_ABS_GRADIENT) < MAX_GRADIENT
    hessian_factor = multiply_unfused(
        multiply_unfused(hessian_scale.unit, hessian_scale.steps), float(1 << quantization.row_bits)
    )
    root_scales[0] = multiply_unfused(hessian_factor, quantization.weight_scale)
    gradient_factor = multiply_unfused(gradient_scale.unit, gradient_scale.steps)
    root_scales[1] = gradient_factor / hessian_factor
    criterion.l1[0] = min(multiply_unfused(quantization.l1, gradient_factor), MAX_SCALED_PARAMETER)
    criterion.l2[0] = round_to_int(multiply_unfused(quantization.l2, hessian_factor))
    criterion.category_smoothing[0] = min(
        multiply_unfused(quantization.category_smoothing, hessian_factor), MAX_SCALED_PARAMETER
    )


@device_function
def quantize_gradients(
    item: int,
    group: ThreadGroup,
    quantization: Quantization,
    weights: Array | None,
    pairs: Int64Array,
    sums: Int64Array,
) -> None:
    """Replace the bits of the derivatives in `pairs` with fixed point, and sum each tree's.

    A hessian's lowest `row_bits` hold 1, so that its sums count rows. A row of weight 0 becomes 0.
    """
    begin, end, step = get_row_range(item, group, pairs.shape[1] >> 1)
    gradient_scale, hessian_scale = _choose_scales(quantization)
    row_bits = quantization.row_bits
    for tree in range(len(pairs)):
        tree_pairs, hessian_sum, gradient_sum = pairs[tree], to_int64(0), to_int64(0)
        for row in range(begin, end, step):
            weight, offset = get_sample_weight(weights, row << 1), to_uint64(2 * row)
            hessian = to_fixed_point(from_float_bits(tree_pairs[offset]), weight, hessian_scale)
            hessian = max(hessian, weight if hessian_scale.steps > 1 else min(weight, 1))
            hessian = hessian << row_bits | min(weight, to_int64(row_bits > 0))
            gradient = from_float_bits(tree_pairs[to_uint64(2 * row + 1)])
            quantized_gradient = to_fixed_point(gradient, weight, gradient_scale)
            tree_pairs[offset], tree_pairs[to_uint64(2 * row + 1)] = hessian, quantized_gradient
            hessian_sum, gradient_sum = hessian_sum + hessian, gradient_sum + quantized_gradient
        hessian_sum, gradient_sum = group.reduce_sum(hessian_sum), group.reduce_sum(gradient_sum)
        if group.get_rank() == 0:
            atomic_add(sums[group.worker_id % len(sums)], 2 * tree, hessian_sum)
            atomic_add(sums[group.worker_id % len(sums)], 2 * tree + 1, gradient_sum)
