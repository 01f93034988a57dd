"""The methods that edit the thresholds of a fitted tree, and list a node's competing splits."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from gputree.data.missing import add_features_with_missing
from gputree.data.schema import Schema
from gputree.data.table import Table, take_rows
from gputree.estimators.base.categories import restore_categories
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import FitMetadata
from gputree.estimators.base.parameters import is_integer
from gputree.estimators.base.pruning import PruningMixin
from gputree.estimators.steering.arguments import (
    check_node_ids,
    resolve_min_depths,
    resolve_threshold,
)
from gputree.estimators.steering.competitor_table import tabulate_competitors
from gputree.estimators.steering.thresholds import (
    compute_value_ranges,
    is_within_range,
    remove_unreachable_branches,
    replace_surrogates,
    round_tree_thresholds,
)
from gputree.formatting.named_tree import build_named_tree
from gputree.formatting.result_table import ResultTable
from gputree.model.costs import compute_class_factors, reweigh_bounds
from gputree.model.edits import Edit, mark_nodes
from gputree.model.predict import compute_leaf_weights
from gputree.model.structure import is_threshold_split
from gputree.model.tree import NO_SURROGATES, SurrogateSplits, Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.fit import grow_tree
from gputree.training.tree.steering.competitors import iter_competitors
from gputree.training.tree.steering.node_config import (
    estimate_statistics,
    make_whole_tree_config,
    select_rows,
)
from gputree.training.tree.steering.stumps import find_surrogates
from gputree_kernels.core.arrays import Array, get_namespace, to_host


@expand_docstrings
class EditingMixin(PruningMixin):
    """Derives copies of the estimator with other thresholds."""

    def replace_thresholds(
        self, thresholds: Mapping[int, Any], X: Any, y: Any, sample_weight: Any = None
    ) -> Self:
        """Replace thresholds in a copy of the tree, and estimate its statistics from the samples.

        The changed splits get new surrogates, and keep the default branch of missing values. A
        split below them that can no longer separate any values is removed, which changes the later
        node IDs. `class_weight` applies as in `fit`.

        Parameters
        ----------
        thresholds : dict
            From node ID, as in `splits`, to the greatest value that goes left: a number, a date, a
            datetime, a duration or an ordered category.
        $X $y $sample_weight

        Returns
        -------
        estimator : object
            A copy with the edited tree and the same parameters.
        """
        check_is_fitted(self)
        model = restore_categories(self, X, sample_weight)
        tree = _set_thresholds(model.tree_, thresholds, model.schema_)
        config, nodes = model._read_config(X, y, sample_weight), list(thresholds)
        if tree.missing == "surrogate":
            tree = model._refit_surrogates(tree, nodes, config)
        named_tree = replace(build_named_tree(model), tree=tree)
        ranges = compute_value_ranges(named_tree, config.table, self.n_jobs)
        for node, value in thresholds.items():
            if not is_within_range(tree.threshold[node], ranges[:, node]):
                raise ValueError(
                    f"thresholds[{node}] is {value!r}, which leaves a branch without any value of "
                    f"{named_tree.names[tree.feature[node]]!r} among the samples in that node."
                )
        return model._copy_with_edited_tree(mark_nodes(tree, nodes, Edit.REPLACED), config)

    def round_thresholds(
        self, X: Any, y: Any, significant_digits: int = 2, sample_weight: Any = None
    ) -> Self:
        """Round thresholds in a copy of the tree, and estimate its statistics from the samples.

        Forced and replaced thresholds are unchanged, as are those of surrogates, times and ordered
        categories. A split that can no longer separate any values is removed. `class_weight`
        applies as in `fit`.

        Parameters
        ----------
        $X $y
        significant_digits : int, default=2
            The digits to keep. A threshold keeps more if it would otherwise send all its node's
            values to one branch. A tie rounds down, so 39.5 becomes 39.
        $sample_weight

        Returns
        -------
        estimator : object
            A copy with the edited tree and the same parameters.
        """
        if not (is_integer(significant_digits) and 1 <= significant_digits <= 17):
            raise ValueError(
                f"significant_digits must be an integer from 1 to 17, not {significant_digits!r}."
            )
        config, named_tree = self._read_config(X, y, sample_weight), build_named_tree(self)
        tree = round_tree_thresholds(named_tree, config.table, int(significant_digits), self.n_jobs)
        return self._copy_with_edited_tree(tree, config)

    def find_competing_splits(
        self, node: int, X: Any, y: Any, sample_weight: Any = None
    ) -> ResultTable:
        """Find the best split of every feature on the samples that reach a node.

        The search has the criterion, weights, costs and limits on leaves of `fit`. It ignores
        `feature_min_depth`, `max_features` and `splitter`.

        Parameters
        ----------
        node : int
            The node ID of a split or a leaf.
        $X $y $sample_weight

        Returns
        -------
        table : table
            A list with one dict per feature, by decreasing gain: `column`, `split`, `threshold`,
            the `gain` in the tree's mean impurity, the number of samples with a `missing` value,
            and their branch as `blanks` under `missing="learn"`. A tree with the gain ratio also
            has `gain_ratio`. A feature without a valid split comes last, with a gain of NaN.
        """
        check_is_fitted(self)
        tree, model = self.tree_, restore_categories(self, X, sample_weight)
        check_node_ids([node], tree, "node", allows_leaves=True)
        config = model._apply_costs(model._read_config(X, y, sample_weight), tree.costs)
        config = make_whole_tree_config(config, self.n_jobs)
        if len(bounds := tree.bounds):
            if tree.costs is not None:
                bounds = reweigh_bounds(bounds, compute_class_factors(tree.costs))
            config = config._replace(root_bounds=tuple(bounds[node]))
        leaf_weights = compute_leaf_weights(tree, config.table, self.n_jobs)
        fractions = leaf_weights[:, node : tree.topology.subtree_ends[node]].sum(axis=1)
        if not fractions.any():
            raise ValueError(f"No sample of X reaches node {node}.")
        competitors = list(iter_competitors(config, fractions, self.n_jobs))
        return tabulate_competitors(
            build_named_tree(model), competitors, config.criterion == "gain_ratio"
        )

    def _read_config(self, X: Any, y: Any, sample_weight: Any) -> TrainingConfig:
        """Return the config of a deterministic fit on the samples with weight > 0."""
        table, targets, weights = self._read_weighted_samples(X, y, sample_weight)
        config = self._make_deterministic_config(table, targets, weights)
        return config._replace(
            targets=to_host(targets), weights=None if weights is None else to_host(weights)
        )

    def _read_weighted_samples(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Table, Array, Array | None]:
        """Return the table in the model's category codes, the targets and the weights.

        Samples with weight 0 are removed.
        """
        table = self._read_table(X)._replace(n_categories=self.schema_.n_categories)
        targets, weights = self._read_targets(y, table), self._read_weights(sample_weight, table)
        weights = self._apply_class_weights(self._get_classes_per_output(), targets, weights)
        if weights is None or float(weights.min()) > 0:
            return table, targets, weights
        rows = get_namespace(weights).flatnonzero(weights)
        return take_rows(table, rows), targets[rows], weights[rows]

    def _make_deterministic_config(
        self, table: Table, targets: Array, weights: Array | None
    ) -> TrainingConfig:
        """Return the config of a fit that samples neither features nor thresholds."""
        classes, deterministic_model = self._get_classes_per_output(), copy(self)
        deterministic_model.splitter = "best"
        fields = deterministic_model._make_config_fields(
            FitMetadata(self.schema_, classes, table.n_columns), table.n_rows
        )
        config = TrainingConfig(table, targets, tuple(map(len, classes)), weights, **fields)
        self._check_config(config)
        return config._replace(verbose=0)

    def _refit_surrogates(self, tree: Tree, nodes: list[int], config: TrainingConfig) -> Tree:
        config = make_whole_tree_config(self._apply_costs(config, tree.costs), self.n_jobs)
        min_depths = resolve_min_depths(self.feature_min_depth, self.schema_)

        def find_node_surrogates(tree: Tree, node: int, rows: Array) -> SurrogateSplits:
            if len(rows) == 0:
                return NO_SURROGATES
            return find_surrogates(
                tree,
                node,
                select_rows(config, rows, total_weight=1.0),  # The search has no limits.
                min_depths > tree.topology.depths[node],
                lambda stump_config: grow_tree(stump_config, "cpu", self.n_jobs)[0],
            )

        return replace_surrogates(tree, nodes, config.table, find_node_surrogates, self.n_jobs)

    def _copy_with_edited_tree(self, tree: Tree, config: TrainingConfig) -> Self:
        tree = remove_unreachable_branches(tree, config.table, self.n_jobs)
        model = self._copy_with_tree(estimate_statistics(tree, config, self.n_jobs))
        model.schema_ = add_features_with_missing(self.schema_, config.table, None, self.n_jobs)
        return model


def _set_thresholds(tree: Tree, thresholds: Any, schema: Schema) -> Tree:
    if not isinstance(thresholds, Mapping):
        raise ValueError(f"thresholds must be a dict from node ID to value, not {thresholds!r}.")
    check_node_ids(thresholds, tree, "thresholds", allows_leaves=False)
    values, has_threshold = tree.threshold.copy(), is_threshold_split(tree)
    for node, value in thresholds.items():
        if not has_threshold[node]:
            kind = "missing values" if tree.splits_on_blank[node] else "unordered categories"
            raise ValueError(
                f"thresholds has node {node}, which splits on {kind} and has no threshold."
            )
        column = schema.columns[tree.feature[node]]
        values[node] = resolve_threshold(value, column, f"thresholds[{node}]")
    return replace(tree, threshold=values)
