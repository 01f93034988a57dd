"""`NamedBins`, a fitted binner's bins with their feature names, and its `table_`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gputree.data.schema import Column, Schema
from gputree.formatting.clauses import Clause
from gputree.formatting.options import Names, replace_names
from gputree.formatting.result_table import ResultTable
from gputree.formatting.text import ConditionFormatter
from gputree.model.bins import Bins, BinStatistics
from gputree_kernels.core.arrays import Array

ENCODINGS = ("woe", "ordinal", "onehot")


@dataclass(frozen=True)
class NamedBins:
    """The input of a binner's tables and exports. Lists have one element per feature."""

    names: list[str]
    schema: Schema
    bins: list[Bins]
    encode: str
    n_jobs: int | None

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.columns

    def rename_features(self, feature_names: Names) -> NamedBins:
        names = replace_names("feature_names", self.names, feature_names)
        return replace(self, names=list(map(str, names)))

    @cached_property
    def output_offsets(self) -> list[int]:
        """The index of each feature's first output column, followed by the output count."""
        widths = [bins.divisions.n_bins if self.encode == "onehot" else 1 for bins in self.bins]
        return np.cumsum([0, *widths]).tolist()

    @property
    def output_names(self) -> list[str]:
        if self.encode != "onehot":
            return self.names
        names_and_bins = zip(self.names, self.bins, strict=True)
        return [
            f"{name}_{bin_index}"
            for name, bins in names_and_bins
            for bin_index in range(bins.divisions.n_bins)
        ]

    def get_encoded_values(self, feature: int) -> Array:
        """Return the output value of each bin, for the "woe" and "ordinal" encodings."""
        woe = self.bins[feature].statistics.woe
        return woe if self.encode == "woe" else np.arange(len(woe), dtype=np.float64)

    def get_categories_by_bin(self, feature: int) -> list[list[int]]:
        """Return the indices in `Column.labels` for each bin except the missing bin."""
        bin_mapping = self.bins[feature].divisions
        groups: list[list[int]] = [[] for _ in range(bin_mapping.missing_bin)]
        for category_index, bin_index in enumerate(
            bin_mapping.category_bins[list(self.columns[feature].codes)]
        ):
            groups[bin_index].append(category_index)
        return groups

    def get_special_values_by_bin(self, feature: int) -> list[list[float]]:
        """Return each special bin's values: as specified, then rounded. Not for categories."""
        bin_mapping = self.bins[feature].divisions
        bin_indices = range(bin_mapping.n_regular, bin_mapping.missing_bin)
        return [
            bin_mapping.special_values[bin_mapping.special_bins == bin_index].tolist()
            for bin_index in bin_indices
        ]


def get_feature_names(schema: Schema) -> list[str]:
    return list(schema.names or (f"x{index}" for index in range(len(schema.columns))))


def build_common_columns(named_bins: NamedBins, features: Sequence[int]) -> dict[str, Any]:
    """Return the leading columns of the bin table and the scorecard, with one row per bin."""
    formatter = ConditionFormatter(named_bins)
    bin_counts = [named_bins.bins[feature].divisions.n_bins for feature in features]
    return {
        "column": np.array(named_bins.names, object)[list(features)].repeat(bin_counts),
        "bin": np.concatenate([np.arange(n_bins) for n_bins in bin_counts]),
        "rule": [
            rule
            for feature in features
            for rule in format_bin_rules(named_bins, formatter, feature)
        ],
        "rows": np.concatenate(
            [named_bins.bins[feature].statistics.n_samples for feature in features]
        ),
    }


def tabulate_bins(named_bins: NamedBins) -> ResultTable:
    columns = build_common_columns(named_bins, range(len(named_bins.bins)))
    per_feature = [bins.statistics for bins in named_bins.bins]
    statistics = BinStatistics(*map(np.concatenate, zip(*per_feature, strict=True)))
    events, means = statistics.events, statistics.means
    columns["share"] = np.concatenate(
        [stats.weights / stats.weights.sum() for stats in per_feature]
    )
    if len(events):
        are_integers = (events == events.round()).all() and events.max() < 2**53
        columns |= {"events": events.astype(np.int64) if are_integers else events, "rate": means}
    else:
        columns["mean"] = means
    return ResultTable(columns | {"woe": statistics.woe, "iv": statistics.iv})


def format_bin_rules(
    named_bins: NamedBins, formatter: ConditionFormatter, feature: int
) -> list[str]:
    name = formatter.names[feature]
    if named_bins.columns[feature].is_categorical:
        rules = [
            formatter.format_membership(feature, group)
            for group in named_bins.get_categories_by_bin(feature)
        ]
    else:
        edges = named_bins.bins[feature].divisions.edges.tolist()
        ranges = zip([None, *edges], [*edges, math.inf], strict=True)
        rules = [Clause(feature, low, high).format_values(formatter) for low, high in ranges]
        for value, *_ in named_bins.get_special_values_by_bin(feature):
            rules.append(f"{name} = {formatter.format_threshold(feature, value)}")
    missing = formatter.format_missing_fraction(1)
    return [*rules, formatter.translate("only_missing", name=name, missing=missing)]
