"""Conversion of numeric arrays and data frames to a `Table`."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gputree.data.adapters.source import open_source
from gputree.data.encoding import read_prediction_table
from gputree.data.schema import NUMERIC_COLUMN, Schema
from input_tables import fit_encoding, parametrize_libraries, to_checked_array

NAN = np.nan
LARGE_INTEGER = 2**60
GRID = np.arange(24).reshape(6, 4)

parametrize_training = pytest.mark.parametrize("training", [True, False], ids=["fit", "predict"])


def read_table(X, training):
    if training:
        return fit_encoding(X)[0]
    source = open_source(X)
    return read_prediction_table(
        X, Schema((NUMERIC_COLUMN,) * len(source.column_names), source.names), "the model"
    )


def read_array(X, training=True):
    return to_checked_array(read_table(X, training))


@pytest.mark.parametrize("dtype", "?bBhHiIlLqQfd")
@pytest.mark.parametrize(
    "make_layout",
    [
        np.asarray,
        np.asfortranarray,
        lambda X: X[::-2, ::3],
        lambda X: np.broadcast_to(X[1], (3, 4)),
    ],
    ids=["rows", "columns", "strided", "broadcast"],
)
def test_numeric_arrays_are_not_copied(dtype, make_layout):
    X = make_layout(GRID.astype(dtype))
    assert np.shares_memory(read_table(X, training=True).blocks[0], X)
    assert_array_equal(read_array(X), X)


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, object, ">f4", ">f8", ">i2", ">u8"])
def test_other_numeric_arrays_are_converted(dtype):
    assert_array_equal(read_array(GRID.astype(dtype)), GRID)


def test_unaligned_array_is_converted():
    records = np.zeros(GRID.shape, dtype=[("flag", "u1"), ("value", "f8")])
    records["value"] = GRID
    assert not records["value"].flags.aligned
    assert_array_equal(read_array(records["value"]), GRID)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_array_subclasses_and_nested_lists_are_accepted(tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    mapped = np.load(tmp_path / "grid.npy", mmap_mode="r")
    assert np.shares_memory(read_table(mapped, training=True).blocks[0], mapped)
    for X in (mapped, np.matrix(GRID), GRID.tolist(), tuple(map(tuple, GRID)), np.ma.array(GRID)):
        assert_array_equal(read_array(X), GRID)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32, object])
def test_masked_elements_are_missing(dtype):
    mask = (GRID % 5 == 0) | (GRID % 4 == 3)
    X = np.ma.array(GRID.astype(dtype), mask=mask)
    assert_array_equal(read_array(X), np.where(mask, NAN, GRID))
    assert_array_equal(X.data, GRID)


def test_masked_elements_skip_the_precision_check():
    assert_array_equal(
        read_array(np.ma.masked_equal([[LARGE_INTEGER], [LARGE_INTEGER + 1]], LARGE_INTEGER + 1)),
        [[LARGE_INTEGER], [NAN]],
    )


def test_object_columns_keep_missing_values_and_infinities():
    X = [[None, Decimal("1.5")], [pd.NA, True], [np.inf, -np.inf]]
    assert_array_equal(read_array(X), [[NAN, 1.5], [NAN, 1], [np.inf, -np.inf]])


@parametrize_training
@parametrize_libraries
@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1, 2, 3], pa.int8()), [1, 2, 3]),
        (pa.array([2**24 + 1, None, 3], pa.int32()), [2**24 + 1, NAN, 3]),
        (pa.array([2**63, None, 3], pa.uint64()), [2.0**63, NAN, 3]),
        (pa.array([0.5, None, NAN], pa.float32()), [0.5, NAN, NAN]),
        (pa.array([True, False, True]), [1, 0, 1]),
        (pa.array([True, None, False]), [1, NAN, 0]),
        (pa.array([Decimal("1.25"), None, Decimal("-3")]), [1.25, NAN, -3]),
        (pa.array(np.array([1, NAN, 3], np.float16)), [1, NAN, 3]),
        (pa.array([None, None, None]), [NAN, NAN, NAN]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_numeric_frame_columns_are_converted(training, convert, repeats, column, expected):
    table = pa.table({"a": column, "b": [0.1, np.inf, 0.3]}).take(np.tile([0, 1, 2], repeats))
    frame = convert(table)
    assert read_table(frame, training=training).names == ("a", "b")
    rows = np.column_stack([expected, [0.1, np.inf, 0.3]])
    assert_array_equal(read_array(frame, training), np.tile(rows, (repeats, 1)))


@parametrize_training
@pytest.mark.parametrize("dtypes", [["Int64", "Float32", "boolean"], ["Int8"] * 3, ["Float64"] * 3])
def test_pandas_nullable_dtypes_give_nan(training, dtypes):
    frame = pd.DataFrame({str(i): pd.array([1, None, 0], dtype) for i, dtype in enumerate(dtypes)})
    assert_array_equal(read_array(frame, training), [[1] * 3, [NAN] * 3, [0] * 3])
    assert frame.isna().sum().tolist() == [1, 1, 1]


@parametrize_training
def test_large_frames_are_not_copied(training):
    X = np.ones((2000, 3), dtype=np.float32)
    (block,) = read_table(pd.DataFrame(X, copy=False), training=training).blocks
    assert np.shares_memory(block, X)

    for second_type in (np.float32, np.int16):
        columns = {"a": np.ones(2000, np.float32), "b": np.ones(2000, second_type)}
        for frame in (pd.DataFrame(columns, copy=False), pl.DataFrame(columns), pa.table(columns)):
            blocks = read_table(frame, training=training).blocks
            for block, column in zip(blocks, columns.values(), strict=True):
                assert np.shares_memory(block, column)


@parametrize_training
def test_only_string_column_labels_are_feature_names(training):
    assert read_table(pd.DataFrame({3: [1], 1: [0.5]}), training=training).names is None
    repeated = pd.DataFrame([[1, 0.5]], columns=["a", "a"])
    assert_array_equal(read_array(repeated, training), [[1, 0.5]])
    with pytest.raises(TypeError, match="column names"):
        read_table(pd.DataFrame({"a": [1], 1: [0.5]}), training=training)


@pytest.mark.parametrize(
    "X",
    [
        np.array([[0, LARGE_INTEGER], [1, LARGE_INTEGER + 1]]),
        np.array([[0, -LARGE_INTEGER], [1, -LARGE_INTEGER - 1]], dtype=">i8"),
        np.array([[0, 2**53], [1, 2**53 + 1]], dtype=np.uint64),
        np.ma.masked_equal([[0, LARGE_INTEGER], [1, LARGE_INTEGER + 1], [2, 2]], 2),
        [[0.5, LARGE_INTEGER], [1.5, LARGE_INTEGER + 1]],
        [[0, 10**30], [1, 10**30 + 1]],
        [[0, 10**400], [1, 0]],
        pd.DataFrame([[0, LARGE_INTEGER], [1, LARGE_INTEGER + 1]]),
    ],
)
def test_precision_error_names_the_column(X):
    with pytest.raises(ValueError, match=r"Column 1 .*precision"):
        read_table(X, training=True)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="longdouble is float64 here")
def test_longdouble_precision_loss_raises():
    X = np.array([[1], [1]], dtype=np.longdouble)
    X[1] += np.finfo(np.longdouble).eps
    with pytest.raises(ValueError, match=r"Column 0 .*precision"):
        read_table(X, training=True)


@parametrize_libraries
@pytest.mark.parametrize(
    "values",
    [
        [LARGE_INTEGER, LARGE_INTEGER + 1, 0],
        [LARGE_INTEGER, LARGE_INTEGER + 1, None],
        [Decimal(1), Decimal("1." + "0" * 20 + "1"), None],
    ],
)
def test_precision_is_checked_only_in_training(convert, values):
    frame = convert(pa.table({"a": [1.0, 2.0, 3.0], "id": values}))
    with pytest.raises(ValueError, match=r"Column 'id' .*precision"):
        read_table(frame, training=True)
    assert read_array(frame, training=False)[1, 1] == pytest.approx(float(values[1]))


def test_large_integers_that_stay_distinct_are_accepted():
    X = np.array([[LARGE_INTEGER + 1], [LARGE_INTEGER + 1], [LARGE_INTEGER + 4097], [3]])
    assert_array_equal(read_array(X), X.astype(np.float64))


@parametrize_training
@parametrize_libraries
@pytest.mark.parametrize("values", [[datetime.time(1), datetime.time(2)], [[1], [2, 3]]])
def test_unsupported_dtype_error_names_the_column(training, convert, values):
    with pytest.raises((TypeError, ValueError), match="Column 'bad' of X holds"):
        read_table(convert(pa.table({"good": [1, 2], "bad": values})), training=training)


@parametrize_training
def test_sparse_pandas_columns_are_densified(training):
    frame = pd.DataFrame(
        {"a": pd.arrays.SparseArray([1.0, NAN]), "b": pd.arrays.SparseArray([0, 2])}
    )
    assert_array_equal(read_array(frame, training), [[1, 0], [NAN, 2]])


@parametrize_training
@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([[1, {}]], TypeError, "Column 1 .* not a number"),
        ([[1, 2], [3]], ValueError, "X cannot be read as an array"),
        (np.array([[1j]]), ValueError, "complex"),
        ([["a"], [{}]], TypeError, "Column 0 .* unhashable"),
        ([["a"], [1j]], TypeError, "Column 0 .* a complex"),
        (scipy.sparse.eye(2) * 1j, ValueError, "complex"),
        (scipy.sparse.csr_array((0, 2)), ValueError, "empty"),
        (pl.LazyFrame({"a": [1]}), TypeError, "lazy"),
        (np.zeros((0, 2)), ValueError, "empty"),
        (pd.DataFrame({"a": []}), ValueError, "empty"),
        (pd.DataFrame(index=[0]), ValueError, "empty"),
        (pl.DataFrame(), ValueError, "empty"),
        (np.zeros(3), ValueError, "2-D"),
        (np.zeros((2, 2, 2)), ValueError, "2-D"),
        (pl.Series([1, 2]), ValueError, "2-D"),
        (None, ValueError, "2-D"),
    ],
)
def test_invalid_input_raises(training, X, error, message):
    with pytest.raises(error, match=message):
        read_table(X, training=training)


@parametrize_training
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@parametrize_libraries
def test_slices_with_nulls_are_read_on_both_sides_of_the_small_batch_limit(
    training, dtype, convert
):
    rng = np.random.default_rng(0)
    values, is_null = rng.integers(99, size=(2, 1100)).astype(dtype), rng.random((2, 1100)) < 0.2
    table = pa.table(
        {name: pa.array(values[index], mask=is_null[index]) for index, name in enumerate("ab")}
    )
    expected = np.where(is_null, NAN, values).T
    for rows in (slice(0, 9), slice(11, 1035), slice(11, 1036)):
        assert_array_equal(read_array(convert(table)[rows], training), expected[rows])
