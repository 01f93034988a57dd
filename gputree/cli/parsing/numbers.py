"""Parsing formatted numbers: decimal marks, digit grouping, currencies and percentages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import polars as pl

from gputree.cli.options import NA_VALUES
from gputree.data.notation import DecimalMark
from gputree.data.validation import EXACT_INTEGER_LIMIT

CURRENCY_PATTERN = "[$€£¥￥₹₩₽]"
_PLAIN_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_POSSIBLE_NUMBER_PATTERN = "(?i)^[^a-df-z]*$|inf"  # Matches every number, and few words.
_AMBIGUOUS_NUMBER_PATTERN = r"[1-9]\d{0,2}[.,]\d{3}"  # Thousands, or three decimals.
# Full-width digits and signs, typographic minus signs, and the spaces that group thousands.
_ASCII_EQUIVALENTS = {
    chr(0xFEE0 + ord(character)): character for character in "0123456789.,+-%()"
} | {
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{THIN SPACE}": " ",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}


def map_unique_values(text: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Return `convert(text)`, converting each distinct value only once."""
    distinct = text.drop_nulls().unique()
    unique_indices = pl.int_range(len(distinct), eager=True)
    indices = text.replace_strict(distinct, unique_indices, default=None, return_dtype=pl.Int64)
    return convert(distinct).gather(indices).alias(text.name)


def downcast_to_integers(numbers: pl.Series) -> pl.Series:
    """Cast `numbers` to Int64 if all are integer-valued, so that 12.0 becomes 12."""
    if not numbers.dtype.is_float():
        return numbers
    is_integer = (numbers == numbers.floor()) & (numbers.abs() < EXACT_INTEGER_LIMIT)
    return numbers.cast(pl.Int64) if is_integer.all() else numbers


def parse_canonical_integers(text: pl.Series) -> pl.Series | None:
    """Return `text` as integers if it has some and each prints back identically, else None."""
    for rows in (text.head(20), text):
        numbers = rows.cast(pl.Int64, strict=False)
        if numbers.count() < rows.count():
            return None
    return numbers if numbers.count() and numbers.cast(pl.String).equals(text) else None


def are_plain_floats(cells: Iterable[str]) -> bool:
    """Return whether `cells` are unformatted numbers, with at least one unambiguous fraction.

    That fraction shows that they are not codes, and that "." does not group thousands.
    """
    numbers = [cell for cell in cells if cell not in NA_VALUES]
    return all(map(_PLAIN_NUMBER_PATTERN.fullmatch, numbers)) and any(
        float(number) % 1 > 0 and not re.fullmatch(f"-?{_AMBIGUOUS_NUMBER_PATTERN}", number)
        for number in numbers
    )


def parse_numbers(text: pl.Series, mark: DecimalMark) -> pl.Series:
    """Parse `text` with the decimal mark `mark`. A value that is not a number becomes null."""
    head = text.head(20)
    if not any(rows.str.contains(_POSSIBLE_NUMBER_PATTERN).any() for rows in (head, text)):
        return pl.Series(text.name, dtype=pl.Float64).clear(len(text))
    for dtype in (pl.Int64, pl.Float64) if mark == "." else (pl.Int64,):
        if head.cast(dtype, strict=False).null_count() == head.null_count():
            numbers = text.cast(dtype, strict=False)
            if numbers.null_count() == text.null_count():
                return numbers
    return map_unique_values(text, lambda distinct: _parse_formatted(distinct, mark))


def _parse_formatted(text: pl.Series, mark: DecimalMark) -> pl.Series:
    group_mark = "," if mark == "." else "."
    # Groups of three digits, or of two as in India.
    integer_pattern = (
        rf"\d+|[1-9]\d{{0,2}}([{group_mark} ']\d{{3}})+"
        rf"|[1-9]\d?([{group_mark}]\d\d)+[{group_mark}]\d{{3}}"
    )
    number_pattern = (
        rf"(?i)^[+-]?(({integer_pattern})?([{mark}]\d*)?(e[+-]?\d+)? ?%?|inf|infinity)$"
    )
    stripped = (
        pl.first()
        .str.replace_many(_ASCII_EQUIVALENTS)
        .str.replace(rf" ?{CURRENCY_PATTERN} ?", "")
        .str.replace(r"^\((.*)\)$", "-$1")
        .str.replace(r"^(.*\d)-$", "-$1")
    )
    canonical = (
        pl.first()
        .str.replace_all(f"[{group_mark} ']", "")
        .str.replace(mark, ".", literal=True)
        .str.replace("%", "e-2", literal=True)  # Dividing by 100 would round twice.
    )
    parsed = pl.when(pl.first().str.contains(number_pattern)).then(
        canonical.cast(pl.Float64, strict=False)
    )
    return text.to_frame().select(stripped).select(parsed).to_series()


def find_ambiguous_numbers(text: pl.Series) -> pl.Series:
    """Return the values that parse to different numbers under the two decimal marks."""
    return text.filter(text.str.contains(rf"^[^\d.,]*{_AMBIGUOUS_NUMBER_PATTERN}[^\d.,]*$"))


def has_ambiguous_decimal_mark(text: pl.Series) -> bool:
    """Return whether `text` has marks, all of them ambiguous like the one in 1,234."""
    for rows in (text.head(100), text):
        marked = rows.filter(rows.str.contains(r"\d[.,]|[.,]\d"))
        if len(find_ambiguous_numbers(marked)) < len(marked):
            return False
    return len(marked) > 0
