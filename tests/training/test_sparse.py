"""Training on a sparse matrix gives the model of its dense form, bit for bit."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import gputree
from bench.gpu_parity import compare_sparse, list_trees
from gputree.data.adapters import source
from gputree.training.tree.verification import find_difference


@pytest.fixture(autouse=True)
def keep_all_matrices_sparse(monkeypatch):
    monkeypatch.setattr(source, "MAX_DENSE_RATIO", 0)


def make_problem(seed, n_classes, dtype=np.float64, n_rows=400, n_columns=40):
    """Columns from empty to full, with ties, negative values, NaN and infinities."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) + rng.choice([-3, 0, 0, 3], n_columns)
    X[:, ::3] = X[:, ::3].round()
    X[:, 1] = 1 + rng.integers(0, 4, n_rows) * 1e-12  # Equal in float32.
    is_stored = rng.random(X.shape) < rng.choice([0, 0.01, 0.05, 0.3, 0.98, 1], n_columns)
    X[~is_stored] = 0
    y = X @ rng.standard_normal(n_columns) + rng.standard_normal(n_rows)
    X[rng.random(X.shape) < rng.choice([0, 0, 0.02, 0.3], n_columns) * (y > 0)[:, None]] = np.nan
    X[rng.integers(0, n_rows, 4), rng.integers(0, n_columns, 4)] = [np.inf, -np.inf] * 2
    if n_classes:
        y = y.argsort().argsort() * n_classes // n_rows
    return X.astype(dtype), y


def draw_options(seed):
    rng = np.random.default_rng(seed)
    choices = {
        "max_bins": [None, None, 2, 7, 255],
        "max_depth": [None, 5],
        "min_samples_leaf": [1, 1, 6],
        "max_features": [None, None, 1, 6, 30],
        "max_leaf_nodes": [None, None, 12],
    }
    return {name: values[rng.integers(len(values))] for name, values in choices.items()}


def assert_same_model(model, X, y, sample_weight=None, container=sp.csr_array):
    expected = list_trees(model.fit(X, y, sample_weight))
    actual = list_trees(model.fit(container(X), y, sample_weight))
    assert find_difference(actual, expected) is None


@pytest.mark.parametrize("n_classes", [0, 2, pytest.param(5, marks=pytest.mark.slow)])
def test_tree_equals_the_dense_tree(n_classes):
    estimator = gputree.DecisionTreeClassifier if n_classes else gputree.DecisionTreeRegressor
    for seed in range(40):
        X, y = make_problem(seed, n_classes)
        model = estimator(random_state=seed, **draw_options(seed))
        assert_same_model(model, X, y, container=[sp.csr_array, sp.csc_matrix][seed % 2])


def test_weighted_tree_equals_the_dense_tree():
    for seed in range(30):
        X, y = make_problem(seed, 2, np.float32)
        rng = np.random.default_rng(seed)
        weights = rng.integers(0, 4, len(y)) * (rng.random(len(y)) if seed % 2 else 1)
        options = draw_options(seed) | {"min_weight_fraction_leaf": 0.02 * (seed % 3 == 0)}
        model = gputree.DecisionTreeClassifier(random_state=seed, **options)
        assert_same_model(model, X, y, weights)


def test_forest_and_its_out_of_bag_score_equal_the_dense_ones():
    for seed in range(4):
        X, y = make_problem(seed, 2)
        model = gputree.RandomForestClassifier(20, oob_score=True, random_state=seed)
        expected = model.fit(X, y).oob_score_
        assert_same_model(model, X, y)
        assert model.oob_score_ == expected


def test_cross_validated_tree_and_its_explanations_equal_the_dense_ones():
    X, y = make_problem(0, 2)
    assert_same_model(model := gputree.DecisionTreeClassifier(ccp_alpha="cv"), X, y)
    matrix = sp.csr_array(X)
    assert_array_equal(model.explain(matrix), model.explain(X))
    assert str(model.rules(matrix, y)) == str(model.rules(X, y))
    recalibrated = [model.recalibrate(rows[:99], y[:99]).tree_ for rows in (matrix, X)]
    assert find_difference(recalibrated[:1], recalibrated[1:]) is None
    stump = gputree.DecisionTreeClassifier(min_samples_leaf=300).fit(matrix, y)
    assert_array_equal(stump.explain(matrix), stump.explain(X))


