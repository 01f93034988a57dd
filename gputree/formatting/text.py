"""Formatting of numbers, time thresholds and conditions for text, tables and plots."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cache

import numpy as np

from gputree.data.schema import Column
from gputree.data.validation import EXACT_INTEGER_LIMIT
from gputree.formatting.conditions import Condition, MembershipTest, SplitTest, rejects_all_values
from gputree.formatting.named_tree import NamedColumns, NamedTree

TIME_KINDS = ("date", "datetime", "duration")
# Categories that are ambiguous unquoted: with delimiters, outer whitespace or a rule's keywords.
_NEEDS_QUOTES = re.compile(r"^$|^\s|\s$|^['\"]|[,;{}\\]|\b(and|or|missing)\b")
# The message catalog of rules. The report's language files have the same keys.
RULE_MESSAGES = {
    "all_rows": "all rows",
    "membership": "{name} in {{{categories}}}",
    "membership_one": "{name} = {categories}",
    "non_membership": "{name} not in {{{categories}}}",
    "non_membership_one": "{name} != {categories}",
    "is_present": "{name} is present",
    "missing_all": "missing",
    "missing_some": "{fraction} of missing values",
    "missing_surrogate": "missing by surrogate",
    "or_missing": "or {missing}",
    "only_missing": "{name} is {missing}",
    "only_some_missing": "{missing} in {name}",
}


def floor_threshold(threshold: float) -> int:
    """Return the greatest integer whose float64 value is at most `threshold`."""
    tick = math.floor(threshold)
    if abs(tick) >= EXACT_INTEGER_LIMIT:
        tick += int(math.nextafter(threshold, math.inf) - threshold) // 2
        tick -= float(tick) > threshold
    return tick


def convert_threshold_to_time(threshold: float, column: Column) -> date | timedelta:
    """Return the last day or microsecond that is at most `threshold`.

    Raises OverflowError if that is outside the range of Python's `datetime` types.
    """
    if column.kind == "date":
        return date(1970, 1, 1) + timedelta(days=floor_threshold(threshold))
    elapsed = timedelta(microseconds=floor_threshold(threshold))
    if column.kind == "duration":
        return elapsed
    return datetime(1970, 1, 1, tzinfo=UTC if column.time_zone else None) + elapsed


def escape_unprintable(value: object) -> str:
    """Return `str(value)` with unprintable characters escaped."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def compute_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns. East Asian wide characters take two."""
    if text.isascii():
        return len(text)
    widths = (
        unicodedata.east_asian_width(char) for char in text if not unicodedata.combining(char)
    )
    return sum(2 if width in "WF" else 1 for width in widths)


def format_percent(fraction: float) -> str:
    """Return a rounded percentage, which is 0% or 100% only if `fraction` is exactly 0 or 1."""
    if 0 < fraction < 0.01:
        return f"{fraction:.1%}" if fraction >= 0.001 else "<0.1%"
    if 0.99 < fraction < 1:
        return f"{fraction:.1%}" if fraction <= 0.999 else ">99.9%"
    return f"{fraction:.0%}"


def format_precise_percent(fraction: float) -> str:
    """Like `format_percent`, with up to one decimal."""
    return (
        f"{fraction:.1%}".replace(".0%", "%")
        if 0.01 <= fraction <= 0.99
        else format_percent(fraction)
    )


def format_significant(value: float, digits: int) -> str:
    """Round `value` to `digits` significant digits, keeping all integer digits below 1e15."""
    if 10**digits - 0.5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def compute_required_digits(minimum: float, maximum: float, digits: int) -> int:
    """Return the significant digits needed to show `digits` digits of `maximum - minimum`."""
    magnitude, half_range = max(abs(minimum), abs(maximum)) / 2, maximum / 2 - minimum / 2
    return min(digits + int(math.log10(magnitude / half_range)), 17) if half_range > 0 else digits


def format_exact(number: float, decimals: int = 0) -> str:
    """Return the shortest text that parses to the same float64, zero-padded to `decimals`."""
    text = repr(number)
    if not decimals or "e" in text or "." not in text:
        return text.removesuffix(".0")
    return text + "0" * (decimals + 1 + text.index(".") - len(text))


