"""Scorecards: their points, reason codes, edits, SQL and model files."""

import copy
import operator
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from gputree import TreeBinner, load, report
from gputree.serialization.container import ModelFileError
from random_trees import COLUMN_KINDS, make_edge_case_table
from test_binner import make_problem


@pytest.mark.parametrize("encode", ["woe", "onehot"])
@pytest.mark.parametrize("labels", [[0, 1], ["good", "bad"]])
def test_points_are_linear_in_log_odds(encode, labels):
    X, y = make_problem(0)
    binner, y = TreeBinner(encode=encode), np.array(labels)[y]
    logistic = LogisticRegression().fit(binner.fit_transform(X, y), y)
    card = binner.scorecard(logistic, points=500, odds=20, pdo=40)
    risk = logistic.predict_proba(binner.transform(X))[:, sorted(labels).index(labels[1])]
    assert card.score(X) == pytest.approx(500 + 40 * np.log2((1 - risk) / risk / 20))
    assert not card["wrong_sign"].any()
    one_hot = binner.set_params(encode="onehot").transform(X)
    assert one_hot @ card["points"] == pytest.approx(card.score(X))
    rounded_card = binner.set_params(encode=encode).scorecard(logistic, 500, 20, 40, decimals=0)
    assert (rounded_card["points"] == card["points"].round()).all()
    assert (rounded_card.score(X) == one_hot @ rounded_card["points"]).all()


def test_a_wrong_sign_is_flagged():
    rng = np.random.default_rng(0)
    debt, noise = rng.normal(size=(2, 3000))
    X = pd.DataFrame({"debt": debt, "echo": debt + noise})
    y = 2 * debt - 0.7 * X.echo + rng.normal(size=3000) > 1
    binner = TreeBinner(10).fit(X, y)
    with pytest.warns(UserWarning, match=r"\['echo'\] have the wrong sign"):
        card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y))
    assert (card["wrong_sign"] == (card["column"] == "echo")).all()
    assert (card["wrong_sign"] == (card["coefficient"] > 0)).all()


def test_regression_on_a_column_subset_is_matched_by_name():
    X, y = make_problem(1)
    binner = TreeBinner().set_output(transform="pandas")
    encoded = binner.fit_transform(X, y)
    for names in (["kind"], ["kind", "x"]):
        logistic = LogisticRegression().fit(encoded[names], y)
        card = binner.scorecard(logistic, 0, 1, np.log(2))
        assert set(card["column"]) == set(names)
        assert card.score(X) == pytest.approx(-logistic.decision_function(encoded[names]))
    for message, invalid_model in {
        "has 1 columns": LogisticRegression().fit(encoded[["x"]].to_numpy(), y),
        "does not give": LogisticRegression().fit(encoded.add_prefix("_"), y),
        "has the classes": LogisticRegression().fit(encoded, y + 1),
        "needs a logistic": LinearRegression().fit(encoded, y),
        "not fitted": LogisticRegression(),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            binner.scorecard(invalid_model)
    with pytest.raises(ValueError, match="pdo must be"):
        binner.scorecard(logistic, pdo=0)


@pytest.mark.filterwarnings("ignore:The coefficients")
@pytest.mark.parametrize("encode", ["woe", "ordinal", "onehot"])
def test_unseen_category_gets_the_population_odds_and_a_warning(encode):
    X = pd.DataFrame({"home": ["own"] * 500 + ["rent"] * 500 + [None] * 2})
    y = np.r_[np.arange(500) < 50, np.arange(500) < 150, True, True]
    binner = TreeBinner(encode=encode).fit(X, y)
    logistic = LogisticRegression().fit(binner.transform(X), y)
    card = binner.scorecard(logistic)
    with pytest.warns(UserWarning, match=r"'home' has categories unseen.*'boat'.* 1 of 2 rows"):
        unseen, missing = card.score(pd.DataFrame({"home": ["boat", None]}))
    expected = 600 + 20 * np.log2((1 - y.mean()) / y.mean() / 50)
    assert unseen == missing == pytest.approx(expected, abs=1.5)
    with warnings.catch_warnings(action="error"):
        card.score(X)


def test_balanced_class_weights_keep_the_true_odds():
    X, y = make_problem(0, n_rows=5000)
    binner = TreeBinner().fit(X, y)
    logistic = LogisticRegression(class_weight="balanced").fit(binner.transform(X), y)
    odds = 50 * 2 ** ((binner.scorecard(logistic).score(X) - 600) / 20)
    assert np.mean(1 / (1 + odds)) == pytest.approx(y.mean(), abs=0.01)


def test_scorecard_is_read_only():
    X, y = make_problem(0)
    binner = TreeBinner().fit(X, y)
    card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y))
    text = card.export("text")
    for clone in (card, copy.deepcopy(card), pickle.loads(pickle.dumps(card))):
        for mutate in (
            lambda table: operator.setitem(table[0], "points", 999),
            lambda table: table[0].update(points=999),
            lambda table: operator.setitem(table, 0, {}),
            lambda table: operator.setitem(table, "points", 0),
            lambda table: table.pop(),
        ):
            with pytest.raises(TypeError, match="read-only"):
                mutate(clone)
        assert clone.export("text") == text and (clone.score(X) == card.score(X)).all()
    for frame in (card.to_pandas(), pd.DataFrame(card), pl.DataFrame(card)):
        assert frame["points"].to_list() == card["points"].tolist()


