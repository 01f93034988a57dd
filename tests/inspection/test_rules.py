"""Rules and explanations are parsed and evaluated, and their statistics are recomputed."""

import datetime as dt
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.model import predict
from random_trees import CLASSES, SIZES, make_random_model

UNPARSED_COLUMNS = ("Group", "float", "datetime", "zoned", "duration")
CODES = [1, 2, 30, 2**60, 2**60 + 1]


def parse_value(name, text):
    readers = {"size": SIZES.index, "day": dt.date.fromisoformat, "code": int}
    return readers.get(name, float)(text)


def get_row_value(row, name):
    """Return None for a missing value or a category unseen in training."""
    value = row[name]
    if pd.isna(value) or value not in {"size": SIZES, "code": CODES}.get(name, [value]):
        return None
    return parse_value(name, str(value) if name == "day" else value)


def evaluate_clause(clause, row):
    if clause.endswith(" or missing)"):
        inner = clause[1:].removesuffix(" or missing)")
        name = next(word for word in inner.split() if word in row)
        return get_row_value(row, name) is None or evaluate_clause(inner, row)
    if match := re.fullmatch(r"(\S+) < (\S+) <= (\S+)", clause):
        return evaluate_clause(f"{match[2]} > {match[1]}", row) and evaluate_clause(
            f"{match[2]} <= {match[3]}", row
        )
    if clause.startswith("0% of missing values"):
        return False
    name, operator, operand = clause.split(" ", 2)
    value = get_row_value(row, name)
    if operator == "is":
        return (value is None) == (operand == "missing")
    operands = [parse_value(name, text) for text in operand.strip("{}").split(", ")]
    if value is None or operator in ("in", "="):
        return value in operands
    return {"<=": value <= operands[0], ">": value > operands[0]}[operator]


def test_each_row_satisfies_only_the_rule_of_its_leaf():
    for seed in range(12):
        model, frame = make_random_model(seed, "learn", 2, excluded=UNPARSED_COLUMNS)
        rules = {row["leaf"]: row["rule"].split(" and ") for row in model.rules()}
        for clauses in rules.values():
            clauses[0] = re.sub(r"^([^(].* or missing)$", r"(\1)", clauses[0])
        for row, leaf in zip(frame[:80].to_dict("records"), model.apply(frame), strict=False):
            matching_leaves = [
                rule_leaf
                for rule_leaf in rules
                if all(evaluate_clause(clause, row) for clause in rules[rule_leaf])
            ]
            assert matching_leaves == [leaf]


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
def test_every_explanation_is_true_of_its_row(missing):
    n_surrogates = 0
    for seed in range(6):
        model, frame = make_random_model(seed, missing, 0, excluded=UNPARSED_COLUMNS)
        for row, explanation in zip(frame.to_dict("records"), model.explain(frame), strict=True):
            surrogate_tests = re.findall(r", as ([^)]*)\)", explanation)
            n_surrogates += len(surrogate_tests)
            for part in re.sub(r" \(sent [^)]*\)|; and \d+ more \w+$", "", explanation).split("; "):
                for clause in " and ".join([part.split(": ")[-1], *surrogate_tests]).split(" and "):
                    if clause.endswith("not seen here"):
                        assert get_row_value(row, "code") is not None
                    else:
                        assert evaluate_clause(clause.removesuffix(" or unknown"), row), explanation
    assert (n_surrogates > 0) == (missing == "surrogate")


def test_fractional_explanation_lists_the_largest_paths():
    model, frame = make_random_model(0, "fractional", 0, excluded=UNPARSED_COLUMNS)
    leaf_weights = predict.compute_leaf_weights(model.tree_, model._read_table(frame), 1).toarray()
    assert (np.count_nonzero(leaf_weights, axis=1) > 3).any()
    for fractions, explanation in zip(leaf_weights, model.explain(frame), strict=True):
        fractions = np.sort(fractions[fractions > 0])[::-1]
        printed = [
            float(percent) / 100 for percent in re.findall(r"([\d.]+)% predicts", explanation)
        ] or [1.0]
        np.testing.assert_allclose(printed, fractions[:3], atol=0.0051)
        assert (f"and {len(fractions) - 3} more" in explanation) == (len(fractions) > 3)


@pytest.fixture(scope="module")
def age_data():
    X = pd.DataFrame({"age": [20.0] * 6 + [40.0] * 8 + [60.0] * 4 + [np.nan] * 2})
    return X, np.array(["paid"] * 6 + ["risky"] * 7 + ["paid"] * 5 + ["risky"] * 2)


