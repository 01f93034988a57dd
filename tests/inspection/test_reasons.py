"""An ensemble's `explain` lists each row's largest SHAP values with the features' values."""

import re

import numpy as np
import pandas as pd
import pytest

from ensemble_data import make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor

X, SIGNAL = make_ensemble_data(300)


def assert_lists_largest_values(text, row, shap_values, n_reasons):
    terms = re.findall(r"feature_(\d) (?:= (\S+)|is missing) \(([-+]\S+)\)", text)
    expected_features = np.argsort(-np.abs(shap_values))[:n_reasons]
    assert [int(feature) for feature, _, _ in terms] == expected_features.tolist()
    for feature, (_, value, contribution) in zip(expected_features, terms, strict=True):
        assert float(value or "nan") == pytest.approx(row[feature], rel=1e-6, nan_ok=True)
        assert float(contribution) == pytest.approx(shap_values[feature], rel=5e-3)


@pytest.mark.parametrize("estimator", [RandomForestClassifier, GradientBoostingClassifier])
@pytest.mark.parametrize(("n_classes", "label"), [(2, None), (2, 0), (3, None), (3, 2)])
def test_classifier_explains_the_selected_class(estimator, n_classes, label, monkeypatch):
    monkeypatch.setattr("gputree.inspection.reasons.CHUNK_ELEMENTS", 100)
    model = estimator(n_estimators=5, max_depth=4, random_state=0)
    values = model.fit(X, make_class_labels(SIGNAL, n_classes)).shap_values(X[:60])
    values = np.stack([-values, values], axis=2) if values.ndim == 2 else values
    labels = model.predict(X[:60]) if n_classes == 3 else np.ones(60, int)
    for index, text in enumerate(model.explain(X[:60], n_reasons=2, label=label)):
        expected_label = labels[index] if label is None else label
        assert text.startswith(f"{expected_label}: ")
        assert_lists_largest_values(text, X[index], values[index, :, expected_label], 2)


def test_each_output_is_explained():
    y = np.column_stack([make_class_labels(SIGNAL, 3), X[:, 2] > 0])
    model = RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, y)
    parts = model.explain(X[:1])[0].split(" | ")
    for text, values, label in zip(parts, model.shap_values(X), model.predict(X)[0], strict=True):
        assert_lists_largest_values(text, X[0], values[0, :, label], 3)
    with pytest.raises(ValueError, match="label needs one output"):
        model.explain(X, label=1)


@pytest.mark.parametrize(
    ("values", "new_value", "expected"),
    [
        (["a, b", "c"], "a, b", "x = 'a, b' (-0.5)"),
        (["a", "c"], "new", "x is missing or unknown (+0.5)"),
        (pd.to_datetime(["2020-01-02", "2021-01-01"]).date, None, "x is missing (+0.5)"),
        (pd.to_datetime(["2020-01-02", "2021-01-01"]), pd.Timestamp(2019, 3, 4), "x = 2019-03-04"),
        ([1.0, 2e7], 12345678.0, "x = 12,345,678 (+0.5)"),
    ],
)
def test_values_are_written_as_in_the_input(values, new_value, expected):
    frame = pd.DataFrame({"x": values, "constant": 0.0})
    model = RandomForestRegressor(1, bootstrap=False).fit(frame, [0, 1])
    (text,) = model.explain(pd.DataFrame({"x": [new_value], "constant": 0.0}))
    assert text.startswith(expected) and "constant" not in text


def test_model_without_splits_has_no_reason():
    model = RandomForestRegressor(2).fit(X, np.ones(len(X)))
    assert model.explain(X[:2]).tolist() == ["no feature contributes"] * 2


def test_invalid_options_raise():
    model = RandomForestClassifier(2, max_depth=2).fit(X, SIGNAL > 0)
    with pytest.raises(ValueError, match="n_reasons must be an integer of at least 1"):
        model.explain(X, n_reasons=0)
    with pytest.raises(ValueError, match="label must be one of"):
        model.explain(X, label="yes")
    with pytest.raises(ValueError, match="a regressor has none"):
        RandomForestRegressor(2, max_depth=2).fit(X, SIGNAL).explain(X, label=1)
