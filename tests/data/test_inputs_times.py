"""Dates, datetimes and durations become the same numbers in every unit and library."""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gputree.data.schema import Column
from input_tables import (
    encode_with_schema,
    fit_encoding,
    parametrize_libraries,
    parametrize_repeats,
    repeat_rows,
    to_checked_array,
)

NAN = np.nan
DAY = 86_400e6
DATES = [date(1970, 1, 3), None, date(1969, 12, 31)]
DATETIMES = [datetime(1970, 1, 3, 18), None, datetime(1969, 12, 31, 6)]
DURATIONS = [timedelta(seconds=90), None, timedelta(days=-1)]
UNITS = ["s", "ms", "us", "ns"]

CASES = [(pa.array(DATES, kind), Column("date"), [2, NAN, -1]) for kind in ("date32", "date64")]
CASES += [
    (
        pa.array(DATETIMES, pa.timestamp(unit, zone)),
        Column("datetime", time_zone=zone),
        [2.75 * DAY, NAN, -0.75 * DAY],
    )
    for unit in UNITS
    for zone in (None, "Asia/Kolkata")
]
CASES += [
    (pa.array(DURATIONS, pa.duration(unit)), Column("duration"), [9e7, NAN, -DAY]) for unit in UNITS
]


def make_mixed_table(values, repeats=1):
    return repeat_rows(pa.table({"a": values, "b": ["x"] * len(values)}), repeats)


@parametrize_libraries
@parametrize_repeats
@pytest.mark.parametrize(
    ("values", "column", "expected"), CASES, ids=[str(case[0].type) for case in CASES]
)
def test_each_unit_and_library_gives_the_same_values(convert, repeats, values, column, expected):
    frame = convert(make_mixed_table(values, repeats))
    assert_array_equal(
        encode_with_schema(frame, fit_encoding(make_mixed_table(values))[1])[:, 0],
        np.tile(expected, repeats),
    )
    table, schema = fit_encoding(frame)
    # Polars reads Arrow's date64 as datetimes.
    if (str(values.type), type(frame).__module__[:6]) != ("date64[ms]", "polars"):
        assert schema.columns[0] == column
        assert_array_equal(to_checked_array(table)[:, 0], np.tile(expected, repeats))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (DATES, "date", [2, NAN, -1]),
        (DATETIMES, "datetime", [2.75 * DAY, NAN, -0.75 * DAY]),
        (DURATIONS, "duration", [9e7, NAN, -DAY]),
        (np.array(["1970-02", "NaT"], "M8[M]"), "date", [31, NAN]),
        (np.array([1, "NaT"], "M8[6h]"), "datetime", [DAY / 4, NAN]),
        (np.array([1, 2], ">m8[W]"), "duration", [7 * DAY, 14 * DAY]),
        (np.ma.masked_array(np.array([1500, 7], "m8[ns]"), [0, 1]), "duration", [1.5, NAN]),
        ([np.datetime64(1, "s"), None], "datetime", [1e6, NAN]),
        ([pd.Timestamp(1500), pd.NaT], "datetime", [1.5, NAN]),
        ([pd.Timedelta(-1500), pd.NaT], "duration", [-1.5, NAN]),
    ],
)
def test_temporal_lists_and_arrays_are_converted(values, kind, expected):
    X = [[value] for value in values] if isinstance(values, list) else values[:, None]
    table, schema = fit_encoding(X)
    assert schema.columns == (Column(kind),)
    assert_array_equal(to_checked_array(table)[:, 0], expected)
    assert_array_equal(encode_with_schema(X, schema)[:, 0], expected)


def test_categorical_datetimes_are_read_as_datetimes():
    table, schema = fit_encoding(pd.DataFrame({"a": pd.Categorical(DATETIMES)}))
    assert schema.columns == (Column("datetime"),)
    assert_array_equal(to_checked_array(table)[:, 0], [2.75 * DAY, NAN, -0.75 * DAY])


