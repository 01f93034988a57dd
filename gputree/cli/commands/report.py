"""`gputree report`: write the HTML report of a saved tree or scorecard and its data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import gputree
from gputree.cli.commands.export import find_class
from gputree.cli.console import (
    InputError,
    format_count,
    format_values,
    print_note,
    print_output,
    show_spinner,
)
from gputree.cli.dataset import (
    Dataset,
    assign_column_names,
    drop_missing_targets,
    read_model_features,
    split_holdout,
)
from gputree.cli.io.header import find_columns
from gputree.cli.io.read import read_file
from gputree.cli.io.write import check_destination
from gputree.cli.options import DEFAULT_HOLDOUT, ColumnRoles, FileOptions, ReportOptions
from gputree.cli.parsing.columns import ColumnReader
from gputree.cli.parsing.numbers import downcast_to_integers
from gputree.data.encoding import read_prediction_table
from gputree.data.schema import Column, TrainingFile
from gputree_kernels.core.arrays import Array


def run_report(
    model_path: Path,
    path: Path,
    options: FileOptions,
    report_options: ReportOptions,
    *,
    eval_path: Path | None,
    target: str | None,
    weight: str | None,
    holdout: float | None,
    seed: int | None,
) -> None:
    """`target`, `weight`, `holdout` and `seed` default to those that `fit` stored in the model."""
    optional_inputs = filter(None, [eval_path, report_options.stability_path])
    check_destination(report_options.path, model_path, path, *optional_inputs)
    with show_spinner(f"Reading {path.name!r}"):
        model = gputree.load(model_path)
        if hasattr(model, "scale_"):
            if report_options.label is not None:
                raise InputError("--label does not apply to a scorecard, whose event is fixed.")
        elif not hasattr(model, "tree_") or model.n_outputs_ > 1:
            raise InputError(
                "gputree report requires a single tree with one output, or a scorecard."
            )
        elif report_options.stability_path is not None:
            raise InputError("--stability-set requires a scorecard. For a tree, use --eval-set.")
        stored = model.schema_.training_file or TrainingFile((), "", holdout=DEFAULT_HOLDOUT)
        roles = ColumnRoles(target or stored.target, weight or stored.weight)
        if not roles.target:
            raise InputError("The model does not store its target column. Pass --target.")
        holdout = stored.holdout if holdout is None else holdout
        seed = stored.seed if seed is None else seed
        training, held_out = _restore_holdout_split(
            model, _read_dataset(model, path, options, roles), holdout, seed
        )
        if eval_path is not None:
            held_out = _read_dataset(model, eval_path, options, roles)
        later = read_stability_set(model, report_options, options)
    write_report(model, training, held_out, report_options, later)


def read_stability_set(
    model: Any, report_options: ReportOptions, options: FileOptions
) -> pl.DataFrame | None:
    if report_options.stability_path is None:
        return None
    table = read_file(report_options.stability_path, options)
    return read_model_features(model, assign_column_names(model.schema_, table, options), options)


def write_report(
    model: Any,
    training: Dataset,
    held_out: Dataset | None,
    report_options: ReportOptions,
    stability_set: pl.DataFrame | None = None,
) -> None:
    label = None if report_options.label is None else find_class(model, report_options.label)
    X, y, weights = training.get_fit_arguments()
    with show_spinner("Writing the report"):
        gputree.report(
            model,
            X,
            y,
            report_options.path,
            held_out and held_out.get_fit_arguments(),
            report_options.lang,
            label=label,
            sample_weight=weights,
            stability_set=stability_set,
        )
    print_output(f"Wrote the report to {str(report_options.path)!r}.")


def _read_dataset(model: Any, path: Path, options: FileOptions, roles: ColumnRoles) -> Dataset:
    table = assign_column_names(model.schema_, read_file(path, options), options)
    reader = ColumnReader(table, options, model.schema_.training_file)
    names, weights = table.frame.columns, None
    (target,) = find_columns([roles.target], names, "for --target")
    non_features = [
        target,
        *find_columns([roles.weight] if roles.weight else [], names, "for --weight"),
    ]
    if roles.weight:
        weights = reader.read_numeric(non_features[1])
    if hasattr(model, "classes_"):
        y = _read_classes(reader, target, model.classes_.tolist())
    else:
        y = reader.read_numeric(target).cast(pl.Float64).fill_nan(None)
    if y.count() == 0:
        raise InputError(f"The target, {target!r}, is missing in every row of {str(path)!r}.")
    X = read_model_features(
        model, table._replace(frame=table.frame.drop(non_features)), options, include_unused=True
    )
    return drop_missing_targets(X, y, weights)


def read_training_split(
    model: Any, path: Path, options: FileOptions, stored: TrainingFile
) -> tuple[Dataset, Dataset | None]:
    """Read `path` for `model`, and split off the samples that `gputree fit` held out."""
    dataset = _read_dataset(model, path, options, ColumnRoles(stored.target, stored.weight))
    return _restore_holdout_split(model, dataset, stored.holdout, stored.seed)


def _read_classes(reader: ColumnReader, name: str, classes: list[Any]) -> pl.Series:
    if reader.parser.get_training_format(name).is_integer:  # Training parsed it as numbers.
        numbers = reader.read_numeric(name)
        y = values = downcast_to_integers(
            numbers.fill_nan(None) if numbers.dtype.is_float() else numbers
        )
    else:
        values = reader.read_categorical(name)
        fitted = Column("category", tuple(classes), tuple(range(len(classes))))
        y = reader.read_as_fitted(name, fitted, report_unseen=False)
    is_missing = (values.fill_nan(None) if values.dtype.is_float() else values).is_null()
    known_classes = pl.Series(classes).cast(y.dtype, strict=False).implode()
    is_known = y.is_in(known_classes).fill_null(False) if y.count() else y.is_not_null()
    if len(unknown := values.filter(~(is_known | is_missing))):
        raise InputError(
            f"The target, {name!r}, holds {format_values([unknown[0]])}, which is not one of "
            f"the model's classes: {format_values(classes)}. Fix it, or pass it to --blank."
        )
    return y


def _restore_holdout_split(
    model: Any, dataset: Dataset, fraction: float, seed: int
) -> tuple[Dataset, Dataset | None]:
    """Return the training and held-out sets of `gputree fit`, or else `dataset` and None."""
    training, held_out = split_holdout(dataset, hasattr(model, "classes_"), fraction, seed)
    if hasattr(model, "tree_"):
        command, matches_counts, row_counts = (
            "fit",
            _matches_node_counts,
            model.tree_.n_node_samples[:1],
        )
    else:
        command, matches_counts = "scorecard", _matches_bin_counts
        row_counts = model.bins_[0].statistics.n_samples
    if held_out and matches_counts(model, *training.get_fit_arguments()):
        print_note(
            f"Found the {format_count(len(held_out.y), 'row')} that gputree {command} held out."
        )
        return training, held_out
    if len(dataset.y) > row_counts.sum():
        print_note(
            f"All the file's rows count as training rows. If gputree {command} held some out, "
            "pass the same --holdout, --seed and --weight."
        )
    return dataset, None


def _matches_node_counts(model: Any, X: pl.DataFrame, y: pl.Series, weights: Array | None) -> bool:
    """Return whether each node gets as many samples as in training.

    The weights matter, as they determine the branch fractions under `missing="fractional"`.
    """
    classes = model._get_classes_per_output()
    weights = model._apply_class_weights(
        classes, model._match_targets(y, len(y), classes, 1), weights
    )
    counts = model.recalibrate(X, y, weights).tree_.n_node_samples
    return np.allclose(counts, model.tree_.n_node_samples, rtol=1e-9, atol=1e-6)


def _matches_bin_counts(model: Any, X: pl.DataFrame, y: pl.Series, weights: Array | None) -> bool:
    """Return whether each bin of a scorecard gets as many samples as in training."""
    table = read_prediction_table(
        X if weights is None else X.filter(weights > 0), model.schema_, ""
    )
    for (feature, *_), bins in zip(model._features, model._iter_bin_indices(table), strict=True):
        expected = model.bins_[feature].statistics.n_samples
        if not np.array_equal(np.bincount(bins, minlength=len(expected)), expected):
            return False
    return True
