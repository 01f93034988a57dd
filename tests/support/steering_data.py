"""Data and tree comparisons for the tests of forced splits, costs and edits."""

import numpy as np
import pandas as pd

from gputree import DecisionTreeClassifier

FORCED_SPLITS = {
    "feature": "b",
    "threshold": 0.25,
    "left": {"feature": "group", "categories": ["p", "s"]},
    "right": {"feature": "c"},
}


def make_table(seed, n_rows=400, n_classes=2):
    """Return a frame with missing values, and its classes or, if `n_classes` is 0, its values."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows))
    group = rng.integers(5, size=n_rows)
    signal = a + 0.8 * np.abs(b) + 0.5 * (group % 3) + 0.7 * rng.normal(size=n_rows)
    X = pd.DataFrame({"a": a, "b": b, "c": a + c, "group": np.array(list("pqrst"))[group]})
    X = X.mask(rng.random(X.shape) < [0.1, 0.1, 0.0, 0.05])
    if not n_classes:
        return X, np.exp(signal / 3)
    return X, np.searchsorted(np.quantile(signal, np.linspace(0.4, 1, n_classes + 1)[1:-1]), signal)


def make_case_table(parameters, seed, n_classes=2):
    """Omit the categories under monotonic constraints, which would compile more kernels."""
    X, y = make_table(seed, n_classes=n_classes)
    return X.drop(columns="group") if "monotonic_cst" in parameters else X, y


def fit_steered_trees(X, y):
    """Return a tree with costs and forced splits, and a copy after each further edit."""
    costs = 1 - np.eye(y.max() + 1)
    costs[-1] *= 6
    forced = DecisionTreeClassifier(max_depth=4, cost_matrix=costs, forced_splits=FORCED_SPLITS)
    replaced = forced.fit(X, y).replace_thresholds({0: -0.5}, X, y)
    rounded = replaced.round_thresholds(X, y, 1)
    return forced, replaced, rounded, rounded.prune(nodes=[1])


def get_node_mask(model, X, node):
    """Return whether each row of X passes through `node`."""
    return model.decision_path(X)[:, [node]].toarray()[:, 0] > 0


def assert_same_tree(actual, expected, X):
    for name in ("parent", "feature", "threshold", "blank_branch", "n_node_samples"):
        np.testing.assert_array_equal(getattr(actual.tree_, name), getattr(expected.tree_, name))
    for name in ("feature", "threshold", "is_reversed", "node"):
        np.testing.assert_array_equal(
            getattr(actual.tree_.surrogates, name), getattr(expected.tree_.surrogates, name)
        )
    for name in ("value", "impurity", "weighted_n_node_samples", "bounds"):
        np.testing.assert_allclose(
            getattr(actual.tree_, name), getattr(expected.tree_, name), atol=1e-9, err_msg=name
        )
    np.testing.assert_allclose(
        actual.tree_.surrogates.agreement, expected.tree_.surrogates.agreement
    )
    np.testing.assert_array_equal(actual.apply(X), expected.apply(X))
