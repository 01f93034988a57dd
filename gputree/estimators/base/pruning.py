"""Cost-complexity pruning of an estimator's tree, with a fixed or a cross-validated `ccp_alpha`.

A *step* is the index of a tree on the pruning path. A *curve* is a function from alphas to the
validation scores of one fold's pruned trees.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Bunch, _safe_indexing, indexable
from sklearn.utils.validation import check_is_fitted

from gputree.data.adapters.vectors import to_same_device
from gputree.data.missing import add_features_with_missing
from gputree.data.table import Table, take_rows
from gputree.data.weights import apply_class_weights, read_sample_weights
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.folds import make_folds
from gputree.estimators.base.model import BaseModel, FitMetadata
from gputree.estimators.base.parameters import is_integer, is_list
from gputree.estimators.steering.arguments import (
    check_node_ids,
    resolve_constraints,
    resolve_cost_matrix,
)
from gputree.model.costs import compute_class_factors, reweigh_bounds
from gputree.model.edits import Edit, mark_nodes
from gputree.model.pruning.collapse import collapse_nodes, compute_retained_mask, merge_close_leaves
from gputree.model.pruning.cost_complexity import (
    PruningPath,
    compute_path_errors,
    compute_pruning_path,
    find_step_for_alpha,
    prune_by_alpha,
)
from gputree.model.pruning.recalibrate import recalibrate
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.steering.growth import grow_steered_folds
from gputree.training.tree.steering.node_config import get_weights
from gputree_kernels.core.arrays import Array, to_host

MAX_SCORER_ALPHAS = 50  # A scorer needs one prediction per alpha.
MAX_CV_RESULTS = 1000  # The row limit of `cv_results_`, which is saved with the model.
SCORE_RTOL = 1e-12  # Scores within this relative tolerance differ only by rounding.


class FitInputs(NamedTuple):
    """A fit's metadata, and its data as the user passed it, which a scorer needs."""

    metadata: FitMetadata
    X: Any
    y: Any
    sample_weight: Any


class CrossValidationResult(NamedTuple):
    tree: Tree
    device: str
    alpha: float
    results: dict[str, Array]


def select_tree_by_cv(
    model: PruningMixin, config: TrainingConfig, inputs: FitInputs
) -> CrossValidationResult:
    """Grow a tree per fold and one on all samples, and prune the latter to the selected alpha."""
    scorer = None
    if model.scoring is not None:
        from sklearn.metrics import get_scorer

        scorer = get_scorer(model.scoring)
    targets = to_host(config.targets)
    weights = np.ones(len(targets)) if config.weights is None else to_host(config.weights)
    folds, table = (config.shard and config.shard.folds) or (
        make_folds(model.cv, targets, bool(config.n_classes), weights, model.random_state),
        config.table,
    )
    masks, validation_folds = [], []
    for is_training, rows in folds:
        masks.append(to_same_device(is_training, config.table.blocks[0]))
        validation_folds.append(rows)
    trees = model._grow_folds(config, inputs.metadata, masks)

    curves: list[Callable[[Array], Array]] = []
    for rows, (tree, _) in zip(validation_folds, trees, strict=False):
        path = compute_pruning_path(tree)
        if scorer is None:
            validation_data = take_rows(table, rows), targets[rows], weights[rows]
            errors = _compute_global_errors(path, *validation_data, config, model.n_jobs)
            curves.append(_make_error_curve(path, errors))
        else:
            curves.append(_make_scorer_curve(model, scorer, path, inputs, rows))
    if not curves:
        raise ValueError("cv yields no folds. A generator is exhausted by one fit: pass a list.")
    ((tree, device),) = trees
    path = compute_pruning_path(tree)
    steps = path.get_distinct_steps()
    alphas = _compute_representative_alphas(path.alphas[steps])
    if scorer is not None:
        scored_indices = _subsample_steps(len(steps), MAX_SCORER_ALPHAS)
        steps, alphas = steps[scored_indices], alphas[scored_indices]
    scores = np.array([curve(alphas) for curve in curves])
    best, selected = _select_step(scores, use_one_standard_error=model.ccp_alpha == "cv-1se")
    reported_indices = np.union1d(_subsample_steps(len(steps), MAX_CV_RESULTS), [best, selected])
    results = _build_cv_results(
        alphas[reported_indices],
        path.n_leaves[steps[reported_indices]],
        scores[:, reported_indices],
    )
    return CrossValidationResult(
        path.build_tree(steps[selected]), device, float(alphas[selected]), results
    )


