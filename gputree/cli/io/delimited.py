"""Delimited text (CSV, TSV and similar), parsed by DuckDB, or by Polars if it is plain.

DuckDB's sniffer is off: it silently skips everything before a ragged row, and selects the comma
in files with decimal commas. Its `skip` option is unused, as it miscounts after a title in quotes.
"""

from __future__ import annotations

import codecs
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby, islice, zip_longest
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from gputree.cli.console import InputError, truncate_text
from gputree.cli.io.header import HEADER_SEARCH_ROWS, find_header
from gputree.cli.io.text_files import open_text
from gputree.cli.options import NA_VALUES, FileOptions
from gputree.cli.parsing.numbers import are_plain_floats

_SEPARATORS = "\t;|,"  # By priority. The comma is last, since it also occurs inside numbers.
_MAX_REJECTS = 100_000
_READ_CSV = """FROM read_csv($path, auto_detect = false, header = false, delim = $separator,
    quote = '"', escape = '"', columns = $columns, nullstr = $nulls, max_line_size = 16777216{})"""
_LENIENT = ", strict_mode=false, null_padding=true, allow_quoted_nulls=false, parallel=false"
_REJECT_MESSAGES = {
    "MISSING COLUMNS": "has fewer cells than the header",
    "TOO MANY COLUMNS": "has more cells than the header",
    "UNQUOTED VALUE": "has a quotation mark that is misplaced or never closed",
}


def read_delimited(
    path: Path, options: FileOptions, is_text_column: Callable[[str], bool]
) -> tuple[list[str], list[pl.Series], str]:
    """Return the column names, the columns and the separator.

    A column of plain floats is converted, unless `is_text_column` is true of its name.
    """
    with (
        open_text(path, options.encoding) as source,
        tempfile.TemporaryDirectory(prefix="gputree-") as directory,
        _connect(directory) as database,
    ):
        parser = _Parser(database, Path(directory, "table.csv"))
        lines = [source.readline().removeprefix("\ufeff"), *islice(source, HEADER_SEARCH_ROWS - 1)]
        samples = {key: parser.parse_sample(lines, key) for key in options.separator or _SEPARATORS}
        counts = {key: _count_table_rows(rows) for key, rows in samples.items()}
        separator = max(counts, key=counts.__getitem__) if max(counts.values()) > 1 else ","
        separator = options.separator or separator
        rows, has_header = samples[separator], options.has_header
        data_start, names = find_header(rows, has_header)
        columns = islice(zip_longest(names, *rows[data_start:], fillvalue=""), len(names))
        is_float = [not is_text_column(name) and are_plain_floats(rest) for name, *rest in columns]
        # Without a header nothing is skipped: an empty first line may be a missing value.
        line_offset = sum(1 + "".join(row).count("\n") for row in rows[:data_start] if has_header)
        if line_offset and not any(is_float) and codecs.lookup(options.encoding).name == "utf-8":
            frame = _try_read_unquoted(path, separator, len(names), lines[:line_offset])
            if frame is not None:
                return names, frame.get_columns(), separator
        with open(parser.path, "w", encoding="utf-8") as copy:
            copy.writelines(lines[line_offset:])
            shutil.copyfileobj(source, copy, 2**20)
        return names, parser.parse_columns(separator, is_float, line_offset), separator


def _try_read_unquoted(
    path: Path, separator: str, width: int, header_lines: list[str]
) -> pl.DataFrame | None:
    """Return the rows as text, or None unless each has `width` cells and none has a quote.

    Polars reads such a file three times as fast as DuckDB, but cannot report a malformed line.
    """
    if width < 2 or not separator.isascii() or not path.is_file():
        return None
    content, header = path.read_bytes(), "".join(header_lines)
    if b'"' in content and content.count(b'"') > header.count('"'):
        return None
    if b"\r" in content and content.count(b"\r") > content.count(b"\r\n"):
        return None
    if content.endswith(separator.encode()):  # There, Polars accepts one cell too many.
        return None
    n_separators = np.count_nonzero(np.frombuffer(content, np.uint8) == ord(separator))
    try:
        frame = pl.read_csv(
            content,
            has_header=False,
            separator=separator,
            quote_char=None,
            skip_lines=len(header_lines),
            schema={f"c{index}": pl.String for index in range(width)},
        )
    except pl.exceptions.PolarsError:  # A line has too many cells, or is not UTF-8.
        return None
    return frame if n_separators - header.count(separator) == frame.height * (width - 1) else None


