"""The position of each node in a plot, and the text of its box and incoming edge.

The tree extends from left to right, so that an edge has space for its condition and forty leaves
fit on a page. A *terminal* is a leaf, or a node whose subtree is truncated. Terminals are aligned
in one column, beside their confidence intervals on a common axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gputree.export.plot.labels import NodeLabels, PlotStyle
from gputree.export.plot.scene import measure_text, truncate_middle, wrap_text
from gputree.formatting.conditions import Condition, TreeConditions
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.text import ConditionFormatter

LARGE_FONT_SIZE, SMALL_FONT_SIZE, LINE_HEIGHT = 12.0, 10.5, 14.0
MARGIN, GAP, STUB_LENGTH, PADDING = 16.0, 8.0, 12.0, 8.0
LABEL_WIDTH, MAX_LABEL_LINES, TITLE_WIDTH = 190.0, 4, 150.0


@dataclass
class NodeLayout:
    """The geometry and text of a node and of its incoming edge."""

    node: int
    parent: int  # An index in the list of layouts.
    is_terminal: bool
    tooltip: str = ""
    condition_lines: list[str] = field(default_factory=list)
    missing_lines: list[str] = field(default_factory=list)  # The routing of missing values.
    box_lines: list[str] = field(default_factory=list)
    n_title_lines: int = 1
    children: list[NodeLayout] = field(default_factory=list)
    width: float = 0.0
    left: float = 0.0
    branch_x: float = 0.0  # Where the outgoing edges diverge.
    y: float = 0.0
    extent_above: float = 0.0  # The vertical space that the subtree needs, from `y`.
    extent_below: float = 0.0

    @property
    def height(self) -> float:
        return LINE_HEIGHT * len(self.box_lines) + PADDING

    def is_clear_of(self, other: NodeLayout) -> bool:
        """Return whether this node's edge and its label do not overlap the box of `other`."""
        lines = self.missing_lines if self.y < other.y else self.condition_lines
        return abs(self.y - other.y) >= other.height / 2 + LINE_HEIGHT * len(lines) + GAP

    @property
    def label_width(self) -> float:
        widths = [measure_text(line, LARGE_FONT_SIZE) for line in self.condition_lines]
        return max([*widths, *(measure_text(line, SMALL_FONT_SIZE) for line in self.missing_lines)])


def compute_layout(
    named_tree: NamedTree, depth: int, node_labels: NodeLabels, style: PlotStyle, top: float
) -> list[NodeLayout]:
    """Return the layouts of the nodes down to `depth`, in preorder. The last is a terminal."""
    layouts = _build_node_layouts(named_tree, depth, node_labels, style)
    _assign_y_coordinates(layouts, top)
    _assign_x_coordinates(layouts)
    return layouts


def _build_node_layouts(
    named_tree: NamedTree, depth: int, node_labels: NodeLabels, style: PlotStyle
) -> list[NodeLayout]:
    conditions, formatter = TreeConditions(named_tree), _TruncatingFormatter(named_tree)
    full_formatter = ConditionFormatter(named_tree)
    layouts: list[NodeLayout] = []
    path: list[int] = []
    for index, (node, node_depth, condition, _) in enumerate(conditions.iter_preorder(depth)):
        path[node_depth:] = [index]
        layout = NodeLayout(
            node, path[node_depth - 1], conditions.is_leaf[node] or node_depth == depth
        )
        if condition:
            _set_edge_label(layout, condition, formatter)
            layout.tooltip = full_formatter.format_condition(condition)
            layouts[layout.parent].children.append(layout)
        size = (
            node_labels.sizes[index]
            + (" of rows" if style.proportion else " rows") * layout.is_terminal
        )
        titles = wrap_text(node_labels.titles[index], LARGE_FONT_SIZE, TITLE_WIDTH, 2)
        detail_lines = [
            " · ".join(filter(None, [node_labels.rates[index], size])),
            node_labels.details[index],
        ]
        if layout.is_terminal and not conditions.is_leaf[node]:
            n_leaves = named_tree.tree.is_leaf[
                node : named_tree.tree.topology.subtree_ends[node]
            ].sum()
            detail_lines.append(f"{n_leaves:,} leaves not shown")
        layout.box_lines, layout.n_title_lines = [*titles, *filter(None, detail_lines)], len(titles)
        widths = [measure_text(line, LARGE_FONT_SIZE, True) for line in titles]
        layout.width = (
            max(*widths, *(measure_text(line, SMALL_FONT_SIZE) for line in detail_lines))
            + 2 * PADDING
        )
        layouts.append(layout)
    return layouts


