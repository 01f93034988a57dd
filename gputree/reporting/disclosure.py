"""Small-cell suppression: the categories, nodes and curve points that the page must withhold.

Primary suppression withholds whatever describes fewer than `MIN_CELL_SIZE` samples. Complementary
suppression also withholds the means from which a suppressed mean follows by subtraction.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gputree.data.schema import Category, Column
from gputree.data.text_normalization import normalize_text
from gputree.formatting.conditions import MembershipTest, TreeConditions, expand_ordered_categories
from gputree.formatting.named_tree import NamedTree
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array

MIN_CELL_SIZE = 5  # The mean of fewer samples would disclose too much about one of them.


def find_rare_categories(column: Column, row_counts: Mapping[Category, float]) -> set[int]:
    """Return the indices in `column.labels` of the categories with too few training samples.

    A rare spelling discloses nothing if a common category has the same code and the same
    `normalize_text`, as when the command line has merged the two.
    """
    keys = [
        (code, normalize_text(str(category)))
        for category, code in zip(column.labels, column.codes, strict=True)
    ]
    common_keys = {
        key
        for category, key in zip(column.labels, keys, strict=True)
        if row_counts.get(category, 0) >= MIN_CELL_SIZE
    }
    return {index for index, key in enumerate(keys) if key not in common_keys}


def is_rare_indicator(values: Array) -> bool:
    """Whether this may be a rare category's one-hot column, whose name contains the category."""
    zero_count = np.count_nonzero(values == 0)
    other_values = values[(values != 0) & (values == values)] if zero_count else values[:0]
    return bool(len(other_values) < MIN_CELL_SIZE <= zero_count and (other_values == 1).all())


def uses_categories(named_tree: NamedTree, categories: Mapping[int, set[int]]) -> bool:
    """Whether a split or surrogate lists any of `categories`, which are indices by feature."""
    conditions = TreeConditions(named_tree)
    for node in np.flatnonzero(~named_tree.tree.is_leaf).tolist():
        _, first_branch = conditions.get_branches(node)[0]
        for test in first_branch.tests:
            test = expand_ordered_categories(test, named_tree.columns[test.feature])
            if isinstance(test, MembershipTest) and categories[test.feature].intersection(
                test.accepted + test.rejected
            ):
                return True
    return False


def suppress_complements(tree: Tree, row_counts: Array, is_suppressed: Array) -> Array:
    """Return `is_suppressed`, extended to the internal nodes that would disclose a small leaf.

    Subtracting the published descendants from a node gives the mean of its remaining samples, so
    the node is published only if those number 0 or at least `MIN_CELL_SIZE`.
    """
    remaining = np.where(tree.is_leaf & is_suppressed, row_counts, 0.0).tolist()
    suppressed, parents = is_suppressed.tolist(), tree.parent.tolist()
    for node in reversed(range(tree.node_count)):
        suppressed[node] |= 0 < remaining[node] < MIN_CELL_SIZE
        if node and suppressed[node]:
            remaining[parents[node]] += remaining[node]
    return np.array(suppressed)


def select_curve_points(cumulative_rows: Array) -> list[int]:
    """Return indices, with the first and last, that are at least `MIN_CELL_SIZE` samples apart."""
    counts, selected = cumulative_rows.tolist(), [0]
    for index, count in enumerate(counts):
        if counts[selected[-1]] + MIN_CELL_SIZE <= count <= counts[-1] - MIN_CELL_SIZE:
            selected.append(index)
    return [*selected, len(counts) - 1]
