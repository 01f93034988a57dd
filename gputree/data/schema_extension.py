"""Extension of a fitted schema by the categories of a warm start's new data."""

from __future__ import annotations

from collections import Counter
from itertools import count
from typing import Any

from gputree.data import categories
from gputree.data.adapters.columns import ColumnParseOptions, read_column_data
from gputree.data.adapters.dictionary import DictionaryEncodedColumn
from gputree.data.adapters.source import Source
from gputree.data.schema import Category, Column, Schema
from gputree_kernels.core.arrays import Array


def extend_schema(
    schema: Schema, source: Source, min_category_size: int, positive_weight_mask: Array | None
) -> Schema:
    """Return `schema` with the categories of `source` added. No column changes its kind."""
    columns = list(schema.columns)
    for index, column in enumerate(schema.columns):
        if not column.is_categorical:
            continue
        options = ColumnParseOptions(
            source.column_names[index], training=column.kind == "ordered", is_categorical=True
        )
        column_data = read_column_data(source.get_column(index), options)
        if not isinstance(column_data, DictionaryEncodedColumn):
            continue
        data = categories.normalize_categories(
            categories.match_intervals(column_data, column), options.description
        )
        sample_counts = categories.count_category_samples(data, positive_weight_mask)
        if column.kind == "ordered":
            columns[index] = _extend_order(column, data, sample_counts, options.description)
        else:
            columns[index] = _extend_categories(column, sample_counts, min_category_size)
    return schema._replace(columns=tuple(columns))


def _extend_categories(column: Column, sample_counts: dict[Category, int], min_size: int) -> Column:
    """Existing codes stay valid. A category that is no longer rare leaves its shared code."""
    codes: dict[Any, int] = dict(column.code_by_category)
    category_counts, unused_codes = Counter(column.codes), count(column.n_categories)
    rare_categories = []
    for category in categories.sort_categories(sample_counts):
        if sample_counts[category] < min_size:
            if category not in codes:
                rare_categories.append(category)
        elif category not in codes:
            codes[category] = next(unused_codes)
        elif category_counts[codes[category]] > 1:
            category_counts[codes[category]] -= 1
            codes[category] = next(unused_codes)
    codes |= dict.fromkeys(rare_categories, next(unused_codes))
    labels = categories.sort_categories(codes)
    return column._replace(labels=labels, codes=tuple(map(codes.__getitem__, labels)))


def _extend_order(
    column: Column,
    data: DictionaryEncodedColumn,
    sample_counts: dict[Category, int],
    description: str,
) -> Column:
    unseen = [category for category in sample_counts if category not in column.code_by_category]
    if not unseen:
        return column
    extended = categories.fit_ordered_column(data)
    retained = tuple(
        category for category in extended.labels if category in column.code_by_category
    )
    if data.kind != "ordered" or retained != column.labels:
        raise ValueError(
            f"{description} holds the new category {unseen[0]!r}. With warm_start=True, its "
            "type must be ordered and list the fitted categories in their fitted order: "
            f"{column.labels!r}."
        )
    return extended
