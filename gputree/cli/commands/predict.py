"""`gputree predict`: write a file's rows, in order, with the predictions as added columns."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import gputree
from gputree.cli.console import InputError, show_read_spinner, show_spinner
from gputree.cli.io.csv_output import write_csv
from gputree.cli.io.read import PARQUET_SUFFIXES, make_unique_name, read_file
from gputree.cli.io.write import check_destination, open_destination
from gputree.cli.offsets import make_offset_arguments, read_model_offsets
from gputree.cli.options import FileOptions
from gputree_kernels.core.arrays import Array

MAX_LISTED_CLASSES = 20  # With more, only the predicted class's probability is written.
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_MAX_PROBABILITIES_PER_BATCH = 2**24


def run_predict(
    model_path: Path,
    path: Path,
    options: FileOptions,
    *,
    explain: bool,
    offset: str | None,
    no_offset: bool,
    output: Path | None,
) -> None:
    if no_offset and offset is not None:
        raise InputError("Pass --offset or --no-offset, not both.")
    check_destination(output, model_path, path)
    suffix = ".csv" if output is None else output.suffix.lower()
    if suffix not in (*_SEPARATORS, *PARQUET_SUFFIXES):
        raise InputError("The name of the output must end in .csv, .tsv or .parquet.")
    with show_read_spinner(path, background_task=lambda: gputree.load(model_path)) as loading:
        table = read_file(path, options, keeps_sparse=not (offset or options.missing_values))
        model = loading.result()
        # This module imports Numba, so it waits for the background thread.
        from gputree.cli.dataset import (
            assign_column_names,
            read_model_features,
            read_sparse_features,
        )

        X: Any = read_sparse_features(model, table)
        if X is None:
            table = assign_column_names(model.schema_, table.make_dense(), options)
            X = read_model_features(model, table, options)
        offsets = None if no_offset else read_model_offsets(model, table, options, offset)
    with show_spinner("Predicting"):
        columns = table.frame.to_dict()
        for name, values in _iter_output_columns(model, X, offsets, explain):
            columns[make_unique_name(name, columns)] = values
        frame = pl.DataFrame(columns)
    with open_destination(output) as file:
        if suffix in PARQUET_SUFFIXES:
            frame.write_parquet(file, compression_level=1)
        else:
            write_csv(frame, file, _SEPARATORS[suffix], allow_bom=output is not None)


def _iter_output_columns(
    model: Any, X: pl.DataFrame, offsets: Array | None, explain: bool
) -> Iterator[tuple[str, pl.Series]]:
    """Yield the name and the values of each column to add."""
    if hasattr(model, "scale_"):
        from gputree.cli.commands.scorecard import iter_scorecard_columns

        yield from iter_scorecard_columns(model, X, explain)
        return
    if isinstance(model, gputree.TreeBinner):
        yield from _iter_binned_columns(model, X, explain)
        return
    predictions = model.predict(X, **make_offset_arguments(offsets)).reshape(len(X), -1).T
    suffixes = [f"_{output + 1}" * (len(predictions) > 1) for output in range(len(predictions))]
    for suffix, values in zip(suffixes, predictions, strict=True):
        yield f"prediction{suffix}", _to_series(values)
    if hasattr(model, "classes_"):
        yield from _iter_probability_columns(model, X, offsets, suffixes)
    if explain:
        yield "reason", _to_series(model.explain(X))


def _iter_binned_columns(
    binner: Any, X: pl.DataFrame, explain: bool
) -> Iterator[tuple[str, pl.Series]]:
    if explain:
        raise InputError("--explain needs a tree or an ensemble, not a TreeBinner.")
    suffix = {"woe": "_woe", "ordinal": "_bin", "onehot": ""}[binner.encode]
    for name, values in zip(binner.get_feature_names_out(), binner.transform(X).T, strict=True):
        yield name + suffix, pl.Series(values if binner.encode == "woe" else values.astype(int))


def _iter_probability_columns(
    model: Any, X: pl.DataFrame, offsets: Array | None, suffixes: list[str]
) -> Iterator[tuple[str, pl.Series]]:
    classes, batches = model._get_classes_per_output(), []
    batch_size = max(_MAX_PROBABILITIES_PER_BATCH // sum(map(len, classes)), 1)
    for start in range(0, len(X), batch_size):
        batch = X[rows := slice(start, start + batch_size)]
        probabilities = model.predict_proba(batch, **make_offset_arguments(offsets, rows))
        outputs = probabilities if isinstance(probabilities, list) else [probabilities]
        batches.append(
            [
                values
                if values.shape[1] <= MAX_LISTED_CLASSES
                else _select_predicted_probability(model, batch, values)
                for values in outputs
            ]
        )
    for suffix, labels, output_batches in zip(
        suffixes, classes, zip(*batches, strict=True), strict=True
    ):
        probabilities = np.concatenate(output_batches)
        if probabilities.ndim == 1:
            yield f"probability{suffix}", pl.Series(probabilities)
        else:
            for label, values in zip(labels, probabilities.T, strict=True):
                yield f"probability{suffix}_{label}", pl.Series(values)


def _select_predicted_probability(model: Any, X: pl.DataFrame, probabilities: Array) -> Array:
    if not hasattr(model, "tree_") or model.tree_.costs is None:
        return probabilities.max(1)
    return probabilities[np.arange(len(X)), np.searchsorted(model.classes_, model.predict(X))]


def _to_series(values: Array) -> pl.Series:
    if values.dtype.kind in "biuf":
        return pl.Series(values)
    return pl.Series(list(map(str, values)), dtype=pl.String)
