"""The fast paths for many features, few values and many categories match the general paths."""

import numpy as np
import pandas as pd
import pytest
from numba import njit

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from gputree.model import layouts
from gputree.model.predictor import get_predictor
from gputree.training.splitters import factory, unsorted
from gputree_kernels.core.sorting import get_sort_scratch_length, sort_keys
from gputree_kernels.predict.general import GeneralLayout
from reference import assert_optimal_tree, assert_same_tree, make_random_problem


def make_wide_problem(task, dtype=np.float32):
    """Most features are constant in most nodes, so nodes must resample features."""
    problem = make_random_problem(task, n_rows=900, has_missing=True, dtype=dtype)
    rare = np.random.default_rng(0).random((900, 55)) < 0.01
    return problem._replace(X=np.hstack([rare, problem.X], dtype=dtype))


@pytest.mark.parametrize(
    ("task", "dtype"), [("gini-2", "f4"), ("gini-3", "f8"), ("real-targets", "f4")]
)
@pytest.mark.parametrize("max_features", [1, 5])
def test_per_node_sort_matches_presorted_splitter(task, dtype, max_features, monkeypatch):
    problem = make_wide_problem(task, dtype)
    parameters = {"max_features": max_features, "random_state": 3}
    model = problem.fit(**parameters)
    assert_optimal_tree(model, problem)
    monkeypatch.setattr(unsorted, "SORT_COST", 1000)
    assert_same_tree(model, problem.fit(**parameters))


def test_per_node_sort_separates_values_that_are_equal_in_float32(monkeypatch):
    problem = make_wide_problem("gini-3", "f8")
    problem = problem._replace(X=np.where(problem.X > 0, 1 + problem.X * 1e-9, problem.X))
    model = problem.fit(max_features=5, random_state=3)
    monkeypatch.setattr(unsorted, "SORT_COST", 1000)
    assert_same_tree(model, problem.fit(max_features=5, random_state=3))


@pytest.mark.parametrize("order", "CF")
def test_unsorted_random_thresholds_match_presorted_ones(order, monkeypatch):
    problem = make_wide_problem("gini-2")
    problem = problem._replace(X=np.array(problem.X, order=order))
    problem.X[:20, -1], problem.X[20:40, -1] = np.inf, -np.inf
    options = {"splitter": "random", "max_features": 9, "min_samples_leaf": 2, "random_state": 3}
    model = problem.fit(**options)
    monkeypatch.setattr(factory, "supports_unsorted_search", lambda *_: False)
    assert_same_tree(model, problem.fit(**options))


def assert_same_forest(X, y, disable_fast_path):
    forest = RandomForestClassifier(5, max_features=3, random_state=0)
    estimators = forest.fit(X, y).estimators_
    disable_fast_path()
    for actual, expected in zip(estimators, forest.fit(X, y).estimators_, strict=True):
        assert_same_tree(actual, expected)


def test_per_node_sort_forest_matches_presorted_forest(monkeypatch):
    X, y, *_ = make_wide_problem("gini-2")
    assert_same_forest(X, y, lambda: monkeypatch.setattr(unsorted, "SORT_COST", 1000))


@pytest.mark.parametrize("n_rare", [0, 300], ids=["few values", "rare values outside the sample"])
def test_low_cardinality_forest_matches_exact_forest(n_rare, monkeypatch):
    X, y, *_ = make_random_problem("gini-2", n_rows=2 * factory.SAMPLE_ROWS, has_missing=True)
    X[:, 0] = np.round(X[:, 0] / 100)
    X[1 : 2 * n_rare : 2, 0] = np.arange(n_rare) / 1000
    assert factory._has_low_cardinality_sample(factory.Table((X,), *X.shape))
    assert_same_forest(X, y, lambda: monkeypatch.setattr(factory, "MAX_DISTINCT_VALUES", 0))


def test_sort_keys_matches_numpy():
    def sort(keys, start, stop, ignored_bits, scratch):
        sort_keys(keys, start, stop, ignored_bits, scratch)

    sort, rng = njit(sort, boundscheck=True), np.random.default_rng(0)
    for n in [*range(70), 500, 20_000]:
        for codes in (
            rng.integers(-(2**31), 2**31, n),
            rng.choice([-(2**31), 0, 2**31 - 1], n),
            np.abs(np.arange(n) - n // 2),
        ):
            for ignored_bits in (0, 32):
                unsorted = np.concatenate([[5], codes << 32 | rng.permutation(n), [-5]])
                keys = unsorted.copy()
                sort(keys, 1, n + 1, ignored_bits, np.empty(get_sort_scratch_length(n), np.int64))
                assert [keys[0], keys[-1]] == [5, -5]
                assert (np.sort(keys) == np.sort(unsorted)).all()
                assert (keys[1:-1] >> ignored_bits == np.sort(unsorted[1:-1]) >> ignored_bits).all()


def test_categories_are_ordered_by_means_that_differ_in_the_last_bits():
    rng = np.random.default_rng(0)
    ranks, codes = rng.permutation(300), np.arange(301)
    X = pd.DataFrame({"shop": pd.Categorical(codes), "x": np.zeros(301)})
    y = np.append(1 + ranks * 2.0**-52, 0)
    # min_samples_leaf prevents isolating the outlier, so the category order decides the split.
    model = DecisionTreeRegressor(max_depth=1, min_samples_leaf=100, categorical_split="subset")
    model.fit(X, y)
    leaves = model.apply(X)
    assert (leaves[:-1] == leaves[-1]).tolist() == (ranks < 99).tolist()


def test_category_bitsets_and_lists_predict_the_same_leaves(monkeypatch):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(-1, 700, (2, 3000)), rng.standard_normal((2, 3000))
    X, X_new = (
        pd.DataFrame({"shop": pd.Categorical.from_codes(column_codes, range(700)), "x": values})
        for column_codes, values in zip(codes, np.where(x > 1.5, np.nan, x * 1e30), strict=True)
    )
    y = (codes[0] % 7 < 3) ^ (x[0] > 0.5) ^ (rng.random(3000) < 0.2)
    bitset_model = DecisionTreeClassifier().fit(X, y)
    leaves = bitset_model.apply(X_new)
    assert get_predictor(bitset_model.tree_).layout.bits is not None
    monkeypatch.setattr(layouts, "SUBSET_WORDS", -(10**9))
    list_model = DecisionTreeClassifier().fit(X, y)
    assert isinstance(get_predictor(list_model.tree_).layout, GeneralLayout)
    assert (leaves == list_model.apply(X_new)).all()