def test_rules_splits_and_explain_match_known_values(age_data):
    model = DecisionTreeClassifier(max_depth=2).fit(*age_data)
    rules = model.rules()
    assert rules["rule"].tolist() == ["age <= 30", "30 < age <= 50 or missing", "age > 50"]
    assert rules["prediction"].tolist() == ["paid", "risky", "paid"]
    assert rules["rows"].tolist() == [6, 10, 4]
    np.testing.assert_allclose(rules["share"], [0.3, 0.5, 0.2])
    np.testing.assert_allclose(rules["rate"], [0, 0.9, 0])
    np.testing.assert_allclose(rules["lift"], [0, 2, 0])
    np.testing.assert_allclose(model.rules(label="paid")["rate"], [1, 0.1, 1])
    for row, event_count in zip(rules, [0, 9, 0], strict=True):
        interval = stats.binomtest(event_count, row["rows"]).proportion_ci(method="wilson")
        assert (row["low"], row["high"]) == pytest.approx(interval)
    assert model.explain(age_data[0])[[0, 6, 19]].tolist() == [
        "age <= 30",
        "30 < age <= 50",
        "age is missing (sent with 30 < age <= 50)",
    ]
    splits = model.splits(age_data[0])
    assert splits["blanks"].tolist() == ["right", "left"]
    np.testing.assert_allclose(splits["percentile"], [100 * 6 / 18, 100 * 14 / 18])
    np.testing.assert_allclose(splits["node_percentile"], [100 * 6 / 18, 100 * 8 / 12])
    assert np.isnan(model.splits()["percentile"]).all()


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_rules_on_training_data_equal_stored_statistics(estimator_class):
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 3)), rng.integers(3, size=300)
    model = estimator_class(max_depth=4).fit(X, y)
    pd.testing.assert_frame_equal(model.rules().to_pandas(), model.rules(X, y).to_pandas())
    pd.testing.assert_frame_equal(model.rules().to_pandas(), model.rules(X).to_pandas())


def test_t_intervals_on_new_data_match_scipy():
    model, frame = make_random_model(0, "surrogate", 0, n_outputs=2)
    y, leaves = 1e9 + np.random.default_rng(0).normal(size=(len(frame), 2)), model.apply(frame)
    rules = model.rules(frame, y, output=1)
    assert (rules["rows"] == 0).any()
    for row in rules:
        leaf_targets = y[leaves == row["leaf"], 1]
        assert row["rows"] == len(leaf_targets)
        assert np.isnan(row["low"]) == (len(leaf_targets) < 2)
        if len(leaf_targets) >= 2:
            interval = stats.t.interval(
                0.95, len(leaf_targets) - 1, leaf_targets.mean(), stats.sem(leaf_targets)
            )
            assert (row["low"], row["high"]) == pytest.approx(interval, abs=1e-5, rel=0)


def test_fractional_row_counts_sum_to_the_sample_count():
    model, frame = make_random_model(0, "fractional", 3)
    rules = model.rules(frame, np.resize(CLASSES, len(frame)), label=CLASSES[1])
    assert rules["rows"].sum() == pytest.approx(len(frame))
    assert np.nansum(rules["rate"] * rules["share"]) == pytest.approx(1 / 3)


def test_split_percentiles_match_decision_path():
    model, frame = make_random_model(3, "surrogate", 2)
    paths = model.decision_path(frame).toarray().astype(bool)
    threshold_splits = [row for row in model.splits(frame) if row["threshold"] == row["threshold"]]
    assert len(threshold_splits) > 3
    for row in threshold_splits:
        values = frame[row["column"]].astype(float)
        assert row["rows"] == paths[:, row["node"]].sum()
        for key, subset in (
            ("percentile", values),
            ("node_percentile", values[paths[:, row["node"]]]),
        ):
            expected = 100 * (subset.dropna() <= row["threshold"]).mean()
            assert row[key] == pytest.approx(expected, nan_ok=True)


def test_result_table_converts_pickles_and_prints(age_data):
    rules = DecisionTreeClassifier(max_depth=2).fit(*age_data).rules()
    assert pd.DataFrame(rules).shape == pl.DataFrame(rules).shape == (3, 9)
    assert pickle.loads(pickle.dumps(rules)).columns == rules.columns
    assert str(rules).splitlines()[1].split()[:5] == ["1", "age", "<=", "30", "paid"]
    assert "age &lt;= 30" in rules._repr_html_()
    with pytest.raises(KeyError, match="The columns are leaf, rule"):
        rules["mean"]


def test_single_leaf_tree_has_one_rule_and_no_splits():
    X = [[0.0], [0.0]]
    model = DecisionTreeRegressor().fit(X, [1, 3])
    assert model.rules()["rule"].tolist() == model.explain(X[:1]).tolist() == ["all rows"]
    assert len(model.splits()) == len(model.splits(X)) == 0
    with pytest.raises(ValueError, match="pass X as well"):
        model.rules(y=[1, 3])
