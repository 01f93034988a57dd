"""The model as SQL in each dialect, unless that would disclose what the page withholds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from gputree.export.sql.dialects import DIALECTS
from gputree.export.sql.tree import to_sql
from gputree.reporting.context import ReportContext
from gputree.reporting.disclosure import MIN_CELL_SIZE, uses_categories
from gputree.reporting.i18n import LocalizedFormatter, RedactingFormatter

MAX_SQL_LEAVES = 500


class SqlQuery(NamedTuple):
    """The model as SQL for one engine, or the reason that it is omitted."""

    engine: str
    text: str
    error_message: str = ""


def omit_sql(formatter: RedactingFormatter, key: str, limit: int = MIN_CELL_SIZE) -> list[SqlQuery]:
    """Return the message `key` in place of the queries."""
    return [SqlQuery("", "", formatter.translate(key, limit=limit))]


def build_sql_queries(context: ReportContext, formatter: LocalizedFormatter) -> list[SqlQuery]:
    named_tree, options = context.named_tree, dict[str, Any](output=context.output)
    if named_tree.tree.n_leaves > MAX_SQL_LEAVES:
        return omit_sql(formatter, "sql_too_long", MAX_SQL_LEAVES)
    if formatter.id_features.intersection(named_tree.used_features):
        return omit_sql(formatter, "sql_has_ids")
    # A node without samples repeats its parent's value.
    if (context.is_small_node & (named_tree.tree.n_node_samples > 0)).any():
        return omit_sql(formatter, "sql_has_small_leaves")
    if formatter.withheld_features.intersection(named_tree.used_features) or uses_categories(
        named_tree, formatter.withheld_categories
    ):
        return omit_sql(formatter, "sql_has_rare_categories")
    if (index := context.positive_class) is not None:
        label = named_tree.classes[context.output][index]
        if context.is_class_withheld(index):  # The SQL names the class in a comment.
            classes = list(map(list, named_tree.classes))
            label = classes[context.output][index] = formatter.format_class(index)
            named_tree = replace(named_tree, classes=classes)
        options |= {"result": "probability", "label": label}
    return render_for_each_dialect(
        lambda dialect: to_sql(named_tree, dialect=dialect, **options), formatter
    )


def render_for_each_dialect(
    render_sql: Callable[[str], str], formatter: RedactingFormatter
) -> list[SqlQuery]:
    queries = []
    for name, dialect in DIALECTS.items():
        try:
            queries.append(SqlQuery(dialect.title, render_sql(name)))
        except ValueError as error:
            queries.append(
                SqlQuery(dialect.title, "", formatter.translate("sql_unsupported", reason=error))
            )
    return queries
