"""The gamma, Tweedie and callable losses, and `offset`, against formulas and scikit-learn."""

import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_tweedie_deviance

import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier, GradientBoostingRegressor

X, SIGNAL = make_ensemble_data()
GENERATOR = np.random.default_rng(0)
LABELS, CLASSES = make_class_labels(SIGNAL, 2), make_class_labels(SIGNAL, 3)
AMOUNTS = GENERATOR.gamma(2, np.exp(SIGNAL / 3))
CLAIMS = AMOUNTS * (GENERATOR.random(len(X)) < 0.4)
EXPOSURE = GENERATOR.uniform(0.1, 3, len(X))
COUNTS = GENERATOR.poisson(EXPOSURE * np.exp(SIGNAL / 3)) * 1.0
PARAMS = {"n_estimators": 6, "max_leaf_nodes": 6, "n_jobs": 1, "random_state": 0}


def make_regressor(loss="squared_error", **params):
    return GradientBoostingRegressor(loss=loss, **PARAMS | params)


def compute_squared_derivatives(y, raw_prediction):
    return raw_prediction - y, np.ones(len(y))


def compute_logistic_derivatives(y, raw_prediction):
    probabilities = expit(raw_prediction)
    return probabilities - y, probabilities * (1 - probabilities)


def compute_softmax_derivatives(y, raw_prediction):
    probabilities = softmax(raw_prediction, axis=1)
    return probabilities - np.eye(3)[y], 1.5 * probabilities * (1 - probabilities)


@pytest.mark.parametrize(("loss", "power", "y"), [("gamma", 2, AMOUNTS), ("tweedie", 1.3, CLAIMS)])
def test_tweedie_leaves_are_damped_newton_steps(loss, power, y):
    model = make_regressor(loss, tweedie_power=1.3).fit(X, y)
    means = [np.full(len(y), y.mean()), *model.staged_predict(X)]
    expected_losses = [mean_tweedie_deviance(y, mean, power=power) for mean in means[1:]]
    np.testing.assert_allclose(model.train_score_, expected_losses, rtol=1e-8)
    assert (np.diff(model.train_score_) < 0).all()
    for (tree,), mean in zip(model.estimators_, means, strict=False):
        leaves = np.unique(tree.apply(X), return_inverse=True)[1]
        observed = np.bincount(leaves, y * mean ** (1 - power))
        expected = np.bincount(leaves, mean ** (2 - power))
        steps = (observed - expected) / ((power - 1) * observed + (2 - power) * expected)
        damped = np.sign(steps) * np.log1p(abs(steps))
        np.testing.assert_allclose(tree.predict(X), damped[leaves], atol=1e-6)


def test_gamma_is_scale_equivariant_and_explained_on_the_log_scale():
    model, scaled = (make_regressor("gamma").fit(X, AMOUNTS * scale) for scale in (1, 1e30))
    np.testing.assert_allclose(scaled.predict(X), model.predict(X) * 1e30, rtol=1e-6)
    raw_predictions = model.shap_values(X[:20]).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(np.exp(raw_predictions), model.predict(X[:20]))


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"loss": "gamma"}, CLAIMS, "loss='gamma' needs y to be above 0"),
        ({"loss": "tweedie"}, SIGNAL, "loss='tweedie' needs y to be at least 0"),
        ({"loss": "tweedie", "tweedie_power": 2}, CLAIMS, r"tweedie_power must be .* \(1, 2\)"),
        ({"loss": lambda y, raw: raw - y}, SIGNAL, "a pair of arrays"),
        ({"loss": lambda y, raw: (raw - y, 1.0)}, SIGNAL, "hessians of shape"),
        ({"loss": lambda y, raw: (raw * np.nan, y)}, SIGNAL, "gradients that are not finite"),
        ({"loss": lambda y, raw: (raw - y, y)}, SIGNAL, "negative hessians"),
        ({"loss": lambda y, raw: (raw - y, 0 * y)}, SIGNAL, "only hessians of 0"),
        ({"loss": compute_squared_derivatives, "n_iter_no_change": 2}, SIGNAL, "set scoring"),
    ],
)
def test_invalid_loss_is_rejected(params, y, message):
    with pytest.raises(ValueError, match=message):
        make_regressor(**params).fit(X, y)


