"""`C45Classifier` against a naive recursive pruner that has one child per category."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.ensemble import AdaBoostClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from gputree import C45Classifier, load
from gputree.model.pruning import error_based, routing
from gputree.serialization.validation import check_tree
from gputree.training.tree.fit import grow_tree
from gputree_kernels.backends.cpu import launcher
from mixed_type_problems import assert_identical_trees

N_CLASSES = 3


@dataclass
class Node:
    feature: int = -1
    threshold: float = math.nan
    children: list = field(default_factory=list)


def copy_tree(tree, n_categories, node=0):
    if tree.is_leaf[node]:
        return Node()
    children = [copy_tree(tree, n_categories, child) for child in tree.children(node)]
    if n_categories[tree.feature[node]]:
        branch_by_code = dict(zip(*tree.levels.of(node), strict=True))
        codes = range(n_categories[tree.feature[node]])
        children = [
            children[branch_by_code[code]] if code in branch_by_code else Node() for code in codes
        ]
    return Node(tree.feature[node], tree.threshold[node], children)


class ReferencePruner:
    """Represents a node's samples as a weight vector over all rows of `X`."""

    def __init__(self, X, y, confidence, subtree_raising):
        self.X = X
        self.y = y
        self.confidence = confidence
        self.subtree_raising = subtree_raising
        self.n_raised = 0

    def assign_branches(self, node, X):
        values = X[:, node.feature]
        branches = values if math.isnan(node.threshold) else values > node.threshold
        return np.where(np.isnan(values), -1, branches)

    def split_weights(self, node, weights):
        branches = self.assign_branches(node, self.X)
        non_missing_weights = [
            weights * (branches == branch) for branch in range(len(node.children))
        ]
        return [
            branch_weights
            + weights * (branches < 0) * branch_weights.sum() / (np.sum(non_missing_weights) or 1)
            for branch_weights in non_missing_weights
        ]

    def sum_errors(self, node, weights, count_errors):
        if node.children:
            pairs = zip(node.children, self.split_weights(node, weights), strict=True)
            return sum(
                self.sum_errors(child, child_weights, count_errors)
                for child, child_weights in pairs
            )
        counts = np.bincount(self.y, weights)
        return count_errors(counts.sum(), counts.sum() - counts.max()) if counts.any() else 0

    def estimate_errors(self, n, e):
        if e < 1:
            zero_error_bound = n * (1 - self.confidence ** (1 / n))
            return e + zero_error_bound + e * (self.estimate_errors(n, 1) - 1 - zero_error_bound)
        if e + 0.5 >= n:
            return max(n, e)
        z, f = norm.isf(self.confidence), (e + 0.5) / n
        root = math.sqrt(f / n - f * f / n + z * z / (4 * n * n))
        return n * (f + z * z / (2 * n) + z * root) / (1 + z * z / n)

    def collapse(self, node, weights):
        tree_errors, leaf_errors = (
            self.sum_errors(candidate, weights, lambda n, e: e) for candidate in (node, Node())
        )
        if tree_errors >= leaf_errors - 1e-3:
            return Node()
        node.children = list(map(self.collapse, node.children, self.split_weights(node, weights)))
        return node

    def prune(self, node, weights):
        if not node.children:
            return node
        child_weights = self.split_weights(node, weights)
        node.children = list(map(self.prune, node.children, child_weights))
        _, largest_branch = max(
            (round(part.sum(), 9), branch) for branch, part in enumerate(child_weights)
        )
        candidates = node, Node(), node.children[largest_branch]
        tree_errors, leaf_errors, branch_errors = (
            self.sum_errors(candidate, weights, self.estimate_errors) for candidate in candidates
        )
        branch_errors = branch_errors if self.subtree_raising else math.inf
        if leaf_errors <= min(tree_errors, branch_errors) + 0.1:
            return Node()
        if branch_errors <= tree_errors + 0.1:
            self.n_raised += 1
            return self.prune(node.children[largest_branch], weights)
        return node

    def predict(self, node, weights, X):
        node_probabilities = np.bincount(self.y, weights, N_CLASSES) / weights.sum()
        if not node.children:
            return np.tile(node_probabilities, (len(X), 1))
        branches, probabilities = self.assign_branches(node, X), np.zeros((len(X), N_CLASSES))
        for branch, child_weights in enumerate(self.split_weights(node, weights)):
            fractions = (branches == branch) + (branches < 0) * child_weights.sum() / weights.sum()
            child_probabilities = (
                self.predict(node.children[branch], child_weights, X)
                if child_weights.any()
                else node_probabilities
            )
            probabilities += fractions[:, None] * child_probabilities
        return probabilities


