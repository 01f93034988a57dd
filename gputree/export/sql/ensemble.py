"""SQL export: a forest or a boosted model as one expression, with a CASE per tree."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from gputree.export.ensemble import NamedEnsemble
from gputree.export.sql.conditions import SqlConditionRenderer
from gputree.export.sql.dialects import DIALECTS, Dialect, format_comment
from gputree.export.sql.tree import (
    SqlTreeRenderer,
    finalize_expression,
    format_class_literals,
    render_argmax,
    render_sum,
    resolve_result_class,
)
from gputree.formatting.options import check_choice
from gputree.formatting.size_limit import check_size, collect_within_limit

# SQL Server allows 10 levels of CASE, which the class label and the conditions also need.
_MAX_NESTING = 6
# Up to this many terms are added in the order of `predict`. DuckDB plans longer chains slowly.
_MAX_SEQUENTIAL_TERMS = 128
# Engines raise an error where EXP overflows or underflows.
_MAX_EXPONENT = 700.0
_SIZE_ADVICE = (
    "Export it in parts, with result='raw' and estimators=slice(start, stop), and add them up."
)


def ensemble_to_sql(
    ensemble: NamedEnsemble,
    *,
    dialect: str = "sqlite",
    result: str = "prediction",
    label: object = None,
    output: int | None = None,
    estimators: slice | None = None,
) -> str:
    check_choice("dialect", dialect, DIALECTS)
    check_choice("result", result, ("prediction", "probability", "raw"))
    if label is not None and result == "prediction":
        raise ValueError("label requires result='probability' or 'raw', not result='prediction'.")
    if estimators is not None and result != "raw":
        raise ValueError(f"estimators requires result='raw', not result={result!r}.")
    metadata, sql_dialect = ensemble.metadata, DIALECTS[dialect]
    output = metadata.resolve_output(output)
    renderer = _SqlEnsembleRenderer(ensemble, sql_dialect, _select_rounds(ensemble, estimators))
    if not metadata.classes and result != "probability":
        metadata.resolve_class(label, output)  # Raises if there is a label.
        sql = renderer.render_raw(output)
        sql = f"EXP{sql}" if (result, ensemble.link) == ("prediction", "log") else sql
    elif result == "prediction":
        sql = renderer.render_class(output)
    else:
        class_index = resolve_result_class(metadata, result, label, output)
        title, render = {
            "probability": ("Probability of class", renderer.render_probability),
            "raw": ("Raw prediction for class", renderer.render_class_raw),
        }[result]
        comment = format_comment(title, metadata.classes[output][class_index])
        sql = f"{comment}\n{render(metadata.get_class_slice(output).start + class_index)}"
    return finalize_expression(sql, sql_dialect, _SIZE_ADVICE)


def _select_rounds(ensemble: NamedEnsemble, estimators: slice | None) -> range:
    rounds = range(len(ensemble.trees) // ensemble.n_trees_per_round)
    if estimators is None:
        return rounds
    if not (isinstance(estimators, slice) and rounds[estimators]):
        raise ValueError(
            f"estimators must be a non-empty slice of the {len(rounds)} estimators, "
            f"not {estimators!r}."
        )
    return rounds[estimators]


class _SqlEnsembleRenderer:
    """Renders the trees of `rounds`. In a forest, a round is one tree."""

    def __init__(self, ensemble: NamedEnsemble, dialect: Dialect, rounds: range) -> None:
        self._ensemble, self._dialect, self._rounds = ensemble, dialect, rounds
        conditions = SqlConditionRenderer.from_trees(ensemble.trees, dialect)
        self._tree_renderers = [
            SqlTreeRenderer(named_tree, dialect, conditions, _MAX_NESTING)
            for named_tree in ensemble.trees
        ]
        self._get_leaf_values = cache(lambda index: ensemble.get_leaf_values(index).tocsc())

    def render_raw(self, raw_index: int) -> str:
        """Return one raw prediction, in parentheses. The baseline is part of round 0."""
        ensemble, format_number = self._ensemble, self._dialect.format_number
        terms = collect_within_limit(self._render_trees(raw_index))
        if not ensemble.is_boosted:
            divisor = format_number(float(ensemble.divisor))
            return f"({render_sum(terms, _MAX_SEQUENTIAL_TERMS)} / {divisor})"
        if 0 in self._rounds:
            terms.insert(0, format_number(float(ensemble.baseline[raw_index])))
        return render_sum(terms, _MAX_SEQUENTIAL_TERMS)

    def render_class_raw(self, class_column: int) -> str:
        """Return the raw prediction for a class. With the logit link, that is its log odds."""
        if self._ensemble.link != "logit":
            return self.render_raw(class_column)
        return self.render_raw(0) if class_column else f"(-{self.render_raw(0)})"

    def render_probability(self, class_column: int) -> str:
        """An expression has no variable for the maximum, so the softmax uses differences."""
        ensemble, dialect = self._ensemble, self._dialect
        if ensemble.link == "identity":
            return self.render_raw(class_column)
        if ensemble.link == "logit":
            log_odds = [self.render_class_raw(1 - class_column)]
        else:
            scores = collect_within_limit(map(self.render_raw, range(len(ensemble.baseline))))
            reference = scores.pop(class_column)
            log_odds = collect_within_limit(f"{score}\n- {reference}" for score in scores)
        odds = [f"EXP({dialect.render_clamp(value, _MAX_EXPONENT)})" for value in log_odds]
        one = dialect.format_number(1.0)
        return f"({one} / {render_sum([one, *odds])})"

    def render_class(self, output: int) -> str:
        metadata, dialect = self._ensemble.metadata, self._dialect
        literals = format_class_literals(metadata, dialect, output)
        if len(literals) == 1:
            return literals[0]
        if self._ensemble.link == "logit":
            scores = [dialect.format_number(0.0), self.render_raw(0)]
        else:
            span = metadata.get_class_slice(output)
            scores = collect_within_limit(map(self.render_raw, range(span.start, span.stop)))
        if len(scores) > 2:  # The argmax has each score twice.
            check_size(2 * sum(map(len, scores)))
        return render_argmax(dialect, scores, literals)

    def _render_trees(self, raw_index: int) -> Iterator[str]:
        stride = self._ensemble.n_trees_per_round
        for round_index in self._rounds:
            tree_index = round_index * stride + raw_index % stride
            values = self._get_leaf_values(tree_index)[:, [raw_index]].toarray()[:, 0]
            yield self._tree_renderers[tree_index].render_values(values)