def _format_time_threshold(threshold: float, column: Column) -> str:
    try:
        value = convert_threshold_to_time(threshold, column)
    except OverflowError:
        if math.isinf(threshold) or abs(threshold) >= 2**63:
            return repr(threshold)
        unit = "D" if column.kind == "date" else "us"
        return str(np.datetime64(floor_threshold(threshold), unit))  # type: ignore[call-overload]
    if isinstance(value, timedelta):
        return (f"-{-value}" if value.days < 0 else str(value)).replace(",", "")
    return str(value).replace("+00:00", " UTC")


class ConditionFormatter:
    """Formats tests and conditions with the catalog `messages`, which subclasses may replace."""

    messages = RULE_MESSAGES

    def __init__(
        self,
        named_columns: NamedColumns,
        decimals: int = 0,
        operators: tuple[str, str] = ("<=", ">"),
    ) -> None:
        self.names = [escape_unprintable(name) for name in named_columns.names]
        self.columns = named_columns.columns
        self._decimals, self.operators = decimals, operators
        self.get_category_texts = cache(self._format_category_texts)
        features = (
            named_columns.features_with_missing if isinstance(named_columns, NamedTree) else None
        )
        # Text omits where missing values go for the other features, which had none in training.
        self.features_with_missing = frozenset(
            range(len(self.names)) if features is None else features
        )

    def translate(self, key: str, /, **fields: object) -> str:
        """Format the message `key`, or its variant `_one` if `count` is 1."""
        if fields.get("count") == 1 and f"{key}_one" in self.messages:
            key += "_one"
        return self.messages[key].format_map(fields)

    def format_missing_fraction(self, fraction: float) -> str:
        """Return the phrase for the missing values of which `fraction` take a branch."""
        if fraction == 1:
            return self.translate("missing_all")
        return self.translate("missing_some", fraction=format_percent(fraction))

    def _format_category_texts(self, feature: int) -> list[str]:
        categories = self.columns[feature].labels
        is_mixed = len(set(map(type, categories))) > 1
        return [
            repr(category)
            if isinstance(category, str)
            and (is_mixed or not category.isprintable() or _NEEDS_QUOTES.search(category))
            else str(category)
            for category in categories
        ]

    def format_threshold(self, feature: int, threshold: float) -> str:
        column = self.columns[feature]
        if column.kind in TIME_KINDS:
            return _format_time_threshold(threshold, column)
        if column.labels:
            left_indices = [index for index, code in enumerate(column.codes) if code <= threshold]
            return self.get_category_texts(feature)[left_indices[-1]]
        return format_exact(threshold, self._decimals)

    def format_category_list(self, feature: int, indices: Sequence[int]) -> str:
        categories = self.get_category_texts(feature)
        return ", ".join([categories[index] for index in sorted(indices)])

    def format_membership(
        self, feature: int, indices: Sequence[int], *, negated: bool = False
    ) -> str:
        return self.translate(
            "non_membership" if negated else "membership",
            name=self.names[feature],
            categories=self.format_category_list(feature, indices),
            count=len(indices),
        )

    def format_test(self, test: SplitTest) -> str:
        if isinstance(test, MembershipTest):
            return self.format_membership(test.feature, test.accepted)
        feature, threshold, is_greater = test
        name = self.names[feature]
        if threshold == math.inf and not is_greater:
            return self.translate("is_present", name=name)
        if threshold == math.inf:
            return f"{name} {self.operators[is_greater]} inf"
        return f"{name} {self.operators[is_greater]} {self.format_threshold(feature, threshold)}"

    def format_condition_parts(self, condition: Condition) -> tuple[str, str]:
        """Return the primary test, and the text for missing values, or "" if that is omitted."""
        tests, fraction = condition
        primary_test = tests[0]
        if not (
            primary_test.feature in self.features_with_missing or rejects_all_values(primary_test)
        ):
            return self.format_test(primary_test), ""
        if len(tests) > 1:
            fallbacks = [*map(self.format_test, tests[1:]), *["here"] * (fraction == 1)]
            return self.format_test(primary_test), f"[if missing: {'; then '.join(fallbacks)}]"
        if fraction == 0:
            return self.format_test(primary_test), ""
        missing = self.format_missing_fraction(fraction)
        if fraction == 1 and rejects_all_values(primary_test):
            name = self.names[primary_test.feature]
            return self.translate("only_missing", name=name, missing=missing), ""
        return self.format_test(primary_test), self.translate("or_missing", missing=missing)

    def format_condition(self, condition: Condition) -> str:
        test, missing_text = self.format_condition_parts(condition)
        return f"{test} {missing_text}" if missing_text else test
