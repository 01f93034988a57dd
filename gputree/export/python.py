"""Python export: a fitted tree as a module that needs only the standard library."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gputree.export import python_templates
from gputree.export.conditions import ConditionRenderer, ConditionSyntax
from gputree.formatting.conditions import Condition, MembershipTest, ThresholdTest, TreeConditions
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.size_limit import collect_within_limit
from gputree_kernels.core.arrays import Array

_RESERVED = {*keyword.kwlist, *dir(builtins), "row", "inf"}
_USABLE_NAME = re.compile(r"(?!column_\d|weight_\d|listed_\d)[A-Za-z]\w*", re.ASCII)


class PythonConditionRenderer(ConditionRenderer):
    """In the generated code, numbers and times are floats, and NaN if missing."""

    syntax = ConditionSyntax(
        booleans=("False", "True"),
        coalesce="_coalesce({tests}, {default})",
        comparison_or_missing="{comparison} or _is_missing({value})",
        membership="{value} in {{{literals}}}",
        empty_membership="False",
        non_membership="{value} not in {{{literals}}}",
        empty_non_membership="True",
        nullable_membership="_membership({accepted}, {rejected})",
    )

    def __init__(self, named_tree: NamedTree, used_features: list[int]) -> None:
        self._named_tree = named_tree
        name_counts, variables = Counter(named_tree.names), {}
        for feature in used_features:
            name = named_tree.names[feature]
            if name_counts[name] > 1:
                raise ValueError(f"Several columns are named {name!r}. Pass feature_names.")
            is_usable = name not in _RESERVED and _USABLE_NAME.fullmatch(name)
            variables[feature] = name if is_usable else f"column_{feature}"
        super().__init__(named_tree.columns, variables)

    def render_assignments(self) -> Iterator[str]:
        """Yield the statements that read each used feature from `row` into its variable."""
        named_tree = self._named_tree
        for feature, variable in self._values.items():
            key = named_tree.names[feature] if named_tree.has_names else feature
            reader = python_templates.get_reader_name(self._columns[feature])
            yield f"    {variable} = {reader}(row[{key!r}])\n"

    def render_variables(self, features: list[int]) -> str:
        return ", ".join([self._values[feature] for feature in features])

    def render_fraction(self, condition: Condition) -> str:
        tests = self._render_nullable_tests(condition.tests)
        return self.syntax.coalesce.format(tests=tests, default=repr(condition.missing_fraction))

    def render_multiway_fraction(
        self, test: MembershipTest, is_listed: str, missing_fraction: float
    ) -> str:
        """Like `render_fraction`. The variable `is_listed` tells whether `test` is defined."""
        is_accepted = self.render_membership(test.feature, test.accepted)
        return f"({is_accepted} if {is_listed} else {missing_fraction!r})"

    def _format_category_literals(self, feature: int) -> list[str]:
        return list(map(repr, self._columns[feature].labels))

    def _render_comparison(self, test: ThresholdTest) -> str:
        operator = ">" if test.is_greater else "<="
        return f"{self._values[test.feature]} {operator} {test.threshold!r}"

    def _render_nullable_comparison(self, test: ThresholdTest) -> str:
        function = "_greater" if test.is_greater else "_at_most"
        return f"{function}({self._values[test.feature]}, {test.threshold!r})"


def to_python(named_tree: NamedTree) -> str:
    renderer = PythonConditionRenderer(named_tree, named_tree.used_features)
    body = collect_within_limit(_render_functions(named_tree, renderer))
    header = render_header("A decision tree", [named_tree])
    return "".join(collect_within_limit([header, *body, *_render_leaf_tables(named_tree)]))


def render_header(title: str, trees: list[NamedTree]) -> str:
    """Return the module's docstring, and the helper functions that `trees` need."""
    kinds = {tree.columns[feature].kind for tree in trees for feature in tree.used_features}
    needs_test_helpers = any(tree.is_fractional or len(tree.tree.surrogates.node) for tree in trees)
    return python_templates.render_header(title, trees[0].has_names, kinds, needs_test_helpers)


