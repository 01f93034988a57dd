"""Pairing the rows of `y` and `sample_weight` with the partitions of X.

Dask reorders rows: `from_pandas` sorts them by index. So rows are paired by index where both sides
have one, and by position only if the Dask graphs show no operation that may have reordered them.
"""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr._expr import Fused, ResetIndex, Sample
from dask.dataframe.dask_expr._merge import JoinRecursive, Merge
from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues, ShuffleBase
from dask.dataframe.dask_expr.io import FromGraph, FromPandas
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed

from gputree.data.adapters.dask import is_dask_collection, is_dask_frame
from gputree.data.adapters.vectors import check_length, read_values
from gputree.distributed.partitions import (
    check_dimensions,
    delay,
    gather_delayed,
    split_partitions,
    wait_for_cluster,
)

FRAME_PARTITION_PREFIX = "gputree-frame-partition"
# In the layer names of an array from `values`, `to_dask_array`, `to_records` or a prediction.
_FRAME_LAYER_MARKERS = ("values-", "to_records-", FRAME_PARTITION_PREFIX)
_REORDERING_EXPRESSIONS = (BaseSetIndexSortValues, JoinRecursive, Merge, Sample, ShuffleBase)


def may_be_reordered(values: Any) -> bool:
    """Whether `values` is a Dask data frame or series that Dask may have sorted or shuffled."""
    return is_dask_frame(values) and any(map(_may_reorder, values.expr.walk()))


def is_renumbered(values: Any) -> bool:
    """Whether Dask has replaced the index of a data frame or series with row numbers."""
    return is_dask_frame(values) and any(
        isinstance(expression, Merge | ResetIndex) for expression in values.expr.walk()
    )


def is_array_from_frame(values: Any) -> bool:
    """Whether `values` is a Dask array in the row order of a Dask data frame."""
    return isinstance(values, da.Array) and any(
        marker in str(name) for name in values.dask.layers for marker in _FRAME_LAYER_MARKERS
    )


def _may_reorder(expression: Any) -> bool:
    if isinstance(expression, FromPandas):
        return expression.sort and not expression.operand("frame").index.is_monotonic_increasing
    if isinstance(expression, FromGraph | Fused):
        # `persist` and `optimize` hide the source. Known divisions mean a sorted index, which
        # a frame made from an array has without any sort.
        return expression.known_divisions and "array" not in expression._name
    return isinstance(expression, _REORDERING_EXPRESSIONS)


class _IndexSummary(NamedTuple):
    """The length and the index hashes of one partition."""

    row_count: int
    range_start: int | None = None  # The first label, if the labels are consecutive integers.
    hash_sum: int = 0
    weighted_hash_sum: int = 0  # Each label's hash times its position.


class _Input(NamedTuple):
    name: str
    values: Any
    partitions: list[Any]  # Delayed. An in-memory input has one.
    summaries: list[_IndexSummary]

    @property
    def offsets(self) -> list[int]:
        return list(accumulate((summary.row_count for summary in self.summaries), initial=0))

    @property
    def index_checksum(self) -> int:
        """Depends on the labels and their order, and not on the partitioning."""
        terms = zip(self.summaries, self.offsets, strict=False)
        return (
            sum(
                summary.weighted_hash_sum + (offset + 1) * summary.hash_sum
                for summary, offset in terms
            )
            % 2**64
        )

    @property
    def has_default_index(self) -> bool:
        """Whether the labels only count rows: overall, or per partition as in `dd.read_csv`."""
        terms = zip(self.summaries, self.offsets, strict=False)
        return all(
            summary.row_count == 0 or summary.range_start in (0, offset)
            for summary, offset in terms
        )


def align_partitions(X: Any, y: Any, sample_weight: Any, suffix: str = "") -> list[tuple[Any, ...]]:
    """Return the delayed X, y and sample_weight of each partition of X."""
    return align_arguments(X, {"y": y, "sample_weight": sample_weight}, suffix)