def make_table(seed, missing_fraction, n_rows=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 2)).round(1), columns=["a", "b"])
    score = frame.a + frame.b.abs() + rng.normal(0, 0.7, n_rows)
    for name, n_categories in (("c", 3), ("d", 8), ("e", 2)):
        codes = (n_categories * rng.random(n_rows) ** 3).astype(int)  # High codes are rare.
        frame[name], score = np.array(list("stuvwxyz"))[codes], score + codes % 3 * 0.7
    y = np.digitize(score, np.quantile(score, [0.3, 0.7]))
    return frame.mask(rng.random(frame.shape) < missing_fraction), y


def encode_rows(model, X):
    return np.column_stack(model._read_table(X).blocks).astype(float)


@pytest.mark.parametrize("missing_fraction", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("confidence, subtree_raising", [(0.25, True), (0.1, False), (None, True)])
def test_pruning_matches_the_reference(missing_fraction, confidence, subtree_raising):
    n_raised = 0
    for seed in range(4):
        X, y = make_table(seed, missing_fraction)
        weights = np.random.default_rng(seed).uniform(0.5, 2, len(y)) ** (seed % 2)
        weights /= weights.mean()
        model = C45Classifier(confidence=confidence, subtree_raising=subtree_raising).fit(
            X, y, weights
        )
        check_tree(model.tree_, model.schema_)
        config, _ = model._prepare_fit(X, y, weights)
        reference = ReferencePruner(encode_rows(model, X), y, confidence, subtree_raising)
        root = reference.collapse(
            copy_tree(grow_tree(config, "cpu", 1)[0], config.table.n_categories), weights
        )
        root = reference.prune(root, weights) if confidence else root
        X_test, _ = make_table(99, 0.1)
        expected = reference.predict(root, weights, encode_rows(model, X_test))
        np.testing.assert_allclose(model.predict_proba(X_test), expected, atol=1e-9)
        n_raised += reference.n_raised
        if seed % 2 == 0:
            sample_counts = model.tree_.n_node_samples
            np.testing.assert_allclose(
                sample_counts + 0.5, model.tree_.weighted_n_node_samples, atol=0.501
            )
    assert (n_raised > 0) == bool(confidence and subtree_raising)


def test_model_is_invariant_to_row_order_and_scratch_capacity(monkeypatch, tmp_path):
    X, y = make_table(0, 0.5, 3000)
    weights, order = np.random.default_rng(0).uniform(0.5, 2, len(y)), np.arange(len(y))[::-1]
    C45Classifier().fit(X, y, weights).save(tmp_path / "first")
    monkeypatch.setattr(routing, "INITIAL_MISSING_CAPACITY_PER_SAMPLE", 1)
    C45Classifier().fit(X.iloc[order], y[order], weights[order]).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert load(tmp_path / "first").get_n_leaves() > 5


def test_absent_categories_share_a_leaf_and_unseen_categories_are_missing(monkeypatch):
    X, y = make_table(1, 0.02)
    model = C45Classifier(confidence=None).fit(X, y)
    tree = model.tree_
    empty_leaves = np.flatnonzero(tree.node_weights == 0)
    assert len(empty_leaves) == len(set(tree.parent[empty_leaves])) > 0
    expected = model.predict_proba(X.assign(d=None))
    np.testing.assert_array_equal(model.predict_proba(X.assign(d="new")), expected)
    monkeypatch.setattr(error_based, "MAX_ABSENT_CATEGORIES", 0)
    assert model.fit(X, y).tree_.node_count == tree.node_count - len(empty_leaves)


def test_model_is_invariant_to_n_jobs(monkeypatch):
    """A multiway split can leave an odd number of nodes to distribute over the threads."""
    monkeypatch.setattr(launcher, "WORK_PER_THREAD", 100)
    X, y = make_table(2, 0.1, 2000)
    assert_identical_trees(*(C45Classifier(n_jobs=n_jobs).fit(X, y).tree_ for n_jobs in (1, 2)))


def test_a_tree_with_empty_leaves_is_exported_pruned_and_recalibrated():
    (X, y), (X_test, _) = make_table(1, 0.02), make_table(3, 0.1)
    model = C45Classifier(confidence=None).fit(X, y)
    assert (model.tree_.node_weights == 0).any()
    expected, namespace = model.predict_proba(X_test), {}
    exec(model.export("python"), namespace)
    actual = [list(namespace["predict_proba"](row).values()) for row in X_test.to_dict("records")]
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert len(model.rules()) == model.get_n_leaves()
    np.testing.assert_allclose(model.recalibrate(X, y).predict_proba(X_test), expected, atol=1e-9)
    pruned = model.prune(n_leaves=20)
    check_tree(pruned.tree_, pruned.schema_)
    assert 1 < pruned.get_n_leaves() <= 20


@pytest.mark.parametrize("factor", [1 / 600, 1e-200, 0.3, 7, 1e200])
@pytest.mark.parametrize("kind", ["equal", "integer", "continuous"])
def test_tree_is_invariant_to_sample_weight_scale(kind, factor):
    X, y = make_table(0, 0.1, 600)
    rng = np.random.default_rng(0)
    weights = {"equal": np.ones(600), "integer": rng.integers(0, 5, 600)}.get(kind)
    weights = rng.lognormal(size=600) if weights is None else weights
    expected = C45Classifier().fit(X, y, None if kind == "equal" else weights)
    actual = C45Classifier().fit(X, y, weights * factor)
    assert actual.get_n_leaves() == expected.get_n_leaves() > 5
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-9)


