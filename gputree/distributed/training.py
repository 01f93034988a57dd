"""`fit` on Dask collections: summarize the partitions, encode them, and train on their workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client

from gputree.data.adapters.source import get_feature_names
from gputree.data.encoding import CategoryOptions
from gputree.data.limits import check_class_count
from gputree.data.table import Table
from gputree.data.weights import compute_balanced_weights
from gputree.distributed.alignment import align_arguments
from gputree.distributed.coordinator import (
    PersistedPartitions,
    TrainFunction,
    TrainingTask,
    grow_on_workers,
)
from gputree.distributed.encoding import PartitionReader, get_features_with_missing
from gputree.distributed.holdout import (
    FoldFunction,
    Partitions,
    assign_partition_folds,
    split_validation_partitions,
)
from gputree.distributed.partitions import (
    compute_delayed,
    delay,
    find_client,
    gather_delayed,
    reduce_delayed,
    submit_tasks,
    wait_for_futures,
)
from gputree.distributed.quantization import find_global_bin_edges, merge_range_summaries
from gputree.distributed.summary import (
    NO_SAMPLES_MESSAGE,
    PartitionSummary,
    TargetEncoding,
    build_schema,
    compute_positive_index,
    count_classes,
    merge_classes,
    merge_partition_summaries,
    summarize_partition,
)
from gputree.training.ensemble.folds import EXACT_SEARCH_BINS
from gputree.training.quantization import get_bin_ranges
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.layout import MAX_SAMPLES


class ClusterConfig(NamedTuple):
    """What `fit_on_cluster` needs to know about an estimator. It stays on the client."""

    estimator_name: str  # For error messages.
    is_classifier: bool
    class_weight: Any
    balances_weighted_totals: bool  # Whether class_weight="balanced" sums sample_weight.
    # Takes the column count, the column names and the row count.
    make_category_options: Callable[[int, tuple[str, ...] | None, int], CategoryOptions]
    # Takes the table, schema, classes, targets, weights, row count and positive class index.
    prepare_training: Callable[..., tuple[TrainingConfig, TrainFunction]]
    track_progress: Callable[[], AbstractContextManager[Callable[[int], Any]]]
    make_folds: FoldFunction | None  # For `ccp_alpha="cv"`.
    # Takes the row count. None if no samples are held out for early stopping.
    choose_validation_fraction: Callable[[int], float | None] | None
    has_trial_fits: bool  # Whether boosting cross-validates its `"auto"` parameters.


def fit_on_cluster(
    cluster_config: ClusterConfig, data: tuple[Any, ...], validation_data: tuple[Any, ...] | None
) -> Any:
    """Return the result of the training function on the worker of rank 0.

    `data` and `validation_data` are each X, y and sample_weight, and optionally an offset.
    """
    X, y, *_ = data
    if y is None:
        raise ValueError("y should be a 1d array with one target per row, but it is None.")
    client, (partitions, offsets) = find_client(), _align_data(data, "")
    target_encoding = _learn_target_encoding(client, cluster_config, partitions)
    column_names = range(X.shape[1]) if isinstance(X, da.Array) else list(X.columns)
    category_options = cluster_config.make_category_options(
        len(column_names), get_feature_names(list(column_names)), MAX_SAMPLES
    )
    summary = _summarize_partitions(client, partitions, target_encoding, category_options)
    if summary.n_rows > MAX_SAMPLES:
        raise ValueError(f"X has {summary.n_rows:,} rows, and the limit is {MAX_SAMPLES:,}.")
    if target_encoding.classes:
        check_class_count(max(map(len, target_encoding.classes)), summary.n_rows)
    schema = build_schema(summary, category_options)
    table = Table((), summary.n_rows, len(column_names), schema.names, schema.n_categories)
    positive_index = compute_positive_index(client, partitions, target_encoding.classes)
    # The checks read only the targets' minimum and maximum, so the range replaces the targets.
    config, train = cluster_config.prepare_training(
        table,
        schema,
        target_encoding.classes,
        summary.target_range,
        None,
        summary.n_rows,
        positive_index,
    )
    reader = PartitionReader(
        schema, target_encoding, summary.weight_statistics, cluster_config.estimator_name
    )
    folds = held_out = None
    if make_folds := cluster_config.make_folds:
        folds = assign_partition_folds(partitions, target_encoding, make_folds)
    if choose_fraction := cluster_config.choose_validation_fraction:
        partitions, held_out = split_validation_partitions(
            partitions, target_encoding, choose_fraction, config.seed
        )
        reader = _adapt_to_weights(client, reader, partitions) if held_out else reader
    task = TrainingTask(train, config, schema)
    if config.max_bins:
        edges = _compute_bin_edges(client, partitions, reader, config.max_bins)
        task = task._replace(bin_ranges=get_bin_ranges(edges))
        delayed = _map_partitions(
            PartitionReader.bin_partition, reader, partitions, edges, folds is not None
        )
    else:
        if cluster_config.has_trial_fits and not (held_out or validation_data):
            edges = _compute_bin_edges(client, partitions, reader, EXACT_SEARCH_BINS)
            task = task._replace(trial_edges=edges)
        delayed = _map_partitions(PartitionReader.encode_partition, reader, partitions)
    with ExitStack() as stack:
        delayed = _attach_offsets(reader, delayed, partitions, offsets)
        training = stack.enter_context(_persist_partitions(client, reader, delayed))
        validation = None
        if validation_data is not None or held_out:
            partitions, offsets = (
                _align_data(validation_data, "_val")
                if validation_data
                else (held_out or [], offsets)
            )
            reader = _adapt_to_weights(client, reader, partitions)
            delayed = _map_partitions(PartitionReader.encode_partition, reader, partitions)
            delayed = _attach_offsets(reader, delayed, partitions, offsets)
            validation = stack.enter_context(_persist_partitions(client, reader, delayed))
        futures = training.futures + (validation.futures if validation and held_out else [])
        features = set().union(*gather_delayed(map(delay(get_features_with_missing), futures)))
        task = task._replace(schema=schema._replace(features_with_missing=tuple(sorted(features))))
        report_progress = stack.enter_context(cluster_config.track_progress())
        training = training._replace(folds=folds)
        return grow_on_workers(client, task, training, validation, report_progress)


def _adapt_to_weights(
    client: Client, reader: PartitionReader, partitions: Partitions
) -> PartitionReader:
    summary = _summarize_partitions(client, partitions, reader.target_encoding, None)
    return reader._replace(weight_statistics=summary.weight_statistics)


def _align_data(data: tuple[Any, ...], suffix: str) -> tuple[Partitions, list[Any]]:
    """Return each partition's X, y and sample_weight, and the offsets if there are any."""
    X, y, sample_weight, offset = (*data, None)[:4]
    arguments = {"y": y, "sample_weight": sample_weight, "offset": offset}
    partitions = align_arguments(X, arguments, suffix)
    offsets = [] if offset is None else [partition[3] for partition in partitions]
    return [partition[:3] for partition in partitions], offsets


