"""Trees on mixed-type data have optimal splits and satisfy the engine's invariants.

Each case in `CASES` compiles separate kernels, so there are few, and each combines several options.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array, csr_array

from mixed_type_definitions import predict_reference
from mixed_type_problems import assert_identical_trees, make_mixed_type_problem
from mixed_type_reference import assert_best_first, assert_optimal_mixed_type_tree

N_CATEGORIES = (3, 6)
MULTIWAY = {"categorical_split": "multiway"}
# name: (criterion, problem options, estimator parameters)
CASES = {
    "surrogate": ("gini", {"n_categories": N_CATEGORIES}, {"missing": "surrogate"}),
    "fractional": ("gini", {"n_categories": N_CATEGORIES}, {"missing": "fractional"}),
    "three classes": ("gini", {"n_categories": N_CATEGORIES, "n_classes": 3}, {}),
    "multiway ratio": ("gain_ratio", {"n_categories": N_CATEGORIES}, MULTIWAY),
    "monotonic medians": (
        "absolute_error",
        {"n_categories": N_CATEGORIES},
        {"monotonic_cst": [1, -1, 0, 0, 0]},
    ),
    "monotonic poisson": ("poisson", {}, {"monotonic_cst": [1, -1, 0], "missing": "fractional"}),
    "random": ("squared_error", {}, {"splitter": "random"}),
    "two outputs": ("squared_error", {"n_outputs": 2}, {}),
}
LIMITS = [
    {},
    {"min_weight_fraction_leaf": 0.04, "max_surrogates": 1},
    {"min_impurity_decrease": 0.003, "min_samples_split": 9, "max_surrogates": 0},
    {"max_features": 2, "min_category_size": 10, "max_depth": 4},
]
parametrize_cases = pytest.mark.parametrize("name", CASES)
# In the other cases, non-integer weights would compile kernels for wider histograms.
FRACTIONAL_WEIGHT_CASES = [
    "fractional",
    "monotonic medians",
    "monotonic poisson",
    "random",
    "two outputs",
]


def make_case(name, seed=0, n_rows=70, weights="integer"):
    criterion, options, parameters = CASES[name]
    problem = make_mixed_type_problem(
        criterion, seed, n_rows, missing_fraction=0.2, weights=weights, **options
    )
    return problem, {"random_state": seed, **parameters}


def predict_values(model, X):
    return getattr(model, "predict_proba", model.predict)(X).reshape(X.shape[0], -1)


def make_test_rows(problem):
    """Shuffle each column, and add missing values and unseen categories."""
    rng = np.random.default_rng(0)
    X = rng.permuted(problem.X, axis=0)
    X[rng.random(X.shape) < 0.1] = np.nan
    X[rng.random(X.shape) < 0.05] = 77
    return X


@parametrize_cases
@pytest.mark.parametrize("limits", LIMITS, ids=["none", "weight", "gain", "max_features"])
def test_splits_are_optimal(name, limits):
    for seed in range(4):
        weights = "fractional" if seed % 2 and name in FRACTIONAL_WEIGHT_CASES else "integer"
        problem, parameters = make_case(name, seed, weights=weights)
        full_model = problem.fit(**parameters, **limits)
        gains = assert_optimal_mixed_type_tree(full_model, problem)
        for n_leaves in (2, 7):
            limited = problem.fit(**parameters, **limits, max_leaf_nodes=n_leaves)
            assert_best_first(limited, full_model, gains)


@pytest.mark.parametrize("name", ["monotonic medians", "monotonic poisson", "two outputs"])
def test_splits_are_optimal_under_min_samples_leaf(name):
    problem, parameters = make_case(name, n_rows=150)
    assert_optimal_mixed_type_tree(problem.fit(min_samples_leaf=4, **parameters), problem)


@pytest.mark.parametrize(("name", "n_categories"), [("surrogate", 14), ("three classes", 12)])
def test_subset_split_is_optimal_with_many_categories(name, n_categories):
    criterion, options, parameters = CASES[name]
    options = {
        **options,
        "n_categories": (n_categories,) * 2,
        "missing_fraction": 0.1,
        "weights": "integer",
    }
    problem = make_mixed_type_problem(criterion, n_rows=150, **options)
    problem.X[:, :3] = 0
    assert_optimal_mixed_type_tree(problem.fit(max_depth=2, **parameters), problem)


@parametrize_cases
def test_predictions_match_the_reference(name):
    problem, parameters = make_case(name, n_rows=400)
    model, X = problem.fit(**parameters), make_test_rows(problem)
    assert_allclose(predict_values(model, X), predict_reference(model, X), atol=1e-12)
    assert_array_equal(predict_values(model, csr_array(X)), predict_values(model, X))
    assert_identical_trees(
        problem._replace(X=csc_array(problem.X)).fit(**parameters).tree_, model.tree_
    )


@pytest.mark.parametrize("name", ["monotonic medians", "monotonic poisson"])
@pytest.mark.parametrize(("column", "direction"), [(0, 1), (1, -1)])
def test_predictions_are_monotonic_with_missing_values_in_other_features(name, column, direction):
    problem, parameters = make_case(name, seed=2, n_rows=600)
    X = make_test_rows(problem)[:100].repeat(60, axis=0)
    X[:, column] = np.tile(np.linspace(-6, 6, 60), 100)
    differences = direction * np.diff(problem.fit(**parameters).predict(X).reshape(100, 60))
    assert differences.min() > -1e-14 and differences.max() > 0


@parametrize_cases
def test_tree_is_invariant_to_row_order_and_n_jobs(name):
    problem, parameters = make_case(name, n_rows=30_000)
    shuffled = problem.take(np.random.default_rng(1).permutation(30_000))
    single_threaded = problem.fit(n_jobs=1, max_depth=7, **parameters)
    assert_identical_trees(
        shuffled.fit(n_jobs=5, max_depth=7, **parameters).tree_, single_threaded.tree_
    )


@pytest.mark.parametrize("name", ["fractional", "monotonic poisson"])
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 30}, {"max_features": 2}], ids=str)
def test_growing_in_subtree_tasks_gives_the_same_tree(name, limits, monkeypatch):
    problem, parameters = make_case(name, n_rows=600, weights="fractional")
    full_model = problem.fit(**parameters, **limits)
    monkeypatch.setattr("gputree.training.tree.tasks.MIN_TASK_VALUES", 1000)
    subtree_model = problem.fit(**parameters, **limits)
    # A reverted split leaves its node with the rounded sum of its leaves' class weights.
    assert_identical_trees(subtree_model.tree_, full_model.tree_, ignored_fields=("leaf_classes",))
    assert_allclose(subtree_model.tree_.value, full_model.tree_.value, rtol=1e-12)


@pytest.mark.parametrize("name", ["surrogate", "fractional", "monotonic medians"])
def test_one_bin_per_value_equals_exact_mode(name):
    for n_rows in (70, 5000):
        problem, parameters = make_case(name, n_rows=n_rows)
        problem.X[:, 0] = np.round(problem.X[:, 0] * 15)
        binned = problem.fit(max_bins=255, **parameters)
        assert_identical_trees(binned.tree_, problem.fit(**parameters).tree_)


@pytest.mark.parametrize("name", ["surrogate", "monotonic medians"])
def test_prediction_reproduces_the_training_partition_with_few_bins(name):
    problem, parameters = make_case(name, n_rows=2000)
    model = problem.fit(max_bins=7, **parameters)
    leaves, sample_counts = np.unique(
        model.apply(problem.X[problem.weights > 0]), return_counts=True
    )
    assert_array_equal(leaves, np.flatnonzero(model.tree_.is_leaf))
    assert_array_equal(sample_counts, model.tree_.n_node_samples[leaves])


@parametrize_cases
def test_zero_sample_weight_equals_removed_samples(name):
    problem, parameters = make_case(name, n_rows=500)
    problem.X[problem.weights == 0, -1] = 99
    filtered = problem.take(problem.weights > 0)
    assert_identical_trees(problem.fit(**parameters).tree_, filtered.fit(**parameters).tree_)


def test_missing_values_in_zero_weight_samples_are_ignored():
    problem, parameters = make_case("monotonic poisson", n_rows=500)
    problem.weights[np.isnan(problem.X).any(axis=1)] = 0
    filtered = problem.take(problem.weights > 0)
    assert_identical_trees(problem.fit(**parameters).tree_, filtered.fit(**parameters).tree_)


@parametrize_cases
def test_integer_sample_weight_equals_repeated_samples(name):
    """The minimum leaf weight makes sample-count limits inactive.

    Surrogates are disabled because they count samples too.
    """
    problem, parameters = make_case(name, n_rows=1000)
    parameters["max_surrogates"] = 0
    problem.weights[0] = 2
    repeated = problem.repeat_by_weight()
    # One sample keeps weight 2, so that both fits use the weighted kernels.
    repeated = repeated.take(slice(1, None))._replace(
        weights=np.r_[2, np.ones(len(repeated.y) - 2)]
    )
    weighted, expected = (
        variant.fit(min_weight_fraction_leaf=0.02, **parameters) for variant in (problem, repeated)
    )
    if parameters.get("missing") == "fractional":  # Sample fractions are rounded.
        assert_array_equal(weighted.tree_.threshold, expected.tree_.threshold)
        assert_allclose(weighted.tree_.value, expected.tree_.value, rtol=1e-12)
    else:
        assert_identical_trees(weighted.tree_, expected.tree_, ignored_fields=("n_node_samples",))


@pytest.mark.parametrize("name", FRACTIONAL_WEIGHT_CASES)
def test_extreme_values_and_weights_give_finite_results(name):
    problem, parameters = make_case(name, n_rows=200)
    problem.X[::9, 0], problem.X[1::9, 0], problem.X[:, 2] = (
        np.inf,
        -np.inf,
        problem.X[:, 2] * 1e-40,
    )
    problem.weights[:] = np.logspace(-12, 13, 200)
    model = problem.fit(**parameters)
    assert np.isfinite(predict_values(model, problem.X)).all()
    assert (model.tree_.impurity >= 0).all() and (model.tree_.weighted_n_node_samples > 0).all()
    assert model.feature_importances_.sum() == pytest.approx(1)
