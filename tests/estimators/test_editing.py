"""`replace_thresholds`, `round_thresholds`, `prune(nodes=)` and `find_competing_splits`."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree

import gputree
from gputree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from loans import fit_on_loans, split_loans
from steering_data import assert_same_tree, get_node_mask, make_case_table, make_table

(LOAN_X, LOAN_Y), (LATER_X, LATER_Y) = split_loans()


def fit_steps(boundaries, **parameters):
    """Fit a regressor on 0 to 9,999, whose target rises less at each boundary than at the last."""
    X = np.arange(10_000.0).reshape(-1, 1)
    y = sum(1000.0**-rank * (X[:, 0] > value) for rank, value in enumerate(boundaries))
    return DecisionTreeRegressor(**parameters).fit(X, y), X, y


def get_thresholds(model):
    return model.splits()["threshold"].tolist()


def test_replaced_threshold_routes_and_statistics_come_from_the_given_samples():
    model = fit_on_loans()
    original_text, weights = model.export("text"), np.arange(len(LATER_Y)) % 3
    edited = model.replace_thresholds({0: 600}, LATER_X, LATER_Y, weights)
    assert model.export("text") == original_text and edited.tree_.edits[0] == 4
    expected = ~(LATER_X["credit_score"] > 600)  # Training sent the missing values left.
    np.testing.assert_array_equal(get_node_mask(edited, LATER_X, 1), expected)
    leaves, rates = edited.apply(LATER_X), edited.predict_proba(LATER_X)[:, 1]
    for leaf in np.unique(leaves[weights > 0]):
        mask = leaves == leaf
        assert rates[mask] == pytest.approx(np.average(LATER_Y[mask] == "yes", None, weights[mask]))


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=4, class_weight="balanced"),
        DecisionTreeClassifier(max_depth=4, missing="surrogate", cost_matrix=[[0, 1], [3, 0]]),
        DecisionTreeClassifier(max_depth=4, monotonic_cst={"a": 1}),
        DecisionTreeRegressor(max_depth=4),
        C45Classifier(),
    ],
    ids=str,
)
def test_replacing_thresholds_by_themselves_gives_the_same_tree(model):
    X, y = make_table(0)
    X = X.drop(columns="group") if vars(model).get("monotonic_cst") else X
    splits = model.fit(X, y).splits().to_pandas().dropna(subset="threshold")
    thresholds = dict(zip(splits["node"], splits["threshold"], strict=True))
    edited = model.replace_thresholds(thresholds, X, y)
    assert_same_tree(edited, model, X)
    np.testing.assert_array_equal(edited.predict(X).round(9), model.predict(X).round(9))


def test_replaced_threshold_gets_the_surrogates_of_the_new_split():
    X, y = make_table(0)
    model = DecisionTreeClassifier(max_depth=1, missing="surrogate").fit(X, y)
    feature = X.columns[model.tree_.feature[0]]
    expected = DecisionTreeClassifier(max_depth=1, missing="surrogate")
    known = X.dropna(subset=feature)
    expected.fit(known, known[feature] > -0.8)
    actual = model.replace_thresholds({0: -0.8}, known, y[known.index])
    assert actual.splits()[0]["surrogates"] == expected.splits()[0]["surrogates"] != ""
    assert actual.splits()[0]["surrogates"] != model.splits()[0]["surrogates"]


@pytest.mark.parametrize("missing", ["learn", "fractional"])
def test_split_outside_its_new_interval_is_removed(missing, tmp_path):
    model, X, y = fit_steps([5000, 3000, 1000], missing=missing)
    assert get_thresholds(model) == [5000.5, 3000.5, 1000.5]
    model.replace_thresholds({0: 2000}, X, y).save(tmp_path / "model.gpt")
    edited = gputree.load(tmp_path / "model.gpt")
    assert get_thresholds(edited) == [2000, 1000.5] and edited.tree_.edits.tolist()[:2] == [4, 0]
    expected = pd.Series(y).groupby(np.searchsorted([1000.5, 2000], X[:, 0])).transform("mean")
    np.testing.assert_allclose(edited.predict(X), expected)


@pytest.mark.parametrize("seed", range(4))
def test_rounded_tree_routes_as_its_thresholds_and_has_no_impossible_rule(seed, tmp_path):
    X, y = make_table(seed, n_classes=0)
    X = X[["a", "c"]].fillna(0) * 1000
    model = DecisionTreeRegressor(max_depth=7).fit(X, y)
    model.round_thresholds(X, y, significant_digits=1).save(tmp_path / "model.gpt")
    edited = gputree.load(tmp_path / "model.gpt")
    tree, pending = edited.tree_, [(0, np.array([[-np.inf, np.inf]] * 2))]
    assert tree.node_count < model.tree_.node_count
    while pending:
        node, box = pending.pop()
        assert (box[:, 0] < box[:, 1]).all()
        mask = ((box[:, 0] < X) & (box[:, 1] >= X)).all(axis=1)
        assert tree.n_node_samples[node] == mask.sum()
        assert not mask.any() or tree.prediction[node] == pytest.approx(y[mask].mean())
        for branch, child in enumerate(tree.children(node)):
            pending.append((child, box.copy()))
            pending[-1][1][tree.feature[node], 1 - branch] = tree.threshold[node]


@pytest.mark.parametrize(
    ("boundaries", "digits", "expected"),
    [
        ([7983], 2, [8000]),
        ([7983], 3, [7980]),
        ([39], 2, [39]),
        ([9989], 2, [9990]),  # 10,000 would send every value left.
        ([7983, 8020], 2, [8000, 8020]),
    ],
)
def test_rounding(boundaries, digits, expected):
    model, X, y = fit_steps(boundaries)
    assert get_thresholds(model.round_thresholds(X, y, digits)) == expected


def test_rounding_keeps_forced_and_replaced_thresholds_and_dates():
    forced_splits = {"feature": "income", "threshold": 31234, "left": {"feature": "opened"}}
    model = fit_on_loans(forced_splits=forced_splits, max_depth=2)
    model = model.replace_thresholds({4: 633}, LOAN_X, LOAN_Y)
    assert_same_tree(model.round_thresholds(LOAN_X, LOAN_Y, 1), model, LOAN_X)


def test_prune_nodes_merges_the_leaves_below_them():
    model = fit_on_loans()
    node = model.tree_.children(0)[1]
    pruned, mask = model.prune(nodes=[node + 1, node]), get_node_mask(model, LOAN_X, node)
    expected = np.where(mask, (LOAN_Y[mask] == "yes").mean(), model.predict_proba(LOAN_X)[:, 1])
    np.testing.assert_allclose(pruned.predict_proba(LOAN_X)[:, 1], expected)
    assert pruned.tree_.edits.tolist() == [0] * node + [16]


def test_marks_follow_their_nodes_through_pruning():
    model = fit_on_loans()
    node = model.tree_.children(0)[1]
    edited = model.replace_thresholds({1: 0.4, node: 35_000}, LOAN_X, LOAN_Y).prune(nodes=[1])
    assert edited.tree_.edits[:3].tolist() == [0, 16, 4] and edited.tree_.threshold[2] == 35_000


@pytest.mark.parametrize("n_classes", [0, 2])
def test_competing_splits_equal_scikit_learns_stumps(n_classes):
    X, y = make_table(1, n_classes=n_classes)
    X, name = X[["a", "b", "c"]], "DecisionTree" + ("Classifier" if n_classes else "Regressor")
    model = getattr(gputree, name)(max_depth=2, min_samples_leaf=9).fit(X, y)
    for node in (0, 1, 3, 4):
        table, mask = model.find_competing_splits(node, X, y), get_node_mask(model, X, node)
        assert sorted(table["column"]) == list(X) and (np.diff(table["gain"]) <= 0).all()
        for row in table:
            values = X.loc[mask, [row["column"]]]
            stump = getattr(sklearn.tree, name)(max_depth=1, min_samples_leaf=9)
            tree = stump.fit(values, y[mask]).tree_
            expected = tree.impurity * tree.n_node_samples @ [1, -1, -1] / len(y)
            assert row["gain"] == pytest.approx(expected)
            assert row["missing"] == values.isna().sum().item()


@pytest.mark.parametrize(
    "parameters",
    [
        {"missing": "surrogate"},
        {"missing": "fractional"},
        {"max_bins": 6},
        {"min_weight_fraction_leaf": 0.1, "class_weight": "balanced"},
        {"monotonic_cst": {"a": 1, "b": 1}, "cost_matrix": [[0, 1], [3, 0]]},
    ],
    ids=str,
)
def test_best_competitor_is_the_fitted_split(parameters):
    X, y = make_case_table(parameters, 2)
    model = DecisionTreeClassifier(max_depth=3, **parameters).fit(X, y)
    for split in model.splits():
        assert model.find_competing_splits(split["node"], X, y)[0]["split"] == split["split"]


def test_competing_splits_of_a_loaded_tree_have_every_category(tmp_path):
    X = LOAN_X.assign(constant=1)
    model = DecisionTreeClassifier(max_depth=1).fit(X, LOAN_Y)
    model.save(tmp_path / "model.gpt")
    actual = gputree.load(tmp_path / "model.gpt").find_competing_splits(1, X, LOAN_Y)
    assert repr(actual) == repr(model.find_competing_splits(1, X, LOAN_Y))
    assert "small business" in repr(actual)
    assert actual[-1]["column"] == "constant" and np.isnan(actual[-1]["gain"])


def test_gain_ratio_of_the_textbook_example():
    X = pd.DataFrame({"outlook": ["sunny"] * 5 + ["overcast"] * 4 + ["rain"] * 5})
    y = [0, 0, 0, 1, 1] + [1] * 4 + [0, 0, 1, 1, 1]
    (row,) = C45Classifier().fit(X, y).find_competing_splits(0, X, y)
    assert (row["gain"], row["gain_ratio"]) == pytest.approx((0.247, 0.156), abs=5e-4)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("replace_thresholds", [600], "must be a dict from node ID"),
        ("replace_thresholds", {99: 1}, "node IDs are from 0 to"),
        ("replace_thresholds", {3: 1}, "node 3, which is a leaf"),
        ("replace_thresholds", {2: 1}, "splits on unordered categories"),
        ("replace_thresholds", {0: "600"}, r"thresholds\[0\] must be a finite number"),
        ("replace_thresholds", {0: 6000}, "without any value of 'credit_score'"),
        ("find_competing_splits", -1, "node IDs are from 0 to"),
    ],
)
def test_invalid_edit_raises(method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(fit_on_loans(), method)(argument, LOAN_X, LOAN_Y)


def test_invalid_nodes_and_digits_raise():
    model = fit_on_loans()
    with pytest.raises(ValueError, match="nodes must be a list"):
        model.prune(nodes=1)
    with pytest.raises(ValueError, match="node 3, which is a leaf"):
        model.prune(nodes=[3])
    with pytest.raises(ValueError, match="significant_digits must be"):
        model.round_thresholds(LOAN_X, LOAN_Y, 0)
    mask = ~get_node_mask(model, LOAN_X, 1)
    with pytest.raises(ValueError, match="No sample of X reaches node 1"):
        model.find_competing_splits(1, LOAN_X[mask], LOAN_Y[mask])
