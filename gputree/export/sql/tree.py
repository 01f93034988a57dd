"""SQL export: a fitted tree as one expression."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gputree.export.sql.conditions import SqlConditionRenderer, make_literal_formatter
from gputree.export.sql.dialects import DIALECTS, Dialect, format_comment
from gputree.formatting.conditions import TreeConditions
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.options import check_choice
from gputree.formatting.size_limit import check_size, collect_within_limit
from gputree_kernels.core.arrays import Array

# Engines recurse once per + or * operator, and limit the depth to a few hundred.
MAX_TERMS, MAX_FACTORS = 256, 100
# A longer sum is a balanced tree of small groups. DuckDB's planning time grows with its depth.
_TERMS_PER_GROUP = 4
_MAX_FRACTIONAL_LEAVES = 8192


class SqlTreeRenderer:
    """Renders a tree with any leaf values. Its conditions are rendered once, and then reused."""

    def __init__(
        self,
        named_tree: NamedTree,
        dialect: Dialect,
        conditions: SqlConditionRenderer,
        max_nesting: int = 1,
    ) -> None:
        """Up to `max_nesting` CASEs are nested. Below that, each leaf repeats its conditions."""
        self._named_tree, self._tree, self._dialect = named_tree, named_tree.tree, dialect
        self._conditions, self._max_nesting = conditions, max_nesting

    def render_values(self, values: Array) -> str:
        """Return the float64 expression that predicts from `values`, which has one per node."""
        dialect = self._dialect
        if self._named_tree.is_fractional:
            return self._render_weighted_sum(values)
        unique_values, inverse = np.unique(values[self._tree.is_leaf], return_inverse=True)
        literals = np.array(list(map(dialect.format_number, unique_values.tolist())), object)
        return dialect.cast_result_to_double(self.render_case(literals[inverse].tolist()))

    def render_case(self, literals: list[str]) -> str:
        """Return a CASE with one line per leaf. `literals` are the results, in node ID order."""
        if len(literals) == 1:
            return literals[0]
        fragments = (
            fragment if isinstance(fragment, str) else literals[fragment]
            for fragment in self._case_template
        )
        return "".join(collect_within_limit(fragments))

    @cached_property
    def leaf_weights(self) -> dict[int, str]:
        """By leaf, the product for the fraction of a row that reaches it, ending in `*`."""
        tree = self._tree
        if tree.max_depth > MAX_FACTORS or tree.n_leaves > _MAX_FRACTIONAL_LEAVES:
            raise ValueError(
                f"With missing='fractional', SQL supports trees of up to {MAX_FACTORS} levels and "
                f"{_MAX_FRACTIONAL_LEAVES:,} leaves. Prune the tree, or export it to Python."
            )
        conditions = TreeConditions(self._named_tree)

        def iter_products() -> Iterator[str]:
            path: list[str] = []
            for node, depth, condition, _ in conditions.iter_preorder():
                if condition:
                    path[depth - 1 :] = [f"{self._conditions.render_fraction(condition)} * "]
                if conditions.is_leaf[node]:
                    yield "".join(path)

        leaves = np.flatnonzero(tree.is_leaf).tolist()
        return dict(zip(leaves, collect_within_limit(iter_products()), strict=True))

    @cached_property
    def _case_template(self) -> list[str | int]:
        """The text of the CASE, with each result replaced by the leaf's index among the leaves."""
        conditions = TreeConditions(self._named_tree, single_path=True)
        leaf_indices = (np.cumsum(self._tree.is_leaf) - 1).tolist()
        innermost, newline = self._max_nesting - 1, "\n  " if self._max_nesting == 1 else "\n"
        template: list[str | int] = ["CASE"]
        path: list[str] = []
        size = 0
        for node, depth, condition, is_last in conditions.iter_largest_subtree_last():
            if condition and not is_last:
                path[depth - 1 :] = [self._conditions.render_condition(condition)]
            if not conditions.is_leaf[node]:
                if condition and not is_last and depth <= innermost:
                    template.append(f"{newline}WHEN {path[-1]} THEN CASE")
            elif is_last and depth <= innermost:
                template += f"{newline}ELSE ", leaf_indices[node], "\nEND"
            else:
                tests = " AND ".join(path[min(depth - 1, innermost) : depth])
                template += f"{newline}WHEN {tests} THEN ", leaf_indices[node]
                check_size(size := size + len(tests))
        return template

    def _render_weighted_sum(self, values: Array) -> str:
        """Return the sum of leaf weights times `values`, in the summation order of `predict`."""
        dialect, products = self._dialect, self.leaf_weights
        leaves = np.flatnonzero(self._tree.is_leaf & (values != 0)).tolist()
        terms = [products[leaf] + dialect.format_number(float(values[leaf])) for leaf in leaves]
        return dialect.cast_result_to_double(render_sum(terms or [dialect.format_number(0.0)]))