def fit_card(seed=0, **options):
    """Return a scorecard of four features, X, y, and each sample's row index in the card."""
    X, y = make_problem(seed, n_rows=2000)
    rng = np.random.default_rng(seed)
    X = X.assign(a=y + rng.normal(size=len(y)), b=y - 2 * rng.normal(size=len(y)))
    binner = TreeBinner().fit(X, y)
    card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y), **options)
    card_rows = binner.set_params(encode="onehot").transform(X).nonzero()[1].reshape(len(X), -1)
    return card, X, y, card_rows


def test_probabilities_equal_those_of_the_regression():
    X, y = make_problem(0)
    for labels in ([0, 1], ["good", "bad"]):
        binner, targets = TreeBinner(), np.array(labels)[y]
        logistic = LogisticRegression().fit(binner.fit_transform(X, targets), targets)
        actual = binner.scorecard(logistic, 500, 20, 40).predict_proba(X)
        assert actual == pytest.approx(logistic.predict_proba(binner.transform(X)))


@pytest.mark.parametrize("baseline", ["max", "mean"])
@pytest.mark.parametrize("count", [1, 3, 6])
def test_reason_codes_equal_a_sort_of_the_lost_points(baseline, count):
    card, X, _, card_rows = fit_card(count, pdo=3, decimals=0)  # Many losses are equal.
    points = pd.DataFrame(card["points"][card_rows], columns=X.columns)
    expected = []
    for losses in (points.agg(baseline) - points).to_dict("records"):
        names = sorted((name for name in losses if losses[name] > 0), key=lambda n: -losses[n])
        expected.append((names + [None] * count)[:count])
    assert card.compute_reason_codes(X, count, baseline=baseline).tolist() == expected


def test_reason_codes_ignore_rounding_errors_and_empty_bins():
    X = pd.DataFrame({"a": [0, 1] * 100, "b": [0, 0, 1, 1] * 50})
    y = np.arange(200) % 4 * 20 > np.arange(200) % 71
    binner = TreeBinner().fit(X, y)
    card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y))
    card = card.replace_points({"a": [0.3, 0.1, 99], "b": [0.2, 0, 0]})  # 0.3 - 0.1 < 0.2
    assert card.compute_reason_codes(X[:4], 2).tolist() == [
        *([None, None], ["a", None], ["b", None], ["a", "b"])
    ]
    for options in ({"count": 0}, {"baseline": "best"}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            card.compute_reason_codes(X, **options)


def test_table_score_text_and_file_agree_after_an_edit(tmp_path):
    card, X, _, card_rows = fit_card(decimals=0)
    original, expected = card["points"], card["points"]
    expected[1], expected[card["column"] == "a"] = 777, -card["points"][card["column"] == "a"]
    table = card.to_pandas().assign(points=expected)
    by_column = {"x": {1: 777}, "a": expected[card["column"] == "a"]}
    for edits in (by_column, table, pl.DataFrame(table.to_dict("list"))[::-1]):
        card.replace_points(edits).save(tmp_path / "card.gpt")
        for edited in (card.replace_points(edits), load(tmp_path / "card.gpt")):
            assert (edited["points"] == expected).all()
            assert (edited.score(X) == expected[card_rows].sum(axis=1)).all()
            printed = [float(line.split()[-2]) for line in edited.export("text").splitlines()[1:]]
            assert printed == expected.tolist()
            assert edited["wrong_sign"][card["column"] == "a"].all()
    assert (card["points"] == original).all()
    assert (card.score(X) == original[card_rows].sum(axis=1)).all()


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"z": {0: 1}}, "'z', which is not a column"),
        ({"x": {99: 1}}, "bin 99 of 'x', whose bins are 0 to"),
        ({"x": {-1: 1}}, "bin -1"),
        ({"x": {0: np.nan}}, "not a finite number"),
        ({"x": {0: "5"}}, "not a finite number"),
        ({"x": [1]}, "or a list of"),
        ({"x": 5}, "or a list of"),
        ([1, 2], "must be a dict by column name"),
    ],
)
def test_invalid_edit_raises(edits, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_card()[0].replace_points(edits)


def test_edit_keeps_columns_with_equal_names_and_rejects_that_name():
    _, X, y, _ = fit_card()
    X = X.set_axis(["x", "kind", "a", "a"], axis=1)
    binner = TreeBinner().fit(X, y)
    card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y))
    assert (card.replace_points({"x": {0: card[0]["points"]}}).score(X) == card.score(X)).all()
    with pytest.raises(ValueError, match="points names 'a', but 2 columns have that name"):
        card.replace_points({"a": {0: 1}})
    with pytest.raises(ValueError, match="cuts names 'a', but 2 columns"):
        TreeBinner(cuts={"a": [0]}).fit(X, y)


