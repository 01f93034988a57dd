"""Worked examples, edge cases and comparisons with scikit-learn for the non-default options."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from mixed_type_problems import assert_identical_trees, make_mixed_type_problem

parametrize_criteria = pytest.mark.parametrize("criterion", ["absolute_error", "poisson"])


def as_column(values):
    return np.array(values, np.float32)[:, None]


def make_alternating_weights(n_rows):
    return np.resize([1.0, 2.0], n_rows)


@pytest.mark.parametrize(
    ("criterion", "n_outputs", "parameters"),
    [
        ("absolute_error", 1, {"monotonic_cst": [1, -1, 0]}),
        ("absolute_error", 2, {"min_impurity_decrease": 0.01}),
        ("poisson", 1, {"min_impurity_decrease": 0.002}),
        ("poisson", 1, {"max_leaf_nodes": 9}),
        ("squared_error", 1, {"max_leaf_nodes": 9}),
        ("gini", 1, {"monotonic_cst": [-1, 1, 1], "max_leaf_nodes": 7}),
    ],
    ids=str,
)
def test_tree_matches_scikit_learn(criterion, n_outputs, parameters):
    for seed in range(5):
        problem = make_mixed_type_problem(
            criterion, seed, 400, n_outputs=n_outputs, weights="fractional"
        )
        limits = {"min_samples_leaf": 12, "max_depth": 5, **parameters}
        actual = problem.fit(**limits)
        expected = getattr(sklearn.tree, type(actual).__name__)(criterion=criterion, **limits)
        expected.fit(problem.X, problem.y, problem.weights)
        values = (model.tree_.value[model.apply(problem.X)] for model in (actual, expected))
        assert_allclose(*values, atol=1e-12)
        if (
            len(actual.tree_.bounds)
            and (actual.tree_.node_values[:, :1] == actual.tree_.bounds).any()
        ):
            continue  # scikit-learn's impurities ignore the clipping.
        assert_allclose(
            np.sort(actual.tree_.impurity), np.sort(expected.tree_.impurity), atol=1e-12
        )
        assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-12)


@parametrize_criteria
@pytest.mark.parametrize(
    "target_values",
    [(1e-9, 2e-9), (1e9, 1e9 + 1), (1, 2, 1e10, 1e10 + 1), (1e308, 1.7e308), (19.99,)],
)
def test_extreme_targets_are_fitted_exactly_with_the_fewest_leaves(criterion, target_values):
    y = np.repeat(target_values, 10)
    model = DecisionTreeRegressor(criterion=criterion).fit(
        as_column(range(len(y))), y, make_alternating_weights(len(y))
    )
    assert_array_equal(model.predict(as_column(range(len(y)))), y)
    assert model.get_n_leaves() == len(target_values)
    assert (model.tree_.impurity >= 0).all()


def test_a_leaf_predicts_the_median():
    model = DecisionTreeRegressor(criterion="absolute_error")
    assert model.fit(as_column([0] * 5), [100, 110, 120, 130, 500]).predict(as_column([0])) == 120


@pytest.mark.parametrize("factor", [1, 0.1, 0.3, 1 / 6, 0.7, 1e-12])
def test_balanced_weights_give_the_midpoint_of_the_medians(factor):
    model = DecisionTreeRegressor(criterion="absolute_error")
    model.fit(as_column([0] * 3), [0, 10, 20], factor * np.array([1, 2, 3]))
    assert model.predict(as_column([0])) == 15


def test_weighted_medians_equal_medians_of_repeated_samples():
    """Uniform weights use a different algorithm."""
    problem = make_mixed_type_problem(
        "absolute_error", n_rows=1000, missing_fraction=0.2, weights="integer"
    )
    problem = problem._replace(y=np.round(problem.y, 1))
    assert_identical_trees(
        problem.fit().tree_,
        problem.repeat_by_weight().fit().tree_,
        ignored_fields=("n_node_samples",),
    )


def test_a_poisson_split_never_predicts_zero():
    model = DecisionTreeRegressor(criterion="poisson")
    model.fit(as_column(range(6)), [0, 0, 0, 0, 3, 9], make_alternating_weights(6))
    assert model.tree_.threshold[0] == 4.5
    assert model.get_n_leaves() == 2


def test_fractional_mode_scales_gain_by_the_non_missing_fraction():
    # The Gini decrease is 0.5 on the non-missing samples, which are four of five.
    X, y = as_column([2, 3, 7, 8, np.nan]), [0, 0, 1, 1, 1]
    leaves = [
        DecisionTreeClassifier(missing="fractional", min_impurity_decrease=min_decrease)
        .fit(X, y)
        .get_n_leaves()
        for min_decrease in (0.4, 0.4001)
    ]
    assert leaves == [2, 1]


def test_fractional_mode_has_bounded_peak_memory():
    """Each level has 1.5 times the samples of the previous one.

    The presorted columns of the deepest level would total 700 MB.
    """
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 200), np.float32)
    y = X.sum(axis=1) > 0
    X[rng.random(X.shape) < 0.5] = np.nan
    model = DecisionTreeClassifier(missing="fractional", max_depth=12, n_jobs=1)
    model.fit(X[:50], y[:50])  # Keep JIT compilation out of the measurement.
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.get_n_leaves() > 1000
    assert peak < 250e6


def test_random_thresholds_are_uniform_between_the_extremes():
    x = np.linspace(0, 1, 2000) ** 3
    thresholds = [
        DecisionTreeRegressor(splitter="random", max_depth=1, random_state=seed)
        .fit(as_column(x), x, make_alternating_weights(2000))
        .tree_.threshold[0]
        for seed in range(300)
    ]
    assert kstest(thresholds, "uniform").pvalue > 0.01


def test_ordered_categories_split_in_their_order():
    grades = ["low", "middle", "high"]
    X = pd.DataFrame({"grade": pd.Categorical(grades * 4, grades, ordered=True)})
    model = DecisionTreeClassifier().fit(X, [0, 1, 0] * 4)
    assert model.tree_.threshold[~model.tree_.is_leaf].tolist() == [0.5, 1.5]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_hundreds_of_categories_are_partitioned_by_class(n_classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 250, 3000)
    y = rng.integers(0, n_classes, 250)[codes]
    X = np.hstack([as_column(codes), as_column(codes * 0)])
    model = DecisionTreeClassifier(categorical_features=[0])
    model.set_params(missing="surrogate" if n_classes == 2 else "learn").fit(
        X, y, make_alternating_weights(3000)
    )
    assert model.get_n_leaves() == n_classes
    assert model.score(X, y) == 1
