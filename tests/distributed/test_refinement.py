"""`RefinementSplitter` grows the tree of a single process. Threads stand in for the workers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
from sklearn.base import clone

from edge_case_problems import make_edge_case_problem
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.data.table import take_rows
from gputree.distributed.compression import compress_message, decompress_message
from gputree.training.splitters import refinement_search
from gputree.training.state.communicator import Communicator, Shard
from gputree.training.state.weights import WeightStatistics
from mixed_type_problems import assert_identical_trees, make_mixed_type_problem

slow = pytest.mark.slow


class ThreadCommunicator(Communicator):
    is_distributed = True

    def __init__(self, rank, values, barrier):
        self._rank, self._values, self._barrier = rank, values, barrier
        self.message_sizes = []

    def allreduce(self, value, combine):
        arrays = value if isinstance(value, tuple | list) else [value]
        self.message_sizes.append(sum(map(np.size, arrays)))
        self._values[self._rank] = compress_message(value)
        self._barrier.wait()
        # Each rank reduces in another order.
        values = self._values[self._rank :] + self._values[: self._rank]
        result = reduce(combine, map(decompress_message, values))
        self._barrier.wait()
        return result

    def allreduce_sum(self, value):
        return self.allreduce(value, lambda first, second: first + second)


def assert_sharded_fit_is_identical(model, X, y, weights=None, seed=0, devices=("cpu",) * 3):
    """Shard the rows unevenly, at random or by a column. Return the sizes of a rank's messages."""
    config, metadata = model._prepare_fit(X, y, weights)
    rng = np.random.default_rng(seed)
    rows = np.arange(len(X)) if config.weights is None else np.flatnonzero(config.weights)
    rows = rows[X[rows, 0].argsort()] if seed % 2 else rng.permutation(rows)
    stops = np.sort(rng.choice(np.arange(1, len(rows)), len(devices) - 1, replace=False))
    statistics = None if config.weights is None else WeightStatistics.from_weights(config.weights)
    values, barrier = [None] * len(devices), threading.Barrier(len(devices))
    communicators = [ThreadCommunicator(rank, values, barrier) for rank in range(len(devices))]

    def fit_shard(communicator, shard_rows, device):
        shard_config = config._replace(
            table=take_rows(config.table, shard_rows),
            targets=config.targets[shard_rows],
            weights=None if config.weights is None else config.weights[shard_rows],
            shard=Shard(communicator, None, statistics, (), len(rows)),
        )
        shard_model = clone(model).set_params(n_jobs=1, device=device)
        try:
            shard_model._fit_prepared(shard_config, metadata)
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            barrier.abort()
            raise
        return shard_model.tree_

    with ThreadPoolExecutor(len(devices)) as threads:
        trees = list(threads.map(fit_shard, communicators, np.split(rows, stops), devices))
    expected = clone(model).fit(X, y, weights).tree_
    for tree in trees:
        assert_identical_trees(tree, expected)
    return communicators[0].message_sizes


@pytest.mark.parametrize(
    ("task", "weights"),
    [
        ("gini-2", None),
        ("gini-3", None),
        pytest.param("real-targets", "fractional", marks=slow),
        pytest.param("entropy-2", "fractional", marks=slow),
        pytest.param("entropy-20", "integer", marks=slow),
        pytest.param("dyadic-targets", None, marks=slow),
    ],
)
@pytest.mark.parametrize("seed", range(10))
def test_edge_case_columns(task, weights, seed, monkeypatch):
    problem = make_edge_case_problem(task, weights, seed)
    if seed % 3 == 0:  # Divide the passes into parts.
        monkeypatch.setattr(refinement_search, "MAX_PASS_ELEMENTS", 20 * len(problem.X))
    options = [
        {},
        {"max_features": 1, "max_depth": 6, "random_state": seed},
        {"max_leaf_nodes": 20, "min_weight_fraction_leaf": 0.02},
        {"min_samples_leaf": 1 if weights else 7, "max_depth": 7},
    ][seed % 4]
    is_regression = problem.criterion == "squared_error"
    estimator = DecisionTreeRegressor if is_regression else DecisionTreeClassifier
    model = estimator(criterion=problem.criterion, **options)
    assert_sharded_fit_is_identical(model, problem.X, problem.y, problem.weights, seed)


