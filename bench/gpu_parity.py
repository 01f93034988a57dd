"""Fits that must give the same bits on the CPU and on CUDA, on a real GPU or in the emulator.

Run as a program, it fits one small case for `compute-sanitizer`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import gputree
from bench.datasets import make_regression
from gputree.training.tree.verification import find_difference


class Case(NamedTuple):
    n_classes: int
    criterion: str  # In boosting, the loss.
    weights: str | None = None
    dtype: type = np.float32
    options: Mapping[str, Any] = {}
    n_outputs: int = 1
    n_rows: int = 100_000
    family: str = "DecisionTree"


def _make_boosting_case(n_classes: int, loss: str, **options: Any) -> Case:
    return Case(n_classes, loss, options={"n_estimators": 3, **options}, family="GradientBoosting")


_CATEGORICAL = {"categorical_features": [1, 5]}
_MONOTONIC_CST = [0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0]
CASES = {
    "two classes": Case(2, "gini"),
    "two classes, entropy, float64": Case(2, "entropy", dtype=np.float64),
    "two classes, fractional weights": Case(2, "gini", "fractional"),
    "10 classes": Case(10, "gini"),
    "5 classes, entropy, fractional weights": Case(5, "entropy", "fractional"),
    "300 classes, integer weights": Case(300, "gini", "integer", n_rows=10_000),
    "regression": Case(0, "squared_error"),
    "regression, integer weights, float64": Case(0, "squared_error", "integer", np.float64),
    "regression, fractional weights": Case(0, "squared_error", "fractional"),
    "categories, surrogates": Case(3, "gini", options={**_CATEGORICAL, "missing": "surrogate"}),
    "multiway, fractional missing values, gain ratio": Case(
        2,
        "gain_ratio",
        options={**_CATEGORICAL, "missing": "fractional", "categorical_split": "multiway"},
        n_rows=20_000,
    ),
    "absolute error, categories": Case(0, "absolute_error", options=_CATEGORICAL, n_rows=10_000),
    "absolute error, monotonic": Case(
        0, "absolute_error", options={"monotonic_cst": _MONOTONIC_CST}, n_rows=10_000
    ),
    "Poisson, random thresholds, monotonic, best first": Case(
        0,
        "poisson",
        options={"splitter": "random", "monotonic_cst": _MONOTONIC_CST, "max_leaf_nodes": 500},
    ),
    "two outputs of classes": Case(3, "gini", n_outputs=2),
    "two outputs": Case(0, "squared_error", n_outputs=2),
    "forest": Case(2, "gini", options={"n_estimators": 5}, n_rows=30_000, family="RandomForest"),
    "boosting, two classes": _make_boosting_case(2, "log_loss"),
    "boosting, three classes, subsample, L2": _make_boosting_case(
        3, "log_loss", subsample=0.7, l2_regularization=1.0
    ),
    "boosting, Poisson, categories": _make_boosting_case(0, "poisson", **_CATEGORICAL),
    "boosting, Tweedie, L1, feature limits": _make_boosting_case(
        0,
        "tweedie",
        l1_regularization=2.0,
        max_features_per_tree=0.7,
        interaction_cst=[[0, 1, 2], [2, 3, 4, 10]],
        **_CATEGORICAL,
    ),
    "boosting, exponential": _make_boosting_case(2, "exponential"),
    "boosting, squared error": _make_boosting_case(0, "squared_error"),
    "boosting, quantile": _make_boosting_case(0, "quantile"),
    "boosting, Huber, early stopping": _make_boosting_case(0, "huber", n_iter_no_change=2),
}
SETTINGS: list[dict[str, Any]] = [
    {},
    {"max_depth": 8, "min_samples_leaf": 50, "min_weight_fraction_leaf": 0.001},
    {"max_depth": 12, "max_features": 3},
]
SETTINGS += [{**settings, "max_bins": 255} for settings in SETTINGS] + [
    {"max_bins": 20_000, "max_depth": 6}
]
SANITIZED_CASES = (
    "two classes",
    "10 classes",
    "regression, integer weights, float64",
    "categories, surrogates",
    "boosting, two classes",
    "forest",
)


def make_data(case: Case, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Columns with distinct values, ties, NaN and infinities, and one that is constant."""
    rng = np.random.default_rng(1)
    X, y, *_ = make_regression(n_rows, 11)
    X = X.astype(case.dtype) * case.dtype(1.1)
    X[:, 1], X[:, 5], X[:, 9] = np.round(X[:, 1] * 4), X[:, 5] > 0, 7
    X[rng.random(n_rows) < 0.2, 2] = np.nan
    X[rng.random(n_rows) < np.where(y > 0, 0.4, 0.2), 10] = np.nan
    X[:20, 3] = np.inf
    if case.n_classes:
        y = y.argsort().argsort() * case.n_classes // n_rows
    if case.criterion in ("poisson", "tweedie"):
        y = np.floor(np.exp(y / 2))
    if case.n_outputs > 1:
        y = np.column_stack([y, y**2 % 3 if case.n_classes else y**2])
    weights = {"integer": rng.integers(0, 4, n_rows), "fractional": rng.lognormal(size=n_rows)}
    return X, y, weights.get(case.weights or "")


def list_trees(model: Any) -> list[Any]:
    return [member.tree_ for member in np.ravel(getattr(model, "estimators_", [model]))]


