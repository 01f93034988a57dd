"""Rendering of columns, literals and conditions in SQL."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.data.schema import Column
from gputree.export.conditions import ConditionRenderer
from gputree.export.sql.dialects import Dialect
from gputree.formatting.conditions import Condition, ThresholdTest
from gputree.formatting.named_tree import NamedColumns, NamedTree
from gputree.formatting.text import TIME_KINDS
from gputree.model.tree import Tree


def make_literal_formatter(dialect: Dialect, values: Any, description: str) -> Callable[[Any], str]:
    """Return a function that formats any of `values`, all as one SQL type."""
    types = set(map(type, values))
    if types == {str}:
        return dialect.format_text
    if str in types:
        raise ValueError(f"{description} mixes text and numbers, which one SQL column cannot hold.")
    if types == {bool}:
        return lambda value: dialect.syntax.booleans[value]
    if float in types:
        return lambda value: dialect.format_number(float(value))
    return lambda value: str(int(value))


def _find_boolean_candidates(trees: list[Tree]) -> set[int]:
    """Return the features whose thresholds could all come from a boolean column."""
    tables = [splits for tree in trees for splits in (tree, tree.surrogates)]
    features = np.concatenate([splits.feature for splits in tables])
    thresholds = np.concatenate([splits.threshold for splits in tables])
    is_boolean_threshold = np.isin(thresholds, [0.0, 0.5, np.inf])
    return set(np.setdiff1d(features, features[~is_boolean_threshold]).tolist())


class SqlConditionRenderer(ConditionRenderer):
    """Renders conditions in one dialect. A missing value is NULL, and so is an undefined test."""

    def __init__(
        self,
        named_columns: NamedColumns,
        dialect: Dialect,
        used_features: list[int],
        boolean_candidates: set[int],
    ) -> None:
        """Conditions may test `used_features`, of which `boolean_candidates` may be BOOLEAN."""
        self._names, self._dialect, self.syntax = named_columns.names, dialect, dialect.syntax
        identifier_counts = Counter(map(dialect.normalize_identifier, self._names))
        for feature in used_features:
            name = self._names[feature]
            if identifier_counts[dialect.normalize_identifier(name)] > 1:
                raise ValueError(
                    f"{dialect.title} cannot tell the column {name!r} from another whose name it "
                    "treats as the same identifier. Pass feature_names."
                )
        columns = named_columns.columns
        values = {
            feature: _render_column(
                dialect, self._names[feature], columns[feature], feature in boolean_candidates
            )
            for feature in used_features
        }
        # Where every comparison with NaN is false, a threshold needs no conversion of NaN to NULL.
        self._plain_values = {
            feature: dialect.cast_to_double(dialect.quote_identifier(self._names[feature]))
            for feature in set(used_features) - boolean_candidates
            if dialect.is_nan_unordered and columns[feature].kind == "number"
        }
        super().__init__(columns, values)

    @classmethod
    def from_trees(cls, named_trees: list[NamedTree], dialect: Dialect) -> SqlConditionRenderer:
        used_features = {feature for tree in named_trees for feature in tree.used_features}
        boolean_candidates = _find_boolean_candidates([tree.tree for tree in named_trees])
        return cls(named_trees[0], dialect, sorted(used_features), boolean_candidates)

    def render_equality(self, feature: int, value: float) -> str:
        """Return the test that a non-categorical feature equals `value`."""
        return f"{self._values[feature]} = {self._format_literal(feature, value)}"

    def render_fraction(self, condition: Condition) -> str:
        # Trees with missing="fractional" have no surrogates, so this is a single test.
        dialect, test = self._dialect, self._render_nullable_tests(condition.tests)
        default = dialect.format_number(condition.missing_fraction)
        return dialect.cast_to_double(
            f"COALESCE(CAST({test} AS {dialect.integer_type}), {default})"
        )

    def _format_category_literals(self, feature: int) -> list[str]:
        categories, description = self._columns[feature].labels, f"Column {self._names[feature]!r}"
        if set(map(type, categories)) == {str}:
            return list(map(self._dialect.format_category, map(str, categories)))
        return list(map(make_literal_formatter(self._dialect, categories, description), categories))

    def _format_literal(self, feature: int, value: float) -> str:
        column = self._columns[feature]
        if column.kind in TIME_KINDS:
            return self._dialect.format_time(value, column)
        return self._dialect.format_number(value)

    def _render_threshold_condition(self, test: ThresholdTest, accepts_missing: bool) -> str:
        if test.threshold == math.inf and accepts_missing == test.is_greater:
            value = self._values[test.feature]
            return f"{value} IS NULL" if test.is_greater else f"{value} IS NOT NULL"
        if test.feature in self._plain_values and math.isfinite(test.threshold):
            operator = ">" if test.is_greater != accepts_missing else "<="
            literal = self._dialect.format_number(test.threshold)
            comparison = f"{self._plain_values[test.feature]} {operator} {literal}"
            return f"({comparison}) IS NOT TRUE" if accepts_missing else comparison
        return super()._render_threshold_condition(test, accepts_missing)

    def _render_comparison(self, test: ThresholdTest) -> str:
        feature, threshold, is_greater = test
        value = self._values[feature]
        # Not every engine has a literal for infinity.
        if threshold == math.inf:
            return f"{value} {'<>' if is_greater else '='} {value}"
        if threshold == -math.inf:
            minimum = self._dialect.format_number(-sys.float_info.max)
            return f"{value} {'>=' if is_greater else '<'} {minimum}"
        try:
            literal = self._format_literal(feature, threshold)
        except OverflowError:
            raise ValueError(
                f"Column {self._names[feature]!r} has a threshold outside the years 1 to 9999, "
                "which SQL does not support."
            ) from None
        return f"{value} {'>' if is_greater else '<='} {literal}"

    def _render_nullable_comparison(self, test: ThresholdTest) -> str:
        return self._dialect.render_nullable_comparison(self._render_comparison(test))


def _render_column(dialect: Dialect, name: str, column: Column, may_be_boolean: bool) -> str:
    """Return the expression that reads a column, and is NULL for a missing value."""
    identifier = dialect.quote_identifier(name)
    if column.kind == "duration" and not dialect.supports_durations:
        raise ValueError(
            f"{dialect.title} has no type for the durations in column {name!r}. "
            "Fit on a number of seconds instead."
        )
    if column.is_bytes:
        raise ValueError(
            f"Column {name!r} was fitted on bytes, which SQL does not compare with text. "
            "Decode it to str before fit, or export to Python."
        )
    if column.kind in TIME_KINDS:
        return dialect.read_time(identifier, column)
    if str in column.category_types:
        return dialect.read_text(identifier)
    if column.is_categorical:
        return dialect.read_number(identifier) if float in column.category_types else identifier
    if may_be_boolean:
        return dialect.read_number_or_boolean(identifier)
    return dialect.read_number(identifier)
