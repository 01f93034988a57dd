"""Commands that take a model parse a file as `fit` parsed the training file."""

import sqlite3
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file

import gputree
from test_command_line import get_cli_error, parse_csv_rows, run_cli

FULL_FIT = ("--holdout", 0, "--ccp-alpha", 0, "-o", "m")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(path, **columns):
    pl.DataFrame(columns, strict=False).write_csv(path, separator="\t")
    return path


def fit_threshold(low_values, high_values, *options, **other_columns):
    """Fit `m` on a column x that separates the classes. Returns the training targets."""
    targets = ["low"] * len(low_values) + ["high"] * len(high_values)
    write_table("t.tsv", x=[*low_values, *high_values], y=targets, **other_columns)
    run_cli("fit", "t.tsv", "-t", "y", *FULL_FIT, *options)
    return targets


def predict_file(path, *options):
    return [
        row["prediction"] for row in parse_csv_rows(run_cli("predict", "m", path, *options).stdout)
    ]


def predict_values(values, *options):
    return predict_file(write_table("new.tsv", x=values, z=["k"] * len(values)), *options)


def test_decimal_option_is_stored():
    low, high = ["12.500", "40.250"] * 5, ["82.500", "91.000"] * 5
    targets = fit_threshold(low, high, "--decimal", ",")
    assert predict_file("t.tsv") == targets
    assert predict_values(["82.500"], "--decimal", ".") == ["low"]
    assert predict_values(["82500.5", "900"]) == ["high", "low"]
    write_table("new.tsv", x=["82.500", "1.5"], z=["k", "k"])
    assert "training file had ','" in get_cli_error("predict", "m", "new.tsv")


def test_inferred_decimal_mark_is_stored_for_integer_columns():
    fit_threshold(["500", "600"] * 5, ["900", "990"] * 5, rate=["0,5"] * 20)
    assert predict_values(["1.200"]) == ["high"]


@pytest.mark.parametrize("other_columns", [{}, {"rate": ["0.5"] * 20}])
def test_integer_column_rejects_an_ambiguous_fraction(other_columns):
    fit_threshold(["500", "600"] * 5, ["900", "990"] * 5, **other_columns)
    assert "--decimal" in get_cli_error(
        "predict", "m", write_table("new.tsv", x=["1.200"], z=["k"])
    )
    assert predict_file(write_table("new.tsv", x=["1.200"], rate=["0,5"])) == ["high"]


def test_file_in_another_locale_is_rejected_where_ambiguous():
    fit_threshold(["1.5", "600"] * 5, ["900", "990"] * 5, rate=["0.5"] * 20)
    write_table("new.tsv", x=["1.200"], rate=["0,5"])
    assert "--decimal" in get_cli_error("predict", "m", "new.tsv")
    assert predict_file(write_table("new.tsv", x=["950,5"], rate=["0,5"])) == ["high"]


@pytest.mark.parametrize(("training", "value"), [("{}%", "5"), ("{}", "5%"), ("${}", "€5")])
def test_changed_unit_is_rejected(training, value):
    fit_threshold([training.format(2)] * 5, [training.format(9)] * 5)
    assert predict_values([training.format(8)]) == ["high"]
    message = get_cli_error("predict", "m", write_table("new.tsv", x=[value], z=["k"]))
    assert "Column 'x'" in message and "in training" in message


def test_typed_fractions_match_percentages():
    fit_threshold(["2%"] * 5, ["9%"] * 5)
    pl.DataFrame({"x": [0.02, 0.09]}).write_parquet("new.parquet")
    assert predict_file("new.parquet") == ["low", "high"]
    pl.DataFrame({"x": [2, 9]}).write_parquet("new.parquet")
    assert "Column 'x' has no unit" in get_cli_error("predict", "m", "new.parquet")


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_date_order_is_stored(date_format):
    days = [(date(2024, 1, 20) + timedelta(9 * n)).strftime(date_format) for n in range(30)]
    fit_threshold(days[:15], days[15:])
    ambiguous = [day.strftime(date_format) for day in (date(2024, 2, 11), date(2024, 11, 2))]
    assert predict_values(ambiguous) == ["low", "high"]
    assert predict_values(["2024-02-11", "2024-11-02"]) == ["low", "high"]
    other_order = "01/31/2024" if date_format.startswith("%d") else "31/01/2024"
    write_table("new.tsv", x=[other_order, *ambiguous], z=["k"] * 3)
    assert "--dates" in get_cli_error("predict", "m", "new.tsv")


def test_min_year_and_missing_values_are_stored():
    options = ("--min-year", 1930, "--blank", "unknown")
    targets = fit_threshold(["1/15/55", "unknown"] * 5, ["1/15/85"] * 10, *options)
    assert predict_file("t.tsv") == targets


def test_empty_column_is_reported():
    fit_threshold([1] * 5, [9] * 5)
    write_table("new.tsv", x=[None, None], z=["k", "k"])
    assert "Column 'x' is empty" in run_cli("predict", "m", "new.tsv").stderr


def test_bins_store_the_formats():
    write_table("t.tsv", x=["12.500", "82.500"] * 20, y=["a", "b"] * 20)
    run_cli("bin", "t.tsv", "-t", "y", "--decimal", ",", "--encode", "ordinal", "-o", "m")
    assert [row["x_bin"] for row in parse_csv_rows(run_cli("predict", "m", "t.tsv").stdout)] == [
        "0",
        "1",
    ] * 20


