"""The ONNX and Treelite exports, run by ONNX Runtime and Treelite, equal `predict`."""

import datetime as dt
import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gputree
from gputree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.export.runtimes import onnx_trees
from model_files.make import DIRECTORIES, KINDS, make_rows
from random_trees import (
    DISTINCT_LINK_CASES,
    make_edge_case_table,
    make_random_ensemble,
    make_random_model,
)
from steering_data import fit_steered_trees, make_table

EACH_DTYPE = pytest.mark.parametrize("dtype", ["float64", "float32"])
TOLERANCES = {"float64": {"rtol": 1e-12, "atol": 1e-14}, "float32": {"rtol": 1e-5, "atol": 1e-6}}
# The columns whose values the type cannot hold.
EXCLUDED_COLUMNS = {"float64": (), "float32": ("select", "年龄", "price", "at", "zoned", "wait")}


def predict_outputs(model, X):
    """Return the probabilities or the values, as a matrix per output."""
    if not is_classifier(model):
        return list(model.predict(X).reshape(len(X), -1).T[:, :, None])
    return [model.predict_proba(X)] if model.n_outputs_ == 1 else model.predict_proba(X)


def run_onnx(onnx_model, matrix):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"X": matrix}), strict=True))


class OnnxRuntime:
    title = "ONNX"

    def __init__(self):
        self.onnx = pytest.importorskip("onnx")

    def export(self, model, *arguments, **options):
        return model.to_onnx(*arguments, **options)

    def read_properties(self, exported):
        return {entry.key: json.loads(entry.value) for entry in exported.metadata_props}

    def assert_equals_predict(self, model, X, dtype="float64"):
        exported = model.to_onnx(dtype)
        self.onnx.checker.check_model(exported, full_check=True)
        outputs = run_onnx(exported, model.encode_features(X).astype(dtype))
        if not is_classifier(model):
            assert list(outputs) == ["prediction"] and outputs["prediction"].dtype == dtype
            assert outputs["prediction"].shape == model.predict(X).shape
            np.testing.assert_allclose(outputs["prediction"], model.predict(X), **TOLERANCES[dtype])
            return
        labels = model.predict(X).reshape(len(X), -1)
        for output, expected in enumerate(predict_outputs(model, X)):
            suffix = f"_{output}" if model.n_outputs_ > 1 else ""
            actual = outputs[f"probabilities{suffix}"]
            assert actual.dtype == dtype and actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, **TOLERANCES[dtype])
            assert outputs[f"label{suffix}"].tolist() == labels[:, output].tolist()


class TreeliteRuntime:
    title = "Treelite"

    def __init__(self):
        self.treelite = pytest.importorskip("treelite")

    def export(self, model, *arguments, **options):
        return model.to_treelite(*arguments, **options)

    def read_properties(self, exported):
        return {key: json.loads(value) for key, value in exported.attributes.items()}

    def assert_equals_predict(self, model, X, dtype="float64"):
        exported = self.treelite.Model.deserialize_bytes(model.to_treelite(dtype).serialize_bytes())
        assert exported.input_type == exported.output_type == dtype
        matrix = model.encode_features(X)
        outputs = self.treelite.gtil.predict(exported, matrix, nthread=1)
        for output, expected in enumerate(predict_outputs(model, X)):
            if isinstance(model, GradientBoostingClassifier) and model.n_classes_ == 2:
                expected = expected[:, 1:]
            elif isinstance(model, GradientBoostingClassifier):
                raw = self.treelite.gtil.predict(exported, matrix, nthread=1, pred_margin=True)
                np.testing.assert_allclose(
                    raw[:, 0], model.decision_function(X), **TOLERANCES[dtype]
                )
                dtype = "float32"  # Treelite's softmax rounds to float32.
            actual = outputs[:, output, : expected.shape[1]]
            np.testing.assert_allclose(actual, expected, **TOLERANCES[dtype])
            assert not outputs[:, output, expected.shape[1] :].any()


@pytest.fixture(params=[OnnxRuntime, TreeliteRuntime], ids=["onnx", "treelite"])
def runtime(request):
    return request.param()


@EACH_DTYPE
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_random_trees_equal_predict(runtime, n_classes, dtype):
    for seed in range(4):
        model, frame = make_random_model(
            seed, "learn", n_classes, n_outputs=1 + seed % 2, excluded=EXCLUDED_COLUMNS[dtype]
        )
        runtime.assert_equals_predict(model, frame, dtype)


