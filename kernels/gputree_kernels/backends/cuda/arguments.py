"""Kernel arguments in Numba's calling convention, and launch configurations.

Numba's own launcher infers types and wraps each array at every launch, which takes longer than most
of these kernels run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array

_SCALARS: dict[type, np.dtype] = {scalar: np.dtype(scalar) for scalar in (int, float, bool)}


@dataclass(frozen=True, slots=True)
class DeviceStructArray:
    """A one-dimensional structured array on the GPU, stored as bytes."""

    raw: Array
    dtype: np.dtype

    def __len__(self) -> int:
        return len(self.raw) // self.dtype.itemsize

    def __getitem__(self, elements: slice) -> DeviceStructArray:
        start, stop, _ = elements.indices(len(self))
        size = self.dtype.itemsize
        return DeviceStructArray(self.raw[start * size : stop * size], self.dtype)


class ArrayType(NamedTuple):
    dtype: np.dtype
    ndim: int
    is_contiguous: bool


class TupleType(NamedTuple):
    container: type
    members: tuple[ArgumentType, ...]


# What the compiler must know of an argument. It is hashable, and its repr is part of cache keys.
type ArgumentType = ArrayType | TupleType | np.dtype | None


def flatten_argument(value: Any, parameters: list[Any]) -> Any:
    """Append the kernel parameters that make up `value`, and return its `ArgumentType`."""
    if isinstance(value, tuple):
        return TupleType(
            type(value), tuple([flatten_argument(element, parameters) for element in value])
        )
    if value is None:
        parameters.append(0)
        return None
    if scalar := _SCALARS.get(type(value)):
        parameters.append(np.bool_(value) if type(value) is bool else value)
        return scalar
    # An array is two unused pointers, its size, item size and address, then shape and strides.
    if isinstance(value, DeviceStructArray):
        itemsize = value.dtype.itemsize
        size = value.raw.size // itemsize
        parameters += (0, 0, size, itemsize, value.raw.data.ptr, size, itemsize)  # type: ignore[attr-defined]
        return ArrayType(value.dtype, 1, True)
    parameters += (0, 0, value.size, value.itemsize, value.data.ptr, *value.shape, *value.strides)
    return ArrayType(value.dtype, value.ndim, value.flags.c_contiguous)


class ItemFactor(NamedTuple):
    """`array[position]`, which earlier kernels write, multiplies a launch's number of items."""

    array: Array
    position: int


class LaunchGuard(NamedTuple):
    """A launch does nothing unless `control[0]` equals `position`. See `control_flow`."""

    control: Array
    position: int
    next_step: int = -1  # If not negative, the launch then continues the program from this step.


class LaunchConfig(NamedTuple):
    """The number of threads per thread group and per block."""

    group_threads: int
    block_threads: int
    # Whether there may be fewer thread groups than items. The loop costs registers.
    use_grid_stride: bool = False


SINGLE_THREAD = LaunchConfig(1, 128)
# Its four threads read one sector of 64-bit values.
QUAD = LaunchConfig(4, 128)
WARP = LaunchConfig(32, 128)
WARPS_PER_BLOCK = WARP.block_threads // WARP.group_threads
MAX_WARP_SHARED_BYTES = 48 * 1024 // WARPS_PER_BLOCK
SMALL_BLOCK = LaunchConfig(256, 256)
# The largest block whose threads have 80 registers, which the kernels of `run_block` need.
MEDIUM_BLOCK = LaunchConfig(768, 768)
# Its shared memory may limit occupancy to one block per multiprocessor.
BLOCK = LaunchConfig(1024, 1024)
REDUCTION_BYTES = 8 * 32  # The first shared memory of a block that reduces: a word per warp.
