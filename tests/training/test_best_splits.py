"""Every split is optimal, according to the brute-force reference and to scikit-learn."""

import numpy as np
import pytest
import sklearn.tree
from scipy.stats import chisquare

from reference import (
    LEAF,
    TASKS,
    Problem,
    assert_optimal_tree,
    assert_same_tree,
    make_random_problem,
    parametrize_modes,
)

pytestmark = parametrize_modes

parametrize_tasks = pytest.mark.parametrize("task", TASKS)
parametrize_criteria = pytest.mark.parametrize("task", ["gini-2", "entropy-3", "dyadic-targets"])
parametrize_weights = pytest.mark.parametrize("weights", [None, "integer", "fractional"])

STOPPING_CRITERIA = [
    {"max_depth": 1},
    {"max_depth": 4},
    {"min_samples_split": 15},
    {"min_samples_leaf": 2},
    {"min_samples_leaf": 11},
    {"min_weight_fraction_leaf": 1 / 16},
    {"min_weight_fraction_leaf": 0.5},
    {"min_impurity_decrease": 0.0123},
    {"max_depth": 5, "min_samples_leaf": 3, "min_impurity_decrease": 0.0045},
]


@parametrize_tasks
@parametrize_weights
@pytest.mark.parametrize("has_missing", [False, True], ids=["complete", "missing"])
def test_fully_grown_tree_is_optimal(task, weights, has_missing, mode):
    for seed in range(2):
        problem = make_random_problem(
            task, seed, n_rows=70, weights=weights, has_missing=has_missing
        )
        assert_optimal_tree(problem.fit(**mode), problem)


@parametrize_tasks
@parametrize_weights
def test_large_node_splits_are_optimal(task, weights, mode):
    """Gain bounds prune tiles of candidates only in nodes with many candidates."""
    problem = make_random_problem(task, n_rows=6000, weights=weights, has_missing=True)
    assert_optimal_tree(problem.fit(max_depth=3, **mode), problem)


@parametrize_criteria
@pytest.mark.parametrize("min_samples_leaf", [1, 700])
def test_large_node_splits_are_optimal_on_noise(task, min_samples_leaf, mode):
    """Without a signal the best threshold can be at any position, including the extremes."""
    problem = make_random_problem(task, n_rows=5000)
    problem = problem._replace(y=np.random.default_rng(1).permutation(problem.y))
    assert_optimal_tree(
        problem.fit(max_depth=4, min_samples_leaf=min_samples_leaf, **mode), problem
    )


@parametrize_tasks
@parametrize_weights
def test_large_node_splits_are_optimal_with_near_ties(task, weights, mode):
    """Long runs of one target make the bounds tight, and near-duplicate features almost tie."""
    rng = np.random.default_rng(0)
    problem = make_random_problem(task, n_rows=4000, weights=weights)
    X = np.arange(4000)[:, None] + rng.standard_normal((4000, 6)) * [6, 5, 4, 3, 2, 1]
    run_indices = np.searchsorted(np.sort(rng.integers(0, 4000, 12)), np.arange(4000))
    problem = problem._replace(X=X.astype(np.float32), y=problem.y[run_indices])
    assert_optimal_tree(problem.fit(max_depth=3, **mode), problem)


@parametrize_criteria
def test_tie_breaking_across_tiles(task, mode):
    """The targets are a palindrome, so each threshold ties with its mirror image."""
    half = make_random_problem(task, n_rows=2500)
    x = np.arange(5000, dtype=np.float32)
    problem = half._replace(X=np.column_stack([x, x]), y=np.concatenate([half.y, half.y[::-1]]))
    assert_optimal_tree(problem.fit(max_depth=3, **mode), problem)


@parametrize_criteria
@pytest.mark.parametrize("dtype", [np.float64, np.int16, np.int64])
@pytest.mark.parametrize(("n_rows", "max_depth"), [(100, None), (4000, 3)])
def test_splits_are_optimal_for_each_dtype(task, dtype, n_rows, max_depth, mode):
    problem = make_random_problem(task, n_rows=n_rows, has_missing=dtype is np.float64, dtype=dtype)
    assert_optimal_tree(problem.fit(max_depth=max_depth, **mode), problem)


@parametrize_criteria
@parametrize_weights
@pytest.mark.parametrize("parameters", STOPPING_CRITERIA, ids=str)
def test_splits_are_optimal_under_stopping_criteria(task, weights, parameters, mode):
    problem = make_random_problem(task, seed=3, n_rows=96, weights=weights, has_missing=True)
    assert_optimal_tree(problem.fit(**parameters, **mode), problem)


