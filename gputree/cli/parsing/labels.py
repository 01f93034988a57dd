"""Matching text to categories and class labels.

Two *spellings* of a category are texts that `normalize_text` maps to the same value.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

import polars as pl

from gputree.cli.console import InputError, format_count, format_values, print_note
from gputree.cli.parsing.numbers import map_unique_values
from gputree.data.schema import Category, Column
from gputree.data.text_normalization import normalize_text

MAX_VARIANT_FRACTION = 0.1  # Of the rows that hold any spelling of a category.


def merge_spellings(text: pl.Series) -> pl.Series:
    """Replace each rare spelling by the common one that differs only in case or spacing.

    A category with several common spellings is unchanged: `AA`, `Aa` and `aa` are distinct.
    """
    groups: dict[str, list[tuple[str, int]]] = defaultdict(list)
    counts = text.drop_nulls().alias("spelling").value_counts()
    for spelling, count in counts.sort("count", "spelling", descending=[True, False]).iter_rows():
        groups[normalize_text(spelling)].append((spelling, count))
    replacements: dict[str, str] = {}
    distinct = []
    for (common, common_count), *variants in groups.values():
        total = common_count + sum(count for _, count in variants)
        max_count = min(max(MAX_VARIANT_FRACTION * total, 1), common_count - 1)
        if all(count <= max_count for _, count in variants):
            replacements |= {variant: common for variant, _ in variants}
        else:
            distinct.append([common, *(variant for variant, _ in variants)])
    if distinct:
        print_note(
            f"Column {text.name!r}: {format_values(distinct[0], 3)} are distinct categories, "
            "since no spelling is a rare variant of another."
        )
    if not replacements:
        return text
    _report_replacements(text.name, replacements)
    return text.replace(replacements)


def has_distinct_spellings(text: pl.Series) -> bool:
    """Whether two categories differ only in case or spacing."""
    categories = text.drop_nulls().unique().to_list()
    return len(set(map(normalize_text, categories))) < len(categories)


def collect_spellings(cells: pl.Series, categories: pl.Series) -> dict[str, str]:
    """Each cell's text that differs from the category that it was read as, with that category."""
    pairs = pl.DataFrame({"cell": cells, "category": categories})
    return dict(pairs.filter(pl.col("cell") != pl.col("category")).unique().iter_rows())


def match_categories(
    text: pl.Series, column: Column, is_exact: bool, report_unseen: bool = True
) -> pl.Series:
    """Map `text` to the categories of the fitted `column`, in their original types."""
    category_by_text = {str(category): category for category in column.labels}
    aliases = {} if is_exact else _build_aliases(column)
    category_by_number = {
        Decimal(str(category + 0)): category
        for category in column.labels
        if not isinstance(category, str)
    }
    unseen, replacements = [], {}

    def find_category(cell: str) -> Category | None:
        category = category_by_text.get(cell)
        if (
            category is None
            and (category := aliases.get(normalize_text(cell)))
            and isinstance(category, str)
        ):
            replacements[cell] = category
        if category is None and category_by_number:
            with contextlib.suppress(InvalidOperation, TypeError):
                category = category_by_number.get(Decimal(cell))
        if category is None:
            unseen.append(cell)
            return _parse_unseen(cell, column)
        return category

    dtype = pl.Object if len(column.category_types) > 1 else None
    categories = map_unique_values(
        text, lambda cells: pl.Series(list(map(find_category, cells)), dtype=dtype)
    )
    if replacements:
        _report_replacements(text.name, replacements)
    if unseen and report_unseen:
        cause = "no split of the model lists" if column.omitted_types else "training never saw"
        print_note(
            f"Column {text.name!r}: {cause} {format_values(sorted(unseen), 3)}, so the model "
            f"treats it as missing in {format_count(int(text.is_in(unseen).sum()), 'row')}."
        )
    return categories


def _parse_unseen(cell: str, column: Column) -> Category | None:
    """An unseen category in the column's type, for the report, or None if it has no such form."""
    if (
        column.omitted_types
        and int in column.category_types
        and re.fullmatch(r"-?[0-9]{1,18}", cell)
    ):
        return int(cell)
    return cell if column.category_types == {str} else None


def _report_replacements(name: str, replacements: dict[str, str]) -> None:
    variant, category = min(replacements.items())
    n_others = len(replacements) - 1
    others = f", and merged {format_count(n_others, 'more spelling')}" if n_others else ""
    print_note(
        f"Column {name!r}: read {variant!r} as {category!r}{others}. --exact-text disables this."
    )


def find_class_label(text: str, labels: Iterable[Any], option: str, description: str) -> Any:
    """Return the label whose string form is `text`. It may be a number or a boolean."""
    label_by_text = {str(label): label for label in labels}
    if text not in label_by_text:
        choices = format_values(list(label_by_text)) or "there are none"
        raise InputError(f"{option} must be one of {description}: {choices}.")
    return label_by_text[text]


def _build_aliases(column: Column) -> dict[str, Category]:
    """Map each normalized spelling to a category, if all categories with it have the same code."""
    pairs = [(normalize_text(str(category)), category) for category in column.labels]
    codes = [
        category for category in column.labels if isinstance(category, str) and category.isdecimal()
    ]
    if len(set(map(len, codes))) == 1:  # A spreadsheet strips the zeros from codes of one width.
        pairs += [(code.lstrip("0") or "0", code) for code in codes if code[0] == "0" != code]
    counts = Counter(
        alias
        for alias, _ in {(alias, column.code_by_category[category]) for alias, category in pairs}
    )
    return {alias: category for alias, category in pairs if counts[alias] == 1}