def test_text_has_every_decimal_of_rounded_points():
    card = fit_card(decimals=2)[0]
    printed = [float(line.split()[-2]) for line in card.export("text").splitlines()[1:]]
    assert printed == card["points"].tolist() and max(printed) > 100


@pytest.mark.filterwarnings("ignore:.*ID")
@pytest.mark.parametrize("is_ordered", [False, True])
def test_file_omits_the_categories_of_unused_columns(tmp_path, is_ordered):
    X, y = make_problem(1)
    emails = [f"person{index}@example.com" for index in range(len(y))]
    X.insert(0, "email", pd.Categorical(emails, ordered=is_ordered))
    binner, path = TreeBinner().set_output(transform="pandas"), tmp_path / "card.gpt"
    card = binner.scorecard(LogisticRegression().fit(binner.fit_transform(X, y)[["kind"]], y))
    card.save(path)
    assert b"@example.com" not in path.read_bytes()
    load(path).save(path)
    assert (load(path).score(X) == card.score(X)).all()
    assert report(load(path), X, y) == report(card, X, y)


@pytest.mark.parametrize("encode", ["woe", "onehot"])
def test_saved_scorecard_is_bit_identical(tmp_path, encode):
    X, y = make_problem(1)
    labels = np.array(["good", "bad"])[y]
    binner = TreeBinner(encode=encode).set_output(transform="pandas")
    encoded = binner.fit_transform(X, labels).filter(like="kind")
    card = binner.scorecard(LogisticRegression().fit(encoded, labels))
    card.save(tmp_path / "card.gpt")
    loaded = load(tmp_path / "card.gpt")
    assert loaded == card and loaded.export("sql") == card.export("sql")
    assert (loaded.predict_proba(X) == card.predict_proba(X)).all() and loaded.event_ == "bad"


@pytest.mark.parametrize(
    "change", [{"feature": 4}, {"feature": 1}, {"points": np.zeros(99)}, {"points": None}]
)
def test_inconsistent_points_are_rejected_on_load(tmp_path, change):
    card = fit_card()[0]
    card._features[0] = card._features[0]._replace(**change)
    card.save(tmp_path / "card.gpt")
    with pytest.raises(ModelFileError):
        load(tmp_path / "card.gpt")


@pytest.mark.filterwarnings("ignore:The coefficients", "ignore:.*unseen in training")
def test_sql_equals_transform_and_score(database):
    X = make_edge_case_table(0, excluded=database.unsupported)
    cases = make_edge_case_table(1, 80, has_unseen=True, excluded=database.unsupported)
    y = np.random.default_rng(0).random(len(X)) < 0.4
    special_values = {name: X[name].dropna().tolist()[:1] for name in X if name != "row"}
    binner = TreeBinner(6, 2, special_values=special_values, categorical_features=["Group", "code"])
    binner.fit(X, y)
    database.load(cases, COLUMN_KINDS)
    for encode in ("onehot", "ordinal", "woe"):
        columns = binner.set_params(encode=encode).export("sql", dialect=database.dialect)
        database.cursor.execute(f"SELECT {columns} FROM cases ORDER BY id")
        actual = list(map(list, database.cursor.fetchall()))
        assert actual == binner.transform(cases).tolist()
        names = [column[0] for column in database.cursor.description]
        assert names == binner.get_feature_names_out().tolist()
    card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y))
    points = database.evaluate(card.export("sql", dialect=database.dialect))
    assert points == card.score(cases).tolist()
    edited = card.replace_points(card.to_pandas().assign(points=np.arange(len(card)) / 7 - 5))
    edited_points = database.evaluate(edited.export("sql", dialect=database.dialect))
    assert edited_points == edited.score(cases).tolist() != points
