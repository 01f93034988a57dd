"""`gputree bin`, compared with `TreeBinner`."""

import io

import pandas as pd
import pytest

from gputree import TreeBinner
from test_command_line import LOANS, get_cli_error, run_cli


def test_bin_command_fits_saves_and_encodes(tmp_path):
    path, loans = tmp_path / "bins.gpt", pd.read_csv(LOANS)
    options = ["--monotonic", "--special", "0.38", "--special", "car", "--cuts", "age=25,40"]
    stdout = run_cli(
        "bin", LOANS, "-t", "defaulted", "--drop", "opened", *options, "-o", path
    ).stdout
    X = loans.drop(columns=["loan_id", "opened", "defaulted"])
    binner = TreeBinner(monotonic="auto", special_values=[0.38, "car"], cuts={"age": [25, 40]})
    binner.fit(X, loans.defaulted)
    assert "rate of 'yes'" in stdout and binner.export("text") in stdout
    assert stdout.splitlines()[3].split()[0] == X.columns[binner.iv_.argmax()]
    encoded = pd.read_csv(io.StringIO(run_cli("predict", path, LOANS).stdout)).filter(like="_woe")
    assert encoded.to_numpy() == pytest.approx(binner.transform(X))
    assert run_cli("export", path, "-f", "sql").stdout == binner.export("sql") + "\n"
    assert "--explain needs a tree" in get_cli_error("predict", path, LOANS, "--explain")
    assert "only --dialect" in get_cli_error("export", path, "--label", "yes")
    date_stdout = run_cli("bin", LOANS, "-t", "income", "--cuts", "opened=2023-01-31").stdout
    assert "the mean in 'income'" in date_stdout and "opened <= 2023-01-31" in date_stdout


def test_bin_command_sets_trends_groups_and_bin_limits():
    options = ["--peak", "age", "--no-monotonic", "--max-bins", "4", "--max-bins", "income=2"]
    options += ["--group", 'purpose=car, "home repair"', "--drop", "opened"]
    loans = pd.read_csv(LOANS)
    X = loans.drop(columns=["loan_id", "opened", "defaulted"])
    binner = TreeBinner(dict.fromkeys(X, 4) | {"income": 2}, monotonic={"age": "peak"})
    binner.set_params(category_groups={"purpose": [["car", "home repair"]]}).fit(X, loans.defaulted)
    assert binner.export("text") in run_cli("bin", LOANS, "-t", "defaulted", *options).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cuts", "age"], "must look like"),
        (["--cuts", "age=1,x"], "not all values"),
        (["--cuts", "age=2,1"], "--cuts for 'age'"),
        (["--event", "maybe"], "'no', 'yes'"),
        (["--max-bins", "age=x"], "look like age=4"),
        (["--peak", "age", "--increasing", "age"], "already has another trend"),
        (["--valley", "purpose"], "whose categories have no order"),
        (["--group", "purpose"], "--group must look like"),
        (["--group", "age=1,2"], "needs --categorical"),
        (["--group", "purpose=car", "--group", "purpose=car"], "--group lists 'car'"),
        (["--max-bins", "1"], "--max-bins must be"),
    ],
)
def test_bin_command_error_names_the_invalid_option(options, message):
    assert message in get_cli_error("bin", LOANS, "-t", "defaulted", *options)
