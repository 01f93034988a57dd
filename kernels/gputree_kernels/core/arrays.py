"""Array type aliases, and functions that accept NumPy or CuPy arrays without importing CuPy."""

from __future__ import annotations

import math
import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

# CuPy's arrays, and Numba's view of either kind inside a kernel, follow NumPy's interface. So these
# types describe device arrays too, and a docstring says where an array must be.
type Array = NDArray[Any]
type BoolArray = NDArray[np.bool_]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type IndexArray = NDArray[np.integer[Any]]
type Float64Array = NDArray[np.float64]
type StructArray = NDArray[np.void]


def is_on_gpu(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def get_namespace(array: object) -> ModuleType:
    """Return the module, NumPy or CuPy, whose functions accept `array`."""
    return sys.modules["cupy"] if is_on_gpu(array) else np


def to_host(array: Array) -> Array:
    return array.get() if is_on_gpu(array) else array  # type: ignore[attr-defined,no-any-return]


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return host zeros aligned to 64 bytes. Loading a vector across cache lines is 2x slower."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)
