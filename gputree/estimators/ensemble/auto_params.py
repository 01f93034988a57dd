"""The values of boosting's `"auto"` parameters.

With an integer `n_estimators` they are constants. With `n_estimators="auto"`, trial fits with early
stopping choose the tree size and the number of rounds, and the model is then fitted on all rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputree.estimators.base.model import FitMetadata
from gputree.estimators.base.parameters import is_auto, resolve_max_features
from gputree.estimators.ensemble.scoring import is_loss_scoring
from gputree.training.ensemble.booster import ValidationSet
from gputree.training.ensemble.folds import FoldSplitter
from gputree.training.ensemble.objectives import LOG_LINK_LOSSES
from gputree.training.ensemble.target_encoding import TargetEncoder
from gputree.training.state.config import TrainingConfig
from gputree.training.state.host_rows import HostRows
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cpu.pool import count_threads

type Params = dict[str, Any]

FIXED_PARAMS: Params = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "subsample": 1.0,
    "max_features": None,
    "l2_regularization": 0.0,
}
MIN_SEARCH_ROWS = 200  # Fewer rows give too noisy a validation loss.
N_FOLDS = 5
VALIDATION_ROWS = 4000  # Folds are added until they hold out this many rows.

REGULARIZATION: Params = {"subsample": 0.8, "l2_regularization": 1.0, "min_samples_leaf": 2}
FEATURE_FRACTION = 0.6
# The candidates for `max_leaf_nodes`, for tables below each number of rows.
LEAF_COUNTS = ((20_000, (4, 12, 32)), (100_000, (12, 48)), (math.inf, (64,)))

# Trials take large steps to save time. The final fit covers their sum in smaller steps.
TRIAL_LEARNING_RATE, MAX_TRIAL_ROUNDS, TRIAL_N_ITER_NO_CHANGE = 0.15, 600, 20
TARGET_ROUNDS, MIN_RATE, MAX_RATE = 600, 0.025, 0.1
ROUND_FACTOR = 1.2  # More rows and smaller steps both overfit later.
MIN_SUBSET_GAIN = 0.005  # The relative loss that `category_encoding="subset"` has to save.
MAX_ROUNDS, N_ITER_NO_CHANGE = 2000, 50


class Trial(NamedTuple):
    """The data of one trial fit, as the arguments of `_fit_prepared`."""

    config: TrainingConfig
    validation_set: ValidationSet
    init_predictions: Any


def select_auto_params(model: Any, values: Params) -> Params:
    """Return the items of `values` whose parameter the user has left to the estimator."""
    params = {name: value for name, value in values.items() if is_auto(getattr(model, name))}
    if model.max_depth is not None:
        params.pop("max_leaf_nodes", None)
    return params


def apply_params(
    model: Any, params: Params, config: TrainingConfig, metadata: FitMetadata
) -> tuple[Any, TrainingConfig, FitMetadata]:
    """Return a shallow copy of `model` with `params`, and its configuration and metadata."""
    resolved = object.__new__(type(model))
    resolved.__dict__.update(vars(model) | params)
    n_columns = config.table.n_columns
    if params.get("max_features") is not None:
        n_features = resolve_max_features(params["max_features"], n_columns)
        config = config._replace(max_features=n_features, samples_features=True)
        metadata = metadata._replace(max_features=n_features)
    tree_size = {n: params[n] for n in ("max_leaf_nodes", "min_samples_leaf") if n in params}
    return resolved, config._replace(**tree_size), metadata


def choose_params(
    model: Any,
    config: TrainingConfig,
    metadata: FitMetadata,
    validation_set: ValidationSet | None,
    init_predictions: Any,
) -> Params:
    """Return the values of the `"auto"` parameters of `model`, a `BaseBoosting`."""
    if model._is_warm_start():
        n_rounds = max(FIXED_PARAMS["n_estimators"], len(model.estimators_))
        earlier = vars(model).get("auto_params_", {})
        earlier = {name: earlier[name] for name in earlier.keys() - {"n_iter_no_change"}}
        return select_auto_params(model, FIXED_PARAMS | earlier | {"n_estimators": n_rounds})
    # A warm start is later continued with a larger `n_estimators`, so its count must be known.
    if not is_auto(model.n_estimators) or model.warm_start:
        return select_auto_params(model, FIXED_PARAMS)
    n_rows = HostRows(config).n_global_rows
    has_no_metric = callable(model.loss) and is_loss_scoring(model.scoring)
    if n_rows < MIN_SEARCH_ROWS or has_no_metric:
        return select_auto_params(model, FIXED_PARAMS)
    if validation_set:
        trials = [Trial(config, validation_set, init_predictions)]
    else:
        trials = list(_iter_fold_trials(model, config, init_predictions, n_rows))
    params, n_trial_rounds = _search(model, trials, metadata, n_rows)
    params |= _choose_schedule(model, n_trial_rounds)
    if validation_set:  # Early stopping then chooses the number of rounds.
        params["n_estimators"] = MAX_ROUNDS
        if model.n_iter_no_change is None:
            params["n_iter_no_change"] = N_ITER_NO_CHANGE
    return params


def _list_candidates(n_rows: int, n_columns: int) -> list[Params]:
    """Return the candidates in the order of their tree size."""
    leaf_counts = next(counts for max_rows, counts in LEAF_COUNTS if n_rows < max_rows)
    common = REGULARIZATION | {"max_features": math.ceil(FEATURE_FRACTION * n_columns)}
    return [common | {"max_leaf_nodes": count} for count in leaf_counts]


def _search(
    model: Any, trials: list[Trial], metadata: FitMetadata, n_rows: int
) -> tuple[Params, float]:
    """Return the best candidate, and the mean number of rounds that it needs in the trials."""
    trial_params = select_auto_params(model, {"learning_rate": TRIAL_LEARNING_RATE})
    trial_params |= {"n_estimators": MAX_TRIAL_ROUNDS if trial_params else MAX_ROUNDS}
    if model.n_iter_no_change is None:
        is_fast = is_auto(model.learning_rate) or model.learning_rate >= TRIAL_LEARNING_RATE
        trial_params["n_iter_no_change"] = TRIAL_N_ITER_NO_CHANGE if is_fast else N_ITER_NO_CHANGE

    def evaluate(params: Params, encoders: list[TargetEncoder]) -> list[float]:
        results = [
            _run_trial(model, params | trial_params, _encode_trial(encoder, trial), metadata)
            for encoder, trial in zip(encoders, trials, strict=True)
        ]
        return np.mean(results, axis=0).tolist()  # type: ignore[no-any-return]

    first, *others = _list_candidates(n_rows, trials[0].config.table.n_columns)
    encoders = [make_encoder(model, trial.config, model.category_encoding) for trial in trials]
    best_loss, best_rounds = evaluate(best_params := select_auto_params(model, first), encoders)
    if is_auto(model.category_encoding) and encoders[0].has_reliable_columns:
        params = best_params | {"category_encoding": "subset"}
        subset_encoders = [make_encoder(model, trial.config, "subset") for trial in trials]
        loss, n_rounds = evaluate(params, subset_encoders)
        if loss < best_loss - MIN_SUBSET_GAIN * abs(best_loss):
            best_params, best_loss, best_rounds, encoders = params, loss, n_rounds, subset_encoders
    for candidate in others:
        if (params := best_params | select_auto_params(model, candidate)) == best_params:
            break
        loss, n_rounds = evaluate(params, encoders)
        if not loss < best_loss:
            break
        best_params, best_loss, best_rounds = params, loss, n_rounds
    return best_params, best_rounds


def _choose_schedule(model: Any, n_trial_rounds: float) -> Params:
    """Return `n_estimators` and `learning_rate`, whose product follows that of the trials."""
    n_rounds = ROUND_FACTOR * n_trial_rounds
    if not is_auto(model.learning_rate):
        return {"n_estimators": round(n_rounds)}
    total_step = n_rounds * TRIAL_LEARNING_RATE
    learning_rate = round(min(max(total_step / TARGET_ROUNDS, MIN_RATE), MAX_RATE), 3)
    return {"n_estimators": round(total_step / learning_rate), "learning_rate": learning_rate}


def _iter_fold_trials(
    model: Any, config: TrainingConfig, init_predictions: Any, n_rows: int
) -> Iterator[Trial]:
    splitter = FoldSplitter(config, N_FOLDS, CpuDevice(count_threads(model.n_jobs)))
    for index in range(min(math.ceil(VALIDATION_ROWS * N_FOLDS / n_rows), N_FOLDS)):
        fold, fold_predictions = splitter.make_fold(index), None
        if init_predictions:
            fold_predictions = init_predictions._replace(
                training=init_predictions.training[fold.training_rows],
                validation=init_predictions.training[fold.validation_rows],
            )
        yield Trial(fold.config, fold.validation_set, fold_predictions)


def make_encoder(model: Any, config: TrainingConfig, category_encoding: str) -> TargetEncoder:
    return TargetEncoder(
        config,
        model.category_smoothing > 0,
        category_encoding == "subset",
        model.loss in LOG_LINK_LOSSES,
    )


def _encode_trial(encoder: TargetEncoder, trial: Trial) -> Trial:
    """Encode the categories before the trial, whose trees then need no decoding."""
    table = encoder.encode_table(trial.validation_set.table)
    return trial._replace(
        config=encoder.encode_config(), validation_set=trial.validation_set._replace(table=table)
    )


def _run_trial(
    model: Any, params: Params, trial: Trial, metadata: FitMetadata
) -> tuple[float, int]:
    """Return the lowest validation loss or negated score, and the rounds up to it."""
    trial_model, config, metadata = apply_params(
        model, params | {"verbose": 0}, trial.config._replace(verbose=0), metadata
    )
    trial_model._fit_prepared(config, metadata, trial.validation_set, trial.init_predictions)
    if hasattr(trial_model, "validation_metric_"):
        return -trial_model.validation_metric_[-1], trial_model.best_iteration_
    return trial_model.validation_score_[-1], trial_model.best_iteration_
