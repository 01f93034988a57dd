"""The base class of the random forests: fitting, prediction and out-of-bag scoring."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import hstack
from sklearn.utils.validation import check_is_fitted

from gputree.data.adapters.dask import is_dask_collection
from gputree.data.limits import check_output_memory
from gputree.data.validation import warn_caller
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import FitMetadata, accept_dask
from gputree.estimators.base.parameters import is_integer
from gputree.estimators.base.saving import check_is_fitted_fast
from gputree.estimators.base.tree import BaseDecisionTree
from gputree.estimators.ensemble.base import BaseEnsemble, restore_on_error
from gputree.estimators.ensemble.out_of_bag import predict_out_of_bag
from gputree.estimators.ensemble.sampling import (
    Sampling,
    check_sampling,
    group_seeds,
    is_same_sampling,
    make_draw_counter,
)
from gputree.model.predict import predict_values, sum_node_values
from gputree.model.pruning.cost_complexity import prune_by_alpha
from gputree.model.tree import Tree
from gputree.training.ensemble.forest import BaggingParams, grow_forest
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.device_selection import check_ensemble_memory
from gputree_kernels.backends.cpu.pool import count_threads
from gputree_kernels.backends.sampling import derive_seeds
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import MAX_SAMPLES

# Above this many nodes times classes, each tree predicts separately from its sparse class weights.
MAX_PACKED_PROBABILITIES = 2**27


@expand_docstrings
class BaseForest(BaseEnsemble):
    """The fit and the methods that both random forests share."""

    _BALANCES_WEIGHTED_TOTALS = True

    @restore_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. If that fails, the estimator is unchanged.

        With `bootstrap`, samples are drawn in proportion to their weights.

        Parameters
        ----------
        $training_X $y $sample_weight

        Returns
        -------
        $self
        """
        if is_dask_collection(X):
            return self._fit_on_cluster(X, y, sample_weight)
        self._fit_prepared(
            *self._prepare_fit(X, y, sample_weight, self._is_warm_start()), sample_weight
        )
        return self

    def _fit_prepared(
        self, config: TrainingConfig, metadata: FitMetadata, sample_weight: Any = None
    ) -> None:
        """`sample_weight` weights `oob_score_`. Unlike `config.weights`, it omits class weights."""
        is_warm_start = self._is_warm_start()
        estimators, device = (list(self.estimators_), self.device_) if is_warm_start else ([], "")
        check_ensemble_memory(self.n_estimators - len(estimators))
        if self.oob_score:
            check_output_memory(
                config.targets, sum(config.n_classes) or config.n_outputs, n_copies=3
            )
        seeds = derive_seeds(config.seed, len(estimators), self.n_estimators - len(estimators))
        n_bootstrap_samples = self._count_bootstrap_samples(config)
        if len(seeds):
            with self._track_progress(len(seeds), config.communicator) as report_progress:
                trees, device = self._grow_trees(
                    config, seeds, n_bootstrap_samples, report_progress
                )
            estimators += self._make_estimators(trees, seeds.tolist(), metadata, device)
        else:
            warn_caller("With warm_start, a fit grows no trees unless n_estimators is increased.")
        weights = None if config.weights is None else to_host(config.weights).copy()
        sampling = () if config.shard else (config.table.n_rows, n_bootstrap_samples, weights)
        earlier = self._get_samplings() if is_warm_start else []
        if earlier and is_same_sampling(earlier[-1][1], sampling):
            earlier.pop()
        fitted: dict[str, Any] = {"earlier_samplings_": earlier} if earlier else {}
        if self.oob_score:
            samplings = group_seeds(
                [estimator.random_state for estimator in estimators], sampling, earlier
            )
            fitted |= self._score_out_of_bag(config, estimators, samplings, sample_weight)
        self._commit_fit(
            metadata, estimators_=estimators, device_=device, sampling_=sampling, **fitted
        )

    def _grow_trees(
        self,
        config: TrainingConfig,
        seeds: Array,
        n_bootstrap_samples: int | None,
        report_progress: Callable[[int], object],
    ) -> tuple[list[Tree], str]:
        bagging = BaggingParams(seeds, n_bootstrap_samples, self._uses_balanced_subsample())
        trees, device = grow_forest(config, bagging, self.device, self.n_jobs, report_progress)
        return [prune_by_alpha(tree, self.ccp_alpha) for tree in trees], device

    @accept_dask
    def apply(self, X: Any) -> Array:
        """Find the leaf that each sample reaches in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators)
            The node ID of each leaf within its tree.
        """
        return self._apply_trees(X)

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """Find the nodes that each sample passes through in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            The trees' `decision_path` matrices, stacked horizontally in CSR format.
        offsets : ndarray of shape (n_estimators + 1,)
            Tree `i` has the columns from `offsets[i]` to `offsets[i + 1]`.
        """
        check_is_fitted(self)
        paths = [estimator.decision_path(X) for estimator in self.estimators_]
        return hstack(paths, format="csr"), np.cumsum([0, *(path.shape[1] for path in paths)])

    @property
    def feature_importances_(self) -> Array:
        """The mean of the importances of the trees that have at least one split."""
        check_is_fitted(self)
        importances = np.sum(
            [tree.compute_feature_importances() for tree in self._collect_trees()], axis=0
        )
        return importances / (importances.sum() or 1.0)

    @property
    def estimator_(self) -> BaseDecisionTree:
        """An unfitted tree with the parameters of `estimators_`."""
        check_is_fitted(self)
        return self._make_estimator_template()

    @property
    def estimators_samples_(self) -> list[Array]:
        """Each tree's bootstrap sample, as sorted indices with repeats."""
        check_is_fitted(self)
        counters: dict[int, Callable[[int], Array]] = {}
        for seeds, sampling in self._get_samplings():
            if not sampling:
                raise AttributeError("A forest from Dask collections does not keep its samples.")
            counters |= dict.fromkeys(seeds, make_draw_counter(sampling))
        draw_counts = (counters[tree.random_state](tree.random_state) for tree in self.estimators_)
        return [np.arange(len(counts), dtype=np.int32).repeat(counts) for counts in draw_counts]

    def _get_samplings(self) -> list[tuple[list[int], Sampling]]:
        """Return each sampling with the seeds of its trees. The last is `sampling_`."""
        seeds = [estimator.random_state for estimator in self.estimators_]
        return group_seeds(seeds, self.sampling_, vars(self).get("earlier_samplings_", []))

    def _is_warm_start(self) -> bool:
        is_warm_start = super()._is_warm_start()
        # Prediction treats missing values in one way for all trees.
        if is_warm_start and self.estimators_ and self.missing != self[0].tree_.missing:
            raise ValueError(
                f"With warm_start, missing must stay {self[0].tree_.missing!r}, not "
                f"{self.missing!r}."
            )
        return is_warm_start

    def _uses_balanced_subsample(self) -> bool:
        return self.bootstrap and _is_balanced_subsample(vars(self).get("class_weight"))

    def _resolve_params(self, n_rows: int) -> dict[str, Any]:
        params = super()._resolve_params(n_rows)
        if _is_balanced_subsample(params.get("class_weight")):
            params["class_weight"] = None if self.bootstrap else "balanced"
        return params

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if isinstance(self.ccp_alpha, str):
            raise ValueError(f"A forest's ccp_alpha must be a number, not {self.ccp_alpha!r}.")
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            name = "oob_score" if self.oob_score else "max_samples"
            raise ValueError(f"{name} needs bootstrap=True.")

    def _uses_random_sampling(self) -> bool:
        return True

    def _count_bootstrap_samples(self, config: TrainingConfig) -> int | None:
        if not self.bootstrap:
            return None
        if is_integer(self.max_samples):
            return int(self.max_samples)
        n_rows = config.table.n_rows if config.weights is None else int((config.weights > 0).sum())
        n_rows = config.communicator.allreduce_sum(n_rows)
        if (n_bootstrap_samples := n_rows * (self.max_samples or 1)) > MAX_SAMPLES:
            raise ValueError(
                f"max_samples gives {n_bootstrap_samples:,.0f} samples, above the limit "
                f"{MAX_SAMPLES:,}."
            )
        return max(int(n_bootstrap_samples), 1)

    def _count_outputs(self) -> int:
        return int(self.estimators_[0].n_outputs_)

    def _predict_mean_values(self, X: Any) -> Array:
        """Return the trees' mean, with a column per output or per class of each output."""
        check_is_fitted_fast(self)
        trees = self._collect_trees()
        n_classes = sum(trees[0].leaf_classes.n_classes)
        check_output_memory(X, n_classes or self.n_outputs_)
        sums: Any
        if (
            n_classes > 8
            and n_classes * sum(tree.node_count for tree in trees) > MAX_PACKED_PROBABILITIES
        ):
            sums = sum(self._run_predictor(tree, predict_values, X) for tree in trees)
        else:
            sums = self._run_predictor(self._get_predictor().packed_trees, sum_node_values, X)
        sums /= len(trees)
        return sums

    def _score_out_of_bag(
        self,
        config: TrainingConfig,
        estimators: list[BaseDecisionTree],
        samplings: list[tuple[list[int], Sampling]],
        sample_weight: Any,
    ) -> dict[str, Any]:
        def grow_fold_trees(
            fold_config: TrainingConfig, seed_index: int, tree_count: int
        ) -> list[Tree]:
            seeds = derive_seeds(config.seed, seed_index, tree_count)
            return self._grow_trees(
                fold_config, seeds, self._count_bootstrap_samples(config), lambda _: None
            )[0]

        counters: dict[int, Callable[[int], Array]] = {}
        for seeds, sampling in samplings:
            # A tree that grew on another table may have drawn any of these rows.
            if sampling[:1] == (config.table.n_rows,):
                counters |= dict.fromkeys(seeds, make_draw_counter(sampling))
        trees = [
            (estimator.tree_, partial(_find_out_of_bag_rows, counters[seed], seed))
            for estimator in estimators
            if (seed := estimator.random_state) in counters
        ]
        means, is_scored = predict_out_of_bag(
            config._replace(n_trees=len(estimators)),
            trees,
            grow_fold_trees,
            count_threads(self.n_jobs),
        )
        if not is_scored.all():
            warn_caller(
                f"{np.count_nonzero(~is_scored):,} samples are in every tree's sample, so "
                "oob_score_ omits them. Increase n_estimators to score them."
            )
        weights = self._read_weights(sample_weight, config.table)
        if weights is not None:
            is_scored &= to_host(weights) > 0
            weights = to_host(weights)[is_scored]
        return self._make_oob_attributes(
            estimators[0].tree_, means, to_host(config.targets), is_scored, weights
        )

    def _make_oob_attributes(
        self, tree: Tree, means: Array, targets: Array, is_scored: Array, weights: Array | None
    ) -> dict[str, Any]:
        """Return the `oob_*` attributes from the out-of-bag `means`.

        `tree` is any tree of the forest. `weights` covers only the samples in `is_scored`.
        """
        raise NotImplementedError

    def _apply_metric(
        self,
        default_metric: Callable[..., float],
        y_true: Array,
        y_pred: Array,
        weights: Array | None,
    ) -> float:
        metric = self.oob_score if callable(self.oob_score) else default_metric
        if weights is not None and "sample_weight" in inspect.signature(metric).parameters:
            metric = partial(metric, sample_weight=weights)
        return float(metric(y_true, y_pred)) if len(y_true) else math.nan

    def _get_fitted_state(self) -> dict[str, Any]:
        return super()._get_fitted_state() | {
            "seeds_": [estimator.random_state for estimator in self.estimators_]
        }

    def _restore_fitted(self, fitted: dict[str, Any]) -> None:
        trees, seeds = self._pop_loaded_trees(fitted), fitted.pop("seeds_")
        metadata = self._validate_loaded_metadata(
            fitted, trees, has_classes=hasattr(self, "predict_proba")
        )
        for _, sampling in group_seeds(
            [], fitted["sampling_"], fitted.get("earlier_samplings_", [])
        ):
            check_sampling(sampling)
        estimators = self._make_estimators(trees, seeds, metadata, fitted["device_"])
        self._commit_fit(metadata, **fitted, estimators_=estimators)


def _is_balanced_subsample(class_weight: Any) -> bool:
    return isinstance(class_weight, str) and class_weight == "balanced_subsample"


def _find_out_of_bag_rows(count_draws: Callable[[int], Array], seed: int) -> Array:
    return np.flatnonzero(count_draws(seed) == 0)
