"""Rendering of branch conditions as source code, shared by the SQL and Python exports.

A *nullable* test evaluates to NULL or None where the test is undefined, as
`gputree.formatting.conditions` describes. The first non-null test of a condition decides.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cache
from typing import NamedTuple

from gputree.data.schema import Column
from gputree.formatting.conditions import (
    Condition,
    SplitTest,
    ThresholdTest,
    expand_ordered_categories,
)


class ConditionSyntax(NamedTuple):
    """The `str.format` templates of one language. `{value}` is the feature's value."""

    booleans: tuple[str, str]  # The literals for false and true.
    coalesce: str  # The first non-null of `{tests}`, or else `{default}`.
    comparison_or_missing: str  # `{comparison}` is true, or `{value}` is missing.
    membership: str  # `{value}` is one of `{literals}`.
    empty_membership: str  # `membership` with no literals.
    non_membership: str  # `{value}` is none of `{literals}`, or is missing.
    empty_non_membership: str  # `non_membership` with no literals.
    nullable_membership: str  # `{accepted}`, or null if `{rejected}` is not true either.


class ConditionRenderer(ABC):
    """Renders conditions in `syntax`. Subclasses supply literals and threshold comparisons."""

    syntax: ConditionSyntax

    def __init__(self, columns: tuple[Column, ...], values: dict[int, str]) -> None:
        """`values` has the expression for each feature that a condition may test."""
        self._columns, self._values = columns, values
        self._get_literals = cache(self._format_category_literals)

    def render_condition(self, condition: Condition) -> str:
        """Return an expression that is true exactly for the rows that take the branch."""
        syntax, tests = self.syntax, condition.tests
        accepts_missing = bool(condition.missing_fraction)
        if len(tests) > 1:
            return syntax.coalesce.format(
                tests=self._render_nullable_tests(tests), default=syntax.booleans[accepts_missing]
            )
        test = expand_ordered_categories(tests[0], self._columns[tests[0].feature])
        if isinstance(test, ThresholdTest):
            return self._render_threshold_condition(test, accepts_missing)
        if not accepts_missing:
            return self.render_membership(test.feature, test.accepted)
        # Unlisted categories take the same branch as missing values.
        rejected = test.rejected
        template = syntax.non_membership if rejected else syntax.empty_non_membership
        return self._render_category_template(template, test.feature, rejected)

    def render_membership(self, feature: int, indices: list[int]) -> str:
        """Return the test for the categories at `indices` in `Column.labels`."""
        template = self.syntax.membership if indices else self.syntax.empty_membership
        return self._render_category_template(template, feature, indices)

    def _render_category_template(self, template: str, feature: int, indices: list[int]) -> str:
        literals = self._get_literals(feature) if indices else []
        joined_literals = ", ".join([literals[index] for index in indices])
        return template.format(value=self._values[feature], literals=joined_literals)

    def _render_threshold_condition(self, test: ThresholdTest, accepts_missing: bool) -> str:
        comparison = self._render_comparison(test)
        if not accepts_missing:
            return comparison
        value = self._values[test.feature]
        return self.syntax.comparison_or_missing.format(comparison=comparison, value=value)

    def _render_nullable_tests(self, tests: tuple[SplitTest, ...]) -> str:
        return ", ".join(map(self._render_nullable_test, tests))

    def _render_nullable_test(self, test: SplitTest) -> str:
        test = expand_ordered_categories(test, self._columns[test.feature])
        if isinstance(test, ThresholdTest):
            return self._render_nullable_comparison(test)
        return self.syntax.nullable_membership.format(
            accepted=self.render_membership(test.feature, test.accepted),
            rejected=self.render_membership(test.feature, test.rejected),
        )

    @abstractmethod
    def render_fraction(self, condition: Condition) -> str:
        """Return an expression for the fraction of a row that takes the branch."""

    @abstractmethod
    def _format_category_literals(self, feature: int) -> list[str]:
        """Return a literal for each element of the feature's `Column.labels`."""

    @abstractmethod
    def _render_comparison(self, test: ThresholdTest) -> str:
        """Return `test` as an expression that is not true for a missing value."""

    @abstractmethod
    def _render_nullable_comparison(self, test: ThresholdTest) -> str:
        """Return `test` as an expression that is null for a missing value."""