@EACH_DTYPE
@pytest.mark.parametrize("case", DISTINCT_LINK_CASES)
def test_random_ensembles_equal_predict(runtime, case, dtype):
    model, frame = make_random_ensemble(case, excluded=EXCLUDED_COLUMNS[dtype])
    runtime.assert_equals_predict(model, frame, dtype)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_forced_and_edited_trees_equal_predict(runtime, n_classes):
    X, y = make_table(0, n_classes=n_classes)
    rows = pd.concat([X, X.round(dict.fromkeys("abc", 1))])  # Some equal an edited threshold.
    for model in fit_steered_trees(X, y):
        runtime.assert_equals_predict(model, rows)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_onnx_label_has_the_lowest_expected_cost(n_classes):
    pytest.importorskip("onnx")
    X, y = make_table(0, n_classes=n_classes)
    for model in fit_steered_trees(X, y):
        outputs = run_onnx(model.to_onnx(), model.encode_features(X))
        labels, probabilities = outputs["label"], outputs["probabilities"]
        costs = probabilities @ model.cost_matrix
        np.testing.assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1))
        assert (labels != probabilities.argmax(axis=1)).any()


@EACH_DTYPE
def test_values_at_and_next_to_each_threshold(runtime, dtype):
    rng = np.random.default_rng(0)
    extremes = [1e300, 1e39, 1e-50, 1e-42, 0.0, np.inf]
    X = np.concatenate([rng.normal(size=60), extremes, np.negative(extremes), [np.nan]])[:, None]
    model = DecisionTreeRegressor().fit(X, rng.permutation(len(X)))
    with np.errstate(over="ignore"):
        thresholds = model.tree_.threshold[~model.tree_.is_leaf].astype(dtype)
        neighbors = [np.nextafter(thresholds, limit) for limit in (-np.inf, np.inf)]
        values = np.concatenate([thresholds, *neighbors, X[:, 0].astype(dtype)])
    assert values.dtype == dtype
    runtime.assert_equals_predict(model, values[:, None], dtype)


@pytest.mark.parametrize("split", ["subset", "multiway"])
@pytest.mark.parametrize("n_categories", [3, 8, 31, 70])
def test_pure_leaves_of_categorical_splits(runtime, n_categories, split):
    """Leaves of different classes have the same probability, 1, and must stay distinct."""
    rng = np.random.default_rng(n_categories)
    codes = np.arange(4 * n_categories) % n_categories
    X = pd.DataFrame({"x": pd.Categorical(codes)})
    queries = pd.DataFrame({"x": pd.Categorical([*range(n_categories + 1), None])})
    for _ in range(4):
        y = (rng.permutation(n_categories) % 5)[codes]
        for model in (DecisionTreeClassifier(), RandomForestClassifier(3, random_state=0)):
            model.set_params(categorical_split=split, n_jobs=1).fit(X, y)
            runtime.assert_equals_predict(model, queries)


def test_outputs_with_different_class_counts(runtime):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = np.column_stack([X[:, 0] > 0, np.arange(60) % 4, np.zeros(60)]).astype(int)
    for model in (DecisionTreeClassifier(), RandomForestClassifier(3, random_state=0)):
        runtime.assert_equals_predict(model.set_params(max_depth=3).fit(X, y), X)


def test_deep_tree_and_single_leaf(runtime):
    X = np.arange(1500.0)[:, None]
    for y in (np.arange(1500) % 2, np.zeros(1500, int)):
        runtime.assert_equals_predict(DecisionTreeClassifier().fit(X, y), X)
    runtime.assert_equals_predict(DecisionTreeRegressor().fit(X, np.zeros(1500)), X)


def test_monotonic_constraints_and_changed_learning_rate(runtime):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), rng.integers(2, size=200)
    forest = RandomForestClassifier(3, monotonic_cst=[1, 0], random_state=0, n_jobs=1)
    runtime.assert_equals_predict(forest.fit(X, y), X)
    booster = GradientBoostingClassifier(n_estimators=3, warm_start=True, n_jobs=1).fit(X, y)
    booster.set_params(n_estimators=6, learning_rate=0.5).fit(X, y)
    runtime.assert_equals_predict(booster, X)


@pytest.mark.parametrize("version", DIRECTORIES)
@pytest.mark.parametrize("kind", KINDS)
def test_loaded_models_equal_predict_or_are_rejected(runtime, kind, version):
    model = gputree.load(DIRECTORIES[version] / f"{kind}.gpt")
    if (missing := "fractional" if kind == "c45" else KINDS[kind][1].get("missing")) is None:
        runtime.assert_equals_predict(model, make_rows()[0])
    else:
        with pytest.raises(ValueError, match=f"{runtime.title} cannot express missing='{missing}'"):
            runtime.export(model)


