"""The options of `gputree fit` that steer a tree, and `gputree splits` and `gputree edit`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gputree
from test_command_line import LOANS, get_cli_error, parse_csv_rows, run_cli

FIT = "fit", LOANS, "-t", "defaulted"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "loans.gpt"
    run_cli(*FIT, "-o", path)
    return path


def fit_and_load(*options):
    run_cli(*FIT, *options, "-o", "model.gpt")
    return gputree.load("model.gpt")


def test_costs_reach_predict_and_the_scores():
    output = run_cli(*FIT, "--cost", "yes=10", "--holdout", 0, "-o", "model.gpt").stdout
    rows = pl.DataFrame(parse_csv_rows(run_cli("predict", "model.gpt", LOANS).stdout))
    is_refused, is_default = rows["prediction"] == "yes", rows["defaulted"] == "yes"
    assert (is_refused == (rows["probability_yes"].cast(float) > 1 / 11)).all()
    expected = (is_refused & ~is_default).mean() + 10 * (~is_refused & is_default).mean()
    (line,) = (line for line in output.splitlines() if line.startswith("mean cost"))
    assert list(map(float, line.split()[2:])) == pytest.approx(
        [expected, 1 - is_default.mean()], abs=1e-3
    )


def test_cost_of_a_pair_overrides_that_of_its_class():
    options = "--cost", "own:rent=7", "--cost", "own=3", "--cost", "rent:rent=-1"
    run_cli("fit", LOANS, "-t", "home", *options, "--ccp-alpha", 0, "-o", "model.gpt")
    assert gputree.load("model.gpt").tree_.costs.tolist() == [[0, 1, 1], [3, 0, 7], [1, 1, -1]]


def test_class_weight_takes_any_weights():
    assert fit_and_load("--class-weight", "yes=2.5").class_weight == {"yes": 2.5}
    assert fit_and_load("--class-weight", "balanced").class_weight == "balanced"


def test_forced_splits_from_a_file_raise_the_default_depth():
    split = {"feature": "Home", "categories": ["rent"]}
    for threshold in (30, 40, 50, 60):
        split = {"feature": "age", "threshold": threshold, "left": split}
    Path("splits.json").write_text(json.dumps(split), encoding="utf-8-sig")
    splits = fit_and_load("--forced-splits", "splits.json").splits()["split"].tolist()
    assert splits[:5] == [f"age <= {age}" for age in (60, 50, 40, 30)] + ["home = rent"]


def test_feature_min_depth():
    splits = fit_and_load("--feature-min-depth", "Credit Score=2").splits()
    assert splits["depth"][splits["column"] == "credit_score"].min() == 2


def test_constant_prediction_is_noted_with_an_option_that_changes_it():
    arguments = *FIT, "--drop", "credit_score", "--drop", "debt_ratio"
    note = run_cli(*arguments).stderr
    assert "predicts 'no' for every row" in note and "--cost yes=4" in note
    assert "every row" not in run_cli(*arguments, "--cost", "yes=4").stderr
    assert "every row. Change --cost." in run_cli(*arguments, "--cost", "yes=99").stderr


def test_edit_uses_the_saved_node_ids_and_keeps_the_holdout(model_path):
    options = "--prune", 1, "--threshold", "6=35000", "--round", 2
    result = run_cli("edit", model_path, LOANS, *options, "-o", "edited.gpt")
    edited = gputree.load("edited.gpt")
    assert edited.splits()["split"].tolist() == ["credit_score <= 640", "income <= 35000"]
    assert edited.tree_.edits.tolist() == [8, 16, 4, 0, 0]
    assert edited.tree_.n_node_samples[0] == 1601 and "399 held-out" in result.stdout
    assert "Found the 399 rows" in run_cli("splits", "edited.gpt", LOANS, "--node", 0).stderr


def test_edit_of_a_model_from_python_needs_the_target():
    X = pl.read_csv(LOANS, try_parse_dates=True)
    model = gputree.DecisionTreeClassifier(max_depth=1).fit(X[["opened"]], X["defaulted"])
    model.save("model.gpt")
    arguments = "edit", "model.gpt", LOANS, "--threshold", "0=2023-06-30", "-o", "edited.gpt"
    assert "Pass --target" in get_cli_error(*arguments)
    run_cli(*arguments, "-t", "defaulted")
    expected = np.sum(X["opened"].to_numpy() <= np.datetime64("2023-06-30"))
    assert gputree.load("edited.gpt").tree_.n_node_samples[1] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cost", "10"], "--cost must be TRUE=COST"),
        (["--cost", "bad=10"], "neither one of the target's classes"),
        (["--cost", "yes=ten"], "needs a finite number"),
        (["--cost", "yes=0"], "--cost has the row"),
        (["--cost", "yes=2", "--cost", "yes=3"], "names 'yes' twice"),
        (["--cost", "yes=2", "--model", "forest"], "--cost does not apply to RandomForest"),
        (["--class-weight", "bad=2"], "--class-weight must be one of"),
        (["--class-weight", "heavy"], "or 'balanced' alone"),
        (["--feature-min-depth", "age=-1"], "needs an integer"),
        (["--feature-min-depth", "salary=1"], "no column 'salary'"),
        (["--forced-splits", "age<=40"], "must be a file, or JSON"),
        (["--forced-splits", "{feature: age}"], "not valid JSON"),
        (["--forced-splits", '{"feature": "age", "threshold": 4}'], "--forced-splits sends all"),
    ],
)
def test_invalid_fit_option(options, message):
    assert message in get_cli_error(*FIT, *options)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("edit", [], "needs --threshold, --round or --prune"),
        ("edit", ["--threshold", "root=1"], "--threshold has 'root', but the node IDs"),
        ("edit", ["--threshold", "2=1"], "whose split has no threshold"),
        ("edit", ["--threshold", "6=1", "--prune", 1], "--threshold of node 6 is 1.0, which"),
        ("edit", ["--threshold", "1=0.4", "--prune", 0], "which --prune removes"),
        ("edit", ["--prune", 3], "--prune has node 3, which is a leaf"),
        ("splits", [], "--node and DATA are needed together"),
        ("splits", ["--node", 99], "--node has 99"),
    ],
)
def test_invalid_edit_option(model_path, command, options, message):
    assert message in get_cli_error(command, model_path, LOANS, *options)
