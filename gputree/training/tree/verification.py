"""Verification of each kind of fit on a GPU against the CPU, once per GPU model and compiler.

A user's CUDA compiler may miscompile a kernel that the tested compilers compile correctly. So the
first fit of a kind trains on a small generated table on both devices, and the result is cached with
the kernels.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import has_missing_values
from gputree.training.state.weights import simplify_weights
from gputree_kernels import cache
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cuda import Gpu
from gputree_kernels.backends.cuda.errors import CudaCompileError, CudaVerificationError
from gputree_kernels.core.arrays import Array

MIN_ROWS, MAX_ROWS, MAX_VALUES = 100, 2000, 1_000_000
MAX_DEPTH = 4
MAX_SPARSE_COLUMNS = 500
MISSING_FRACTION = 0.1

# This process's results by cache key, which also serve if the disk cache is not writable.
_verdicts: dict[str, str] = {}


class Trial(NamedTuple):
    """How an estimator trains the generated table."""

    train: Callable[[TrainingConfig, Device], Sequence[Tree]]
    options: tuple[object, ...]  # Options that select kernels and are not in the configuration.
    n_target_values: int = 0  # The number of classes, if the configuration does not have it.


class _DataKind(NamedTuple):
    has_missing_values: bool
    has_equal_weights: bool
    has_integer_weights: bool
    has_zero_weights: bool


def verify_gpu(gpu: Gpu, config: TrainingConfig, trial: Trial) -> None:
    """Raise `CudaVerificationError` unless `gpu` and the CPU agree on this kind of fit."""
    try:
        with gpu.activate():
            identity, data_kind = gpu.get_identity(), _classify_data(config, gpu)
        kind = (_hash_host_sources(), _describe_config(config), data_kind, trial.options)
        key = cache.make_key("verdict", identity, kind)
        if key not in _verdicts:
            if (stored := cache.read_entry(key)) is None:
                trial_config = _generate_config(config, data_kind, trial.n_target_values)
                cache.write_entry(key, stored := _run_trial(gpu, trial_config, trial).encode())
            _verdicts[key] = stored.decode()
        failure = _verdicts[key]
    except MemoryError:
        raise
    except Exception as error:  # A driver error may be transient, so it is not cached.
        raise CudaVerificationError(f"{gpu.name} failed its check: {error}") from error
    if failure:
        raise CudaVerificationError(f"{gpu.name} failed its check: {failure}")


def find_difference(actual: Sequence[Tree], expected: Sequence[Tree]) -> str | None:
    """Return the name of the first field in which any pair of trees differs, or None."""
    if len(actual) != len(expected):
        return "number"
    for trees in zip(actual, expected, strict=True):
        for field in dataclasses.fields(Tree):
            if not _are_identical(*(getattr(tree, field.name) for tree in trees)):
                return field.name
    return None


def _are_identical(first: Any, second: Any) -> bool:
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_are_identical, first, second))
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


def _run_trial(gpu: Gpu, trial_config: TrainingConfig, trial: Trial) -> str:
    """Return the reason for failure, or an empty string."""
    try:
        actual = trial.train(trial_config, gpu)
    except CudaCompileError as error:
        return str(error)
    field = find_difference(actual, trial.train(trial_config, CpuDevice(1)))
    return f"on a generated table, its trees differ from the CPU's in {field}." if field else ""


@functools.cache
def _hash_host_sources() -> str:
    """The host code selects the kernels."""
    return cache.hash_sources(Path(__file__).parents[1])


def _classify_data(config: TrainingConfig, gpu: Device) -> _DataKind:
    weights = simplify_weights(None if config.weights is None else gpu.upload(config.weights))
    # Only fractional missing values change the kernels, so other strategies skip this pass.
    may_have_missing = config.missing != "fractional" or any(
        has_missing_values(block, None) for block in config.table.blocks
    )
    return _DataKind(
        may_have_missing,
        weights.values is None,
        weights.has_integer_weights,
        weights.rows is not None,
    )


def _is_column_major(block: Array) -> bool:
    return not issparse(block) and bool(abs(block.strides[0]) < abs(block.strides[1]))


def _describe_config(config: TrainingConfig) -> tuple[object, ...]:
    """Return the properties of `config` that select kernels or their argument types."""
    blocks, n_classes = config.table.blocks, sum(config.n_classes)
    category_counts = config.table.n_categories or (0,)
    return (
        sorted({(block.dtype.str, _is_column_major(block)) for block in blocks}),
        (len(blocks) > 1, config.has_categories, all(category_counts), max(category_counts) > 255),
        (config.criterion, min(n_classes, 3), n_classes > 256, config.n_outputs > 1),
        (config.max_bins and config.max_bins > 255, config.min_samples_leaf > 1, config.shuffling),
        (config.missing, config.has_multiway_splits, config.use_random_thresholds),
        (config.monotonic_cst is None, config.min_cases is None, config.table.is_sparse),
    )


def _generate_config(
    config: TrainingConfig, data_kind: _DataKind, n_target_values: int
) -> TrainingConfig:
    """Return a configuration with the columns and options of `config`, on generated rows."""
    generator, table = np.random.default_rng(0), config.table
    if table.is_sparse and config.monotonic_cst is None:
        n_columns = min(table.n_columns, MAX_SPARSE_COLUMNS)
        max_features = -(-config.max_features * n_columns // table.n_columns)
        table, config = (
            table._replace(n_columns=n_columns),
            config._replace(max_features=max_features),
        )
    class_counts = config.n_classes or (n_target_values,) * config.n_outputs
    n_rows = max(min(MAX_VALUES // table.n_columns, MAX_ROWS), MIN_ROWS, 2 * max(class_counts))
    values = generator.random((n_rows, table.n_columns))
    # Every feature carries signal, so that every kind of feature is split on.
    signal = values.sum(axis=1, keepdims=True) + generator.random((n_rows, config.n_outputs))
    ranks = signal.argsort(axis=0).argsort(axis=0) / n_rows
    targets = (ranks * class_counts).astype(np.int32) if max(class_counts) else ranks

    category_counts = np.array(table.n_categories or [0] * table.n_columns)
    values = np.where(category_counts > 0, np.floor(values * category_counts), 100 * values)
    blocks, start = [], 0
    for block in table.blocks:
        order = "F" if _is_column_major(block) else "C"
        columns = values[:, start : start + block.shape[1]].astype(block.dtype, order=order)  # type: ignore[call-overload]
        if block.dtype.kind == "f" and data_kind.has_missing_values:
            columns[generator.random(columns.shape) < MISSING_FRACTION] = np.nan
        blocks.append(csr_array(columns * (columns % 10 < 2)) if table.is_sparse else columns)
        start += block.shape[1]

    weights = np.ones(n_rows)
    if not data_kind.has_equal_weights:
        weights += generator.integers(0, 3, n_rows) * (1 if data_kind.has_integer_weights else 0.3)
    weights[0] *= not data_kind.has_zero_weights
    return config._replace(
        table=table._replace(blocks=tuple(blocks), n_rows=n_rows),
        targets=targets if config.n_outputs > 1 else targets[:, 0],
        weights=weights,
        max_depth=MAX_DEPTH,
        min_samples_split=2,
        min_samples_leaf=min(config.min_samples_leaf, 3),
        min_weight_fraction_leaf=0.0,
        min_impurity_decrease=0.0,
        max_bins=config.max_bins and max(config.max_bins, 255),
        max_leaf_nodes=None,
        min_cases=config.min_cases and 2.0,
        seed=0,
        verbose=0,
        shard=None,
        bin_edges=None,
        root_bounds=(-np.inf, np.inf),
    )
