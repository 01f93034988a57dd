"""Saving, loading and pickling: models round-trip exactly, and invalid files reach no kernel."""

import copy
import dataclasses
import inspect
import io
import os
import pickle
import stat
import struct
from collections import namedtuple
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, load
from gputree.data.schema import ColumnFormat, TrainingFile
from gputree.model.predict import predict_values
from gputree.serialization import container
from gputree.serialization.codec import Decoder, Encoder
from gputree.serialization.container import ModelFileError
from gputree.serialization.record_keys import RECORDS
from model_files.make import (
    DIRECTORIES,
    ENSEMBLES,
    FIXTURE_DIRECTORY,
    KINDS,
    format_predictions,
    make_rows,
)

X, Y = np.arange(8.0).reshape(-1, 1), np.arange(8) // 4


class Subclass(DecisionTreeClassifier):
    def __init__(self, *, colour="red"):
        super().__init__()
        self.colour = colour


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpt"


def save_and_load(model, path):
    model.save(path)
    return load(path)


def assert_same(actual, expected):
    """Assert recursively that the values and their types are equal."""
    assert type(actual) is type(expected)
    if dataclasses.is_dataclass(actual):
        actual, expected = (
            [getattr(o, f.name) for f in dataclasses.fields(o)] for o in (actual, expected)
        )
    if isinstance(actual, BaseEstimator):
        actual, expected = vars(actual), vars(expected)
    if isinstance(actual, dict):
        actual, expected = (sorted(item.items(), key=repr) for item in (actual, expected))
    if isinstance(actual, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if actual.dtype != object:
            assert actual.tobytes() == expected.tobytes()
            return
    if isinstance(actual, list | tuple | np.ndarray):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(actual) == repr(expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", DIRECTORIES)
def test_stored_file_predicts_as_when_it_was_written(version, kind, path):
    stored = DIRECTORIES[version] / f"{kind}.gpt"
    assert struct.unpack_from("<I", stored.read_bytes(), 8) == (version,)
    expected = pd.read_csv(stored.with_name("predictions.csv"), dtype=str)[kind].tolist()
    for model in (load(stored), save_and_load(load(stored), path)):
        assert format_predictions(model, make_rows()[0]) == expected


@pytest.mark.parametrize("version", DIRECTORIES)
def test_stored_binner_transforms_as_when_it_was_written(version):
    expected = pd.read_csv(DIRECTORIES[version] / "binner.csv")
    actual = load(DIRECTORIES[version] / "binner.gpt").transform(make_rows()[0])
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_version_2_files_keep_the_fields_of_that_version():
    assert load(DIRECTORIES[2] / "boosting_classifier.gpt").best_iteration_ == 3
    model = load(DIRECTORIES[2] / "command_line.gpt")
    assert model.positive_class_ == "bad"
    assert model.schema_.training_file == TrainingFile(
        (
            ColumnFormat("rate", decimal_mark=",", unit="%"),
            ColumnFormat("opened", date_order="dmy"),
            ColumnFormat("home"),
            ColumnFormat("status"),
        ),
        "status",
        missing_values=("unknown",),
        min_year=1930,
        holdout=0.2,
    )
    assert model.schema_.columns[2].code_by_category == {"Rent": 1, "own": 0, "rent": 1}


def test_version_3_files_keep_the_fields_of_that_version():
    card = load(DIRECTORIES[3] / "scorecard.gpt")
    expected = pd.read_csv(DIRECTORIES[3] / "scorecard.csv").score
    np.testing.assert_allclose(card.score(make_rows()[0]), expected, rtol=1e-8)
    assert (card.scale_, card.bins_[0].trend, card[0]["points"]) == ((500, 20, 40), "valley", 99)
    assert load(DIRECTORIES[3] / "c45.gpt").schema_.features_with_missing == (0, 1, 2, 3, 4)


def test_version_3_file_keeps_costs_and_edits(path):
    stored = load(DIRECTORIES[3] / "edited_tree.gpt")
    expected = pd.read_csv(DIRECTORIES[3] / "predictions.csv", dtype=str)["edited_tree"].tolist()
    for model in (stored, save_and_load(stored, path)):
        assert format_predictions(model, make_rows()[0]) == expected
        assert model.tree_.costs.tolist() == [[0, 8, 5], [1, 0, 1], [1, 1, 0]]
        assert np.bitwise_or.reduce(model.tree_.edits) == 31


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_versions_have_no_costs_or_edits(version):
    tree = load(DIRECTORIES[version] / "classifier.gpt").tree_
    assert tree.costs is None and tree.edits is None


def test_version_1_file_keeps_every_category_and_has_no_positive_class():
    model = load(FIXTURE_DIRECTORY / "c45.gpt")
    category_counts = [len(column.labels) for column in model.schema_.columns]
    assert category_counts == [0, 4, 2, 3, 0] and model.positive_class_ is None


def test_key_table_lists_every_field_of_each_record():
    for record_type, attributes in RECORDS.values():
        assert sorted(attributes.values()) == sorted(inspect.signature(record_type).parameters)


def test_file_keys_do_not_depend_on_attribute_names(monkeypatch):
    renamed = namedtuple("CategoricalSplits", ["split_index", "code", "branch"])
    attributes = {"owner": "split_index", "code": "code", "branch": "branch"}
    monkeypatch.setitem(RECORDS, "Levels", (renamed, attributes))
    node = {"Levels": {"owner": 1, "code": 2, "branch": 3}}
    assert Decoder(memoryview(b""), []).decode(node).split_index == 1


@pytest.mark.parametrize("kind", KINDS)
def test_every_attribute_survives_saving_and_pickling(kind, path):
    model = load(FIXTURE_DIRECTORY / f"{kind}.gpt")
    for restored in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_same(vars(restored), vars(model))
    loaded = save_and_load(model, path)
    for estimator in (loaded, *np.ravel(getattr(loaded, "estimators_", []))):
        estimator.schema_ = model.schema_  # The file omits the categories that no split reads.
    assert_same(vars(loaded), vars(model))


def test_fitted_model_is_unchanged_by_a_round_trip(path):
    rows, targets = make_rows()
    model = DecisionTreeRegressor(ccp_alpha="cv", max_depth=4).fit(rows, targets)
    assert_same(vars(save_and_load(model, path)) | {"schema_": model.schema_}, vars(model))
    joblib.dump(model, path)
    assert_same(vars(joblib.load(path, mmap_mode="r")), vars(model))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, float("nan"), -np.inf, "\ud800\0中", b"\xff", (1, [2, ()])],
        {1: 2.0, "1": {True: None}, (1, 2): np.float32(0.1), np.str_("a"): np.uint8(3)},
        [Decimal("1.10"), date(2024, 2, 29), datetime(2024, 1, 1, 1), timedelta(-1, 2, 3)],
        np.array([0.0, -0.0, 1.0]),
        np.array([[1.0, 300.0], [-2.0, 2.0**31]]).T,
        np.array([np.nan, 1.0], np.float32),
        np.array([0, 2**64 - 1], np.uint64),
        np.array(["2024-01-01", "NaT"], "M8[s]"),
        np.array(["中", "ab"]),
        np.array([1, "a", None], object),
        np.empty((0, 2)),
    ],
    ids=range(11),
)
def test_encoded_value_keeps_its_type_and_bits(value):
    encoder = Encoder()
    content = container.pack_container(encoder.encode(value), encoder.arrays)
    document, arrays = container.unpack_container(io.BytesIO(content))
    assert_same(Decoder(arrays, []).decode(document), value)


