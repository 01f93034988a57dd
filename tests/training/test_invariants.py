"""The engine's invariants: exact splits, threshold semantics, determinism and sample weights."""

import numpy as np
import pytest

from reference import (
    LEAF,
    MISSING_VALUE_ARRAYS,
    SPLIT_ARRAYS,
    TREE_ARRAYS,
    assert_optimal_tree,
    assert_same_tree,
    make_random_problem,
    parametrize_modes,
)

pytestmark = parametrize_modes

parametrize_tasks = pytest.mark.parametrize(
    "task", ["gini-2", "gini-20", "entropy-3", "real-targets"]
)
parametrize_weights = pytest.mark.parametrize("weights", [None, "integer", "fractional"])

ARRAYS_EXCEPT_SAMPLE_COUNTS = [name for name in TREE_ARRAYS if name != "n_node_samples"]
ARRAYS_EXCEPT_WEIGHTS = [name for name in TREE_ARRAYS if name != "weighted_n_node_samples"]


class TestExactSplits:
    @parametrize_tasks
    def test_float64_values_that_are_equal_in_float32_are_separated(self, task, mode):
        problem = make_random_problem(task, has_missing=True, dtype=np.float64)
        problem = problem._replace(X=1 + np.round(problem.X) * np.finfo(np.float64).eps)
        assert_optimal_tree(problem.fit(**mode), problem)

    @parametrize_tasks
    @pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
    def test_splits_are_invariant_to_feature_scale(self, task, scale, mode):
        problem = make_random_problem(task, n_rows=500, has_missing=True, dtype=np.float64)
        scaled = problem._replace(X=problem.X * scale)
        arrays = [name for name in TREE_ARRAYS if name != "threshold"]
        assert_same_tree(scaled.fit(**mode), problem.fit(**mode), arrays)

    @pytest.mark.parametrize(("scale", "shift"), [(2.0**-400, 0), (2.0**400, 0), (1, 2.0**45)])
    def test_splits_are_invariant_to_target_scale_and_offset(self, scale, shift, mode):
        problem = make_random_problem("dyadic-targets", n_rows=500)
        transformed = problem._replace(y=problem.y * scale + shift)
        assert_same_tree(transformed.fit(**mode), problem.fit(**mode), SPLIT_ARRAYS)


def find_leaf(tree, row):
    node = 0
    while tree.children_left[node] != LEAF:
        x = float(row[tree.feature[node]])
        if np.isnan(x):
            goes_left = tree.missing_go_to_left[node]
        elif tree.splits_on_blank[node]:
            goes_left = not tree.missing_go_to_left[node]
        else:
            goes_left = x <= tree.threshold[node]
        node = tree.children_left[node] if goes_left else tree.children_right[node]
    return node


class TestThresholdSemantics:
    @pytest.mark.parametrize("fit_dtype", [np.float32, np.float64])
    @pytest.mark.parametrize("predict_dtype", [np.float32, np.float64])
    def test_prediction_at_and_adjacent_to_each_threshold(self, fit_dtype, predict_dtype, mode):
        problem = make_random_problem("real-targets", n_rows=200, has_missing=True, dtype=fit_dtype)
        model = problem.fit(**mode)
        tree, paths = model.tree_, model.decision_path(problem.X).toarray()
        rows = []
        for node in np.flatnonzero(tree.children_left != LEAF):
            threshold = predict_dtype(tree.threshold[node])
            for x in (
                np.nextafter(threshold, -np.inf),
                threshold,
                np.nextafter(threshold, np.inf),
                np.inf,
                np.nan,
            ):
                rows.append(problem.X[paths[:, node].argmax()].astype(predict_dtype))
                rows[-1][tree.feature[node]] = x

        leaves = [find_leaf(tree, row) for row in rows]
        np.testing.assert_array_equal(model.apply(np.array(rows)), leaves)
        np.testing.assert_array_equal(model.predict(np.array(rows)), tree.value[leaves, 0, 0])


