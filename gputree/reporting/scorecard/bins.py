"""The table of each feature's bins and points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.binning.scorecard import get_wrong_sign_names
from gputree.binning.table import format_bin_rules
from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.scorecard.context import (
    GroupStatistics,
    ScorecardContext,
    ScorecardFormatter,
)
from gputree_kernels.core.arrays import Array


class FeatureTable(NamedTuple):
    """One feature. Arrays have an element per bin, which is NaN if it is withheld."""

    name: str
    iv: float
    trend: str | None
    has_wrong_sign: bool
    rules: list[str]
    statistics: list[GroupStatistics]  # For each data set.
    woe: Array
    points: Array
    fitted_points: Array
    is_edited: Array


def tabulate_features(
    context: ScorecardContext, formatter: ScorecardFormatter
) -> list[FeatureTable]:
    """Return the scorecard's features, by decreasing information value."""
    card, tables = context.card, []
    named_bins, wrong_sign_names = card._named_bins, set(get_wrong_sign_names(card))
    for index, (feature, _, fitted_points, points) in enumerate(card._features):
        bins = card.bins_[feature]
        # A weight of evidence other than 0 discloses the bin's rate, and so do its points.
        is_withheld = (bins.statistics.n_samples < MIN_CELL_SIZE) & (bins.statistics.woe != 0)
        tables.append(
            FeatureTable(
                formatter.names[feature],
                float(bins.statistics.iv.sum()),
                bins.trend if bins.divisions.n_regular > 1 else None,
                named_bins.names[feature] in wrong_sign_names,
                format_bin_rules(named_bins, formatter, feature),
                [dataset.bin_statistics[index] for dataset in context.datasets],
                np.where(is_withheld, np.nan, bins.statistics.woe),
                np.where(is_withheld, np.nan, points),
                np.where(is_withheld, np.nan, fitted_points),
                points != fitted_points,
            )
        )
    return sorted(tables, key=lambda table: -table.iv)
