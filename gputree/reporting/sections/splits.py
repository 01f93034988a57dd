"""The main splits: the target against each split's feature, and the split's stability.

A `split` argument is a node's row of the `splits` table joined with its row of `stability`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gputree.data.table import gather_columns
from gputree.formatting.clauses import RuleTerm
from gputree.formatting.conditions import group_categories_by_code
from gputree.formatting.text import (
    TIME_KINDS,
    compute_required_digits,
    format_exact,
    format_percent,
    format_significant,
)
from gputree.model.edits import Edit, has_edit
from gputree.model.tree import Tree
from gputree.reporting.charts import Axis, Chart, build_axis
from gputree.reporting.context import ReportContext, assign_quantile_bins
from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.i18n import LocalizedFormatter
from gputree_kernels.core.arrays import Array

MAX_SPLITS, MAX_DEPTH, MAX_CATEGORIES, THRESHOLD_SHIFT = 6, 4, 10, 0.1
_MAX_BINS, _ROWS_PER_BIN = 20, 30
_STABLE_AGREEMENT, _UNSTABLE_AGREEMENT = 0.8, 0.5  # Fractions of the refits that agree.
_MAX_UNCERTAIN_FRACTION = 1 / 3  # Of a node's values, between the refits' thresholds.


class SplitSummary(NamedTuple):
    node: int
    title: RuleTerm
    parent_rule: list[RuleTerm]
    status: str  # Empty for a forced split, which every refit has.
    chart: Chart | None  # For a threshold.
    bars: list[tuple[str, float, int]]  # For a categorical split: (category, mean, branch).
    details: list[str]


def select_main_splits(tree: Tree) -> Array:
    """Return the nodes above `MAX_DEPTH` whose splits have the largest gain."""
    splits = np.flatnonzero(~tree.is_leaf & (tree.topology.depths < MAX_DEPTH))
    gains = tree.compute_impurity_decreases(allow_rescaling=True)[splits]
    return splits[np.argsort(-gains, kind="stable")[:MAX_SPLITS]]


def summarize_split(
    context: ReportContext, formatter: LocalizedFormatter, node: int, split: Mapping[str, Any]
) -> SplitSummary:
    """Return the title, stability status, chart and details of the split at `node`."""
    tree, dataset = context.named_tree.tree, context.training
    is_forced = has_edit(tree, Edit.FORCED_SPLIT)[node]
    if is_forced:
        split = {**split, "low": np.nan, "range": ""}
    feature, leaves = int(tree.feature[node]), dataset.leaf_weights.indices
    is_inside = (node <= leaves) & (leaves < tree.topology.subtree_ends[node])
    rows, fractions = dataset.row_indices[is_inside], dataset.leaf_weights.data[is_inside]
    feature_values = gather_columns(dataset.data.table, np.array([feature]))[0, rows].astype(
        np.float64
    )
    is_present = ~np.isnan(feature_values)
    details = _describe_stability(context, formatter, node, split)
    if not np.isnan(split["threshold"]):
        details.append(_describe_shifts(formatter, split, feature_values))
    by_presence = dataset.estimate_groups(is_present.astype(np.intp), 2, rows, fractions)
    if by_presence.row_counts[0] >= MIN_CELL_SIZE:
        mean = formatter.format_mean(by_presence.mean[0])
        details.append(
            formatter.translate("split_missing", count=round(by_presence.row_counts[0]), mean=mean)
        )
    present = feature_values[is_present], rows[is_present], fractions[is_present]
    chart, bars = None, []
    if context.named_tree.columns[feature].is_categorical:
        if feature not in formatter.id_features:
            bars = _build_category_bars(context, formatter, node, *present)
    elif by_presence.row_counts[1] >= MIN_CELL_SIZE:
        chart = _plot_threshold_split(context, formatter, node, split, *present)
    status = "" if is_forced else _classify_stability(split, present[0])
    is_threshold = chart is not None or tree.splits_on_blank[node]
    title = (
        formatter.format_rule(node + 1, is_last_split_only=True)[0]
        if is_threshold
        else RuleTerm(formatter.names[feature], "")
    )
    return SplitSummary(node, title, formatter.format_rule(node), status, chart, bars, details)


def _compute_agreement(split: Mapping[str, Any]) -> float:
    """Return the fraction of the refits with this node that split it on the same feature."""
    return split["same_column"] / split["found"] if split["found"] else 0.0


def _classify_stability(split: Mapping[str, Any], values: Array) -> str:
    if _compute_agreement(split) < _UNSTABLE_AGREEMENT:
        return "unstable"
    n_uncertain = np.count_nonzero((split["low"] < values) & (values <= split["high"]))
    is_narrow = n_uncertain <= _MAX_UNCERTAIN_FRACTION * len(values)
    is_consistent = split["found"] >= _UNSTABLE_AGREEMENT and is_narrow
    return (
        "stable"
        if is_consistent and _compute_agreement(split) >= _STABLE_AGREEMENT
        else "uncertain"
    )


def _describe_stability(
    context: ReportContext, formatter: LocalizedFormatter, node: int, split: Mapping[str, Any]
) -> list[str]:
    tree, details = context.named_tree.tree, []
    if not np.isnan(split["node_percentile"]):
        overall, in_node = (
            format_percent(split[key] / 100) for key in ("percentile", "node_percentile")
        )
        details.append(formatter.translate("split_percentile", overall=overall, node=in_node))
    key = {0: "split_no_refits", 1: "split_refits"}.get(split["found"], "split_some_refits")
    refits = formatter.translate(
        key,
        occurrence=format_percent(split["found"]),
        fraction=format_percent(_compute_agreement(split)),
    )
    if split["rival"] and _compute_agreement(split) < _STABLE_AGREEMENT:
        alternative = context.named_tree.names.index(split["rival"])
        refits += formatter.translate("split_alternative", name=formatter.names[alternative])
    details.append(
        formatter.translate("split_forced") if has_edit(tree, Edit.FORCED)[node] else refits
    )
    if not np.isnan(split["low"]):
        digits = (
            compute_required_digits(split["low"], split["high"], 2)
            if split["low"] < split["high"]
            else 6
        )
        low, high = (format_significant(split[bound], max(digits, 4)) for bound in ("low", "high"))
        details.append(formatter.translate("split_range", low=low, high=high))
    elif split["range"] and formatter.columns[tree.feature[node]].kind in TIME_KINDS:
        low, high = split["range"].split(" to ")
        details.append(formatter.translate("split_range", low=low, high=high))
    return details


def _describe_shifts(formatter: LocalizedFormatter, split: Mapping[str, Any], values: Array) -> str:
    """Describe the thresholds that `stability` tried. `values` are the node's feature values."""

    def format_threshold(direction: str) -> str:
        threshold = split[f"threshold_{direction}"]
        if np.isinf(threshold):
            return formatter.translate(f"split_limit_{direction}")
        # A shift that is too short to pass a value stops at one, which may be one sample's.
        is_relative = np.isclose(
            abs(threshold / 2 - original / 2), THRESHOLD_SHIFT * abs(original) / 2, atol=0
        )
        if not is_relative and 0 < np.count_nonzero(values == threshold) < MIN_CELL_SIZE:
            return formatter.translate(f"split_withheld_{direction}")
        return format_exact(float(f"{threshold:.15g}"))

    original = split["threshold"]
    low, high = format_threshold("down"), format_threshold("up")
    down, up = split["moved_down"], split["moved_up"]
    return formatter.translate("split_shift", low=low, high=high, down=down, up=up)


