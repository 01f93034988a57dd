"""Per-row explanations of predictions. Identical decision paths are formatted once."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gputree.data.table import Table
from gputree.formatting.clauses import ALL_ROWS, Clause
from gputree.formatting.conditions import Condition, TreeConditions
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.text import (
    ConditionFormatter,
    escape_unprintable,
    format_percent,
    format_significant,
)
from gputree.inspection.paths import FeatureValues, get_path_rows, iter_path_levels
from gputree.model.layouts import build_general_layout
from gputree_kernels.core.arrays import Array
from gputree_kernels.predict.general import NO_DECIDING_TEST, write_deciding_ranks

MAX_PATHS_PER_ROW = 3  # An explanation lists only the paths with the largest fractions.

# The fallback reason: why a split's primary test was undefined for a row.
_NO_FALLBACK, _MISSING, _UNLISTED_CATEGORY = range(3)


class _PathTerm(NamedTuple):
    clause: Clause
    surrogate_tests: tuple[str, ...]
    text: str


_PathTerms = dict[tuple[int, int], _PathTerm]  # Keyed by feature and fallback reason.


class _PathFormatter:
    def __init__(self, named_tree: NamedTree) -> None:
        conditions = TreeConditions(named_tree)
        self._formatter = ConditionFormatter(named_tree)
        self._get_branches = lru_cache(256)(lambda node: dict(conditions.get_branches(node)))

    def append_split(
        self, terms: _PathTerms, node: int, child: int, fallback: int, rank: int
    ) -> _PathTerms:
        """Return `terms` extended by one split. `rank` is the deciding surrogate, from 1, or 0."""
        tests, formatter = self._get_branches(node)[child].tests, self._formatter
        feature = tests[0].feature
        clause, surrogate_tests, _ = terms.get((feature, fallback)) or (Clause(feature), (), "")
        clause = clause.intersect(Condition(tests[:1], 0.0))
        text = clause.format_values(formatter)
        if fallback != _NO_FALLBACK:
            surrogate_tests += (formatter.format_test(tests[rank]),) if rank else ()
            surrogate_text = (
                f", as {' and '.join(dict.fromkeys(surrogate_tests))}" if surrogate_tests else ""
            )
            status = (
                "is missing or unknown"
                if formatter.columns[feature].is_categorical
                else "is missing"
            )
            status = "has a category not seen here" if fallback == _UNLISTED_CATEGORY else status
            routing_text = (
                f" (sent with {text}{surrogate_text})"
                if text
                else f" (sent on{surrogate_text})" * bool(surrogate_text)
            )
            text = f"{formatter.names[feature]} {status}{routing_text}"
        return {**terms, (feature, fallback): _PathTerm(clause, surrogate_tests, text)}


class _DecidingTestFinder:
    """Asks the prediction kernel which of a split's tests decided the branch of each row."""

    def __init__(self, named_tree: NamedTree, table: Table) -> None:
        self._tree, self._feature_values = named_tree.tree, FeatureValues(named_tree, table)
        self._layout, node_ids = build_general_layout(self._tree)
        self._layout_indices = np.argsort(node_ids)
        conditions, nodes = self._layout.conditions, self._layout.nodes
        conditions["column"] = self._feature_values.column_indices[conditions["column"]]
        self.n_ranks = int((nodes["last_surrogate"] - nodes["first_surrogate"]).max()) + 1

    def find_deciding_tests(self, rows: Array, nodes: Array) -> tuple[Array, Array]:
        """Return the fallback reasons, and the deciding surrogates' ranks from 1 (0 for none)."""
        ranks = np.empty(len(rows), np.int64)
        matrix, layout_indices = self._feature_values.matrix, self._layout_indices[nodes]
        write_deciding_ranks(self._layout, matrix, rows, layout_indices, ranks)
        fallbacks, undefined = np.full(len(rows), _NO_FALLBACK), np.flatnonzero(ranks)
        features = self._tree.feature[nodes[undefined]]
        is_missing = np.isnan(self._feature_values.get_values(rows[undefined], features))
        fallbacks[undefined] = np.where(is_missing, _MISSING, _UNLISTED_CATEGORY)
        return fallbacks, np.where(ranks == NO_DECIDING_TEST, 0, ranks)


