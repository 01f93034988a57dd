"""The condition under which a row takes each branch. Every output format renders these.

A *test* is true or false, or *undefined* for a missing value or a category that it does not list. A
branch's *condition* is a sequence of tests: the primary split's, then the surrogates'. The first
defined test decides. If all are undefined, `missing_fraction` of the row takes the branch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from gputree.data.schema import Column
from gputree.formatting.named_tree import NamedTree
from gputree.model.tree import CategoricalSplits
from gputree_kernels.core.arrays import Array


class ThresholdTest(NamedTuple):
    """`value <= threshold`, or `value > threshold`. `value <= inf` tests for non-missing."""

    feature: int
    threshold: float
    is_greater: bool


class MembershipTest(NamedTuple):
    """Whether the category is in `groups[branch]`. Groups hold indices in `Column.labels`."""

    feature: int
    groups: list[list[int]]
    branch: int

    @property
    def accepted(self) -> list[int]:
        return self.groups[self.branch]

    @property
    def rejected(self) -> list[int]:
        return list(chain(*self.groups[: self.branch], *self.groups[self.branch + 1 :]))


type SplitTest = ThresholdTest | MembershipTest


class Condition(NamedTuple):
    tests: tuple[SplitTest, ...]
    missing_fraction: float  # 0 or 1, unless missing="fractional".


class NodeVisit(NamedTuple):
    """One step of a tree traversal."""

    node: int
    depth: int
    condition: Condition | None  # None at the root.
    is_last: bool = False  # The `else` branch of its split, which does not increase `depth`.


def rejects_all_values(test: SplitTest) -> bool:
    """Return whether no non-missing value satisfies `test`."""
    if isinstance(test, ThresholdTest):
        return test.is_greater and test.threshold == math.inf
    return not test.accepted


def expand_ordered_categories(test: SplitTest, column: Column) -> SplitTest:
    """Convert a threshold on category codes to a membership test, which needs no codes."""
    if isinstance(test, MembershipTest) or not column.labels:
        return test
    groups: list[list[int]] = [[], []]
    for index, code in enumerate(column.codes):
        groups[code > test.threshold].append(index)
    return MembershipTest(test.feature, groups, int(test.is_greater))


def group_categories_by_code(column: Column) -> dict[int, list[int]]:
    """Return the indices in `column.labels` of the categories that have each code."""
    indices_by_code = defaultdict(list)
    for index, code in enumerate(column.codes):
        indices_by_code[code].append(index)
    return indices_by_code


class TreeConditions:
    """The conditions of a tree's branches. Lists replace arrays for fast scalar access."""

    def __init__(self, named_tree: NamedTree, *, single_path: bool = False) -> None:
        """With `single_path`, fractional missing values take the default branch, as in `apply`."""
        tree = self._tree = named_tree.tree
        self._columns = named_tree.columns
        self.is_leaf: list[bool] = tree.is_leaf.tolist()
        self._subtree_ends: list[int] = tree.topology.subtree_ends.tolist()
        self._features, self._thresholds = tree.feature.tolist(), tree.threshold.tolist()
        self._default_branches = tree.blank_branch.tolist()
        is_fractional = named_tree.is_fractional and not single_path
        self._branch_fractions = tree.compute_branch_fractions().tolist() if is_fractional else None
        self._indices_by_code: dict[int, dict[int, list[int]]] = {}
        surrogates = tree.surrogates
        self._surrogate_offsets = _compute_offsets(surrogates.node, tree.node_count)
        self._surrogates = [
            array.tolist()
            for array in (surrogates.feature, surrogates.threshold, surrogates.is_reversed)
        ]

    def get_branches(self, node: int) -> list[tuple[int, Condition]]:
        """Return each child of `node` with the condition that leads to it."""
        children = self._tree.children(node)
        feature, threshold = self._features[node], self._thresholds[node]
        tests: list[tuple[SplitTest, ...]]
        if threshold == threshold:
            tests = [
                (ThresholdTest(feature, threshold, False),),
                (ThresholdTest(feature, threshold, True),),
            ]
        else:
            groups = self._group_categories(self._primary_categories, node, feature, len(children))
            tests = [(MembershipTest(feature, groups, branch),) for branch in range(len(children))]
        for surrogate in range(self._surrogate_offsets[node], self._surrogate_offsets[node + 1]):
            for branch, test in enumerate(self._build_surrogate_tests(surrogate, len(children))):
                tests[branch] += (test,)
        fractions, default_child = self._branch_fractions, children[self._default_branches[node]]
        return [
            (
                child,
                Condition(
                    branch_tests, fractions[child] if fractions else float(child == default_child)
                ),
            )
            for child, branch_tests in zip(children, tests, strict=True)
        ]

    def iter_preorder(self, max_depth: int | None = None) -> Iterator[NodeVisit]:
        """Yield the nodes down to `max_depth` in node ID order, each with its condition."""
        stack = [NodeVisit(0, 0, None)]
        while stack:
            visit = stack.pop()
            yield visit
            node, depth, _, _ = visit
            if not self.is_leaf[node] and depth != max_depth:
                for child, condition in reversed(self.get_branches(node)):
                    stack.append(NodeVisit(child, depth + 1, condition))

    def iter_largest_subtree_last(self) -> Iterator[NodeVisit]:
        """Yield the nodes in an order for code that returns at the first matching leaf.

        A split's largest subtree comes last and needs no condition, since its siblings have been
        excluded. Each condition thus at least halves the remaining nodes, so a leaf has at most
        log2(node_count) conditions at any tree depth.
        """
        subtree_ends, stack = self._subtree_ends, [NodeVisit(0, 0, None)]
        while stack:
            visit = stack.pop()
            yield visit
            node, depth, _, _ = visit
            if not self.is_leaf[node]:
                branches = self.get_branches(node)[::-1]
                sizes = [subtree_ends[child] - child for child, _ in branches]
                child, condition = branches.pop(sizes.index(max(sizes)))
                stack.append(NodeVisit(child, depth, condition, True))
                for child, condition in branches:
                    stack.append(NodeVisit(child, depth + 1, condition))

    def _build_surrogate_tests(self, surrogate: int, n_branches: int) -> list[SplitTest]:
        feature, threshold, is_reversed = (column[surrogate] for column in self._surrogates)
        if threshold == threshold:
            return [
                ThresholdTest(feature, threshold, is_reversed),
                ThresholdTest(feature, threshold, not is_reversed),
            ]
        groups = self._group_categories(self._surrogate_categories, surrogate, feature, n_branches)
        return [MembershipTest(feature, groups, branch) for branch in range(n_branches)]

    @cached_property
    def _primary_categories(self) -> list[list[int]]:
        return _convert_categories_to_lists(self._tree.levels, self._tree.node_count)

    @cached_property
    def _surrogate_categories(self) -> list[list[int]]:
        return _convert_categories_to_lists(
            self._tree.surrogates.levels, len(self._tree.surrogates.node)
        )

    def _group_categories(
        self, categories: list[list[int]], split_index: int, feature: int, n_branches: int
    ) -> list[list[int]]:
        """Return, for each branch of a split, its categories as indices in `Column.labels`."""
        if feature not in self._indices_by_code:
            self._indices_by_code[feature] = group_categories_by_code(self._columns[feature])
        (offsets, codes, branches), indices_by_code = categories, self._indices_by_code[feature]
        groups: list[list[int]] = [[] for _ in range(n_branches)]
        for offset in range(offsets[split_index], offsets[split_index + 1]):
            groups[branches[offset]] += indices_by_code[codes[offset]]
        return groups


def _compute_offsets(split_indices: Array, n_splits: int) -> list[int]:
    return np.searchsorted(split_indices, np.arange(n_splits + 1)).tolist()


def _convert_categories_to_lists(categories: CategoricalSplits, n_splits: int) -> list[list[int]]:
    """Return the offsets by split, the category codes and their branches."""
    return [
        _compute_offsets(categories.split_index, n_splits),
        categories.code.tolist(),
        categories.branch.tolist(),
    ]
