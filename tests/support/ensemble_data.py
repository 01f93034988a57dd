"""Small data sets for the ensemble tests, all float32 so that they share compiled kernels."""

import numpy as np


def make_ensemble_data(n_rows=600, seed=0, has_missing=True):
    """Return `X` and a noisy signal. Columns have at most 60 values; column 3 holds codes."""
    rng = np.random.default_rng(seed)
    X = (rng.integers(-30, 30, (n_rows, 6)) / 15).astype(np.float32)
    X[:, 3] = rng.integers(0, 7, n_rows)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(5 * X[:, 3]) + rng.normal(0, 0.4, n_rows)
    if has_missing:
        X[rng.random(n_rows) < np.where(signal > 0, 0.25, 0.05), 1] = np.nan
    return X, signal


def make_class_labels(signal, n_classes):
    """Split `signal` by rank into `n_classes` classes of equal size."""
    return signal.argsort().argsort() * n_classes // len(signal)


def assert_same_ensemble(actual, expected):
    from reference import assert_same_tree

    pairs = zip(
        *(np.array(list(ensemble), object).ravel() for ensemble in (actual, expected)), strict=True
    )
    for actual_tree, expected_tree in pairs:
        assert_same_tree(actual_tree, expected_tree)