def _render_functions(named_tree: NamedTree, renderer: PythonConditionRenderer) -> Iterator[str]:
    yield python_templates.render_entry_points(
        bool(named_tree.classes),
        named_tree.tree.n_outputs,
        named_tree.is_fractional,
        named_tree.tree.costs is not None,
    )
    yield '\n\ndef apply(row):\n    """Return the node ID of the leaf that the row reaches."""\n'
    yield from renderer.render_assignments()
    yield from render_apply_body(named_tree, renderer)
    if named_tree.is_fractional:
        yield '\n\ndef _leaf_weights(row):\n    """Yield each leaf reached, with its weight."""\n'
        yield from renderer.render_assignments()
        yield from render_leaf_weights_body(named_tree, renderer)


def render_apply_body(named_tree: NamedTree, renderer: PythonConditionRenderer) -> Iterator[str]:
    """Yield the statements of a function that returns the node ID of the row's leaf."""
    conditions = TreeConditions(named_tree, single_path=True)
    for node, depth, condition, is_last in conditions.iter_largest_subtree_last():
        if condition and not is_last:
            yield f"{'    ' * depth}if {renderer.render_condition(condition)}:\n"
        if conditions.is_leaf[node]:
            yield f"{'    ' * depth}    return {node}\n"


def render_leaf_weights_body(
    named_tree: NamedTree, renderer: PythonConditionRenderer
) -> Iterator[str]:
    """Yield the statements of a generator of each leaf that the row reaches, and its weight."""
    yield "    weight_0 = 1.0\n"
    conditions = TreeConditions(named_tree)
    for node, depth, condition, is_last in conditions.iter_largest_subtree_last():
        indent, parent_depth = "    " * depth, depth - (not is_last)
        if condition:
            test = condition.tests[0]
            if isinstance(test, MembershipTest) and len(test.groups) > 2:
                fraction = renderer.render_multiway_fraction(
                    test, f"listed_{parent_depth}", condition.missing_fraction
                )
            else:
                fraction = renderer.render_fraction(condition)
            if is_last:
                yield f"{indent}    weight_{depth} *= {fraction}\n"
            else:
                yield f"{indent}if weight_{depth} := weight_{parent_depth} * {fraction}:\n"
        if conditions.is_leaf[node]:
            yield f"{indent}    yield {node}, weight_{depth}\n"
        elif len(named_tree.tree.children(node)) > 2:
            # Once per split: a full list in every branch is quadratic in the category count.
            test = conditions.get_branches(node)[0][1].tests[0]
            assert isinstance(test, MembershipTest)
            is_listed = renderer.render_membership(test.feature, test.accepted + test.rejected)
            yield f"{indent}    listed_{depth} = {is_listed}\n"


def _render_leaf_tables(named_tree: NamedTree) -> Iterator[str]:
    tree, outputs = named_tree.tree, range(named_tree.tree.n_outputs)
    leaves = np.flatnonzero(tree.is_leaf)
    if not named_tree.classes:
        values = [
            map(repr, named_tree.get_predictions(output)[leaves].tolist()) for output in outputs
        ]
        yield _render_leaf_table("_VALUES", "value", leaves, values)
        return
    yield render_class_table(named_tree)
    if not named_tree.is_fractional:
        class_indices = [
            map(str, named_tree.get_predictions(output)[leaves].tolist()) for output in outputs
        ]
        yield _render_leaf_table("_VALUES", "class index", leaves, class_indices)
    elif tree.costs is not None:
        savings = map(repr, named_tree.get_leaf_scores(0)[leaves].toarray().tolist())
        yield _render_leaf_table("_SAVINGS", "expected saving by class index", leaves, [savings])
    probabilities = [named_tree.format_leaf_probabilities(output, "{}: {!r}") for output in outputs]
    yield _render_leaf_table(
        "_PROBABILITIES", "nonzero probabilities by class index", leaves, probabilities
    )


def render_class_table(named_tree: NamedTree) -> str:
    labels = named_tree.list_exportable_classes()
    return f"\n\n# For each output, the labels.\n_CLASSES = {labels!r}\n"


def _render_leaf_table(name: str, description: str, leaves: Array, outputs: list[Any]) -> str:
    tables = [",\n    ".join(map("{}: {}".format, leaves.tolist(), cells)) for cells in outputs]
    dict_literals = ", ".join(f"{{\n    {table},\n}}" for table in tables)
    return f"\n\n# For each output, each leaf's {description}.\n{name} = [{dict_literals}]\n"
