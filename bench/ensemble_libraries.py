"""How each library fits a forest or a boosted model from raw arrays or a data frame.

A trainer returns the function that gives probabilities, or else values. Imports are local, so that
a process loads only the library that it measures.
"""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from bench.datasets import Dataset, get_categorical_columns
from bench.libraries import (
    MAX_BINS,
    FitSettings,
    Library,
    Predict,
    count_usable_cores,
    fit_ydf,
    get_ydf_settings,
)

LEARNING_RATE, MIN_SAMPLES_LEAF = 0.1, 20


def fit_estimator(classifier: Any, regressor: Any, data: Dataset, **params: Any) -> Predict:
    model = (classifier if data.n_classes else regressor)(**params)
    model.fit(data.X, data.y, sample_weight=data.weights)
    return model.predict_proba if data.n_classes else model.predict


def _train_forest(module: str, data: Dataset, settings: FitSettings, **params: Any) -> Predict:
    """Fit the random forest of `module`, which has scikit-learn's interface."""
    forests = importlib.import_module(module)
    return fit_estimator(
        forests.RandomForestClassifier,
        forests.RandomForestRegressor,
        data,
        n_estimators=settings.n_trees,
        n_jobs=count_usable_cores(),
        random_state=settings.seed,
        **params,
    )


def _train_ydf_forest(data: Dataset, settings: FitSettings) -> Predict:
    import ydf

    ydf.verbose(0)
    learner = ydf.RandomForestLearner(
        label="y",
        num_trees=settings.n_trees,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=int(data.X.shape[1] ** 0.5),
        winner_take_all=False,
        compute_oob_performances=False,
        random_seed=settings.seed,
        **get_ydf_settings(data),
    )
    return fit_ydf(learner, data)


def _get_boosting_params(max_depth: int | None, max_leaves: int | None) -> dict[str, Any]:
    """Return the parameters whose names gputree and scikit-learn share."""
    return {
        "max_depth": max_depth,
        "max_leaf_nodes": max_leaves,
        "learning_rate": LEARNING_RATE,
        "max_bins": MAX_BINS,
        "min_samples_leaf": MIN_SAMPLES_LEAF,
        "l2_regularization": 0.0,
        "random_state": 0,
    }


def _train_gputree_boosting(data: Dataset, settings: FitSettings, **limits: int | None) -> Predict:
    from gputree import GradientBoostingClassifier, GradientBoostingRegressor

    return fit_estimator(
        GradientBoostingClassifier,
        GradientBoostingRegressor,
        data,
        n_estimators=settings.n_trees,
        subsample=1.0,
        max_features=None,
        n_iter_no_change=None,
        device="cpu",
        **_get_boosting_params(**limits),
    )


def _train_scikit_learn_boosting(
    data: Dataset, settings: FitSettings, **limits: int | None
) -> Predict:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    return fit_estimator(
        HistGradientBoostingClassifier,
        HistGradientBoostingRegressor,
        data,
        max_iter=settings.n_trees,
        early_stopping=False,
        **_get_boosting_params(**limits),
    )


def _train_lightgbm(
    data: Dataset, settings: FitSettings, max_depth: int | None, max_leaves: int | None
) -> Predict:
    import lightgbm

    params = {
        "objective": {0: "regression", 2: "binary"}.get(data.n_classes, "multiclass"),
        "num_class": data.n_classes if data.n_classes > 2 else 1,
        "max_depth": max_depth or -1,
        "num_leaves": max_leaves or 2**max_depth,
        "learning_rate": LEARNING_RATE,
        "max_bin": MAX_BINS,
        "min_data_in_leaf": MIN_SAMPLES_LEAF,
        "num_threads": count_usable_cores(),
        "verbose": -1,
    }
    rows = lightgbm.Dataset(data.X, data.y, weight=data.weights)
    return lightgbm.train(params, rows, settings.n_trees).predict


def _train_xgboost(
    data: Dataset, settings: FitSettings, max_depth: int | None, max_leaves: int | None
) -> Predict:
    """XGBoost limits a leaf's hessian sum, which equals its sample count only in regression."""
    import xgboost

    params = {
        0: {"objective": "reg:squarederror", "min_child_weight": MIN_SAMPLES_LEAF},
        2: {"objective": "binary:logistic"},
    }.get(data.n_classes, {"objective": "multi:softprob", "num_class": data.n_classes})
    params |= {
        "max_depth": max_depth or 0,
        "max_leaves": max_leaves or 0,
        "grow_policy": "lossguide" if max_leaves else "depthwise",
        "eta": LEARNING_RATE,
        "max_bin": MAX_BINS,
        "nthread": count_usable_cores(),
    }
    matrix = xgboost.QuantileDMatrix(
        data.X, data.y, weight=data.weights, max_bin=MAX_BINS, enable_categorical=True
    )
    return xgboost.train(params, matrix, settings.n_trees).inplace_predict


def _train_catboost(data: Dataset, settings: FitSettings, max_depth: int) -> Predict:
    """CatBoost grows symmetric trees, its default and fastest mode."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    categorical_columns = get_categorical_columns(data.X)

    def encode_categories(X: Any) -> Any:  # CatBoost rejects missing values in categorical columns.
        return (
            X.assign(**{name: X[name].cat.codes for name in categorical_columns})
            if categorical_columns
            else X
        )

    predict = fit_estimator(
        CatBoostClassifier,
        CatBoostRegressor,
        data._replace(X=encode_categories(data.X)),
        iterations=settings.n_trees,
        depth=max_depth,
        learning_rate=LEARNING_RATE,
        border_count=MAX_BINS - 1,
        bootstrap_type="No",
        cat_features=categorical_columns,
        thread_count=count_usable_cores(),
        allow_writing_files=False,
        verbose=False,
    )
    return lambda X: predict(encode_categories(X))


def _make_boosters(**limits: int | None) -> tuple[Library, ...]:
    return (
        Library("gputree", partial(_train_gputree_boosting, **limits), is_jit_compiled=True),
        Library("LightGBM", partial(_train_lightgbm, **limits)),
        Library("XGBoost", partial(_train_xgboost, **limits)),
        Library("scikit-learn", partial(_train_scikit_learn_boosting, **limits)),
    )


_train_gputree_forest = partial(_train_forest, "gputree", device="cpu")
# In each group gputree comes first.
EXACT_FORESTS = (
    Library("gputree", _train_gputree_forest, is_jit_compiled=True),
    Library("YDF", _train_ydf_forest, supports_categories=False),
    Library("scikit-learn", partial(_train_forest, "sklearn.ensemble"), supports_categories=False),
)
BINNED_FORESTS = (
    Library("gputree", partial(_train_gputree_forest, max_bins=MAX_BINS), is_jit_compiled=True),
    Library(
        "oneDAL",
        partial(_train_forest, "sklearnex.ensemble", max_bins=MAX_BINS),
        supports_categories=False,
    ),
)
LEAF_LIMITED_BOOSTERS = _make_boosters(max_depth=None, max_leaves=31)
DEPTH_LIMITED_BOOSTERS = (
    *_make_boosters(max_depth=8, max_leaves=None),
    Library("CatBoost", partial(_train_catboost, max_depth=8)),
)
