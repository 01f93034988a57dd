"""Training on Dask: two single-thread worker processes on this machine."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bench import datasets
from bench.comparison import Comparison, Measurement, build_comparison_table, compute_tree_loss
from bench.markdown import Table, format_duration
from bench.measure import RunOptions, run_in_subprocess, time_call

N_ROWS, N_COLUMNS, N_PARTITIONS = 5_000_000, 28, 20
TREE_DEPTH, BOOSTED_DEPTH, N_ROUNDS = 10, 8, 30
BYTE_COUNT_ROWS = (1_000_000, 10_000_000)
TREE_BINS = {"Binned tree": 255, "Exact tree": None}
WORKER_LIMIT_BYTES, WIDE_ROWS, WIDE_COLUMNS, WIDE_FILES = 1_500_000_000, 4_000_000, 100, 80
_run_in_new_process = partial(run_in_subprocess, start_method="spawn")


@contextmanager
def _start_cluster(memory_limit: int = 0) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": memory_limit}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=40, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _scatter_dataset(client: Any, data: datasets.Dataset, n_rows: int) -> tuple[Any, Any]:
    """Distribute the partitions of `X` and `y` over the workers, round-robin."""
    import dask.array as da

    workers, collections = sorted(client.nthreads()), []
    for array in (data.X[:n_rows], data.y[:n_rows]):
        blocks = [
            da.from_delayed(
                client.scatter(part, workers=[workers[index % 2]], hash=False),
                part.shape,
                part.dtype,
            )
            for index, part in enumerate(np.array_split(array, N_PARTITIONS))
        ]
        collections.append(da.concatenate(blocks))
    return collections[0], collections[1]


def _train_gputree(
    n_rounds: int | None, X: Any, y: Any, n_jobs: int | None = None, max_bins: int | None = 255
) -> Callable[[Any], np.ndarray]:
    from gputree import DecisionTreeClassifier, GradientBoostingClassifier

    if n_rounds is None:
        model: Any = DecisionTreeClassifier(max_depth=TREE_DEPTH)
    else:
        model = GradientBoostingClassifier(
            n_estimators=n_rounds, max_depth=BOOSTED_DEPTH, max_leaf_nodes=None, learning_rate=0.1
        )
    return model.set_params(device="cpu", n_jobs=n_jobs, max_bins=max_bins).fit(X, y).predict


def _train_xgboost(
    client: Any, n_rounds: int | None, X: Any, y: Any
) -> Callable[[Any], np.ndarray]:
    from xgboost import collective
    from xgboost import dask as xgboost

    parameters = {"objective": "binary:logistic", "max_depth": BOOSTED_DEPTH, "eta": 0.1}
    if n_rounds is None:
        parameters = {"objective": "reg:squarederror", "max_depth": TREE_DEPTH, "eta": 1}
    matrix = xgboost.DaskQuantileDMatrix(client, X, y, max_bin=255)
    loopback_config = collective.Config(tracker_host_ip="127.0.0.1")
    trained = xgboost.train(
        client, parameters | {"max_bin": 255}, matrix, n_rounds or 1, coll_cfg=loopback_config
    )
    return lambda rows: trained["booster"].inplace_predict(rows) > 0.5


def _compare_fits(options: RunOptions) -> list[Comparison]:
    n_rows, n_warm_up_rows = options.limit_rows(N_ROWS), options.limit_rows(40_000)
    data = datasets.make_binary(n_rows, N_COLUMNS)
    n_rounds = 2 if options.is_smoke_test else N_ROUNDS

    def measure_fit(train: Any, rounds: int | None, small: Any, full: Any) -> Measurement:
        train(rounds and 2, *small)
        seconds, predict = time_call(partial(train, rounds, *full))
        return Measurement(seconds, compute_tree_loss(predict(data.X_test), data))

    with _start_cluster() as client:
        tables = [_scatter_dataset(client, data, size) for size in (n_warm_up_rows, n_rows)]

        def measure_peers(rounds: int | None) -> dict[str, Measurement]:
            if not options.with_peers:
                return {}
            return {"xgboost.dask": measure_fit(partial(_train_xgboost, client), rounds, *tables)}

        binned, exact = (
            measure_fit(partial(_train_gputree, max_bins=max_bins), None, *tables)
            for max_bins in TREE_BINS.values()
        )
        tree_peers, boosted = measure_peers(None), measure_fit(_train_gputree, n_rounds, *tables)
        boosting_title = f"Boosting, {n_rounds} rounds of depth {BOOSTED_DEPTH}"
        comparisons = [
            Comparison(f"Binned tree of depth {TREE_DEPTH}", binned, tree_peers),
            Comparison(f"Exact tree of depth {TREE_DEPTH}", exact, tree_peers),
            Comparison("The same (target: 0.5x)", exact, {"gputree, binned": binned}),
            Comparison(boosting_title, boosted, measure_peers(n_rounds)),
        ]
    small = data.X[:n_warm_up_rows], data.y[:n_warm_up_rows]
    # Starting a cluster has set OMP_NUM_THREADS to 1 in this process.
    local = measure_fit(partial(_train_gputree, n_jobs=2), n_rounds, small, (data.X, data.y))
    return [*comparisons, Comparison("The same without Dask, on two threads", local, {})]


_message_sizes: list[int] = []


def _instrument_communicator() -> None:
    """Run on a worker: record the size of each message that it sends."""
    from gputree.distributed.communicator import DaskCommunicator

    send = DaskCommunicator._send

    def send_and_count(group: Any, partner: int, value: Any) -> Any:
        _message_sizes.append(len(pickle.dumps(value)))
        return send(group, partner, value)

    DaskCommunicator._send = send_and_count


def _pop_byte_count() -> int:
    byte_count = sum(_message_sizes)
    _message_sizes.clear()
    return byte_count


def _measure_bytes(sizes: list[int]) -> list[tuple[str, str]]:
    data, rows = datasets.make_binary(max(sizes), N_COLUMNS), []
    with _start_cluster() as client:
        client.run(_instrument_communicator)
        for n_rows in sizes:
            collections = _scatter_dataset(client, data, n_rows)
            for title, max_bins in TREE_BINS.items():
                _train_gputree(None, *collections, max_bins=max_bins)
                megabytes = max(client.run(_pop_byte_count).values()) / 1e6
                rows.append((f"{title}, {n_rows:,} rows: sent by a worker", f"{megabytes:.1f} MB"))
    return rows


def _time_out_of_core(n_rows: int) -> float:
    import dask.dataframe as dd
    import pandas as pd

    with tempfile.TemporaryDirectory() as directory:
        rng = np.random.default_rng(0)
        for index in range(WIDE_FILES):
            rows = rng.standard_normal((n_rows // WIDE_FILES, WIDE_COLUMNS))
            frame = pd.DataFrame(rows).add_prefix("x").assign(y=rows[:, 0] * rows[:, 1] > 0)
            frame.to_parquet(f"{directory}/{index}.parquet", use_dictionary=False, compression=None)
        with _start_cluster(WORKER_LIMIT_BYTES):
            table = dd.read_parquet(directory)
            seconds, _ = time_call(
                partial(_train_gputree, None, table.drop(columns="y"), table["y"])
            )
    return seconds


def _iter_resource_rows(options: RunOptions) -> Iterator[tuple[str, str]]:
    yield from _run_in_new_process(_measure_bytes, list(map(options.limit_rows, BYTE_COUNT_ROWS)))
    n_rows = options.limit_rows(WIDE_ROWS)
    title = (
        f"Binned tree: time from {8 * n_rows * WIDE_COLUMNS / 1e9:.1f} GB of Parquet files, "
        f"with {2 * WORKER_LIMIT_BYTES / 1e9:.1f} GB of worker memory"
    )
    yield title, format_duration(_run_in_new_process(_time_out_of_core, n_rows))


def run_suite(options: RunOptions) -> Iterator[Table]:
    yield build_comparison_table(
        f"{N_ROWS:,} x {N_COLUMNS}, already on two single-thread workers. Loss is the error rate.",
        _run_in_new_process(_compare_fits, options),
        "Loss",
    )
    yield Table(
        f"One tree of depth {TREE_DEPTH}.", ("Measure", "Value"), _iter_resource_rows(options)
    )
