"""Backend-independent shapes and text metrics. Lengths are in pixels; y increases downwards."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from gputree.formatting.text import compute_display_width

_NARROW_CHARACTERS, _WIDE_CHARACTERS = (
    frozenset("fijlrtI.,:;'|!()[] -"),
    frozenset("mwMW%@<>=≤≥≠#&+…"),
)
# A line may break after a space or an underscore, and anywhere in Chinese, Japanese or Korean.
# An operator stays with its threshold, and a full-width bracket with its content.
_UNBREAKABLE_TOKEN = re.compile(
    r"([≤>] )?[^ _\u2e80-\ud7a3\uff08]+_* *|\uff08?.[,}\uff09\uff0c]? *"
)


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    fill: str
    outline: str
    radius: float
    is_dashed: bool = False


class Line(NamedTuple):
    points: list[tuple[float, float]]
    color: str
    width: float


class Text(NamedTuple):
    x: float
    baseline: float
    text: str
    size: float
    color: str
    align: Literal["left", "center"] = "left"
    is_bold: bool = False
    tooltip: str = ""  # The untruncated text.


class Scene(NamedTuple):
    """The drawing order is `lines`, then `boxes`, then `texts`."""

    width: float
    height: float
    lines: list[Line]
    boxes: list[Box]
    texts: list[Text]


def measure_text(text: str, size: float, is_bold: bool = False) -> float:
    """Estimate the width of `text` in a wide sans-serif font, as the actual font is unknown."""
    return size * (1.14 if is_bold else 1.0) * sum(map(_estimate_character_width, text))


def _estimate_character_width(char: str) -> float:
    if char in _NARROW_CHARACTERS:
        return 0.37
    if char in _WIDE_CHARACTERS:
        return 0.92
    if not char.isascii() and compute_display_width(char) != 1:
        return 0.52 * compute_display_width(char)
    return 0.72 if char.isupper() else 0.63


def truncate_middle(text: str, size: float, width: float) -> str:
    """Elide the middle of `text` to fit `width`. Similar names tend to differ at one end."""
    n_kept = min(len(text), int(3 * width / size)) // 2
    if len(text) <= 2 * n_kept + 1 and measure_text(text, size) <= width:
        return text
    while n_kept > 1 and measure_text(f"{text[:n_kept]}…{text[-n_kept:]}", size) > width:
        n_kept -= 1
    return f"{text[:n_kept]}…{text[-n_kept:]}"


def wrap_text(text: str, size: float, width: float, max_lines: int) -> list[str]:
    """Wrap `text` to `width`, with an ellipsis if it needs more than `max_lines` lines."""
    lines, line_width = [""], 0.0
    for match in _UNBREAKABLE_TOKEN.finditer(text):
        for token in match[0] if measure_text(match[0], size) > width else [match[0]]:
            if line_width + measure_text(token.rstrip(), size) > width:
                if len(lines) == max_lines:
                    return [*lines[:-1], lines[-1] + "…"]
                lines[-1], line_width = lines[-1].rstrip(), 0.0
                lines.append("")
            lines[-1] += token
            line_width += measure_text(token, size)
    return lines
