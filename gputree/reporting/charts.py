"""Small charts as SVG paths. A path's `style` is the name of a CSS class."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gputree.formatting.text import compute_required_digits, format_significant
from gputree_kernels.core.arrays import Array

_MAX_POINTS = 200


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]


def build_axis(title: str, *arrays: ArrayLike, is_percentage: bool = False) -> Axis:
    """Return an axis with round limits and ticks that covers the finite values of `arrays`."""
    values = np.concatenate([np.ravel(array) for array in arrays]).astype(np.float64)
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if high - low <= 1e-12 * abs(high):
        low, high = min(low, 0.0), max(high, 0.0) if high else 1.0
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(
        magnitude * factor
        for factor in (1, 2, 5, 10, 20)
        if 5.01 * magnitude * factor >= high - low
    )
    multiples = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [number * step for number in multiples]
    digits = compute_required_digits(ticks[0], ticks[-1], 3)
    texts = [
        f"{100 * tick:.6g}%" if is_percentage else format_significant(tick, digits)
        for tick in ticks
    ]
    return Axis(title, ticks[0], ticks[-1], list(zip(ticks, texts, strict=True)))


def build_percentage_axis(title: str) -> Axis:
    return build_axis(title, 0, 1, is_percentage=True)


class Chart:
    """An SVG chart. The `add_*` methods take data coordinates, and skip points with a NaN."""

    WIDTH, HEIGHT, TOP, BOTTOM, RIGHT = 340, 226, 24, 186, 322

    def __init__(self, title: str, x: Axis, y: Axis, caption: str = "") -> None:
        self.title, self.x, self.y, self.caption = title, x, y, caption
        self.left = 12 + 6.6 * max(len(text) for _, text in y.ticks)
        self.paths: list[tuple[str, str]] = []
        self.legend: dict[str, str] = {}

    def scale_x(self, values: ArrayLike) -> Array:
        return np.interp(np.asarray(values), [self.x.low, self.x.high], [self.left, self.RIGHT])

    def scale_y(self, values: ArrayLike) -> Array:
        return np.interp(np.asarray(values), [self.y.low, self.y.high], [self.BOTTOM, self.TOP])

    def add_line(self, style: str, xs: ArrayLike, ys: ArrayLike, name: str = "") -> None:
        x_pixels, y_pixels = self.scale_x(xs), self.scale_y(ys)
        if len(x_pixels) > _MAX_POINTS:  # Resample at equal arc lengths.
            lengths = np.append(0, np.cumsum(np.hypot(np.diff(x_pixels), np.diff(y_pixels))))
            indices = np.unique(np.searchsorted(lengths, np.linspace(0, lengths[-1], _MAX_POINTS)))
            x_pixels, y_pixels = x_pixels[indices], y_pixels[indices]
        points = _format_coordinates("{:.1f},{:.1f}".format, x_pixels, y_pixels)
        self._add_path(style, ["M" + "L".join(points)] if points else [], name)

    def add_points(self, style: str, xs: ArrayLike, ys: ArrayLike, name: str = "") -> None:
        dots = _format_coordinates("M{:.1f},{:.1f}h0".format, self.scale_x(xs), self.scale_y(ys))
        self._add_path(f"dots {style}", dots, name)

    def add_vertical_lines(
        self, style: str, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, name: str = ""
    ) -> None:
        ends = self.scale_x(xs), self.scale_y(lows), self.scale_y(highs)
        self._add_path(style, _format_coordinates("M{:.1f},{:.1f}V{:.1f}".format, *ends), name)

    def add_horizontal_lines(
        self, style: str, lefts: ArrayLike, rights: ArrayLike, ys: ArrayLike, name: str = ""
    ) -> None:
        ends = self.scale_x(lefts), self.scale_y(ys), self.scale_x(rights)
        self._add_path(style, _format_coordinates("M{:.1f},{:.1f}H{:.1f}".format, *ends), name)

    def add_bars(
        self, style: str, lefts: ArrayLike, rights: ArrayLike, tops: ArrayLike, name: str = ""
    ) -> None:
        corners = self.scale_x(lefts), self.scale_y(tops), self.scale_x(rights)
        outline = f"M{{:.1f}},{self.BOTTOM}V{{:.1f}}H{{:.1f}}V{self.BOTTOM}z"
        self._add_path(f"area {style}", _format_coordinates(outline.format, *corners), name)

    def _add_path(self, style: str, commands: list[str], name: str) -> None:
        self.paths.append((style, "".join(commands)))
        if name and commands:
            self.legend[name] = style


def _format_coordinates(format_point: Callable[..., str], *columns: ArrayLike) -> list[str]:
    """Return `format_point` of each row of `columns` that has no NaN."""
    table = np.stack(np.broadcast_arrays(*map(np.atleast_1d, columns)), axis=1)
    return [format_point(*row) for row in table[~np.isnan(table).any(axis=1)].tolist()]