@pytest.mark.parametrize(
    "labels",
    [np.array([3, 9], np.int8), np.array([False, True]), np.array(["否", "yes"], object)],
    ids=str,
)
def test_labels_and_their_weights_keep_their_types(labels, path):
    model = DecisionTreeClassifier(class_weight={labels[0]: 2}).fit(X, labels[Y])
    loaded = save_and_load(model, path)
    assert_same(loaded.predict(X), model.predict(X))
    assert_same(loaded.class_weight, model.class_weight)


def test_random_state_is_restored(path):
    model = DecisionTreeClassifier(random_state=np.random.RandomState(1)).fit(X, Y)
    model.random_state.standard_normal(3)
    assert_same(
        *(item.random_state.standard_normal(5) for item in (save_and_load(model, path), model))
    )


def test_object_parameters_are_pickled_but_not_saved(path):
    scoring = get_scorer("accuracy")
    model = DecisionTreeClassifier(ccp_alpha="cv", cv=KFold(2, shuffle=True), scoring=scoring)
    model.fit(X, Y)
    assert repr(pickle.loads(pickle.dumps(model))) == repr(model)
    loaded = save_and_load(model, path)
    assert_same(loaded.predict(X), model.predict(X))
    assert loaded.prune(n_leaves=1).recalibrate(X, Y).get_n_leaves() == 1
    with pytest.raises(ValueError, match="the model file did not keep"):
        clone(loaded).fit(X, Y)


