"""A warm start learns new categories, and its earlier trees route the old ones as before."""

import pickle

import numpy as np
import pandas as pd
import pytest

from gputree import GradientBoostingRegressor, RandomForestRegressor

TARGETS = dict(zip("abcde", [30.0, 0.0, 10.0, -20.0, 5.0], strict=True))
MODELS = {
    "forest": lambda **options: RandomForestRegressor(3, random_state=0, **options),
    "boosting": lambda **options: GradientBoostingRegressor(
        n_estimators=3, learning_rate=1.0, min_samples_leaf=1, **options
    ),
}


def make_data(row_counts, is_ordered=False):
    categories = pd.Series(list(row_counts)).repeat(list(row_counts.values()))
    dtype = pd.CategoricalDtype(list(row_counts), is_ordered)
    return categories.astype(dtype).to_frame("grade"), categories.map(TARGETS)


def get_estimators(model):
    return np.array(list(model), object).ravel()


def assert_learns_second_fit(model, first_data, second_data):
    (first_X, first_y), (X, y) = first_data, second_data
    expected = [
        estimator.predict(first_X) for estimator in get_estimators(model.fit(first_X, first_y))
    ]
    model.set_params(n_estimators=8).fit(X, y)
    for restored in (model, pickle.loads(pickle.dumps(model))):
        estimators = get_estimators(restored)
        np.testing.assert_array_equal(
            [estimator.predict(first_X) for estimator in estimators[:3]], expected
        )
        predictions = [estimator.predict(X) for estimator in estimators]
        if isinstance(model, RandomForestRegressor):
            np.testing.assert_allclose(predictions[-1], y)
            np.testing.assert_allclose(restored.predict(X), np.mean(predictions, axis=0))
        else:
            np.testing.assert_allclose(restored.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_new_categories_are_learned(name, is_ordered):
    model = MODELS[name](warm_start=True)
    data = (make_data(dict.fromkeys(names, 40), is_ordered) for names in ("bce", "abcde"))
    assert_learns_second_fit(model, *data)
    assert model.schema_.columns[0].labels == tuple("abcde")


@pytest.mark.parametrize("name", MODELS)
def test_categories_that_are_no_longer_rare_are_separated(name):
    model = MODELS[name](warm_start=True, min_category_size=20)
    first_data = make_data({"a": 9, "b": 40, "c": 9, "d": 40, "e": 9})
    assert_learns_second_fit(model, first_data, make_data(dict.fromkeys("abcde", 40)))


def test_new_rare_categories_share_a_code():
    model = MODELS["forest"](warm_start=True, min_category_size=20)
    model.fit(*make_data({"b": 40, "c": 40})).set_params(n_estimators=4)
    model.fit(*make_data({"a": 9, "b": 9, "d": 9, "e": 40}))
    assert model.schema_.columns[0].code_by_category == {"a": 3, "b": 0, "c": 1, "d": 3, "e": 2}


@pytest.mark.parametrize("name", MODELS)
def test_failed_warm_start_leaves_the_estimator_unchanged(name, monkeypatch):
    model = MODELS[name](warm_start=True).fit(*make_data({"b": 40, "c": 40}, is_ordered=True))
    X, y = make_data(dict.fromkeys("abcd", 40), is_ordered=True)
    schema, expected = model.schema_, model.set_params(n_estimators=5).predict(X)
    with pytest.raises(ValueError, match=r"new category 'a'.*fitted order"):
        model.fit(*make_data(dict.fromkeys("acb", 40), is_ordered=True))
    with pytest.raises(ValueError, match="fitted on categories"):
        MODELS[name](warm_start=True).fit(X.astype(str), y).fit(y.to_frame("grade"), y)

    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(type(model), "_fit_prepared", raise_memory_error)
    with pytest.raises(MemoryError):
        model.fit(X, y)
    assert model.schema_ == schema
    np.testing.assert_array_equal(model.predict(X), expected)
