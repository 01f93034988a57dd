"""An independent check of a fitted tree, and seeded problems to run it on.

The check shares no code with the library. At each node it ranks all candidate splits in floating
point, then compares the near-best in exact arithmetic. The *sums* of a set of samples are its
weight per class, or its sums of w, wy and wy². Its *cost* is weight times impurity.
"""

from __future__ import annotations

import decimal
import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import xlogy

from gputree import DecisionTreeClassifier, DecisionTreeRegressor

# Estimator parameters of each training mode. Both must give the exact tree.
MODES = {"exact": {}, "histogram": {"max_bins": 65535}}
parametrize_modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)

LEAF = -1
SPLIT_ARRAYS = ("children_left", "children_right", "feature", "threshold")
MISSING_VALUE_ARRAYS = ("missing_go_to_left", "splits_on_blank")
TREE_ARRAYS = (
    *SPLIT_ARRAYS,
    *MISSING_VALUE_ARRAYS,
    *("value", "impurity", "n_node_samples", "weighted_n_node_samples"),
)

# Both are relative to the node's cost.
_ROUNDING = 1e-9
_SHORTLIST_MARGIN = 1e-7
_LOGARITHMS = decimal.Context(prec=60)
_LOGARITHM_ERROR = Fraction(1, 10**40)


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    criterion: str = "gini"

    def fit(self, **parameters):
        is_regression = self.criterion == "squared_error"
        estimator = DecisionTreeRegressor if is_regression else DecisionTreeClassifier
        return estimator(criterion=self.criterion, **parameters).fit(self.X, self.y, self.weights)

    def take(self, rows) -> Problem:
        weights = None if self.weights is None else self.weights[rows]
        return Problem(self.X[rows], self.y[rows], weights, self.criterion)


# Each task is a criterion and its number of classes or kind of target.
TASKS = {
    "gini-2": ("gini", 2),
    "gini-3": ("gini", 3),
    "gini-20": ("gini", 20),
    "entropy-2": ("entropy", 2),
    "entropy-3": ("entropy", 3),
    "entropy-20": ("entropy", 20),
    "dyadic-targets": ("squared_error", "dyadic"),
    "real-targets": ("squared_error", "real"),
}


def make_random_problem(
    task: str,
    seed: int = 0,
    n_rows: int = 100,
    weights: str | None = None,
    has_missing: bool = False,
    dtype: type = np.float32,
) -> Problem:
    """Five features, from all-distinct to binary. The last negates the second, so they tie.

    `weights` is None, "integer" (zeros included) or "fractional".
    """
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal((4, n_rows))
    coarse = np.round(normal[1] * 2)
    X = np.column_stack(
        [normal[0] * 1000, coarse, np.round(normal[2] * 20), normal[3] > 0, -coarse]
    ).astype(dtype)
    signal = np.sin(2 * normal[0]) + normal[1] * normal[2] + normal[3] + rng.standard_normal(n_rows)
    if has_missing:
        X[rng.random(n_rows) < 0.2, 0] = np.nan
        X[rng.random(n_rows) < np.where(signal > 0, 0.4, 0.1), 2] = np.nan
        X[rng.random(n_rows) < 0.3, 3] = np.nan

    criterion, targets = TASKS[task]
    if targets == "real":
        y = signal
    elif targets == "dyadic":
        y = np.round(signal * 2) / 2
    else:
        y = signal.argsort().argsort() * targets // n_rows
    weights_by_kind = {
        None: None,
        "integer": rng.integers(0, 4, n_rows).astype(np.float64),
        "fractional": rng.lognormal(size=n_rows),
    }
    return Problem(X, y, weights_by_kind[weights], criterion)


def assert_same_tree(model, other, arrays=TREE_ARRAYS) -> None:
    """Assert that the named `tree_` arrays of two models are bit-identical."""
    for name in arrays:
        actual, expected = getattr(model.tree_, name), getattr(other.tree_, name)
        np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)
        assert actual.tobytes() == expected.tobytes(), name


def assert_optimal_tree(model, problem: Problem) -> None:
    """Assert that each node has correct statistics, and an optimal split or none that is valid.

    With `max_features`, a split only has to be optimal for its feature.
    """
    _Checker(model, problem).check_tree()


class _Split(NamedTuple):
    """Values up to `low` go left. Tuple order is the order in which ties are broken."""

    feature: int
    splits_on_missing: bool
    low: float
    missing_go_to_left: bool

    def goes_left(self, X: np.ndarray) -> np.ndarray:
        x = X[:, self.feature]
        return np.where(np.isnan(x), self.missing_go_to_left, x <= self.low)


