"""The cache of tree predictors."""

import weakref

import numpy as np
import pytest

from ensemble_data import make_ensemble_data
from gputree import DecisionTreeRegressor, GradientBoostingRegressor, RandomForestRegressor
from gputree.model.predictor import get_predictor


def test_predictor_is_cached_and_freed_with_its_tree():
    X = np.arange(8.0).reshape(-1, 1)
    model = DecisionTreeRegressor().fit(X, X[:, 0])
    model.predict(X)
    assert get_predictor(model.tree_) is get_predictor(model.tree_)
    references = [weakref.ref(model.tree_), weakref.ref(get_predictor(model.tree_))]
    del model.tree_
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("estimator", [GradientBoostingRegressor, RandomForestRegressor])
def test_ensemble_predicts_with_changed_estimators(estimator):
    X, y = make_ensemble_data(100)
    model = estimator(n_estimators=3, max_depth=2, random_state=0).fit(X, y)
    estimators = model.estimators_
    estimators = estimators if isinstance(estimators, list) else estimators[:, 0]
    replacement = DecisionTreeRegressor(max_depth=3).fit(X, -y)
    for change in (
        lambda: estimators.__setitem__(0, replacement),
        lambda: setattr(estimators[1], "tree_", replacement.tree_),
        lambda: estimators[2].fit(X, X[:, 0]),
    ):
        before = model.apply(X)
        change()
        expected = np.column_stack([tree.apply(X) for tree in estimators])
        assert not np.array_equal(before, expected)
        np.testing.assert_array_equal(model.apply(X), expected)
