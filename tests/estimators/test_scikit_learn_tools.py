"""The methods of `tree_`, `export_graphviz` and partial dependence, against scikit-learn's."""

import inspect
import io

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array
from sklearn.inspection import partial_dependence

import gputree
from ensemble_data import make_class_labels, make_ensemble_data
from random_trees import make_random_model
from shapley_reference import compute_conditional_mean

X, SIGNAL = make_ensemble_data(has_missing=False)
TARGETS = {
    "values": SIGNAL,
    "two values": np.column_stack([SIGNAL, SIGNAL**2]),
    "classes": make_class_labels(SIGNAL, 3),
    "two classes": np.column_stack([make_class_labels(SIGNAL, 3), SIGNAL > 1]),
}


def fit_equal_trees(target):
    name = "DecisionTreeClassifier" if "classes" in target else "DecisionTreeRegressor"
    return [
        getattr(module, name)(max_depth=3, min_samples_leaf=40).fit(X, TARGETS[target])
        for module in (gputree, sklearn.tree)
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_tree_methods_equal_scikit_learns(target, monkeypatch):
    monkeypatch.setattr("gputree.data.adapters.sparse.CHUNK_ELEMENTS", 1000)
    actual, expected = (model.tree_ for model in fit_equal_trees(target))
    assert_array_equal(actual.compute_node_depths(), expected.compute_node_depths())
    for matrix in (X, csc_array(X), X.tolist()):
        assert_array_equal(actual.apply(matrix), expected.apply(X))
        assert_allclose(actual.predict(matrix), expected.predict(X), atol=1e-12, strict=True)
        assert (actual.decision_path(matrix) != expected.decision_path(X)).nnz == 0
    with pytest.raises(ValueError, match="X has 5 features, but the tree has 6"):
        actual.apply(X[:, :5])


def test_is_categorical_marks_ordered_and_unordered_categories():
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": ["x", "y"]})
    frame["c"] = pd.Categorical(["low", "high"], ordered=True)
    model = gputree.DecisionTreeClassifier()
    assert model.fit(frame, [0, 1]).is_categorical_.tolist() == [False, True, True]
    assert model.fit(frame[["a"]], [0, 1]).is_categorical_ is None


@pytest.mark.parametrize("features", [[0], [2, 0]])
def test_recursion_equals_scikit_learns(features):
    actual, expected = (
        partial_dependence(model, X, features, method="recursion", grid_resolution=9)["average"]
        for model in fit_equal_trees("values")
    )
    assert_allclose(actual, expected, strict=True)


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
def test_recursion_equals_the_conditional_mean(missing):
    model, frame = make_random_model(1, missing, 0, n_outputs=2, n_splits=80)
    grid, row = [-1.0, 0.15, 1e22, np.nan], np.full(frame.shape[1], np.nan)
    assert 0 in model.tree_.feature
    result = partial_dependence(model, frame, [0], method="recursion", custom_values={0: grid})
    for row[0], actual in zip(grid, result["average"].T, strict=True):
        tree = model.tree_
        assert_allclose(actual, compute_conditional_mean(tree, row, {0}), rtol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        gputree.RandomForestRegressor(3, max_depth=1, bootstrap=False, max_features=3),
        gputree.GradientBoostingRegressor(n_estimators=20, max_depth=1),
    ],
)
def test_recursion_equals_brute_force_for_stumps(model):
    frame = pd.DataFrame(X, dtype=float).add_prefix("x")
    model.set_params(random_state=0).fit(frame, SIGNAL)
    actual, expected = (
        partial_dependence(model, frame, ["x0"], method=method, grid_resolution=5)["average"]
        for method in ("recursion", "brute")
    )
    assert np.ptp(expected) > 0
    assert_allclose(actual, expected)


def test_default_method_handles_categories_dates_and_classifiers():
    dates = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(X[:, 0].round(), "D")
    frame = pd.DataFrame({"date": dates, "group": X[:, 3].astype(int).astype(str) + "th"})
    model = gputree.DecisionTreeRegressor(max_depth=1).fit(frame, SIGNAL)
    for feature in frame:
        options = {"categorical_features": ["group"]}
        assert_allclose(
            partial_dependence(model, frame, [feature], **options)["average"],
            partial_dependence(model, frame, [feature], method="brute", **options)["average"],
        )
    classifier = gputree.GradientBoostingClassifier(n_estimators=3).fit(X, SIGNAL > 0)
    result = partial_dependence(classifier, X, [0], grid_resolution=3)["average"]
    assert ((result > 0) & (result < 1)).all()


def test_export_graphviz_has_scikit_learns_signature():
    actual, expected = (
        {
            name: parameter.default
            for name, parameter in inspect.signature(export).parameters.items()
        }
        for export in (gputree.export_graphviz, sklearn.tree.export_graphviz)
    )
    assert list(actual.items()) == list(expected.items())


def test_export_graphviz_draws_every_branch_and_applies_options(tmp_path):
    frame = pd.DataFrame({"color": ["red", 'say "blue"', "green"] * 4})
    model = gputree.C45Classifier().fit(frame, ["a", "b", "c"] * 4)
    dot = gputree.export_graphviz(model)
    assert dot.count("0 -> ") == 3 and r"color = say \"blue\"" in dot
    assert "4 rows" in dot and "impurity" in dot and "rankdir" not in dot

    options = {"rotate": True, "leaves_parallel": True, "node_ids": True, "impurity": False}
    options |= {"fontname": 'A "font"', "filled": True, "fill_colors": ["red", "lime", "blue"]}
    buffer = io.StringIO()
    assert gputree.export_graphviz(model, buffer, **options) is None
    gputree.export_graphviz(model, tmp_path / "tree.dot", **options)
    dot = buffer.getvalue()
    assert (tmp_path / "tree.dot").read_text() == dot and "impurity" not in dot
    for fragment in ("rankdir=LR", "{rank=same; 1; 2; 3}", "#2", r'"A \"font\""', "#00ff00"):
        assert fragment in dot
    with pytest.raises(ValueError, match="out_file must be"):
        gputree.export_graphviz(model, 3)
