"""Gradient boosting against a naive reference, scikit-learn's two boosters, and its invariants."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, metrics
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import fake_cupy
import gputree
from boosting_reference import compute_best_gain, compute_derivatives, compute_leaf_value
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.training.ensemble.reductions import WeightedReducer
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.core.math import exp

X, SIGNAL = make_ensemble_data()
LABELS, COUNTS = make_class_labels(SIGNAL, 2), np.floor(np.exp(SIGNAL / 2))
TASKS = {
    "log_loss": (GradientBoostingClassifier(), LABELS),
    "classes": (GradientBoostingClassifier(), make_class_labels(SIGNAL, 3)),
    "exponential": (GradientBoostingClassifier(loss="exponential"), LABELS),
    "squared_error": (GradientBoostingRegressor(), SIGNAL),
    "poisson": (GradientBoostingRegressor(loss="poisson"), COUNTS),
    "absolute_error": (GradientBoostingRegressor(loss="absolute_error"), SIGNAL),
    "quantile": (GradientBoostingRegressor(loss="quantile", alpha=0.8), SIGNAL),
    "huber": (GradientBoostingRegressor(loss="huber"), SIGNAL),
}


def make_booster(task, **parameters):
    return clone(TASKS[task][0]).set_params(**{"n_estimators": 6, "random_state": 1, **parameters})


def fit_booster(task, weights=None, **parameters):
    return make_booster(task, **parameters).fit(X, TASKS[task][1], weights)


def predict_scores(model, rows=X):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize("task", list(TASKS)[:5])
@pytest.mark.parametrize(("l2", "is_weighted"), [(0.0, False), (7.0, True)])
def test_splits_are_optimal_and_leaf_values_are_newton_steps(task, l2, is_weighted):
    weights = np.random.default_rng(0).lognormal(size=len(X)) if is_weighted else np.ones(len(X))
    parameters = {"l2_regularization": l2, "max_depth": 3, "min_samples_leaf": 25}
    model, y = fit_booster(task, weights, n_estimators=2, **parameters), TASKS[task][1]
    raw = np.tile(model.baseline_, (len(X), 1))
    np.testing.assert_allclose(weights @ compute_derivatives(task, y, raw)[0], 0, atol=1e-5)
    for round_estimators in model.estimators_:
        derivatives = compute_derivatives(task, y, raw) * weights[:, None]
        for tree_index, estimator in enumerate(round_estimators):
            tree, paths = estimator.tree_, estimator.decision_path(X).toarray().astype(bool).T
            gradient_sums = paths @ derivatives[0, :, tree_index]
            hessian_sums = paths @ derivatives[1, :, tree_index]
            node_scores = gradient_sums**2 / (hessian_sums + l2)
            leaf_values = [
                compute_leaf_value(task, *sums, l2)
                for sums in zip(gradient_sums, hessian_sums, strict=True)
            ]
            np.testing.assert_allclose(tree.prediction, leaf_values, atol=1e-7)
            for node in np.flatnonzero(tree.topology.depths < 3):
                gain = (
                    0
                    if tree.is_leaf[node]
                    else node_scores[tree.children(node)].sum() - node_scores[node]
                )
                best_gain = compute_best_gain(
                    X[paths[node]], *derivatives[:, paths[node], tree_index], l2, 25
                )
                assert gain == pytest.approx(best_gain, rel=1e-6, abs=1e-9)
            raw[:, tree_index] += model.learning_rates_[0] * estimator.predict(X)
    raw = np.exp(raw) if task == "poisson" else raw
    np.testing.assert_allclose(predict_scores(model), raw.squeeze(), rtol=1e-12)


@pytest.mark.parametrize("task", ["log_loss", "squared_error"])
def test_defaults_match_scikit_learn_histogram_boosting(task):
    class_name = type(TASKS[task][0]).__name__
    rows, signal = make_ensemble_data(3000)
    y = signal if task == "squared_error" else signal > 0
    expected = getattr(ensemble, f"Hist{class_name}")(max_iter=10).fit(rows, y)
    actual = make_booster(task, n_estimators=10).fit(rows, y)
    assert (
        np.isclose(predict_scores(actual, rows), predict_scores(expected, rows), atol=1e-4).mean()
        > 0.97
    )


@pytest.mark.parametrize("task", ["absolute_error", "quantile", "huber", "squared_error"])
def test_line_search_leaf_values_match_scikit_learn(task):
    rows, y = make_ensemble_data(601, has_missing=False)
    parameters = {
        "n_estimators": 4,
        "max_depth": 2,
        "min_samples_leaf": 1,
        "alpha": 0.8,
        "loss": task,
    }
    actual = GradientBoostingRegressor(**parameters).fit(rows, y)
    expected = ensemble.GradientBoostingRegressor(**parameters).fit(rows, y)
    np.testing.assert_allclose(actual.predict(rows), expected.predict(rows), atol=0.02)
    np.testing.assert_allclose(actual.train_score_, expected.train_score_, rtol=0.01)


@pytest.mark.parametrize("weight", [1, 3])
def test_category_smoothing_scales_gain_by_category_count(weight):
    codes, ones = X[:, 3].astype(int), np.ones(len(X))
    y = SIGNAL + 2 * np.sin(5 * codes)
    means = (np.bincount(codes, y) / np.bincount(codes))[codes]
    categorical_gain, numeric_gain = (
        compute_best_gain(features, y, ones, 0, 1)
        for features in (means[:, None], np.delete(X, 3, axis=1))
    )
    break_even_smoothing = (categorical_gain / numeric_gain - 1) * weight * len(X) / (7 - 2)
    for factor in (0.999, 1.001):
        model = make_booster("squared_error", max_depth=1, categorical_features=[3])
        model.set_params(category_smoothing=break_even_smoothing * factor).fit(X, y, ones * weight)
        assert (model[0, 0].tree_.feature[0] == 3) == (factor < 1)


def test_base_estimator_rules_have_no_interval_or_lift():
    for leaf in fit_booster("log_loss", max_depth=2)[0, 0].rules():
        assert leaf["mean"] == leaf["prediction"]
        assert np.isnan([leaf["low"], leaf["high"], leaf["lift"]]).all()


@pytest.mark.parametrize("n_groups", [1, 5, 200])
def test_radix_selection_matches_numpy_weighted_quantiles(n_groups):
    rng = np.random.default_rng(n_groups)
    values = rng.choice([-1, 0, 1], 3000) * 10.0 ** rng.integers(-300, 300, 3000)
    groups, weights = rng.permutation(3000).astype(np.int32) % n_groups, rng.integers(0, 4, 3000)
    device, quantiles = CpuDevice(2), np.empty(n_groups)
    reducer = WeightedReducer(device, 3000, weights, True)
    reducer.launch_quantiles(device, values, weights, groups, 0.25, quantiles)
    for group, value in enumerate(quantiles):
        group_values = np.repeat(values[groups == group], weights[groups == group])
        assert value == np.quantile(group_values, 0.25, method="inverted_cdf")


def test_exp_matches_numpy():
    values = np.random.default_rng(0).uniform(-300, 300, 500)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(list(map(exp, values)), np.exp(values), rtol=1e-15)


@pytest.mark.parametrize("task", TASKS)
def test_model_is_invariant_to_row_order_n_jobs_and_batch_size(task, monkeypatch):
    expected, order = fit_booster(task, n_jobs=1), np.random.default_rng(0).permutation(len(X))
    monkeypatch.setattr(CpuDevice, "batch_samples", 1)
    monkeypatch.setattr("gputree_kernels.backends.cpu.launcher.WORK_PER_THREAD", 10)
    model = make_booster(task, n_jobs=3).fit(X[order], TASKS[task][1][order])
    assert_same_ensemble(model, expected)
    np.testing.assert_array_equal(model.train_score_, expected.train_score_)


@pytest.mark.parametrize("task", ["log_loss", "classes", "huber"])
@pytest.mark.parametrize(
    "options",
    [{}, {"subsample": 0.6, "max_features": 2}, {"categorical_features": [3]}],
    ids=["default", "sampled", "categories"],
)
def test_exact_mode_equals_histogram_mode_with_a_bin_per_value(task, options):
    assert_same_ensemble(fit_booster(task, max_bins=None, **options), fit_booster(task, **options))


@pytest.mark.parametrize("task", TASKS)
def test_integer_sample_weight_equals_repeated_samples(task):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    model = fit_booster(task, weights, min_samples_leaf=1)
    repeated_model = make_booster(task, min_samples_leaf=1)
    repeated_model.fit(X.repeat(weights, axis=0), TASKS[task][1].repeat(weights))
    np.testing.assert_array_equal(predict_scores(model), predict_scores(repeated_model))


@pytest.mark.parametrize(
    ("task", "options"),
    [("classes", {}), ("huber", {"subsample": 0.7, "n_iter_no_change": 5})],
)
def test_gpu_model_equals_cpu_model_and_raw_predictions_stay_on_device(
    gpu, download_sizes, task, options
):
    options = {"n_estimators": 2, "max_depth": 3, **options}
    gpu_model = fit_booster(task, device="cuda", **options)
    assert_same_ensemble(gpu_model, cpu_model := fit_booster(task, device="cpu", **options))
    np.testing.assert_array_equal(
        predict_scores(gpu_model, fake_cupy.asarray(X)).get(), predict_scores(cpu_model)
    )
    if task == "classes":
        rows, signal = make_ensemble_data(5000)
        download_sizes.clear()
        data = map(fake_cupy.asarray, (rows, make_class_labels(signal, 3)))
        assert make_booster(task, **options | {"max_depth": 2}).fit(*data).device_ == "cuda:0"
        assert max(download_sizes) < len(rows)


@pytest.mark.parametrize("task", ["log_loss", "poisson", "quantile"])
@pytest.mark.parametrize("l2", [0.0, 20.0])
def test_predictions_satisfy_monotonic_cst(task, l2):
    model = fit_booster(
        task, monotonic_cst=[1, 0, -1, 0, 0, 0], l2_regularization=l2, n_estimators=25
    )
    for column, direction in ((0, 1), (2, -1)):
        grid = X[:80].repeat(60, axis=0)
        grid[:, column] = np.tile(np.linspace(-2, 2, 60), 80)
        differences = direction * np.diff(predict_scores(model, grid).reshape(80, 60))
        assert differences.min() >= -1e-12 < 0 < differences.max()


@pytest.mark.parametrize("task", ["classes", "poisson"])
def test_staged_predictions_match_warm_start_and_recorded_losses(task):
    model, y = fit_booster(task, subsample=0.8), TASKS[task][1]
    stages = list(getattr(model, "staged_predict_proba", model.staged_predict)(X))
    predict = getattr(model, "predict_proba", model.predict)
    np.testing.assert_array_equal(stages[-1], predict(X))
    warm_model = fit_booster(task, subsample=0.8, n_estimators=2, warm_start=True)
    np.testing.assert_array_equal(
        stages[1], getattr(warm_model, "predict_proba", warm_model.predict)(X)
    )
    assert_same_ensemble(warm_model.set_params(n_estimators=6).fit(X, y), model)
    np.testing.assert_array_equal(warm_model.oob_improvement_, model.oob_improvement_)
    assert (model.oob_improvement_ > 0).all()
    metric = metrics.log_loss if task == "classes" else metrics.mean_poisson_deviance
    unsampled_model = fit_booster(task)
    predict = getattr(unsampled_model, "predict_proba", unsampled_model.predict)
    assert unsampled_model.train_score_[-1] == pytest.approx(metric(y, predict(X)), rel=1e-9)


def test_monitor_stops_the_fit():
    assert len(make_booster("log_loss").fit(X, LABELS, monitor=lambda i, *_: i == 2)) == 3


@pytest.mark.parametrize("task", ["log_loss", "classes"])
def test_recorded_losses_are_log_losses(task):
    y = TASKS[task][1]
    model = make_booster(task).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    for recorded, rows in (
        (model.train_score_, slice(400)),
        (model.validation_score_, slice(400, None)),
    ):
        stages = model.staged_predict_proba(X[rows])
        np.testing.assert_allclose(recorded, [metrics.log_loss(y[rows], p) for p in stages])


@pytest.mark.parametrize(
    ("loss", "alpha"),
    [
        ("quantile", 0.1),
        ("quantile", 0.5),
        ("quantile", 0.9),
        ("absolute_error", 0.5),
        ("huber", 0.9),
    ],
)
@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([0, 10], [160, 40]),
        ([0, -10], [160, 40]),
        ([0, 10, 20], [120, 50, 30]),
        ([-5, -3, 0.1, 10, 11], [8, 8, 370, 7, 7]),
    ],
)
def test_robust_losses_fit_tied_targets_exactly(loss, alpha, values, counts):
    y = np.repeat(values, counts).astype(float)
    x = np.arange(len(y), dtype=np.float32).reshape(-1, 1)
    model = GradientBoostingRegressor(
        n_estimators=100, loss=loss, alpha=alpha, min_samples_leaf=5, max_bins=None
    )
    np.testing.assert_allclose(model.fit(x, y).predict(x), y, atol=2e-3)


@pytest.mark.parametrize(
    "task", ["squared_error", "absolute_error", "huber", "log_loss", "poisson"]
)
@pytest.mark.parametrize(
    ("weight", "weighted_count"), [(1e9, 1), (1e10, 1), (1e30, 1), (1e20, 100)]
)
def test_extreme_sample_weights_do_not_block_splits(task, weight, weighted_count):
    y = np.repeat([0, 1], 100)
    x, weights = y.astype(np.float32).reshape(-1, 1), np.ones(200)
    weights[:weighted_count] = weight
    model = make_booster(task, n_estimators=100).fit(x, y, weights)
    predicted = model.predict_proba(x)[:, 1] if task == "log_loss" else model.predict(x)
    np.testing.assert_allclose(predicted, y, atol=0.02)


def test_extreme_sample_weight_does_not_discount_categorical_splits():
    y, weights = np.sin(5 * X[:, 3]).astype(float), np.ones(len(X))
    weights[0] = 1e10
    model = make_booster("squared_error", categorical_features=[3], max_depth=2, n_estimators=60)
    np.testing.assert_allclose(model.fit(X, y, weights).predict(X), y, atol=0.05)


def test_a_poisson_outlier_does_not_block_splits():
    y = np.repeat([1, 3, 1e10], [80, 80, 40])
    x = np.log(y, dtype=np.float32).reshape(-1, 1)
    model = make_booster("poisson", learning_rate=1, n_estimators=40)
    np.testing.assert_allclose(model.fit(x, y).predict(x), y, rtol=1e-3)


@pytest.mark.parametrize("task", ["squared_error", "quantile", "huber"])
@pytest.mark.parametrize("exponent", [-1000, -550, 515])
def test_splits_are_invariant_to_target_scale(task, exponent):
    y, options = np.ldexp(SIGNAL, exponent), {"max_leaf_nodes": 5, "n_iter_no_change": 2}
    expected, model = fit_booster(task, **options), make_booster(task, **options).fit(X, y)
    np.testing.assert_array_equal(model.apply(X), expected.apply(X))
    np.testing.assert_allclose(np.ldexp(model.predict(X), -exponent), expected.predict(X))
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_)


def test_unsupported_magnitudes_raise():
    with pytest.raises(ValueError, match=r"loss='poisson' needs mean.*Rescale y"):
        make_booster("poisson").fit(X, COUNTS * 1e-165)
    with pytest.raises(ValueError, match="Lower learning_rate"):
        fit_booster("squared_error", learning_rate=1e40)


@pytest.mark.parametrize("task", ["log_loss", "classes", "exponential", "squared_error"])
@pytest.mark.parametrize("parameter", ["min_impurity_decrease", "ccp_alpha"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_impurity_limits_match_scikit_learn_scale(task, parameter, is_weighted):
    """The first round's hessians are constant, so its trees are equal. Later ones are similar."""
    rows, signal = make_ensemble_data(has_missing=False)
    y = (
        signal
        if task == "squared_error"
        else make_class_labels(signal, 3 if task == "classes" else 2)
    )
    weights = np.random.default_rng(0).lognormal(size=len(y)) if is_weighted else None
    options = {parameter: 0.002, "n_estimators": 30, "max_depth": 3, "min_samples_leaf": 1}
    model = make_booster(task, **options)
    expected = getattr(ensemble, type(model).__name__)(loss=model.loss, random_state=0, **options)
    leaf_counts, expected_counts = (
        np.array([tree.get_n_leaves() for tree in estimator.fit(rows, y, weights).estimators_.flat])
        for estimator in (model, expected)
    )
    assert leaf_counts[0] == expected_counts[0]
    assert leaf_counts.sum() == pytest.approx(expected_counts.sum(), rel=0.2)


