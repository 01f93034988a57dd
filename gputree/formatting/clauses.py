"""Merging the conditions on a decision path into a rule.

A *clause* is the intersection of the path's conditions on one feature, such as `30 < age <= 50`. A
*rule* is the conjunction of the path's clauses.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from gputree.formatting.conditions import Condition, MembershipTest, ThresholdTest, TreeConditions
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.text import RULE_MESSAGES, ConditionFormatter

ALL_ROWS = RULE_MESSAGES["all_rows"]
_MISSING_SUFFIXES = ("missing)", "missing values)", "surrogate)")
_MAX_LISTED_CATEGORIES = 8  # Up to this many accepted categories are listed, never negated.


class RuleTerm(NamedTuple):
    """The text of a clause for non-missing values, and for missing values."""

    values: str
    missing: str


class Clause(NamedTuple):
    """The values of one feature that satisfy several conditions."""

    feature: int
    low: float | None = None
    high: float = math.inf
    categories: frozenset[int] = frozenset()
    is_negated: bool = True  # Whether `categories` holds the rejected categories.
    missing_fraction: float = 1.0
    needs_surrogate: bool = False  # Whether surrogates route the missing values.

    def intersect(self, condition: Condition) -> Clause:
        """Return this clause restricted by `condition`, which tests the same feature."""
        feature, low, high, categories, is_negated, missing_fraction, needs_surrogate = self
        tests, fraction = condition
        test = tests[0]
        if len(tests) > 1:
            needs_surrogate = True
        else:
            missing_fraction *= fraction
        if isinstance(test, ThresholdTest) and test.is_greater:
            low = test.threshold if low is None else max(low, test.threshold)
        elif isinstance(test, ThresholdTest):
            high = min(high, test.threshold)
        elif fraction == 1 and len(tests) == 1:
            # Categories that the split does not list also take this branch.
            categories = (
                categories.union(test.rejected)
                if is_negated
                else categories.difference(test.rejected)
            )
        else:
            accepted = frozenset(test.accepted)
            categories = accepted - categories if is_negated else accepted & categories
            is_negated = False
        return Clause(feature, low, high, categories, is_negated, missing_fraction, needs_surrogate)

    def format_values(self, formatter: ConditionFormatter) -> str:
        """Return the clause for non-missing values, or "" if none satisfies it."""
        feature, low, high = self.feature, self.low, self.high
        column = formatter.columns[feature]
        if column.kind == "category":
            return self._format_categories(formatter)
        if low is None:
            return formatter.format_test(ThresholdTest(feature, high, False))
        if low >= high:
            return ""
        if column.is_categorical and high < math.inf:
            indices = [index for index, code in enumerate(column.codes) if low < code <= high]
            if 0 < len(indices) <= _MAX_LISTED_CATEGORIES:
                return formatter.format_test(MembershipTest(feature, [indices], 0))
        if high == math.inf:
            return formatter.format_test(ThresholdTest(feature, low, True))
        bounds = formatter.format_threshold(feature, low), formatter.format_threshold(feature, high)
        return f"{bounds[0]} < {formatter.names[feature]} {formatter.operators[0]} {bounds[1]}"

    def _format_categories(self, formatter: ConditionFormatter) -> str:
        categories, n_categories = self.categories, len(formatter.columns[self.feature].labels)
        if (
            self.is_negated
            and n_categories - len(categories) > max(len(categories), _MAX_LISTED_CATEGORIES)
            and categories
        ):
            return formatter.format_membership(self.feature, list(categories), negated=True)
        accepted = frozenset(range(n_categories)) - categories if self.is_negated else categories
        return formatter.format_membership(self.feature, list(accepted)) if accepted else ""

    def format_term(self, formatter: ConditionFormatter) -> RuleTerm:
        """Return the clause, including how it treats missing values."""
        values, fraction = self.format_values(formatter), self.missing_fraction
        if values and (fraction == 0 or self.feature not in formatter.features_with_missing):
            return RuleTerm(values, "")
        if self.needs_surrogate and fraction:
            missing, is_partial = formatter.translate("missing_surrogate"), False
        else:
            missing, is_partial = formatter.format_missing_fraction(fraction), fraction != 1
        if values:
            return RuleTerm(values, formatter.translate("or_missing", missing=missing))
        key = "only_some_missing" if is_partial else "only_missing"
        name = formatter.names[self.feature]
        return RuleTerm(formatter.translate(key, name=name, missing=missing), "")

    def format_text(self, formatter: ConditionFormatter) -> str:
        values, missing = self.format_term(formatter)
        return f"({values} {missing})" if missing else values


def iter_leaf_rules(named_tree: NamedTree) -> Iterator[str]:
    """Yield each leaf's rule, in node ID order."""
    conditions, formatter = TreeConditions(named_tree), ConditionFormatter(named_tree)
    unconstrained = {feature: Clause(feature) for feature in named_tree.used_features}
    clauses: dict[int, Clause] = {}
    texts: dict[int, str] = {}
    undo_stack: list[tuple[Clause, str]] = []  # Per depth: the previous clause and its text.
    for node, depth, condition, _ in conditions.iter_preorder():
        while len(undo_stack) >= depth > 0:
            clause, text = undo_stack.pop()
            clauses[clause.feature], texts[clause.feature] = clause, text
            if not text:
                del texts[clause.feature]
        if condition:
            feature = condition.tests[0].feature
            clause = clauses.get(feature) or unconstrained[feature]
            undo_stack.append((clause, texts.get(feature, "")))
            clauses[feature] = clause = clause.intersect(condition)
            texts[feature] = clause.format_text(formatter)
        if conditions.is_leaf[node]:
            rule = " and ".join(texts.values()) or ALL_ROWS
            is_parenthesized = len(texts) == 1 and rule.endswith(_MISSING_SUFFIXES)
            yield rule[1:-1] if is_parenthesized and rule.startswith("(") else rule