def to_sql(
    named_tree: NamedTree,
    *,
    dialect: str = "sqlite",
    result: str = "prediction",
    label: object = None,
    output: int | None = None,
) -> str:
    check_choice("dialect", dialect, DIALECTS)
    check_choice("result", result, ("prediction", "probability", "leaf"))
    if label is not None and result != "probability":
        raise ValueError(f"label requires result='probability', not result={result!r}.")
    sql = _render_expression(named_tree, DIALECTS[dialect], result, label, output)
    return finalize_expression(sql, DIALECTS[dialect], "Prune the tree.")


def finalize_expression(sql: str, dialect: Dialect, advice: str) -> str:
    """Add any settings comment. If `sql` is too large for the engine, raise with `advice`."""
    if limit := dialect.find_exceeded_limit(sql):
        raise ValueError(f"The SQL expression has {limit}. {advice}")
    return dialect.add_settings_comment(sql)


def _render_expression(
    named_tree: NamedTree, dialect: Dialect, result: str, label: object, output: int | None
) -> str:
    output = 0 if result == "leaf" else named_tree.resolve_output(output)
    conditions = SqlConditionRenderer.from_trees([named_tree], dialect)
    renderer = SqlTreeRenderer(named_tree, dialect, conditions)
    if result == "leaf":
        leaves = np.flatnonzero(named_tree.tree.is_leaf).tolist()
        return renderer.render_case(list(map(str, leaves)))
    if result == "prediction" and named_tree.classes:
        return _render_class_prediction(named_tree, renderer, dialect, output)
    if result == "prediction":
        return renderer.render_values(named_tree.get_predictions(output))
    class_index = resolve_result_class(named_tree, result, label, output)
    probabilities = named_tree.get_class_probabilities(output, class_index)
    comment = format_comment("Probability of class", named_tree.classes[output][class_index])
    return f"{comment}\n{renderer.render_values(probabilities)}"


def resolve_result_class(named_tree: NamedTree, result: str, label: object, output: int) -> int:
    if not named_tree.classes:
        raise ValueError(f"result={result!r} requires a classifier, not a regressor.")
    class_index = named_tree.resolve_class(label, output)
    if class_index is None:
        raise ValueError(f"result={result!r} requires label=, since there is no positive class.")
    return class_index


def format_class_literals(named_tree: NamedTree, dialect: Dialect, output: int) -> list[str]:
    labels = named_tree.get_exportable_classes(output)
    return list(map(make_literal_formatter(dialect, labels, "The target"), labels))


def _render_class_prediction(
    named_tree: NamedTree, renderer: SqlTreeRenderer, dialect: Dialect, output: int
) -> str:
    literals = format_class_literals(named_tree, dialect, output)
    if not named_tree.is_fractional or len(literals) == 1:
        class_indices = named_tree.get_predictions(output)[named_tree.tree.is_leaf].tolist()
        return renderer.render_case([literals[class_index] for class_index in class_indices])
    probabilities = named_tree.get_leaf_scores(output).tocsc()
    if np.diff(probabilities.indptr).max() > MAX_TERMS:
        # A longer sum is grouped, which changes rounding and could change a tied prediction.
        raise ValueError(
            f"With missing='fractional', SQL can predict a class only if none is in more than "
            f"{MAX_TERMS} leaves. Prune the tree, or export result='probability'."
        )
    products = renderer.leaf_weights
    check_size(2 * sum(len(products[leaf]) for leaf in probabilities.indices.tolist()))
    sums = [
        renderer.render_values(probabilities[:, [class_index]].toarray()[:, 0])
        for class_index in range(len(literals))
    ]
    return render_argmax(dialect, sums, literals)


def render_argmax(dialect: Dialect, scores: list[str], literals: list[str]) -> str:
    """Return the expression for the literal of the first maximum of two or more `scores`."""
    if len(literals) == 2:
        return f"CASE WHEN {scores[0]}\n>= {scores[1]}\nTHEN {literals[0]} ELSE {literals[1]} END"
    choices = [
        f"WHEN {score} THEN {literal}\n" for score, literal in zip(scores, literals, strict=True)
    ]
    return f"CASE {dialect.render_greatest(scores)}\n{''.join(choices[:-1])}ELSE {literals[-1]} END"


def render_sum(terms: list[str], max_terms: int | None = None) -> str:
    """Return the sum: from left to right up to `max_terms` or `MAX_TERMS`, and else in groups."""
    if len(terms) > (max_terms or MAX_TERMS):
        while len(terms) > _TERMS_PER_GROUP:
            starts = range(0, len(terms), _TERMS_PER_GROUP)
            terms = [render_sum(terms[start : start + _TERMS_PER_GROUP]) for start in starts]
    return "(" + "\n  + ".join(terms) + ")"
