"""End-to-end tests of the commands."""

import csv
import io
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import gputree
from gputree.cli.app import app
from gputree.cli.commands import doctor
from gputree.estimators.base.tree import BaseDecisionTree
from gputree_kernels.backends.cuda.errors import CudaUnavailableError

REPOSITORY_ROOT = Path(__file__).parents[2]
LOANS = REPOSITORY_ROOT / "examples" / "generated_loans.csv"


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def get_cli_error(*arguments):
    result = run_cli(*arguments, status=1)
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Note:"))
    assert line.startswith("Error: ") and not result.stdout
    return line


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def loans():
    return pl.read_csv(LOANS, try_parse_dates=True)


@pytest.fixture(scope="module")
def fit_result(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "loans.gpt"
    return path, run_cli("fit", LOANS, "--target", "defaulted", "-o", path)


def test_help_does_not_import_numeric_libraries():
    script = "import sys; sys.modules.update(numba=None, sklearn=None, numpy=None)\n"
    script += "from gputree.cli import main; main()"
    command = [sys.executable, "-c", script, "fit", "--help"]
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True
    )
    assert "--target" in process.stdout


def test_version_does_not_import_numeric_libraries():
    script = "import sys; sys.modules.update(numba=None, sklearn=None, numpy=None)\n"
    script += "from gputree.cli import main; main()"
    command = [sys.executable, "-c", script, "--version"]
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True
    )
    assert process.stdout == f"gputree {gputree.__version__}\n"


def test_example_file_matches_its_generator(tmp_path):
    script = tmp_path / "make_loans.py"
    script.write_bytes(LOANS.with_name(script.name).read_bytes())
    subprocess.run([sys.executable, script], check=True)
    assert (tmp_path / LOANS.name).read_text() == LOANS.read_text()


def test_fit_recovers_the_generating_features(fit_result):
    path, result = fit_result
    model = gputree.load(path)
    used = set(model.feature_names_in_[model.feature_importances_ > 0])
    assert used == {"credit_score", "debt_ratio", "income", "purpose"}
    assert "'loan_id', which looks like an ID" in result.stderr
    assert model.export("text", show_rates=True).strip() in result.stdout
    for leaf in model.rules():
        assert f"{leaf['rate']:.1%} yes; {leaf['rows']:,} rows".replace(".0%", "%") in result.stdout
    assert model.ccp_alpha_ > 0 and model.tree_.n_node_samples[0] in (1600, 1601)


@pytest.mark.parametrize(
    ("kind", "target", "options", "expected", "expected_output"),
    [
        (
            "forest",
            "defaulted",
            "--oob-score --max-samples 0.5",
            {"max_samples": 0.5},
            "out-of-bag",
        ),
        ("forest", "income", "--no-bootstrap --max-depth 3", {"bootstrap": False}, "R squared"),
        (
            "boosting",
            "defaulted",
            "--n-iter-no-change 1 --tol 9",
            {"tol": 9},
            "after early stopping",
        ),
        ("boosting", "income", "--learning-rate 0.5", {"learning_rate": 0.5}, "kept 20 rounds."),
        (
            "boosting",
            "income",
            "--l1-regularization 2 --max-features-per-tree 0.5 --interaction-cst purpose,opened",
            {"l1_regularization": 2, "interaction_cst": [["purpose", "opened"]]},
            "kept 20 rounds.",
        ),
    ],
)
def test_ensemble_fit_save_and_predict(loans, kind, target, options, expected, expected_output):
    fit = ("fit", LOANS, "-t", target, "--model", kind, "--n-estimators", 20, "-o", "m.gpt")
    result, model = run_cli(*fit, *options.split()), gputree.load("m.gpt")
    assert kind in type(model).__name__.lower() and expected_output in result.stdout
    assert model.get_params().items() >= {**expected, "random_state": 0, "ccp_alpha": 0}.items()
    top_feature = model.feature_importances_.argmax()
    line = (
        f"{model.feature_importances_[top_feature]:8.1%}  {model.feature_names_in_[top_feature]!r}"
    )
    assert f"gain:\n{line}" in result.stdout
    actual = [
        row["prediction"] for row in parse_csv_rows(run_cli("predict", "m.gpt", LOANS).stdout)
    ]
    predicted = model.predict(loans.select(model.feature_names_in_))
    np.testing.assert_array_equal(np.array(actual).astype(predicted.dtype), predicted)
    rows = parse_csv_rows(run_cli("predict", "m.gpt", LOANS, "--explain").stdout)
    reasons = model.explain(loans.select(model.feature_names_in_))
    assert [row["reason"] for row in rows] == reasons.tolist()
    for command in (
        ("export", "m.gpt"),
        ("report", "m.gpt", LOANS, "-t", target, "-o", "page.html"),
    ):
        assert "a single tree" in get_cli_error(*command)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model forest --report page.html", "--report requires a single tree"),
        ("--model boosting --c45", "--c45 requires a single tree"),
        ("--model forest --learning-rate 1", "--learning-rate does not apply"),
        ("--model boosting --criterion gini", "takes --loss"),
        ("--model boosting --loss hinge", "--loss must be one of 'log_loss'"),
        ("--model boosting --subsample 2", "--subsample must be"),
        ("--n-estimators 5", "--n-estimators does not apply"),
    ],
)
def test_inapplicable_option_is_named_in_the_error(options, message):
    assert message in get_cli_error("fit", LOANS, "-t", "defaulted", *options.split())


