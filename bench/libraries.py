"""How each library grows one unpruned, unregularised tree from raw arrays.

A trainer takes a data set and `FitSettings`, and returns the fitted tree's predict function.
Whatever the library must do to the arrays first (copying, sorting, binning) happens inside it.
Imports are local, so that a process loads only the library that it measures.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench import programs
from bench.datasets import Dataset

MAX_BINS = 255
# XGBoost's exact method has no setting for unlimited depth.
UNLIMITED_DEPTH = 2000
# The defaults of rpart, which gputree uses in the comparison with it.
RPART_MIN_SPLIT, RPART_MIN_LEAF = 20, 7

Predict = Callable[[Any], np.ndarray]


class FitSettings(NamedTuple):
    max_depth: int | None = 10  # Of a single tree.
    n_trees: int = 100  # In a forest, or rounds of boosting.
    seed: int = 0


class Library(NamedTuple):
    name: str
    train: Callable[[Dataset, FitSettings], Any]
    is_jit_compiled: bool = False  # Its kernels may depend on the size, so it warms up on all rows.
    is_external: bool = False  # `train` returns the program's own fit time and test predictions.
    supports_categories: bool = True


def omit_library(libraries: tuple[Library, ...], name: str) -> tuple[Library, ...]:
    return tuple(library for library in libraries if library.name != name)


def count_usable_cores() -> int:
    import joblib

    return joblib.cpu_count()


def train_estimator(module: str, data: Dataset, settings: FitSettings, **params: Any) -> Predict:
    """Fit the decision tree of `module`, which has scikit-learn's interface."""
    name = "DecisionTreeClassifier" if data.n_classes else "DecisionTreeRegressor"
    estimator = getattr(importlib.import_module(module), name)
    tree = estimator(max_depth=settings.max_depth, random_state=settings.seed, **params)
    return tree.fit(data.X, data.y, data.weights).predict


def make_gputree_library(**params: Any) -> Library:
    train = partial(train_estimator, "gputree", device="cpu", categorical_split="subset", **params)
    return Library("gputree", train, is_jit_compiled=True)


def pair_with_scikit_learn(**params: Any) -> tuple[Library, Library]:
    """Return the trees of gputree and scikit-learn, both with the parameters `params`."""
    train = partial(train_estimator, "sklearn.tree", **params)
    return make_gputree_library(**params), Library("scikit-learn", train, supports_categories=False)


def train_c45(data: Dataset, settings: FitSettings) -> Predict:
    from gputree import C45Classifier

    return C45Classifier(max_depth=settings.max_depth, device="cpu").fit(data.X, data.y).predict


def time_rpart(data: Dataset, settings: FitSettings) -> tuple[float, np.ndarray]:
    if not programs.has_rpart():
        raise FileNotFoundError("rpart needs Debian's package r-cran-rpart")
    fit = programs.run_rpart(
        data, cp=0, maxdepth=settings.max_depth, minsplit=RPART_MIN_SPLIT, minbucket=RPART_MIN_LEAF
    )
    return fit.fit_seconds, fit.predictions[len(data.y) :].argmax(axis=1)