class _TruncatingFormatter(ConditionFormatter):
    """Truncates names and category lists, so that the threshold or category count is visible."""

    def __init__(self, named_tree: NamedTree) -> None:
        super().__init__(named_tree, operators=("≤", ">"))
        for feature in named_tree.used_features:
            self.names[feature] = truncate_middle(
                self.names[feature], LARGE_FONT_SIZE, 1.6 * LABEL_WIDTH
            )

    def format_category_list(self, feature: int, indices: Sequence[int]) -> str:
        remaining_width = (MAX_LABEL_LINES - 1.4) * LABEL_WIDTH - measure_text(
            self.names[feature], LARGE_FONT_SIZE
        )
        shown_texts: list[str] = []
        for index in sorted(indices):
            category = truncate_middle(
                self.get_category_texts(feature)[index], LARGE_FONT_SIZE, LABEL_WIDTH
            )
            remaining_width -= measure_text(f"{category}, ", LARGE_FONT_SIZE)
            if shown_texts and remaining_width < 0 and len(shown_texts) + 1 < len(indices):
                n_omitted = len(indices) - len(shown_texts)
                return f"{', '.join(shown_texts)}, +{n_omitted:,}\N{NO-BREAK SPACE}more"
            shown_texts.append(category)
        return ", ".join(shown_texts)


def _set_edge_label(
    layout: NodeLayout, condition: Condition, formatter: ConditionFormatter
) -> None:
    if condition.tests[0].feature not in formatter.features_with_missing:
        condition = condition._replace(tests=condition.tests[:1])
    test, missing_text = formatter.format_condition_parts(
        condition._replace(tests=condition.tests[:1])
    )
    if len(condition.tests) > 1:
        test = formatter.format_test(condition.tests[0])
        missing_text = f"or missing and {formatter.format_test(condition.tests[1])}"
    layout.condition_lines = wrap_text(test, LARGE_FONT_SIZE, LABEL_WIDTH, MAX_LABEL_LINES + 1)
    layout.missing_lines = (
        wrap_text(missing_text, SMALL_FONT_SIZE, LABEL_WIDTH, MAX_LABEL_LINES)
        if missing_text
        else []
    )
    if len(condition.tests) > 1 and condition.missing_fraction:
        layout.missing_lines.append("or no surrogate decides")


def _assign_y_coordinates(layouts: list[NodeLayout], top: float) -> None:
    """Give each subtree a disjoint y range, with its root midway between its outer children."""
    for layout in reversed(layouts):
        layout.extent_above = max(layout.height / 2, LINE_HEIGHT * len(layout.condition_lines) + 3)
        layout.extent_below = max(layout.height / 2, LINE_HEIGHT * len(layout.missing_lines) + 3)
        if not layout.children:
            continue
        for upper, lower in zip(layout.children, layout.children[1:], strict=False):
            lower.y = upper.y + upper.extent_below + GAP + lower.extent_above
        middle = layout.children[-1].y / 2
        for child in layout.children:
            child.y -= middle
        layout.extent_above = max(layout.extent_above, middle + layout.children[0].extent_above)
        layout.extent_below = max(layout.extent_below, middle + layout.children[-1].extent_below)
    layouts[0].y = top + layouts[0].extent_above
    for layout in layouts[1:]:
        layout.y += layouts[layout.parent].y


def _assign_x_coordinates(layouts: list[NodeLayout]) -> None:
    """Set `left` and `branch_x`, and align the terminals."""
    layouts[0].left = MARGIN
    for layout in layouts:
        right = layout.left + layout.width
        # Edges that clear the box vertically can start behind it, which saves its width.
        is_clear = all(child.is_clear_of(layout) for child in layout.children)
        layout.branch_x = layout.left + STUB_LENGTH if is_clear else right + STUB_LENGTH
        internal_label_widths = [
            child.label_width for child in layout.children if not child.is_terminal
        ]
        for child in layout.children:
            label_width = child.label_width if child.is_terminal else max(internal_label_widths)
            child.left = max(layout.branch_x + 2 * PADDING + label_width, right + STUB_LENGTH)
    terminals = [layout for layout in layouts if layout.is_terminal]
    left = max(terminal.left for terminal in terminals)
    width = max(terminal.width for terminal in terminals)
    for terminal in terminals:
        terminal.left, terminal.width = left, width
