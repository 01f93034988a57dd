"""Cost-complexity pruning, cross-validation and recalibration, against reference versions."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn import tree as sklearn_tree
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.estimators.base import pruning
from gputree.estimators.base.folds import make_folds
from gputree.model import node_values
from gputree.serialization.validation import check_tree
from gputree_kernels.backends.cpu.memory import BufferCache


def make_numeric_data(seed, n_rows=200):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 1000, (n_rows, 4)).astype(float)
    return X, (X[:, 0] > 500) + X[:, 1] / 1000 + rng.normal(0, 0.5, n_rows)


def make_mixed_data(seed, n_rows=200):
    """With a text column and missing values."""
    X, y = make_numeric_data(seed, n_rows)
    frame = pd.DataFrame(X[:, :3], columns=list("abc"))
    frame["d"] = np.array(list("pqrst"))[(X[:, 3] // 200).astype(int)]
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.2), y + X[:, 3] // 600


def make_three_classes(y):
    return np.digitize(y, np.quantile(y, [0.3, 0.7]))


def make_two_classes(y):
    return np.digitize(y, [np.median(y)])


def make_data_with_missing(seed):
    X, y = make_mixed_data(seed)
    return X.drop(columns="d"), y


# Only the configurations that the tests against rpart and J48 compile anyway get a text column.
MULTIWAY = {"criterion": "gain_ratio", "missing": "fractional", "categorical_split": "multiway"}
CASES = {
    "surrogate classes": (
        DecisionTreeClassifier(missing="surrogate"),
        make_mixed_data,
        make_two_classes,
    ),
    "surrogate means": (DecisionTreeRegressor(missing="surrogate"), make_mixed_data, np.asarray),
    "fractional classes": (DecisionTreeClassifier(**MULTIWAY), make_mixed_data, make_three_classes),
    "fractional means": (
        DecisionTreeRegressor(missing="fractional"),
        make_data_with_missing,
        np.asarray,
    ),
    "medians": (
        DecisionTreeRegressor(criterion="absolute_error"),
        make_data_with_missing,
        np.asarray,
    ),
    "poisson": (DecisionTreeRegressor(criterion="poisson"), make_data_with_missing, np.abs),
    "outputs": (
        DecisionTreeClassifier(),
        make_data_with_missing,
        lambda y: np.c_[make_three_classes(y), y % 1 > 0.3],
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    model, make_table, make_targets = CASES[request.param]
    X, y = make_table(0)
    min_samples_leaf = (
        2 if model.missing == "surrogate" else 1
    )  # Reuses the kernels of those tests.
    return (
        clone(model).set_params(max_depth=5, min_samples_leaf=min_samples_leaf),
        X,
        make_targets(y),
    )


def make_weights(model, y):
    """Weights of 0 and 1 compile no further kernels. Fractional trees are always weighted."""
    upper_limit = 3 if model.missing == "fractional" else 1
    return np.random.default_rng(0).integers(0, 4, len(y)).clip(max=upper_limit)


def predict_node_values(model, X):
    if not hasattr(model, "predict_proba"):
        return model.predict(X).reshape(len(X), -1)
    probabilities = model.predict_proba(X)
    return np.hstack(probabilities) if isinstance(probabilities, list) else probabilities


def compute_reference_path(tree, costs):
    """Breiman's procedure, in the arithmetic of `costs`: the leaf count at each alpha."""

    def measure_subtree(node):
        if node not in splits:
            return costs[node], 1
        subtrees = [measure_subtree(child) for child in tree.children(node)]
        cost, n_leaves = sum(part[0] for part in subtrees), sum(part[1] for part in subtrees)
        link_alphas[node] = (costs[node] - cost) / (n_leaves - 1)
        return cost, n_leaves

    splits, path, link_alphas = set(np.flatnonzero(~tree.is_leaf).tolist()), {0: tree.n_leaves}, {}
    measure_subtree(0)
    while link_alphas:
        alpha = min(link_alphas.values())
        splits -= {node for node, link_alpha in link_alphas.items() if link_alpha == alpha}
        link_alphas = {}
        n_leaves = measure_subtree(0)[1]
        if alpha > 0:
            path[alpha] = n_leaves
    return path


