"""SQL export of bins and scorecards: one CASE per column, whose ELSE is the missing bin."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from gputree.binning.table import NamedBins
from gputree.export.sql.conditions import SqlConditionRenderer
from gputree.export.sql.dialects import DIALECTS
from gputree.export.sql.tree import MAX_TERMS, render_sum
from gputree.formatting.conditions import Condition, MembershipTest, ThresholdTest
from gputree.formatting.options import check_choice
from gputree.model.bins import BinMapping
from gputree_kernels.core.arrays import Array


class _CaseRenderer:
    def __init__(self, named_bins: NamedBins, features: list[int], dialect: str) -> None:
        check_choice("dialect", dialect, DIALECTS)
        self.dialect, self._named_bins = DIALECTS[dialect], named_bins
        boolean_candidates = {
            feature
            for feature in features
            if _is_boolean_candidate(named_bins.bins[feature].divisions)
        }
        self._conditions = SqlConditionRenderer(
            named_bins, self.dialect, features, boolean_candidates
        )

    def render_case(self, feature: int, literals: list[str]) -> str:
        """Return the CASE that gives `literals[i]` for a value in bin `i`."""
        lines = [
            f"  WHEN {test} THEN {literals[bin_index]}\n"
            for test, bin_index in self._render_tests(feature)
        ]
        return f"CASE\n{''.join(lines)}  ELSE {literals[-1]}\nEND" if lines else literals[-1]

    def render_numeric_case(self, feature: int, values: Array) -> str:
        literals = list(map(self.dialect.format_number, values.tolist()))
        return self.dialect.cast_result_to_double(self.render_case(feature, literals))

    def _render_tests(self, feature: int) -> list[tuple[str, int]]:
        """Return pairs of a test and its bin index. The first test that is true decides."""
        named_bins, conditions = self._named_bins, self._conditions
        if named_bins.columns[feature].is_categorical:
            groups = named_bins.get_categories_by_bin(feature)
            return [
                (
                    conditions.render_condition(
                        Condition((MembershipTest(feature, groups, bin_index),), 0)
                    ),
                    bin_index,
                )
                for bin_index, group in enumerate(groups)
                if group
            ]
        bin_mapping = named_bins.bins[feature].divisions
        special_values = zip(
            bin_mapping.special_values.tolist(), bin_mapping.special_bins, strict=True
        )
        return [
            (conditions.render_equality(feature, value), bin_index)
            for value, bin_index in special_values
        ] + [
            (
                conditions.render_condition(Condition((ThresholdTest(feature, edge, False),), 0)),
                bin_index,
            )
            for bin_index, edge in enumerate([*bin_mapping.edges.tolist(), math.inf])
        ]


def _is_boolean_candidate(bin_mapping: BinMapping) -> bool:
    """Return whether the edges suit a boolean column, and all special values are small integers.

    Other special values could be rounded when the column is read as a possible boolean.
    """
    special_values = bin_mapping.special_values
    are_exact = (
        (special_values == special_values.round()) & (np.abs(special_values) < 2**24)
    ).all()
    return bool(np.isin(bin_mapping.edges, [0.0, 0.5]).all() and are_exact)


def render_select_list(named_bins: NamedBins, dialect: str) -> str:
    """Return a SELECT list with the output columns of `transform`."""
    renderer, values = _CaseRenderer(named_bins, list(range(len(named_bins.bins))), dialect), []
    for feature, bins in enumerate(named_bins.bins):
        bin_literals = list(map(str, range(bins.divisions.n_bins)))
        if named_bins.encode == "woe":
            values.append(renderer.render_numeric_case(feature, bins.statistics.woe))
        elif named_bins.encode == "ordinal":
            values.append(renderer.render_case(feature, bin_literals))
        else:
            for active_bin in bin_literals:
                values.append(
                    renderer.render_case(
                        feature, [str(int(index == active_bin)) for index in bin_literals]
                    )
                )
    aliased_values = zip(
        values, map(renderer.dialect.quote_identifier, named_bins.output_names), strict=True
    )
    select_list = ",\n".join(f"{value} AS {name}" for value, name in aliased_values)
    return renderer.dialect.add_settings_comment(select_list)


def render_total_points(named_bins: NamedBins, points: Mapping[int, Array], dialect: str) -> str:
    """Return the expression for the total score. `points` has the bins' points by feature."""
    if len(points) > MAX_TERMS:
        raise ValueError(
            f"SQL supports scorecards of up to {MAX_TERMS} columns, not {len(points)}."
        )
    renderer = _CaseRenderer(named_bins, list(points), dialect)
    terms = [
        renderer.render_numeric_case(feature, bin_points) for feature, bin_points in points.items()
    ]
    return renderer.dialect.add_settings_comment(render_sum(terms))
