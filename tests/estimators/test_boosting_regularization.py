"""`l1_regularization`, `max_features_per_tree`, `interaction_cst` and `scoring`."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer, roc_auc_score

import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.estimators.ensemble.scoring import compute_auc

X, SIGNAL = make_ensemble_data()
LABELS, CLASSES = make_class_labels(SIGNAL, 2), make_class_labels(SIGNAL, 3)
WIDE = np.random.default_rng(0).integers(0, 6, (600, 70)).astype(X.dtype)
WIDE_SIGNAL = WIDE[:, [0, 1, 2, 65, 69]].prod(axis=1, dtype=float) ** 0.3
PARAMS = {"n_estimators": 8, "n_jobs": 1, "random_state": 0}


def list_path_features(model):
    """Return the set of features between the root and each node."""
    paths = []
    for tree in (estimator.tree_ for estimator in model.estimators_.ravel()):
        by_node = [frozenset()]
        for parent in tree.parent[1:]:
            by_node.append(by_node[parent] | {int(tree.feature[parent])})
        paths += by_node
    return set(paths)


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize(("l1", "l2"), [(3.0, 0.0), (25.0, 4.0), (1e6, 0.0)])
def test_l1_splits_and_leaves_match_a_naive_search(l1, l2, max_bins):
    def shrink(values):
        return np.sign(values.sum()) * max(abs(values.sum()) - l1, 0)

    def compute_score(values):
        return shrink(values) ** 2 / (len(values) + l2)

    features, params = WIDE[:, :4], {"n_estimators": 1, "init": "zero", "max_bins": max_bins}
    y = WIDE_SIGNAL - np.median(WIDE_SIGNAL)
    model = GradientBoostingRegressor(
        l1_regularization=l1, l2_regularization=l2, max_depth=4, min_samples_leaf=1, **params
    )
    estimator = model.fit(features, y)[0, 0]
    tree, paths = estimator.tree_, estimator.decision_path(features).toarray().T > 0
    for node, is_member in enumerate(paths):
        values = y[is_member]
        assert tree.prediction[node] == pytest.approx(shrink(values) / (len(values) + l2), abs=1e-7)
        sides = [column <= value for column in features[is_member].T for value in range(5)]
        scores = [
            compute_score(values[side]) + compute_score(values[~side])
            for side in sides
            if 0 < side.sum() < len(side)
        ]
        if not tree.is_leaf[node]:
            actual = sum(compute_score(y[child]) for child in paths[tree.parent == node])
            assert actual == pytest.approx(max(scores)) and actual > compute_score(values)
        elif paths[:, is_member.argmax()].sum() <= 4:
            assert max(scores, default=0) <= compute_score(values) + 1e-9


@pytest.mark.parametrize("params", [{}, {"max_bins": None}, {"categorical_features": [1, 65]}])
def test_paths_stay_within_interaction_groups(params):
    groups = [{0, 1}, {1, 65, 69}]
    model = GradientBoostingRegressor(interaction_cst=groups, **PARAMS | params)
    paths = list_path_features(model.fit(WIDE, WIDE_SIGNAL))
    groups = [*groups, set(range(70)) - {0, 1, 65, 69}]
    assert all(any(path <= group for group in groups) for path in paths)
    assert {1, 65, 69} in paths


def test_named_constraints_equal_their_groups(tmp_path):
    frame = pd.DataFrame(WIDE[:, :4]).add_prefix("x")
    for name, size in (("no_interactions", 1), ("pairwise", 2)):
        named, listed = (
            GradientBoostingRegressor(interaction_cst=value, **PARAMS).fit(frame, WIDE_SIGNAL)
            for value in (name, list(map(set, combinations(frame.columns, size))))
        )
        assert_same_ensemble(named, listed)
        assert max(map(len, list_path_features(named))) == size
    listed.save(tmp_path / "model")
    assert_same_ensemble(gputree.load(tmp_path / "model").fit(frame, WIDE_SIGNAL), listed)


def test_fixed_round_count_searches_all_features_by_default():
    assert GradientBoostingRegressor(**PARAMS).fit(WIDE, WIDE_SIGNAL).max_features_ == 70


def test_each_tree_samples_its_features():
    model = GradientBoostingClassifier(max_features_per_tree=4, **PARAMS | {"n_estimators": 40})
    trees = model.fit(WIDE, make_class_labels(WIDE_SIGNAL + WIDE[:, 3], 3)).estimators_.ravel()
    used = [frozenset(tree.tree_.feature[~tree.tree_.is_leaf]) for tree in trees]
    assert max(map(len, used)) == 4 and len(set(used)) > 110
    assert len(frozenset().union(*used)) > 66


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"interaction_cst": [0, 1]}, "interaction_cst must be"),
        ({"interaction_cst": [[0, 99]]}, "interaction_cst contains 99"),
        ({"interaction_cst": [["age"]]}, "interaction_cst contains 'age'"),
        ({"max_features_per_tree": 0}, "max_features_per_tree must be"),
        ({"l1_regularization": -1}, "l1_regularization must be"),
        ({"scoring": "gini"}, "scoring must be 'loss' or"),
        ({"scoring": "roc_auc", "n_iter_no_change": 2}, "needs two classes"),
    ],
)
def test_invalid_parameter_is_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingClassifier(**PARAMS | params).fit(X, CLASSES)


def test_auc_equals_scikit_learn_with_ties_and_weights():
    generator = np.random.default_rng(0)
    values, labels, weights = (generator.integers(0, high, 300) for high in (9, 2, 2**50))
    actual = compute_auc(values.reshape(-1, 1), labels, weights)
    assert actual == pytest.approx(roc_auc_score(labels, values, sample_weight=weights))


@pytest.mark.parametrize(
    ("estimator", "scoring", "y"),
    [
        (GradientBoostingClassifier, "roc_auc", LABELS),
        (GradientBoostingClassifier, "f1_macro", CLASSES),
        (GradientBoostingRegressor, get_scorer("neg_mean_absolute_error"), SIGNAL),
    ],
)
def test_early_stopping_keeps_the_best_score(estimator, scoring, y, capsys):
    params = {"n_estimators": 200, "learning_rate": 0.5, "n_iter_no_change": 3, "verbose": 1}
    weights, model = np.arange(300) % 3, estimator(scoring=scoring, **PARAMS | params)
    model.fit(X[300:], y[300:], X_val=X[:300], y_val=y[:300], sample_weight_val=weights)
    expected = get_scorer(scoring)(model, X[:300], y[:300], sample_weight=weights)
    assert model.validation_metric_[-1] == model.validation_metric_.max() == pytest.approx(expected)
    assert 1 < model.best_iteration_ == len(model.validation_metric_) < 100
    progress = capsys.readouterr().err
    assert all(f" {name}=" in progress for name in ("loss", "val_loss", "val_score"))