def _compute_global_errors(
    path: PruningPath,
    table: Table,
    targets: Array,
    weights: Array,
    config: TrainingConfig,
    n_jobs: int | None,
) -> Array:
    """Return `compute_path_errors` for the validation samples of all processes."""
    errors, communicator = np.zeros(len(path.alphas)), config.communicator
    if table.n_rows:
        errors = compute_path_errors(path, table, targets, weights, n_jobs)
    fraction = weights.sum() / communicator.allreduce(weights.sum(), np.add)
    return communicator.allreduce(errors * fraction, np.add)


def _make_error_curve(path: PruningPath, errors: Array) -> Callable[[Array], Array]:
    onsets = path.alpha_lower_bounds  # Capturing `path` would keep the fold's tree in memory.
    return lambda alphas: -errors[find_step_for_alpha(onsets, alphas)]


def _make_scorer_curve(
    model: BaseModel, scorer: Any, path: PruningPath, inputs: FitInputs, rows: Array
) -> Callable[[Array], Array]:
    def compute_scores(alphas: Array) -> Array:
        metadata, X, y, sample_weight = inputs
        validation_data = [_safe_indexing(data, rows) for data in indexable(to_host(X), to_host(y))]
        scorer_kwargs = {}
        if sample_weight is not None:
            n_rows = np.shape(X)[0]
            scorer_kwargs["sample_weight"] = to_host(read_sample_weights(sample_weight, n_rows))[
                rows
            ]
        steps, inverse_indices = np.unique(
            find_step_for_alpha(path.alpha_lower_bounds, alphas), return_inverse=True
        )
        scores = []
        for step in steps:
            pruned = copy(model)
            pruned.tree_ = path.build_tree(step)
            pruned._store_metadata(metadata)
            scores.append(float(scorer(pruned, *validation_data, **scorer_kwargs)))
        return np.array(scores)[inverse_indices]

    return compute_scores


def _compute_representative_alphas(alphas: Array) -> Array:
    """Return the geometric mean of each tree's alpha range.

    At either end of the range, about half of the folds would give the adjacent tree.
    """
    sqrt_alphas = np.sqrt(alphas)
    return np.append(sqrt_alphas[:-1] * sqrt_alphas[1:], 2 * alphas[-1])


def _subsample_steps(count: int, limit: int) -> Array:
    """Return up to `limit` increasing indices below `count`, densest near the last."""
    if count <= limit:
        return np.arange(count)
    return (
        count - (np.geomspace(1, count - limit + 1, limit).round().astype(int) + range(limit))[::-1]
    )


def _select_step(scores: Array, use_one_standard_error: bool) -> tuple[int, int]:
    """Return the indices of the best and the selected tree. Ties go to the smallest tree."""
    means = scores.mean(axis=0)
    if not np.isfinite(means).any():
        raise ValueError("No tree has a finite score in every fold. Choose another scoring or cv.")
    best_mean = np.nanmax(means)
    best = int(np.flatnonzero(np.isclose(means, best_mean, rtol=SCORE_RTOL, atol=0))[-1])
    if not use_one_standard_error or len(scores) == 1:
        return best, best
    standard_error = scores[:, best].std(ddof=1) / np.sqrt(len(scores))
    return best, int(np.flatnonzero(means >= means[best] - standard_error).max(initial=best))


def _build_cv_results(alphas: Array, n_leaves: Array, scores: Array) -> dict[str, Array]:
    return {
        "ccp_alpha": alphas,
        "n_leaves": n_leaves,
        "mean_test_score": scores.mean(axis=0),
        "std_test_score": scores.std(axis=0),
        **{
            f"split{fold}_test_score": fold_scores.copy() for fold, fold_scores in enumerate(scores)
        },
    }


