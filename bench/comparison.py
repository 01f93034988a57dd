"""Comparing gputree with its peers on one workload: time, held-out loss and peak memory."""

from __future__ import annotations

import faulthandler
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from bench.datasets import Dataset, take_first_rows
from bench.libraries import FitSettings, Library
from bench.markdown import Table, format_duration, format_ratio, format_significant
from bench.measure import RunOptions, measure_best_seconds, run_in_subprocess, time_call
from bench.memory import track_peak_memory

WARM_UP_ROWS = 200
MIN_PROBABILITY = 1e-6  # Forests predict probability 0 for a few samples.
# Under `Case.has_timeout`, a peer is stopped after the lesser of these multiples.
GPUTREE_TIMEOUT_FACTOR, PEER_TIMEOUT_FACTOR, MIN_TIMEOUT_SECONDS = 10, 1.5, 0.5


def compute_tree_loss(predicted: np.ndarray, data: Dataset) -> float:
    """Return the error rate, or 1 - R² for regression."""
    if data.n_classes:
        return float(np.mean(predicted != data.y_test))
    return float(np.mean((predicted - data.y_test) ** 2) / np.var(data.y_test))


def compute_ensemble_loss(predicted: np.ndarray, data: Dataset) -> float:
    """Return the log loss, or the root mean squared error for regression."""
    predicted, y_true = predicted.astype(np.float64), data.y_test
    if not data.n_classes:
        return math.sqrt(np.mean((predicted - y_true) ** 2))
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    return float(-np.log(predicted[np.arange(len(y_true)), y_true].clip(MIN_PROBABILITY)).mean())


class Case(NamedTuple):
    """One workload. `libraries[0]` is gputree, and the others are its peers."""

    title: str
    load: Callable[[], Dataset | list[Dataset]]  # A list holds one data set per seed.
    libraries: tuple[Library, ...]
    settings: FitSettings = FitSettings()
    compute_loss: Callable[[np.ndarray, Dataset], float] | None = compute_tree_loss
    n_seeds: int = 1  # The loss is their mean. Only seed 0 is timed.
    n_predicted_rows: int | None = None  # If set, predicting that many test rows is timed.
    repeat_for_seconds: float = 1.0
    has_timeout: bool = False


class Measurement(NamedTuple):
    seconds: float
    loss: float = math.nan
    memory_over_input: float = math.nan  # Peak increase, as a multiple of the input in float32.


class Comparison(NamedTuple):
    title: str
    gputree: Measurement
    peers: dict[str, Measurement]  # Fastest first. `seconds` is infinite after a timeout.

    @property
    def fastest_peer(self) -> Measurement:
        return next(iter(self.peers.values()), Measurement(math.nan))

    @property
    def speedup(self) -> float:
        return self.fastest_peer.seconds / self.gputree.seconds


def sort_by_time(peers: dict[str, Measurement]) -> dict[str, Measurement]:
    return dict(sorted(peers.items(), key=lambda item: item[1].seconds))


def _prepare_fits(case: Case, options: RunOptions) -> list[tuple[Dataset, FitSettings]]:
    """Return the data and the settings for each seed."""
    warnings.simplefilter("ignore")
    loaded, settings = case.load(), case.settings
    datasets = loaded if isinstance(loaded, list) else [loaded] * case.n_seeds
    if options.is_smoke_test:
        datasets = [take_first_rows(data, options.limit_rows(len(data.y))) for data in datasets]
        settings = settings._replace(n_trees=2)
    return [(data, settings._replace(seed=seed)) for seed, data in enumerate(datasets)]


def _count_input_bytes(X: Any) -> int:
    return X.data.nbytes + X.indices.nbytes if issparse(X) else 4 * math.prod(X.shape)


def _measure_library(
    library: Library, case: Case, options: RunOptions, timeout: float | None = None
) -> Measurement:
    """Measure seed 0. The process exits if the first timed fit exceeds `timeout` seconds."""
    data, settings = _prepare_fits(case, options)[0]
    time_budget = options.limit_seconds(case.repeat_for_seconds)
    train = partial(library.train, data, settings)
    if case.n_predicted_rows:
        predict_rows = partial(train(), data.X_test[: options.limit_rows(case.n_predicted_rows)])
        predict_rows()
        return Measurement(measure_best_seconds(predict_rows, None, time_budget))
    if library.is_external:
        seconds, predicted = train()
        return Measurement(seconds, compute_tree_loss(predicted, data))

    if library.is_jit_compiled:
        train()
    else:
        library.train(take_first_rows(data, WARM_UP_ROWS), settings._replace(n_trees=1))
    get_peak_increase = track_peak_memory()
    if timeout:  # faulthandler's watchdog is a native thread, so no library can block it.
        faulthandler.dump_traceback_later(timeout, exit=True, file=os.open(os.devnull, os.O_WRONLY))
    first_run, predict = time_call(train)
    faulthandler.cancel_dump_traceback_later()
    memory_over_input = get_peak_increase() / _count_input_bytes(data.X)
    return Measurement(
        measure_best_seconds(train, first_run, time_budget),
        case.compute_loss(predict(data.X_test), data) if case.compute_loss else math.nan,
        memory_over_input,
    )