def explain_rows(named_tree: NamedTree, table: Table, leaf_weights: csr_array) -> Array:
    """Return an object array with the explanation of each row of `table`."""
    counts, rows = np.diff(leaf_weights.indptr), get_path_rows(leaf_weights)
    if counts.max() == 1:
        texts, text_indices = _format_paths(named_tree, table, rows, leaf_weights.indices)
        return np.array(texts, object)[text_indices]
    path_ranks = np.arange(len(rows)) - leaf_weights.indptr[rows]
    selected = np.lexsort((-leaf_weights.data, rows))[path_ranks < MAX_PATHS_PER_ROW]
    leaves, fractions = leaf_weights.indices[selected], leaf_weights.data[selected]
    texts, text_indices = _format_paths(named_tree, table, rows[selected], leaves)
    indices_by_row = np.full((table.n_rows, MAX_PATHS_PER_ROW + 1), -1)
    indices_by_row[rows[selected], path_ranks[path_ranks < MAX_PATHS_PER_ROW]] = text_indices
    indices_by_row[:, -1] = counts
    # A path's text identifies the splits that divided the row, so it determines the fraction.
    first_paths = np.unique(text_indices, return_index=True)[1]
    weighted_texts = [
        f"{format_percent(fraction)} {_format_prediction(named_tree, leaf)}: {text}"
        for fraction, leaf, text in zip(
            fractions[first_paths].tolist(), leaves[first_paths], texts, strict=True
        )
    ]
    unique_keys, groups = np.unique(indices_by_row, axis=0, return_inverse=True)
    explanations = [
        texts[row_indices[0]]
        if count == 1
        else _join_paths([weighted_texts[index] for index in row_indices[:count]], count)
        for *row_indices, count in unique_keys.tolist()
    ]
    return np.array(explanations, object)[groups.ravel()]


def _join_paths(texts: list[str], count: int) -> str:
    n_omitted = count - len(texts)
    suffix = [f"and {n_omitted} more {'leaf' if n_omitted == 1 else 'leaves'}"] if n_omitted else []
    return "; ".join([*texts, *suffix])


def _format_prediction(named_tree: NamedTree, leaf: int) -> str:
    values = np.atleast_1d(named_tree.tree.prediction[leaf]).tolist()
    if not named_tree.classes:
        return "predicts " + ", ".join(format_significant(value, 4) for value in values)
    labels = [
        classes[class_index]
        for classes, class_index in zip(named_tree.classes, values, strict=True)
    ]
    return "predicts " + ", ".join(map(escape_unprintable, labels))


def _format_paths(
    named_tree: NamedTree, table: Table, rows: Array, leaves: Array
) -> tuple[list[str], Array]:
    """Return the distinct path texts, and for each path the index of its text."""
    text_indices = np.zeros(len(rows), np.int64)
    if named_tree.tree.node_count == 1:
        return [ALL_ROWS], text_indices
    path_formatter = _PathFormatter(named_tree)
    finder = _DecidingTestFinder(named_tree, table)
    is_leaf = named_tree.tree.is_leaf
    texts: list[str] = []
    path_terms: list[_PathTerms] = [{}]
    terms_indices = np.zeros(len(rows), np.int64)
    for paths, nodes, children in iter_path_levels(named_tree.tree, leaves):
        fallbacks, ranks = finder.find_deciding_tests(rows[paths], nodes)
        parent_indices = terms_indices[paths]
        keys = (
            (parent_indices * named_tree.tree.node_count + children) * 3 + fallbacks
        ) * finder.n_ranks + ranks
        unique_keys, inverse = np.unique(keys, return_inverse=True)
        representatives = np.empty(len(unique_keys), np.intp)
        representatives[inverse] = np.arange(len(inverse))
        step_columns = (
            column[representatives].tolist()
            for column in (parent_indices, nodes, children, fallbacks, ranks)
        )
        path_terms = [
            path_formatter.append_split(path_terms[index], *step)
            for index, *step in zip(*step_columns, strict=True)
        ]
        is_final = is_leaf[children[representatives]]
        terms_indices[paths] = inverse
        text_indices[paths] = (len(texts) + np.cumsum(is_final) - 1)[inverse]
        for final in np.flatnonzero(is_final).tolist():
            texts.append(" and ".join([term.text for term in path_terms[final].values()]))
    return texts, text_indices
