"""Exceeding a size limit or the available memory raises before any large allocation."""

import json
import os
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.training.tree.memory_estimate import MemoryEstimate
from gputree_kernels.backends.cpu.device import CpuDevice


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_inputs_raise_under_an_address_space_limit():
    """A single test, so that one subprocess runs all the cases however tests are distributed."""
    import limit_cases

    child = subprocess.run(
        [sys.executable, limit_cases.__file__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert child.returncode == 0, child.stderr
    outcomes = json.loads(child.stdout)
    assert outcomes.pop("rows binned") == limit_cases.MILLION
    failures = {
        case: outcome
        for case, (_, expected) in limit_cases.CASES.items()
        if not re.match(expected, (outcome := outcomes[case])["refusal"])
        or outcome["peak"] > limit_cases.ADDRESS_SPACE_BUDGET // 8
        or not outcome["survives"]
    }
    assert not failures, json.dumps(failures, indent=1)


@pytest.mark.parametrize(("n_classes", "n_rows"), [(1000, 1000), (1001, 2002), (2**16, 2**17)])
def test_maximum_class_count_is_accepted(n_classes, n_rows):
    model = DecisionTreeClassifier(min_samples_split=n_rows + 1)
    model.fit(np.zeros((n_rows, 1), np.float32), np.arange(n_rows) % n_classes)
    assert model.n_classes_ == n_classes


def test_tree_that_could_exceed_max_nodes_raises(monkeypatch):
    monkeypatch.setattr("gputree.training.tree.device_selection.MAX_NODES", 100)
    X = np.arange(60, dtype=np.float32).reshape(-1, 1)
    with pytest.raises(ValueError, match="could have 120 nodes, and the limit is 100"):
        DecisionTreeRegressor().fit(X, X[:, 0])
    assert DecisionTreeRegressor(max_depth=5).fit(X, X[:, 0]).get_n_leaves() == 32


def make_noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def make_labels(n_classes, *shape):
    return (make_noise(*shape) * n_classes).astype(int)


N_ROWS = 30_000
MEMORY_CASES = {
    "exact": lambda: (DecisionTreeClassifier(), make_noise(N_ROWS, 20), make_labels(2, N_ROWS)),
    "regression": lambda: (DecisionTreeRegressor(), make_noise(N_ROWS, 2), make_noise(N_ROWS)),
    "few leaves": lambda: (
        DecisionTreeRegressor(max_leaf_nodes=9),
        make_noise(N_ROWS, 2),
        make_noise(N_ROWS),
    ),
    "wide bins": lambda: (
        DecisionTreeClassifier(max_bins=255),
        make_noise(300, 500),
        make_labels(2, 300),
    ),
    "outputs": lambda: (DecisionTreeRegressor(), make_noise(3000, 2), make_noise(3000, 20)),
    "folds": lambda: (
        DecisionTreeRegressor(ccp_alpha="cv", cv=2),
        make_noise(N_ROWS, 2),
        make_noise(N_ROWS),
    ),
    "categories": lambda: (
        DecisionTreeClassifier(),
        pd.DataFrame(make_labels(3000, N_ROWS, 2)).astype("category"),
        make_labels(2, N_ROWS),
    ),
}


@pytest.mark.parametrize("make_case", MEMORY_CASES.values(), ids=MEMORY_CASES)
def test_memory_estimate_is_close_to_the_measured_peak(make_case, request):
    model, X, y = make_case()
    model.set_params(device="cpu", n_jobs=1).fit(X, y)  # Keeps compilation out of the peak.
    estimate = MemoryEstimate(model._prepare_fit(X, y)[0], keeps_a_copy=model.ccp_alpha == "cv")
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    assert (
        0.8 < estimate.estimate_host_bytes(estimate.estimate_device_bytes(CpuDevice(1))) / peak < 2
    )
