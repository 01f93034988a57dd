"""Loss functions. `gputree.training.ensemble.objectives` selects and configures them."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.math import LN_2, exp, log2_ratio
from gputree_kernels.core.primitives import multiply_unfused, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.criteria import Stateless
from gputree_kernels.jit import device_function, interface

ROWS_PER_ITEM = 1024
# In log odds. The Newton step of a pure leaf of a rare class is unbounded.
MAX_LOG_ODDS_UPDATE = 10.0
# Indices into the `parameters` of a loss, which a kernel updates each round. A small multiple of
# the residual is added to a constant gradient. Without it, samples whose residuals have one sign
# could not be separated.
DELTA, RESIDUAL_FACTOR = range(2)


@interface
class Loss(Protocol):
    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        """Return the negative gradient and the hessian."""

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        """Return the loss, which is never negative."""

    def clip_leaf_value(self, value: float) -> float:
        """Limit a Newton step with a function that preserves the order of steps."""


class _LogOddsLoss:
    def clip_leaf_value(self, value: float) -> float:
        return min(max(value, -MAX_LOG_ODDS_UPDATE), MAX_LOG_ODDS_UPDATE)


@device_function
def _log(value: float) -> float:
    return multiply_unfused(LN_2, log2_ratio(value, 1.0, value - 1.0))


@device_function
def _damp_step(value: float) -> float:
    if 0 < value < math.inf:
        return multiply_unfused(LN_2, log2_ratio(1.0 + value, 1.0, value))
    return value


@device_function
def _compute_tweedie_terms(power: float, target: float, log_mean: float) -> tuple[float, float]:
    """Return `target * mean**(1 - power)` and `mean**(2 - power)`."""
    observed = multiply_unfused(target, exp(multiply_unfused(1.0 - power, log_mean)))
    return observed, exp(multiply_unfused(2.0 - power, log_mean))


class SquaredErrorLoss(Stateless):
    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        return target - raw_prediction, 1.0

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        return multiply_unfused(target - raw_prediction, target - raw_prediction)

    def clip_leaf_value(self, value: float) -> float:
        return value


class PinballLoss(NamedTuple):
    """The quantile loss, with one slope for positive residuals and one for negative residuals."""

    positive_slope: float
    negative_slope: float
    parameters: Array

    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        # The subgradient at a residual of 0 is 0, which separates it from both signs.
        slope = (
            self.positive_slope
            if target > raw_prediction
            else -self.negative_slope
            if target < raw_prediction
            else 0.0
        )
        return slope + multiply_unfused(
            target - raw_prediction, self.parameters[RESIDUAL_FACTOR]
        ), 1.0

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        return multiply_unfused(
            target - raw_prediction,
            self.positive_slope if target > raw_prediction else -self.negative_slope,
        )


class HuberLoss(NamedTuple):
    parameters: Array

    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        clipped = min(max(target - raw_prediction, -self.parameters[DELTA]), self.parameters[DELTA])
        return clipped + multiply_unfused(
            target - raw_prediction - clipped, self.parameters[RESIDUAL_FACTOR]
        ), 1.0

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        clipped = min(abs(target - raw_prediction), self.parameters[DELTA])
        return multiply_unfused(
            clipped, abs(target - raw_prediction) - multiply_unfused(0.5, clipped)
        )


class PoissonLoss(Stateless):
    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        mean = exp(raw_prediction)
        return target - mean, mean

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        half_deviance = (
            multiply_unfused(target, _log(max(target, 1e-300)) - raw_prediction)
            - target
            + exp(raw_prediction)
        )
        return max(multiply_unfused(2.0, half_deviance), 0.0)

    def clip_leaf_value(self, value: float) -> float:
        """Replace a step s > 0, which overshoots under a log link, with log(1 + s)."""
        return _damp_step(value)


class TweedieLoss(NamedTuple):
    """The Tweedie deviance under a log link. `power` is in (1, 2], and 2 is the gamma deviance."""

    power: float

    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        observed, expected = _compute_tweedie_terms(self.power, target, raw_prediction)
        hessian = multiply_unfused(self.power - 1.0, observed)
        return observed - expected, hessian + multiply_unfused(2.0 - self.power, expected)

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        observed, expected = _compute_tweedie_terms(self.power, target, raw_prediction)
        log_target = _log(max(target, 1e-300))
        half_deviance = raw_prediction - log_target + observed - 1.0
        if self.power < 2:
            saturated = exp(multiply_unfused(2.0 - self.power, log_target)) if target > 0 else 0.0
            half_deviance = (observed - saturated) / (self.power - 1.0)
            half_deviance += (expected - saturated) / (2.0 - self.power)
        return max(multiply_unfused(2.0, half_deviance), 0.0)

    def clip_leaf_value(self, value: float) -> float:
        """A step of either sign can overshoot, but log(1 + abs(step)) cannot."""
        return _damp_step(value) if value > 0 else -_damp_step(-value)


class PrecomputedLoss(NamedTuple):
    """The derivatives that a user's function has returned, with a row per tree."""

    gradients: Array
    hessians: Array

    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        return -self.gradients[tree, to_uint64(row)], abs(self.hessians[tree, to_uint64(row)])

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        return 0.0

    def clip_leaf_value(self, value: float) -> float:
        return value


