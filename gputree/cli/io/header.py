"""Header detection, and column lookup by normalized name."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from gputree.cli.console import InputError, format_values, print_note
from gputree.data.text_normalization import normalize_text

HEADER_SEARCH_ROWS = 200
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]*\d")
_GENERATED_NAME_PATTERN = re.compile(r"(column_)?\d+")
_NO_HEADER_HINT = "If the file has no header row, pass --no-header."


def normalize_column_name(name: str) -> str:
    """As `normalize_text`, with underscores as spaces: `debt_ratio` equals `Debt Ratio`."""
    return normalize_text(name.replace("_", " "))


def find_header(rows: Sequence[Sequence[str]], has_header: bool) -> tuple[int, list[str]]:
    """Return the index of the first data row in `rows`, and the column names.

    A title row has few non-empty cells, and the header about as many as the widest rows. Empty
    last columns, which trailing separators produce, get no name.
    """
    values = [list(filter(None, map(str.strip, row))) for row in rows]
    if not any(values):
        raise InputError("The file is empty.")
    # The second largest count, so that one malformed row cannot determine it.
    min_count = sorted(filter(None, map(len, values)))[-2:][0] if has_header else 1
    start = next(index for index, cells in enumerate(values) if len(cells) >= min_count)
    if any(map(_NUMBER_PATTERN.fullmatch, values[start])):  # Data below a header with empty cells.
        start = next(index for index, cells in enumerate(values) if 2 * len(cells) > min_count)
    if titles := [cells[0] for cells in values[:start] if cells]:
        print_note(f"Skipped the title rows above the header: {format_values(titles, 2)}.")
    width = max(index + 1 for row in rows[start:] for index, cell in enumerate(row) if cell)
    if not has_header:  # At most one column is dropped: the others may hold missing values.
        width = len(rows[start]) - (width < len(rows[start]))
        return start, [f"column_{index + 1}" for index in range(width)]
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in rows[start][:width]]
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"The header repeats {format_values(duplicates)}. {_NO_HEADER_HINT}")
    return start + 1, names


def find_columns(requested: Sequence[str], names: Sequence[str], purpose: str) -> list[str]:
    """Return the element of `names` that matches each requested name, exactly or normalized."""
    exact_names, key_counts = set(names), Counter(map(normalize_column_name, names))
    # A column that is requested by its exact name cannot match a second request.
    name_by_key = {normalize_column_name(name): name for name in exact_names - set(requested)}
    matches = {name: name for name in exact_names}
    for name in set(requested) - exact_names:
        if (key := normalize_column_name(name)) in name_by_key and key_counts[key] == 1:
            matches[name] = name_by_key[key]
    if absent := [name for name in requested if name not in matches]:
        # A header is probably data if it holds a number, or matches none of several columns.
        is_data = any(map(_NUMBER_PATTERN.fullmatch, names)) or len(absent) == len(requested) > 1
        is_data = is_data or any(map(_GENERATED_NAME_PATTERN.fullmatch, absent))
        hint = f" {_NO_HEADER_HINT}" if is_data and "column_1" not in names else ""
        raise InputError(
            f"The file has no column {format_values(absent)} {purpose}. "
            f"Its columns are {format_values(names, 30)}.{hint}"
        )
    return [matches[name] for name in requested]
