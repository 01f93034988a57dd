"""`cost_matrix`, against its definition."""

import json
import pickle
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.base import clone

import gputree
from gputree import C45Classifier, DecisionTreeClassifier
from loans import fit_on_loans, split_loans
from steering_data import make_table

(LOAN_X, LOAN_Y), _ = split_loans()
COSTS = {2: np.array([[0, 1], [4.3, 0]]), 3: np.array([[-1, 1.1, 2], [3.7, 0, 1], [9, 2.9, 0.5]])}
MODELS = [
    DecisionTreeClassifier(max_depth=4),
    DecisionTreeClassifier(max_depth=4, missing="surrogate"),
    DecisionTreeClassifier(max_depth=4, missing="fractional"),
    C45Classifier(max_depth=4),
]


@pytest.fixture(scope="module", params=[(model, k) for model in MODELS for k in COSTS], ids=str)
def fitted(request):
    model, n_classes = request.param
    X, y = make_table(0, n_classes=n_classes)
    return clone(model).set_params(cost_matrix=COSTS[n_classes]).fit(X, y), X, y


def test_predict_minimizes_expected_cost_under_the_observed_rates(fitted):
    model, X, y = fitted
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.mean(axis=0), np.bincount(y) / len(y))
    np.testing.assert_array_equal(model.predict(X), (probabilities @ model.cost_matrix).argmin(1))
    assert (model.predict(X) != probabilities.argmax(1)).any()


def test_exports_follow_the_costs(fitted):
    model, X, _ = fitted
    expected, module = model.predict(X).tolist(), {}
    exec(model.export("python"), module)
    assert [module["predict"](row) for row in X.to_dict("records")] == expected
    connection = sqlite3.connect(":memory:")
    X.to_sql("samples", connection)
    rows = connection.execute(f"SELECT {model.export('sql')} FROM samples").fetchall()
    connection.close()
    assert [label for (label,) in rows] == expected
    assert json.loads(model.export("json"))["costs"] == model.cost_matrix.tolist()


