"""Runs oversized workloads under an address-space limit, and prints the results as JSON.

Broadcast views and empty sparse matrices exceed the size limits without allocating memory.
"""

import json
import resource
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp
from sklearn.base import clone

import gputree
from ensemble_data import make_class_labels, make_ensemble_data

X, SIGNAL = make_ensemble_data()
LABELS = make_class_labels(SIGNAL, 2)
ADDRESS_SPACE_BUDGET = 2**29
MILLION = 10**6
OPTIONS = {"device": "cpu", "n_jobs": 1}
ESTIMATORS = {
    "tree": gputree.DecisionTreeClassifier(**OPTIONS),
    "regressor": gputree.DecisionTreeRegressor(**OPTIONS),
    "forest": gputree.RandomForestClassifier(2, **OPTIONS),
    "boosting": gputree.GradientBoostingClassifier(n_estimators=2, **OPTIONS),
    "binner": gputree.TreeBinner(n_jobs=1),
}


def broadcast_zeros(*shape, dtype=np.float32):
    return np.broadcast_to(np.zeros((), dtype), shape)


def make_refit_action(name, X, y=None, **parameters):
    """`y` is the targets, a number of classes, or None for a single class."""

    def action(model):
        labels = np.arange(X.shape[0], dtype=np.int32) % y if type(y) is int else y
        labels = broadcast_zeros(X.shape[0], dtype=np.int8) if labels is None else labels
        model.set_params(**parameters).fit(X, labels)

    return name, action


def make_predict_action(name, method, n_rows):
    return name, lambda model: getattr(model, method)(broadcast_zeros(n_rows, X.shape[1]))


def make_many_classes_action(use_model):
    def action(model):
        modified, tree = clone(model).fit(X, LABELS), model.tree_
        modified.tree_ = replace(tree, leaf_classes=tree.leaf_classes._replace(n_classes=(2**24,)))
        use_model(modified)

    return "tree", action


def run_stability(model):
    gputree.stability(
        model, broadcast_zeros(2_500_000, X.shape[1]), broadcast_zeros(2_500_000, dtype=np.int8)
    )


def make_wide_frame(column):
    return pd.DataFrame({f"c{index}": column for index in range(2000)}, copy=False)


