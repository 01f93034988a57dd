"""SVG export: a plot of a fitted tree as a self-contained document."""

from __future__ import annotations

from html import escape

from gputree.export.plot.drawing import draw_tree
from gputree.export.plot.labels import PlotStyle
from gputree.export.plot.scene import Box, Line, Text
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.size_limit import collect_within_limit

_ANCHORS = {"left": "", "center": ' text-anchor="middle"'}


def to_svg(
    named_tree: NamedTree,
    *,
    max_depth: int | None = None,
    label: object = None,
    output: int | None = None,
    impurity: bool = False,
    node_ids: bool = False,
    proportion: bool = True,
    precision: int = 3,
) -> str:
    style = PlotStyle(True, impurity, node_ids, proportion, precision)
    scene = draw_tree(named_tree, max_depth, style, label=label, output=output)
    size = f'width="{scene.width:.0f}" height="{scene.height:.0f}"'
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
        f'viewBox="0 0 {scene.width:.0f} {scene.height:.0f}" role="img" aria-label="Decision tree" '
        'font-family="DejaVu Sans, Verdana, Helvetica, Arial, sans-serif">',
        f'<rect {size} fill="#ffffff"/>',
        *map(_render_line, scene.lines),
        *map(_render_box, scene.boxes),
        *collect_within_limit(map(_render_text, scene.texts)),
        "</svg>\n",
    ]
    return "\n".join(elements)


def _render_line(line: Line) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line.points)
    return (
        f'<polyline points="{points}" fill="none" stroke="{line.color}" '
        f'stroke-width="{line.width:.1f}" stroke-linejoin="round"/>'
    )


def _render_box(box: Box) -> str:
    dashes = ' stroke-dasharray="4 3"' * box.is_dashed
    return (
        f'<rect x="{box.left:.1f}" y="{box.top:.1f}" width="{box.width:.1f}" '
        f'height="{box.height:.1f}" rx="{box.radius:g}" fill="{box.fill}" '
        f'stroke="{box.outline}"{dashes}/>'
    )


def _render_text(text: Text) -> str:
    weight = ' font-weight="bold"' * text.is_bold
    element = (
        f'<text x="{text.x:.1f}" y="{text.baseline:.1f}" font-size="{text.size:g}" '
        f'fill="{text.color}"{_ANCHORS[text.align]}{weight}>{escape(text.text)}</text>'
    )
    return f"<g><title>{escape(text.tooltip)}</title>{element}</g>" if text.tooltip else element