@pytest.mark.parametrize("n_classes", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_boosting_equals_dense_boosting(n_classes):
    estimator = getattr(gputree, "GradientBoosting" + ("Classifier" if n_classes else "Regressor"))
    for seed in range(20):
        options = draw_options(seed) | {"subsample": [1, 0.7][seed % 2], "n_estimators": 6}
        options |= {"n_iter_no_change": [None, None, 3][seed % 3], "l2_regularization": seed % 5}
        assert_same_model(estimator(random_state=seed, **options), *make_problem(seed, n_classes))


def test_automatic_boosting_and_its_predictions_equal_the_dense_ones():
    X, y = make_problem(1, 0, n_columns=20)
    assert_same_model(model := gputree.GradientBoostingRegressor(), X, y)
    matrix = sp.csr_array(X[:50])
    assert_array_equal(model.shap_values(matrix), model.shap_values(X[:50]))
    assert_array_equal(model.explain(matrix), model.explain(X[:50]))
    assert_array_equal(list(model.staged_predict(matrix)), list(model.staged_predict(X[:50])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "n_classes", "n_outputs", "options"),
    [
        ("DecisionTreeClassifier", 2, 1, {"splitter": "random"}),
        ("DecisionTreeClassifier", 4, 1, {"criterion": "entropy"}),
        ("DecisionTreeClassifier", 2, 1, {"criterion": "entropy"}),
        ("DecisionTreeClassifier", 3, 2, {}),
        ("DecisionTreeRegressor", 0, 2, {}),
        ("DecisionTreeRegressor", 4, 1, {"criterion": "poisson"}),
        ("DecisionTreeRegressor", 0, 1, {"monotonic_cst": [1, -1, 0, 1] * 10}),
        ("GradientBoostingRegressor", 0, 1, {"loss": "huber", "n_estimators": 4}),
        (
            "GradientBoostingRegressor",
            0,
            1,
            {"l1_regularization": 2, "max_features_per_tree": 0.5, "n_estimators": 4},
        ),
    ],
)
def test_other_options_give_the_dense_model(estimator, n_classes, n_outputs, options):
    for seed in range(25):
        X, y = make_problem(seed, n_classes)
        y = y if n_outputs == 1 else np.column_stack([y, y**2 % 3])
        model = getattr(gputree, estimator)(random_state=seed, **draw_options(seed), **options)
        assert_same_model(model, X, y)


@pytest.mark.slow
def test_cuda_gives_the_cpu_model(gpu):
    compare_sparse(1500, sp.csc_array)


def test_rows_longer_than_the_gather_scratch_give_the_dense_tree():
    rng = np.random.default_rng(0)
    X = np.zeros((2000, 12_000))
    X[:6], X[:, :3] = rng.random((6, 12_000)), rng.random((2000, 3))
    y = (X[:, 0] > 0.5) * 0.01
    y[:6] = 100 + rng.random(6)
    assert_same_model(gputree.DecisionTreeRegressor(), X, y)


def test_memory_follows_the_stored_values():
    rng = np.random.default_rng(0)
    matrix = sp.random_array((20_000, 50_000), density=2e-4, rng=rng, format="csr")
    y = matrix @ rng.standard_normal(50_000)
    model = gputree.GradientBoostingRegressor(n_estimators=2, min_samples_leaf=2).fit(matrix, y)
    tracemalloc.start()
    try:
        model.fit(matrix, y).predict(matrix)
        assert tracemalloc.get_traced_memory()[1] < 100 * matrix.nnz
    finally:
        tracemalloc.stop()


def test_matrix_without_stored_values_gives_one_leaf():
    y = np.arange(10.0)
    model = gputree.DecisionTreeRegressor().fit(sp.csr_array((10, 7)), y)
    assert model.get_n_leaves() == 1
    assert_array_equal(model.predict(sp.csr_array((2, 7))), [4.5, 4.5])


def test_integers_that_float64_would_merge_are_rejected():
    matrix = sp.csr_array(np.array([[0, 2**60], [0, 2**60 + 1], [0, 0]]))
    with pytest.raises(ValueError, match="Column 1 of X needs more precision"):
        gputree.DecisionTreeClassifier().fit(matrix, [0, 1, 0])