@pytest.mark.parametrize(
    ("estimator", "loss", "y"),
    [
        (GradientBoostingRegressor, compute_squared_derivatives, SIGNAL),
        (GradientBoostingClassifier, compute_logistic_derivatives, LABELS),
        (GradientBoostingClassifier, compute_softmax_derivatives, CLASSES),
    ],
)
def test_callable_loss_equals_the_built_in_loss(estimator, loss, y, tmp_path):
    weights = np.arange(len(X)) % 3
    expected = estimator(init="zero", **PARAMS).fit(X, y, weights)
    model = estimator(loss=loss, **PARAMS).fit(X, y, weights)
    assert model.loss_ == "custom" and not hasattr(model, "train_score_")
    model.save(tmp_path / "model")
    method = "predict" if estimator is GradientBoostingRegressor else "predict_proba"
    for restored in (gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        actual = getattr(restored, method)(X)
        np.testing.assert_allclose(actual, getattr(expected, method)(X), atol=1e-6)
    exported = {}
    exec(model.export("python"), exported)
    result = exported[method](X[0].tolist())
    result = list(result.values()) if isinstance(result, dict) else result
    np.testing.assert_allclose(result, actual[0], atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_offset_under_an_identity_link_shifts_the_target(loss):
    expected = make_regressor(loss).fit(X, SIGNAL - EXPOSURE)
    model = make_regressor(loss).fit(X, SIGNAL, offset=EXPOSURE)
    np.testing.assert_allclose(model.baseline_, expected.baseline_)
    np.testing.assert_allclose(model.train_score_, expected.train_score_, rtol=1e-2)
    np.testing.assert_allclose(model.predict(X, offset=EXPOSURE), model.predict(X) + EXPOSURE)


def test_poisson_offset_equals_weighted_rates():
    offset, params = np.log(EXPOSURE), {"min_samples_leaf": 20, "max_bins": 4096}
    model = make_regressor("poisson", **params).fit(X, COUNTS, offset=offset)
    expected = make_regressor("poisson", **params).fit(X, COUNTS / EXPOSURE, EXPOSURE)
    intercept = PoissonRegressor(tol=1e-10).fit(np.zeros((len(X), 1)), COUNTS / EXPOSURE, EXPOSURE)
    np.testing.assert_allclose(model.baseline_, intercept.intercept_, atol=1e-7)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), rtol=1e-6)
    *_, last_stage = model.staged_predict(X, offset=offset)
    np.testing.assert_allclose(last_stage, model.predict(X) * EXPOSURE)


@pytest.mark.parametrize("y", [LABELS, CLASSES])
def test_baseline_with_offset_reproduces_the_class_frequencies(y):
    counts = np.unique(y, return_counts=True)[1]
    shape = (len(y), 3) if len(counts) == 3 else len(y)
    offset = np.random.default_rng(1).normal(20, 3, shape)
    model = GradientBoostingClassifier(learning_rate=0, **PARAMS).fit(X, y, offset=offset)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset).sum(axis=0), counts, rtol=1e-5)


def test_validation_and_warm_start_use_their_offsets():
    offset = np.log(EXPOSURE)
    validation = {"X_val": X[:200], "y_val": COUNTS[:200], "offset_val": offset[:200]}
    model = make_regressor("poisson").fit(X, COUNTS, offset=offset, **validation)
    predicted = model.predict(X[:200], offset=offset[:200])
    expected_loss = mean_tweedie_deviance(COUNTS[:200], predicted, power=1)
    assert model.validation_score_[-1] == pytest.approx(expected_loss)
    resumed = make_regressor("poisson", n_estimators=2, warm_start=True)
    resumed.fit(X, COUNTS, offset=offset).set_params(n_estimators=6).fit(X, COUNTS, offset=offset)
    np.testing.assert_allclose(resumed.predict(X), model.predict(X))


@pytest.mark.parametrize("params", [{"n_iter_no_change": 3}, {"n_estimators": "auto"}])
def test_held_out_samples_keep_their_offsets(params):
    offset = 1000 * EXPOSURE
    model = make_regressor(**{"n_estimators": 50} | params).fit(X, SIGNAL + offset, offset=offset)
    expected = clone(model).fit(X, SIGNAL)
    assert model.score(X, SIGNAL) == pytest.approx(expected.score(X, SIGNAL), abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": EXPOSURE[1:]}, "X and offset have inconsistent lengths"),
        ({"offset": X}, r"offset must have shape \(n_samples,\)"),
        ({"offset": EXPOSURE * np.inf}, "offset contains infinity"),
        ({"offset": EXPOSURE, "X_val": X, "y_val": SIGNAL}, "both offset and offset_val"),
    ],
)
def test_invalid_offset_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_regressor().fit(X, SIGNAL, **arguments)


def test_callable_loss_offset_and_scoring_match_on_the_gpu(gpu):
    params = {"n_estimators": 2, "n_iter_no_change": 2, "scoring": "r2"}
    actual, expected = (
        make_regressor(compute_squared_derivatives, device=device, **params).fit(
            X, SIGNAL, offset=EXPOSURE
        )
        for device in ("cuda", "cpu")
    )
    assert_same_ensemble(actual, expected)
    np.testing.assert_array_equal(actual.validation_metric_, expected.validation_metric_)
