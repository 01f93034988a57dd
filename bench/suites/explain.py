"""SHAP values and boosted prediction against their fastest peers.

Every library uses all cores. Models have the same depth and number of trees, and are trained on the
same 20,000 rows.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import gputree
from bench.markdown import Table, format_duration, format_ratio, format_target
from bench.measure import RunOptions, measure_best_seconds
from bench.shapes import SHAPES

TRAINING_ROWS, SHAP_ROWS = 20_000, 20_000
FOREST_TREES, FOREST_ROWS = 10, 200  # `shap` takes milliseconds per row and tree.
SHAP_TARGET, PREDICT_TARGET = 5, 2
SECONDS_PER_TIMING, THREAD_SLEEP_SECONDS = 0.3, 0.05
# The shape, the number of rounds, and their depth. Depth None is each library's default trees.
PREDICT_CASES = [
    *((shape, 20, 8) for shape in ("c32", "pandas64", "polars")),
    ("cardinality", 20, 8),
    ("classes", 4, 8),
    *((shape, 100, depth) for depth in (None, 8) for shape in ("c32", "f64")),
]


class Comparison(NamedTuple):
    title: str
    target: int
    action: Callable[[], object]
    peers: dict[str, Callable[[], object]]


def measure_seconds(action: Callable[[], object]) -> float:
    time.sleep(THREAD_SLEEP_SECONDS)  # The previous library's threads stop spinning.
    return measure_best_seconds(action, time_budget=SECONDS_PER_TIMING)


def iter_shap_comparisons(options: RunOptions) -> Iterator[Comparison]:
    import shap
    import sklearn.ensemble
    import xgboost

    n_rows = options.limit_rows(TRAINING_ROWS)
    data = SHAPES["c32"].load()
    X, y, rows = data.X[:n_rows], data.y[:n_rows], data.X_test[:SHAP_ROWS]
    booster = gputree.GradientBoostingClassifier(n_estimators=100, max_depth=6, device="cpu").fit(
        X, y
    )
    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1}
    peer = xgboost.train(settings, xgboost.DMatrix(X, y), 100)
    yield Comparison(
        f"SHAP: {SHAP_ROWS:,} rows, 100 trees of depth 6",
        SHAP_TARGET,
        partial(booster.shap_values, rows),
        {"XGBoost": partial(peer.predict, xgboost.DMatrix(rows), pred_contribs=True)},
    )
    forest = gputree.RandomForestClassifier(FOREST_TREES, device="cpu", random_state=0).fit(X, y)
    peer = sklearn.ensemble.RandomForestClassifier(FOREST_TREES, random_state=0).fit(X, y)
    yield Comparison(
        f"SHAP: {FOREST_ROWS} rows, forest of {FOREST_TREES} full-depth trees",
        SHAP_TARGET,
        partial(forest.shap_values, rows[:FOREST_ROWS]),
        {"shap, on one core": partial(shap.TreeExplainer(peer).shap_values, rows[:FOREST_ROWS])},
    )


def iter_predict_comparisons(
    options: RunOptions, shape: str, n_rounds: int, depth: int | None
) -> Iterator[Comparison]:
    import catboost
    import lightgbm

    n_rows = options.limit_rows(TRAINING_ROWS)
    data = SHAPES[shape].load()
    X, y, rows = data.X[:n_rows], data.y[:n_rows], data.X_test
    categorical_columns = list(X.select_dtypes("category")) if SHAPES[shape].has_categories else []

    def encode_categories(X: Any) -> Any:  # CatBoost is fastest on the codes.
        codes = {name: X[name].cat.codes for name in categorical_columns}
        return X.assign(**codes) if codes else X

    model = gputree.GradientBoostingClassifier(n_estimators=n_rounds, max_depth=depth, device="cpu")
    model.fit(X, y)
    catboost_model = catboost.CatBoostClassifier(
        n_rounds, 0.1, depth, cat_features=categorical_columns, allow_writing_files=False
    ).fit(encode_categories(X), y, verbose=False)
    settings: dict[str, Any] = {"objective": "binary", "verbose": -1}
    if data.n_classes > 2:
        settings |= {"objective": "multiclass", "num_class": data.n_classes}
    if depth:
        settings |= {"max_depth": depth, "num_leaves": 2**depth}
    lightgbm_model = lightgbm.train(settings, lightgbm.Dataset(X, y), n_rounds)

    def predict_catboost(X: Any) -> object:
        return catboost_model.predict_proba(encode_categories(X))

    trees = f"depth {depth}" if depth else "default trees"
    title = f"{SHAPES[shape].title}, {n_rounds} rounds, {trees}"
    peers = {"CatBoost": predict_catboost, "LightGBM": lightgbm_model.predict}
    yield Comparison(
        f"Predict: {title}",
        PREDICT_TARGET,
        partial(model.predict_proba, rows),
        {"CatBoost": partial(predict_catboost, rows)},
    )
    yield Comparison(
        f"Predict one row: {title}",
        PREDICT_TARGET,
        partial(model.predict_proba, rows[:1]),
        {name: partial(predict, rows[:1]) for name, predict in peers.items()},
    )


def measure_row(options: RunOptions, comparison: Comparison) -> list[str]:
    comparison.action()  # Compiles.
    seconds = measure_seconds(comparison.action)
    if not options.with_peers:
        return [comparison.title, format_duration(seconds), "", "", "", ""]
    peer_seconds, peer = min(
        (measure_seconds(action), name) for name, action in comparison.peers.items()
    )
    speed = peer_seconds / seconds
    return [
        comparison.title,
        format_duration(seconds),
        peer,
        format_duration(peer_seconds),
        format_ratio(speed),
        format_target(f"{comparison.target}x", speed >= comparison.target),
    ]


def run_suite(options: RunOptions) -> Iterator[Table]:
    warnings.filterwarnings("ignore", "Column .* looks like an ID")
    predictions = (iter_predict_comparisons(options, *case) for case in PREDICT_CASES)
    yield Table(
        f"Two classes and 20 columns unless stated, trained on {TRAINING_ROWS:,} rows. Predictions "
        "are probabilities, of 100,000 rows or of one. Default trees have 31 leaves, or depth 6 in "
        "CatBoost.",
        ("Work", "gputree", "Fastest peer", "Its time", "Speed", "Target"),
        map(partial(measure_row, options), chain(iter_shap_comparisons(options), *predictions)),
    )