SINGLE_CATEGORY_COLUMN = pd.Categorical.from_codes(np.zeros(100_000, np.int8), ["a"])
HIGH_CARDINALITY_FRAME = pd.DataFrame({"a": pd.Categorical(np.arange(60_000))})
# name: ((key in ESTIMATORS, action on the fitted estimator), pattern of the expected error)
CASES = {
    "rows": (
        make_refit_action("tree", broadcast_zeros(2**31, 1)),
        "ValueError: X has 2,147,483,648 rows",
    ),
    "columns": (
        make_refit_action("tree", broadcast_zeros(1, 2**29)),
        "ValueError: X has 1 rows and 536,870,912 col",
    ),
    "rows to bin": (
        make_refit_action("binner", broadcast_zeros(2**31, 1)),
        "ValueError: X has 2,147,483,648 rows",
    ),
    "exact": (
        make_refit_action("tree", broadcast_zeros(MILLION, 100)),
        "MemoryError: Training on .* set max_bins",
    ),
    "binned": (
        make_refit_action("tree", broadcast_zeros(MILLION, 1000), max_bins=255),
        "MemoryError: Training on",
    ),
    "many bins": (
        make_refit_action("tree", broadcast_zeros(60_000, 300), max_bins=60_000),
        "MemoryError: Training on",
    ),
    "unread integers": (
        make_refit_action("tree", broadcast_zeros(MILLION, MILLION, dtype=int)),
        "MemoryError: Train",
    ),
    "float16": (
        make_refit_action("tree", broadcast_zeros(MILLION, 200, dtype="f2")),
        "MemoryError: Converting X's",
    ),
    "objects": (
        make_refit_action("tree", broadcast_zeros(MILLION, 100, dtype=object)),
        "MemoryError: Converting X's",
    ),
    "frame": (
        make_refit_action("tree", make_wide_frame(SINGLE_CATEGORY_COLUMN)),
        "MemoryError: Converting X's 100,000 rows",
    ),
    "sparse": (
        make_refit_action("tree", sp.coo_array((MILLION, MILLION)), missing="surrogate"),
        "MemoryError: X is sparse",
    ),
    "sparse to bin": (
        make_refit_action("binner", sp.coo_array((10**5, 10**5))),
        "MemoryError: X is sparse",
    ),
    "sparse that could be dense": (
        make_refit_action(
            "tree", sp.coo_array((100_000, 600), dtype=np.float32), criterion="gain_ratio"
        ),
        "MemoryError: Training on 100,000 rows and 600 columns",
    ),
    "nodes": (
        make_refit_action("regressor", broadcast_zeros(3 * MILLION, 1), max_bins=255),
        "MemoryError: .* Most of that is the tree itself",
    ),
    "folds": (
        make_refit_action("tree", broadcast_zeros(MILLION, 30), 2, ccp_alpha="cv"),
        "MemoryError: Training on",
    ),
    "fractional missing values": (
        make_refit_action(
            "tree", np.broadcast_to(np.float32("nan"), (MILLION, 20)), missing="fractional"
        ),
        "MemoryError: Training on",
    ),
    "absolute error": (
        make_refit_action(
            "regressor", broadcast_zeros(2_600_000, 15), criterion="absolute_error", max_depth=2
        ),
        "MemoryError: Training on",
    ),
    "outputs": (
        make_refit_action("regressor", broadcast_zeros(100_000, 1), broadcast_zeros(100_000, 1000)),
        "MemoryError: Reading 1,000 outputs",
    ),
    "categories by classes": (
        make_refit_action("tree", HIGH_CARDINALITY_FRAME, 5000),
        "MemoryError: .* with 5,000 classes and 60,000 categories .* min_category_size",
    ),
    "classes": (
        make_refit_action("tree", broadcast_zeros(200_000, 1), 70_000),
        "ValueError: y has 70,000 classes, and",
    ),
    "ids": (
        make_refit_action("forest", broadcast_zeros(1001, 1), 1001),
        "ValueError: y has 1,001 classes in 1,001 rows",
    ),
    "text ids": (
        make_refit_action(
            "tree", broadcast_zeros(70_000, 1), [f"id {row}" for row in range(70_000)]
        ),
        "ValueError: y has 70,000 classes, and",
    ),
    "continuous target": (
        make_refit_action("tree", broadcast_zeros(9, 1), np.arange(9) / 2),
        "ValueError: y holds continuous",
    ),
    "forest": (
        make_refit_action("forest", broadcast_zeros(MILLION, 40), 2),
        "MemoryError: Training on",
    ),
    "trees": (
        make_refit_action("forest", X, LABELS, n_estimators=10**10),
        "MemoryError: An ensemble of 10,",
    ),
    "large trees": (
        make_refit_action("forest", X, LABELS, n_estimators=110_000),
        "MemoryError: An ensemble of 110,000 such trees",
    ),
    "out of bag": (
        make_refit_action("forest", broadcast_zeros(100_000, 1), 1000, oob_score=True),
        "MemoryError: An output array of 100,000 rows and 1,000 columns",
    ),
    "rounds": (
        make_refit_action("boosting", X, LABELS, n_estimators=10**9),
        "MemoryError: An ensemble of",
    ),
    "scores": (
        make_refit_action("boosting", broadcast_zeros(100_000, 1), 500),
        "MemoryError: .* with 500 classes",
    ),
    "rows by classes": (
        make_refit_action("boosting", broadcast_zeros(MILLION, 1), 3000),
        "ValueError: n_samples times n_classes",
    ),
    "binner": (
        make_refit_action("binner", broadcast_zeros(10 * MILLION, 1)),
        "MemoryError: Binning 10,000,000 rows",
    ),
    "stability": (("tree", run_stability), "MemoryError: Training on 2,500,000 rows"),
    "tree's probabilities": (
        make_predict_action("tree", "predict_proba", 10**9),
        "MemoryError: An output array of",
    ),
    "forest's probabilities": (
        make_predict_action("forest", "predict_proba", 10**9),
        "MemoryError: An output array of",
    ),
    "forest's leaves": (
        make_predict_action("forest", "apply", 10**9),
        "MemoryError: An output array of",
    ),
    "boosted probabilities": (
        make_predict_action("boosting", "predict_proba", 10**9),
        "MemoryError: An output array of",
    ),
    "encoded bins": (
        make_predict_action("binner", "transform", 10**9),
        "MemoryError: An output array of",
    ),
    "probabilities of many classes": (
        make_many_classes_action(lambda model: model.predict_proba(X)),
        "MemoryError: An output array of .* 16,777,216 columns",
    ),
    "value": (
        make_many_classes_action(lambda model: model.tree_.value),
        "MemoryError: A table of .* nodes by 16,777,216 classes",
    ),
}


def run_case(model, action):
    predict = partial(getattr(model, "predict", None) or model.transform, X)
    parameters, expected, error_message = model.get_params(), predict(), "none"
    tracemalloc.start()
    try:
        action(model)
    except (MemoryError, ValueError) as error:
        error_message = f"{type(error).__name__}: {error}"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    model.set_params(**parameters)
    return {"refusal": error_message, "peak": peak, "survives": np.array_equal(predict(), expected)}


def main():
    for model in ESTIMATORS.values():  # Compile before the limit applies.
        run_case(model.fit(X, LABELS), lambda model: None)
    limit = psutil.Process().memory_info().vms + ADDRESS_SPACE_BUDGET
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
    results = {
        case: run_case(ESTIMATORS[name], action) for case, ((name, action), _) in CASES.items()
    }
    # This table's presorted columns would exceed the limit, but its bins fit.
    large = broadcast_zeros(MILLION, 100)
    binned = clone(ESTIMATORS["tree"]).set_params(max_bins=255)
    results["rows binned"] = int(binned.fit(large, np.arange(MILLION) % 2).tree_.n_node_samples[0])
    print(json.dumps(results))


if __name__ == "__main__":
    main()
