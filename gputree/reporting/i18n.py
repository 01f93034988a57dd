"""Localized text of the report: messages, numbers and rules.

The messages are in `languages/`. Text from the data passes through `RedactingFormatter`, which
replaces rare categories and classes with a placeholder.
"""

from __future__ import annotations

import math
import tomllib
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.resources import files

import numpy as np

from gputree.data.categories import is_categorical_id
from gputree.data.schema import Category
from gputree.data.table import Table
from gputree.formatting.clauses import Clause, RuleTerm
from gputree.formatting.conditions import Condition, TreeConditions
from gputree.formatting.named_tree import NamedColumns
from gputree.formatting.text import (
    ConditionFormatter,
    compute_required_digits,
    escape_unprintable,
    format_precise_percent,
    format_significant,
)
from gputree.reporting.context import ReportContext
from gputree.reporting.disclosure import find_rare_categories, is_rare_indicator

LANGUAGES = ("en", "zh")
MAX_LISTED_ITEMS = 12
UNDEFINED_TEXT = "\N{EN DASH}"


class RedactingFormatter(ConditionFormatter):
    """Formats text in a report's language, without the categories and names that it withholds."""

    def __init__(
        self,
        named_columns: NamedColumns,
        language: str,
        training_table: Table,
        category_counts: Mapping[int, Mapping[Category, float]],
        trained_count: int,
    ) -> None:
        super().__init__(named_columns, operators=("≤", ">"))
        source = files(__package__) / "languages" / f"{language}.toml"
        self.messages = tomllib.loads(source.read_text(encoding="utf-8"))
        self.language, self.event = language, ""
        self._training_table, self._trained_count = training_table, trained_count
        self._category_counts = category_counts
        self.withheld_features = {
            feature
            for feature, values in enumerate(training_table.get_columns())
            if self.columns[feature].kind == "number" and is_rare_indicator(values)
        }
        for feature in self.withheld_features:
            self.names[feature] = self.translate("withheld_column", number=feature + 1)

    def translate(self, key: str, /, **fields: object) -> str:
        return super().translate(key, event=self.event, **fields)

    def format_list(self, texts: Sequence[str]) -> str:
        shown = self.translate("comma").join(texts[:MAX_LISTED_ITEMS])
        hidden_count = len(texts) - MAX_LISTED_ITEMS
        return (
            self.translate("and_more", shown=shown, count=hidden_count)
            if hidden_count > 0
            else shown
        )

    @cached_property
    def id_features(self) -> set[int]:
        """The categorical features that identify samples. All their categories are withheld."""
        n_trained, columns = self._trained_count, self._training_table.get_columns()
        return {
            feature
            for feature, (column, codes) in enumerate(zip(self.columns, columns, strict=True))
            if column.is_categorical
            and is_categorical_id(
                self.names[feature], len(column.labels), round(n_trained * np.mean(codes == codes))
            )
        }

    @cached_property
    def withheld_categories(self) -> dict[int, set[int]]:
        """For each categorical feature, indices in `Column.labels`."""
        return {
            feature: find_rare_categories(
                self.columns[feature], {} if feature in self.id_features else row_counts
            )
            for feature, row_counts in self._category_counts.items()
        }

    def _format_category_texts(self, feature: int) -> list[str]:
        withheld = self.withheld_categories[feature]
        placeholder = self.translate("withheld_category")
        texts = enumerate(super()._format_category_texts(feature))
        return [placeholder if index in withheld else text for index, text in texts]

    def format_category_list(self, feature: int, indices: Sequence[int]) -> str:
        shown = sorted(set(indices) - self.withheld_categories[feature])
        texts = [self.get_category_texts(feature)[index] for index in shown]
        parts = [self.format_list(texts)] if texts else []
        if withheld_count := len(indices) - len(shown):
            parts.append(self.translate("withheld_categories", count=withheld_count))
        return self.translate("comma").join(parts)


class LocalizedFormatter(RedactingFormatter):
    """The formatter of a tree's report."""

    def __init__(self, context: ReportContext, language: str) -> None:
        self._context, self._conditions = context, TreeConditions(context.named_tree)
        self.is_rate = context.positive_class is not None
        super().__init__(
            context.named_tree,
            language,
            context.training.data.table,
            context.category_counts,
            int(context.named_tree.tree.n_node_samples[0]),
        )
        self.event = self.target = escape_unprintable(context.target)
        if context.positive_class is not None:
            self.event += f" = {self.format_class(context.positive_class)}"

    def translate(self, key: str, /, **fields: object) -> str:
        """Format the message `key`, or in regression its variant `_mean` if there is one."""
        if not self.is_rate and f"{key}_mean" in self.messages:
            key += "_mean"
        return super().translate(key, **fields)

    @cached_property
    def _digits(self) -> int:
        lowest, highest = np.quantile(self._context.training.values, [0.01, 0.99]).tolist()
        return compute_required_digits(lowest, highest, 3)

    def format_mean(self, value: float) -> str:
        """Format a class rate, or in regression a mean of the target."""
        if math.isnan(value):
            return UNDEFINED_TEXT
        return (
            format_precise_percent(value)
            if self.is_rate
            else format_significant(value, self._digits)
        )

    def format_class(self, index: int) -> str:
        if self._context.is_class_withheld(index):
            return self.messages["withheld_class"]
        return escape_unprintable(self._context.named_tree.classes[self._context.output][index])

    def format_rule(self, node: int, is_last_split_only: bool = False) -> list[RuleTerm]:
        """Return the conditions on the path to `node`, with one term per feature."""
        parents = self._context.named_tree.tree.parent
        path: list[Condition] = []
        while node:
            path.append(dict(self._conditions.get_branches(parents[node]))[node])
            node = parents[node]
        if is_last_split_only and path:
            feature = path[0].tests[0].feature
            path = [condition for condition in path if condition.tests[0].feature == feature]
            # Earlier splits stay for categories, so that none that they ruled out is listed.
            path = path if self.columns[feature].kind == "category" else path[:1]
        clauses: dict[int, Clause] = {}
        for condition in reversed(path):
            feature = condition.tests[0].feature
            clauses[feature] = clauses.get(feature, Clause(feature)).intersect(condition)
        terms = [clause.format_term(self) for clause in clauses.values()]
        return terms or [RuleTerm(self.translate("all_rows"), "")]
