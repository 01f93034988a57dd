"""Parsed command-line options: how to read a file, the roles of its columns, and the report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gputree.data.notation import DateOrder, DecimalMark

type Task = Literal["classification", "regression"]
type ModelKind = Literal["tree", "forest", "boosting"]
type Language = Literal["en", "zh"]

DEFAULT_HOLDOUT = 0.2
NA_VALUES = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N")


class FileOptions(NamedTuple):
    """How to read a file. A field that is None is inferred from the file's contents."""

    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing_values: Sequence[str] = ()
    exact_text: bool = False
    min_year: int | None = None
    has_header: bool = True


class ColumnRoles(NamedTuple):
    """Column names by role. Each field has the name of its command-line option."""

    target: str
    weight: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()
    offset: str | None = None


class ReportOptions(NamedTuple):
    """The report's output path, language and positive class."""

    path: Path
    lang: Language = "en"
    label: str | None = None
    stability_path: Path | None = None  # Later data, for a scorecard's population stability.


class BinningOptions(NamedTuple):
    """`TreeBinner` parameters that the user has set, and options that are parsed with the file."""

    parameters: dict[str, Any]
    monotonic: bool | None  # None is the binner's default.
    peak: Sequence[str]
    valley: Sequence[str]
    max_bins: Sequence[str]
    special: Sequence[str]
    cuts: Sequence[str]
    group: Sequence[str]


class ScorecardOptions(NamedTuple):
    scale: tuple[float, float, float]  # points, odds and pdo.
    decimals: int
    min_iv: float
    edits: Sequence[str]