class _Checker:
    def __init__(self, model, problem: Problem):
        if problem.weights is None:
            problem = problem._replace(weights=np.ones(len(problem.y)))
        problem = problem.take(problem.weights > 0)
        self.model, self.tree, self.problem = model, model.tree_, problem
        self.X, self.y, self.weights = problem.X.astype(np.float64), problem.y, problem.weights
        self.criterion = problem.criterion
        self.is_regression = problem.criterion == "squared_error"

        exact_y = _to_fractions(self.y) if self.is_regression else self.y
        terms = self.compute_terms(_to_fractions(self.weights), exact_y)
        # Python integers over one denominator add far faster than fractions do.
        self.denominator = max(term.denominator for term in terms.flat)
        self.numerators = np.frompyfunc(int, 1, 1)(terms * self.denominator)
        self.total_weight = self.get_weight(self.compute_exact_sums(np.arange(len(self.y))))
        self.has_rounding = np.any(self.weights % 1) or np.any(self.y * 16 % 1)

    def compute_terms(self, weights, y):
        """Each sample's contribution to the sums."""
        if self.is_regression:
            return np.column_stack([weights, weights * y, weights * y * y])
        return weights[:, None] * (y[:, None] == self.model.classes_).astype(int)

    def compute_exact_sums(self, rows):
        return self.numerators[rows].sum(axis=0) * Fraction(1, self.denominator)

    def get_weight(self, sums):
        return sums.T[0] if self.is_regression else sums.sum(axis=-1)

    def compute_cost(self, sums):
        """`sums` is one vector of `Fraction`s, or a matrix of floats with a vector per row."""
        weight = self.get_weight(sums)
        if self.is_regression:
            return sums.T[2] - sums.T[1] ** 2 / weight
        if self.criterion == "gini":
            return weight - (sums**2).sum(axis=-1) / weight
        if sums.dtype == object:
            return _compute_x_log2_x(weight) - sum(map(_compute_x_log2_x, sums))
        return (xlogy(weight, weight) - xlogy(sums, sums).sum(axis=-1)) / math.log(2)

    def check_tree(self):
        leaf_ids = np.empty(len(self.y), int)
        pending = [(0, 0, np.arange(len(self.y)))]
        n_visited = 0
        while pending:
            node, depth, rows = pending.pop()
            assert node == n_visited, "nodes are numbered depth first"
            n_visited += 1
            sums = self.compute_exact_sums(rows)
            self.check_statistics(node, rows, sums)
            if self.tree.children_left[node] == LEAF:
                self.check_leaf(node, depth, rows, self.compute_cost(sums))
                leaf_ids[rows] = node
            else:
                left = self.check_split(node, depth, rows, self.compute_cost(sums))
                pending.append((self.tree.children_right[node], depth + 1, rows[~left]))
                pending.append((self.tree.children_left[node], depth + 1, rows[left]))
        assert n_visited == self.tree.node_count
        np.testing.assert_array_equal(self.model.apply(self.problem.X), leaf_ids)

    def check_statistics(self, node, rows, sums):
        weight = self.get_weight(sums)
        assert self.tree.n_node_samples[node] == len(rows), f"n_node_samples of node {node}"
        assert _is_close(self.tree.weighted_n_node_samples[node], weight), f"weight of node {node}"
        impurity = self.compute_cost(sums) / weight
        assert _is_close(self.tree.impurity[node], impurity), f"impurity of node {node}"
        values = (sums[1:2] if self.is_regression else sums) / weight
        scale = np.ptp(self.y[rows]) if self.is_regression else 0
        for stored, value in zip(self.tree.value[node, 0], values, strict=True):
            assert _is_close(stored, value, scale), f"value of node {node}"

    def is_splittable(self, depth, rows):
        return (
            depth != self.model.max_depth
            and len(rows) >= self.model.min_samples_split
            and np.ptp(self.y[rows]) > 0
        )

    def get_min_gain(self):
        return Fraction(self.model.min_impurity_decrease) * self.total_weight

    def get_tolerance(self, cost):
        """Gains closer than this count as tied."""
        return Fraction(_ROUNDING) * cost if self.has_rounding else _LOGARITHM_ERROR

    def check_leaf(self, node, depth, rows, cost):
        assert self.tree.children_right[node] == LEAF
        if not self.is_splittable(depth, rows):
            return
        gains = self.find_near_best_gains(rows, cost, range(self.X.shape[1]))
        if gains:
            margin = self.get_tolerance(cost) if self.has_rounding else -self.get_tolerance(cost)
            is_too_small = (
                self.get_min_gain() > 0 and max(gains.values()) < self.get_min_gain() + margin
            )
            assert is_too_small, f"node {node} is a leaf but has a valid split"

    def check_split(self, node, depth, rows, cost):
        """Check the stored split, and return the mask of `rows` that go left."""
        assert self.is_splittable(depth, rows), f"node {node} should be a leaf"
        split = self.read_split(node, rows)
        features = [split.feature] if self.model.max_features else range(self.X.shape[1])
        gains = self.find_near_best_gains(rows, cost, features)
        assert gains, f"node {node} has no split within the leaf limits"
        best = max(gains.values())
        assert best >= self.get_min_gain() - self.get_tolerance(cost), (
            f"node {node} gains less than min_impurity_decrease"
        )
        tied = sorted(
            candidate
            for candidate, gain in gains.items()
            if gain >= best - self.get_tolerance(cost)
        )
        assert split in tied, f"node {node} took {split}, but the best is {tied[0]}"
        assert self.has_rounding or split == tied[0], f"node {node} took {split} of the tied {tied}"

        left = split.goes_left(self.X[rows])
        if not np.isnan(self.X[rows, split.feature]).any():
            weight_difference = self.get_weight(
                self.compute_exact_sums(rows[left]) - self.compute_exact_sums(rows[~left])
            )
            assert self.tree.missing_go_to_left[node] == (weight_difference > 0), (
                f"default branch of node {node}"
            )
        return left

    def read_split(self, node, rows):
        feature = int(self.tree.feature[node])
        x = self.X[rows, feature]
        missing_go_to_left = bool(self.tree.missing_go_to_left[node] and np.isnan(x).any())
        if self.tree.splits_on_blank[node]:
            return _Split(feature, True, math.inf, missing_go_to_left)

        threshold = self.tree.threshold[node]
        left_values, right_values = x[x <= threshold], x[x > threshold]
        assert len(left_values) and len(right_values), (
            f"the threshold of node {node} separates no values"
        )
        low, high = float(left_values.max()), float(right_values.min())
        if math.isfinite(low) and math.isfinite(high):
            # The short decimal may be as far from the midpoint as the input's own rounding.
            epsilon = np.finfo(np.float32 if self.problem.X.dtype == np.float32 else np.float64).eps
            tolerance = 2 * float(epsilon) * max(abs(low), abs(high))
            assert abs(threshold - (low / 2 + high / 2)) <= tolerance, f"midpoint of node {node}"
        return _Split(feature, False, low, missing_go_to_left)

    def find_near_best_gains(self, rows, cost, features) -> dict[_Split, Fraction]:
        X, y = self.X[rows], self.y[rows]
        terms = self.compute_terms(self.weights[rows], y - y.mean() if self.is_regression else y)
        candidates = [
            candidate
            for feature in features
            for candidate in self.enumerate_candidates(feature, X[:, feature], terms)
        ]
        cutoff = min(candidates, default=(0,))[0] + _SHORTLIST_MARGIN * float(cost)
        gains = {}
        for children_cost, *fields in candidates:
            if children_cost <= cutoff:
                left = _Split(*fields).goes_left(X)
                children = (
                    self.compute_exact_sums(rows[left]),
                    self.compute_exact_sums(rows[~left]),
                )
                gains[_Split(*fields)] = cost - sum(map(self.compute_cost, children))
        return gains

    def enumerate_candidates(self, feature, x, terms):
        """Yield the children's approximate cost and the `_Split` fields of each valid split."""
        n_missing = np.isnan(x).sum()
        min_leaf_weight = self.model.min_weight_fraction_leaf * float(self.total_weight)
        for missing_go_to_left in (False, True) if n_missing else (False,):
            order = np.roll(np.argsort(x), n_missing if missing_go_to_left else 0)
            low, high = x[order[:-1]], x[order[1:]]
            splits_on_missing = ~np.isnan(low) & np.isnan(high)
            left = terms[order].cumsum(axis=0)[:-1]
            right = terms[order[::-1]].cumsum(axis=0)[-2::-1]
            n_left = np.arange(1, len(x))
            is_valid = (
                ((low < high) | splits_on_missing)
                & (np.minimum(n_left, len(x) - n_left) >= self.model.min_samples_leaf)
                & (np.minimum(self.get_weight(left), self.get_weight(right)) >= min_leaf_weight)
            )
            for children_cost, is_missing_split, value in zip(
                (self.compute_cost(left[is_valid]) + self.compute_cost(right[is_valid])).tolist(),
                splits_on_missing[is_valid].tolist(),
                np.where(splits_on_missing, np.inf, low)[is_valid].tolist(),
                strict=True,
            ):
                yield children_cost, feature, is_missing_split, value, missing_go_to_left


def _to_fractions(values: np.ndarray) -> np.ndarray:
    return np.array([Fraction(value) for value in values.tolist()], dtype=object)


def _is_close(stored: float, exact: Fraction, scale: float = 0) -> bool:
    return math.isclose(stored, exact, rel_tol=_ROUNDING, abs_tol=_ROUNDING * scale)


@cache
def _compute_x_log2_x(x: Fraction) -> Fraction:
    if x == 0:
        return x
    logarithm = _LOGARITHMS.ln(_LOGARITHMS.divide(x.numerator, x.denominator))
    return x * Fraction(_LOGARITHMS.divide(logarithm, _compute_ln_2()))


@cache
def _compute_ln_2() -> decimal.Decimal:
    return _LOGARITHMS.ln(2)
