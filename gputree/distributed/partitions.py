"""Splitting Dask collections into delayed partitions, and computing tasks despite lost workers."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
from distributed import Client, get_client, wait

from gputree.data.adapters.dask import is_dask_collection

POLL_SECONDS = 0.25
# A nanny needs a few seconds to restart a dead worker.
NO_WORKERS_TIMEOUT_SECONDS = 8.0
REDUCTION_FAN_IN = 4

# The graph stores such a value once, and Dask neither hashes it nor traverses it for tasks.
delay = dask.delayed(traverse=False, pure=False)


def find_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "Training on a Dask collection needs a distributed.Client. Start one first."
        ) from None


def split_partitions(collection: Any) -> list[Any]:
    """Return a delayed value per row partition.

    The graph is not optimized: optimizing X and y separately could merge their partitions
    differently.
    """
    if not isinstance(collection, da.Array):
        return list(collection.to_delayed(optimize_graph=False))
    if collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed(optimize_graph=False).ravel())


def check_dimensions(X: Any) -> None:
    if is_dask_collection(X) and X.ndim != 2:
        raise ValueError(f"X must be 2-D, rows by columns, but it has {X.ndim} dimension(s).")


def reduce_delayed(values: list[Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
    """Return the delayed tree reduction of `values` by `merge`, which preserves their order."""
    while len(values) > 1:
        starts = range(0, len(values), REDUCTION_FAN_IN)
        values = [delay(merge)(values[start : start + REDUCTION_FAN_IN]) for start in starts]
    return values[0]


def wait_for_futures(client: Client, futures: list[Any]) -> None:
    """Wait for `futures`, and raise a task's error. Unlike Dask, time out without workers."""
    last_seen = time.monotonic()
    while True:
        with contextlib.suppress(TimeoutError):
            wait(futures, POLL_SECONDS)
        for future in futures:
            if future.status in ("error", "cancelled"):
                future.result()
        if all(future.status == "finished" for future in futures):
            return
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > NO_WORKERS_TIMEOUT_SECONDS:
            raise RuntimeError(
                f"The Dask cluster has had no workers for {NO_WORKERS_TIMEOUT_SECONDS:.0f} "
                "seconds, so the computation cannot continue. "
                "For a new cluster, call client.wait_for_workers(1) first."
            )


@contextlib.contextmanager
def submit_tasks(client: Client, delayed: list[Any]) -> Iterator[list[Any]]:
    """Yield a future for each delayed value, and release them all on exit.

    Until then the scheduler keeps the keys of X, which Dask's optimizer may define differently in
    the caller's next computation.
    """
    futures = client.compute(delayed)
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


def compute_delayed(client: Client, delayed: Any) -> Any:
    with submit_tasks(client, [delayed]) as futures:
        while True:
            wait_for_futures(client, futures)
            with contextlib.suppress(TimeoutError):  # Its worker has just been lost.
                return futures[0].result(POLL_SECONDS)


def wait_for_cluster() -> None:
    """Raise if the cluster has no workers. An empty task lets an adaptive cluster start one."""
    gather_delayed([])


def gather_delayed(delayed: Iterable[Any]) -> list[Any]:
    """Compute the values. Without a client, as scoring allows, Dask's threads compute them."""
    combined = dask.delayed(list)(list(delayed))
    try:
        client = get_client()
    except ValueError:
        return list(combined.compute())
    return list(compute_delayed(client, combined))
