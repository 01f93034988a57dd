"""A pytest plugin that repeats each fit of a pandas frame on float32 and float64 arrays."""

import contextlib
import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gputree

n_refits = 0


def refit_on_arrays(model, X, *arguments, **options):
    global n_refits
    numeric_names = X.select_dtypes(["number", "bool", "datetime"]).columns
    array = np.column_stack(
        [pd.to_numeric(X[name]) if name in numeric_names else X[name].factorize()[0] for name in X]
    )
    is_categorical = ~X.columns.isin(numeric_names)
    model = clone(model).set_params(categorical_features=np.flatnonzero(is_categorical).tolist())
    for dtype in (np.float32, np.float64):
        values = np.where(is_categorical & (array < 0), np.nan, array).astype(dtype, order="C")
        with contextlib.suppress(ValueError):  # A parameter that names a column needs a frame.
            model.fit(values, *arguments, **options)
            (model.predict if hasattr(model, "predict") else model.transform)(values)
            n_refits += 1


def wrap_fit(fit):
    def fit_all_forms(model, X, *arguments, **options):
        if isinstance(X, pd.DataFrame):
            refit_on_arrays(model, X, *arguments, **options)
        return fit(model, X, *arguments, **options)

    return fit_all_forms


@pytest.fixture(autouse=True)
def repeat_fits(monkeypatch):
    classes = [getattr(gputree, name) for name in gputree.__all__]
    for owner in {base for cls in classes for base in getattr(cls, "__mro__", ())}:
        if "fit" in vars(owner):
            monkeypatch.setattr(owner, "fit", functools.wraps(owner.fit)(wrap_fit(owner.fit)))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{n_refits} refits")
