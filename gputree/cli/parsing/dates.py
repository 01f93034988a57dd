"""Parsing dates and datetimes in common regional formats."""

from __future__ import annotations

import polars as pl

from gputree.cli.parsing.numbers import map_unique_values
from gputree.data.notation import DateOrder

_DATETIME_PATTERN = (
    r"(?i)^(?<day>\w{1,9}[-/.\s年]+\w{1,9}[-/.,\s月]+\d{1,4}日?)"
    r"(?:[T,\s]+(?<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?<meridiem>[ap]m)?"
    r"\s*(?<zone>Z|UTC|(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)
# pattern: format. The patterns keep a year of two digits from being read as one of four.
_UNAMBIGUOUS_FORMATS = {
    r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
    r"\d\d?-[A-Za-z]+-\d{4}": "%d-%B-%Y",
    r"[A-Za-z]+-\d\d?-\d{4}": "%B-%d-%Y",
}
_FORMATS_BY_ORDER: dict[DateOrder, dict[str, str]] = {
    "dmy": {r"\d\d?-\d\d?-\d{4}": "%d-%m-%Y"},
    "mdy": {r"\d\d?-\d\d?-\d{4}": "%m-%d-%Y"},
    "ymd": {},
}
DEFAULT_MIN_YEAR = 1970  # Two-digit years denote the 100 years from this one on.
_VERSION_PATTERN = r"^(\d\.\d+|\d+\.\d)\.\d\d?$"  # 1.2.10 is not a date.


def has_dates(text: pl.Series) -> bool:
    return bool(text.drop_nulls().head(1000).str.contains(_DATETIME_PATTERN).any())


def get_candidate_orders(text: pl.Series) -> tuple[DateOrder, ...]:
    """Return the plausible date orders. Dates with dots never have the month first."""
    has_dots = text.str.contains(r"^\d\d?\.\d\d?\.").all()
    return ("dmy", "ymd") if has_dots else ("dmy", "mdy", "ymd")


def depends_on_order(text: pl.Series) -> bool:
    """Whether any value starts with two short numbers, unlike 2024-01-31 and 31 Jan 2024."""
    return bool(text.str.contains(r"^\d\d?[-/.\s年]+\d").any())


def has_mixed_time_zones(text: pl.Series) -> bool:
    has_zone = (
        text.unique().str.extract_groups(_DATETIME_PATTERN).struct.field("zone").is_not_null()
    )
    return 0 < has_zone.sum() < text.drop_nulls().n_unique()


def parse_dates(text: pl.Series, order: DateOrder, min_year: int = DEFAULT_MIN_YEAR) -> pl.Series:
    """Return dates, or datetimes if any value has a time of day. Other text becomes null."""
    return map_unique_values(text, lambda distinct: _parse_unique_dates(distinct, order, min_year))


def _expand_year(day: pl.Expr, order: DateOrder, min_year: int) -> pl.Expr:
    """`day` with a two-digit year replaced by the first such year from `min_year` on."""

    def add_century(digits: pl.Expr) -> pl.Expr:
        year = min_year + (digits.cast(pl.Int64, strict=False) - min_year) % 100
        return year.cast(pl.String)

    return (
        pl.when(day.str.contains(r"^\d\d-\d\d?-\d\d?$") & (order == "ymd"))
        .then(add_century(day.str.head(2)) + day.str.slice(2))
        .when(day.str.contains(r"^(\d\d?|[A-Za-z]+)-\w+-\d\d$"))
        .then(day.str.head(-2) + add_century(day.str.tail(2)))
        .otherwise(day)
    )


def _parse_unique_dates(text: pl.Series, order: DateOrder, min_year: int) -> pl.Series:
    parts = (
        text.str.replace(_VERSION_PATTERN, "").str.extract_groups(_DATETIME_PATTERN).struct.unnest()
    )
    day = pl.col("day").str.replace_all(r"[-/.,\s年月]+", "-").str.strip_suffix("日")
    parts = parts.with_columns(day).with_columns(day=_expand_year(pl.col("day"), order, min_year))
    day = pl.col("day")
    date = pl.coalesce(
        pl.when(day.str.contains(f"^{pattern}$")).then(day).str.to_date(date_format, strict=False)
        for pattern, date_format in (_UNAMBIGUOUS_FORMATS | _FORMATS_BY_ORDER[order]).items()
    )
    if parts["time"].count() == 0:
        return parts.select(date).to_series()
    time_text = pl.col("time").fill_null("0:00").str.replace(r"^(\d+:\d+)$", "$1:00")
    time = (
        pl.when(pl.col("meridiem").is_null())
        .then(time_text.str.to_time("%H:%M:%S%.f", strict=False))
        .otherwise((time_text + pl.col("meridiem")).str.to_time("%I:%M:%S%.f%p", strict=False))
    )
    timestamp = date.dt.combine(time)
    if parts["zone"].count():
        hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
        utc_offset = (60 * hours + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
        timestamp = (timestamp - pl.duration(minutes=utc_offset)).dt.replace_time_zone("UTC")
    return parts.select(timestamp).to_series()
