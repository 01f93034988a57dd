"""The pruning curve: error against the number of leaves."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gputree.model.pruning.cost_complexity import compute_path_errors, compute_pruning_path
from gputree.reporting.charts import Axis, Chart, build_axis
from gputree.reporting.context import ReportContext
from gputree.reporting.i18n import LocalizedFormatter
from gputree_kernels.core.arrays import Array

MAX_ROWS = 200_000
_MAX_MARKED_POINTS = 40


def plot_pruning_curve(
    context: ReportContext,
    formatter: LocalizedFormatter,
    cv_results: Mapping[str, Array] | None,
    scoring: object,
) -> Chart:
    """Plot the fit's `cv_results` or, without them, the errors of this tree's pruning path."""
    has_costs = context.named_tree.tree.costs is not None
    metric_name, margins = formatter.translate("mean_cost" if has_costs else "pruning_y"), np.nan
    if cv_results is None:
        path = compute_pruning_path(context.named_tree.tree)
        n_leaves, curves, caption = path.n_leaves, {}, "pruning_caption"
        for dataset in context.datasets:
            table, targets, _, weights = dataset.data.subsample(MAX_ROWS)
            curves[dataset.name] = compute_path_errors(
                path, table, targets, weights, context.n_jobs
            )
    else:
        n_leaves, caption = cv_results["n_leaves"], "pruning_cv_caption"
        scores, n_folds = cv_results["mean_test_score"], sum("split" in key for key in cv_results)
        curves = {"cross_validated": -scores if scoring is None else scores}
        margins = cv_results["std_test_score"] / np.sqrt(max(n_folds - 1, 1))
        if scoring is not None:
            metric_name = (
                scoring if isinstance(scoring, str) else formatter.translate("pruning_score")
            )
    bounds = [
        curve + sign * np.nan_to_num(margins) for curve in curves.values() for sign in (-1, 1)
    ]
    x = _build_leaf_count_axis(formatter.translate("leaves"), int(n_leaves.max()))
    y = build_axis(metric_name, *bounds)
    chart = Chart(formatter.translate("pruning"), x, y, formatter.translate(caption))
    log_leaves = np.log2(n_leaves)
    current_log_leaves = np.log2(context.named_tree.tree.n_leaves)
    chart.add_vertical_lines(
        "marker", current_log_leaves, y.low, y.high, formatter.translate("this_tree")
    )
    for name, curve in curves.items():
        chart.add_line(name, log_leaves, curve, formatter.translate(name))
        if len(curve) <= _MAX_MARKED_POINTS:
            chart.add_vertical_lines(f"thin {name}", log_leaves, curve - margins, curve + margins)
            chart.add_points(name, log_leaves, curve)
    return chart


def _build_leaf_count_axis(title: str, max_leaves: int) -> Axis:
    """Return a base-2 logarithmic axis from 1 to at least `max_leaves`."""
    max_power = max((max_leaves - 1).bit_length(), 1)
    powers = range(0, max_power + 1, -(-max_power // 6))
    return Axis(title, 0, max_power, [(power, f"{2**power:,}") for power in powers])
