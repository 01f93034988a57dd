"""Each kind of fit and prediction on each data shape, and the command line.

Every comparison is printed to stderr. The table lists those with the lowest speedup.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bench import programs
from bench.commands import compare_commands
from bench.comparison import Case, build_comparison_table, iter_comparisons
from bench.datasets import Dataset, take_first_rows
from bench.ensemble_libraries import BINNED_FORESTS, DEPTH_LIMITED_BOOSTERS, EXACT_FORESTS
from bench.libraries import (
    BINNED_TREES,
    EXACT_TREES,
    FitSettings,
    Library,
    Predict,
    pair_with_scikit_learn,
)
from bench.markdown import Table
from bench.measure import RunOptions
from bench.shapes import SHAPES, Shape

N_LISTED_CASES = 6
PREDICTION_TRAINING_ROWS = 20_000


class Task(NamedTuple):
    title: str
    libraries: tuple[Library, ...]
    shapes: Collection[str]
    is_prediction: bool = False


def _search_grid(module: str, data: Dataset, settings: FitSettings) -> Predict:
    from sklearn.model_selection import GridSearchCV

    tree = importlib.import_module(module).DecisionTreeClassifier(random_state=0)
    grid = {"max_depth": [3, 6, settings.max_depth], "min_samples_leaf": [1, 20]}
    return GridSearchCV(tree, grid, cv=3).fit(data.X, data.y).predict


def _train_on_noisy_labels(train: Any, data: Dataset, settings: FitSettings) -> Predict:
    """Regress on the class label plus a fixed pattern of noise."""
    return train(data._replace(y=data.y + np.sin(np.arange(len(data.y))), n_classes=0), settings)


def _train_on_codes(train: Any, data: Dataset, settings: FitSettings) -> Predict:
    predict = train(data._replace(X=programs.as_codes(data.X, np.float32)), settings)
    return lambda X: predict(programs.as_codes(X, np.float32))


def _make_regressors(criterion: str) -> tuple[Library, ...]:
    return tuple(
        library._replace(train=partial(_train_on_noisy_labels, library.train))
        for library in pair_with_scikit_learn(criterion=criterion)
    )


_GRID_SEARCHES = (
    Library("gputree", partial(_search_grid, "gputree"), is_jit_compiled=True),
    Library("scikit-learn", partial(_search_grid, "sklearn.tree")),
)
_DENSE_SHAPES = [name for name in SHAPES if name != "csc"]
_ENSEMBLE_SHAPES = [name for name in _DENSE_SHAPES if name not in ("f32", "c64", "noise")]
_PREDICTION_SHAPES = (
    "c32",
    "f64",
    "pandas64",
    "polars",
    "wide",
    "classes",
    "missing",
    "cardinality",
)
TASKS = (
    Task("Exact tree", EXACT_TREES, _DENSE_SHAPES),
    Task("Exact tree", pair_with_scikit_learn(), ["csc"]),
    Task("Binned tree", BINNED_TREES, _DENSE_SHAPES),
    Task("Entropy", pair_with_scikit_learn(criterion="entropy"), ["classes", "weights"]),
    Task("Squared error", _make_regressors("squared_error"), ["weights", "missing"]),
    Task("Absolute error", _make_regressors("absolute_error"), ["weights", "flags"]),
    Task("Random splitter", pair_with_scikit_learn(splitter="random"), ["wide", "flags"]),
    Task("Exact forest", EXACT_FORESTS, _ENSEMBLE_SHAPES),
    Task("Binned forest", BINNED_FORESTS, ["pandas64", "wide", "classes", "flags"]),
    Task("Boosting", DEPTH_LIMITED_BOOSTERS, _ENSEMBLE_SHAPES),
    Task("`GridSearchCV`", _GRID_SEARCHES, ["pandas64"]),
    Task("Tree", EXACT_TREES, [*_PREDICTION_SHAPES, "noise"], is_prediction=True),
    Task("Tree", pair_with_scikit_learn(), ["csc"], is_prediction=True),
    Task("Forest", EXACT_FORESTS, _PREDICTION_SHAPES, is_prediction=True),
    Task("Boosting", DEPTH_LIMITED_BOOSTERS, _PREDICTION_SHAPES, is_prediction=True),
)


def _select_libraries(task: Task, shape: Shape) -> tuple[Library, ...]:
    """If no peer supports the shape's categories, all get ordinal codes, which is less work."""
    if not shape.has_categories:
        return task.libraries
    gputree, *peers = task.libraries
    native_peers = [peer for peer in peers if peer.supports_categories]
    encoded_peers = [peer._replace(train=partial(_train_on_codes, peer.train)) for peer in peers]
    return (gputree, *(native_peers or encoded_peers))


def _load_for_prediction(shape: Shape) -> Dataset:
    return take_first_rows(shape.load(), PREDICTION_TRAINING_ROWS)


def iter_cases() -> Iterator[Case]:
    for task in TASKS:
        for shape in (SHAPES[name] for name in task.shapes):
            make_case = partial(
                Case,
                libraries=_select_libraries(task, shape),
                settings=shape.settings,
                compute_loss=None,
                repeat_for_seconds=0.3,
            )
            if not task.is_prediction:
                yield make_case(f"{task.title}: {shape.title}", shape.load, has_timeout=True)
                continue
            load = partial(_load_for_prediction, shape)
            for step, n_rows in (("predict", 100_000), ("predict one row", 1)):
                title = f"{task.title}, {step}: {shape.title}"
                yield make_case(title, load, n_predicted_rows=n_rows)


def run_suite(options: RunOptions) -> Iterator[Table]:
    comparisons = []
    for comparison in chain(iter_comparisons(iter_cases(), options), compare_commands(options)):
        [cells] = build_comparison_table("", [comparison]).rows
        print(*cells, sep=" | ", file=sys.stderr, flush=True)
        comparisons.append(comparison._replace(peers=dict(list(comparison.peers.items())[:1])))
    yield build_comparison_table(
        f"The lowest speeds among {len(comparisons)} combinations of task and data shape, on "
        "100,000 x 20 unless stated. Ensembles have up to 20 trees. The command line's peer is a "
        "short script.",
        sorted(comparisons, key=lambda comparison: comparison.speedup)[:N_LISTED_CASES],
    )
