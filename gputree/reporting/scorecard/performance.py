"""How well a scorecard separates the classes: metrics, charts and the table of score bands."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.metrics import auc, roc_curve

from gputree.reporting.charts import Chart, build_axis, build_percentage_axis
from gputree.reporting.disclosure import select_curve_points
from gputree.reporting.scorecard.context import (
    GroupStatistics,
    ScorecardContext,
    ScorecardFormatter,
    ScoredSamples,
)
from gputree.reporting.sections.performance import CumulativeCurve, plot_roc
from gputree_kernels.core.arrays import Array


class Separation(NamedTuple):
    auc: float
    gini: float
    ks: float


class ScoreBands(NamedTuple):
    """Lists and arrays with an element per band, from the lowest scores."""

    rules: list[str]
    statistics: list[GroupStatistics]  # For each data set.
    predicted_rates: Array  # In the evaluation set.


def compute_separation(scores: Array, is_event: Array, weights: Array | None) -> Separation:
    """Return the metrics of `scores`, which are low for events. They are NaN for one class."""
    if len(np.unique(is_event if weights is None else is_event[weights > 0])) < 2:
        return Separation(np.nan, np.nan, np.nan)
    false_positive_rate, true_positive_rate, _ = roc_curve(is_event, -scores, sample_weight=weights)
    area = float(auc(false_positive_rate, true_positive_rate))
    ks = float(np.abs(true_positive_rate - false_positive_rate).max())
    return Separation(area, 2 * area - 1, ks)


def tabulate_bands(context: ScorecardContext, formatter: ScorecardFormatter) -> ScoreBands:
    edges = list(map(formatter.format_points, context.band_edges))
    rules = [f"≤ {edge}" for edge in edges[:1]]
    rules += [formatter.translate("band", low=low, high=high) for low, high in pairwise(edges)]
    rules.append(f"> {edges[-1]}" if edges else formatter.translate("all_rows"))
    dataset = context.evaluation_set
    probabilities = context.card.scale_.compute_event_probabilities(dataset.scores)
    predicted = dataset.compute_group_means(
        context.assign_bands(dataset), len(rules), probabilities
    )
    return ScoreBands(rules, list(map(context.summarize_bands, context.datasets)), predicted)


def plot_separation(context: ScorecardContext, formatter: ScorecardFormatter) -> list[Chart]:
    """Return the KS chart and the ROC curve, for the data sets that have both classes."""
    curves = {
        dataset.name: curve
        for dataset in context.labelled
        if (curve := _accumulate_events(dataset)).has_both_classes
    }
    roc = plot_roc({name: curve.merge_small_steps() for name, curve in curves.items()}, formatter)
    if context.evaluation_set.name not in curves:
        return [roc]
    return [_plot_ks(context.evaluation_set, curves[context.evaluation_set.name], formatter), roc]


def _accumulate_events(dataset: ScoredSamples) -> CumulativeCurve:
    assert dataset.is_event is not None
    return CumulativeCurve.from_scores(-dataset.scores, dataset.is_event, dataset.weights)


def _plot_ks(
    dataset: ScoredSamples, curve: CumulativeCurve, formatter: ScorecardFormatter
) -> Chart:
    indices = np.array(select_curve_points(curve.row_count)[1:])
    scores = np.unique(dataset.scores)[indices - 1]
    events, non_events = curve.true_positive_rate[indices], curve.false_positive_rate[indices]
    chart = Chart(
        formatter.translate("ks_chart", name=formatter.translate(dataset.name)),
        build_axis(formatter.translate("score"), scores),
        build_percentage_axis(formatter.translate("ks_y")),
        formatter.translate("ks_caption"),
    )
    chart.add_line("events", scores, events, formatter.event)
    chart.add_line("non-events", scores, non_events, formatter.translate("non_events"))
    index = np.abs(events - non_events).argmax()
    chart.add_vertical_lines("marker", scores[index], non_events[index], events[index], "KS")
    return chart
