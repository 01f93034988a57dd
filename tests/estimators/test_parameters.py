"""Constructor parameters: their validation, and how they resolve to the training configuration."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.datasets import load_iris

from gputree import DecisionTreeClassifier, DecisionTreeRegressor

IRIS = load_iris(return_X_y=True)
FRAME = pd.DataFrame(
    {"a": [1, 2, 3], "town": list("xyx"), "size": pd.Categorical(list("sml"), list("sml"), True)}
)

parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor]
)


def make_config(model, X=IRIS[0], y=IRIS[1], sample_weight=None):
    return model._prepare_fit(X, y, sample_weight)[0]


@parametrize_estimators
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_depth", [0, 2.0, "3", True]),
        ("min_samples_split", [1, 0.0, 1.5, None]),
        ("min_samples_leaf", [0, 1.0, np.nan]),
        ("min_weight_fraction_leaf", [-0.1, 0.6, np.nan]),
        ("min_impurity_decrease", [-1, np.nan, np.inf]),
        ("max_features", [0, 0.0, 1.5, "auto", np.array([1, 2])]),
        ("random_state", [-1, 2**63, 0.5]),
        ("device", ["gpu", "cuda:", "cuda:-1", "cpu\n", 0]),
        ("n_jobs", [0, 1.0]),
        ("max_bins", [1, 65536, 16.0]),
        ("splitter", ["first", None]),
        ("max_leaf_nodes", [1, 8.0]),
        ("monotonic_cst", [1, "up"]),
        ("missing", ["drop", None]),
        ("max_surrogates", [-1, 1.0, None]),
        ("categorical_features", ["town", 0, {"a": 1}, [0, "a"], [0.0]]),
        ("categorical_split", ["binary", None]),
        ("min_category_size", [0, 0.5]),
        ("ccp_alpha", [-0.1, np.nan, "auto", None]),
        ("cv", [1, 2.0, "five"]),
        ("scoring", [1, ["accuracy"]]),
        ("verbose", [-1, "yes"]),
    ],
)
def test_invalid_parameter_error_names_the_parameter(estimator_class, name, values):
    for value in values:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            estimator_class(**{name: value}).fit(*IRIS)


@pytest.mark.parametrize(
    ("estimator_class", "criterion"),
    [
        (DecisionTreeClassifier, "poisson"),
        (DecisionTreeClassifier, ["gini"]),
        (DecisionTreeRegressor, "gain_ratio"),
    ],
)
def test_unsupported_criterion_raises(estimator_class, criterion):
    with pytest.raises(ValueError, match=r"^criterion=.* is not supported"):
        estimator_class(criterion=criterion).fit(*IRIS)


def test_criterion_aliases():
    assert make_config(DecisionTreeClassifier(criterion="log_loss")).criterion == "entropy"
    with pytest.warns(FutureWarning, match="friedman_mse") as warnings:
        assert (
            make_config(DecisionTreeRegressor(criterion="friedman_mse")).criterion
            == "squared_error"
        )
    assert warnings[0].filename == __file__


@pytest.mark.parametrize("options", [{"missing": "surrogate"}, {"criterion": "absolute_error"}])
def test_binary_only_options_raise_with_multiway_splits(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}=.*multiway"):
        DecisionTreeRegressor(categorical_split="multiway", **options).fit(*IRIS)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([1, -1e-9, 2], None, "at least 0"),
        ([0, 0, 0], None, "positive"),
        ([0, 0, 5], [1, 1, 0], "positive"),
        ([[1, 0], [2, 0], [3, 0]], None, "positive"),
    ],
)
def test_poisson_requires_non_negative_targets_with_positive_sum(y, weights, message):
    with pytest.raises(ValueError, match=f"poisson.*{message}"):
        DecisionTreeRegressor(criterion="poisson").fit(FRAME, y, weights)


@pytest.mark.parametrize(
    ("monotonic_cst", "expected"),
    [([1, 0, -1], [1, 0, -1]), (np.array([1.0, 0, 0]), [1, 0, 0]), ({"size": -1}, [0, 0, -1])],
)
def test_monotonic_constraints_by_position_or_name(monotonic_cst, expected):
    config = make_config(DecisionTreeClassifier(monotonic_cst=monotonic_cst), FRAME, [0, 1, 1])
    assert (config.monotonic_cst.tolist(), config.monotonic_cst.dtype) == (expected, np.int8)


@pytest.mark.parametrize(
    ("monotonic_cst", "y", "message"),
    [
        ([1, 0], [0, 1, 1], "2 values, but X has 3"),
        ([2, 0, 0], [0, 1, 1], "only -1, 0 and 1"),
        ({"a": "1"}, [0, 1, 1], "only -1, 0 and 1"),
        ({"b": 1}, [0, 1, 1], r"names \['b'\]"),
        ({"town": 1}, [0, 1, 1], "'town', whose categories have no order"),
        ({"a": 1}, [0, 1, 2], "two classes"),
        ({"a": 1}, [[0, 1], [1, 0], [1, 1]], "one output"),
    ],
)
def test_invalid_monotonic_cst_raises(monotonic_cst, y, message):
    with pytest.raises(ValueError, match=f"monotonic_cst .*{message}"):
        DecisionTreeClassifier(monotonic_cst=monotonic_cst).fit(FRAME, y)


def test_fractional_limits_count_only_positive_weight_samples():
    model = DecisionTreeClassifier(min_samples_split=0.25, min_samples_leaf=0.105)
    configs = [make_config(model), make_config(model.set_params(class_weight={0: 0}))]
    assert [(config.min_samples_split, config.min_samples_leaf) for config in configs] == [
        (38, 16),
        (25, 11),
    ]


@pytest.mark.parametrize("max_features", [None, "sqrt", "log2", 0.01, 0.5, 1.0, 1, 99])
def test_max_features_resolves_as_in_scikit_learn(max_features):
    X, y = np.eye(35), np.arange(35)
    expected = sklearn.tree.DecisionTreeRegressor(max_features=max_features).fit(X, y).max_features_
    model = DecisionTreeRegressor(max_features=max_features)
    assert model.fit(X, y).max_features_ == expected
    assert make_config(model, X, y).max_features == min(expected, 35)


def test_limits_larger_than_int64_are_accepted():
    for name in ("max_depth", "max_leaf_nodes", "max_surrogates", "min_category_size"):
        assert DecisionTreeClassifier(**{name: 10**30}).fit(*IRIS).score(*IRIS) == 1
    assert DecisionTreeClassifier(min_samples_leaf=10**30).fit(*IRIS).get_n_leaves() == 1


@pytest.mark.parametrize("options", [{"max_features": 2}, {"splitter": "random"}])
def test_random_state_determines_the_seed(options):
    shared_state = np.random.RandomState(0)
    states = (7, 7, 8, shared_state, shared_state, np.random.RandomState(0), None, None)
    seeds = [
        make_config(DecisionTreeClassifier(random_state=state, **options)).seed for state in states
    ]
    assert seeds[0] == seeds[1] and seeds[3] == seeds[5]
    assert len(set(seeds)) == 6
    assert all(0 <= seed < 2**63 for seed in seeds)
