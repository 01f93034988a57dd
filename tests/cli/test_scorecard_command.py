"""`gputree scorecard`, and `predict`, `export` and `report` on the file that it saves."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from gputree import TreeBinner, load
from test_command_line import LOANS, get_cli_error, run_cli

ARGUMENTS = "scorecard", LOANS, "-t", "defaulted", "--drop", "opened"


def test_card_equals_that_of_the_library(tmp_path):
    options = ["--holdout", "0", "--points", "500", "--odds", "20", "--pdo", "40"]
    result = run_cli(*ARGUMENTS, *options, "-o", tmp_path / "card.gpt")
    loans, actual = pd.read_csv(LOANS), load(tmp_path / "card.gpt")
    X, y = loans.drop(columns=["loan_id", "opened", "defaulted"]), loans.defaulted
    is_informative = TreeBinner().fit(X, y).iv_ >= 0.02
    assert all(repr(name) in result.stderr for name in X.columns[~is_informative])
    assert not is_informative.all()
    X = X.loc[:, is_informative]
    binner = TreeBinner().fit(X, y)
    expected = binner.scorecard(
        LogisticRegression().fit(binner.transform(X), y), 500, 20, 40, decimals=0
    )
    assert actual.export("text") == expected.export("text") in result.stdout
    (line,) = (line for line in result.stdout.splitlines() if line.startswith("training"))
    auc = roc_auc_score(y == "yes", -expected.score(X))
    assert list(map(float, line.split()[2:4])) == pytest.approx([auc, 2 * auc - 1], abs=1e-4)


def test_predict_and_export_agree_after_an_edit(tmp_path):
    path, later_path = tmp_path / "card.gpt", tmp_path / "later.csv"
    run_cli(*ARGUMENTS, "--set-points", "credit_score:0=-50", "-o", path)
    card = load(path)
    assert card.to_pandas().query("column == 'credit_score'").points.iloc[0] == -50
    X = pd.read_csv(LOANS)[list(card.schema_.names)]
    X.to_csv(later_path, index=False)  # Without the columns that the card dropped.
    predicted = pd.read_csv(io.StringIO(run_cli("predict", path, later_path, "--explain").stdout))
    assert (predicted.score == card.score(X)).all() and predicted.score.dtype == np.int64
    assert predicted.probability_yes.to_numpy() == pytest.approx(card.predict_proba(X)[:, 1])
    reasons = predicted.filter(like="reason_").astype(object).replace({np.nan: None})
    assert reasons.to_numpy().tolist() == card.compute_reason_codes(X).tolist()
    with closing(sqlite3.connect(":memory:")) as connection:
        X.to_sql("loans", connection)
        sql = run_cli("export", path, "-f", "sql").stdout
        scores = [score for (score,) in connection.execute(f"SELECT {sql} FROM loans")]
    assert scores == predicted.score.tolist()
    assert run_cli("export", path).stdout == card.export("text") + "\n"
    assert "Scorecard accepts only --dialect" in get_cli_error("export", path, "--max-depth", "1")


def test_wrong_sign_is_dropped_unless_kept(tmp_path):
    debt, noise, error = np.random.default_rng(0).normal(size=(3, 3000))
    table = pd.DataFrame({"debt": debt, "echo": debt + noise})
    table.assign(bad=2 * debt - 0.7 * table.echo + error > 1).to_csv(
        tmp_path / "a.csv", index=False
    )
    arguments = "scorecard", tmp_path / "a.csv", "-t", "bad", "-o", tmp_path / "card.gpt"
    assert "Dropped 'echo' for a coefficient of the wrong sign" in run_cli(*arguments).stderr
    assert set(load(tmp_path / "card.gpt")["column"]) == {"debt"}
    assert "['echo'] have the wrong sign" in run_cli(*arguments, "--keep", "echo").stderr


def test_report_of_the_saved_card_equals_that_of_the_fit(tmp_path):
    loans = pd.read_csv(LOANS)
    loans.assign(count=np.arange(len(loans)) % 3).to_csv(tmp_path / "loans.csv", index=False)
    loans.drop(columns="defaulted")[:500].to_csv(tmp_path / "later.csv", index=False)
    data, path = tmp_path / "loans.csv", tmp_path / "card.gpt"
    options = "--stability-set", tmp_path / "later.csv", "--lang", "zh"
    fit_options = "-t", "defaulted", "--weight", "count", "--seed", "3", "-o", path
    run_cli("scorecard", data, *fit_options, "--report", tmp_path / "a.html", *options)
    result = run_cli("report", path, data, "-o", tmp_path / "b.html", *options)
    assert "that gputree scorecard held out" in result.stderr
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page == (tmp_path / "b.html").read_text(encoding="utf-8") and "近期样本 500 行" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-t", "purpose"], "needs two classes"),
        (["-t", "debt_ratio"], "'debt_ratio'"),
        (["--min-iv", "9"], "Lower --min-iv"),
        (["--pdo", "0"], "pdo must be"),
        (["--set-points", "age=5"], "must look like age:0=45"),
        (["--set-points", "loan_id:0=5"], "but the scorecard has"),
        (["--set-points", "credit_score:99=5"], "whose bins are 0 to"),
        (["--stability-set", LOANS], "needs --report"),
        (["--report", LOANS], "is an input"),
    ],
)
def test_error_names_the_cause(options, message):
    assert message in get_cli_error(*ARGUMENTS, *options)
