"""Adapts an estimator to `gputree.distributed`, which takes a configuration and functions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from gputree.data.schema import Schema
from gputree.distributed.coordinator import TrainFunction
from gputree.distributed.training import ClusterConfig, fit_on_cluster
from gputree.estimators.base.folds import make_folds
from gputree.estimators.base.parameters import is_auto
from gputree.training.ensemble.booster import ValidationSet
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import MAX_SAMPLES


def fit_estimator_on_cluster(
    model: Any, data: tuple[Any, ...], validation_data: tuple[Any, ...] | None
) -> None:
    """Fit `model`, a `BaseModel`. No attribute changes unless the fit succeeds.

    `data` and `validation_data` are each X, y and sample_weight, and optionally an offset.
    """
    model._check_parameters()
    name, params = type(model).__name__, model._resolve_params(1)
    _check_dask_support(name, params)
    n_trees = getattr(model, "n_estimators", 1)
    is_classifier = hasattr(model, "predict_proba")
    make_model_folds = None
    if isinstance(params["ccp_alpha"], str):
        make_model_folds = partial(_make_folds, model, is_classifier)
    choose_fraction = getattr(model, "_choose_validation_fraction", None)
    if validation_data or not (choose_fraction and choose_fraction(MAX_SAMPLES) is not None):
        choose_fraction = None
    cluster_config = ClusterConfig(
        estimator_name=name,
        is_classifier=is_classifier,
        class_weight=params.get("class_weight"),
        balances_weighted_totals=model._BALANCES_WEIGHTED_TOTALS,
        make_category_options=model._make_category_rules,
        prepare_training=partial(_prepare_training, model),
        track_progress=partial(model._track_progress, None if is_auto(n_trees) else n_trees),
        make_folds=make_model_folds,
        choose_validation_fraction=choose_fraction,
        has_trial_fits=is_auto(n_trees),
    )
    fitted = fit_on_cluster(cluster_config, data, validation_data)
    model._replace_fitted_attributes(
        {name: value for name, value in vars(fitted).items() if name.endswith("_")}
    )


def _check_dask_support(name: str, params: dict[str, Any]) -> None:
    if "min_cases" in params:
        raise ValueError(f"{name} cannot train on Dask collections.")
    is_unsupported = {
        "missing": params["missing"] == "fractional",
        "categorical_split": params["categorical_split"] == "multiway",
        "criterion": params["criterion"] == "absolute_error",
        "scoring": isinstance(params["ccp_alpha"], str) and params.get("scoring") is not None,
        "oob_score": params.get("oob_score"),
        "warm_start": params.get("warm_start"),
        "init": hasattr(params.get("init"), "fit"),
    }
    for option in filter(is_unsupported.get, is_unsupported):
        raise ValueError(f"{option}={params[option]!r} cannot run on Dask collections.")
    for option, value in (("splitter", "random"), ("criterion", "gain_ratio")):
        if params[option] == value and params["max_bins"] is None:
            raise ValueError(
                f"{option}={value!r} cannot run on Dask collections with max_bins=None. "
                "Set max_bins, for example to 255."
            )


def _make_folds(
    model: Any, is_classifier: bool, targets: Array, is_positive: Array
) -> Iterator[tuple[Array, Array]]:
    return make_folds(model.cv, targets, is_classifier, is_positive, model.random_state)


def _prepare_training(model: Any, *config_arguments: Any) -> tuple[TrainingConfig, TrainFunction]:
    config, metadata = model._make_config(*config_arguments)
    unfitted = object.__new__(type(model))
    unfitted.__dict__.update(model.get_params(deep=False), verbose=0)
    unfitted.__dict__.pop("cv", None)  # The client makes the folds.
    return config, partial(_fit_shard, unfitted, metadata)


def _fit_shard(
    model: Any,
    metadata: Any,
    config: TrainingConfig,
    schema: Schema,
    validation_set: ValidationSet | None,
    n_worker_threads: int,
) -> Any:
    """Fit and return `model`, a worker's own copy of the estimator."""
    n_jobs, model.n_jobs = model.n_jobs, model.n_jobs or n_worker_threads
    optional_arguments = [] if validation_set is None else [validation_set]
    model._fit_prepared(config, metadata._replace(schema=schema), *optional_arguments)
    model.n_jobs = n_jobs
    return model
