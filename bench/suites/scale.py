"""How time and peak memory grow at ten times the rows, columns, classes or categories."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bench.markdown import Table
from bench.measure import RunOptions, measure_best_seconds, run_in_subprocess, time_call
from bench.memory import track_peak_memory

FACTOR = 10

ESTIMATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "Exact tree": ("DecisionTreeClassifier", {"max_depth": 10}),
    "Binned tree": ("DecisionTreeClassifier", {"max_depth": 10, "max_bins": 255}),
    "Forest": ("RandomForestClassifier", {"max_depth": 10, "n_estimators": 8, "random_state": 0}),
    "Boosting": ("GradientBoostingClassifier", {"n_estimators": 3}),
}


class Size(NamedTuple):
    rows: int = 100_000
    columns: int = 20
    classes: int = 4
    categories: int = 0  # Per column. With 0, the columns are numeric.


BASES = dict.fromkeys(("rows", "columns", "classes"), Size()) | {"categories": Size(categories=100)}


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: float


def make_table(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Classes are equal slices of a noisy signal from the first eight columns."""
    rng = np.random.default_rng(0)
    if size.categories:
        X = rng.integers(size.categories, size=(size.rows, size.columns), dtype=np.int32)
        effects = rng.standard_normal(size.categories)[X[:, :8]]
    else:
        X = rng.standard_normal((size.rows, size.columns), dtype=np.float32)
        effects = X[:, :8]
    signal = effects.sum(axis=1) + rng.standard_normal(size.rows)
    return X, signal.argsort().argsort() * size.classes // size.rows


def measure_cost(estimator_name: str, size: Size) -> Measurement:
    import gputree

    name, parameters = ESTIMATORS[estimator_name]
    categorical_features = list(range(size.columns)) if size.categories else None
    model = getattr(gputree, name)(
        device="cpu", categorical_features=categorical_features, **parameters
    )
    X, y = make_table(size)
    model.fit(X[: size.rows // 10], y[: size.rows // 10])
    get_peak_increase = track_peak_memory()
    first_run, _ = time_call(partial(model.fit, X, y))
    peak_bytes = get_peak_increase()
    return Measurement(measure_best_seconds(partial(model.fit, X, y), first_run, 0.5), peak_bytes)


def measure_row(estimator_name: str, options: RunOptions) -> list[str]:
    measure, cells = cache(partial(measure_cost, estimator_name)), []
    for dimension, base in BASES.items():
        base = base._replace(rows=options.limit_rows(base.rows))
        small = measure(base)
        large = measure(base._replace(**{dimension: FACTOR * getattr(base, dimension)}))
        memory_growth = large.peak_bytes / max(small.peak_bytes, 1)
        cells.append(f"{large.seconds / small.seconds:.1f}x, {memory_growth:.1f}x")
    return [estimator_name, *cells]


def run_suite(options: RunOptions) -> Iterator[Table]:
    base = BASES["categories"]
    yield Table(
        f"The growth of fit time and peak memory at ten times {base.rows:,} rows, {base.columns} "
        f"columns, {base.classes} classes, or {base.categories} categories per column.",
        ("Model", *map(str.capitalize, BASES)),
        (run_in_subprocess(measure_row, name, options) for name in ESTIMATORS),
    )
