"""The host side of each boosting loss: baseline prediction, loss parameters and leaf values.

The per-sample loss, gradient and hessian are in `gputree_kernels.boosting.losses`. To add a loss,
define a `Loss` there and an `Objective` here, and name it in `make_objective`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from gputree.training.ensemble.reductions import WeightedReducer
from gputree_kernels.backends.launcher import Launcher
from gputree_kernels.boosting import losses
from gputree_kernels.boosting.losses import Loss, compute_log_sum_exp
from gputree_kernels.boosting.residuals import (
    add_values,
    clip_deviations,
    write_loss_parameters,
    write_residuals,
)
from gputree_kernels.core.arrays import Array

MIN_PROBABILITY = 2.0**-52
# The minimum hessian sum of a leaf, per unit of weight. Below it a leaf value is mostly noise.
MIN_HESSIAN = 1e-3
# Targets beyond 2**±200 are rescaled, so that their squares stay within float64.
MAX_TARGET_EXPONENT = 200
# These leave headroom for weighted sums of leaf values, and for `exp`.
MAX_TARGET, MIN_POISSON_MEAN, MAX_POISSON_TARGET = 1e200, 1e-100, 1e100
LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")
CUSTOM_LOSS = "custom"  # The `loss_` of a model whose `loss` is a function.


class BoostedRows(Protocol):
    """The fields of `RawPredictions` that an objective uses."""

    reducer: WeightedReducer
    targets: Array
    raw_predictions: Array
    loss: Any


class Objective(ABC):
    """Abstract base class. A subclass defines the loss and the baseline prediction."""

    n_trees = 1  # Per round.
    refits_leaves = False
    has_identity_link = False  # Whether the loss is a function of the residual.
    has_loss_values = is_recordable = True
    # If false, hessians span too many orders of magnitude to share an int64 with a sample count.
    has_bounded_hessian_ratio = True
    # Multiplying the targets by c multiplies the loss and a split's gain by these powers of c.
    loss_degree, gain_degree = 2, 2

    @abstractmethod
    def make_loss(self, reducer: WeightedReducer) -> Loss:
        """Return the loss that kernels evaluate on the rows of `reducer`."""

    @abstractmethod
    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        """Return the initial raw prediction for each tree of a round."""

    def choose_target_scale(self, reducer: WeightedReducer, targets: Array) -> float:
        """Return the power of two by which training multiplies the targets."""
        max_abs = max(-reducer.compute_min(targets), reducer.compute_max(targets))
        if max_abs > MAX_TARGET:
            raise ValueError(
                f"Boosting needs abs(y) <= {MAX_TARGET:g}, not {max_abs:g}. Rescale y."
            )
        exponent = max(math.frexp(max_abs)[1], -1000)
        return math.ldexp(1.0, -exponent) if abs(exponent) > MAX_TARGET_EXPONENT else 1.0

    def compute_min_hessian(self, reducer: WeightedReducer, targets: Array) -> float:
        return MIN_HESSIAN

    def make_validation_objective(self, reducer: WeightedReducer, targets: Array) -> Objective:
        """Return an objective whose loss, given the training data, is the same in every round."""
        return self

    def compute_typical_hessian(self, reducer: WeightedReducer, targets: Array) -> float:
        return 1.0

    def launch_normalization(self, launcher: Launcher, rows: BoostedRows) -> None:
        """Compute what the loss needs of all of a row's raw predictions."""
        return None

    def launch_parameter_update(
        self, launcher: Launcher, rows: BoostedRows, weights: Array | None
    ) -> None:
        """Update the parameters that depend on the residuals, at the start of a round."""
        return None

    def launch_leaf_values(
        self,
        launcher: Launcher,
        rows: BoostedRows,
        weights: Array | None,
        leaf_indices: Array,
        values: Array,
    ) -> None:
        """Write the `values` that replace the Newton steps. Required if `refits_leaves` is set."""
        raise NotImplementedError


class SquaredErrorObjective(Objective):
    has_identity_link = True

    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        center = min(max(0.0, reducer.compute_min(targets)), reducer.compute_max(targets))
        return [center + reducer.compute_mean(targets - center)]

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        return losses.SquaredErrorLoss()


def _launch_residuals(
    launcher: Launcher,
    reducer: WeightedReducer,
    targets: Array,
    predictions: Array,
    is_absolute: bool,
) -> tuple[Array, Array]:
    """Return the residuals, and the copies of their maximum absolute value."""
    residuals = reducer.workspace.get_array("residuals", reducer.n_rows, np.float64)
    maxima = reducer.get_copies("residual_maxima", 1)
    arguments = (targets, predictions, is_absolute, residuals, maxima)
    reducer.launch_maxima(launcher, maxima, write_residuals, *arguments)
    return residuals, maxima


