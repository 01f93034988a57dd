"""An independent, brute-force check of trees on mixed-type data, in floating point.

An *assignment* gives each of a node's samples a branch, or `UNASSIGNED`. A group's *cost* is its
weight times its impurity. Where rounding could decide whether a constraint holds, the tolerance
favors the stored split and disfavors the other candidates.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy

from mixed_type_definitions import (
    TOLERANCE,
    UNASSIGNED,
    compute_loss,
    compute_node_values,
    compute_weighted_impurities,
    encode_categories,
    enumerate_multiway_splits,
    enumerate_subset_splits,
    enumerate_threshold_splits,
    get_primary_branches,
    get_surrogate_branches,
)
from mixed_type_problems import CLASS_CRITERIA, MixedTypeProblem

MAX_EXHAUSTIVE_CATEGORIES = 12


def assert_optimal_mixed_type_tree(model, problem: MixedTypeProblem) -> dict[int, float]:
    """Assert that each node has correct statistics, and an optimal split or none that is valid.

    Returns the gain of each split, by node ID.
    """
    checker = _Checker(model, problem)
    n_rows = len(checker.y)
    pending = [_Node(0, 0, np.arange(n_rows), np.ones(n_rows))]
    while pending:
        pending += checker.check_node(pending.pop())
    if model.missing != "fractional":
        assert_array_equal(model.apply(checker.problem.X), checker.leaves)
    return checker.gains


def assert_best_first(limited, full, gains: dict[int, float]) -> None:
    """Assert that `limited` is a prefix of the tree `full`, grown in order of `gains`."""
    limited_tree, full_tree = limited.tree_, full.tree_
    leaves = {0: 0}  # Node ID in `limited_tree`: the same node's ID in `full_tree`.
    tolerance = TOLERANCE * full_tree.impurity[0] * full_tree.weighted_n_node_samples[0]
    while True:
        candidate_gains = {
            node: gains[full_node] for node, full_node in leaves.items() if full_node in gains
        }
        best_nodes = [
            node
            for node, gain in candidate_gains.items()
            if gain >= max(candidate_gains.values()) - tolerance
        ]
        split_nodes = [node for node in best_nodes if limited_tree.children(node)]
        if not split_nodes:
            break
        node = max(split_nodes, key=candidate_gains.get)
        full_node = leaves.pop(node)
        assert limited_tree.feature[node] == full_tree.feature[full_node]
        assert_array_equal(limited_tree.threshold[node], full_tree.threshold[full_node])
        leaves.update(zip(limited_tree.children(node), full_tree.children(full_node), strict=True))
    assert len(leaves) == limited_tree.n_leaves <= limited.max_leaf_nodes, (
        "a split violates best-first order"
    )
    leaf_counts = [len(leaves) - 1 + len(full_tree.children(leaves[node])) for node in best_nodes]
    assert not best_nodes or max(leaf_counts) > limited.max_leaf_nodes, (
        "max_leaf_nodes allows another split"
    )
    assert_allclose(limited_tree.value[list(leaves)], full_tree.value[list(leaves.values())], 1e-12)


class _Node(NamedTuple):
    node_id: int
    depth: int
    rows: np.ndarray
    fractions: np.ndarray
    bounds: tuple[float, float] = (-math.inf, math.inf)  # On the last component of the value.


class _Candidates(NamedTuple):
    """One feature's valid splits, in tie-breaking order."""

    gains: np.ndarray
    information: np.ndarray
    is_complete: bool  # Whether the splitter guarantees to find the best of them.
    undersized_gain: float = -math.inf  # Of the best one with a child below `min_samples_leaf`.


