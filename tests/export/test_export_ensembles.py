"""The SQL, Python and JSON exports of forests and boosting, when evaluated, equal `predict`."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gputree
from databases import open_database
from gputree import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier
from gputree.formatting import size_limit
from model_files.make import DIRECTORIES, ENSEMBLES, make_rows
from random_trees import COLUMN_KINDS, DISTINCT_LINK_CASES, ENSEMBLE_CASES, make_random_ensemble
from test_export_code import load_python, traverse_json
from test_export_sql import evaluate_export

# Each case with the default strategy for missing values, and forests with the others too.
CASES = [(case, "learn") for case in DISTINCT_LINK_CASES] + [
    ("forest, three classes", "surrogate"),
    ("forest regressor", "fractional"),
    ("forest, two classes", "fractional"),
]
EACH_CASE = pytest.mark.parametrize(("case", "missing"), CASES)
TOLERANCE = {"rtol": 1e-12, "atol": 1e-14}


def assert_predictions_equal(model, actual, expected):
    if is_classifier(model):
        assert actual == expected.tolist()
    else:
        np.testing.assert_allclose(actual, expected, **TOLERANCE)


def predict_probabilities(model, frame):
    return [model.predict_proba(frame)] if model.n_outputs_ == 1 else model.predict_proba(frame)


@EACH_CASE
def test_sql_equals_predict(database, case, missing):
    model, rows = make_random_ensemble(case, missing, excluded=database.unsupported, n_splits=6)
    rows, output = rows[-25:], model.n_outputs_ - 1
    database.load(rows, COLUMN_KINDS)
    expected = model.predict(rows).reshape(len(rows), -1)[:, output]
    assert_predictions_equal(model, evaluate_export(database, model, output=output), expected)
    if is_classifier(model):
        labels = model.classes_[output] if output else model.classes_
        probabilities = predict_probabilities(model, rows)[output]
        for label, expected in zip(labels, probabilities.T, strict=True):
            options = {"result": "probability", "label": label, "output": output}
            np.testing.assert_allclose(
                evaluate_export(database, model, **options), expected, **TOLERANCE
            )


@pytest.fixture(scope="module")
def thousand_trees():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    model = GradientBoostingClassifier(n_estimators=1000, max_depth=2, learning_rate=0.01, n_jobs=1)
    return model.fit(X, rng.integers(2, size=60)), X


def test_sql_of_a_thousand_trees(database, thousand_trees):
    model, X = thousand_trees
    database.load(X, dict.fromkeys(X, "double"))
    sql = model.export("sql", dialect=database.dialect, result="probability", label=1)
    np.testing.assert_allclose(database.evaluate(sql), model.predict_proba(X)[:, 1], **TOLERANCE)
    assert sql.startswith("/* Run SET jit=off first") == (database.dialect == "postgres")


def test_sql_of_trees_deeper_than_the_nesting_limit(database):
    X = pd.DataFrame({"x": np.arange(512.0)})
    model = gputree.RandomForestRegressor(2, bootstrap=False, n_jobs=1).fit(X, X["x"])
    assert model[0].get_depth() == 9
    database.load(X, {"x": "double"})
    assert evaluate_export(database, model) == X["x"].tolist()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sql_probability_does_not_overflow(database, n_classes):
    X = pd.DataFrame({"x": np.arange(30.0)})
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=1000, n_jobs=1)
    model.fit(X, np.arange(30) * n_classes // 30)
    assert model.decision_function(X).max() > 1000
    database.load(X, {"x": "double"})
    actual = evaluate_export(database, model, result="probability", label=0)
    np.testing.assert_allclose(actual, model.predict_proba(X)[:, 0], atol=1e-100)


@pytest.mark.parametrize(
    ("case", "label", "compute_expected"),
    [
        ("log_loss", "no", lambda model, X: model.decision_function(X)),
        ("exponential", "No", lambda model, X: -2 * model.decision_function(X)),
        ("softmax", "no", lambda model, X: model.decision_function(X)[:, 2]),
        ("poisson", None, lambda model, X: np.log(model.predict(X))),
        ("forest, two classes", "no", lambda model, X: model.predict_proba(X)[:, 1]),
    ],
)
def test_raw_sql_is_the_sum_of_its_parts(case, label, compute_expected):
    with open_database("sqlite") as database:
        model, rows = make_random_ensemble(case, excluded=database.unsupported)
        database.load(rows, COLUMN_KINDS)
        total, *parts = (
            evaluate_export(database, model, result="raw", label=label, estimators=estimators)
            for estimators in (None, slice(2), slice(2, None))
        )
    for actual in (total, np.add(*parts)):
        np.testing.assert_allclose(actual, compute_expected(model, rows), **TOLERANCE)


def test_sql_probability_defaults_to_the_positive_class():
    for case in ("log_loss", "forest, two classes"):
        model, _ = make_random_ensemble(case)
        for label in model.classes_:
            model.positive_class_ = label
            sql = model.export("sql", dialect="duckdb", result="probability")
            assert sql.startswith(f"/* Probability of class: {label} */")


def assert_python_equals_predict(model, frame):
    module, rows = load_python(model), frame.to_dict("records")
    leaves = model.apply(frame).reshape(len(frame), -1)
    assert list(map(module["apply"], rows)) == leaves.tolist()
    assert_predictions_equal(model, list(map(module["predict"], rows)), model.predict(frame))
    if is_classifier(model):
        results = list(map(module["predict_proba"], rows))
        for output, expected in enumerate(predict_probabilities(model, frame)):
            actual = pd.DataFrame([row[output] if model.n_outputs_ > 1 else row for row in results])
            labels = model.classes_[output] if model.n_outputs_ > 1 else model.classes_
            np.testing.assert_allclose(actual[labels], expected, **TOLERANCE)


@EACH_CASE
def test_python_equals_predict(case, missing):
    assert_python_equals_predict(*make_random_ensemble(case, missing))


@pytest.mark.parametrize("loss", sorted(ENSEMBLE_CASES.keys() - DISTINCT_LINK_CASES))
def test_other_losses_are_exported_with_their_links(loss):
    assert_python_equals_predict(*make_random_ensemble(loss))


@pytest.mark.parametrize("version", DIRECTORIES)
@pytest.mark.parametrize("kind", ENSEMBLES)
def test_python_of_loaded_models_equals_predict(kind, version):
    assert_python_equals_predict(gputree.load(DIRECTORIES[version] / f"{kind}.gpt"), make_rows()[0])


def test_python_needs_only_the_standard_library(tmp_path):
    model, frame = make_random_ensemble("poisson")
    call = f"print(predict(dict.fromkeys({list(frame)!r})))"
    (tmp_path / "model.py").write_text(model.export("python") + call, encoding="utf-8")
    stdout = subprocess.check_output([sys.executable, "-I", "-S", tmp_path / "model.py"])
    assert float(stdout) == pytest.approx(model.predict(frame[-1:])[0], rel=1e-12)


def evaluate_json(document, row):
    """Return the values or the probabilities of all outputs, as docs/deployment.md specifies."""
    tree_values = []
    for tree in document["trees"]:
        total = 0
        for leaf, weight in traverse_json(document | tree, row):
            probabilities = [
                shares.get(str(index), 0)
                for labels, shares in zip(document["classes"], leaf.get("shares", []), strict=False)
                for index in range(len(labels))
            ]
            total += weight * np.array(probabilities or leaf["prediction"])
        tree_values.append(total)
    if document["model"] == "forest":
        return np.mean(tree_values, axis=0)
    raw = np.array(document["baseline"])
    for tree, (value,) in zip(document["trees"], tree_values, strict=True):
        raw[tree["raw_index"]] += value
    inverse_links = {
        "identity": np.array,
        "log": np.exp,
        "logit": lambda raw: expit([-raw[0], raw[0]]),
        "softmax": softmax,
    }
    return inverse_links[document["link"]](raw)


@EACH_CASE
def test_json_equals_predict(case, missing):
    model, frame = make_random_ensemble(case, missing)
    document = json.loads(model.export("json"), parse_constant=pytest.fail)
    assert (document["format"], document["version"]) == ("gputree-ensemble", 1)
    actual = [evaluate_json(document, row) for row in frame.to_dict("records")]
    if is_classifier(model):
        expected = np.hstack(predict_probabilities(model, frame))
    else:
        expected = model.predict(frame).reshape(len(frame), -1)
    np.testing.assert_allclose(actual, expected, **TOLERANCE)


@pytest.mark.parametrize("estimator_class", [RandomForestClassifier, GradientBoostingClassifier])
def test_names_replace_the_fitted_ones(estimator_class):
    model = estimator_class(n_estimators=3, random_state=0).fit([[0.0], [1.0]] * 9, [0, 1] * 9)
    predict = load_python(model, feature_names=["age"], class_names=["no", "yes"])["predict"]
    assert [predict({"age": age}) for age in (0, 1)] == ["no", "yes"]
    assert load_python(model)["predict"]([1]) == 1


@pytest.mark.parametrize(
    ("case", "format", "options", "message"),
    [
        ("log_loss", "svg", {}, "format of a GradientBoostingClassifier must be one of 'json'"),
        ("log_loss", "json", {"dialect": "sqlite"}, "no option 'dialect'"),
        ("log_loss", "sql", {"result": "leaf"}, "result must be one of"),
        ("log_loss", "sql", {"label": "no"}, "label requires result='probability' or 'raw'"),
        ("log_loss", "sql", {"estimators": slice(2)}, "estimators requires result='raw'"),
        ("log_loss", "sql", {"result": "raw", "estimators": slice(9, 10)}, "non-empty slice"),
        ("log_loss", "sql", {"result": "raw", "estimators": 1}, "non-empty slice"),
        ("poisson", "sql", {"result": "probability"}, "requires a classifier"),
        ("poisson", "sql", {"result": "raw", "label": 1}, "names a class"),
        ("softmax", "sql", {"result": "probability"}, "requires label="),
        ("forest, two outputs", "sql", {}, "2 outputs"),
    ],
)
def test_invalid_options_raise(case, format, options, message):
    model, _ = make_random_ensemble(case, excluded=["duration"])
    with pytest.raises(ValueError, match=message):
        model.export(format, **options)


def test_forest_with_some_fractional_trees_raises():
    model, _ = make_random_ensemble("forest regressor")
    model[1].tree_ = replace(model[1].tree_, missing="fractional")
    with pytest.raises(ValueError, match="only some of its trees"):
        model.export("json")


@pytest.mark.parametrize("format", ["sql", "python", "json"])
def test_unexportable_models_raise(format, monkeypatch):
    X, y = np.arange(8.0)[:, None], np.arange(8.0)
    model = GradientBoostingRegressor(n_estimators=20, init=LinearRegression())
    with pytest.raises(NotFittedError):
        model.export(format)
    with pytest.raises(ValueError, match=r"init=LinearRegression\(\)"):
        model.fit(X, y).export(format)
    monkeypatch.setattr(size_limit, "MAX_CHARACTERS", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 characters"):
        model.set_params(init=None).fit(X, y).export(format)
