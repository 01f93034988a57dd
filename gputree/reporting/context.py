"""The tree and data sets of a report, and the statistics of any group of their samples.

A sample's *value* is its target or, for a classifier, 1 if it has the positive class and else 0.
Its *score* is the tree's prediction of that value. With `missing="fractional"`, a sample reaches
several leaves, each with a *fraction* of its weight.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gputree.data.schema import Category
from gputree.data.table import Table, take_rows
from gputree.formatting.estimates import (
    NodeEstimates,
    compute_t_interval,
    compute_wilson_interval,
    divide_or_nan,
)
from gputree.formatting.named_tree import NamedTree
from gputree.inspection.paths import count_node_rows, get_path_rows
from gputree.model.predict import compute_leaf_weights
from gputree.model.pruning.collapse import compute_retained_mask
from gputree.reporting.disclosure import MIN_CELL_SIZE, suppress_complements
from gputree_kernels.core.arrays import Array
from gputree_kernels.predict.tree_ops import sum_subtrees


class Dataset(NamedTuple):
    """Samples in host memory, each with a positive weight."""

    table: Table
    targets: Array  # A column per output.
    weights: Array  # The sample weights.
    fit_weights: Array  # The sample weights times the class weights.

    def subsample(self, max_rows: int) -> Dataset:
        """Return at most `max_rows` random rows, the same in every run."""
        if self.table.n_rows <= max_rows:
            return self
        generator = np.random.default_rng(0)
        return self.take_rows(np.sort(generator.choice(self.table.n_rows, max_rows, replace=False)))

    def take_rows(self, indices: Array) -> Dataset:
        return Dataset(
            take_rows(self.table, indices),
            self.targets[indices],
            self.weights[indices],
            self.fit_weights[indices],
        )


@dataclass(frozen=True)
class ScoredDataset:
    """The training or held-out set, with its leaf assignments and scores."""

    name: str  # "training" or "held_out"
    context: ReportContext
    data: Dataset

    @cached_property
    def values(self) -> Array:
        targets = self.data.targets[:, self.context.output]
        positive_class = self.context.positive_class
        return np.asarray(
            targets if positive_class is None else targets == positive_class, np.float64
        )

    @cached_property
    def mean(self) -> float:
        if self.context.has_too_few_rows:
            return np.nan
        return float(np.average(self.values, weights=self.data.weights * self.included_fractions))

    @cached_property
    def leaf_weights(self) -> csr_array:
        """A sparse matrix of samples by nodes: the fraction of each sample in each leaf."""
        return compute_leaf_weights(
            self.context.named_tree.tree, self.data.table, self.context.n_jobs
        )

    @cached_property
    def row_indices(self) -> Array:
        """The sample index of each stored element of `leaf_weights`."""
        return get_path_rows(self.leaf_weights)

    @cached_property
    def scores(self) -> Array:
        return self.leaf_weights @ self.context.leaf_scores

    @cached_property
    def is_suppressed(self) -> Array:
        """Per node, whether the page withholds its mean."""
        tree = self.context.named_tree.tree
        row_counts = count_node_rows(tree, self.leaf_weights)
        is_small = self.context.is_small_node | (row_counts < MIN_CELL_SIZE)
        if self is self.context.training and self.context.positive_class is None:
            return suppress_complements(tree, row_counts, is_small)
        return is_small

    @cached_property
    def included_fractions(self) -> Array:
        """Per sample, the fraction that counts in `mean` and `estimate_groups`.

        Leaves without a published ancestor are excluded: the overall mean would disclose them.
        """
        has_no_published_ancestor = compute_retained_mask(
            self.context.named_tree.tree, ~self.is_suppressed
        )
        return (1 - self.leaf_weights @ (has_no_published_ancestor & self.is_suppressed)).clip(0)

    @cached_property
    def without_small_leaves(self) -> ScoredDataset | None:
        """The samples whose scores may be shown, or None if they are too few."""
        indices = np.flatnonzero(
            self.leaf_weights @ self.context.is_small_node.astype(np.float64) == 0
        )
        if len(indices) == len(self.values):
            return self
        if len(indices) < MIN_CELL_SIZE:
            return None
        return ScoredDataset(self.name, self.context, self.data.take_rows(indices))

    @cached_property
    def node_estimates(self) -> NodeEstimates:
        """Observed statistics per node. A suppressed node has only `row_counts` and `fraction`."""
        tree, leaf_weights = self.context.named_tree.tree, self.leaf_weights
        sums = self._compute_group_sums(
            leaf_weights.indices, tree.node_count, self.row_indices, leaf_weights.data
        )
        sum_subtrees(tree.parent, sums)
        return self._compute_estimates(sums, self.data.weights.sum(), self.is_suppressed)

    def estimate_groups(
        self,
        groups: Array,
        n_groups: int,
        rows: Array | slice = slice(None),
        fractions: Array | float = 1.0,
    ) -> NodeEstimates:
        """Return statistics per group. Sample `rows[i]` adds `fractions[i]` to group `groups[i]`.

        A group of fewer than `MIN_CELL_SIZE` samples has only `row_counts` and `fraction`.
        """
        sums = self._compute_group_sums(
            groups, n_groups, rows, fractions * self.included_fractions[rows]
        )
        total_weight = (self.data.weights * self.included_fractions).sum()
        return self._compute_estimates(sums, total_weight, sums[:, 0] < MIN_CELL_SIZE)

    @property
    def _target_offset(self) -> float:
        return self.mean if self.context.positive_class is None else 0.0

    def _compute_group_sums(
        self, groups: Array, n_groups: int, rows: Array | slice, fractions: Array
    ) -> Array:
        weights, deviations = self.data.weights[rows], self.values[rows] - self._target_offset
        terms = (
            np.ones(len(deviations)),
            weights,
            weights**2,
            weights * deviations,
            weights * deviations**2,
        )
        return np.stack([np.bincount(groups, fractions * term, n_groups) for term in terms], axis=1)

    def _compute_estimates(
        self, sums: Array, total_weight: float, is_suppressed: Array
    ) -> NodeEstimates:
        row_counts, weight, squared_weight, deviation_sum, squared_deviation_sum = sums.T
        effective_size = divide_or_nan(weight**2, squared_weight)  # Kish's effective sample size.
        mean_deviation = np.where(is_suppressed, np.nan, divide_or_nan(deviation_sum, weight))
        mean = mean_deviation + self._target_offset
        if self.context.positive_class is None:
            low, high = compute_t_interval(
                mean,
                (divide_or_nan(squared_deviation_sum, weight) - mean_deviation**2).clip(0),
                effective_size,
            )
        else:
            low, high = compute_wilson_interval(mean := mean.clip(0, 1), effective_size)
        lift = divide_or_nan(
            mean, np.asarray(self.mean if self.context.has_nonnegative_values else 0.0)
        )
        return NodeEstimates(
            row_counts, divide_or_nan(weight, np.asarray(total_weight)), mean, low, high, lift
        )


class ReportContext:
    """The tree, its training and held-out sets, and the output and class that are reported."""

    def __init__(
        self,
        named_tree: NamedTree,
        training: Dataset,
        held_out: Dataset | None,
        *,
        category_counts: Mapping[int, Mapping[Category, float]],
        target: str,
        label: object,
        output: int,
        n_jobs: int | None,
    ) -> None:
        self.named_tree, self.target, self.output, self.n_jobs = named_tree, target, output, n_jobs
        self.category_counts = category_counts  # Training samples, by feature and category.
        self.is_small_node = named_tree.tree.n_node_samples < MIN_CELL_SIZE
        self.has_too_few_rows = bool(self.is_small_node[0]) or training.table.n_rows < MIN_CELL_SIZE
        self.has_too_few_held_out = held_out is not None and held_out.table.n_rows < MIN_CELL_SIZE
        if self.has_too_few_held_out or self.has_too_few_rows:
            held_out = None
        self.training = ScoredDataset("training", self, training)
        self.held_out = None if held_out is None else ScoredDataset("held_out", self, held_out)
        self.datasets = [self.training, *filter(None, [self.held_out])]
        self.evaluation_set = self.datasets[-1]  # The held-out set, or else the training set.
        self.positive_class = named_tree.resolve_class(label, output)
        is_undetermined = label is None and named_tree.positive_index is None
        if named_tree.classes and is_undetermined and named_tree.classes[output] != [0, 1]:
            is_candidate = self.class_fractions > 0
            if np.count_nonzero(self.class_counts >= MIN_CELL_SIZE) > 1:
                is_candidate = self.class_counts >= MIN_CELL_SIZE
            fractions = np.where(is_candidate, self.class_fractions, np.inf)
            self.positive_class = int(np.flatnonzero(fractions == fractions.min())[-1])

    def is_class_withheld(self, index: int) -> bool:
        """Return whether the class is too rare to name. The labels 0 and 1 disclose nothing."""
        is_rare = bool(self.class_counts[index] < MIN_CELL_SIZE)
        return is_rare and self.named_tree.classes[self.output] != [0, 1]

    @cached_property
    def class_counts(self) -> Array:
        n_classes = len(self.named_tree.classes[self.output])
        return np.bincount(self.training.data.targets[:, self.output], minlength=n_classes)

    @cached_property
    def class_fractions(self) -> Array:
        data, n_classes = self.training.data, len(self.named_tree.classes[self.output])
        totals = np.bincount(data.targets[:, self.output], data.weights, n_classes)
        return totals / totals.sum()

    @cached_property
    def leaf_scores(self) -> Array:
        """The score of each node, indexed by node ID."""
        if self.positive_class is None:
            return self.named_tree.get_predictions(self.output)
        return self.named_tree.get_class_probabilities(self.output, self.positive_class)

    @cached_property
    def has_nonnegative_values(self) -> bool:
        """Whether no value is negative, which lifts and gains require."""
        return all(dataset.values.min() >= 0 for dataset in self.datasets)


def assign_quantile_bins(values: Array, max_bins: int) -> Array:
    """Return each value's bin, of up to `max_bins` of similar size. Equal values share a bin."""
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= max_bins:
        return inverse
    midranks = (np.cumsum(counts) - counts / 2) / len(values)
    return np.unique((midranks * max_bins).astype(np.intp), return_inverse=True)[1][inverse]