def _compute_further_losses(library: Library, case: Case, options: RunOptions) -> list[float]:
    """Return the losses of the seeds after 0."""
    return [
        case.compute_loss(library.train(data, settings)(data.X_test), data)
        for data, settings in _prepare_fits(case, options)[1 : case.n_seeds]
    ]


def _measure_peers(case: Case, options: RunOptions, gputree: Measurement) -> dict[str, Measurement]:
    peers: dict[str, Measurement] = {}
    for library in case.libraries[1:]:
        timeout = None
        if case.has_timeout:
            limits = [PEER_TIMEOUT_FACTOR * peer.seconds for peer in peers.values()]
            limits.append(GPUTREE_TIMEOUT_FACTOR * gputree.seconds)
            timeout = max(min(limits), MIN_TIMEOUT_SECONDS)
        try:
            peers[library.name] = run_in_subprocess(
                _measure_library, library, case, options, timeout
            )
        except BrokenProcessPool:
            if timeout is None:
                raise
            peers[library.name] = Measurement(math.inf)
        except (FileNotFoundError, ModuleNotFoundError, ValueError) as error:
            # A peer may be unavailable on this platform, or reject this kind of input.
            print(f"Skipped {library.name} on {case.title!r}: {error}", file=sys.stderr)
    return sort_by_time(peers)


def compare_libraries(case: Case, options: RunOptions, with_all_losses: bool = False) -> Comparison:
    """Measure `case`. Seeds after 0 run for gputree and the fastest peer, or for all libraries."""
    gputree = run_in_subprocess(_measure_library, case.libraries[0], case, options)
    peers = _measure_peers(case, options, gputree) if options.with_peers else {}

    def average_loss(library: Library, measurement: Measurement) -> Measurement:
        losses = run_in_subprocess(_compute_further_losses, library, case, options)
        return measurement._replace(loss=fmean([measurement.loss, *losses]))

    if case.n_seeds > 1:
        gputree = average_loss(case.libraries[0], gputree)
        libraries = {library.name: library for library in case.libraries[1:]}
        for name in list(peers)[: None if with_all_losses else 1]:
            peers[name] = average_loss(libraries[name], peers[name])
    return Comparison(case.title, gputree, peers)


def iter_comparisons(
    cases: Iterable[Case], options: RunOptions, with_all_losses: bool = False
) -> Iterator[Comparison]:
    for case in cases:
        if options.selects_title(case.title):
            try:
                yield compare_libraries(case, options, with_all_losses)
            except FileNotFoundError as error:
                print(f"Skipped {case.title!r}: {error}", file=sys.stderr)


def _format_peers(comparison: Comparison) -> str:
    return ", ".join(
        f"{name} {format_duration(peer.seconds)}"
        for name, peer in comparison.peers.items()
        if math.isfinite(peer.seconds)
    )


def format_speedup(comparison: Comparison) -> str:
    is_timed_out = math.isinf(comparison.speedup)
    return f"over {GPUTREE_TIMEOUT_FACTOR}x" if is_timed_out else format_ratio(comparison.speedup)


def _format_losses(comparison: Comparison) -> str:
    losses = comparison.gputree.loss, comparison.fastest_peer.loss
    return ", ".join(format_significant(loss) for loss in losses if not math.isnan(loss))


_COLUMNS: dict[str, Callable[[Comparison], str]] = {
    "Work": lambda comparison: comparison.title,
    "gputree": lambda comparison: format_duration(comparison.gputree.seconds),
    "Peers": _format_peers,
    "Speed": format_speedup,
    "Loss": _format_losses,
    "Memory": lambda comparison: format_ratio(comparison.gputree.memory_over_input),
}


def build_comparison_table(
    note: str, comparisons: Iterable[Comparison], *extra_columns: str
) -> Table:
    """Return a row per comparison. `extra_columns` may be "Loss" and "Memory"."""
    columns = ("Work", "gputree", "Peers", "Speed", *extra_columns)
    rows = ([_COLUMNS[name](comparison) for name in columns] for comparison in comparisons)
    return Table(note, columns, rows)
