"""A model file holds only the categories that the model's splits read."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gputree

EMAILS = [f"person{index}@example.com" for index in range(300)]


def make_dataset():
    """`city` is split only where x is 1, and the city "remote" occurs only where x is 0."""
    x = np.arange(300) % 2
    city = np.where(x == 0, "remote", np.array(["north", "south", "west"])[np.arange(300) % 3])
    city[:200:2] = "north"
    X = pd.DataFrame({"x": x, "city": city})
    return X, np.where(x == 0, 0, 10 + (city == "south"))


def save_and_load(model, path):
    model.save(path)
    return gputree.load(path)


@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [
        ("DecisionTreeClassifier", {}),
        ("DecisionTreeRegressor", {}),
        ("C45Classifier", {}),
        ("RandomForestClassifier", {"n_estimators": 3, "max_features": None}),
        ("RandomForestRegressor", {"n_estimators": 3}),
        ("GradientBoostingClassifier", {"n_estimators": 3}),
        ("GradientBoostingRegressor", {"n_estimators": 3}),
    ],
)
@pytest.mark.parametrize("is_ordered", [False, True])
def test_column_that_no_split_reads_is_omitted(estimator, parameters, is_ordered, tmp_path):
    x, emails = np.arange(600) // 300, EMAILS * 2  # Each address occurs in both classes.
    X = pd.DataFrame({"x": x, "email": pd.Categorical(emails, ordered=is_ordered)})
    if estimator != "C45Classifier":
        parameters = parameters | {"random_state": 0}
    if "Boosting" in estimator:
        parameters = parameters | {"max_depth": 1}
    model = getattr(gputree, estimator)(**parameters).fit(X, x)
    loaded = save_and_load(model, tmp_path / "m")
    assert b"@example.com" not in (tmp_path / "m").read_bytes()
    assert len(model.schema_.columns[1].labels) == 300
    text_columns = {"x": x, "email": emails}
    for table in (X, X[:3], pl.DataFrame(text_columns), pa.table(text_columns)):
        np.testing.assert_array_equal(loaded.predict(table), model.predict(table))


def test_category_that_no_split_lists_is_omitted(tmp_path):
    X, y = make_dataset()
    model = gputree.DecisionTreeRegressor().fit(X, y)
    loaded = save_and_load(model, tmp_path / "m")
    assert loaded.schema_.columns[1].labels == ("north", "south", "west")
    assert pickle.loads(pickle.dumps(model)).schema_ == model.schema_
    assert save_and_load(loaded, tmp_path / "m").schema_ == loaded.schema_
    for table in (X, X.assign(x=1)):
        np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    assert loaded.export("sql") == model.export("sql")
    recalibrated = loaded.recalibrate(X, -y)
    np.testing.assert_array_equal(recalibrated.predict(X), -y)


def test_omitted_category_type_is_still_accepted(tmp_path):
    X, y = make_dataset()
    X = X.astype({"city": object}).replace({"city": {"remote": 7}})
    model = gputree.DecisionTreeRegressor().fit(X, y)
    np.testing.assert_array_equal(save_and_load(model, tmp_path / "m").predict(X), y)


def test_stability_and_report_restore_the_omitted_categories(tmp_path):
    X, y = make_dataset()
    X["email"] = np.where(X.x == 0, "a@example.com", "b@example.com")  # As informative as x.
    X.loc[0, "email"] = "b@example.com"
    model = gputree.DecisionTreeRegressor().fit(X[["email", "city", "x"]], y)
    loaded, X = save_and_load(model, tmp_path / "m"), X[["email", "city", "x"]]
    actual, expected = (gputree.stability(tree, X, y, 20, 0.1, 0) for tree in (loaded, model))
    assert actual.as_text(None) == expected.as_text(None)
    assert next(iter(actual))["rival"] == "email"
    assert gputree.report(loaded, X, y, n_resamples=5) == gputree.report(model, X, y, n_resamples=5)
    assert loaded.schema_.columns[0].labels == ()
