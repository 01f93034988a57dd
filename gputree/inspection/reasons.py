"""An ensemble's top reasons for each row: the features with the largest SHAP values, as text."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from gputree.data.schema import Column
from gputree.data.table import Table, gather_columns, take_rows
from gputree.formatting.conditions import group_categories_by_code
from gputree.formatting.text import ConditionFormatter, format_significant
from gputree.inspection.shap_values import get_shap_features, write_shap_values
from gputree.inspection.tree_outputs import TreeOutput
from gputree_kernels.core.arrays import Array, get_namespace, to_host

NO_REASON = "no feature contributes"
CHUNK_ELEMENTS = 2**22  # The SHAP values are computed for this many rows times features at a time.
MAX_LISTED_CATEGORIES = 5  # Of those that share a code.


class _NamedColumns(NamedTuple):
    names: list[str]
    columns: tuple[Column, ...]


class ReasonFormatter:
    """Formats the values of features, and lists the most important ones of each row."""

    def __init__(self, names: list[str], columns: tuple[Column, ...], n_reasons: int) -> None:
        self._formatter = ConditionFormatter(_NamedColumns(names, columns))
        self._n_reasons = n_reasons
        self._get_categories_by_code = cache(lambda index: group_categories_by_code(columns[index]))

    def list_reasons(
        self, output: TreeOutput, table: Table, rows: Array, n_jobs: int | None
    ) -> list[str]:
        """Return the text of each of `rows`, which are indices into `table`."""
        features = get_shap_features(output.trees)
        texts, chunk_size = [], max(CHUNK_ELEMENTS // len(features), 1)
        for start in range(0, len(rows), chunk_size):
            chunk = take_rows(table, rows[start : start + chunk_size])
            shap_values = get_namespace(chunk.blocks[0]).zeros((len(features), chunk.n_rows))
            write_shap_values(output, chunk, n_jobs, shap_values, np.arange(len(features)))
            texts += self._format_rows(to_host(shap_values), features, chunk)
        return texts

    def _format_rows(self, shap_values: Array, row_features: Array, table: Table) -> list[str]:
        order = np.argsort(-np.abs(shap_values), axis=0, kind="stable")[: self._n_reasons]
        features, contributions = row_features[order], np.take_along_axis(shap_values, order, 0)
        # A feature can contribute exactly 0 and still get a rounding error.
        is_listed = np.abs(contributions) > 1e-12 * np.abs(contributions[0])
        terms, used_features = np.empty(features.shape, object), np.unique(features)
        for feature, values in zip(
            used_features.tolist(), gather_columns(table, used_features), strict=True
        ):
            ranks, rows = np.nonzero(features == feature)
            distinct, inverse = np.unique(values[rows], return_inverse=True)
            texts = [self._format_value(feature, value) for value in distinct.tolist()]
            terms[ranks, rows] = np.array(texts, object)[inverse]
        terms[is_listed] += np.array(
            list(map(_format_contribution, contributions[is_listed].tolist())), object
        )
        return [
            "; ".join(row_terms[:count]) or NO_REASON
            for row_terms, count in zip(terms.T.tolist(), is_listed.sum(0).tolist(), strict=True)
        ]

    def _format_value(self, feature: int, value: float) -> str:
        formatter = self._formatter
        name, column = formatter.names[feature], formatter.columns[feature]
        if value != value:
            return f"{name} is missing" + " or unknown" * column.is_categorical
        if column.is_categorical:
            indices = self._get_categories_by_code(feature)[int(value)]
            if len(indices) > MAX_LISTED_CATEGORIES:
                return f"{name} is one of {len(indices):,} merged categories"
            return formatter.format_membership(feature, indices)
        if column.kind == "number":
            return f"{name} = {format_significant(value, 7)}"
        return f"{name} = {formatter.format_threshold(feature, value)}"


def _format_contribution(value: float) -> str:
    return f" ({'+' * (value > 0)}{format_significant(value, 3)})"
