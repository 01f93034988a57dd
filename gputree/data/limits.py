"""Checks of the size limits and of available memory, made before any large allocation."""

from __future__ import annotations

from typing import Any

from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.core.arrays import is_on_gpu
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.split.scan import MAX_FEATURES

# Split search takes time proportional to n_rows * n_classes, so far more would never finish.
MAX_CLASSES = 2**16
# With more classes than this, there must be two samples per class on average.
MAX_UNCHECKED_CLASSES = 1000
# Allocations up to this size are not worth the system calls that measure free memory.
NEGLIGIBLE_BYTES = 2**25
_HOST = CpuDevice(1)


def check_available_memory(
    n_bytes: int, operation: str, advice: str, device: Device = _HOST
) -> None:
    """Raise MemoryError, naming `operation`, if `device` has less than `n_bytes` free."""
    if n_bytes > NEGLIGIBLE_BYTES and n_bytes > (free_bytes := device.get_free_memory()):
        raise MemoryError(
            f"{operation} needs about {n_bytes / 2**30:,.2f} GiB of memory on {device.name}, and "
            f"only {free_bytes / 2**30:,.2f} GiB is free. {advice}"
        )


def check_table_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_SAMPLES or n_columns > MAX_FEATURES:
        raise ValueError(
            f"X has {n_rows:,} rows and {n_columns:,} columns, and the limits are "
            f"{MAX_SAMPLES:,} and {MAX_FEATURES:,}."
        )


def check_class_count(n_classes: int, n_rows: int | None = None) -> None:
    """Pass `n_rows` only for the complete y: a partition may have just one sample per class."""
    if n_classes > MAX_CLASSES:
        message = f"y has {n_classes:,} classes, and the limit is {MAX_CLASSES:,}."
    elif n_rows is not None and n_classes > max(MAX_UNCHECKED_CLASSES, n_rows // 2):
        message = (
            f"y has {n_classes:,} classes in {n_rows:,} rows, and more than "
            f"{MAX_UNCHECKED_CLASSES:,} classes need two rows each on average."
        )
    else:
        return
    raise ValueError(f"{message} If y is a quantity, use a regressor. An ID cannot be predicted.")


def check_output_memory(X: Any, n_columns: int, n_copies: int = 1) -> None:
    """Check that `n_copies` float64 arrays of shape (len(X), n_columns) fit in memory."""
    shape = (len(X),) if type(X) is list else getattr(X, "shape", None)
    if (
        shape
        and (n_bytes := 8 * n_copies * shape[0] * n_columns) > NEGLIGIBLE_BYTES
        and not is_on_gpu(X)
    ):
        operation = f"An output array of {shape[0]:,} rows and {n_columns:,} columns"
        check_available_memory(n_bytes, operation, "Pass fewer rows at a time.")
