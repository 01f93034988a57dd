"""The report's warnings about the fit, the features and the classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputree.data.categories import is_integer_id
from gputree.formatting.text import format_precise_percent
from gputree.reporting.context import ReportContext
from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.i18n import LocalizedFormatter
from gputree.reporting.sections.columns import Drift

SMALL_LEAF_SIZE = 30
MAX_MISSING_FRACTION = 0.6
RARE_CLASS_FRACTION = 0.1
MAX_GENERALIZATION_GAPS = {"auc": 0.05, "r2": 0.1}
_CALIBRATION_TOLERANCE = 0.1  # Relative to the rate of the minority class.
_ID_DENSITY = 0.5  # Consecutive IDs have gaps where samples were held out.


class ReportWarning(NamedTuple):
    """A message key, and the values of that message's fields."""

    kind: str
    fields: dict[str, object]


def find_warnings(
    context: ReportContext,
    formatter: LocalizedFormatter,
    metrics: list[dict[str, float]],
    drifts: list[Drift],
) -> list[ReportWarning]:
    if context.has_too_few_rows:
        return [ReportWarning("too_few_rows", {"limit": MIN_CELL_SIZE})]
    warnings = [
        *_iter_fit_warnings(context, formatter, metrics),
        *_iter_feature_warnings(context, formatter),
    ]
    if context.positive_class is not None:
        warnings += _iter_class_warnings(context, formatter)
    drifted = [
        formatter.translate("segments") if drift.feature is None else formatter.names[drift.feature]
        for drift in drifts
        if drift.status != "stable"
    ]
    if drifted:
        warnings.append(ReportWarning("drift", {"names": formatter.format_list(drifted)}))
    return warnings


def _iter_fit_warnings(
    context: ReportContext, formatter: LocalizedFormatter, metrics: list[dict[str, float]]
) -> Iterator[ReportWarning]:
    tree, name = context.named_tree.tree, next(iter(metrics[0]))
    training_score, held_out_score = metrics[0][name], metrics[-1][name]
    if context.has_too_few_held_out:
        yield ReportWarning("too_few_held_out", {"limit": MIN_CELL_SIZE})
    elif context.held_out is None:
        yield ReportWarning("no_held_out", {})
    elif training_score - held_out_score > MAX_GENERALIZATION_GAPS[name]:
        fields = {
            "metric": formatter.translate(name),
            "trained": training_score,
            "held_out": held_out_score,
        }
        yield ReportWarning("overfit", fields)
    n_rows, n_trained = context.training.data.table.n_rows, round(tree.n_node_samples[0])
    if n_rows != n_trained:
        yield ReportWarning("size_mismatch", {"actual": n_rows, "trained": n_trained})
    leaf_sizes = tree.n_node_samples[tree.is_leaf]
    if count := int(np.count_nonzero(leaf_sizes < SMALL_LEAF_SIZE)):
        yield ReportWarning(
            "small_leaves", {"count": count, "total": len(leaf_sizes), "limit": SMALL_LEAF_SIZE}
        )


def _iter_feature_warnings(
    context: ReportContext, formatter: LocalizedFormatter
) -> Iterator[ReportWarning]:
    id_names, mostly_missing = [], []
    for feature, column in enumerate(context.training.data.table.get_columns()):
        name, values = formatter.names[feature], np.ascontiguousarray(column)
        values = values[values == values]
        if (fraction := (len(column) - len(values)) / len(column)) > MAX_MISSING_FRACTION:
            mostly_missing.append(
                formatter.translate(
                    "with_fraction", name=name, fraction=format_precise_percent(fraction)
                )
            )
        is_integer = formatter.columns[feature].kind == "number" and all(
            np.isfinite(chunk).all() and (chunk == np.floor(chunk)).all()
            for chunk in (values[:99], values)
        )
        if feature in formatter.id_features or (
            is_integer and is_integer_id(name, values, _ID_DENSITY)
        ):
            id_names.append(name)
    for kind, names in (("ids", id_names), ("mostly_missing", mostly_missing)):
        if names:
            yield ReportWarning(
                kind,
                {"names": formatter.format_list(names), "limit": f"{MAX_MISSING_FRACTION:.0%}"},
            )


def _iter_class_warnings(
    context: ReportContext, formatter: LocalizedFormatter
) -> Iterator[ReportWarning]:
    fractions, dataset = context.class_fractions, context.training
    rarest = int(np.where(fractions > 0, fractions, np.inf).argmin())
    if fractions[rarest] < RARE_CLASS_FRACTION * 2 / len(fractions):
        label = formatter.format_class(rarest)
        rare, common = map(format_precise_percent, (fractions[rarest], fractions.max()))
        yield ReportWarning("imbalance", {"label": label, "rare": rare, "common": common})
    predicted = float(np.average(dataset.scores, weights=dataset.data.weights))
    if (
        abs(predicted - dataset.mean)
        > _CALIBRATION_TOLERANCE * min(dataset.mean, 1 - dataset.mean) + 1e-9
    ):
        rates = {
            "predicted": formatter.format_mean(predicted),
            "observed": formatter.format_mean(dataset.mean),
        }
        yield ReportWarning("miscalibrated", dict(rates))
