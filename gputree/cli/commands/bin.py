"""`gputree bin`: bin each feature of a file, and print its information value."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import gputree
from gputree.cli.commands.fit import fit_with_cli_errors
from gputree.cli.console import (
    InputError,
    format_count,
    format_values,
    print_note,
    print_output,
    show_read_spinner,
    show_spinner,
)
from gputree.cli.dataset import TrainingInput, read_training_data
from gputree.cli.io.header import find_columns
from gputree.cli.io.write import check_destination
from gputree.cli.options import BinningOptions, ColumnRoles, FileOptions
from gputree.cli.parsing.labels import find_class_label
from gputree.cli.parsing.numbers import find_ambiguous_numbers, parse_numbers
from gputree.data.notation import DecimalMark
from gputree.data.schema import ColumnFormat

_OPTION_NAMES = {"category_groups": "--group", "monotonic": "A trend option"}


def run_bin(
    path: Path,
    options: FileOptions,
    roles: ColumnRoles,
    binning: BinningOptions,
    *,
    encode: str,
    output: Path | None,
) -> None:
    check_destination(output, path)
    with show_read_spinner(path, background_task=lambda: gputree.TreeBinner):
        data = read_training_data(path, options, roles, None)
    binner = fit_binner(data, binning).set_params(encode=encode)
    if output is not None:
        binner.save(output)
    print_information_values(binner, data.dataset.X, data.dataset.y.name)
    print_output(f"\n{binner.export('text')}")
    if output is not None:
        print_output(f"\nSaved the bins as {str(output)!r}.")


def fit_binner(data: TrainingInput, binning: BinningOptions) -> Any:
    X, y = data.dataset.X, data.dataset.y
    parameters = dict(binning.parameters)
    if "event" in parameters:
        parameters["event"] = find_class_label(
            parameters["event"], y.unique().sort(), "--event", "the target's values"
        )
    if binning.max_bins:
        parameters["max_bins"] = _parse_max_bins(binning.max_bins, X)
    formats = {column.name: column for column in data.training_file.columns}
    has_decimal_commas = any(column.decimal_mark == "," for column in formats.values())
    mark: DecimalMark = "," if has_decimal_commas else "."
    with show_spinner("Binning"):
        binner = gputree.TreeBinner(
            monotonic=_collect_constraints(data, binning),
            special_values=[
                value for text in binning.special for value in _parse_special_value(text, mark)
            ],
            cuts=dict(_parse_cuts(text, X, formats) for text in binning.cuts),
            category_groups=_parse_groups(binning.group, data),
            categorical_features=data.categorical_features or "from_dtype",
            **parameters,
        )
        fit_with_cli_errors(binner, data.dataset, _OPTION_NAMES)
        binner.schema_ = data.annotate_schema(binner.schema_)
    special_rows = (
        feature_bins.statistics.n_samples[feature_bins.divisions.n_regular : -1]
        for feature_bins in binner.bins_
    )
    if binning.special and not any(map(np.any, special_rows)):
        print_note(f"No column holds {format_values(binning.special)}, which --special names.")
    return binner


def _collect_constraints(data: TrainingInput, binning: BinningOptions) -> dict[str, Any]:
    """Return the binner's `monotonic`, with an element for each column."""
    names = data.dataset.X.columns
    constraints: dict[str, Any] = {
        name: direction
        for name, direction in zip(names, data.monotonic_cst, strict=True)
        if direction
    }
    for trend, requested in (("peak", binning.peak), ("valley", binning.valley)):
        for name in find_columns(requested, names, f"for --{trend}"):
            if constraints.setdefault(name, trend) != trend:
                raise InputError(f"--{trend} names {name!r}, which already has another trend.")
    default = {None: "adaptive", True: "auto", False: None}[binning.monotonic]
    return dict.fromkeys(names, default) | constraints


def _parse_max_bins(texts: Sequence[str], X: pl.DataFrame) -> dict[str, int]:
    common_limit, limits = None, {}
    for text in texts:
        name, equals_sign, count = text.rpartition("=")
        if not (count.strip().isdecimal() and int(count) >= 2):
            raise InputError(
                f"--max-bins must be an integer of at least 2, or look like age=4, not {text!r}."
            )
        if equals_sign:
            limits[find_columns([name], X.columns, "for --max-bins")[0]] = int(count)
        else:
            common_limit = int(count)
    return limits if common_limit is None else dict.fromkeys(X.columns, common_limit) | limits


