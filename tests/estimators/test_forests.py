"""Random forests against single trees, naive aggregation and scikit-learn."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.metrics import f1_score, mean_absolute_error, r2_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import fake_cupy
import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import RandomForestClassifier, RandomForestRegressor
from gputree.data.weights import sum_class_weights
from gputree_kernels.backends.cpu.device import CpuDevice

X, SIGNAL = make_ensemble_data()
LABELS = make_class_labels(SIGNAL, 2)
CATEGORICAL = {"categorical_features": [3]}
FORESTS = {
    "two classes": (RandomForestClassifier(7), LABELS),
    "binned": (RandomForestClassifier(7, max_bins=255, min_samples_leaf=3), LABELS),
    "four classes, few leaves": (
        RandomForestClassifier(7, max_leaf_nodes=9),
        make_class_labels(SIGNAL, 4),
    ),
    "regression, pruned": (
        RandomForestRegressor(7, ccp_alpha=0.01, min_weight_fraction_leaf=0.01, max_samples=0.5),
        SIGNAL,
    ),
    "categories": (RandomForestClassifier(7, **CATEGORICAL), LABELS),
    "fractional": (RandomForestClassifier(3, missing="fractional", max_depth=4), LABELS),
}


def fit_forest(name, **parameters):
    forest, y = FORESTS[name]
    return clone(forest).set_params(random_state=3, **parameters).fit(X, y), y


def predict_values(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows)


@pytest.mark.parametrize("name", FORESTS)
def test_each_tree_equals_a_single_tree_fitted_on_its_bootstrap_sample(name):
    forest, y = fit_forest(name)
    for estimator, sample_indices in zip(
        forest.estimators_, forest.estimators_samples_, strict=True
    ):
        single_tree = clone(estimator).fit(X, y, np.bincount(sample_indices, minlength=len(X)))
        np.testing.assert_array_equal(estimator.apply(X), single_tree.apply(X))
        np.testing.assert_allclose(
            predict_values(estimator, X), predict_values(single_tree, X), rtol=1e-12
        )
    mean = np.mean([predict_values(estimator, X) for estimator in forest.estimators_], axis=0)
    np.testing.assert_allclose(predict_values(forest, X), mean, rtol=1e-12)
    np.testing.assert_array_equal(forest.apply(X).T, [estimator.apply(X) for estimator in forest])
    assert forest[0].export("text")


@pytest.mark.parametrize("name", FORESTS)
def test_forest_is_invariant_to_n_jobs_and_batch_size(name, monkeypatch):
    expected, _ = fit_forest(name, n_jobs=1)
    monkeypatch.setattr(CpuDevice, "batch_samples", 1)
    assert_same_ensemble(fit_forest(name, n_jobs=3)[0], expected)


@pytest.mark.parametrize("name", ["two classes", "binned"])
def test_gpu_batches_trees_per_launch_and_matches_cpu(gpu, name):
    gpu_model, cpu_model = (
        fit_forest(name, device=device, max_depth=4)[0] for device in ("cuda", "cpu")
    )
    assert_same_ensemble(gpu_model, cpu_model)
    assert gpu_model.device_ == "cuda:0"
    assert gpu.counters["create_roots"]["launches"] == 1 < len(gpu_model)
    probabilities = gpu_model.predict_proba(fake_cupy.asarray(X))
    np.testing.assert_array_equal(probabilities.get(), cpu_model.predict_proba(X))


def test_bootstrap_probability_is_proportional_to_sample_weight():
    weights = np.resize([0, 1.5, 4.5], len(X))
    forest = RandomForestClassifier(50, max_depth=1, random_state=0).fit(X, LABELS, weights)
    sample_indices = np.concatenate(forest.estimators_samples_)
    assert len(sample_indices) == 50 * 400
    np.testing.assert_allclose(
        np.bincount(sample_indices % 3) / len(sample_indices), [0, 0.25, 0.75], atol=0.01
    )
    has_weight = weights > 0
    filtered_forest = clone(forest).fit(X[has_weight], LABELS[has_weight], weights[has_weight])
    np.testing.assert_array_equal(forest.predict_proba(X), filtered_forest.predict_proba(X))


def test_balanced_subsample_balances_each_bootstrap_sample():
    y = SIGNAL > 1.5
    forest = RandomForestClassifier(4, class_weight="balanced_subsample", random_state=0).fit(X, y)
    for estimator, sample_indices in zip(forest, forest.estimators_samples_, strict=True):
        weights = compute_sample_weight("balanced", y, indices=sample_indices)
        single_tree = clone(estimator).fit(
            X, y, weights * np.bincount(sample_indices, minlength=len(X))
        )
        np.testing.assert_allclose(estimator.tree_.value[0, 0], 0.5)
        np.testing.assert_allclose(estimator.tree_.value[1], single_tree.tree_.value[1])


@pytest.mark.parametrize("name", ["two classes", "regression, pruned"])
def test_out_of_bag_scores_match_naive_aggregation(name):
    with pytest.warns(UserWarning, match="in every tree's sample"):
        forest, y = fit_forest(
            name, oob_score=f1_score if name == "two classes" else True, max_samples=None
        )
    is_out_of_bag = np.array(
        [
            ~np.isin(np.arange(len(X)), sample_indices)
            for sample_indices in forest.estimators_samples_
        ]
    )
    tree_predictions = np.array(
        [predict_values(estimator, X).reshape(len(X), -1) for estimator in forest]
    )
    is_scored = is_out_of_bag.any(axis=0)
    means = (tree_predictions * is_out_of_bag[:, :, None]).sum(axis=0)[
        is_scored
    ] / is_out_of_bag.sum(axis=0)[is_scored, None]
    if name == "two classes":
        np.testing.assert_allclose(forest.oob_decision_function_[is_scored], means)
        assert forest.oob_score_ == f1_score(y[is_scored], means.argmax(axis=1))
    else:
        np.testing.assert_allclose(forest.oob_prediction_[is_scored], means[:, 0])
        assert forest.oob_score_ == pytest.approx(r2_score(y[is_scored], means))


@pytest.mark.parametrize(
    ("class_weight", "bootstrap"),
    [("balanced", True), ("balanced", False), ("balanced_subsample", False)],
)
def test_balanced_class_weight_equalizes_weighted_totals(class_weight, bootstrap):
    y = SIGNAL > 1
    weights = np.random.default_rng(0).lognormal(size=len(y)) * np.where(y, 5, 1)
    options = {"class_weight": class_weight, "bootstrap": bootstrap, "random_state": 0}
    forest = RandomForestClassifier(30, max_depth=1, **options).fit(X, y, weights)
    root_probabilities = [estimator.tree_.value[0, 0, 1] for estimator in forest]
    assert np.mean(root_probabilities) == pytest.approx(0.5, abs=0.015 if bootstrap else 1e-12)
    class_totals = np.bincount(y, weights)
    expected = weights * (class_totals.mean() / class_totals)[y * 1]
    np.testing.assert_allclose(forest.sampling_[2], expected, rtol=1e-12)


def test_class_totals_are_exact():
    rng = np.random.default_rng(0)
    weights, classes = 10.0 ** rng.uniform(-320, 300, 200), rng.integers(0, 3, 200)
    weights[::7] = 0
    expected = [sum(map(Fraction, weights[classes == index])) for index in range(4)]
    assert sum_class_weights(classes, weights, 4).tolist() == expected


@pytest.mark.parametrize("source", ["balanced", "dict", "sample_weight"])
def test_out_of_bag_scores_cover_a_rare_class_of_high_weight(source):
    X, signal = make_ensemble_data(1000)
    class_weight = {"balanced": "balanced", "dict": {True: 50}}.get(source)
    forest = RandomForestClassifier(40, class_weight=class_weight, oob_score=True, random_state=0)
    recalls = []
    for is_learnable in (True, False):
        y = (
            make_class_labels(X[:, 0] + signal / 1000 if is_learnable else np.arange(1000), 50)
            == 49
        )
        weights = np.where(y, 50, 1) if source == "sample_weight" else None
        probabilities = forest.fit(X, y, weights).oob_decision_function_
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        predicted = probabilities.argmax(axis=1)
        assert forest.oob_score_ == pytest.approx(np.average(predicted == y, weights=weights))
        recalls.append(predicted[y].mean())
    # A tree with these rows in its bootstrap sample would recall the random labels too.
    assert recalls[0] > 0.6 and recalls[1] < 0.2
    assert_same_ensemble(forest, clone(forest).set_params(oob_score=False).fit(X, y, weights))


def test_out_of_bag_score_is_weighted_by_sample_weight():
    is_noise = np.arange(len(X)) % 2 == 1
    y = np.where(is_noise, np.random.default_rng(0).normal(0, 10, len(X)), X[:, 0])
    weights = np.where(is_noise, 0.001, 1)
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, y, weights)
    predicted = forest.oob_prediction_
    assert forest.oob_score_ == pytest.approx(r2_score(y, predicted, sample_weight=weights))
    assert forest.oob_score_ > 0.8
    forest.set_params(oob_score=mean_absolute_error).fit(X, y, weights)
    assert forest.oob_score_ == pytest.approx(np.average(abs(y - predicted), weights=weights))
    forest.set_params(oob_score=lambda y, predicted: max(y - predicted)).fit(X, y, weights)
    assert forest.oob_score_ == max(y - predicted)


def test_a_warm_start_on_more_rows_keeps_the_earlier_samples(tmp_path):
    y = np.random.default_rng(0).integers(0, 2, len(X))
    forest = RandomForestClassifier(60, warm_start=True, random_state=0).fit(X[50:], y[50:])
    earlier_samples = forest.estimators_samples_
    forest.set_params(n_estimators=90, oob_score=True).fit(X, y).save(tmp_path / "forest")
    assert forest.oob_score_ < 0.6  # The labels are random.
    for model in (forest, gputree.load(tmp_path / "forest")):
        np.testing.assert_array_equal(model.estimators_samples_[:60], earlier_samples)
        assert len(model.estimators_samples_[60]) == len(X)


def test_accuracy_and_feature_importances_match_scikit_learn():
    X_test, signal = make_ensemble_data(4000, seed=1)
    actual = RandomForestRegressor(60, random_state=0).fit(X, SIGNAL)
    expected = ensemble.RandomForestRegressor(60, random_state=0).fit(X, SIGNAL)
    assert actual.score(X_test, signal) > expected.score(X_test, signal) - 0.01
    np.testing.assert_allclose(
        actual.feature_importances_, expected.feature_importances_, atol=0.02
    )


def test_warm_start_equals_a_single_fit():
    forest, _ = fit_forest("categories", n_estimators=3, warm_start=True)
    first_tree = forest[0]
    forest.predict(X)
    forest.set_params(n_estimators=7).fit(X, LABELS)
    expected, _ = fit_forest("categories")
    assert forest[0] is first_tree
    np.testing.assert_array_equal(forest.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(ValueError, match="at least the 7"):
        forest.set_params(n_estimators=2).fit(X, LABELS)
    with pytest.raises(ValueError, match="label '2'"):
        forest.set_params(n_estimators=9).fit(X, LABELS + 1)


def test_editing_estimators_invalidates_the_prediction_cache():
    forest, _ = fit_forest("two classes")
    forest.predict(X)
    del forest.estimators_[1:]
    np.testing.assert_array_equal(forest.predict_proba(X), forest[0].predict_proba(X))


@pytest.mark.parametrize("name", FORESTS)
def test_save_and_pickle_round_trip_and_sparse_prediction(name, tmp_path):
    forest, _ = fit_forest(name)
    forest.save(tmp_path / "forest")
    for restored in (gputree.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        assert_same_ensemble(restored, forest)
        np.testing.assert_array_equal(restored.estimators_samples_, forest.estimators_samples_)
        np.testing.assert_array_equal(
            restored.predict(scipy.sparse.csr_array(X)), forest.predict(X)
        )


def test_progress_counts_trees(capsys):
    fit_forest("two classes", verbose=1)
    assert "7/7" in capsys.readouterr().err


def _get_expected_failures(forest):
    reason = "Weighted bootstrapping differs from repeating samples, as in scikit-learn's forests."
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@parametrize_with_checks(
    [RandomForestClassifier(5), RandomForestRegressor(5)],
    expected_failed_checks=_get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_warm_start_rejects_another_missing_strategy():
    forest = RandomForestClassifier(2, warm_start=True).fit(X, LABELS)
    with pytest.raises(ValueError, match="missing must stay 'learn', not 'fractional'"):
        forest.set_params(n_estimators=4, missing="fractional").fit(X, LABELS)
    assert len(forest) == 2
