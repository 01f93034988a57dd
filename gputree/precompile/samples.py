"""The sample fits whose kernels are precompiled.

A kernel is compiled once per combination of argument types, which follow from the estimator, its
options and the form of its input. To precompile a further combination, add a fit that uses it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import gputree
from gputree.data.adapters.source import MAX_SMALL_BATCH_ROWS
from gputree.model.predictor import SIMD_BREAK_EVEN_ROWS
from gputree.training.splitters import branch_and_bound

type Target = Literal["binary", "multiclass", "continuous"]

N_ROWS = 3000  # Enough for cached histograms, and for a second thread.
N_THREADS = 2
N_LARGE_ROWS = branch_and_bound.MIN_ROWS + N_ROWS
N_LARGE_COLUMNS = branch_and_bound.MIN_VALUES // branch_and_bound.MIN_ROWS
N_WIDE_COLUMNS = 150


class Data(NamedTuple):
    numbers: np.ndarray
    signal: np.ndarray

    def make_target(self, target: Target) -> np.ndarray:
        if target == "continuous":
            return np.abs(self.signal)
        return np.digitize(self.signal, [0.5] if target == "binary" else [-0.5, 0.5])

    def make_frame(self) -> pl.DataFrame:
        """Return a column of each common type, with missing values."""
        a, b, c, d = self.numbers.T[:4]
        integers = (50 * c).astype(np.int64)
        return pl.DataFrame(
            {
                "float64": np.where(d > 1, np.nan, a),
                "float32": b.astype(np.float32),
                "int64": integers,
                "int32": integers.astype(np.int32),
                "bool": d > 0,
                "few_categories": np.array(list("abcd"))[np.digitize(a, [-1, 0, 1])],
                "many_categories": np.strings.add("category ", (integers // 10).astype(str)),
            }
        )

    def iter_inputs(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield the features in each common form, with the parameters that the form needs."""
        frame = self.make_frame()
        float32_frame = frame.select("float32", pl.selectors.string(), other=-pl.col("float32"))
        yield from ((frame, {}), (float32_frame, {}), (frame.drop("many_categories"), {}))
        yield (100 * self.numbers).astype(np.int64), {}
        numbers = np.column_stack([self.numbers, np.digitize(self.numbers[:, 0], [-1, 0, 1])])
        for dtype, order in product((np.float64, np.float32), "CF"):
            X = numbers.astype(dtype, order=order)  # type: ignore[call-overload]
            yield X, {}
            yield X, {"categorical_features": [self.numbers.shape[1]]}
            # Several strided blocks of numbers, as in a pandas frame that was built from an array.
            yield np.roll(X, 2, axis=1), {"categorical_features": [1]}


def make_data(n_rows: int = N_ROWS, n_columns: int = 4) -> Data:
    generator = np.random.default_rng(0)
    numbers = generator.standard_normal((n_rows, n_columns))
    return Data(numbers, numbers[:, :3].sum(axis=1) + generator.standard_normal(n_rows))


def fit_model(family: str, target: Target, device: str, X: Any, y: Any, **params: Any) -> Any:
    """Fit the classifier or regressor whose name starts with `family`, and predict with it."""
    sample_weight = params.pop("sample_weight", None)
    name = family + ("Regressor" if target == "continuous" else "Classifier")
    model = getattr(gputree, name)(device=device, n_jobs=N_THREADS, **params)
    model.fit(X, y, sample_weight=sample_weight)
    for rows in (X, X[:1]) if isinstance(X, pl.DataFrame) else (X,):
        model.predict(rows)
        if target != "continuous":
            model.predict_proba(rows)
    return model


def fit_frame(family: str, target: Target, device: str, **params: Any) -> Any:
    data = make_data()
    return fit_model(family, target, device, data.make_frame(), data.make_target(target), **params)


def fit_inputs(family: str, target: Target, device: str, **params: Any) -> None:
    for data in (make_data(), make_data(MAX_SMALL_BATCH_ROWS)):  # A small frame becomes one array.
        for X, input_params in data.iter_inputs():
            fit_model(family, target, device, X, data.make_target(target), **input_params, **params)


def fit_trees_and_forests(target: Target, device: str) -> None:
    fit_inputs("DecisionTree", target, device)
    fit_frame("DecisionTree", target, device, ccp_alpha="cv", max_depth=4)
    fit_frame("DecisionTree", target, device, max_leaf_nodes=8)
    fit_frame("RandomForest", target, device, oob_score=True, n_estimators=20, max_depth=4)


