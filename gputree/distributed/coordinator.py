"""Runs the grower in lockstep, as one Dask task on each worker that holds samples.

If a worker is lost, Dask recomputes its partitions elsewhere and a new *attempt* starts, from the
last checkpoint if there is one. The model does not depend on which worker holds which samples, so
it is the same.
"""

from __future__ import annotations

import contextlib
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from distributed import Client, get_worker, secede, wait
from distributed.protocol import pickle  # Unlike the standard one, it pickles a lambda `loss`.

from gputree.data.schema import Schema
from gputree.distributed.checkpoints import Checkpoints
from gputree.distributed.communicator import (
    DaskCommunicator,
    WorkerLostError,
    close_mailbox,
    count_units_done,
    open_mailbox,
)
from gputree.distributed.encoding import (
    EncodedPartition,
    concatenate_feature_values,
    concatenate_offsets,
    concatenate_partitions,
)
from gputree.distributed.holdout import unpack_folds
from gputree.distributed.partitions import POLL_SECONDS, wait_for_futures
from gputree.training.ensemble.booster import ValidationSet
from gputree.training.state.communicator import RowRange, Shard, ShardFolds
from gputree.training.state.config import TrainingConfig
from gputree.training.state.weights import WeightStatistics
from gputree_kernels.core.arrays import Array
from gputree_kernels.split.histogram.thresholds import BinRanges

MAX_ATTEMPTS = 5

# Takes a worker's config, the schema, its validation set and its thread count. Returns the model.
type TrainFunction = Callable[[TrainingConfig, Schema, ValidationSet | None, int], Any]


class PersistedPartitions(NamedTuple):
    """Futures of `EncodedPartition`, which stay on the workers."""

    futures: list[Any]
    sizes: list[tuple[int, int]]  # Each partition's sample count and total integer weight.
    weight_statistics: WeightStatistics | None
    folds: list[Array] | None = None  # From `assign_partition_folds`.


class TrainingTask(NamedTuple):
    """What every worker needs, apart from its samples."""

    train: TrainFunction  # Must be picklable.
    config: TrainingConfig
    schema: Schema
    bin_ranges: BinRanges | None = None
    trial_edges: list[Array] | None = None  # See `Shard`.


@dataclass
class _Assignment:
    """One worker's part of an attempt."""

    task: TrainingTask
    attempt_id: str
    workers: list[str]
    row_ranges: list[RowRange]
    weight_statistics: WeightStatistics | None
    validation_weight_statistics: WeightStatistics | None
    folds: list[Array] | None
    checkpoints: Checkpoints


def grow_on_workers(
    client: Client,
    task: TrainingTask,
    partitions: PersistedPartitions,
    validation_partitions: PersistedPartitions | None,
    report_progress: Callable[[int], Any],
) -> Any:
    """Return the model that `task.train` fits. A lost worker starts another attempt."""
    n_reported = n_failures = 0

    def report_total(n_done: int) -> None:
        nonlocal n_reported
        report_progress(max(n_done - n_reported, 0))  # A new attempt repeats some work.
        n_reported = max(n_done, n_reported)

    checkpoints = Checkpoints(uuid.uuid4().hex, [])
    try:
        while n_failures < MAX_ATTEMPTS:
            with contextlib.suppress(WorkerLostError):
                return _run_attempt(
                    client, task, partitions, validation_partitions, checkpoints, report_total
                )
            n_earlier, checkpoints = len(checkpoints.entries), checkpoints.load(client)
            n_failures = n_failures + 1 if len(checkpoints.entries) == n_earlier else 0
    finally:
        checkpoints.clear(client)
    raise RuntimeError(
        f"A worker was lost during each of {MAX_ATTEMPTS} attempts. If the workers' logs "
        "show that they ran out of memory, add workers or raise their limit."
    )


def _find_partition_owners(client: Client, partitions: PersistedPartitions) -> dict[str, list[int]]:
    """Return the indices of the non-empty partitions that each worker holds."""
    while True:
        wait_for_futures(client, partitions.futures)
        locations = client.who_has(partitions.futures)
        if all(locations[future.key] for future in partitions.futures):
            break
    indices_by_worker = defaultdict(list)
    for index, future in enumerate(partitions.futures):
        if partitions.sizes[index][0]:
            indices_by_worker[min(locations[future.key])].append(index)
    return indices_by_worker


