"""The CUDA path without a GPU: its host code, and its compiled kernels in the PTX emulator."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fake_cupy
from gputree import DecisionTreeClassifier
from gputree.data.table import Table
from gputree.training.quantization import SampleCounts, bin_table
from gputree_kernels.backends import cuda
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cuda.errors import CudaUnavailableError
from reference import Problem, assert_same_tree, make_random_problem

CASES = [
    ("gini-2", None),
    ("gini-20", None),
    ("entropy-3", "fractional"),
    ("real-targets", None),
    ("real-targets", "integer"),
]


@pytest.mark.parametrize(("task", "weights"), CASES)
@pytest.mark.parametrize(
    "parameters",
    [{}, {"max_features": 2, "random_state": 1}, {"min_samples_leaf": 40, "max_depth": 4}],
    ids=["full", "sampled", "limited"],
)
@pytest.mark.parametrize("max_bins", [None, 40])
def test_gpu_tree_equals_the_cpu_tree(gpu, task, weights, parameters, max_bins):
    parameters = {**parameters, "max_bins": max_bins}
    problem = make_random_problem(task, n_rows=1500, weights=weights, has_missing=True)
    gpu_model = problem.fit(device="cuda", **parameters)
    assert gpu_model.device_ == "cuda:0"
    assert_same_tree(gpu_model, problem.fit(device="cpu", **parameters))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int8])
def test_gpu_tree_equals_the_cpu_tree_for_each_sort_key_width(gpu, dtype):
    problem = make_random_problem(
        "gini-2", n_rows=400, has_missing=dtype is np.float64, dtype=dtype
    )
    assert_same_tree(problem.fit(device="cuda"), problem.fit(device="cpu"))


@pytest.mark.parametrize("length", [1, 2, 3, 8])
def test_the_lowest_of_tied_thresholds_wins_at_any_tile_length(gpu, length):
    gpu.get_tile_length = lambda *_: length
    problem = Problem(np.arange(8, dtype=np.float32)[:, None], np.array([0, 1, 0, 0, 0, 1, 0, 0]))
    assert problem.fit(device="cuda", max_depth=1).tree_.threshold[0] == 1.5


def test_batched_feature_search_equals_the_cpu_tree(gpu, monkeypatch):
    monkeypatch.setattr("gputree_kernels.backends.cuda.presorted.SEARCH_ELEMENTS", 100)
    problem = make_random_problem("gini-2", n_rows=600, has_missing=True)
    problem = problem._replace(X=np.tile(problem.X, 4))
    assert_same_tree(problem.fit(device="cuda"), problem.fit(device="cpu"))


@pytest.mark.parametrize(
    ("task", "weights"), [("gini-2", None), ("gini-20", None), ("real-targets", None)]
)
@pytest.mark.parametrize("shared_bytes", [100, 2**13, 2**16])
def test_histogram_tree_is_independent_of_shared_memory_size(
    gpu, monkeypatch, task, weights, shared_bytes
):
    """The size decides how features are grouped, and whether shared memory is used at all."""
    attributes = {**fake_cupy.Device.attributes, "MaxSharedMemoryPerBlockOptin": shared_bytes}
    monkeypatch.setattr(fake_cupy.Device, "attributes", attributes)
    problem = make_random_problem(task, n_rows=5000, weights=weights, has_missing=True)
    shuffled = np.random.default_rng(0).permutation(np.tile(problem.X, 9))
    problem = problem._replace(X=np.hstack([shuffled[:, :33], problem.X]))
    parameters = {"max_depth": 3, "max_bins": 20}
    assert_same_tree(problem.fit(device="cuda", **parameters), problem.fit(**parameters))
    assert ("build_in_shared_memory" in gpu.counters) == (shared_bytes > 100)


@pytest.mark.parametrize("max_bins", [7, 255, 1000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_gpu_bins_equal_the_cpu_bins(gpu, max_bins, is_weighted):
    """Ties make a warp mispredict bin edges. 1,000 bins do not fit in a warp's shared memory."""
    rng, n_rows = np.random.default_rng(0), 2500
    normal = rng.standard_normal(n_rows)
    columns = [normal, normal.round(2), normal.clip(0), rng.zipf(1.3, n_rows), np.ones(n_rows)]
    columns += [np.where(normal < 1, normal, np.nan), np.full(n_rows, np.nan)]
    table = Table((np.column_stack(columns).astype(np.float32),), n_rows, len(columns))
    weights = rng.zipf(2, n_rows) if is_weighted else None
    expected_bins, expected_ranges = bin_table(
        table, SampleCounts(None, weights), max_bins, CpuDevice(1)
    )
    counts = SampleCounts(None, fake_cupy.asarray(weights) if is_weighted else None)
    bins, ranges = bin_table(table, counts, max_bins, cuda.open_cuda(0))
    np.testing.assert_equal(tuple(ranges), tuple(expected_ranges))
    np.testing.assert_array_equal(bins.get(), expected_bins)


@pytest.mark.parametrize("max_bins", [300, 2000])
def test_tree_with_16_bit_bins_equals_the_cpu_tree(gpu, max_bins):
    """A warp searches 300 bins in shared memory, and 2,000 in global memory."""
    problem = make_random_problem("gini-2", n_rows=3000, has_missing=True)
    parameters = {"max_depth": 5, "max_bins": max_bins}
    assert_same_tree(problem.fit(device="cuda", **parameters), problem.fit(**parameters))
    assert ("search_bins" in gpu.counters) == (max_bins == 2000)


