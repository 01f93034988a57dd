"""The compiled CUDA kernels train the CPU's models, without spills or fused arithmetic."""

import re
import subprocess
import warnings

import numpy as np
import pytest

import fake_gpu
from bench.gpu_parity import CASES, compare
from gputree_kernels.backends.cuda.cubins import load_cubin
from reference import assert_same_tree, make_random_problem

CAPABILITIES = [(7, 5), (9, 0)]
SETTINGS = [{"max_depth": 3}, {"max_depth": 3, "max_bins": 16}]
# Each compiles many kernels of its own.
SLOW_CASES = {
    "two classes, entropy, float64",
    "300 classes, integer weights",
    "regression, integer weights, float64",
    "absolute error, monotonic",
    "categories, surrogates",
    "multiway, fractional missing values, gain ratio",
    "Poisson, random thresholds, monotonic, best first",
    "two outputs",
    "two outputs of classes",
    "boosting, Tweedie, L1, feature limits",
    "boosting, Poisson, categories",
    "boosting, exponential",
    "boosting, squared error",
    "boosting, quantile",
}
_checked_kernels = set()


def assert_kernels_assemble(gpu, directory):
    """PTX for the older GPU also assembles for the newer, which saves a compilation."""
    from cuda.pathfinder import find_nvidia_binary_utility

    assert len(gpu.kernels) > 10
    for kernel in gpu.kernels - _checked_kernels:
        ptx = fake_gpu.compile_without_driver(*kernel)
        assert not re.search(r"fma\.rn\.f64|mul\.f64", ptx), f"{kernel[0]} may fuse a product"
        (directory / "kernel.ptx").write_text(ptx)
        for capability in CAPABILITIES:
            architecture = "-arch=sm_{}{}".format(*capability)
            command = [find_nvidia_binary_utility("ptxas"), "-v", architecture, "kernel.ptx"]
            report = subprocess.run(
                command, cwd=directory, capture_output=True, text=True, check=True
            ).stderr
            assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
        _checked_kernels.add(kernel)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_CASES)) for name in CASES]
)
def test_emulated_model_equals_the_cpu_model(gpu, tmp_path, name):
    compare(CASES[name], 400, SETTINGS)
    assert_kernels_assemble(gpu, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(9, 0), (12, 0)])
def test_newer_architectures_compile_and_equal_the_cpu_tree(gpu, capability):
    """From sm_100, NVVM uses another optimizer."""
    # Not a mark, as pytest imports a mark's category even if the test is skipped.
    from numba.cuda.core.errors import NumbaWarning

    warnings.simplefilter("error", NumbaWarning)
    gpu.capability = capability
    problem = make_random_problem("gini-2", n_rows=400, has_missing=True, dtype=np.float32)
    assert_same_tree(problem.fit(device="cuda", **SETTINGS[1]), problem.fit(**SETTINGS[1]))
    assert load_cubin(*next(iter(gpu.kernels)), capability).startswith(b"\x7fELF")