def _attach_offsets(
    reader: PartitionReader,
    encoded: list[Any],
    partitions: Partitions,
    offsets: list[Any],
) -> list[Any]:
    if not offsets:
        return encoded
    attach, delayed_reader = delay(PartitionReader.attach_offsets), delay(reader)
    return [
        attach(delayed_reader, result, *partition, offset)
        for result, partition, offset in zip(encoded, partitions, offsets, strict=True)
    ]


def _map_partitions(
    method: Any, reader: PartitionReader, partitions: Partitions, *args: Any
) -> list[Any]:
    delayed_shared, *arguments = map(delay, (reader, *args))
    return [delay(method)(delayed_shared, *partition, *arguments) for partition in partitions]


def _learn_target_encoding(
    client: Client, cluster_config: ClusterConfig, partitions: Partitions
) -> TargetEncoding:
    if not cluster_config.is_classifier:
        return TargetEncoding((), None)
    class_weight = cluster_config.class_weight
    uses_weights = isinstance(class_weight, str) and cluster_config.balances_weighted_totals
    class_counts = [
        delay(count_classes)(y, weights if uses_weights else None) for _, y, weights in partitions
    ]
    outputs = compute_delayed(client, reduce_delayed(class_counts, merge_classes))
    if outputs is None:
        raise ValueError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    if isinstance(class_weight, str):
        class_weight = [
            dict(zip(labels.tolist(), compute_balanced_weights(totals).tolist(), strict=True))
            for labels, totals in outputs
        ]
    return TargetEncoding(tuple(labels for labels, _ in outputs), class_weight)


def _summarize_partitions(
    client: Client,
    partitions: Partitions,
    target_encoding: TargetEncoding,
    category_options: CategoryOptions | None,
) -> PartitionSummary:
    delayed_shared = (
        delay(target_encoding),
        delay(category_options and (category_options.feature_indices or frozenset())),
    )
    summaries = [
        delay(summarize_partition)(*partition, *delayed_shared) for partition in partitions
    ]
    summary: PartitionSummary | None = compute_delayed(
        client, reduce_delayed(summaries, merge_partition_summaries)
    )
    if summary is None:
        raise ValueError(NO_SAMPLES_MESSAGE)
    return summary


def _compute_bin_edges(
    client: Client,
    partitions: Partitions,
    reader: PartitionReader,
    max_bins: int,
) -> list[np.ndarray]:
    def summarize(queries: list[np.ndarray]) -> Any:
        summaries = _map_partitions(
            PartitionReader.summarize_partition, reader, partitions, queries
        )
        return compute_delayed(client, reduce_delayed(summaries, merge_range_summaries))

    return find_global_bin_edges(int(reader.is_numeric.sum()), max_bins, summarize)


@contextmanager
def _persist_partitions(
    client: Client, reader: PartitionReader, delayed: list[Any]
) -> Iterator[PersistedPartitions]:
    with submit_tasks(client, delayed) as futures:
        wait_for_futures(client, futures)
        delayed_shared = delay(reader)
        sizes = gather_delayed(
            delay(PartitionReader.measure_partition)(delayed_shared, future) for future in futures
        )
        yield PersistedPartitions(futures, sizes, reader.weight_statistics)