class QuantileObjective(Objective):
    refits_leaves = has_identity_link = True
    loss_degree, gain_degree = 1, 0

    def __init__(self, quantile: float, factor: float = 1.0) -> None:
        self._quantile, self._slopes = quantile, (factor * quantile, factor * (1 - quantile))

    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        return [reducer.compute_quantile(targets, self._quantile)]

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        return losses.PinballLoss(*self._slopes, reducer.device.xp.zeros(2))  # type: ignore[return-value]

    def launch_parameter_update(
        self, launcher: Launcher, rows: BoostedRows, weights: Array | None
    ) -> None:
        reducer = rows.reducer
        _, maxima = _launch_residuals(
            launcher, reducer, rows.targets, rows.raw_predictions[0], True
        )
        slopes = reducer.workspace.get_array("slopes", 2, np.float64, fill_value=min(self._slopes))
        launcher.run(write_loss_parameters, 1, 0, slopes, maxima, rows.loss.parameters)

    def launch_leaf_values(
        self,
        launcher: Launcher,
        rows: BoostedRows,
        weights: Array | None,
        leaf_indices: Array,
        values: Array,
    ) -> None:
        reducer = rows.reducer
        residuals, _ = _launch_residuals(
            launcher, reducer, rows.targets, rows.raw_predictions[0], False
        )
        reducer.launch_quantiles(launcher, residuals, weights, leaf_indices, self._quantile, values)


class HuberObjective(QuantileObjective):
    """Friedman (2001): in each round, `delta` is a quantile of the absolute residuals."""

    loss_degree, gain_degree = 2, 2

    def __init__(self, inlier_fraction: float, parameters: Array | None = None) -> None:
        super().__init__(0.5)
        self._inlier_fraction, self._parameters = inlier_fraction, parameters

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        parameters = reducer.device.xp.zeros(2) if self._parameters is None else self._parameters
        return losses.HuberLoss(parameters)  # type: ignore[return-value]

    def make_validation_objective(self, reducer: WeightedReducer, targets: Array) -> Objective:
        """`delta` shrinks with the training residuals, which would lower any validation loss."""
        device, (median,) = reducer.device, self.compute_baseline_prediction(reducer, targets)
        parameters, medians = device.xp.zeros(2), device.xp.full(reducer.n_rows, median)
        self._launch_delta(device, reducer, (targets, medians), reducer.weights, parameters)
        return HuberObjective(self._inlier_fraction, parameters)

    def launch_parameter_update(
        self, launcher: Launcher, rows: BoostedRows, weights: Array | None
    ) -> None:
        operands = (rows.targets, rows.raw_predictions[0])
        self._launch_delta(launcher, rows.reducer, operands, weights, rows.loss.parameters)

    def _launch_delta(
        self,
        launcher: Launcher,
        reducer: WeightedReducer,
        operands: tuple[Array, Array],
        weights: Array | None,
        parameters: Array,
    ) -> None:
        residuals, maxima = _launch_residuals(launcher, reducer, *operands, True)
        deltas, groups = (
            reducer.workspace.get_array("deltas", 2, np.float64),
            reducer.get_zero_groups(),
        )
        reducer.launch_quantiles(
            launcher, residuals, weights, groups, self._inlier_fraction, deltas[:1]
        )
        # If most residuals are 0, the quantile is 0, and delta = 0 would make every gradient 0.
        reducer.launch_means(launcher, residuals, weights, maxima, deltas[1:])
        launcher.run(write_loss_parameters, 1, 0, deltas, maxima, parameters)

    def launch_leaf_values(
        self,
        launcher: Launcher,
        rows: BoostedRows,
        weights: Array | None,
        leaf_indices: Array,
        values: Array,
    ) -> None:
        super().launch_leaf_values(launcher, rows, weights, leaf_indices, values)
        reducer, parameters = rows.reducer, rows.loss.parameters
        residuals = reducer.workspace.get_array("residuals", reducer.n_rows, np.float64)
        reducer.launch_rows(
            launcher, clip_deviations, 1, residuals, leaf_indices, values, parameters
        )
        means = reducer.workspace.get_array("mean_deviations", len(values), np.float64)
        delta_bits = parameters.view(np.int64).reshape(1, -1)
        reducer.launch_means(launcher, residuals, weights, delta_bits, means, leaf_indices)
        launcher.run(add_values, len(values), 0, means, values)


