"""Predictive performance: metrics, and the gains, ROC, calibration and residual charts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sklearn import metrics

from gputree.reporting.charts import Chart, build_axis, build_percentage_axis
from gputree.reporting.context import ReportContext, ScoredDataset, assign_quantile_bins
from gputree.reporting.disclosure import MIN_CELL_SIZE, select_curve_points
from gputree.reporting.i18n import LocalizedFormatter, RedactingFormatter
from gputree_kernels.core.arrays import Array

_SCORE_BINS, _RESIDUAL_BINS = 15, 25


class CumulativeCurve(NamedTuple):
    """Running totals from 0, with a step for each distinct score in descending order."""

    weight: Array
    value: Array
    row_count: Array

    @classmethod
    def from_scores(cls, scores: Array, values: Array, weights: Array) -> CumulativeCurve:
        steps = np.unique(-scores, return_inverse=True)[1] + 1
        terms = weights, weights * values, None
        return cls(*(np.cumsum(np.bincount(steps, term)) for term in terms))

    def merge_small_steps(self) -> CumulativeCurve:
        """Merge steps of too few samples, as a step's height discloses the sum of their values."""
        indices = select_curve_points(self.row_count)
        return CumulativeCurve(*(totals[indices] for totals in self))

    @property
    def has_both_classes(self) -> bool:
        return bool(0 < self.value[-1] < self.weight[-1])

    @property
    def true_positive_rate(self) -> Array:
        return self.value / self.value[-1]

    @property
    def false_positive_rate(self) -> Array:
        return (self.weight - self.value) / (self.weight[-1] - self.value[-1])

    @property
    def precision(self) -> Array:
        return self.value[1:] / self.weight[1:]


def compute_main_metric(
    context: ReportContext, scores: Array, values: Array, weights: Array
) -> float:
    """Return the AUC, or R² in regression. Either is NaN if `values` are constant."""
    if np.ptp(values) == 0:
        return np.nan
    if context.positive_class is not None:
        y_true, y_score, merged_weights = _merge_equal_samples(scores, values, weights)
        return float(metrics.roc_auc_score(y_true, y_score, sample_weight=merged_weights))
    with np.errstate(divide="ignore", invalid="ignore"):  # The variance may underflow to 0.
        r2 = float(metrics.r2_score(values, scores, sample_weight=weights, force_finite=False))
    return r2 if np.isfinite(r2) else np.nan


