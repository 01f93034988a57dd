"""The SQL export, evaluated by real database engines, equals `predict`."""

import numpy as np
import pandas as pd
import pytest

from databases import open_database
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, TreeBinner, load
from gputree.export.sql import tree as sql_tree
from random_trees import CLASSES, COLUMN_KINDS, FIT_OPTIONS, fit_edge_case_model, make_random_model
from test_export_code import CODES, CONVERTED_COLUMNS


def evaluate_export(database, model, **options):
    return database.evaluate(model.export("sql", dialect=database.dialect, **options))


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
def test_sql_of_random_trees_equals_predict(database, missing):
    # DuckDB is slow to plan a long sum.
    for seed in range(3 if (database.dialect, missing) == ("duckdb", "fractional") else 9):
        n_classes = (0, 2, 3)[seed % 3]
        model, rows = make_random_model(seed, missing, n_classes, excluded=database.unsupported)
        if seed == 0:
            cases = rows
            database.load(cases, COLUMN_KINDS)
        assert evaluate_export(database, model, result="leaf") == model.apply(cases).tolist()
        assert evaluate_export(database, model) == model.predict(cases).tolist()
        if n_classes:
            actual = evaluate_export(database, model, result="probability", label=CLASSES[0])
            column = model.classes_.tolist().index(CLASSES[0])
            assert actual == model.predict_proba(cases)[:, column].tolist()


@pytest.mark.parametrize("n_classes", [0, 3])
def test_output_option_selects_one_output(database, n_classes):
    model, rows = make_random_model(
        1, "learn", n_classes, n_outputs=2, excluded=database.unsupported
    )
    database.load(rows[:60], COLUMN_KINDS)
    for output in (0, 1):
        assert (
            evaluate_export(database, model, output=output)
            == model.predict(rows[:60])[:, output].tolist()
        )
    with pytest.raises(ValueError, match="2 outputs"):
        model.export("sql")


@pytest.mark.parametrize("options", FIT_OPTIONS, ids=str)
def test_sql_of_fitted_trees_equals_predict(database, options):
    model, rows = fit_edge_case_model(database.unsupported, **options)
    database.load(rows, COLUMN_KINDS)
    assert evaluate_export(database, model) == model.predict(rows).tolist()


def test_sum_of_max_terms_is_bit_exact(database):
    n_terms = (
        64 if database.dialect == "duckdb" else sql_tree.MAX_TERMS
    )  # It plans long sums slowly.
    excluded = [name for name in COLUMN_KINDS if name not in ("price", "年龄")]
    model, rows = make_random_model(2, "fractional", 0, excluded=excluded, n_splits=n_terms - 1)
    database.load(rows[:30], COLUMN_KINDS)
    assert evaluate_export(database, model) == model.predict(rows[:30]).tolist()


def test_longer_sums_are_grouped_or_rejected(database, monkeypatch):
    monkeypatch.setattr(sql_tree, "MAX_TERMS", 8)
    monkeypatch.setattr(sql_tree, "_TERMS_PER_GROUP", 6)
    model, rows = make_random_model(2, "fractional", 2, excluded=database.unsupported)
    database.load(rows[:30], COLUMN_KINDS)
    actual = evaluate_export(database, model, result="probability")
    np.testing.assert_allclose(actual, model.predict_proba(rows[:30])[:, 1], rtol=1e-14)
    with pytest.raises(ValueError, match="more than 8 leaves"):
        evaluate_export(database, model)
    monkeypatch.setattr(sql_tree, "MAX_FACTORS", 2)
    with pytest.raises(ValueError, match="up to 2 levels"):
        evaluate_export(database, model, result="probability")


def test_every_float64_is_written_exactly(database):
    rng = np.random.default_rng(0)
    short_decimals = rng.integers(1, 10**6, 150) / 10.0 ** rng.integers(0, 9, 150)
    values = np.concatenate([short_decimals, rng.integers(1, 0x7FF0 << 48, 150).view(float)])
    frame = pd.DataFrame({"x": np.concatenate([values, np.nextafter(values, np.inf)])})
    model = DecisionTreeRegressor().fit(
        frame, np.concatenate([short_decimals, -short_decimals] * 2) + rng.random(600)
    )
    database.load(frame, {"x": "double"})
    assert evaluate_export(database, model) == model.predict(frame).tolist()


def test_deep_tree_is_flat_and_small(database):
    frame = pd.DataFrame({"x": np.arange(1500)})
    model = DecisionTreeClassifier().fit(frame, np.arange(1500) % 2 == 1)
    text = model.export("sql", dialect=database.dialect)
    assert model.get_depth() == 1499
    assert text.count("CASE") == 1
    assert len(text) < 1500 * 100
    database.load(frame[::7], {"x": "integer"})
    assert database.evaluate(text) == model.predict(frame[::7]).tolist()


def test_single_leaf_tree_exports_a_constant(database):
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    database.load(frame, {"x": "double"})
    assert evaluate_export(database, DecisionTreeRegressor().fit(frame, [-0.1, -0.1])) == [
        -0.1,
        -0.1,
    ]


def test_unknown_column_raises(database):
    model = DecisionTreeRegressor().fit(pd.DataFrame({"absent": [1.0, 2.0]}), [0, 1])
    database.load(pd.DataFrame({"x": [1.0]}), {"x": "double"})
    with pytest.raises(Exception, match="absent"):
        evaluate_export(database, model)


