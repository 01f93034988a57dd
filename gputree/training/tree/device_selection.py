"""Device selection, and the memory checks that run before training allocates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gputree.data import limits
from gputree.data.adapters.source import SourceSize
from gputree.data.limits import check_available_memory
from gputree.data.table import Table
from gputree.data.validation import warn_caller
from gputree.model.tree import MAX_NODES, Tree
from gputree.training.splitters.unsorted import supports_unsorted_search
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.memory_estimate import MemoryEstimate
from gputree.training.tree.verification import Trial, verify_gpu
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cpu.pool import MAX_THREADS, count_threads
from gputree_kernels.backends.cuda import open_cuda
from gputree_kernels.backends.cuda.errors import CudaUnavailableError, CudaVerificationError
from gputree_kernels.core.arrays import is_on_gpu

# Below this many values, GPU initialization takes longer than the GPU saves.
MIN_GPU_VALUES = 10_000_000
# In boosting: a raw prediction, its gradient pair and its leaf index.
BYTES_PER_RAW_PREDICTION = 28
BINNING_BYTES_PER_ROW = 90
# The Python objects of a base estimator, and each node in its arrays.
BYTES_PER_ESTIMATOR, BYTES_PER_NODE = 3000, 66
MAX_EXAMPLE_TREES = 8


def select_device(
    config: TrainingConfig,
    requested: str,
    n_jobs: int | None,
    keeps_a_copy: bool,
    n_raw_predictions: int = 0,
    host_bytes: int = 0,
    trial: Trial | None = None,
) -> Device:
    """Return the device for `requested`, or raise `MemoryError` if training would not fit.

    Set `keeps_a_copy` if trees grow on copies of the presorted data. `n_raw_predictions` is nonzero
    in boosting. `host_bytes` is memory that the caller will allocate and hold during training. A
    GPU is returned only if it passes `trial`, which a caller that trains nothing omits.
    """
    table, n_threads = config.table, count_threads(n_jobs)
    limits.check_table_size(table.n_rows, table.n_columns)
    estimate = MemoryEstimate(config, keeps_a_copy)
    if estimate.n_nodes > MAX_NODES:
        raise ValueError(
            f"A tree on {table.n_rows:,} rows could have {estimate.n_nodes:,} nodes, and the "
            f"limit is {MAX_NODES:,}. Set max_depth or min_samples_leaf."
        )
    cpu = CpuDevice(n_threads)
    check_memory = partial(_check_memory, config, estimate, n_raw_predictions, host_bytes, cpu)
    first_block: Any = table.blocks[0]  # NumPy's type does not describe CuPy's `device`.
    data_device_index = first_block.device.id if is_on_gpu(first_block) else None

    def select_gpu(index: int | None) -> Device:
        check_memory(gpu := open_cuda(index, n_threads))
        if trial:
            verify_gpu(gpu, config, trial)
        return gpu

    if requested.startswith("cuda"):
        requested_index = requested.partition(":")[2]
        return select_gpu(int(requested_index) if requested_index else data_device_index)
    is_large = table.n_rows * table.n_columns * min(config.n_trees, 10) >= MIN_GPU_VALUES
    # These searches use one thread per column, which leaves a GPU idle in large nodes.
    is_serial = config.criterion == "absolute_error" or table.is_sparse
    prefers_gpu = not is_serial and (is_large or data_device_index is not None)
    if requested == "auto" and prefers_gpu:
        try:
            return select_gpu(data_device_index)
        except CudaVerificationError as error:
            warn_caller(f"Training on the CPU, because {error}")
        except (CudaUnavailableError, MemoryError):
            pass
    return check_memory(cpu)


def check_memory_before_reading(settings: Mapping[str, Any], size: SourceSize) -> None:
    """Raise `MemoryError` if even a stump would not fit, before the table is read or converted."""
    n_rows, n_columns, copy_bytes, may_have_categories = size
    max_bins = settings.get("max_bins")
    if may_have_categories or not isinstance(settings.get("categorical_features"), str | None):
        max_bins = 2  # Categorical columns take as little memory as binned columns.
    table = Table((np.broadcast_to(np.uint8(0), (n_rows, n_columns)),), n_rows, n_columns)
    stump = TrainingConfig(
        table, np.empty(0), (2,), None, "gini", 1, 2, 1, 0.0, 0.0, n_columns, 0, max_bins
    )
    select_device(stump, settings["device"], settings["n_jobs"], False, host_bytes=copy_bytes)


def _check_memory(
    config: TrainingConfig,
    estimate: MemoryEstimate,
    n_raw_predictions: int,
    host_bytes: int,
    host: Device,
    device: Device,
) -> Device:
    working_bytes = (
        estimate.estimate_device_bytes(device) + BYTES_PER_RAW_PREDICTION * n_raw_predictions
    )
    requirements = {
        device: working_bytes,
        host: estimate.estimate_host_bytes(working_bytes * (device is host)) + host_bytes,
    }
    for target_device, required_bytes in requirements.items():
        if required_bytes > limits.NEGLIGIBLE_BYTES:
            is_tree_dominant = (
                target_device is host and 2 * estimate.estimate_host_bytes(0) > required_bytes
            )
            check_available_memory(
                required_bytes,
                _describe_training(config, n_raw_predictions),
                _suggest_remedy(config, is_tree_dominant),
                target_device,
            )
    return device


def _describe_training(config: TrainingConfig, n_raw_predictions: int) -> str:
    table = config.table
    n_classes = sum(config.n_classes) or n_raw_predictions // config.table.n_rows
    counts = {"outputs": config.n_outputs, "classes": n_classes * (n_classes > 2)}
    counts["categories in a column"] = max(table.n_categories or (0,))
    details = " and ".join(f"{count:,} {name}" for name, count in counts.items() if count > 1)
    subject = f"Training on {table.n_rows:,} rows and {table.n_columns:,} columns"
    return f"{subject}, with {details}," if details else subject


def _suggest_remedy(config: TrainingConfig, is_tree_dominant: bool) -> str:
    if is_tree_dominant:
        return "Most of that is the tree itself. Set max_depth or min_samples_leaf."
    if max(config.table.n_categories or (0,)) * config.width > config.table.n_rows:
        return "Raise min_category_size, which merges rare categories."
    if config.uses_presorting and config.criterion != "absolute_error":
        return "Use fewer rows or columns, or set max_bins=255."
    return "Use fewer rows or columns."


def check_binning_memory(n_jobs: int | None, size: SourceSize) -> None:
    """Check the memory for `TreeBinner`, in which each thread bins one column at a time."""
    required_bytes = (
        BINNING_BYTES_PER_ROW * size.n_rows * min(count_threads(n_jobs), size.n_columns)
    )
    subject = f"Binning {size.n_rows:,} rows"
    check_available_memory(
        required_bytes + size.copy_bytes, subject, "Use fewer rows, or lower n_jobs."
    )


def check_ensemble_memory(n_trees: int, example_trees: Iterable[Tree] = ()) -> None:
    """Check the memory and node limits for `n_trees` trees of the mean size of `example_trees`.

    Without examples, each tree is assumed to have one node.
    """
    sizes = [
        (tree.node_count, _count_bytes(vars(tree).values()))
        for tree in islice(example_trees, MAX_EXAMPLE_TREES)
    ]
    n_nodes, n_bytes = np.mean(sizes, axis=0).tolist() if sizes else (1, BYTES_PER_NODE)
    subject = f"An ensemble of {n_trees:,} {'such ' * bool(sizes)}trees"
    advice = "Use fewer or smaller trees."
    check_available_memory(
        int((n_trees - len(sizes)) * (BYTES_PER_ESTIMATOR + n_bytes)), subject, advice
    )
    if n_trees * n_nodes > MAX_NODES:
        raise ValueError(
            f"{subject} has more than {MAX_NODES:,} nodes, which is the limit. {advice}"
        )


def _count_bytes(parts: Iterable[Any]) -> int:
    return sum(
        _count_bytes(part) if isinstance(part, tuple) else getattr(part, "nbytes", 0)
        for part in parts
    )


def choose_tree_parallelism(
    config: TrainingConfig,
    device: Device,
    n_trees: int,
    n_samples: int,
    max_threads: int = MAX_THREADS,
) -> tuple[int, int]:
    """Return the number of threads that grow trees, and the trees per batch of each thread."""
    n_threads = min(device.max_tree_threads, n_trees, max_threads)
    n_sorted_columns = (
        max(config.max_features, 16)
        if supports_unsorted_search(config, device)
        else config.table.n_columns
    )
    values_per_tree = n_samples * (max(n_sorted_columns // 8, 1) if config.uses_presorting else 1)
    batch_size = max(1, min(device.batch_samples // values_per_tree, -(-n_trees // n_threads)))
    estimate = MemoryEstimate(config)
    bytes_per_tree = estimate.estimate_device_bytes(device) + estimate.estimate_host_bytes(0)
    if n_threads * batch_size * bytes_per_tree > 8 * limits.NEGLIGIBLE_BYTES:
        max_trees = max(1, device.get_free_memory() // (2 * bytes_per_tree))
        n_threads = min(n_threads, max_trees)
        batch_size = min(batch_size, max_trees // n_threads)
    # All processes must grow the same trees in the same order.
    if config.communicator.is_distributed:
        return 1, config.communicator.allreduce(batch_size, min)
    return n_threads, batch_size
