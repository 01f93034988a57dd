"""Predicting and scoring on Dask collections, a partition at a time."""

from __future__ import annotations

import math
import uuid
from copy import copy
from functools import partial
from typing import Any, Protocol

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.utils.validation import check_is_fitted

from gputree.data.adapters.source import get_feature_names
from gputree.data.adapters.vectors import read_values
from gputree.data.schema import Schema
from gputree.data.validation import check_columns
from gputree.data.weights import read_sample_weights
from gputree.distributed.alignment import FRAME_PARTITION_PREFIX, align_arguments, align_partitions
from gputree.distributed.partitions import check_dimensions, delay, gather_delayed, split_partitions
from gputree.distributed.summary import NO_SAMPLES_MESSAGE
from gputree_kernels.core.arrays import Array, to_host


class FittedEstimator(Protocol):
    """An estimator that can predict and score partitions."""

    schema_: Schema

    def predict(self, X: Any) -> Array: ...

    def score(self, X: Any, y: Any, sample_weight: Any) -> float: ...


def predict_partitions(model: FittedEstimator, method: str, X: Any, offset: Any = None) -> da.Array:
    """Return a lazy Dask array with the result of `model.<method>` for each partition of X."""
    check_is_fitted(model)
    check_dimensions(X)
    partitions: list[tuple[Any, ...]]
    if offset is None:
        partitions = [(partition, None) for partition in _split_with_unique_keys(X)]
    else:
        partitions = align_arguments(X, {"offset": offset})
    is_array = isinstance(X, da.Array)
    names = None if is_array else get_feature_names(list(X.columns))
    check_columns(X.shape[1], names, model.schema_, type(model).__name__)
    missing_row: Any = np.full((1, len(model.schema_.columns)), np.nan)
    if model.schema_.names:
        missing_row = pd.DataFrame(missing_row, columns=model.schema_.names)
    template = getattr(model, method)(missing_row)
    if isinstance(template, list):
        raise ValueError(f"{method} on a Dask collection needs a model with one output.")
    delayed_model = delay(copy(model))  # A later fit must not change what this predicts.
    lengths = X.chunks[0] if is_array else [math.nan] * len(partitions)
    blocks = [
        da.from_delayed(
            delay(_predict_partition)(delayed_model, method, *partition, template[:0]),
            (n_rows, *template.shape[1:]),
            meta=template[:0],
        )
        for partition, n_rows in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def _split_with_unique_keys(X: Any) -> list[Any]:
    """Return the partitions of X under keys that no other computation has.

    Dask's array optimizer stores a fused chain of tasks under its last key. If that were a key of
    X, the scheduler would get one key with two definitions, which can deadlock.
    """
    token = uuid.uuid4().hex
    if isinstance(X, da.Array):
        return split_partitions(
            X.map_blocks(_return_input, name=f"gputree-block-{token}", meta=X._meta)
        )
    # Optimizing renames the inner tasks too, but may merge the partitions of a Parquet file.
    optimized = X.optimize()
    partitions = split_partitions(optimized if optimized.npartitions == X.npartitions else X)
    return [
        delay(_return_input)(partition, dask_key_name=f"{FRAME_PARTITION_PREFIX}-{index}{token}")
        for index, partition in enumerate(partitions)
    ]


def _return_input(partition: Any) -> Any:
    return partition


def _predict_partition(
    model: FittedEstimator, method: str, X: Any, offset: Any, empty_result: Array
) -> Array:
    arguments = {} if offset is None else {"offset": offset}
    return getattr(model, method)(X, **arguments) if len(X) else empty_result


def score_on_cluster(model: FittedEstimator, X: Any, y: Any, sample_weight: Any) -> float:
    check_is_fitted(model)
    delayed_model = delay(model)
    results = gather_delayed(
        delay(_score_partition)(delayed_model, *partition)
        for partition in align_partitions(X, y, sample_weight)
    )
    if not any(results):
        raise ValueError(NO_SAMPLES_MESSAGE)
    weights, *statistics = map(np.array, zip(*filter(None, results), strict=True))
    if hasattr(model, "classes_"):
        return float(np.average(statistics[0], weights=weights))
    # Two synthetic samples per partition reproduce its mean, standard deviation and RMSE.
    means, deviations, errors = statistics
    y_true = np.vstack([means - means[0] - deviations, means - means[0] + deviations])
    y_pred = y_true + np.vstack([errors, errors])
    return float(r2_score(y_true, y_pred, sample_weight=np.tile(weights, 2)))


def _score_partition(
    model: FittedEstimator, X: Any, y: Any, weights: Any
) -> tuple[Any, ...] | None:
    """Return a partition's total weight, and then its accuracy or its regression statistics.

    Those are, per output, the mean and standard deviation of y and the RMSE.
    """
    if len(X) == 0:
        return None
    weights = to_host(
        read_sample_weights(1 if weights is None else weights, len(X), allow_all_zero=True)
    )
    if not weights.any():
        return None
    if hasattr(model, "classes_"):
        return weights.sum(), model.score(X, y, weights)
    y_true = to_host(read_values(y, "y"))
    compute_rmse = partial(
        root_mean_squared_error, y_true, sample_weight=weights, multioutput="raw_values"
    )
    rmse = compute_rmse(to_host(model.predict(X)))
    mean = np.average(y_true.reshape(len(X), -1), 0, weights)
    return weights.sum(), mean, compute_rmse(np.tile(mean, (len(X), 1))), rmse
