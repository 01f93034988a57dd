"""The extra trees and `HistGradientBoosting*` against scikit-learn's classes of those names."""

import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import HistGradientBoostingClassifier, HistGradientBoostingRegressor

X, SIGNAL = make_ensemble_data()
LABELS = make_class_labels(SIGNAL, 2)
FAMILIES = {
    "ExtraTree": (tree, {}),
    "ExtraTrees": (ensemble, {"n_estimators": 8}),
    "HistGradientBoosting": (ensemble, {"max_iter": 12}),
}
PAIRS = {
    family + task: (getattr(gputree, family + task), getattr(module, family + task), params)
    for family, (module, params) in FAMILIES.items()
    for task in ("Classifier", "Regressor")
}


@pytest.mark.parametrize("name", PAIRS)
def test_parameters_attributes_and_accuracy_match_scikit_learn(name, tmp_path):
    *classes, params = PAIRS[name]
    defaults, expected_defaults = (estimator().get_params() for estimator in classes)
    if name.startswith("Extra"):  # Unlike scikit-learn's trees, these detect categories.
        expected_defaults.pop("categorical_features", None)
    assert {key: defaults[key] for key in expected_defaults} == expected_defaults
    y, features = LABELS if "Classifier" in name else SIGNAL, np.nan_to_num(X)
    model, expected = (
        estimator(random_state=0, **params).fit(features[300:], y[300:]) for estimator in classes
    )
    fitted = [key for key in vars(expected) if key.endswith("_") and not key.startswith("_")]
    assert [key for key in fitted if not hasattr(model, key)] == []
    score, expected_score = (fit.score(features[:300], y[:300]) for fit in (model, expected))
    assert score > expected_score - 0.12
    model.save(tmp_path / "model")
    loaded = gputree.load(tmp_path / "model")
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_extra_trees_have_random_thresholds():
    values = np.arange(1000, dtype=X.dtype).reshape(-1, 1)
    forest = gputree.ExtraTreesRegressor(20, max_depth=1, random_state=0).fit(values, values[:, 0])
    assert np.ptp([member.tree_.threshold[0] for member in forest]) > 700
    assert all(type(member) is gputree.ExtraTreeRegressor for member in forest)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("Regressor", {"tol": 1e-3}),
        ("Regressor", {"scoring": "r2", "tol": 1e-3}),
        ("Classifier", {"n_iter_no_change": 3}),
    ],
)
def test_early_stopping_equals_scikit_learn(name, params):
    features = np.random.default_rng(0).integers(0, 12, (900, 3)).astype(X.dtype)
    y = features @ [1, 0.5, 0] + np.random.default_rng(1).normal(0, 2, 900)
    y = y > 8 if name == "Classifier" else y
    model, expected = (
        estimator(max_leaf_nodes=4, learning_rate=0.3, **params).fit(
            features[300:], y[300:], X_val=features[:300], y_val=y[:300]
        )
        for estimator in PAIRS["HistGradientBoosting" + name][:2]
    )
    assert model.do_early_stopping_ and model.n_iter_ == expected.n_iter_ < 100
    np.testing.assert_allclose(model.validation_score_, expected.validation_score_, atol=1e-5)
    if "scoring" not in params:
        np.testing.assert_allclose(model.train_score_, expected.train_score_, atol=1e-5)
    if is_classifier(model):
        assert next(model.staged_decision_function(features)).shape == (900,)


@pytest.mark.parametrize("validation_fraction", [0.2, 100, None])
def test_warm_start_extends_the_scores(validation_fraction):
    params = {"early_stopping": True, "validation_fraction": validation_fraction, "random_state": 0}
    expected = HistGradientBoostingClassifier(max_iter=6, **params).fit(X, LABELS)
    model = clone(expected).set_params(max_iter=2, warm_start=True).fit(X, LABELS)
    assert_same_ensemble(model.set_params(max_iter=6).fit(X, LABELS), expected)
    np.testing.assert_allclose(model.validation_score_, expected.validation_score_)
    assert len(model.train_score_) == 7


def test_automatic_early_stopping_needs_over_10_000_samples():
    for n_rows, expected in ((10_000, False), (10_001, True)):
        rows = np.arange(n_rows) % len(X)
        model = HistGradientBoostingRegressor(max_iter=2).fit(X[rows], SIGNAL[rows])
        assert model.do_early_stopping_ is expected and len(model.train_score_) == 3 * expected


def test_quantile_is_required_and_used():
    model = HistGradientBoostingRegressor("quantile", max_iter=5)
    with pytest.raises(ValueError, match="needs quantile"):
        model.fit(X, SIGNAL)
    predicted = model.set_params(quantile=0.2).fit(X, SIGNAL).predict(X)
    assert np.mean(predicted > SIGNAL) == pytest.approx(0.2, abs=0.07)


@parametrize_with_checks([estimator(**params) for estimator, _, params in PAIRS.values()])
def test_estimator_checks(estimator, check):
    check(estimator)
