"""The Matplotlib backend, which renders a `Scene` on axes."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.font_manager import fontManager
from matplotlib.patches import FancyBboxPatch

from gputree.export.plot.layout import LARGE_FONT_SIZE
from gputree.export.plot.scene import Box, Scene

PIXELS_PER_INCH, MAX_INCHES = 96, 100

# Matplotlib's default font has no CJK glyphs, and it falls back only to fonts that are listed.
_CJK_FONTS = (
    *(f"Noto Sans CJK {region}" for region in ("SC", "JP")),
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "Malgun Gothic",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
)


class _Scaler(Artist):
    """Rescales fonts and line widths before each draw, to follow the size of the axes."""

    def __init__(
        self, texts: list[tuple[Any, float]], strokes: list[tuple[Any, list[float]]]
    ) -> None:
        super().__init__()
        self._texts, self._strokes = texts, strokes
        self.set(zorder=0, in_layout=False)

    def draw(self, renderer: Any) -> None:
        self.rescale()

    def rescale(self) -> None:
        axes: Any = self.axes
        (left, _), (right, _) = axes.transData.transform([(0, 0), (1, 0)])
        points_per_pixel = (right - left) * 72 / axes.figure.dpi
        for text, size in self._texts:
            text.set_fontsize(max(size * points_per_pixel, 1))
        for collection, widths in self._strokes:
            collection.set_linewidth([width * points_per_pixel for width in widths])


def render_scene(scene: Scene, ax: Any, fontsize: float | None) -> list[Any]:
    """Draw `scene` and return its `Text` artists. A `fontsize` disables font scaling."""
    if ax is None and not plt.get_fignums():
        inches_per_pixel = min(1 / PIXELS_PER_INCH, MAX_INCHES / max(scene.width, scene.height))
        ax = plt.figure(
            figsize=(scene.width * inches_per_pixel, scene.height * inches_per_pixel)
        ).add_axes((0, 0, 1, 1))
    ax = plt.gca() if ax is None else ax
    ax.clear()
    ax.set(xlim=(0, scene.width), ylim=(scene.height, 0), aspect="equal")
    ax.set_axis_off()
    lines = LineCollection(
        [line.points for line in scene.lines],
        colors=[line.color for line in scene.lines],
        joinstyle="round",
        zorder=1,
    )
    boxes = PatchCollection(list(map(_make_patch, scene.boxes)), match_original=True, zorder=2)
    boxes.set_linestyle(["--" if box.is_dashed else "-" for box in scene.boxes])
    installed = {font.name for font in fontManager.ttflist}
    families = [*plt.rcParams["font.family"], *(name for name in _CJK_FONTS if name in installed)]
    texts = [
        ax.text(
            text.x,
            text.baseline,
            text.text,
            color=text.color,
            horizontalalignment=text.align,
            fontfamily=families,
            fontsize=text.size * (fontsize or LARGE_FONT_SIZE) / LARGE_FONT_SIZE,
            fontweight="bold" if text.is_bold else "normal",
            parse_math=False,
            usetex=False,
            in_layout=False,
        )
        for text in scene.texts
    ]
    sizes = (
        []
        if fontsize
        else [(artist, text.size) for artist, text in zip(texts, scene.texts, strict=True)]
    )
    strokes = [(lines, [line.width for line in scene.lines]), (boxes, [1.0])]
    for collection, _ in strokes:
        ax.add_collection(collection, autolim=False)
    ax.apply_aspect()
    ax.add_artist(_Scaler(sizes, strokes)).rescale()
    return texts


def _make_patch(box: Box) -> FancyBboxPatch:
    box_style = f"round,pad=0,rounding_size={box.radius}" if box.radius else "square,pad=0"
    return FancyBboxPatch(
        (box.left, box.top),
        box.width,
        box.height,
        box_style,
        facecolor=box.fill,
        edgecolor=box.outline,
    )