def _build_category_bars(
    context: ReportContext,
    formatter: LocalizedFormatter,
    node: int,
    codes: Array,
    rows: Array,
    fractions: Array,
) -> list[tuple[str, float, int]]:
    """Return the text, mean and branch of each of the most frequent categories."""
    tree = context.named_tree.tree
    feature, threshold = int(tree.feature[node]), tree.threshold[node]
    column = context.named_tree.columns[feature]
    estimates = context.training.estimate_groups(
        codes.astype(np.intp), max(column.codes) + 1, rows, fractions
    )
    branches = dict(zip(*(array.tolist() for array in tree.levels.of(node)), strict=True))
    most_frequent = np.argsort(-estimates.row_counts, kind="stable")[:MAX_CATEGORIES]
    bars, indices_by_code = [], group_categories_by_code(column)
    for code in sorted(
        most_frequent[estimates.row_counts[most_frequent] >= MIN_CELL_SIZE].tolist()
    ):
        branch = branches.get(code, tree.blank_branch[node]) if branches else code > threshold
        text = formatter.format_category_list(feature, indices_by_code[code])
        bars.append((text, float(estimates.mean[code]), int(branch)))
    return bars if column.kind == "ordered" else sorted(bars, key=lambda bar: (bar[2], -bar[1]))


