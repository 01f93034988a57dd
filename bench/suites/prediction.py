"""Prediction with a tree and a boosted model, for a large batch and for one row."""

from __future__ import annotations

from collections.abc import Iterator

from bench import datasets
from bench.comparison import Case, build_comparison_table, iter_comparisons
from bench.ensemble_libraries import DEPTH_LIMITED_BOOSTERS
from bench.libraries import EXACT_TREES
from bench.markdown import Table
from bench.measure import RunOptions


def _make_large_test_set() -> datasets.Dataset:
    """Swap the training and test sets: 100,000 training rows still fill depth 10."""
    data = datasets.make_binary()
    return data._replace(X=data.X_test, y=data.y_test, X_test=data.X, y_test=data.y)


CASES = [
    Case(f"{model}, {batch}", _make_large_test_set, libraries, n_predicted_rows=n_rows)
    for model, libraries in (("Tree", EXACT_TREES), ("Boosting", DEPTH_LIMITED_BOOSTERS))
    for batch, n_rows in (("1M rows", 1_000_000), ("one row", 1))
]


def run_suite(options: RunOptions) -> Iterator[Table]:
    note = "On 28 columns. Boosting has 100 trees of depth 8."
    yield build_comparison_table(note, iter_comparisons(CASES, options))