def test_index_of_column_names_is_saved_as_a_list(path):
    rows = pd.DataFrame({"a": Y})
    model = DecisionTreeClassifier(categorical_features=rows.columns).fit(rows, Y)
    assert save_and_load(model, path).categorical_features == ["a"]


def test_unsupported_model_raises_on_save_but_pickles(path):
    fraction_model = DecisionTreeClassifier().fit(X, Y)
    fraction_model.classes_ = np.array([Fraction(1, 3), Fraction(1, 2)])
    subclassed = Subclass(colour="blue").fit(X, Y)
    for model, cause in ((fraction_model, "Fraction"), (subclassed, "subclass")):
        with pytest.raises(TypeError, match=cause):
            model.save(path)
        assert_same(vars(pickle.loads(pickle.dumps(model))), vars(model))
    with pytest.raises(NotFittedError):
        DecisionTreeClassifier().save(path)
    assert pickle.loads(pickle.dumps(Subclass(colour="blue"))).colour == "blue"
    assert not path.exists()


def test_file_with_many_classes_stays_small(path):
    rng = np.random.default_rng(0)
    model = DecisionTreeClassifier().fit(rng.random((2000, 5)), rng.integers(0, 500, 2000))
    assert model.tree_.value.nbytes > 10**7
    model.save(path)
    assert max(path.stat().st_size, len(pickle.dumps(model))) < 2 * 10**6


def test_failed_save_leaves_the_previous_file(path, monkeypatch):
    def fail(_):
        raise OSError("No space left")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        DecisionTreeClassifier().fit(X, Y).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_saving_respects_links_modes_and_special_files(path):
    model, link, pipe = DecisionTreeClassifier().fit(X, Y), path.with_name("l"), path.with_name("p")
    path.touch(0o600)
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert load(path).get_n_leaves() == 2
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="not a regular file"):
        model.save(pipe)


@pytest.mark.parametrize("kind", ["classifier", *ENSEMBLES])
def test_error_identifies_truncated_corrupt_foreign_and_newer_files(kind, path):
    model = load(FIXTURE_DIRECTORY / f"{kind}.gpt")
    model.save(path)
    valid_content = path.read_bytes()
    newer = container.MAGIC + struct.pack("<I", 99)
    cases = [
        (valid_content[:length], "truncated")
        for length in (0, 5, 31, 32, 100, len(valid_content) - 1)
    ]
    cases += [(valid_content[:-1] + b"\x7f", "damaged"), (valid_content + b"\0", "damaged")]
    cases += [
        (pickle.dumps(model), "not a gputree model"),
        (newer + valid_content[12:], "version 99"),
    ]
    for content, cause in cases:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=rf"model\.gpt.*{cause}"):
            load(path)
    with pytest.raises(ModelFileError, match="version 99"):
        pickle.loads(pickle.dumps(model).replace(valid_content[:12], newer))


