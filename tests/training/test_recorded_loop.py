"""The schedule of the training loop changes no model: recording, capacities, deferral, threads."""

import numpy as np
import pytest

from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import DecisionTreeClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from gputree.training.tree.grower import TreeGrower
from gputree_kernels.backends.cpu import bundles, launcher
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.frontier import Frontier
from reference import assert_same_tree

X, SIGNAL = make_ensemble_data(5000)
X[:, 4], X[:, 5] = X[:, 4] > 0, 1  # With the categories in column 3, these form a bundle.
COMMON = {"n_estimators": 5, "categorical_features": [3], "random_state": 0, "n_jobs": 2}
BOOSTERS = {
    "31 leaves": (GradientBoostingClassifier, 2, {}),
    "classes, sampled": (GradientBoostingClassifier, 3, {"subsample": 0.7, "max_features": 3}),
    "200 leaves": (GradientBoostingRegressor, 0, {"max_leaf_nodes": 200, "min_samples_leaf": 5}),
    "huber, validated": (GradientBoostingRegressor, 0, {"loss": "huber", "n_iter_no_change": 2}),
}


def fit_booster(name):
    estimator, n_classes, parameters = BOOSTERS[name]
    y = make_class_labels(SIGNAL, n_classes) if n_classes else SIGNAL
    return estimator(**COMMON, **parameters).fit(X, y)


def disable_recording(monkeypatch):
    monkeypatch.setattr(TreeGrower, "is_recordable", lambda *_: False)


def minimize_capacities(monkeypatch):
    for name in ("INITIAL_NODES", "INITIAL_RECORDS", "INITIAL_SUMS"):
        monkeypatch.setattr(f"gputree.training.tree.frontier.{name}", 1)


def apply_all_splits_of_a_level(monkeypatch):
    get_tuning = CpuDevice.get_frontier_tuning
    monkeypatch.setattr(
        CpuDevice,
        "get_frontier_tuning",
        lambda *arguments: get_tuning(*arguments)._replace(defers_splits=False),
    )


def defer_splits_in_batches(monkeypatch):
    monkeypatch.setattr("gputree.training.tree.frontier.LEAVES_PER_SPLIT", 3)


def defer_splits_singly(monkeypatch):
    monkeypatch.setattr("gputree.training.tree.frontier.LEAVES_PER_SPLIT", 1000)


def disable_bundles(monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BUNDLE_FRACTION", 0)


def assemble_every_two_rounds(monkeypatch):
    monkeypatch.setattr("gputree.training.ensemble.booster.MAX_BLOCK_ROUNDS", 2)


def parallelize_every_launch(monkeypatch):
    monkeypatch.setattr(launcher, "WORK_PER_THREAD", 1)


SCHEDULES = [
    disable_recording,
    minimize_capacities,
    apply_all_splits_of_a_level,
    defer_splits_in_batches,
    defer_splits_singly,
    disable_bundles,
    assemble_every_two_rounds,
    parallelize_every_launch,
]


@pytest.mark.parametrize("change_schedule", SCHEDULES)
@pytest.mark.parametrize("name", BOOSTERS)
def test_boosted_model_is_independent_of_the_schedule(monkeypatch, name, change_schedule):
    expected = fit_booster(name)
    change_schedule(monkeypatch)
    actual = fit_booster(name)
    assert_same_ensemble(actual, expected)
    np.testing.assert_array_equal(actual.train_score_, expected.train_score_)


@pytest.mark.parametrize("max_bins", [None, 255])
def test_program_resumes_after_its_arrays_grow(monkeypatch, max_bins):
    model = DecisionTreeClassifier(max_bins=max_bins, categorical_features=[3])
    y, calls, reserve = make_class_labels(SIGNAL, 3), [], Frontier.reserve
    expected = DecisionTreeClassifier(**model.get_params()).fit(X, y)
    minimize_capacities(monkeypatch)
    monkeypatch.setattr(Frontier, "reserve", lambda self: calls.append(reserve(self)))
    assert_same_tree(model.fit(X, y), expected)
    assert len(calls) > 3


def test_python_work_does_not_grow_with_the_rounds(monkeypatch):
    calls, get_binder = [], launcher._get_binder
    monkeypatch.setattr(
        launcher, "_get_binder", lambda kernel: calls.append(kernel) or get_binder(kernel)
    )
    counts = []
    for n_estimators in (3, 30):
        calls.clear()
        GradientBoostingRegressor(**COMMON | {"n_estimators": n_estimators}).fit(X, SIGNAL)
        counts.append(len(calls))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("max_bins", [16, 255, None])
def test_rows_routed_during_training_reach_the_leaves_of_predict(max_bins):
    """Validation values lie between bins, on thresholds, and in unseen categories."""
    rng = np.random.default_rng(0)
    X_val = (rng.integers(-70, 70, (800, 6)) / 30).astype(np.float32)
    X_val[:, 3] = rng.integers(0, 9, 800)
    X_val[rng.random(X_val.shape) < 0.1] = np.nan
    y_val = np.nan_to_num(X_val[:, 0])
    model = GradientBoostingRegressor(**COMMON, max_bins=max_bins, subsample=0.5)
    model.fit(X[:700], SIGNAL[:700], X_val=X_val, y_val=y_val)
    expected = [np.mean((y_val - values) ** 2) for values in model.staged_predict(X_val)]
    np.testing.assert_allclose(model.validation_score_, expected, rtol=1e-9)
    assert len(expected) > 1


def test_divergence_raises_from_a_recorded_program():
    with pytest.raises(ValueError, match="Boosting diverged"):
        GradientBoostingRegressor(n_estimators=200, learning_rate=1e6).fit(X[:200], SIGNAL[:200])
