"""A model has one positive class, which every command, plot and export uses."""

import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gputree
from test_command_line import run_cli

TENURE = np.arange(200) % 50
X = pd.DataFrame({"tenure": TENURE})
Y = np.where(TENURE < 10, "bad", "good")


@pytest.fixture(autouse=True)
def write_training_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("t.csv", index=False)


def evaluate_sql(expression, tenure):
    database = sqlite3.connect(":memory:")
    (value,) = database.execute(f"SELECT {expression} FROM (SELECT {tenure} AS tenure)").fetchone()
    database.close()
    return value


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--decreasing tenure", "bad"),
        ("--decreasing tenure --label bad", "bad"),
        ("--increasing tenure --label good", "good"),
    ],
)
def test_commands_use_the_stored_positive_class(options, expected):
    stdout = run_cli("fit", "t.csv", "-t", "y", *options.split(), "-o", "m").stdout
    model = gputree.load("m")
    assert model.positive_class_ == expected and (model.predict(X) == Y).all()
    assert f"class: bad ({'100%' if expected == 'bad' else '0%'} {expected};" in stdout
    assert f"rate of {expected}" in run_cli("export", "m", "-f", "svg").stdout
    sql = run_cli("export", "m", "-f", "sql", "--result", "probability").stdout
    assert evaluate_sql(sql, tenure=0) == (expected == "bad")
    run_cli("report", "m", "t.csv", "-o", "r.html")
    assert f"y = {expected}" in Path("r.html").read_text(encoding="utf-8")


def test_fit_and_bin_constrain_the_same_class():
    run_cli("bin", "t.csv", "-t", "y", "--decreasing", "tenure", "-o", "bins")
    run_cli("fit", "t.csv", "-t", "y", "--increasing", "tenure", "-o", "m")
    binner, model = gputree.load("bins"), gputree.load("m")
    assert binner.event_ == model.positive_class_ == "bad"
    assert binner.iv_[0] > 1 and model.get_n_leaves() == 1


@pytest.mark.parametrize("kind", ["forest", "boosting"])
def test_ensembles_constrain_and_store_the_positive_class(kind):
    options = ("--model", kind, "--n-estimators", 20, "--decreasing", "tenure", "--label", "bad")
    run_cli("fit", "t.csv", "-t", "y", *options, "-o", "m")
    model = gputree.load("m")
    probabilities = model.predict_proba(X[:50])[:, 0]
    assert model.positive_class_ == "bad"
    assert (np.diff(probabilities) <= 0).all() and probabilities[0] > 0.5 > probabilities[-1]


@pytest.mark.parametrize(
    ("y", "weights", "expected"),
    [
        (Y, None, "bad"),
        (Y, np.where(Y == "bad", 9, 1), "good"),
        (np.where(Y == "bad", 1, 2), None, 2),
        (Y == "good", None, True),
    ],
)
def test_default_positive_class_equals_the_binner_event(y, weights, expected):
    model = gputree.DecisionTreeClassifier(class_weight="balanced").fit(X, y, weights)
    assert model.positive_class_ == gputree.TreeBinner().fit(X, y, weights).event_ == expected
    assert [leaf["rate"] for leaf in model.rules()] == [y[0] == expected, y[-1] == expected]


def test_positive_class_is_assignable_and_saved():
    model = gputree.DecisionTreeClassifier().fit(X, TENURE // 20)
    assert model.positive_class_ is None
    with pytest.raises(ValueError, match=r"one of \[0, 1, 2\], not 3"):
        model.positive_class_ = 3
    model.positive_class_ = 1
    model.save("m")
    assert [leaf["rate"] for leaf in gputree.load("m").rules()] == [0, 1, 0]


@pytest.mark.parametrize(("bad_weight", "expected"), [(1, 0), (9, 1)])
def test_dask_partitions_give_the_in_memory_positive_class(bad_weight, expected):
    distributed = pytest.importorskip("distributed")
    from gputree.distributed.summary import compute_positive_index

    weights = np.where(Y == "bad", bad_weight, 1)
    partitions = [(None, Y[rows], weights[rows]) for rows in (slice(0), slice(10), slice(10, None))]
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with distributed.Client(**options) as client:
        assert compute_positive_index(client, partitions, (np.unique(Y),)) == expected