def test_saved_and_recalibrated_trees_keep_the_costs(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.gpt")
    loaded = gputree.load(tmp_path / "model.gpt")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    recalibrated = loaded.recalibrate(X[:150], y[:150])
    expected_costs = recalibrated.predict_proba(X) @ model.cost_matrix
    np.testing.assert_array_equal(recalibrated.predict(X), expected_costs.argmin(1))


@pytest.mark.parametrize(
    ("n_classes", "weights"), [(2, {0: 1, 1: 4.3}), (3, {0: 5.1, 1: 4.7, 2: 10.9})]
)
def test_splits_equal_scikit_learns_under_altered_priors(n_classes, weights):
    X, y = make_table(1, n_classes=n_classes)
    X, parameters = X[["a", "b", "c"]].fillna(0), {"max_depth": 3, "min_samples_leaf": 20}
    expected = sklearn.tree.DecisionTreeClassifier(**parameters, class_weight=weights).fit(X, y)
    actual = DecisionTreeClassifier(**parameters, cost_matrix=COSTS[n_classes]).fit(X, y)
    np.testing.assert_array_equal(actual.apply(X), expected.apply(X))
    rates = pd.get_dummies(y).groupby(actual.apply(X)).transform("mean")
    np.testing.assert_allclose(actual.predict_proba(X), rates)


def find_minimum_cost(tree, node_costs, alpha, node=0):
    """Return the minimum of the cost plus `alpha` per leaf, over all pruned subtrees."""
    children = [find_minimum_cost(tree, node_costs, alpha, c) for c in tree.children(node)]
    return min(node_costs[node] + alpha, sum(children) if children else np.inf)


@pytest.mark.parametrize("n_classes", COSTS)
def test_pruning_minimizes_the_cost_plus_alpha_per_leaf(n_classes):
    (X, y), costs = make_table(2, n_classes=n_classes), COSTS[n_classes]
    full = DecisionTreeClassifier(max_depth=6, cost_matrix=costs).fit(X, y)
    node_costs = (full.decision_path(X).T @ costs[y]).min(axis=1) / len(y)
    for alpha in (1e-4, 0.004, 0.01, 0.03, 1):
        pruned = clone(full).set_params(ccp_alpha=alpha).fit(X, y)
        actual = costs[y, pruned.predict(X)].mean() + alpha * pruned.get_n_leaves()
        assert actual == pytest.approx(find_minimum_cost(full.tree_, node_costs, alpha))


def test_cross_validation_scores_are_negative_held_out_costs():
    (X, y), rows = make_table(3), np.arange(400)
    training, validation = rows[:250], rows[250:]
    model = DecisionTreeClassifier(
        max_depth=5, cost_matrix=COSTS[2], ccp_alpha="cv", cv=[(training, validation)]
    )
    results = model.fit(X, y).cv_results_
    assert len(results["ccp_alpha"]) > 3
    for alpha, actual in zip(results["ccp_alpha"], results["mean_test_score"], strict=True):
        refit = clone(model).set_params(ccp_alpha=alpha).fit(X.iloc[training], y[training])
        expected = COSTS[2][y[validation], refit.predict(X.iloc[validation])].mean()
        assert actual == pytest.approx(-expected)


def test_monotonic_probabilities_equal_those_of_class_weights_in_odds():
    constraint = {"monotonic_cst": {"credit_score": -1, "debt_ratio": 1}, "max_depth": 6}
    X = LOAN_X[["credit_score", "debt_ratio"]]
    weighted, actual = (
        DecisionTreeClassifier(**constraint, **parameters).fit(X, LOAN_Y).predict_proba(X)
        for parameters in ({"class_weight": {"yes": 5}}, {"cost_matrix": [[0, 1], [5, 0]]})
    )
    expected = weighted / [1, 5] / (weighted / [1, 5]).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(
    "cost_matrix",
    [{"yes": {"no": 10}}, pd.DataFrame([[0, 10], [1, 0]], ["yes", "no"], ["yes", "no"])],
    ids=["dict", "frame"],
)
def test_costs_are_matched_by_label(cost_matrix):
    assert fit_on_loans(cost_matrix=cost_matrix).tree_.costs.tolist() == [[0, 1], [10, 0]]


@pytest.mark.parametrize(
    ("cost_matrix", "message"),
    [
        (10, "must be None, a square matrix"),
        ([0, 1], r"its shape is \(2,\)"),
        ([[0, 1], [1]], r"its shape is \(2,\)"),
        ([[0, "1"], [1, 0]], "must contain numbers"),
        ([[0, np.inf], [1, 0]], "must contain numbers"),
        ([[0, 0], [1, 0]], "true class 'no'"),
        ([[0, 1], [0, 1]], "true class 'yes'"),
        ({"yes": 10}, "must be a dict from the predicted class"),
        ({"yes": {"No": 10}}, r"names \['No'\]"),
    ],
)
def test_invalid_cost_matrix_raises(cost_matrix, message):
    with pytest.raises(ValueError, match=f"^cost_matrix.*{message}"):
        fit_on_loans(cost_matrix=cost_matrix)


def test_several_outputs_raise():
    with pytest.raises(ValueError, match="cost_matrix needs one output"):
        DecisionTreeClassifier(cost_matrix=COSTS[2]).fit(LOAN_X, np.c_[LOAN_Y, LOAN_Y])


@pytest.mark.parametrize("fields", [{"costs": np.eye(3)}, {"edits": np.zeros(2, np.uint8)}])
def test_inconsistent_file_is_rejected(fields, tmp_path):
    model = fit_on_loans()
    model._copy_with_tree(replace(model.tree_, **fields)).save(tmp_path / "model.gpt")
    with pytest.raises(gputree.ModelFileError, match=next(iter(fields))):
        gputree.load(tmp_path / "model.gpt")


def test_estimator_pickled_without_the_new_parameters_refits():
    model = fit_on_loans()
    del model.cost_matrix, model.forced_splits, model.feature_min_depth
    refit = clone(pickle.loads(pickle.dumps(model))).fit(LOAN_X, LOAN_Y)
    assert refit.export("text") == model.export("text")
