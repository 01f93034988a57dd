"""Typing a file's columns: by inference in training, and from the model's schema afterwards."""

from __future__ import annotations

import polars as pl

from gputree.cli.console import InputError, format_values, print_note
from gputree.cli.io.read import InputTable
from gputree.cli.options import FileOptions
from gputree.cli.parsing.dates import has_dates, has_mixed_time_zones
from gputree.cli.parsing.formats import ValueParser
from gputree.cli.parsing.labels import match_categories
from gputree.cli.parsing.missing_values import mask_numbers, mask_placeholders, strip_and_mask
from gputree.cli.parsing.numbers import downcast_to_integers, parse_canonical_integers
from gputree.data.notation import DecimalMark
from gputree.data.schema import Column, TrainingFile

_UNIT_PATTERN = r"^[+-]?[\d.,]*\d\s*([^\d\s.,][^\d]{0,9})$"
_MAX_UNPARSED_VALUES = 5  # Up to this many distinct words among numbers are data errors.
_MAX_CATEGORIES_WITH_UNIT = 20


class ColumnReader:
    """Reads the columns of an `InputTable` as numbers, booleans, dates or categories."""

    def __init__(
        self, table: InputTable, options: FileOptions, training_file: TrainingFile | None = None
    ) -> None:
        """`training_file` supplies the formats and options that `options` leaves unset."""
        if training_file is not None:
            options = options._replace(
                missing_values=(*training_file.missing_values, *options.missing_values),
                exact_text=options.exact_text or training_file.exact_text,
                min_year=options.min_year or training_file.min_year,
            )
        self._table, self.options = table, options
        self.parser = ValueParser(table, options, training_file.columns if training_file else ())

    def read_inferred(self, name: str) -> pl.Series:
        """Return the column in its inferred type. Ambiguous text causes a note or an error."""
        column = self._table.frame[name]
        if column.dtype != pl.String:
            return self._read_typed(column)
        if (
            not self.options.missing_values
            and (integers := parse_canonical_integers(column)) is not None
        ):
            return self._read_typed(integers)
        text = strip_and_mask(column, self.options)
        values = mask_placeholders(text)
        if values.count() == 0:
            return text
        if (booleans := _parse_booleans(values)) is not None:
            return booleans
        numbers, mark = self.parser.parse_numbers(values)
        if (code := _find_numeric_code(values, numbers)) is not None:
            print_note(
                f"Column {name!r} holds codes, such as {code!r}, so it is read as categories. "
                "--numeric reads it as numbers."
            )
            return text
        if _is_mostly_parsed(values, numbers, "numbers"):
            return self._check_numbers(values, numbers, mark)
        if has_dates(values) and _is_mostly_parsed(
            values, dates := self.parser.parse_dates(values), "dates"
        ):
            return _validate_dates(values, dates)
        _check_units(values)
        return self._read_categories(column, text)

    def read_numeric(self, name: str) -> pl.Series:
        column = self._table.frame[name]
        if not is_text(column):
            return self._read_typed(column)
        values = mask_placeholders(strip_and_mask(column, self.options))
        if (booleans := _parse_booleans(values)) is not None:
            return booleans
        return self._check_numbers(values, *self.parser.parse_numbers(values))

    def read_categorical(self, name: str) -> pl.Series:
        """Return the column as categories. Integers stay numeric, so exports compare numbers."""
        column = self._table.frame[name]
        if column.dtype.is_temporal():
            return column.cast(pl.String)
        if column.dtype != pl.String:
            return mask_numbers(column, self.options) if column.dtype.is_numeric() else column
        text = strip_and_mask(column, self.options)
        integers = parse_canonical_integers(text)
        return self._read_categories(column, text) if integers is None else integers

    def read_as_fitted(self, name: str, fitted: Column, report_unseen: bool = True) -> pl.Series:
        """Return the column in the type that it had in training."""
        column = self._table.frame[name]
        if fitted.is_categorical:
            if column.dtype.is_float():
                column = downcast_to_integers(column.fill_nan(None))
            text = column.cast(pl.String)
            is_known = text.is_in(
                [category for category in fitted.labels if isinstance(category, str)]
            )
            text = strip_and_mask(text, self.options).zip_with(~is_known.fill_null(False), text)
            is_exact = self.options.exact_text
            is_exact = is_exact or self.parser.get_training_format(name).is_case_sensitive
            return match_categories(text, fitted, is_exact, report_unseen)
        if fitted.kind in ("date", "datetime") and is_text(column):
            values = mask_placeholders(strip_and_mask(column, self.options))
            return _validate_dates(values, self.parser.parse_dates(values))
        return (
            column if fitted.kind in ("date", "datetime", "duration") else self.read_numeric(name)
        )

    def _read_typed(self, column: pl.Series) -> pl.Series:
        if not column.dtype.is_numeric():
            return column
        return self.parser.accept_typed_numbers(mask_numbers(column, self.options))

    def _read_categories(self, column: pl.Series, text: pl.Series) -> pl.Series:
        masked = column.filter(text.is_null()).fill_null("").str.strip_chars()
        if "NA" in masked and "" in masked and "NA" not in self.options.missing_values:
            print_note(
                f"Column {column.name!r} holds both 'NA' and empty cells, and both are read as "
                "missing. --exact-text reads 'NA' as a category."
            )
        return text.str.normalize("NFC")

    def _check_numbers(self, values: pl.Series, numbers: pl.Series, mark: DecimalMark) -> pl.Series:
        _check_all_parsed(values, numbers, "a number")
        return self.parser.accept_numbers(numbers, mark, values)


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _find_numeric_code(values: pl.Series, numbers: pl.Series) -> str | None:
    """If all `numbers` are integers, return a value with a leading zero or too large for Int64."""
    if numbers.dtype.is_float() and (numbers != numbers.floor()).any():
        return None
    pattern = r"^0\d+$" if numbers.dtype.is_integer() else r"^(0\d+|\d{19,})$"
    return next(iter(values.filter(values.str.contains(pattern)).head(1)), None)


