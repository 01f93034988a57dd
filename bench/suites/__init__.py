"""The suites, in the order of their sections in docs/benchmarks.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench.markdown import Table
from bench.measure import RunOptions
from bench.suites import (
    accuracy,
    binning,
    cluster,
    explain,
    files,
    prediction,
    scale,
    shapes,
    sparse,
    startup,
    training,
    trees,
)


class Suite(NamedTuple):
    title: str  # The heading of its section.
    run: Callable[[RunOptions], Iterator[Table]]
    packages: tuple[str, ...] = ()  # The peers whose versions label the section.
    is_default: bool = True
    supports_title_filters: bool = False


_TREE_PEERS = ("scikit-learn", "xgboost", "ydf")
_ALL_PEERS = (*_TREE_PEERS, "lightgbm", "catboost", "scikit-learn-intelex")
SUITES = {
    "training": Suite("Training", training.run_suite, _ALL_PEERS, supports_title_filters=True),
    "trees": Suite("Exact trees", trees.run_suite, _TREE_PEERS, supports_title_filters=True),
    "prediction": Suite(
        "Prediction", prediction.run_suite, _ALL_PEERS[:-1], supports_title_filters=True
    ),
    "startup": Suite("Start-up", startup.run_suite, ("numba",)),
    "binning": Suite("Stability and binning", binning.run_suite, ("scikit-learn",)),
    "files": Suite("Files and reports", files.run_suite, is_default=False),
    "scale": Suite("Scaling", scale.run_suite, is_default=False),
    "explain": Suite(
        "SHAP values and boosted prediction",
        explain.run_suite,
        ("catboost", "lightgbm", "xgboost", "shap"),
        is_default=False,
    ),
    "sparse": Suite(
        "Sparse input",
        sparse.run_suite,
        ("scikit-learn", "xgboost", "lightgbm"),
        is_default=False,
        supports_title_filters=True,
    ),
    "shapes": Suite(
        "Slowest cases", shapes.run_suite, _ALL_PEERS, is_default=False, supports_title_filters=True
    ),
    "dask": Suite("Dask", cluster.run_suite, ("dask", "xgboost"), is_default=False),
    "accuracy": Suite(
        "Default boosting",
        accuracy.run_suite,
        ("catboost", "lightgbm", "xgboost"),
        is_default=False,
    ),
}
