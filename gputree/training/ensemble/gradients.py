"""The raw predictions of a boosted model, and their gradients and hessians in fixed point.

Both stay on the device between rounds. All trees of a round share its fixed-point scales. The
gradient index of a sample is `tree * n_rows + row`.
"""

from __future__ import annotations

import math

import numpy as np

from gputree.training.ensemble.objectives import Objective
from gputree.training.ensemble.reductions import WeightedReducer
from gputree.training.state.communicator import Communicator
from gputree.training.state.dataset import TrainingData
from gputree.training.state.weights import RowWeights
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.launcher import Count, Launcher
from gputree_kernels.boosting.gradients import (
    MAX_SCALED_PARAMETER,
    Evaluation,
    Quantization,
    evaluate_loss,
    quantize_gradients,
    write_round_scales,
)
from gputree_kernels.boosting.rounds import HAS_DIVERGED
from gputree_kernels.core.arrays import Array, get_namespace, to_host
from gputree_kernels.core.fixed_point import SUM_BITS
from gputree_kernels.criteria.newton import NewtonCriterion

# In fixed point, where all weights total about 2**60. It gives a gradient at least 9 bits.
MIN_INTEGER_WEIGHT = 2**10

# Hessians also carry sample counts only if that of the minimum weight keeps this many bits.
MIN_HESSIAN_BITS = 13
MAX_BASELINE_STEPS, BASELINE_TOLERANCE = 50, 1e-6
LOSS_WORK = 4  # Per raw prediction.


class RawPredictions:
    """The raw predictions of the rows with positive weight, and the loss at them."""

    def __init__(
        self,
        targets: Array,
        weights: RowWeights,
        objective: Objective,
        device: Device,
        communicator: Communicator,
    ) -> None:
        self._positive_rows, self._device, self.objective = weights.rows, device, objective
        self.targets = self._select_positive_weight(targets).astype(
            np.float64, order="C", copy=False
        )
        integers, self.weight_scale = _quantize_weights(weights, communicator)
        n_rows, xp = len(self.targets), device.xp
        self.reducer = WeightedReducer(
            device, n_rows, integers, weights.has_integer_weights, communicator
        )
        self.raw_predictions = xp.zeros((objective.n_trees, n_rows))
        self.derivatives = xp.empty((objective.n_trees, 2 * n_rows))
        self.maxima, self._losses = self.reducer.get_copies("loss_maxima", 3), xp.empty(n_rows)
        self.loss = objective.make_loss(self.reducer)
        self.target_scale = 1.0

    def scale_targets(self, scale: float) -> None:
        """Multiply the targets, and the argument of `initialize`, by `scale`."""
        if scale != 1:
            self.targets, self.target_scale = self.targets * scale, scale

    def _select_positive_weight(self, row_values: Array) -> Array:
        row_values = self._device.upload(row_values)
        return (
            row_values
            if self._positive_rows is None
            else row_values.take(self._positive_rows, axis=0)
        )

    def initialize(self, raw_predictions: Array) -> None:
        """`raw_predictions` has shape (n_rows, n_trees), or (1, n_trees) for all rows."""
        selected = (
            self._select_positive_weight(raw_predictions)
            if len(raw_predictions) > 1
            else self._device.upload(raw_predictions)
        )
        self.raw_predictions[:] = selected.T * self.target_scale

    def read_rows(self) -> tuple[Array, Array, Array | None]:
        """Return host copies of the raw predictions by row, the targets and the integer weights."""
        weights, scale = self.reducer.weights, self.target_scale
        raw_predictions, targets = to_host(self.raw_predictions).T, to_host(self.targets)
        return (
            raw_predictions / scale,
            targets / scale,
            None if weights is None else to_host(weights),
        )

    def compute_baseline_prediction(self, has_offsets: bool) -> Array:
        """Return the best constant. With `has_offsets`, it is added to the raw predictions."""
        objective, reducer, offsets = self.objective, self.reducer, self.raw_predictions
        if has_offsets and objective.has_identity_link:
            baseline = objective.compute_baseline_prediction(reducer, self.targets - offsets[0])
        else:
            baseline = objective.compute_baseline_prediction(reducer, self.targets)
            if has_offsets and objective.has_loss_values:
                means = list(map(reducer.compute_mean, offsets))
                return self._minimize_loss(np.array(baseline) - means, offsets.copy())
        return np.array(baseline) / self.target_scale

    def _minimize_loss(self, baseline: Array, offsets: Array) -> Array:
        """Run Newton's method, with steps of at most 1 so that it converges."""
        compute_mean = self.reducer.compute_mean
        for _ in range(MAX_BASELINE_STEPS):
            self.raw_predictions[:] = offsets + self._device.upload(baseline[:, np.newaxis])
            self.launch_evaluation(self._device)
            hessians, gradients = (
                np.array([compute_mean(pairs[k::2].copy()) for pairs in self.derivatives])
                for k in range(2)
            )
            steps = gradients / np.maximum(hessians, abs(gradients)).clip(min=1e-300)
            baseline = baseline + steps
            if abs(steps).max() < BASELINE_TOLERANCE:
                break
        return baseline

    def launch_evaluation(self, launcher: Launcher) -> None:
        """Compute each row's loss and derivatives."""
        self.objective.launch_normalization(launcher, self)
        evaluation = Evaluation(
            self.targets, self.raw_predictions, self._losses, self.derivatives, self.maxima
        )
        work = LOSS_WORK * self.objective.n_trees
        self.reducer.launch_maxima(
            launcher, self.maxima, evaluate_loss, self.loss, evaluation, work=work
        )

    def launch_mean_loss(self, launcher: Launcher, weights: Array | None, mean: Array) -> None:
        self.reducer.launch_means(launcher, self._losses, weights, self.maxima, mean)


