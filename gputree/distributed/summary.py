"""Summarizing a partitioned data set: its classes, schema, weights and positive class.

Workers summarize their partitions, and the summaries are merged. The results equal those of the
same samples in memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from gputree.data.adapters.columns import ColumnParseOptions, read_column_data
from gputree.data.adapters.dictionary import DictionaryEncodedColumn
from gputree.data.adapters.source import open_source
from gputree.data.adapters.temporal import TemporalColumn
from gputree.data.categories import (
    count_category_samples,
    fit_ordered_column,
    has_bytes,
    normalize_categories,
)
from gputree.data.encoding import (
    CategoryOptions,
    check_temporal_column,
    emit_column_warnings,
    infer_column_type,
)
from gputree.data.schema import NUMERIC_COLUMN, Category, Column, Schema
from gputree.data.targets import (
    encode_classes,
    match_classes,
    needs_class_totals,
    read_regression_targets,
    select_positive_index,
)
from gputree.data.weights import apply_class_weights, read_sample_weights, sum_class_weights
from gputree.distributed.partitions import compute_delayed, delay, reduce_delayed
from gputree.training.state.weights import WeightStatistics
from gputree_kernels.core.arrays import Array, to_host

NO_SAMPLES_MESSAGE = "X is empty, or sample_weight is zero for every row."


def count_classes(y: Any, weights: Any) -> list[tuple[Array, Array]] | None:
    """Return each output's classes in a partition, with their total weights or sample counts."""
    if len(y) == 0:
        return None
    classes, encoded_targets = encode_classes(y, len(y))
    outputs = to_host(encoded_targets).reshape(len(y), -1).T
    if weights is not None:
        weights = read_sample_weights(weights, len(y), allow_all_zero=True)
    return [
        (labels, sum_class_weights(class_indices, weights, len(labels)))
        for labels, class_indices in zip(classes, outputs, strict=True)
    ]


def merge_classes(partitions: Sequence[list[tuple[Array, Array]] | None]) -> Any:
    merged = []
    for output in zip(*filter(None, partitions), strict=True):
        labels, partial_totals = map(np.concatenate, zip(*output, strict=True))
        (classes,), class_indices = encode_classes(labels, len(labels))
        totals = np.zeros(len(classes), partial_totals.dtype)
        np.add.at(totals, class_indices, partial_totals)
        merged.append((classes, totals))
    return merged or None


class TargetEncoding(NamedTuple):
    """Converts a partition's y and sample_weight to the targets and weights of `TrainingConfig`."""

    classes: tuple[Array, ...]
    class_weight: Any  # With "balanced" already resolved to dicts.

    def encode_targets(self, n_rows: int, y: Any, weights: Any) -> tuple[Array, Array | None]:
        if self.classes:
            targets = to_host(match_classes(y, n_rows, self.classes))
        else:
            targets = to_host(read_regression_targets(y, n_rows))
        if weights is not None:
            weights = to_host(read_sample_weights(weights, n_rows, allow_all_zero=True))
        if self.class_weight is not None:
            weights = apply_class_weights(self.class_weight, self.classes, targets, weights, True)
        return targets, weights


class CategoryCounts(NamedTuple):
    """The sample count of each category of a column."""

    kind: str
    counts: Counter[Category]
    is_bytes: bool


class PartitionSummary(NamedTuple):
    n_rows: int  # Samples with weight > 0.
    weight_statistics: WeightStatistics | None
    target_range: Array  # The minimum and maximum of each output.
    # None for a column that has only missing values so far.
    columns: list[Column | CategoryCounts | None]
    column_names: Sequence[object]
    names: tuple[str, ...] | None


def summarize_partition(
    X: Any,
    y: Any,
    weights: Any,
    target_encoding: TargetEncoding,
    categorical_indices: frozenset[int] | None,
) -> PartitionSummary | None:
    """Return None if no sample has weight > 0. `categorical_indices=None` skips the columns."""
    if len(X) == 0 == len(y):
        return None
    source = open_source(X)
    targets, weights = target_encoding.encode_targets(source.n_rows, y, weights)
    positive_weight_mask = None if weights is None else weights > 0
    targets = targets if positive_weight_mask is None else targets[positive_weight_mask]
    if len(targets) == 0:
        return None
    columns = [
        _summarize_column(
            source.get_column(index),
            ColumnParseOptions(column_name, True, index in categorical_indices),
            positive_weight_mask,
        )
        for index, column_name in enumerate(source.column_names)
        if categorical_indices is not None
    ]
    weight_statistics = None if weights is None else WeightStatistics.from_weights(weights)
    target_range = np.stack([targets.min(axis=0), targets.max(axis=0)])
    return PartitionSummary(
        len(targets), weight_statistics, target_range, columns, source.column_names, source.names
    )


