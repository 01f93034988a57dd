"""Validation and encoding of targets, sample weights and class weights."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.class_weight import compute_sample_weight

from gputree.data.targets import encode_classes, match_classes, read_regression_targets
from gputree.data.weights import apply_class_weights, read_sample_weights

NAN = np.nan


@pytest.mark.parametrize(
    "y",
    [
        np.array([True, False, True]),
        np.array([7, 7]),
        np.array([127, -128, 0], dtype=np.int8),
        np.array([3, 1, 2], dtype=np.int32),
        np.array([2**64 - 1, 2**64 - 2], dtype=np.uint64),
        np.array([5, -0.0, 0.0, -2], dtype=np.float16),
        np.array([1e300, 1.0]),
        np.array([0, 2] * 2000 + [1]),
        np.array([0, 10**9] * 2000 + [5, 10**10]),
        np.array(["b", "a"] * 2000 + ["c", ""]),
        np.array([b"b", b"a"]),
        np.array(["b", "a", "b"], dtype=object),
        np.array(["2025-02-01", "2025-01-01"], dtype="M8[D]"),
    ],
    ids=lambda y: f"{y.dtype}-{len(y)}",
)
def test_class_encoding_agrees_with_sorting(y):
    y.flags.writeable = False
    (classes,), class_indices = encode_classes(y, len(y))
    expected_classes, expected_indices = np.unique(y, return_inverse=True)
    assert_array_equal(classes, expected_classes, strict=True)
    assert_array_equal(class_indices, expected_indices.astype(np.int32), strict=True)


parametrize_containers = pytest.mark.parametrize(
    "make_container",
    [
        list,
        lambda y: np.array(y, dtype=object),
        pd.Series,
        lambda y: pd.Series(y).convert_dtypes(),
        lambda y: pd.Series(y, dtype="category"),
        pd.Categorical,
        lambda y: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(y))),
        pl.Series,
        lambda y: pl.Series(pa.array(y).dictionary_encode()),
        pa.array,
        lambda y: pa.chunked_array([pa.array(y)[:1], pa.array(y)[1:]]),
        lambda y: pa.chunked_array([pa.array(y).dictionary_encode()]),
    ],
)


@parametrize_containers
@pytest.mark.parametrize("y", [["no", "maybe", "no"], [30, 10, 30], [True, False, True]])
def test_class_labels_are_read_from_any_container(make_container, y):
    (classes,), class_indices = encode_classes(make_container(y), 3)
    assert classes.tolist() == [y[1], y[0]]
    assert type(classes.tolist()[0]) is type(y[0])
    assert class_indices.tolist() == [1, 0, 1]


@parametrize_containers
@pytest.mark.parametrize("y", [["a", None, "b"], [1, None, 2], [True, None, False]])
def test_missing_label_raises_in_any_container(make_container, y):
    with pytest.raises(ValueError, match="y contains NaN"):
        encode_classes(make_container(y), 3)


def test_unused_categories_are_not_classes():
    categories = ["z", "unused", "a"]
    in_pandas = pd.Series(pd.Categorical(["z", "a"], categories))
    for y in (
        in_pandas,
        pl.Series(["z", "a"], dtype=pl.Enum(categories)),
        pa.chunked_array([in_pandas]),
    ):
        (classes,), class_indices = encode_classes(y, 2)
        assert (classes.tolist(), class_indices.tolist()) == (["a", "z"], [1, 0])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.0], "continuous"),
        ([1e6 + 0.5, 1.0], "continuous"),
        (np.array([0.5, 1], dtype=object), "continuous"),
        (["a", 1], "mixes"),
        (["a", NAN], "NaN"),
        (np.array(["NaT", "2025"], dtype="M8[Y]"), "missing"),
        (pd.Series(["a"]), "2 rows and y has 1"),
    ],
)
def test_invalid_class_labels_raise(y, message):
    with pytest.raises(ValueError, match=message):
        encode_classes(y, 2)


@pytest.mark.parametrize("read", [encode_classes, read_regression_targets])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "None"),
        ([1, NAN], "NaN"),
        ([1, None], "NaN"),
        (pd.Series([1, None], dtype="Int64"), "NaN"),
        (np.ma.masked_equal([1, 2], 2), "missing"),
        ([1, -np.inf], "infinity"),
        ([1j, 2j], "complex"),
        ([1, 2, 3], "2 rows and y has 3"),
        ([[1, 2], [3, NAN]], "NaN"),
        (np.zeros((2, 2, 2)), "1-D or 2-D"),
        (np.zeros((2, 0)), "no columns"),
    ],
)
def test_invalid_targets_raise(read, y, message):
    with pytest.raises(ValueError, match=message):
        read(y, 2)


@parametrize_containers
def test_regression_targets_and_weights_are_read_from_any_container(make_container):
    for read in (read_regression_targets, read_sample_weights):
        assert_array_equal(read(make_container([3, 1, 2]), 3), np.array([3.0, 1, 2]), strict=True)


def test_text_is_not_a_regression_target():
    with pytest.raises(ValueError, match="y holds text"):
        read_regression_targets(["1", "2"], 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make_container", [np.array, pd.DataFrame, pl.DataFrame])
def test_column_vector_is_one_output(make_container):
    y = make_container(np.array([[4], [5]]))
    assert read_regression_targets(y, 2).tolist() == [4, 5]
    assert encode_classes(y, 2)[1].tolist() == [0, 1]


@pytest.mark.parametrize("make_container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_output_has_separate_classes(make_container):
    classes, class_indices = encode_classes(
        make_container({"a": ["y", "x", "y"], "b": [30, 10, 20]}), 3
    )
    assert [output_classes.tolist() for output_classes in classes] == [["x", "y"], [10, 20, 30]]
    assert_array_equal(class_indices, np.array([[1, 2], [0, 0], [1, 1]], np.int32), strict=True)
    assert class_indices.flags.c_contiguous
    assert match_classes(make_container({"a": ["y"], "b": [20.0]}), 1, classes).tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="'40', which is not in classes_"):
        match_classes(make_container({"a": ["y"], "b": [40]}), 1, classes)
    with pytest.raises(ValueError, match=r"1 output.* fitted on 2"):
        match_classes(["y"], 1, classes)


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 2, 1: 1}, {5: 1, 6: 0.5, 7: 3}]])
def test_class_weights_of_several_outputs_agree_with_scikit_learn(class_weight):
    y = np.array([[0, 5], [0, 6], [1, 7], [0, 7], [0, 7]])
    combined = apply_class_weights(class_weight, *encode_classes(y, 5), None)
    assert_array_equal(combined, compute_sample_weight(class_weight, y))


def test_scalar_sample_weight_is_broadcast():
    weights = read_sample_weights(0.5, 3)
    assert weights.tolist() == [0.5] * 3
    assert weights.flags.c_contiguous


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1e-300], "negative"),
        (-1, "negative"),
        ([1, NAN], "NaN"),
        ([1, np.inf], "infinity"),
        ([0, 0], "zero for every row"),
        ([1e308, 1e308], "adds up"),
        ([1], "has 1"),
        ([[1], [1]], "1-D"),
        (["1", "2"], "text"),
    ],
)
def test_invalid_sample_weight_raises(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        read_sample_weights(weights, 2)


@pytest.mark.parametrize(
    "class_weight", ["balanced", {}, {"a": 3}, {"a": 0, "b": 2, "c": 0.5, "absent": 9}]
)
def test_class_weights_agree_with_scikit_learn(class_weight):
    y = np.array(list("abbccc"))
    weights = np.arange(6.0)
    combined = apply_class_weights(class_weight, *encode_classes(y, 6), weights)
    assert_array_equal(combined, compute_sample_weight(class_weight, y) * np.arange(6))
    assert_array_equal(weights, np.arange(6))


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ({0: -1}, "negative"),
        ([{}, {}], "one dict for each output"),
        ({0: NAN}, "finite"),
        ({0: "1"}, "finite"),
        ({0: 0, 1: 0}, "zero for every row"),
        ({0: 1, "1": 2}, r"names \['1'\].*omits \[1\]"),
    ],
)
def test_invalid_class_weight_raises(class_weight, message):
    with pytest.raises(ValueError, match=f"class_weight.*{message}"):
        apply_class_weights(class_weight, *encode_classes([0, 1], 2), None)