def fit_binary_trees(device: str) -> None:
    fit_trees_and_forests("binary", device)
    data = make_data(n_columns=N_WIDE_COLUMNS)
    for X in (data.numbers, data.numbers[:, :4].round()):  # Per-node sorting, and histograms.
        fit_model("RandomForest", "binary", device, X, data.make_target("binary"), n_estimators=2)
    fit_frame("RandomForest", "binary", device, n_estimators=2, min_samples_leaf=10)
    fit_frame("DecisionTree", "binary", device, criterion="entropy")
    weights = 1 + np.arange(N_ROWS) % 2
    fit_frame("DecisionTree", "binary", device, sample_weight=weights, min_samples_leaf=50)
    fit_frame("DecisionTree", "binary", device, class_weight="balanced", min_samples_leaf=50)
    fit_frame("DecisionTree", "binary", device, class_weight="balanced", max_depth=4)
    fit_inputs("DecisionTree", "binary", device, max_bins=255, max_depth=4)


def fit_multiclass_trees(device: str) -> None:
    fit_trees_and_forests("multiclass", device)


def fit_regression_trees(device: str) -> None:
    fit_trees_and_forests("continuous", device)
    data = make_data()
    tree = fit_frame("DecisionTree", "continuous", device, max_depth=4)
    tree.recalibrate(data.make_frame(), data.make_target("continuous"))


def fit_large_trees(device: str) -> None:
    """On the CPU, these use branch and bound."""
    data = make_data(N_LARGE_ROWS, N_LARGE_COLUMNS)
    frame = data.make_frame().hstack(pl.DataFrame(data.numbers))
    targets: tuple[Target, ...] = ("binary", "continuous")
    for target in targets:
        y = data.make_target(target)
        for dtype, order in product((np.float64, np.float32), "CF"):
            X = data.numbers.astype(dtype, order=order)  # type: ignore[call-overload]
            fit_model("DecisionTree", target, device, X, y, max_depth=3)
        fit_model("DecisionTree", target, device, frame, y, max_depth=2, ccp_alpha="cv", cv=2)


def fit_boosted_trees(device: str) -> None:
    targets: tuple[Target, ...] = ("binary", "continuous", "multiclass")
    for target in targets:
        fit_inputs("GradientBoosting", target, device, n_estimators=2)
        fit_inputs("GradientBoosting", target, device, n_estimators=2, n_iter_no_change=2)
        fit_frame("GradientBoosting", target, device)
        fit_frame("HistGradientBoosting", target, device, max_iter=2)
    weights = np.linspace(0.5, 2, N_ROWS)
    fit_frame("GradientBoosting", "binary", device, n_estimators=2, sample_weight=weights)
    for loss in ("poisson", lambda y, raw: (raw - y, (raw * 0 + 1))):
        fit_frame("GradientBoosting", "continuous", device, n_estimators=2, loss=loss)


def fit_sparse_and_random_trees(device: str) -> None:
    data = make_data(n_columns=10)
    y, is_stored = data.make_target("binary"), data.numbers > 1
    for dtype in (np.float64, np.float32):
        fit_model("ExtraTrees", "binary", device, data.numbers.astype(dtype), y, n_estimators=2)
    matrix = csr_array(data.numbers * is_stored)
    fit_model("DecisionTree", "binary", device, matrix, y, max_depth=4)
    fit_model("GradientBoosting", "binary", device, matrix, y)


def fit_with_missing_value_strategies(device: str) -> None:
    frame = make_data().make_frame()
    for missing in ("surrogate", "fractional"):
        fit_inputs("DecisionTree", "binary", device, missing=missing, max_depth=4)
        fit_frame("DecisionTree", "binary", device, missing=missing, max_depth=4).explain(frame)
    fit_frame("C45", "binary", device)


def use_fitted_models(device: str) -> None:
    data = make_data(SIMD_BREAK_EVEN_ROWS)
    frame, y = data.make_frame(), data.make_target("binary")
    for X, params in data.iter_inputs():
        fit_model("DecisionTree", "binary", device, X, y > 0, max_depth=3, **params)
        gputree.TreeBinner(**params).fit(X, y).transform(X)
        params |= {"n_estimators": 20, "max_depth": 3}
        fit_model("GradientBoosting", "binary", device, X, y, **params).shap_values(X)
    gputree.TreeBinner().fit(frame, y, sample_weight=1 + y)
    tree = fit_model("DecisionTree", "binary", device, frame, y, max_depth=3)
    tree.explain(frame[:10])
    tree.decision_path(frame[:10])
    gputree.stability(tree, frame, y, n_resamples=2)


# Each runs in one process. Neighbors start at the same time, so they should share few kernels.
SAMPLES: tuple[Callable[[str], None], ...] = (
    fit_boosted_trees,
    fit_binary_trees,
    fit_with_missing_value_strategies,
    fit_regression_trees,
    fit_multiclass_trees,
    fit_large_trees,
    fit_sparse_and_random_trees,
    use_fitted_models,
)
