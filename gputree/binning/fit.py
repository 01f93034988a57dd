"""Fitting of bins: the regular bins of a column are the leaves of a tree on that column alone.

*Regular* values are neither missing nor special.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree.binning.edges import Constraint, choose_edges, grow_bin_tree
from gputree.data.schema import Column
from gputree.data.table import Table, for_each_column
from gputree.model.bins import (
    MIN_SIZE_RANGE,
    BinMapping,
    BinningTarget,
    Bins,
    Trend,
    compute_unit_variance,
)
from gputree.model.predict import apply
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array
from gputree_kernels.criteria import LIMIT_MARGIN

_NO_VALUES, _NO_BINS = np.empty(0), np.empty(0, np.intp)


class ColumnBinningSpec(NamedTuple):
    """The binning parameters of one column. Values are encoded as in the `Table`."""

    column: Column
    special_values: Array
    cuts: Array | None
    category_groups: list[Array]  # The codes of each group that the user specified.
    max_bins: int
    constraint: Constraint
    narrow_float: type[np.floating] | None  # The input's dtype, if it is float32 or float16.


class BinningParams(NamedTuple):
    """The inputs common to all columns. The arrays are on the host, and no weight is 0."""

    targets: Array  # int32 with 1 for an event, or float64.
    weights: Array | None
    min_bin_fraction: float  # Of the total weight, including missing and special values.

    @property
    def is_binary(self) -> bool:
        return bool(self.targets.dtype == np.int32)


def bin_columns(
    table: Table, specs: list[ColumnBinningSpec], params: BinningParams, n_jobs: int | None
) -> list[Bins]:
    """Fit the bins of each column of `table`, by the corresponding element of `specs`."""
    exponent = 0
    if not params.is_binary:  # Rescale, since squared targets could overflow or underflow.
        exponent = math.frexp(np.abs(params.targets).max())[1]
        params = params._replace(targets=np.ldexp(params.targets, -exponent))
    has_frequency_weights = params.weights is not None and not (params.weights % 1).any()
    target = BinningTarget.from_targets(params.targets, params.weights, params.is_binary)
    if any(spec.constraint == "adaptive" for spec in specs):
        variance = compute_unit_variance(params.targets, params.weights, has_frequency_weights)
        target = target._replace(unit_variance=variance)
    bins_by_column: dict[int, Bins] = {}

    def bin_column(index: int, values: Array, n_threads: int) -> None:
        bin_mapping, trend, n_grown = _fit_bin_mapping(
            values, specs[index], params, target, n_threads
        )
        statistics = target.compute_bin_statistics(bin_mapping, values, trend)
        statistics = statistics._replace(
            means=np.ldexp(statistics.means, exponent),
            woe=np.ldexp(statistics.woe, exponent),
            iv=np.ldexp(statistics.iv, exponent),
        )
        is_small = _find_small_bins(
            statistics.weights if has_frequency_weights else statistics.n_samples,
            params.min_bin_fraction,
        )
        if n_grown > 1:
            is_small[bin_mapping.n_regular - n_grown : bin_mapping.n_regular] = False
        statistics.woe[is_small] = statistics.iv[is_small] = 0.0
        bins_by_column[index] = Bins.from_trend(bin_mapping, statistics, trend)

    for_each_column(table, bin_column, n_jobs)
    return [bins_by_column[index] for index in range(len(specs))]


def _find_small_bins(sizes: Array, min_fraction: float) -> Array:
    """Return whether each bin has too few rows to estimate its weight of evidence."""
    return sizes < np.clip(min_fraction * sizes.sum() * LIMIT_MARGIN, *MIN_SIZE_RANGE)


def _fit_bin_mapping(
    values: Array,
    spec: ColumnBinningSpec,
    params: BinningParams,
    target: BinningTarget,
    n_threads: int,
) -> tuple[BinMapping, Trend | None, int]:
    """Return the bin mapping of one column, its trend, and the number of bins that a tree grew.

    Those are the last regular bins. If there are several, they satisfy `min_samples_leaf`.
    """
    column, specified_values, edges = spec.column, spec.special_values, spec.cuts
    special_values, special_indices = _expand_special_values(specified_values, values, spec)
    is_ungrouped, tree, trend = values == values, None, None
    for value in special_values:
        is_ungrouped &= values != value
    if groups := spec.category_groups:
        is_ungrouped &= ~np.isin(values, np.concatenate(groups))
    if edges is None and is_ungrouped.any():
        rows = None if is_ungrouped.all() else np.flatnonzero(is_ungrouped)
        config = _make_training_config(values, rows, spec, params)
        if column.n_categories:
            tree = grow_bin_tree(config, n_threads)
        else:
            target = target if rows is None else target.take(rows)
            edges, trend, _ = choose_edges(config, target, spec.constraint, n_threads)
    edges = _NO_VALUES if edges is None else edges
    n_ungrouped = tree.n_leaves if tree else 0 if groups else len(edges) + 1
    n_regular, n_grown = len(groups) + n_ungrouped, n_ungrouped if spec.cuts is None else 0
    if not column.is_categorical:
        special_bins = n_regular + special_indices
        if spec.cuts is not None:
            aliases, alias_bins = _find_edge_aliases(edges, values, spec)
            is_new = ~np.isin(aliases, special_values)
            special_values = np.append(special_values, aliases[is_new])
            special_bins = np.append(special_bins, alias_bins[is_new])
        arrays = edges, special_values, special_bins, _NO_BINS
        return BinMapping(n_regular, len(specified_values), *arrays), trend, n_grown
    codes = np.arange(max(column.codes, default=-1) + 1, dtype=values.dtype)
    category_bins = len(groups) + (_rank_leaves(tree, codes) if tree else edges.searchsorted(codes))
    for bin_index, group in enumerate(groups):
        category_bins[group] = bin_index
    category_bins[specified_values.astype(np.intp)] = n_regular + np.arange(len(specified_values))
    arrays = _NO_VALUES, _NO_VALUES, _NO_BINS, category_bins
    return BinMapping(n_regular, len(specified_values), *arrays), trend, n_grown


def _round_to_input(numbers: Array, values: Array, spec: ColumnBinningSpec) -> tuple[Array, Array]:
    """Return `numbers` as a narrow input holds them, and the decimals that those print as.

    A float64 column may arrive as float32 in `transform`. Its numbers are rounded too, unless the
    result could be a distinct float64 value: a short decimal, or one of `values`.
    """
    if spec.column.kind != "number":
        return numbers, numbers
    with np.errstate(over="ignore"):
        narrow = numbers.astype(spec.narrow_float or np.float32)
    rounded, printed = narrow.astype(np.float64), narrow.astype(str).astype(np.float64)
    is_rounded = np.isfinite(rounded)
    if spec.narrow_float is None:
        for index, number in enumerate(rounded):
            is_rounded[index] &= float(f"{number:.15g}") != number and number not in values
    return np.where(is_rounded, rounded, numbers), np.where(is_rounded, printed, numbers)


def _find_edge_aliases(edges: Array, values: Array, spec: ColumnBinningSpec) -> tuple[Array, Array]:
    """Return the values that print on the other side of an edge, and the bins that they print in.

    For example, float32's 0.3 is 0.3000000119, and belongs below an edge at 0.3.
    """
    rounded, printed = _round_to_input(edges, values, spec)
    rounded, indices = np.unique(rounded, return_index=True)
    bins = edges.searchsorted(printed[indices])
    differs = bins != edges.searchsorted(rounded)
    return rounded[differs], bins[differs]


def _expand_special_values(
    specified_values: Array, values: Array, spec: ColumnBinningSpec
) -> tuple[Array, Array]:
    """Return the special values and their rounded aliases, and each one's special bin index."""
    rounded, _ = _round_to_input(specified_values, values, spec)
    first_indices = np.unique(rounded, return_index=True)[1]
    inexact = first_indices[~np.isin(rounded[first_indices], specified_values)]
    return np.append(specified_values, rounded[inexact]), np.append(
        np.arange(len(specified_values)), inexact
    )