def test_init_estimator_equals_boosting_on_its_residuals():
    rows, y = make_ensemble_data(has_missing=False)
    linear = LinearRegression().fit(rows, y).predict(rows)
    model = make_booster("squared_error", init=LinearRegression()).fit(rows, y)
    on_residuals = make_booster("squared_error", init="zero").fit(rows, y - linear)
    np.testing.assert_allclose(model.predict(rows), linear + on_residuals.predict(rows), atol=1e-9)


def test_extreme_constant_and_xor_targets():
    x = np.arange(40, dtype=np.float32).reshape(-1, 1)
    model = GradientBoostingRegressor(learning_rate=1, n_estimators=3, min_samples_leaf=1)
    for y in (np.repeat([0, 1, 1e10, 1e10 + 1], 10), np.repeat([0, 1e-9], 20)):
        np.testing.assert_allclose(model.fit(x, y).predict(x), y, rtol=1e-15, atol=1e-15)
    model.set_params(max_leaf_nodes=None).fit(x, np.full(40, 19.99))
    assert max(estimator.get_n_leaves() for estimator in model.estimators_[:, 0]) <= 2
    bits = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert GradientBoostingClassifier().fit(bits, [0, 1, 1, 0]).score(bits, [0, 1, 1, 0]) == 1
    with pytest.raises(ValueError, match="Rescale y"):
        model.fit(x, x[:, 0].astype(float) * 1e200)


@pytest.mark.parametrize("task", TASKS)
def test_save_and_pickle_round_trip(task, tmp_path):
    model = fit_booster(task, categorical_features=[3])
    model.save(tmp_path / "model")
    for restored in (gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict(X), model.predict(X))
        np.testing.assert_array_equal(restored.feature_importances_, model.feature_importances_)
        assert vars(restored).keys() == vars(model).keys()


@parametrize_with_checks(
    [GradientBoostingClassifier(n_estimators=12), GradientBoostingRegressor(n_estimators=12)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_simd_predictor_accepts_a_frame_when_the_first_tree_is_a_leaf(monkeypatch):
    monkeypatch.setattr("gputree.model.predictor.SIMD_BREAK_EVEN_ROWS", 0)
    rows = pd.DataFrame(X).astype({1: np.float64})
    rows[0] = 0.0
    model = make_booster("log_loss", min_impurity_decrease=1e9, n_estimators=1, warm_start=True)
    model.fit(rows, LABELS).set_params(min_impurity_decrease=0.0, n_estimators=6).fit(rows, LABELS)
    assert model[0, 0].get_n_leaves() == 1
    np.testing.assert_array_equal(
        predict_scores(model, rows)[:300], predict_scores(model, rows[:300])
    )