@pytest.mark.parametrize(
    ("cells", "mark", "rejected_edge", "accepted_edges"),
    [
        (["12%", "82%", "99%"], ".", "30", ["30%", "0.3"]),
        (["12", "82", "99"], ".", "30%", ["30"]),
        (["12.500", "82.500", "99.000"], ",", "30.000", ["30000", "30000.5"]),
        (["12,5", "82,5", "99,5"], ",", "30.125", ["30.1250"]),
    ],
)
def test_cuts_and_special_values_follow_the_column_format(
    cells, mark, rejected_edge, accepted_edges
):
    write_table("t.tsv", x=cells * 20, y=["a", "b", "b"] * 20)
    command = ("bin", "t.tsv", "-t", "y", "--decimal", mark, "--special", cells[2], "-o", "m")
    error = get_cli_error(*command, "--cuts", f"x={rejected_edge}")
    assert f"--cuts edge {rejected_edge!r}" in error
    for edge in accepted_edges:
        run_cli(*command, "--cuts", f"x={edge}")
        assert gputree.load("m").table_["rows"].tolist() == [20, 20, 20, 0]


def test_report_uses_the_stored_formats_and_split():
    rng = np.random.default_rng(0)
    x = rng.integers(10, 99, 200)
    write_table(
        "t.tsv",
        x=[f"{value}.500" for value in x],
        unused=rng.choice(["a", "b", "B", " c"], 200, p=[0.3, 0.4, 0.02, 0.28]),
        y=[f"{value}.000" for value in x // 50 * 30 + 10],
    )
    options = ("--decimal", ",", "--holdout", 0.3, "--seed", 7, "--task", "classification")
    run_cli("fit", "t.tsv", "-t", "y", *options, "-o", "m", "--report", "fit.html")
    assert "that gputree fit held out" in run_cli("report", "m", "t.tsv", "-o", "r.html").stderr
    assert Path("r.html").read_bytes() == Path("fit.html").read_bytes()


def test_case_sensitive_categories_stay_distinct():
    targets = fit_threshold(["AA"] * 40 + ["aa"] * 40, ["Aa"] * 40)
    assert predict_file("t.tsv") == targets


def test_exports_match_every_merged_spelling():
    high = ["rent"] * 30 + ["rent "] * 10 + ["Rent"] * 3 + ["caf\xe9"] * 5 + ["cafe\u0301"] * 5
    targets = fit_threshold(["own"] * 80 + [" own", "NA"], high)
    assert predict_file("t.tsv") == targets
    table = pd.read_csv("t.tsv", sep="\t", keep_default_na=False)
    assert gputree.load("m").predict(table[["x"]]).tolist() == targets
    module = {}
    exec(run_cli("export", "m", "-f", "python").stdout, module)
    assert [module["predict"](row) for row in table.to_dict("records")] == targets
    database = sqlite3.connect(":memory:")
    table.to_sql("t", database)
    sql = run_cli("export", "m", "-f", "sql").stdout
    assert [value for (value,) in database.execute(f"SELECT {sql} FROM t")] == targets

    run_cli("bin", "t.tsv", "-t", "y", "-o", "m")
    expected = [
        float(row["x_woe"]) for row in parse_csv_rows(run_cli("predict", "m", "t.tsv").stdout)
    ]
    sql = run_cli("export", "m", "-f", "sql").stdout
    assert [value for (value,) in database.execute(f"SELECT {sql} FROM t")] == expected
    database.close()


def test_headerless_files_are_matched_by_position():
    Path("t.data").write_text("low,4,1\nhigh,4,9\n" * 10)
    assert "--no-header" in get_cli_error("fit", "t.data", "-t", "class")
    run_cli("fit", "t.data", "--no-header", "-t", "column_1", *FULL_FIT)
    assert predict_file("t.data", "--no-header") == ["low", "high"] * 10
    assert "--no-header" in get_cli_error("predict", "m", "t.data")
    Path("new.data").write_text("4,9\n4,1\n")
    assert predict_file("new.data", "--no-header") == ["high", "low"]
    Path("new.data").write_text("4,9,1,1\n4,1,1,1\n")
    assert "3 or 2 columns, not 4" in get_cli_error("predict", "m", "new.data", "--no-header")


@pytest.mark.parametrize("kind", ["tree", "boosting"])
def test_large_libsvm_file_stays_sparse_and_gives_the_dense_results(kind, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((150, 30)) * (rng.random((150, 30)) < 0.15)
    dump_svmlight_file(X, X[:, 10:].sum(axis=1) > 1.4, "t.svm")
    dump_svmlight_file(np.hstack([X[:9, :20], np.zeros((9, 15)), X[:9]]), np.zeros(9), "new.svm")

    def fit_and_predict():
        summary = run_cli("fit", "t.svm", "-t", "label", "--model", kind, "-o", "m").stdout
        rows = parse_csv_rows(run_cli("predict", "m", "new.svm", "--explain").stdout)
        return summary, [(row["prediction"], row["probability_1"], row["reason"]) for row in rows]

    expected = fit_and_predict()
    monkeypatch.setattr("gputree.cli.io.read.MAX_DENSE_LIBSVM_VALUES", 0)
    monkeypatch.setattr("gputree.cli.io.read.list_dense_columns", None)
    assert fit_and_predict() == expected


def test_libsvm_feature_absent_from_a_later_file_is_zero():
    Path("t.svm").write_text("+1 1:1 5:2\n-1 1:1\n" * 10)
    run_cli("fit", "t.svm", "-t", "label", *FULL_FIT)
    Path("new.svm").write_text("0 1:1\n")
    assert (predict_file("t.svm"), predict_file("new.svm")) == (["1", "-1"] * 10, ["-1"])
