"""CSV output, escaped against formula injection in spreadsheets."""

from __future__ import annotations

import codecs
import io
from typing import BinaryIO

import polars as pl

from gputree.cli.console import InputError
from gputree.cli.parsing.columns import is_text
from gputree.cli.parsing.numbers import CURRENCY_PATTERN

_CELLS_PER_BATCH, _MIN_ROWS_PER_BATCH = 2**18, 1000
_FORMULA_PATTERN = r"^(\s*[=+\-@]|[\t\r])"
# A signed number, or signs with no operand, such as the classes + and -.
_NOT_FORMULA_PATTERN = (
    rf"^\s*([+-]{CURRENCY_PATTERN}?[0-9., ]*[0-9]([eE][+-]?[0-9]+)?\s?(%|{CURRENCY_PATTERN})?"
    r"|[+\-/]+|[=@])\s*$"
)


def write_csv(table: pl.DataFrame, file: BinaryIO, separator: str, *, allow_bom: bool) -> None:
    """Write `table`. With `allow_bom`, non-ASCII text gets the byte-order mark that Excel needs."""
    unwritable = [
        column.name for column in table if column.dtype.is_nested() or column.dtype == pl.Binary
    ]
    if unwritable:
        raise InputError(f"CSV cannot hold column {unwritable[0]!r}. Write to a .parquet file.")
    table = table.with_columns(pl.selectors.duration().dt.to_string())
    header = _escape_formulas(pl.Series(table.columns))
    texts = [_escape_formulas(column) for column in _select_non_numeric_text(table)]
    if allow_bom and any(text.str.contains(r"[^\x00-\x7f]").any() for text in (header, *texts)):
        file.write(codecs.BOM_UTF8)
    table = pl.DataFrame(table.to_dict() | {text.name: text for text in texts})
    # Testing each cell for the need to quote it is most of the work. Numbers never need it.
    needs_quotes = table.width == 1 or any(
        text.str.contains(f'^$|["\r\n{separator}]').any() for text in (header, *texts)
    )
    batches = table.iter_slices(max(_CELLS_PER_BATCH // table.width, _MIN_ROWS_PER_BATCH))
    for batch in (header.to_frame().transpose(), *batches):
        buffer = io.BytesIO()  # Python writes it, so a broken pipe or a full disk raises OSError.
        batch.write_csv(
            buffer,
            separator=separator,
            include_header=False,
            quote_style="necessary" if needs_quotes else "never",
        )
        file.write(buffer.getbuffer())


def _select_non_numeric_text(table: pl.DataFrame) -> list[pl.Series]:
    """Return the text columns with a non-numeric value, a faster test than the formula pattern."""
    texts = pl.DataFrame([column for column in table if is_text(column)]).cast(pl.String)
    counts = texts.select(pl.all().cast(pl.Float64, strict=False).count())
    return [
        text
        for text, numeric_count in zip(texts, counts, strict=True)
        if numeric_count.item() < text.count()
    ]


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate as a formula."""
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NOT_FORMULA_PATTERN)
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)
