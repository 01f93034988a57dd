"""Trends: constraints on how the means of an ordered column's bins change from bin to bin.

The functions take the sums of *prebins*, which are runs of sorted rows. The *gain* of a trend is
the decrease in squared error of the best least-squares fit that follows it.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtri

from gputree.model.bins import FIRST_DIRECTIONS, GroupSums, Trend
from gputree_kernels.core.arrays import Array

# To replace a simpler trend, a trend must be significant and must multiply the gain by this ratio.
MIN_GAIN_RATIO, SIGNIFICANCE_LEVEL = 1.2, 0.01
_TURN_DEGREES_OF_FREEDOM = 2  # The position of the turn, and the slope after it.


def find_isotonic_blocks(sums: GroupSums, trend: Trend, turning_index: int) -> Array:
    """Return the indices of the prebins that start a block of the fit that follows `trend`.

    A peak or valley changes direction at the prebin `turning_index`. However its blocks are merged,
    their means still change direction at most once.
    """
    from scipy.optimize import isotonic_regression

    means, is_increasing = sums.target_sums / sums.weights, FIRST_DIRECTIONS[trend] > 0
    stop = turning_index if trend in ("peak", "valley") else len(means)
    segments = [(0, stop, is_increasing), (stop, len(means), not is_increasing)]
    return np.concatenate(
        [
            start
            + isotonic_regression(
                means[start:stop], weights=sums.weights[start:stop], increasing=increasing
            ).blocks[:-1]
            for start, stop, increasing in segments
            if start < stop
        ]
    )


def find_turning_prebin(sums: GroupSums, trend: Trend) -> int:
    """Return the index of the prebin at the top of the best peak, or the bottom of the valley."""
    deviations = FIRST_DIRECTIONS[trend] * _compute_deviations(sums)
    boundary = int(_compute_peak_gains(deviations, sums.weights).argmax())
    start = max(boundary - 1, 0)
    return start + int(deviations[start : boundary + 1].argmax())


def select_trend(sums: GroupSums, mean_variance: float) -> Trend | None:
    """Return the simplest trend that fits: monotonic, else a peak or valley, else None.

    `mean_variance` is the variance of the mean target of all prebins. A gain that is divided by it
    is a chi-squared statistic.
    """
    deviations, fractions = _compute_deviations(sums), sums.weights / sums.weights.sum()
    peak_gains = _compute_peak_gains(deviations, fractions)
    valley_gains = _compute_peak_gains(-deviations, fractions)
    trend: Trend | None = "increasing" if peak_gains[-1] >= valley_gains[-1] else "decreasing"
    gain = max(peak_gains[-1], valley_gains[-1])
    alternatives: list[tuple[Trend | None, float, int]] = [
        (
            "peak" if peak_gains.max() >= valley_gains.max() else "valley",
            max(peak_gains.max(), valley_gains.max()),
            _TURN_DEGREES_OF_FREEDOM,
        ),
        (None, float(np.sum(fractions * deviations**2)), len(fractions)),
    ]
    for alternative, alternative_gain, degrees_of_freedom in alternatives:
        critical_gain = chdtri(degrees_of_freedom, SIGNIFICANCE_LEVEL) * mean_variance
        if alternative_gain > max(gain * MIN_GAIN_RATIO, gain + critical_gain):
            trend, gain = alternative, alternative_gain
    return trend


def _compute_deviations(sums: GroupSums) -> Array:
    return sums.target_sums / sums.weights - sums.target_sums.sum() / sums.weights.sum()


def _compute_peak_gains(deviations: Array, weights: Array) -> Array:
    """Return for each `i` the gain of a fit that increases over `i` prebins, and then decreases."""
    suffix_gains = _compute_prefix_gains(deviations[::-1], weights[::-1])[::-1]
    return _compute_prefix_gains(deviations, weights) + suffix_gains


def _compute_prefix_gains(deviations: Array, weights: Array) -> Array:
    """Return the gain of the increasing fit to each prefix, by pooling adjacent violators once."""
    blocks, gains = [(-np.inf, 0.0, 0.0)], [0.0]  # A block's mean, weight and cumulative gain.
    for mean, weight in zip(deviations.tolist(), weights.tolist(), strict=True):
        while blocks[-1][0] > mean:
            previous_mean, previous_weight, _ = blocks.pop()
            weight += previous_weight
            mean += (previous_mean - mean) * previous_weight / weight
        gains.append(blocks[-1][2] + weight * mean**2)
        blocks.append((mean, weight, gains[-1]))
    return np.array(gains)