def _summarize_column(
    values: Any, parse_options: ColumnParseOptions, positive_weight_mask: Array | None
) -> Column | CategoryCounts | None:
    column_data = read_column_data(values, parse_options)
    if isinstance(column_data, TemporalColumn):
        check_temporal_column(parse_options)
        return column_data.column
    if not isinstance(column_data, DictionaryEncodedColumn):
        return (
            None
            if column_data[0] != column_data[0] and (column_data != column_data).all()
            else NUMERIC_COLUMN
        )
    encoded = normalize_categories(
        column_data._replace(indices=to_host(column_data.indices)), parse_options.description
    )
    if encoded.kind == "ordered":
        return fit_ordered_column(encoded)._replace(is_bytes=has_bytes(column_data))
    return CategoryCounts(
        encoded.kind,
        Counter(count_category_samples(encoded, positive_weight_mask)),
        has_bytes(column_data),
    )


def merge_partition_summaries(
    summaries: Sequence[PartitionSummary | None],
) -> PartitionSummary | None:
    return (
        reduce(_merge_summary_pair, non_empty)
        if (non_empty := list(filter(None, summaries)))
        else None
    )


def _merge_summary_pair(first: PartitionSummary, second: PartitionSummary) -> PartitionSummary:
    if list(first.column_names) != list(second.column_names):
        raise ValueError("The partitions of X do not all have the same columns.")
    both_ranges = np.concatenate([first.target_range, second.target_range])
    return first._replace(
        n_rows=first.n_rows + second.n_rows,
        weight_statistics=first.weight_statistics
        and second.weight_statistics
        and first.weight_statistics.merge(second.weight_statistics),
        target_range=np.stack([both_ranges.min(axis=0), both_ranges.max(axis=0)]),
        columns=list(map(_merge_columns, first.columns, second.columns, first.column_names)),
    )


def _merge_columns(first: Any, second: Any, column_name: object) -> Column | CategoryCounts | None:
    if isinstance(first, CategoryCounts) and isinstance(second, CategoryCounts):
        kind = first.kind if first.counts else second.kind
        return CategoryCounts(kind, first.counts + second.counts, first.is_bytes or second.is_bytes)
    for column, other in ((first, second), (second, first)):
        if other is None or (
            isinstance(other, CategoryCounts) and not other.counts and column is not None
        ):
            return column  # type: ignore[no-any-return]
    if first != second:
        raise ValueError(
            f"Column {column_name!r} of X differs between partitions in its type, or in its "
            "ordered categories. Give it one type, with known categories."
        )
    return first  # type: ignore[no-any-return]


def build_schema(summary: PartitionSummary, category_options: CategoryOptions) -> Schema:
    columns, column_warnings = [], {}
    for index, (column_summary, column_name) in enumerate(
        zip(summary.columns, summary.column_names, strict=True)
    ):
        if isinstance(column_summary, CategoryCounts):
            parse_options = ColumnParseOptions(
                column_name, True, index in (category_options.feature_indices or ())
            )
            column, column_warnings[index] = infer_column_type(
                column_summary.counts, column_summary.kind, parse_options, category_options
            )
            column_summary = column._replace(
                is_bytes=column_summary.is_bytes and column.is_categorical
            )
        columns.append(column_summary or NUMERIC_COLUMN)
    emit_column_warnings(column_warnings, summary.column_names)
    return Schema(tuple(columns), summary.names)


def compute_positive_index(
    client: Client, partitions: list[tuple[Any, ...]], classes: tuple[Array, ...]
) -> int | None:
    """`partitions` has X, y and sample_weight for each partition."""
    totals = None
    if needs_class_totals(classes):
        target_encoding = delay(TargetEncoding(classes, None))
        tasks = [
            delay(_sum_class_weights)(target_encoding, y, weights) for _, y, weights in partitions
        ]
        totals = compute_delayed(client, reduce_delayed(tasks, sum))
    return select_positive_index(classes, np.arange(2), totals)


def _sum_class_weights(target_encoding: TargetEncoding, y: Any, sample_weight: Any) -> Array:
    if len(y) == 0:
        return np.zeros(2)
    targets, weights = target_encoding.encode_targets(len(y), y, sample_weight)
    return np.bincount(targets.ravel(), weights, 2)
