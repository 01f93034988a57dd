"""Restoring the categories that `save` omitted, for analyses that refit on the training data."""

from __future__ import annotations

from copy import copy
from itertools import count
from typing import Any

from gputree.data.adapters.columns import ColumnParseOptions, read_column_data
from gputree.data.adapters.dictionary import DictionaryEncodedColumn
from gputree.data.adapters.source import open_source
from gputree.data.adapters.vectors import to_same_device
from gputree.data.categories import (
    count_category_samples,
    fit_categorical_column,
    fit_ordered_column,
    normalize_categories,
)
from gputree.data.schema import Column


def restore_categories(model: Any, X: Any, sample_weight: Any = None) -> Any:
    """Return a shallow copy of a loaded tree whose schema has every category of X.

    The copy predicts the same. Returns `model` itself if its schema is complete.
    """
    schema = getattr(model, "schema_", None)
    if schema is None or not any(column.omitted_types for column in schema.columns):
        return model
    weights = model._read_weights(sample_weight, model._read_table(X))
    source, columns = open_source(X), list(schema.columns)
    mask = None if weights is None else to_same_device(weights > 0, source.location)
    min_size = getattr(model, "min_category_size", 1)
    for index, column in enumerate(schema.columns):
        if not column.omitted_types:
            continue
        parse_options = ColumnParseOptions(source.column_names[index], True, True)
        encoded = read_column_data(source.get_column(index), parse_options)
        # A column with only missing values has no dictionary.
        if not isinstance(encoded, DictionaryEncodedColumn):
            continue
        encoded = normalize_categories(encoded, parse_options.description)
        if column.kind == encoded.kind == "ordered":
            columns[index] = fit_ordered_column(encoded)
        else:
            learned = fit_categorical_column(
                count_category_samples(encoded, mask), min_size, frozenset()
            )
            columns[index] = _merge_categories(column, learned)
    restored = copy(model)
    restored.schema_ = schema._replace(columns=tuple(columns))
    return restored


def _merge_categories(stored: Column, learned: Column) -> Column:
    """New categories fill the gaps in `stored.codes`, which reproduces the codes of training."""
    used_codes = set(stored.codes)
    free_codes = (code for code in count() if code not in used_codes)
    added = {
        category: code
        for category, code in learned.code_by_category.items()
        if category not in stored.code_by_category
    }
    new_codes = dict(zip(sorted(set(added.values())), free_codes, strict=False))
    codes: dict[Any, int] = {category: new_codes[code] for category, code in added.items()}
    return stored._replace(kind="category", omitted_types=()).add_categories(codes)
