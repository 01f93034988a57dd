"""Surrogate trees against R's rpart on real data. Each mismatch must have a known cause.

The two trees are traversed together. Where they diverge, the cause is verified from the node's
samples. A split assigns each row a branch: 0 (left), 1 (right) or `UNASSIGNED`.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

from bench import programs
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from real_tables import encode_all_rows, load_real_table, predict_all_rows

pytestmark = pytest.mark.skipif(not programs.has_rpart(), reason="needs r-cran-rpart")

UNASSIGNED, MAX_SURROGATES = -1, 5
NEAR_PERFECT_SURROGATE = "a surrogate that misroutes at most one row"


@dataclass
class Split:
    column: int
    threshold: float = np.nan
    is_reversed: bool = False
    branch_by_category: dict = field(default_factory=dict)
    is_strict: bool = False  # rpart's rule is x < t.

    def __call__(self, X):
        values = X[:, self.column]
        if self.branch_by_category:
            return np.array(
                [self.branch_by_category.get(value, UNASSIGNED) for value in values], int
            )
        is_high = values >= self.threshold if self.is_strict else values > self.threshold
        return np.where(np.isnan(values), UNASSIGNED, is_high != self.is_reversed)


@dataclass
class Node:
    splits: list  # The primary, then its surrogates.
    children: list
    n_rows: int
    agreements: list
    default_branch: int = UNASSIGNED

    def route(self, X):
        """Return each row's branch and the rank of the deciding split, or `UNASSIGNED`."""
        branches, ranks = np.full((2, len(X)), UNASSIGNED)
        for rank, split in reversed(list(enumerate(self.splits))):
            split_branches = split(X)
            branches[split_branches != UNASSIGNED] = split_branches[split_branches != UNASSIGNED]
            ranks[split_branches != UNASSIGNED] = rank
        return branches, ranks


def read_rpart(fit):
    nodes, splits = iter(fit.nodes.astype(int)), iter(fit.splits)

    def read_split(column, n_categories, agreement, index, _):
        if abs(n_categories) == 1:
            return Split(int(column), index, n_categories > 0, is_strict=True), agreement
        directions = fit.directions[int(index) - 1, : int(n_categories)]
        branch_by_category = {
            category: int(direction == 3)
            for category, direction in enumerate(directions)
            if direction != 2
        }
        return Split(int(column), branch_by_category=branch_by_category), agreement

    def read_node():
        _, n_rows, n_splits = next(nodes)
        parsed = [read_split(*next(splits)) for _ in range(n_splits)]
        children = [read_node(), read_node()] if parsed else []
        return Node([split for split, _ in parsed], children, n_rows, [a for _, a in parsed[1:]])

    return read_node()


def read_gputree(model, data, node=0):
    tree, surrogates = model.tree_, model.tree_.surrogates

    def read_split(column, threshold, is_reversed, codes, branches):
        if not len(codes):
            return Split(column, threshold, is_reversed)
        column_schema = model.schema_.columns[column]
        categories = data.X.dtypes.iloc[column].categories
        category_by_code = dict(
            zip(column_schema.codes, categories.get_indexer(column_schema.labels), strict=True)
        )
        return Split(
            column,
            branch_by_category=dict(zip(map(category_by_code.get, codes), branches, strict=True)),
        )

    splits = []
    if not tree.is_leaf[node]:
        splits = [read_split(tree.feature[node], tree.threshold[node], 0, *tree.levels.of(node))]
    for index in surrogates.of(node):
        rule = surrogates.feature[index], surrogates.threshold[index], surrogates.is_reversed[index]
        splits.append(read_split(*rule, *surrogates.levels.of(index)))
    children = [read_gputree(model, data, child) for child in tree.children(node)]
    agreements = surrogates.agreement[surrogates.of(node)].tolist()
    return Node(splits, children, tree.n_node_samples[node], agreements, tree.blank_branch[node])


def compute_gain(branches, y):
    """The gain on non-missing rows. For two classes, Gini impurity is twice the variance."""
    observed, left, right = (
        len(targets) * targets.var()
        for targets in (y[branches >= 0], y[branches == 0], y[branches == 1])
    )
    return observed - left - right


def flip_branches(branches, is_flipped):
    return np.where(branches == UNASSIGNED, UNASSIGNED, branches ^ is_flipped)


def get_majority_branch(left, right):
    return UNASSIGNED if left == right else int(right > left)


