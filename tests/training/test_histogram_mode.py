"""Histogram mode: its splits, its histogram pool and its memory use."""

import os
import re
import subprocess
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from gputree.data.table import Table
from gputree.training.quantization import SampleCounts, bin_table
from gputree.training.splitters import histogram_pool
from gputree.training.state.weights import simplify_weights
from gputree.training.tree.grower import TreeGrower
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.split.histogram import plan
from reference import (
    LEAF,
    TREE_ARRAYS,
    Problem,
    assert_optimal_tree,
    assert_same_tree,
    make_random_problem,
)

N_ROWS = 20_000
MIB = 2**20


def make_low_cardinality_problem(task, weights=None):
    """At most 255 values in a column."""
    problem = make_random_problem(task, n_rows=N_ROWS, weights=weights, has_missing=True)
    problem.X[:, 0] = np.round(problem.X[:, 0] / 40)
    return problem


def make_vanishing_classes_problem():
    problem = make_low_cardinality_problem("gini-20")
    return problem._replace(y=problem.y // 4 + 5 * np.digitize(problem.X[:, 1], [-2, 0, 1, 3]))


def make_two_scale_problem(weights=None):
    problem = make_low_cardinality_problem("real-targets", weights)
    return problem._replace(y=problem.y + 1e10 * (problem.X[:, 1] > 0))


def make_constant_columns_problem():
    problem = make_low_cardinality_problem("gini-2")
    return problem._replace(X=np.hstack([problem.X, np.zeros_like(problem.X)]))


# name: (problem factory, estimator parameters, expected events besides "built" and "subtracted")
CASES = {
    "two classes": (lambda: make_low_cardinality_problem("gini-2"), {}, set()),
    "many classes": (make_vanishing_classes_problem, {}, {"reindexed"}),
    "fractional weights": (
        lambda: make_low_cardinality_problem("entropy-3", "fractional"),
        {},
        set(),
    ),
    "rescaled targets": (make_two_scale_problem, {}, {"rescaled"}),
    "weights and a row limit": (
        lambda: make_two_scale_problem("integer"),
        {"min_samples_leaf": 7},
        {"rescaled"},
    ),
    "resampled features": (
        make_constant_columns_problem,
        {"max_features": 1, "random_state": 1},
        {"resampled"},
    ),
}


def fit_with_events(problem, **parameters):
    """Fit without a recorded program, and count the operations that the pool plans, by kind."""
    counts, run_block = Counter(), Frontier.run_block

    def count_plan(frontier, kernel, *arguments):
        run_block(frontier, kernel, *arguments)
        if kernel is plan.plan_batch:
            batch, nodes, read = arguments[-1], frontier.read_level().nodes, frontier.device.read
            status = read(batch.status)
            subtractions = read(batch.subtractions)[: status[plan.N_SUBTRACTIONS]]
            has_buffer = read(batch.buffers)[status[plan.FIRST_NODE] : status[plan.STOP_NODE]] >= 0
            counts.update(
                built=status[plan.N_CLEARED],
                subtracted=len(subtractions),
                reindexed=np.count_nonzero(subtractions[:, plan.RENUMBERED_CLASSES]),
                rescaled=np.count_nonzero(nodes["is_rescaled"] & (nodes["depth"] > 0)),
                resampled=int(nodes["candidate_start"].any() and has_buffer.any()),
                batched=int(status[plan.FIRST_NODE] > 0),
            )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Frontier, "run_block", count_plan)
        patch.setattr(TreeGrower, "is_recordable", lambda *_: False)
        return problem.fit(**parameters), counts


def limit_pool_size(monkeypatch, n_buffers):
    """Limit the pool to `n_buffers` histograms, and make even small nodes use it."""
    original_init = histogram_pool.HistogramPool.__init__

    def init_with_budget(self, data, binned, bin_offsets, layout, tuning, *sizes):
        budget = n_buffers * int(bin_offsets[-1]) * layout.stride * layout.dtype.itemsize
        tuning = tuning._replace(budget_bytes=budget, min_rows=32)
        original_init(self, data, binned, bin_offsets, layout, tuning, *sizes)

    monkeypatch.setattr(histogram_pool.HistogramPool, "__init__", init_with_budget)


