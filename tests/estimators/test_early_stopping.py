"""Early stopping keeps the best round, at any target scale."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone

import gputree
from ensemble_data import make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier, GradientBoostingRegressor

X, Y = make_ensemble_data(300)
X_VAL, Y_VAL = make_ensemble_data(300, seed=1)


def fit_with_validation(model, y=Y, y_val=Y_VAL):
    """The fitted model, and the number of rounds that ran."""
    rounds = []
    model.fit(X, y, monitor=lambda index, *_: rounds.append(index), X_val=X_VAL, y_val=y_val)
    return model, len(rounds)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(("n_iter_no_change", "n_estimators"), [(5, 100), (100, 40)])
def test_the_best_round_is_kept(class_count, n_iter_no_change, n_estimators):
    y, y_val = make_class_labels(Y, class_count), make_class_labels(Y_VAL, class_count)
    model = GradientBoostingClassifier(n_estimators=n_estimators, learning_rate=0.3, tol=0)
    stages = list(clone(model).fit(X, y).staged_predict_proba(X_VAL))
    best_count = 1 + np.argmin([metrics.log_loss(y_val, stage) for stage in stages])
    model.set_params(n_iter_no_change=n_iter_no_change)
    model, round_count = fit_with_validation(model, y, y_val)
    assert round_count == min(best_count + n_iter_no_change, n_estimators) > best_count
    assert model.best_iteration_ == model.n_estimators_ == len(model) == best_count
    assert len(model.train_score_) == len(model.validation_score_) == best_count
    np.testing.assert_array_equal(model.predict_proba(X_VAL), stages[best_count - 1])


def test_tol_is_a_fraction_of_the_best_loss():
    model = GradientBoostingRegressor(n_estimators=100, n_iter_no_change=3, tol=0.05)
    stages = clone(model).set_params(n_iter_no_change=None).fit(X, Y).staged_predict(X_VAL)
    losses = [metrics.mean_squared_error(Y_VAL, stage) for stage in stages]
    expected = next(n for n in range(4, 100) if min(losses[:n]) >= 0.95 * min(losses[: n - 3]))
    model, round_count = fit_with_validation(model)
    assert round_count == expected
    np.testing.assert_allclose(model.validation_score_, losses[: np.argmin(losses[:expected]) + 1])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "poisson"])
def test_target_scale_does_not_change_the_round_count(loss):
    model = GradientBoostingRegressor(loss=loss, n_estimators=300, learning_rate=0.3, max_depth=3)
    best_iterations = {
        model.fit(X, abs(Y) * scale, X_val=X_VAL, y_val=abs(Y_VAL) * scale).best_iteration_
        for scale in (1, 0.01, 1e-8, 1e6)
    }
    assert len(best_iterations) == 1
    assert 1 < best_iterations.pop() < 290


def test_the_huber_validation_loss_has_a_constant_delta():
    model, _ = fit_with_validation(GradientBoostingRegressor(loss="huber", learning_rate=0.5))
    median = np.quantile(Y, 0.5, method="inverted_cdf")
    delta = np.quantile(abs(Y - median), model.alpha, method="inverted_cdf")
    errors = abs(Y_VAL - np.array(list(model.staged_predict(X_VAL))))
    losses = np.where(errors <= delta, errors**2 / 2, delta * (errors - delta / 2))
    np.testing.assert_allclose(model.validation_score_, losses.mean(axis=1))


def test_validation_loss_never_exceeds_the_baseline_loss(tmp_path):
    model = GradientBoostingRegressor(subsample=0.8, random_state=0)
    fit_with_validation(model, Y, -Y_VAL)[0].save(tmp_path / "model")
    np.testing.assert_allclose(gputree.load(tmp_path / "model").predict(X_VAL), Y.mean())
    assert model.best_iteration_ == model.n_estimators_ == 1
    np.testing.assert_allclose(model.validation_score_, [np.mean((Y_VAL + Y.mean()) ** 2)])
    np.testing.assert_allclose(model.train_score_, [Y.var()])


def test_warm_start_adds_only_rounds_that_improve():
    model = GradientBoostingRegressor(n_estimators=100, learning_rate=0.3, n_iter_no_change=100)
    expected, _ = fit_with_validation(clone(model))
    model.set_params(warm_start=True, n_estimators=3, n_iter_no_change=None).fit(X, Y)
    assert not hasattr(model, "best_iteration_")
    for _ in range(2):
        fit_with_validation(model.set_params(n_estimators=100, n_iter_no_change=100))
        assert model.best_iteration_ == expected.best_iteration_
        np.testing.assert_array_equal(model.predict(X_VAL), expected.predict(X_VAL))


def test_validation_fraction_and_serialization(tmp_path):
    model = GradientBoostingClassifier(n_estimators=500, n_iter_no_change=3, random_state=1)
    model.set_params(validation_fraction=0.25).fit(X, Y > 0).save(tmp_path / "model")
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == pytest.approx(225, abs=3)
    for restored in (gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert restored.best_iteration_ == model.validation_score_.argmin() + 1 == len(model) < 200