def test_scores_use_held_out_samples():
    rng = np.random.default_rng(0)
    noise = pl.DataFrame({"x": rng.random(1000), "y": np.arange(1000) % 2})
    noise.write_csv("noise.csv")
    overfit_command = ("fit", "noise.csv", "-t", "y", "--max-depth", 0, "--ccp-alpha", 0, "-o", "m")
    assert re.search(r"accuracy +100\.0% +50\.0%", run_cli(*overfit_command, "--holdout", 0).stdout)
    stdout = run_cli(*overfit_command).stdout
    # The tree fits every training sample, so all its errors are on held-out samples.
    n_errors = (gputree.load("m").predict(noise.drop("y")) != noise["y"].to_numpy()).sum()
    assert "200 held-out samples" in stdout and n_errors > 60
    assert re.search(rf"\naccuracy +{1 - n_errors / 200:.1%} +50\.0%", stdout)
    assert (
        run_cli(*overfit_command).stdout == stdout != run_cli(*overfit_command, "--seed", 1).stdout
    )


def test_auc_matches_scikit_learn(loans):
    options = ("--weight", "age", "--ccp-alpha", 0, "--holdout", 0, "-o", "m")
    stdout, model = run_cli("fit", LOANS, "-t", "defaulted", *options).stdout, gputree.load("m")
    rates = model.predict_proba(loans.select(list(model.feature_names_in_)))[:, 1]
    auc = roc_auc_score(loans["defaulted"], rates, sample_weight=loans["age"])
    assert re.search(rf"ROC curve +{auc:.3f}", stdout)


def test_regression_score_matches_the_estimator(loans):
    loans = loans.select("age", "income", "debt_ratio", "credit_score").drop_nulls()
    loans.cast({"age": pl.Decimal(5, 1)}).write_parquet("t.parquet")  # As databases store amounts.
    options = ("--weight", "age", "--ccp-alpha", 0, "--holdout", 0)
    stdout = run_cli("fit", "t.parquet", "-t", "income", *options, "-o", "m").stdout
    model = gputree.load("m")
    score = model.score(loans.select(list(model.feature_names_in_)), loans["income"], loans["age"])
    assert "regression" in stdout and re.search(rf"R squared +{score:.3f}", stdout)


def test_tree_is_independent_of_file_format(fit_result, loans):
    loans.write_parquet("t.parquet")
    loans.to_pandas().to_excel("t.xlsx", index=False)
    text = loans.write_csv(
        separator=";", decimal_comma=True, null_value="NA", date_format="%d.%m.%Y"
    )
    Path("t.csv").write_bytes(f"\ufeffLoans\n\n{text}\n".replace("\n", "\r\n").encode())
    for name in ("t.parquet", "t.xlsx", "t.csv"):
        assert run_cli("fit", name, "-t", "Defaulted").stdout in fit_result[1].stdout


def test_options_set_estimator_parameters(monkeypatch):
    models = []

    def record_and_raise(model, *args):  # Fitting would compile kernels for these options alone.
        models.append(model)
        raise ValueError("Stopped.")

    monkeypatch.setattr(BaseDecisionTree, "fit", record_and_raise)
    parameters = {"min_samples_leaf": 0.02, "min_samples_split": 9, "max_features": "sqrt"}
    parameters |= {"max_depth": 2, "ccp_alpha": 0.001, "criterion": "entropy", "max_bins": 16}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in parameters.items()]
    columns = ("--categorical", "age", "--drop", "opened", "--decreasing", "income")
    for arguments in ((*options, *columns), ["--c45"]):
        assert "Stopped" in get_cli_error("fit", LOANS, "-t", "defaulted", *arguments)
    parameters |= {"monotonic_cst": [0, -1, 0, 0, 0, 0]}
    parameters |= {"categorical_features": ["age", "home", "purpose"]}
    assert parameters.items() <= models[0].get_params().items()
    assert isinstance(models[1], gputree.C45Classifier)