@parametrize_criteria
def test_splits_are_optimal_with_ties_and_special_values(task, mode):
    rng = np.random.default_rng(0)
    values = np.array([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan], np.float32)
    for n_rows in np.tile(np.arange(1, 21), 3):
        X, y = rng.choice(values, (n_rows, 2)), rng.integers(0, 3, n_rows)
        problem = Problem(X, y, criterion=TASKS[task][0])
        assert_optimal_tree(problem.fit(**mode), problem)


def test_reference_rejects_a_suboptimal_tree(mode):
    """The splits and node statistics are valid, but a better feature was withheld from `fit`."""
    problem = make_random_problem("gini-2")
    model = problem._replace(X=problem.X * np.float32([1, 1, 1, 1, 0])).fit(max_depth=1, **mode)
    problem.X[:, 4] = problem.y
    with pytest.raises(AssertionError, match="but the best is"):
        assert_optimal_tree(model, problem)


@pytest.mark.parametrize("task", ["gini-2", "gini-20", "entropy-3", "real-targets"])
@pytest.mark.parametrize("weights", [None, "fractional"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 4, "min_samples_leaf": 30},
        {"min_samples_split": 0.1, "min_samples_leaf": 0.02},
        {"min_weight_fraction_leaf": 0.03, "min_impurity_decrease": 0.002},
    ],
    ids=str,
)
def test_same_tree_as_scikit_learn_without_ties(task, weights, parameters, mode):
    problem = make_random_problem(task, n_rows=3000, weights=weights)
    problem = problem._replace(X=problem.X[:, :4])
    actual = problem.fit(**parameters, **mode)
    expected = getattr(sklearn.tree, type(actual).__name__)(
        criterion=problem.criterion, **parameters
    )
    expected.set_params(random_state=0).fit(problem.X, problem.y, problem.weights)

    for name in ("children_left", "children_right", "feature", "n_node_samples"):
        np.testing.assert_array_equal(
            getattr(actual.tree_, name), getattr(expected.tree_, name), name
        )
    for name in ("threshold", "value", "impurity", "weighted_n_node_samples"):
        np.testing.assert_allclose(
            getattr(actual.tree_, name), getattr(expected.tree_, name), 1e-6, 1e-12, err_msg=name
        )
    np.testing.assert_allclose(
        actual.feature_importances_, expected.feature_importances_, atol=1e-9
    )


@parametrize_criteria
def test_max_features_selects_the_best_threshold_of_a_sampled_feature(task, mode):
    problem = make_random_problem(task, has_missing=True)
    assert_optimal_tree(problem.fit(max_features=2, random_state=0, **mode), problem)


def test_max_features_is_determined_by_random_state(mode):
    problem = make_random_problem("gini-2", n_rows=500)
    first, same_seed, other_seed = (
        problem.fit(max_features=2, random_state=seed, **mode) for seed in (0, 0, 1)
    )
    assert_same_tree(first, same_seed)
    assert not np.array_equal(first.tree_.feature, other_seed.tree_.feature)


def _make_duplicate_columns_problem(n_rows):
    """All features tie, so the first one sampled is selected."""
    problem = make_random_problem("real-targets", n_rows=n_rows)
    return problem._replace(X=np.tile(problem.X[:, :1], 6))


@pytest.mark.parametrize("max_features", [1, 3])
def test_max_features_samples_uniformly_across_nodes(max_features, mode):
    tree = (
        _make_duplicate_columns_problem(2000)
        .fit(max_features=max_features, random_state=0, **mode)
        .tree_
    )
    features = tree.feature[tree.children_left != LEAF]
    assert chisquare(np.bincount(features, minlength=6)).pvalue > 1e-4


def test_max_features_samples_uniformly_across_random_states(mode):
    problem = _make_duplicate_columns_problem(10)
    features = [
        problem.fit(max_depth=1, max_features=1, random_state=seed, **mode).tree_.feature[0]
        for seed in range(300)
    ]
    assert chisquare(np.bincount(features, minlength=6)).pvalue > 1e-4


def test_max_features_samples_without_replacement(mode):
    """Three of four distinct features always include one of the two best."""
    y = np.repeat([0, 1], 8)
    X = np.column_stack([np.roll(y, shift) for shift in (3, 0, 2, 1)]).astype(np.float32)
    roots = {
        Problem(X, y).fit(max_depth=1, max_features=3, random_state=seed, **mode).tree_.feature[0]
        for seed in range(100)
    }
    assert roots == {1, 3}


@pytest.mark.parametrize("constant", [7, np.nan])
def test_max_features_skips_constant_features(constant, mode):
    X = np.full((40, 30), constant, np.float32)
    X[:, 17] = np.arange(40)
    y = np.arange(40) // 4 % 2
    for seed in range(5):
        model = Problem(X, y).fit(max_features=1, random_state=seed, **mode)
        np.testing.assert_array_equal(model.predict(X), y)
