"""Conversion of dates, datetimes and durations to float64, from any unit and library."""

from __future__ import annotations

import datetime
from typing import Any, NamedTuple

import numpy as np

from gputree.data.schema import Column
from gputree.data.validation import EXACT_INTEGER_LIMIT
from gputree_kernels.core.arrays import Array

TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
MICROSECONDS_PER_DAY = 86_400_000_000

_DATE, _DURATION = Column("date"), Column("duration")
_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_TICKS_PER_MICROSECOND = {"ns": 10**3, "ps": 10**6, "fs": 10**9, "as": 10**12}
_MICROSECONDS_PER_TICK = {
    "us": 1.0,
    "ms": 1e3,
    "s": 1e6,
    "m": 6e7,
    "h": 36e8,
    "D": float(MICROSECONDS_PER_DAY),
    "W": 7.0 * MICROSECONDS_PER_DAY,
    "generic": 1.0,
}


class TemporalColumn(NamedTuple):
    column: Column
    values: Array  # float64, in the unit of `column.kind`.


def read_times(
    values: Array, time_zone: str | None, column_name: object, training: bool
) -> TemporalColumn:
    """Convert a 1-D datetime64 or timedelta64 array."""
    unit, kind = np.datetime_data(values.dtype)[0], values.dtype.kind
    if kind == "M" and unit in ("Y", "M", "W", "D"):
        column, unit, values = _DATE, "generic", values.astype("M8[D]", copy=False)
    elif unit in ("Y", "M"):
        raise ValueError(f"Column {column_name!r} of X holds months or years, whose length varies.")
    else:
        column = _DURATION if kind == "m" else Column("datetime", time_zone=time_zone)
        values = values.astype(f"{kind}8[{unit}]", copy=False)
    ticks, is_missing = values.view(np.int64), np.isnat(values)
    numbers: Array
    if unit in _TICKS_PER_MICROSECOND:
        per_microsecond = _TICKS_PER_MICROSECOND[unit]
        microseconds = ticks // per_microsecond
        remainder = np.where(is_missing, 0, ticks - microseconds * per_microsecond)
        may_round = bool(remainder.any())
        numbers = (
            microseconds + remainder / per_microsecond
            if may_round
            else microseconds.astype(np.float64)
        )
    else:
        numbers, may_round = ticks * _MICROSECONDS_PER_TICK[unit], False
    numbers[is_missing] = np.nan
    if training and (may_round or (np.abs(numbers) > EXACT_INTEGER_LIMIT).any()):
        check_time_precision(len(np.unique(ticks[~is_missing])), numbers[~is_missing], column_name)
    return TemporalColumn(column, numbers)


def check_time_precision(n_distinct: int, numbers: Array, column_name: object) -> None:
    if len(np.unique(numbers)) < n_distinct:
        raise ValueError(
            f"Column {column_name!r} of X needs more precision than float64 has: distinct times "
            "in it would become equal. Round it to a coarser unit, or subtract its earliest time."
        )


def read_time(value: Any) -> tuple[Column, float]:
    """Convert one Python, NumPy or pandas value of `TIME_TYPES`."""
    if isinstance(value, np.generic):
        column, numbers = read_times(np.array([value]), None, value, training=False)
        return column, float(numbers[0])
    if isinstance(value, datetime.timedelta):
        return _DURATION, _to_microseconds(value)
    if not isinstance(value, datetime.datetime):
        return _DATE, float(value.toordinal() - _EPOCH.toordinal())
    zone = None if value.tzinfo is None else get_time_zone_name(value.tzinfo)
    if datetime.MINYEAR <= value.year <= datetime.MAXYEAR:
        since_epoch = datetime.datetime.__sub__(value, _UTC_EPOCH if zone else _EPOCH)
        number = _to_microseconds(since_epoch) + getattr(value, "nanosecond", 0) / 1000
    else:
        number = read_time(value.to_datetime64())[1]  # type: ignore[attr-defined]
    return Column("datetime", time_zone=zone), number


def _to_microseconds(duration: datetime.timedelta) -> float:
    microseconds = (duration.days * 86_400 + duration.seconds) * 10**6 + duration.microseconds
    return microseconds + getattr(duration, "nanoseconds", 0) / 1000


def get_time_zone_name(zone: datetime.tzinfo) -> str:
    """Return the IANA name of `zone`, or else its UTC offset, in Arrow's format."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = None if name else zone.utcoffset(None)
    if not offset:
        return str(name or "UTC")
    hours, minutes = divmod(abs(offset) // datetime.timedelta(minutes=1), 60)
    return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}"


def are_comparable(actual: Column, fitted: Column) -> bool:
    """Whether `convert_times` applies. Dates and datetimes do, unless only one has a time zone."""
    return (
        fitted.kind in ("date", "datetime", "duration")
        and (actual.kind == "duration") == (fitted.kind == "duration")
        and (actual.time_zone is None) == (fitted.time_zone is None)
    )


def convert_times(numbers: Array, actual: Column, fitted: Column) -> Array:
    """Convert to the unit of `fitted`: a date to its midnight, or a datetime to its date."""
    if actual.kind == fitted.kind:
        return numbers
    if fitted.kind == "date":
        return np.floor(numbers / MICROSECONDS_PER_DAY)
    return numbers * MICROSECONDS_PER_DAY
