"""Input that is already on a GPU: CuPy, PyTorch and JAX arrays, and cuDF objects."""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from gputree_kernels.core.arrays import Array, is_on_gpu

_DLPACK_CUDA_TYPES = (2, 13)  # Device memory, and managed memory.


def import_cupy(name: str) -> ModuleType:
    """Return CuPy, which reading the argument `name` requires."""
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"{name} is on a GPU, and reading it needs CuPy: install the cuda12 or cuda13 extra."
        ) from error
    return cupy  # type: ignore[no-any-return]


def get_gpu_index(values: Any) -> int | None:
    """Return the index of the GPU that holds an array, or None if DLPack names no GPU."""
    if type(values) is not np.ndarray and hasattr(type(values), "__dlpack_device__"):
        with contextlib.suppress(TypeError):  # Arrow raises this for types that DLPack lacks.
            device_type, index = values.__dlpack_device__()
            return int(index) if device_type in _DLPACK_CUDA_TYPES else None
    return None


def is_cudf(values: Any, class_name: str) -> bool:
    cudf = sys.modules.get("cudf")
    return cudf is not None and isinstance(values, getattr(cudf, class_name))


def has_numeric_dtype(series: Any) -> bool:
    """Return whether a cuDF series holds integers, floats or booleans."""
    return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"


def to_cupy(values: Any, name: str) -> Array | None:
    """Return `values` as a CuPy array on the current GPU, or None if they are on the host."""
    if is_cudf(values, "Series"):
        is_array = has_numeric_dtype(values) and not values.null_count
        return values.to_cupy(copy=False) if is_array else None
    if not is_on_gpu(values):
        if get_gpu_index(values) is not None:
            # DLPack orders the producer's stream before CuPy's. The `__cuda_array_interface__` of
            # PyTorch and JAX names no stream, so their arrays could be read before they are ready.
            values = import_cupy(name).from_dlpack(values)
        elif not hasattr(values, "__cuda_array_interface__"):
            return None
    return import_cupy(name).asarray(values)