@pytest.mark.parametrize("case", CASES)
class TestOneBinPerValueEqualsExactMode:
    def test_with_the_default_budget(self, case):
        make_problem, parameters, _ = CASES[case]
        problem = make_problem()
        model, events = fit_with_events(problem, max_bins=255, **parameters)
        assert_same_tree(model, problem.fit(**parameters))
        assert events["built"] or "max_features" in parameters

    @pytest.mark.parametrize("n_buffers", [0, 2, 3, 9])
    def test_with_a_small_pool(self, monkeypatch, case, n_buffers):
        make_problem, parameters, expected = CASES[case]
        problem = make_problem()
        limit_pool_size(monkeypatch, n_buffers)
        model, events = fit_with_events(problem, max_bins=255, n_jobs=4, **parameters)
        assert_same_tree(model, problem.fit(**parameters))
        assert_same_tree(model, problem.fit(max_bins=255, n_jobs=4, **parameters))
        assert bool(events["batched"]) == (n_buffers > 0)
        if n_buffers == 9:
            assert set(+events) >= {"subtracted", *expected}

    def test_with_a_small_pool_on_gpu(self, gpu, monkeypatch, case):
        make_problem, parameters, expected = CASES[case]
        problem, parameters = make_problem(), {"max_depth": 8, **parameters}
        limit_pool_size(monkeypatch, 9)
        model, events = fit_with_events(problem, max_bins=255, device="cuda", **parameters)
        assert_same_tree(model, problem.fit(device="cpu", **parameters))
        assert set(+events) >= {"subtracted", "batched", *expected}


@pytest.mark.parametrize("max_bins", [2, 255, 256, 65535])
def test_last_bin_and_missing_bin_can_be_split_off(max_bins):
    x = np.r_[np.arange(max_bins), np.nan, np.nan].astype(np.float32)
    for y in (x == max_bins - 1, np.isnan(x), ~(x < max_bins - 1)):
        problem = Problem(x.reshape(-1, 1), y.astype(int))
        model = problem.fit(max_bins=max_bins)
        assert model.get_n_leaves() == 2
        assert_same_tree(model, problem.fit())


def make_binned_problem(problem, max_bins):
    weights = simplify_weights(problem.weights)
    table = Table((problem.X,), *problem.X.shape)
    sample_weights = (weights.rows, weights.to_integers())
    bins, _ = bin_table(table, SampleCounts(*sample_weights), max_bins, CpuDevice(1))
    return problem._replace(X=np.where(np.isnan(problem.X), np.nan, bins.astype(np.float32)))


def assert_matches_binned_tree(model, problem, binned_problem, expected):
    assert_same_tree(model, expected, [name for name in TREE_ARRAYS if name != "threshold"])
    has_weight = slice(None) if problem.weights is None else problem.weights > 0
    leaves, tree = model.apply(problem.X[has_weight]), model.tree_
    np.testing.assert_array_equal(leaves, expected.apply(binned_problem.X[has_weight]))
    np.testing.assert_array_equal(
        np.bincount(leaves), tree.n_node_samples * (tree.children_left == LEAF)
    )


@pytest.mark.parametrize(
    ("task", "weights"),
    [("gini-2", None), ("gini-20", None), ("entropy-3", "fractional"), ("real-targets", "integer")],
)
class TestFewerBinsThanValues:
    @pytest.mark.parametrize("max_bins", [2, 7, 40])
    def test_each_split_is_the_best_boundary_between_bins(self, task, weights, max_bins):
        problem = make_random_problem(task, n_rows=200, weights=weights, has_missing=True)
        binned_problem = make_binned_problem(problem, max_bins)
        expected = binned_problem.fit(max_depth=5)
        assert_optimal_tree(expected, binned_problem)
        model = problem.fit(max_depth=5, max_bins=max_bins)
        assert_matches_binned_tree(model, problem, binned_problem, expected)

    @pytest.mark.parametrize("max_bins", [16, 255])
    def test_thresholds_reproduce_the_training_partition(self, task, weights, max_bins):
        problem = make_random_problem(task, n_rows=N_ROWS, weights=weights, has_missing=True)
        problem.X[:30, 0], problem.X[30:60, 0] = np.inf, -np.inf
        binned_problem = make_binned_problem(problem, max_bins)
        model = problem.fit(max_bins=max_bins)
        assert_matches_binned_tree(model, problem, binned_problem, binned_problem.fit())


# The limit counts private memory, but not the pages of a file that is mapped for reading.
FIT_UNDER_MEMORY_LIMIT = """
import resource, sys
import numpy as np
from gputree import DecisionTreeClassifier

X = np.load(sys.argv[1], mmap_mode="r")
y = X[:, 5] >= 60
model = DecisionTreeClassifier(max_bins=255, max_depth=2, n_jobs=1, device="cpu")
model.fit(X[:20_000], y[:20_000])  # Keep JIT compilation out of the measurement.

with open("/proc/self/status") as status:
    used = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmData"))
limit = used + X.nbytes * 3 // 4
resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
try:
    np.array(X)
except MemoryError:
    tree = model.fit(X, y).tree_
    print(tree.feature[0], tree.threshold[0], tree.n_node_samples[0])
else:
    print("unlimited")
"""