class _Checker:
    def __init__(self, model, problem: MixedTypeProblem):
        if problem.weights is None:
            problem = problem._replace(weights=np.ones(len(problem.y)))
        self.problem = problem = problem.take(problem.weights > 0)
        self.model, self.tree, self.criterion = model, model.tree_, problem.criterion
        self.X, self.weights = encode_categories(model, problem.X), problem.weights
        self.y = problem.y.reshape(len(self.X), -1)
        self.is_classifier = self.criterion in CLASS_CRITERIA
        if self.is_classifier:
            classes = model.classes_ if model.n_outputs_ > 1 else [model.classes_]
            outputs = zip(self.y.T, classes, strict=True)
            self.y = (
                np.hstack([y[:, None] == output_classes for y, output_classes in outputs]) * 1.0
            )
        self.monotonic_cst = model.monotonic_cst or [0] * self.X.shape[1]
        self.min_leaf_weight = model.min_weight_fraction_leaf * self.weights.sum()
        if model.missing == "fractional":
            self.min_leaf_weight = max(
                self.min_leaf_weight, model.min_samples_leaf * self.weights.min()
            )
        self.min_gain = model.min_impurity_decrease * self.weights.sum()
        self.has_exact_ties = (
            self.criterion == "gini" and model.missing != "fractional" and not any(self.weights % 1)
        )
        self.leaves, self.gains = np.empty(len(self.X), int), {}
        for column in problem.categorical_features:
            self.check_codes(column)

    def check_codes(self, column):
        categories = self.problem.X[:, column]
        is_same = categories[:, None] == categories
        is_rare = ~np.isnan(categories) & (is_same.sum(axis=0) < self.model.min_category_size)
        codes = self.X[:, column]
        assert_array_equal(codes[:, None] == codes, is_same | (is_rare[:, None] & is_rare))

    def get_weights(self, node):
        return self.weights[node.rows] * node.fractions

    def compute_costs(self, node, mask):
        weights = mask * self.get_weights(node)
        return (
            compute_weighted_impurities(self.criterion, self.y[node.rows], weights)
            / self.model.n_outputs_
        )

    def compute_values(self, node, mask):
        return compute_node_values(self.criterion, self.y[node.rows], mask * self.get_weights(node))

    def check_node(self, node) -> list[_Node]:
        tree, node_id, all_samples = self.tree, node.node_id, np.ones((1, len(node.rows)))
        weight, cost = self.get_weights(node).sum(), self.compute_costs(node, all_samples)[0]
        value, scale = self.compute_values(node, all_samples)[0], np.abs(self.y[node.rows]).max()
        if self.model.monotonic_cst:
            value[-1] = np.clip(value[-1], *node.bounds)
            value[:-1] = 1 - value[-1]
        loss = compute_loss(self.criterion, self.y[node.rows], self.get_weights(node), value)
        impurity = loss / weight / self.model.n_outputs_
        assert abs(tree.n_node_samples[node_id] - node.fractions.sum()) < 1, (
            f"n_node_samples of node {node_id}"
        )
        assert tree.n_node_samples[node_id] >= self.model.min_samples_leaf, (
            f"node {node_id} is undersized"
        )
        assert_allclose(
            tree.weighted_n_node_samples[node_id], weight, TOLERANCE, err_msg=f"node {node_id}"
        )
        assert_allclose(
            tree.impurity[node_id], impurity, 1e-7, 1e-12 * scale, err_msg=f"node {node_id}"
        )
        assert_allclose(
            tree.node_values[node_id], value, 0, TOLERANCE * scale, err_msg=f"node {node_id}"
        )

        is_splittable = (
            node.depth != self.model.max_depth
            and tree.n_node_samples[node_id] >= self.model.min_samples_split
            and tree.n_node_samples[node_id] >= 2 * self.model.min_samples_leaf
            and np.ptp(self.y[node.rows], axis=0).any()
        )
        tolerance = TOLERANCE * cost + 1e-14 * weight * scale
        if tree.children(node_id):
            assert is_splittable, f"node {node_id} should be a leaf"
            return self.make_children(node, self.check_split(node, tolerance))
        if is_splittable:
            self.check_leaf(node, tolerance)
        self.leaves[node.rows] = node_id
        return []

    def evaluate_splits(self, node, feature, assignments, margin):
        """Return each assignment's gain, split information, and whether it is valid."""
        weights, is_allowed = self.get_weights(node), np.ones(len(assignments), bool)
        gains, branch_masks = self.compute_costs(node, assignments != UNASSIGNED), []
        for branch in range(assignments.max(initial=1) + 1):
            mask = assignments == branch
            branch_masks.append(mask)
            gains = gains - self.compute_costs(node, mask)
            is_allowed &= self.is_large(node, mask, margin)
            if self.criterion == "poisson":
                is_allowed &= (mask @ self.y[node.rows] > 0).all(axis=1)
        if self.monotonic_cst[feature]:
            low, high = (
                self.compute_values(node, branch_mask)[:, -1]
                for branch_mask in branch_masks[:: self.monotonic_cst[feature]]
            )
            differences = np.minimum(
                high - low, np.minimum(low - node.bounds[0], node.bounds[1] - high)
            )
            is_allowed &= differences >= -margin * np.abs(self.y[node.rows]).max()
        branch_weights = np.array(
            [branch_mask @ weights for branch_mask in (*branch_masks, assignments == UNASSIGNED)]
        )
        fractions = branch_weights / weights.sum()
        information = -xlogy(branch_weights, fractions).sum(axis=0) / math.log(2)
        return gains, information, is_allowed

    def is_large(self, node, mask, margin):
        min_weight = self.min_leaf_weight * (1 - max(margin, 1e-12))
        has_min_weight = mask @ self.get_weights(node) >= min_weight
        return has_min_weight & (mask.sum(axis=-1) >= self.model.min_samples_leaf)

    def find_candidates(self, node, feature) -> _Candidates:
        x, learns_missing = self.X[node.rows, feature], self.model.missing == "learn"
        is_searched = self.model.splitter == "best" and not self.model.max_features
        if feature not in self.problem.categorical_features:
            assignments = enumerate_threshold_splits(x, learns_missing)
        elif self.model.categorical_split == "multiway":
            assignments = enumerate_multiway_splits(
                x, learns_missing, lambda rows: self.is_large(node, rows, 0)
            )
        else:
            return self.find_subset_candidates(node, feature, is_searched)
        gains, information, is_allowed = self.evaluate_splits(
            node, feature, assignments, -TOLERANCE
        )
        is_unambiguous = (
            is_allowed == self.evaluate_splits(node, feature, assignments, TOLERANCE)[2]
        ).all()
        is_unambiguous |= self.criterion != "gain_ratio"
        return self.filter_candidates(
            node, assignments, gains, information, is_allowed, is_searched and is_unambiguous
        )

    def filter_candidates(
        self, node, assignments, gains, information, is_allowed, is_complete
    ) -> _Candidates:
        is_undersized = np.zeros(len(assignments), bool)
        if self.model.missing == "fractional" and np.ptp(self.weights):
            is_missing, weights = assignments == UNASSIGNED, self.get_weights(node)
            for branch in range(assignments.max(initial=1) + 1):
                mask = assignments == branch
                fractions = mask @ weights / (~is_missing @ weights)
                sizes = mask @ node.fractions + fractions * (is_missing @ node.fractions)
                is_undersized |= sizes < self.model.min_samples_leaf - TOLERANCE
        undersized_gain = gains[is_allowed & is_undersized].max(initial=-math.inf)
        return _Candidates(gains[is_allowed], information[is_allowed], is_complete, undersized_gain)

    def find_subset_candidates(self, node, feature, is_searched) -> _Candidates:
        """If one mean orders the categories, the optimum is guaranteed unless a limit binds."""
        x, y = self.X[node.rows, feature], self.y[node.rows]
        n_categories = len(np.unique(x[~np.isnan(x)]))
        if n_categories > MAX_EXHAUSTIVE_CATEGORIES + 2:
            return _Candidates(np.empty(0), np.empty(0), False)
        assignments = enumerate_subset_splits(x, self.model.missing == "learn")
        gains, information, is_allowed = self.evaluate_splits(
            node, feature, assignments, -TOLERANCE
        )
        has_one_mean = self.model.n_outputs_ == 1 and y.shape[1] <= 2
        if self.criterion == "absolute_error":
            is_guaranteed = n_categories <= 2
        elif has_one_mean:
            is_guaranteed = is_allowed[gains >= gains.max(initial=0) * (1 - 1e-6) - 1e-12].all()
        else:
            is_guaranteed = n_categories <= MAX_EXHAUSTIVE_CATEGORIES
        return self.filter_candidates(
            node, assignments, gains, information, is_allowed, is_searched and is_guaranteed
        )

    def find_all_candidates(self, node) -> list[_Candidates]:
        """Where the best split has an undersized child, the next best is not guaranteed."""
        all_candidates = [self.find_candidates(node, feature) for feature in range(self.X.shape[1])]
        best_gain = max(candidates.gains.max(initial=0) for candidates in all_candidates)
        if (
            max(candidates.undersized_gain for candidates in all_candidates)
            >= best_gain * (1 - 1e-6) - 1e-12
        ):
            return [candidates._replace(is_complete=False) for candidates in all_candidates]
        return all_candidates

    def check_leaf(self, node, tolerance):
        gains = [
            candidates.gains.max()
            for candidates in self.find_all_candidates(node)
            if candidates.is_complete and len(candidates.gains)
        ]
        if gains:
            # The best gain ratio can have any gain at or above the mean.
            gain = min(gains) if self.criterion == "gain_ratio" else max(gains)
            is_small = self.min_gain > 0 and (
                gain < self.min_gain + tolerance or self.criterion == "gain_ratio"
            )
            assert is_small, f"node {node.node_id} is a leaf but has a valid split"

    def check_split(self, node, tolerance):
        """Check the stored split, and return its branch assignment."""
        node_id, feature = node.node_id, self.tree.feature[node.node_id]
        x = self.X[node.rows, feature]
        assignment = get_primary_branches(self.tree, node_id, x)
        assert_array_equal(assignment == UNASSIGNED, np.isnan(x), f"categories of node {node_id}")
        if np.isfinite(self.tree.threshold[node_id]):
            midpoint = x[assignment == 0].max() / 2 + x[assignment == 1].min() / 2
            assert_allclose(self.tree.threshold[node_id], midpoint, 1e-12, 1e-12)
        if self.model.missing == "learn":
            assignment[np.isnan(x)] = self.tree.blank_branch[node_id]
        assert assignment.max() + 1 == len(self.tree.children(node_id))
        gain, information, is_allowed = (
            values[0] for values in self.evaluate_splits(node, feature, assignment[None], TOLERANCE)
        )
        assert is_allowed, f"the split of node {node_id} violates a constraint"
        assert gain >= self.min_gain - tolerance, (
            f"node {node_id} gains less than min_impurity_decrease"
        )
        self.gains[node_id], all_candidates = gain, self.find_all_candidates(node)
        if self.criterion == "gain_ratio":
            self.check_ratio(node_id, all_candidates, gain, information, tolerance)
            all_candidates = [all_candidates[feature]]
        for other_feature, candidates in enumerate(all_candidates):
            if candidates.is_complete and len(candidates.gains):
                assert gain >= candidates.gains.max() - tolerance, (
                    f"at node {node_id}, column {other_feature} is better"
                )
                if self.has_exact_ties and other_feature < feature:
                    assert gain > candidates.gains.max() + tolerance, (
                        f"node {node_id} ties with column {other_feature}"
                    )
        return assignment

    def check_ratio(self, node_id, all_candidates, gain, information, tolerance):
        """Of the features whose best gain is at least the mean, the best ratio is selected."""
        if not all(candidates.is_complete for candidates in all_candidates):
            return
        all_candidates = [candidates for candidates in all_candidates if len(candidates.gains)]
        mean = np.mean([candidates.gains.max() for candidates in all_candidates])
        assert gain >= mean - tolerance, f"node {node_id} gains less than the mean"
        for candidates in all_candidates:
            best = candidates.gains.max()
            if best >= mean + tolerance:
                is_tied = candidates.gains >= best - tolerance
                ratio = (best - tolerance) / candidates.information[is_tied].max()
                assert (gain + tolerance) / information >= ratio, (
                    f"node {node_id} has a better ratio"
                )

    def make_children(self, node, assignment) -> list[_Node]:
        node_id, weights = node.node_id, self.get_weights(node)
        child_ids = self.tree.children(node_id)
        is_missing = np.isnan(self.X[node.rows, self.tree.feature[node_id]])
        branch_weights = np.array(
            [weights[assignment == branch].sum() for branch in range(len(child_ids))]
        )
        if self.model.missing != "learn" or not is_missing.any():
            default_weight = branch_weights[self.tree.blank_branch[node_id]]
            assert default_weight >= branch_weights.max() * (1 - TOLERANCE), f"node {node_id}"
        if self.model.missing == "surrogate":
            self.check_surrogates(node, assignment)
            for index in self.tree.surrogates.of(node_id):
                surrogate_branches = get_surrogate_branches(self.tree, index, self.X[node.rows])
                assignment = np.where(assignment == UNASSIGNED, surrogate_branches, assignment)
            assignment[assignment == UNASSIGNED] = self.tree.blank_branch[node_id]
        children = []
        for branch, child_id in enumerate(child_ids):
            fractions = np.where(
                assignment == UNASSIGNED,
                branch_weights[branch] / branch_weights.sum(),
                assignment == branch,
            )
            rows, fractions = node.rows[fractions > 0], (fractions * node.fractions)[fractions > 0]
            children.append(_Node(child_id, node.depth + 1, rows, fractions, node.bounds))
        if direction := self.monotonic_cst[self.tree.feature[node_id]]:
            values = [
                self.compute_values(child, np.ones((1, len(child.rows))))[0, -1]
                for child in children
            ]
            midpoint = np.clip(np.mean(values), *node.bounds)
            bounds = [(node.bounds[0], midpoint), (midpoint, node.bounds[1])][::direction]
            children = [
                child._replace(bounds=child_bounds)
                for child, child_bounds in zip(children, bounds, strict=True)
            ]
        return children

    def check_surrogates(self, node, assignment):
        node_id, surrogates = node.node_id, self.tree.surrogates
        is_routed = assignment != UNASSIGNED
        X, branches = self.X[node.rows[is_routed]], assignment[is_routed]
        weights = self.get_weights(node)[is_routed] / self.get_weights(node)[is_routed].sum()
        majority = max(weights[branches == 0].sum(), weights[branches == 1].sum())
        best_agreements = np.array(
            [self.compute_best_agreement(f, X[:, f], branches, weights) for f in range(X.shape[1])]
        )
        best_agreements[self.tree.feature[node_id]] = 0
        best_agreements[np.flatnonzero(self.monotonic_cst)] = 0
        indices = list(surrogates.of(node_id))
        assert len(indices) <= self.model.max_surrogates
        for index in indices:
            agreement = weights[get_surrogate_branches(self.tree, index, X) == branches].sum()
            assert agreement > majority - TOLERANCE, f"a surrogate of node {node_id} is too weak"
            assert agreement >= best_agreements.max() - TOLERANCE, (
                f"node {node_id} has a better surrogate"
            )
            assert_allclose(
                [surrogates.agreement[index], best_agreements[surrogates.feature[index]]], agreement
            )
            adjusted = (agreement - majority) / (1 - majority)
            assert_allclose(surrogates.adjusted_agreement[index], adjusted, atol=1e-7)
            best_agreements[surrogates.feature[index]] = 0
        if len(indices) < self.model.max_surrogates:
            assert best_agreements.max() <= majority + TOLERANCE, (
                f"node {node_id} lacks a surrogate"
            )

    def compute_best_agreement(self, feature, x, branches, weights):
        """A surrogate sends at least two samples each way. Missing values disagree."""
        if feature in self.problem.categorical_features:
            signed_weights = weights * (2 * branches - 1) * ~np.isnan(x)
            category_sums = (x[:, None] == x) @ signed_weights
            # A tied category goes to the majority branch.
            category_sums[np.abs(category_sums) < 1e-14] = signed_weights.sum() + 1e-14
            assignments = np.where(np.isnan(x), UNASSIGNED, category_sums > 0)[None]
        else:
            assignments = enumerate_threshold_splits(x, learns_missing=False)
            assignments = np.vstack(
                [assignments, np.where(np.isnan(x), UNASSIGNED, 1 - assignments)]
            )
        is_allowed = np.minimum((assignments == 0).sum(axis=1), (assignments == 1).sum(axis=1)) >= 2
        return ((assignments == branches) @ weights)[is_allowed].max(initial=0.0)
