"""Row sampling. Each random number is a pure function of a tree's key and the draw's index."""

from __future__ import annotations

import numpy as np

from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import derive_seed, sample_uniform_value
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import compile_for_cpu, device_function

DRAWS_PER_ITEM = 256


@device_function
def sample_points(
    item: int, group: ThreadGroup, keys: Array, first_draw: int, length: int, points: Array
) -> None:
    """Fill `points`, of shape (n_trees, n_draws), with uniform integers below `length`."""
    tree, start = item % len(keys), item // len(keys) * DRAWS_PER_ITEM
    stop = min(start + DRAWS_PER_ITEM, points.shape[1])
    for draw_index in range(start + group.get_rank(), stop, group.get_size()):
        fraction = sample_uniform_value(keys[tree], first_draw + draw_index)
        points[tree, to_uint64(draw_index)] = min(
            to_int64(multiply_unfused(fraction, float(length))), length - 1
        )


@device_function
def fill_uniform(item: int, group: ThreadGroup, key: int, first_row: int, out: Array) -> None:
    """Write a uniform number in [0, 1) for each row."""
    start = item * DRAWS_PER_ITEM
    for row in range(
        start + group.get_rank(), min(start + DRAWS_PER_ITEM, len(out)), group.get_size()
    ):
        out[to_uint64(row)] = sample_uniform_value(key, first_row + row)


def sample_uniform(seed: int, n_rows: int, device: Device, first_row: int = 0) -> Array:
    out = device.xp.empty(n_rows)
    device.run_groups(fill_uniform, -(-n_rows // DRAWS_PER_ITEM), n_rows, seed, first_row, out)
    return out


def derive_seeds(seed: int, start: int, count: int) -> Array:
    """Return `count` seeds of 63 bits, which `random_state` accepts."""
    _fill_seeds(seed, start, seeds := np.empty(count, np.uint64))
    return seeds


@compile_for_cpu
def _fill_seeds(seed: int, start: int, seeds: Array) -> None:
    for index in range(len(seeds)):
        seeds[index] = derive_seed(seed, start + index)