def test_shared_atomics_have_no_bank_conflicts(gpu):
    X = np.random.default_rng(0).random((4096, 32), np.float32)
    DecisionTreeClassifier(max_depth=1, max_bins=255, device="cuda").fit(X, X[:, 0] > 0.5)
    assert gpu.counters["build_in_shared_memory"]["shared_atomic_passes"] == X.size // 32


@pytest.mark.parametrize("max_bins", [None, 40])
@pytest.mark.parametrize("order", ["C", "F"])
def test_chunked_upload_equals_the_cpu_tree(gpu, monkeypatch, max_bins, order):
    for module in ("memory", "device"):
        monkeypatch.setattr(f"gputree_kernels.backends.cuda.{module}.CHUNK_BYTES", 3000)
    problem = make_random_problem("gini-2", n_rows=700, has_missing=True)
    problem = problem._replace(X=np.asarray(problem.X, order=order))
    assert_same_tree(problem.fit(device="cuda", max_bins=max_bins), problem.fit(max_bins=max_bins))


def test_device_input_stays_on_the_device(gpu, download_sizes):
    problem = make_random_problem("gini-2", n_rows=3000, weights="integer")
    X, y, weights = map(fake_cupy.asarray, problem[:3])
    model = DecisionTreeClassifier(max_depth=4).fit(X, y, weights)
    results = model.predict(X), model.predict_proba(X), model.apply(X)
    assert model.device_ == "cuda:0"
    assert max(download_sizes) < len(problem.X)

    expected = problem.fit(max_depth=4, device="cpu")
    for result, method in zip(results, ["predict", "predict_proba", "apply"], strict=True):
        np.testing.assert_array_equal(result.get(), getattr(expected, method)(problem.X))
    assert_same_tree(DecisionTreeClassifier(max_depth=4, device="cpu").fit(X, y, weights), expected)


def test_gpu_trained_model_predicts_without_cupy(gpu, monkeypatch):
    problem = make_random_problem("gini-2")
    saved = pickle.dumps(problem.fit(device="cuda"))
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert b"cupy" not in saved
    np.testing.assert_array_equal(
        pickle.loads(saved).predict(problem.X), problem.fit(device="cpu").predict(problem.X)
    )


def test_auto_selects_the_gpu_only_for_large_data_that_fits_in_memory(gpu, monkeypatch):
    problem = make_random_problem("gini-2")
    assert problem.fit().device_ == "cpu"
    monkeypatch.setattr("gputree.training.tree.device_selection.MIN_GPU_VALUES", 100)
    monkeypatch.setattr("gputree.data.limits.NEGLIGIBLE_BYTES", 0)
    assert problem.fit().device_ == "cuda:0"
    monkeypatch.setattr(fake_cupy.Device, "mem_info", (1000, 1000))
    assert problem.fit().device_ == "cpu"
    with pytest.raises(MemoryError, match=r"needs about .* on cuda:0"):
        problem.fit(device="cuda")


def test_unknown_device_index_raises(gpu, monkeypatch):
    problem = make_random_problem("gini-2")
    with pytest.raises(CudaUnavailableError, match="no GPU 3"):
        problem.fit(device="cuda:3")


@pytest.mark.parametrize(
    ("version", "installed", "message"),
    [
        ((3, 14), {"numba_cuda"}, "CuPy, which is not installed"),
        ((3, 14), {"cupy"}, "numba-cuda, which is not installed"),
        ((3, 15), {"cupy"}, "no build for Python 3.15. Use Python 3.14"),
    ],
)
def test_missing_package_is_named(monkeypatch, version, installed, message):
    monkeypatch.setattr(cuda, "sys", SimpleNamespace(version_info=version))
    monkeypatch.setattr(cuda, "find_spec", lambda name: name in installed or None)
    monkeypatch.setattr(cuda, "_explain_missing_package", cuda._explain_missing_package.__wrapped__)
    with pytest.raises(CudaUnavailableError, match=message):
        make_random_problem("gini-2").fit(device="cuda")


def test_free_memory_includes_an_rmm_pool(gpu, monkeypatch):
    pool = SimpleNamespace(pool_size=lambda: 900)
    statistics = SimpleNamespace(
        upstream_mr=pool, allocation_counts=SimpleNamespace(current_bytes=200)
    )
    resources, allocator = [pool, statistics], object()
    rmm = SimpleNamespace(mr=SimpleNamespace(get_current_device_resource=resources.pop))
    monkeypatch.setitem(sys.modules, "rmm", rmm)
    allocators = SimpleNamespace(rmm_cupy_allocator=allocator)
    monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", allocators)
    monkeypatch.setattr(fake_cupy.Device, "mem_info", (50, 1000))
    assert cuda.open_cuda(0).get_free_memory() == 50
    monkeypatch.setattr(fake_cupy.cuda, "get_allocator", lambda: allocator)
    assert [cuda.open_cuda(0).get_free_memory() for _ in range(2)] == [750, 950]