@expand_docstrings
class PruningMixin(BaseModel):
    """Grows and prunes `tree_`, and derives pruned or recalibrated copies of the estimator."""

    device: str
    n_jobs: int | None
    tree_: Tree

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Grow a tree and compute its cost-complexity pruning path. The estimator is unchanged.

        Parameters
        ----------
        $training_X $y $sample_weight

        Returns
        -------
        path : Bunch
            `ccp_alphas` has the strictly increasing alphas at which the tree shrinks. `impurities`
            and `n_leaves` have the total leaf impurity and the leaf count of each pruned tree.
            With a `cost_matrix`, `impurities` has the mean cost.
        """
        tree, _ = next(self._grow_folds(*self._prepare_fit(X, y, sample_weight)))
        path = compute_pruning_path(tree)
        steps = path.get_distinct_steps()
        return Bunch(
            ccp_alphas=path.alphas[steps],
            impurities=path.impurities[steps],
            n_leaves=path.n_leaves[steps],
        )

    def prune(
        self,
        ccp_alpha: float | None = None,
        n_leaves: int | None = None,
        min_step: float | None = None,
        nodes: Collection[int] | None = None,
    ) -> Self:
        """Prune a copy of the fitted tree, without refitting.

        At least one argument is required. `nodes` applies first, and the others in their order.
        Only `nodes` can remove a forced split.

        Parameters
        ----------
        ccp_alpha : float or None, default=None
            Prune as a fit with this `ccp_alpha` does.
        n_leaves : int or None, default=None
            Take the largest tree on the cost-complexity path with at most this many leaves.
        min_step : float or None, default=None
            Merge sibling leaves while their predictions or class probabilities differ by less
            than this value.
        nodes : list of int or None, default=None
            Turn these splits into leaves. They are node IDs, as in `splits`. The nodes of the copy
            are numbered again.

        Returns
        -------
        estimator : object
            A copy with the pruned tree and the same parameters.
        """
        check_is_fitted(self)
        _check_prune_arguments(ccp_alpha, n_leaves, min_step, nodes)
        tree = self.tree_ if nodes is None else _prune_nodes(self.tree_, nodes)
        tree = prune_by_alpha(tree, ccp_alpha or 0.0)
        if n_leaves is not None and n_leaves < tree.n_leaves:
            path = compute_pruning_path(tree)
            if n_leaves < path.n_leaves[-1]:
                raise ValueError(
                    f"n_leaves={n_leaves} is less than the {path.n_leaves[-1]} leaves of the "
                    "forced splits. Remove some with nodes."
                )
            tree = path.build_tree(path.find_step_for_leaves(n_leaves))
        return self._copy_with_tree(merge_close_leaves(tree, min_step) if min_step else tree)

    def recalibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the node weights and values of a copy of the tree from other samples.

        `class_weight` is not applied, so the class probabilities become the observed rates.

        Parameters
        ----------
        $X $y $sample_weight

        Returns
        -------
        estimator : object
            A copy with the same splits. A node that no sample reaches predicts as its parent does.
        """
        table = self._read_table(X, keeps_sparse=True)
        targets = to_host(self._read_targets(y, table))
        weights = self._read_weights(sample_weight, table)
        row_mask = None if weights is None else weights > 0
        weights = np.ones(table.n_rows) if weights is None else to_host(weights)
        criterion = getattr(self, "criterion", "gain_ratio")
        if criterion == "poisson" and targets.min() < 0:
            raise ValueError(f"criterion='poisson' needs y to be at least 0, not {targets.min()}.")
        model = self._copy_with_tree(
            recalibrate(self.tree_, table, targets, weights, criterion, self.n_jobs)
        )
        model.schema_ = add_features_with_missing(self.schema_, table, row_mask, self.n_jobs)
        return model

    def _grow_folds(
        self, config: TrainingConfig, metadata: FitMetadata, folds: Sequence[Array] | None = None
    ) -> Iterator[tuple[Tree, str]]:
        """Yield a tree and its device for each training mask in `folds`, and then for all rows.

        The trees are those before cost-complexity pruning.
        """
        params = vars(self)
        costs = resolve_cost_matrix(params.get("cost_matrix"), metadata.classes)
        constraints = resolve_constraints(
            params.get("forced_splits"), params.get("feature_min_depth"), metadata.schema, config
        )
        split_config = self._apply_costs(config, costs)
        trees = grow_steered_folds(split_config, constraints, folds, self.device, self.n_jobs)
        for is_training_row, (tree, device) in zip([*(folds or ()), None], trees, strict=True):
            tree = self._prune_grown_tree(tree, split_config)
            if costs is not None:
                tree = _restore_observed_rates(tree, costs, config, is_training_row, self.n_jobs)
            yield tree, device

    def _apply_costs(self, config: TrainingConfig, costs: Array | None) -> TrainingConfig:
        """Return `config` with each class weighted by the cost of misclassifying it."""
        if costs is None:
            return config
        factors, classes = dict(enumerate(compute_class_factors(costs))), [np.arange(len(costs))]
        weights = apply_class_weights(factors, classes, config.targets, config.weights)
        return config._replace(weights=weights)

    def _prune_grown_tree(self, tree: Tree, config: TrainingConfig) -> Tree:
        """Apply any pruning that belongs to the growth algorithm."""
        return tree

    def _fit_tree(self, config: TrainingConfig, inputs: FitInputs) -> None:
        """Set `tree_` and `device_`. No attribute changes unless the fit succeeds."""
        alpha = getattr(self, "ccp_alpha", 0.0)
        if isinstance(alpha, str):
            cv_result = select_tree_by_cv(self, config, inputs)
            self.tree_, self.device_, self.ccp_alpha_, self.cv_results_ = cv_result
        else:
            tree, device = next(self._grow_folds(config, inputs.metadata))
            self.tree_, self.device_ = prune_by_alpha(tree, alpha), device
            self._clear_cv_results()

    def _copy_with_tree(self, tree: Tree) -> Self:
        duplicate = copy(self)
        duplicate.tree_ = tree
        duplicate._clear_cv_results()
        return duplicate

    def _clear_cv_results(self) -> None:
        for name in ("ccp_alpha_", "cv_results_"):
            self.__dict__.pop(name, None)


