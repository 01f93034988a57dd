"""The base class of gradient boosting: the loop over rounds, and raw prediction.

A *raw prediction* is the sum of the baseline and the scaled leaf values, before the link function.
It has one column per tree of a round.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from gputree.data.adapters.dask import is_dask_collection
from gputree.data.encoding import read_prediction_table
from gputree.data.limits import check_output_memory
from gputree.data.offsets import read_offsets
from gputree.data.table import Table, take_rows
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import FitMetadata
from gputree.estimators.base.outputs import check_target_range
from gputree.estimators.base.parameters import check_parameters, is_auto
from gputree.estimators.ensemble.auto_params import (
    FIXED_PARAMS,
    apply_params,
    choose_params,
    make_encoder,
    select_auto_params,
)
from gputree.estimators.ensemble.base import BaseEnsemble, restore_on_error
from gputree.estimators.ensemble.boosting_history import BoostingHistory
from gputree.estimators.ensemble.early_stopping import EarlyStopping, WindowStopping
from gputree.estimators.ensemble.interactions import resolve_feature_limits
from gputree.estimators.ensemble.scoring import check_scoring, is_loss_scoring, make_score_function
from gputree.estimators.regressor import DecisionTreeRegressor
from gputree.model.predict import gather_leaf_values, sum_leaf_values
from gputree.model.tree import Tree
from gputree.serialization.container import require
from gputree.training.ensemble.booster import (
    Booster,
    BoostingParams,
    RoundLosses,
    ValidationSet,
    grow_trial_rounds,
)
from gputree.training.ensemble.checkpoints import CheckpointedRounds
from gputree.training.ensemble.custom_objective import CustomObjective, compute_trial_derivatives
from gputree.training.ensemble.holdout import (
    NO_VALIDATION_MESSAGE,
    assign_strata,
    select_validation_samples,
)
from gputree.training.ensemble.objectives import (
    CUSTOM_LOSS,
    LOG_LINK_LOSSES,
    Objective,
    make_objective,
)
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.device_selection import check_ensemble_memory, select_device
from gputree.training.tree.verification import Trial
from gputree_kernels.core.arrays import Array, get_namespace, is_on_gpu, to_host
from gputree_kernels.core.layout import MAX_SAMPLES

DEFAULT_MAX_LEAF_NODES, DEFAULT_MIN_SAMPLES_LEAF = 31, 20
DEFAULT_N_ITER_NO_CHANGE = 10

type Monitor = Callable[[int, Any, dict[str, Any]], bool]


class _InitPredictions(NamedTuple):
    """A fitted `init`, and its raw predictions for the training and validation samples."""

    estimator: Any
    training: Array
    validation: Array


@expand_docstrings
class BaseBoosting(BaseEnsemble):
    """The fit and the raw predictions that both gradient boosting estimators share."""

    _BASE_ESTIMATOR = DecisionTreeRegressor
    _CRITERIA: ClassVar = dict.fromkeys(("deprecated", "friedman_mse", "squared_error"), "newton")
    _LOSSES: ClassVar[tuple[str, ...]]
    _SUPPORTS_MULTI_OUTPUT = False

    # For estimators that lack these parameters, such as those pickled before they existed.
    l1_regularization = 0.0
    max_features_per_tree: int | float | str | None = None
    interaction_cst: Any = None
    scoring: Any = None
    category_encoding = "auto"

    @restore_on_error
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Run the boosting rounds.

        With validation samples it stops early, and keeps the rounds up to the lowest validation
        loss.

        Parameters
        ----------
        $training_X $single_output_y $sample_weight
        monitor : callable or None, default=None
            Called as `monitor(round_index, estimator, {})` after each round. The fit stops if it
            returns `True`.
        X_val : {array-like, data frame, sparse matrix} or None, default=None
            The validation samples. They enable early stopping, and replace `validation_fraction`.
        y_val : array-like of shape (n_validation_samples,) or None, default=None
            The validation targets. Required with `X_val`.
        sample_weight_val : array-like of shape (n_validation_samples,) or None, default=None
            The validation weights.
        $offset
        offset_val : array-like or None, default=None
            The offsets of the validation samples. Required with both `X_val` and `offset`.

        Returns
        -------
        $self
        """
        validation_data = (X_val, y_val, sample_weight_val, offset_val)
        if any(value is not None for value in validation_data) and (X_val is None or y_val is None):
            raise ValueError("Early stopping on a validation set needs both X_val and y_val.")
        if X_val is not None and (offset is None) != (offset_val is None):
            raise ValueError("With X_val, pass both offset and offset_val, or neither.")
        if is_dask_collection(X):
            if monitor is not None:
                raise ValueError("monitor cannot run on Dask collections.")
            return self._fit_on_cluster(
                X,
                y,
                sample_weight,
                offset,
                validation_data=None if X_val is None else validation_data,
            )
        is_warm_start = self._is_warm_start()
        if is_warm_start and self._get_loss_name() != self.loss_:
            raise ValueError(f"With warm_start, loss must stay {self.loss_!r}, not {self.loss!r}.")
        config, metadata = self._prepare_fit(X, y, sample_weight, is_warm_start)
        config = config._replace(seed=self.seed_) if is_warm_start else config
        offsets = read_offsets(offset, config.table.n_rows, sum(config.n_classes))
        config, is_validation = config._replace(offsets=offsets), None
        validation_set: ValidationSet | None
        if X_val is not None:
            validation_set = self._read_validation_set(*validation_data, metadata)
        else:
            config, validation_set, is_validation = self._hold_out_samples(config)
        init = self.init_estimator_ if is_warm_start else self._fit_init(config, X, is_validation)
        init_predictions = None
        if init is not None:
            training_raw = validation_raw = self._predict_init(init, X, self.loss)
            if validation_set:
                validation_raw = (
                    training_raw[is_validation]
                    if X_val is None
                    else self._predict_init(init, X_val, self.loss)
                )
            init_predictions = _InitPredictions(init, training_raw, validation_raw)
        self._fit_prepared(config, metadata, validation_set, init_predictions, monitor)
        return self

    def _fit_prepared(
        self,
        config: TrainingConfig,
        metadata: FitMetadata,
        validation_set: ValidationSet | None = None,
        init_predictions: _InitPredictions | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        is_warm_start = self._is_warm_start()
        auto_params = choose_params(self, config, metadata, validation_set, init_predictions)
        params, config, metadata = apply_params(self, auto_params, config, metadata)
        history = (
            BoostingHistory.from_estimator(self)
            if is_warm_start
            else BoostingHistory(self._get_loss_name(), config.seed)
        )
        encoder = make_encoder(self, config, params.category_encoding)
        table = encoder.make_out_of_fold_table(history.trees) if is_warm_start else config.table
        config, history.auto_params = encoder.encode_config(), auto_params
        history.init, *offsets = init_predictions or (None, None, None)
        objective = self._make_objective(config, validation_set is not None)
        if (n_raw_predictions := objective.n_trees * config.table.n_rows) > MAX_SAMPLES:
            raise ValueError(
                f"n_samples times n_classes is {n_raw_predictions:,}, above the limit "
                f"{MAX_SAMPLES:,}."
            )
        n_classes = sum(config.n_classes)
        config = config._replace(
            n_classes=(), n_trees=max(params.n_estimators * objective.n_trees, 2)
        )
        check_ensemble_memory(objective.n_trees if validation_set or monitor else config.n_trees)
        keeps_a_copy = config.uses_presorting or params.subsample < 1
        boosting_params = BoostingParams(
            params.learning_rate,
            params.l2_regularization,
            params.subsample,
            self.ccp_alpha,
            self.category_smoothing,
            self.l1_regularization,
            resolve_feature_limits(
                self.interaction_cst, self.max_features_per_tree, metadata.schema
            ),
        )
        trial_params = BoostingParams(
            0.1, float(boosting_params.l2 > 0), 0.7 if params.subsample < 1 else 1, 0, 1.0
        )
        trial = self._make_trial(objective, boosting_params, trial_params, n_classes)
        device = select_device(
            config, self.device, self.n_jobs, keeps_a_copy, n_raw_predictions, trial=trial
        )
        commit = partial(self._commit_history, history, metadata, device.name)
        with (
            device.activate(),
            self._track_progress(
                params.n_estimators - len(history), config.communicator
            ) as report_progress,
        ):
            booster = Booster(config, objective, boosting_params, device)
            if not is_warm_start:
                history.baseline = booster.compute_baseline_prediction() * (self.init is None)
            compute_initial_raw = partial(
                self._compute_initial_raw_predictions, history.baseline, is_warm_start
            )
            booster.training.initialize(compute_initial_raw(table, offsets[0], config.offsets))
            first_round, stopping, encoded_table = len(history), None, None
            if validation_set:
                encoded_table = encoder.encode_table(validation_set.table)
                booster.set_validation_data(
                    validation_set._replace(table=encoded_table)
                ).initialize(
                    compute_initial_raw(validation_set.table, offsets[1], validation_set.offsets)
                )
                booster.score_function = make_score_function(self, metadata)
            history.new_rounds = [initial := booster.start(first_round)]
            if validation_set:
                n_iter_no_change = params.n_iter_no_change or DEFAULT_N_ITER_NO_CHANGE
                stopping = self._make_early_stopping(initial, n_iter_no_change)
            rounds = CheckpointedRounds(booster, config)

            def add_rounds(new_losses: list[RoundLosses]) -> None:
                for losses in new_losses:
                    history.add_round(losses, params.learning_rate)
                    if stopping:
                        stopping.record_losses(losses)

            add_rounds(rounds.restore(float(params.learning_rate), encoded_table, self.n_jobs))
            report_progress(len(history) - first_round)
            while n_rounds := params.n_estimators - len(history):
                if stopping:
                    if stopping.should_stop():
                        break
                    n_rounds = min(n_rounds, stopping.count_certain_rounds())
                add_rounds(rounds.grow(1 if monitor else n_rounds, report_progress))
                if monitor:
                    history.trees += encoder.decode_trees(rounds.collect_trees())
                    commit()
                    if monitor(len(history) - 1, self, {}):
                        break
            history.trees += encoder.decode_trees(rounds.collect_trees())
        if stopping and stopping.best_round_count is not None:
            history.keep_best_rounds(first_round + stopping.best_round_count)
        commit()

    def _get_loss_name(self) -> str:
        return CUSTOM_LOSS if callable(self.loss) else self.loss  # type: ignore[no-any-return]

    def _make_objective(self, config: TrainingConfig, stops_early: bool) -> Objective:
        n_classes, params = sum(config.n_classes), self._resolve_params(1)
        if not callable(self.loss):
            alpha, power = params.get("alpha", 0.5), params.get("tweedie_power", 1.5)
            return make_objective(self.loss, n_classes, alpha, power)
        if stops_early and is_loss_scoring(self.scoring):
            raise ValueError(
                "A callable loss returns no loss value. For early stopping, set scoring."
            )
        passes_cupy = is_on_gpu(config.table.blocks[0]) and self.device != "cpu"
        return CustomObjective(self.loss, n_classes, passes_cupy)

    def _make_trial(
        self, objective: Objective, params: BoostingParams, trial: BoostingParams, n_classes: int
    ) -> Trial:
        """Return the fit with which `verify_gpu` compares the devices, using the same kernels."""
        trial = trial._replace(l1=float(params.l1 > 0))
        key = (self._get_loss_name(), min(n_classes, 3), trial, params.feature_limits is None)
        if callable(self.loss):  # The user's function may be valid only for the user's rows.
            objective = CustomObjective(compute_trial_derivatives, n_classes, False)
        trial = trial._replace(feature_limits=params.feature_limits)
        return Trial(partial(grow_trial_rounds, objective, trial), key, n_classes)

    def _hold_out_samples(
        self, config: TrainingConfig
    ) -> tuple[TrainingConfig, ValidationSet | None, Array | None]:
        """Return what `split_validation_set` does, for a fit without `X_val`."""
        fraction = self._choose_validation_fraction(config.table.n_rows)
        if fraction is None:
            return config, None, None
        if fraction == 0:
            rows = (config.table, config.targets, config.weights)
            return config, ValidationSet(*rows, offsets=config.offsets), None
        return split_validation_set(config, fraction)

    def _choose_validation_fraction(self, n_rows: int) -> float | None:
        """Return None for no early stopping, and 0 to stop early on the training samples."""
        return None if self.n_iter_no_change is None else self.validation_fraction

    def _make_early_stopping(
        self, initial: RoundLosses, n_iter_no_change: int
    ) -> EarlyStopping | WindowStopping:
        return EarlyStopping(initial.scaled_validation, n_iter_no_change, self.tol)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total gain of all splits."""
        check_is_fitted(self)
        trees = self._collect_trees()
        exponent = math.frexp(max(np.abs(tree.prediction).max() for tree in trees))[1]
        # Gains are squares of leaf values, which could overflow or underflow.
        trees = [replace(tree, prediction=np.ldexp(tree.prediction, -exponent)) for tree in trees]
        gains = np.array([tree.compute_feature_importances(normalize=False) for tree in trees])
        importances = np.array([tree.node_weights[0] for tree in trees]) @ gains
        return importances / (importances.sum() or 1.0)

    @property
    def init_(self) -> Any:
        """The source of the initial raw predictions."""
        check_is_fitted(self)
        if self.init_estimator_ is not None:
            return self.init_estimator_
        return self._make_constant_estimator() if self.init is None else "zero"

    def _resolve_params(self, n_rows: int) -> dict[str, Any]:
        params = super()._resolve_params(n_rows) | select_auto_params(self, FIXED_PARAMS)
        if is_auto(self.n_estimators) and self.random_state is None:
            params["random_state"] = 0
        if is_auto(self.max_leaf_nodes):
            params["max_leaf_nodes"] = DEFAULT_MAX_LEAF_NODES if self.max_depth is None else None
        if is_auto(self.min_samples_leaf):
            params["min_samples_leaf"] = min(
                max(n_rows // DEFAULT_MIN_SAMPLES_LEAF, 1), DEFAULT_MIN_SAMPLES_LEAF
            )
        return params

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_scoring(self.scoring)
        if not (callable(self.loss) or (isinstance(self.loss, str) and self.loss in self._LOSSES)):
            choices = ", ".join(map(repr, self._LOSSES))
            raise ValueError(f"loss must be one of {choices} or a function, not {self.loss!r}.")
        if isinstance(self.ccp_alpha, str):
            raise ValueError(f"Boosting's ccp_alpha must be a number, not {self.ccp_alpha!r}.")

    def _uses_random_sampling(self) -> bool:
        if self.max_features_per_tree is not None:
            return True
        subsample = self._resolve_params(1)["subsample"]
        return is_auto(self.n_estimators) or subsample < 1 or self.n_iter_no_change is not None

    def _count_outputs(self) -> int:
        return 1

    def _collect_trees(self) -> list[Tree]:
        return list(map(attrgetter("tree_"), self.estimators_.ravel().tolist()))

    def _make_estimator_template(self, n_rows: int = 1) -> Any:
        return super()._make_estimator_template(n_rows).set_params(criterion="squared_error")

    def _read_validation_set(
        self, X: Any, y: Any, weights: Any, offset: Any, metadata: FitMetadata
    ) -> ValidationSet:
        table = read_prediction_table(X, metadata.schema, type(self).__name__, self.n_jobs, True)
        targets = self._match_targets(y, table.n_rows, metadata.classes, 1)
        weights = self._read_weights(weights, table)
        weights = self._apply_class_weights(metadata.classes, targets, weights)
        if self.loss in LOG_LINK_LOSSES:
            check_target_range(targets, "loss", self.loss, "y_val")
        offsets = read_offsets(offset, table.n_rows, sum(map(len, metadata.classes)), "offset_val")
        return ValidationSet(table, targets, weights, offsets=offsets)

    def _fit_init(self, config: TrainingConfig, X: Any, is_validation: Array | None) -> Any:
        """Fit `init` on the training samples. A classifier is fitted on class indices."""
        if not hasattr(self.init, "fit"):
            return None
        rows = slice(None) if is_validation is None else np.flatnonzero(~is_validation)
        X, targets = (
            X if is_validation is None else _safe_indexing(X, rows),
            to_host(config.targets),
        )
        weights = None if config.weights is None else to_host(config.weights)[rows]
        if weights is None or weights.min() == weights.max():
            return clone(self.init, safe=False).fit(X, targets[rows])
        return clone(self.init, safe=False).fit(X, targets[rows], sample_weight=weights)

    def _compute_initial_raw_predictions(
        self, baseline: Array, is_warm_start: bool, table: Table, *all_offsets: Array | None
    ) -> Array:
        raw_predictions = baseline.reshape(1, -1)
        if is_warm_start:
            packed_trees, predict_raw = self._make_raw_predictor()
            raw_predictions = predict_raw(packed_trees, table, self.n_jobs)
        for offsets in all_offsets:
            if offsets is not None:
                raw_predictions = to_host(raw_predictions) + offsets
        return raw_predictions

    def _predict_init(self, init: Any, X: Any, loss: str) -> Array:
        raw_predictions = self._compute_raw_from_init(init, X, loss)
        if not np.isfinite(raw_predictions).all():
            raise ValueError("The predictions of init are not finite.")
        return raw_predictions

    def _compute_raw_from_init(self, init: Any, X: Any, loss: str) -> Array:
        raise NotImplementedError

    def _make_constant_estimator(self) -> Any:
        raise NotImplementedError

    def _make_raw_predictor(self) -> tuple[Tree, Callable[..., Array]]:
        predictor, n_trees_per_round = self._get_predictor(), self.estimators_.shape[1]
        if predictor.scaled_node_values is None:
            rounds, tree_columns = np.divmod(predictor.tree_indices, n_trees_per_round)
            leaf_values = predictor.packed_trees.prediction * self.learning_rates_[rounds]
            predictor.scaled_node_values = np.where(
                rounds == 0, self.baseline_[tree_columns] + leaf_values, leaf_values
            )
        return predictor.packed_trees, partial(
            sum_leaf_values, node_values=predictor.scaled_node_values, n_groups=n_trees_per_round
        )

    def _raw_predict(self, X: Any, offset: Any = None) -> Array:
        """Return an array of shape (n_samples, n_trees_per_iteration_)."""
        packed_trees, predict_raw = self._make_raw_predictor()
        check_output_memory(X, self.n_trees_per_iteration_, n_copies=2)
        return self._add_offsets(self._run_predictor(packed_trees, predict_raw, X), X, offset)

    def _add_offsets(self, raw_predictions: Array, X: Any, offset: Any) -> Array:
        """Add the raw predictions of `init_estimator_`, and `offset`."""
        xp = get_namespace(raw_predictions)
        if self.init_estimator_ is not None:
            init_raw = self._predict_init(self.init_estimator_, X, self.loss_)
            raw_predictions = raw_predictions + xp.asarray(init_raw)
        if offset is not None:
            raw_predictions = raw_predictions + xp.asarray(
                read_offsets(offset, *raw_predictions.shape)
            )
        return raw_predictions

    def _staged_raw_predict(self, X: Any, offset: Any) -> Iterator[Array]:
        table = self._read_table(X, keeps_sparse=True)
        xp = get_namespace(table.blocks[0])
        raw_predictions = xp.asarray(np.tile(self.baseline_, (table.n_rows, 1)))
        raw_predictions = self._add_offsets(raw_predictions, X, offset)
        for estimators, learning_rate in zip(
            self.estimators_, self.learning_rates_.tolist(), strict=False
        ):
            leaf_values = [
                gather_leaf_values(estimator.tree_, table, estimator.tree_.prediction, self.n_jobs)
                for estimator in estimators
            ]
            raw_predictions = raw_predictions + xp.stack(leaf_values, axis=1) * learning_rate
            yield raw_predictions.copy()

    def _commit_history(self, history: BoostingHistory, metadata: FitMetadata, device: str) -> None:
        self._commit_trees(history.trees, metadata, history.to_attributes() | {"device_": device})

    def _commit_trees(
        self, trees: list[Tree], metadata: FitMetadata, fitted: dict[str, Any]
    ) -> None:
        regression_metadata, n_trees_per_round = (
            metadata._replace(classes=()),
            len(fitted["baseline_"]),
        )
        estimators = np.empty(len(trees), object)
        estimators[:] = self._make_estimators(
            trees, [None] * len(trees), regression_metadata, fitted["device_"]
        )
        sizes = {
            "n_estimators_": len(trees) // n_trees_per_round,
            "n_trees_per_iteration_": n_trees_per_round,
        }
        self._commit_fit(
            metadata, **fitted | sizes, estimators_=estimators.reshape(-1, n_trees_per_round)
        )

    def _restore_fitted(self, fitted: dict[str, Any]) -> None:
        trees = self._pop_loaded_trees(fitted)
        metadata = self._validate_loaded_metadata(fitted, trees, has_classes=False)
        n_classes = sum(map(len, metadata.classes))
        is_classifier = hasattr(self, "predict_proba")
        require(len(metadata.classes) == is_classifier and n_classes != 1, "classes_ is invalid")
        is_known_loss = fitted["loss_"] in (*self._LOSSES, CUSTOM_LOSS)
        require(is_known_loss and trees[0].n_outputs == 1, "loss_ is invalid")
        n_trees_per_round = n_classes if n_classes > 2 else 1
        for name, count in (
            ("baseline_", n_trees_per_round),
            ("learning_rates_", len(trees) / n_trees_per_round),
        ):
            values = fitted[name]
            is_valid = values.ndim == 1 and values.dtype == np.float64 and np.isfinite(values).all()
            is_valid = is_valid and (
                len(values) == count or (name != "baseline_" and len(values) > count)
            )
            require(is_valid, f"{name} does not match the trees")
        best_iteration = fitted.get("best_iteration_", 1)
        require(type(best_iteration) is int and best_iteration > 0, "best_iteration_ is invalid")
        require(type(fitted.get("auto_params_", {})) is dict, "auto_params_ is invalid")
        check_parameters(fitted.get("auto_params_", {}))
        self._commit_trees(trees, metadata, fitted)


def split_validation_set(
    config: TrainingConfig, fraction: float
) -> tuple[TrainingConfig, ValidationSet, Array]:
    """Return `config` with weight 0 for the validation samples, their set, and their mask."""
    weights = np.ones(config.table.n_rows) if config.weights is None else to_host(config.weights)
    strata = assign_strata(to_host(config.targets), weights, bool(config.n_classes))
    is_validation = select_validation_samples(strata, fraction, config.seed)
    if not is_validation.any():
        raise ValueError(NO_VALIDATION_MESSAGE.format(fraction))
    rows = np.flatnonzero(is_validation)
    validation_set = ValidationSet(
        take_rows(config.table, rows),
        to_host(config.targets)[rows],
        weights[rows],
        offsets=None if config.offsets is None else config.offsets[rows],
    )
    return config._replace(weights=weights * ~is_validation), validation_set, is_validation