def _plot_threshold_split(
    context: ReportContext,
    formatter: LocalizedFormatter,
    node: int,
    split: Mapping[str, Any],
    feature_values: Array,
    rows: Array,
    fractions: Array,
) -> Chart:
    """Plot the mean against the feature's percentile, which is robust to skew and infinities."""
    tree, dataset = context.named_tree.tree, context.training
    is_above = feature_values > tree.threshold[node]
    bins = assign_quantile_bins(
        feature_values, int(np.clip(fractions.sum() // _ROWS_PER_BIN, 1, _MAX_BINS))
    )
    bins = bins + is_above  # The bin that holds the threshold is split there.
    binned = dataset.estimate_groups(bins, bins.max() + 1, rows, fractions)
    branches = dataset.estimate_groups(is_above.astype(np.intp), 2, rows, fractions)
    bin_means, branch_means = binned.mean, branches.mean

    def compute_rank(value: float) -> float:
        return float(fractions[feature_values <= value].sum() / fractions.sum())

    y_values: list[Array | int] = [bin_means, branch_means, *[0] * formatter.is_rate]
    y = build_axis(formatter.translate("statistic"), *y_values, is_percentage=formatter.is_rate)
    chart = Chart(
        "", _build_percentile_axis(formatter, int(tree.feature[node]), feature_values, fractions), y
    )
    if not np.isnan(split["low"]):
        band = compute_rank(split["low"]), compute_rank(split["high"])
        chart.add_bars("band", *band, y.high, formatter.translate("split_band"))
    threshold_rank = compute_rank(tree.threshold[node])
    midranks = np.cumsum(binned.row_counts) - binned.row_counts / 2
    chart.add_vertical_lines("marker", threshold_rank, y.low, y.high)
    chart.add_horizontal_lines(
        "branch-mean",
        [0, threshold_rank],
        [threshold_rank, 1],
        branch_means,
        formatter.translate("split_sides"),
    )
    chart.add_points(
        "training", midranks / fractions.sum(), bin_means, formatter.translate("training")
    )
    return chart


def _build_percentile_axis(
    formatter: LocalizedFormatter, feature: int, feature_values: Array, fractions: Array
) -> Axis:
    is_time = formatter.columns[feature].kind in TIME_KINDS
    quantiles = [0.15, 0.5, 0.85] if is_time else [0.1, 0.3, 0.5, 0.7, 0.9]
    values = np.quantile(
        feature_values, quantiles, weights=fractions, method="inverted_cdf"
    ).tolist()
    finite = [value for value in values if np.isfinite(value)] or [0.0]
    digits = compute_required_digits(finite[0], finite[-1], 3)
    if is_time:
        texts = [formatter.format_threshold(feature, value) for value in values]
    else:
        texts = [format_significant(float(f"{value:.{digits}g}"), digits) for value in values]
    if formatter.columns[feature].kind == "datetime":  # Only the date fits in a tick label.
        texts = [text.split(" ")[0] for text in texts]
    ticks = [
        (quantile, text)
        for quantile, value, text in zip(quantiles, values, texts, strict=True)
        if min(fractions[feature_values <= value].sum(), fractions[feature_values >= value].sum())
        >= MIN_CELL_SIZE
    ]
    return Axis(formatter.translate("split_x"), 0, 1, ticks)
