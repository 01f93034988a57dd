"""End-to-end fits on mixed-type data frames and on multi-output targets."""

import pickle
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

import fake_cupy
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from input_tables import LIBRARIES, parametrize_libraries


def make_customer_table(n_rows=600):
    """The label is "stays" for an even town index with an early date."""
    rng = np.random.default_rng(0)
    towns, days = rng.integers(0, 10, n_rows), rng.integers(0, 20, n_rows)
    table = pa.table(
        {
            "town": [f"town {town}" for town in towns],
            "joined": [date(2025, 1, 1) + timedelta(int(day)) for day in days],
            "member": pa.array(rng.random(n_rows) < 0.5, mask=rng.random(n_rows) < 0.2),
            "plan": pa.array(rng.choice(["a", "b", None], n_rows)).dictionary_encode(),
        }
    )
    return table, np.where((towns % 2 == 0) & (days < 12), "stays", "leaves")


@parametrize_libraries
def test_every_data_frame_library_gives_the_same_model(convert):
    table, y = make_customer_table()
    order = np.random.default_rng(1).permutation(len(y))
    model = DecisionTreeClassifier().fit(convert(table.take(order)), y[order])
    assert model.get_n_leaves() == 3
    assert model.schema_ == DecisionTreeClassifier().fit(table, y).schema_
    model = pickle.loads(pickle.dumps(model))
    for convert_other in LIBRARIES.values():
        assert_array_equal(model.predict(convert_other(table)), y)
        assert_array_equal(model.predict(convert_other(table[:5])), y[:5])


def test_unseen_category_is_routed_as_missing():
    table, y = make_customer_table()
    model = DecisionTreeClassifier().fit(table, y)
    frame = table.to_pandas()
    unseen, missing = frame.assign(town="elsewhere"), frame.assign(town=None)
    assert_array_equal(model.predict_proba(unseen), model.predict_proba(missing))
    assert model.score(unseen, y) < model.score(frame, y) == 1


def enable_fractional_prediction(model):
    """Equivalent to `missing="fractional"` on complete data, without compiling its kernels."""
    model.tree_ = replace(model.tree_, missing="fractional")
    return model


def test_fractional_mode_averages_probabilities_before_argmax():
    # The larger branch predicts class 0, but the weighted mean of both favors class 1.
    X, y = [[0.0]] * 6 + [[1.0]] * 4, [0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    model = enable_fractional_prediction(DecisionTreeClassifier().fit(X, y))
    assert_allclose(model.predict_proba([[np.nan]]), [[0.4, 0.6]])
    assert model.predict([[np.nan], [0.0]]).tolist() == [1, 0]
    means = enable_fractional_prediction(DecisionTreeRegressor().fit(X, y)).predict(
        [[np.nan], [0.0]]
    )
    assert_allclose(means, [0.6, 1 / 3], strict=True)


def make_multi_output_data():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(400, 4)).astype(np.float32).astype(np.float64)
    noisy = X[:, :3] + rng.normal(size=(400, 3)) / 2
    y = np.column_stack([noisy[:, 0] > 0, np.digitize(noisy[:, 1], [-1, 1]) * 5, noisy[:, 2] > 1])
    return X, y, rng.uniform(0.5, 2, 400)


@pytest.mark.parametrize("class_weight", [None, "balanced", [{0: 2, 1: 1}, {5: 3}, {}]], ids=str)
def test_multi_output_classifier_matches_scikit_learn(class_weight):
    X, y, weights = make_multi_output_data()
    parameters = {"max_depth": 3, "min_samples_leaf": 20, "class_weight": class_weight}
    model = DecisionTreeClassifier(**parameters).fit(X, y, weights)
    sklearn_model = sklearn.tree.DecisionTreeClassifier(**parameters).fit(X, y, weights)
    assert model.n_outputs_ == 3
    assert_array_equal(model.n_classes_, sklearn_model.n_classes_, strict=True)
    assert_array_equal(model.predict(X), sklearn_model.predict(X), strict=True)
    assert_allclose(model.tree_.value, sklearn_model.tree_.value)
    with np.errstate(divide="ignore"):
        for name in ("classes_", "predict_proba", "predict_log_proba"):
            actual, expected = (getattr(estimator, name) for estimator in (model, sklearn_model))
            actual, expected = (actual(X), expected(X)) if callable(actual) else (actual, expected)
            assert type(actual) is list
            for actual_output, expected_output in zip(actual, expected, strict=True):
                assert_allclose(actual_output, expected_output, atol=1e-12)
    assert model.score(X, y) == (sklearn_model.predict(X) == y).all(axis=1).mean()


def test_multi_output_regressor_matches_scikit_learn():
    X, y, weights = make_multi_output_data()
    model = DecisionTreeRegressor(max_depth=3).fit(X, y, weights)
    sklearn_model = sklearn.tree.DecisionTreeRegressor(max_depth=3).fit(X, y, weights)
    assert_allclose(model.predict(X), sklearn_model.predict(X), atol=1e-12, strict=True)
    assert model.score(X, y) == pytest.approx(sklearn_model.score(X, y))


def test_outputs_of_different_types_keep_their_labels():
    X, y = [[0.0], [1.0], [2.0]], pd.DataFrame({"a": ["no", "yes", "no"], "b": [7, 7, 2**60 + 1]})
    model = DecisionTreeClassifier().fit(X, y)
    assert model.predict(X).tolist() == y.to_numpy().tolist()
    assert model.score(X, y) == enable_fractional_prediction(model).score(X, y) == 1


def test_multi_output_predictions_stay_on_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr(fake_cupy, "_METHODS", fake_cupy._METHODS | {"argmax"})
    X, y, _ = make_multi_output_data()
    model = DecisionTreeClassifier(max_depth=3, class_weight="balanced")
    expected = model.set_params(device="cpu").fit(X, y).predict(X)
    X, y = fake_cupy.asarray(X), fake_cupy.asarray(y)
    model.set_params(device="cuda").fit(X, y)
    assert_array_equal(model.predict(X).get(), expected)
    assert_array_equal(enable_fractional_prediction(model).predict(X).get(), expected)
