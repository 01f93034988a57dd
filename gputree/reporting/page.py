"""Rendering the report: computes each section, and fills the Jinja templates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gputree.reporting.charts import build_axis
from gputree.reporting.context import ReportContext
from gputree.reporting.i18n import LocalizedFormatter
from gputree.reporting.sections import columns, segments
from gputree.reporting.sections.edits import collect_edits, summarize_costs
from gputree.reporting.sections.performance import compute_dataset_metrics, plot_performance
from gputree.reporting.sections.pruning import plot_pruning_curve
from gputree.reporting.sections.splits import summarize_split
from gputree.reporting.sections.sql import (
    build_sql_queries,
)
from gputree.reporting.sections.warnings import find_warnings
from gputree.reporting.templating import load_template
from gputree_kernels.core.arrays import Array


class FitDiagnostics(NamedTuple):
    """The results that need the estimator, which this package cannot import."""

    splits: dict[int, dict[str, Any]]  # For each main split, its percentiles and its stability.
    n_resamples: int
    cv_results: Mapping[str, Array] | None
    scoring: object


def render_page(context: ReportContext, fit: FitDiagnostics, language: str) -> str:
    """Return the report as one HTML document in `language`."""
    formatter, tree = LocalizedFormatter(context, language), context.named_tree.tree
    finding, metrics = segments.build_finding(context, formatter), compute_dataset_metrics(context)
    ranked_leaves = segments.rank_segments(context, finding.leaves)
    drifts = columns.measure_drift(context)
    outline = segments.build_tree_outline(context)
    shown_nodes = np.array(
        [0, *ranked_leaves, *(child for children in outline.values() for child in children)]
    )
    node_means = [dataset.node_estimates.mean[shown_nodes] for dataset in context.datasets]
    splits = {} if context.has_too_few_rows else fit.splits
    summaries = [summarize_split(context, formatter, *split) for split in splits.items()]
    category_means = [mean for summary in summaries for _, mean, _ in summary.bars]
    scale = build_axis("", *node_means, category_means, *[0] * formatter.is_rate)
    return load_template("page.html").render(
        context=context,
        tree=tree,
        formatter=formatter,
        translate=formatter.translate,
        is_weighted=any(np.ptp(dataset.data.weights) for dataset in context.datasets),
        format_bar_width=lambda value: f"{np.interp(value, [scale.low, scale.high], [0, 100]):.1f}",
        finding=finding,
        excluded_count=round((1 - context.training.included_fractions).sum()),
        warnings=find_warnings(context, formatter, metrics, drifts),
        outline=outline,
        edits=collect_edits(tree),
        costs=summarize_costs(context),
        ranks={leaf: rank for rank, leaf in enumerate(ranked_leaves, 1)},
        metrics=metrics,
        charts=[] if context.has_too_few_rows else plot_performance(context, formatter),
        pruning=plot_pruning_curve(context, formatter, fit.cv_results, fit.scoring),
        splits=summaries,
        n_resamples=fit.n_resamples,
        importances=columns.compute_permutation_importances(context),
        drifts=drifts,
        queries=build_sql_queries(context, formatter),
    )
