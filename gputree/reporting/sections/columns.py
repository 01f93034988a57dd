"""Per-feature statistics: permutation importance, and drift by the population stability index."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from gputree.data.table import Table, gather_columns
from gputree.model.predict import compute_leaf_weights
from gputree.reporting.context import ReportContext, ScoredDataset
from gputree.reporting.sections.performance import compute_main_metric
from gputree_kernels.core.arrays import Array

MAX_PERMUTED_FEATURES, N_PERMUTATIONS = 20, 5
MAX_ROWS, MAX_CELLS = 100_000, 20_000_000
_DRIFT_BINS, _MAX_DRIFT_CATEGORIES = 10, 20
_MODERATE_PSI, _LARGE_PSI = 0.1, 0.25  # The customary limits of the population stability index.


class PermutationImportance(NamedTuple):
    feature: int
    mean: float
    std: float


class Drift(NamedTuple):
    psi: float
    status: str
    feature: int | None = None  # None for the segments.
    missing_fractions: tuple[float, ...] = ()  # In the training set and in the held-out set.


def _compute_subsample_size(context: ReportContext) -> int:
    return min(MAX_ROWS, max(MAX_CELLS // len(context.named_tree.columns), 1000))


def compute_permutation_importances(context: ReportContext) -> list[PermutationImportance]:
    """Return the decrease in the main metric when each feature is permuted, largest first."""
    tree, generator = context.named_tree.tree, np.random.default_rng(0)
    dataset = ScoredDataset(
        "", context, context.evaluation_set.data.subsample(_compute_subsample_size(context))
    )
    columns = gather_columns(dataset.data.table, np.arange(tree.n_features))
    table = dataset.data.table._replace(blocks=(columns.T,))

    def compute_score() -> float:
        scores = compute_leaf_weights(tree, table, context.n_jobs) @ context.leaf_scores
        return compute_main_metric(context, scores, dataset.values, dataset.data.weights)

    baseline_score, gains = compute_score(), tree.compute_feature_importances()
    if np.isnan(baseline_score):
        return []
    features = sorted(context.named_tree.used_features, key=lambda feature: -gains[feature])
    importances = []
    for feature in features[:MAX_PERMUTED_FEATURES]:
        original, decreases = columns[feature].copy(), []
        for _ in range(N_PERMUTATIONS):
            generator.shuffle(columns[feature])
            decreases.append(baseline_score - compute_score())
        columns[feature] = original
        mean, std = float(np.mean(decreases)), float(np.std(decreases))
        importances.append(PermutationImportance(feature, mean, std))
    return sorted(importances, key=lambda importance: -importance.mean)


def measure_drift(context: ReportContext) -> list[Drift]:
    """Return the drift of the segments, then of each feature, largest first. It is unweighted."""
    if context.held_out is None:
        return []
    tables = [
        dataset.data.subsample(_compute_subsample_size(context)).table
        for dataset in context.datasets
    ]
    drifts = []
    for feature, (training, held_out) in enumerate(
        zip(*map(Table.get_columns, tables), strict=True)
    ):
        counts = _count_in_shared_bins(
            training, held_out, context.named_tree.columns[feature].is_categorical
        )
        missing_fractions = tuple((counts[:, -1] / counts.sum(axis=1)).tolist())
        drifts.append(
            compute_drift(counts)._replace(feature=feature, missing_fractions=missing_fractions)
        )
    leaves = context.named_tree.tree.is_leaf
    segments = compute_drift(
        _pool_rare_bins(
            np.array([dataset.node_estimates.row_counts[leaves] for dataset in context.datasets])
        )
    )
    return [segments, *sorted(drifts, key=lambda drift: -drift.psi)]


def _count_in_shared_bins(training: Array, held_out: Array, is_categorical: bool) -> Array:
    """Return both sets' counts in the same bins. The last bin holds the missing values."""
    present = [values[values == values].astype(np.float64) for values in (training, held_out)]
    if is_categorical or len(present[0]) == 0:
        bins = [
            values.astype(np.intp) if is_categorical else np.zeros(len(values), np.intp)
            for values in present
        ]
    else:
        quantiles = np.arange(1, _DRIFT_BINS) / _DRIFT_BINS
        edges = np.unique(np.quantile(present[0], quantiles, method="inverted_cdf"))
        if len(distinct := np.unique(present[0])) <= _DRIFT_BINS:
            edges = np.union1d(distinct, np.nextafter(distinct, -np.inf))
        bins = [np.searchsorted(edges, values) for values in present]
    n_bins = 1 + max(values.max(initial=0) for values in bins)
    counts = _pool_rare_bins(np.array([np.bincount(values, minlength=n_bins) for values in bins]))
    return np.column_stack([counts, [len(training), len(held_out)] - counts.sum(axis=1)])


def _pool_rare_bins(counts: Array) -> Array:
    """Merge all but the `_MAX_DRIFT_CATEGORIES` largest bins into one."""
    counts = counts[:, np.argsort(-counts.sum(axis=0), kind="stable")]
    return np.column_stack(
        [counts[:, :_MAX_DRIFT_CATEGORIES], counts[:, _MAX_DRIFT_CATEGORIES:].sum(axis=1)]
    )


def compute_drift(counts: Array) -> Drift:
    """Return the PSI of `counts`. It is stable if sampling noise explains it, as in small sets."""
    counts = counts[:, counts.any(axis=0)]
    sizes = counts.sum(axis=1, keepdims=True)
    training, held_out = np.maximum(counts, 0.5) / sizes  # 0.5 avoids log(0).
    psi = float((held_out - training) @ np.log(held_out / training))
    critical_value = chdtri(max(counts.shape[1] - 1, 1), 0.001) * (1 / sizes).sum()
    if psi < max(_MODERATE_PSI, critical_value):
        return Drift(psi, "stable")
    return Drift(psi, "moderate" if psi < _LARGE_PSI else "large")
