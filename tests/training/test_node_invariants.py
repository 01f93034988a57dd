"""Leaf sizes, impurities under monotonic constraints, and best-first order at any target scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gputree import DecisionTreeRegressor, RandomForestClassifier
from mixed_type_definitions import compute_loss
from mixed_type_problems import (
    CLASS_CRITERIA,
    MixedTypeProblem,
    assert_identical_trees,
    make_mixed_type_problem,
)
from mixed_type_reference import assert_optimal_mixed_type_tree


def make_weighted_problem(seed, sample_count=70):
    problem = make_mixed_type_problem(
        "gini", seed, sample_count, n_categories=(3, 6), missing_fraction=0.3
    )
    return problem._replace(weights=np.random.default_rng(seed).choice([1.0, 10.0], sample_count))


@pytest.mark.parametrize("min_samples_leaf", [1, 2, 5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_bins": 8},
        {"max_leaf_nodes": 12},
        {"categorical_split": "multiway"},
        {"max_features": 2},
    ],
    ids=str,
)
def test_min_samples_leaf_holds_for_fractional_samples(min_samples_leaf, options):
    for seed in range(25):
        model = make_weighted_problem(seed).fit(
            missing="fractional", min_samples_leaf=min_samples_leaf, random_state=seed, **options
        )
        assert model.tree_.n_node_samples.min() >= min_samples_leaf
        assert model.get_n_leaves() >= 3


def test_fractional_splits_are_optimal_under_min_samples_leaf():
    for seed in range(4):
        problem = make_weighted_problem(seed)._replace(categorical_features=())
        assert_optimal_mixed_type_tree(
            problem.fit(missing="fractional", min_samples_leaf=2), problem
        )


def test_min_samples_leaf_holds_in_a_forest():
    X, y, *_ = make_weighted_problem(0, 200)
    forest = RandomForestClassifier(10, missing="fractional", min_samples_leaf=2, random_state=0)
    assert min(tree.tree_.n_node_samples.min() for tree in forest.fit(X, y)) == 2


@pytest.mark.parametrize(
    "criterion", ["squared_error", "absolute_error", "poisson", "gini", "entropy"]
)
def test_impurity_is_the_loss_about_the_clipped_prediction(criterion):
    X = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(20, axis=0)
    values = np.repeat([2, 12, 16, 16], 20)
    is_classifier, offsets = criterion in CLASS_CRITERIA, np.arange(80) % 20
    y = (offsets < values) * 1 if is_classifier else values + (offsets - 9.5) / 5
    weights = np.resize([1.0, 2.0], 80)
    model = MixedTypeProblem(X, y, weights, criterion).fit(monotonic_cst=[1, 0])
    targets = np.eye(2)[y] if is_classifier else y[:, None]
    for estimator in (model, model.recalibrate(X, y, weights)):
        tree, node_weights = estimator.tree_, estimator.decision_path(X).toarray().T * weights
        assert (tree.node_values[:, :1] == tree.bounds).any()
        expected = [
            compute_loss(criterion, targets, sample_weights, value) / sample_weights.sum()
            for sample_weights, value in zip(node_weights, tree.node_values, strict=True)
        ]
        assert_allclose(tree.impurity, expected, rtol=1e-9)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("scale", [1e-300, 1e-165, 1e155, 1e300])
def test_best_first_order_does_not_depend_on_the_target_scale(criterion, scale):
    X = np.arange(8, dtype=np.float32).reshape(-1, 1)
    y = np.array([1, 1, 2, 2, 100, 100, 130, 130.0])
    model = DecisionTreeRegressor(criterion=criterion, max_leaf_nodes=3)
    model.fit(X, y * scale, np.resize([1.0, 2.0], 8))
    assert_array_equal(model.tree_.threshold[~model.tree_.is_leaf], [3.5, 5.5])


def test_best_first_order_is_unaffected_by_an_extreme_outlier():
    X = np.arange(9, dtype=np.float32).reshape(-1, 1)
    y = np.array([0, 0, 1, 1, 100, 100, 110, 110, 1e300])
    tree = DecisionTreeRegressor(max_leaf_nodes=4).fit(X, y, np.resize([1.0, 2.0], 9)).tree_
    assert_array_equal(tree.threshold[~tree.is_leaf], [7.5, 3.5, 5.5])


def test_a_gpu_gives_the_same_leaf_sizes_and_impurities(gpu):
    problem = make_weighted_problem(0)._replace(criterion="absolute_error", categorical_features=())
    problem = problem._replace(y=problem.y + np.linspace(0, 1, len(problem.y)))
    options = {"missing": "fractional", "min_samples_leaf": 2, "monotonic_cst": [1, -1, 1, -1, 0]}
    assert_identical_trees(*(problem.fit(device=name, **options).tree_ for name in ("cuda", "cpu")))
