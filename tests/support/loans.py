"""The generated loan data in examples/, for the report tests."""

from pathlib import Path

import pandas as pd

from gputree import DecisionTreeClassifier


def split_loans():
    """Return the training set and the test set, each as `(X, y)`."""
    path = Path(__file__).parents[2] / "examples" / "generated_loans.csv"
    X = pd.read_csv(path, parse_dates=["opened"]).drop(columns="loan_id")
    y = X.pop("defaulted")
    return (X[:1200], y[:1200]), (X[1200:], y[1200:])


def fit_on_loans(**parameters):
    parameters = {"max_depth": 3, "min_samples_leaf": 40} | parameters
    return DecisionTreeClassifier(**parameters).fit(*split_loans()[0])