@pytest.mark.parametrize("n_rows", [1, 2, 6, 12, 14, 30])
@pytest.mark.parametrize("targets", ["ab", "a", "aaaaaaaaaaab", "abcdef", [0.5, 1.5, 4.25]])
def test_fit_accepts_few_samples(n_rows, targets):
    rows = [f"{n / 2},{targets[n % len(targets)]}\n" for n in range(n_rows)]
    Path("t.csv").write_text("x,y\n" + "".join(rows))
    assert "Scores on" in run_cli("fit", "t.csv", "-t", "y").stdout


def test_predict_preserves_row_order_and_matches_the_estimator(fit_result, loans):
    model = gputree.load(fit_result[0])
    shuffled = loans.sample(300, shuffle=True, seed=0)
    X = shuffled.select(list(model.feature_names_in_))
    renamed = {"income": "INCOME", "debt_ratio": "Debt Ratio"}
    shuffled.select(loans.columns[::-1]).drop("age").rename(renamed).write_csv("t.csv")
    result = pl.read_csv(run_cli("predict", fit_result[0], "t.csv", "--explain").stdout.encode())
    assert result["loan_id"].equals(shuffled["loan_id"])
    assert result["prediction"].to_list() == model.predict(X).tolist()
    assert result["probability_yes"].to_list() == model.predict_proba(X)[:, 1].tolist()
    assert result["reason"].to_list() == model.explain(X).tolist()
    run_cli("predict", fit_result[0], "t.csv", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet")["prediction"].equals(result["prediction"])


def test_numeric_codes_keep_leading_zeros():
    Path("t.csv").write_text("zip,y\n" + "00501,a\n10001,b\n20002,a\n" * 20)
    Path("new.csv").write_text("zip,prediction\n10001,\n00501,\n99999,\n")
    run_cli("fit", "t.csv", "-t", "y", "-o", "m")
    result = run_cli("predict", "m", "new.csv")
    predictions = [(row["zip"], row["prediction_"]) for row in parse_csv_rows(result.stdout)]
    assert predictions == [("10001", "b"), ("00501", "a"), ("99999", "a")]
    assert "never saw '99999'" in result.stderr


def test_predict_accepts_models_without_feature_names():
    X = np.arange(60.0).reshape(30, 2)
    y = np.column_stack([np.arange(30), np.arange(30) % 2])
    gputree.DecisionTreeClassifier().fit(X, y).save("m")
    pd.DataFrame(X, columns=["a", "b"]).to_csv("t.csv", index=False)
    result = pl.read_csv(run_cli("predict", "m", "t.csv").stdout.encode())
    assert result.select("prediction_1", "prediction_2").rows() == list(map(tuple, y))
    assert result.columns[4:] == ["probability_1", "probability_2_0", "probability_2_1"]
    assert "exactly 2 columns" in get_cli_error("predict", "m", LOANS)


def test_formulas_and_terminal_markup_are_escaped():
    Path("t.csv").write_text("=x,[/b],y\n" + "-1.5,+a,=1+1\n2,@b,[red]中\n" * 20, encoding="utf-8")
    assert "[red]中" in run_cli("fit", "t.csv", "-t", "y", "-o", "m").stdout
    assert "'[/b]'" in get_cli_error("fit", "t.csv", "-t", "\x1b[2J")
    run_cli("predict", "m", "t.csv", "-o", "out.csv")
    header, first, *_ = csv.reader(io.StringIO(Path("out.csv").read_text(encoding="utf-8")))
    assert header[0] == "\ufeff'=x" and first[:4] == ["-1.5", "'+a", "'=1+1", "'=1+1"]


def test_signs_without_an_operand_are_not_escaped():
    Path("t.csv").write_text("x,note,y\n" + "1,-5 €,+\n2,-2+3,-\n" * 20, encoding="utf-8")
    run_cli("fit", "t.csv", "-t", "y", "--drop", "note", "-o", "m")
    rows = parse_csv_rows(run_cli("predict", "m", "t.csv").stdout)[:2]
    actual = [(row["note"], row["y"], row["prediction"]) for row in rows]
    assert actual == [("-5 €", "+", "+"), ("'-2+3", "-", "-")]


def test_exports_match_the_estimator(fit_result, loans):
    model = gputree.load(fit_result[0])
    run_cli("export", fit_result[0], "--dialect", "sqlite", "--label", "yes", "-o", "t.sql")
    database = sqlite3.connect(":memory:")
    pd.read_csv(LOANS).to_sql("loans", database)
    scored = database.execute(f"SELECT {Path('t.sql').read_text()} FROM loans").fetchall()
    database.close()
    expected = model.predict_proba(loans.select(list(model.feature_names_in_)))[:, 1]
    np.testing.assert_allclose(np.ravel(scored), expected, rtol=1e-15)
    for format in ("text", "json", "python", "dot", "svg"):
        assert (
            run_cli("export", fit_result[0], "-f", format).stdout.strip()
            == model.export(format).strip()
        )
    svg = run_cli("export", fit_result[0], "-f", "svg", "--label", "no").stdout
    assert svg.strip() == model.export("svg", label="no").strip()


def test_report_restores_the_holdout_split(loans):
    common = (LOANS, "-t", "defaulted", "--lang", "zh", "--label", "no")
    scores = run_cli("fit", *common, "-o", "m", "--report", "fit.html").stdout
    assert "399 rows that gputree fit held out" in run_cli("report", "m", *common, "-o", "r").stderr
    page = Path("r").read_text(encoding="utf-8")
    assert page == Path("fit.html").read_text(encoding="utf-8") and "defaulted = no" in page
    assert re.search(r"ROC curve +(\S+)", scores)[1] in re.search(r'(?s)id="auc".*?</tr>', page)[0]

    loans.tail(300).write_parquet("later.parquet")
    other = ("--seed", 1, "--eval-set", "later.parquet")
    assert "count as training rows" in run_cli("report", "m", *common, "-o", "r", *other).stderr
    assert "2,000 行 · 留出样本 300 行" in Path("r").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -t y", "No such file or directory: 'absent.csv'"),
        ("fit . -t y", "directory"),
        ("fit t.csv -t nothing", "no column 'nothing' for --target. Its columns are 'loan_id'"),
        ("fit t.csv -t loan_id", "looks like an ID"),
        ("fit t.csv -t opened", "not class labels or numbers"),
        ("fit t.csv -t home --task regression", "'mortgage' in row 1"),
        ("fit t.csv -t debt_ratio --task classification", "non-integer values"),
        ("fit t.csv -t home --min-samples-leaf many", "--min-samples-leaf must be"),
        ("fit t.csv -t home --weight credit_score", "--weight"),
        ("fit t.csv -t home --c45 --splitter random", "--splitter does not apply"),
        ("fit t.csv -t home --holdout 1", "--holdout"),
        ("fit t.csv -t home --encoding klingon", "not a known text encoding"),
        ("fit t.csv -t home -o ./t.csv", "is an input"),
        ("fit t.csv -t home -o absent/m", "does not exist"),
        ("predict t.csv t.csv", "not a gputree model file"),
        ("predict m t.csv -o same.csv", "is an input"),
        ("predict m t.csv -o out.xlsx", "must end in"),
        ("predict m narrow.csv -o out.csv", "no column 'income'"),
        ("predict m dirty.csv -o out.csv", "'high' in row 1"),
        ("fit t.csv -t home --report t.csv", "is an input"),
        ("fit t.csv -t home --report new -o ./new", "the same file"),
        ("report m t.csv -t defaulted -o m", "is an input"),
        ("report m t.csv -t home -o r", "'mortgage', which is not one of the model's classes"),
        ("report m narrow.csv -t defaulted -o r", "no column 'income'"),
        ("report m t.csv -t defaulted -o r --label maybe", "'no', 'yes'"),
        ("fit t.csv -t defaulted --label maybe", "'no', 'yes'"),
        ("fit t.csv -t income --label 1", "regression"),
        ("export m -o m", "is an input"),
        ("export m -o tree.png", "Unknown extension '.png'"),
        ("fit t.csv -t age --weight AGE", "both name 'age'"),
        ("export m -f sql --label maybe", "'no', 'yes'"),
        ("export m -f sql --dialect oracle", "dialect"),
        ("export m -f json --dialect sqlite", "dialect"),
    ],
)
def test_error_is_one_line_and_modifies_no_file(command, message, fit_result, loans):
    Path("m").write_bytes(fit_result[0].read_bytes())
    loans.write_csv("t.csv")
    os.link("t.csv", "same.csv")
    loans.drop("income").write_csv("narrow.csv")
    loans.with_columns(income=pl.lit("high")).write_csv("dirty.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in get_cli_error(*command.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_doctor_reports_why_cuda_is_unavailable(monkeypatch):
    def raise_unavailable(device_index):
        raise CudaUnavailableError("CUDA needs CuPy.")

    monkeypatch.setattr(doctor, "open_cuda", raise_unavailable)
    stdout = run_cli("doctor").stdout
    assert re.search(r"cpu: \d+ threads", stdout) and "CUDA needs CuPy." in stdout


def test_doctor_compares_a_gpu_with_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(doctor, "CHECKS", {"two classes": doctor.CHECKS["two classes"]})
    assert "two classes: the same tree" in run_cli("doctor").stdout

    fit = gputree.DecisionTreeClassifier.fit
    monkeypatch.setattr(
        gputree.DecisionTreeClassifier,
        "fit",
        lambda model, X, y: fit(model, X if model.device == "cpu" else X + 1e-9, y),
    )
    assert "FAILED: the trees differ in threshold" in run_cli("doctor", status=1).stdout