def test_tree_is_invariant_to_class_weight_scale():
    X, y = make_table(0, 0.1, 600)
    actual = C45Classifier(class_weight=dict.fromkeys(y.tolist(), 0.001)).fit(X, y)
    np.testing.assert_array_equal(
        actual.predict_proba(X), C45Classifier().fit(X, y).predict_proba(X)
    )
    balanced = C45Classifier(class_weight="balanced").fit(X, y, np.full(600, 0.001))
    assert balanced.tree_.weighted_n_node_samples[0] == pytest.approx(600)


def test_large_integer_weights_are_case_counts_and_tiny_weights_add_no_cases():
    X, y = make_table(0, 0.01, 60)
    counts = np.random.default_rng(0).integers(20, 90, 60)
    for factor in (1, 3):
        tree = C45Classifier().fit(X, y, counts * factor).tree_
        np.testing.assert_allclose(tree.class_weights([0])[0], np.bincount(y, counts))
    model = C45Classifier().fit(X, y, np.resize([1, 0.001], 60))
    assert model.tree_.weighted_n_node_samples[0] == pytest.approx(60)


def test_adaboost_improves_on_the_first_tree():
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X.sum(axis=1) > 0
    boosted = AdaBoostClassifier(C45Classifier(max_depth=2), n_estimators=10).fit(X, y)
    single = C45Classifier(max_depth=2).fit(X, y)
    np.testing.assert_array_equal(boosted[0].predict_proba(X), single.predict_proba(X))
    assert boosted.score(X, y) > single.score(X, y) + 0.05


@pytest.mark.parametrize(
    "name, value",
    [("confidence", 0), ("confidence", 0.6), ("min_cases", 0), ("subtree_raising", "no")],
)
def test_invalid_parameters_raise(name, value):
    with pytest.raises(ValueError, match=name):
        C45Classifier(**{name: value}).fit([[0.0], [1.0]], [0, 1])


@parametrize_with_checks([C45Classifier()])
def test_estimator_checks(estimator, check):
    check(estimator)
