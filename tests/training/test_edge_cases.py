"""Numerical edge cases that other tree libraries get wrong, and small worked examples."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

from gputree import export_text
from reference import (
    MISSING_VALUE_ARRAYS,
    SPLIT_ARRAYS,
    Problem,
    assert_same_tree,
    make_random_problem,
    parametrize_modes,
)

pytestmark = parametrize_modes

parametrize_criteria = pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
parametrize_float_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
parametrize_tasks = pytest.mark.parametrize("task", ["gini-3", "entropy-2", "real-targets"])

BINARY_LABELS = np.repeat([0, 1], 4)


def as_column(x):
    return np.asarray(x).reshape(-1, 1)


def fit_tree(x, y, criterion="gini", weights=None, **parameters):
    return Problem(as_column(x), np.asarray(y), weights, criterion).fit(**parameters)


def assert_fits_exactly(x, y, criterion="gini", **parameters):
    model = fit_tree(x, y, criterion, **parameters)
    np.testing.assert_array_equal(model.predict(as_column(x)), y)
    return model


def compute_children_impurity(tree):
    """The weighted mean impurity of the root's two children."""
    children = [tree.children_left[0], tree.children_right[0]]
    return np.average(tree.impurity[children], weights=tree.weighted_n_node_samples[children])


class TestPrecision:
    @pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float64])
    def test_integer_dates_beyond_float32_precision_are_separated(self, dtype, mode):
        model = assert_fits_exactly((20250703 + BINARY_LABELS).astype(dtype), BINARY_LABELS, **mode)
        assert model.tree_.threshold[0] == 20250703.5

    @pytest.mark.parametrize("start", [np.int64(2**60), np.int64(-(2**60)), np.uint64(2**63)])
    def test_integers_beyond_float64_precision_are_separated_or_rejected(self, start, mode):
        X = pd.DataFrame({"account": start + np.arange(8, dtype=start.dtype)})
        try:
            model = Problem(X, BINARY_LABELS).fit(**mode)
        except ValueError as error:
            assert "account" in str(error) and "precision" in str(error)
        else:
            np.testing.assert_array_equal(model.predict(X), BINARY_LABELS)

    def test_float32_input_is_compared_as_float64(self, mode):
        """The threshold 0.1 rounds up to the same float32 as the row does."""
        model = fit_tree([0.0, 0.2], [0, 1], **mode)
        assert model.predict(as_column(np.float32(0.1))) == [1]


class TestNoEpsilon:
    def test_tiny_feature_values_are_separated(self, mode):
        x = [1e-9, 2e-9, 3e-9, 4e-9, 5e-9, 6e-9, 7e-9, 8e-9]
        assert assert_fits_exactly(x, BINARY_LABELS, **mode).tree_.threshold[0] == 4.5e-9

    @pytest.mark.parametrize("scale", [1e-9, 1e-200, 5e-324, 1e200])
    def test_targets_of_any_magnitude_are_separated(self, scale, mode):
        model = assert_fits_exactly(np.arange(8.0), BINARY_LABELS * scale, "squared_error", **mode)
        assert model.get_n_leaves() == 2


class TestMidpoints:
    @parametrize_float_dtypes
    @pytest.mark.parametrize("start", [1.0, -1.0, 0.0, 0.1, 1e30])
    def test_threshold_separates_adjacent_floats(self, start, dtype, mode):
        low = dtype(start)
        # One midpoint rounds down to an even last bit and the next rounds up.
        for _ in range(2):
            high = np.nextafter(low, dtype(np.inf))
            model = assert_fits_exactly([low, high], [0, 1], **mode)
            assert float(low) <= model.tree_.threshold[0] < float(high)
            low = high

    @pytest.mark.parametrize(
        ("low", "high", "midpoint"),
        [(1.2e308, 1.6e308, 1.4e308), (-1.6e308, -1.2e308, -1.4e308), (-1.6e308, 1.6e308, 0)],
    )
    def test_midpoint_does_not_overflow(self, low, high, midpoint, mode):
        model = assert_fits_exactly([low, high], [0, 1], **mode)
        assert model.tree_.threshold[0] == pytest.approx(midpoint, rel=1e-15)

    def test_threshold_is_the_shortest_decimal(self, mode):
        assert fit_tree([0.1, 0.2], [0, 1], **mode).tree_.threshold[0] == 0.15

    @parametrize_float_dtypes
    @pytest.mark.parametrize(
        "x", [[-np.inf, np.inf], [-np.inf, 0, np.inf], [-np.inf, -1, 1, np.inf, np.nan]], ids=str
    )
    def test_infinities_are_ordered_values(self, x, dtype, mode):
        assert_fits_exactly(np.array(x, dtype), np.arange(len(x)), **mode)

    def test_infinities_are_separated_from_the_largest_floats(self, mode):
        largest = np.finfo(np.float64).max
        assert_fits_exactly([-np.inf, -largest, largest, np.inf], [0, 1, 0, 1], **mode)

    @parametrize_float_dtypes
    def test_signed_zeros_are_equal(self, dtype, mode):
        assert (
            fit_tree(np.repeat([-0.0, 0.0], 4).astype(dtype), BINARY_LABELS, **mode).get_n_leaves()
            == 1
        )


