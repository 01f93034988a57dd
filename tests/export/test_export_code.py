"""The Python and JSON exports, when evaluated, equal `predict`."""

import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.formatting import size_limit
from random_trees import FIT_OPTIONS, fit_edge_case_model, make_random_model

EACH_MISSING_STRATEGY = pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])


def load_python(model, **options):
    module = {}
    exec(model.export("python", **options), module)
    return module


@EACH_MISSING_STRATEGY
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_python_export_equals_predict(missing, n_classes):
    for seed in range(6):
        model, frame = make_random_model(seed, missing, n_classes, n_outputs=1 + seed % 2)
        module, rows = load_python(model), frame.to_dict("records")
        assert list(map(module["apply"], rows)) == model.apply(frame).tolist()
        assert list(map(module["predict"], rows)) == model.predict(frame).tolist()
        if n_classes and model.n_outputs_ == 1:
            probabilities = model.predict_proba(frame).tolist()
            expected = [dict(zip(model.classes_, row, strict=True)) for row in probabilities]
            assert list(map(module["predict_proba"], rows)) == expected


@EACH_MISSING_STRATEGY
def test_python_export_with_sparse_probabilities(missing, monkeypatch):
    model, frame = make_random_model(0, missing, 3)
    dot_source, expected = model.export("dot"), model.predict_proba(frame)
    monkeypatch.setattr("gputree.model.predict.MAX_DENSE_PROBABILITIES", 0)
    module = load_python(model)
    probabilities = [
        list(module["predict_proba"](row).values()) for row in frame.to_dict("records")
    ]
    np.testing.assert_allclose(probabilities, expected, rtol=1e-14)
    assert model.export("dot") == dot_source


@pytest.mark.parametrize("parameters", FIT_OPTIONS, ids=str)
def test_python_export_of_fitted_trees_equals_predict(parameters):
    model, frame = fit_edge_case_model(**parameters)
    predict = load_python(model)["predict"]
    assert list(map(predict, frame.to_dict("records"))) == model.predict(frame).tolist()


def convert_to_number(value, kind):
    if kind == "date":
        return (value - dt.date(1970, 1, 1)).days
    if kind == "datetime":
        value = value.to_pydatetime() - dt.datetime(1970, 1, 1, tzinfo=value.tzinfo and dt.UTC)
    return float(value if kind == "number" else value // dt.timedelta(microseconds=1))


def traverse_json(document, row, node=0):
    """Return the leaves that `row` reaches and their weights, as docs/exports.md specifies."""
    split = document["nodes"][node]
    if "children" not in split:
        return [(split, 1.0)]
    fractions = split["blank_shares"]
    for test in reversed(split["tests"]):
        column = document["columns"][test["column"]]
        if pd.isna(value := row[column["name"]]):
            continue
        if "threshold" in test:
            is_greater = convert_to_number(value, column["kind"]) > test["threshold"]
            fractions = np.eye(2)[int(is_greater != test.get("reversed", False))]
        elif any(is_member := [value in group for group in test["labels"]]):
            fractions = is_member
    return [
        (leaf, fraction * leaf_weight)
        for child, fraction in zip(split["children"], fractions, strict=True)
        if fraction
        for leaf, leaf_weight in traverse_json(document, row, child)
    ]


@EACH_MISSING_STRATEGY
@pytest.mark.parametrize("n_classes", [0, 3])
def test_json_export_equals_predict(missing, n_classes):
    for seed in range(4):
        model, frame = make_random_model(seed, missing, n_classes)
        document = json.loads(model.export("json"), parse_constant=pytest.fail)
        actual = np.zeros((len(frame), n_classes or 1))
        for totals, row in zip(actual, frame.to_dict("records"), strict=True):
            for leaf, weight in traverse_json(document, row):
                values = leaf["shares"][0] if n_classes else {0: leaf["prediction"][0]}
                for index, value in values.items():
                    totals[int(index)] += weight * value
        expected = model.predict_proba(frame) if n_classes else model.predict(frame)[:, None]
        np.testing.assert_allclose(actual, expected, rtol=1e-13)
        assert document["classes"] == ([model.classes_.tolist()] if n_classes else [])


def test_python_export_needs_only_the_standard_library(tmp_path):
    model, frame = make_random_model(0, "surrogate", 2)
    call = f"print(apply(dict.fromkeys({list(frame)!r})))"
    (tmp_path / "rules.py").write_text(model.export("python") + call, encoding="utf-8")
    stdout = subprocess.check_output([sys.executable, "-I", "-S", tmp_path / "rules.py"])
    assert int(stdout) == model.apply(frame[-1:])[0]


def test_feature_names_do_not_shadow_python_identifiers():
    names = [
        "inf",
        "float",
        "class",
        "column_0",
        "weight_0",
        "_coalesce",
        "apply",
        "ﬁ",
        "fi",
        "a\nb",
    ]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((200, len(names))), columns=names)
    model = DecisionTreeRegressor().fit(frame, rng.random(200))
    predict = load_python(model)["predict"]
    assert list(map(predict, frame.to_dict("records"))) == model.predict(frame).tolist()


