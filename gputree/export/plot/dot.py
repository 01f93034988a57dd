"""DOT export: a fitted tree as Graphviz source."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import fill
from typing import NamedTuple

import numpy as np

from gputree.export.plot.labels import PlotStyle, build_node_labels
from gputree.formatting.conditions import TreeConditions
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.options import check_at_least
from gputree.formatting.size_limit import collect_within_limit
from gputree.formatting.text import ConditionFormatter, format_precise_percent

_MAX_LINE_LENGTH = 72
_MAX_STRING_LENGTH = 3000  # Graphviz reads at most 16,384 bytes between two quotes.


class GraphOptions(NamedTuple):
    """The options of the graph as a whole, as `export_graphviz` documents them."""

    has_caption: bool = True
    leaves_parallel: bool = False
    rotate: bool = False
    rounded: bool = True
    fontname: str | None = None


def to_dot(
    named_tree: NamedTree,
    *,
    max_depth: int | None = None,
    label: object = None,
    output: int | None = None,
) -> str:
    return build_dot(named_tree, max_depth, label, output, PlotStyle(), GraphOptions())


def build_dot(
    named_tree: NamedTree,
    max_depth: int | None,
    label: object,
    output: int | None,
    style: PlotStyle,
    options: GraphOptions,
) -> str:
    check_at_least("max_depth", max_depth, 0, allow_none=True)
    tree = named_tree.tree
    nodes = np.flatnonzero(
        tree.topology.depths <= (tree.max_depth if max_depth is None else max_depth)
    )
    node_labels = build_node_labels(named_tree, nodes, style, output, label)
    conditions = TreeConditions(named_tree)
    formatter = ConditionFormatter(named_tree)
    parents = tree.parent.tolist()
    lows, highs = node_labels.estimates.low.tolist(), node_labels.estimates.high.tolist()
    format_bound = format_precise_percent if named_tree.classes else "{:.6g}".format
    size_unit = "of rows" if style.proportion else "rows"

    def iter_lines() -> Iterator[str]:
        yield "digraph tree {\n"
        font = f"fontname={_quote(options.fontname) if options.fontname else 'Helvetica'}"
        caption = _build_caption(named_tree, node_labels.statistic_name, style.proportion)
        yield f"graph [{font}, label={_quote(caption * options.has_caption)}]\n"
        yield "rankdir=LR\n" * options.rotate
        yield f'node [{font}, shape=box, style="filled{",rounded" * options.rounded}"]\n'
        yield f"edge [{font}]\n"
        for index, (node, depth, condition, _) in enumerate(conditions.iter_preorder(max_depth)):
            details = f"{node_labels.rates[index]}\n{node_labels.sizes[index]} {size_unit}"
            if not conditions.is_leaf[node]:
                details += "\n(split further)" * (depth == max_depth)
            elif lows[index] == lows[index]:
                interval = f"({format_bound(lows[index])} to {format_bound(highs[index])})"
                details = details.replace("\n", f" {interval}\n", 1)
            if node_labels.details[index]:
                details += f"\n{node_labels.details[index]}"
            text = _quote(f"{node_labels.titles[index]}\n{details.lstrip()}")
            yield f'{node} [label={text}, fillcolor="{node_labels.fill_colors[index]}"]\n'
            if condition:
                text = formatter.format_condition(condition)
                text = _quote(
                    text if len(text) <= _MAX_LINE_LENGTH else fill(text, _MAX_LINE_LENGTH)
                )
                yield f"{parents[node]} -> {node} [label={text}]\n"
        if options.leaves_parallel:
            ends = nodes[tree.is_leaf[nodes] | (tree.topology.depths[nodes] == max_depth)]
            yield f"{{rank=same; {'; '.join(map(str, ends.tolist()))}}}\n"
        yield "}\n"

    return "".join(collect_within_limit(iter_lines()))


def _build_caption(named_tree: NamedTree, statistic_name: str, is_proportion: bool) -> str:
    details = f"Prediction, {statistic_name}" if named_tree.classes else statistic_name.capitalize()
    return f"{details} (95% interval) and {'fraction' if is_proportion else 'number'} of rows"


def _quote(text: str) -> str:
    if len(text) > _MAX_STRING_LENGTH:
        starts = range(0, len(text), _MAX_STRING_LENGTH)
        return " + ".join([_quote(text[start : start + _MAX_STRING_LENGTH]) for start in starts])
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + escaped.replace("\n", "\\n") + '"'
