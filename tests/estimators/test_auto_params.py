"""`n_estimators="auto"` chooses boosting's parameters, and never overrides the user's."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.metrics import mean_squared_error

import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier, GradientBoostingRegressor

X, Y = make_ensemble_data(400)
X_TEST, Y_TEST = make_ensemble_data(2000, seed=1)
FIXED_PARAMS = {
    "learning_rate": 0.1,
    "subsample": 1.0,
    "max_features": None,
    "l2_regularization": 0.0,
}


@pytest.fixture(scope="module")
def model():
    return GradientBoostingRegressor().fit(X, Y)


def test_fit_is_deterministic_and_leaves_the_parameters_unchanged(model):
    assert model.get_params() == GradientBoostingRegressor().get_params()
    assert_same_ensemble(clone(model).fit(X, Y), model)


def test_auto_params_reproduce_the_model_and_are_saved(model, tmp_path):
    assert model.auto_params_["n_estimators"] == model.n_estimators_
    explicit = GradientBoostingRegressor(random_state=0, **model.auto_params_).fit(X, Y)
    assert_same_ensemble(explicit, model)
    model.save(tmp_path / "model")
    assert gputree.load(tmp_path / "model").auto_params_ == model.auto_params_


def test_held_out_loss_is_below_that_of_100_rounds(model):
    fixed = GradientBoostingRegressor(n_estimators=100).fit(X, Y)
    assert fixed.auto_params_ == FIXED_PARAMS
    assert model.score(X_TEST, Y_TEST) > fixed.score(X_TEST, Y_TEST)


def test_noise_target_gets_almost_the_constant_model():
    rng = np.random.default_rng(0)
    predictions = GradientBoostingRegressor().fit(X, rng.normal(size=len(X))).predict(X_TEST)
    assert mean_squared_error(np.zeros(len(X_TEST)), predictions) < 0.03


def test_explicit_parameters_are_honored():
    params = FIXED_PARAMS | {"max_depth": 2, "min_samples_leaf": 50}
    model = GradientBoostingRegressor(**params).fit(X, Y)
    assert model.auto_params_.keys() == {"n_estimators"}
    expected = GradientBoostingRegressor(n_estimators=model.n_estimators_, **params).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X_TEST), expected.predict(X_TEST))


def test_samples_of_weight_zero_are_ignored():
    weights = np.arange(len(X)) % 4
    model, is_used = GradientBoostingRegressor(learning_rate=0.3), weights > 0
    expected = clone(model).fit(X[is_used], Y[is_used], weights[is_used])
    assert_same_ensemble(model.fit(X, Y, weights), expected)


@pytest.mark.parametrize(("n_rows", "warm_start"), [(50, False), (400, True)])
def test_tiny_table_or_warm_start_has_100_rounds(n_rows, warm_start):
    model = GradientBoostingRegressor(warm_start=warm_start).fit(X[:n_rows], Y[:n_rows])
    assert model.auto_params_ == FIXED_PARAMS | {"n_estimators": 100}


def test_warm_start_continues_with_the_chosen_parameters(model):
    params = {"n_estimators": model.n_estimators_ + 5}
    continued = clone(model).fit(X, Y).set_params(warm_start=True, **params).fit(X, Y)
    expected = GradientBoostingRegressor(random_state=0, **model.auto_params_ | params).fit(X, Y)
    assert_same_ensemble(continued, expected)


def test_monitor_sees_only_the_final_fit():
    rounds = []
    model = GradientBoostingRegressor(learning_rate=0.3, init=DummyRegressor())
    model.fit(X, Y, monitor=lambda index, *_: rounds.append(index))
    assert rounds == list(range(model.n_estimators_))


def test_validation_set_chooses_the_rounds():
    model = GradientBoostingRegressor(learning_rate=0.3).fit(X, Y, X_val=X_TEST, y_val=Y_TEST)
    losses = [mean_squared_error(Y_TEST, stage) for stage in model.staged_predict(X_TEST)]
    assert model.best_iteration_ == model.n_estimators_ == np.argmin(losses) + 1


@pytest.mark.parametrize("n_classes", [1, 2])
def test_class_of_one_sample(n_classes):
    y = make_class_labels(Y, n_classes)
    y[7] = n_classes
    model = GradientBoostingClassifier(learning_rate=0.3).fit(X, y)
    assert np.isfinite(model.predict_proba(X_TEST)).all()
    assert model.score(X, y) > 0.8
