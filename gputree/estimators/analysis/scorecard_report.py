"""Reading the data that the HTML report of a scorecard needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.binning.scorecard import Scorecard
from gputree.data.adapters.vectors import read_values
from gputree.data.table import take_rows
from gputree.data.weights import read_sample_weights
from gputree.estimators.analysis.report_inputs import (
    count_training_categories,
    get_target_name,
    prefix_errors,
    read_eval_set,
)
from gputree.reporting.disclosure import MIN_CELL_SIZE
from gputree.reporting.scorecard.context import Samples, ScorecardContext
from gputree_kernels.core.arrays import Array, to_host


def build_scorecard_context(
    card: Scorecard, X: Any, y: Any, sample_weight: Any, eval_set: Any, stability_set: Any
) -> ScorecardContext:
    def read_labelled(X: Any, y: Any, sample_weight: Any = None) -> Samples:
        table, _, weights = _read_unlabelled(card, X)
        is_event = _read_outcomes(card, y, table.n_rows)
        if sample_weight is not None:
            weights = to_host(read_sample_weights(sample_weight, table.n_rows))
        if not weights.all():
            rows = np.flatnonzero(weights)
            table, is_event, weights = take_rows(table, rows), is_event[rows], weights[rows]
        return Samples(table, is_event, weights / weights.max())

    samples = {"training": read_labelled(X, y, sample_weight)}
    if (row_count := samples["training"].table.n_rows) < MIN_CELL_SIZE:
        raise ValueError(
            f"A scorecard's report needs at least {MIN_CELL_SIZE} samples, but X has {row_count}."
        )
    if eval_set is not None:
        samples["held_out"] = read_eval_set(read_labelled, eval_set)
    if stability_set is not None:
        with prefix_errors("stability_set"):
            samples["later"] = _read_unlabelled(card, stability_set)
    category_counts = count_training_categories(card.schema_, card._trained_count, X, sample_weight)
    return ScorecardContext(card, samples, category_counts, get_target_name(y, 0))


def _read_unlabelled(card: Scorecard, X: Any) -> Samples:
    table = card._read_table(X)
    table = table._replace(blocks=tuple(map(to_host, table.blocks)))
    return Samples(table, None, np.ones(table.n_rows))


def _read_outcomes(card: Scorecard, y: Any, row_count: int) -> Array:
    """Return whether each label of `y` is the scorecard's event."""
    if y is None:
        raise ValueError("y is None. Pass samples without outcomes as stability_set.")
    labels = to_host(read_values(y, "y")).ravel().tolist()
    if len(labels) != row_count:
        raise ValueError(f"y has {len(labels):,} values, but X has {row_count:,} rows.")
    classes = card.classes_.tolist()
    is_event_by_label = {label: label == card.event_ for label in classes}
    try:
        return np.fromiter(map(is_event_by_label.__getitem__, labels), bool, row_count)
    except KeyError as error:
        raise ValueError(f"y holds {error}, which is not one of the classes {classes}.") from None
