"""Edge-case data shapes and input containers for the "shapes" suite."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench import datasets
from bench.datasets import Dataset
from bench.libraries import FitSettings

N_ROWS = 100_000


class Shape(NamedTuple):
    title: str
    load: Callable[[], Dataset]
    settings: FitSettings = FitSettings(n_trees=20)
    has_categories: bool = False


def _make_base_dataset() -> Dataset:
    return datasets.make_binary(N_ROWS, 20)


def _convert_base_dataset(convert: Callable[[np.ndarray], Any]) -> Dataset:
    data = _make_base_dataset()
    return data._replace(X=convert(data.X), X_test=convert(data.X_test))


def _to_pandas(X: np.ndarray) -> Any:
    import pandas as pd

    return pd.DataFrame(X.astype(np.float64)).add_prefix("x")


def _to_polars(X: np.ndarray) -> Any:
    import polars as pl

    return pl.DataFrame(X.astype(np.float64))


def _mask_half(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(X.shape) < 0.5, np.float32(np.nan), X)


def _to_binary_and_constant(X: np.ndarray) -> np.ndarray:
    """Binarize each column, and append as many constant columns."""
    return np.hstack([X > 0.3, np.ones_like(X)], dtype=np.float32)


def _make_wide() -> Dataset:
    rng = np.random.default_rng(2)
    X = rng.standard_normal((3000, 10_000), dtype=np.float32)
    y = (X[:, ::500].sum(axis=1) + rng.standard_normal(len(X)) > 0).astype(np.int64)
    return Dataset(X[:2000], y[:2000], X[2000:], y[2000:], n_classes=2)


def _make_hundred_classes() -> Dataset:
    data, rng = datasets.make_binary(N_ROWS // 2, 20), np.random.default_rng(3)
    directions = rng.standard_normal((20, 100)) * np.linspace(2, 0, 20).reshape(-1, 1)
    y, y_test = ((X @ directions).argmax(axis=1) for X in (data.X, data.X_test))
    y[:200] = np.arange(200) % 100  # Some libraries require every class in the warm-up rows.
    return data._replace(y=y, y_test=y_test, n_classes=100)


def _make_weighted() -> Dataset:
    return _make_base_dataset()._replace(weights=np.random.default_rng(4).lognormal(size=N_ROWS))


def _make_high_cardinality() -> Dataset:
    import pandas as pd

    rng = np.random.default_rng(5)
    effects = rng.standard_normal(10_000)

    def add_categorical_column(X: np.ndarray, signal: np.ndarray) -> tuple[Any, np.ndarray]:
        codes = rng.integers(len(effects), size=len(X))
        column = pd.Categorical.from_codes(codes, [f"shop {n}" for n in range(len(effects))])
        return _to_pandas(X).assign(shop=column), (signal + effects[codes] > 0).astype(np.int64)

    data = datasets.make_regression(N_ROWS, 10)
    return Dataset(
        *add_categorical_column(data.X, data.y),
        *add_categorical_column(data.X_test, data.y_test),
        2,
    )


def _make_noise() -> Dataset:
    """Each split on noise isolates a few rows, so the tree's depth exceeds 60."""
    data = datasets.make_regression(N_ROWS, 10)
    return data._replace(y=np.random.default_rng(6).standard_normal(N_ROWS))


def make_chain() -> Dataset:
    """Each split isolates one row."""
    X, y = np.arange(1500, dtype=np.float32).reshape(-1, 1), np.arange(1500) % 2
    return Dataset(X, y, X, y, n_classes=2)


def _make_array_shape(dtype: type, order: str) -> Shape:
    title = f"NumPy {np.dtype(dtype)}, {order} order"
    return Shape(
        title, partial(_convert_base_dataset, partial(np.asarray, dtype=dtype, order=order))
    )


SHAPES = {
    "c32": _make_array_shape(np.float32, "C"),
    "f32": _make_array_shape(np.float32, "F"),
    "c64": _make_array_shape(np.float64, "C"),
    "f64": _make_array_shape(np.float64, "F"),
    "pandas64": Shape("pandas float64", partial(_convert_base_dataset, _to_pandas)),
    "polars": Shape("Polars float64", partial(_convert_base_dataset, _to_polars)),
    "tall": Shape("10M x 8", partial(datasets.make_binary, 10_000_000, 8), FitSettings(n_trees=2)),
    "wide": Shape("2,000 x 10,000", _make_wide),
    "classes": Shape("50k x 20, 100 classes", _make_hundred_classes, FitSettings(n_trees=4)),
    "weights": Shape("Weights", _make_weighted),
    "missing": Shape("Half missing", partial(_convert_base_dataset, _mask_half)),
    "cardinality": Shape(
        "100k x 11, 10,000 categories", _make_high_cardinality, has_categories=True
    ),
    "flags": Shape(
        "20 binary and 20 constant columns", partial(_convert_base_dataset, _to_binary_and_constant)
    ),
    "csc": Shape("Sparse 100k x 300, 2% filled", partial(datasets.make_sparse, N_ROWS, 300, 0.02)),
    "noise": Shape(
        "100k x 10, regression on noise, full depth", _make_noise, FitSettings(max_depth=None)
    ),
}
