"""JSON export: each tree as a flat list of nodes, one per line."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import cache
from itertools import starmap
from typing import Any

import numpy as np

from gputree.data.schema import Column
from gputree.export.ensemble import NamedEnsemble
from gputree.formatting.conditions import (
    Condition,
    SplitTest,
    ThresholdTest,
    TreeConditions,
    expand_ordered_categories,
)
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.size_limit import collect_within_limit

VERSION = 1


def format_json(value: Any) -> str:
    if isinstance(value, float):
        # JSON has no infinity, but parsers overflow these literals to it.
        return repr(value) if math.isfinite(value) else "1e999" if value > 0 else "-1e999"
    if isinstance(value, list):
        return f"[{', '.join(map(format_json, value))}]"
    if isinstance(value, dict):
        members = (f'"{key}": {format_json(member)}' for key, member in value.items())
        return f"{{{', '.join(members)}}}"
    return json.dumps(value, ensure_ascii=False)


class _JsonSplitRenderer:
    def __init__(self, named_tree: NamedTree) -> None:
        self._columns = named_tree.columns
        self._get_literals = cache(
            lambda feature: list(map(format_json, named_tree.columns[feature].labels))
        )

    def render_split(self, branches: list[tuple[int, Condition]]) -> str:
        """Render a split from its first branch, since all branches have the same tests."""
        children = [child for child, _ in branches]
        missing_fractions = [condition.missing_fraction for _, condition in branches]
        tests = ", ".join(map(self._render_test, branches[0][1].tests))
        return f'"children": {children}, "tests": [{tests}], "blank_shares": {missing_fractions}'

    def _render_test(self, split_test: SplitTest) -> str:
        test = expand_ordered_categories(split_test, self._columns[split_test.feature])
        if isinstance(test, ThresholdTest):
            fields = (
                f'"threshold": {format_json(test.threshold)}'
                + ', "reversed": true' * test.is_greater
            )
        else:
            literals = self._get_literals(test.feature)
            # A reversed threshold on ordered categories puts the upper group first.
            groups = test.groups[::-1] if test.branch else test.groups
            group_lists = [
                f"[{', '.join([literals[index] for index in group])}]" for group in groups
            ]
            fields = f'"labels": [{", ".join(group_lists)}]'
        return f'{{"column": {test.feature}, {fields}}}'


def describe_column(name: str, column: Column) -> dict[str, Any]:
    time_zone = {"time_zone": column.time_zone} if column.time_zone else {}
    return {"name": name, "kind": column.kind} | time_zone


def to_json(named_tree: NamedTree) -> str:
    renderer = _JsonSplitRenderer(named_tree)
    nodes = ",\n".join(collect_within_limit(_render_nodes(named_tree, renderer)))
    costs = named_tree.tree.costs
    costs_member = "" if costs is None else f'"costs": {costs.tolist()},\n'
    return f'{{{_render_header("gputree", named_tree)},\n{costs_member}"nodes": [\n{nodes}\n]}}\n'


def ensemble_to_json(ensemble: NamedEnsemble) -> str:
    renderer = _JsonSplitRenderer(ensemble.metadata)

    def render_tree(tree_index: int, named_tree: NamedTree) -> str:
        raw_index = f'"raw_index": {tree_index % ensemble.n_trees_per_round}, '
        nodes = ",\n".join(collect_within_limit(_render_nodes(named_tree, renderer)))
        return f'{{{raw_index * ensemble.is_boosted}"nodes": [\n{nodes}\n]}}'

    trees = ",\n".join(collect_within_limit(starmap(render_tree, enumerate(ensemble.trees))))
    fields = f'"model": "{ensemble.kind}"'
    if ensemble.is_boosted:
        baseline = format_json(ensemble.baseline.tolist())
        fields += f', "link": "{ensemble.link}", "baseline": {baseline}'
    header = _render_header("gputree-ensemble", ensemble.metadata)
    return f'{{{header},\n{fields},\n"trees": [\n{trees}\n]}}\n'


def _render_header(format_name: str, named_tree: NamedTree) -> str:
    columns = list(map(describe_column, named_tree.names, named_tree.columns))
    classes = named_tree.list_exportable_classes()
    return (
        f'"format": "{format_name}", "version": {VERSION}, "missing": "{named_tree.tree.missing}",'
        f'\n"columns": {format_json(columns)},\n"classes": {format_json(classes)}'
    )


def _render_nodes(named_tree: NamedTree, renderer: _JsonSplitRenderer) -> Iterator[str]:
    tree = named_tree.tree
    conditions = TreeConditions(named_tree)
    predictions = tree.prediction.reshape(tree.node_count, -1)[np.flatnonzero(tree.is_leaf)]
    values = iter(predictions.tolist())
    outputs = [
        named_tree.format_leaf_probabilities(index, '"{}": {!r}')
        for index in range(len(named_tree.classes))
    ]
    probabilities = map(", ".join, zip(*outputs, strict=True))
    sizes = zip(tree.n_node_samples.tolist(), tree.weighted_n_node_samples.tolist(), strict=True)
    for node, (row_count, weight) in enumerate(sizes):
        if not conditions.is_leaf[node]:
            fields = renderer.render_split(conditions.get_branches(node))
        elif outputs:
            fields = f'"prediction": {next(values)}, "shares": [{next(probabilities)}]'
        else:
            fields = f'"prediction": {next(values)}'
        yield f'{{"id": {node}, "rows": {row_count}, "weight": {weight!r}, {fields}}}'