class TestCancellation:
    def test_small_target_difference_with_a_large_offset(self, mode):
        x = np.arange(40.0)
        tree = assert_fits_exactly(x, 1e9 + (x >= 13), "squared_error", **mode).tree_
        assert tree.threshold[0] == 12.5
        assert tree.impurity.tolist() == [pytest.approx(13 * 27 / 40**2), 0, 0]

    @pytest.mark.parametrize("offset", [1e10, 1e15])
    def test_small_target_differences_at_two_distant_offsets(self, offset, mode):
        y = np.repeat([0, 1, offset, offset + 1], 10)
        assert_fits_exactly(np.arange(40.0), y, "squared_error", max_depth=2, **mode)


class TestStopping:
    def test_constant_target_gives_one_leaf(self, mode):
        model = assert_fits_exactly(np.arange(200.0), np.full(200, 19.99), "squared_error", **mode)
        assert model.tree_.impurity.tolist() == [0]

    @parametrize_criteria
    def test_xor_is_learned_through_a_zero_gain_split(self, criterion, mode):
        X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
        model = Problem(X, y, criterion=criterion).fit(**mode)
        np.testing.assert_array_equal(model.predict(X), y)

    @pytest.mark.parametrize(
        ("criterion", "decrease"), [("squared_error", 0.25), ("gini", 0.5), ("entropy", 1.0)]
    )
    def test_min_impurity_decrease_is_inclusive(self, criterion, decrease, mode):
        for limit, n_leaves in ((decrease, 2), (decrease * (1 + 1e-12), 1)):
            model = fit_tree(
                np.arange(4.0), [0, 0, 1, 1], criterion, min_impurity_decrease=limit, **mode
            )
            assert model.get_n_leaves() == n_leaves


class TestTies:
    @pytest.mark.parametrize("criterion", ["gini", "squared_error"])
    @pytest.mark.parametrize("repeats", [1, 3, 1000, 20_000])
    def test_lowest_threshold_breaks_ties_across_tile_boundaries(self, criterion, repeats, mode):
        x, y = np.repeat([np.arange(8.0), [0, 1, 0, 0, 0, 1, 0, 0]], repeats, axis=1)
        assert fit_tree(x, y, criterion, max_depth=1, **mode).tree_.threshold[0] == 1.5


class TestWeights:
    @parametrize_tasks
    @pytest.mark.parametrize("weight", [1e-12, 0.3, 1e200])
    def test_uniform_sample_weight_equals_unweighted(self, task, weight, mode):
        problem = make_random_problem(task, n_rows=300, has_missing=True)
        weighted = problem._replace(weights=np.full(300, weight)).fit(**mode)
        arrays = (*SPLIT_ARRAYS, *MISSING_VALUE_ARRAYS, "value", "impurity")
        assert_same_tree(weighted, problem.fit(**mode), arrays)
        assert weighted.tree_.weighted_n_node_samples[0] == pytest.approx(300 * weight, abs=0)

    @pytest.mark.parametrize(
        ("task", "max_impurity"), [("gini-3", 2 / 3), ("entropy-2", 1), ("real-targets", 100)]
    )
    def test_weights_over_25_orders_of_magnitude(self, task, max_impurity, mode):
        weights = 10 ** np.random.default_rng(0).uniform(-12.5, 12.5, 300)
        problem = make_random_problem(task, n_rows=300)._replace(weights=weights)
        model = problem.fit(**mode)
        assert np.all((model.tree_.impurity >= 0) & (model.tree_.impurity <= max_impurity))
        assert np.all(model.tree_.weighted_n_node_samples > 0)
        assert np.all(model.feature_importances_ >= 0)
        assert model.feature_importances_.sum() == pytest.approx(1)
        # No positive weight rounds to zero, so a full tree fits even the minimum-weight sample.
        np.testing.assert_array_equal(model.predict(problem.X), problem.y)

    @parametrize_criteria
    def test_negative_sample_weight_raises(self, criterion, mode):
        with pytest.raises(ValueError, match=r"(?i)negative"):
            fit_tree(
                np.arange(8.0),
                BINARY_LABELS,
                criterion,
                np.array([1, 1, 1, -1e-30, 1, 1, 1, 1]),
                **mode,
            )


