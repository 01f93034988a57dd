"""The CUDA schedules that only larger inputs select train the CPU's trees."""

import numpy as np
import pytest

from bench.gpu_parity import CASES, make_data
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.training.tree.verification import find_difference
from gputree_kernels.backends.cuda.arguments import SMALL_BLOCK
from gputree_kernels.backends.cuda.histogram_build import MIN_SHARE_ROWS
from gputree_kernels.backends.cuda.presorted import PARTITION_TILE_LENGTH


def assert_equals_cpu_tree(model, *data):
    expected = model.set_params(device="cpu").fit(*data).tree_
    assert find_difference([model.set_params(device="cuda").fit(*data).tree_], [expected]) is None
    return expected


def get_group_sizes(gpu, kernel_name):
    return {
        config.group_threads for kernel, config, _ in gpu.kernels if kernel.__name__ == kernel_name
    }


@pytest.mark.parametrize("n_copies", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_histogram_shares_divide_nodes_and_feature_groups(gpu, n_copies):
    """Three copies of the columns are more than one group of features."""
    X, y, _ = make_data(CASES["two classes"], 4 * MIN_SHARE_ROWS + 1)
    X = np.hstack([np.roll(X, copy, axis=0) for copy in reversed(range(n_copies))])
    assert_equals_cpu_tree(DecisionTreeClassifier(max_depth=4, max_bins=16), X, y)
    assert "subtract_siblings" not in gpu.counters


def test_sorted_columns_with_several_unaligned_partition_tiles(gpu):
    X, y, _ = make_data(CASES["two classes"], 5 * PARTITION_TILE_LENGTH + 3)
    assert_equals_cpu_tree(DecisionTreeClassifier(max_depth=5), X, y)


@pytest.mark.parametrize(
    ("weights", "min_samples_leaf"),
    [(None, 1), pytest.param("fractional", 5, marks=pytest.mark.slow)],
)
def test_many_classes_are_searched_by_a_block_per_feature(gpu, weights, min_samples_leaf):
    data = make_data(CASES["10 classes"]._replace(n_classes=20, weights=weights), 3000)
    model = DecisionTreeClassifier(max_depth=4, max_bins=255, min_samples_leaf=min_samples_leaf)
    assert_equals_cpu_tree(model, *data)
    assert get_group_sizes(gpu, "search_classes_by_group") == {SMALL_BLOCK.group_threads}
    assert "search_bins" not in gpu.counters


@pytest.mark.slow
@pytest.mark.parametrize("n_categories", [2, 33, 300])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_categories_are_searched_by_a_warp_per_feature(gpu, estimator, n_categories):
    """Targets of 0 and 1 give many categories equal means, which are ordered by code."""
    rng = np.random.default_rng(n_categories)
    codes = rng.integers(n_categories, size=(2000, 3))
    y = (rng.random(len(codes)) < rng.random(n_categories)[codes[:, 0]] ** 2).astype(np.int64)
    X = np.where(rng.random(codes.shape) < 0.1, np.nan, codes).astype(np.float32)
    model = estimator(max_depth=5, max_bins=16, categorical_features=[0, 1])
    assert assert_equals_cpu_tree(model, X, y).feature[0] == 0
    assert {"search_categories_by_warp", "assign_categories_by_warp"} <= set(gpu.counters)
    assert "search_bins" not in gpu.counters
