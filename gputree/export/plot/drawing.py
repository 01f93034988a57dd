"""Construction of the `Scene` for a tree, which the SVG and Matplotlib backends render."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gputree.export.plot.labels import NodeLabels, PlotStyle, build_node_labels
from gputree.export.plot.layout import (
    LARGE_FONT_SIZE,
    LINE_HEIGHT,
    MARGIN,
    PADDING,
    SMALL_FONT_SIZE,
    STUB_LENGTH,
    NodeLayout,
    compute_layout,
)
from gputree.export.plot.scene import Box, Line, Scene, Text, measure_text, wrap_text
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.options import check_at_least
from gputree.formatting.text import (
    ConditionFormatter,
    compute_required_digits,
    format_precise_percent,
    format_significant,
)
from gputree.model.structure import find_max_depth_for_leaves
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array

DEFAULT_MAX_TERMINALS, DEFAULT_MAX_DEPTH = 64, 12
MAX_NODES = 10_000

TEXT_COLOR, MUTED_COLOR, MISSING_COLOR = "#1d2430", "#5b6573", "#7a3fa0"
EDGE_COLOR, GRID_COLOR = "#a3acb9", "#d5dae1"
AXIS_WIDTH = 150.0
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_MIN_LUMA_FOR_DARK_TEXT = 105  # A darker fill gets white text.


def draw_tree(
    named_tree: NamedTree,
    max_depth: int | None,
    style: PlotStyle,
    *,
    label: object = None,
    output: int | None = None,
    rounded: bool = True,
    legend: bool = True,
) -> Scene:
    """Return the scene of the tree down to `max_depth`. It shows the rate of class `label`."""
    tree = named_tree.tree
    depth = _resolve_depth(tree, max_depth)
    nodes = np.flatnonzero(tree.topology.depths <= depth)
    if len(nodes) > MAX_NODES:
        raise ValueError(
            f"A plot holds at most {MAX_NODES:,} nodes, and this one would have {len(nodes):,}. "
            "Lower max_depth, or prune the tree."
        )
    node_labels = build_node_labels(named_tree, nodes, style, output, label)
    layouts = compute_layout(
        named_tree, depth, node_labels, style, top=MARGIN + 2 * LINE_HEIGHT * legend
    )
    right = layouts[-1].left + layouts[-1].width
    scene = Scene(0, 0, [], [], [])
    for index, layout in enumerate(layouts):
        if index:
            _draw_edge(scene, layout, layouts[layout.parent], node_labels.estimates.fraction[index])
        is_truncated = layout.is_terminal and not tree.is_leaf[layout.node]
        _draw_node(scene, layout, node_labels.fill_colors[index], rounded, is_truncated)
    bottom = layouts[0].y + layouts[0].extent_below
    right = _draw_intervals(
        scene, named_tree, layouts, node_labels, right + 2 * STUB_LENGTH, legend
    )
    bottom += 2 * LINE_HEIGHT
    for sentence in _build_caption(named_tree, node_labels, style, depth, legend):
        for line in wrap_text(sentence, SMALL_FONT_SIZE, right - MARGIN, 4):
            bottom += LINE_HEIGHT
            scene.texts.append(Text(MARGIN, bottom, line, SMALL_FONT_SIZE, MUTED_COLOR))
    return scene._replace(width=right + MARGIN, height=bottom + MARGIN)


def _resolve_depth(tree: Tree, max_depth: int | None) -> int:
    check_at_least("max_depth", max_depth, 0, allow_none=True)
    if max_depth is not None or tree.n_leaves <= DEFAULT_MAX_TERMINALS:
        return tree.max_depth if max_depth is None else min(max_depth, tree.max_depth)
    min_depth = int(np.count_nonzero(tree.topology.depths <= 1) <= MAX_NODES)
    depth = find_max_depth_for_leaves(tree, DEFAULT_MAX_TERMINALS)
    return int(np.clip(depth, min_depth, DEFAULT_MAX_DEPTH))


def _draw_edge(scene: Scene, layout: NodeLayout, parent: NodeLayout, fraction: float) -> None:
    branch_x, y = parent.branch_x, layout.y
    points = [
        (parent.left + PADDING, parent.y),
        (branch_x, parent.y),
        (branch_x, y),
        (layout.left, y),
    ]
    scene.lines.append(Line(points, EDGE_COLOR, 1 + 3 * float(fraction)))
    for line_offset, line in enumerate(layout.condition_lines, 1 - len(layout.condition_lines)):
        baseline = y - 6 + line_offset * LINE_HEIGHT
        scene.texts.append(
            Text(
                branch_x + PADDING,
                baseline,
                line,
                LARGE_FONT_SIZE,
                TEXT_COLOR,
                tooltip=layout.tooltip,
            )
        )
    for line_offset, line in enumerate(layout.missing_lines, 1):
        baseline = y - 1 + line_offset * LINE_HEIGHT
        scene.texts.append(
            Text(
                branch_x + PADDING,
                baseline,
                line,
                SMALL_FONT_SIZE,
                MISSING_COLOR,
                tooltip=layout.tooltip,
            )
        )


def _draw_node(
    scene: Scene, layout: NodeLayout, fill: str, rounded: bool, is_truncated: bool
) -> None:
    top, outline = layout.y - layout.height / 2, MUTED_COLOR if layout.is_terminal else EDGE_COLOR
    scene.boxes.append(
        Box(
            layout.left,
            top,
            layout.width,
            layout.height,
            fill,
            outline,
            5.0 * rounded,
            is_truncated,
        )
    )
    luma = np.dot(list(bytes.fromhex(fill[1:])), _LUMA_WEIGHTS)
    text_color = TEXT_COLOR if luma >= _MIN_LUMA_FOR_DARK_TEXT else "#ffffff"
    for line_index, line in enumerate(layout.box_lines):
        is_title = line_index < layout.n_title_lines
        baseline = top + (line_index + 1) * LINE_HEIGHT + 1
        x, size = layout.left + layout.width / 2, LARGE_FONT_SIZE if is_title else SMALL_FONT_SIZE
        scene.texts.append(Text(x, baseline, line, size, text_color, "center", is_title))


def _draw_intervals(
    scene: Scene,
    named_tree: NamedTree,
    layouts: list[NodeLayout],
    node_labels: NodeLabels,
    left: float,
    legend: bool,
) -> float:
    """Draw each terminal's estimate and confidence interval. Return the right edge."""
    terminals = np.flatnonzero([layout.is_terminal for layout in layouts])
    estimates = node_labels.estimates
    means = estimates.mean[terminals]
    lows = estimates.low[terminals]
    highs = estimates.high[terminals]
    axis_min, axis_max = _compute_axis_limits(named_tree, means, lows, highs)
    format_value = (
        format_precise_percent if named_tree.classes else _make_number_formatter(axis_min, axis_max)
    )

    def compute_x(value: float) -> float:
        relative_position = (value / 2 - axis_min / 2) / (axis_max / 2 - axis_min / 2 or 1.0)
        return left + AXIS_WIDTH * min(max(relative_position, 0.0), 1.0)

    top, bottom = layouts[0].y - layouts[0].extent_above, layouts[0].y + layouts[0].extent_below + 4
    right = text_x = left + AXIS_WIDTH + STUB_LENGTH
    for end in (axis_min, axis_max):
        scene.lines.append(Line([(compute_x(end), top), (compute_x(end), bottom)], GRID_COLOR, 1))
        scene.texts.append(
            Text(
                compute_x(end),
                bottom + 12,
                format_value(end),
                SMALL_FONT_SIZE,
                MUTED_COLOR,
                "center",
            )
        )
    right += measure_text(format_value(axis_max), SMALL_FONT_SIZE) / 2
    if node_labels.has_common_statistic:
        x = compute_x(node_labels.estimates.mean[0])
        scene.lines.append(Line([(x, top), (x, bottom)], EDGE_COLOR, 1))
    for index, mean, low, high in zip(terminals, means, lows, highs, strict=True):
        y = layouts[index].y
        scene.boxes.append(Box(compute_x(mean) - 3.5, y - 3.5, 7, 7, TEXT_COLOR, TEXT_COLOR, 3.5))
        if np.isfinite([low, high]).all():
            scene.lines.append(Line([(compute_x(low), y), (compute_x(high), y)], MUTED_COLOR, 2))
            text = f"{format_value(low)} to {format_value(high)}"
            scene.texts.append(Text(text_x, y + 4, text, SMALL_FONT_SIZE, MUTED_COLOR))
            right = max(right, text_x + measure_text(text, SMALL_FONT_SIZE))
    if legend:
        name = node_labels.statistic_name
        title = wrap_text(name[0].upper() + name[1:], SMALL_FONT_SIZE, 2 * AXIS_WIDTH, 1)[0]
        scene.texts.append(
            Text(left, top - LINE_HEIGHT - 4, title, SMALL_FONT_SIZE, TEXT_COLOR, is_bold=True)
        )
        if np.isfinite(lows).any():
            scene.texts.append(
                Text(left, top - 5, "with its 95% interval", SMALL_FONT_SIZE, MUTED_COLOR)
            )
        right = max(right, left + measure_text(title, SMALL_FONT_SIZE, True))
    return right