def _parse_groups(texts: Sequence[str], data: TrainingInput) -> dict[str, list[list[Any]]]:
    """Return `category_groups`. Categories are CSV fields, spelled as in the file."""
    X, groups = data.dataset.X, defaultdict(list)
    for text in texts:
        name, _, fields = text.partition("=")
        if not fields:
            raise InputError(f"--group must look like purpose=car,boat, not {text!r}.")
        (name,) = find_columns([name], X.columns, "for --group")
        if name not in data.categorical_features:
            raise InputError(f"--group names {name!r}, which needs --categorical, or else --cuts.")
        categories = {str(value): value for value in X[name].drop_nulls().unique()}
        categories |= data.spellings.get(name, {})
        (values,) = csv.reader([fields], skipinitialspace=True)
        groups[name].append([categories.get(value, value) for value in values])
    return dict(groups)


def _parse_special_value(text: str, file_mark: DecimalMark) -> list[Any]:
    """Return `text` as a category, and as a number too if it is one, preferring `file_mark`."""
    for mark in (file_mark, "."):
        if (number := parse_numbers(pl.Series([text.strip()]), mark).item()) is not None:
            return [text, float(number)]
    return [text]


def _parse_numeric_edges(edges: pl.Series, column_format: ColumnFormat) -> pl.Series:
    """Parse `edges` with the decimal mark ".". Raises if `column_format` implies another value."""
    numbers, name = parse_numbers(edges, ".").cast(pl.Float64), column_format.name
    if column_format.decimal_mark == "," and len(ambiguous := find_ambiguous_numbers(edges)):
        raise InputError(
            f"--cuts edge {ambiguous[0]!r} is ambiguous, since '.' groups thousands in column "
            f"{name!r}. Write {ambiguous[0].replace('.', '')} for thousands, or {ambiguous[0]}0 "
            "for decimals."
        )
    is_percentage = edges.str.contains("%")
    if column_format.unit not in ("%", None) and is_percentage.any():
        raise InputError(
            f"--cuts edge {edges.filter(is_percentage)[0]!r} has the unit '%', but column "
            f"{name!r} does not."
        )
    lacks_unit = ~is_percentage & (numbers.abs() > 1)
    if column_format.unit == "%" and lacks_unit.any():
        edge = edges.filter(lacks_unit)[0]
        raise InputError(
            f"--cuts edge {edge!r} has no unit, but column {name!r} has the unit '%'. "
            f"Write a percentage, such as {edge}%."
        )
    return numbers


def _parse_cuts(
    text: str, X: pl.DataFrame, formats: dict[str, ColumnFormat]
) -> tuple[str, list[Any]]:
    name, equals_sign, edges_text = text.rpartition("=")
    if not equals_sign:
        raise InputError(f"--cuts must look like age=25,40,60, not {text!r}.")
    (name,) = find_columns([name], X.columns, "for --cuts")
    edges = pl.Series(edges_text.split(",")).str.strip_chars()
    if X[name].dtype.is_numeric():
        edges = _parse_numeric_edges(edges, formats[name])
    elif X[name].dtype in (pl.Date, pl.Datetime):
        edges = edges.str.to_date("%Y-%m-%d", strict=False).cast(X[name].dtype)
    if edges.has_nulls():
        raise InputError(f"--cuts edges {edges_text!r} are not all values of column {name!r}.")
    return name, edges.to_list()


def print_information_values(binner: Any, X: pl.DataFrame, target: str) -> None:
    from gputree.formatting.result_table import ResultTable

    statistic = "the mean" if binner.classes_ is None else f"the rate of {binner.event_!r}"
    print_output(
        f"Binned {format_count(X.width, 'column')} by {statistic} in {target!r}, on "
        f"{format_count(X.height, 'row')}.\n"
    )
    order = np.argsort(-binner.iv_, kind="stable")
    print_output(
        ResultTable({"column": binner.feature_names_in_[order], "iv": binner.iv_[order]}).as_text(
            None
        )
    )
