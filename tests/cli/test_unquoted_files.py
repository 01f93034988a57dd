"""The fast paths for unquoted text give the same results and errors as the general ones."""

import io
import random

import polars as pl
import pytest

from gputree.cli.console import InputError
from gputree.cli.io import delimited
from gputree.cli.io.csv_output import write_csv
from gputree.cli.options import FileOptions

CELLS = ["1", "-2.5", "", " ", "a b", "é", "NA", "#", "\\", "'", "\ufeff"]
FAULTS = [b",", b"\n", b"\r", b'"', b"\xff", b"\n\n", b",\n", b"\0"]


def make_content(generator):
    rows = [",".join(generator.choices(CELLS, k=3)) for _ in range(generator.randint(0, 6))]
    header = generator.choice(["a,b,c", '"a","b,x",c', "\ufeffa,b,c", "Title\n\na,b,c"])
    newline = generator.choice(["\n", "\r\n"])
    content = bytearray((newline.join([header, *rows]) + generator.choice(["", newline])).encode())
    for _ in range(generator.choice([0, 0, 1, 2])):
        index = generator.randint(len(header), len(content))
        content[index : index + generator.randint(0, 1)] = generator.choice(FAULTS)
    return bytes(content)


def read_or_get_error(path):
    try:
        names, columns, _ = delimited.read_delimited(
            path, FileOptions(separator=","), lambda _: True
        )
    except InputError as error:
        return str(error).partition(":")[0]
    return names, [column.to_list() for column in columns]


def compare_readers(path, content):
    path.write_bytes(content)
    actual = read_or_get_error(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_try_read_unquoted", lambda *_: None)
        assert actual == read_or_get_error(path), content


def test_random_files(tmp_path):
    for seed in range(15):
        compare_readers(tmp_path / "table.csv", make_content(random.Random(seed)))


@pytest.mark.parametrize(
    "rows", [b"1,2,3,\n4,5\n", b"1,2\n3,4,5,\n", b"1,2\n3,4,5,", b"1,2,3,,\n\n"]
)
def test_long_line_does_not_compensate_for_a_short_one(rows, tmp_path):
    compare_readers(tmp_path / "table.csv", b"a,b,c\n" + b"1,2,3\n" * 300 + rows)


def test_plain_file_takes_the_fast_path(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(b"a,b\r\n1,\r\nx,2")
    assert delimited._try_read_unquoted(path, ",", 2, ["a,b\n"]).rows() == [("1", None), ("x", "2")]


@pytest.mark.parametrize("cell", ["x", "1,5", "\t1", "1\n", " 1", "1\r", '"', ""])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_output_quotes_exactly_the_cells_that_need_it(cell, separator):
    table, file = pl.DataFrame({"a": ["1", cell, None], "b": [0.5, None, 1]}), io.BytesIO()
    write_csv(table, file, separator, allow_bom=False)
    escaped = table.with_columns(pl.col("a").str.replace("^\t", "'\t"))
    assert file.getvalue().decode() == escaped.write_csv(separator=separator)
