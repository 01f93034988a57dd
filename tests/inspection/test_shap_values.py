"""SHAP values equal the Shapley values by definition and those of `shap`, on both devices."""

import re

import dask.array as da
import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError

import fake_cupy
import fake_gpu
from ensemble_data import make_class_labels, make_ensemble_data
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from random_trees import make_random_model
from shapley_reference import compute_conditional_mean, compute_shapley_values
from steering_data import fit_steered_trees, make_table

X, SIGNAL = make_ensemble_data(300)
MISSING_MODES = ["learn", "surrogate", "fractional"]
# Leaves six features, as the reference takes exponential time.
EXCLUDED_COLUMNS = ("date", "datetime", "duration", "inf")


def encode_rows(model, frame):
    return np.column_stack(model._read_table(frame).blocks).astype(float)


def fit_forest(n_classes):
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    y = make_class_labels(SIGNAL, n_classes) if n_classes else SIGNAL
    return estimator(3, max_depth=5, random_state=0).fit(X, y)


def fit_booster(n_classes, **params):
    estimator = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    y = make_class_labels(SIGNAL, n_classes) if n_classes else SIGNAL
    return estimator(n_estimators=3, max_depth=4, **params).fit(X, y)


@pytest.mark.parametrize("missing", MISSING_MODES)
@pytest.mark.parametrize(("n_classes", "n_outputs"), [(0, 1), (0, 2), (2, 1), (3, 1), (2, 2)])
def test_random_tree_equals_brute_force(missing, n_classes, n_outputs):
    """The trees have categories, multiway splits, unseen values and leaves of weight 0."""
    seed = 10 * n_classes + n_outputs
    model, frame = make_random_model(
        seed, missing, n_classes, n_outputs=n_outputs, excluded=EXCLUDED_COLUMNS, n_splits=14
    )
    tree, frame = model.tree_, frame[:4]
    values, expected_value = model.shap_values(frame), model.expected_value_
    if n_classes and n_outputs > 1:
        values, expected_value = np.concatenate(values, axis=2), np.concatenate(expected_value)
    assert values.shape == (4, tree.n_features, *np.shape(expected_value))
    tolerance = 1e-13 * np.abs(tree.node_values).max()
    for row, actual in zip(encode_rows(model, frame), values, strict=True):
        expected = compute_shapley_values(tree, row)
        assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=tolerance)
    assert_allclose(expected_value, compute_conditional_mean(tree, None, ()), atol=tolerance)


@pytest.mark.parametrize("missing", MISSING_MODES)
@pytest.mark.parametrize("seed", range(5))
def test_values_add_up_to_the_probabilities(seed, missing):
    model, frame = make_random_model(seed, missing, 3, n_splits=80)
    totals = model.shap_values(frame).sum(axis=1) + model.expected_value_
    assert_allclose(totals, model.predict_proba(frame), atol=1e-13)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_forest_is_the_mean_of_its_trees(n_classes):
    forest = fit_forest(n_classes)
    values = forest.shap_values(X)
    expected = np.mean([compute_shapley_values(tree.tree_, X[0]) for tree in forest], axis=0)
    assert_allclose(values[0], expected.squeeze(), atol=1e-14)
    predicted = forest.predict_proba(X) if n_classes else forest.predict(X)
    assert_allclose(values.sum(axis=1) + forest.expected_value_, predicted, atol=1e-13)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_boosting_is_the_scaled_sum_of_its_trees(n_classes):
    booster = fit_booster(n_classes)
    values = booster.shap_values(X)
    per_tree = [
        [compute_shapley_values(tree.tree_, X[0])[:, 0] for tree in trees] for trees in booster
    ]
    assert_allclose(values[0], 0.1 * np.sum(per_tree, axis=0).T.squeeze(), atol=1e-14)
    raw_predictions = booster.decision_function(X) if n_classes else booster.predict(X)
    assert_allclose(values.sum(axis=1) + booster.expected_value_, raw_predictions, atol=1e-13)


