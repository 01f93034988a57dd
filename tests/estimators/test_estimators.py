"""The decision trees' compatibility with scikit-learn's API and results."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor, BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.estimators.base import pruning

IRIS = load_iris(return_X_y=True)

parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor]
)


@parametrize_with_checks([DecisionTreeClassifier(), DecisionTreeRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_estimators
def test_scikit_learn_column_name_check(estimator_class):
    check_dataframe_column_names_consistency(estimator_class.__name__, estimator_class())


@parametrize_estimators
def test_scikit_learn_parameters_and_defaults(estimator_class):
    sklearn_params = getattr(sklearn.tree, estimator_class.__name__)().get_params()
    extra_params = {"device": "auto", "n_jobs": None, "max_bins": None, "verbose": 0}
    extra_params |= {"missing": "learn", "max_surrogates": 5, "cv": 5, "scoring": None}
    extra_params |= {"categorical_features": "from_dtype", "categorical_split": "regularized"}
    extra_params |= {"min_category_size": 1, "forced_splits": None, "feature_min_depth": None}
    if estimator_class is DecisionTreeClassifier:
        extra_params["cost_matrix"] = None
    assert estimator_class().get_params() == sklearn_params | extra_params


@parametrize_estimators
def test_results_match_scikit_learn_without_ties(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4)).astype(np.float32).astype(np.float64)
    y = np.digitize(X[:, 0] + X[:, 1] + rng.normal(size=500), [-1, 1])
    weights = rng.uniform(0.5, 2, size=500)
    parameters = {"max_depth": 3, "min_samples_leaf": 0.05}
    if estimator_class is DecisionTreeClassifier:
        parameters["class_weight"] = "balanced"
    actual = estimator_class(**parameters).fit(X, y, weights)
    expected = getattr(sklearn.tree, estimator_class.__name__)(**parameters).fit(X, y, weights)

    assert_array_equal(actual.apply(X), expected.apply(X))
    assert_array_equal(actual.decision_path(X).toarray(), expected.decision_path(X).toarray())
    assert_allclose(actual.predict(X), expected.predict(X))
    assert_allclose(actual.feature_importances_, expected.feature_importances_)
    assert actual.score(X, y, weights) == pytest.approx(expected.score(X, y, weights))
    assert (actual.get_depth(), actual.get_n_leaves()) == (
        expected.get_depth(),
        expected.get_n_leaves(),
    )
    assert (actual.n_features_in_, actual.n_outputs_, actual.max_features_) == (4, 1, 4)
    if estimator_class is DecisionTreeClassifier:
        assert actual.n_classes_ == 3
        assert_allclose(actual.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-3, 100], dtype=np.int8),
        np.array([-(2**62), 2**62 + 1]),
        np.array([-1, 4], dtype=np.float32),
        np.array([-1, 4], dtype=np.longdouble),
        np.array(["no", "yes"]),
        np.array(["no", "yes"], dtype=object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predictions_preserve_label_dtype(labels):
    X, y = [[0], [1], [2]], labels[[1, 0, 1]]
    model = DecisionTreeClassifier().fit(X, y)
    assert_array_equal(model.classes_, labels, strict=True)
    assert_array_equal(model.predict(X), y, strict=True)


@pytest.mark.filterwarnings("error")
def test_log_proba_of_zero_probability_is_minus_infinity():
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    assert model.predict_log_proba([[0]]).tolist() == [[0, -np.inf]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_data_frame_and_array_give_the_same_tree(make_frame):
    rng = np.random.default_rng(1)
    columns = {
        "count": rng.integers(0, 9, 1500),
        "flag": rng.random(1500) < 0.5,
        "amount": np.where(rng.random(1500) < 0.1, np.nan, rng.random(1500)),
    }
    X = np.column_stack(list(columns.values()))
    y = rng.choice(["a", "b", "c"], 1500)
    frame, labels = make_frame(columns), make_frame({"y": y})["y"]
    from_array = DecisionTreeClassifier(max_depth=5).fit(X, y)
    from_frame = DecisionTreeClassifier(max_depth=5).fit(frame, labels)

    assert from_frame.feature_names_in_.tolist() == list(columns)
    assert_array_equal(from_frame.tree_.threshold, from_array.tree_.threshold)
    assert_array_equal(from_frame.predict(frame), from_array.predict(X))
    assert_array_equal(from_frame.apply(frame[:9]), from_array.apply(X[:9]))
    assert from_frame.score(frame, labels) == from_array.score(X, y)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("names", "message"), [("ba", "same order"), ("a", "missing:\n- b"), ("abc", "unseen.*\n- c")]
)
def test_mismatched_columns_at_prediction_raise(make_frame, names, message):
    model = DecisionTreeRegressor().fit(make_frame({"a": [0.0, 1.0], "b": [1.0, 0.0]}), [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict(make_frame({name: [0.0] for name in names}))


def test_feature_name_mismatch_warns_and_refit_clears_feature_names():
    frame = pd.DataFrame({"a": [0.0, 1.0]})
    model = DecisionTreeRegressor().fit(frame, [0, 1])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert model.predict([[1.0]]) == 1
    model.fit(frame.to_numpy(), [0, 1])
    assert not hasattr(model, "feature_names_in_")
    with pytest.warns(UserWarning, match="has feature names"):
        assert model.predict(frame).tolist() == [0, 1]


@parametrize_estimators
def test_failed_fit_leaves_the_estimator_unchanged(estimator_class, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = estimator_class().fit(pd.DataFrame({"a": [0.0, 1.0]}), [0, 1])
    before = dict(vars(model))
    with pytest.raises(ValueError, match="negative"):
        model.fit(*IRIS, sample_weight=-1)
    monkeypatch.setattr(pruning, "grow_steered_folds", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*IRIS)
    assert vars(model).keys() == before.keys()
    assert all(getattr(model, name) is value for name, value in before.items())


def test_replacing_tree_or_classes_invalidates_prediction_caches():
    model, stump = DecisionTreeClassifier().fit(*IRIS), DecisionTreeClassifier(max_depth=1)
    assert_array_equal(model.predict(IRIS[0]), IRIS[1])
    model.tree_ = stump.fit(*IRIS).tree_
    assert_array_equal(model.predict(IRIS[0]), stump.predict(IRIS[0]))
    model.classes_ = model.classes_ + 10
    assert_array_equal(model.predict(IRIS[0]), stump.predict(IRIS[0]) + 10)


@parametrize_estimators
def test_fit_does_not_modify_inputs(estimator_class):
    inputs = [IRIS[0].copy(), IRIS[1] + 1.0, np.arange(150.0)]
    copies = [array.copy() for array in inputs]
    estimator_class().fit(*inputs)
    for array, copy in zip(inputs, copies, strict=True):
        assert_array_equal(array, copy)


@parametrize_estimators
def test_unfitted_estimator_raises_not_fitted_error(estimator_class):
    model = estimator_class()
    for method in (model.get_depth, model.get_n_leaves, lambda: model.apply([[0]])):
        with pytest.raises(NotFittedError):
            method()
    assert not hasattr(model, "feature_importances_")


def test_pickle_of_many_classes_stays_small():
    X = np.random.default_rng(2).random((2000, 3))
    y = np.arange(2000) % 500
    model = DecisionTreeClassifier().fit(X, y)
    assert model.tree_.value.shape == (model.tree_.node_count, 1, 500)
    assert model.predict_proba(X).shape == (2000, 500)
    saved = pickle.dumps(model)
    assert len(saved) < 2_000_000
    assert_array_equal(pickle.loads(saved).predict(X), y)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), DecisionTreeClassifier(device="cpu"))
    search = GridSearchCV(pipeline, {"decisiontreeclassifier__max_depth": np.array([1, 3])})
    best = search.fit(*IRIS).best_estimator_[-1]
    assert (best.max_depth, best.device_) == (3, "cpu")
    assert search.best_score_ > 0.9


def test_metadata_routing_requests_only_sample_weight():
    with sklearn.config_context(enable_metadata_routing=True):
        routing = DecisionTreeClassifier().get_metadata_routing()
    assert routing.fit.requests == routing.score.requests == {"sample_weight": None}
    assert routing.predict.requests == routing.predict_proba.requests == {}


@pytest.mark.parametrize(
    "ensemble",
    [
        BaggingClassifier(DecisionTreeClassifier(max_features=2)),
        AdaBoostClassifier(DecisionTreeClassifier(max_depth=1)),
        AdaBoostRegressor(DecisionTreeRegressor(max_depth=3)),
    ],
    ids=lambda ensemble: type(ensemble).__name__,
)
def test_tree_works_as_base_estimator_in_scikit_learn_ensembles(ensemble):
    model = clone(ensemble).set_params(n_estimators=10, random_state=0)
    assert model.fit(*IRIS).score(*IRIS) > 0.9


def test_cpu_use_imports_no_gpu_package():
    script = (
        "import sys, gputree\n"
        "gputree.DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1]).predict([[0.0]])\n"
        "print([name for name in ('cupy', 'numba.cuda') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
