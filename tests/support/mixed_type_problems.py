"""Seeded problems with categorical features and missing values, for every criterion."""

from __future__ import annotations

from dataclasses import fields
from typing import NamedTuple

import numpy as np

from gputree import DecisionTreeClassifier, DecisionTreeRegressor

CLASS_CRITERIA = ("gini", "entropy", "gain_ratio")


class MixedTypeProblem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    criterion: str = "gini"
    categorical_features: tuple[int, ...] = ()

    def make_estimator(self, **parameters):
        is_classifier = self.criterion in CLASS_CRITERIA
        estimator_class = DecisionTreeClassifier if is_classifier else DecisionTreeRegressor
        return estimator_class(
            criterion=self.criterion,
            categorical_features=list(self.categorical_features),
            **{"categorical_split": "subset"} | parameters,
        )

    def fit(self, **parameters):
        return self.make_estimator(**parameters).fit(self.X, self.y, self.weights)

    def take(self, rows) -> MixedTypeProblem:
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(X=self.X[rows], y=self.y[rows], weights=weights)

    def repeat_by_weight(self) -> MixedTypeProblem:
        rows = np.repeat(np.arange(len(self.y)), self.weights.astype(int))
        return self.take(rows)._replace(weights=None)


def make_mixed_type_problem(
    criterion: str,
    seed: int = 0,
    n_rows: int = 120,
    n_classes: int = 2,
    n_outputs: int = 1,
    n_categories: tuple[int, ...] = (),
    missing_fraction: float = 0.0,
    weights: str | None = None,
) -> MixedTypeProblem:
    """Three numeric features, then one categorical feature per element of `n_categories`.

    The features are correlated, so each is a surrogate for the others. `weights` is None, "integer"
    (zeros included) or "fractional".
    """
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal(n_rows) + rng.standard_normal((3 + len(n_categories), n_rows))
    columns = [latent[0], np.round(-2 * latent[1]), np.round(10 * latent[2])]
    for values, category_count in zip(latent[3:], n_categories, strict=True):
        columns.append(
            rng.permutation(category_count)[_assign_quantile_groups(values, category_count)]
        )
    X = np.column_stack(columns).astype(np.float32)
    signals = rng.uniform(-1, 1, (n_outputs, len(latent))) @ (latent / 2 + np.sin(2 * latent))
    signals += rng.standard_normal(signals.shape)
    X[rng.random(X.shape) < missing_fraction * np.where(signals[0] > 0, 1.3, 0.7)[:, None]] = np.nan
    if criterion in CLASS_CRITERIA:
        y = np.stack(
            [_assign_quantile_groups(signal, n_classes + k) for k, signal in enumerate(signals)], 1
        )
    elif criterion == "poisson":
        y = rng.poisson(np.exp(signals.T / 3)).astype(np.float64)
    else:
        y = signals.T * np.arange(1, 1 + n_outputs)
    weights_by_kind = {
        None: None,
        "integer": rng.integers(0, 4, n_rows).astype(np.float64),
        "fractional": rng.lognormal(size=n_rows),
    }
    y = y if n_outputs > 1 else y[:, 0]
    return MixedTypeProblem(X, y, weights_by_kind[weights], criterion, tuple(range(3, X.shape[1])))


def _assign_quantile_groups(values: np.ndarray, n_groups: int) -> np.ndarray:
    return values.argsort().argsort() * n_groups // len(values)


def assert_identical_trees(tree, other, ignored_fields: tuple[str, ...] = ()) -> None:
    """Assert that all fields of two trees, except `ignored_fields`, are bit-identical."""
    pending = [(f.name, getattr(tree, f.name), getattr(other, f.name)) for f in fields(tree)]
    while pending:
        name, actual, expected = pending.pop(0)
        if name in ignored_fields:
            continue
        if hasattr(actual, "_fields"):
            pending += zip(
                (f"{name}.{field_name}" for field_name in actual._fields),
                actual,
                expected,
                strict=True,
            )
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)
            assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes(), name