def _make_training_config(
    values: Array, rows: Array | None, spec: ColumnBinningSpec, params: BinningParams
) -> TrainingConfig:
    targets, weights, weight_fraction = params.targets, params.weights, 1.0
    if rows is not None:
        values, targets, weight_fraction = values[rows], targets[rows], len(rows) / len(values)
        if weights is not None:
            weights, weight_fraction = weights[rows], weights[rows].sum() / weights.sum()
    n_categories = (spec.column.n_categories,) if spec.column.n_categories else None
    max_leaves = max(spec.max_bins - len(spec.category_groups), 1)
    return TrainingConfig(
        Table((values[:, None],), len(values), 1, n_categories=n_categories),
        targets,
        (2,) if params.is_binary else (),
        weights,
        "entropy" if params.is_binary else "squared_error",
        max_depth=min(max_leaves - 1, len(values)),
        min_samples_split=2,
        min_samples_leaf=1,
        min_weight_fraction_leaf=min(params.min_bin_fraction / weight_fraction, 1.0),
        min_impurity_decrease=0.0,
        max_features=1,
        seed=0,
        max_leaf_nodes=min(max_leaves, len(values) + 1),
    )


def _rank_leaves(tree: Tree, codes: Array) -> Array:
    """Return the rank of each code's leaf, with the leaves sorted by rate or mean."""
    leaves, ranks = np.flatnonzero(tree.is_leaf), np.zeros(tree.node_count, np.intp)
    ranks[leaves[np.argsort(tree.node_values[leaves, -1], kind="stable")]] = np.arange(len(leaves))
    return ranks[apply(tree, Table((codes[:, None],), len(codes), 1), 1)]
