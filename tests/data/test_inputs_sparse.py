"""A sparse matrix gives the same model and predictions as its dense equivalent."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.data.adapters import sparse
from gputree.data.schema import NUMERIC_COLUMN, Schema


def make_noncanonical_matrix(dtype=np.float64):
    """Unsorted rows with duplicates, explicit zeros and, among floats, NaN and infinities."""
    rng = np.random.default_rng(0)
    choices = [0, 1, 2, 5] + ([np.nan, np.inf] if np.dtype(dtype).kind == "f" else [])
    values = rng.choice(choices, 1800).astype(dtype)
    return sp.csr_array((values, rng.integers(0, 30, 1800), np.arange(301) * 6), shape=(300, 30))


Y = np.random.default_rng(1).integers(0, 3, 300)


def assert_same_predictions(model, matrix):
    dense = matrix.toarray()
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(model, method):
            assert_array_equal(getattr(model, method)(matrix), getattr(model, method)(dense))
    assert (model.decision_path(matrix) != model.decision_path(dense)).nnz == 0


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sparse, "CHUNK_ELEMENTS", 700)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("container", [sp.csr_array, sp.csr_matrix])
def test_each_sparse_format_predicts_as_dense(layout, container):
    matrix = container(make_noncanonical_matrix()).asformat(layout)
    model = DecisionTreeClassifier(max_depth=4).fit(matrix, Y)
    dense_model = DecisionTreeClassifier(max_depth=4).fit(matrix.toarray(), Y)
    assert_array_equal(model.tree_.threshold, dense_model.tree_.threshold)
    assert_same_predictions(model, matrix)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32, np.longdouble])
def test_each_dtype_predicts_as_dense_without_modifying_the_matrix(dtype):
    matrix = make_noncanonical_matrix(dtype)
    assert_same_predictions(DecisionTreeRegressor().fit(matrix.astype(float).toarray(), Y), matrix)
    matrix, original = make_noncanonical_matrix(dtype), make_noncanonical_matrix(dtype)
    DecisionTreeRegressor().fit(make_noncanonical_matrix(), Y).predict(matrix)
    assert_array_equal(matrix.indices, original.indices)
    assert_array_equal(matrix.data, original.data)


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_samples_leaf": 300},
        {"missing": "surrogate"},
        {"categorical_features": range(0, 30, 2)},
    ],
    ids=str,
)
def test_each_tree_type_predicts_as_dense(parameters):
    model = DecisionTreeClassifier(max_depth=4, **parameters).fit(make_noncanonical_matrix(), Y)
    assert_same_predictions(model, make_noncanonical_matrix())


def test_threads_preserve_row_order(monkeypatch):
    monkeypatch.setattr(sparse, "CHUNK_ELEMENTS", 20_000)
    model = DecisionTreeRegressor(n_jobs=3).fit(make_noncanonical_matrix(), Y)
    tall = make_noncanonical_matrix()[np.random.default_rng(2).integers(0, 300, 30_000)]
    assert_array_equal(model.predict(tall), model.predict(tall.toarray()))


def test_prediction_from_a_wide_matrix_takes_little_memory():
    matrix, n_columns = make_noncanonical_matrix(), 10**6
    model = DecisionTreeRegressor().fit(matrix, Y)
    expected = model.predict(matrix)
    model.tree_, model.schema_ = (
        replace(model.tree_, n_features=n_columns),
        Schema((NUMERIC_COLUMN,) * n_columns),
    )
    wide = sp.hstack([matrix, sp.eye(300, n_columns - 30, 5000)], format="csr")
    tracemalloc.start()
    try:
        assert_array_equal(model.predict(wide), expected)
        assert tracemalloc.get_traced_memory()[1] < wide.shape[0] * n_columns / 10
    finally:
        tracemalloc.stop()


def test_wrong_feature_count_raises():
    with pytest.raises(ValueError, match="X has 3 features"):
        DecisionTreeRegressor().fit(make_noncanonical_matrix(), Y).predict(sp.eye(3))
