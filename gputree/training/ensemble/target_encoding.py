"""Target encoding of boosting's high-cardinality columns.

A subset search on the gradients would fit each category's noise again in every round. Instead,
the categories are ordered once by their smoothed mean target, and quantized into *ranks*. A
training row gets the rank that its category has without the row's own fold, so a split gains only
what generalizes. A threshold on the ranks is stored as a subset of the categories.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from itertools import starmap
from typing import NamedTuple

import numpy as np

from gputree.data.table import Table
from gputree.model.packed import pack_trees, unpack_trees
from gputree.model.tree import CategoricalSplits, Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.state.host_rows import HostRows
from gputree.training.state.kernel_params import get_category_counts
from gputree_kernels.core.arrays import Array, get_namespace, to_host
from gputree_kernels.split.categorical.chance import MAX_LOW_CARDINALITY
from gputree_kernels.split.histogram.thresholds import BinRanges

N_FOLDS, MAX_RANKS = 5, 128
# A column of k categories keeps the subset search if there are this many rows per k**2.
SUBSET_SEARCH_ROWS = 100
# A column is ignored unless its categories' means differ by this many standard errors.
MIN_Z_SCORE = 2.0
# With `category_encoding="subset"`, a column keeps the subset search if its categories' means are
# mostly signal: if shrinkage leaves this fraction of them, on average over the rows.
MIN_RELIABILITY = 0.5
# A split on a column with more categories omits those that take the branch of missing values.
MAX_FULLY_LISTED = 256
MAX_OFFSET = 30.0  # From their mean.


class ColumnEncoding(NamedTuple):
    ranks: Array  # By code, and last for missing values and unseen categories.
    out_of_fold_ranks: Array  # By row.
    is_reliable: bool = False


class TargetEncoder:
    """Converts tables to ranks, and the trees that grew on them back to categories."""

    def __init__(
        self, config: TrainingConfig, is_enabled: bool, keeps_reliable: bool, has_log_link: bool
    ) -> None:
        self._config, counts = config, get_category_counts(config)
        self._encodings: dict[int, ColumnEncoding] = {}
        if not is_enabled or counts.max() <= MAX_LOW_CARDINALITY:
            return
        rows, columns = HostRows(config), config.table.get_columns()
        targets = _remove_offsets(config, rows, has_log_link)
        folds = rows.assign_folds(N_FOLDS, config.seed + 1)
        is_encoded = SUBSET_SEARCH_ROWS * counts.astype(np.float64) ** 2 > rows.n_global_rows
        for feature in np.flatnonzero(is_encoded & (counts > MAX_LOW_CARDINALITY)).tolist():
            codes = _read_codes(columns[feature], counts[feature])
            encoding = _fit_column(config, rows, targets, folds, codes, counts[feature] + 1)
            if not (keeps_reliable and encoding.is_reliable):
                self._encodings[feature] = encoding

    @property
    def has_reliable_columns(self) -> bool:
        return any(encoding.is_reliable for encoding in self._encodings.values())

    def encode_config(self) -> TrainingConfig:
        """Return the configuration with out-of-fold ranks as numeric columns."""
        config = self._config
        if not self._encodings:
            return config
        ranks = {feature: part.out_of_fold_ranks for feature, part in self._encodings.items()}
        table = self._mark_numeric(_replace_columns(config.table, ranks))
        if (shard := config.shard) and shard.ranges:
            shard = shard._replace(ranges=self._add_rank_bins(shard.ranges))
        return config._replace(table=table, shard=shard)

    def encode_table(self, table: Table) -> Table:
        """Encode rows that are not training rows."""
        if not self._encodings:
            return table
        columns = table.get_columns()
        ranks = {
            feature: ranks[_read_codes(columns[feature], len(ranks) - 1)]
            for feature, (ranks, *_) in self._encodings.items()
        }
        return self._mark_numeric(_replace_columns(table, ranks))

    def make_out_of_fold_table(self, earlier_trees: list[Tree]) -> Table:
        """Return the training table on which a warm start must evaluate `earlier_trees`.

        If they grew on these ranks, their subsets contain the rows' own targets. Each category is
        then replaced by one that has the row's out-of-fold rank.
        """
        table, codes = self._config.table, {}
        for feature, (ranks, out_of_fold_ranks, _) in self._encodings.items():
            if all(self._has_rank_splits(tree, feature) for tree in earlier_trees):
                code_by_rank = np.unique(ranks, return_index=True)[1].astype(np.float64)
                code_by_rank[code_by_rank == len(ranks) - 1] = np.nan
                codes[feature] = code_by_rank[out_of_fold_ranks]
        return _replace_columns(table, codes) if codes else table

    def _has_rank_splits(self, tree: Tree, feature: int) -> bool:
        """Return whether each of the tree's splits on `feature` is a threshold on the ranks."""
        ranks = self._encodings[feature].ranks
        for node in np.flatnonzero(tree.feature == feature).tolist():
            branches = np.full(len(ranks), tree.blank_branch[node])
            np.put(branches, *tree.levels.of(node))
            if ranks[branches == 0].max(initial=0) >= ranks[branches == 1].min(initial=MAX_RANKS):
                return False
        return True

    def decode_trees(self, trees: list[Tree]) -> list[Tree]:
        """Turn the thresholds on ranks into subsets of categories."""
        if not (self._encodings and trees):
            return trees
        return unpack_trees(self._decode_packed_trees(pack_trees(trees)))

    def _decode_packed_trees(self, trees: Tree) -> Tree:
        nodes = np.flatnonzero(np.isin(trees.feature, list(self._encodings)))
        max_left_ranks = np.floor(trees.threshold[nodes]).astype(int).tolist()
        splits = zip(trees.feature[nodes].tolist(), max_left_ranks, strict=True)
        lists = list(starmap(cache(self._list_categories), splits))
        threshold, default_branch = trees.threshold.copy(), trees.blank_branch.copy()
        threshold[nodes], default_branch[nodes] = np.nan, [branch for _, branch in lists]
        listed = np.hstack([np.empty((2, 0), np.int32), *(listed for listed, _ in lists)])
        node_ids = nodes.repeat(np.array([listed.shape[1] for listed, _ in lists], np.intp))
        table = np.hstack([trees.levels, [node_ids, *listed]], dtype=np.int32)
        levels = CategoricalSplits(*table.take(table[0].argsort(kind="stable"), axis=1))
        return replace(trees, threshold=threshold, blank_branch=default_branch, levels=levels)

    def _list_categories(self, feature: int, max_left_rank: int) -> tuple[Array, int]:
        """Return a split's codes and branches as two rows, and the branch of missing values."""
        branches = self._encodings[feature].ranks > max_left_rank
        branches, default_branch = branches[:-1], branches[-1]
        is_listed = (branches != default_branch) | (len(branches) <= MAX_FULLY_LISTED)
        is_listed[np.argmin(is_listed)] = True  # Each branch lists a category if it has one.
        codes = np.flatnonzero(is_listed)
        return np.array([codes, branches[codes]], np.int32), int(default_branch)

    def _mark_numeric(self, table: Table) -> Table:
        counts = get_category_counts(self._config)
        counts[list(self._encodings)] = 0
        return table._replace(n_categories=tuple(counts.tolist()) if counts.any() else None)

    def _add_rank_bins(self, ranges: BinRanges) -> BinRanges:
        """Return the shard's bin ranges, with a bin for each rank of the encoded columns."""
        offsets, *limits = ranges
        numeric_bins = iter(np.split(np.array(limits), offsets[1:-1], axis=1))
        parts = []
        for feature, count in enumerate(get_category_counts(self._config)):
            if feature in self._encodings:
                values = [*range(int(self._encodings[feature].ranks.max()) + 1), np.nan]
                parts.append(np.array([values, values]))
            elif not count:
                parts.append(next(numeric_bins))
        return BinRanges(np.cumsum([0, *(part.shape[1] for part in parts)]), *np.hstack(parts))