def _run_attempt(
    client: Client,
    task: TrainingTask,
    partitions: PersistedPartitions,
    validation_partitions: PersistedPartitions | None,
    checkpoints: Checkpoints,
    report_progress: Callable[[int], Any],
) -> Any:
    indices_by_worker, attempt_id = _find_partition_owners(client, partitions), uuid.uuid4().hex
    workers = sorted(indices_by_worker)
    validation_futures: dict[str, list[Any]] = defaultdict(list)
    validation_owners = (
        _find_partition_owners(client, validation_partitions) if validation_partitions else {}
    )
    for owner_index, (address, indices) in enumerate(validation_owners.items()):
        assert validation_partitions
        owner = address if address in indices_by_worker else workers[owner_index % len(workers)]
        validation_futures[owner] += [validation_partitions.futures[index] for index in indices]
    row_counts, weights = zip(*partitions.sizes, strict=True)
    row_ranges = list(
        map(RowRange, accumulate(row_counts, initial=0), row_counts, accumulate(weights, initial=0))
    )
    futures: list[Any] = []
    try:
        _run_on_workers(client, open_mailbox, attempt_id, workers)
        for address in workers:
            assignment = _Assignment(
                task,
                attempt_id,
                workers,
                row_ranges=[row_ranges[index] for index in indices_by_worker[address]],
                weight_statistics=partitions.weight_statistics,
                validation_weight_statistics=validation_partitions.weight_statistics
                if validation_partitions
                else None,
                folds=partitions.folds
                and [partitions.folds[i] for i in indices_by_worker[address]],
                checkpoints=checkpoints,
            )
            training_futures = [partitions.futures[index] for index in indices_by_worker[address]]
            # Pickled, so that Dask does not traverse it in search of tasks.
            arguments = (
                pickle.dumps(assignment),
                training_futures,
                validation_futures[address] if validation_partitions else None,
            )
            futures.append(
                client.submit(_train_on_worker, *arguments, workers=[address], pure=False)
            )
        return _wait_for_model(
            client, attempt_id, workers, futures, report_progress if task.config.verbose else None
        )
    finally:
        client.cancel(futures)
        with contextlib.suppress(WorkerLostError):
            _run_on_workers(
                client, close_mailbox, attempt_id, sorted(client.nthreads().keys() & workers)
            )


def _run_on_workers(
    client: Client, function: Callable[..., Any], attempt_id: str, workers: list[str]
) -> Any:
    try:
        return client.run(function, attempt_id, workers=workers) if workers else {}
    except OSError as error:
        raise WorkerLostError(str(error)) from error


def _wait_for_model(
    client: Client,
    attempt_id: str,
    workers: list[str],
    futures: list[Any],
    report_progress: Callable[[int], Any] | None,
) -> Any:
    while True:
        with contextlib.suppress(TimeoutError):
            wait(futures, POLL_SECONDS)
        failures = [future.exception() for future in futures if future.status == "error"]
        are_all_alive = set(workers) <= client.nthreads().keys()
        for failure in failures:
            if are_all_alive and not isinstance(failure, WorkerLostError):
                raise failure
        if failures or not are_all_alive:
            raise WorkerLostError
        is_done = futures[0].status == "finished"
        if report_progress:
            n_done = _run_on_workers(client, count_units_done, attempt_id, workers[:1])[workers[0]]
            report_progress(n_done)
        if is_done:
            with contextlib.suppress(TimeoutError):
                return futures[0].result(POLL_SECONDS)


def _train_on_worker(
    pickled: bytes,
    partitions: list[EncodedPartition],
    validation_partitions: list[EncodedPartition] | None,
) -> Any:
    """Fit the model. Rank 0 returns it, and the other ranks return None."""
    assignment: _Assignment = pickle.loads(pickled)
    worker, (train, config, schema, bin_ranges, trial_edges) = get_worker(), assignment.task
    secede()  # Otherwise two concurrent fits could deadlock, each holding a worker's thread.
    communicator = DaskCommunicator(
        assignment.attempt_id, assignment.workers, worker, assignment.checkpoints
    )
    table, targets, weights = concatenate_partitions(partitions, schema)
    folds = None
    if assignment.folds:
        fold_rows = unpack_folds(assignment.folds, (len(part.values) for part in partitions))
        folds = ShardFolds(fold_rows, concatenate_feature_values(partitions, table))
    shard = Shard(
        communicator,
        bin_ranges,
        assignment.weight_statistics,
        tuple(assignment.row_ranges),
        config.table.n_rows,
        folds,
        trial_edges,
    )
    config = config._replace(table=table, targets=targets, weights=weights, shard=shard, verbose=0)
    config, validation_set = config._replace(offsets=concatenate_offsets(partitions)), None
    if validation_partitions is not None:
        validation_set = ValidationSet(
            *concatenate_partitions(validation_partitions, schema),
            assignment.validation_weight_statistics,
            concatenate_offsets(validation_partitions),
        )
    model = train(config, schema, validation_set, worker.state.nthreads)
    return model if communicator.rank == 0 else None
