"""Replacing missing-value markers, such as `NA`, with null."""

from __future__ import annotations

from contextlib import suppress

import polars as pl

from gputree.cli.options import NA_VALUES, FileOptions

# Missing among numbers and dates, in any letter case. Elsewhere they may be categories.
_PLACEHOLDERS = (*map(str.lower, NA_VALUES), "n.a.", "nat", "none", "?", ".", "-", "--", "—")
_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}"


def strip_and_mask(column: pl.Series, options: FileOptions) -> pl.Series:
    """Text without padding, and null where it is missing. `exact_text` keeps `NA` and the like."""
    text = column.cast(pl.String).str.strip_chars(_PADDING)
    defaults = ("",) if options.exact_text else NA_VALUES
    return _mask(text, text.is_in([*defaults, *options.missing_values]))


def mask_placeholders(text: pl.Series) -> pl.Series:
    """Replace markers such as `?` with null, in a column to be parsed as numbers or dates."""
    short = text.filter(text.str.len_bytes() <= 4).unique()
    placeholders = short.filter(short.str.to_lowercase().is_in(_PLACEHOLDERS))
    return _mask(text, text.is_in(placeholders.to_list())) if len(placeholders) else text


def mask_numbers(numbers: pl.Series, options: FileOptions) -> pl.Series:
    """A numeric column with null for each number that `--blank` names, such as -999."""
    for text in options.missing_values:
        with suppress(ValueError):
            numbers = _mask(numbers, numbers.cast(pl.Float64) == float(text))
    return numbers


def _mask(column: pl.Series, is_missing: pl.Series) -> pl.Series:
    return column.set(is_missing.fill_null(False), None) if is_missing.any() else column