def align_arguments(X: Any, arguments: dict[str, Any], suffix: str = "") -> list[tuple[Any, ...]]:
    """Return each delayed partition of X, followed by its rows of each of `arguments`.

    Error messages append `suffix` to the parameter names.
    """
    check_dimensions(X)
    if not any(map(is_dask_collection, (X, *arguments.values()))):
        return [tuple(map(delay, (X, *arguments.values())))]
    arguments = {name + suffix: values for name, values in arguments.items()}
    per_row = {
        name: values
        if is_dask_collection(values) or _has_index(values)
        else read_values(values, name)
        for name, values in arguments.items()
    }
    per_row = {name: values for name, values in per_row.items() if values.ndim}
    features, *inputs = _summarize_inputs({f"X{suffix}": X} | per_row)
    for other in inputs:
        check_length(other.offsets[-1], features.offsets[-1], other.name)

    aligned, is_reordered = {}, False
    # Inputs with an index go first: they can show that X has another row order than the caller's.
    for other in sorted(inputs, key=lambda other: not _are_both_indexed(features, other)):
        is_indexed = _are_both_indexed(features, other)
        if is_indexed and other.index_checksum == features.index_checksum:
            aligned[other.name] = _match_partitions(_repartition(other, features), features)
        elif is_indexed and not (features.has_default_index and other.has_default_index):
            other, is_reordered = _reorder_by_index(other, features), True
            aligned[other.name] = _match_partitions(_repartition(other, features), features)
        else:
            _check_positional_pairing(features, other, is_reordered)
            aligned[other.name] = _repartition(other, features)
    partition_count = len(features.partitions)
    columns = [aligned.get(name, [value] * partition_count) for name, value in arguments.items()]
    return list(zip(features.partitions, *columns, strict=True))


def _has_index(values: Any) -> bool:
    return is_dask_frame(values) or hasattr(values, "iloc")


def _are_both_indexed(features: _Input, other: _Input) -> bool:
    if not (_has_index(features.values) and _has_index(other.values)):
        return False
    # Row numbers that Dask assigned say nothing about the row numbers of an in-memory input.
    has_row_numbers = features.has_default_index and other.has_default_index
    return is_dask_collection(other.values) or not (
        has_row_numbers and is_renumbered(features.values)
    )


def _get_index(partition: Any) -> pd.Index:
    index = partition.index
    return index if isinstance(index, pd.Index) else index.to_pandas()  # cuDF.


def _summarize_index(partition: Any) -> _IndexSummary:
    if not _has_index(partition):
        return _IndexSummary(partition.shape[0] if hasattr(partition, "shape") else len(partition))
    index = _get_index(partition)
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    positions = np.arange(len(index), dtype=np.uint64)
    start = int(index[0]) if len(index) and index.dtype.kind in "iu" and not index.hasnans else None
    is_range = start is not None and index.equals(pd.RangeIndex(start, start + len(index)))
    sums = int(hashes.sum()), int(hashes @ positions)
    return _IndexSummary(len(index), start if is_range else None, *sums)


def _summarize_inputs(named_values: dict[str, Any]) -> list[_Input]:
    """Summarize the inputs in one pass, so that a source that they share is read once."""
    wait_for_cluster()  # Dask itself computes, with no timeout, to plan a `set_index`.
    partitions, summaries = [], []
    for values in named_values.values():
        partitions.append(
            split_partitions(values) if is_dask_collection(values) else [delay(values)]
        )
        if not is_dask_collection(values):
            summaries.append([_summarize_index(values)])
        elif isinstance(values, da.Array) and not np.isnan(values.shape[0]):
            summaries.append(list(map(_IndexSummary, values.chunks[0])))
        else:
            summaries.append(list(map(delay(_summarize_index), partitions[-1])))
    pending = [
        summary
        for input_summaries in summaries
        for summary in input_summaries
        if isinstance(summary, Delayed)
    ]
    computed = iter(gather_delayed(pending))
    summaries = [
        [next(computed) if isinstance(summary, Delayed) else summary for summary in input_summaries]
        for input_summaries in summaries
    ]
    return list(map(_Input, named_values, named_values.values(), partitions, summaries))