def test_constant_init_is_part_of_the_expected_value_and_any_other_raises():
    booster = fit_booster(0, init=DummyRegressor(strategy="constant", constant=7.0))
    assert_allclose(booster.shap_values(X).sum(1) + booster.expected_value_, booster.predict(X))
    booster = fit_booster(0, init=DecisionTreeRegressor(max_depth=1))
    with pytest.raises(ValueError, match="init estimator"):
        booster.shap_values(X)
    assert not hasattr(booster, "expected_value_")


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_equal_scikit_learn_tree_has_the_same_values_in_shap(n_classes):
    shap = pytest.importorskip("shap")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 8)).astype(np.float32)
    y = X[:, :4].sum(axis=1) + X[:, 4] * X[:, 5] + rng.normal(size=len(X))
    y = make_class_labels(y, n_classes) if n_classes else y
    estimator = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    params = {"max_depth": 6, "min_samples_leaf": 60, "min_impurity_decrease": 1e-4}
    model = estimator(**params).fit(X, y)
    peer = getattr(sklearn.tree, estimator.__name__)(random_state=0, **params).fit(X, y)
    assert_array_equal(model.apply(X), peer.apply(X))
    explainer = shap.TreeExplainer(peer)
    assert_allclose(model.shap_values(X[:200]), explainer.shap_values(X[:200]), atol=1e-12)
    assert_allclose(model.expected_value_, explainer.expected_value)


def test_path_with_hundreds_of_features_is_stable():
    X = np.eye(300, dtype=np.float32)
    model = DecisionTreeRegressor().fit(X, 1.05 ** np.arange(300.0) * (-1) ** np.arange(300))
    assert model.get_depth() > 250
    totals = model.shap_values(X[::15]).sum(axis=1) + model.expected_value_
    assert_allclose(totals, model.predict(X[::15]), atol=1e-11 * 1.05**300)


def test_tree_without_splits_has_zero_values():
    model = DecisionTreeRegressor().fit(X, np.full(len(X), 2.5))
    assert model.expected_value_ == 2.5
    assert_array_equal(model.shap_values(X), np.zeros(X.shape))


def test_values_are_independent_of_threads_chunks_and_containers(monkeypatch):
    forest = fit_forest(3).set_params(n_jobs=1)
    expected = forest.shap_values(X)
    assert_array_equal(forest.shap_values(X[7:8]), expected[7:8])
    assert_array_equal(forest.shap_values(csr_array(X)), expected)
    monkeypatch.setattr("gputree.inspection.shap_values.CHUNK_ELEMENTS", 100)
    monkeypatch.setattr("gputree.inspection.shap_values.MAX_SCRATCH_BYTES", 5000)
    assert_array_equal(forest.set_params(n_jobs=3).shap_values(X.astype(float)), expected)
    monkeypatch.setattr("gputree.model.predict.MAX_DENSE_PROBABILITIES", 0)
    assert_allclose(forest.shap_values(X), expected, atol=1e-15)


def test_dask_input_gives_a_lazy_array():
    forest = fit_forest(3)
    values = forest.shap_values(da.from_array(X, chunks=(110, -1)))
    assert values.chunks == ((110, 110, 80), (6,), (3,))
    assert_array_equal(values.compute(scheduler="sync"), forest.shap_values(X))


@pytest.mark.parametrize("missing", MISSING_MODES)
def test_gpu_values_equal_the_cpu_values(gpu, missing):
    model, frame = make_random_model(0, missing, 2)
    rows = encode_rows(model, frame[:70])
    model.schema_ = DecisionTreeRegressor(max_depth=1).fit(rows, np.zeros(70)).schema_
    assert_array_equal(model.shap_values(fake_cupy.asarray(rows)).get(), model.shap_values(rows))
    (kernel,) = gpu.kernels
    assert not re.search(r"fma\.rn\.f64|mul\.f64", fake_gpu.compile_without_driver(*kernel))


def test_gpu_ensemble_equals_the_cpu_ensemble(gpu, monkeypatch):
    """With two warps for five items, each warp reuses its scratch."""
    monkeypatch.setattr("gputree_kernels.backends.cuda.device.MAX_SCRATCH_THREADS", 64)
    booster, device_X = fit_booster(3), fake_cupy.asarray(X[:150])
    assert_array_equal(booster.shap_values(device_X).get(), booster.shap_values(X[:150]))
    assert_array_equal(booster.explain(device_X, label=1), booster.explain(X[:150], label=1))


def test_invalid_use_raises():
    with pytest.raises(NotFittedError):
        RandomForestRegressor().shap_values(X)
    assert not hasattr(RandomForestRegressor(), "expected_value_")
    with pytest.raises(ValueError, match="5 features"):
        fit_forest(0).shap_values(X[:, :5])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_forced_and_edited_trees_equal_brute_force(n_classes):
    frame, y = make_table(0, n_classes=n_classes)
    for model in fit_steered_trees(frame, y):
        values = model.shap_values(frame)
        totals = model.expected_value_ + values.sum(axis=1)
        assert_allclose(totals, model.predict_proba(frame), atol=1e-12)
        expected = [
            compute_shapley_values(model.tree_, row) for row in model.encode_features(frame[:8])
        ]
        assert_allclose(values[:8], expected, atol=1e-12)
