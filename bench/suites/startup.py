"""Installation, and the first fits and commands afterwards, with an empty compile cache.

Building the wheel takes minutes. The environment variable `GPUTREE_WHEEL` names an existing one.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from bench import datasets
from bench.commands import compare_on_file
from bench.markdown import Table, format_duration, format_target
from bench.measure import RunOptions, run_in_subprocess, time_call

ROOT = Path(__file__).parents[2]
MAX_BUILD_SECONDS, MAX_FIT_SECONDS, MAX_TOTAL_SECONDS = 240, 1, 4


class FirstFit(NamedTuple):
    title: str
    class_name: str
    params: dict[str, Any]
    load: Callable[[], datasets.Dataset]


_load_frame = partial(datasets.make_mixed_type_frame, 2000, 0.05)
FIRST_FITS = [
    FirstFit("Tree, 150 x 8", "DecisionTreeClassifier", {}, partial(datasets.make_binary, 150, 8)),
    FirstFit(
        "Tree of depth 8, 400k x 20",
        "DecisionTreeClassifier",
        {"max_depth": 8},
        partial(datasets.make_binary, 400_000, 20),
    ),
    FirstFit(
        "Pruned regression tree, frame of 2,000 x 16",
        "DecisionTreeRegressor",
        {"ccp_alpha": "cv"},
        _load_frame,
    ),
    FirstFit(
        "Forest, 2,000 x 20", "RandomForestClassifier", {}, partial(datasets.make_binary, 2000, 20)
    ),
    FirstFit(
        "Boosted classifier, 100 rounds, frame of 2,000 x 16",
        "GradientBoostingClassifier",
        {"n_estimators": 100},
        _load_frame,
    ),
    FirstFit(
        "Boosted regressor, 100 rounds, 5,000 x 20",
        "GradientBoostingRegressor",
        {"n_estimators": 100},
        partial(datasets.make_regression, 5000, 20),
    ),
]


def _time_fits(fits: list[FirstFit]) -> float:
    import gputree

    calls = [
        partial(getattr(gputree, fit.class_name)(**fit.params).fit, *fit.load()[:2]) for fit in fits
    ]
    return sum(time_call(call)[0] for call in calls)


def _run_pip(*arguments: object) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, arguments), "--no-deps"]
    subprocess.run(command, check=True)


def _format_row(title: str, seconds: float, max_seconds: float) -> tuple[str, str, str]:
    return (
        title,
        format_duration(seconds),
        format_target(f"{max_seconds} s", seconds <= max_seconds),
    )


def _iter_first_use_rows(options: RunOptions, directory: Path) -> Iterator[tuple[str, str, str]]:
    fits = FIRST_FITS[:1] if options.is_smoke_test else FIRST_FITS
    measure = partial(run_in_subprocess, _time_fits, start_method="spawn")
    for fit in fits:
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=directory)):
            yield _format_row(fit.title, measure([fit]), MAX_FIT_SECONDS)
    yield _format_row("All of them in one process", measure(fits), MAX_TOTAL_SECONDS)
    for comparison in compare_on_file(directory / "table.csv", 200, ", 200 x 28, CSV", options):
        target = ""
        if peer := comparison.peers.get("scikit-learn"):
            is_faster = comparison.gputree.seconds < peer.seconds
            target = format_target(f"scikit-learn's {format_duration(peer.seconds)}", is_faster)
        yield comparison.title, format_duration(comparison.gputree.seconds), target


def _iter_rows(options: RunOptions) -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as name:
        directory, site = Path(name), os.path.join(name, "site")
        if not (wheel := os.environ.get("GPUTREE_WHEEL")):
            with mock.patch.dict(os.environ, GPUTREE_SKIP_PRECOMPILE="1" * options.is_smoke_test):
                seconds, _ = time_call(partial(_run_pip, "wheel", ROOT, "--wheel-dir", directory))
            yield _format_row("Building the wheel", seconds, MAX_BUILD_SECONDS)
            wheel = str(next(directory.glob("*.whl")))
        _run_pip("install", wheel, "--target", site)
        environment = {"NUMBA_CACHE_DIR": name, "PYTHONPATH": site, "PYTHONSAFEPATH": "1"}
        with mock.patch.dict(os.environ, environment), mock.patch("sys.path", [site, *sys.path]):
            yield from _iter_first_use_rows(options, directory)


def run_suite(options: RunOptions) -> Iterator[Table]:
    yield Table(
        "Installed from a wheel, with an empty compile cache. Each fit is the first of its "
        "process, after the imports. The commands include them.",
        ("Work", "Time", "Target"),
        _iter_rows(options),
    )