def read_container(kind):
    with open(FIXTURE_DIRECTORY / f"{kind}.gpt", "rb") as file:
        document, arrays = container.unpack_container(file)
    return document, bytearray(arrays)


def iter_members(node):
    """Yield each container in a document with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_members(node[key])


@pytest.mark.parametrize(
    ("key_path", "value", "cause"),
    [
        ("estimator", "FutureClassifier", "newer gputree"),
        ("estimator", "DecisionTreeRegressor", "inconsistent"),
        ("fitted predict", 1, "attribute"),
        ("fitted positive_index_", 3, "positive_index_"),
        ("fitted schema_ Schema training_file", 1, "training_file"),
        ("fitted classes_", {"objects": ["a"]}, "classes"),
        ("fitted tree_ Tree n_features", 10**12, "n_features"),
        ("fitted tree_ Tree parent", {"array": ["<i8", [10**12], "|u1", 0]}, "longer than"),
        ("fitted tree_ Tree parent", {"array": ["|O", [1], "|O", 0]}, "type"),
        ("fitted tree_ Tree parent", {"array": ["<U99999999", [9], "|u1", 0]}, "type"),
    ],
)
def test_inconsistent_document_error_names_the_cause(key_path, value, cause, path):
    document, arrays = read_container("classifier")
    *keys, last = key_path.split()
    node = document
    for key in keys:
        node = node[key]
    node[last] = value
    path.write_bytes(container.pack_container(document, arrays))
    with pytest.raises(ModelFileError, match=cause):
        load(path)


def assert_indices_in_range(model):
    """Assert in pure Python that every index that a kernel would follow is in range."""
    tree, stack = model.tree_, []
    for node, parent in enumerate(tree.parent.tolist()):
        stack = [*stack[: stack.index(parent) + 1], node] if node else [0]
    for node in range(tree.node_count):
        n_branches = tree.parent.tolist().count(node)
        assert bool(n_branches) != tree.is_leaf[node]
        conditions = [
            (tree, node),
            *((tree.surrogates, index) for index in tree.surrogates.of(node)),
        ]
        for splits, index in conditions if n_branches else []:
            assert tree.blank_branch[node] in range(n_branches)
            assert splits.feature[index] in range(model.n_features_in_)
            codes, branches = splits.levels.of(index)
            assert set(codes) <= set(model.schema_.columns[splits.feature[index]].codes)
            assert set(branches if len(codes) else [0, 1]) <= set(range(n_branches))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_mutated_file_is_rejected_or_predicts_safely(kind, path):
    """The checksum is recomputed, as a buggy writer would do."""
    rng, n_rejected = np.random.default_rng(0), 0
    intact, rows = load(FIXTURE_DIRECTORY / f"{kind}.gpt"), make_rows()[0]
    table, schema = intact._read_table(rows), intact.schema_
    for trial in range(100):
        document, arrays = read_container(kind)
        if trial % 2:
            arrays[rng.integers(len(arrays))] = rng.choice([0, 1, 2, 7, 127, 254, 255])
        else:
            fitted = document["fitted"]
            locations = list(iter_members(fitted.get("tree_") or fitted))
            node, key = locations[rng.integers(len(locations))]
            node[key] = [None, -1, 0, 1, 2**40, 0.5, "", "<f8", [], {}][rng.integers(10)]
        path.write_bytes(container.pack_container(document, arrays))
        try:
            model = load(path)
        except ModelFileError:
            n_rejected += 1
        else:
            for member in np.ravel(getattr(model, "estimators_", [model])):
                assert_indices_in_range(member)
                assert len(predict_values(member.tree_, table, 1)) == table.n_rows
            if kind in ENSEMBLES and model.schema_ == schema:
                assert len(model.predict(rows)) == len(model.apply(rows)) == len(rows)
    assert 30 < n_rejected < 100