def encode_as_documented(value, feature):
    if pd.isna(value):
        return np.nan
    if "categories" in feature:
        return dict(zip(feature["categories"], feature["codes"], strict=True)).get(value, np.nan)
    if feature["kind"] == "date":
        return (value - dt.date(1970, 1, 1)).days
    if feature["kind"] == "datetime":
        epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC if "time_zone" in feature else None)
        value = value.to_pydatetime() - epoch
    return float(value // dt.timedelta(microseconds=1) if "unit" in feature else value)


def test_stored_encoding_reproduces_encode_features(runtime):
    model, frame = make_random_ensemble("softmax", n_splits=60)
    properties = runtime.read_properties(runtime.export(model))
    features = model.get_feature_encoding()
    assert properties == {"features": features, "classes": [model.classes_.tolist()]}
    expected = [
        [encode_as_documented(row[feature["name"]], feature) for feature in features]
        for row in frame.to_dict("records")
    ]
    np.testing.assert_array_equal(model.encode_features(frame), expected)


def test_encoding_omits_categories_that_no_split_reads(runtime):
    X = pd.DataFrame({"x": pd.Categorical([1.5, np.inf] * 2), "name": ["Ann"] * 4})
    model = DecisionTreeClassifier().fit(X, [0, 1] * 2)
    exported = runtime.export(model, feature_names=["a", "b"], class_names=["no", "yes"])
    assert runtime.read_properties(exported) == {
        "features": [
            {"name": "a", "kind": "category", "categories": [1.5, np.inf], "codes": [0, 1]},
            {"name": "b", "kind": "category", "categories": [], "codes": []},
        ],
        "classes": [["no", "yes"]],
    }


def test_encode_features_reads_every_container():
    X = np.random.default_rng(0).integers(3, size=(20, 3))
    model = DecisionTreeRegressor().fit(X, X[:, 0])
    for container in (X, X.tolist(), np.asfortranarray(X, np.float32), csr_array(X)):
        actual = model.encode_features(container)
        assert actual.dtype == np.float64 and actual.flags.c_contiguous
        np.testing.assert_array_equal(actual, X)
    with pytest.raises(ValueError, match="2 features"):
        model.encode_features(X[:, :2])


@pytest.mark.parametrize(
    "labels", [[False, True], [-1, 2**62], [1.0, 2.0], ["no", "违约"], np.array([1, 2**63], "u8")]
)
def test_onnx_labels_keep_their_values(labels):
    X = np.array([[0.0], [1.0]])
    OnnxRuntime().assert_equals_predict(DecisionTreeClassifier().fit(X, labels), X)


def test_onnx_predicts_the_class_that_a_leaf_stores():
    X = np.array([[0.0], [1.0]])
    model = DecisionTreeClassifier().fit(X, ["a", "b"])
    model.tree_ = replace(model.tree_, prediction=1 - model.tree_.prediction)
    assert model.predict(X).tolist() == ["b", "a"]
    OnnxRuntime().assert_equals_predict(model, X)


def test_onnx_stores_pure_leaves_once():
    onnx = pytest.importorskip("onnx")
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 2)), rng.integers(20, size=200)
    model = RandomForestClassifier(3, random_state=0, n_jobs=1).fit(X, y)
    attributes = {field.name: field for field in model.to_onnx().graph.node[0].attribute}
    weights = onnx.numpy_helper.to_array(attributes["leaf_weights"].t)
    assert len(weights) == sum(tree.get_n_leaves() for tree in model)


def test_onnx_limits(monkeypatch):
    pytest.importorskip("onnx")
    model = DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1])
    with pytest.raises(ValueError, match="No ONNX tensor type"):
        model.to_onnx(class_names=["a", 1])
    monkeypatch.setattr(onnx_trees, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="ONNX's limit of 10 bytes"):
        model.to_onnx()


def test_treelite_rejects_values_beyond_float32():
    pytest.importorskip("treelite")
    with pytest.raises(ValueError, match=r"cannot hold the model's value 1e\+39"):
        DecisionTreeRegressor().fit([[0.0], [1.0]], [0, 1e39]).to_treelite("float32")


def test_unsupported_models_and_options_raise(runtime):
    X, y = np.arange(8.0)[:, None], np.arange(8) // 4
    with pytest.raises(ValueError, match="missing='fractional'"):
        runtime.export(C45Classifier().fit(X, y))
    with pytest.raises(ValueError, match=r"init=LinearRegression\(\)"):
        runtime.export(GradientBoostingRegressor(n_estimators=1, init=LinearRegression()).fit(X, y))
    for dtype in ("float16", None):
        with pytest.raises(ValueError, match="dtype must be 'float32' or 'float64'"):
            runtime.export(DecisionTreeRegressor().fit(X, y), dtype)
    with pytest.raises(NotFittedError):
        runtime.export(RandomForestClassifier())
    for name, kind in (("at", "datetime"), ("wait", "duration")):
        frame = make_edge_case_table(0)[[name]]
        with pytest.raises(ValueError, match=f"cannot hold the {kind} column '{name}'"):
            runtime.export(DecisionTreeRegressor().fit(frame, range(len(frame))), np.float32)


@pytest.mark.parametrize("package", ["onnx", "treelite"])
def test_missing_package_names_its_extra(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    model = DecisionTreeRegressor().fit([[0.0], [1.0]], [0, 1])
    with pytest.raises(ImportError, match=f"gputree's {package} extra"):
        getattr(model, f"to_{package}")()
