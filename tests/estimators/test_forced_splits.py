"""`forced_splits` and `feature_min_depth`."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fake_cupy
import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.training.tree.verification import find_difference
from loans import fit_on_loans, split_loans
from steering_data import assert_same_tree, get_node_mask, make_case_table, make_table

(LOAN_X, LOAN_Y), _ = split_loans()
AGE_BAND = {"feature": "age", "threshold": 40, "left": {"feature": "age", "threshold": 25}}

# (number of classes, parameters). Each has a parameter that refers to the whole tree.
CASES = [
    (2, {"max_depth": 5}),
    (2, {"min_samples_leaf": 0.04, "min_samples_split": 0.15}),
    (2, {"min_weight_fraction_leaf": 0.06, "class_weight": {0: 1, 1: 3}}),
    (2, {"min_impurity_decrease": 0.004}),
    (2, {"max_leaf_nodes": 11}),
    (2, {"max_bins": 8, "max_depth": 5}),
    (2, {"monotonic_cst": {"a": 1, "c": 1}, "max_depth": 5}),
    (2, {"ccp_alpha": 0.004}),
    (2, {"max_features": 2, "random_state": 5, "max_depth": 5}),
    (2, {"cost_matrix": [[0, 1], [4, 0]], "max_depth": 4}),
    (2, {"missing": "surrogate", "max_leaf_nodes": 12}),
    (0, {"min_samples_leaf": 5}),
    (2, {"monotonic_cst": {"a": 1}, "max_leaf_nodes": 15}),
]


def make_model(n_classes, **parameters):
    return (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**parameters)


def describe_top_splits(model, depth, is_explicit, node=0):
    """Return the `forced_splits` of the splits that `model` has above `depth`."""
    tree = model.tree_
    if depth == 0 or tree.is_leaf[node]:
        return None
    feature = int(tree.feature[node])
    split, column = {"feature": model.feature_names_in_[feature]}, model.schema_.columns[feature]
    if is_explicit and column.labels:
        codes, branches = tree.levels.of(node)
        split["categories"] = [column.labels[code] for code in codes[branches == 0]]
    elif is_explicit and not tree.splits_on_blank[node]:
        split["threshold"] = tree.threshold[node]
    children = [describe_top_splits(model, depth - 1, is_explicit, c) for c in tree.children(node)]
    return split | dict(zip(("left", "right"), children, strict=True))


@pytest.mark.parametrize("is_explicit", [True, False])
@pytest.mark.parametrize(("n_classes", "parameters"), CASES, ids=str)
def test_forcing_the_selected_splits_gives_the_same_tree(n_classes, parameters, is_explicit):
    for seed in range(3):
        X, y = make_case_table(parameters, seed, n_classes)
        expected = make_model(n_classes, **parameters).fit(X, y)
        forced_splits = describe_top_splits(expected, 1 + seed, is_explicit)
        actual = clone(expected).set_params(forced_splits=forced_splits).fit(X, y)
        assert actual.tree_.edits[0] == 1 + is_explicit
        assert_same_tree(actual, expected, X)


@pytest.mark.parametrize(("n_classes", "parameters"), CASES, ids=str)
def test_excluding_an_unused_feature_gives_the_same_tree(n_classes, parameters):
    X, y = make_case_table(parameters, 3, n_classes)
    X["constant"] = 1.0
    expected = make_model(n_classes, **parameters).fit(X, y)
    actual = clone(expected).set_params(feature_min_depth={"constant": 2}).fit(X, y)
    assert_same_tree(actual, expected, X)


def test_subtrees_equal_fits_on_their_samples():
    forced_splits = {"feature": "home", "categories": ["own"], "right": AGE_BAND}
    model = fit_on_loans(forced_splits=forced_splits, max_depth=4, min_samples_leaf=10)
    assert model.splits()[0]["split"] == "home = own"
    is_owner, age = LOAN_X["home"] == "own", LOAN_X["age"]
    assert not (LOAN_X["home"].isna() | age.isna()).any()
    segments = [(is_owner, 3), (~is_owner & (age > 40), 2), (~is_owner & age.between(26, 40), 1)]
    for mask, depth in segments:
        expected = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=10)
        expected.fit(LOAN_X[mask], LOAN_Y[mask])
        np.testing.assert_allclose(
            model.predict_proba(LOAN_X[mask]), expected.predict_proba(LOAN_X[mask])
        )


def test_feature_without_threshold_takes_its_best_split():
    expected = DecisionTreeClassifier(max_depth=1, min_samples_leaf=40)
    expected.fit(LOAN_X[["income"]], LOAN_Y)
    actual = fit_on_loans(forced_splits={"feature": 2})
    assert actual.splits()[0]["split"] == expected.splits()[0]["split"]


def test_feature_min_depth_equals_a_fit_without_the_feature_at_the_top():
    model = fit_on_loans(feature_min_depth={"credit_score": 2, "debt_ratio": 1}, max_depth=4)
    splits = model.splits().to_pandas()
    assert splits.groupby("column")["depth"].min()["credit_score"] == 2
    for node, depth, actual in splits[["node", "depth", "split"]].itertuples(index=False):
        mask = get_node_mask(model, LOAN_X, node)
        X = LOAN_X[mask].drop(columns=["debt_ratio", "credit_score"][depth:])
        stump = DecisionTreeClassifier(max_depth=1, min_samples_leaf=40).fit(X, LOAN_Y[mask])
        assert actual == stump.splits()[0]["split"]


def test_excluded_feature_is_not_a_surrogate():
    X, y = make_table(0)
    parameters = {"missing": "surrogate", "max_depth": 1, "forced_splits": {"feature": "a"}}
    assert 2 in DecisionTreeClassifier(**parameters).fit(X, y).tree_.surrogates.feature
    model = DecisionTreeClassifier(**parameters, feature_min_depth={"c": 1}).fit(X, y)
    assert 2 not in model.tree_.surrogates.feature


@pytest.mark.parametrize(
    "parameters",
    [{"ccp_alpha": 1.0}, {"min_impurity_decrease": 1.0}, {"min_samples_leaf": 1000}],
)
def test_forced_splits_override_pruning_and_stopping_criteria(parameters):
    model = fit_on_loans(forced_splits=AGE_BAND, **parameters)
    assert model.splits()["split"].tolist() == ["age <= 40", "age <= 25"]


def test_only_prune_by_node_removes_a_forced_split():
    model = fit_on_loans(forced_splits=AGE_BAND)
    assert model.prune(min_step=1.0).get_n_leaves() == model.prune(n_leaves=3).get_n_leaves() == 3
    assert model.cost_complexity_pruning_path(LOAN_X, LOAN_Y).n_leaves[-1] == 3
    with pytest.raises(ValueError, match="less than the 3 leaves of the forced splits"):
        model.prune(n_leaves=2)
    assert model.prune(n_leaves=2, nodes=[1]).get_n_leaves() == 2


def test_cross_validation_scores_equal_those_of_forced_fits_on_the_folds():
    rows = np.arange(len(LOAN_Y))
    folds = [(rows[rows % 3 != fold], rows[rows % 3 == fold]) for fold in range(3)]
    model = fit_on_loans(forced_splits=AGE_BAND, max_depth=4, ccp_alpha="cv", cv=folds)
    assert model.cv_results_["n_leaves"][-1] == 3
    for fold, (training, validation) in enumerate(folds):
        for alpha, actual in zip(
            *(model.cv_results_[key] for key in ("ccp_alpha", f"split{fold}_test_score")),
            strict=True,
        ):
            refit = clone(model).set_params(ccp_alpha=alpha)
            refit.fit(LOAN_X.iloc[training], LOAN_Y.iloc[training])
            rates = refit.predict_proba(LOAN_X.iloc[validation])[:, 1]
            errors = rates - (LOAN_Y.iloc[validation] == "yes")
            assert actual == pytest.approx(-2 * np.mean(errors**2))


def test_forced_split_that_contradicts_a_monotonic_constraint_keeps_the_constraint():
    forced_splits = {"feature": "credit_score", "threshold": 650}
    model = DecisionTreeClassifier(forced_splits=forced_splits, monotonic_cst={"credit_score": 1})
    model.fit(X := LOAN_X[["credit_score", "debt_ratio"]], LOAN_Y)
    rates = [model.predict_proba(X.assign(credit_score=score))[:, 1] for score in (500, 651, 800)]
    assert model.tree_.threshold[0] == 650 and (np.diff(rates, axis=0) >= 0).all()


@pytest.mark.parametrize("value", ["2023-06-30", datetime.date(2023, 6, 30)])
def test_threshold_on_dates(value):
    model = fit_on_loans(forced_splits={"feature": "opened", "threshold": value})
    expected = LOAN_X["opened"] <= pd.Timestamp("2023-06-30")
    np.testing.assert_array_equal(get_node_mask(model, LOAN_X, 1), expected)


def test_threshold_on_ordered_categories():
    X = LOAN_X.astype({"home": pd.CategoricalDtype(["rent", "mortgage", "own"], ordered=True)})
    model = DecisionTreeClassifier(
        max_depth=1, forced_splits={"feature": "home", "threshold": "mortgage"}
    ).fit(X, LOAN_Y)
    np.testing.assert_array_equal(model.apply(X) == 1, X["home"] != "own")


def test_saved_tree_keeps_its_forced_splits_in_refits(tmp_path):
    forced_splits = {"feature": "opened", "threshold": pd.Timestamp("2023-06-30"), "left": AGE_BAND}
    fit_on_loans(forced_splits=forced_splits).save(tmp_path / "model.gpt")
    table = gputree.stability(gputree.load(tmp_path / "model.gpt"), LOAN_X, LOAN_Y, 5, 0.1, 0)
    assert table["same_column"][:3].tolist() == [1, 1, 1] and table[1]["range"] == "40 to 40"


def test_gpu_grows_the_same_tree(gpu):
    X, y = make_table(0, n_rows=150)
    X = X[["a", "b", "c"]].to_numpy(np.float32)
    forced_splits = {"feature": 0, "threshold": 0.25, "right": {"feature": 2}}
    parameters = {"forced_splits": forced_splits, "feature_min_depth": {1: 2}, "max_depth": 3}
    actual, expected = (
        DecisionTreeClassifier(**parameters, device=device).fit(X, y) for device in ("cuda", "cpu")
    )
    assert actual.device_.startswith("cuda") and gpu.kernels
    assert find_difference([actual.tree_], [expected.tree_]) is None


def test_samples_on_the_gpu_give_the_same_edited_tree(gpu):
    X, y = make_table(0, n_rows=150)
    X, weights = X[["a", "b", "c"]].to_numpy(np.float32), 1.0 + np.arange(150) % 3
    model = DecisionTreeClassifier(
        forced_splits={"feature": 0, "threshold": 0.25},
        feature_min_depth={1: 2},
        cost_matrix=[[0, 1], [2, 0]],
        max_depth=3,
        ccp_alpha="cv",
        cv=2,
        device="cpu",
    )
    trees, tables = [], []
    for data in ((X, y, weights), tuple(map(fake_cupy.asarray, (X, y, weights)))):
        edited = model.fit(*data).replace_thresholds({0: 0.5}, *data)
        trees.append([edited.round_thresholds(*data[:2], sample_weight=data[2]).tree_])
        tables.append(repr(edited.find_competing_splits(0, *data)))
    assert find_difference(*trees) is None and tables[0] == tables[1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"forced_splits": "age"}, "forced_splits must be None or a dict"),
        ({"forced_splits": {"threshold": 1}}, "must be a dict with the key 'feature'"),
        ({"forced_splits": {"feature": "age", "treshold": 1}}, r"has the keys \['treshold'\]"),
        ({"forced_splits": {"feature": 0, "left": {"feature": "x"}}}, r"\['left'\] names the fea"),
        ({"forced_splits": {"feature": "age", "threshold": np.nan}}, "must be a finite number"),
        ({"forced_splits": {"feature": "age", "threshold": 400}}, "1,200 samples to one branch"),
        ({"forced_splits": {"feature": "age", "categories": [1]}}, "which takes 'threshold'"),
        ({"forced_splits": {"feature": "opened", "threshold": 5}}, "ISO 8601"),
        ({"forced_splits": {"feature": "home", "threshold": 1}}, "which takes 'categories'"),
        ({"forced_splits": {"feature": "home", "categories": "own"}}, "must be a non-empty list"),
        ({"forced_splits": {"feature": "home", "categories": ["boat"]}}, "'boat', which is not"),
        (
            {"forced_splits": {"feature": "home", "categories": ["own"]}, "min_category_size": 999},
            "min_category_size merges",
        ),
        ({"forced_splits": {"feature": "age"}, "min_samples_leaf": 999}, "has no valid split"),
        ({"forced_splits": AGE_BAND, "max_depth": 1}, "exceeds max_depth=1"),
        ({"forced_splits": AGE_BAND, "max_leaf_nodes": 2}, "exceeds max_leaf_nodes=2"),
        ({"forced_splits": AGE_BAND, "feature_min_depth": {"age": 1}}, "feature_min_depth is 1"),
        ({"forced_splits": AGE_BAND, "missing": "fractional"}, "incompatible with missing='frac"),
        (
            {
                "forced_splits": {"feature": "home", "left": AGE_BAND},
                "categorical_split": "multiway",
            },
            "has a branch per category",
        ),
        ({"feature_min_depth": {"age": -1}}, "integers of at least 0"),
        ({"feature_min_depth": {"salary": 1}}, "names the feature 'salary'"),
        ({"feature_min_depth": dict.fromkeys(range(7), 1)}, "excludes every feature"),
    ],
)
def test_invalid_constraint_raises(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_on_loans(**parameters)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(forced_splits={"feature": "age"}),
        DecisionTreeClassifier(feature_min_depth={"age": 1}),
        gputree.GradientBoostingClassifier(n_estimators=1, interaction_cst=[["age"]]),
    ],
    ids=str,
)
def test_name_of_several_columns_raises(model):
    with pytest.raises(ValueError, match="names 'age', but 2 columns have that name"):
        model.fit(LOAN_X[["age", "income", "age"]], LOAN_Y)


@pytest.mark.parametrize(
    "parameters",
    [{"forced_splits": {"feature": 0}}, {"feature_min_depth": {0: 1}}, {"cost_matrix": {}}],
)
def test_dask_input_raises(parameters):
    ones = pytest.importorskip("dask.array").ones
    with pytest.raises(ValueError, match=f"{next(iter(parameters))} cannot run on Dask"):
        DecisionTreeClassifier(**parameters, max_bins=8).fit(ones((9, 2)), ones(9))
