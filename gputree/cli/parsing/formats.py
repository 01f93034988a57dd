"""Selecting each column's number and date format: from an option, from the model, or inferred."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from functools import cached_property
from typing import Any, get_args

import polars as pl

from gputree.cli.console import InputError, format_values
from gputree.cli.io.header import normalize_column_name
from gputree.cli.io.read import InputTable
from gputree.cli.options import FileOptions
from gputree.cli.parsing.dates import (
    DEFAULT_MIN_YEAR,
    depends_on_order,
    get_candidate_orders,
    parse_dates,
)
from gputree.cli.parsing.missing_values import mask_placeholders, strip_and_mask
from gputree.cli.parsing.numbers import (
    CURRENCY_PATTERN,
    find_ambiguous_numbers,
    has_ambiguous_decimal_mark,
    parse_numbers,
)
from gputree.data.notation import DateOrder, DecimalMark
from gputree.data.schema import ColumnFormat

_SAMPLED_ROWS = 10_000


class ValueParser:
    """Parses the numbers and dates of one file, and records the formats that it selects.

    A value that two formats read differently is read in `training_formats`, the formats stored in
    the model. If the file contradicts those, such a value is an error.
    """

    def __init__(
        self, table: InputTable, options: FileOptions, training_formats: tuple[ColumnFormat, ...]
    ) -> None:
        self._table, self._options = table, options
        self._training_formats = {
            normalize_column_name(column.name): column for column in training_formats
        }
        self._training_formats |= {column.name: column for column in training_formats}
        self._formats = {name: ColumnFormat(name) for name in table.frame.columns}

    def get_training_format(self, name: str) -> ColumnFormat:
        formats = self._training_formats
        return formats.get(name) or formats.get(normalize_column_name(name)) or ColumnFormat(name)

    def get_formats(self) -> tuple[ColumnFormat, ...]:
        """The recorded formats. A column with no decimal mark gets the one that the others use."""
        marks = {column.decimal_mark for column in self._formats.values()} - {None}
        file_mark = self._options.decimal_mark or (marks.pop() if len(marks) == 1 else None)
        return tuple(
            column._replace(decimal_mark=file_mark)
            if column.is_integer and column.decimal_mark is None
            else column
            for column in self._formats.values()
        )

    def record_format(self, name: str, **fields: Any) -> None:
        self._formats[name] = self._formats[name]._replace(**fields)

    def parse_numbers(self, values: pl.Series) -> tuple[pl.Series, DecimalMark]:
        """The numbers, null where a value is not one, and the decimal mark that was used."""
        training_mark = self.get_training_format(values.name).decimal_mark
        mark = self._options.decimal_mark or training_mark or "."
        numbers = parse_numbers(values, mark)
        if self._options.decimal_mark:
            return numbers, mark
        if numbers.count() < values.count():
            other_mark: DecimalMark = "," if mark == "." else "."
            other_numbers = parse_numbers(values, other_mark)
            if other_numbers.count() <= numbers.count():
                return numbers, mark
            if training_mark and len(find_ambiguous_numbers(values)):
                raise _make_decimal_error(values, training_mark)
            return other_numbers, other_mark
        if has_ambiguous_decimal_mark(values):
            mark = self._resolve_decimal_mark(values)
            numbers = parse_numbers(values, mark)
        return numbers, mark

    def accept_numbers(self, numbers: pl.Series, mark: DecimalMark, values: pl.Series) -> pl.Series:
        """Check and record the format of a column whose text `values` are all numbers."""
        unit = ""
        if values.str.contains(f"%|{CURRENCY_PATTERN}").any():
            units = (
                values.drop_nulls()
                .str.extract(f"(%|{CURRENCY_PATTERN})")
                .unique(maintain_order=True)
            )
            # Currency signs are often left off, but 5 beside 5% is a hundred times as much.
            if units.count() > 1 or (units.has_nulls() and "%" in units):
                units_text = format_values(units.fill_null("none").to_list())
                raise InputError(f"Column {values.name!r} mixes units: {units_text}. Use one unit.")
            unit = units.drop_nulls()[0]
        if self._options.decimal_mark or values.str.contains("[.,]").any():
            self.record_format(values.name, decimal_mark=mark)
        self._check_unit(numbers, unit)
        return self._record_numbers(numbers, unit)

    def accept_typed_numbers(self, numbers: pl.Series) -> pl.Series:
        """As `accept_numbers`, for a column that the file's reader has already converted."""
        if self._table.separator is not None and numbers.dtype.is_float():
            self.record_format(numbers.name, decimal_mark=".")
        if not _are_fractions(numbers):  # A spreadsheet stores 5% as 0.05.
            self._check_unit(numbers, "")
        return self._record_numbers(numbers, "")

    def parse_dates(self, values: pl.Series) -> pl.Series:
        """Dates or datetimes, null where a value is neither."""
        min_year = self._options.min_year or DEFAULT_MIN_YEAR
        order = self._options.date_order or self._select_date_order(values, min_year)
        dates = parse_dates(values, order, min_year)
        if dates.count() < values.count():
            return dates
        current_year = date.today().year
        if self._options.min_year is None and (dates.dt.year() > current_year).any():
            ambiguous = values.filter(dates != parse_dates(values, order, current_year - 99))
            if len(ambiguous):
                raise InputError(
                    f"Column {values.name!r} holds dates such as {ambiguous[0]!r}, whose two-digit "
                    "year is ambiguous: it may be in the past or the future century. Pass the "
                    f"earliest possible year, such as --min-year {current_year - 99} for past "
                    "dates or --min-year 2000."
                )
        if self._options.date_order or depends_on_order(values):
            self.record_format(values.name, date_order=order)
        return dates

    def _record_numbers(self, numbers: pl.Series, unit: str) -> pl.Series:
        is_integer = numbers.dtype.is_integer() or all(
            (rows.cast(pl.Float64).fill_nan(None) % 1 == 0).all()
            for rows in (numbers.head(20), numbers)
        )
        # Fractions match percentages, so they do not determine the unit.
        known_unit = None if not unit and _are_fractions(numbers) else unit
        self.record_format(numbers.name, unit=known_unit, is_integer=is_integer)
        return numbers

    def _check_unit(self, numbers: pl.Series, unit: str) -> None:
        training_unit = self.get_training_format(numbers.name).unit
        if training_unit is None or training_unit == unit or numbers.count() == 0:
            return
        if "%" in (unit, training_unit) or (unit and training_unit):
            actual, expected = (
                f"the unit {sign!r}" if sign else "no unit" for sign in (unit, training_unit)
            )
            raise InputError(
                f"Column {numbers.name!r} has {actual}, but it had {expected} in training. "
                "Write its values as in the training file."
            )

    def _resolve_decimal_mark(self, values: pl.Series) -> DecimalMark:
        """For a column whose only marks are like that of 1,234."""
        training_format, marks = self.get_training_format(values.name), self._detected_marks
        has_commas = values.str.contains(",", literal=True).any()
        distinct_marks = set(marks.values())
        file_mark = next(iter(distinct_marks)) if len(distinct_marks) == 1 else None
        is_grouping = file_mark and not values.str.contains(file_mark, literal=True).any()
        if file_mark and is_grouping and training_format.is_integer:
            return file_mark  # The file's other columns and the training values agree.
        if mark := training_format.decimal_mark:
            is_contradicted = any(
                self.get_training_format(name).decimal_mark not in (None, detected_mark)
                for name, detected_mark in marks.items()
            )
            gives_fractions = values.str.contains(mark, literal=True).any()
            if is_contradicted or (training_format.is_integer and gives_fractions):
                raise _make_decimal_error(values, mark)
            return mark
        if file_mark:
            return file_mark
        # Amounts of money do not have three decimals, and 950 beside 1.200 suggests thousands.
        suggests_grouping = values.str.contains(f"{CURRENCY_PATTERN}|^[^.]*[1-9][^.]*$").any()
        is_comma_locale = has_commas or distinct_marks or self._table.separator == ";"
        if suggests_grouping or is_comma_locale or training_format.is_integer:
            raise _make_decimal_error(values, None)
        return "."

    @cached_property
    def _detected_marks(self) -> dict[str, DecimalMark]:
        """For each column that only one decimal mark can parse, that mark."""
        marks: dict[str, DecimalMark] = {}
        if self._table.separator is not None:
            marks = dict.fromkeys(self._table.frame.select(pl.selectors.float()).columns, ".")
        for values in self._iter_text_samples():
            point, comma = (parse_numbers(values, mark).count() for mark in (".", ","))
            if point != comma and max(point, comma) == values.count():
                marks[values.name] = "." if point > comma else ","
        return marks

    def _select_date_order(self, values: pl.Series, min_year: int) -> DateOrder:
        if not depends_on_order(values):
            return "ymd"
        training_order = self.get_training_format(values.name).date_order
        candidates = get_candidate_orders(values)
        orders = dict.fromkeys([training_order, *candidates] if training_order else candidates)
        parsed = {order: parse_dates(values, order, min_year) for order in orders}
        max_count = max(dates.count() for dates in parsed.values())
        best = [order for order, dates in parsed.items() if dates.count() == max_count]
        if max_count < values.count():  # The caller reports the values that are not dates.
            return best[0]
        if best[0] == training_order and best[0] in candidates and not self._has_changed_date_order:
            return best[0]
        for order in [order for order in orders if order in best or order == training_order]:
            if len(ambiguous := values.filter(parsed[order] != parsed[best[0]])):
                choices = " or ".join(f"--dates {choice}" for choice in best)
                stored = f" The training file had {training_order}." if training_order else ""
                raise InputError(
                    f"Column {values.name!r} holds dates such as {ambiguous[0]!r}, whose order of "
                    f"day, month and year is ambiguous.{stored} Pass {choices}."
                )
        return best[0]

    @cached_property
    def _has_changed_date_order(self) -> bool:
        """Whether another order parses more of some column than its training order does."""
        for values in self._iter_text_samples():
            if training_order := self.get_training_format(values.name).date_order:
                counts = {
                    order: parse_dates(values, order).count()
                    for order in get_args(DateOrder.__value__)
                }
                if counts[training_order] < max(counts.values()):
                    return True
        return False

    def _iter_text_samples(self) -> Iterator[pl.Series]:
        for column in self._table.frame.head(_SAMPLED_ROWS).select(pl.selectors.string()):
            yield mask_placeholders(strip_and_mask(column, self._options))


def _are_fractions(numbers: pl.Series) -> bool:
    return bool((numbers.cast(pl.Float64).fill_nan(None).abs() <= 1).all())


def _make_decimal_error(values: pl.Series, training_mark: DecimalMark | None) -> InputError:
    stored = f" The training file had {training_mark!r}." if training_mark else ""
    return InputError(
        f"Column {values.name!r} holds numbers such as {find_ambiguous_numbers(values)[0]!r}, "
        f"whose mark may start decimals or group thousands.{stored} Pass the decimal mark: "
        "--decimal . or --decimal ,"
    )