def _parse_booleans(values: pl.Series) -> pl.Series | None:
    for rows in (values.head(20), values):
        lower = rows.str.to_lowercase()
        if not lower.is_in(["true", "false"]).all():
            return None
    return lower == "true"


def _is_mostly_parsed(values: pl.Series, parsed: pl.Series, kind: str) -> bool:
    """Return whether the unparsed `values` are outliers. Print a note in a borderline case."""
    if parsed.count() in (0, values.count()):
        return parsed.count() > 0
    unparsed = values.filter(parsed.is_null()).drop_nulls().unique(maintain_order=True)
    n_parsed = parsed.drop_nulls().n_unique()
    is_majority = parsed.count() >= 0.9 * values.count() or n_parsed >= 9 * len(unparsed)
    if n_parsed > 1 and (is_majority or len(unparsed) <= min(_MAX_UNPARSED_VALUES, n_parsed)):
        return True
    if 10 * parsed.count() >= values.count() or 10 * n_parsed >= len(unparsed):
        print_note(
            f"Column {values.name!r} holds both {kind} and text, such as "
            f"{format_values([unparsed[0]])}, so it is read as categories. "
            "--blank marks text as missing."
        )
    return False


def _check_all_parsed(values: pl.Series, parsed: pl.Series, kind: str) -> None:
    if parsed.count() < values.count():
        rows = (parsed.is_null() & values.is_not_null()).arg_true()
        others = f", like {len(rows) - 1:,} more of its cells," if len(rows) > 1 else ""
        raise InputError(
            f"Column {values.name!r} holds {format_values([values[rows[0]]])} in row "
            f"{rows[0] + 1:,} of the data, which{others} is not {kind}. Fix it, or pass it to "
            "--blank. In training, --categorical reads the column as categories and --drop "
            "excludes it."
        )


def _validate_dates(values: pl.Series, dates: pl.Series) -> pl.Series:
    _check_all_parsed(values, dates, "a date")
    if getattr(dates.dtype, "time_zone", None) and has_mixed_time_zones(values):
        raise InputError(f"Column {values.name!r} holds times with a time zone and without one.")
    return dates


def _check_units(values: pl.Series) -> None:
    """Report quantities such as "12 kg", which would silently become unordered categories."""
    distinct = values.drop_nulls().unique(maintain_order=True)
    units = distinct.str.extract(_UNIT_PATTERN)
    if units.count() < 0.9 * len(distinct) or units.drop_nulls().n_unique() > 2:
        return
    message = f"Column {values.name!r} holds numbers with a unit, such as {distinct[0]!r}"
    if len(distinct) > _MAX_CATEGORIES_WITH_UNIT:
        raise InputError(f"{message}. Remove the unit, or use --categorical or --drop.")
    print_note(f"{message}, and is read as categories.")