def test_sqlite_reads_an_empty_string_as_missing():
    model = DecisionTreeRegressor().fit(pd.DataFrame({"x": [0, 1, None]}), [0, 1, 1])
    with open_database("sqlite") as database:
        database.load(pd.DataFrame({"x": ["", "0"]}), {"x": "double"})
        assert evaluate_export(database, model) == [1, 0]


def fit_stump(frame, targets=(0, 1)):
    return DecisionTreeClassifier().fit(pd.DataFrame(frame), list(targets))


@pytest.mark.parametrize("name", ["integer intervals", "periods"])
def test_intervals_and_periods_are_compared_as_text(database, name):
    X = pd.DataFrame({"x": CONVERTED_COLUMNS[name]})
    model = DecisionTreeRegressor().fit(X, CODES)
    database.load(
        X.astype("category").apply(lambda column: column.cat.rename_categories(str)), {"x": "text"}
    )
    assert (
        database.evaluate(model.export("sql", dialect=database.dialect))
        == model.predict(X).tolist()
    )


def test_bytes_columns_are_rejected_after_loading(tmp_path):
    X = np.array([[b"a"], [b"b"]] * 10)
    for model in (DecisionTreeClassifier(), TreeBinner()):
        model.fit(X, [0, 1] * 10).save(tmp_path / "model.gpt")
        with pytest.raises(ValueError, match="fitted on bytes"):
            load(tmp_path / "model.gpt").export("sql")


def test_large_spark_sql_names_the_codegen_setting():
    X = np.arange(1024.0).reshape(-1, 1)
    model = DecisionTreeRegressor().fit(X, X[:, 0])
    binner = TreeBinner(cuts={0: X[:, 0]}).fit(X, X[:, 0])
    for text in (model.export("sql", dialect="spark"), binner.export("sql", dialect="spark")):
        comment, _ = text.split("\nCASE")
        assert comment.startswith("/*") and comment.endswith("*/")
        assert "spark.sql.codegen.wholeStage=false" in comment
    assert model.export("sql", dialect="duckdb").startswith("CASE")


def test_probability_comment_names_the_class():
    model = fit_stump({"x": [1, 2, 3]}, ["bad", "good", "good"])
    for label, expected in ((None, "bad"), ("good", "good")):
        source = model.export("sql", result="probability", label=label)
        assert source.startswith(f"/* Probability of class: {expected} */\nCASE")


def test_probability_comment_escapes_the_class(database):
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    name = "违约 */ -1 /* '\"`;%s?${x}\\\n\0\U0001f600"
    options = {"result": "probability", "class_names": ["a", name], "label": name}
    model = fit_stump(frame)
    comment = model.export("sql", dialect=database.dialect, **options).splitlines()[0]
    assert comment.startswith(r"/* Probability of class: 违约 \u002a\u002f -1 ")
    assert comment.endswith(r"\u005c\u000a\u0000\U0001f600 */")
    assert not set(comment[2:-2]) & set("*/'\"`;%?$")
    database.load(frame, {"x": "double"})
    assert evaluate_export(database, model, **options) == [0, 1]


def test_spark_escapes_identifiers_and_literals():
    model = fit_stump({"a`b": ["it's ${x}\\", "other", "other"]}, ["x", "y\n", "y\n"])
    assert model.export("sql", dialect="spark").splitlines() == [
        "CASE",
        r"  WHEN (CAST(`a``b` AS STRING) IN ('it\'s \u0024{x}\\')) IS NOT TRUE THEN 'y\u000a'",
        "  ELSE 'x'",
        "END",
    ]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"x": pd.to_timedelta([1, 2], "s")}, {"dialect": "mysql"}, "no type for the durations"),
        ({"x": pd.to_timedelta([1, 2], "s")}, {"dialect": "sqlite"}, "no type for the durations"),
        ({"x": [1, 2], "X": [0, 0]}, {"dialect": "duckdb"}, "cannot tell the column 'x'"),
        ({"x" * 63: [1, 2], "x" * 64: [0, 0]}, {"dialect": "postgres"}, "cannot tell the column"),
        ({"": [1, 2]}, {}, "cannot name a column"),
        ({"${x}": [1, 2]}, {"dialect": "spark"}, "cannot name a column"),
        ({"x": [b"a", b"b"]}, {}, "fitted on bytes"),
        ({"x": pd.Categorical([b"a", b"b"], ordered=True)}, {"dialect": "duckdb"}, "on bytes"),
        ({"x": ["a", 1]}, {}, "mixes text and numbers"),
        ({"x": ["a", "\0"]}, {"dialect": "postgres"}, "label with NUL"),
        ({"x": np.array(["20000-01-01", "30000-01-01"], "M8[s]")}, {"dialect": "duckdb"}, "9999"),
        ({"x": [1, 2]}, {"dialect": "oracle"}, "dialect must be one of"),
        ({"x": [1, 2]}, {"result": "odds"}, "result must be one of"),
        ({"x": [1, 2]}, {"result": "probability", "label": 5}, "label must be one of"),
        ({"x": [1, 2]}, {"label": 1}, "result='probability'"),
        ({"x": [1, 2]}, {"output": 1}, "output must be less than 1"),
        ({"x": [1, 2]}, {"max_depth": 1}, "no option 'max_depth'"),
    ],
)
def test_unsupported_export_raises(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit_stump(frame).export("sql", **options)
