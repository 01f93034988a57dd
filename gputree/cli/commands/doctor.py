"""`gputree doctor`: list the devices, and check that each GPU grows the same trees as the CPU."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from importlib.metadata import packages_distributions, version
from itertools import count
from typing import Any

import numpy as np

import gputree
from gputree.cli.console import print_output, show_spinner
from gputree.training.tree.verification import find_difference
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cpu.pool import count_threads
from gputree_kernels.backends.cuda import open_cuda
from gputree_kernels.backends.cuda.errors import CudaUnavailableError

_MODULES = ("gputree", "numpy", "numba", "sklearn", "cupy", "numba_cuda")
_N_SAMPLES = 5000
# Check name: (target type, estimator parameters)
CHECKS: dict[str, tuple[str, dict[str, Any]]] = {
    "two classes": ("binary", {}),
    "five classes, categories, surrogates": (
        "multiclass",
        {"criterion": "entropy", "categorical_features": [1], "missing": "surrogate"},
    ),
    "regression": ("continuous", {}),
    "regression in 255 bins": ("continuous", {"max_bins": 255}),
}


def run_doctor() -> bool:
    """Return whether every check passed. Having no GPU is not a failure."""
    packages = packages_distributions()
    names = dict.fromkeys(packages[module][0] for module in _MODULES if module in packages)
    print_output(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    print_output(", ".join(f"{name} {version(name)}" for name in names))
    n_threads = count_threads(None)
    print_output(f"cpu: {n_threads} threads, {_format_free_memory(CpuDevice(n_threads))}")
    errors = [_run_check(gpu.name, name) for gpu in iter_gpus() for name in CHECKS]
    return not any(errors)


def _format_free_memory(device: Device) -> str:
    with device.activate():
        return f"{device.get_free_memory() / 2**30:,.1f} GiB free"


def iter_gpus() -> Iterator[Device]:
    for device_index in count():
        try:
            gpu = open_cuda(device_index)
        except CudaUnavailableError as error:
            if device_index == 0:
                print_output(f"cuda: not available, so trees grow on the CPU. {error}")
            return
        print_output(f"{gpu.name}: {_format_free_memory(gpu)}")
        yield gpu


def _run_check(device: str, name: str) -> str | None:
    with show_spinner(f"Checking {name}"):
        try:
            error_message = _compare_with_cpu(device, *CHECKS[name])
        except Exception as error:  # A broken driver can raise any exception type.
            error_message = f"{type(error).__name__}: {error}"
    result = f"FAILED: {error_message}" if error_message else "the same tree as on the CPU"
    print_output(f"  {name}: {result}")
    return error_message


def _compare_with_cpu(device: str, target: str, parameters: dict[str, Any]) -> str | None:
    """Fit a tree on the CPU and on `device`. Return their difference as text, or None."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((_N_SAMPLES, 6))
    X[:, 1] = generator.integers(0, 8, _N_SAMPLES)
    signal = X[:, 0] * X[:, 2] + np.sin(X[:, 1]) + generator.standard_normal(_N_SAMPLES)
    X[:, 3] += X[:, 0]
    X[generator.random(_N_SAMPLES) < 0.1, 0] = np.nan
    y = {
        "binary": signal > 0,
        "multiclass": np.digitize(signal, [-1, 0, 1, 2]),
        "continuous": signal,
    }[target]
    estimator_class = (
        gputree.DecisionTreeRegressor if target == "continuous" else gputree.DecisionTreeClassifier
    )
    on_cpu, on_gpu = (
        estimator_class(max_depth=8, device=device_name, **parameters).fit(X, y).tree_
        for device_name in ("cpu", device)
    )
    field = find_difference([on_gpu], [on_cpu])
    return field and f"the trees differ in {field}"
