"""`--offset` of `gputree fit` and `gputree predict` equals the estimators' `offset`."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import root_mean_squared_error

import gputree
from test_command_line import get_cli_error, run_cli

FIT = ("fit", "policies.parquet", "--model=boosting", "--n-estimators=5", "--offset=log exposure")
FIT_CLAIMS = (*FIT, "-t", "claims", "--drop=has_claim", "--loss=poisson", "-o", "model.gpt")


@pytest.fixture(autouse=True)
def policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    risk, log_exposure = generator.standard_normal((2, 500))
    claims = generator.poisson(np.exp(risk / 2 + log_exposure))
    table = pl.DataFrame({"risk": risk, "log exposure": log_exposure, "claims": claims})
    table = table.with_columns(has_claim=claims > 0)
    table.write_parquet("policies.parquet")
    return table


def predict_file(path, *flags):
    run_cli("predict", "model.gpt", path, "-o", "scored.parquet", *flags)
    return pl.read_parquet("scored.parquet")


def test_regression_uses_the_stored_offset_column_unless_overridden(policies):
    output = run_cli(*FIT_CLAIMS, "--holdout=0").stdout
    X, y, offset = policies[["risk"]], policies["claims"], policies["log exposure"].to_numpy()
    model = gputree.GradientBoostingRegressor(loss="poisson", n_estimators=5, random_state=0)
    expected = model.fit(X, y, offset=offset).predict(X, offset=offset)
    baseline = np.exp(offset) * y.sum() / np.exp(offset).sum()
    (line,) = (line for line in output.splitlines() if line.startswith("root mean"))
    errors = [root_mean_squared_error(y, predictions) for predictions in (expected, baseline)]
    assert list(map(float, line.split()[-2:])) == pytest.approx(errors, rel=1e-4)

    for flags, predictions in [
        ((), expected),
        (("--no-offset",), model.predict(X)),
        (("--offset=risk",), model.predict(X, offset=X["risk"])),
    ]:
        assert predict_file("policies.parquet", *flags)["prediction"].to_list() == list(predictions)


def test_offsets_follow_their_rows_past_missing_targets_and_the_holdout(policies):
    """The target equals the offset, so only correctly aligned offsets predict it exactly."""
    is_known = pl.col("risk") < 1
    policies.select(
        "risk",
        y=pl.when(is_known).then("log exposure"),
        base=pl.when(is_known).then("log exposure"),
    ).write_csv("table.csv")
    output = run_cli("fit", "table.csv", "-t", "y", *FIT[2:4], "--offset=base").stdout
    (line,) = (line for line in output.splitlines() if line.startswith("root mean"))
    assert float(line.split()[-2]) < 1e-9


def test_classifier_adds_the_offset_to_the_log_odds(policies):
    run_cli(*FIT, "-t", "has_claim", "--drop=claims", "-o", "model.gpt")
    with_offset, without_offset = (
        predict_file("policies.parquet", *flags)["probability_True"].to_numpy()
        for flags in ((), ("--no-offset",))
    )
    odds_ratio = with_offset / (1 - with_offset) * (1 - without_offset) / without_offset
    np.testing.assert_allclose(np.log(odds_ratio), policies["log exposure"], atol=1e-9)


def test_invalid_offsets_are_errors(policies):
    assert "boosting" in get_cli_error("fit", "policies.parquet", "-t", "claims", "--offset=risk")
    assert "both name" in get_cli_error(*FIT, "-t", "log exposure")
    assert "two classes" in get_cli_error(*FIT, "-t", "claims", "--task=classification")
    run_cli(*FIT_CLAIMS)
    predict = ("predict", "model.gpt", "later.csv")
    policies.drop("log exposure").write_csv("later.csv")
    assert "--no-offset" in get_cli_error(*predict)
    assert "not both" in get_cli_error(*predict, "--no-offset", "--offset=risk")
    pl.DataFrame({"risk": [0.5, 0.5], "log exposure": [0.5, None]}).write_csv("later.csv")
    assert "row 2" in get_cli_error(*predict)
