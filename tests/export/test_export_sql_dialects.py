"""The dialects whose engines the tests cannot run.

sqlglot parses each expression in its dialect and translates it for DuckDB, which evaluates it. That
checks the syntax and the logic, but not the engine's own types and collations.
"""

import numpy as np
import pandas as pd
import pytest

from databases import open_database
from gputree import (
    DecisionTreeClassifier,
    GradientBoostingClassifier,
    RandomForestRegressor,
    TreeBinner,
)
from gputree.export.sql import dialects
from random_trees import CLASSES, COLUMN_KINDS, make_random_ensemble, make_random_model

sqlglot = pytest.importorskip("sqlglot")
exp = sqlglot.exp

SQLGLOT_NAMES = {"bigquery": "bigquery", "snowflake": "snowflake", "sqlserver": "tsql"}
EXCLUDED_COLUMNS = {
    "bigquery": ["float"],  # Its name has a backtick.
    "snowflake": ["duration"],
    "sqlserver": ["duration", "double"],  # It has subnormal and infinite values.
}
EACH_DIALECT = pytest.mark.parametrize("dialect", SQLGLOT_NAMES)


@pytest.fixture(scope="module")
def duckdb():
    with open_database("duckdb") as database:
        yield database


def parse_sql(sql, dialect):
    query = sqlglot.parse_one(f"SELECT {sql}", read=SQLGLOT_NAMES[dialect])
    unknown_functions = {function.name for function in query.find_all(exp.Anonymous)}
    assert unknown_functions <= ({"NCHAR"} if dialect == "sqlserver" else set())
    if dialect == "sqlserver":  # sqlglot accepts these, and SQL Server does not.
        assert not query.find(exp.Boolean)
        for predicate in query.find_all(exp.Predicate):
            assert isinstance(predicate.parent, exp.If | exp.Connector | exp.Paren | exp.Not)
        assert max(map(count_enclosing_cases, query.find_all(exp.Case)), default=0) < 10
    if dialect == "snowflake":
        assert all(isinstance(test.expression, exp.Null) for test in query.find_all(exp.Is))
    return query


def count_enclosing_cases(node):
    parent = node.find_ancestor(exp.Case)
    return 1 + count_enclosing_cases(parent) if parent else 0


def load_rows(duckdb, rows, kinds, dialect):
    duckdb.load(rows, kinds)
    for name in rows:
        if dialect == "sqlserver" and kinds[name] in ("double", "float"):  # It has no NaN.
            column = dialects.DIALECTS["duckdb"].quote_identifier(name)
            duckdb.cursor.execute(f"UPDATE cases SET {column} = NULL WHERE isnan({column})")


def evaluate_sql(duckdb, sql, dialect):
    (expression,) = parse_sql(sql, dialect).expressions
    # These are the constructs that sqlglot does not translate, from the innermost outward.
    for node in reversed(list(expression.walk())):
        if isinstance(node, exp.Collate):
            node.set("expression", exp.to_identifier("C", quoted=True))
        elif isinstance(node, exp.Anonymous):
            node.replace(exp.Chr(expressions=node.expressions))
        elif isinstance(node, exp.Add) and isinstance(node.expression, exp.National | exp.Chr):
            node.replace(exp.DPipe(this=node.this, expression=node.expression))
        elif isinstance(node, exp.DataType) and node.is_type("float"):
            node.replace(exp.DataType.build("double"))
        elif dialect == "bigquery" and isinstance(node, exp.GT) and node.this.is_type("double"):
            # In BigQuery NaN > x is false, and in DuckDB it is true.
            node.replace(exp.and_(node.copy(), exp.not_(exp.IsNan(this=node.this.copy()))))
    return duckdb.evaluate(expression.sql("duckdb"))


@EACH_DIALECT
@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
def test_random_trees_equal_predict(duckdb, dialect, missing):
    for seed, n_classes in enumerate((0, 3)):
        model, rows = make_random_model(
            seed,
            missing,
            n_classes,
            excluded=EXCLUDED_COLUMNS[dialect],
            n_splits=6 if missing == "fractional" else 15,
        )
        load_rows(duckdb, rows[-60:], COLUMN_KINDS, dialect)
        actual = evaluate_sql(duckdb, model.export("sql", dialect=dialect), dialect)
        assert actual == model.predict(rows[-60:]).tolist()


@EACH_DIALECT
@pytest.mark.parametrize("case", ["softmax", "exponential", "forest, two classes"])
def test_random_ensembles_equal_predict(duckdb, dialect, case):
    model, rows = make_random_ensemble(case, excluded=EXCLUDED_COLUMNS[dialect], n_splits=5)
    rows = rows[-40:]
    load_rows(duckdb, rows, COLUMN_KINDS, dialect)
    actual = evaluate_sql(duckdb, model.export("sql", dialect=dialect), dialect)
    assert actual == model.predict(rows).tolist()
    sql = model.export("sql", dialect=dialect, result="probability", label=CLASSES[1])
    np.testing.assert_allclose(evaluate_sql(duckdb, sql, dialect), model.predict_proba(rows)[:, 0])


