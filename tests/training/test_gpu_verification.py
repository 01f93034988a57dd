"""A GPU is used only after it has trained a generated table to the CPU's model."""

import pytest

import fake_cupy
import fake_gpu
from gputree import DecisionTreeClassifier, GradientBoostingClassifier, RandomForestClassifier
from gputree.training.tree import verification
from gputree_kernels import cache
from gputree_kernels.backends.cuda import cubins
from gputree_kernels.backends.cuda.errors import CudaUnavailableError
from reference import assert_same_tree, make_random_problem

PROBLEM = make_random_problem("gini-2", n_rows=300)


@pytest.fixture
def trials(gpu, monkeypatch):
    """Enable verification with an empty result cache. Returns the list of trials that ran."""
    trial_configs, cache_entries, run_trial = [], {}, verification._run_trial
    result_cache = type("Cache", (), vars(cache).copy())
    result_cache.read_entry, result_cache.write_entry = cache_entries.get, cache_entries.__setitem__
    monkeypatch.setattr(verification, "cache", result_cache)
    monkeypatch.setattr(verification, "_verdicts", {})
    monkeypatch.setattr(
        verification, "_run_trial", lambda *a: trial_configs.append(a[1]) or run_trial(*a)
    )
    monkeypatch.setattr(
        "gputree.training.tree.device_selection.verify_gpu", verification.verify_gpu
    )
    monkeypatch.setattr("gputree.training.tree.device_selection.MIN_GPU_VALUES", 1)
    return trial_configs


def assert_rejected(message):
    with pytest.raises(CudaUnavailableError, match=message):
        PROBLEM.fit(device="cuda")
    with pytest.warns(UserWarning, match=f"Training on the CPU.*{message}"):
        model = PROBLEM.fit()
    assert model.device_ == "cpu"
    assert_same_tree(model, PROBLEM.fit(device="cpu"))


def test_each_kind_of_fit_is_verified_once(trials):
    assert PROBLEM.fit().device_ == "cuda:0"
    verification._verdicts.clear()  # As in a new process.
    assert PROBLEM.fit(max_depth=2).device_ == "cuda:0"
    assert len(trials) == 1
    PROBLEM.fit(max_bins=16)
    assert len(trials) == 2


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=4, max_bins=16),
        DecisionTreeClassifier(max_depth=4),
        RandomForestClassifier(2, max_depth=4, random_state=0),
        GradientBoostingClassifier(n_estimators=2, max_depth=3),
    ],
    ids=["binned", "exact", "forest", "boosting"],
)
def test_trial_launches_every_kernel_of_the_fit(gpu, trials, monkeypatch, model):
    verified_kernels = set()

    def verify_and_record(*arguments):
        verification.verify_gpu(*arguments)
        verified_kernels.update(gpu.kernels)

    monkeypatch.setattr("gputree.training.tree.device_selection.verify_gpu", verify_and_record)
    assert model.set_params(device="cuda").fit(PROBLEM.X, PROBLEM.y).device_ == "cuda:0"
    assert len(trials) == 1
    assert gpu.kernels == verified_kernels


def test_wrong_result_is_rejected_and_the_rejection_cached(gpu, trials):
    bind = gpu.bind

    def bind_with_wrong_impurity(self, kernel, config, n_items, arguments, *rest):
        launch = bind(self, kernel, config, n_items, arguments, *rest)

        def launch_and_corrupt():
            launch()
            frontier = arguments[0]
            records = frontier.records.raw.host.view(frontier.records.dtype)
            records["impurity"][0] += 1

        return launch_and_corrupt if kernel.__name__ == "create_children" else launch

    gpu.bind = bind_with_wrong_impurity
    assert_rejected("differ from the CPU's")
    assert len(trials) == 1


def test_compile_error_is_rejected(gpu, trials, monkeypatch):
    def fail(*_):
        raise RuntimeError("NVVM_ERROR_COMPILATION")

    monkeypatch.setattr("gputree_kernels.backends.cuda.compiler.compile_to_ptx", fail)
    monkeypatch.setattr(cubins, "get_build_identity", lambda: ("another compiler",))
    monkeypatch.setattr(fake_gpu, "_decode_kernel", fake_gpu._decode_kernel.__wrapped__)
    assert_rejected("does not compile: NVVM_ERROR_COMPILATION")


def test_unsupported_compute_capability_is_rejected(trials, monkeypatch):
    monkeypatch.setattr(fake_cupy.Device, "compute_capability", "70")
    assert_rejected("compute capability is 7.0")
    assert not trials


def test_driver_error_is_not_cached(gpu, trials):
    def fail(*_):
        raise RuntimeError("cudaErrorLaunchFailure")

    bind, gpu.bind = gpu.bind, fail
    assert_rejected("cudaErrorLaunchFailure")
    gpu.bind = bind
    assert PROBLEM.fit().device_ == "cuda:0"
