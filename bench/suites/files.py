"""Timings of the model file, the exports and the report."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.datasets import make_binary
from bench.markdown import Table, format_duration
from bench.measure import RunOptions, measure_best_seconds

EXPORT_FORMATS = ("text", "json", "python", "sql")


def _iter_actions(options: RunOptions, path: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    import gputree

    rng, n_rows = np.random.default_rng(0), options.limit_rows(100_000)
    model = gputree.DecisionTreeRegressor().fit(rng.random((n_rows, 10)), rng.random(n_rows))
    yield "`save`", partial(model.save, path)
    yield "`load`", partial(gputree.load, path)
    for name in EXPORT_FORMATS:
        params = {"dialect": "postgres"} if name == "sql" else {}
        yield f'`export("{name}")`', partial(model.export, name, **params)
    data = make_binary(options.limit_rows(1_000_000))
    model = gputree.DecisionTreeClassifier(max_depth=10).fit(data.X, data.y)
    eval_set = data.X_test, data.y_test
    yield "`report`", partial(gputree.report, model, data.X, data.y, eval_set=eval_set)


def _iter_rows(options: RunOptions) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        for title, action in _iter_actions(options, Path(directory, "large.gpt")):
            action()  # May compile.
            seconds = measure_best_seconds(action, None, options.limit_seconds())
            yield title, format_duration(seconds)


def run_suite(options: RunOptions) -> Iterator[Table]:
    yield Table(
        "A tree of 100,000 leaves. The report is for a tree of depth 10 on 1M x 28.",
        ("Step", "Time"),
        _iter_rows(options),
    )