def _compute_axis_limits(
    named_tree: NamedTree, means: Array, lows: Array, highs: Array
) -> tuple[float, float]:
    if named_tree.classes:
        axis_max = np.fmax(highs, means).max()
        return 0.0, next(
            end for end in (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0) if end >= min(axis_max, 1)
        )
    # Limit the margin, so that a small leaf's wide interval does not compress the others.
    axis_min, axis_max = float(means.min()), float(means.max())
    margin = axis_max / 4 - axis_min / 4 or np.inf
    ends = np.concatenate([means, lows, highs])
    ends = ends[np.isfinite(ends)]
    return max(float(ends.min()), axis_min - margin), min(float(ends.max()), axis_max + margin)


def _make_number_formatter(axis_min: float, axis_max: float) -> Callable[[float], str]:
    digits = compute_required_digits(axis_min, axis_max, 3)
    return lambda value: format_significant(value, digits)


def _build_caption(
    named_tree: NamedTree, node_labels: NodeLabels, style: PlotStyle, depth: int, legend: bool
) -> list[str]:
    tree, sentences = named_tree.tree, []
    if legend:
        contents = (
            f"prediction, the {node_labels.statistic_name}"
            if named_tree.classes
            else node_labels.statistic_name
        )
        size = "fraction" if style.proportion else "number"
        rows_text = f"{tree.n_node_samples[0]:,} training rows"
        sentences.append(f"Each box gives the {contents}, and its {size} of the {rows_text}.")
        if style.filled and style.fill_colors is None and node_labels.has_common_statistic:
            sentences.append(
                "Blue is below the root, which the middle line marks, and orange above."
            )
        primary_features = set(tree.feature[tree.surrogates.node].tolist())
        if primary_features & ConditionFormatter(named_tree).features_with_missing:
            sentences.append(
                "A missing value follows the first surrogate that applies; the best is shown."
            )
    if depth < tree.max_depth:
        sentences.append(
            f"Showing {depth} of {tree.max_depth:,} levels; the whole tree has {tree.n_leaves:,} "
            "leaves. max_depth shows more."
        )
    return sentences
