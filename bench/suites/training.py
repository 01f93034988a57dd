"""The training loop: boosting on real data frames, large ensembles, binned trees and small fits."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from bench import datasets
from bench.comparison import (
    Case,
    Comparison,
    build_comparison_table,
    compute_ensemble_loss,
    format_speedup,
    iter_comparisons,
)
from bench.drop_in import DROP_IN_CASES
from bench.ensemble_libraries import (
    BINNED_FORESTS,
    DEPTH_LIMITED_BOOSTERS,
    EXACT_FORESTS,
    LEAF_LIMITED_BOOSTERS,
)
from bench.libraries import (
    BINNED_TREES,
    EXACT_TREES,
    FitSettings,
    omit_library,
    pair_with_scikit_learn,
)
from bench.markdown import Table, format_duration, format_significant
from bench.measure import RunOptions
from bench.shapes import make_chain

N_FOREST_SEEDS = 3
_make_ensemble_case = partial(Case, compute_loss=compute_ensemble_loss)

FRAME_CASES = [
    _make_ensemble_case(
        f"{frame.name}, {frame.n_rows:,}",
        partial(datasets.load_folds, frame),
        LEAF_LIMITED_BOOSTERS,
        n_seeds=datasets.N_FOLDS,
        repeat_for_seconds=0.5,
    )
    for frame in datasets.REAL_FRAMES
]

_make_forest_case = partial(
    _make_ensemble_case,
    load=partial(datasets.make_binary, 200_000),
    settings=FitSettings(n_trees=50),
    n_seeds=N_FOREST_SEEDS,
)
# On ten classes XGBoost takes three times as long as oneDAL.
_FASTER_BINNED_TREES = omit_library(BINNED_TREES, "XGBoost")
LARGE_CASES = [
    _make_ensemble_case("Boosting, 1M x 28", datasets.make_binary, DEPTH_LIMITED_BOOSTERS),
    _make_forest_case("Exact forest, 200k x 28", libraries=EXACT_FORESTS),
    _make_forest_case("Binned forest, 200k x 28", libraries=BINNED_FORESTS),
    Case("Binned tree, 1M x 28", datasets.make_binary, BINNED_TREES),
    Case("Binned tree, Fashion-MNIST", datasets.load_fashion_mnist, _FASTER_BINNED_TREES),
    Case("Exact tree of depth 1,499", make_chain, EXACT_TREES, FitSettings(max_depth=None)),
]

_make_small_case = partial(
    Case,
    load=partial(datasets.make_binary, 200, 10),
    settings=FitSettings(max_depth=None),
    compute_loss=None,
    repeat_for_seconds=0.3,
)
_make_small_regression_case = partial(
    _make_small_case, load=partial(datasets.make_regression, 200, 10)
)
SMALL_CASES = [
    _make_small_case("Exact tree", libraries=EXACT_TREES),
    _make_small_case("Binned tree", libraries=BINNED_TREES),
    _make_small_case("Entropy", libraries=pair_with_scikit_learn(criterion="entropy")),
    _make_small_case("Random splitter", libraries=pair_with_scikit_learn(splitter="random")),
    _make_small_regression_case("Squared error", libraries=EXACT_TREES),
    _make_small_regression_case(
        "Absolute error", libraries=pair_with_scikit_learn(criterion="absolute_error")
    ),
    _make_small_case("Exact forest", libraries=EXACT_FORESTS),
    _make_small_case("Binned forest", libraries=BINNED_FORESTS),
    _make_small_case("Boosting", libraries=LEAF_LIMITED_BOOSTERS),
]


def _format_frame_row(comparison: Comparison) -> list[str]:
    measurements = [
        comparison.gputree,
        *(comparison.peers.get(library.name) for library in LEAF_LIMITED_BOOSTERS[1:]),
    ]
    cells = [
        f"{format_duration(result.seconds)}, {format_significant(result.loss)}" if result else ""
        for result in measurements
    ]
    return [comparison.title, *cells, format_speedup(comparison)]


def run_suite(options: RunOptions) -> Iterator[Table]:
    yield Table(
        "Boosting on real pandas frames with categorical columns: 100 rounds of 31 leaves. A cell "
        "has the time to fit four fifths of the rows, and the mean loss over five folds.",
        ("Frame, rows", *(library.name for library in LEAF_LIMITED_BOOSTERS), "Speed"),
        map(_format_frame_row, iter_comparisons(FRAME_CASES, options, with_all_losses=True)),
    )
    yield build_comparison_table(
        "Boosting has 100 rounds of depth 8. Forests have 50 full-depth trees, and the mean loss "
        f"of {N_FOREST_SEEDS} seeds.",
        iter_comparisons(LARGE_CASES, options),
        "Loss",
    )
    yield build_comparison_table(
        "On 200 x 10, at full depth or with 31 leaves. Ensembles have 100 trees.",
        iter_comparisons(SMALL_CASES, options),
    )
    yield build_comparison_table(
        "scikit-learn's classes of the same names, at their defaults. Forests have 20 trees.",
        iter_comparisons(DROP_IN_CASES, options),
        "Loss",
    )