class TweedieObjective(Objective):
    """The losses with a log link. `power` is 1 for the Poisson deviance, and 2 for the gamma."""

    has_bounded_hessian_ratio = False

    def __init__(self, name: str, power: float) -> None:
        self._name, self._power = name, float(power)

    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        return [math.log(self._compute_mean(reducer, targets))]

    def compute_typical_hessian(self, reducer: WeightedReducer, targets: Array) -> float:
        return math.pow(self._compute_mean(reducer, targets), 2 - self._power)

    def _compute_mean(self, reducer: WeightedReducer, targets: Array) -> float:
        return max(reducer.compute_mean(targets), MIN_POISSON_MEAN)

    def choose_target_scale(self, reducer: WeightedReducer, targets: Array) -> float:
        mean, maximum = reducer.compute_mean(targets), reducer.compute_max(targets)
        if maximum > MAX_POISSON_TARGET or (maximum > 0 and mean < MIN_POISSON_MEAN):
            raise ValueError(
                f"loss={self._name!r} needs mean(y) >= {MIN_POISSON_MEAN:g} and max(y) <= "
                f"{MAX_POISSON_TARGET:g}, not {mean:g} and {maximum:g}. Rescale y."
            )
        return 1.0

    def compute_min_hessian(self, reducer: WeightedReducer, targets: Array) -> float:
        """Scale by the minimum positive target, since one outlier can dominate the mean."""
        mean = self._compute_mean(reducer, targets)
        minimum = min(mean, reducer.compute_min(targets + (targets == 0) * mean))
        return MIN_HESSIAN * math.pow(minimum, 2 - self._power)

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        return losses.PoissonLoss() if self._power == 1 else losses.TweedieLoss(self._power)


class LogisticObjective(Objective):
    log_odds_scale = 1.0

    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        negative_log_prior, positive_log_prior = _compute_log_priors(reducer, targets, 2)
        return [(positive_log_prior - negative_log_prior) / self.log_odds_scale]

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        return losses.LogisticLoss()

    def compute_min_hessian(self, reducer: WeightedReducer, targets: Array) -> float:
        """One sample must reach it at the baseline, where its hessian is about the rarest prior."""
        class_weights = reducer.sum_weights(
            reducer.weights, targets.astype(np.int32), max(self.n_trees, 2)
        )
        return min(MIN_HESSIAN, int(class_weights[class_weights > 0].min()) / reducer.total / 2)


class ExponentialObjective(LogisticObjective):
    log_odds_scale = 2.0
    has_bounded_hessian_ratio = False

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        return losses.ExponentialLoss()


class SoftmaxObjective(LogisticObjective):
    def __init__(self, n_classes: int) -> None:
        self.n_trees = n_classes

    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        log_priors = _compute_log_priors(reducer, targets, self.n_trees)
        return [log_prior - math.fsum(log_priors) / len(log_priors) for log_prior in log_priors]

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        return losses.SoftmaxLoss(
            reducer.device.xp.empty(reducer.n_rows), self.n_trees / (self.n_trees - 1)
        )

    def launch_normalization(self, launcher: Launcher, rows: BoostedRows) -> None:
        reducer = rows.reducer
        sums = reducer.workspace.get_array("exponential_sums", reducer.n_rows, np.float64)
        arguments = (rows.raw_predictions, sums, rows.loss.log_sum_exp)
        reducer.launch_rows(launcher, compute_log_sum_exp, 2 * self.n_trees, *arguments)


def _compute_log_priors(reducer: WeightedReducer, labels: Array, n_classes: int) -> list[float]:
    weights = reducer.sum_weights(reducer.weights, labels.astype(np.int32), n_classes).tolist()
    return [math.log(max(weight / reducer.total, MIN_PROBABILITY)) for weight in weights]


def make_objective(loss: str, n_classes: int, alpha: float, tweedie_power: float) -> Objective:
    if n_classes > 2:
        return SoftmaxObjective(n_classes)
    return {
        "log_loss": LogisticObjective(),
        "exponential": ExponentialObjective(),
        "squared_error": SquaredErrorObjective(),
        "absolute_error": QuantileObjective(0.5, 2.0),
        "quantile": QuantileObjective(alpha),
        "huber": HuberObjective(alpha),
        "poisson": TweedieObjective(loss, 1),
        "gamma": TweedieObjective(loss, 2),
        "tweedie": TweedieObjective(loss, tweedie_power),
    }[loss]