def test_python_reads_nanoseconds_and_rejects_wrong_category_type():
    frame = pd.DataFrame({"at": pd.to_datetime([1, 2, 3, 4]), "code": ["1a", "1a", "2", "2"]})
    model = DecisionTreeClassifier().fit(frame, [0, 1, 0, 1])
    assert list(map(load_python(model)["predict"], frame.to_dict("records"))) == [0, 1, 0, 1]
    model = DecisionTreeClassifier().fit(frame[["code"]], [0, 0, 1, 1])
    with pytest.raises(ValueError, match="column of text"):
        load_python(model)["predict"]({"code": 2})


CODES = np.arange(60) % 6
CONVERTED_COLUMNS = {
    "integer intervals": pd.cut(CODES, [0, 1, 2, 3, 4, 5]),
    "float intervals": pd.cut(CODES, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]),
    "quantile intervals": pd.qcut(CODES, 3),
    "periods": pd.period_range("2024-01", periods=6, freq="M")[CODES],
    "bytes": np.array([b"a", b"b", "é".encode(), b"\xff", b"", None], object)[CODES],
    "mixed": np.array([b"a", "b", 1, 2.5, b"c", None], object)[CODES],
    "tuples": pd.Categorical([(code, "x") for code in CODES.tolist()]),
    "decimals": pd.Categorical([Decimal(code) / 10 for code in CODES.tolist()]),
}


def test_python_matches_integer_intervals_to_float_intervals():
    X = pd.DataFrame({"x": CONVERTED_COLUMNS["float intervals"]})
    predict = load_python(DecisionTreeRegressor().fit(X, CODES))["predict"]
    assert [predict({"x": pd.Interval(code - 1, code)}) for code in (1, 3, 5)] == [1, 3, 5]


@pytest.mark.parametrize("name", CONVERTED_COLUMNS)
def test_python_converts_categories_as_predict_does(name):
    X = pd.DataFrame({"x": CONVERTED_COLUMNS[name]})
    model = DecisionTreeRegressor().fit(X, CODES)
    predict, expected = load_python(model)["predict"], model.predict(X).tolist()
    assert len(set(expected)) >= 3
    assert list(map(predict, X.to_dict("records"))) == expected
    assert [predict(row) for _, row in X.iterrows()] == expected


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ns]", "m8[ns]", "m8[h]"])
def test_python_reads_numpy_times(dtype):
    X = np.array([-1500, -1, 0, 1, 1500, "NaT"], dtype).reshape(-1, 1)
    model = DecisionTreeRegressor().fit(X, range(6))
    assert list(map(load_python(model)["predict"], X)) == list(range(6))


def test_python_reads_an_empty_string_as_a_missing_number():
    model = DecisionTreeRegressor().fit([[1.0], [2.0], [np.nan]], [1, 2, 3])
    rows = [["1"], ["2"], [""]]
    assert list(map(load_python(model)["predict"], rows)) == model.predict(rows).tolist()


def test_deep_tree_exports_in_every_format():
    X, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    model = DecisionTreeClassifier().fit(X, y)
    assert list(map(load_python(model)["predict"], X)) == y.tolist()
    assert len(json.loads(model.export("json"))["nodes"]) == 2999
    assert model.export("text").count("class:") == 1500
    assert model.export("dot").count("->") == 2998
    assert model.export("svg", max_depth=1499).count("of rows") == 1500
    assert max(map(len, model.rules()["rule"])) < 50
    assert model.explain(X)[700] == "699.5 < feature_0 <= 700.5"


def test_single_leaf_tree_exports_to_python_and_json():
    model = DecisionTreeClassifier().fit([[0.0]], ["only"])
    assert load_python(model)["predict_proba"]([None]) == {"only": 1.0}
    assert json.loads(model.export("json"))["nodes"][0]["shares"] == [{"0": 1.0}]


@pytest.mark.parametrize("format", ["text", "json", "python", "sql", "dot", "svg"])
def test_export_over_size_limit_raises(format, monkeypatch):
    model = DecisionTreeRegressor().fit(np.arange(50.0)[:, None], np.arange(50.0))
    monkeypatch.setattr(size_limit, "MAX_CHARACTERS", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 characters"):
        model.export(format)


def test_non_literal_class_labels_require_class_names():
    model = DecisionTreeClassifier().fit([[0], [1]], [dt.date(2020, 1, 1), dt.date(2021, 1, 1)])
    with pytest.raises(ValueError, match="Pass class_names"):
        model.export("python")
    assert load_python(model, class_names=["old", "new"])["predict"]([1]) == "new"
