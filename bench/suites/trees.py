"""Exact trees: at their default settings, and with each option that changes the algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from bench import datasets
from bench.comparison import Case, build_comparison_table, iter_comparisons
from bench.libraries import (
    C45_TREES,
    EXACT_TREES,
    SURROGATE_TREES,
    FitSettings,
    omit_library,
    pair_with_scikit_learn,
)
from bench.markdown import Table
from bench.measure import RunOptions

_FULL_DEPTH = FitSettings(max_depth=None)
# On 1M rows scikit-learn is the slowest peer by far, so one case times it.
_FASTER_TREES = omit_library(EXACT_TREES, "scikit-learn")
DEFAULT_CASES = [
    Case("1M x 28", datasets.make_binary, EXACT_TREES),
    Case("1M x 28, regression", datasets.make_regression, _FASTER_TREES),
    Case("1M x 28, full depth", datasets.make_binary, _FASTER_TREES, _FULL_DEPTH),
    Case("Fashion-MNIST, 60k x 784", datasets.load_fashion_mnist, EXACT_TREES),
    Case("AER/Fertility, 204k x 7", datasets.load_fertility, EXACT_TREES),
    Case("ggplot2/diamonds, 43k x 9", datasets.load_diamonds, EXACT_TREES),
    Case("5,000 x 20", partial(datasets.make_binary, 5000, 20), EXACT_TREES),
]

N_ROWS = 200_000
_make_frame = partial(datasets.make_mixed_type_frame, N_ROWS)
_make_missing_frame = partial(_make_frame, missing_fraction=0.1)
OPTION_CASES = [
    Case("Surrogates, frame", _make_missing_frame, SURROGATE_TREES),
    Case("C4.5, frame, full depth", _make_missing_frame, C45_TREES, _FULL_DEPTH),
    Case(
        "Categories, frame",
        _make_frame,
        pair_with_scikit_learn(categorical_features="from_dtype"),
    ),
    Case(
        "Absolute error",
        partial(datasets.make_regression, N_ROWS),
        pair_with_scikit_learn(criterion="absolute_error"),
    ),
    Case(
        "Poisson",
        partial(datasets.make_poisson, N_ROWS),
        pair_with_scikit_learn(criterion="poisson"),
    ),
    Case(
        "Random splitter",
        partial(datasets.make_binary, N_ROWS),
        pair_with_scikit_learn(splitter="random"),
    ),
    Case("Three outputs", partial(datasets.make_multi_output, N_ROWS), pair_with_scikit_learn()),
    Case("Sparse, 100 columns", partial(datasets.make_sparse, N_ROWS), pair_with_scikit_learn()),
]


def run_suite(options: RunOptions) -> Iterator[Table]:
    yield build_comparison_table(
        "Memory is the rise in gputree's peak, as a multiple of the input in float32.",
        iter_comparisons(DEFAULT_CASES, options),
        "Loss",
        "Memory",
    )
    yield build_comparison_table(
        f"Other options, on {N_ROWS:,} x 28. The frame has 12 numeric and 4 categorical columns, "
        "and for rpart and J48 a tenth of its values are missing.",
        iter_comparisons(OPTION_CASES, options),
        "Loss",
    )