def test_path_and_prune_on_a_four_sample_example():
    X, y = np.arange(4.0)[:, None], [0, 2, 10, 12]
    model = DecisionTreeRegressor()
    path = model.cost_complexity_pruning_path(X, y)
    assert path.ccp_alphas.tolist() == [0, 0.5, 25]
    assert path.impurities.tolist() == [0, 1, 26]
    assert not hasattr(model, "tree_")
    model.fit(X, y)
    assert [model.prune(alpha).get_n_leaves() for alpha in (0.4999, 0.5, 25)] == [4, 2, 1]
    assert [model.prune(n_leaves=upper_limit).get_n_leaves() for upper_limit in (9, 3, 2, 1)] == [
        4,
        2,
        2,
        1,
    ]
    assert [model.prune(min_step=step).get_n_leaves() for step in (2, 2.1, 10.1)] == [4, 2, 1]
    assert model.get_n_leaves() == 4


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("scale, offset", [(None, 0), (1, 0), (2.0**-70, 0), (1, 1e6)])
def test_path_has_the_alphas_of_exact_arithmetic(seed, scale, offset):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 4, (150, 3)).astype(float), rng.integers(0, 2, 150)
    model = DecisionTreeClassifier() if scale is None else DecisionTreeRegressor()
    targets = y if scale is None else y * scale + offset
    node_membership = model.fit(X, targets).decision_path(X).toarray().T
    factor = 2 if scale is None else Fraction(scale) ** 2
    counts = zip((node_membership @ y).tolist(), node_membership.sum(axis=1).tolist(), strict=True)
    costs = [factor * Fraction(ones * (rows - ones), rows * len(y)) for ones, rows in counts]
    expected = compute_reference_path(model.tree_, costs)
    path = model.cost_complexity_pruning_path(X, targets)
    assert path.n_leaves.tolist() == list(expected.values())
    np.testing.assert_allclose(path.ccp_alphas, list(map(float, expected)), rtol=1e-6)
    for alpha, n_leaves in expected.items():
        assert model.prune(float(alpha)).get_n_leaves() == n_leaves


def test_path_agrees_with_scikit_learn():
    X, y = make_numeric_data(1)
    limits = {"min_samples_leaf": 5}
    actual = DecisionTreeRegressor(**limits).cost_complexity_pruning_path(X, y)
    expected = sklearn_tree.DecisionTreeRegressor(**limits).cost_complexity_pruning_path(X, y)
    np.testing.assert_allclose(actual.ccp_alphas, expected.ccp_alphas)
    np.testing.assert_allclose(actual.impurities, expected.impurities)


def test_every_alpha_is_reproduced_by_a_refit(case):
    model, X, y = case
    path, full = model.cost_complexity_pruning_path(X, y), clone(model).fit(X, y)
    assert (np.diff(path.ccp_alphas) > 0).all() and path.n_leaves[-1] == 1
    for alpha, impurity, n_leaves in zip(*path.values(), strict=True):
        tree = model.set_params(ccp_alpha=alpha).fit(X, y).tree_
        check_tree(tree, model.schema_)
        assert tree.n_leaves == n_leaves
        fractions = tree.node_weights / tree.node_weights[0]
        assert (fractions * tree.impurity)[tree.is_leaf].sum() == pytest.approx(impurity)
        pruned = full.prune(n_leaves=n_leaves)
        np.testing.assert_array_equal(predict_node_values(pruned, X), predict_node_values(model, X))


def test_pruned_tree_predicts_from_an_ancestor_in_the_full_tree():
    X, y = make_mixed_data(2)
    full = DecisionTreeClassifier(missing="surrogate").fit(X, make_two_classes(y))
    pruned = full.prune(n_leaves=12)
    paths = full.decision_path(X).tolil().rows
    depths = pruned.tree_.topology.depths[pruned.apply(X)]
    nodes = [path[depth] for path, depth in zip(paths, depths, strict=True)]
    np.testing.assert_allclose(pruned.predict_proba(X), full.tree_.node_values[nodes])


