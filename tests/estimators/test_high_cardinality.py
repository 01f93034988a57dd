"""Columns of many categories do not overfit, and their real effects are still learned."""

import numpy as np
import pytest
from sklearn.base import clone

import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestRegressor,
)

N_ROWS = 6000  # For training, and as many for testing.
MAX_8_BIT_CATEGORIES = 255  # A subset search of more compiles other kernels.
CATEGORICAL = {"categorical_features": [3]}


def make_data(n_categories, effect_size):
    """Return a table whose column 3 has the categories, and a target."""
    X, y = make_ensemble_data(2 * N_ROWS)
    rng = np.random.default_rng(1)
    X[:, 3] = codes = rng.integers(n_categories, size=len(X))
    X[::50, 3] = np.nan
    return X, y + effect_size * rng.normal(size=n_categories)[codes]


def compute_test_loss(model, X, y, weights=None):
    """Return the mean squared error, or the Brier score."""
    model = clone(model).set_params(**CATEGORICAL).fit(X[:N_ROWS], y[:N_ROWS], weights)
    if hasattr(model, "classes_"):
        return np.mean((model.predict_proba(X[N_ROWS:]) - np.eye(y.max() + 1)[y[N_ROWS:]]) ** 2)
    return np.mean((model.predict(X[N_ROWS:]) - y[N_ROWS:]) ** 2)


def compute_loss_ratio(model, X, y, weights=None):
    """Return the loss with column 3 over the loss with a constant in its place."""
    constant = np.where(np.arange(X.shape[1]) == 3, 0, X)
    return compute_test_loss(model, X, y, weights) / compute_test_loss(model, constant, y, weights)


MODELS = {
    "boosting": (GradientBoostingRegressor(n_estimators=40), 0),
    "boosted classes": (GradientBoostingClassifier(n_estimators=20), 3),
    "tree": (DecisionTreeRegressor(max_depth=6), 0),
    "gini": (DecisionTreeClassifier(max_depth=6), 2),
    "entropy": (DecisionTreeClassifier(max_depth=6, criterion="entropy"), 2),
    "absolute error": (DecisionTreeRegressor(max_depth=5, criterion="absolute_error"), 0),
    "forest": (RandomForestRegressor(10, min_samples_leaf=5, random_state=0), 0),
}


@pytest.mark.parametrize("name", MODELS)
def test_noise_column_is_harmless_and_real_effect_is_learned(name):
    model, n_classes = MODELS[name]
    n_noise_categories = 3000 if name.startswith("boost") else MAX_8_BIT_CATEGORIES
    for n_categories, effect_size, max_ratio in ((n_noise_categories, 0, 1.01), (200, 1.5, 0.95)):
        X, y = make_data(n_categories, effect_size)
        y = make_class_labels(y, n_classes) if n_classes else y
        assert compute_loss_ratio(model, X, y) < max_ratio


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(max_depth=6, categorical_split="subset"),
        GradientBoostingRegressor(n_estimators=20, category_smoothing=0),
    ],
)
def test_plain_subset_search_fits_the_noise(model):
    assert compute_loss_ratio(model, *make_data(MAX_8_BIT_CATEGORIES, 0)) > 1.03


def test_tree_splits_only_if_the_gain_exceeds_the_chance_gain():
    outcomes = set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        codes = rng.permutation(120) % 30
        X, y = codes[:, None].astype(np.float32), rng.normal(size=120) + 0.4 * (codes % 3)
        model = DecisionTreeRegressor(max_depth=1, categorical_features=[0])
        r_squared = clone(model).set_params(categorical_split="subset").fit(X, y).score(X, y)
        outcomes.add(is_split := model.fit(X, y).get_n_leaves() == 2)
        assert is_split == (r_squared > 29 / 119)
    assert outcomes == {False, True}


def test_forced_split_is_not_regularized():
    X, y = make_data(MAX_8_BIT_CATEGORIES, 0)
    model = DecisionTreeRegressor(max_depth=1, forced_splits={"feature": 3}, **CATEGORICAL)
    assert model.fit(X, y).tree_.feature[0] == 3


@pytest.mark.parametrize("n_categories", [20, 600])
def test_stored_subsets_predict_as_the_ranks_did(n_categories, tmp_path):
    X, y = make_data(n_categories, 1)
    X_val, y_val = X[N_ROWS:], y[N_ROWS:]
    X_val[::7, 3] = n_categories + 1  # An unseen category.
    model = GradientBoostingRegressor(n_estimators=10, **CATEGORICAL)
    model.fit(X[:N_ROWS], y[:N_ROWS], X_val=X_val, y_val=y_val).save(tmp_path / "model")
    errors = gputree.load(tmp_path / "model").predict(X_val) - y_val
    assert model.validation_score_[-1] == pytest.approx(np.mean(errors**2))
    assert model.feature_importances_[3] > 0.1


def test_warm_start_equals_one_fit():
    X, y = make_data(600, 1)
    model = GradientBoostingRegressor(n_estimators=8, **CATEGORICAL)
    expected = clone(model).fit(X, y)
    model.set_params(n_estimators=3, warm_start=True).fit(X, y)
    assert_same_ensemble(model.set_params(n_estimators=8).fit(X, y), expected)


def test_validation_chooses_subsets_if_category_means_are_confounded():
    """Each category's mean is dominated by a feature, which hides the category's own effect."""
    rng = np.random.default_rng(0)
    codes, noise_codes = rng.integers(40, size=3000), rng.integers(200, size=3000)
    feature = rng.standard_normal(40)[codes] + rng.standard_normal(3000)
    y = 4 * feature + np.where(codes % 2, 2, -2) * np.sign(feature) + rng.standard_normal(3000)
    X = np.column_stack([codes, noise_codes, feature])
    model = gputree.GradientBoostingRegressor(categorical_features=[0, 1]).fit(X, y)
    assert model.auto_params_["category_encoding"] == "subset"
    assert model.feature_importances_[1] == 0
    refitted = clone(model).set_params(random_state=0, **model.auto_params_).fit(X, y)
    assert_same_ensemble(refitted, model)


@pytest.mark.parametrize("loss", ["poisson", "squared_error"])
def test_category_effect_that_the_offset_cancels_is_learned(loss):
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(60, size=N_ROWS), rng.normal(0, 0.5, 60)
    X, y, offset = codes.reshape(-1, 1) * 1.0, rng.poisson(2, N_ROWS), -effects[codes]
    model = GradientBoostingRegressor(loss=loss, n_estimators=40, categorical_features=[0])
    predictions = model.fit(X, y, offset=offset).predict(X, offset=offset)
    assert predictions.std() < 0.25
