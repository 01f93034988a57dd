"""Population stability: how the scores and each feature's bins differ from the training set's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.reporting.charts import Chart, build_axis
from gputree.reporting.scorecard.context import (
    GroupStatistics,
    ScorecardContext,
    ScorecardFormatter,
)
from gputree.reporting.sections.columns import compute_drift

_HISTOGRAM_BIN_COUNT = 15


class PopulationShift(NamedTuple):
    name: str
    psi: float
    status: str
    points: float  # The change in the mean points.


def measure_shifts(
    context: ScorecardContext, formatter: ScorecardFormatter
) -> list[PopulationShift]:
    """Return the shift of the score, then of each feature, largest first. It is unweighted."""
    training, later = context.training, context.stability_set
    if later is None:
        return []
    shifts = []
    for feature, before, after in zip(
        context.card._features, training.bin_statistics, later.bin_statistics, strict=True
    ):
        points = float((after.fractions - before.fractions) @ feature.points)
        shifts.append(_measure_shift(formatter.names[feature.feature], before, after, points))
    bands = context.summarize_bands(training), context.summarize_bands(later)
    points = float(later.scores.mean() - training.scores.mean())
    score_shift = _measure_shift(formatter.translate("score"), *bands, points)
    return [score_shift, *sorted(shifts, key=lambda shift: -shift.psi)]


def _measure_shift(
    name: str, before: GroupStatistics, after: GroupStatistics, points: float
) -> PopulationShift:
    drift = compute_drift(np.array([before.row_counts, after.row_counts]))
    return PopulationShift(name, drift.psi, drift.status, points)


def plot_distributions(context: ScorecardContext, formatter: ScorecardFormatter) -> Chart:
    """Return a histogram of each data set's scores. The outermost bins include the tails."""
    limits = [np.quantile(dataset.scores, [0.005, 0.995]) for dataset in context.datasets]
    x = build_axis(formatter.translate("score"), *limits)
    width = (x.high - x.low) / _HISTOGRAM_BIN_COUNT
    # With integer scores, bins of a fractional width would hold unequal numbers of distinct scores.
    edges = np.arange(x.low, x.high + width, np.ceil(width) if width > 1 else width)
    edges = np.append(edges[edges < x.high], x.high)
    fractions = {
        dataset.name: np.histogram(dataset.scores.clip(x.low, x.high), edges)[0]
        / len(dataset.scores)
        for dataset in context.datasets
    }
    y = build_axis(
        formatter.translate("sample_fraction"), *fractions.values(), 0, is_percentage=True
    )
    chart = Chart(formatter.translate("distribution"), x, y)
    for name, heights in fractions.items():
        chart.add_line(name, edges.repeat(2)[1:-1], heights.repeat(2), formatter.translate(name))
    return chart