class LogisticLoss(Stateless, _LogOddsLoss):
    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        odds = exp(raw_prediction if target > 0 else -raw_prediction)  # Of the true class.
        error_probability = 1.0 / (1.0 + odds)
        return error_probability if target > 0 else -error_probability, multiply_unfused(
            error_probability, multiply_unfused(error_probability, odds)
        )

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        odds = exp(raw_prediction if target > 0 else -raw_prediction)
        return multiply_unfused(LN_2, log2_ratio(1.0 + odds, odds, 1.0))


class ExponentialLoss(Stateless, _LogOddsLoss):
    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        loss = exp(-raw_prediction if target > 0 else raw_prediction)
        return loss if target > 0 else -loss, loss

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        return exp(-raw_prediction if target > 0 else raw_prediction)


class _SoftmaxFields(NamedTuple):
    log_sum_exp: Array  # Per row, of its raw predictions.
    # All K classes are updated at once, so each hessian is multiplied by K / (K - 1).
    hessian_factor: float


class SoftmaxLoss(_SoftmaxFields, _LogOddsLoss):
    def compute_derivatives(
        self, target: float, raw_prediction: float, tree: int, row: int
    ) -> tuple[float, float]:
        probability = exp(raw_prediction - self.log_sum_exp[to_uint64(row)])
        hessian = multiply_unfused(
            multiply_unfused(probability, 1.0 - probability), self.hessian_factor
        )
        return (1.0 if target == tree else 0.0) - probability, hessian

    def compute_loss(self, target: float, raw_prediction: float, tree: int, row: int) -> float:
        return self.log_sum_exp[to_uint64(row)] - raw_prediction if target == tree else 0.0


@device_function
def get_row_range(item: int, group: ThreadGroup, n_rows: int) -> tuple[int, int, int]:
    """Return the start, stop and step of the rows that this thread processes."""
    start = item * ROWS_PER_ITEM
    return start + group.get_rank(), min(start + ROWS_PER_ITEM, n_rows), group.get_size()


@device_function
def compute_log_sum_exp(
    item: int, group: ThreadGroup, raw_predictions: Array, sums: Array, log_sum_exp: Array
) -> None:
    """Write each row's log-sum-exp. The inner loops are over rows, so that they vectorize."""
    begin, end, step = get_row_range(item, group, len(sums))
    for row in range(begin, end, step):
        log_sum_exp[to_uint64(row)], sums[to_uint64(row)] = raw_predictions[0, to_uint64(row)], 0.0
    for tree in range(1, len(raw_predictions)):
        for row in range(begin, end, step):
            index = to_uint64(row)
            log_sum_exp[index] = max(log_sum_exp[index], raw_predictions[tree, index])
    for tree in range(len(raw_predictions)):
        for row in range(begin, end, step):
            index = to_uint64(row)
            sums[index] += exp(raw_predictions[tree, index] - log_sum_exp[index])
    for row in range(begin, end, step):
        log_sum_exp[to_uint64(row)] += _log(sums[to_uint64(row)])


@device_function
def write_probabilities(
    item: int, group: ThreadGroup, raw_predictions: Array, factor: float, probabilities: Array
) -> None:
    """Write `probabilities`, of shape (n_rows, n_classes).

    With one raw prediction per row, that times `factor` is the log odds of the positive class.
    """
    begin, end, step = get_row_range(item, group, len(raw_predictions))
    # The second test gives the loop a constant stride, without which it does not vectorize.
    if raw_predictions.shape[1] == 1 and probabilities.shape[1] == 2:
        for row in range(begin, end, step):
            odds = exp(multiply_unfused(raw_predictions[to_uint64(row), 0], factor))
            first_probability = 1.0 / (1.0 + odds)
            probabilities[to_uint64(row), 0], probabilities[to_uint64(row), 1] = (
                first_probability,
                multiply_unfused(odds, first_probability),
            )
        return
    for row in range(begin, end, step):
        row_predictions, out, maximum, total = (
            raw_predictions[row],
            probabilities[row],
            -math.inf,
            0.0,
        )
        for k in range(len(row_predictions)):
            maximum = max(maximum, row_predictions[k])
        for k in range(len(row_predictions)):
            out[k] = exp(row_predictions[k] - maximum)
        for k in range(len(row_predictions)):  # A separate loop, so that the one above vectorizes.
            total += out[k]
        for k in range(len(row_predictions)):
            out[k] /= total