def _restore_observed_rates(
    tree: Tree,
    costs: Array,
    config: TrainingConfig,
    is_training_row: Array | None,
    n_jobs: int | None,
) -> Tree:
    """Give a tree that grew under altered priors its `costs`, and the weights of `config`."""
    bounds = reweigh_bounds(tree.bounds, 1 / compute_class_factors(costs))
    weights = to_host(get_weights(config))
    if is_training_row is not None:
        weights = weights * to_host(is_training_row)
    data = config.table, to_host(config.targets), weights
    return recalibrate(replace(tree, bounds=bounds, costs=costs), *data, config.criterion, n_jobs)


def _prune_nodes(tree: Tree, nodes: Collection[int]) -> Tree:
    check_node_ids(nodes, tree, "nodes", allows_leaves=False)
    is_collapsed = np.isin(np.arange(tree.node_count), list(nodes))
    is_new_leaf = is_collapsed[compute_retained_mask(tree, is_collapsed)]
    return mark_nodes(collapse_nodes(tree, is_collapsed), is_new_leaf, Edit.PRUNED)


def _check_prune_arguments(ccp_alpha: Any, n_leaves: Any, min_step: Any, nodes: Any) -> None:
    if ccp_alpha is None and n_leaves is None and min_step is None and nodes is None:
        raise ValueError("prune needs ccp_alpha, n_leaves, min_step or nodes.")
    if not (nodes is None or is_list(nodes)):
        raise ValueError(f"nodes must be a list of node IDs, not {nodes!r}.")
    if not (n_leaves is None or (is_integer(n_leaves) and n_leaves >= 1)):
        raise ValueError(f"n_leaves must be an integer of at least 1, not {n_leaves!r}.")
    for name, value in (("ccp_alpha", ccp_alpha), ("min_step", min_step)):
        is_number = is_integer(value) or isinstance(value, float | np.floating)
        if not (value is None or (is_number and value >= 0)):
            raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")
