"""The report's headline, and the selection of the nodes and segments that it shows.

A *segment* is a leaf. The *top segments* are those that the headline (the *finding*) describes.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from gputree.formatting.estimates import NodeEstimates
from gputree.formatting.text import format_percent
from gputree.reporting.context import ReportContext, ScoredDataset
from gputree.reporting.i18n import UNDEFINED_TEXT, LocalizedFormatter
from gputree_kernels.core.arrays import Array

MAX_NODES, MAX_DEPTH, MAX_SEGMENTS, MAX_TOP_SEGMENTS = 150, 12, 40, 3
_MIN_RELATIVE_VARIANCE = 0.05  # Explained by a top segment, relative to the first one.
_ROUNDING_ERROR = 1e-14  # Of a mean, relative to the largest value.


class Finding(NamedTuple):
    headline: str
    detail: str
    leaves: list[int]


def build_finding(context: ReportContext, formatter: LocalizedFormatter) -> Finding:
    """Select the top segments on the training set, and evaluate them on the held-out set."""
    leaves, evaluation_set = _select_top_leaves(context), context.evaluation_set
    if context.has_too_few_rows:
        return Finding(formatter.translate("too_few_rows_title"), "", [])
    overall = formatter.format_mean(evaluation_set.mean)
    if not leaves:
        return Finding(
            formatter.translate("no_finding"), formatter.translate("overall", overall=overall), []
        )

    pooled = {dataset.name: _pool_leaves(dataset, leaves) for dataset in context.datasets}

    def format_fields(dataset: ScoredDataset) -> dict[str, str]:
        estimates = pooled[dataset.name]
        fraction, mean, lift = (
            float(field[1]) for field in (estimates.fraction, estimates.mean, estimates.lift)
        )
        return {
            "fraction": format_percent(round(fraction, 12)),
            "captured": UNDEFINED_TEXT
            if np.isnan(lift)
            else format_percent(round(fraction * lift, 12)),
            "mean": formatter.format_mean(mean),
            "overall": formatter.format_mean(dataset.mean),
        }

    key = "finding" if context.has_nonnegative_values else "finding_signed"
    is_confirmed = pooled[evaluation_set.name].low[1] > evaluation_set.mean
    if context.held_out and not is_confirmed:
        key = "unconfirmed"
    headline = formatter.translate(key, count=len(leaves), **format_fields(evaluation_set))
    details = [
        formatter.translate(f"detail_{dataset.name}", **format_fields(dataset))
        for dataset in context.datasets[::-1]
    ]
    return Finding(headline, formatter.translate("space").join(details), leaves)


def _pool_leaves(dataset: ScoredDataset, leaves: list[int]) -> NodeEstimates:
    """Return the statistics of two groups: the samples outside `leaves`, and those inside."""
    is_inside = np.isin(dataset.leaf_weights.indices, leaves).astype(np.intp)
    return dataset.estimate_groups(is_inside, 2, dataset.row_indices, dataset.leaf_weights.data)


def _select_top_leaves(context: ReportContext) -> list[int]:
    """Return the leaves above the overall mean that explain the most variance."""
    estimates = context.training.node_estimates
    deviations = estimates.mean - context.training.mean
    is_above = deviations > _ROUNDING_ERROR * np.abs(context.training.values).max()
    leaves = np.flatnonzero(context.named_tree.tree.is_leaf & is_above)
    effect_sizes = np.sqrt(estimates.fraction[leaves]) * deviations[leaves]
    best = np.argsort(-effect_sizes, kind="stable")[:MAX_TOP_SEGMENTS]
    best = best[effect_sizes[best] >= np.sqrt(_MIN_RELATIVE_VARIANCE) * effect_sizes.max(initial=0)]
    return _sort_by_mean(context, leaves[best])


def _sort_by_mean(context: ReportContext, leaves: Array) -> list[int]:
    """Sort by descending mean. Suppressed means are NaN and last, so no rank discloses one."""
    return leaves[np.argsort(-context.training.node_estimates.mean[leaves], kind="stable")].tolist()


def rank_segments(context: ReportContext, top_leaves: list[int]) -> list[int]:
    """Return `top_leaves` and the largest other leaves, by descending training mean."""
    leaves = np.flatnonzero(context.named_tree.tree.is_leaf)
    sizes = np.where(
        np.isin(leaves, top_leaves), np.inf, context.training.node_estimates.fraction[leaves]
    )
    return _sort_by_mean(context, np.sort(leaves[np.argsort(-sizes, kind="stable")[:MAX_SEGMENTS]]))


def build_tree_outline(context: ReportContext) -> dict[int, list[int]]:
    """Return the children of each expanded node. The largest expand first, up to `MAX_NODES`."""
    tree, fractions = context.named_tree.tree, context.training.node_estimates.fraction
    expanded: dict[int, list[int]] = {}
    pending, remaining = [(0.0, 0)], MAX_NODES
    while pending:
        _, node = heapq.heappop(pending)
        children = tree.children(node)
        if 0 < len(children) <= remaining and tree.topology.depths[node] < MAX_DEPTH:
            expanded[node], remaining = children, remaining - len(children)
            for child in children:
                heapq.heappush(pending, (-fractions[child], child))
    return expanded
