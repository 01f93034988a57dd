"""Markdown tables, printed a row at a time so that a long run shows its progress."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Table(NamedTuple):
    note: str
    columns: Sequence[str]
    rows: Iterable[Sequence[str]]  # May be lazy, so that a row is printed once it is measured.


def _format_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def iter_table_lines(table: Table) -> Iterator[str]:
    yield _format_row(table.columns)
    yield "|---" * len(table.columns) + "|"
    yield from map(_format_row, table.rows)


def print_header(title: str, note: str, *columns: str) -> None:
    print(f"\n## {title}\n\n{note}\n")
    print(*iter_table_lines(Table(note, columns, ())), sep="\n", flush=True)


def print_row(*cells: str) -> None:
    print(_format_row(cells), flush=True)


def format_significant(value: float, digits: int = 4) -> str:
    """Round `value` to `digits` significant digits, without an exponent."""
    return np.format_float_positional(value, digits, unique=False, fractional=False, trim="-")


def format_duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{format_significant(seconds / size, 3)} {unit}"
    return f"{format_significant(seconds * 1e6, 3)} µs"


def format_ratio(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}x"


def format_target(target: str, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else '**missed**'}"
