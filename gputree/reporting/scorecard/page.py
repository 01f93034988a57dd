"""Rendering the report of a scorecard, with its warnings and its SQL."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.scorecard.bins import FeatureTable, tabulate_features
from gputree.reporting.scorecard.context import ScorecardContext, ScorecardFormatter
from gputree.reporting.scorecard.performance import (
    Separation,
    compute_separation,
    plot_separation,
    tabulate_bands,
)
from gputree.reporting.scorecard.stability import (
    PopulationShift,
    measure_shifts,
    plot_distributions,
)
from gputree.reporting.sections.sql import SqlQuery, omit_sql, render_for_each_dialect
from gputree.reporting.sections.warnings import MAX_GENERALIZATION_GAPS, ReportWarning
from gputree.reporting.templating import load_template


def render_scorecard_page(context: ScorecardContext, language: str) -> str:
    """Return the report as one HTML document in `language`."""
    formatter = ScorecardFormatter(context, language)
    features, shifts = tabulate_features(context, formatter), measure_shifts(context, formatter)
    metrics = [
        compute_separation(dataset.scores, dataset.is_event, dataset.weights)
        for dataset in context.datasets
        if dataset.is_event is not None
    ]
    rates = np.concatenate([feature.statistics[0].rates for feature in features])
    return load_template("scorecard.html").render(
        context=context,
        formatter=formatter,
        translate=formatter.translate,
        is_weighted=any(np.ptp(dataset.weights) for dataset in context.datasets),
        warnings=[
            *_iter_data_warnings(context, formatter, metrics),
            *_iter_feature_warnings(formatter, features, shifts),
        ],
        features=features,
        max_rate=np.nanmax(rates, initial=0) or 1,
        metrics=metrics,
        charts=plot_separation(context, formatter),
        bands=tabulate_bands(context, formatter),
        shifts=shifts,
        distribution=plot_distributions(context, formatter),
        queries=_build_sql_queries(context, formatter, features),
    )


def _iter_data_warnings(
    context: ScorecardContext, formatter: ScorecardFormatter, metrics: list[Separation]
) -> Iterator[ReportWarning]:
    if context.omitted_names:
        names = formatter.format_list(sorted(map(formatter.translate, context.omitted_names)))
        yield ReportWarning("omitted", {"names": names, "limit": MIN_CELL_SIZE})
    if len(metrics) == 1:
        yield ReportWarning("no_held_out", {})
    elif metrics[0].auc - metrics[1].auc > MAX_GENERALIZATION_GAPS["auc"]:
        fields = {"metric": formatter.translate("gini"), "trained": metrics[0].gini}
        yield ReportWarning("overfit", {**fields, "held_out": metrics[1].gini})
    if (row_count := context.training.table.n_rows) != context.trained_count:
        yield ReportWarning(
            "size_mismatch", {"actual": row_count, "trained": context.trained_count}
        )


def _iter_feature_warnings(
    formatter: ScorecardFormatter, features: list[FeatureTable], shifts: list[PopulationShift]
) -> Iterator[ReportWarning]:
    names_by_kind = {
        "wrong_sign": [feature.name for feature in features if feature.has_wrong_sign],
        "edits": [feature.name for feature in features if feature.is_edited.any()],
        "drift": [shift.name for shift in shifts if shift.status != "stable"],
    }
    for kind, names in names_by_kind.items():
        if names:
            yield ReportWarning(kind, {"names": formatter.format_list(names)})


def _build_sql_queries(
    context: ScorecardContext, formatter: ScorecardFormatter, features: list[FeatureTable]
) -> list[SqlQuery]:
    card = context.card
    indices = {feature.feature for feature in card._features}
    if formatter.id_features & indices:
        return omit_sql(formatter, "sql_has_ids")
    if any(np.isnan(feature.points).any() for feature in features):
        return omit_sql(formatter, "sql_has_small_leaves")
    if formatter.withheld_features & indices or any(
        map(formatter.withheld_categories.get, indices)
    ):
        return omit_sql(formatter, "sql_has_rare_categories")
    return render_for_each_dialect(lambda dialect: card.export("sql", dialect=dialect), formatter)