def _quantize_weights(
    weights: RowWeights, communicator: Communicator
) -> tuple[Array | None, float]:
    """Return the weights as integers, and the factor from `weights.values` to them.

    All nodes share this scale. It follows from the total weight, so that one large weight costs the
    others as few bits as possible.
    """
    integers = weights.to_integers()
    upper_bound = communicator.allreduce_sum(
        0 if integers is None else int(integers.sum()) + len(integers)
    )
    if weights.values is None or weights.has_integer_weights:
        return integers, 1.0
    scale = math.ldexp(weights.steps, max(SUM_BITS - 1 - upper_bound.bit_length(), 0))
    integers = weights._replace(steps=scale).to_integers()
    return get_namespace(integers).maximum(integers, MIN_INTEGER_WEIGHT), scale


class GradientQuantizer:
    """Writes each round's (hessian, negative gradient) pairs in fixed point."""

    def __init__(
        self,
        raw_predictions: RawPredictions,
        data: TrainingData,
        l1: float,
        l2: float,
        smoothing: float,
        round_status: Array,
    ) -> None:
        reducer, objective, weights = (
            raw_predictions.reducer,
            raw_predictions.objective,
            data.weights,
        )
        integer_scale = raw_predictions.weight_scale  # From weights to their integers.
        l2 = min(l2 / weights.unit * integer_scale, MAX_SCALED_PARAMETER)
        min_integer_weight = 1 if weights.has_integer_weights else MIN_INTEGER_WEIGHT
        min_weight = max(weights.min_weight * integer_scale, min_integer_weight)
        relative_total = reducer.total / min_weight
        row_bits = reducer.n_global_rows.bit_length()
        has_spare_bits = SUM_BITS - row_bits - int(relative_total).bit_length() >= MIN_HESSIAN_BITS
        counts_rows = (
            data.config.min_samples_leaf > 1
            and objective.has_bounded_hessian_ratio
            and has_spare_bits
        )
        typical_hessian = objective.compute_typical_hessian(reducer, raw_predictions.targets)
        min_hessian = objective.compute_min_hessian(reducer, raw_predictions.targets)
        # An integer weight is that many samples of weight 1. Other weights have no unit, and their
        # mean would let one large weight block the splits among the other samples.
        if not weights.has_integer_weights:
            min_hessian *= min_weight / integer_scale
            if data.config.has_categories:
                typical_hessian *= _compute_median_weight(reducer) / integer_scale
        n_copies = weights.unit if weights.has_integer_weights and weights.unit % 1 == 0 else 1.0
        smoothing = min(
            smoothing * typical_hessian / n_copies * integer_scale, MAX_SCALED_PARAMETER
        )
        self._reducer, self.round_status, xp = reducer, round_status, data.device.xp
        self.row_bits, self.min_hessian = row_bits * counts_rows, min_hessian
        self._quantization = Quantization(
            raw_predictions.maxima,
            reducer.make_scale_rule(),
            reducer.make_scale_rule(SUM_BITS - self.row_bits),
            self.row_bits,
            integer_scale,
            l2,
            l2 / reducer.total,
            smoothing,
            min(l1 / weights.unit * integer_scale, MAX_SCALED_PARAMETER),
        )
        self.pairs = raw_predictions.derivatives.view(np.int64)
        self.root_sums = reducer.get_copies("root_sums", 2 * objective.n_trees)
        self.root_scales = xp.empty(2)
        self.criterion = NewtonCriterion(
            xp.zeros(1, np.int64), xp.zeros(1), xp.zeros(1), bool(l1) or None
        )

    def launch(self, launcher: Launcher, weights: Array | None) -> None:
        """Quantize the derivatives of the last evaluation, in place."""
        reducer, has_diverged = self._reducer, self.round_status[HAS_DIVERGED:]
        outputs = (self.criterion, self.root_scales, has_diverged)
        launcher.run(write_round_scales, 1, 0, self._quantization, *outputs)
        launcher.call_if(Count(has_diverged, 0), _raise_divergence)
        arguments = (self._quantization, weights, self.pairs, self.root_sums)
        reducer.launch_rows(launcher, quantize_gradients, 2 * len(self.pairs), *arguments)
        reducer.communicator.allreduce_copies(reducer.device, self.root_sums)


def _raise_divergence() -> None:
    raise ValueError("Boosting diverged: a gradient overflowed. Lower learning_rate.")


def _compute_median_weight(reducer: WeightedReducer) -> float:
    assert reducer.weights is not None
    unweighted = WeightedReducer(reducer.device, reducer.n_rows, None, True, reducer.communicator)
    return unweighted.compute_quantile(reducer.weights.astype(np.float64), 0.5)