def _read_codes(column: Array, missing_code: int) -> Array:
    return np.fmin(to_host(column), np.float64(missing_code)).astype(np.intp)


def _replace_columns(table: Table, columns: dict[int, Array]) -> Table:
    """Return a table that shares its other columns with `table`."""
    xp, blocks, offset = get_namespace(table.blocks[0]), [], 0
    for block in table.blocks:
        start, dtype = 0, block.dtype if block.dtype.kind == "f" else None
        for index in range(block.shape[1]):
            if (values := columns.get(offset + index)) is not None:
                blocks += [block[:, start:index], xp.asarray(values, dtype).reshape(-1, 1)]
                start = index + 1
        blocks.append(block[:, start:])
        offset += block.shape[1]
    return table._replace(blocks=tuple(block for block in blocks if block.shape[1]))


def _remove_offsets(config: TrainingConfig, rows: HostRows, has_log_link: bool) -> Array:
    """Return the targets less what the offsets explain. With a log link, `rows.weights` change."""
    targets = to_host(config.targets)[rows.indices]
    if config.offsets is None or config.is_multiclass:
        return targets
    offsets = config.offsets[rows.indices, 0]
    if not (has_log_link or config.n_classes):
        return targets - offsets  # type: ignore[no-any-return]
    offsets = (offsets - rows.compute_mean(rows.weights * offsets)).clip(-MAX_OFFSET, MAX_OFFSET)
    # The last bit of NumPy's exponential depends on the CPU.
    factors = np.exp(offsets).astype(np.float32).astype(np.float64)
    if config.n_classes:
        odds = factors * (mean := rows.compute_mean(rows.weights * targets))
        return targets - odds / (odds + 1 - mean)  # type: ignore[no-any-return]
    rows.weights = rows.weights * factors / rows.compute_mean(rows.weights * factors)
    return targets / factors  # type: ignore[no-any-return]


