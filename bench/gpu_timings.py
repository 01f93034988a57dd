"""Fit times on a GPU beside XGBoost's, and the time of each kernel."""

from __future__ import annotations

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import gputree
from bench.markdown import format_duration, format_ratio, format_target
from gputree_kernels.backends.cuda.device import CudaDevice
from gputree_kernels.backends.cuda.presorted import CudaPresortedColumns

TARGET_ROWS, N_COLUMNS = 10_000_000, 28
COMPILE_ROWS = 200_000


class Workload(NamedTuple):
    family: str
    options: Mapping[str, Any]
    xgboost_options: Mapping[str, Any] | None = None  # XGBoost has no exact search on a GPU.
    n_classes: int = 2  # 0 for regression.
    row_fraction: float = 1.0
    target_seconds: float | None = None


_DEPTH_10 = {"max_depth": 10}
_BINNED = {"max_depth": 10, "max_bins": 255}
_ONE_TREE = {"n_estimators": 1, "max_depth": 10}
_500_TREES = {"n_estimators": 500, "max_depth": 6, "learning_rate": 0.1}
_31_LEAVES = {"max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide", "learning_rate": 0.1}
_FOREST = {"n_estimators": 50, "max_depth": 16}
_XGBOOST_FOREST = {"n_estimators": 1, "num_parallel_tree": 50, "max_depth": 16}
_XGBOOST_FOREST |= {"subsample": 0.632, "colsample_bynode": 5 / N_COLUMNS, "learning_rate": 1}
WORKLOADS = {
    "Exact tree, depth 10": Workload("DecisionTree", _DEPTH_10, target_seconds=0.06),
    "Binned tree, depth 10": Workload("DecisionTree", _BINNED, _ONE_TREE, target_seconds=0.03),
    "Boosting, 500 trees of depth 6": Workload(
        "GradientBoosting", _500_TREES, _500_TREES, target_seconds=1.3
    ),
    "Boosting, defaults": Workload(
        "GradientBoosting", {"n_estimators": 100}, _31_LEAVES, row_fraction=0.1
    ),
    "Exact regression tree, depth 10": Workload("DecisionTree", _DEPTH_10, n_classes=0),
    "Binned regression tree, depth 10": Workload("DecisionTree", _BINNED, _ONE_TREE, n_classes=0),
    "Exact tree, 10 classes, depth 10": Workload("DecisionTree", _DEPTH_10, n_classes=10),
    "Binned tree, 10 classes, depth 10": Workload("DecisionTree", _BINNED, _ONE_TREE, n_classes=10),
    "Exact tree, defaults": Workload("DecisionTree", {}),
    "Exact forest, 50 trees of depth 16": Workload("RandomForest", _FOREST, row_fraction=0.02),
    "Binned forest, 50 trees of depth 16": Workload(
        "RandomForest", {**_FOREST, "max_bins": 255}, _XGBOOST_FOREST, row_fraction=0.02
    ),
}


@functools.lru_cache(1)
def make_data(n_rows: int) -> tuple[Any, Any]:
    """Return the table of `datasets.regression`, generated on the device."""
    import cupy as cp

    rng = cp.random.default_rng(0)
    X = rng.standard_normal((n_rows, N_COLUMNS), dtype=cp.float32)
    x = X[:, :8].astype(cp.float64).T
    y = x[0] * x[1] + cp.sin(2 * x[2]) + 0.5 * (x[3] ** 2 - 1) + 0.7 * x[4]
    return X, y + 0.5 * cp.sign(x[5]) * x[6] + 0.3 * x[7] + 0.7 * rng.standard_normal(n_rows)


def measure_seconds(work: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the median time of warm runs, with the GPU idle at both ends.

    Work that takes over a second runs once after the warm-up.
    """
    import cupy

    times: list[float] = []
    while len(times) <= (1 if times and times[-1] > 1 else repeat_count):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        work()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def measure_kernels(work: Callable[[], object]) -> dict[str, float]:
    """Return each kernel's total seconds between CUDA events, longest first."""
    import cupy

    intervals = defaultdict(list)

    def measure_call(label: str, function: Callable[..., Any], *arguments: Any) -> None:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        function(*arguments)
        end.record()
        intervals[label].append((start, end))

    def patch_sort(owner: type, method_name: str) -> Any:
        method = getattr(owner, method_name)
        return mock.patch.object(
            owner, method_name, lambda *arguments: measure_call("sort", method, *arguments)
        )

    bind = CudaDevice.bind

    def bind_measured(device: CudaDevice, kernel: Any, *arguments: Any) -> Callable[[], None]:
        return partial(measure_call, kernel.__name__, bind(device, kernel, *arguments))

    with (
        mock.patch.object(CudaDevice, "bind", bind_measured),
        patch_sort(CudaDevice, "for_each_column"),
        patch_sort(CudaPresortedColumns, "sort"),
    ):
        work()
    cupy.cuda.Device().synchronize()
    totals = {
        name: sum(cupy.cuda.get_elapsed_time(*interval) for interval in recorded) / 1000
        for name, recorded in intervals.items()
    }
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def prepare_workload(name: str, n_rows: int) -> tuple[Any, Any, Any]:
    """Return the unfitted estimator, X and y."""
    workload = WORKLOADS[name]
    X, y = (array[: int(n_rows * workload.row_fraction)] for array in make_data(n_rows))
    if workload.n_classes:
        y = (y.argsort().argsort() * workload.n_classes // len(y)).astype("int32")
    suffix = "Classifier" if workload.n_classes else "Regressor"
    return getattr(gputree, workload.family + suffix)(device="cuda", **workload.options), X, y


def compile_workload(name: str) -> str:
    model, X, y = prepare_workload(name, COMPILE_ROWS)
    if hasattr(model, "n_estimators"):
        model.n_estimators = 3
    model.fit(X, y)
    return ""


def time_workload(name: str, n_rows: int) -> str:
    """Return a row of the table of fits."""
    workload, (model, X, y) = WORKLOADS[name], prepare_workload(name, n_rows)
    seconds = measure_seconds(partial(model.fit, X, y))
    cells = [f"{name}, {len(X):,} x {N_COLUMNS}", format_duration(seconds), "", "", ""]
    if workload.xgboost_options and find_spec("xgboost"):
        import xgboost

        estimator = xgboost.XGBClassifier if workload.n_classes else xgboost.XGBRegressor
        peer = estimator(device="cuda", max_bin=255, **workload.xgboost_options)
        peer_seconds = measure_seconds(partial(peer.fit, X, y))
        cells[2:4] = format_duration(peer_seconds), format_ratio(peer_seconds / seconds)
    if (target := workload.target_seconds) and n_rows == TARGET_ROWS:
        cells[4] = format_target(format_duration(target), seconds <= target)
    return "| " + " | ".join(cells) + " |"


def profile_workload(name: str, n_rows: int) -> str:
    model, X, y = prepare_workload(name, n_rows)
    seconds = measure_seconds(fit := partial(model.fit, X, y), 1)
    kernels = ", ".join(
        f"{key} {format_duration(value)}" for key, value in measure_kernels(fit).items()
    )
    return f"- {name}: {format_duration(seconds)}. {kernels}."