def time_j48(data: Dataset, settings: FitSettings) -> tuple[float, np.ndarray]:
    if not programs.has_j48():
        raise FileNotFoundError("J48 needs Debian's packages weka and default-jdk-headless")
    [fit] = programs.run_j48(data, "", warm_up_rows=len(data.y) // 20)
    return fit.fit_seconds, fit.predictions[len(data.y) :].argmax(axis=1)


def train_xgboost(data: Dataset, settings: FitSettings, method: str) -> Predict:
    """Squared error on 0/1 labels ranks splits as Gini does.

    More classes get a tree each: `multi_output_tree` would grow one, but takes longer than all ten.
    """
    import xgboost

    labels = np.eye(data.n_classes, dtype=np.float32)[data.y] if data.n_classes > 2 else data.y
    parameters = {
        "objective": "reg:squarederror",
        "tree_method": method,
        "max_depth": settings.max_depth or UNLIMITED_DEPTH,
        "eta": 1,
        "lambda": 0,
        "min_child_weight": 1,
        "nthread": count_usable_cores(),
    }
    if method == "hist":
        parameters |= {"max_bin": MAX_BINS}
        matrix = xgboost.QuantileDMatrix(
            data.X, labels, weight=data.weights, max_bin=MAX_BINS, enable_categorical=True
        )
    else:
        matrix = xgboost.DMatrix(data.X, labels, weight=data.weights)
    booster = xgboost.train(parameters, matrix, num_boost_round=1)
    return partial(_predict_from_scores, booster.inplace_predict, data.n_classes)


def train_ydf(data: Dataset, settings: FitSettings) -> Predict:
    import ydf

    ydf.verbose(0)
    learner = ydf.CartLearner(
        label="y",
        task=ydf.Task.CLASSIFICATION if data.n_classes else ydf.Task.REGRESSION,
        # YDF counts the root as depth 1.
        max_depth=settings.max_depth + 1 if settings.max_depth else -1,
        min_examples=1,
        validation_ratio=0.0,
        **get_ydf_settings(data),
    )
    return partial(_predict_from_scores, fit_ydf(learner, data), data.n_classes)


def get_ydf_settings(data: Dataset) -> dict[str, Any]:
    return {"num_threads": count_usable_cores(), "weights": None if data.weights is None else "w"}


def fit_ydf(learner: Any, data: Dataset) -> Predict:
    weights = {} if data.weights is None else {"w": data.weights}
    model = learner.train({"x": np.asarray(data.X), "y": data.y, **weights})
    return lambda X: model.predict({"x": np.asarray(X)})


def train_lightgbm(data: Dataset, settings: FitSettings) -> Predict:
    import lightgbm

    parameters = {
        "objective": "regression",
        "max_depth": settings.max_depth or -1,
        "num_leaves": min(2 ** (settings.max_depth or 17), len(data.y)),
        "max_bin": MAX_BINS,
        "learning_rate": 1,
        "min_data_in_leaf": 1,
        "min_data_in_bin": 1,
        "num_threads": count_usable_cores(),
        "force_col_wise": True,  # One tree never repays its trial of both layouts.
        "verbose": -1,
    }
    if data.n_classes > 2:
        parameters |= {"objective": "multiclass", "num_class": data.n_classes}
    rows = lightgbm.Dataset(data.X, data.y, weight=data.weights)
    booster = lightgbm.train(parameters, rows, num_boost_round=1)
    return partial(_predict_from_scores, booster.predict, data.n_classes)


def train_onedal(data: Dataset, settings: FitSettings) -> Predict:
    """oneDAL bins only in its forests: one tree on all rows and features equals a single tree."""
    from sklearnex.ensemble import RandomForestClassifier, RandomForestRegressor

    estimator = RandomForestClassifier if data.n_classes else RandomForestRegressor
    forest = estimator(
        n_estimators=1,
        bootstrap=False,
        max_features=None,
        max_depth=settings.max_depth,
        max_bins=MAX_BINS,
        n_jobs=count_usable_cores(),
        random_state=0,
    )
    return forest.fit(data.X, data.y, data.weights).predict


def _predict_from_scores(predict_scores: Predict, n_classes: int, X: Any) -> np.ndarray:
    scores = predict_scores(X)
    if n_classes == 0:
        return scores
    return scores > 0.5 if n_classes == 2 else scores.argmax(axis=1)


# In each group gputree comes first.
EXACT_TREES = (
    make_gputree_library(),
    Library("XGBoost", partial(train_xgboost, method="exact"), supports_categories=False),
    Library("YDF", train_ydf, supports_categories=False),
    pair_with_scikit_learn()[1],
)
BINNED_TREES = (
    make_gputree_library(max_bins=MAX_BINS),
    Library("LightGBM", train_lightgbm),
    Library("XGBoost", partial(train_xgboost, method="hist")),
    Library("oneDAL", train_onedal, supports_categories=False),
)
SURROGATE_TREES = (
    make_gputree_library(
        missing="surrogate", min_samples_split=RPART_MIN_SPLIT, min_samples_leaf=RPART_MIN_LEAF
    ),
    Library("rpart", time_rpart, is_external=True),
)
C45_TREES = (
    Library("gputree", train_c45, is_jit_compiled=True),
    Library("J48", time_j48, is_external=True),
)