def test_zero_alpha_keeps_zero_gain_splits():
    X, y = [[0.0], [0.0], [1.0], [1.0]], [0, 1, 0, 1]
    assert DecisionTreeClassifier(ccp_alpha=0).fit(X, y).get_n_leaves() == 2
    assert DecisionTreeClassifier(ccp_alpha=1e-300).fit(X, y).get_n_leaves() == 1


def test_deep_tree_is_pruned():
    X, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    model = DecisionTreeClassifier().fit(X, y)
    assert model.prune(n_leaves=1499).get_n_leaves() < 1500
    assert model.prune(min_step=1.1).get_n_leaves() == 1


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_impurity_overflow_and_underflow_raise(scale):
    X, y = make_numeric_data(0)
    with pytest.raises(ValueError, match="Rescale y"):
        DecisionTreeRegressor(ccp_alpha="cv").fit(X, y * scale)


@pytest.mark.parametrize(
    "limits", [{}, {"n_leaves": 0}, {"n_leaves": 2.5}, {"ccp_alpha": "cv"}, {"min_step": np.nan}]
)
def test_invalid_prune_arguments_raise(limits):
    with pytest.raises(ValueError, match=next(iter(limits), "prune needs")):
        DecisionTreeRegressor().fit(*make_numeric_data(0)).prune(**limits)


def test_cross_validation_equals_refitting_every_fold(case, monkeypatch):
    monkeypatch.setattr(node_values, "ELEMENTS_PER_CHUNK", 130)  # Forces several class chunks.
    model, X, y = case
    weights = make_weights(model, y)
    folds = list(KFold(3, shuffle=True, random_state=0).split(X))
    selected = clone(model).set_params(ccp_alpha="cv", cv=folds).fit(X, y, weights)
    results, columns = selected.cv_results_, y.reshape(len(y), -1).T
    expected = columns.T
    if hasattr(selected, "classes_"):
        expected = np.hstack([column[:, None] == np.unique(column) for column in columns])
    for fold, (train, test) in enumerate(folds):
        fitted = model.fit(X.iloc[train], y[train], weights[train])
        for alpha, score in zip(
            results["ccp_alpha"], results[f"split{fold}_test_score"], strict=True
        ):
            errors = (
                (predict_node_values(fitted.prune(alpha), X.iloc[test]) - expected[test]) ** 2
            ).sum(axis=1)
            assert -score == pytest.approx(np.average(errors, weights=weights[test]) / len(columns))
    best = results["mean_test_score"][results["ccp_alpha"] == selected.ccp_alpha_]
    assert best == pytest.approx(results["mean_test_score"].max())
    refit = model.set_params(ccp_alpha=selected.ccp_alpha_).fit(X, y, weights)
    np.testing.assert_array_equal(predict_node_values(refit, X), predict_node_values(selected, X))


def test_cv_1se_selects_the_smallest_tree_within_one_standard_error():
    X, y = make_numeric_data(4, 3000)
    best, simplest = (DecisionTreeRegressor(ccp_alpha=mode).fit(X, y) for mode in ("cv", "cv-1se"))
    results = pd.DataFrame(simplest.cv_results_).set_index("ccp_alpha")
    best_result = results.loc[best.ccp_alpha_]
    close = results[
        results.mean_test_score >= best_result.mean_test_score - best_result.std_test_score / 2
    ]
    assert simplest.get_n_leaves() == close.n_leaves.min() < best.get_n_leaves() < 30
    assert len(results) <= pruning.MAX_CV_RESULTS + 2
    assert pickle.loads(pickle.dumps(simplest)).ccp_alpha_ == simplest.ccp_alpha_
    assert not hasattr(simplest.set_params(ccp_alpha=0).fit(X, y), "cv_results_")


def test_scorer_receives_the_original_samples_and_labels(monkeypatch):
    monkeypatch.setattr(pruning, "MAX_SCORER_ALPHAS", 6)
    X, y = make_mixed_data(4)
    y, options = np.where(y > 1.5, "yes", "no"), {"cv": KFold(3), "scoring": "roc_auc"}
    model = DecisionTreeClassifier(missing="surrogate")
    results = clone(model).set_params(ccp_alpha="cv", **options).fit(X, y).cv_results_
    assert len(results["ccp_alpha"]) == 6
    for alpha, score in zip(results["ccp_alpha"], results["mean_test_score"], strict=True):
        model.set_params(ccp_alpha=alpha)
        assert score == pytest.approx(cross_val_score(model, X, y, **options).mean())