class TestMissingValues:
    @parametrize_float_dtypes
    @parametrize_criteria
    def test_split_on_missingness(self, criterion, dtype, mode):
        model = assert_fits_exactly(
            np.repeat([3, np.nan], 4).astype(dtype), BINARY_LABELS, criterion, **mode
        )
        assert model.tree_.splits_on_blank[0]
        assert model.predict(as_column([-np.inf, 1e30, np.inf])).tolist() == [0, 0, 0]

    @parametrize_float_dtypes
    def test_nan_sign_is_ignored(self, dtype, mode):
        assert (
            fit_tree(
                np.repeat([-np.nan, np.nan], 4).astype(dtype), BINARY_LABELS, **mode
            ).get_n_leaves()
            == 1
        )

    @pytest.mark.parametrize(
        ("y", "weights", "expected"),
        [
            ([0, 0, 0, 1], None, 0),
            ([0, 1, 1, 1], None, 1),
            ([0, 0, 1, 1], None, 1),
            ([0, 1, 1, 1], [5, 1, 1, 1], 0),
            ([0, 0, 0, 1], [0.1, 0.2, 0.1, 0.5], 1),
        ],
    )
    def test_unseen_missing_value_goes_to_the_child_with_more_weight(
        self, y, weights, expected, mode
    ):
        model = fit_tree(np.arange(4.0), y, weights=weights, **mode)
        assert model.predict(as_column(np.nan)) == [expected]


class TestColumns:
    def test_reordered_columns_are_matched_by_name_or_rejected(self, mode):
        X = pd.DataFrame({"rising": np.arange(8.0), "falling": -np.arange(8.0)})
        model = Problem(X, BINARY_LABELS).fit(**mode)
        try:
            predicted = model.predict(X[["falling", "rising"]])
        except ValueError as error:
            assert "order" in str(error)
        else:
            np.testing.assert_array_equal(predicted, BINARY_LABELS)


class TestExports:
    def test_text_export_shows_threshold_and_missing_value_branch(self, mode):
        text = export_text(fit_tree([0.0012, 0.0034, np.nan], [0, 1, 1], **mode))
        assert re.search(r"<= 0\.0023(?!\d)", text)
        assert "missing" in text

    def test_a_tree_deeper_than_the_recursion_limit(self, mode):
        x, y = np.arange(1500.0), np.arange(1500) % 2
        model = assert_fits_exactly(x, y, **mode)
        assert model.get_depth() == 1499
        assert export_text(model, max_depth=1500).count("<=") == 1499
        assert model.decision_path(as_column(x)).sum(axis=1).max() == 1500
        assert_same_tree(pickle.loads(pickle.dumps(model)), model)


class TestSize:
    def test_pickle_size_with_many_classes(self, mode):
        model = assert_fits_exactly(
            np.random.default_rng(0).random(2000), np.arange(2000) % 500, **mode
        )
        # Reading the dense values must not leave them in the pickle.
        assert model.tree_.value.shape == (model.tree_.node_count, 1, 500)
        assert len(pickle.dumps(model)) < 2_000_000


class TestWorkedExamples:
    def test_gini_split_of_six_incomes(self, mode):
        tree = fit_tree([5000, 6500, 8000, 12000, 20000, 35000], [0, 1, 0, 1, 1, 1], **mode).tree_
        assert tree.threshold[0] == 10000
        assert compute_children_impurity(tree) == pytest.approx(2 / 9)

    def test_separable_classes_give_pure_children(self, mode):
        tree = fit_tree([2, 3, 7, 8], [0, 0, 1, 1], **mode).tree_
        assert tree.threshold[0] == 5
        assert tree.impurity[0] - compute_children_impurity(tree) == 0.5

    @pytest.mark.parametrize(
        ("criterion", "impurity", "decrease"), [("entropy", 0.940, 0.152), ("gini", 0.459, 0.092)]
    )
    def test_impurity_decrease_of_nine_positives_and_five_negatives(
        self, criterion, impurity, decrease, mode
    ):
        x, y = np.repeat([0, 1], 7), np.repeat([1, 0, 1, 0], [6, 1, 3, 4])
        tree = fit_tree(x, y, criterion, **mode).tree_
        assert tree.impurity[0] == pytest.approx(impurity, abs=5e-4)
        assert tree.impurity[0] - compute_children_impurity(tree) == pytest.approx(
            decrease, abs=5e-4
        )

    def test_linear_target_has_two_tied_thresholds(self, mode):
        tree = fit_tree([1, 2, 3, 4, 5], [2, 4, 6, 8, 10], "squared_error", **mode).tree_
        assert tree.threshold[0] == 2.5
        assert 5 * compute_children_impurity(tree) == pytest.approx(10)

    def test_a_leaf_predicts_the_mean(self, mode):
        model = fit_tree(np.zeros(5), [100, 110, 120, 130, 500], "squared_error", **mode)
        assert model.predict(as_column(0.0)) == [192]