@pytest.mark.parametrize(
    ("criterion", "problem_options", "parameters"),
    [
        ("gini", {}, {}),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("gini", {}, {"missing": "surrogate"}),
                ("gini", {"weights": "fractional", "n_classes": 4}, {"min_samples_leaf": 5}),
                ("gini", {"n_outputs": 2}, {}),
                ("gini", {}, {"monotonic_cst": [1, -1, -1, 0, 0]}),
                ("poisson", {}, {}),
                ("squared_error", {"n_outputs": 2}, {}),
                ("squared_error", {}, {"monotonic_cst": [-1, 1, 1, 0, 0]}),
                ("squared_error", {"weights": "fractional"}, {"missing": "surrogate"}),
            ]
        ),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_categories_and_missing_values(criterion, problem_options, parameters, seed):
    problem = make_mixed_type_problem(
        criterion, seed, 1500, n_categories=(4, 9), missing_fraction=0.15, **problem_options
    )
    model = problem.make_estimator(max_depth=8, **parameters)
    assert_sharded_fit_is_identical(model, problem.X, problem.y, problem.weights, seed)


@slow
def test_float64_values_that_float32_cannot_distinguish():
    rng = np.random.default_rng(0)
    ranks = rng.integers(-2000, 2000, (3000, 3))
    X = np.column_stack([1 + ranks[:, 0] * 2.0**-52, ranks[:, 1] * 5e-324, ranks[:, 2] * 8e304])
    y = ranks.sum(axis=1) + rng.normal(0, 900, len(X)) > 0
    assert_sharded_fit_is_identical(DecisionTreeClassifier(), X, y)


def test_exchanged_fraction_of_the_rows_falls_without_any_signal():
    rng, fractions = np.random.default_rng(0), []
    for n_rows in (160_000, 2_560_000):
        X, y = rng.random((n_rows, 2), np.float32), rng.integers(2, size=n_rows)
        sizes = assert_sharded_fit_is_identical(DecisionTreeClassifier(max_depth=1), X, y)
        fractions.append(sum(sizes) / n_rows)
    assert fractions[1] < fractions[0] / 2 < 0.5


def test_message_size_is_bounded_if_no_bound_prunes(monkeypatch):
    """Each value has both labels, so every threshold has a gain of 0."""
    monkeypatch.setattr(refinement_search, "MAX_PASS_ELEMENTS", 2000)
    X, y = np.arange(40_000, dtype=np.float32).reshape(-1, 1) // 2, np.arange(40_000) % 2
    sizes = assert_sharded_fit_is_identical(DecisionTreeClassifier(max_depth=1), X, y)
    assert max(sizes) < 5000 < len(X) < sum(sizes)


@slow
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_a_gpu_worker_and_a_cpu_worker_agree(criterion, gpu):
    problem = make_mixed_type_problem(criterion, n_rows=400, missing_fraction=0.1)
    model = problem.make_estimator(max_depth=3, device="cpu")
    assert_sharded_fit_is_identical(model, problem.X, problem.y, devices=("cuda", "cpu"))
    assert any(kernel.__name__ == "assign_sub_bins" for kernel, *_ in gpu.kernels)


@pytest.mark.parametrize("seed", range(20))
def test_compression_is_lossless(seed):
    rng = np.random.default_rng(seed)
    shape = [(5000,), (700, 3), (40, 50), (9, 20, 8)][seed % 4]
    limit = 2 ** int(rng.choice([7, 8, 15, 16, 31, 32, 62]))
    array = rng.integers(-limit * (seed % 3 == 0), limit + seed % 2, shape)
    array *= rng.random(shape) < rng.choice([0, 0.01, 1])
    actual, scalar = decompress_message(compress_message((array, 3)))
    np.testing.assert_array_equal(actual, array, strict=True)
    assert scalar == 3