class TreeComparison:
    """Sets `causes[row]` to the reason why the two trees may predict `row` differently."""

    def __init__(self, model, fit, data):
        self.X, self.y = encode_all_rows(data), data.y.astype(float)
        self.causes = np.full(len(self.X), "", object)
        self.visit(read_gputree(model, data), read_rpart(fit), np.arange(len(self.X)))

    def visit(self, actual, expected, rows):
        is_training = rows < len(self.y)
        X, y = self.X[rows[is_training]], self.y[rows[is_training]]
        assert actual.n_rows == expected.n_rows == len(y)
        if not expected.splits:
            if actual.splits:
                assert compute_gain(actual.splits[0](X), y) == pytest.approx(0, abs=1e-9)
                self.causes[rows] = "a split with zero gain"
            return
        primary, rpart_primary = actual.splits[0](X), expected.splits[0](X)
        assert compute_gain(primary, y) == pytest.approx(compute_gain(rpart_primary, y), rel=1e-9)
        flip = int((primary != rpart_primary).any())
        if actual.splits[0].column != expected.splits[0].column or any(
            primary != flip_branches(rpart_primary, flip)
        ):
            self.causes[rows] = "equal gains"
            return
        self.check_agreements(actual, expected, X, primary)

        branches, actual_ranks = actual.route(self.X[rows])
        rpart_branches, rpart_ranks = expected.route(self.X[rows])
        training_default = get_majority_branch(
            *np.bincount(rpart_primary[rpart_primary != UNASSIGNED])
        )
        prediction_default = get_majority_branch(*(child.n_rows for child in expected.children))
        # rpart's `predict` can route a training row differently from its `fit`.
        branches[branches == UNASSIGNED] = actual.default_branch
        is_unassigned = rpart_branches == UNASSIGNED
        predicted = flip_branches(np.where(is_unassigned, prediction_default, rpart_branches), flip)
        trained = flip_branches(np.where(is_unassigned, training_default, rpart_branches), flip)
        moves_training_row = is_training & (branches != trained)
        for index in np.flatnonzero((branches != predicted) | moves_training_row):
            if actual_ranks[index] == rpart_ranks[index] == UNASSIGNED:
                assert training_default == UNASSIGNED or training_default != prediction_default
                cause = "the default branch"
            else:
                deciders = (actual, actual_ranks[index]), (expected, rpart_ranks[index])
                cause = self.find_cause(self.X[rows[index]], *deciders, X, primary)
            self.causes[rows if moves_training_row[index] else rows[index]] = cause
        if not moves_training_row.any():
            for branch, child in enumerate(actual.children):
                self.visit(child, expected.children[branch ^ flip], rows[branches == branch])

    @staticmethod
    def check_agreements(actual, expected, X, primary):
        """The agreements are equal, except for surrogates that one library rejects."""
        agreements = [
            [
                agreement
                for split, agreement in zip(node.splits[1:], node.agreements, strict=True)
                if not get_rejection_reason(split, X, primary)
            ]
            for node in (actual, expected)
        ]
        count = min(map(len, agreements))
        np.testing.assert_allclose(agreements[0][:count], agreements[1][:count])
        for node_agreements, node in zip(agreements, (expected, actual), strict=True):
            assert len(node_agreements) == count or len(node.agreements) == MAX_SURROGATES

    @staticmethod
    def find_cause(row, actual_decider, expected_decider, X, primary):
        deciders = [
            (node, rank) for node, rank in (actual_decider, expected_decider) if rank != UNASSIGNED
        ]
        for node, rank in deciders:
            split = node.splits[rank]
            if row[split.column] == pytest.approx(split.threshold, rel=1e-12):
                return "a value on the threshold"
            if rank and get_rejection_reason(split, X, primary):
                return get_rejection_reason(split, X, primary)
        assert len(deciders) == 2 and all(rank for _, rank in deciders)
        first, second = (node.agreements[rank - 1] for node, rank in deciders)
        assert first == pytest.approx(second)
        return "equal agreements"


def get_rejection_reason(surrogate, X, primary):
    """Return why only one of the libraries keeps `surrogate`, or None if both do."""
    if not surrogate.branch_by_category:
        return None
    branches = surrogate(X)
    is_assigned = (branches != UNASSIGNED) & (primary != UNASSIGNED)
    if np.bincount(branches[is_assigned], minlength=2).min() < 2:
        return "a surrogate with one row in a branch"
    n_misrouted = min(
        ((branches == primary) & is_assigned).sum(), ((branches != primary) & is_assigned).sum()
    )
    return NEAR_PERFECT_SURROGATE if n_misrouted < 2 else None


def fit_gputree(data, **options):
    estimator_class = DecisionTreeClassifier if data.n_classes else DecisionTreeRegressor
    rpart_defaults = {"min_samples_split": 20, "min_samples_leaf": 7, "categorical_split": "subset"}
    return estimator_class(missing="surrogate", **rpart_defaults, **options).fit(data.X, data.y)


def compare_with_rpart(data):
    """Return the fraction of rows with equal predictions, and the causes of the mismatches."""
    model, fit = fit_gputree(data, max_depth=30), programs.run_rpart(data, cp=-1)
    predictions, causes = predict_all_rows(model, data), TreeComparison(model, fit, data).causes
    differs = ~np.isclose(predictions, fit.predictions).all(axis=1)
    assert all(causes[differs])
    is_equal = (
        predictions.argmax(axis=1) == fit.predictions.argmax(axis=1) if data.n_classes else ~differs
    )
    print(f"{is_equal.mean():.2%} equal; causes of mismatches:", dict(Counter(causes[differs])))
    return is_equal.mean(), set(causes[differs])


@pytest.mark.parametrize(
    "name, missing_fraction",
    [("credit_data", 0), ("ames", 0), ("lending_club", 0), ("credit_data", 0.1)],
)
def test_unpruned_tree_matches_rpart(name, missing_fraction):
    assert compare_with_rpart(load_real_table(name, missing_fraction))[0] >= 0.99


@pytest.mark.parametrize("name", ["lending_club", "ames"])
def test_rpart_drops_a_category_that_is_a_perfect_surrogate(name):
    """A loan's grade determines its interest rate, and a house's neighborhood its latitude."""
    assert NEAR_PERFECT_SURROGATE in compare_with_rpart(load_real_table(name, 0.1))[1]


@pytest.mark.parametrize("cp", [0.01, 0.001])
def test_pruned_tree_and_importances_match_rpart(cp):
    """rpart's `cp` is `ccp_alpha` divided by the root's impurity."""
    data = load_real_table("ames")
    model, fit = fit_gputree(data, ccp_alpha=cp * data.y.var()), programs.run_rpart(data, cp=cp)
    assert model.tree_.node_count == len(fit.nodes)
    np.testing.assert_allclose(predict_all_rows(model, data), fit.predictions)
    expected = fit.importances / fit.importances.sum()
    np.testing.assert_allclose(model.feature_importances_, expected, atol=1e-9)