def _check_positional_pairing(features: _Input, other: _Input, is_reordered: bool) -> None:
    X, values = features.values, other.values
    if is_array_from_frame(X):
        is_safe = (
            is_dask_collection(values)
            or not _has_index(values)
            or values.index.is_monotonic_increasing
        )
    else:
        is_reordered = is_reordered or may_be_reordered(X) or may_be_reordered(values)
        is_safe = is_array_from_frame(values) or not is_reordered
    if not is_safe:
        raise ValueError(
            f"{features.name} and {other.name} share no index to pair their rows by, and their row "
            "orders may differ: dd.from_pandas sorts by index, and set_index, merge and shuffle "
            f"reorder rows. Pass {features.name} as a data frame and {other.name} as a series with "
            "the same index, or use dd.from_pandas(..., sort=False)."
        )


def _find_positions(index: pd.Index, labels: pd.Index, name: str, features_name: str) -> Any:
    """Return the position in `index` of each of `labels`, which must be a permutation of it."""
    if not (index.is_unique and labels.is_unique):
        cause = f"the index of {features_name if index.is_unique else name} has duplicate labels"
    elif (positions := index.get_indexer(labels)).min(initial=0) < 0:
        cause = f"the index of {name} lacks the label {labels[positions < 0].tolist()[0]!r}"
    else:
        return positions
    raise ValueError(
        f"Cannot pair the rows of {features_name} and {name} by index: {cause}. Give both the same "
        "unique index before converting to Dask, or take both from one Dask data frame."
    )


def _reorder_by_index(other: _Input, features: _Input) -> _Input:
    """Return `other` in memory, in the row order of X. Of X, only the index is collected."""
    first_index, *other_indexes = gather_delayed(map(delay(_get_index), features.partitions))
    values = (
        concat(gather_delayed(other.partitions))
        if is_dask_collection(other.values)
        else other.values
    )
    positions = _find_positions(
        _get_index(values), first_index.append(other_indexes), other.name, features.name
    )
    return other._replace(values=values.iloc[positions])


def _match_partitions(partitions: list[Any], features: _Input) -> list[Any]:
    """After a shuffle, the row order within a partition can change each time it is computed."""
    return list(map(delay(_match_index), partitions, features.partitions))


def _match_index(values: Any, X: Any) -> Any:
    index, labels = _get_index(values), _get_index(X)
    if index.equals(labels):
        return values
    return values.iloc[_find_positions(index, labels, "y or sample_weight", "X")]


def _repartition(other: _Input, features: _Input) -> list[Any]:
    """Return `other` by position, with the partition lengths of X."""
    spans, offsets = list(pairwise(features.offsets)), other.offsets
    if not is_dask_collection(other.values):
        return [delay(_slice_rows(other.values, *span)) for span in spans]
    if offsets == features.offsets:
        return other.partitions
    partitions = []
    for start, stop in spans:
        first_partition = int(np.searchsorted(offsets[1:-1], start, "right"))
        last_partition = max(first_partition, int(np.searchsorted(offsets[1:-1], stop)))
        slices = [
            delay(_slice_rows)(
                other.partitions[index], max(start - offsets[index], 0), stop - offsets[index]
            )
            for index in range(first_partition, last_partition + 1)
        ]
        partitions.append(delay(concat if _has_index(other.values) else np.concatenate)(slices))
    return partitions


def _slice_rows(values: Any, start: int, stop: int) -> Any:
    # A copy, or pickling the slice of an Arrow column would include the whole column.
    return values.take(np.arange(start, min(stop, len(values))), axis=0)
