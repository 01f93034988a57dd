"""Each variant of a file gives the same table as the clean file, or an error with the cause."""

import csv
import io
import re
from collections import Counter
from datetime import UTC, date, datetime

import numpy as np
import openpyxl
import polars as pl
import pytest

from gputree.cli.console import InputError
from gputree.cli.dataset import read_training_data
from gputree.cli.io.read import read_file
from gputree.cli.options import ColumnRoles, FileOptions
from gputree.cli.parsing.columns import ColumnReader
from gputree.data.schema import Column

CLEAN = """\
zip,income,rate,home,opened,owner
01234,5200,0.125,rent,2021-03-14,true
90210,61000,1.5,自有,2020-12-01,false
00501,1234567,12.25,rent,2019-01-30,true
10001,,3.75,,2022-07-04,false
10002,-4400,2.5,rent,2022-07-25,false
"""
EXPECTED = {
    "zip": ["01234", "90210", "00501", "10001", "10002"],
    "income": [5200, 61000, 1234567, None, -4400],
    "rate": [0.125, 1.5, 12.25, 3.75, 2.5],
    "home": ["rent", "自有", "rent", None, "rent"],
    "opened": [
        date(*day)
        for day in [(2021, 3, 14), (2020, 12, 1), (2019, 1, 30), (2022, 7, 4), (2022, 7, 25)]
    ],
    "owner": [True, False, True, False, False],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ISO_DATE = r"(\d{4})-(\d\d)-(\d\d)"
FILE_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("5200", "5.200").replace("1234567", "1.234.567"),
    "thousands points that only other columns explain": EUROPEAN.replace("5200", "5.200"),
    "thousands spaces": EUROPEAN.replace("1234567", "1\xa0234\xa0567"),
    "thousands commas": CLEAN.replace("5200", '"5,200"'),
    "accounting": CLEAN.replace("-4400", "($4400)").replace("5200", '"$5,200.00"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("true\n", "true\n\n  \n,,,,,\n") + "\n\n",
    "title": "Loans, 2024\n\n" + EUROPEAN,
    "padded title": "Loans,,,,,\nExported,today,,,,\n,,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "title with quotes": '"Big" loans\n' + CLEAN,
    "title with one quote": 'Loans for 5" pipes\n\n\n' + EUROPEAN,
    "title of several lines": '"Loans\n\nof 2024"\n\n  \n' + CLEAN,
    "titles with commas": "Loans, 2024\nBerlin, Germany\nDraft, internal\n" + EUROPEAN,
    "line break in the header": '\ufeff"\nzip\n"' + CLEAN.removeprefix("zip"),
    "quoted header": '\ufeff"zip"' + CLEAN.removeprefix("zip"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the header only": CLEAN.replace("owner", "owner,,"),
    "letter case": CLEAN.replace("true", "TRUE"),
    "totals": CLEAN + "Total,1296367,20.125,,,\n",
    "day first": re.sub(ISO_DATE, r"\3/\2/\1", CLEAN),
    "month first": re.sub(ISO_DATE, r"\2/\3/\1", CLEAN),
    "dotted dates": re.sub(ISO_DATE, r"\3.\2.\1", CLEAN),
    "Chinese dates": re.sub(ISO_DATE, r"\1年\2月\3日", CLEAN),
    "month names": CLEAN.replace("2021-03-14", "14 March 2021").replace(
        "2019-01-30", '"Jan 30, 2019"'
    ),
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, encoding="utf-8"):
        path = tmp_path / "a [table]*.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write_file


def read_typed_columns(path, **options):
    """Return the inferred columns, which must not depend on the reader converting floats."""
    options, tables = FileOptions(**options), []
    for text_columns in ((), None):
        table = read_file(path, options, text_columns)
        reader = ColumnReader(table, options)
        tables.append({name: reader.read_inferred(name).to_list() for name in table.frame.columns})
        if table.separator is None or pl.Float64 not in table.frame.dtypes:
            break
    assert tables[0] == tables[-1]
    return tables[0]


def make_csv(*cells, separator=","):
    """Return a CSV file with `cells` as column x, and a text column y."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "y"), *((cell, "k") for cell in cells)])
    return text.getvalue()


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_equals_the_clean_table(write_file, variant):
    assert read_typed_columns(write_file(FILE_VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_non_utf8_file_requires_encoding_option(write_file, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read_typed_columns(write_file(CLEAN, encoding))
    assert read_typed_columns(write_file(CLEAN, encoding), encoding=encoding) == EXPECTED


def test_parquet_and_workbook_equal_the_clean_table(tmp_path, capsys):
    pl.DataFrame(EXPECTED).write_parquet(tmp_path / "[t].PARQUET")
    assert read_typed_columns(tmp_path / "[t].PARQUET") == EXPECTED

    workbook = openpyxl.Workbook()
    workbook.active.append(["A cover"])
    sheet, rows = workbook.create_sheet("Loans"), list(zip(*EXPECTED.values(), strict=True))
    for row in (["Loans"], [], list(EXPECTED), *rows[:2], [], *rows[2:]):
        sheet.append([None, *row])
    sheet["C8"] = "NA"
    workbook.save(tmp_path / "t.xlsx")
    assert read_typed_columns(tmp_path / "t.xlsx", sheet="Loans") == EXPECTED
    with pytest.raises(InputError, match="no rows"):
        read_typed_columns(tmp_path / "t.xlsx")
    assert "--sheet selects another: 'Loans'" in capsys.readouterr().err


def test_workbook_merged_cells_and_error_values(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["region", "x"], ["north", 0.1 + 2e-12], [None, "#N/A"], ["south", "#DIV/0!"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "t.xlsx")
    table = read_typed_columns(tmp_path / "t.xlsx", missing_values=["#DIV/0!"])
    assert table == {"region": ["north", "north", "south"], "x": [0.1 + 2e-12, None, None]}


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_content_that_mismatches_the_extension_raises(tmp_path, name):
    (tmp_path / name).write_text(CLEAN, encoding="utf-8")
    with pytest.raises(InputError, match="is not a readable"):
        read_typed_columns(tmp_path / name)


@pytest.mark.parametrize("seed", range(8))
def test_random_cells_round_trip_through_csv_writer(write_file, seed):
    rng = np.random.default_rng(seed)
    fragments = np.array(["a", "b c", '"', "\n", ",", ";", "#", "'", "\\", "é"])
    words = ["w" + "".join(rng.choice(fragments, rng.integers(3))) + "w" for _ in range(300)]
    numbers = rng.standard_normal(300) * 10.0 ** rng.integers(-20, 20, 300)
    separator, mark = [(",", "."), (";", ","), ("\t", ","), ("|", ".")][seed % 4]
    written = [repr(number).replace(".", mark) for number in numbers.tolist()]
    text = io.StringIO()
    rows = [("word", "n", "m"), *zip(words, written, written, strict=True)]
    csv.writer(text, delimiter=separator).writerows(rows)
    assert read_typed_columns(write_file(text.getvalue())) == {
        "word": words,
        "n": [*numbers],
        "m": [*numbers],
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.3%", "7 %"], [0.123, 0.07]),
        (["\N{MINUS SIGN}3", "4-", "\N{FULLWIDTH DIGIT ONE}"], [-3, -4, 1]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1", "?", "-", "None", "-inf"], [1, None, None, None, -np.inf]),
        (["None", "Brick", "-", "NA"], ["None", "Brick", "-", None]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["0.5"] * 300 + ["NA", " 2 ", "1e3"], [0.5] * 300 + [None, 2, 1000]),
        (["0.5"] * 300 + ["?", "(2)"], [0.5] * 300 + [None, -2]),
        (["01.5", "02"], [1.5, 2]),
        ([str(2**60), str(2**60 + 1)], [2**60, 2**60 + 1]),
        (["1" * 20, "1" * 19 + "2"], ["1" * 20, "1" * 19 + "2"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["1/31/2024 1:05 PM", "2/1/2024"], [datetime(2024, 1, 31, 13, 5), datetime(2024, 2, 1)]),
        (
            ["2024-01-01T00:30:00.25-01:30", "2024-01-01 02:00Z"],
            [datetime(2024, 1, 1, 2, 0, 0, 250_000, UTC), datetime(2024, 1, 1, 2, tzinfo=UTC)],
        ),
    ],
)
def test_formatted_values_are_parsed(write_file, cells, expected):
    assert read_typed_columns(write_file(make_csv(*cells)))["x"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("^x$,y\n1,2\n", "Rename the column"),
        ("x,y,x\n1,2,3\n", "repeats 'x'"),
        ("x,y,z\n" + "1,2,3\n" * 300 + "1,2\n1,2,3\n", "Line 302 has fewer cells"),
        ("x;y\n" + "1;2\n" * 9 + "1;2;3\n1;2\n", "Line 11 has more cells"),
        ('x,y\n1,2\n"3,4\n5,6\n', "Line 3 has a quotation mark"),
        (make_csv(*range(30_000), "about 5"), "'about 5' in row 30,001 .* not a number"),
        (make_csv(*[0.5, 2] * 15_000, "about 5"), "'about 5' in row 30,001 .* not a number"),
        ("x,y\n" + "1.5,2\n" * 300 + "1.5\n", "Line 302 has fewer cells"),
        (make_csv(1, 2, *["unknown"] * 9), "'unknown' in row 3"),
        (make_csv("1.5", "2.5", "3,5"), "'3,5' in row 3"),
        (make_csv(1, 2, "10²"), "'10²' in row 3"),
        (make_csv("1,234", "567"), "--decimal"),
        (make_csv("1.234", "567", separator=";"), "--decimal"),
        (make_csv("5%", "0.07"), "mixes units"),
        (make_csv("$5", "€7"), "mixes units"),
        (make_csv(*(f"{n} kg" for n in range(30))), "with a unit"),
        (make_csv("01/02/2024", "03/04/2024"), "--dates dmy or --dates mdy"),
        (make_csv("2024-01-01", "2024-01-02", "2024-02-30"), "'2024-02-30' in row 3 .* not a date"),
        (make_csv("2024-01-01 10:00Z", "2024-01-01 10:00"), "time zone"),
        ("Title\n\nx,y\n1,2\n3,4\n5,6,7\n1,2\n", "Line 6 has more cells"),
        (make_csv("950 €", "1.200 €", "59.900 €", separator="\t"), "'1.200 €'.*--decimal"),
        (make_csv("$1.200", "$59.900"), "--decimal"),
        (make_csv("950", "1.200", separator="|"), "--decimal"),
        (make_csv("1/15/55", "3/20/81"), "'1/15/55'.*two-digit year.*--min-year"),
        (make_csv("20-Mar-81", "15-Jan-62"), "'15-Jan-62'.*--min-year"),
        (make_csv("Mar 20 81", "Jan 15 62"), "'Jan 15 62'.*--min-year"),
        (make_csv("24.01.31", "23.12.05"), "--dates dmy or --dates ymd"),
        ("4,4,a\n1,2,b\n", "repeats '4'.*--no-header"),
    ],
    ids=range(30),
)
def test_malformed_or_ambiguous_file_raises(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_typed_columns(write_file(text))


def test_options_resolve_ambiguous_values(write_file):
    assert read_typed_columns(write_file(make_csv("1,234")), decimal_mark=",")["x"] == [1.234]
    assert read_typed_columns(write_file(make_csv("1,234")), decimal_mark=".")["x"] == [1234]
    assert read_typed_columns(write_file(make_csv("01/02/2024")), date_order="mdy")["x"] == [
        date(2024, 1, 2)
    ]
    assert read_typed_columns(write_file(make_csv(1, 2, "#DIV/0!")), missing_values=["#DIV/0!"])[
        "x"
    ] == [1, 2, None]
    assert read_typed_columns(write_file("x:y\n1:2\n"), separator=":") == {"x": [1], "y": [2]}


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("1/15/55", {"min_year": 1930}, date(1955, 1, 15)),
        ("1/15/29", {"min_year": 1930}, date(2029, 1, 15)),
        ("1/15/75", {"min_year": 2000}, date(2075, 1, 15)),
        ("1/15/75", {}, date(1975, 1, 15)),
        ("1/15/24", {}, date(2024, 1, 15)),
        ("15-Jan-62", {"min_year": 1930}, date(1962, 1, 15)),
        ("Jan 15 62", {"min_year": 1930}, date(1962, 1, 15)),
        ("March 3, 81", {}, date(1981, 3, 3)),
        ("24.01.31", {"date_order": "ymd"}, date(2024, 1, 31)),
        ("31.01.24", {"date_order": "dmy"}, date(2024, 1, 31)),
    ],
)
def test_two_digit_year_follows_min_year_and_date_order(write_file, cell, options, expected):
    assert read_typed_columns(write_file(make_csv(cell)), **options)["x"] == [expected]


def test_exact_text_reads_na_as_a_category_but_not_among_numbers(write_file, capsys):
    path = write_file("region,x\nNA,1\nEU,NA\n,3\n")
    assert read_typed_columns(path, exact_text=True) == {
        "region": ["NA", "EU", None],
        "x": [1, None, 3],
    }
    assert read_typed_columns(path)["region"] == [None, "EU", None]
    assert "--exact-text reads 'NA' as a category" in capsys.readouterr().err


def test_blank_option_applies_to_typed_numbers(tmp_path):
    pl.DataFrame({"x": [1, -999], "z": [-999.0, 0.5]}).write_parquet(tmp_path / "t.parquet")
    actual = read_typed_columns(tmp_path / "t.parquet", missing_values=["-999", "none"])
    assert actual == {"x": [1, None], "z": [None, 0.5]}


def test_no_header_reads_the_first_row_as_data(write_file, tmp_path):
    expected = {f"column_{n}": values for n, values in enumerate(EXPECTED.values(), 1)}
    body = CLEAN.partition("\n")[2]
    for text in (body, "\ufeff\n" + body, body.replace("\n", ",\n")):
        assert read_typed_columns(write_file(text), has_header=False) == expected
    workbook = openpyxl.Workbook()
    for row in zip(*EXPECTED.values(), strict=True):
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_typed_columns(tmp_path / "t.xlsx", has_header=False) == expected


def test_arff_attributes_keep_their_declared_types(tmp_path):
    path = tmp_path / "t.ARFF"
    header = (
        "% A comment\n@RELATION loans\n@attribute 'home type' {'no home', 自有, NA}\n"
        "@attribute grade {1,2}\n@ATTRIBUTE size INTEGER\n@attribute note string\n"
        '@attribute date date "yyyy-MM-dd"\n\n@data\n'
    )
    rows = "'no home',1,2.5,'a, b',2024-01-31\n自有,2,?,?,?\n{0 NA, 3 c, 4 2020-02-01}\n"
    path.write_text(header + rows, encoding="utf-8")
    assert read_typed_columns(path) == {
        "home type": ["no home", "自有", "NA"],
        "grade": ["1", "2", "1"],
        "size": [2.5, None, 0],
        "note": ["a, b", None, "c"],
        "date": [date(2024, 1, 31), None, date(2020, 2, 1)],
    }
    path.write_text(header + "castle,1,2,a,?\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"ARFF file.*castle.*line 10"):
        read_typed_columns(path)


@pytest.mark.parametrize("name", ["t.libsvm", "a1a", "t.txt"])
def test_libsvm_absent_values_are_zero(tmp_path, name):
    path = tmp_path / name
    path.write_text("+1 1:0.5 7:-2e1 \n-1 3:1.234 # comment\n+1\n")
    features = {"feature_1": [0.5, 0, 0], "feature_3": [0, 1.234, 0], "feature_7": [-20, 0, 0]}
    assert read_typed_columns(path) == {"label": [1, -1, 1], **features}
    path.write_text("+1 1:0.5\n-1 x:y\n")
    with pytest.raises(InputError, match="not a readable LibSVM file"):
        read_typed_columns(path)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"AA": 40, "Aa": 40, "aa": 40}, {"AA": 40, "Aa": 40, "aa": 40}),
        ({"AA": 81, "Aa": 18, "aa": 1}, {"AA": 81, "Aa": 18, "aa": 1}),
        ({"m": 1, "M": 1}, {"m": 1, "M": 1}),
        ({"rent": 90, "Rent": 8, "RENT.": 2}, {"rent": 100}),
        ({"rent": 50, "rent ": 50}, {"rent": 100}),
    ],
)
def test_only_a_rare_spelling_is_merged(write_file, counts, expected):
    X = load_training_input(write_file(make_csv(*Counter(counts).elements()))).dataset.X
    assert Counter(X["x"]) == expected


def test_mixed_numbers_and_text_print_a_note(write_file, capsys):
    assert read_typed_columns(write_file(make_csv(1, 2, *"abcdefg")))["x"] == [*"12abcdefg"]
    assert "holds both numbers and text" in capsys.readouterr().err


def test_unnamed_workbook_column_that_starts_late_is_kept(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["x"], *[[1]] * 300, [2, 7]):
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_typed_columns(tmp_path / "t.xlsx")["column 2"] == [None] * 300 + [7]


def test_empty_line_in_single_column_file_is_missing(write_file):
    assert read_typed_columns(write_file("x\n1\n\n3\n\n")) == {"x": [1, None, 3]}
    assert read_typed_columns(write_file("\n1\n3\n"), has_header=False) == {
        "column_1": [None, 1, 3]
    }


def test_category_named_total_is_not_a_totals_row(write_file):
    assert read_typed_columns(write_file("loss,x\npartial,1\npartial,2\ntotal,9\n"))["x"] == [
        1,
        2,
        9,
    ]


def load_training_input(path, target="y", task=None, options=FileOptions(), **roles):  # noqa: B008
    return read_training_data(path, options, ColumnRoles(target, **roles), task)


def test_id_columns_are_dropped_unless_kept(write_file, capsys):
    rows = [f"{n},C{n * 7},{n * 13},{n * n},{n / 7},{n % 3},{n % 2}" for n in range(30)]
    path = write_file("\n".join([",code,customerId,paid,ratio,shop_id,y", *rows]))
    assert load_training_input(path).dataset.X.columns == ["paid", "ratio", "shop_id"]
    assert capsys.readouterr().err.count("looks like an ID") == 3
    selected = load_training_input(path, keep=["CODE"], drop=["paid"])
    assert selected.dataset.X.columns == ["code", "ratio", "shop_id"]


@pytest.mark.parametrize(
    ("cells", "task"),
    [
        (["a", "b"], "classification"),
        (["true", "false"], "classification"),
        (["0.0", "1.0", "2.0"] * 3, "classification"),
        ([100, 250, 400], "regression"),
        ([0.5, 1.5] * 9, "regression"),
        ([*range(11)] * 3, "regression"),
    ],
)
def test_task_is_inferred_from_the_target(write_file, cells, task):
    assert load_training_input(write_file(make_csv(*cells)), target="x").task == task


def test_spellings_are_merged_unless_exact_text(write_file, capsys):
    cells = ["Café", "Cafe\N{COMBINING ACUTE ACCENT}", "CAFÉ", "tea"]
    assert load_training_input(write_file(make_csv(*cells))).dataset.X["x"].to_list() == [
        "Café"
    ] * 3 + ["tea"]
    assert "read 'CAFÉ' as 'Café'" in capsys.readouterr().err
    exact = load_training_input(write_file(make_csv(*cells)), options=FileOptions(exact_text=True))
    assert exact.dataset.X["x"].to_list() == ["Café", "Café", "CAFÉ", "tea"]


def test_categorical_option_preserves_decimal_text(write_file):
    path = write_file("grade_no,y\n" + "1.1,a\n1.10,b\n" * 3)
    assert load_training_input(path, categorical=["Grade No"]).dataset.X["grade_no"][
        :2
    ].to_list() == [
        "1.1",
        "1.10",
    ]


def test_rows_with_missing_target_are_dropped(write_file, capsys):
    data = load_training_input(write_file("x,w,y\n1,4,a\n2,5,NA\n3,6,b\n"), weight="w").dataset
    assert (data.X["x"].to_list(), data.weights.tolist()) == ([1, 3], [4, 6])
    assert "1 row with a missing target" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("categories", "cells", "expected"),
    [
        (("1", "2", "3+"), ["2", "1"], ["2", "1"]),
        (("00501", "10001"), ["501", "10001"], ["00501", "10001"]),
        (("01", "001"), ["1", "001"], ["1", "001"]),
        (("NA", "EU"), ["NA", "eu", "N/A"], ["NA", "EU", None]),
        (("ab", "AB"), ["AB", "ab", "Ab"], ["AB", "ab", "Ab"]),
        ((1, 2), ["2.0", "1", "x"], [2, 1, None]),
        ((False, True), ["TRUE", "0"], [True, False]),
        ((1, "a"), ["a", "1", ""], ["a", 1, None]),
    ],
)
def test_categories_are_read_in_their_training_types(write_file, categories, cells, expected):
    reader = ColumnReader(read_file(write_file(make_csv(*cells)), FileOptions()), FileOptions())
    fitted = Column("category", categories, tuple(range(len(categories))))
    assert reader.read_as_fitted("x", fitted).to_list() == expected