def _count_table_rows(rows: list[list[str]]) -> int:
    """Return the largest number of rows of equal width in one block of multi-cell rows."""
    blocks = groupby((len(row) for row in rows if "".join(row).strip()), lambda width: width > 1)
    return max((max(Counter(block).values()) for is_split, block in blocks if is_split), default=0)


def _connect(directory: str) -> duckdb.DuckDBPyConnection:
    settings = {
        "autoinstall_known_extensions": False,
        "temp_directory": directory,
        # Polars' string layout, which it imports without a copy.
        "arrow_output_version": "1.4",
        "produce_arrow_string_view": True,
    }
    database = duckdb.connect(config=settings)  # type: ignore[arg-type]
    database.execute("SET enable_progress_bar = false")
    return database


class _Parser:
    """Parses the UTF-8 temporary file at `path`."""

    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path) -> None:
        self._database, self.path = database, path

    def parse_sample(self, lines: list[str], separator: str) -> list[list[str]]:
        """Return the rows of `lines`, which may be ragged or quoted incorrectly."""
        # DuckDB skips empty lines. With a space they are rows, so rows map to line numbers.
        self.path.write_text("".join(" \n" if line == "\n" else line for line in lines), "utf-8")
        # Enough for a row that spans lines too, unless it is the only row: then no data follows.
        width = 2 + max(line.count(separator) for line in lines)
        # No unquoted cell is a line feed, so only the padding of a short row is null.
        frame = self._read_csv(separator, [False] * width, ["\n"], _LENIENT)
        return [[cell for cell in row if cell is not None] for row in frame.iter_rows()]

    def parse_columns(
        self, separator: str, is_float: list[bool], line_offset: int
    ) -> list[pl.Series]:
        """Return the columns. Parsing floats directly takes much less time and memory than text."""
        if any(is_float):
            with suppress(InputError):  # A row after the sample is not a plain float.
                return self._read_csv(separator, is_float, NA_VALUES).get_columns()
        options = f", store_rejects = true, rejects_limit = {_MAX_REJECTS}"
        frame = self._read_csv(separator, [False] * len(is_float), [""], options)
        query = "SELECT line, error_type, csv_line FROM reject_errors ORDER BY line"
        rejects = self._database.sql(query).fetchall()
        for line, kind, text in rejects:
            # Lines of only spaces and separators are ignored, unless they exhaust `rejects_limit`.
            if text.replace(separator, "").strip() or len(rejects) >= _MAX_REJECTS:
                raise InputError(
                    f"Line {line + line_offset:,} {_REJECT_MESSAGES.get(kind, 'cannot be read')}: "
                    f"{truncate_text(repr(text.strip()))}. Fix or delete it, or pass --separator "
                    f"if cells are not separated by {separator!r}."
                )
        return frame.get_columns()

    def _read_csv(
        self, separator: str, is_float: list[bool], nulls: Sequence[str], options: str = ""
    ) -> pl.DataFrame:
        types = {f"c{i}": "DOUBLE" if flag else "VARCHAR" for i, flag in enumerate(is_float)}
        params = dict(path=str(self.path), separator=separator, columns=types, nulls=list(nulls))
        try:
            return pl.DataFrame(self._database.sql(_READ_CSV.format(options), params=params))
        except (duckdb.Error, pl.exceptions.ComputeError) as error:  # Polars wraps late errors.
            raise InputError(f"The file is not a table: {str(error).splitlines()[0]}") from None
