"""The scorecard and data sets of a report, with their scores and their statistics per bin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gputree.binning.scorecard import POINTS_DIGITS, Scorecard
from gputree.data.schema import Category
from gputree.data.table import Table
from gputree.formatting.estimates import divide_or_nan
from gputree.formatting.text import escape_unprintable, format_significant
from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.i18n import RedactingFormatter
from gputree_kernels.core.arrays import Array

_SCORE_BAND_COUNT = 10


class Samples(NamedTuple):
    """Samples in host memory, each with a positive weight."""

    table: Table
    is_event: Array | None  # None if the outcomes are not known.
    weights: Array


class GroupStatistics(NamedTuple):
    """Arrays with an element per group. A rate is NaN if it is unknown or must be withheld."""

    row_counts: Array
    fractions: Array  # Of the rows, as in the population stability index.
    rates: Array


class ScoredSamples:
    """A data set with its scores, and its statistics in the bins of each feature of a scorecard."""

    def __init__(self, name: str, card: Scorecard, samples: Samples) -> None:
        self.name = name  # "training", "held_out" or "later"
        self.table, self.is_event, self.weights = samples
        self.scores = np.zeros(self.table.n_rows)
        self.bin_statistics = []
        for feature, bins in zip(card._features, card._iter_bin_indices(self.table), strict=True):
            self.scores += feature.points[bins]
            self.bin_statistics.append(self.summarize_groups(bins, len(feature.points)))

    def summarize_groups(self, groups: Array, group_count: int) -> GroupStatistics:
        row_counts = np.bincount(groups, minlength=group_count)
        rates = np.full(group_count, np.nan)
        if self.is_event is not None:
            rates = self.compute_group_means(groups, group_count, self.is_event)
        return GroupStatistics(row_counts, row_counts / len(groups), rates)

    def compute_group_means(self, groups: Array, group_count: int, values: Array) -> Array:
        """Return the weighted mean of each group, or NaN for fewer than `MIN_CELL_SIZE` samples."""
        sums, weights, row_counts = (
            np.bincount(groups, terms, group_count)
            for terms in (self.weights * values, self.weights, None)
        )
        return np.where(row_counts < MIN_CELL_SIZE, np.nan, divide_or_nan(sums, weights))


class ScorecardContext:
    """A scorecard with its training set, and its held-out and later sets if they are given."""

    def __init__(
        self,
        card: Scorecard,
        samples: Mapping[str, Samples],
        category_counts: Mapping[int, Mapping[Category, float]],
        target: str,
    ) -> None:
        """`samples` has the key "training", and optionally "held_out" and then "later"."""
        self.card, self.category_counts, self.target = card, category_counts, target
        self.datasets = [
            ScoredSamples(name, card, data)
            for name, data in samples.items()
            if data.table.n_rows >= MIN_CELL_SIZE
        ]
        self.omitted_names = samples.keys() - {dataset.name for dataset in self.datasets}
        self.training = self.datasets[0]
        self.labelled = [dataset for dataset in self.datasets if dataset.is_event is not None]
        self.evaluation_set = self.labelled[-1]
        self.stability_set = self.datasets[-1] if len(self.datasets) > 1 else None
        self.trained_count = card._trained_count
        quantiles = np.arange(1, _SCORE_BAND_COUNT) / _SCORE_BAND_COUNT
        edges = np.unique(np.quantile(self.training.scores, quantiles, method="inverted_cdf"))
        self.band_edges = edges[edges < self.training.scores.max()]  # Inclusive upper bounds.

    def assign_bands(self, dataset: ScoredSamples) -> Array:
        """Return the index of each sample's score band. The bands are the training deciles."""
        return self.band_edges.searchsorted(dataset.scores)

    def summarize_bands(self, dataset: ScoredSamples) -> GroupStatistics:
        return dataset.summarize_groups(self.assign_bands(dataset), len(self.band_edges) + 1)


class ScorecardFormatter(RedactingFormatter):
    def __init__(self, context: ScorecardContext, language: str) -> None:
        card, training = context.card, context.training
        super().__init__(
            card._named_bins,
            language,
            training.table,
            context.category_counts,
            context.trained_count,
        )
        label = escape_unprintable(card.event_)
        is_rare = np.count_nonzero(training.is_event) < MIN_CELL_SIZE  # type: ignore[arg-type]
        if is_rare and card.classes_.tolist() != [0, 1]:
            label = self.messages["withheld_class"]
        self.event = f"{escape_unprintable(context.target)} = {label}"

    def translate(self, key: str, /, **fields: object) -> str:
        """Format the message `key`, or its variant `card_` if there is one."""
        return super().translate(f"card_{key}" if f"card_{key}" in self.messages else key, **fields)

    @staticmethod
    def format_points(points: float) -> str:
        return format_significant(float(points) + 0.0, POINTS_DIGITS)