def compare(case: Case, n_rows: int, all_settings: list[dict[str, Any]]) -> None:
    """Assert equal trees and predictions under each of the settings, from host and device input."""
    import cupy

    estimator = getattr(gputree, case.family + ("Classifier" if case.n_classes else "Regressor"))
    common = {"loss" if case.family == "GradientBoosting" else "criterion": case.criterion}
    common |= {"max_bins": None, "n_jobs": 2, "random_state": 0}
    on_host = make_data(case, n_rows)
    on_gpu = [None if array is None else cupy.asarray(array) for array in on_host]
    for settings in all_settings:
        settings = {**common, **settings, **case.options}
        expected = estimator(device="cpu", **settings).fit(*on_host)
        for data in (on_host, on_gpu):
            model = estimator(device="cuda", **settings).fit(*data)
            field = find_difference(list_trees(model), list_trees(expected))
            assert field is None, f"The trees differ in {field} with {settings}."
        np.testing.assert_equal(model.predict(on_gpu[0]).get(), expected.predict(on_host[0]))


def run_smoke_test() -> str:
    import cupy

    compare(CASES["two classes"], 20_000, [{"max_depth": 6}])
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    return f"{card}: an exact tree equals the CPU's."


def check_case(name: str) -> str:
    compare(CASES[name], CASES[name].n_rows, SETTINGS)
    return f"{name}: identical"


def compare_sparse(n_rows: int, convert: Callable[[Any], Any]) -> None:
    """Assert equal models on both devices. `convert` maps a SciPy matrix to the GPU fit's input."""
    rng = np.random.default_rng(0)
    X, y, _ = make_data(CASES["two classes"], n_rows)
    X = scipy.sparse.csr_array(
        np.hstack([np.where(rng.random(X.shape) < 0.05, X, 0) for _ in range(8)])
    )
    for model in (
        gputree.DecisionTreeClassifier(max_depth=12, max_features=40, random_state=0),
        gputree.GradientBoostingClassifier(n_estimators=2, subsample=0.8, random_state=0),
    ):
        expected = list_trees(model.set_params(device="cpu").fit(X, y))
        actual = list_trees(model.set_params(device="cuda").fit(convert(X), y))
        assert find_difference(actual, expected) is None, f"The trees of {model} differ."


def check_sparse_input() -> str:
    from cupyx.scipy.sparse import csr_matrix

    compare_sparse(50_000, csr_matrix)
    return "CuPy sparse input: identical"


def check_dlpack_input() -> str:
    """The PyTorch input is still being computed, on a stream of its own, when `fit` starts."""
    X, y, _ = make_data(CASES["two classes"], 100_000)
    expected = [gputree.DecisionTreeClassifier(max_depth=6, device="cpu").fit(X, y).tree_]
    model, checked = gputree.DecisionTreeClassifier(max_depth=6).fit(X, y), []
    if find_spec("torch"):
        import torch

        model.fit(source := torch.from_numpy(X).cuda(), y)
        with torch.cuda.stream(torch.cuda.Stream()):
            delayed = torch.zeros_like(source)
            torch.cuda._sleep(10**9)
            model.fit(delayed.copy_(source), torch.from_numpy(y))
        assert model.device_ != "cpu" and not find_difference([model.tree_], expected)
        checked.append("PyTorch")
    if find_spec("jax"):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax.numpy as jnp

        model.fit(jnp.asarray(X) * 1, jnp.asarray(y))
        assert model.device_ != "cpu" and not find_difference([model.tree_], expected)
        checked.append("JAX")
    return f"DLPack input from {' and '.join(checked) or 'no installed library'}: identical"


def draw_case(seed: int) -> tuple[Case, dict[str, Any]]:
    """Return a random valid combination of estimator, data and options."""
    rng = np.random.default_rng(seed)

    def choose(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    family = choose("DecisionTree", "DecisionTree", "RandomForest", "GradientBoosting")
    n_classes, n_outputs = choose(0, 0, 2, 2, 3, 20), 1
    options = {"max_bins": choose(None, None, 7, 255, 1000), "max_depth": choose(2, 4, 6)}
    options |= {"min_samples_leaf": choose(1, 1, 8), "max_features": choose(None, None, 4)}
    options |= {"max_leaf_nodes": choose(None, None, 9), **choose({}, _CATEGORICAL)}
    if family != "DecisionTree":
        options["n_estimators"] = 2
    if family == "GradientBoosting":
        losses = ("squared_error", "absolute_error", "huber", "quantile", "poisson")
        criterion = "log_loss" if n_classes else choose(*losses)
        n_classes = min(n_classes, 3)
        options |= {"subsample": choose(1.0, 0.6), "l2_regularization": choose(0.0, 2.0)}
    else:
        criteria = ("gini", "entropy", "gain_ratio")
        criterion = choose(
            *criteria if n_classes else ("squared_error", "absolute_error", "poisson")
        )
        is_simple = criterion not in ("absolute_error", "gain_ratio")
        options["missing"] = choose("learn", "learn", "surrogate", "fractional")
        if is_simple and n_classes < 20:
            n_outputs = choose(1, 1, 1, 2)
        if family == "DecisionTree":
            options["splitter"] = choose("best", "best", "random") if is_simple else "best"
            if options["missing"] != "surrogate" and criterion != "absolute_error":
                options["categorical_split"] = choose("regularized", "subset", "multiway")
    weights, dtype = choose(None, "integer", "fractional"), choose(np.float32, np.float64)
    return Case(n_classes, criterion, weights, dtype, n_outputs=n_outputs, family=family), options


def check_random_case(seed: int, n_rows: int) -> str:
    case, settings = draw_case(seed)
    compare(case, n_rows, [settings])
    return f"seed {seed}, {case.family}, {case.criterion}: identical"


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # Inside CuPy's pool, a stray access would go unnoticed.
    small_settings = [{"max_depth": 4}, {"max_depth": 4, "max_bins": 255}]
    compare(CASES[sys.argv[1]], 3000, small_settings)