@EACH_DIALECT
def test_binner_equals_transform(duckdb, dialect):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=80), "text": rng.choice(["a", "A", "a "], 80)})
    X = X.mask(rng.random(X.shape) < 0.1)
    y = (X["x"] > 0) ^ (X["text"] == "a")
    for name, kind in (("x", "double"), ("text", "text")):
        binner = TreeBinner().fit(X[[name]], y)
        load_rows(duckdb, X[[name]], {name: kind}, dialect)
        actual = evaluate_sql(duckdb, binner.export("sql", dialect=dialect), dialect)
        assert actual == binner.transform(X[[name]])[:, 0].tolist()


@EACH_DIALECT
def test_a_thousand_trees_of_depth_three_are_within_the_limits(dialect):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["income", "debt_ratio"])
    model = GradientBoostingClassifier(n_estimators=1, max_depth=3, min_samples_leaf=1, n_jobs=1)
    model.fit(X, np.sin(4 * X).sum(axis=1) > 0)
    assert model[0, 0].get_n_leaves() == 8
    model.estimators_ = model.estimators_.repeat(1000, axis=0)
    model.learning_rates_ = model.learning_rates_.repeat(1000)
    assert model.export("sql", dialect=dialect, result="probability").count("\nWHEN") == 7000


def test_nesting_depth_is_limited_for_sql_server():
    X = pd.DataFrame({"x": np.arange(256.0)})
    model = RandomForestRegressor(1, bootstrap=False, n_jobs=1).fit(X, X["x"])
    query = parse_sql(model.export("sql", dialect="sqlserver"), "sqlserver")
    assert max(map(count_enclosing_cases, query.find_all(exp.Case))) == 5


def test_expressions_over_an_engine_limit_raise(monkeypatch):
    model, _ = make_random_ensemble("log_loss", excluded=["duration", "double", "float"])
    sql = model.export("sql", dialect="sqlserver")
    operands = parse_sql(sql, "sqlserver").find_all(exp.Column, exp.Literal, exp.National)
    operand_count = len(list(operands))
    monkeypatch.setattr(dialects, "_SQL_SERVER_MAX_OPERANDS", 3)
    monkeypatch.setattr(dialects, "_BIGQUERY_MAX_BYTES", 100)
    with pytest.raises(ValueError, match=f"has {operand_count} identifiers .* estimators=slice"):
        model.export("sql", dialect="sqlserver")
    with pytest.raises(ValueError, match=r"BigQuery accepts 100\. Prune the tree"):
        model[0, 0].export("sql", dialect="bigquery")


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("bigquery", r"""COLLATE(CAST(`a]"\'` AS STRING), '') IN ('\'\\$(x)\u000a')"""),
        ("snowflake", r"""COLLATE(CAST("a]""'" AS VARCHAR), 'utf8') IN ('\'\\$(x)\u000a')"""),
        (
            "sqlserver",
            """(CAST([a]]"'] AS NVARCHAR(MAX)) + N'|') COLLATE Latin1_General_BIN2 """
            r"IN ((N'''\' + NCHAR(36) + N'(x)' + NCHAR(10) + N'|'))",
        ),
    ],
)
def test_text_is_escaped_and_compared_exactly(dialect, expected):
    X = pd.DataFrame({"a]\"'": ["'\\$(x)\n", "other", "other", "third"]})
    model = DecisionTreeClassifier().fit(X, [0, 1, 1, 1])
    sql = model.export("sql", dialect=dialect)
    assert expected in sql.replace(" NOT IN ", " IN ")


@pytest.mark.parametrize(
    ("dialect", "frame", "message"),
    [
        ("bigquery", {"a`b": [1, 2]}, "cannot name a column"),
        ("bigquery", {"x": [1, 2], "X": [0, 0]}, "cannot tell the column"),
        ("snowflake", {"x": pd.to_timedelta([1, 2], "s")}, "no type for the durations"),
        ("sqlserver", {"x": pd.to_timedelta([1, 2], "s")}, "no type for the durations"),
        ("sqlserver", {"x" * 129: [1, 2]}, "cannot name a column"),
        ("sqlserver", {"$(x)": [1, 2]}, "cannot name a column"),
        ("sqlserver", {"x": [1, 2], "x ": [0, 0]}, "cannot tell the column"),
        ("sqlserver", {"x": [0, 1e-310]}, "FLOAT cannot hold"),
    ],
)
def test_unsupported_columns_raise(dialect, frame, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier().fit(pd.DataFrame(frame), [0, 1]).export("sql", dialect=dialect)