class TestMemoryMaps:
    def test_memmap_and_array_give_the_same_tree(self, tmp_path):
        problem = make_random_problem("gini-2", n_rows=5000, has_missing=True)
        np.save(tmp_path / "X.npy", problem.X)
        mapped = problem._replace(X=np.load(tmp_path / "X.npy", mmap_mode="r"))
        assert_same_tree(mapped.fit(max_bins=255), problem.fit(max_bins=255))

    @pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA limits maps only on Linux")
    def test_memmap_trains_under_a_limit_smaller_than_the_data(self, tmp_path):
        X = np.random.default_rng(0).integers(0, 100, (250_000, 128), np.uint8)
        np.save(tmp_path / "X.npy", X.astype(np.float32))
        child = subprocess.run(
            [sys.executable, "-c", FIT_UNDER_MEMORY_LIMIT, tmp_path / "X.npy"],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
        )
        (tmp_path / "X.npy").unlink()
        assert child.returncode == 0, child.stderr
        if child.stdout.strip() == "unlimited":
            pytest.skip("this kernel does not enforce RLIMIT_DATA")
        assert child.stdout.split() == ["5", "59.5", "250000"]


def make_noise_problem(n_rows, n_columns, n_classes):
    rng = np.random.default_rng(0)
    return Problem(rng.random((n_rows, n_columns), np.float32), rng.integers(0, n_classes, n_rows))


def measure_peak_memory(problem, **parameters):
    parameters = {"max_bins": 255, "n_jobs": 1, "device": "cpu", **parameters}
    problem.fit(**parameters)  # Keep JIT compilation out of the measurement.
    tracemalloc.start()
    try:
        return problem.fit(**parameters), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class TestPeakMemory:
    def test_peak_is_below_input_size(self):
        problem = make_noise_problem(200_000, 28, 2)
        assert measure_peak_memory(problem, max_depth=10)[1] < problem.X.nbytes

    def test_deep_tree_keeps_no_histogram_per_node(self):
        problem = make_noise_problem(50_000, 28, 2)
        model, peak = measure_peak_memory(problem)
        assert model.tree_.node_count > 10_000
        assert peak < problem.X.nbytes + 200 * model.tree_.node_count

    def test_peak_with_many_features(self):
        problem = make_noise_problem(4000, 1000, 2)
        assert measure_peak_memory(problem, max_depth=6)[1] < 1.5 * problem.X.nbytes

    def test_peak_with_many_classes(self):
        """A single histogram of all the columns would take 40 MiB."""
        assert measure_peak_memory(make_noise_problem(5000, 40, 1000), max_depth=6)[1] < 8 * MIB


class TestMemoryCheck:
    def test_error_reports_required_and_free_memory(self, monkeypatch):
        problem = make_noise_problem(400_000, 100, 2)
        monkeypatch.setattr(CpuDevice, "get_free_memory", lambda _: 10 * MIB)
        with pytest.raises(MemoryError, match=r"on cpu, and only 0\.01 GiB is free") as error_info:
            problem.fit(max_bins=255, max_depth=1, device="cpu")
        required_bytes = (
            float(re.search(r"needs about ([\d.]+) GiB", str(error_info.value))[1]) * 2**30
        )
        assert problem.X.size < required_bytes < problem.X.nbytes

    def test_histogram_mode_trains_where_exact_mode_raises(self, monkeypatch):
        problem = make_noise_problem(100_000, 60, 2)
        monkeypatch.setattr(CpuDevice, "get_free_memory", lambda _: problem.X.nbytes)
        with pytest.raises(MemoryError, match="needs about"):
            problem.fit(max_depth=1, device="cpu")
        assert problem.fit(max_bins=255, max_depth=1, device="cpu").get_n_leaves() == 2

    @pytest.mark.parametrize("device", ["cpu", "cuda"])
    def test_oversized_input_raises_before_it_is_read(self, gpu, device):
        X = np.broadcast_to(np.float32(0), (10**6, 10**7))
        with pytest.raises(MemoryError, match=rf"10,000,000 columns needs about .* on {device}"):
            Problem(X, np.arange(10**6) % 2).fit(max_bins=255, device=device)