class TestDeterminism:
    @parametrize_tasks
    @pytest.mark.parametrize(
        ("weights", "max_features"), [(None, None), ("fractional", None), (None, 2)]
    )
    def test_tree_is_invariant_to_n_jobs(self, task, weights, max_features, mode):
        problem = make_random_problem(task, n_rows=120_000, weights=weights, has_missing=True)
        parameters = {"max_depth": 12, "max_features": max_features, "random_state": 0, **mode}
        single_threaded = problem.fit(n_jobs=1, **parameters)
        for n_jobs in (2, 7):
            threaded = problem.fit(n_jobs=n_jobs, **parameters)
            assert_same_tree(threaded, single_threaded)
        np.testing.assert_array_equal(
            threaded.predict(problem.X), single_threaded.predict(problem.X)
        )

    @parametrize_tasks
    @parametrize_weights
    @pytest.mark.parametrize("max_features", [None, 2])
    def test_tree_is_invariant_to_row_order(self, task, weights, max_features, mode):
        problem = make_random_problem(task, n_rows=3000, weights=weights, has_missing=True)
        parameters = {"max_features": max_features, "random_state": 0, **mode}
        model = problem.fit(**parameters)
        for order in (np.random.default_rng(1).permutation(3000), np.argsort(problem.y)):
            reordered = problem.take(order).fit(**parameters)
            assert_same_tree(reordered, model)
            assert reordered.feature_importances_.tolist() == model.feature_importances_.tolist()

    @parametrize_tasks
    def test_tree_is_invariant_to_memory_layout(self, task, mode):
        problem = make_random_problem(task, n_rows=1000, has_missing=True)
        model = problem.fit(**mode)
        for X in (np.asfortranarray(problem.X), np.repeat(problem.X, 2, axis=1)[:, ::2]):
            assert_same_tree(problem._replace(X=X).fit(**mode), model)

    @parametrize_tasks
    def test_the_random_state_is_unused_when_nothing_is_sampled(self, task, mode):
        problem = make_random_problem(task, n_rows=500)
        assert_same_tree(problem.fit(random_state=0, **mode), problem.fit(random_state=1, **mode))


class TestSampleWeights:
    @parametrize_tasks
    @pytest.mark.parametrize(
        "parameters",
        [
            {},
            {"max_features": 2, "random_state": 0},
            {"min_weight_fraction_leaf": 0.01, "min_impurity_decrease": 0.001},
        ],
        ids=str,
    )
    def test_integer_sample_weight_equals_repeated_samples(self, task, parameters, mode):
        problem = make_random_problem(task, n_rows=3000, weights="integer", has_missing=True)
        repeated = problem.take(np.repeat(np.arange(3000), problem.weights.astype(int)))
        expected = repeated._replace(weights=None).fit(**parameters, **mode)
        assert_same_tree(problem.fit(**parameters, **mode), expected, ARRAYS_EXCEPT_SAMPLE_COUNTS)

    @parametrize_tasks
    @pytest.mark.parametrize("weights", ["integer", "fractional"])
    def test_zero_sample_weight_equals_removed_samples(self, task, weights, mode):
        problem = make_random_problem(task, n_rows=1000, weights=weights, has_missing=True)
        problem.weights[::3] = 0
        if task == "real-targets":
            problem.y[::3] = 1e100
        filtered = problem.take(problem.weights > 0)
        assert_same_tree(problem.fit(**mode), filtered.fit(**mode))

    @parametrize_tasks
    @pytest.mark.parametrize("factor", [2.0**-70, 2.0**70])
    def test_tree_is_invariant_to_power_of_two_weight_scale(self, task, factor, mode):
        problem = make_random_problem(task, n_rows=1000, weights="fractional", has_missing=True)
        scaled = problem._replace(weights=problem.weights * factor)
        assert_same_tree(scaled.fit(**mode), problem.fit(**mode), ARRAYS_EXCEPT_WEIGHTS)

    @parametrize_tasks
    def test_weight_scale_changes_only_rounding(self, task, mode):
        problem = make_random_problem(task, n_rows=2000, weights="fractional", has_missing=True)
        model = problem.fit(min_samples_leaf=40, **mode)
        scaled = problem._replace(weights=problem.weights * 0.3).fit(min_samples_leaf=40, **mode)
        assert_same_tree(scaled, model, (*SPLIT_ARRAYS, *MISSING_VALUE_ARRAYS))
        np.testing.assert_allclose(scaled.tree_.value, model.tree_.value, rtol=1e-9, atol=1e-9)

    def test_class_weight_equals_sample_weight_per_class(self, mode):
        problem = make_random_problem("gini-3", n_rows=500, weights="integer")
        sample_weighted = problem._replace(
            weights=problem.weights * np.array([1, 5, 0.25])[problem.y]
        )
        class_weighted = problem.fit(class_weight={0: 1, 1: 5, 2: 0.25}, **mode)
        assert_same_tree(class_weighted, sample_weighted.fit(**mode))