@parametrize_libraries
@parametrize_repeats
def test_small_and_large_batches_round_identically(convert, repeats):
    ticks = np.random.default_rng(0).integers(-(2**62), 2**62, 30)
    extreme_times = np.array([-(10**12), 10**12] * 15).view("M8[s]")
    source = pa.table({"a": ticks.view("M8[ns]"), "b": ticks.view("m8[ns]"), "c": extreme_times})
    table, schema = fit_encoding(source)
    assert_array_equal(to_checked_array(table)[:, 0], [int(tick) / 1000 for tick in ticks])
    new_data = encode_with_schema(convert(repeat_rows(source, repeats)), schema)
    assert_array_equal(new_data, np.tile(to_checked_array(table), (repeats, 1)))


@parametrize_libraries
@parametrize_repeats
def test_dates_and_datetimes_convert_to_each_other(convert, repeats):
    dates, datetimes = (convert(make_mixed_table(values, repeats)) for values in (DATES, DATETIMES))
    assert_array_equal(encode_with_schema(datetimes, fit_encoding(dates)[1])[:3, 0], [2, NAN, -1])
    assert_array_equal(
        encode_with_schema(dates, fit_encoding(datetimes)[1])[:3, 0], [2 * DAY, NAN, -DAY]
    )


def test_time_zones_compare_as_instants():
    ambiguous_time = datetime(2025, 10, 26, 1, 30, tzinfo=ZoneInfo("Europe/London"))
    datetimes = [ambiguous_time, ambiguous_time.replace(fold=1)]
    expected = [[value.timestamp() * 1e6] for value in datetimes]
    table, schema = fit_encoding([[value] for value in datetimes])
    assert schema.columns[0].time_zone == "Europe/London"
    assert to_checked_array(table).tolist() == expected
    other_zone = [[value.astimezone(timezone(-timedelta(hours=3.5)))] for value in datetimes]
    assert encode_with_schema(other_zone, schema).tolist() == expected
    assert fit_encoding(other_zone)[1].columns[0].time_zone == "-03:30"
    assert fit_encoding([[ambiguous_time], other_zone[1]])[1].columns[0].time_zone == "UTC"


@parametrize_libraries
@parametrize_repeats
@pytest.mark.parametrize(
    ("fitted", "new_data", "message"),
    [
        (DATETIMES, [datetime(2025, 1, 1, tzinfo=UTC)], "datetimes with a .* without a time zone"),
        ([datetime(2025, 1, 1, tzinfo=UTC)], DATETIMES, "datetimes without .* with a time zone"),
        (DATETIMES, DURATIONS, "durations, .* datetimes"),
        (DATES, [20000], "numbers, .* dates"),
        (DATES, ["2025-01-01"], "text, .* dates"),
        ([1.0], DATES, "dates, .* numbers"),
    ],
)
def test_temporal_kind_mismatch_raises(convert, repeats, fitted, new_data, message):
    with pytest.raises(ValueError, match=f"Column 'a' of X holds {message}"):
        encode_with_schema(
            convert(make_mixed_table(new_data, repeats)), fit_encoding(make_mixed_table(fitted))[1]
        )


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.array([[2**60], [2**60 + 1]], "M8[ns]"), "precision"),
        (np.array([[2**60], [2**60 + 1]], "M8[us]"), "precision"),
        ([[pd.Timestamp(2**60)], [pd.Timestamp(2**60 + 1)]], "precision"),
        (np.array([[1]], "m8[M]"), "months"),
        ([[DATES[0]], ["soon"]], "mixes"),
        ([[DATETIMES[0]], [datetime(2025, 1, 1, tzinfo=UTC)]], "mixes"),
    ],
)
def test_invalid_temporal_column_raises(X, message):
    with pytest.raises(ValueError, match=f"Column 0 of X .*{message}"):
        fit_encoding(X)
