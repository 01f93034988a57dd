"""`gputree scorecard`: bin a file's features, fit a logistic regression, and scale it to points."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

import gputree
from gputree.cli.commands.bin import fit_binner, print_information_values
from gputree.cli.console import (
    InputError,
    format_count,
    format_values,
    print_note,
    print_output,
    show_read_spinner,
    show_spinner,
)
from gputree.cli.dataset import Dataset, read_training_data, split_holdout
from gputree.cli.io.header import find_columns
from gputree.cli.io.write import check_destination
from gputree.cli.options import (
    BinningOptions,
    ColumnRoles,
    FileOptions,
    ReportOptions,
    ScorecardOptions,
)

if TYPE_CHECKING:
    from gputree.binning.scorecard import Scorecard

_EDIT_PATTERN = re.compile(r"(.+):([0-9]+)=(-?[0-9]+(?:\.[0-9]+)?)", re.DOTALL)


def run_scorecard(
    path: Path,
    options: FileOptions,
    roles: ColumnRoles,
    binning: BinningOptions,
    card_options: ScorecardOptions,
    *,
    holdout: float,
    seed: int,
    output: Path | None,
    report_options: ReportOptions | None,
) -> None:
    inputs = [path, *filter(None, [report_options and report_options.stability_path])]
    check_destination(output, *inputs)
    if report_options is not None:
        check_destination(report_options.path, *inputs)
        if output is not None and report_options.path.resolve() == output.resolve():
            raise InputError("--report and --output name the same file.")
    with show_read_spinner(path, background_task=lambda: gputree.TreeBinner):
        data = read_training_data(path, options, roles, "classification")
    if (class_count := data.dataset.y.n_unique()) != 2:
        raise InputError(
            f"A scorecard needs two classes, but the target, {data.dataset.y.name!r}, has "
            f"{format_count(class_count, 'distinct value')}."
        )
    # These need scikit-learn, which is imported by now.
    from gputree.binning.selection import fit_selected_features
    from gputree.cli.commands.report import read_stability_set, write_report

    training, held_out = split_holdout(data.dataset, True, holdout, seed)
    training_file = data.training_file._replace(holdout=holdout, seed=seed)
    binner = fit_binner(data._replace(dataset=training, training_file=training_file), binning)
    names = training.X.columns
    with show_spinner("Fitting"):
        kept = find_columns(
            roles.keep, [column.name for column in training_file.columns], "for --keep"
        )
        is_forced = np.isin(names, kept)
        is_informative = is_forced | (binner.iv_ >= card_options.min_iv) & (binner.iv_ > 0)
        if not is_informative.any():
            raise InputError(
                f"No column has an information value of at least {card_options.min_iv:g}. The "
                f"highest is {binner.iv_.max():.3g}. Lower --min-iv."
            )
        features, logistic = fit_selected_features(
            binner.transform(training.X),
            training.y.to_numpy(),
            training.weights,
            binner.event_,
            np.flatnonzero(is_informative).tolist(),
            is_forced,
        )
    _note_dropped_columns(names, is_informative, features, card_options.min_iv)
    card = binner._select_features(features).scorecard(
        logistic, *card_options.scale, decimals=card_options.decimals
    )
    card = card.replace_points(_parse_edits(card_options.edits, card))
    if output is not None:
        card.save(output)
    print_information_values(binner, training.X, training.y.name)
    training = training._replace(X=training.X[:, features])
    held_out = held_out and held_out._replace(X=held_out.X[:, features])
    _print_card(card, training, held_out)
    if output is not None:
        print_output(f"\nSaved the scorecard as {str(output)!r}.")
    if report_options is not None:
        later = read_stability_set(card, report_options, options)
        write_report(card, training, held_out, report_options, later)


def _note_dropped_columns(
    names: list[str], is_informative: Any, features: list[int], min_iv: float
) -> None:
    has_wrong_sign = is_informative & ~np.isin(np.arange(len(names)), features)
    for is_dropped, cause in (
        (~is_informative, f"an information value below {min_iv:g} (--min-iv)"),
        (has_wrong_sign, "a coefficient of the wrong sign, which suggests collinearity"),
    ):
        if dropped := [names[index] for index in np.flatnonzero(is_dropped)]:
            print_note(f"Dropped {format_values(dropped)} for {cause}. --keep retains a column.")


def _parse_edits(texts: Sequence[str], card: Scorecard) -> dict[str, dict[int, float]]:
    edits: dict[str, dict[int, float]] = {}
    names = list(dict.fromkeys(card["column"]))
    for text in texts:
        if (match := _EDIT_PATTERN.fullmatch(text)) is None:
            raise InputError(f"--set-points must look like age:0=45, not {text!r}.")
        if (name := match[1]) not in names:
            raise InputError(
                f"--set-points names {name!r}, but the scorecard has {format_values(names, 30)}."
            )
        edits.setdefault(name, {})[int(match[2])] = float(match[3])
    return edits


def _print_card(card: Scorecard, training: Dataset, held_out: Dataset | None) -> None:
    from gputree.formatting.result_table import ResultTable
    from gputree.reporting.scorecard.performance import compute_separation

    points, odds, pdo = card.scale_
    print_output(f"\n{card.export('text')}\n")
    print_output(
        f"A score of {points:g} means odds of {odds:g} to 1 against {card.event_!r}, and every "
        f"{pdo:g} points double them.\n"
    )
    rows = []
    for name, dataset in (("training", training), ("held-out", held_out)):
        if dataset is not None:
            is_event = (dataset.y == card.event_).to_numpy()
            metrics = compute_separation(card.score(dataset.X), is_event, dataset.weights)
            rows.append((name, len(is_event), *metrics))
    columns = "samples", "rows", "AUC", "Gini", "KS"
    print_output(
        ResultTable(dict(zip(columns, zip(*rows, strict=True), strict=True))).as_text(None)
    )


def iter_scorecard_columns(
    card: Scorecard, X: pl.DataFrame, explain: bool
) -> Iterator[tuple[str, pl.Series]]:
    """Yield the name and the values of each column that `gputree predict` adds."""
    scores = card.score(X)
    are_integers = (card["points"] % 1 == 0).all() and np.abs(scores).max() < 2**53
    yield "score", pl.Series(scores.astype(np.int64) if are_integers else scores)
    yield f"probability_{card.event_}", pl.Series(card.scale_.compute_event_probabilities(scores))
    if explain:
        for rank, reasons in enumerate(card.compute_reason_codes(X).T, 1):
            yield f"reason_{rank}", pl.Series(reasons.tolist(), dtype=pl.String)
