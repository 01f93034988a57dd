"""`C45Classifier` against Weka's J48 on real data. Each mismatch must have a known cause."""

import numpy as np
import pytest

from bench import programs
from gputree import C45Classifier
from real_tables import load_real_table, predict_all_rows

pytestmark = pytest.mark.skipif(not programs.has_j48(), reason="needs weka and a JDK")

OPTIONS = {
    "": {},
    "-U": {"confidence": None},
    "-S": {"subtree_raising": False},
    "-C 0.5 -M 5": {"confidence": 0.5, "min_cases": 5},
}


def round_up_test_values(data):
    """Round each numeric test value up to the next training value.

    This is equivalent to J48's lowering of each threshold from the midpoint to a training value.
    """
    X_test = data.X_test.copy()
    for name in X_test.select_dtypes("number"):
        training_values = np.append(np.unique(data.X[name].dropna()), [np.inf, np.nan])
        X_test[name] = training_values[np.searchsorted(training_values, X_test[name])]
    return data._replace(X_test=X_test)


@pytest.mark.parametrize(
    "name, missing_fraction", [("credit_data", 0), ("ames", 0), ("lending_club", 0.1)]
)
def test_tree_and_predictions_match_j48(name, missing_fraction):
    data = load_real_table(name, missing_fraction, as_classes=True)
    for flags, fit in zip(OPTIONS, programs.run_j48(data, *OPTIONS), strict=True):
        model = C45Classifier(**OPTIONS[flags]).fit(data.X, data.y)
        tree, is_split = model.tree_, fit.nodes[:, 1] >= 0
        np.testing.assert_array_equal(tree.feature[~tree.is_leaf], fit.nodes[is_split, 1])
        # J48 has one leaf per category that is absent from a node; gputree has one for all.
        weights = fit.nodes[:, 3:]
        actual_weights = tree.class_weights(np.flatnonzero(tree.node_weights))
        np.testing.assert_allclose(actual_weights, weights[weights.any(axis=1)], atol=1e-6)

        is_equal = np.isclose(predict_all_rows(model, data), fit.predictions).all(axis=1)
        is_equal_after_rounding = np.isclose(
            predict_all_rows(model, round_up_test_values(data)), fit.predictions
        ).all(axis=1)
        print(f"{name}, J48 {flags}: {(~is_equal).sum()} of {len(is_equal)} rows differ")
        assert is_equal.mean() >= 0.99
        assert is_equal_after_rounding.all()