def test_fold_buffer_is_reused_only_when_no_view_remains():
    cache = BufferCache()
    view = cache.empty(1000).reshape(10, -1)[0]
    address, other = view.ctypes.data, cache.empty(1000)
    assert not np.shares_memory(view, other)
    del view
    assert cache.empty(1001).ctypes.data == address


def test_folds_are_stratified_and_shuffled():
    y, weights = np.arange(1000) // 900, np.arange(1000) % 2
    folds = list(make_folds(5, y, True, weights, None))
    assert sorted(np.concatenate([rows for _, rows in folds])) == list(range(1, 1000, 2))
    for is_training, rows in folds:
        assert np.bincount(y[rows]).tolist() == [90, 10] and not is_training[rows].any()
        assert rows[0] < 200 and rows[89] > 700


@pytest.mark.parametrize("cv", [201, [], [([0, 1], [])], [([0], [999])], [1, 2]])
def test_invalid_cv_raises(cv):
    with pytest.raises(ValueError, match="cv"):
        DecisionTreeRegressor(ccp_alpha="cv", cv=cv).fit(*make_numeric_data(0))


def test_recalibrating_on_the_training_samples_changes_nothing(case):
    model, X, y = case
    weights = make_weights(model, y)
    old = model.fit(X, y, weights).tree_
    new = model.recalibrate(X, y, weights).tree_
    check_tree(new, model.schema_)
    for name in ("node_values", "impurity", "weighted_n_node_samples", "n_node_samples"):
        np.testing.assert_allclose(getattr(new, name), getattr(old, name), atol=1e-7)


def test_recalibrating_on_few_samples_gives_a_valid_model(case):
    model, X, y = case
    model.fit(X, y)
    for rows in (slice(0, 1), slice(5, 12)):
        new = model.recalibrate(X[rows], y[rows])
        tree = new.tree_
        check_tree(tree, model.schema_)
        empty = np.flatnonzero(tree.node_weights == 0)
        assert len(empty)
        np.testing.assert_array_equal(tree.node_values[empty], tree.node_values[tree.parent[empty]])
        predictions = predict_node_values(new, X)
        if hasattr(new, "classes_"):
            np.testing.assert_allclose(predictions.sum(axis=1), new.n_outputs_)
        else:
            assert (
                y[rows].min() - 1e-9
                <= predictions.min()
                <= predictions.max()
                <= y[rows].max() + 1e-9
            )
        assert new.prune(ccp_alpha=np.inf).get_n_leaves() == 1


def test_recalibrating_undoes_class_weights():
    X, y = make_numeric_data(5)
    model = DecisionTreeClassifier(max_depth=3, class_weight={True: 9}).fit(X, y > 1.7)
    X, y = make_numeric_data(6, 1000)
    new = model.recalibrate(X, y > 1.7)
    np.testing.assert_array_equal(new.apply(X), model.apply(X))
    rates = pd.Series(y > 1.7).groupby(model.apply(X)).transform("mean")
    np.testing.assert_allclose(new.predict_proba(X)[:, 1], rates)


def test_recalibrated_absolute_error_tree_predicts_leaf_medians():
    model = DecisionTreeRegressor(criterion="absolute_error", max_depth=3).fit(
        *make_numeric_data(7)
    )
    X, y = make_numeric_data(8)
    medians = pd.Series(y).groupby(model.apply(X)).transform("median")
    np.testing.assert_allclose(model.recalibrate(X, y).predict(X), medians)


def test_monotonic_trees_stay_monotonic():
    X, y = make_numeric_data(9)
    model = DecisionTreeClassifier(monotonic_cst=[1, 0, 0, 0]).fit(X, y > 1)
    grid = np.repeat(X[:30], 50, axis=0)
    grid[:, 0] = np.tile(np.linspace(0, 1000, 50), 30)
    for new in (model.recalibrate(X[:60], y[:60] < 1), model.prune(n_leaves=8)):
        assert (np.diff(predict_node_values(new, grid)[:, -1].reshape(30, 50)) >= 0).all()