def _merge_equal_samples(
    scores: Array, values: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return one weighted sample per class and distinct score, of which a tree has few."""
    distinct, inverse = np.unique(scores, return_inverse=True)
    merged_weights = np.bincount(2 * inverse + values.astype(np.intp), weights, 2 * len(distinct))
    return np.tile([0, 1], len(distinct)), np.repeat(distinct, 2), merged_weights


def compute_metrics(
    context: ReportContext, scores: Array, values: Array, weights: Array
) -> dict[str, float]:
    """Return the metrics by name, the main metric first. An undefined metric is NaN."""
    main_metric = compute_main_metric(context, scores, values, weights)
    if context.positive_class is None:
        rmse = float(metrics.root_mean_squared_error(values, scores, sample_weight=weights))
        bias = float(np.average(values - scores, weights=weights))
        return {
            "r2": main_metric,
            "rmse": rmse,
            "mae": float(metrics.mean_absolute_error(values, scores, sample_weight=weights)),
            "bias": bias if abs(bias) > 1e-9 * rmse else 0.0,  # Less is rounding error.
        }
    y_true, y_score, merged_weights = _merge_equal_samples(scores, values, weights)
    pr_auc = ks = np.nan
    if not np.isnan(main_metric):
        pr_auc = metrics.average_precision_score(y_true, y_score, sample_weight=merged_weights)
        fpr, tpr, _ = metrics.roc_curve(y_true, y_score, sample_weight=merged_weights)
        ks = np.abs(tpr - fpr).max()
    # A score that sums several leaves can exceed 1 by rounding, which scikit-learn rejects.
    brier = metrics.brier_score_loss(y_true, y_score.clip(0, 1), sample_weight=merged_weights)
    return {"auc": main_metric, "pr_auc": float(pr_auc), "ks": float(ks), "brier": float(brier)}


def compute_dataset_metrics(context: ReportContext) -> list[dict[str, float]]:
    return [
        compute_metrics(context, dataset.scores, dataset.values, dataset.data.weights)
        for dataset in context.datasets
    ]


def plot_performance(context: ReportContext, formatter: LocalizedFormatter) -> list[Chart]:
    """Charts of scores or of a numeric target omit the samples of small leaves."""
    datasets = [
        dataset if formatter.is_rate else dataset.without_small_leaves
        for dataset in context.datasets
    ]
    curves = {
        dataset.name: CumulativeCurve.from_scores(
            dataset.scores, dataset.values, dataset.data.weights
        ).merge_small_steps()
        for dataset in filter(None, datasets)
    }
    charts = [_plot_gains(curves, formatter)] if context.has_nonnegative_values and curves else []
    if evaluation_set := context.evaluation_set.without_small_leaves:
        charts.append(_plot_calibration(evaluation_set, formatter))
        if not formatter.is_rate:
            charts += [
                _plot_residuals(evaluation_set, formatter),
                _plot_residual_histogram(evaluation_set, formatter),
            ]
    if not formatter.is_rate:
        return charts
    two_class_curves = {name: curve for name, curve in curves.items() if curve.has_both_classes}
    return [
        *charts,
        plot_roc(two_class_curves, formatter),
        _plot_precision_recall(two_class_curves, formatter),
    ]


def _make_unit_chart(key: str, formatter: RedactingFormatter) -> Chart:
    x, y = (build_percentage_axis(formatter.translate(f"{key}_{axis_name}")) for axis_name in "xy")
    return Chart(formatter.translate(key), x, y, formatter.translate(f"{key}_caption"))


def _plot_gains(curves: dict[str, CumulativeCurve], formatter: LocalizedFormatter) -> Chart:
    chart = _make_unit_chart("gains", formatter)
    chart.add_line("guide", [0, 1], [0, 1], formatter.translate("random_baseline"))
    for name, curve in curves.items():
        if curve.value[-1]:
            chart.add_line(
                name,
                curve.weight / curve.weight[-1],
                curve.true_positive_rate,
                formatter.translate(name),
            )
    return chart


def plot_roc(curves: dict[str, CumulativeCurve], formatter: RedactingFormatter) -> Chart:
    chart = _make_unit_chart("roc", formatter)
    chart.add_line("guide", [0, 1], [0, 1])
    for name, curve in curves.items():
        chart.add_line(
            name, curve.false_positive_rate, curve.true_positive_rate, formatter.translate(name)
        )
    for curve in list(curves.values())[-1:]:
        ks_index = np.abs(curve.true_positive_rate - curve.false_positive_rate).argmax()
        ks_position = curve.false_positive_rate[ks_index]
        chart.add_vertical_lines(
            "marker", ks_position, ks_position, curve.true_positive_rate[ks_index], "KS"
        )
    return chart


def _plot_precision_recall(
    curves: dict[str, CumulativeCurve], formatter: LocalizedFormatter
) -> Chart:
    chart = _make_unit_chart("precision", formatter)
    for name, curve in curves.items():
        corners = np.repeat(curve.true_positive_rate, 2)[1:-1], np.repeat(curve.precision, 2)
        chart.add_line(name, *corners, formatter.translate(name))
    return chart


def _bin_scores(dataset: ScoredDataset) -> tuple[Array, Array]:
    """Return each sample's bin, and each bin's mean score, or NaN if it is too small to show."""
    bins, weights = assign_quantile_bins(dataset.scores, _SCORE_BINS), dataset.data.weights
    means = np.bincount(bins, weights * dataset.scores) / np.bincount(bins, weights)
    return bins, np.where(np.bincount(bins) >= MIN_CELL_SIZE, means, np.nan)


def _plot_calibration(dataset: ScoredDataset, formatter: LocalizedFormatter) -> Chart:
    bins, predicted = _bin_scores(dataset)
    observed, is_shown = dataset.estimate_groups(bins, len(predicted)), predicted == predicted
    bounds = [array[is_shown] for array in (predicted, observed.low, observed.high)]
    x, y = (
        build_axis(
            formatter.translate(f"calibration_{axis_name}"),
            *bounds,
            is_percentage=formatter.is_rate,
        )
        for axis_name in "xy"
    )
    chart = Chart(
        formatter.translate("calibration"), x, y, formatter.translate("calibration_caption")
    )
    chart.add_line("guide", [x.low, x.high], [x.low, x.high])
    chart.add_vertical_lines(f"thin {dataset.name}", predicted, observed.low, observed.high)
    chart.add_points(dataset.name, predicted, observed.mean, formatter.translate(dataset.name))
    return chart


def _compute_weighted_quantiles(values: Array, weights: Array, quantiles: list[float]) -> Array:
    return np.quantile(values, quantiles, weights=weights, method="inverted_cdf")


def _plot_residuals(dataset: ScoredDataset, formatter: LocalizedFormatter) -> Chart:
    (bins, predicted), residuals = _bin_scores(dataset), dataset.values - dataset.scores
    bin_masks = [bins == bin_index for bin_index in np.flatnonzero(predicted == predicted)]
    quartiles = [
        _compute_weighted_quantiles(residuals[mask], dataset.data.weights[mask], [0.25, 0.5, 0.75])
        for mask in bin_masks
    ]
    lows, medians, highs = np.reshape(quartiles, (-1, 3)).T
    predicted = predicted[predicted == predicted]
    x = build_axis(formatter.translate("calibration_x"), predicted)
    y = build_axis(formatter.translate("residual"), lows, highs, 0)
    chart = Chart(formatter.translate("residuals"), x, y, formatter.translate("residuals_caption"))
    chart.add_horizontal_lines("guide", x.low, x.high, 0)
    chart.add_vertical_lines(f"thin {dataset.name}", predicted, lows, highs)
    chart.add_points(dataset.name, predicted, medians, formatter.translate(dataset.name))
    return chart


def _plot_residual_histogram(dataset: ScoredDataset, formatter: LocalizedFormatter) -> Chart:
    residuals, weights = dataset.values - dataset.scores, dataset.data.weights
    x = build_axis(
        formatter.translate("residual"),
        _compute_weighted_quantiles(residuals, weights, [0.01, 0.99]),
        0,
    )
    fractions, edges = np.histogram(
        residuals.clip(x.low, x.high), _RESIDUAL_BINS, (x.low, x.high), weights=weights
    )
    fractions = fractions / weights.sum()
    y = build_axis(formatter.translate("sample_fraction"), fractions, 0, is_percentage=True)
    chart = Chart(
        formatter.translate("residual_histogram"),
        x,
        y,
        formatter.translate("residual_histogram_caption"),
    )
    chart.add_bars(
        dataset.name, edges[:-1], edges[1:], fractions, formatter.translate(dataset.name)
    )
    return chart