def _fit_column(
    config: TrainingConfig,
    rows: HostRows,
    targets: Array,
    folds: Array,
    all_codes: Array,
    n_codes: int,
) -> ColumnEncoding:
    codes = all_codes[rows.indices]
    counts = rows.count_by_group(codes, n_codes)
    residuals = _compute_residuals(config, rows, targets, codes, counts)
    # The principal axis of several classes is chosen to make the categories differ.
    selection_bias = math.sqrt(2 * sum(config.n_classes)) if config.is_multiclass else 0.0
    smoothing = _estimate_smoothing(rows, residuals, codes, counts, MIN_Z_SCORE + selection_bias)
    out_of_fold_ranks = np.zeros(len(all_codes), np.uint8)
    if smoothing is None:
        return ColumnEncoding(np.zeros(n_codes, np.uint8), out_of_fold_ranks)
    sums, weights = (
        rows.sum_by_group(values, folds * n_codes + codes, N_FOLDS * n_codes).reshape(N_FOLDS, -1)
        for values in (residuals, rows.weights)
    )
    means = sums.sum(axis=0) / (weights.sum(axis=0) + smoothing)
    edges = _find_rank_edges(means, counts, min(MAX_RANKS, config.max_bins or MAX_RANKS))
    fold_means = (sums.sum(axis=0) - sums) / (weights.sum(axis=0) - weights + smoothing)
    out_of_fold_ranks[rows.indices] = np.searchsorted(edges, fold_means)[folds, codes]
    is_reliable = (counts * (counts / (counts + smoothing))).sum() >= MIN_RELIABILITY * counts.sum()
    ranks = np.searchsorted(edges, means).astype(np.uint8)
    return ColumnEncoding(ranks, out_of_fold_ranks, bool(is_reliable))


def _compute_residuals(
    config: TrainingConfig, rows: HostRows, targets: Array, codes: Array, counts: Array
) -> Array:
    """Return each row's weight times the deviation of its target from the mean.

    With several classes, the target is the class's coordinate on the categories' principal axis.
    """
    if config.is_multiclass:
        n_classes = config.n_classes[0]
        sums = rows.sum_by_group(rows.weights, codes * n_classes + targets, len(counts) * n_classes)
        sums = sums.reshape(-1, n_classes)
        sums -= np.outer(sums.sum(axis=1), sums.sum(axis=0) / sums.sum())
        scaled = sums / np.sqrt(np.maximum(counts, 1))[:, np.newaxis]
        axis = np.linalg.svd(scaled, full_matrices=False).Vh[0]
        # The sign and the last bits of the axis depend on the LAPACK build.
        axis = axis.round(4)
        targets = (axis * np.sign(axis[np.abs(axis).argmax()]))[targets]
    targets = rows.normalize(targets.astype(np.float64))
    return rows.weights * (targets - rows.compute_mean(rows.weights * targets))


def _estimate_smoothing(
    rows: HostRows, residuals: Array, codes: Array, counts: Array, min_z_score: float
) -> float | None:
    """Return the empirical Bayes weight of the global mean, or None if the categories are noise.

    Products of two residuals of one category estimate the variance between the categories.
    """
    sums = rows.sum_by_group(residuals, codes, len(counts))
    squares = rows.sum_by_group(residuals**2, codes, len(counts))
    variance, counts = squares.sum() / rows.n_global_rows, np.maximum(counts, 1)
    products = ((sums**2 - squares) / counts)[counts > 1].sum()
    if products <= min_z_score * variance * math.sqrt(2 * (1 - 1 / counts).sum()):
        return None
    return max(float(variance * (counts - 1).sum() / products) - 1, 1.0)


def _find_rank_edges(means: Array, counts: Array, max_ranks: int) -> Array:
    """Return thresholds between the distinct `means`, at quantiles of the rows."""
    values, value_indices = np.unique(means, return_inverse=True)
    cumulative = np.bincount(value_indices, counts).cumsum()
    upper = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, max_ranks) / max_ranks)
    upper = np.unique(upper.clip(1)) if len(values) > max_ranks else np.arange(1, len(values))
    edges = (values[upper - 1] + values[upper]) / 2
    return np.where(edges < values[upper], edges, values[upper - 1])
